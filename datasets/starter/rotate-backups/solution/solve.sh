#!/bin/bash
set -euo pipefail

cat >/app/backup.sh <<'END'
#!/bin/bash
# Usage: backup.sh SOURCE DEST DATE
set -euo pipefail
export LC_ALL=C

source=$(realpath -e -- "$1")
cd -- "$2"

partial=$(mktemp .partial-XXXXXX)
trap 'rm -f "$partial"' EXIT
tar -czf "$partial" -C "$source" --anchored --exclude=./cache .
mv "$partial" "backup-$3.tar.gz"

declare -A weeks=() months=()
count=0
printf '%s\n' backup-[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9].tar.gz |
    cut -c 8-17 | sort -r | date -u -f - '+%F %G-%V %Y-%m' |
    while read -r day week month; do
        keep=$((++count <= 3))
        if [[ ! -v weeks[$week] ]] && ((${#weeks[@]} < 4)); then
            weeks[$week]=1
            keep=1
        fi
        if [[ ! -v months[$month] ]] && ((${#months[@]} < 3)); then
            months[$month]=1
            keep=1
        fi
        ((keep)) || printf '%s\n' "backup-$day.tar.gz"
    done | xargs -r rm
END
chmod +x /app/backup.sh
