"""Compares /app/resolver.py with exhaustive search, and times it on wide indexes."""

import importlib
import json
import random
import signal
import sys
from collections.abc import Iterator
from functools import cache

Constraints = dict[str, str]
Index = dict[str, dict[str, dict[str, Constraints]]]
Selection = dict[str, str]
Case = tuple[Index, Constraints, Selection | None]

VERSIONS = ["0.0.0", "0.0.3", "0.0.4", "0.2.0", "0.2.5", "1.9.0", "1.10.0", "2.0.0"]


@cache
def matches(version: str, constraint: str) -> bool:
    if "," in constraint:
        return all(matches(version, part.strip()) for part in constraint.split(","))
    if constraint == "*":
        return True
    bound = constraint.lstrip("<>=!^")
    symbol = constraint.removesuffix(bound)
    order = VERSIONS.index(version) - VERSIONS.index(bound)
    if symbol == "^":
        numbers = bound.split(".")
        fixed = next((i + 1 for i, number in enumerate(numbers) if number != "0"), 3)
        return order >= 0 and version.split(".")[:fixed] == numbers[:fixed]
    if symbol == "!=":
        return order != 0
    return ("<" if order < 0 else ">" if order > 0 else "=") in symbol


def exhaustive(
    index: Index, wanted: Constraints, chosen: Selection
) -> Selection | None:
    required = list(wanted.items())
    for name, version in chosen.items():
        release = index[name][version]
        required += release.get("requires", {}).items()
        for other, banned in release.get("conflicts", {}).items():
            if other in chosen and matches(chosen[other], banned):
                return None
    if any(n in chosen and not matches(chosen[n], rule) for n, rule in required):
        return None
    pending = [name for name, _ in required if name not in chosen]
    if not pending:
        return chosen
    name = min(pending)
    for version in sorted(index.get(name, {}), key=VERSIONS.index, reverse=True):
        if result := exhaustive(index, wanted, chosen | {name: version}):
            return result
    return None


def random_constraint(rng: random.Random) -> str:
    if rng.random() < 0.35:
        return "*"
    symbols = ["==", "!=", "!=", "<", "<=", ">", ">=", "^"]
    clauses = rng.choices(symbols, k=rng.choice([1, 1, 1, 2]))
    return ", ".join(symbol + rng.choice(VERSIONS) for symbol in clauses)


def random_case(rng: random.Random) -> Case:
    names = list("abcdefg"[: rng.randint(3, 7)])
    index: Index = {}
    for name in rng.sample(names, len(names) - (rng.random() < 0.2)):
        others = [other for other in names if other != name]
        index[name] = {}
        for version in rng.sample(VERSIONS, rng.randint(2, 4)):
            index[name][version] = {
                field: {n: random_constraint(rng) for n in rng.sample(others, count)}
                for field, counts in [
                    ("requires", [0, 1, 1, 2]),
                    ("conflicts", [0, 0, 1]),
                ]
                if (count := rng.choice(counts))
            }
    wanted = dict.fromkeys(rng.sample(names, rng.randint(1, 3)), "*")
    if rng.random() < 0.3:
        wanted[rng.choice(names)] = random_constraint(rng)
    return index, wanted, exhaustive(index, wanted, {})


def wide_cases() -> Iterator[Case]:
    """Puts 70 bystanders between an early choice and the package that it breaks."""
    bystanders = dict.fromkeys((f"lib{number:02}" for number in range(70)), "2.0.0")
    padding: Index = {
        name: {version: {"requires": {"xml": "*"}} for version in VERSIONS[-3:]}
        for name in bystanders
    }
    wanted = dict.fromkeys(["cli", "ui", *bystanders], "*")
    newest_releases: list[dict[str, Constraints]] = [
        {"requires": {"xml": ">=2.0.0"}},
        {"conflicts": {"xml": "<2.0.0"}},
        {"requires": {"yaml": "*"}},
    ]
    for newest in newest_releases:
        core: Index = {
            "cli": {"2.0.0": newest, "1.9.0": {}},
            "ui": {"2.0.0": {"requires": {"xml": "^1.9.0"}}},
            "xml": {"1.10.0": {}, "2.0.0": {}},
            "yaml": {"0.2.0": {"conflicts": {"ui": "*"}}},
        }
        expected = {"cli": "1.9.0", "ui": "2.0.0", "xml": "1.10.0"}
        yield padding | core, wanted, bystanders | expected
        yield padding | core, wanted | {"cli": "==2.0.0"}, None


def check(index: Index, wanted: Constraints, expected: Selection | None) -> None:
    arguments = json.dumps([index, wanted])
    signal.alarm(2)
    found = importlib.import_module("resolver").resolve(index, wanted)
    signal.alarm(0)
    if found != expected:
        sys.exit(f"FAIL: got {found}, expected {expected}, for {arguments}")
    if [index, wanted] != json.loads(arguments):
        sys.exit(f"FAIL: resolve modified its arguments, {arguments}")


def main() -> None:
    sys.path.append("/app")
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("FAIL: resolve took over 2 s"))
    rng = random.Random(5)
    for _ in range(1200):
        check(*random_case(rng))
    for case in wide_cases():
        check(*case)
    print("PASS")


if __name__ == "__main__":
    main()
