#!/bin/bash
# Builds /app/repo.
set -euo pipefail

git init -q -b main /app/repo
cd /app/repo
git config user.name "Release Bot"
git config user.email release@example.com

for minor in 0 1 2; do
    clock="$((1700000000 + minor * 86400)) +0000"
    echo "1.$minor" >VERSION
    git add VERSION
    GIT_AUTHOR_DATE=$clock GIT_COMMITTER_DATE=$clock git commit -q -m "Release 1.$minor"
    git tag "v1.$minor"
done
