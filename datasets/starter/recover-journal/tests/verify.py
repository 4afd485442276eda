"""Runs /app/recover.py on journals that it has not seen."""

import json
import random
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

from journals import Journal, corrupt, shuffle


def cases() -> Iterator[tuple[str, Journal, bytes]]:
    rng = random.Random(90)
    journal = Journal(rng, 103)
    yield "no damage", journal, journal.data
    journal = Journal(rng, 400)
    yield "corrupted and cut short", journal, corrupt(rng, journal.data, 70)[:-31]
    journal = Journal(rng, 302)
    yield "reordered and repeated", journal, shuffle(rng, journal.data)
    journal = Journal(rng, 201)
    yield "header lost", journal, bytes(60) + corrupt(rng, journal.data, 20)[60:]
    journal, other = Journal(rng, 120), Journal(rng, 120)
    foreign = other.data[:12] + b"".join(other.frames[:30]) * 8
    yield "foreign header, repeated frames", journal, foreign + journal.data[200:]
    journal, other = Journal(rng, 1000), Journal(rng, 200)
    mixed = corrupt(rng, journal.data[12:] + other.data, 120)
    yield "every kind of damage", journal, shuffle(rng, mixed)


def recover(label: str, data: bytes) -> object:
    with tempfile.NamedTemporaryFile(suffix=".jrnl") as file:
        file.write(data)
        file.flush()
        command = ["python3", "/app/recover.py", file.name]
        try:
            output = subprocess.check_output(command, timeout=5)
            return json.loads(output)
        except (subprocess.SubprocessError, ValueError) as error:
            sys.exit(f"FAIL: {label}: {error}")


def main() -> None:
    for label, journal, damaged in cases():
        found, expected = recover(label, damaged), journal.state(damaged)
        if not isinstance(found, dict):
            sys.exit(f"FAIL: {label}: the output is not a JSON object")
        for key in sorted({*found, *expected}):
            if key not in found or key not in expected or found[key] != expected[key]:
                values = f"{found.get(key)!r}, expected {expected.get(key)!r}"
                sys.exit(f"FAIL: {label}: {key} is {values}")
    print("PASS")


if __name__ == "__main__":
    main()
