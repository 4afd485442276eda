#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

culprit=c201abee2a43f8caa8f85ec8516503aa8ab5772a
old_tip=aaf7a32ca0d842df21303d3d1510fef8265d977a
reverted_tree=d34ca48af77409688b5d011093174304123609f2

[[ -f /app/culprit.txt ]] || fail "/app/culprit.txt does not exist"
found=$(tr -d '[:space:]' </app/culprit.txt)
[[ $found == "$culprit" ]] || fail "/app/culprit.txt holds '$found', expected $culprit"

cd /app/repo || fail "/app/repo does not exist"
[[ $(git symbolic-ref -q HEAD) == refs/heads/main ]] || fail "main is not checked out"
[[ ! -e .git/BISECT_START ]] || fail "a bisection is still in progress"
[[ $(git log -1 --format=%P) == "$old_tip" ]] || fail "main is not exactly one commit past its old tip"
[[ $(git log -1 --format=%T) == "$reverted_tree" ]] ||
    fail "the new commit is not exactly the reverse of the culprit"
changes=$(git status --porcelain -- . ':!__pycache__')
[[ -z $changes ]] || fail "there is uncommitted work: $changes"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
