"""Runs experiments in real containers, on a scripted model into which known effects and faults are planted."""

import json
import math
import random
import re
from typing import Any

from lab import Json, Lab, events, serve

TASKS = 12
# What the advice does to each family's tokens.
PRICES = {"thrifty": 0.8, "steady": 1.08, "lavish": 1.3}
ADVICE = "Work in small steps."
NUDGE = "guards.stop_nudges = 1"
FIRST_COMMANDS = {
    "plain": "echo 7 > token; cat token",
    # A rebuilt sandbox holds another token than the one that the model saw, and looks the same.
    "damaged": "echo 1$RANDOM$RANDOM > token; cat token",
    "flaky": "echo 7 > token; cat token; [ $((RANDOM % 2)) = 0 ] && echo heads || echo tails",
}


def decide(request: Json, first: str) -> Json:
    """It stops to ask 40% of the time. Once it goes on, it gets two tasks in three right 80% of the time, and the others always."""
    messages, text = request["messages"], json.dumps(request["messages"])
    results = [one["content"] for one in messages if one["role"] == "tool"]
    if len(results) == 2:
        return {"content": "Done."}
    if results and "Shall I?" not in text and random.random() < 0.4:
        return {"content": "Shall I?"}
    is_right = re.search(r"called t\d*[147]\.", text) or random.random() < 0.8
    command = (
        f"echo {results[0].split()[0] if is_right else 0} > answer"
        if results
        else first
    )
    call = {"name": "shell", "arguments": json.dumps({"command": command})}
    return {"tool_calls": [{"index": 0, "id": f"c{len(results)}", "function": call}]}


def lab_for(kind: str, models: list[str]) -> Lab:
    def answer(_: str, request: Json) -> bytes:
        factor = PRICES.get(request["model"], 1) if ADVICE in json.dumps(request) else 1
        usage = {
            "prompt_tokens": round(1000 * factor * math.exp(random.gauss(0, 0.3))),
            "completion_tokens": 1,
        }
        delta = decide(request, FIRST_COMMANDS[kind])
        return events(
            {"choices": [{"delta": delta, "finish_reason": "stop"}], "usage": usage}
        )

    lab = Lab()
    for number in range(TASKS):
        lab.task(f"t{number}", "workdir = '/app'\nallow_internet = false")
        grade = "if cmp -s token answer; then echo 1; else echo 0; fi > /logs/verifier/reward.txt"
        lab.write(f"tasks/t{number}/tests/test.sh", f"#!/bin/sh\n{grade}\n")
    listed = "".join(
        f"[models.'p/{model}']\nfamily = '{model}'\nprice = {{ input = 1, output = 1 }}\n"
        for model in models
    )
    lab.write(
        "factory.toml",
        f"[providers.p]\nbase_url = '{serve(answer)}'\nsimulated = true\n{listed}",
    )
    lab.write("harnesses/mine/harness.toml", "")
    lab.write("harnesses/mine/system.j2", "")
    lab.json(
        "run",
        "-p",
        "tasks",
        "-a",
        "mine",
        "-k",
        "2",
        *(f"--model=p/{model}" for model in models),
    )
    return lab


def experiment(lab: Lab, title: str, file: str, line: str, options: str) -> Any:
    lab.write("change.diff", f"--- a/{file}\n+++ b/{file}\n@@ -0,0 +1 @@\n+{line}\n")
    proposal = lab.json("propose", "--diff", "change.diff", "--hypothesis", title)[
        "proposal"
    ]
    found = lab.json("experiment", proposal, *options.split())
    facts = found["experiment"]
    print(
        f"{title}: {found['recommendation']}; {facts['trials']} trials, ${facts['spend_usd']:.3f}"
    )
    for row in (
        row for row in found["comparisons"] if row["kind"] in ("family", "held_out")
    ):
        changes = [
            f"{name} {shown(*(row[f'{name}_{part}'] for part in ('difference', 'low', 'high')))}"
            for name in ("score", "cost")
        ]
        print(
            f"  {row['name']}: {row['pairs']} pairs, {row['doubtful']} in doubt, {', '.join(changes)}, {row['verdict']}"
        )
    if (rebuilt := facts["rebuilding"])["pairs"]:
        print(
            f"  followers less leaders, in {rebuilt['pairs']} pairs: {shown(rebuilt['difference'], rebuilt['low'], rebuilt['high'])}"
        )
    return found


def shown(difference: float, low: float, high: float) -> str:
    return f"{difference * 100:+.1f} ({low * 100:+.0f} to {high * 100:+.0f})"


def main() -> None:
    random.seed(1)
    lab = lab_for("plain", ["m"])
    truth = 0.4 * (0.8 * 8 + 4) / TASKS
    print(f"The nudge is worth {truth * 100:.1f} points.")
    for forks in ("auto", "never"):
        row = experiment(
            lab,
            f"forks {forks}",
            "harness.toml",
            NUDGE,
            f"--effect 15 -k 30 --forks {forks}",
        )["comparisons"][0]
        assert row["score_low"] <= truth <= row["score_high"]
    same = ("harness.toml", "# No change.")
    found = experiment(
        lab, "an arm against itself", *same, "--effect 10 -k 20 --forks forced"
    )
    assert found["experiment"]["rebuilding"]["verdict"] != "worse"

    lab = lab_for("damaged", ["m"])
    found = experiment(lab, "planted damage", *same, "--forks forced -k 20")
    assert found["experiment"]["rebuilding"]["verdict"] == "worse"
    found = experiment(lab, "the same tasks, by default", "harness.toml", NUDGE, "-k 1")
    print(f"  {found['experiment']['forked_pairs']} of 12 pairs forked")

    lab = lab_for("flaky", ["m"])
    found = experiment(
        lab, "half the rebuilds fail", *same, "--forks forced --effect 15"
    )
    assert found["comparisons"][0]["verdict"] not in ("better", "worse")

    lab = lab_for("plain", list(PRICES))
    found = experiment(
        lab,
        "cost, on three families",
        "system.j2",
        ADVICE,
        "--metric cost --effect 15 --score-margin 15 -k 40",
    )
    assert found["recommendation"] == "ship for thrifty"


if __name__ == "__main__":
    main()
