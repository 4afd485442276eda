#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

parents="9cef7a121fec877606b3ba248a0ee323b7fae000 a17e0178e32da2470def3f0394073693854af2e2"
cd /app/repo || fail "/app/repo does not exist"

[[ $(git symbolic-ref -q HEAD) == refs/heads/main ]] || fail "main is not checked out"
found=$(git log -1 --format=%P)
[[ $found == "$parents" ]] || fail "the tip of main has the parents $found, expected $parents"
changes=$(git status --porcelain)
[[ -z $changes ]] || fail "there is uncommitted work: $changes"
markers=$(git grep -nE '^(<{7}|={7}$|>{7})' HEAD) && fail "conflict markers remain: $markers"
[[ ! -e rates.ini ]] || fail "rates.ini is back, although main removed it on purpose"
for entry in "Print receipts" "Accept coupons" "Raise the shipping charge" \
    "Count in cents" "Ship large orders for free"; do
    grep -qF "$entry" CHANGES.md || fail "CHANGES.md lacks the entry: $entry"
done

copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
git archive HEAD | tar -x -C "$copy"
report=$(PYTHONPATH=$copy timeout -s KILL 20 python3 -B /tests/verify.py 2>&1)
[[ ${report##*$'\n'} == PASS ]] || fail "the merged code is wrong: ${report:-it gave no result in time}"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
