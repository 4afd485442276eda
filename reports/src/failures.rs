//! What failures share, and what fixing it could recover.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use factory_proposals::{Cluster, Failures, Group};
use factory_stats::{Estimate, Interval};
use serde_json::{Value, json};

use crate::{
    Block, Document,
    document::rows_of,
    figures::{SIMULATED, counted, listed},
};

/// Of the errors that no detector names, and of what the tests said.
const MOST_DISCOVERED: usize = 5;
const ASSOCIATION: &str = "Points, dollars and minutes are what attempts with the cause lost, against attempts without it at the same task, model and harness (95% intervals; dollars and minutes are totals). \"Yes\" allows for the many causes tried. This is association: only an experiment shows that a fix helps.";
const CANNOT_TELL: &str = "Where it cannot tell, nothing passed, or no task has attempts both with and without the cause: run more attempts at each. Until then, all that links the cause to failure is that it is common there.";

pub fn failures(found: &Failures) -> Document {
    let Failures { failures, unexplained, .. } = *found;
    let shown = |is_in: &dyn Fn(&Cluster) -> bool| {
        let mut discovered = 0..MOST_DISCOVERED;
        let is_shown = |cluster: &&Cluster| {
            is_in(cluster)
                && (!cluster.is_discovered() || cluster.is_costly || discovered.next().is_some())
        };
        found.clusters.iter().filter(is_shown).collect::<Vec<_>>()
    };
    let is_graded = |cluster: &Cluster| {
        cluster.is_suspect() || (!cluster.is_discovered() && cluster.failures + cluster.passes > 0)
    };
    let graded: Vec<_> = found.clusters.iter().filter(|cluster| is_graded(cluster)).collect();

    let read =
        format!("{} in {}", counted(found.trials as usize, "trial"), counted(found.runs, "run"));
    let mut blocks = vec![Block::Text(
        match (failures, graded.iter().any(|cluster| cluster.recurs())) {
            (0, _) => format!("No agent failed in these {read}."),
            _ if found.unrecorded.iter().map(|group| group.trials).sum::<u64>() == failures => {
                format!(
                    "{failures} of {read} failed, but they have no trajectories in which to find causes."
                )
            }
            (_, false) => format!(
                "{failures} of {read} failed: too few, or too unlike, for any cause to recur. That takes 3 failures on 2 tasks."
            ),
            _ => format!(
                "{failures} of {read} failed. {unexplained} of those ({:.0}%) are left unexplained.",
                100.0 * unexplained as f64 / failures as f64
            ),
        },
    )];
    let earlier = format!(
        "Not read: {}. The selector run=* takes all.",
        counted(found.earlier_runs, "earlier run")
    );
    blocks.push(Block::notes([(found.earlier_runs > 0, earlier)]));
    for harness in graded.iter().map(|cluster| &cluster.harness).collect::<BTreeSet<_>>() {
        let headers = [
            "Cause",
            "In failures",
            "In passes",
            "Tasks",
            "Families",
            "Points",
            "Dollars",
            "Minutes",
            "Trend",
            "Costs points",
        ];
        let own = shown(&|cluster| cluster.harness == *harness && is_graded(cluster));
        blocks.extend(section(&format!("Harness {harness}"), &headers, own.into_iter().map(row)));
    }
    blocks.extend(
        graded
            .iter()
            .any(|cluster| cluster.points.is_some())
            .then(|| Block::Text(ASSOCIATION.to_owned())),
    );
    blocks.extend(
        graded
            .iter()
            .any(|cluster| standing(cluster) == "cannot tell")
            .then(|| Block::Text(CANNOT_TELL.to_owned())),
    );
    let real_use = shown(&|cluster| cluster.real_uses > 0).into_iter().map(|one| {
        vec![
            one.cause.clone(),
            one.harness.clone(),
            format!("{}/{}", one.real_uses, one.of_real_uses),
            one.description.clone(),
        ]
    });
    blocks.extend(section(
        "In real use, where nothing is graded",
        &["Cause", "Harness", "In logs", "The agent"],
        real_use,
    ));
    blocks.extend(groups(
        "What the tests said, on more than one task",
        &found.symptoms[..found.symptoms.len().min(MOST_DISCOVERED)],
    ));
    blocks.extend(groups("Failures with no trajectory, by how they ended", &found.unrecorded));
    blocks.extend(groups(
        "Set apart: infrastructure and broken tasks, which say nothing about a harness",
        &found.apart,
    ));
    blocks.extend(
        found
            .clusters
            .iter()
            .any(|cluster| cluster.simulated)
            .then(|| Block::Text(SIMULATED.to_owned())),
    );

    let data = json!({"trials": found.trials, "failures": failures, "unexplained": unexplained, "clusters": found.clusters, "symptoms": found.symptoms, "unrecorded": found.unrecorded, "apart": found.apart});
    Document { blocks, data, csv: Some(rows_of(&found.clusters.iter().map(flat).collect())) }
}

/// The clusters whose cause is this one, or else holds this text.
pub fn cause(found: &Failures, wanted: &str) -> Result<Document> {
    let wanted = wanted.trim().to_lowercase();
    let is_exact = found.clusters.iter().any(|cluster| cluster.cause.to_lowercase() == wanted);
    let fits = |cause: String| cause == wanted || (!is_exact && cause.contains(&wanted));
    let clusters: Vec<&Cluster> =
        found.clusters.iter().filter(|cluster| fits(cluster.cause.to_lowercase())).collect();
    ensure!(
        !clusters.is_empty(),
        "no cause `{wanted}` was found in these trials\nhint: `factory failures` lists those that were"
    );
    let whole = |cluster: &&Cluster| {
        [Block::Heading(format!("{} in {}", cluster.cause, cluster.harness))]
            .into_iter()
            .chain(evidence(cluster))
    };
    let mut blocks: Vec<Block> = clusters.iter().flat_map(whole).collect();
    blocks.extend(
        clusters.iter().any(|cluster| cluster.simulated).then(|| Block::Text(SIMULATED.to_owned())),
    );
    Ok(Document {
        blocks,
        data: json!(clusters),
        csv: Some(rows_of(&clusters.into_iter().map(flat).collect())),
    })
}

pub(crate) fn evidence(cluster: &Cluster) -> [Block; 2] {
    let Cluster { failures, of_failures, passes, of_passes, real_uses, of_real_uses, .. } = cluster;
    let notes = [
        (true, format!("The agent {}.", cluster.description)),
        (
            *failures > 0,
            format!(
                "In {failures} of {of_failures} failed trials ({}), on {}: {}.",
                families(cluster),
                counted(cluster.tasks.len(), "task"),
                listed(&cluster.tasks)
            ),
        ),
        (*of_passes > 0, format!("In {passes} of {of_passes} passed trials.")),
        (*real_uses > 0, format!("In {real_uses} of {of_real_uses} logs of real use.")),
        (
            cluster.trend.is_some(),
            format!(
                "From the earlier half of the runs to the later: {} of trials.",
                trend(cluster)
            ),
        ),
        (
            cluster.points.is_some(),
            format!(
                "Points: {}. Dollars: {}. Minutes: {}. Costs points: {}.",
                amount(cluster.points, 100.0),
                amount(cluster.dollars, 1.0),
                amount(cluster.minutes, 1.0),
                standing(cluster)
            ),
        ),
        (cluster.points.is_some(), ASSOCIATION.to_owned()),
    ];
    let examples = cluster.examples.iter().map(|example| {
        let steps: Vec<String> = example.finding.steps.iter().take(3).map(u32::to_string).collect();
        vec![
            format!("{:.8}", example.trial_id),
            example.task.clone(),
            example.model.clone(),
            example.outcome.clone(),
            steps.join(", "),
            example.finding.quote.clone(),
        ]
    });
    [
        Block::notes(notes),
        Block::table(&["Trial", "Task", "Model", "Outcome", "Steps", "Quote"], examples),
    ]
}

fn row(cluster: &Cluster) -> Vec<String> {
    vec![
        cluster.cause.clone(),
        format!("{}/{}", cluster.failures, cluster.of_failures),
        format!("{}/{}", cluster.passes, cluster.of_passes),
        cluster.tasks.len().to_string(),
        cluster.families.len().to_string(),
        amount(cluster.points, 100.0),
        amount(cluster.dollars, 1.0),
        amount(cluster.minutes, 1.0),
        trend(cluster),
        standing(cluster).to_owned(),
    ]
}

fn flat(cluster: &Cluster) -> Value {
    let mut data = json!({
        "cause": cluster.cause, "harness": cluster.harness, "failures": cluster.failures, "of_failures": cluster.of_failures, "passes": cluster.passes,
        "of_passes": cluster.of_passes, "real_uses": cluster.real_uses, "tasks": cluster.tasks.len(), "is_costly": cluster.is_costly, "simulated": cluster.simulated,
    });
    for (name, amount) in
        [("points", cluster.points), ("dollars", cluster.dollars), ("minutes", cluster.minutes)]
    {
        let interval = amount.and_then(|amount| amount.interval);
        data[name] = json!(amount.map(|amount| amount.estimate));
        data[format!("{name}_low")] = json!(interval.map(|interval| interval.low));
        data[format!("{name}_high")] = json!(interval.map(|interval| interval.high));
    }
    data
}

fn standing(cluster: &Cluster) -> &'static str {
    match cluster.points {
        _ if cluster.is_costly => "yes",
        _ if !cluster.recurs() => "too rare",
        None => "cannot tell",
        Some(_) if cluster.is_suspect() => "perhaps",
        Some(_) => "no sign",
    }
}

fn amount(found: Option<Estimate>, scale: f64) -> String {
    let Some(Estimate { estimate, interval: Some(Interval { low, high }) }) = found else {
        return "-".to_owned();
    };
    let [estimate, low, high] = [estimate, low, high].map(|value| value * scale);
    let digits = match high - low {
        ..0.5 => 2,
        ..20.0 => 1,
        _ => 0,
    };
    format!("{estimate:+.digits$} ({low:+.digits$} to {high:+.digits$})")
}

fn trend(cluster: &Cluster) -> String {
    cluster.trend.map_or("-".to_owned(), |[earlier, later]| {
        format!("{:.0}% → {:.0}%", earlier * 100.0, later * 100.0)
    })
}

pub(crate) fn families(cluster: &Cluster) -> String {
    let mut counts: Vec<_> = cluster.families.iter().collect();
    counts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    counts.iter().map(|(family, count)| format!("{family} {count}")).collect::<Vec<_>>().join(", ")
}

fn groups(heading: &str, groups: &[Group]) -> Vec<Block> {
    let row = |group: &Group| {
        vec![
            format!("{:.8}", group.example),
            group.trials.to_string(),
            group.tasks.len().to_string(),
            group.what.clone(),
        ]
    };
    section(heading, &["Example", "Trials", "Tasks", "What"], groups.iter().map(row))
}

/// Nothing, where there is no row.
pub(crate) fn section(
    heading: &str,
    headers: &[&str],
    rows: impl Iterator<Item = Vec<String>>,
) -> Vec<Block> {
    let rows: Vec<_> = rows.collect();
    if rows.is_empty() {
        Vec::new()
    } else {
        vec![Block::Heading(heading.to_owned()), Block::table(headers, rows)]
    }
}
