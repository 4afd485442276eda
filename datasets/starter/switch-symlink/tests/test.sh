#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

[[ -L /app/current ]] || fail "/app/current is not a symbolic link"
target=$(readlink -f /app/current)
[[ $target == /app/releases/1.5 ]] || fail "/app/current leads to $target"
for release in 1.4 1.5; do
    folder=/app/releases/$release
    [[ $(ls -A "$folder") == VERSION && $(<"$folder/VERSION") == "$release" ]] ||
        fail "the contents of $folder have changed"
done

echo "PASS"
echo 1 >/logs/verifier/reward.txt
