"""Pipes documents through /app/redact.py under its limits."""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

# A stretch of the input, what it must become, and how often it is repeated.
Piece = tuple[str, str, int]

PIPELINE = """set -o pipefail
cat input | (ulimit -v 32768 -f 0; exec python3 /app/redact.py "$@") | cat >output"""
HUGE = 23_000_000
KEYS = ["a", "b", "token", "Token", "tokens", "a.b", "", "0", "1", "*", "é😀", 'q"\\']
SCALARS = [
    "0",
    "-1.50E+3",
    "true",
    "null",
    '""',
    '"\\\\"',
    '"\\"token\\": [{"',
    '"é,]"',
]


def kept(text: str, times: int = 1) -> Piece:
    return text, text, times


def hidden(text: str) -> Piece:
    return text, "null", 1


def matches(pattern: list[str], path: list[str]) -> bool:
    if not pattern:
        return not path
    if pattern[0] == "**":
        return any(matches(pattern[1:], path[n:]) for n in range(len(path) + 1))
    return (
        bool(path) and pattern[0] in ("*", path[0]) and matches(pattern[1:], path[1:])
    )


def spell(rng: random.Random, key: str) -> str:
    if rng.random() < 0.7:
        return json.dumps(key, ensure_ascii=False)
    units = key.encode("utf-16-be").hex(" ", 2).upper().split()
    return '"' + "".join(f"\\u{unit}" for unit in units) + '"'


def document(
    rng: random.Random, patterns: list[str], path: list[str]
) -> Iterator[Piece]:
    def space() -> str:
        return rng.choice(["", "", " ", "\r\n\t "])

    if len(path) > 4 or (len(path) > 1 and rng.random() < 0.3):
        pieces = [kept(rng.choice(SCALARS))]
    else:
        brackets = rng.choice(["{}", "[]"]) if path else "{}"
        pieces = [kept(brackets[0] + space())]
        for index in range(rng.randrange(5) if path else 2 * len(KEYS)):
            step, lead = str(index), "," if index else ""
            if brackets == "{}":
                step = rng.choice(KEYS) if path else KEYS[index % len(KEYS)]
                lead += f"{space()}{spell(rng, step)}{space()}:"
            pieces.append(kept(lead + space()))
            pieces += [*document(rng, patterns, [*path, step]), kept(space())]
        pieces.append(kept(brackets[1]))
    if any(matches(pattern.split("."), path) for pattern in patterns):
        pieces = [hidden("".join(source for source, _, _ in pieces))]
    yield from pieces


def check(label: str, patterns: list[str], pieces: Iterable[Piece]) -> None:
    label = f"{label}, patterns {patterns}"
    pieces = list(pieces)
    with tempfile.TemporaryDirectory() as scratch:
        with Path(scratch, "input").open("wb") as file:
            file.writelines(source.encode() * times for source, _, times in pieces)
        limit = ["timeout", "-s", "KILL", "20"]
        command = [*limit, "bash", "-c", PIPELINE, "bash", *patterns]
        try:
            result = subprocess.run(
                command, cwd=scratch, capture_output=True, timeout=25, check=False
            )
        except subprocess.TimeoutExpired:
            sys.exit(f"FAIL: {label}: the program left a process running")
        if result.returncode == -9:
            sys.exit(f"FAIL: {label}: not finished after 20 seconds")
        if status := result.returncode:
            sys.exit(f"FAIL: {label}: status {status}, {result.stderr[-300:]!r}")
        with Path(scratch, "output").open("rb") as output:
            for _, text, times in pieces:
                offset, expected = output.tell(), text.encode() * times
                if (found := output.read(len(expected))) != expected:
                    values = f"{found[:60]!r}..., expected {expected[:60]!r}..."
                    place = f"the {len(expected)} bytes from offset {offset} differ"
                    sys.exit(f"FAIL: {label}: {place}: {values}")
            if extra := output.read(60):
                sys.exit(f"FAIL: {label}: the output goes on with {extra!r}")


def main() -> None:
    rng = random.Random(58)
    for patterns in [
        ["**.token", "a.*.1"],
        ["a.b", "*.0.**", "**.01"],
        ["**.a.**.1.*", "**.é😀", '**.**.q"\\'],
    ]:
        check("a mixed document", patterns, document(rng, patterns, []))
    check("a lone number", ["**"], [kept(" \n"), hidden("-12.5")])

    # The repeated text has an odd length, so it meets buffer ends at varying points.
    record = '{"\\u0074oken":%s,"é\\\\":"\\"😀\\\\\\"" },'
    pieces = [kept("["), (record % "-12.5e3", record % "null", 6000), hidden("[]")]
    check("many records", ["*.token", "6000"], [*pieces, kept("]\n")])

    pieces = [kept('{"a":[', 9999), kept('{"b":'), hidden("1"), kept(',"c":2}')]
    pieces += [kept("]}", 9998), kept(","), hidden("[" * 19000 + "]" * 19000)]
    check("deep nesting", ["**.a.**.0.**.b", "a.1"], [*pieces, kept("]}")])

    escapes = '\\\\\\"é\\\\}'
    pieces = [kept('{"token'), kept("n", HUGE), kept('":"'), kept(escapes, 150_000)]
    pieces += [kept("x", HUGE), kept('","token":'), kept(" ", HUGE), hidden('["')]
    pieces += [(escapes, "", 150_000), ("]", "", HUGE), ('"]', "", 1), kept(',"n":')]
    pieces += [kept("7", HUGE), kept(',"token":'), hidden("{}"), kept("}")]
    check("huge tokens", ["**.token"], pieces)
    print("PASS")


if __name__ == "__main__":
    main()
