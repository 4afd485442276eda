"""A real S3 server on loopback: SeaweedFS."""

import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

KEY, SECRET = "check-key", "check-secret"


class Bucket:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        with ExitStack() as held:
            sockets = [
                held.enter_context(socket.create_server(("127.0.0.1", 0)))
                for _ in range(8)
            ]
            self.ports = [one.getsockname()[1] for one in sockets]

    @contextmanager
    def up(self) -> Iterator[subprocess.Popen[bytes]]:
        names = [
            f"{part}.port{kind}"
            for part in ("s3", "master", "volume", "filer")
            for kind in ("", ".grpc")
        ]
        ports = [
            f"-{name}={port}" for name, port in zip(names, self.ports, strict=True)
        ]
        command = [
            "weed",
            "server",
            "-s3",
            "-ip=127.0.0.1",
            f"-dir={self.folder}",
            "-master.telemetry=false",
            "-master.volumeSizeLimitMB=64",
            "-s3.port.iceberg=0",
            *ports,
        ]
        keys = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
        with subprocess.Popen(
            command,
            env=os.environ | keys,
            cwd=self.folder,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        ) as server:
            try:
                self.wait_until_it_stores()
                yield server
            finally:
                server.kill()

    def wait_until_it_stores(self) -> None:
        put = [
            "curl",
            "--silent",
            "--fail",
            "--max-time",
            "5",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
            "--user",
            f"{KEY}:{SECRET}",
            "-X",
            "PUT",
        ]
        for _ in range(120):
            subprocess.run([*put, f"{self.url}/lab"], capture_output=True, check=False)
            if (
                subprocess.run(
                    [
                        *put,
                        "--data-binary",
                        "up",
                        "-H",
                        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
                        f"{self.url}/lab/up",
                    ],
                    capture_output=True,
                    check=False,
                ).returncode
                == 0
            ):
                return
            time.sleep(0.5)
        raise TimeoutError("SeaweedFS did not start")

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.ports[0]}"
