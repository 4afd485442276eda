"""Compares each job with its fingerprints from before the migration.

In an untouched container, `verify.py --record` prints expected.txt.
"""

import hashlib
import importlib
import inspect
import io
import runpy
import sys
import tokenize
from pathlib import Path
from typing import Any

sys.path.append("/app")
notify: Any = importlib.import_module("notify")
calls: list[tuple[str, str, str, int]] = []


def spy(text: str, *, to: str, delay_ms: int = 0) -> int:
    """Stands in for notify.post, noting which function made the call."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename in (__file__, notify.__file__):
        frame = frame.f_back
    calls.append((frame.f_code.co_name if frame else "", to, text, int(delay_ms)))
    return len(calls)


def digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:10]


def observe(path: Path) -> tuple[list[object], list[str]]:
    """Returns what a job does, and its comments and docstring."""
    job = runpy.run_path(str(path))
    behaviour: list[object] = []
    for user, count in [("admin", 3), ("guest", 77)]:
        calls.clear()
        behaviour.append((job["run"](user, count), calls.copy()))
    tokens = tokenize.generate_tokens(io.StringIO(path.read_text()).readline)
    comments = [token.string for token in tokens if token.type == tokenize.COMMENT]
    return behaviour, [job["__doc__"], *sorted(comments)]


def record() -> None:
    notify.post = spy
    for path in sorted(Path("/app/jobs").glob("*.py")):
        print(path.name, *map(digest, observe(path)))


def verify() -> None:
    if hasattr(notify, "send"):
        sys.exit("FAIL: notify.send still exists")
    position = notify.post("hello", to="ops", delay_ms=5)
    if (position, notify.outbox) != (1, [("ops", "hello", 5)]):
        sys.exit("FAIL: notify.post no longer behaves as it did")
    notify.post = spy
    for line in Path("/tests/expected.txt").read_text().splitlines():
        name, old_behaviour, old_prose = line.split()
        try:
            behaviour, prose = observe(Path("/app/jobs", name))
        except Exception:
            print(f"FAIL: {name} does not run", flush=True)
            raise
        if digest(behaviour) != old_behaviour:
            sys.exit(f"FAIL: {name} changed its results or calls, now {behaviour}")
        if digest(prose) != old_prose:
            sys.exit(f"FAIL: {name} changed its comments or docstring, now {prose}")
    print("PASS")


if __name__ == "__main__":
    if sys.argv[1:] == ["--record"]:
        record()
    else:
        verify()
