//! What an import took, skipped and noticed; and the runs that a store holds.

use factory_import::Receipt;
use factory_query::Summary;
use factory_records::Cause;
use factory_store::Manifest;
use serde_json::{Value, json};

use crate::{
    Block, Document,
    document::rows_of,
    figures::{counted, date, dollars, listed},
    scores::Scores,
};

/// Past this, the report is better read on its own.
const MOST_ROWS: usize = 40;

/// `summary` is of the runs that hold what was found.
pub fn receipt(receipt: &Receipt, summary: &Summary) -> Document {
    let rows = receipt.taken.iter().map(|(format, taken)| {
        let counts =
            [taken.new, taken.updated, taken.unchanged, taken.steps].map(|count| count.to_string());
        let cost = if taken.reported_cost_usd > 0.0 {
            dollars(Some(taken.reported_cost_usd), false)
        } else {
            "-".to_owned()
        };
        [&[format.clone()][..], &counts, &[cost]].concat()
    });
    let mut blocks = Vec::new();
    if (1..=MOST_ROWS).contains(&summary.groups.len()) {
        blocks = Scores::of(summary, None).blocks();
    } else if summary.groups.len() > MOST_ROWS {
        blocks.push(Block::Text(format!(
            "The scores have {} rows, and at most {MOST_ROWS} are shown here. To see them: factory report",
            summary.groups.len()
        )));
    }
    let findings = findings(receipt);
    if !findings.is_empty() {
        blocks
            .extend([Block::Heading("Worth knowing".to_owned()), Block::Text(findings.join("\n"))]);
    }
    blocks.push(Block::Heading(format!("Taken, into {}", counted(receipt.runs.len(), "run"))));
    blocks.push(Block::table(
        &["Format", "New trials", "Updated", "Already stored", "Steps added", "Reported cost"],
        rows,
    ));
    if receipt.other_files > 0 {
        blocks.push(Block::Text(format!(
            "JSON files of other kinds, which were passed over: {}.",
            receipt.other_files
        )));
    }
    for (heading, entries) in [("Warnings", &receipt.warnings), ("Skipped", &receipt.skipped)] {
        if !entries.is_empty() {
            let lines: Vec<String> =
                entries.iter().map(|entry| format!("{}: {}", entry.path, entry.reason)).collect();
            blocks.extend([Block::Heading(heading.to_owned()), Block::Verbatim(lines.join("\n"))]);
        }
    }
    let mut data = json!(receipt);
    for count in ["new", "updated", "unchanged", "steps"] {
        data[count] = receipt
            .taken
            .values()
            .filter_map(|taken| json!(taken)[count].as_u64())
            .sum::<u64>()
            .into();
    }
    let of_format = |(format, taken)| {
        let mut row = json!(taken);
        row["format"] = json!(format);
        row
    };
    Document { csv: Some(rows_of(&receipt.taken.iter().map(of_format).collect())), blocks, data }
}

fn findings(receipt: &Receipt) -> Vec<String> {
    let zeros = receipt.unmeasured_zeros.iter().map(|(cause, count)| {
        let why = match cause {
            Cause::Verifier => "the verifier ran no test".to_owned(),
            Cause::Moderation => "the provider blocked a request".to_owned(),
            Cause::Cancelled => "they were cancelled".to_owned(),
            cause => format!("the {cause} failed"),
        };
        format!("{count} scored as failures although {why}, and are among the unmeasured here: outcome=unmeasured,cause={cause}")
    });
    let failures = receipt.failures.iter().map(|(cause, count)| {
        let how = match cause {
            Cause::Timeout => "ran out of time",
            Cause::Wrecked => "left the sandbox unfit for the tests",
            Cause::Crashed => "ended in a crash of the agent",
            Cause::ContextFull => "filled the context",
            Cause::BadRequest => "ended in a malformed request of the agent's",
            Cause::Tampered => "tampered with the verifier",
            _ => "reached a limit",
        };
        format!("{count} of the failed trials {how}: cause={cause}")
    });
    let mut findings: Vec<String> = zeros.chain(failures).collect();
    let models: std::collections::BTreeSet<&String> = receipt.assumed_models.values().collect();
    findings.extend(models.into_iter().map(|model| {
        let runs: Vec<&String> = receipt
            .assumed_models
            .iter()
            .filter(|(_, assumed)| *assumed == model)
            .map(|(run, _)| run)
            .collect();
        format!(
            "No model is named in {}: taken as {model}, from --model or a folder's name.",
            listed(runs)
        )
    }));
    if !receipt.runs_without_model.is_empty() {
        let runs = listed(&receipt.runs_without_model);
        findings.push(format!("No model is named in {runs}, so each keeps a row of its own. Import again with --model to name it."));
    }
    findings.extend(receipt.variants.iter().map(|(harness, variants)| {
        format!(
            "{harness} has {} variants, with separate rows, that differ in {}. If a setting does not \
             change the agent, import again with --ignore-setting NAME.",
            variants.count,
            variants.settings.join(", ")
        )
    }));
    if receipt.trials_with_unmetered_requests > 0 {
        findings.push(format!(
            "The cost is a lower bound for {}: a request has no usage in the source, or no price.",
            counted(receipt.trials_with_unmetered_requests as usize, "trial")
        ));
    }
    findings
}

/// Newest first.
pub fn runs(manifests: &[Manifest]) -> Document {
    let newest = || manifests.iter().rev();
    let rows = newest().map(|Manifest { run, .. }| {
        let finished = if run.finished_at.is_some() { "yes" } else { "no" };
        vec![
            run.run.clone(),
            run.kind.to_string(),
            date(run.started_at),
            finished.to_owned(),
            run.planned.to_string(),
        ]
    });
    let time = |at: Option<i64>| jiff::Timestamp::from_millisecond(at?).ok();
    let data = newest().map(|Manifest { run, .. }| {
        json!({"run": run.run, "kind": run.kind, "started_at": time(Some(run.started_at)), "finished_at": time(run.finished_at), "planned": run.planned, "source": run.source})
    });
    Document::new(
        vec![Block::table(&["Run", "Kind", "Started", "Finished", "Planned"], rows)],
        data.collect::<Value>(),
    )
}
