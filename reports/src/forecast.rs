//! `--dry-run`: the grid, and what history says that it will take.

use std::collections::{BTreeMap, HashSet};

use factory_query::Averages;
use factory_records::Trial;
use serde_json::{Value, json};

use crate::{
    Block, Document,
    figures::{self, SIMULATED, dollars, duration, format_trial_model},
};

struct Row {
    first: Trial,
    tasks: HashSet<String>,
    trials: u64,
    seen_before: u64,
    cost_usd: Option<f64>,
    seconds: Option<f64>,
}

pub fn forecast(
    planned: impl Iterator<Item = Trial>,
    history: &Averages,
    at_once: Option<usize>,
) -> Document {
    let mut rows: BTreeMap<_, Row> = BTreeMap::new();
    for trial in planned {
        let (usual, is_own) = history.usual(&trial);
        let row = rows
            .entry((trial.harness.clone(), trial.harness_hash.clone(), format_trial_model(&trial)))
            .or_insert_with(|| Row {
                first: trial.clone(),
                tasks: HashSet::new(),
                trials: 0,
                seen_before: 0,
                cost_usd: Some(0.0),
                seconds: Some(0.0),
            });
        let add = |sum: Option<f64>, more: Option<f64>| Some(sum? + more?);
        (row.trials, row.seen_before) = (row.trials + 1, row.seen_before + u64::from(is_own));
        row.cost_usd =
            add(row.cost_usd, if trial.model.is_some() { usual.cost_usd } else { Some(0.0) });
        row.seconds = add(row.seconds, usual.seconds);
        row.tasks.insert(trial.task);
    }
    let cells = |row: &Row| {
        let counts =
            [row.tasks.len() as u64, row.trials, row.seen_before].map(|count| count.to_string());
        [row.first.harness.clone(), format_trial_model(&row.first)]
            .into_iter()
            .chain(counts)
            .chain([dollars(row.cost_usd, false), duration(row.seconds)])
            .collect()
    };
    let total = |value: fn(&Row) -> Option<f64>| {
        rows.values().filter_map(value).reduce(|sum, more| sum + more)
    };
    let (cost, seconds) = (total(|row| row.cost_usd), total(|row| row.seconds));
    let is_partial = rows.values().any(|row| row.cost_usd.is_none() || row.seconds.is_none());
    let on_the_clock = seconds.zip(at_once).map(|(seconds, at_once)| {
        format!(", or {} at {at_once} at a time", duration(Some(seconds / at_once as f64)))
    });
    let mut blocks = vec![
        Block::table(
            &[
                "Harness",
                "Model",
                "Tasks",
                "Trials",
                "With history",
                "Expected cost",
                "Expected time",
            ],
            rows.values().map(cells),
        ),
        Block::Text(format!(
            "{}. Expected cost {}; time {}{}{}. Nothing was run.",
            figures::counted(rows.values().map(|row| row.trials as usize).sum(), "trial"),
            dollars(cost, is_partial),
            if is_partial && seconds.is_some() { "≥" } else { "" },
            duration(seconds),
            on_the_clock.unwrap_or_default()
        )),
    ];
    blocks.extend(
        rows.values().any(|row| row.first.simulated).then(|| Block::Text(SIMULATED.to_owned())),
    );
    let data = rows.values().map(|row| {
        json!({
            "harness": row.first.harness,
            "provider": row.first.provider,
            "model": row.first.model,
            "reasoning_effort": row.first.reasoning_effort,
            "limits": row.first.limits,
            "simulated": row.first.simulated,
            "tasks": row.tasks.len(),
            "trials": row.trials,
            "trials_with_history": row.seen_before,
            "expected_cost_usd": row.cost_usd,
            "expected_seconds": row.seconds,
        })
    });
    Document::new(blocks, data.collect::<Value>())
}
