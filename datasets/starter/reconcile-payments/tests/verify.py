"""Compares /app/balances.csv with the expected rows, however they are quoted."""

import csv
import sys
from itertools import zip_longest
from pathlib import Path


def rows(path: Path) -> list[list[str]]:
    if not path.is_file():
        sys.exit(f"FAIL: {path} does not exist")
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return [row for row in csv.reader(file) if row]
    except (UnicodeError, csv.Error) as error:
        sys.exit(f"FAIL: {path} is not CSV in UTF-8: {error}")


pairs = zip_longest(rows(Path("/app/balances.csv")), rows(Path("/tests/expected.csv")))
for number, (found, expected) in enumerate(pairs, 1):
    if found != expected:
        sys.exit(f"FAIL: row {number} is {found}, expected {expected}")
print("PASS")
