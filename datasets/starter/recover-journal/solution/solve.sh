#!/bin/bash
set -euo pipefail

cat >/app/recover.py <<'EOF'
import json
import struct
import sys
import zlib
from collections import defaultdict

SET, APPEND, DELETE, COMMIT = 1, 2, 3, 4
MASK = 0xFFFFFFFF

# Every entry of the CRC table has a different top byte, so a step can be undone.
TABLE = [zlib.crc32(bytes([byte]), MASK) ^ MASK for byte in range(256)]
UNDO = {entry >> 24: (entry << 8 & MASK) | byte for byte, entry in enumerate(TABLE)}


def multiply(a: int, b: int) -> int:
    """Multiplies two bit-reflected polynomials modulo the CRC polynomial."""
    product = 0
    for bit in range(31, -1, -1):
        if a >> bit & 1:
            product ^= b
        b = b >> 1 ^ (0xEDB88320 if b & 1 else 0)
    return product


def frames_by_salt(data: bytes) -> dict[int, dict[int, bytes]]:
    """Solves each possible frame for the salt that makes its checksum correct."""
    # A salt changes the checksum of n bytes by salt * x^8n; rewind[n] is x^-8n.
    rewind = [1 << 31]
    for _ in range(min(len(data), 0xFFFF + 8)):
        rewind.append((rewind[-1] << 8 & MASK) ^ UNDO[rewind[-1] >> 24])

    found: dict[int, dict[int, bytes]] = defaultdict(dict)
    start = -1
    while 0 <= (start := data.find(b"\xa5\x5a", start + 1)) <= len(data) - 12:
        sequence, length = struct.unpack_from("<IH", data, start + 2)
        end = start + 8 + length
        if end + 4 <= len(data):
            (checksum,) = struct.unpack_from("<I", data, end)
            salt = multiply(checksum ^ zlib.crc32(data[start:end]), rewind[end - start])
            found[salt][sequence] = data[start + 8 : end]
    return found


def rebuild(bodies: dict[int, bytes]) -> None:
    for last in [sequence for sequence in bodies if sequence % 5 == 4]:
        group = range(last - 4, last)
        missing = [sequence for sequence in group if sequence not in bodies]
        if len(missing) == 1:
            bits = int.from_bytes(bodies[last], "little")
            for body in (bodies.get(sequence, b"") for sequence in group):
                bits ^= int.from_bytes(body, "little") << 16 | len(body)
            bodies[missing[0]] = (bits >> 16).to_bytes(bits & 0xFFFF, "little")


def replay(records: list[bytes]) -> dict[bytes, bytes]:
    store: dict[bytes, bytes] = {}
    pending: dict[bytes, list[tuple[int, bytes]]] = defaultdict(list)
    for record in records:
        changes = pending[record[:4]]
        if record[4] != COMMIT:
            changes.append((record[4], record[5:]))
        elif len(changes) == int.from_bytes(record[5:], "little"):
            for kind, rest in changes:
                if kind == DELETE:
                    store.pop(rest, None)
                else:
                    key, value = rest[1 : 1 + rest[0]], rest[1 + rest[0] :]
                    old = store.get(key, b"") if kind == APPEND else b""
                    store[key] = old + value
    return store


def main() -> None:
    with open(sys.argv[1], "rb") as file:
        bodies = max([{}, *frames_by_salt(file.read()).values()], key=len)
    rebuild(bodies)
    store = replay([bodies[n] for n in sorted(bodies) if n % 5 != 4])
    print(json.dumps({key.decode(): value.hex() for key, value in store.items()}))


main()
EOF
python3 /app/recover.py /app/sample.jrnl
