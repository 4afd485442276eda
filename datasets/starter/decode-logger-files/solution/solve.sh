#!/bin/bash
set -euo pipefail

cat >/app/decode.py <<'END'
"""Prints a logger file as CSV."""

import io
import struct
import sys
import time
from decimal import Decimal
from itertools import accumulate
from pathlib import Path

YEAR_2000 = 946684800


def signed(number: int) -> int:
    return -(number + 1) // 2 if number & 1 else number // 2


class Reader(io.BytesIO):
    def byte(self) -> int:
        return self.read(1)[0]

    def varint(self) -> int:
        number = shift = 0
        while True:
            byte = self.byte()
            number |= (byte & 127) << shift
            shift += 7
            if byte < 128:
                return signed(number)

    def fields(self, count: int, width: int) -> list[int]:
        bits = int.from_bytes(self.read((count * width + 7) // 8), "little")
        return [bits >> i * width & (1 << width) - 1 for i in range(count)]

    def column(self, rows: int) -> list[int | None]:
        has_gaps, mode = divmod(self.byte(), 128)
        present = self.fields(rows, 1) if has_gaps else [int(mode != 0)] * rows
        count = sum(present)
        values = []
        if mode == 1:
            values = [self.varint()] * count
        elif mode == 2:
            first = self.varint()
            deltas = self.fields(count - 1, self.byte())
            values = list(accumulate(map(signed, deltas), initial=first))
        while len(values) < count:
            length = self.byte()
            values += [self.varint()] * length
        remaining = iter(values)
        return [next(remaining) if flag else None for flag in present]


file = Reader(Path(sys.argv[1]).read_bytes()[4:])
channels = [(file.read(file.byte()).decode(), file.byte()) for _ in range(file.byte())]
offsets = [0] * len(channels)
print("time", *(name for name, _ in channels), sep=",")
while kind := file.read(1):
    payload = file.read(int.from_bytes(file.read(2), "little"))
    if file.byte() != sum(payload) % 256:
        continue
    block = Reader(payload)
    if kind == b"C":
        channel = block.byte()
        offsets[channel] += block.varint()
    elif kind == b"D":
        start, interval, rows = struct.unpack("<IHB", block.read(7))
        columns = [block.column(rows) for _ in channels]
        for row, readings in enumerate(zip(*columns)):
            moment = time.gmtime(YEAR_2000 + start + row * interval)
            cells = [
                "" if raw is None else f"{Decimal(raw + offset).scaleb(-places):f}"
                for raw, offset, (_, places) in zip(readings, offsets, channels)
            ]
            print(time.strftime("%Y-%m-%d %H:%M:%S", moment), *cells, sep=",")
END
