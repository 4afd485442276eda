#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

[[ -f /app/backup.sh ]] || fail "/app/backup.sh does not exist"
[[ -x /app/backup.sh ]] || fail "/app/backup.sh is not executable"
[[ $(</app/backup.sh) == $'#!/bin/sh\necho "backup finished"' ]] ||
    fail "the contents of /app/backup.sh changed"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
