"""Dependency resolution by depth-first search with backjumping."""

import operator
import re
from functools import cache

Constraints = dict[str, str]
Release = dict[str, Constraints]
Index = dict[str, dict[str, Release]]

COMPARISONS = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def parse(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def matches_clause(version: str, clause: str) -> bool:
    if clause == "*":
        return True
    _, symbol, text = re.split(r"([<>=!^]+)", clause)
    found, bound = parse(version), parse(text)
    if symbol == "^":
        fixed = 1 if bound[0] else 2
        return found >= bound and found[:fixed] == bound[:fixed]
    return bool(COMPARISONS[symbol](found, bound))


@cache
def matches(version: str, constraint: str) -> bool:
    return all(matches_clause(version, part.strip()) for part in constraint.split(","))


class Search:
    def __init__(self, index: Index, wanted: Constraints) -> None:
        self.index = index
        self.wanted = wanted
        self.chosen: dict[str, str] = {}
        self.hopeless: set[tuple[str, str]] = set()

    def declared(self, name: str, field: str) -> Constraints:
        return self.index[name][self.chosen[name]].get(field, {})

    def pending(self) -> set[str]:
        required = set(self.wanted)
        for name in self.chosen:
            required.update(self.declared(name, "requires"))
        return required - self.chosen.keys()

    def candidates(self, name: str) -> list[str]:
        constraint = self.wanted.get(name, "*")
        versions = [v for v in self.index.get(name, {}) if matches(v, constraint)]
        return sorted(versions, key=parse, reverse=True)

    def obstacle(self, name: str, version: str) -> str | None:
        """Finds the earliest choice that rules out a release."""
        release = self.index[name][version]
        for other, other_version in self.chosen.items():
            if not matches(version, self.declared(other, "requires").get(name, "*")):
                return other
            if not matches(other_version, release.get("requires", {}).get(other, "*")):
                return other
            banned = self.declared(other, "conflicts").get(name)
            if banned and matches(version, banned):
                return other
        return None

    def extend(self) -> set[str] | None:
        """Completes the selection, or returns the choices that make it impossible."""
        pending = self.pending()
        if not pending:
            return None
        name = min(pending)
        culprits: set[str] = set()
        for version in self.candidates(name):
            if (name, version) in self.hopeless:
                continue
            if other := self.obstacle(name, version):
                culprits.add(other)
                continue
            self.chosen[name] = version
            blamed = self.extend()
            if blamed is None:
                return None
            del self.chosen[name]
            if name not in blamed:
                return blamed
            blamed.remove(name)
            if blamed <= culprits:
                self.hopeless.add((name, version))
            culprits |= blamed
        return culprits


def resolve(index: Index, wanted: Constraints) -> dict[str, str] | None:
    search = Search(index, wanted)
    return search.chosen if search.extend() is None else None
