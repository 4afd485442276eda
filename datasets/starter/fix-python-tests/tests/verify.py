"""Checks the billing package against its docstrings."""

import sys
from datetime import date


def expect(call: str, found: object, expected: object) -> None:
    if found != expected:
        sys.exit(f"FAIL: {call} gave {found!r}, expected {expected!r}")


def check_money() -> None:
    from billing.money import format_cents, percent_of, split

    for cents, percent, expected in [
        (999, 10, 100),
        (250, 1, 3),
        (249, 1, 2),
        (45, 10, 5),
        (1010, 15, 152),
        (0, 20, 0),
        (700, 0, 0),
        (-45, 10, -5),
        (-44, 10, -4),
        (-150, 1, -2),
        (-999, 10, -100),
    ]:
        expect(f"percent_of({cents}, {percent})", percent_of(cents, percent), expected)
    for cents, weights, shares in [
        (100, [1, 2], [33, 67]),
        (100, [1, 1, 1], [34, 33, 33]),
        (7, [1, 1, 1, 1, 1], [2, 2, 1, 1, 1]),
        (10, [3, 1, 3], [4, 2, 4]),
        (2, [1, 3], [1, 1]),
        (5, [0, 1, 1], [0, 3, 2]),
        (0, [2, 5], [0, 0]),
    ]:
        expect(f"split({cents}, {weights})", split(cents, weights), shares)
    for cents, text in [
        (0, "$0.00"),
        (123450, "$1,234.50"),
        (-5, "-$0.05"),
        (-100, "-$1.00"),
        (-123456789, "-$1,234,567.89"),
    ]:
        expect(f"format_cents({cents})", format_cents(cents), text)


def check_periods() -> None:
    from billing.periods import add_months, renewal_dates

    for start, months, end in [
        ("2024-01-31", 1, "2024-02-29"),
        ("2023-11-15", 1, "2023-12-15"),
        ("2023-12-31", 0, "2023-12-31"),
        ("2023-12-31", 2, "2024-02-29"),
        ("2024-02-29", 12, "2025-02-28"),
        ("2022-06-10", 30, "2024-12-10"),
        ("2024-01-05", -1, "2023-12-05"),
        ("2024-03-31", -13, "2023-02-28"),
    ]:
        moved = add_months(date.fromisoformat(start), months)
        expect(f"add_months({start}, {months})", moved, date.fromisoformat(end))
    for start, days in [
        ("2023-01-31", ["2023-02-28", "2023-03-31"]),
        ("2023-11-30", ["2023-12-30", "2024-01-30", "2024-02-29", "2024-03-30"]),
        ("2023-05-01", []),
    ]:
        renewals = renewal_dates(date.fromisoformat(start), len(days))
        expect(f"renewal_dates({start}, {len(days)})", list(map(str, renewals)), days)


def check_invoices() -> None:
    from billing.invoice import Invoice

    for charges, discount, tax, total in [
        ([6000, 4000], 10, 20, 10800),
        ([105, 105, 35], 10, 7, 235),
        ([500, -745], 10, 25, -275),
        ([], 5, 5, 0),
    ]:
        call = f"Invoice({charges}).total({discount}, {tax})"
        expect(call, Invoice(charges).total(discount, tax), total)
    for plan in ([1500], []):
        before = plan.copy()
        first, second = Invoice(plan), Invoice(plan)
        first.add(300)
        expect("the caller's list after add()", plan, before)
        expect("total() after add()", first.total(), sum(before) + 300)
        expect("total() of another invoice", second.total(), sum(before))
    Invoice().add(300)
    expect("total() of a new invoice", Invoice().total(), 0)


sys.path.append("/app")
check_money()
check_periods()
check_invoices()
print("PASS")
