#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

for path in /app/cache/*.tmp; do
    [[ ! -e $path ]] || fail "$path still exists"
done
for name in index.db notes.txt tmp.conf page.tmpl; do
    path=/app/cache/$name
    [[ -f $path ]] || fail "$path was deleted"
    [[ $(<"$path") == "contents of $name" ]] || fail "$path was changed"
done

echo "PASS"
echo 1 >/logs/verifier/reward.txt
