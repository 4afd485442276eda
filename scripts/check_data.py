"""Imports public results, and holds the binary to figures that were worked out from them independently."""

import json
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lab import Lab, public_data

# Passed, failed and without a verdict, by the source's own reward.
SUBMISSIONS = {
    ("factory-droid", "claude-opus-4-1"): [235, 156, 9],
    ("factory-droid", "gpt-5"): [210, 174, 16],
    ("factory-droid", "claude-sonnet-4"): [202, 187, 11],
    ("chaterm", "claude-sonnet-4"): [197, 159, 44],
    ("openhands", "claude-sonnet-4"): [165, 218, 17],
    ("mini-swe-agent", "claude-sonnet-4"): [51, 199, 150],
}
KIRA = "source like '%/kira-28-runs/%'"
KIMI = "source like '%/claude-code-kimi/%'"
FIRST_UNCHANGED, SUSPECT = "2026-04-01__18-40-08", "2026-04-01__17-23-11"


def expect(what: str, found: object, wanted: object) -> None:
    assert found == wanted, f"{what}: {found}, not {wanted}"
    print(f"{what}: {found}")


def row(lab: Lab, columns: str, where: str) -> list[Any]:
    return list(
        lab.json("sql", f"select {columns} from trials where {where}")[0].values()
    )


def verdicts(lab: Lab, where: str) -> list[int]:
    return [
        row(lab, "count(*)", f"{where} and reward {test}")[0]
        for test in (">= 1", "< 1", "is null")
    ]


def check_counts(lab: Lab) -> None:
    for (harness, model), wanted in SUBMISSIONS.items():
        where = f"harness = '{harness}' and model = '{model}'"
        expect(f"{harness} on {model}", verdicts(lab, where), wanted)
        [report] = lab.json("report", f"harness={harness},model={model}")
        assert report["strict_rate"] == wanted[0] / 400
    expect("kira", verdicts(lab, KIRA), [91, 415, 54])
    cost, steps = row(lab, "sum(reported_cost_usd) as cost, sum(steps) as steps", KIRA)
    expect("kira's reported cost and steps", (round(cost, 2), steps), (1713.75, 39007))
    expect(
        "kira, wrecked",
        row(lab, "count(*)", f"{KIRA} and outcome = 'failed' and cause = 'wrecked'"),
        [7],
    )
    expect("kimi", verdicts(lab, KIMI), [4, 84, 1])
    expect(
        "kimi, no test ran",
        row(lab, "count(*)", f"{KIMI} and reward = 0 and outcome = 'unmeasured'"),
        [29],
    )
    expect("rows for two variants", len(lab.json("report", "ab-two-variants")), 2)


def check_comparisons(lab: Lab) -> None:
    droid = "harness=factory-droid,model="
    for a, b, wanted in [
        ("harness=openhands", f"{droid}claude-sonnet-4", [9.25, 1.73, 2.0, 16.5]),
        (f"{droid}claude-sonnet-4", f"{droid}gpt-5", [2.0, 1.91, -4.51, 8.51]),
    ]:
        found = lab.json("compare", a, b, "--strict")
        names = [
            "difference",
            "standard_error",
            "across_tasks_low",
            "across_tasks_high",
        ]
        expect(
            f"{b} minus {a}", [round(found[name] * 100, 2) for name in names], wanted
        )

    runs = [
        one["run"]
        for one in lab.json(
            "sql", f"select distinct run from trials where {KIRA} order by run"
        )
    ]

    def against(earlier: list[str], run: str, *options: str) -> Any:
        return lab.json(
            "compare", f"run={{{','.join(earlier)}}}", run, *options, allowed=(0, 3)
        )

    at = runs.index(SUSPECT)
    found = against(runs[at - 2 : at], SUSPECT, "--strict")
    expect(
        "the suspect run",
        (found["verdict"], round(found["p_worse"], 3)),
        ("inconclusive", 0.066),
    )
    same = runs[runs.index(FIRST_UNCHANGED) :]
    judged = [
        against(same[:at], same[at], *options)["verdict"]
        for at in range(1, len(same))
        for options in ([], ["--strict"])
    ]
    expect(
        "unchanged runs, and those called worse",
        (len(same), judged.count("worse")),
        (14, 0),
    )
    gates = [
        lab.json(
            "gate",
            same[at],
            "--baseline",
            f"run={{{','.join(same[:at])}}}",
            allowed=(0, 1, 3),
        )
        for at in range(1, len(same))
    ]
    expect(
        "those that fail the gate",
        [one["selector"] for one in gates if one["standing"] == "regressed"],
        [],
    )


def check_round_trip(lab: Lab) -> None:
    for run in lab.json("runs", "list"):
        lab.json("export", run["run"], "--out", "exported")
    expect("exported and imported in place", lab.json("import", "exported")["new"], 0)
    lab.json("import", "exported", "--store", "copy")
    totals = "count(*) as n, sum(length(text)) as t, sum(input_tokens) as i, sum(output_tokens) as o"
    for arguments in [
        ("report", "--by", "run,harness,model"),
        ("sql", "select * exclude (source) from trials order by trial_id"),
        (
            "sql",
            f"select trial_id, role, {totals} from steps group by 1, 2 order by 1, 2",
        ),
        (
            "sql",
            "select trial_id, count(*) as n, count(result_step) as r, sum(exit_code) from tool_calls group by 1 order by 1",
        ),
        ("sql", "select * from tests order by trial_id, test, status, message"),
    ]:
        ours, theirs = lab.json(*arguments), lab.json(*arguments, "--store", "copy")
        differing = [
            pair for pair in zip(ours, theirs, strict=False) if pair[0] != pair[1]
        ]
        assert ours == theirs, f"{arguments}: {differing[:1]}"
    print("export then import changes no number")


def group_by_task(rows: list[Any], value: Callable[[Any], Any]) -> list[list[Any]]:
    """Returns `value` of each row, for each task and agent configuration with at least 3 rows."""
    groups: dict[tuple[str, ...], list[Any]] = {}
    for one in rows:
        key = (one["harness"], one["model"], one["task"])
        groups.setdefault(key, []).append(value(one))
    return [values for _, values in sorted(groups.items()) if len(values) >= 3]


def build_calibration_input(lab: Lab) -> dict[str, Any]:
    """Returns the real pass rates, costs and times that the `calibrate` example reads."""

    def select_measured(where: str) -> list[Any]:
        columns = "harness, model, task, outcome, cost_usd, agent_seconds"
        query = (
            f"select {columns} from trials where outcome <> 'unmeasured' and {where}"
        )
        return list(lab.json("sql", f"{query} order by trial_id"))

    def select_costs(where: str) -> list[list[float]]:
        rows = select_measured(f"cost_usd > 0 and {where}")
        return group_by_task(rows, lambda one: one["cost_usd"])

    rates = [
        [
            one["strict_rate"]
            for one in lab.json(
                "report", f"harness={harness},model={model}", "--by", "task"
            )
        ]
        for harness, model in SUBMISSIONS
    ]
    timed = select_measured("agent_seconds > 0 and source_format = 'terminal-bench'")
    return {
        "rates": rates,
        "costs": [
            ["kira", select_costs(KIRA)],
            ["chaterm", select_costs("harness = 'chaterm'")],
        ],
        "lengths": group_by_task(
            timed, lambda one: [one["outcome"] == "passed", one["agent_seconds"]]
        ),
    }


def calibrate(lab: Lab) -> None:
    program = Path(lab.binary).parent / "examples/calibrate"
    text = json.dumps(build_calibration_input(lab))
    subprocess.run([program], input=text, text=True, check=True)


def main() -> None:
    lab = Lab()
    public_data(lab, "leaderboard", "jobs", "native")
    expect("skipped", lab.json("import", "data")["skipped"], [])
    again = lab.json("import", "data")
    expect("new or updated by a second import", again["new"] + again["updated"], 0)
    check_counts(lab)
    check_comparisons(lab)
    check_round_trip(lab)
    calibrate(lab)


if __name__ == "__main__":
    main()
