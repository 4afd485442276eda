import unittest
from datetime import date

from billing.invoice import Invoice
from billing.money import format_cents, percent_of, split
from billing.periods import add_months, renewal_dates


class MoneyTest(unittest.TestCase):
    def test_percent_rounds_to_the_nearest_cent(self) -> None:
        self.assertEqual(percent_of(999, 10), 100)
        self.assertEqual(percent_of(250, 1), 3)

    def test_split_loses_no_cent(self) -> None:
        self.assertEqual(split(100, [1, 2]), [33, 67])
        self.assertEqual(split(100, [1, 1, 1]), [34, 33, 33])

    def test_format(self) -> None:
        self.assertEqual(format_cents(123450), "$1,234.50")


class PeriodTest(unittest.TestCase):
    def test_short_month(self) -> None:
        self.assertEqual(add_months(date(2024, 1, 31), 1), date(2024, 2, 29))

    def test_end_of_year(self) -> None:
        self.assertEqual(add_months(date(2023, 11, 15), 1), date(2023, 12, 15))

    def test_renewals(self) -> None:
        self.assertEqual(
            renewal_dates(date(2023, 1, 31), 2), [date(2023, 2, 28), date(2023, 3, 31)]
        )


class InvoiceTest(unittest.TestCase):
    def test_discount_and_tax(self) -> None:
        self.assertEqual(Invoice([6000, 4000]).total(10, 20), 10800)

    def test_invoices_from_one_plan(self) -> None:
        plan = [1500]
        first, second = Invoice(plan), Invoice(plan)
        first.add(300)
        self.assertEqual((first.total(), second.total()), (1800, 1500))
