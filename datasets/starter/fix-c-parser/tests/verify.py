"""Compiles /app/conf.c and has exercise.py try it in a process that may crash."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TESTS = Path(__file__).parent
FORBIDDEN = {"malloc", "calloc", "realloc", "reallocarray", "aligned_alloc", "mmap"}
FORBIDDEN |= {"posix_memalign", "strdup", "strndup", "asprintf", "sbrk"}


def run(label: str, folder: str, timeout: int, *command: str) -> str:
    try:
        result = subprocess.run(
            command, cwd=folder, capture_output=True, timeout=timeout, check=False
        )
    except subprocess.TimeoutExpired as error:
        last = (error.stdout or b"").decode(errors="replace").splitlines()[-1:]
        sys.exit(f"FAIL: {label}: no end after {timeout} seconds: {''.join(last)}")
    output = result.stdout.decode(errors="replace")
    if status := result.returncode:
        reason = result.stderr.decode(errors="replace")[-1500:].strip()
        if status < 0:
            reason = f"crashed with signal {-status} {reason}"
        sys.exit(f"FAIL: {''.join(output.splitlines()[-1:]) or label}: {reason}")
    return output


with tempfile.TemporaryDirectory() as scratch:
    shutil.copy(TESTS / "conf.h", scratch)
    run("copying conf.c", scratch, 5, "cp", "/app/conf.c", ".")
    options = ["-shared", "-fPIC", "-fstack-protector-all", "-o", "conf.so"]
    run("compiling", scratch, 15, "gcc", *options, "conf.c")
    symbols = run("listing symbols", scratch, 5, "nm", "-Du", "conf.so").split()
    if used := FORBIDDEN & {symbol.partition("@")[0] for symbol in symbols}:
        sys.exit(f"FAIL: conf.c bypasses the caller's allocator with {sorted(used)}")
    exercise = [sys.executable, "-I", "-B", str(TESTS / "exercise.py"), "./conf.so"]
    if not run("parsing", scratch, 30, *exercise).endswith("\nfinished\n"):
        sys.exit("FAIL: the library ended the process")
print("PASS")
