"""Imports 28 real Harbor jobs beside Python's json and pyarrow, and then ten times as many."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import uuid
from pathlib import Path

from lab import Lab, measure, public_data

REPEATS = 5


def megabytes(folder: Path, pattern: str = "*") -> float:
    return sum(f.stat().st_size for f in folder.rglob(pattern) if f.is_file()) / 1e6


def times(lab: Lab, *command: str) -> list[float]:
    """The medians of wall seconds, CPU seconds and peak megabytes."""
    runs = []
    for _ in range(REPEATS):
        shutil.rmtree(lab.folder / "factory-data", ignore_errors=True)
        runs.append(measure(list(command), lab.folder))
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def copy_as_new(jobs: Path, to: Path) -> None:
    """Under new ids, so that none is taken for a trial already stored."""
    subprocess.run(["cp", "-rl", jobs, to], check=True)
    for job in to.iterdir():
        old, new = json.loads((job / "result.json").read_text())["id"], uuid.uuid4()
        for file in job.rglob("result.json"):
            text = file.read_text().replace(old, str(new))
            file.unlink()
            file.write_text(text)


def main() -> None:
    lab = Lab()
    jobs = public_data(lab, "jobs") / "jobs/kira-28-runs"
    os.sync()
    baseline = str(Path(__file__).resolve().with_name("python_import.py"))
    python_wall, python_cpu, _ = times(
        lab, sys.executable, baseline, str(jobs), "python.parquet"
    )
    wall, cpu, peak = times(lab, lab.binary, "import", str(jobs))
    source, store = megabytes(jobs, "*.json"), megabytes(lab.folder / "factory-data")
    print(
        f"Python:  {python_wall:.2f} s, {python_cpu:.2f} s of CPU, {megabytes(lab.folder, 'python.parquet'):.1f} MB"
    )
    print(
        f"factory: {wall:.2f} s, {cpu:.2f} s of CPU, {store:.1f} MB, peak memory {peak:.0f} MB"
    )
    print(
        f"{python_wall / wall:.1f}x faster ({python_cpu / cpu:.1f}x in CPU); {source / store:.1f}x smaller than {source:.0f} MB of JSON"
    )

    print(lab.json("sql", "select count(*) as trials from trials"))
    tenfold = lab.folder / "tenfold"
    tenfold.mkdir()
    for copy in range(10):
        copy_as_new(jobs, tenfold / str(copy))
    os.sync()
    more, _, peak = times(lab, lab.binary, "import", str(tenfold))
    [stored] = lab.json("sql", "select count(*) as trials from trials")
    if stored["trials"] != 5600:
        sys.exit(f"{stored['trials']} trials were stored, not 5,600")
    print(
        f"ten times the input: {more:.2f} s ({more / wall:.1f}x), peak memory {peak:.0f} MB"
    )


if __name__ == "__main__":
    main()
