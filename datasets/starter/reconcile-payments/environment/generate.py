"""Writes the invoices and the bank exports, and prints the expected balances."""

import csv
import random
import sys
import unicodedata
from datetime import date, timedelta
from pathlib import Path

TRADES = ["Café", "Bäckerei", "Cafe", "Œnothèque", "L’Atelier", "Crêperie"]
PLACES = ["Nord", "Süd", "Škoda Park", "Côte, Est", 'Quai "7"']
CUSTOMERS = [f"{trade} {place}" for trade in TRADES for place in PLACES]
MEMOS = ["", "thanks", "rent; March", "part 1,\npart 2", '5 € fee, "agreed"']

rng = random.Random(77)


def write(name: str, rows: list[list[str]], codec: str, mark: str, end: str) -> None:
    with Path("/app", name).open("w", encoding=codec, newline="") as file:
        csv.writer(file, delimiter=mark, lineterminator=end).writerows(rows)


def money(cents: int, group: str = "", point: str = ".") -> str:
    whole = f"{abs(cents) // 100:,}".replace(",", group)
    return f"{'-' if cents < 0 else ''}{whole}{point}{abs(cents) % 100:02}"


def typed(name: str) -> str:
    return rng.choice([name, name.upper(), name.lower(), f" {name}", f"{name}  "])


def day() -> str:
    return str(date(2024, 1, 1) + timedelta(rng.randrange(180)))


invoices: list[list[str]] = []
payments: list[tuple[str, int]] = []
balances = dict.fromkeys(CUSTOMERS, 0)
for number in range(600):
    customer, amount = rng.choice(CUSTOMERS), rng.randint(500, 400000)
    invoices.append([f"INV-{1000 + number}", day(), customer, money(amount)])
    parts = [amount] if rng.random() < 0.7 else [amount // 3, amount - amount // 3]
    if rng.random() < 0.05:
        parts = rng.choice([[], [amount - 1], [amount, amount], [amount, -250]])
    if customer != CUSTOMERS[9]:
        payments += [(customer, part) for part in parts]
        amount -= sum(parts)
    balances[customer] += amount
rng.shuffle(payments)

alpine = [["Transaction", "Date", "Payer", "Amount", "Memo"]]
coastal = [["Date", "Memo", "Amount", "Payer", "Transaction"]]
metro = [["Payer", "Transaction", "Amount", "Date"]]
portal = [["Transaction", "Memo", "Payer", "Date", "Amount"]]
for number, (customer, amount) in enumerate(payments):
    key, paid, memo = f"T{50000 + number}", day(), rng.choice(MEMOS)
    for bank in rng.sample(range(4), 2 if rng.random() < 0.1 else 1):
        payer = typed(customer)
        if bank == 0:
            alpine.append([key, paid, payer, money(amount), memo])
        elif bank == 1:
            coastal.append([paid, memo, money(amount, ".", ","), payer, key])
        elif bank == 2:
            payer = unicodedata.normalize("NFD", payer)
            metro.append([payer, key, money(amount, ","), paid])
        else:
            portal.append([key, memo, payer, paid, money(amount)])

Path("/app/payments").mkdir()
header = ["Invoice", "Date", "Customer", "Amount"]
write("invoices.csv", [header, *invoices], "utf-8", ",", "\n")
write("payments/alpine.csv", alpine, "utf-16", "\t", "\r\n")
write("payments/coastal.csv", coastal, "cp1252", ";", "\r\n")
write("payments/metro.csv", metro, "utf-8", ",", "\r")
write("payments/portal.csv", portal, "utf-8-sig", ",", "\n")

report = csv.writer(sys.stdout, lineterminator="\n")
report.writerow(["customer", "balance"])
for customer in sorted(balances, key=lambda name: (-balances[name], name)):
    if balances[customer]:
        report.writerow([customer, money(balances[customer])])
