#!/usr/bin/env bash
# Lints the shell, Python, JavaScript and C in the repository, the starter tasks' included.
set -euo pipefail
cd "$(dirname "$0")/.."

git ls-files -z '*.sh' '*.bash' .ci/run ':!tests/fixtures' | xargs -0 shellcheck
git ls-files -z '*.js' '*.cjs' ':!datasets' | xargs -0 deno lint --quiet
git ls-files -z '*.js' ':!datasets' | xargs -0 deno check --quiet
for language in c c++; do
    cc -x $language -fsyntax-only -Wall -Wextra -Werror -include assert.h -DFACTORY_TRACE_FILE='""' evals/src/grade/integrity/tracers/trace.h
done
ruff check --no-cache --quiet .
ruff format --no-cache --quiet --check --exclude '*.md' .
# Each folder is a program of its own, and their module names collide.
for folder in datasets/starter/*/environment scripts evals/src/grade/integrity/tracers; do
    if [ -n "$(git ls-files "$folder/*.py")" ]; then
        mypy --strict --no-error-summary --exclude '(^|/)test_' "$folder"
    fi
done
