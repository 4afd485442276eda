"""Makes logger files together with their exports. As a script, writes the samples."""

import random
import struct
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import groupby, pairwise
from pathlib import Path

EPOCH = datetime(2000, 1, 1, tzinfo=UTC)
CHANNELS = ["air", "soil", "humidity", "pressure", "wind", "rain", "battery", "flow"]
NOTES = [b"door opened", b"battery changed", b"Download", b"service visit"]

# The level from which each feature appears.
DELTAS, RUNS, GAPS, EVENTS, DAMAGE = range(1, 6)


def zigzag(number: int) -> int:
    return number * 2 if number >= 0 else -number * 2 - 1


def varint(number: int) -> bytes:
    rest, data = zigzag(number), b""
    while rest > 127:
        data += bytes([rest & 127 | 128])
        rest >>= 7
    return data + bytes([rest])


def pack(numbers: list[int], width: int) -> bytes:
    bits = sum(number << i * width for i, number in enumerate(numbers))
    return bits.to_bytes((len(numbers) * width + 7) // 8, "little")


def column(readings: list[int | None]) -> bytes:
    values = [reading for reading in readings if reading is not None]
    if not values:
        return b"\0"
    runs = [(len(list(group)), value) for value, group in groupby(values)]
    if len(runs) == 1:
        mode, body = 1, varint(values[0])
    elif len(runs) * 3 <= len(values):
        mode, body = 3, b"".join(bytes([n]) + varint(value) for n, value in runs)
    else:
        deltas = [zigzag(after - before) for before, after in pairwise(values)]
        width = max(deltas).bit_length()
        mode, body = 2, varint(values[0]) + bytes([width]) + pack(deltas, width)
    if len(values) == len(readings):
        return bytes([mode]) + body
    present = pack([int(reading is not None) for reading in readings], 1)
    return bytes([mode | 128]) + present + body


def series(rng: random.Random, count: int, level: int) -> list[int | None]:
    value = rng.randint(-30, 60) * rng.choice([1, 1, 7, 1 + level**5])
    step = rng.choice([1, 3, 20, 1 + level**4])
    chance = rng.choice([0, 1, 1, 0.15][: 1 if level < DELTAS else 3 + (level >= RUNS)])
    missing = rng.choice([0, 0, 0, 0.1, 0.4, 1]) if level >= GAPS else 0
    readings: list[int | None] = []
    for _ in range(count):
        readings.append(None if rng.random() < missing else value)
        if rng.random() < chance:
            value += rng.randint(-step, step)
    return readings


def block(kind: bytes, payload: bytes) -> bytes:
    return (
        kind + struct.pack("<H", len(payload)) + payload + bytes([sum(payload) % 256])
    )


def recording(rng: random.Random, level: int) -> tuple[bytes, str]:
    names = rng.sample(CHANNELS, rng.randint(1, level + 1))
    decimals = [rng.randrange(4) for _ in names]
    offsets = [0] * len(names)
    data = b"FLOG" + bytes([len(names)])
    for name, places in zip(names, decimals, strict=True):
        data += bytes([len(name)]) + name.encode() + bytes([places])
    lines = [",".join(["time", *names])]
    clock = rng.randrange(6 * 10**8, 8 * 10**8)

    for _ in range(rng.randint(1, 1 + level * level // 3)):
        if level >= EVENTS and rng.random() < 0.2:
            data += block(b"N", rng.choice(NOTES))
        while level >= EVENTS and rng.random() < 0.3:
            channel, change = rng.randrange(len(names)), rng.randint(-200, 200)
            offsets[channel] += change
            data += block(b"C", bytes([channel]) + varint(change))

        count = rng.randint(2, 4 + level * level * rng.choice([1, 1, 1, 8]))
        interval = rng.choice([1, 10, 60, 300, 3600])
        columns = [series(rng, count, level) for _ in names]
        payload = struct.pack("<IHB", clock, interval, count)
        payload += b"".join(map(column, columns))
        stored = bytearray(block(b"D", payload))
        if level >= DAMAGE and rng.random() < 0.15:
            stored[3 + rng.randrange(len(payload))] ^= 1 << rng.randrange(8)
        else:
            for row, readings in enumerate(zip(*columns, strict=True)):
                time = EPOCH + timedelta(seconds=clock + row * interval)
                cells = [
                    "" if raw is None else f"{Decimal(raw + offset).scaleb(-places):f}"
                    for raw, offset, places in zip(
                        readings, offsets, decimals, strict=True
                    )
                ]
                lines.append(",".join([f"{time:%Y-%m-%d %H:%M:%S}", *cells]))
        data += stored
        clock += count * interval + rng.choice([0, 0, rng.randrange(5000)])
    return data, "".join(f"{line}\n" for line in lines)


def main() -> None:
    rng = random.Random(12)
    folder = Path("/app/samples")
    folder.mkdir()
    for number in range(60):
        data, export = recording(rng, min(number // 7, DAMAGE))
        (folder / f"{number:02}.flog").write_bytes(data)
        (folder / f"{number:02}.csv").write_text(export)


if __name__ == "__main__":
    main()
