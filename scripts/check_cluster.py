"""What only a cluster can get wrong. Run it under with-cluster.sh."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from bucket import KEY, SECRET, Bucket
from cluster import ClusterLab, kubectl, listed, wait_until
from lab import CLUSTER, Json, ends

DEPLOY = Path(__file__).parent.parent / "deploy/kubernetes"
RUN = "run -p tasks -a oracle"
OFFLINE = "allow_internet = false"
REGISTRY = CLUSTER["FACTORY_IMAGE_REGISTRY"]


def bad_input_is_named_at_once() -> None:
    lab = ClusterLab(quota="requests.memory=1Gi")

    def refused(says: str, code: int = 2, **env: str) -> None:
        began = time.monotonic()
        ends(lab.start(RUN, **env), code, says)
        print(f"{time.monotonic() - began:4.1f} s: {says}")

    def kubeconfig(change: Json, part: str) -> str:
        config = json.loads(Path(CLUSTER["KUBECONFIG"]).read_text())
        config[f"{part}s"][0][part] |= change
        lab.write("kubeconfig", json.dumps(config))
        return "kubeconfig"

    lab.task("a")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        server = {"server": f"https://127.0.0.1:{silent.getsockname()[1]}"}
        refused("it does not answer", KUBECONFIG=kubeconfig(server, "cluster"))
    refused("Connection refused", KUBECONFIG="kubeconfig")
    refused(
        "you may not: create pods, get pods",
        KUBECONFIG=kubeconfig({"as": "nobody"}, "user"),
    )
    refused("not found", FACTORY_NAMESPACE="absent")
    for settings, says in [
        ("cpus = 4096", "its pod can never fit"),
        ("memory_mb = 2048", "will never take its pod"),
        (OFFLINE, "enforces no NetworkPolicy"),
    ]:
        lab.task("a", settings)
        refused(says)
    lab.write("tasks/a/task.toml", f"[environment]\ndocker_image = '{REGISTRY}:absent'")
    refused("cannot find the image", 3)

    # An image whose settings can be read, and whose layers are gone.
    lab.write("tasks/a/task.toml", "")
    lab.write(
        "tasks/a/environment/Dockerfile",
        f"FROM debian:bookworm-slim\nRUN echo {lab.namespace} > /own",
    )
    ends(lab.start("tasks push -p tasks"))
    links = Path(CLUSTER["KUBECONFIG"]).parent.glob("registry/**/blobs/sha256/*/*/data")
    newest = sorted(links, key=lambda blob: blob.stat().st_mtime)[-3:]
    next(blob for blob in newest if blob.read_bytes().startswith(b"\x1f\x8b")).unlink()
    refused("the cluster cannot pull", 3)
    assert not lab.pods()


def an_enforced_policy_lets_offline_tasks_run() -> None:
    """The enforcer is simulated: it takes the link down in each pod that the policy without rules selects."""
    lab, is_over = ClusterLab(), threading.Event()
    runtime = [
        "ctr",
        "--address",
        str(Path(CLUSTER["KUBECONFIG"]).with_name("containerd.sock")),
        "--namespace",
        "k8s.io",
        "tasks",
        "list",
    ]

    def enforce() -> None:
        while not is_over.wait(0.1):
            specs = [
                policy["spec"] for policy in listed("networkpolicies", lab.namespace)
            ]
            closed = [
                spec["podSelector"]["matchLabels"].items()
                for spec in specs
                if "Egress" in spec["policyTypes"] and not spec.get("egress")
            ]
            pods = [
                pod
                for pod in lab.pods()
                if any(labels <= pod["metadata"]["labels"].items() for labels in closed)
            ]
            ids = {
                one.get("containerID", "").split("/")[-1]
                for pod in pods
                for one in pod["status"].get("containerStatuses", [])
            }
            for task, process, _ in map(
                str.split, subprocess.check_output(runtime, text=True).splitlines()
            ):
                if task in ids:
                    down = [
                        "nsenter",
                        "--net",
                        "--target",
                        process,
                        "ip",
                        "link",
                        "set",
                        "eth0",
                        "down",
                    ]
                    subprocess.run(down, capture_output=True, check=False)

    threading.Thread(target=enforce, daemon=True).start()
    lab.task("a", OFFLINE)
    assert ends(lab.start(RUN))[0]["passed"] == 1
    is_over.set()
    print("Where a (simulated) plugin enforces the policy, an offline task runs")


def a_pod_is_as_the_task_says_and_an_eviction_is_retried() -> None:
    lab = ClusterLab()
    lab.task("a", "cpus = 0.5\nmemory_mb = 128")
    unseen = "[ ! -e /var/run/secrets ]"
    lab.write(
        "tasks/a/solution/solve.sh",
        f"#!/bin/sh\ntouch /begun; sleep 6; {unseen} && touch /tmp/done",
    )
    runner = lab.start(RUN)
    wait_until(lab.running)
    pod, here = lab.pods()[0], ["-n", lab.namespace]
    name, wanted = pod["metadata"]["name"], {"cpu": "500m", "memory": "134217728"}
    assert pod["spec"]["containers"][0]["resources"] == {
        "requests": wanted,
        "limits": wanted,
    }
    kubectl(
        "exec", name, *here, "--", "sh", "-c", "until [ -e /begun ]; do sleep 0.1; done"
    )
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name},
    }
    kubectl(
        "create",
        "--raw",
        f"/api/v1/namespaces/{lab.namespace}/pods/{name}/eviction",
        "-f",
        "-",
        given=json.dumps(eviction),
    )
    ends(runner, says="(sandbox, retrying): the pod was")
    assert lab.json("sql", "select outcome, try_number from trials") == [
        {"outcome": "passed", "try_number": 2}
    ]
    assert not lab.pods() and len(listed("configmaps", lab.namespace)) == 1
    print("An evicted trial is tried again")


def one_pod_of_quota_is_enough_and_waiting_is_not_the_agents_time() -> None:
    lab = ClusterLab(quota="pods=1")
    lab.task("a", "[agent]\ntimeout_sec = 3\n[verifier]\nenvironment_mode = 'separate'")
    lab.write(
        "tasks/a/task.toml",
        "artifacts = ['/tmp/done']\n" + (lab.folder / "tasks/a/task.toml").read_text(),
    )
    assert ends(lab.start(f"{RUN} -k 3"), says="exceeded quota")[0]["passed"] == 3
    assert lab.json("sql", "select max(try_number) as tries from trials") == [
        {"tries": 1}
    ]
    print("Trials with a separate verifier pass under a quota of one pod")


def an_external_agent_reaches_the_gateway() -> None:
    lab = ClusterLab()
    line = "run -p starter -i write-greeting -a mini-swe-agent -m sim/aster-max --seed 1 --accept-open-network"
    assert ends(lab.start(line))[0]["passed"] == 1
    print("mini-swe-agent passes from a pod, on a simulated model")


def the_cron_job_runs_a_night() -> None:
    """It differs from the manifest only in where things are: on this machine's loopback."""
    lab, image = ClusterLab(), f"{REGISTRY}:lab"
    lab.write(
        "tasks/a/environment/Dockerfile", "FROM debian:bookworm-slim\nWORKDIR /app"
    )
    lab.task("a")
    lab.write("tasks/a/task.toml", "")
    lab.write(
        "factory.toml",
        "[nightly]\ntasks = ['tasks']\nmodels = ['sim/aster-max']\nattempts = 2",
    )
    ends(lab.start("tasks push -p tasks"))
    subprocess.run(["strip", "-o", lab.folder / "factory", lab.binary], check=True)
    shutil.copy(DEPLOY / ".dockerignore", lab.folder)
    lab.write(".env", "A_KEY=made-up")
    for command in (
        ["build", "--file", str(DEPLOY / "Dockerfile"), "--tag", image, "."],
        ["run", "--rm", "--entrypoint", "test", image, "!", "-e", ".env"],
        ["push", image],
        ["rmi", image],
    ):
        subprocess.run(
            ["docker", *command], cwd=lab.folder, check=True, capture_output=True
        )
    kubectl("apply", "-f", str(DEPLOY / "rbac.yaml"))
    with tempfile.TemporaryDirectory() as folder, (bucket := Bucket(folder)).up():
        keys = {
            "AWS_ENDPOINT_URL": bucket.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }
        api = json.loads(Path(CLUSTER["KUBECONFIG"]).read_text())["clusters"][0][
            "cluster"
        ]["server"]
        secret = {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": "factory-keys"},
            "stringData": keys,
        }
        kubectl("apply", "-n", "factory", "-f", "-", given=json.dumps(secret))
        text = (DEPLOY / "nightly.yaml").read_text()
        here = f"KUBERNETES_SERVICE_HOST, value: 127.0.0.1 }}\n{' ' * 16}- {{ name: KUBERNETES_SERVICE_PORT, value: '{api.split(':')[-1]}'"
        for theirs, ours in {
            "ghcr.io/acme/factory-lab:latest": image,
            "ghcr.io/acme/factory-tasks": f"{REGISTRY} }}\n{' ' * 16}- {{ name: {here}",
            "s3://acme-factory/lab": "s3://lab/nights",
            "restartPolicy: Never": f"restartPolicy: Never\n{' ' * 10}hostNetwork: true",
        }.items():
            text = text.replace(theirs, ours)
        kubectl("apply", "-f", "-", given=text)
        kubectl(
            "create", "job", lab.namespace, "--from=cronjob/nightly", "-n", "factory"
        )

        def ending() -> str:
            return kubectl(
                "get",
                "job",
                lab.namespace,
                "-n",
                "factory",
                "-o",
                "jsonpath={.status.conditions[*].type}",
            )

        wait_until(ending, 300)
        assert "Success" in ending(), kubectl(
            "logs", f"job/{lab.namespace}", "-n", "factory"
        )
        store = keys | {"FACTORY_STORE": "s3://lab/nights", "XDG_DATA_HOME": folder}
        assert ends(lab.start("report", **store))[0]["measured"] == 2
    print(
        "The CronJob runs a night with the manifest's rights, no Docker, and an S3 store"
    )


os.environ["DOCKER_BUILDKIT"] = "0"
bad_input_is_named_at_once()
an_enforced_policy_lets_offline_tasks_run()
a_pod_is_as_the_task_says_and_an_eviction_is_retried()
one_pod_of_quota_is_enough_and_waiting_is_not_the_agents_time()
an_external_agent_reaches_the_gateway()
the_cron_job_runs_a_night()
