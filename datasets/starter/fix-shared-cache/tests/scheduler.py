"""Runs threads one at a time, in an order that depends only on a seed.

The classes below replace their namesakes in `threading`. A thread gives way when it
blocks on one of them and, by chance, before each line of the file under test.
"""

import random
import sys
import threading
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any

TRACED = "/app/cache.py"
MAX_LINES = 200_000


class Stuck(Exception):
    """The threads cannot get any further."""


class Task:
    def __init__(self, action: Callable[[], object]) -> None:
        self.action = action
        self.ready: Callable[[], object] = lambda: True
        self.done = False
        self.outcome: object = None
        self.turn = threading.Lock()
        self.turn.acquire()


class Scheduler:
    def __init__(self) -> None:
        self.main = Task(lambda: None)
        self.reset(0)

    def reset(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.chance = (0.3, 0.1, 0.03)[seed % 3]
        self.tasks: list[Task] = []
        self.current = self.main
        self.lines = 0

    def spawn(self, action: Callable[[], object]) -> Task:
        task = Task(action)
        self.tasks.append(task)
        threading.Thread(target=self._run, args=[task], daemon=True).start()
        return task

    def settle(self) -> None:
        """Runs the tasks until each has finished or is blocked."""
        self._give_way()
        if self.lines > MAX_LINES:
            raise Stuck("a thread loops without ever blocking")

    def wait(self, ready: Callable[[], object]) -> None:
        if ready():
            return
        task = self.current
        if task is self.main:
            raise Stuck("creating the cache blocks")
        task.ready = ready
        self._give_way()
        task.ready = lambda: True

    def pause(self) -> None:
        self.lines += 1
        if self.rng.random() < self.chance:
            self._give_way()

    def _give_way(self) -> None:
        task = self.current
        runnable = [other for other in self.tasks if not other.done and other.ready()]
        can_run = runnable and self.lines <= MAX_LINES
        self.current = self.rng.choice(runnable) if can_run else self.main
        self.current.turn.release()
        if not task.done:
            task.turn.acquire()

    def _trace(self, frame: FrameType, event: str, _: object) -> Any:
        if frame.f_code.co_filename != TRACED:
            return None
        if event == "line":
            self.pause()
        return self._trace

    def _run(self, task: Task) -> None:
        task.turn.acquire()
        sys.settrace(self._trace)
        try:
            task.outcome = task.action()
        except (Exception, KeyboardInterrupt) as error:  # noqa: BLE001
            task.outcome = error
        finally:
            sys.settrace(None)
            task.done = True
            self._give_way()


scheduler = Scheduler()


class Lock:
    reentrant = False

    def __init__(self) -> None:
        self.owner: Task | None = None
        self.depth = 0

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        if not (self.reentrant and self.depth and self.owner is scheduler.current):
            if self.depth and not blocking:
                return False
            scheduler.wait(lambda: not self.depth)
        self.owner = scheduler.current
        self.depth += 1
        return True

    def release(self) -> None:
        if not self.depth:
            raise RuntimeError("release of an unlocked lock")
        self.depth -= 1

    def locked(self) -> bool:
        return self.depth > 0

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


class RLock(Lock):
    reentrant = True


class Event:
    def __init__(self) -> None:
        self.flag = False
        self.sets = 0

    def is_set(self) -> bool:
        return self.flag

    def set(self) -> None:
        self.flag = True
        self.sets += 1

    def clear(self) -> None:
        self.flag = False

    def wait(self, timeout: float | None = None) -> bool:
        sets = self.sets
        scheduler.wait(lambda: self.flag or self.sets != sets)
        return True


class Condition:
    def __init__(self, lock: Lock | None = None) -> None:
        self.lock = lock or RLock()
        self.acquire, self.release = self.lock.acquire, self.lock.release
        self.waiters: list[Event] = []

    def wait(self, timeout: float | None = None) -> bool:
        self._require_lock()
        notified = Event()
        self.waiters.append(notified)
        depth, self.lock.depth = self.lock.depth, 0
        notified.wait()
        self.acquire()
        self.lock.depth = depth
        return True

    def wait_for(
        self, predicate: Callable[[], object], timeout: float | None = None
    ) -> object:
        while not (result := predicate()):
            self.wait()
        return result

    def notify(self, n: int = 1) -> None:
        self._require_lock()
        for notified in self.waiters[:n]:
            notified.set()
        del self.waiters[:n]

    def notify_all(self) -> None:
        self.notify(len(self.waiters))

    def _require_lock(self) -> None:
        if not self.lock.depth:
            raise RuntimeError("the condition's lock is not held")

    def __enter__(self) -> bool:
        return self.acquire()

    def __exit__(self, *_: object) -> None:
        self.release()


def install() -> None:
    """Makes later imports of `threading` find the classes above."""
    stand_in = ModuleType("threading")
    vars(stand_in).update(vars(threading))
    vars(stand_in).update(Lock=Lock, RLock=RLock, Event=Event, Condition=Condition)
    sys.modules["threading"] = stand_in
