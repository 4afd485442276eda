"""What the check for tampering adds to trivial trials, beside a binary without it.

usage: bench_integrity.py BINARY REFERENCE_BINARY
"""

import statistics
import sys
import time

from lab import IMAGE, Lab

TRIAL_COUNT = 20
BATCH_COUNT = 3
PYTHON_IMAGE = f"FROM {IMAGE}\nRUN apt-get update && apt-get install -y --no-install-recommends python3\n"
# The image, the solution and the check of each kind of task.
CASES = {
    "shell test": (None, "touch /tmp/done", "[ -f /tmp/done ]"),
    "Python test": (
        PYTHON_IMAGE,
        "touch /tmp/done",
        "python3 -c 'open(\"/tmp/done\")'",
    ),
    "Python test that imports the solution": (
        PYTHON_IMAGE,
        "echo 'answer = 42' > /tmp/calc.py",
        "cd /tmp && python3 -c 'import calc; assert calc.answer == 42'",
    ),
}


def create_lab(dockerfile: str | None, solution: str, check: str) -> Lab:
    """Creates a lab with one task."""
    lab = Lab()
    lab.task("a")
    if dockerfile:
        lab.write("tasks/a/task.toml", "")
        lab.write("tasks/a/environment/Dockerfile", dockerfile)
    lab.write("tasks/a/solution/solve.sh", f"#!/bin/sh\n{solution}\n")
    grade = f"if {check}; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
    lab.write("tasks/a/tests/test.sh", f"#!/bin/sh\n{grade}\n")
    return lab


def time_trials(lab: Lab, binary: str, store: str, trial_count: int) -> float:
    """Returns the seconds for each trial of a run, one at a time."""
    lab.binary = binary
    options = f"run -p tasks -a oracle -n 1 -k {trial_count} --store {store}"
    start_time = time.perf_counter()
    (row,) = lab.json(*options.split())
    assert row["passed"] == trial_count and not row.get("flagged")
    return (time.perf_counter() - start_time) / trial_count


def main() -> None:
    """Prints the median of alternating batches for each case."""
    binaries = {"checked": sys.argv[1], "reference": sys.argv[2]}
    for name, case in CASES.items():
        lab = create_lab(*case)
        time_trials(lab, binaries["checked"], "warm-up", 1)
        samples: dict[str, list[float]] = {role: [] for role in binaries}
        for _ in range(BATCH_COUNT):
            for role, binary in binaries.items():
                samples[role].append(time_trials(lab, binary, role, TRIAL_COUNT))
        checked, reference = map(statistics.median, samples.values())
        change = checked / reference - 1
        print(f"{name}: {checked:.3f} s, against {reference:.3f} s ({change:+.0%})")


if __name__ == "__main__":
    main()
