"""Checks the report's numbers and the answers of `factory sql` against DuckDB, on the same Parquet files.

The models are simulated and the imported jobs are generated. With two more arguments, STORE and
QUERIES, it compares only the queries in that file, on that store.
"""

import json
import math
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import duckdb
from lab import Json, Lab

TABLES = ("runs", "trials", "tries", "steps", "tool_calls", "tests", "events")
OUTPUTS = (
    "",
    "ok",
    "E: Could not get lock",
    "Error: exit 2\n  in café.py",
    "100% of C:\\temp",
    "an error, exit 127",
)
INTERVAL = re.compile(r"(?:(-?\d+) days? ?)?(?:(-?)(\d+):(\d\d):([\d.]+))?")

QUERY = """
    select harness, model, count(*) as planned,
        count(*) filter (outcome <> 'unmeasured') as measured,
        avg((outcome = 'passed')::int) filter (outcome <> 'unmeasured') as pass_rate,
        avg(cost_usd) as cost_usd_per_trial,
        avg(input_tokens + cache_read_tokens + cache_write_tokens) as input_tokens_per_trial,
        avg(agent_seconds) as agent_seconds_per_trial,
        sum(cost_usd) as spend_usd
    from read_parquet($files) group by all order by harness, model
"""


def check_report() -> None:
    lab = Lab()
    for name in "abc":
        lab.task(name, "allow_internet = false")
    grid = "-a minimal -a factory -m sim/aster-nano -m sim/cedar-mini -k 2"
    report = lab.json("run", "-p", "tasks", *grid.split())
    found = duckdb.execute(
        QUERY, {"files": f"{lab.folder}/factory-data/trials/*/*.parquet"}
    )
    columns = [column[0] for column in found.description]
    for ours, theirs in zip(report, found.fetchall(), strict=True):
        for column, value in zip(columns, theirs, strict=True):
            same = ours[column] == value or math.isclose(ours[column], value)
            assert same, f"{column}: {ours[column]} in the report, {value} in DuckDB"
    print(f"DuckDB agrees with the report on {len(report)} rows")


def generate_step(rng: random.Random, step_id: int) -> Json:
    arguments: Json = {"command": rng.choice(["ls -l", "make test", "cat 'a b'"])}
    if rng.random() < 0.5:
        arguments["options"] = {"timeout": rng.randrange(4), "paths": ["a", "b"]}
    # Incompressible, so that the store is large enough to be read in parallel.
    padding = rng.randbytes(20_000).hex() if rng.random() < 0.15 else ""
    call = {"tool_call_id": "c", "function_name": "bash", "arguments": arguments}
    result = {"source_call_id": "c", "content": rng.choice(OUTPUTS) + padding}
    return {
        "step_id": step_id,
        "source": "agent",
        "message": "Next.",
        "tool_calls": [call],
        "observation": {"results": [result]},
        "metrics": {
            "prompt_tokens": rng.randrange(2000),
            "completion_tokens": rng.randrange(1, 900),
        },
    }


def generate_trial(lab: Lab, rng: random.Random, job: str, index: int) -> None:
    """Writes one Harbor trial. Some have no reward or no cost."""
    name = f"{job}-{index}"
    task = f"fix-task-{index % 12}"
    agent = {"name": rng.choice(["scout", "pilot", "Rover"]), "version": "1"}
    reward = rng.choice([0, 0, 1, 1, 1, None])
    start = datetime(2026, 3, 1, tzinfo=UTC)
    start += timedelta(milliseconds=rng.randrange(40 * 86_400_000))
    end = start + timedelta(milliseconds=rng.randrange(900_000))
    error = {"exception_type": "RateLimitError", "exception_message": "429"}
    result = {
        "id": name,
        "trial_name": name,
        "task_name": task,
        "task_checksum": f"{index % 12:016}",
        "config": {
            "job_id": job,
            "trial_name": name,
            "task": {"path": f"tasks/{task}"},
            "agent": {"name": agent["name"], "model_name": rng.choice(["a/x", "b/y"])},
        },
        "agent_info": agent,
        "agent_result": {"cost_usd": rng.random() * 5 if index % 7 else None},
        "verifier_result": None if reward is None else {"rewards": {"reward": reward}},
        "exception_info": error if reward is None else None,
        "started_at": start.isoformat(),
        "agent_execution": {
            "started_at": start.isoformat(),
            "finished_at": end.isoformat(),
        },
    }
    steps = [{"step_id": 1, "source": "user", "message": "Fix it."}]
    steps += [generate_step(rng, number) for number in range(2, rng.randrange(3, 12))]
    trajectory = {
        "schema_version": "ATIF-v1.6",
        "session_id": name,
        "agent": agent,
        "steps": steps,
    }
    tests = [{"name": "test_a", "status": "passed" if reward else "failed"}]
    directory = f"jobs/{job}/{name}"
    lab.write(f"{directory}/result.json", json.dumps(result))
    lab.write(f"{directory}/agent/trajectory.json", json.dumps(trajectory))
    lab.write(
        f"{directory}/verifier/ctrf.json", json.dumps({"results": {"tests": tests}})
    )


def generate_store(lab: Lab) -> Path:
    rng = random.Random(1)
    for job in ("night-1", "night-2", "night-3", "night-4"):
        lab.write(f"jobs/{job}/config.json", json.dumps({"job_name": job}))
        for index in range(30):
            generate_trial(lab, rng, job, index)
    lab.json("import", "jobs")
    return lab.folder / "factory-data"


def normalize_value(value: Any) -> Any:
    """Converts a value from DuckDB, or from `factory sql`'s JSON, to a form that both share."""
    match value:
        case list() | tuple():
            return [normalize_value(element) for element in value]
        case dict():
            return normalize_value(list(value.items()))
        case Decimal():
            return float(value)
        case float() if not math.isfinite(value):
            return str(value)
        case datetime():
            text = value.replace(tzinfo=None).isoformat(timespec="microseconds")
            return text.rstrip("0").rstrip(".") + "Z"
        case date():
            return value.isoformat()
        case timedelta():
            return value.total_seconds()
        case str() if value and (interval := INTERVAL.fullmatch(value)):
            days, sign, hours, minutes, seconds = interval.groups("0")
            time = int(hours) * 3600 + int(minutes) * 60 + float(seconds)
            return int(days) * 86_400 + (-time if sign == "-" else time)
    return value


def are_equal(actual: Any, expected: Any) -> bool:
    if isinstance(actual, list) and isinstance(expected, list):
        return len(actual) == len(expected) and all(map(are_equal, actual, expected))
    if float in (type(actual), type(expected)):
        are_numbers = {type(actual), type(expected)} <= {int, float}
        # The tolerance is that of a 32-bit FLOAT.
        return are_numbers and math.isclose(
            actual, expected, rel_tol=1e-7, abs_tol=1e-9
        )
    return type(actual) is type(expected) and actual == expected


def get_sort_key(row: list[Any]) -> list[str]:
    return [
        f"{round(value, 9) + 0.0:.5e}" if type(value) in (int, float) else repr(value)
        for value in row
    ]


def find_difference(
    database: duckdb.DuckDBPyConnection,
    query: str,
    ran: subprocess.CompletedProcess[str],
) -> str | None:
    """Describes how `ran`, the output of `factory sql`, differs from DuckDB's answer to `query`."""
    try:
        cursor = database.execute(query)
        expected_names = [column[0] for column in cursor.description]
        expected = normalize_value(cursor.fetchall())
    except duckdb.Error as error:
        is_expected = query.endswith("-- error") and ran.returncode == 2
        return None if is_expected else f"exit code {ran.returncode}; DuckDB: {error}"
    if query.endswith("-- unsupported"):
        return None if ran.returncode == 2 else f"exit code {ran.returncode}, not 2"
    if ran.returncode != 0:
        return f"exit code {ran.returncode}: {ran.stderr.strip()}"
    rows = json.loads(ran.stdout)
    for name, expected_name in zip(
        rows[0] if rows else [], expected_names, strict=False
    ):
        # The two spell unnamed expressions differently, and JSON keys cannot repeat.
        is_comparable = expected_name.isidentifier() and expected_name != "NULL"
        if (
            is_comparable
            and expected_names.count(expected_name) == 1
            and name != expected_name
        ):
            return f"a column is named {name}, and {expected_name} in DuckDB"
    actual = normalize_value([list(row.values()) for row in rows])
    if len(actual) != len(expected):
        return f"{len(actual)} rows, and {len(expected)} in DuckDB"
    outer_query = query
    for _ in range(query.count("(")):
        outer_query = re.sub(r"\([^()]*\)", "", outer_query)
    if "order by" not in outer_query.lower():
        actual.sort(key=get_sort_key)
        expected.sort(key=get_sort_key)
    for row, expected_row in zip(actual, expected, strict=True):
        if not are_equal(row, expected_row):
            return f"factory: {row!s:.400}\n  DuckDB:  {expected_row!s:.400}"
    return None


def check_queries(lab: Lab, store: Path, queries_file: Path) -> None:
    database = duckdb.connect()
    database.execute("set timezone = 'UTC'")
    for table in TABLES:
        if any(store.glob(f"{table}/*/*.parquet")):
            files = f"read_parquet('{store}/{table}/*/*.parquet', union_by_name = true)"
            database.execute(f"create view {table} as from {files}")
    lines = queries_file.read_text().splitlines()
    queries = [line for line in lines if line and not line.startswith("--")]

    def run_query(query: str) -> subprocess.CompletedProcess[str]:
        command = [lab.binary, "sql", query, "--store", str(store), "--format", "json"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    failure_count = 0
    with ThreadPoolExecutor(4) as pool:
        for query, ran in zip(queries, pool.map(run_query, queries), strict=True):
            if difference := find_difference(database, query, ran):
                failure_count += 1
                print(f"{query}\n  {difference}")
    print(f"DuckDB agrees on {len(queries) - failure_count} of {len(queries)} queries")
    if failure_count:
        sys.exit(1)


def main() -> None:
    lab = Lab()
    if len(sys.argv) == 4:
        check_queries(lab, Path(sys.argv[2]).resolve(), Path(sys.argv[3]))
        return
    check_queries(lab, generate_store(lab), Path(__file__).with_name("queries.sql"))
    check_report()


if __name__ == "__main__":
    main()
