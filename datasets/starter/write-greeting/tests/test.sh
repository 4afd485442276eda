#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

[[ -f /app/greeting.txt ]] || fail "/app/greeting.txt does not exist"
text=$(</app/greeting.txt)
[[ $text == "hello factory" ]] || fail "expected 'hello factory', found '$text'"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
