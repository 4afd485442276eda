"""Compares the compiled parser with a model, naming each case before it runs.

The input and every allocated block end where an inaccessible page begins, and become
inaccessible themselves once released, so a stray access crashes this process.
"""

import ctypes
import mmap
import os
import random
import re
import sys
from collections.abc import Iterator
from ctypes import CFUNCTYPE, byref, c_int, c_size_t, c_void_p, string_at
from typing import NoReturn

OK, INVALID, NO_MEMORY = range(3)
PAGE = mmap.PAGESIZE
FILLER = b"\xa5"
NAME = rb"[A-Za-z0-9_.]++"
ITEM = rb'"(?:[^"\\]|\\["\\n]|\\x[0-9A-Fa-f]{2})*+"|\$' + NAME
LINE = re.compile(
    rb"~(?:\[~(%b)~\]|!~(%b)|(%b)~(\+?)=((?:~(?:%b))*+))?~(?:#.*)?".replace(
        b"~", rb"[ \t]*+"
    )
    % (NAME, NAME, NAME, ITEM)
)
SAMPLE = (
    b'a = "x\\x4A\\n\\\\\\"" # c\n[ s ]\n\tb+=$a"\\x00y" $a\n! b\nb =\n[t]\nc = $s.b\n'
)

Settings = list[tuple[bytes, bytes]]

libc = ctypes.CDLL(None)
libc.mprotect.argtypes = [c_void_p, c_size_t, c_int]
library = ctypes.CDLL(sys.argv[1])
library.conf_count.restype = c_size_t
library.conf_key.restype = ctypes.c_char_p
library.conf_value.restype = c_void_p


def fail(reason: str) -> NoReturn:
    """Ends the process, even from inside a callback."""
    print(reason, file=sys.stderr, flush=True)
    os._exit(1)


def unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code[1:], 16)]) if code[1:] else code.replace(b"n", b"\n")


def model(text: bytes) -> Settings | None:
    settings: dict[bytes, bytes] = {}
    prefix = b""
    for line in text.split(b"\n"):
        if not (match := LINE.fullmatch(line)):
            return None
        section, removed, name, appends, items = match.groups()
        if section:
            prefix = section + b"."
        elif removed:
            settings.pop(prefix + removed, None)
        elif name:
            value = settings.get(prefix + name, b"") if appends else b""
            for item in re.findall(ITEM, items):
                if item.startswith(b'"'):
                    value += re.sub(rb"\\(x..|.)", unescape, item[1:-1])
                elif item[1:] in settings:
                    value += settings[item[1:]]
                else:
                    return None
            if len(value) > 65535:
                return None
            settings[prefix + name] = value
    return list(settings.items())


class Block:
    def __init__(self, data: bytes) -> None:
        self.span = (len(data) // PAGE + 1) * PAGE
        self.margin = self.span - len(data)
        self.pages = mmap.mmap(-1, self.span + PAGE, mmap.MAP_PRIVATE)
        self.pages[: self.span] = FILLER * self.margin + data
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.pages))
        self.address = self.base + self.margin
        libc.mprotect(self.base + self.span, PAGE, 0)

    def revoke(self) -> None:
        if self.pages[: self.margin] != FILLER * self.margin:
            fail("the bytes before a block were overwritten")
        libc.mprotect(self.base, self.span, 0)


class Heap:
    def __init__(self, failing: int) -> None:
        self.failing = failing
        self.requests = 0
        self.live: dict[int, Block] = {}
        # Released blocks stay mapped, so that their addresses are not used again.
        self.released: list[Block] = []
        self.callbacks = (
            CFUNCTYPE(c_void_p, c_size_t)(self.alloc),
            CFUNCTYPE(None, c_void_p)(self.release),
        )

    def alloc(self, size: int) -> int | None:
        self.requests += 1
        if self.requests == self.failing:
            return None
        if size > 1 << 28:
            fail(f"a block of {size} bytes was requested")
        block = Block(FILLER * size)
        self.live[block.address] = block
        return block.address

    def release(self, address: int | None) -> None:
        if address is None:
            return
        if address not in self.live:
            fail("a block was released twice, or was never allocated")
        self.released.append(self.live.pop(address))
        self.released[-1].revoke()


def read(handle: c_void_p) -> Settings:
    settings = []
    for index in map(c_size_t, range(library.conf_count(handle))):
        length = c_size_t()
        address = library.conf_value(handle, index, byref(length))
        if not address:
            fail("conf_value returned NULL")
        value = string_at(address, length.value + 1)
        if value[-1]:
            fail("a value is not followed by a zero byte")
        settings.append((library.conf_key(handle, index), value[:-1]))
    return settings


def check(text: bytes, failing: int = 0) -> int:
    """Parses with the given allocation failing, and returns how many were requested."""
    shown = repr(text) if len(text) < 160 else f"{text[:70]!r} ... {text[-70:]!r}"
    print(
        shown + (f" with allocation {failing} failing" if failing else ""), flush=True
    )
    heap, handle = Heap(failing), c_void_p(1)
    pointers = (ctypes.cast(callback, c_void_p) for callback in heap.callbacks)
    source, memory = Block(text), Block(b"".join(map(bytes, pointers)))
    status = library.conf_parse(
        c_void_p(source.address),
        c_size_t(len(text)),
        c_void_p(memory.address),
        byref(handle),
    )
    source.revoke()
    memory.revoke()

    expected = model(text)
    wanted = INVALID if expected is None else OK
    if 0 < failing <= heap.requests:
        wanted = NO_MEMORY
    if status != wanted:
        fail(f"the status is {status}, expected {wanted}")
    if status == OK:
        if (found := read(handle)) != expected:
            fail(f"the settings are {found!r:.300}, expected {expected!r:.300}")
        library.conf_free(handle)
    elif handle.value:
        fail("*out is not NULL after a failure")
    if heap.live:
        fail(f"{len(heap.live)} blocks leaked")
    return heap.requests


def numbered(count: int) -> bytes:
    return b"".join(b'k%d = "%d"\n' % (i, i) for i in range(count))


def inputs() -> Iterator[bytes]:
    yield from (SAMPLE[:length] for length in range(len(SAMPLE), -1, -1))
    yield from [b"a = $a", b"a += $a", b'a = "x"\n!a\nb = $a', b'a = "x"\nb = $']
    yield from [b'a = "long"\na = ""', b'a = "long"\na =', b'a = "x"\na = "y" $a $a']
    yield from [b"a\0 =", b"a =\nb = $a\0", b'# \0 "\na = "\0\xff"', b"\xe1 ="]
    yield from [b'a = "\\x\xb1\xb1"', b'a = "\\x4g"', b'a = "\\q"', b'a = "\\\n"']
    yield from [b"a =\nab =\n" + b"a" * 90 + b" = $a $ab", b"ab =\nc = $a", b"a + ="]
    for size in (15, 16, 31, 32, 33, 63, 64, 127, 128, 256, 1000):
        yield b'a = "%b"\nb = $a\nb += "y"\na += $a $a' % (b"x" * size)
        yield b"[%b]\n%b =" % (b"s" * size, b"k" * size)
    yield b"[%b]\n%b =" % (b"s" * 70000, b"k" * 70000)
    for count in (4, 8, 9, 16, 32):
        yield numbered(count) + b"!k%d\n!k0\nk0 = $k1\nk1 += $k2" % (count - 1)
    largest = b'a = "%b"\n' % (b"x" * 257) + b"b =" + b" $a" * 255
    for ending in (b"", b' "y"', b" $a", b'\nb += "y"', b"\nb = $b", b"\nc = $b $b"):
        yield largest + ending

    rng = random.Random(31)
    names = [b"a", b"b", b"ab", b"s.a"]
    items = [b"$a", b"$b", b"$s.a", b'""', b'"\\x00\\xfF"', b'"#%b"' % (b"z" * 20)]
    for _ in range(120):
        lines = [b'a = "1"', b"b =", b's.a = "3"']
        for _ in range(rng.randint(1, 5)):
            start = rng.choice(names) + rng.choice([b" = ", b"+="])
            setting = start + b" ".join(rng.choices(items, k=rng.randrange(4)))
            lines.append(rng.choice([*[setting] * 5, b"[s]", b"!" + rng.choice(names)]))
        text = bytearray(b"\n".join(lines))
        if rng.random() < 0.4:
            text[rng.randrange(len(text))] = rng.choice(b'\0\n\r"\\$#=[] \xb0')
        yield bytes(text)


for case in inputs():
    check(case)
growing = b'a = "%b"\nb = $a $a\nb += $b\na = $b\n' % (b"x" * 40)
for case in (SAMPLE, growing, numbered(17)):
    for number in range(1, check(case) + 1):
        check(case, number)
print("conf_free(NULL)", flush=True)
library.conf_free(None)
print("finished")
