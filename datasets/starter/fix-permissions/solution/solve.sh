#!/bin/bash
set -euo pipefail

cd /app/share
chown -hR root:team .
# With fewer than five digits, chmod keeps the setuid and setgid bits of a directory.
find . -type d -exec chmod 02775 {} +
find . -type f -exec chmod 0664 {} +
while IFS= read -r -d '' file; do
    if IFS= read -r -n 2 start <"$file" && [[ $start == '#!' ]]; then
        chmod 0775 "$file"
    fi
done < <(find . -type f -print0)
find . -type d -name private -prune -exec chown -hR keeper {} + -exec chmod -R go=,a-s {} +
