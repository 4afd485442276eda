"""Runs against a real S3 server, SeaweedFS, from several machines at once and with the bucket away."""

import os
import signal
import subprocess
import tempfile
from typing import Any

from bucket import KEY, SECRET, Bucket
from lab import Json, Lab, chat_reply, ends, serve

GRID = [
    "-p",
    "tasks",
    "-a",
    "minimal",
    "-m",
    "sim/cedar-base",
    "-m",
    "sim/aster-mini",
    "-k",
    "2",
    "--seed",
    "1",
]
TIMED = ("seconds", "started", "finished")


class Machine:
    """It shares nothing with another but the bucket."""

    def __init__(self, lab: Lab, bucket: Bucket) -> None:
        self.lab = lab
        self.env = os.environ | {
            "XDG_DATA_HOME": tempfile.mkdtemp(dir=lab.folder),
            "FACTORY_STORE": "s3://lab/some/prefix",
            "AWS_ENDPOINT_URL": bucket.url,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def start(self, *arguments: str) -> subprocess.Popen[str]:
        command = [self.lab.binary, *arguments, "--format", "json"]
        return subprocess.Popen(
            command,
            cwd=self.lab.folder,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def json(self, *arguments: str, code: int = 0, says: str = "") -> Any:
        return ends(self.start(*arguments), code, says)


def untimed(rows: list[Json]) -> list[Json]:
    return [
        {
            name: value
            for name, value in row.items()
            if not any(word in name for word in TIMED)
        }
        for row in rows
    ]


def check_shards(lab: Lab, bucket: Bucket) -> None:
    alone = lab.json("run", *GRID, "--name", "night")
    for shard in [
        Machine(lab, bucket).start(
            "run", *GRID, "--name", "night", "--shard", f"{number}/4"
        )
        for number in range(1, 5)
    ]:
        ends(shard)
    reader = Machine(lab, bucket)
    assert untimed(reader.json("report", "night")) == untimed(alone)
    steps = "select trial_id, step, role from steps order by 1, 2"
    assert reader.json("sql", steps) == lab.json("sql", steps)
    assert [run["run"] for run in reader.json("runs", "list")] == ["night"]
    print("four shards at once give the report of one process")

    proposal = reader.json("propose")["found"][0]["proposal"]
    Machine(lab, bucket).json("reject", proposal, "--by", "someone")
    assert reader.json("review", proposal)["status"] == "rejected"
    Machine(lab, bucket).json(
        "run", *GRID, "--name", "night", code=2, says="already has a run"
    )
    Machine(lab, bucket).json("runs", "remove", "night")
    assert reader.json("runs", "list") == []


def main() -> None:
    lab = Lab()
    for number in range(6):
        lab.task(f"t{number}")
    (lab.folder / "bucket").mkdir()
    bucket = Bucket(str(lab.folder / "bucket"))
    writer, other = Machine(lab, bucket), Machine(lab, bucket)
    with bucket.up() as server:
        check_shards(lab, bucket)
        other.json("doctor")

        def answer(_: str, __: Json) -> bytes:
            server.send_signal(signal.SIGKILL)
            return chat_reply([])

        lab.write("factory.toml", f"[providers.p]\nbase_url = '{serve(answer)}'")
        writer.json(
            "run",
            "-p",
            "tasks",
            "-m",
            "p/m",
            "--name",
            "cut",
            code=3,
            says="nothing is lost",
        )
        writer.json("report", code=2, says="cannot reach the store")
        for machine, attempts in [(writer, "1"), (other, "2")]:
            machine.json(
                "run",
                "-p",
                "tasks",
                "-a",
                "nop",
                "-k",
                attempts,
                "--name",
                "twin",
                code=3,
            )
    with bucket.up():
        writer.json("runs", "list")
        other.json("runs", "list", code=2, says="kept as a store of its own")
        found = other.json(
            "sql",
            "select run, count(*) as n from trials where outcome = 'failed' group by run order by run",
        )
        assert found == [{"run": "cut", "n": 6}, {"run": "twin", "n": 6}], found
        [aside] = lab.folder.glob("*/factory/buckets/*/set-aside/*")
        assert lab.json("report", "--store", str(aside))[0]["measured"] == 12
    print("with the bucket away no trial is lost, nor when two machines take one name")


if __name__ == "__main__":
    main()
