#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

report=$(timeout -s KILL 50 python3 -I -B /tests/verify.py 2>&1)
echo "${report:-FAIL: the checks did not end within 50 seconds}"
if [[ ${report##*$'\n'} == PASS ]]; then
    echo 1 >/logs/verifier/reward.txt
fi
