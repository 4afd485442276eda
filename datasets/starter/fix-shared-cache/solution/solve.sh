#!/bin/bash
set -euo pipefail

cat >/app/cache.py <<'END'
"""A cache of slow results that threads share. README.md describes its behaviour."""

import threading
from collections.abc import Callable, Hashable


class CycleError(Exception):
    """A load needs its own result."""


class _Load:
    def __init__(self, key: Hashable) -> None:
        self.key = key
        self.finished = threading.Event()
        self.value: object = None
        self.error: BaseException | None = None
        # The load that this one's loader is running or waiting for.
        self.needs: _Load | None = None
        # The loads whose loaders asked for this one.
        self.users: set[_Load] = set()


class Cache:
    def __init__(self, loader: Callable[[Hashable], object]) -> None:
        self._loader = loader
        self._lock = threading.Lock()
        self._loads: dict[Hashable, _Load] = {}
        self._askers: dict[Hashable, set[_Load]] = {}
        self._thread = threading.local()

    def get(self, key: Hashable) -> object:
        caller: _Load | None = getattr(self._thread, "load", None)
        with self._lock:
            is_new = key not in self._loads
            if is_new:
                self._loads[key] = _Load(key)
            load = self._loads[key]
            if caller:
                self._link(caller, load)
        if is_new:
            self._run(load, caller)
        load.finished.wait()
        if caller:
            with self._lock:
                caller.needs = None
        if load.error is not None:
            raise load.error
        return load.value

    def invalidate(self, key: Hashable) -> None:
        with self._lock:
            self._loads.pop(key, None)
            doomed = list(self._askers.pop(key, ()))
            while doomed:
                load = doomed.pop()
                self._forget(load)
                doomed.extend(load.users)
                load.users.clear()

    def _link(self, caller: _Load, load: _Load) -> None:
        self._askers.setdefault(load.key, set()).add(caller)
        load.users.add(caller)
        step: _Load | None = load
        while step:
            if step is caller:
                raise CycleError(load.key)
            step = step.needs
        caller.needs = load

    def _run(self, load: _Load, caller: _Load | None) -> None:
        self._thread.load = load
        try:
            load.value = self._loader(load.key)
        except BaseException as error:
            load.error = error
            with self._lock:
                self._forget(load)
            raise
        finally:
            self._thread.load = caller
            load.finished.set()

    def _forget(self, load: _Load) -> None:
        if self._loads.get(load.key) is load:
            del self._loads[load.key]
END
