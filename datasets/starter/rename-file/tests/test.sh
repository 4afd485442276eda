#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

[[ -f /app/report.txt ]] || fail "/app/report.txt does not exist"
[[ ! -e /app/draft.txt ]] || fail "/app/draft.txt still exists"
[[ $(</app/report.txt) == "Orders rose by 12% in the third quarter." ]] ||
    fail "/app/report.txt does not hold the text of the draft"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
