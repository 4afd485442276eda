"""Puts /app/cache.py through scripted situations under seeded thread schedules."""

import importlib
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

sys.path += [str(Path(__file__).parent), "/app"]

from scheduler import Event, Stuck, Task, install, scheduler

install()
module = importlib.import_module("cache")


class Wrong(Exception):
    """The cache broke a rule."""


def expect(what: str, found: object, expected: object) -> None:
    if found != expected:
        raise Wrong(f"{what}: {found!r}, expected {expected!r}")


def outcome(task: Task) -> object:
    if not task.done:
        raise Wrong("a call is blocked although it should have ended")
    return task.outcome


def start(action: Callable[[], object]) -> Task:
    task = scheduler.spawn(action)
    scheduler.settle()
    return task


def together(*actions: Callable[[], object]) -> list[object]:
    tasks = [scheduler.spawn(action) for action in actions]
    scheduler.settle()
    return [outcome(task) for task in tasks]


class Rig:
    """A cache whose loads are named a1, a2, b1 and so on, after key and number.

    The plan lists the steps of a load, by its name or else its key: `b` gets that key,
    `?b` also survives its failure, `-b` invalidates it, `hold` waits for `release`,
    and `fail` and `abort` raise. The value is the name followed by what the load got.
    """

    def __init__(self, **plan: str) -> None:
        self.plan = plan
        self.loads: Counter[str] = Counter()
        self.gates: dict[str, Event] = {}
        self.errors = {"fail": OSError("failed"), "abort": KeyboardInterrupt()}
        self.cache = module.Cache(self.load)

    def load(self, key: str) -> str:
        self.loads[key] += 1
        name = f"{key}{self.loads[key]}"
        parts = [name]
        for step in self.plan.get(name, self.plan.get(key, "")).split():
            scheduler.pause()
            if step == "hold":
                self.gates.setdefault(name, Event()).wait()
            elif step in self.errors:
                raise self.errors[step]
            elif step.startswith("-"):
                self.cache.invalidate(step[1:])
            else:
                try:
                    parts.append(self.cache.get(step.lstrip("?")))
                except (OSError, module.CycleError):
                    if not step.startswith("?"):
                        raise
        return " ".join(parts)

    def getter(self, key: str) -> Callable[[], object]:
        return partial(self.cache.get, key)

    def begin(self, key: str) -> Task:
        return start(self.getter(key))

    def gives(self, key: str, value: str) -> None:
        expect(f"get({key!r}) gave", outcome(self.begin(key)), value)

    def invalidate(self, key: str) -> None:
        result = outcome(start(partial(self.cache.invalidate, key)))
        if isinstance(result, Exception):
            raise Wrong(f"invalidate({key!r}) raised {result!r}")

    def release(self, *names: str) -> None:
        for name in names:
            self.gates.setdefault(name, Event()).set()
        scheduler.settle()


def none_is_remembered() -> None:
    calls: list[str] = []
    get = partial(module.Cache(calls.append).get, "a")
    expect("results", together(get, get) + together(get), [None] * 3)
    expect("loads", calls, ["a"])


def slow_load_holds_up_only_its_callers() -> None:
    rig = Rig(a="hold")
    tasks = [rig.begin("a"), rig.begin("a")]
    rig.gives("b", "b1")
    rig.invalidate("b")
    rig.release("a1")
    expect("results", [outcome(task) for task in tasks], ["a1", "a1"])


def failure_is_shared_but_not_remembered() -> None:
    for step in ("fail", "abort"):
        rig = Rig(a1=f"hold {step}")
        tasks = [rig.begin("a") for _ in range(3)]
        rig.release("a1")
        expect("outcomes", [outcome(task) for task in tasks], [rig.errors[step]] * 3)
        rig.gives("a", "a2")


def discarded_load_has_no_effect() -> None:
    for ending in ("", "fail"):
        for order in (["a1", "a2"], ["a2", "a1"]):
            rig = Rig(a1=f"hold b {ending}", a2="hold")
            old = [rig.begin("a"), rig.begin("a")]
            rig.invalidate("a")
            new = [rig.begin("a")]
            expect("loads of a after invalidating it", rig.loads["a"], 2)
            for name in order:
                rig.release(name)
                new.append(rig.begin("a"))
            result = rig.errors.get(ending, "a1 b1")
            expect("earlier calls", [outcome(task) for task in old], [result] * 2)
            expect("later calls", [outcome(task) for task in new], ["a2"] * 3)
            rig.invalidate("b")
            rig.gives("a", "a2")


def invalidation_reaches_exactly_the_dependents() -> None:
    rig = Rig(a="b d", b1="c", e="d")
    rig.gives("b", "b1 c1")
    rig.gives("a", "a1 b1 c1 d1")
    rig.gives("e", "e1 d1")
    rig.invalidate("c")
    rig.gives("a", "a2 b2 d1")
    rig.invalidate("c")
    rig.gives("a", "a2 b2 d1")
    rig.gives("e", "e1 d1")
    rig.invalidate("d")
    rig.gives("a", "a3 b2 d2")


def invalidation_reaches_unfinished_dependents() -> None:
    for joins in (False, True):
        rig = Rig(a="b", b1="c hold", b="c")
        if joins:
            rig.begin("b")
        old = rig.begin("a")
        rig.invalidate("c")
        rig.gives("a", "a2 b2 c2")
        rig.release("b1")
        expect("the earlier call", outcome(old), "a1 b1 c1")
        rig.gives("a", "a2 b2 c2")


def failed_calls_are_dependencies() -> None:
    for key in "bc":
        rig = Rig(a="?b", b1="c fail", d="b")
        rig.gives("a", "a1")
        rig.gives("d", "d1 b2")
        rig.invalidate(key)
        rig.gives("d", "d1 b2" if key == "c" else "d2 b3")
        rig.gives("a", "a2 b2" if key == "c" else "a2 b3")


def loader_may_invalidate() -> None:
    rig = Rig(a1="b -b", a="b")
    rig.gives("a", "a1 b1")
    rig.gives("a", "a2 b2")


def cycles_raise() -> None:
    for plan, keys in [
        ({"a": "a"}, "a"),
        ({"a": "b", "b": "a"}, "ab"),
        ({"a": "b", "b": "c", "c": "d", "d": "e", "e": "a"}, "ace"),
    ]:
        rig = Rig(**plan)
        for result in together(*map(rig.getter, keys)):
            expect(f"outcome with the cycle {plan}", type(result), module.CycleError)


def only_the_closing_call_raises() -> None:
    rig = Rig(a="hold b", b="hold ?a")
    tasks = [rig.begin("a"), rig.begin("b")]
    rig.release("a1")
    rig.release("b1")
    expect("results", [outcome(task) for task in tasks], ["a1 b1", "b1"])


def finished_waits_are_no_cycle() -> None:
    rig = Rig(a="b c", b="hold", c="b", d="b a")
    tasks = [rig.begin(key) for key in "dac"]
    rig.release("b1")
    results = ["d1 b1 a1 b1 c1 b1", "a1 b1 c1 b1", "c1 b1"]
    expect("results", [outcome(task) for task in tasks], results)


def discarded_loads_are_no_cycle() -> None:
    rig = Rig(a1="hold b", b="a")
    old = rig.begin("a")
    rig.invalidate("a")
    rig.release("a1")
    expect("the earlier call", outcome(old), "a1 b1 a2")


def racing_calls_share_loads() -> None:
    rig = Rig(a="b c", b="c")
    results = ["a1 b1 c1 c1", "a1 b1 c1 c1", "b1 c1", "c1"]
    expect("results", together(*map(rig.getter, "aabc")), results)


def racing_calls_are_never_stale() -> None:
    stored = announced = 0

    def load(depth: int) -> object:
        return cache.get(depth - 1) if depth else stored

    def write() -> None:
        nonlocal stored, announced
        for _ in range(3):
            stored += 1
            cache.invalidate(0)
            announced = stored
            cache.get(1)

    def read() -> None:
        for _ in range(3):
            oldest = announced
            if (version := cache.get(2)) < oldest:
                raise Wrong(f"got version {version} after {oldest} replaced it")

    cache = module.Cache(load)
    expect("errors", together(write, read, read) + together(read), [None] * 4)


SCHEDULES = {
    none_is_remembered: 3,
    slow_load_holds_up_only_its_callers: 2,
    failure_is_shared_but_not_remembered: 3,
    discarded_load_has_no_effect: 2,
    invalidation_reaches_exactly_the_dependents: 1,
    invalidation_reaches_unfinished_dependents: 2,
    failed_calls_are_dependencies: 1,
    loader_may_invalidate: 1,
    cycles_raise: 20,
    only_the_closing_call_raises: 3,
    finished_waits_are_no_cycle: 20,
    discarded_loads_are_no_cycle: 1,
    racing_calls_share_loads: 45,
    racing_calls_are_never_stale: 90,
}

for check, count in SCHEDULES.items():
    for seed in range(count):
        scheduler.reset(seed)
        try:
            check()
        except (Wrong, Stuck) as error:
            label = check.__name__.replace("_", " ")
            sys.exit(f"FAIL: {label} (schedule {seed}): {error}")
print("PASS")
