#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

[[ -f /app/app.conf ]] || fail "/app/app.conf does not exist"
expected=$'host=localhost\nlog_level=debug\nport=8080\nworkers=4'
found=$(grep . /app/app.conf | LC_ALL=C sort)
[[ $found == "$expected" ]] ||
    fail "expected the settings [${expected//$'\n'/ }], found [${found//$'\n'/ }]"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
