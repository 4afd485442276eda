"""Times report, show and the viewer on a made-up year of nightly runs, the report beside DuckDB."""

import math
import os
import statistics
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

import duckdb
from lab import Lab, measure

REPEATS = 7
# The sums behind the report: per task first, as its intervals and pass@k need.
REPORT = """
    with cells as (
        select harness, harness_hash, provider, model, reasoning_effort, family, task_hash,
            count(*) as planned, count(*) filter (counts) as n, count(*) filter (outcome = 'passed') as x,
            sum(cost_usd) as spend, sum(cost_usd) filter (counts) as cost,
            var_samp(cost_usd) filter (counts) as cost_variance,
            sum(agent_seconds) filter (counts) as seconds,
            var_samp(agent_seconds) filter (counts) as seconds_variance,
            sum(input_tokens + cache_read_tokens + cache_write_tokens) filter (counts) as input,
            sum(cache_read_tokens) filter (counts) as cached, sum(output_tokens) filter (counts) as output,
            sum(requests) filter (counts) as requests, sum(unmetered_requests) as unmetered
        from (select *, outcome <> 'unmeasured' as counts from read_parquet($files)) group by all)
    select harness_hash, model, sum(planned) as planned, sum(n) as measured, sum(x) / sum(n) as pass_rate,
        sum(spend) as spend_usd, sum(cost) / sum(n) as cost_usd_per_trial,
        sum(seconds) / sum(n) as agent_seconds_per_trial, sum(input) / sum(n) as input_tokens_per_trial,
        sum(output) / sum(n) as output_tokens_per_trial, sum(cached) / sum(input) as cache_read_share,
        sum(requests) / sum(n) as requests_per_trial, count(*) as tasks,
        sum(x * (n - x) / (n - 1)), sum(n * cost_variance), sum(n * seconds_variance), sum(unmetered)
    from cells group by harness, harness_hash, provider, model, reasoning_effort, family
    order by harness_hash, model
"""
CHECKED_COLUMNS = 13
# Less than the report gives: no intervals, and nothing per task.
PLAIN = """
    select harness, harness_hash, provider, model, count(*), avg(reward), avg(cost_usd), avg(agent_seconds),
        avg(input_tokens + cache_read_tokens + cache_write_tokens), avg(output_tokens)
    from read_parquet($files) group by all
"""


def milliseconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def main() -> None:
    lab = Lab()
    store = lab.folder / "factory-data"
    subprocess.run([Path(lab.binary).parent / "examples/year", store], check=True)
    os.sync()
    files = {"files": f"{store}/trials/*/*.parquet"}
    [size] = lab.json(
        "sql", "select count(*) as trials, sum(last_step) as steps from trials"
    )
    print(f"{size['trials']:,} trials and {size['steps']:,} steps")

    found = duckdb.execute(REPORT, files)
    columns = [column[0] for column in found.description][:CHECKED_COLUMNS]
    for ours, theirs in zip(lab.json("report"), found.fetchall(), strict=True):
        for column, value in zip(columns, theirs, strict=False):
            same = ours[column] == value or math.isclose(
                ours[column], value, rel_tol=1e-6
            )
            assert same, f"{column}: {ours[column]} in the report, {value} in DuckDB"

    def command(*arguments: str) -> float:
        run = partial(
            subprocess.run, cwd=lab.folder, stdout=subprocess.DEVNULL, check=False
        )
        return milliseconds(lambda: run([lab.binary, *arguments]))

    def in_duckdb(query: str) -> float:
        return milliseconds(lambda: duckdb.connect().execute(query, files).fetchall())

    our_time, their_time = command("report"), in_duckdb(REPORT)
    print(
        f"report: {our_time:.0f} ms; DuckDB {their_time:.0f} ms ({their_time / our_time:.1f}x), or {in_duckdb(PLAIN):.0f} ms for plain means"
    )
    search = "select trial_id, step from {} where text like '%Could not get lock%'"
    runs = [
        measure([lab.binary, "sql", search.format("steps")], lab.folder)
        for _ in range(3)
    ]
    wall, _, peak = (statistics.median(column) for column in zip(*runs, strict=True))
    their_search = search.format(f"'{store}/steps/*/*.parquet'")
    their_time = milliseconds(lambda: duckdb.connect().execute(their_search).fetchall())
    print(
        f"sql, over every step's text: {wall:.1f} s, {peak:.0f} MB; DuckDB {their_time / 1000:.1f} s"
    )
    aggregate = PLAIN.replace("read_parquet($files)", "trials")
    print(
        f"sql, plain means: {command('sql', aggregate):.0f} ms; DuckDB {in_duckdb(PLAIN):.0f} ms"
    )
    for output_format in ("table", "json", "csv", "markdown"):
        export = f"'{lab.binary}' sql 'select * from steps' --format {output_format}"
        wall, _, peak = measure(["sh", "-c", f"{export} > /dev/null"], lab.folder)
        print(f"sql, every step as {output_format}: {wall:.0f} s, {peak:.0f} MB")
    [oldest, longest] = (
        lab.json(
            "sql",
            f"select trial_id from trials where run = 'night-000' order by last_step {order} limit 1",
        )[0]["trial_id"]
        for order in ("asc", "desc")
    )
    print(
        f"show, by a prefix: {command('show', oldest[:10]):.0f} ms, and {command('show', longest[:10]):.0f} ms for 1,000 steps"
    )
    print(
        f"compare, half a year with the other: {command('compare', 'night-[01]*', 'night-[23]*'):.0f} ms"
    )
    print(
        f"gate, a night against ten: {command('gate', 'night-364', '--baseline', 'night-35?'):.0f} ms"
    )

    pages = [
        "",
        "?by=task",
        "?by=run",
        "?sel=night-364",
        "runs",
        "causes",
        "grid",
        "trends",
        "trials",
        "trials?sel=task%3Dtask-007,model%3Daster-max",
        "trials?sel=model%3Dnone",
        "search?q=expected+config",
        "search?q=nowhere",
        "compare?a=night-35*&b=night-364",
        "compare?a=night-0*&b=night-[123]*",
        f"trial/{longest}",
        f"pair/{oldest}",
    ]
    with lab.serving("view", "--port", "0") as url:
        for page in pages:
            print(
                f"viewer /{page}: {milliseconds(partial(fetch, f'{url}/{page}')):.0f} ms"
            )


def fetch(url: str) -> None:
    try:
        urlopen(url).read()
    except HTTPError as refusal:
        assert b"no trial has" in refusal.read() or "/pair/" in url, url


if __name__ == "__main__":
    main()
