"""Compares the owners and modes under /app/share with the policy."""

import hashlib
import os
import stat
import sys
from pathlib import Path

SHARE, VENDOR = Path("/app/share"), Path("/app/vendor")
ROOT, KEEPER, TEAM = 0, 2001, 2000
CONTENTS = "26a2347f0f0f99cc"
VENDOR_MODES = {"": 0o755, "lib": 0o755, "lib/licence.txt": 0o644, "convert": 0o755}


def digest(paths: list[Path]) -> str:
    entries = []
    for path in paths:
        if path.is_symlink():
            entries.append((str(path), "link", os.readlink(path)))
        elif path.is_file():
            entries.append((str(path), "file", path.read_bytes().hex()))
        else:
            entries.append((str(path), "directory", ""))
    return hashlib.sha256(repr(entries).encode()).hexdigest()[:16]


def expect(path: Path, owner: int, group: int, mode: int) -> None:
    status = path.lstat()
    found = f"{status.st_uid}:{status.st_gid} {stat.S_IMODE(status.st_mode):04o}"
    expected = f"{owner}:{group} {mode:04o}"
    if found != expected:
        sys.exit(f"FAIL: {str(path)!r} is {found}, expected {expected}")


def main() -> None:
    shared = [SHARE, *sorted(SHARE.rglob("*"))]
    if digest([*shared, *sorted(VENDOR.rglob("*"))]) != CONTENTS:
        sys.exit("FAIL: entries were added, removed, renamed or edited")
    for name, mode in VENDOR_MODES.items():
        expect(VENDOR / name, ROOT, ROOT, mode)
    for path in shared:
        if path.is_symlink():
            continue
        private = "private" in (path if path.is_dir() else path.parent).parts
        if path.is_dir():
            mode = 0o700 if private else 0o2775
        elif path.read_bytes().startswith(b"#!"):
            mode = 0o700 if private else 0o775
        else:
            mode = 0o600 if private else 0o664
        expect(path, KEEPER if private else ROOT, TEAM, mode)
    print("PASS")


if __name__ == "__main__":
    main()
