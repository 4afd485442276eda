//! An experiment's price beforehand, and its findings.

use factory_experiments::{Experiment, Findings, Measure, Quote, Row, RowKind};
use factory_stats::{
    Interval,
    sequential::{Metric, Recommendation, Terms},
};
use serde_json::{Value, json};

use crate::{
    Block, Document,
    failures::section,
    figures::{SIMULATED, counted, dollars, duration, percent},
    forest::Line,
};

const MOST_FLIPS: usize = 12;

fn unit(metric: Metric) -> &'static str {
    if metric.is_rate() { " points" } else { "%" }
}

fn aim(terms: &Terms) -> String {
    let [score, cost, time] = terms.margins.map(|margin| margin * 100.0);
    format!(
        "It looks for a gain of {:.3}{} in {}. Margins: {score:.3} points of score, {cost:.3}% of cost and {time:.3}% of time for each pass.",
        terms.effect * 100.0,
        unit(terms.metric),
        terms.metric
    ).replace(".000", "")
}

pub fn quote(experiment: &Experiment, quotes: &[Quote], at_once: Option<usize>) -> Document {
    let trials = |one: &Quote| {
        [one.outlook.expected_pairs, one.outlook.most_pairs, one.outlook.needed_pairs]
            .map(|pairs| pairs * one.arms)
    };
    let amounts =
        |one: &Quote, each: Option<f64>| trials(one).map(|trials| Some(each? * trials as f64));
    let row = |one: &Quote| {
        let ([usual, most, _], [cost, most_cost, _]) = (trials(one), amounts(one, one.cost_usd));
        let [cost, most_cost] = [cost, most_cost].map(|amount| dollars(amount, false));
        vec![
            one.family.clone(),
            format!("{:.0}%", one.outlook.power * 100.0),
            usual.to_string(),
            most.to_string(),
            cost,
            most_cost,
            duration(amounts(one, one.seconds)[0]),
            format!("{}/{}", one.forks[0], one.forks[1]),
        ]
    };
    let total = |each: fn(&Quote) -> Option<f64>, which: usize| {
        quotes.iter().map(|one| amounts(one, each(one))[which]).sum::<Option<f64>>()
    };
    let weak: Vec<&str> =
        quotes.iter().filter(|one| !one.can_answer()).map(|one| one.family.as_str()).collect();
    let seconds = total(|one| one.seconds, 0);
    let on_the_clock = at_once.map(|most| {
        format!(
            ", or {} at {most} at a time",
            duration(seconds.map(|seconds| seconds / most as f64))
        )
    });
    let (cost, needed) = (
        dollars(total(|one| one.cost_usd, 0), false),
        dollars(total(|one| one.cost_usd, 2), false),
    );
    let is_on_score = experiment.terms.metric == Metric::PassRate;
    let notes = [
        (true, aim(&experiment.terms)),
        (true, format!("If that gain is there, expect: cost {cost}, time in trials {}{}.", duration(seconds), on_the_clock.unwrap_or_default())),
        (is_on_score && !experiment.holds_out_a_task(), "None of these tasks is held out, so a winner cannot be confirmed or recommended. Add one that is: `factory tasks check --lint-only` shows which.".to_owned()),
        (is_on_score && experiment.holds_out_a_task(), "A winner is then confirmed on held-out tasks, for about half as much again.".to_owned()),
        (quotes.iter().any(|one| one.forks[0] > 0), "These figures are for whole trials. Where pairs fork, it takes less and has more power.".to_owned()),
        (!weak.is_empty(), format!(
            "Its budget or attempts cannot answer the question for {}. Full power takes up to {:.0} trials (cost {needed}): raise -k and --budget, or look for a larger --effect.",
            weak.join(", "),
            total(|_| Some(1.0), 2).unwrap_or(0.0)
        )),
        (experiment.simulated, SIMULATED.to_owned()),
    ];
    let data = |one: &Quote| {
        let ([usual, most, needed], [cost, most_cost, _]) =
            (trials(one), amounts(one, one.cost_usd));
        json!({
            "family": one.family, "power": one.outlook.power, "can_answer": one.can_answer(), "expected_trials": usual, "most_trials": most, "needed_trials": needed,
            "expected_usd": cost, "most_usd": most_cost, "expected_hours": amounts(one, one.seconds)[0].map(|seconds| seconds / 3600.0), "can_fork": one.forks[0], "simulated": experiment.simulated,
        })
    };
    let table = Block::table(
        &["Family", "Power", "Trials", "At most", "Cost", "At most", "Time", "Can fork"],
        quotes.iter().map(row),
    );
    Document::new(vec![table, Block::notes(notes)], quotes.iter().map(data).collect::<Value>())
}

pub(crate) fn advice(findings: &Findings) -> String {
    match (findings.recommendation, findings.is_recheck) {
        (Recommendation::Ship | Recommendation::ShipFor, true) => {
            format!("keep for {}", findings.families.join(", "))
        }
        (Recommendation::Reject, true) => "revert".to_owned(),
        (Recommendation::Ship, _) => "ship for all".to_owned(),
        (Recommendation::ShipFor, _) => format!("ship for {}", findings.families.join(", ")),
        (Recommendation::OfferAsOption, _) => {
            format!("offer as an option for {}", findings.families.join(", "))
        }
        (Recommendation::Reject, _) => "reject".to_owned(),
        (Recommendation::GatherMore, _) => "gather more".to_owned(),
    }
}

fn change(measure: &Measure, unit: &str) -> String {
    let (Some(difference), Some(low), Some(high)) = (measure.difference, measure.low, measure.high)
    else {
        return "-".to_owned();
    };
    format!(
        "{:+.1}{unit} ({:+.0} to {:+.0}) {}",
        difference * 100.0,
        low * 100.0,
        high * 100.0,
        measure.verdict.to_string().replace('_', " ")
    )
}

pub(crate) fn findings(findings: &Findings) -> Vec<Block> {
    let Findings { terms, forked_pairs, acted, rebuilding, .. } = findings;
    let is_alone = |at: usize| {
        findings.rows[at - 1].kind == RowKind::Family
            && findings.rows.get(at + 1).is_none_or(|next| next.kind != RowKind::Model)
    };
    let rows = || {
        findings
            .rows
            .iter()
            .enumerate()
            .filter(|(at, row)| row.kind != RowKind::Model || !is_alone(*at))
            .map(|(_, row)| row)
    };
    let cells = |row: &Row| {
        let both = |measure: &Measure| {
            format!("{} → {}", percent(measure.control), percent(measure.treatment))
        };
        let mut cells = vec![
            if row.kind == RowKind::Model { format!("· {}", row.name) } else { row.name.clone() },
            row.score.pairs.to_string(),
            both(&row.score),
            change(&row.score, ""),
            row.score_across_tasks.map_or("-".to_owned(), |Interval { low, high }| {
                format!("{:+.0} to {:+.0}", low * 100.0, high * 100.0)
            }),
            change(&row.cost, "%"),
            change(&row.time, "%"),
            row.stop.map_or("-".to_owned(), |stop| stop.to_string()),
        ];
        cells.extend(findings.behaviour.as_ref().map(|_| {
            row.mechanism
                .as_ref()
                .filter(|one| one.pairs > 0)
                .map_or("-".to_owned(), |one| format!("{} {}", both(one), one.verdict))
        }));
        cells
    };
    let mut headers =
        vec!["Family", "Pairs", "Passed", "Points", "Like tasks", "Cost", "Time", "Stopped for"];
    headers.extend(findings.behaviour.as_deref());
    let line = |row: &Row| {
        let measure = row.measure(terms.metric)?;
        Some(Line {
            name: row.name.clone(),
            estimate: measure.difference?,
            low: measure.low?,
            high: measure.high?,
            verdict: measure.verdict.to_string(),
        })
    };
    let doubtful: u64 = rows()
        .filter(|row| matches!(row.kind, RowKind::Family | RowKind::HeldOut))
        .map(|row| row.score.doubtful)
        .sum();
    let notes = [
        (true, aim(terms)),
        (
            true,
            format!(
                "Cost and time are for each trial, and their margins for each pass. Their intervals and that of points are for these tasks, and hold wherever it stopped. Like tasks is the 95% interval of points for other tasks like these. The chance of a false gain is {:.2}% over all families.",
                terms.alphas[0] * 100.0
            ),
        ),
        (
            *forked_pairs > 0,
            format!(
                "The change acted in {acted} of {}.",
                counted(*forked_pairs as usize, "forked pair")
            ),
        ),
        (
            rebuilding.pairs > 0,
            format!(
                "Rebuilt followers against their leaders, in {}: {}.",
                counted(rebuilding.pairs as usize, "pair"),
                change(rebuilding, " points").replace(" inconclusive", ", no sign of harm")
            ),
        ),
        (
            doubtful > 0,
            format!(
                "{} lost a rebuild, or a trial from one arm more than the other. The intervals take those at their worst.",
                counted(doubtful as usize, "pair")
            ),
        ),
        (
            rows().any(|row| row.kind == RowKind::HeldOut),
            format!(
                "The held-out tasks have now been used in {}. They tell less with each.",
                counted(findings.held_out_uses, "confirmation")
            ),
        ),
        (
            true,
            format!(
                "Spend: {}, on {}.",
                crate::figures::format_spend(
                    findings.spend_usd,
                    findings.is_spend_partial,
                    findings.estimated_spend_usd
                ),
                counted(findings.trials as usize, "trial")
            ),
        ),
    ];
    let flips = findings.flips.iter().rev().take(MOST_FLIPS).map(|flip| {
        vec![
            format!("{:.8} {:.8}", flip.control, flip.treatment),
            flip.task.clone(),
            flip.model.clone(),
            if flip.is_gain { "gained" } else { "lost" }.to_owned(),
        ]
    });
    let gained = findings.flips.iter().filter(|flip| flip.is_gain).count();
    let mut blocks = vec![
        Block::Heading(format!("Run {}: control → treatment", findings.run)),
        Block::table(&headers, rows().map(cells)),
    ];
    let lines: Vec<Line> =
        rows().filter(|row| row.kind != RowKind::Model).filter_map(line).collect();
    blocks.extend((!lines.is_empty()).then(|| {
        Block::Forest(crate::forest::Forest::new(
            format!("{}, in{}", terms.metric, unit(terms.metric).replace('%', " percent")),
            lines,
        ))
    }));
    blocks.push(Block::notes(notes));
    blocks.extend(section(
        &format!(
            "Flipped pairs: {gained} gained, {} lost. The latest",
            findings.flips.len() - gained
        ),
        &["Control, treatment", "Task", "Model", "The change"],
        flips,
    ));
    blocks.push(Block::Heading(format!(
        "Recommendation: {}. {}",
        advice(findings),
        findings.reason
    )));
    blocks
}

/// One flat object for each row.
pub(crate) fn comparisons(proposal: &str, findings: &Findings) -> Value {
    let flat = |row: &Row| {
        let mut data = json!({"proposal": proposal, "kind": row.kind, "name": row.name, "verdict": row.measure(findings.terms.metric).map(|measure| measure.verdict), "stopped_for": row.stop, "pairs": row.score.pairs, "doubtful": row.score.doubtful});
        for (name, measure) in [
            ("score", Some(&row.score)),
            ("cost", Some(&row.cost)),
            ("time", Some(&row.time)),
            ("mechanism", row.mechanism.as_ref()),
        ] {
            let measure = json!(measure);
            ["control", "treatment", "difference", "low", "high", "verdict"]
                .iter()
                .for_each(|part| data[format!("{name}_{part}")] = measure[part].clone());
        }
        data["score_across_tasks_low"] = json!(row.score_across_tasks.map(|interval| interval.low));
        data["score_across_tasks_high"] =
            json!(row.score_across_tasks.map(|interval| interval.high));
        data
    };
    findings.rows.iter().map(flat).collect()
}
