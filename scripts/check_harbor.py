"""Harbor validates our exports, and its viewer opens them. Run it under with-harbor.sh."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from typing import Any
from urllib.error import URLError
from urllib.request import urlopen

from lab import DATA, Lab, public_data

VALIDATE = """
import sys
from pathlib import Path
from harbor.models.trial.result import TrialResult
from harbor.utils.trajectory_validator import TrajectoryValidator
files = list(Path("jobs").rglob("trajectory.json"))
for file in files:
    validator = TrajectoryValidator()
    assert validator.validate(file), (file, validator.get_errors())
for file in Path("jobs").glob("*/*/result.json"):
    TrialResult.model_validate_json(file.read_text())
print(f"Harbor accepts {len(files)} trajectories")
"""


def main() -> None:
    lab, harbor = Lab(), Path(shutil.which("harbor") or "harbor").resolve()
    os.environ |= {"HARBOR_TELEMETRY": "off", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    lab.task("a", "allow_internet = false")
    grid = "-a factory -a oracle -m sim/aster-max -m sim/dune-nano --name own"
    lab.json("run", "-p", "tasks", *grid.split())
    if DATA.is_dir():
        lab.json("import", str(public_data(lab, "leaderboard", "jobs", "native")))
    runs = lab.json("runs", "list")
    for run in runs:
        lab.json("export", run["run"])
    subprocess.run(
        [harbor.with_name("python"), "-c", VALIDATE], cwd=lab.folder, check=True
    )

    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def get(path: str) -> Any:
        for _ in range(60):
            try:
                return json.load(urlopen(f"http://127.0.0.1:{port}/api/{path}"))
            except URLError as error:
                if not isinstance(error.reason, ConnectionRefusedError):
                    raise
                time.sleep(1)
        sys.exit("harbor view did not start")

    command = [str(harbor), "view", "jobs", "--port", str(port)]
    with subprocess.Popen(
        command, cwd=lab.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as viewer:
        try:
            assert get("jobs?page_size=100")["total"] == len(runs)
            trials = get("jobs/own/trials")["items"]
            assert len(trials) == 3
            name = next(one["name"] for one in trials if one["agent_name"] == "factory")
            assert len(get(f"jobs/own/trials/{name}/trajectory")["steps"]) > 2
        finally:
            viewer.terminate()
    print(f"harbor view lists {len(runs)} jobs, and opens a trial's trajectory")


if __name__ == "__main__":
    main()
