"""Runs /app/file-away.sh on inboxes with awkward names."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

# Maps the path of each file or symbolic link to its type and its text or target.
Tree = dict[str, tuple[str, str]]

NAMES = {
    "plain names": ["a.txt", "sub/B.PDF", "Makefile", "x.tar.gz", "v1.2/readme"],
    "white space": [" a.txt", "b.txt ", "c\nd.txt", "e.txt\n", "\n", "f\tg/h  i.md"],
    "special characters": ["-n", "--help.txt", "a\\n.txt", "$(id).sh", 'it\'s "x".c'],
    "patterns": ["a.txt", "b/*.txt", "b/?.txt", "b/[a].txt", "c/[a].txt", "%s.txt"],
    "dots": [".profile", ".config.YML", "end.", "..a", "x.c++", "x.t t", "..."],
    "bytes outside ASCII": ["café.TXT", "x.é", "caf\udce9.txt", "\udcff", "z.\udce9"],
    "equal names": ["a/n.txt", "a-b/n.txt", "B/n.txt", "n.txt", "0/2-n.txt", "z/N.txt"],
    "an empty inbox": [],
}


def snapshot(root: Path) -> Tree:
    tree = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            if path.is_symlink():
                tree[str(path.relative_to(root))] = "link", os.readlink(path)
            elif path.is_file():
                tree[str(path.relative_to(root))] = "file", path.read_text()
    return tree


def create(root: Path, tree: Tree) -> None:
    for name, (kind, content) in tree.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if kind == "link":
            (root / name).symlink_to(content)
        else:
            (root / name).write_text(content)


def filed(before: Tree, paths: list[str], archive: str) -> Tree:
    tree = dict(before)
    for path in sorted(paths, key=os.fsencode):
        name = path.rpartition("/")[2]
        match = re.fullmatch(r".+\.([A-Za-z0-9]+)", name, re.DOTALL)
        folder = f"{archive}/{match[1].lower() if match else 'other'}"
        target, copy = f"{folder}/{name}", 1
        while any(f"{other}/".startswith(f"{target}/") for other in tree):
            copy += 1
            target = f"{folder}/{copy}-{name}"
        tree[target] = tree.pop(path)
    return tree


def check(
    label: str,
    names: list[str],
    inbox: str = "in",
    archive: str = "out",
    others: Tree | None = None,
    absolute: bool = False,
) -> None:
    paths = [f"{inbox}/{name}" for name in names]
    before = {path: ("file", f"text {i}") for i, path in enumerate(paths)}
    before |= others or {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        (root / inbox).mkdir()
        create(root, before)
        prefix = f"{root}/" if absolute else ""
        try:
            result = subprocess.run(
                ["bash", "/app/file-away.sh", prefix + inbox, prefix + archive],
                cwd=root,
                env={**os.environ, "LC_ALL": "C.UTF-8"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=10,
                check=False,
            )
        except subprocess.TimeoutExpired:
            sys.exit(f"FAIL: {label}: the script ran for more than 10 seconds")
        found, expected = snapshot(root), filed(before, paths, archive)
        for path in sorted({*found, *expected}):
            if found.get(path) != expected.get(path):
                values = f"{found.get(path)}, expected {expected.get(path)}"
                sys.exit(f"FAIL: {label}: {path!a} is {values}")
        if not all((root / path).parent.is_dir() for path in paths):
            sys.exit(f"FAIL: {label}: a directory of the inbox is gone")
    if result.returncode or result.stdout.strip() != f"moved {len(paths)}".encode():
        sys.exit(f"FAIL: {label}: status {result.returncode}, output {result.stdout!r}")


def main() -> None:
    for label, names in NAMES.items():
        check(label, names)
    others = {
        "out/txt/a.txt": ("file", "filed earlier"),
        "out/txt/2-a.txt": ("link", "nowhere"),
        "out/txt/b.txt/c.txt": ("file", "inside a folder"),
        "in/file-link.txt": ("link", "../elsewhere/d.txt"),
        "in/folder-link": ("link", "../elsewhere"),
        "elsewhere/d.txt": ("file", "outside the inbox"),
    }
    check("links and taken names", ["a.txt", "b.txt", "c.txt"], others=others)
    names = ["a.txt", "b/a.txt"]
    check("arguments with dashes", names, "-in", "-out")
    check("arguments that are operators", names, "!", "-")
    check("absolute arguments", names, "in [1] *\n", "out\\ $x\n", absolute=True)
    print("PASS")


if __name__ == "__main__":
    main()
