#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

release=96c558be0f1463802282c1d64c07b252eaa2787e
main=51cea602181c945ee2e1afd7a207f48d739482ba
cd /app/repo || fail "/app/repo does not exist"

found=$(git rev-parse -q --verify refs/heads/hotfix) || fail "there is no branch named hotfix"
[[ $found == "$release" ]] || fail "hotfix is at $found, not at v1.1"
[[ $(git symbolic-ref -q HEAD) == refs/heads/hotfix ]] || fail "hotfix is not checked out"
[[ $(<VERSION) == 1.1 ]] || fail "the working tree does not hold the files of v1.1"
[[ $(git rev-parse refs/heads/main) == "$main" ]] || fail "main has moved"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
