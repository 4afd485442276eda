#!/bin/bash
mkdir -p /logs/verifier
echo 0 >/logs/verifier/reward.txt

fail() {
    echo "FAIL: $*"
    exit 1
}

run_make() {
    local output
    output=$(timeout 20 make "$@" 2>&1) || fail "'make $*' failed: $output"
}

# Moves every timestamp into the past, so that the next edit is newer than the build.
age_files() {
    find /app -type f -exec touch -d "1 hour ago" {} +
}

expect_summary() {
    local label=$1 input=$2 expected found
    expected=$(printf 'count %s\nmean %s\nmedian %s\nstddev %s' "${@:3}")
    found=$(timeout 5 build/numstat <<<"$input") || fail "$label: numstat exited with $?"
    [[ $found == "$expected" ]] ||
        fail "$label: expected [${expected//$'\n'/, }], found [${found//$'\n'/, }]"
}

expect_version() {
    local found
    found=$(timeout 5 build/numstat --version </dev/null)
    [[ $found == "numstat $(<VERSION)" ]] ||
        fail "$1: VERSION holds '$(<VERSION)', but --version printed '$found'"
}

cd /app || fail "/app does not exist"
backup=$(mktemp -d)
cp --parents VERSION src/config.h src/stats.c "$backup" || fail "a project file is missing"
trap 'cp -r "$backup"/. /app' EXIT

for jobs in -j1 -j4; do
    run_make clean
    [[ ! -e build/numstat ]] || fail "'make clean' left build/numstat behind"
    run_make "$jobs"
    [[ -x build/numstat ]] || fail "'make $jobs' did not produce build/numstat"
done

expect_version "clean build"
expect_summary "one number" "-7.5" 1 -7.500 -7.500 0.000
expect_summary "integers" "9 2 4 4 7 4 5 5" 8 5.000 4.500 2.000
expect_summary "close fractions" "0.5 0.1 0.9 0.3 0.2" 5 0.400 0.300 0.283
expect_summary "distant values" "5e9 -5e9 0" 3 0.000 0.000 4082482904.639
expect_summary "long input" "$(seq 5000 -1 1)" 5000 2500.500 2500.500 1443.376
timeout 5 build/numstat </dev/null &>/dev/null
[[ $? == 1 ]] || fail "empty input: the exit status is not 1"

built=$(stat -c %y build/numstat)
run_make
[[ $(stat -c %y build/numstat) == "$built" ]] || fail "make rebuilt an up-to-date program"

age_files
echo 9.8.7 >VERSION
run_make
expect_version "after editing VERSION"

age_files
printf '#undef DECIMALS\n#define DECIMALS 1\n' >>src/config.h
run_make
expect_summary "after editing src/config.h" "1 3" 2 2.0 2.0 1.0

age_files
echo '#error the edit was noticed' >>src/stats.c
if timeout 20 make &>/dev/null; then
    fail "make did not recompile src/stats.c after an edit"
fi

echo "PASS"
echo 1 >/logs/verifier/reward.txt
