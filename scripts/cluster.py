"""What the scripts that run under with-cluster.sh share."""

import json
import os
import subprocess
import time
from collections.abc import Callable
from typing import Any

from lab import CLUSTER, Json, Lab


def kubectl(*arguments: str, given: str | None = None) -> str:
    command = ["kubectl", *arguments]
    ran = subprocess.run(
        command,
        input=given,
        env=os.environ | CLUSTER,
        capture_output=True,
        text=True,
        check=False,
    )
    assert ran.returncode == 0, f"{command}: {ran.stderr}"
    return ran.stdout


def listed(kind: str, namespace: str) -> list[Json]:
    items: list[Json] = json.loads(kubectl("get", kind, "-n", namespace, "-o", "json"))[
        "items"
    ]
    return items


def wait_until(holds: Callable[[], Any], seconds: float = 120) -> float:
    began = time.monotonic()
    while not holds():
        assert time.monotonic() - began < seconds, "it never happened"
        time.sleep(0.3)
    return time.monotonic() - began


class ClusterLab(Lab):
    """A lab with a namespace of its own."""

    def __init__(self, quota: str | None = None) -> None:
        super().__init__()
        self.namespace = f"lab-{os.urandom(4).hex()}"
        self.env = (
            os.environ
            | CLUSTER
            | {"FACTORY_SANDBOX": "kubernetes", "FACTORY_NAMESPACE": self.namespace}
        )
        kubectl("create", "namespace", self.namespace)
        wait_until(lambda: listed("serviceaccounts", self.namespace))
        if quota:
            kubectl("create", "quota", "tight", f"--hard={quota}", "-n", self.namespace)
            wait_until(lambda: listed("quota", self.namespace)[0]["status"])

    def start(self, line: str, **env: str) -> subprocess.Popen[str]:
        command = [self.binary, *line.split(), "--format", "json"]
        return subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def pods(self) -> list[Json]:
        return listed("pods", self.namespace)

    def running(self) -> list[str]:
        return [
            pod["metadata"]["name"]
            for pod in self.pods()
            if pod["status"]["phase"] == "Running"
        ]
