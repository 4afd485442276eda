"""Writes damaged journals, and works out their state from what was written."""

import random
import struct
import zlib
from dataclasses import dataclass

SET, APPEND, DELETE, COMMIT = 1, 2, 3, 4


@dataclass
class Record:
    transaction: int
    kind: int
    key: str = ""
    value: bytes = b""

    def encode(self) -> bytes:
        key = self.key.encode()
        prefix = bytes([len(key)]) if self.kind in (SET, APPEND) else b""
        head = struct.pack("<IB", self.transaction, self.kind)
        return head + prefix + key + self.value


def frame(salt: int, sequence: int, body: bytes) -> bytes:
    data = b"\xa5\x5a" + struct.pack("<IH", sequence, len(body)) + body
    return data + struct.pack("<I", zlib.crc32(data, salt))


def parity(bodies: list[bytes]) -> bytes:
    result = bytearray(2 + max(map(len, bodies)))
    for body in bodies:
        for index, byte in enumerate(struct.pack("<H", len(body)) + body):
            result[index] ^= byte
    return bytes(result)


def random_value(rng: random.Random) -> bytes:
    roll = rng.random()
    if roll < 0.1:
        return b""
    if roll < 0.2:
        return frame(rng.getrandbits(32), rng.randrange(50), rng.randbytes(9))
    if roll < 0.3:
        return rng.randbytes(3) + b"\xa5\x5a" + bytes(rng.randrange(9))
    return rng.randbytes(rng.randrange(1, 300 if roll < 0.35 else 20))


def random_records(rng: random.Random, count: int) -> list[Record]:
    records: list[Record] = []
    sizes: dict[int, int] = {}
    while len(records) < count:
        while len(sizes) < 3:
            sizes[rng.getrandbits(32)] = 0
        transaction = rng.choice(list(sizes))
        if sizes[transaction] and rng.random() < 0.45:
            size = struct.pack("<H", sizes.pop(transaction))
            if rng.random() < 0.9:
                records.append(Record(transaction, COMMIT, value=size))
            continue
        kind = rng.choice([SET, SET, APPEND, APPEND, APPEND, DELETE])
        key = f"{rng.choice(['user', 'café'])}/{rng.randrange(count // 12 + 1)}"
        value = b"" if kind == DELETE else random_value(rng)
        records.append(Record(transaction, kind, key, value))
        sizes[transaction] += 1
    return records


class Journal:
    def __init__(self, rng: random.Random, count: int) -> None:
        salt = rng.getrandbits(32)
        self.records = random_records(rng, count)
        bodies = []
        for start in range(0, count, 4):
            group = [record.encode() for record in self.records[start : start + 4]]
            bodies += [*group, parity(group)] if len(group) == 4 else group
        self.frames = [frame(salt, *numbered) for numbered in enumerate(bodies)]
        header = b"JRNL" + struct.pack("<I", salt)
        header += struct.pack("<I", zlib.crc32(header))
        self.data = header + b"".join(self.frames)

    def state(self, damaged: bytes) -> dict[str, str]:
        intact = [written in damaged for written in self.frames]
        pending: dict[int, list[Record]] = {}
        broken = set()
        store: dict[str, bytes] = {}
        for index, record in enumerate(self.records):
            group, place = divmod(index, 4)
            survivors = intact[group * 5 : group * 5 + 5]
            if not survivors[place] and sum(survivors) < 4:
                broken.add(record.transaction)
            if record.kind != COMMIT:
                pending.setdefault(record.transaction, []).append(record)
            elif record.transaction not in broken:
                for change in pending[record.transaction]:
                    old = store.pop(change.key, b"")
                    if change.kind == SET:
                        store[change.key] = change.value
                    elif change.kind == APPEND:
                        store[change.key] = old + change.value
        return {key: value.hex() for key, value in sorted(store.items())}


def corrupt(rng: random.Random, data: bytes, times: int) -> bytes:
    """Changes, removes and inserts bytes after the header."""
    result = bytearray(data)
    for _ in range(times):
        start = rng.randrange(12, len(result))
        removed, added = rng.choice([(1, 1), (1, 1), (7, 0), (0, 5), (90, 90)])
        result[start : start + removed] = rng.randbytes(added)
    return bytes(result)


def shuffle(rng: random.Random, data: bytes) -> bytes:
    """Reorders ranges of bytes, and repeats some of them."""
    blocks = [data[start : start + 512] for start in range(0, len(data), 512)]
    blocks += rng.sample(blocks, len(blocks) // 3)
    rng.shuffle(blocks)
    return b"".join(blocks)
