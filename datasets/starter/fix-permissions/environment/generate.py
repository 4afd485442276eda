"""Builds /app/share with scrambled owners and modes, and /app/vendor beside it."""

import os
import random
from pathlib import Path

SHARE, VENDOR = Path("/app/share"), Path("/app/vendor")
FOLDERS = [
    "design/drafts 2024",
    "design/private/contracts/signed",
    "finance/private",
    "finance/private-sector",
    "tools/.hooks",
    "tools/empty",
    "private/tools",
    "-incoming/two\nlines",
]
NAMES = ["notes.txt", "run.sh", "sync", ".env", "plan b.md", "-report.py", "data.csv"]
TEXTS = ["#!/bin/sh\necho done\n", "Start scripts with\n#!/bin/sh\n", "# Notes\n", ""]

rng = random.Random(14)
for folder in FOLDERS:
    (SHARE / folder).mkdir(parents=True)
for parent in [SHARE, *sorted(SHARE.rglob("*"))]:
    if parent.name != "empty":
        for name in rng.sample(NAMES, 5):
            (parent / name).write_text(rng.choice(TEXTS))
(SHARE / "tools/private").write_text("A list of the private folders.\n")

for path in [SHARE, *sorted(SHARE.rglob("*"))]:
    os.chown(path, rng.choice([0, 1234, 2001]), rng.choice([0, 100, 2000]))
    if path.is_dir():
        path.chmod(rng.choice([0o2777, 0o2755, 0o3777, 0o6775, 0o700]))
    else:
        path.chmod(rng.choice([0o777, 0o666, 0o4755, 0o2775, 0o400, 0o644]))
(SHARE / "tools/.hooks").chmod(0o6775)

(VENDOR / "lib").mkdir(parents=True)
(VENDOR / "lib/licence.txt").write_text("Licensed for one site.\n")
(VENDOR / "convert").write_text("#!/bin/sh\necho converted\n")
(VENDOR / "convert").chmod(0o755)
(SHARE / "tools/convert").symlink_to("../../vendor/convert")
(SHARE / "design/private/lib").symlink_to(VENDOR / "lib")
(SHARE / "finance/private/latest").symlink_to("../../tools/private")
(SHARE / "design/old").symlink_to("removed")
