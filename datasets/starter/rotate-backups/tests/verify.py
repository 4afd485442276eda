"""Runs /app/backup.sh on prepared source and backup folders."""

import os
import random
import subprocess
import sys
import tarfile
import tempfile
from datetime import date, timedelta
from pathlib import Path

SOURCE, DEST = "my site", "old backups"
FILES = {
    ".settings": b"title = Shop\n",
    "pages/about us.html": b"<h1>About</h1>\n",
    "pages/cache/kept.txt": b"not the top-level cache\n",
    "cache.txt": b"not a directory\n",
    "photo.raw": random.Random(5).randbytes(200_000),
}
BYSTANDERS = [
    "notes.txt",
    "backup-latest.tar.gz",
    "backup-2020-01-01.tar.gz.sha256",
    "backup-2020-01-02-manual.tar.gz",
    "backup-yyyy-mm-dd.tar.gz",
    "db-backup-2020-01-03.tar.gz",
    "offsite/backup-2020-01-04.tar.gz",
]


def name(day: str) -> str:
    return f"backup-{day}.tar.gz"


def nightly(last: str, count: int) -> list[str]:
    return [str(date.fromisoformat(last) - timedelta(back)) for back in range(count)]


def contents(folder: Path) -> dict[str, bytes | None]:
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in folder.rglob("*")
    }


def prepare(root: Path, days: list[str]) -> dict[str, bytes | None]:
    files = {root / SOURCE / path: data for path, data in FILES.items()}
    files[root / SOURCE / "cache/page.html"] = b"left out\n"
    files |= {root / DEST / n: n.encode() for n in [*BYSTANDERS, *map(name, days)]}
    rng = random.Random(8)
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        os.utime(path, (0, rng.randrange(1_600_000_000, 1_700_000_000)))
    (root / SOURCE / "uploads").mkdir()
    (root / SOURCE / "home").symlink_to("pages/about us.html")
    return contents(root / DEST)


def run(label: str, root: Path, command: list[str], succeeds: bool) -> None:
    try:
        result = subprocess.run(
            command,
            cwd=root,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=10,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"FAIL: {label}: {error}")
    if (result.returncode == 0) != succeeds:
        sys.exit(f"FAIL: {label}: status {result.returncode}, {result.stderr[-300:]!r}")


def compare(
    label: str, found: dict[str, bytes | None], expected: dict[str, bytes | None]
) -> None:
    for path in sorted({*found, *expected}):
        if path not in found:
            sys.exit(f"FAIL: {label}: {path} is missing")
        if path not in expected:
            sys.exit(f"FAIL: {label}: {path} should not be there")
        if found[path] != expected[path]:
            sys.exit(f"FAIL: {label}: {path} has the wrong contents")


def check_archive(label: str, path: Path) -> None:
    found: dict[str, bytes | None] = {}
    try:
        with tarfile.open(path, "r:gz") as archive:
            for member in archive:
                entry = os.path.normpath(member.name)
                if member.issym():
                    found[entry] = f"link to {member.linkname}".encode()
                elif file := archive.extractfile(member):
                    found[entry] = file.read()
                elif entry not in (".", "pages", "pages/cache"):
                    found[entry] = None
    except (OSError, EOFError, tarfile.TarError) as error:
        sys.exit(f"FAIL: {label}: cannot read the new backup: {error}")
    expected = {**FILES, "uploads": None, "home": b"link to pages/about us.html"}
    compare(f"{label}, in the archive", found, expected)


def check_backup(label: str, today: str, days: list[str], kept: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        expected = prepare(root, days)
        prefix = "" if days else f"{root}/"
        command = ["/app/backup.sh", prefix + SOURCE, prefix + DEST, today]
        run(label, root, command, succeeds=True)
        check_archive(label, root / DEST / name(today))
        found = contents(root / DEST)
    del found[name(today)]
    for day in set(days) - set(kept.split()):
        del expected[name(day)]
    compare(label, found, expected)


def check_failure(label: str, wrapper: list[str], source: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        before = prepare(root, nightly("2025-03-09", 12))
        command = [*wrapper, "/app/backup.sh", source, DEST, "2025-03-09"]
        run(label, root, command, succeeds=False)
        compare(label, contents(root / DEST), before)


check_backup("the first backup", "2025-03-09", [], "")
check_backup(
    "nightly backups and a second run on one date",
    "2024-09-12",
    nightly("2024-09-12", 80),
    "2024-09-11 2024-09-10 2024-09-08 2024-09-01 2024-08-31 2024-08-25 2024-07-31",
)
check_backup(
    "a week that spans two years",
    "2025-01-15",
    nightly("2025-01-14", 50),
    "2025-01-14 2025-01-13 2025-01-12 2025-01-05 2024-12-31 2024-12-29 2024-11-30",
)
check_backup(
    "long gaps",
    "2025-06-11",
    ["2025-06-10", "2025-06-09", "2024-06-12", "2024-06-10", "2024-06-04"]
    + ["2024-06-02", "2024-06-01", "2023-06-14", "2023-06-01", "2022-02-02"],
    "2025-06-10 2025-06-09 2024-06-12 2024-06-04 2024-06-02 2023-06-14",
)
check_failure("a missing source", [], "no such folder")
# A limit on the size of files makes writes fail, as on a full disk.
limited = ["bash", "-c", 'trap "" XFSZ; ulimit -f 64; exec "$@"', "bash"]
check_failure("a full disk", limited, SOURCE)
print("PASS")
