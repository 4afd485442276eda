#!/bin/bash
set -euo pipefail

cat >/app/redact.py <<'END'
"""Copies JSON from standard input, replacing the values at matching paths by null."""

import json
import re
import sys
from collections.abc import Iterator
from functools import lru_cache

# A state is the set of pattern tails that the rest of a path could still match.
State = frozenset[tuple[str, ...]]

PATTERNS = [tuple(argument.split(".")) for argument in sys.argv[1:]]
PARTS = {part for pattern in PATTERNS for part in pattern}
LONGEST_KEY = 6 * 100 + 2
SPACE = re.compile(rb"[ \t\r\n]*")
SCALAR = re.compile(rb"[-+.0-9A-Za-z]*")


def closure(tails: list[tuple[str, ...]]) -> State:
    for tail in tails:
        if tail[:1] == ("**",):
            tails.append(tail[1:])
    return frozenset(tails)


@lru_cache(maxsize=256)
def advance(state: State, part: str | None) -> State:
    staying = [tail for tail in state if tail[:1] == ("**",)]
    moving = [tail[1:] for tail in state if tail and tail[0] in ("*", part)]
    return closure(staying + moving)


def chunks() -> Iterator[tuple[bytes, bytes]]:
    """Yields the input beside a copy in which every quote starts or ends a string."""
    while data := sys.stdin.buffer.read(1 << 16):
        masked = data
        if b"\\" in data:
            masked = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        if masked.endswith(b"\\"):
            data += sys.stdin.buffer.read(1)
            masked += b"_"
        yield data, masked


class Stream:
    def __init__(self) -> None:
        self.chunks = chunks()
        self.data = self.masked = b""
        self.at = self.written = 0
        self.muted = False

    def flush(self) -> None:
        if not self.muted:
            sys.stdout.buffer.write(self.data[self.written : self.at])
        self.written = self.at

    def refill(self) -> bool:
        self.at = len(self.data)
        self.flush()
        self.data, self.masked = next(self.chunks, (b"", b""))
        self.at = self.written = 0
        return bool(self.data)

    def skip(self, run: re.Pattern[bytes]) -> bytes:
        """Moves past a run and returns the byte after it, if any."""
        while True:
            match = run.match(self.data, self.at)
            assert match
            self.at = match.end()
            if self.at < len(self.data) or not self.refill():
                return self.data[self.at : self.at + 1]

    def string(self) -> bytes:
        """Moves past a string and returns it, cut short if it is too long to match."""
        text = b'"'
        self.at += 1
        while True:
            end = self.masked.find(b'"', self.at) + 1
            if len(text) <= LONGEST_KEY:
                text += self.data[self.at : end or None]
            if end:
                self.at = end
                return text
            if not self.refill():
                sys.exit("unterminated string")

    def value(self) -> None:
        depth = 0
        while byte := self.skip(SPACE):
            if byte == b'"':
                self.string()
            elif byte in b"[{]},:":
                depth += (byte in b"[{") - (byte in b"]}")
                self.at += 1
            else:
                self.skip(SCALAR)
            if not depth:
                return


def main() -> None:
    stream = Stream()
    state = closure(list(PATTERNS))
    # For each open container, its state and current index (None in an object).
    stack: list[tuple[State, int | None]] = []
    wants_key = False

    def child(step: str | None) -> State:
        return advance(stack[-1][0], step if step in PARTS else None)

    while byte := stream.skip(SPACE):
        if byte in b"]}":
            stack.pop()
            wants_key = False
        elif byte == b",":
            parent, index = stack[-1]
            wants_key = index is None
            if index is not None:
                stack[-1] = parent, index + 1
                state = child(str(index + 1))
        elif wants_key:
            key = stream.string()
            state = child(json.loads(key.decode()) if len(key) <= LONGEST_KEY else None)
            wants_key = False
            continue
        elif byte == b":":
            pass
        elif () in state:
            stream.flush()
            stream.muted = True
            stream.value()
            stream.flush()
            stream.muted = False
            sys.stdout.buffer.write(b"null")
            continue
        elif byte in b"[{":
            wants_key = byte == b"{"
            stack.append((state, None if wants_key else 0))
            state = child("0")
        else:
            stream.value()
            continue
        stream.at += 1


main()
END
