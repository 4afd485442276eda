"""What the checks and benchmarks share: a lab in a temporary folder, and servers on loopback."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

IMAGE = "debian:bookworm-slim"
DATA = Path(os.environ.get("DATA") or "../shared/data").resolve()
Json = dict[str, Any]

# Set by with-cluster.sh, so that nobody's own cluster is ever used.
CLUSTER = {
    "KUBECONFIG": os.environ.get("FACTORY_TEST_CLUSTER", os.devnull),
    "FACTORY_IMAGE_REGISTRY": os.environ.get("FACTORY_IMAGE_REGISTRY", ""),
}
# No provider's key or address may reach the binary, or an SDK in this process.
KEPT = (
    "PATH",
    "HOME",
    "XDG_CACHE_HOME",
    "DOCKER_HOST",
    "DOCKER_CONTEXT",
    "DOCKER_CONFIG",
)
for variable in [name for name in os.environ if name not in KEPT]:
    del os.environ[variable]


class Lab:
    """The binary is the script's first argument."""

    def __init__(self) -> None:
        self.binary = str(Path(sys.argv[1]).resolve())
        self._temporary = tempfile.TemporaryDirectory()
        self.folder = Path(self._temporary.name)

    def write(self, name: str, text: str) -> None:
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def task(self, name: str, settings: str = "") -> None:
        """A task that is passed by making a file. `settings` continues its [environment]."""
        grade = "if [ -f /tmp/done ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
        self.write(
            f"tasks/{name}/task.toml",
            f"[environment]\ndocker_image = '{IMAGE}'\n{settings}\n",
        )
        self.write(f"tasks/{name}/instruction.md", f"Do the task called {name}.\n")
        self.write(f"tasks/{name}/solution/solve.sh", "#!/bin/sh\ntouch /tmp/done\n")
        self.write(f"tasks/{name}/tests/test.sh", f"#!/bin/sh\n{grade}\n")
        (self.folder / f"tasks/{name}/environment").mkdir(exist_ok=True)

    def json(self, *arguments: str, allowed: tuple[int, ...] = (0,)) -> Any:
        command = [self.binary, *arguments, "--format", "json"]
        ran = subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, check=False
        )
        if ran.returncode not in allowed:
            sys.exit(
                f"{' '.join(arguments)} exited with {ran.returncode}:\n{ran.stderr}"
            )
        return json.loads(ran.stdout)

    def simulator(self, *arguments: str) -> AbstractContextManager[str]:
        return self.serving("models", "simulate", "-p", "tasks", *arguments)

    @contextmanager
    def serving(self, *arguments: str) -> Iterator[str]:
        """Gives the URL that a command prints before it starts to serve."""
        with subprocess.Popen(
            [self.binary, *arguments],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        ) as server:
            try:
                assert server.stdout
                yield server.stdout.readline().strip()
            finally:
                server.terminate()


def ends(process: subprocess.Popen[str], code: int = 0, says: str = "") -> Any:
    printed, told = process.communicate()
    assert process.returncode == code and says in told, (
        f"{process.args!r} exited with {process.returncode}:\n{told}"
    )
    return json.loads(printed or "null")


def public_data(lab: Lab, *archives: str) -> Path:
    """Unpacks public results, which are no part of the project. Without them, the script ends."""
    if not DATA.is_dir():
        print(f"skipped: there is no public data in {DATA}")
        sys.exit(0)
    (lab.folder / "data").mkdir(exist_ok=True)
    for archive in archives:
        command = ["tar", "-xf", f"{DATA}/{archive}.tar.xz", "-C", "data"]
        subprocess.run(command, cwd=lab.folder, check=True)
    return lab.folder / "data"


def measure(command: list[str], folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and peak megabytes, by GNU time: a child of this process would inherit its peak."""
    started = time.perf_counter()
    timed = ["/usr/bin/time", "--format", "%U %S %M", *command]
    ran = subprocess.run(timed, cwd=folder, capture_output=True, text=True, check=True)
    user, system, kilobytes = map(float, ran.stderr.split()[-3:])
    return time.perf_counter() - started, user + system, kilobytes / 1000


def serve(answer: Callable[[str, Json], bytes]) -> str:
    """Serves `answer(path, request)` as an event stream, and gives the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            body = answer(
                self.path,
                json.loads(self.rfile.read(int(self.headers["content-length"]))),
            )
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            # Some scripts kill the client.
            with suppress(ConnectionError):
                self.wfile.write(body)

    return f"{start(Handler)}/v1"


def serve_page(html: str) -> str:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send_response(200)
            self.send_header("content-type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode())

    return start(Handler)


def start_failing() -> str:
    """A provider that is down."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            self.send_error(503)

    return start(Handler)


def start(handler: type[BaseHTTPRequestHandler]) -> str:
    handler.log_message = lambda *_, **__: None  # type: ignore[method-assign]
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}"


def events(*data: Json) -> bytes:
    return "".join(f"data: {json.dumps(event)}\n\n" for event in data).encode()


def chat_reply(calls: list[tuple[str, Json]]) -> bytes:
    """A Chat Completions stream that makes these calls, or else says that it is done."""
    made = [
        {
            "index": at,
            "id": f"c{at}",
            "function": {"name": name, "arguments": json.dumps(arguments)},
        }
        for at, (name, arguments) in enumerate(calls)
    ]
    delta = {"tool_calls": made} if calls else {"content": "Done."}
    return events({"choices": [{"delta": delta, "finish_reason": "stop"}]})
