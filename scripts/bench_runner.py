"""24 trivial oracle trials: factory, tuned Harbor and the bare Engine API, in alternating batches.

Run it under with-harbor.sh.
"""

import http.client
import io
import json
import os
import resource
import socket
import statistics
import subprocess
import tarfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from lab import IMAGE, Json, Lab

TRIALS, BATCHES = 24, 2


def engine(method: str, path: str, body: Json | bytes | None = None) -> bytes:
    connection = http.client.HTTPConnection("docker")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(
        os.environ.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    )
    content = json.dumps(body).encode() if isinstance(body, dict) else body
    connection.request(method, path, content, {"content-type": "application/json"})
    response = connection.getresponse()
    assert response.status < 300, response.read()
    return response.read()


def bare_trial(files: bytes) -> None:
    """The least that a trial needs: create, start, upload, two execs, download, remove."""
    made = engine(
        "POST", "/containers/create", {"Image": IMAGE, "Cmd": ["sleep", "infinity"]}
    )
    container = f"/containers/{json.loads(made)['Id']}"
    try:
        engine("POST", f"{container}/start")
        engine("PUT", f"{container}/archive?path=/", files)
        for script in (
            "sh /solution/solve.sh",
            "mkdir -p /logs/verifier; . /tests/test.sh",
        ):
            command = {"Cmd": ["sh", "-c", script], "AttachStdout": True}
            run = json.loads(engine("POST", f"{container}/exec", command))["Id"]
            engine("POST", f"/exec/{run}/start", {})
        reward = engine("GET", f"{container}/archive?path=/logs/verifier/reward.txt")
        assert reward[512:514] == b"1\n"
    finally:
        engine("DELETE", f"{container}?force=1")


def bare(lab: Lab, at_once: int) -> None:
    files = io.BytesIO()
    with tarfile.open(fileobj=files, mode="w") as archive:
        for name in ("solution", "tests"):
            archive.add(lab.folder / "tasks/task-0" / name, name)
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(bare_trial, [files.getvalue()] * TRIALS))


def factory(lab: Lab, at_once: int) -> None:
    assert (
        lab.json("run", "-p", "tasks", "-a", "oracle", "-n", str(at_once))[0]["passed"]
        == TRIALS
    )


def harbor(lab: Lab, at_once: int) -> None:
    lab.write("tuned.yaml", "services:\n  main:\n    stop_grace_period: 0s\n")
    name = str(time.time_ns())
    options = f"run -p tasks -a oracle -n {at_once} --job-name {name} --extra-docker-compose tuned.yaml"
    quiet = {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    command = ["harbor", *options.split()]
    subprocess.run(
        command, cwd=lab.folder, env=os.environ | quiet, capture_output=True, check=True
    )
    rewards = [
        path.read_text()
        for path in lab.folder.glob(f"jobs/{name}/*/verifier/reward.txt")
    ]
    assert rewards == ["1\n"] * TRIALS


def cpu_seconds() -> float:
    used = [
        resource.getrusage(who)
        for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    ]
    return sum(usage.ru_utime + usage.ru_stime for usage in used)


def main() -> None:
    lab = Lab()
    for number in range(TRIALS):
        lab.task(f"task-{number}")
    runners: list[Callable[[Lab, int], None]] = [factory, bare, harbor]
    for at_once in (1, 4):
        samples: dict[str, list[tuple[float, float]]] = {
            runner.__name__: [] for runner in runners
        }
        for runner in runners * (BATCHES if at_once == 1 else 1):
            began, used = time.perf_counter(), cpu_seconds()
            runner(lab, at_once)
            samples[runner.__name__].append(
                (time.perf_counter() - began, cpu_seconds() - used)
            )
        means = {
            name: [
                statistics.mean(column) / TRIALS for column in zip(*rows, strict=True)
            ]
            for name, rows in samples.items()
        }
        for name, (wall, cpu) in means.items():
            ratios = f"{wall / means['factory'][0]:.2f}x the time, {cpu / means['factory'][1]:.1f}x the CPU"
            print(
                f"{at_once} at a time, {name}: {wall:.3f} s and {cpu:.4f} s of CPU a trial ({ratios})",
                flush=True,
            )


if __name__ == "__main__":
    main()
