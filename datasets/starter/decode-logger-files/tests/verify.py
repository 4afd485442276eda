"""Runs /app/decode.py on logger files that are not among the samples."""

import random
import subprocess
import sys
import tempfile
from itertools import zip_longest
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

from recordings import DAMAGE, recording


def decode(label: str, data: bytes) -> list[str]:
    with tempfile.NamedTemporaryFile(suffix=".flog") as file:
        file.write(data)
        file.flush()
        command = ["python3", "/app/decode.py", file.name]
        try:
            result = subprocess.run(
                command, capture_output=True, timeout=5, check=False
            )
        except subprocess.TimeoutExpired:
            sys.exit(f"FAIL: {label}: decoding took more than 5 seconds")
    if result.returncode:
        sys.exit(f"FAIL: {label}: status {result.returncode}, {result.stderr[-300:]!r}")
    return result.stdout.decode(errors="replace").splitlines(keepends=True)


rng = random.Random(406)
for number, level in enumerate([*range(DAMAGE), *[DAMAGE] * 9], 1):
    data, export = recording(rng, level)
    label = f"file {number}"
    pairs = zip_longest(decode(label, data), export.splitlines(keepends=True))
    for line, (found, expected) in enumerate(pairs, 1):
        if found != expected:
            sys.exit(f"FAIL: {label}: line {line} is {found!r}, expected {expected!r}")
print("PASS")
