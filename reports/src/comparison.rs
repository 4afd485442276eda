//! B against A.

use std::collections::BTreeSet;

use factory_query::{Amounts, Comparison, Outcome, Tally};
use factory_stats::{Bias, Count, Interval, Verdict};
use serde_json::{Value, json};

use crate::{
    Block, Document,
    document::rows_of,
    figures::{
        SIMULATED, change, counted, dollars, exact_percent, listed, p_value, points, seconds,
    },
    integrity::describe_integrity,
    scores::{left_out, partial_costs},
};

const MOST_FLIPS_SHOWN: usize = 20;
const AMOUNTS: [(&str, &str); 2] = [("cost_usd", "Cost"), ("agent_seconds", "Time")];
const SETS: [(&str, &str); 2] = [("", "all paired tasks"), ("equal_work_", "equal work")];

pub fn comparison(found: &Comparison) -> Document {
    let mut blocks =
        vec![Block::Heading(headline(found)), sides(found), difference(&found.overall)];
    if !found.by_model.is_empty() {
        let row = |outcome: &Outcome| {
            let (judgement, [a, b]) = (&outcome.judgement, rates(outcome));
            let suite = judgement.on_suite;
            let (gap, interval) = (
                points(suite.map(|found| found.estimate)),
                between(suite.map(|found| found.interval)),
            );
            vec![
                outcome.model.clone().unwrap_or_default(),
                outcome.tasks.to_string(),
                a,
                b,
                gap,
                interval,
                judgement.verdict.to_string(),
            ]
        };
        blocks.push(Block::Heading("By model, corrected for their number".to_owned()));
        blocks.push(Block::table(
            &["Model", "Tasks", "A", "B", "B - A", "On this suite", "Verdict"],
            found.by_model.iter().map(row),
        ));
    }
    blocks.extend(amounts(&found.overall));
    let flipped = found.flipped();
    if !flipped.is_empty() {
        let shown = |count: Count| format!("{}/{}", count.passed, count.measured);
        let rows = flipped.iter().take(MOST_FLIPS_SHOWN).map(|(pair, cell)| {
            let task = pair
                .model
                .as_ref()
                .map_or(pair.task.clone(), |model| format!("{} on {model}", pair.task));
            vec![
                task,
                shown(cell.counts[0]),
                shown(cell.counts[1]),
                if cell.gap() > Some(0.0) { "gained" } else { "lost" }.to_owned(),
            ]
        });
        let gained = flipped.iter().filter(|(_, cell)| cell.gap() > Some(0.0)).count();
        let cut = if flipped.len() > MOST_FLIPS_SHOWN {
            format!(" (the largest {MOST_FLIPS_SHOWN})")
        } else {
            String::new()
        };
        blocks.push(Block::Heading(format!(
            "Flipped: {gained} gained, {} lost{cut}",
            flipped.len() - gained
        )));
        blocks.push(Block::table(&["Task", "A", "B", "In B"], rows));
    }
    blocks.push(notes(found));
    blocks.extend(left_out(&found.exclusions));

    let rows: Vec<Value> = [&found.overall].into_iter().chain(&found.by_model).map(data).collect();
    let mut whole = rows[0].clone();
    let flip = |(pair, cell): &(&factory_query::Pair, factory_stats::Cell)| json!({"task": pair.task, "model": pair.model, "a": cell.counts[0], "b": cell.counts[1]});
    for (name, value) in [
        ("a", json!(found.selectors[0])),
        ("b", json!(found.selectors[1])),
        ("strict", json!(found.terms.strict)),
        ("margin", json!(found.terms.margin)),
        ("by_model", json!(rows[1..])),
        ("flipped", flipped.iter().map(flip).collect()),
        ("tasks_only_in_a", json!(found.paired.unshared[0])),
        ("tasks_only_in_b", json!(found.paired.unshared[1])),
        ("changed_tasks", json!(found.paired.changed)),
        ("unshared_models", json!(found.unshared_models)),
    ] {
        whole[name] = value;
    }
    Document { csv: Some(rows_of(&rows.into())), blocks, data: whole }
}

fn headline(found: &Comparison) -> String {
    let judgement = &found.overall.judgement;
    let why = match (judgement.verdict, judgement.withheld) {
        (_, Some((verdict, Bias::MissingTrials))) => {
            format!("B looks {verdict}, but unmeasured trials could overturn that")
        }
        (_, Some((verdict, Bias::SelectedTrials))) => {
            format!(
                "B looks {verdict}, but trials that were chosen by their outcomes could explain that"
            )
        }
        (Verdict::Better, _) => "B passes more than A".to_owned(),
        (Verdict::Worse, _) => "B passes less than A".to_owned(),
        (Verdict::Equivalent, _) => {
            format!("B is within {} points of A", found.terms.margin * 100.0)
        }
        (Verdict::Inconclusive, _) => "this much data does not tell B from A".to_owned(),
    };
    let is_partial = judgement.verdict != Verdict::Inconclusive
        && found.paired.unshared.iter().any(|tasks| !tasks.is_empty());
    let scope = is_partial
        .then(|| format!(", on the {} that both ran", counted(found.overall.tasks, "task")));
    format!("Verdict: {} ({why}{})", judgement.verdict, scope.unwrap_or_default())
}

fn rates(outcome: &Outcome) -> [String; 2] {
    [0, 1].map(|side| exact_percent(outcome.rates.map(|rates| rates[side])))
}

fn sides(found: &Comparison) -> Block {
    let (rates, tasks) = (rates(&found.overall), found.overall.tasks);
    let row = |side: usize| {
        let Tally { passed, measured, planned, .. } = found.overall.totals[side];
        vec![
            ["A", "B"][side].to_owned(),
            found.selectors[side].clone(),
            rates[side].clone(),
            passed.to_string(),
            format!("{measured}/{planned}"),
            tasks.to_string(),
        ]
    };
    Block::table(
        &["Side", "Trials", "Mean over tasks", "Passed", "Measured", "Tasks"],
        [0, 1].map(row),
    )
}

fn between(interval: Option<Interval>) -> String {
    interval.map_or("-".to_owned(), |Interval { low, high }| {
        format!("{} to {}", points(Some(low)), points(Some(high)))
    })
}

fn difference(Outcome { judgement, .. }: &Outcome) -> Block {
    let (suite, across) = (judgement.on_suite, judgement.across_tasks);
    let error = suite
        .map(|found| format!(" (standard error {:.2})", found.standard_error * 100.0))
        .unwrap_or_default();
    let test = judgement.test;
    let rows = [
        ("Difference, in points", points(suite.map(|found| found.estimate))),
        ("95% on this suite", between(suite.map(|found| found.interval)) + &error),
        ("95% across tasks like these", between(across.and_then(|found| found.interval))),
        (
            "Exact test, one-sided",
            format!("better p {}, worse p {}", p_value(test.p_better), p_value(test.p_worse)),
        ),
        (
            "Smallest detectable",
            judgement.detectable.map_or("-".to_owned(), |least| {
                format!("{:.1} points, 4 times in 5", least * 100.0)
            }),
        ),
    ];
    Block::table(&["Pass rate", "B - A"], rows.map(|(name, value)| vec![name.to_owned(), value]))
}

fn amounts(outcome: &Outcome) -> Option<Block> {
    let mut rows = Vec::new();
    for (kind, sets) in outcome.amounts.iter().enumerate() {
        for (Amounts { tasks, means, ratio }, (_, set)) in
            sets.iter().zip(SETS).filter_map(|(found, set)| Some((found.as_ref()?, set)))
        {
            let [a, b] =
                means.map(
                    |mean| if kind == 0 { dollars(Some(mean), false) } else { seconds(Some(mean)) },
                );
            rows.push(vec![
                format!("{}, {set}", AMOUNTS[kind].1),
                tasks.to_string(),
                a,
                b,
                change(ratio.map(|ratio| ratio.less(1.0)), "%"),
            ]);
        }
    }
    (!rows.is_empty())
        .then(|| Block::table(&["Per trial", "Tasks", "A", "B", "Change (95%)"], rows))
}

fn notes(found: &Comparison) -> Block {
    let left_out = |what: &str, names: &BTreeSet<String>| {
        (!names.is_empty(), format!("Left out, as {what}: {}.", listed(names)))
    };
    let totals = &found.overall.totals;
    let has_losses = totals.iter().any(|side| side.measured < side.planned);
    let [limits_a, limits_b] = found
        .limits
        .each_ref()
        .map(|side| listed(side.iter().map(|limits| limits.as_deref().unwrap_or("none"))));
    let [flagged, tampered] = describe_integrity(totals.iter());
    Block::notes([
        flagged,
        tampered,
        (limits_a != limits_b, format!("The limits differ. A: {limits_a}. B: {limits_b}.")),
        (
            found.overall.judgement.has_selection_bias,
            "Which tasks were run, or how often, depends on how a side did on them, as in a rerun of failures. That alone can shift the difference. Run both sides afresh on the same tasks, and compare only those runs.".to_owned(),
        ),
        (
            found.overall.look_count > 1,
            format!(
                "B pools {} runs of a task, and could have been compared after each, so a verdict needs p of {:.4} or less. `factory experiment` decides with fewer trials.",
                found.overall.look_count, found.overall.judgement.alpha
            ),
        ),
        (true, "Equal work is the tasks that both sides passed in every attempt.".to_owned()),
        (has_losses && found.terms.strict, "Unmeasured trials count as failed.".to_owned()),
        (
            has_losses && !found.terms.strict,
            "Unmeasured trials are left out; --strict counts them as failed.".to_owned(),
        ),
        (found.pools[0], "A pools several harnesses, versions or models.".to_owned()),
        (found.pools[1], "B pools several harnesses, versions or models.".to_owned()),
        partial_costs(totals.iter()),
        left_out("only A ran them", &found.paired.unshared[0]),
        left_out("only B ran them", &found.paired.unshared[1]),
        left_out("the sides ran different versions", &found.paired.changed),
        left_out("only one side ran them", &found.unshared_models),
        (totals.iter().any(|side| side.simulated), SIMULATED.to_owned()),
    ])
}

fn data(outcome: &Outcome) -> Value {
    let judgement = &outcome.judgement;
    let (suite, across) =
        (judgement.on_suite, judgement.across_tasks.and_then(|found| found.interval));
    let mut data = json!({
        "model": outcome.model,
        "verdict": judgement.verdict,
        "withheld_verdict": judgement.withheld.map(|(verdict, _)| verdict),
        "withheld_for": judgement.withheld.map(|(_, bias)| bias),
        "selection_bias": judgement.has_selection_bias,
        "alpha": judgement.alpha,
        "simulated": outcome.totals.iter().any(|side| side.simulated),
        "tasks": outcome.tasks,
        "difference": suite.map(|found| found.estimate),
        "standard_error": suite.map(|found| found.standard_error),
        "suite_low": suite.map(|found| found.interval.low),
        "suite_high": suite.map(|found| found.interval.high),
        "across_tasks_low": across.map(|interval| interval.low),
        "across_tasks_high": across.map(|interval| interval.high),
        "p_better": judgement.test.p_better,
        "p_worse": judgement.test.p_worse,
        "detectable_difference": judgement.detectable,
    });
    for (side, (name, total)) in ["a", "b"].iter().zip(&outcome.totals).enumerate() {
        data[format!("{name}_pass_rate")] = json!(outcome.rates.map(|rates| rates[side]));
        for (count, value) in
            [("passed", total.passed), ("measured", total.measured), ("planned", total.planned)]
        {
            data[format!("{name}_{count}")] = json!(value);
        }
    }
    for ((amount, _), sets) in AMOUNTS.iter().zip(&outcome.amounts) {
        for ((set, _), found) in SETS.iter().zip(sets) {
            let (found, mut put) =
                (found.as_ref(), |part, value| data[format!("{set}{amount}_{part}")] = value);
            let ratio = found.and_then(|found| found.ratio);
            put("tasks", json!(found.map_or(0, |found| found.tasks)));
            put("a", json!(found.map(|found| found.means[0])));
            put("b", json!(found.map(|found| found.means[1])));
            put("ratio", json!(ratio.map(|ratio| ratio.estimate)));
            put("ratio_low", json!(ratio.and_then(|ratio| Some(ratio.interval?.low))));
            put("ratio_high", json!(ratio.and_then(|ratio| Some(ratio.interval?.high))));
        }
    }
    data
}
