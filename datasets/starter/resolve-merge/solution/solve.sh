#!/bin/bash
set -euo pipefail

cd /app/repo
git rm -q rates.ini
sed -i 's/^SHIPPING = .*/SHIPPING = 600/' rates.py
sed -i 's/^VALUES = .*/VALUES = {"WELCOME": 1000, "LOYAL": 2500}/' coupons.py
sed -i -E '/^(<{7}|={7}|>{7})/d' CHANGES.md

git show coupons:receipt.py |
    sed -e 's/euros(/format_cents(/' -e 's|{amount}.00|{amount // 100}.{amount % 100:02}|' >receipt.py

cat >pricing.py <<'END'
import coupons
import rates


def goods(items: list[tuple[int, int]]) -> int:
    """Adds up pairs of unit price and quantity."""
    return sum(price * quantity for price, quantity in items)


def total(items: list[tuple[int, int]], coupon: str | None = None) -> int:
    due = goods(items) - coupons.discount(coupon, goods(items))
    if due >= rates.FREE_SHIPPING_FROM:
        return due
    return due + rates.SHIPPING
END

git add -A
git commit -q -m "Merge coupons"
