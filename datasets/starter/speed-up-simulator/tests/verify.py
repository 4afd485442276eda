"""Runs /app/simulate.py on seeded workloads and compares digests of the results.

`verify.py --record` prints expected.txt from the simulator that is in /app.
"""

import hashlib
import json
import random
import subprocess
import sys
from pathlib import Path

TINY = 300


def workload(
    rng: random.Random, jobs: int, span: int, work: int, quantum: int, levels: int
) -> dict[str, object]:
    priorities = rng.sample(range(10), levels)
    moments = [rng.randrange(span) for _ in range(jobs)]
    return {
        "switch_cost": rng.choice([0, 1, 2, 5] if span < 1000 else [0, 3, 10**6]),
        "jobs": [
            {
                "arrival": rng.choice(moments) + rng.choice([0, 0, 1, 2]),
                "work": rng.randint(1, rng.choice([work, work, 9])),
                "quantum": rng.randint(1, work if rng.random() < 0.03 else quantum),
                "priority": rng.choice(priorities),
            }
            for _ in range(jobs)
        ],
    }


def workloads() -> list[dict[str, object]]:
    rng = random.Random(23)
    tiny = [
        workload(rng, rng.randint(1, 7), rng.choice([5, 40, 150]), 50, 4, 1 + n % 3)
        for n in range(TINY)
    ]
    large = [
        workload(rng, jobs, span, work, quantum, levels)
        for jobs, span, work, quantum, levels in [
            (1, 10**16, 10**17, 1, 1),
            (3, 10**16, 10**17, 3, 1),
            (12, 10**16, 10**17, 9, 4),
            (40, 10**16, 10**13, 50, 3),
            (40, 10**4, 10**17, 1, 1),
            (60, 10**16, 10**16, 99, 2),
            (60, 10**9, 10**9, 20, 3),
            (80, 10**15, 10**15, 10**14, 2),
            (120, 10**16, 10**15, 30, 10),
            (120, 10**16, 10**17, 99, 1),
        ]
    ]
    return tiny + large


def run(inputs: list[dict[str, object]], timeout: int) -> list[object]:
    try:
        output = subprocess.check_output(
            ["python3", "/app/simulate.py"],
            input="".join(f"{json.dumps(item)}\n" for item in inputs),
            text=True,
            timeout=timeout,
        )
        results = [json.loads(line) for line in output.splitlines()]
    except (subprocess.SubprocessError, ValueError) as error:
        sys.exit(f"FAIL: {len(inputs)} workloads: {error}")
    if len(results) != len(inputs):
        sys.exit(f"FAIL: {len(inputs)} workloads gave {len(results)} results")
    return results


def digest(result: object) -> str:
    return hashlib.sha256(json.dumps(result).encode()).hexdigest()[:12]


def main() -> None:
    inputs = workloads()
    run(inputs[TINY : TINY + 1], timeout=2)
    results = run(inputs, timeout=20)
    if sys.argv[1:] == ["--record"]:
        print(*map(digest, results), sep="\n")
        return
    expected = Path("/tests/expected.txt").read_text().split()
    for item, result, wanted in zip(inputs, results, expected, strict=True):
        if digest(result) != wanted:
            sys.exit(f"FAIL: wrong result {result} for {json.dumps(item)}")
    print("PASS")


if __name__ == "__main__":
    main()
