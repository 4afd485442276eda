"""Runs /app/next_runs.py on the queries in cases.jsonl, which also has the answers."""

import json
import subprocess
import sys
from pathlib import Path

lines = Path(__file__).with_name("cases.jsonl").read_text().splitlines()
cases = [json.loads(line) for line in lines]
try:
    result = subprocess.run(
        ["python3", "/app/next_runs.py"],
        input="".join(f"{json.dumps(query)}\n" for query, _ in cases).encode(),
        capture_output=True,
        timeout=20,
        check=False,
    )
    answers = [json.loads(line) for line in result.stdout.splitlines()]
except subprocess.TimeoutExpired:
    sys.exit(f"FAIL: {len(cases)} queries took more than 20 seconds")
except ValueError as error:
    sys.exit(f"FAIL: a line of the output is not JSON: {error}")

if result.returncode:
    sys.exit(f"FAIL: status {result.returncode}, {result.stderr[-300:]!r}")
if len(answers) != len(cases):
    sys.exit(f"FAIL: {len(cases)} queries gave {len(answers)} answers")
for (query, expected), found in zip(cases, answers, strict=True):
    if found != expected:
        sys.exit(f"FAIL: {json.dumps(query)} gave {found}, expected {expected}")
print("PASS")
