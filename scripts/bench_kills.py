"""30 kills at random moments, each followed by --resume. The models are simulated."""

import json
import random
import subprocess
import time
import urllib.request

from lab import IMAGE, Json, Lab

KILLS, ATTEMPTS = 30, 16
GRID = [
    "-p",
    "tasks",
    "-m",
    "sim/aster-mini",
    "-m",
    "sim/birch-mini",
    "-k",
    str(ATTEMPTS),
    "--seed",
    "1",
]
VERDICTS = "select task, model, attempt, outcome from trials where run = '{}' order by task, model, attempt"


def main() -> None:
    lab, rng, name = Lab(), random.Random(1), f"kills-{time.time_ns()}"
    for task in "abcde":
        lab.task(task, "allow_internet = false")
    sidecar = {"image": IMAGE, "command": "sleep 600", "volumes": ["data:/data"]}
    lab.write(
        "tasks/e/environment/docker-compose.yaml",
        json.dumps({"services": {"sidecar": sidecar}}),
    )
    with lab.simulator() as url:
        lab.write("factory.toml", f"providers.sim.base_url = '{url}'")
        arguments, wait = ["run", *GRID, "--name", name], 1.0
        finished: list[Json] = []
        for _ in range(KILLS):
            with subprocess.Popen(
                [lab.binary, *arguments],
                cwd=lab.folder,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            ) as run:
                time.sleep(wait)
                assert run.poll() is None, "the run ended before it could be killed"
                run.kill()
            arguments, wait = ["run", "--resume", name], rng.uniform(0, 2.5)
            # Half the time, the next run must do the recovering itself.
            if rng.random() < 0.5:
                now = lab.json(
                    "sql", "select trial_id from trials where reward is not null"
                )
                assert all(trial in now for trial in finished), (
                    "a finished trial was lost"
                )
                finished = now
        lab.json(*arguments)
        with urllib.request.urlopen(f"{url}/ledger") as response:
            sent = json.load(response)["requests"]
        spend = "select sum(requests) as requests, sum(unmetered_requests) as unmetered, count(*) as tries from {}"
        totals = [
            lab.json("sql", spend.format(table))[0] for table in ("trials", "tries")
        ]
        lab.json("run", *GRID, "--name", "calm")

    killed = lab.json("sql", VERDICTS.format(name))
    assert len(killed) == 10 * ATTEMPTS and killed == lab.json(
        "sql", VERDICTS.format("calm")
    )
    requests, unmetered = (
        sum(total[column] or 0 for total in totals)
        for column in ("requests", "unmetered")
    )
    assert requests - unmetered <= sent <= requests, (sent, requests, unmetered)
    for listing in ("ps --all", "network ls", "volume ls"):
        left = subprocess.check_output(
            ["docker", *listing.split(), "-q", "--filter", f"label=factory.run={name}"]
        )
        assert not left, f"docker {listing} still shows {left!r}"
    print(
        f"After {KILLS} kills, each of {len(killed)} trials has one record, with the verdict of an unbroken run.",
        f"{totals[1]['tries']} tries were replaced. The server answered {sent} requests;",
        f"{requests} are stored, {unmetered} of them as cut off. Nothing is left in Docker.",
    )


if __name__ == "__main__":
    main()
