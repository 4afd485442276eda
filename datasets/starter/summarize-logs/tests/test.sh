#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

[[ -f /app/summary.csv ]] || fail "/app/summary.csv does not exist"
# CSV allows CRLF line ends and quoted fields.
difference=$(tr -d '\r"' </app/summary.csv | grep . | diff /tests/expected.csv -) ||
    fail "/app/summary.csv is wrong (< expected, > found):"$'\n'"$difference"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
