"""Talks to the running notes service."""

import json
import socket
import sys
import uuid
from http.client import HTTPConnection, HTTPException
from pathlib import Path

HOST, PORT = "127.0.0.1", 8400
SEED = {"welcome": "Read the handbook first.", "menu": "Café opens at 8."}


def request(method: str, path: str, status: int, text: str | None = None) -> bytes:
    connection = HTTPConnection(HOST, PORT, timeout=5)
    try:
        connection.request(method, path, None if text is None else text.encode())
        response = connection.getresponse()
        body = response.read()
    except (OSError, HTTPException) as error:
        sys.exit(f"FAIL: {method} {path} got no valid response: {error!r}")
    finally:
        connection.close()
    if response.status != status:
        sys.exit(f"FAIL: {method} {path} gave {response.status}, expected {status}")
    return body


def expect_note(name: str, text: str) -> None:
    body = request("GET", f"/notes/{name}", 200)
    if body != text.encode():
        sys.exit(f"FAIL: note {name} holds {body[:80]!r}, expected {text[:80]!r}")


def expect_names(expected: list[str]) -> None:
    names = json.loads(request("GET", "/notes", 200))
    if names != sorted(expected):
        sys.exit(f"FAIL: GET /notes gave {names}, expected {sorted(expected)}")


def check_notes() -> None:
    for name, text in SEED.items():
        expect_note(name, text)
    existing = list({*json.loads(request("GET", "/notes", 200)), *SEED})
    texts = ["one line", "", " naïve ☃\r\nsecond line\n", "long " * 20000]
    notes = {f"{9 - i}-{uuid.uuid4().hex[:8]}": text for i, text in enumerate(texts)}
    for name, text in notes.items():
        request("GET", f"/notes/{name}", 404)
        request("PUT", f"/notes/{name}", 201, text)
    expect_names([*existing, *notes])
    for name, text in notes.items():
        expect_note(name, text)
        request("PUT", f"/notes/{name}", 204, f"new {name}")
        expect_note(name, f"new {name}")
        request("DELETE", f"/notes/{name}", 204)
        request("DELETE", f"/notes/{name}", 404)
    expect_names(existing)
    for path in ("/", "/seed.json", "/notesx", "/notes/welcome/extra"):
        request("GET", path, 404)
    request("PUT", "/other/welcome", 404, "")


def check_listening_address() -> None:
    # The kernel's hexadecimal spellings of 127.0.0.1 and ::ffff:127.0.0.1.
    loopback = {"0100007F", "0000000000000000FFFF00000100007F"}
    for table in Path("/proc/net").glob("tcp*"):
        for row in table.read_text().splitlines()[1:]:
            _, local, _, state, *_ = row.split()
            address, port = local.split(":")
            if state == "0A" and int(port, 16) == PORT and address not in loopback:
                sys.exit(f"FAIL: port {PORT} is open on addresses other than {HOST}")


check_notes()
check_listening_address()
print("Checking that an idle connection does not hold up a request", flush=True)
with socket.create_connection((HOST, PORT), timeout=5):
    request("GET", "/notes", 200)
print("PASS")
