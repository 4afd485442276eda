#!/bin/bash
set -euo pipefail

python3 - >/app/summary.csv <<'EOF'
import gzip
import re
from collections import Counter, defaultdict
from datetime import UTC, date, datetime
from pathlib import Path

ENTRY = re.compile(r"(\S+) id=(\w+) [A-Z]+ ([^ ?]+)\S* (\d{3}) (\d+)ms")

days: defaultdict[date, dict[str, tuple[str, int, int]]] = defaultdict(dict)
for log in Path("/app/logs").glob("access.log*"):
    data = log.read_bytes()
    if log.suffix == ".gz":
        data = gzip.decompress(data)
    for line in data.decode().splitlines():
        if match := ENTRY.fullmatch(line):
            stamp, request_id, path, status, duration = match.groups()
            day = datetime.fromisoformat(stamp).astimezone(UTC).date()
            days[day][request_id] = (path, int(status), int(duration))

print("date,requests,server_errors,p95_ms,top_path")
for day, requests in sorted(days.items()):
    paths, statuses, durations = zip(*requests.values(), strict=True)
    errors = sum(500 <= status <= 599 for status in statuses)
    p95 = sorted(durations)[(95 * len(requests) + 99) // 100 - 1]
    top_path = Counter(paths).most_common(1)[0][0]
    print(day, len(requests), errors, p95, top_path, sep=",")
EOF
