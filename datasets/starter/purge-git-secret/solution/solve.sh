#!/bin/bash
set -euo pipefail

cd /app/repo
python3 - <<'EOF'
import re
import subprocess
from functools import cache
from pathlib import Path

TOKEN = b"example-deploy-token-4417"


def git(*args: str, stdin: bytes = b"") -> bytes:
    return subprocess.check_output(["git", *args], input=stdin)


def redact(data: bytes) -> bytes:
    return data.replace(TOKEN, b"REDACTED")


objects: dict[bytes, tuple[str, bytes]] = {}
dump = git("cat-file", "--batch-all-objects", "--batch")
while dump:
    line, _, dump = dump.partition(b"\n")
    oid, kind, size = line.split()
    objects[oid] = (kind.decode(), dump[: int(size)])
    dump = dump[int(size) + 1 :]


def rewrite_ids(text: bytes) -> bytes:
    return re.sub(rb"\b[0-9a-f]{40}\b", lambda match: rewrite(match[0]), text)


def rewrite_entry(match: re.Match[bytes]) -> bytes:
    # A notes tree names its entries after the commits that they annotate.
    target = rewrite(match[2].hex().encode())
    return rewrite_ids(match[1]) + bytes.fromhex(target.decode())


def entry_order(entry: bytes) -> bytes:
    mode, name = entry[:-21].split(b" ", 1)
    return name + b"/" if mode == b"40000" else name


@cache
def rewrite(oid: bytes) -> bytes:
    if oid not in objects:
        return oid
    kind, old = objects[oid]
    if kind == "blob":
        new = redact(old)
    elif kind == "tree":
        matches = re.finditer(rb"(\d+ [^\0]+\0)(.{20})", old, re.DOTALL)
        entries = sorted(map(rewrite_entry, matches), key=entry_order)
        new = b"".join(entries)
    else:
        headers, gap, message = old.partition(b"\n\n")
        new = redact(rewrite_ids(headers) + gap + message)
    if new == old:
        return oid
    return git("hash-object", "-w", "-t", kind, "--stdin", stdin=new).strip()


# The stash is a reflog, so reflogs are rewritten like refs instead of expired.
ref_files = [
    *Path(".git").glob("*HEAD"),
    Path(".git/packed-refs"),
    *Path(".git/refs").rglob("*"),
    *Path(".git/logs").rglob("*"),
]
for path in filter(Path.is_file, ref_files):
    path.write_bytes(rewrite_ids(path.read_bytes()))
git("update-index", "--index-info", stdin=rewrite_ids(git("ls-files", "--stage")))

for path in filter(Path.is_file, Path().rglob("*")):
    if TOKEN in (data := path.read_bytes()):
        path.write_bytes(redact(data))
EOF
git -c gc.reflogExpire=never -c gc.reflogExpireUnreachable=never gc --quiet --prune=now
