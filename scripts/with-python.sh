#!/usr/bin/env bash
# Runs a command with the packages of requirements.txt, kept in the cache.
set -euo pipefail
requirements=$(dirname "$0")/requirements.txt
tools=${XDG_CACHE_HOME:-$HOME/.cache}/factory/python
if ! cmp --silent "$requirements" "$tools/requirements.txt"; then
    python3 -m venv "$tools"
    "$tools/bin/pip" install --quiet --requirement "$requirements"
    cp "$requirements" "$tools/requirements.txt"
fi
PATH=$tools/bin:$PATH MYPY_CACHE_DIR=$tools/mypy-cache PYTHONDONTWRITEBYTECODE=1 exec "$@"
