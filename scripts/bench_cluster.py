"""The starter tasks on Docker and on a cluster, a run under chaos, and a runner that dies. Run it under with-cluster.sh."""

import random
import time
from datetime import datetime

from cluster import ClusterLab, kubectl, wait_until
from lab import ends

# First, as its pod takes minutes to end and costs nothing meanwhile.
orphans = ClusterLab()
orphans.task("a", "cpus = 0.01")
orphans.write("tasks/a/solution/solve.sh", "#!/bin/sh\nsleep 3600")
runner = orphans.start("run -p tasks -a oracle")
wait_until(orphans.running)
runner.kill()
killed = time.time()

lab = ClusterLab()
grid = "run -p starter -a oracle -a nop -a factory -m sim/cedar-base --seed 1 --accept-open-network"
ends(lab.start("tasks push -p starter"))
for place in ("docker", "kubernetes"):
    ends(lab.start(f"{grid} --name {place} --sandbox {place}"))
verdicts = [
    lab.json(
        "sql",
        f"select task, harness, outcome, reward from trials where run = '{place}' order by task, harness",
    )
    for place in ("docker", "kubernetes")
]
assert verdicts[0] == verdicts[1], [
    pair for pair in zip(*verdicts, strict=True) if pair[0] != pair[1]
]
print(
    f"The starter tasks give the same {len(verdicts[0])} verdicts on both (the model is simulated)"
)

lab.task("a", "cpus = 1")
for place in ("docker", "kubernetes"):
    began = time.monotonic()
    for _ in range(10):
        ends(lab.start(f"run -p tasks -a oracle --sandbox {place}"))
    print(
        f"{place}: {(time.monotonic() - began) / 10:.2f} s for a run of one trial that does nothing"
    )

lab, luck, deleted = ClusterLab(quota="pods=5"), random.Random(1), 0
lab.task("a")
lab.write("tasks/a/solution/solve.sh", "#!/bin/sh\nsleep 3; touch /tmp/done")
began, runner = time.monotonic(), lab.start("run -p tasks -a oracle -k 100")
while runner.poll() is None:
    time.sleep(luck.uniform(0, 8))
    if pods := lab.pods():
        how = luck.choice([[], ["--force", "--grace-period=0"]])
        name = luck.choice(pods)["metadata"]["name"]
        deleted += bool(
            kubectl(
                "delete",
                "pod",
                name,
                "-n",
                lab.namespace,
                "--wait=false",
                "--ignore-not-found",
                *how,
            )
        )
passed = ends(runner)[0]["passed"]
retries = lab.json("sql", "select sum(try_number - 1) as retries from trials")[0][
    "retries"
]
print(
    f"A quota of 5 pods, {deleted} deleted at random: {passed} of 100 passed in {time.monotonic() - began:.0f} s, with {retries} retries and {len(lab.pods())} pods left"
)
assert passed == 100 and not lab.pods()

wait_until(lambda: not orphans.running(), 400)
end = orphans.pods()[0]["status"]["containerStatuses"][0]["state"]["terminated"][
    "finishedAt"
]
print(
    f"A pod ended {datetime.fromisoformat(end).timestamp() - killed:.0f} s after its runner was killed"
)
time.sleep(max(0, killed + 620 - time.time()))
orphans.task("a")
ends(orphans.start("run -p tasks -a nop"))
wait_until(lambda: not orphans.pods())
print("The next run removed it")
