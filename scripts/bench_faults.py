"""200 trials on simulated models, with no faults and then with 30% of requests failing."""

import json
import urllib.request

from lab import Json, Lab

TIMEOUT = 5
FAMILIES = ["aster", "birch", "cedar", "dune", "ember"]
BUCKETS = {
    "fresh_input": "input_tokens",
    "cache_read": "cache_read_tokens",
    "cache_write": "cache_write_tokens",
    "output": "output_tokens",
}


def run(lab: Lab, percent: int) -> list[Json]:
    with lab.simulator("--fault-percent", str(percent)) as url:
        # One stalled stream alone outlasts a task's timeout.
        patience = f"silence_timeout_sec = {TIMEOUT + 1}\nfirst_retry_delay_sec = 0.05"
        lab.write("factory.toml", f"[providers.sim]\nbase_url = '{url}'\n{patience}")
        models = [f"--model=sim/{family}-mini" for family in FAMILIES]
        lab.json(
            "run",
            "-p",
            "tasks",
            *models,
            *f"-k 4 -n 8 --seed 1 --name {percent}".split(),
        )
        with urllib.request.urlopen(f"{url}/ledger") as response:
            ledger = json.load(response)
    query = f"select * from {{}} where run = '{percent}' order by task, model, attempt"
    trials: list[Json] = lab.json("sql", query.format("trials"))
    tries = trials + lab.json("sql", query.format("tries"))
    stored = {
        bucket: sum(row[column] or 0 for row in tries)
        for bucket, column in BUCKETS.items()
    }
    assert stored == ledger["reported"], (stored, ledger)
    print(
        f"{ledger['faults']} of {ledger['requests']} requests failed;",
        f"{sum(trial['outcome'] == 'passed' for trial in trials)} of {len(trials)} trials passed;",
        f"{sum(trial['waited_seconds'] > TIMEOUT for trial in trials)} waited past their timeout;",
        f"all {sum(stored.values())} reported tokens are stored",
    )
    return [
        {key: trial[key] for key in ("task", "model", "attempt", "outcome", "cause")}
        for trial in trials
    ]


def main() -> None:
    lab = Lab()
    for number in range(10):
        lab.task(
            f"task-{number}",
            f"allow_internet = false\n[agent]\ntimeout_sec = {TIMEOUT}",
        )
    assert run(lab, 0) == run(lab, 30), "the verdicts differ"
    print("Every verdict is the same (simulated models).")


if __name__ == "__main__":
    main()
