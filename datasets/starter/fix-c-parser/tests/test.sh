#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

report=$(python3 -I -B /tests/verify.py 2>&1)
echo "$report"
if [[ ${report##*$'\n'} == PASS ]]; then
    echo 1 >/logs/verifier/reward.txt
fi
