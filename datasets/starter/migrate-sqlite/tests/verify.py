"""Runs /app/migrate.py on databases that it has not seen."""

import sqlite3
import subprocess
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

Rows = list[tuple[object, ...]]

ORDERS: Rows = [
    (2, "Mill", "mill@example.com", "0.29", "2024-01-05"),
    (3, "Old Mill Café", " MILL@example.com ", "1,234,567.8", "2024-06-01"),
    (5, "Old Mill", "Mill@Example.com", "-0.05", "2024-02-11"),
    (8, "Forge", "forge@example.com", "1204", "2024-03-03"),
    (9, "Smith's Forge", "forge@example.com  ", "-1,000.50", "2024-03-03"),
    (12, "Forge", "Other.Forge@example.com", "900719925474099.93", "2024-01-05"),
]
CUSTOMERS: Rows = [
    ("forge@example.com", "Smith's Forge"),
    ("mill@example.com", "Old Mill Café"),
    ("other.forge@example.com", "Forge"),
]
MIGRATED: Rows = [
    (2, "mill@example.com", 29, "2024-01-05"),
    (3, "mill@example.com", 123456780, "2024-06-01"),
    (5, "mill@example.com", -5, "2024-02-11"),
    (8, "forge@example.com", 120400, "2024-03-03"),
    (9, "forge@example.com", -100050, "2024-03-03"),
    (12, "other.forge@example.com", 90071992547409993, "2024-01-05"),
]
NOTES: Rows = [(1, 3, "Call first."), (4, 3, "Gate code 7; ring."), (7, 12, "")]
DELETED_ID = 40


def schema(version: int) -> str:
    return Path(__file__).with_name(f"schema-v{version}.sql").read_text()


def create(path: Path, orders: Rows, notes: Rows) -> None:
    db = sqlite3.connect(path)
    db.executescript(f"PRAGMA synchronous = OFF; {schema(1)}")
    deleted = DELETED_ID, "Test", "test@example.com", "1", "2024-07-01"
    db.executemany("INSERT INTO orders VALUES (?, ?, ?, ?, ?)", [*orders, deleted])
    db.executemany("INSERT INTO notes VALUES (?, ?, ?)", notes)
    db.execute("DELETE FROM orders WHERE id = ?", [DELETED_ID])
    db.commit()
    db.close()


def migrate(label: str, path: Path, succeeds: bool) -> None:
    command = ["python3", "/app/migrate.py", str(path)]
    try:
        result = subprocess.run(command, capture_output=True, timeout=10, check=False)
    except subprocess.TimeoutExpired:
        sys.exit(f"FAIL: {label}: the migration took more than 10 seconds")
    if (result.returncode == 0) != succeeds:
        sys.exit(f"FAIL: {label}: status {result.returncode}, {result.stderr[-300:]!r}")


def structure(db: sqlite3.Connection) -> Rows:
    """Describes the schema without depending on how its statements are spelled."""
    queries = [
        "SELECT 'user_version', * FROM pragma_user_version",
        "SELECT type, name, tbl_name FROM sqlite_master WHERE name NOT LIKE 'sqlite%'",
        """SELECT m.name, c.* FROM sqlite_master m, pragma_table_info(m.name) c
           WHERE m.name NOT LIKE 'sqlite%'""",
        """SELECT m.name, k."from", k."table", k.on_delete
           FROM sqlite_master m, pragma_foreign_key_list(m.name) k""",
        """SELECT m.name, i."unique", c.name FROM sqlite_master m,
           pragma_index_list(m.name) i, pragma_index_info(i.name) c""",
    ]
    return [row for query in queries for row in sorted(db.execute(query))]


def dump(path: Path) -> Rows:
    db = sqlite3.connect(path)
    rows = [*db.execute("PRAGMA user_version"), *((line,) for line in db.iterdump())]
    db.close()
    return rows


def compare(label: str, found: Rows, expected: Rows) -> None:
    for one, other in zip_longest(found, expected):
        if one != other:
            sys.exit(f"FAIL: {label}: found {one}, expected {other}")


def check_upgrade(label: str, path: Path, filled: bool) -> None:
    create(path, ORDERS if filled else [], NOTES if filled else [])
    migrate(label, path, succeeds=True)
    before = dump(path)
    migrate(f"{label}, second run", path, succeeds=True)
    compare(f"{label}, second run", dump(path), before)

    db, model = sqlite3.connect(path), sqlite3.connect(":memory:")
    model.executescript(schema(2))
    compare(f"{label}, schema", structure(db), structure(model))
    joined = """SELECT o.id, email, total_cents, placed_on FROM orders o
                LEFT JOIN customers c ON c.id = customer_id ORDER BY o.id"""
    for name, query, rows in [
        ("customers", "SELECT email, name FROM customers ORDER BY email", CUSTOMERS),
        ("orders", joined, MIGRATED),
        ("notes", "SELECT * FROM notes ORDER BY id", NOTES),
    ]:
        compare(f"{label}, {name}", list(db.execute(query)), rows if filled else [])
    new = db.execute("INSERT INTO orders VALUES (NULL, 1, 1, '2024-08-01')").lastrowid
    if new is None or new <= DELETED_ID:
        sys.exit(f"FAIL: {label}: a new order got id {new}; {DELETED_ID} was once used")
    db.close()


def check_refusal(path: Path, total: str) -> None:
    label = f"the invalid total {total!r}"
    create(path, [*ORDERS, (20, "Dairy", "d@example.com", total, "2024-05-01")], NOTES)
    before = dump(path)
    migrate(label, path, succeeds=False)
    compare(label, dump(path), before)


with tempfile.TemporaryDirectory() as scratch:
    try:
        check_upgrade("a shop with orders", Path(scratch, "full.db"), filled=True)
        check_upgrade("a shop without orders", Path(scratch, "none.db"), filled=False)
        for number, text in enumerate(["", "12,50", "1.005", "1e3"]):
            check_refusal(Path(scratch, f"invalid-{number}.db"), text)
    except sqlite3.Error as error:
        sys.exit(f"FAIL: the migrated database cannot be queried: {error}")
print("PASS")
