"""Builds /app/repo: 240 commits that change the prices of links between depots."""

import random
import subprocess
from pathlib import Path

from quote import cheapest

REPO = "/app/repo"
LINKS = [
    (f"{column}{row}", neighbour)
    for column, following in zip("ABCDEFGH", "BCDEFGH-", strict=True)
    for row in range(1, 9)
    for neighbour in (f"{column}{row + 1}", f"{following}{row}")
    if "-" not in neighbour and "9" not in neighbour
]
MISTAKES = {109: 131, 187: None}
UNREADABLE = [*range(55, 66), *range(172, 184), *range(205, 214)]

Prices = dict[int, int]
rng = random.Random(61)


def table(prices: Prices) -> str:
    return "".join(f"{a} {b} {prices[i]}\n" for i, (a, b) in enumerate(LINKS))


def quote(prices: Prices) -> int:
    return cheapest(table(prices), "A1", "H8")


def edit(prices: Prices, undo: Prices, mistake: bool) -> Prices:
    """Picks new prices, away from the lines that a revert has to restore."""
    free = [i for i in prices if all(abs(i - j) > 3 for j in undo)]
    before = quote(prices), quote(prices | undo)
    while True:
        change = {i: rng.randint(20, 99) for i in rng.sample(free, 3)}
        after = quote(prices | change), quote(prices | change | undo)
        if after[0] == before[0] + 7 if mistake else after == before:
            return change


def commit(number: int, message: str, files: dict[str, str]) -> str:
    clock = 1700000000 + number * 21600
    text = "commit refs/heads/main\n"
    text += f"committer Tariff Bot <tariff@example.com> {clock} +0000\n"
    text += f"data {len(message) + 1}\n{message}\n"
    for name, content in files.items():
        text += f"M 100644 inline {name}\ndata {len(content)}\n{content}\n"
    return text


def history() -> str:
    prices = {i: rng.randint(20, 99) for i in range(len(LINKS))}
    program = Path(__file__).with_name("quote.py").read_text()
    files = {"quote.py": program, "links.txt": table(prices)}
    stream = commit(0, "Quote routes between depots", files)
    stream += "reset refs/tags/v1.0\nfrom refs/heads/main\n\n"
    undo: Prices = {}
    for number in range(1, 240):
        if number in MISTAKES.values():
            change, undo = undo, {}
        else:
            change = edit(prices, undo, number in MISTAKES)
        if number in MISTAKES:
            undo = {i: prices[i] for i in change}
        prices |= change
        footer = "end of list\n" if number in UNREADABLE else ""
        files = {"links.txt": table(prices) + footer}
        stream += commit(number, f"Import price list {number}", files)
    return stream


def git(*arguments: str, stdin: str = "") -> None:
    subprocess.run(["git", "-C", REPO, *arguments], input=stdin, text=True, check=True)


Path(REPO).mkdir()
git("init", "-q", "-b", "main")
git("config", "user.name", "Release Bot")
git("config", "user.email", "release@example.com")
git("fast-import", "--quiet", stdin=history())
git("reset", "-q", "--hard")
