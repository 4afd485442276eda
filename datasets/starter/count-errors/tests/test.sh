#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

[[ -f /app/count.txt ]] || fail "/app/count.txt does not exist"
text=$(</app/count.txt)
[[ $text =~ ^[[:space:]]*19[[:space:]]*$ ]] || fail "expected 19, found '$text'"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
