#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

expect() {
    [[ -f $1 ]] || fail "$1 does not exist"
    [[ $(<"$1") == "$2" ]] || fail "$1 differs from the archived file"
}

expect /app/site/index.html "<h1>Welcome</h1>"
expect /app/site/style.css "h1 { color: navy; }"

echo "PASS"
echo 1 >/logs/verifier/reward.txt
