"""Prices orders with the merged code, which must be on the module path."""

import importlib
import sys

pricing = importlib.import_module("pricing")
receipt = importlib.import_module("receipt")

TOTALS = [
    (([(499, 2), (150, 1)],), 1748),
    (([(4999, 1)],), 5599),
    (([(2500, 2)],), 5000),
    (([(1999, 1)], "WELCOME"), 1599),
    (([(1999, 1)], "LOYAL"), 600),
    (([(1999, 1)], "UNKNOWN"), 2599),
    (([(5999, 1)], "WELCOME"), 5599),
    (([(3000, 2)], "WELCOME"), 5000),
    (([(9005, 1)], "LOYAL"), 6505),
]
RECEIPTS = [
    (([(402, 2)],), ["Goods 8.04", "Total 14.04"]),
    (([(5505, 1)], "WELCOME"), ["Goods 55.05", "Coupon -10.00", "Total 51.05"]),
    (([(1999, 1)], "LOYAL"), ["Goods 19.99", "Coupon -19.99", "Total 6.00"]),
]

for order, total in TOTALS:
    if (found := pricing.total(*order)) != total:
        sys.exit(f"the total of {order} is {found}, expected {total}")
for order, lines in RECEIPTS:
    if (found := receipt.receipt(*order)) != lines:
        sys.exit(f"the receipt for {order} is {found}, expected {lines}")
print("PASS")
