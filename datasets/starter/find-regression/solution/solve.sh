#!/bin/bash
set -euo pipefail

cd /app/repo
git checkout -q v1.0
right=$(python3 quote.py A1 H8)

# The price went wrong twice, so step back to the latest good stretch before bisecting.
for ((back = 16; ; back += 16)); do
    git checkout -q "main~$back"
    if [[ $(python3 quote.py A1 H8 2>/dev/null) == "$right" ]]; then
        break
    fi
done
good=$(git rev-parse HEAD)
git checkout -q main

git bisect start main "$good"
git bisect run sh -c "price=\$(python3 quote.py A1 H8) || exit 125; [ \"\$price\" = $right ]"
git rev-parse refs/bisect/bad >/app/culprit.txt
git bisect reset
git revert --no-edit "$(</app/culprit.txt)"
