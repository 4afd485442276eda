#!/bin/bash
set -euo pipefail

cat >/app/migrate.py <<'END'
"""Upgrades a shop database to version 2 in one transaction."""

import re
import sqlite3
import sys
from decimal import Decimal
from pathlib import Path

TOTAL = re.compile(r"-?(\d+|\d{1,3}(,\d{3})+)(\.\d{1,2})?", re.ASCII)


def cents(total: str) -> int:
    if not TOTAL.fullmatch(total):
        sys.exit(f"invalid total: {total!r}")
    return int(Decimal(total.replace(",", "")) * 100)


def migrate(db: sqlite3.Connection) -> None:
    orders = db.execute("SELECT * FROM orders ORDER BY placed_on, id").fetchall()
    notes = db.execute("SELECT * FROM notes").fetchall()
    sequences = db.execute("SELECT * FROM sqlite_sequence").fetchall()
    for item in ("VIEW daily_orders", "TABLE notes", "TABLE orders"):
        db.execute(f"DROP {item}")
    # executescript would commit the transaction.
    for statement in Path(__file__).with_name("schema-v2.sql").read_text().split(";"):
        db.execute(statement)
    db.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", sequences)
    for order, name, email, total, placed_on in orders:
        [(customer,)] = db.execute(
            "INSERT INTO customers (email, name) VALUES (?, ?)"
            " ON CONFLICT (email) DO UPDATE SET name = excluded.name RETURNING id",
            (email.strip().lower(), name),
        )
        row = order, customer, cents(total), placed_on
        db.execute("INSERT INTO orders VALUES (?, ?, ?, ?)", row)
    db.executemany("INSERT INTO notes VALUES (?, ?, ?)", notes)


with sqlite3.connect(sys.argv[1], isolation_level=None) as connection:
    connection.execute("BEGIN IMMEDIATE")
    if connection.execute("PRAGMA user_version").fetchone() != (2,):
        migrate(connection)
END
