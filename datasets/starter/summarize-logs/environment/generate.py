"""Writes a week of rotated gateway logs to /app/logs."""

import gzip
import random
from datetime import UTC, datetime, timedelta, timezone
from pathlib import Path

PATHS = ["/api/orders", "/api/search", "/api/cart", "/login", "/items/500"]
STATUSES = [200] * 20 + [201, 302, 404, 499, 500, 502, 503]
ZONES = [timezone(timedelta(hours=hours)) for hours in (0, -5, 5.5, 9)]
ENTRIES_PER_FILE = 700
FILES = 12


def entry(rng: random.Random, request_id: int, moment: datetime) -> str:
    target = rng.choice([*PATHS, PATHS[moment.day % len(PATHS)]])
    if target.startswith("/api/") and rng.random() < 0.6:
        target += f"?page={rng.randrange(1, 600)}"
    stamp = moment.astimezone(rng.choice(ZONES)).isoformat()
    method = rng.choice(["GET", "GET", "POST"])
    status = rng.choice(STATUSES)
    duration = 1 + int(rng.expovariate(1 / 400))
    return f"{stamp} id={request_id:08x} {method} {target} {status} {duration}ms"


def main() -> None:
    rng = random.Random(41)
    moment = datetime(2024, 2, 26, 4, tzinfo=UTC)
    lines = []
    for request_id in rng.sample(range(1 << 31), ENTRIES_PER_FILE * (FILES + 1)):
        moment += timedelta(seconds=rng.randrange(130))
        line = entry(rng, request_id, moment)
        if rng.random() < 0.01:
            lines.append(line[: -rng.randrange(1, 20)])
        elif rng.random() < 0.005:
            lines.append("gateway: upstream pool reloaded after 503 in 12ms")
        else:
            lines.append(line)

    logs = Path("/app/logs")
    logs.mkdir()
    for age in range(FILES):
        end = len(lines) - age * ENTRIES_PER_FILE
        start = end - ENTRIES_PER_FILE - rng.randrange(30)
        data = "".join(f"{line}\n" for line in lines[start:end]).encode()
        name = f"access.log.{age}" if age else "access.log"
        if age < 3:
            (logs / name).write_bytes(data)
        else:
            (logs / f"{name}.gz").write_bytes(gzip.compress(data, mtime=0))
    (logs / "staging-access.log").write_text("\n".join(lines[:300]) + "\n")


if __name__ == "__main__":
    main()
