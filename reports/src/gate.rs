//! The gate's result: for a terminal, a pull request, and JUnit.

use std::collections::BTreeSet;

use anyhow::Result;
use factory_query::{Gate, GateRow, Tally};
use factory_stats::{Check, Metric, Standing};
use factory_store::Baseline;
use serde::Serialize;
use serde_json::json;

use crate::{
    Block, Document,
    document::rows_of,
    figures::{self, SIMULATED, change, counted, dollars, listed, percent, seconds},
    integrity::describe_integrity,
    scores::{model, partial_costs},
    site::render,
};

const TOGETHER: &str = "all rows together";
/// A baseline of fewer runs is often lucky or unlucky.
const MIN_STEADY_RUNS: usize = 3;

/// One metric of one row.
#[derive(Serialize)]
struct Case {
    harness: String,
    model: String,
    metric: Metric,
    standing: Standing,
    baseline: Option<f64>,
    run: Option<f64>,
    change: Option<f64>,
    change_low: Option<f64>,
    change_high: Option<f64>,
    detectable_drop: Option<f64>,
    tasks: Option<usize>,
    measured: u64,
    planned: u64,
    simulated: bool,
    message: String,
}

fn message(check: &Check) -> String {
    let Some(levels) = check.levels else { return "no task has it on both sides".to_owned() };
    let [before, now] = levels.map(Some).map(|level| match check.metric {
        Metric::Score | Metric::CacheShare => percent(level),
        Metric::Cost => dollars(level, false),
        Metric::Time => seconds(level),
    });
    let runaways = check.runaway_counts.map(|[before, now]| {
        format!("; runaway trials on {}, against {before} in the baseline", counted(now, "task"))
    });
    format!("{before} to {now}, {}{}", shift(check), runaways.unwrap_or_default())
}

fn shift(check: &Check) -> String {
    change(
        check.change,
        if matches!(check.metric, Metric::Cost | Metric::Time) { "%" } else { " points" },
    )
}

fn names(row: &GateRow, gate: &Gate) -> [String; 2] {
    let [name, hash] =
        ["harness", "harness_hash"].map(|column| row.key.get(column).unwrap_or_default());
    let has_variants = gate.rows.iter().any(|other| {
        other.key.get("harness") == Some(name) && other.key.get("harness_hash") != Some(hash)
    });
    [
        if has_variants { format!("{name}@{hash:.6}") } else { name.to_owned() },
        model(&row.key, row.totals[1].simulated),
    ]
}

/// Why too little was measured to say.
fn shortfall([base, run]: &[Tally; 2], row: Option<&GateRow>, check: Option<&Check>) -> String {
    let start = match check {
        Some(check) if check.is_withheld => {
            "it looks worse, but missing or selected trials could overturn that: "
        }
        Some(check) if check.could_hide_regression => {
            "missing or rerun trials could hide a regression: "
        }
        _ => "",
    };
    let tasks = row.filter(|_| check.is_some()).map(|row| {
        let absent = (row.absent_task_count > 0)
            .then(|| format!(", {} of the baseline's not run", row.absent_task_count));
        format!(", {} of {} tasks paired{}", row.tasks[0], row.tasks[1], absent.unwrap_or_default())
    });
    format!(
        "{start}{}/{} measured, the baseline {}/{}{}",
        run.measured,
        run.planned,
        base.measured,
        base.planned,
        tasks.unwrap_or_default()
    )
}

fn cases(gate: &Gate) -> Vec<Case> {
    let case = |[harness, model]: [String; 2],
                row: Option<&GateRow>,
                check: Result<&Check, (Standing, &str)>| {
        let totals = row.map_or_else(
            || [0, 1].map(|side| gate.rows.iter().map(|row| &row.totals[side]).sum()),
            |row| row.totals,
        );
        let (total, standing) =
            (totals[1], check.map_or_else(|(standing, _)| standing, |check| check.standing));
        let (found, levels) =
            (check.ok().and_then(|check| check.change), check.ok().and_then(|check| check.levels));
        Case {
            harness,
            model,
            metric: check.map_or(Metric::Score, |check| check.metric),
            standing,
            baseline: levels.map(|levels| levels[0]),
            run: levels.map(|levels| levels[1]),
            change: found.map(|found| found.estimate),
            change_low: found.and_then(|found| Some(found.interval?.low)),
            change_high: found.and_then(|found| Some(found.interval?.high)),
            detectable_drop: check.ok().and_then(|check| check.detectable),
            tasks: row.map(|row| row.tasks[0]),
            measured: total.measured,
            planned: total.planned,
            simulated: total.simulated,
            message: match standing {
                Standing::Unmeasured => shortfall(&totals, row, check.ok()),
                _ => check.map_or_else(|(_, reason)| reason.to_owned(), message),
            },
        }
    };
    let mut cases: Vec<Case> = gate
        .together
        .iter()
        .map(|check| case([TOGETHER.to_owned(), String::new()], None, Ok(check)))
        .collect();
    for row in &gate.rows {
        match &row.checks {
            Ok(checks) => cases
                .extend(checks.iter().map(|check| case(names(row, gate), Some(row), Ok(check)))),
            Err(reason) => cases.push(case(names(row, gate), Some(row), Err(*reason))),
        }
    }
    cases
}

pub fn gate(gate: &Gate) -> Document {
    let (standing, cases) = (gate.standing(), cases(gate));
    let headline = match standing {
        Standing::Regressed => "failed",
        Standing::Unmeasured => "undecided, as too much went unmeasured",
        Standing::Passed => "passed",
        Standing::Skipped => "nothing was compared",
    };
    let mut blocks = vec![Block::Heading(format!("Gate on {}: {headline}", gate.selector))];
    let problems = cases.iter().filter(|case| case.standing > Standing::Passed).map(|case| {
        let who = format!("{} {}", case.harness, case.model).trim_end().to_owned();
        vec![
            who,
            case.metric.to_string().replace('_', " "),
            case.standing.to_string(),
            case.message.clone(),
        ]
    });
    blocks.extend(
        (standing > Standing::Passed)
            .then(|| Block::table(&["Row", "Metric", "Standing", "Baseline to run"], problems)),
    );

    let cell = |check: &Check| match check.standing {
        Standing::Skipped => "-".to_owned(),
        Standing::Regressed => format!("{} REGRESSED", shift(check)),
        _ => shift(check),
    };
    let least = |check: &Check| {
        check.detectable.map_or("-".to_owned(), |least| format!("{:.0} points", least * 100.0))
    };
    let rows = gate.rows.iter().map(|row| {
        let mut cells = [
            names(row, gate).to_vec(),
            vec![
                format!("{}/{}", row.totals[1].measured, row.totals[1].planned),
                row.tasks[0].to_string(),
            ],
        ]
        .concat();
        match &row.checks {
            Ok([score, others @ ..]) => {
                cells.extend([cell(score), least(score)].into_iter().chain(others.iter().map(cell)))
            }
            Err((_, reason)) => cells.push(reason.to_string()),
        }
        cells
    });
    let together = gate.together.iter().map(|check| {
        vec![
            TOGETHER.to_owned(),
            String::new(),
            String::new(),
            String::new(),
            cell(check),
            least(check),
        ]
    });
    let headers = [
        "Harness",
        "Model",
        "Measured",
        "Tasks",
        "Score",
        "Detectable",
        "Cost",
        "Time",
        "Cache share",
    ];
    let filled = |mut cells: Vec<String>| {
        cells.resize(headers.len(), String::new());
        cells
    };
    blocks.push(Block::table(&headers, together.chain(rows).map(filled)));
    let [drift, cost, time, cache] = [
        gate.tolerance.score_drift,
        gate.tolerance.cost,
        gate.tolerance.time,
        gate.tolerance.cache_share,
    ]
    .map(|share| (share * 1e4).round() / 100.0);
    let [flagged, tampered] = describe_integrity(gate.rows.iter().map(|row| &row.totals[1]));
    blocks.push(Block::notes([
        flagged,
        tampered,
        (standing == Standing::Unmeasured, "To decide it, finish the run with --resume. Exclude a broken task with `factory tasks exclude`. To gate some tasks only, name them with task= in the selector.".to_owned()),
        (!gate.baseline_runs.is_empty(), format!("Baseline: {}.", listed(&gate.baseline_runs))),
        (true, "Intervals are widened so that the whole grid raises a false alarm on at most 5% of runs.".to_owned()),
        (true, format!("Cost may rise {cost}%, time {time}%, and cache share may fall {cache} points. Score may drift by {drift} points between runs.")),
        (!gate.changed_tasks.is_empty(), format!("Left out, as they have changed since the baseline: {}.", listed(&gate.changed_tasks))),
        (!gate.absent.is_empty(), format!("Not in this run, though they have a baseline: {}.", listed(&gate.absent))),
        partial_costs(gate.rows.iter().flat_map(|row| &row.totals)),
        (gate.rows.iter().any(|row| row.totals[1].simulated), SIMULATED.to_owned()),
    ]));
    let data = json!({"standing": standing, "selector": gate.selector, "baseline_runs": gate.baseline_runs, "absent": gate.absent, "checks": cases});
    Document { csv: Some(rows_of(&data["checks"])), blocks, data }
}

pub fn junit(gate: &Gate) -> Result<String> {
    render("junit.xml", json!({"selector": gate.selector, "cases": cases(gate)}))
}

/// Returns the selected and the pooled runs of `baseline`.
fn list_runs(baseline: &Baseline) -> BTreeSet<&String> {
    baseline.runs.iter().chain(baseline.pooled_runs.keys()).collect()
}

pub fn accepted(baselines: &[Baseline]) -> Document {
    let row = |baseline: &Baseline| {
        let [harness, provider, model, effort, limits] =
            [0, 1, 2, 3, 4].map(|index| baseline.player[index].as_deref());
        let model = figures::append_limits(figures::model(provider, model, effort), limits);
        json!({"harness": harness, "model": model, "runs": list_runs(baseline)})
    };
    let rows: Vec<_> = baselines.iter().map(row).collect();
    let cells = rows.iter().zip(baselines).map(|(row, baseline)| {
        let sum_count = |selected: u64, index: usize| {
            selected + baseline.pooled_runs.values().map(|counts| counts[index]).sum::<u64>()
        };
        let name = |key: &str| row[key].as_str().unwrap_or_default().to_owned();
        vec![
            name("harness"),
            name("model"),
            listed(list_runs(baseline)),
            sum_count(baseline.passed, 0).to_string(),
            format!("{}/{}", sum_count(baseline.measured, 1), sum_count(baseline.planned, 2)),
        ]
    });
    let table =
        Block::table(&["Harness", "Model", "Its baseline is now", "Passed", "Measured"], cells);
    let pooled_runs: BTreeSet<&String> =
        baselines.iter().flat_map(|baseline| baseline.pooled_runs.keys()).collect();
    let notes = Block::notes([
        (
            !pooled_runs.is_empty(),
            format!(
                "Pooled, as they ran the same harness version and tasks with like results: {}. --no-pool leaves them out.",
                listed(&pooled_runs)
            ),
        ),
        (
            baselines.iter().any(|baseline| list_runs(baseline).len() < MIN_STEADY_RUNS),
            format!(
                "A baseline of fewer than {MIN_STEADY_RUNS} runs misses more regressions and, if it was lucky, raises more false alarms. Accept again once this harness version has more runs."
            ),
        ),
    ]);
    Document::new(vec![table, notes], rows.clone())
}
