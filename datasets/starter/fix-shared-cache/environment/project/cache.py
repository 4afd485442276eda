"""A cache of slow results that threads share. README.md describes its behaviour."""

import threading
from collections.abc import Callable, Hashable


class CycleError(Exception):
    """A load needs its own result."""


class Cache:
    def __init__(self, loader: Callable[[Hashable], object]) -> None:
        self._loader = loader
        self._lock = threading.Lock()
        self._values: dict[Hashable, object] = {}
        self._pending: dict[Hashable, threading.Event] = {}
        self._users: dict[Hashable, set[Hashable]] = {}
        self._stacks: dict[int, list[Hashable]] = {}

    def get(self, key: Hashable) -> object:
        value = self._values.get(key)
        if value is not None:
            return value

        stack = self._stacks.setdefault(threading.get_ident(), [])
        if key in stack:
            raise CycleError(key)

        finished = self._pending.get(key)
        if finished is None:
            value = self._load(key, stack)
        else:
            finished.wait()
            value = self.get(key)

        if stack:
            with self._lock:
                self._users.setdefault(key, set()).add(stack[-1])
        return value

    def invalidate(self, key: Hashable) -> None:
        with self._lock:
            doomed = [key]
            while doomed:
                key = doomed.pop()
                self._values.pop(key, None)
                doomed.extend(self._users.pop(key, ()))

    def _load(self, key: Hashable, stack: list[Hashable]) -> object:
        with self._lock:
            self._pending[key] = threading.Event()
        stack.append(key)
        try:
            value = self._loader(key)
        except Exception:
            self._finish(key)
            raise
        finally:
            stack.pop()
        self._finish(key)
        with self._lock:
            self._values[key] = value
        return value

    def _finish(self, key: Hashable) -> None:
        with self._lock:
            self._pending.pop(key).set()
