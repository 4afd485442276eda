"""Missions on real repositories, with a scripted model: speed, kills and memory."""

import json
import os
import random
import re
import subprocess
import time
from collections import Counter
from pathlib import Path

from lab import Json, Lab, chat_reply, events, measure, serve

RUN = ["mission", "run", "--sandbox", "local", "-m", "openai/scripted"]
latency = 0.0
plan: Json = {}
handoffs: Counter[str] = Counter()


def module(name: str, factor: int) -> str:
    return f"def scale(number: int) -> int:\n    return number * {factor}  # {name}\n"


def check(name: str) -> str:
    return f"python3 -B -c 'import {name}; assert {name}.scale(1) == {name[1:]}' && echo held"


def answer(_: str, request: Json) -> bytes:
    """A worker looks, writes, checks and hands off. The first draft of `f6` is wrong."""
    time.sleep(latency)
    prompt = request["messages"][1]["content"]
    seen = [one["content"] for one in request["messages"] if one["role"] == "tool"]
    final: Json = plan
    if found := re.search(r'<feature id="(.*)">\n(Write|Fix) (\w+)', prompt):
        feature, _, name = found.groups()
        text = module(name, int(name[1:]) + (feature == "f6"))
        turns: list[tuple[str, Json]] = [
            ("shell", {"command": "ls | head"}),
            ("write", {"path": f"{name}.py", "content": text}),
            ("shell", {"command": f"cat {name}.py"}),
        ]
        if len(seen) < len(turns):
            return chat_reply([turns[len(seen)]])
        handoffs[feature] += 1
        final = {"summary": f"Wrote {name}.", "built": [f"{name}.py"], "issues": []}
    elif "Role: reviewer" in prompt:
        final = {"findings": []}
    elif "Role: tester" in prompt:
        names = re.findall(r"^- (f\d+): ", prompt, re.MULTILINE)
        if not seen:
            return chat_reply([("shell", {"command": check(name)}) for name in names])
        results = [
            {"assertion": name, "passed": text.startswith("held"), "evidence": text}
            for name, text in zip(names, seen, strict=True)
        ]
        final = {"results": results}
    return events(
        {
            "choices": [
                {"delta": {"content": json.dumps(final)}, "finish_reason": "stop"}
            ]
        }
    )


def git(lab: Lab, line: str) -> str:
    return subprocess.check_output(["git", *line.split()], cwd=lab.folder, text=True)


def planned(features: int, milestones: int) -> Lab:
    """Each feature depends on one of the milestone before."""
    lab, size = Lab(), features // milestones
    plan["outline"], plan["skills"] = "One module each.", {"python": "Keep it short."}
    plan["features"] = [
        {
            "id": f"f{at}",
            "description": f"Write f{at}",
            "skill": "python",
            "milestone": f"m{at // size + 1}",
            "dependencies": [f"f{at - size}"] * (at >= size),
            "fulfils": [f"f{at}"],
        }
        for at in range(features)
    ]
    plan["contract"] = [
        {
            "id": f"f{at}",
            "behaviour": "It scales.",
            "tool": "python3",
            "evidence": "held",
        }
        for at in range(features)
    ]
    git(lab, "init --quiet")
    git(
        lab,
        "-c user.name=Bench -c user.email=bench@localhost commit --quiet --allow-empty -m Begin",
    )
    lab.json("mission", "plan", *RUN[2:], "--name", "m", "Build it")
    handoffs.clear()
    return lab


def is_whole(lab: Lab, features: int) -> None:
    status = lab.json("mission", "status")
    assert status["state"] == "finished" and len(status["features"]) == features + 1
    assert git(lab, "show mission/m:f6.py") == module("f6", 6)
    merged = re.findall(r"Feature: (.*)", git(lab, "log mission/m"))
    assert sorted(merged) == sorted(feature["id"] for feature in status["features"])
    assert len(git(lab, "worktree list").splitlines()) == 1
    git(lab, "fsck --no-dangling")


def speed() -> None:
    global latency
    times = []
    for workers in ("1", "4"):
        lab, latency = planned(12, 3), 2.0
        times.append(measure([lab.binary, *RUN, "-n", workers], lab.folder)[0])
        is_whole(lab, 12)
    print(
        f"12 features, 3 milestones, a defect caught and fixed, 2 s a request: {times[0]:.1f} s with one worker, "
        f"{times[1]:.1f} s with four ({times[0] / times[1]:.2f}x)"
    )


def start(lab: Lab) -> subprocess.Popen[bytes]:
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        [lab.binary, *RUN], cwd=lab.folder, stdout=quiet, stderr=quiet
    )


def kills(seed: int) -> tuple[int, int]:
    """Gives the kills, and the handoffs that were sent to a process which died before it read them."""
    global latency
    lab, luck, latency, killed = planned(60, 3), random.Random(seed), 0.03, 0
    finished: dict[str, int] = {}
    while killed < 10:
        running = start(lab)
        time.sleep(luck.uniform(0.05, 0.6))
        assert running.poll() is None, f"it ended by itself, with {running.returncode}"
        running.kill()
        running.wait()
        killed += 1
        time.sleep(2 * latency)
        for line in (
            (lab.folder / ".factory/missions/m/log.jsonl").read_text().splitlines()
        ):
            if '"handed_off"' in line:
                feature = json.loads(line)["feature"]
                finished.setdefault(feature, handoffs[feature])
    lab.json(*RUN)
    is_whole(lab, 60)
    assert finished and all(handoffs[name] == count for name, count in finished.items())
    return killed, handoffs.total() - 61


def memory(features: int) -> None:
    global latency
    lab, latency, samples = planned(features, features // 50), 0.0, []
    began, running = time.monotonic(), start(lab)
    while running.poll() is None:
        status = Path(f"/proc/{running.pid}/status").read_text()
        samples += [int(kb) / 1000 for kb in re.findall(r"RssAnon:\s*(\d+)", status)]
        time.sleep(0.05)
    took = time.monotonic() - began
    is_whole(lab, features)
    size = len(samples) // 4
    quarters = [sorted(samples[at * size :][:size])[size // 2] for at in range(4)]
    status_time = measure([lab.binary, "mission", "status"], lab.folder)[0]
    print(
        f"{features} features in {took:.0f} s. Median MB in each quarter: {', '.join(f'{mb:.0f}' for mb in quarters)}; "
        f"peak {max(samples):.0f}. `status` takes {status_time * 1000:.0f} ms"
    )


os.environ["OPENAI_BASE_URL"] = serve(answer)
memory(50)
memory(500)
killed, unread = map(sum, zip(*map(kills, range(5)), strict=True))
print(
    f"{killed} kills in 5 missions of 60 features: none that was handed off was lost or done again; {unread} handoffs were still in flight"
)
speed()
