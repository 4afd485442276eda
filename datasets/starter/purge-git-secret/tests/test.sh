#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

token=example-deploy-token-4417
cd /app/repo || fail "/app/repo does not exist"

count=$(git --no-replace-objects cat-file --batch-all-objects --batch | grep -acF "$token")
[[ $count == 0 ]] || fail "git objects still hold the token, on $count lines"
files=$(grep -rlaF "$token" .)
[[ -z $files ]] || fail "these files still hold the token: $files"
problems=$(git fsck --full 2>&1) || fail "git fsck reports: $problems"
difference=$(bash /tests/snapshot.sh 2>&1 | diff /tests/expected.txt -) ||
    fail "the repository differs (< expected, > found):"$'\n'"$difference"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
