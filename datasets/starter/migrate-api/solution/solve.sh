#!/bin/bash
set -euo pipefail

python3 - <<'EOF'
import ast
from itertools import accumulate
from pathlib import Path


def migrate(source: bytes) -> bytes:
    """Edits the spans of syntax nodes, so that the text between them survives."""
    nodes = list(ast.walk(ast.parse(source)))
    line_starts = [0, *accumulate(map(len, source.splitlines(keepends=True)))]
    edits: list[tuple[slice, str]] = []

    def span(node: ast.expr | ast.keyword | ast.alias) -> slice:
        assert node.end_lineno and node.end_col_offset
        return slice(
            line_starts[node.lineno - 1] + node.col_offset,
            line_starts[node.end_lineno - 1] + node.end_col_offset,
        )

    def text(node: ast.expr) -> str:
        return source[span(node)].decode()

    callees = {}
    for node in nodes:
        if isinstance(node, ast.Import):
            for alias in node.names:
                if alias.name == "notify":
                    module = alias.asname or alias.name
                    callees[f"{module}.send"] = f"{module}.post"
        elif isinstance(node, ast.ImportFrom) and node.module == "notify":
            for alias in node.names:
                if alias.name == "send":
                    callees[alias.asname or alias.name] = "post"
                    edits.append((span(alias), "post"))

    for node in nodes:
        if not isinstance(node, ast.Call) or text(node.func) not in callees:
            continue
        old = dict(zip(["recipient", "text", "delay"], node.args, strict=False))
        old |= {str(keyword.arg): keyword.value for keyword in node.keywords}
        new = [text(old["text"]), f"to={text(old['recipient'])}"]
        if delay := old.get("delay"):
            plain = isinstance(delay, ast.Constant | ast.Name)
            seconds = text(delay) if plain else f"({text(delay)})"
            new.append(f"delay_ms={seconds} * 1000")
        edits.append((span(node.func), callees[text(node.func)]))
        slots = [*map(span, node.args), *map(span, node.keywords)]
        edits += zip(slots, new, strict=True)

    result = bytearray(source)
    for where, replacement in sorted(edits, key=lambda edit: -edit[0].start):
        result[where] = replacement.encode()
    return bytes(result)


for path in Path("/app/jobs").glob("*.py"):
    path.write_bytes(migrate(path.read_bytes()))

library = Path("/app/notify.py")
library.write_text(library.read_text().partition("\n\ndef send(")[0])
EOF
