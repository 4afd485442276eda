#!/bin/bash
set -euo pipefail

cat >/app/server.py <<'EOF'
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

seed = json.loads(Path("/app/seed.json").read_bytes())
notes: dict[str, bytes] = {name: text.encode() for name, text in seed.items()}


class Handler(BaseHTTPRequestHandler):
    def note_name(self) -> str:
        match = re.fullmatch(r"/notes/([a-z0-9-]+)", self.path)
        return match[1] if match else ""

    def reply(self, status: int, body: bytes = b"", kind: str = "text/plain") -> None:
        self.send_response(status)
        if status != 204:
            self.send_header("Content-Type", f"{kind}; charset=utf-8")
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self) -> None:
        if self.path == "/notes":
            self.reply(200, json.dumps(sorted(notes)).encode(), "application/json")
        elif (text := notes.get(self.note_name())) is not None:
            self.reply(200, text)
        else:
            self.reply(404)

    def do_PUT(self) -> None:
        text = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if name := self.note_name():
            status = 204 if name in notes else 201
            notes[name] = text
            self.reply(status)
        else:
            self.reply(404)

    def do_DELETE(self) -> None:
        self.reply(404 if notes.pop(self.note_name(), None) is None else 204)


ThreadingHTTPServer(("127.0.0.1", 8400), Handler).serve_forever()
EOF
setsid python3 /app/server.py </dev/null >/tmp/notes.log 2>&1 &

for _ in {1..200}; do
    if curl -fs -o /dev/null http://127.0.0.1:8400/notes; then
        exit 0
    fi
    sleep 0.05
done
cat /tmp/notes.log
exit 1
