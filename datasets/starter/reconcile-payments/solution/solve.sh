#!/bin/bash
set -euo pipefail

python3 - <<'END'
import csv
import unicodedata
from collections import Counter
from decimal import Decimal

BANKS = [
    ("alpine", "utf-16", "\t", ","),
    ("coastal", "cp1252", ";", "."),
    ("metro", "utf-8", ",", ","),
    ("portal", "utf-8-sig", ",", ","),
]


def read(path: str, encoding: str, delimiter: str) -> list[dict[str, str]]:
    with open(path, encoding=encoding, newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip().casefold())


def cents(amount: str, grouping: str) -> int:
    return int(Decimal(amount.replace(grouping, "").replace(",", ".")) * 100)


names = {}
balances: Counter[str] = Counter()
for row in read("/app/invoices.csv", "utf-8", ","):
    names[key(row["Customer"])] = row["Customer"]
    balances[row["Customer"]] += cents(row["Amount"], ",")

seen = set()
for bank, encoding, delimiter, grouping in BANKS:
    for row in read(f"/app/payments/{bank}.csv", encoding, delimiter):
        if row["Transaction"] not in seen:
            seen.add(row["Transaction"])
            balances[names[key(row["Payer"])]] -= cents(row["Amount"], grouping)

with open("/app/balances.csv", "w", encoding="utf-8", newline="") as file:
    writer = csv.writer(file)
    writer.writerow(["customer", "balance"])
    for name in sorted(balances, key=lambda name: (-balances[name], name)):
        if balances[name]:
            writer.writerow([name, f"{Decimal(balances[name]) / 100:.2f}"])
END
