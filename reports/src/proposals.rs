//! Proposals, their experiments and their decisions.

use factory_experiments::{ApprovedLoss, Dossier, sum_approved_losses};
use factory_proposals::{Analysis, Author, Flaw, Proposal, Proposed, Survey};
use serde_json::{Value, json};

use crate::{
    Block, Document,
    document::rows_of,
    experiments::{advice, comparisons, findings},
    failures::{evidence, families, section},
    figures::{SIMULATED, counted, date, dollars, points},
};

/// `dossiers` holds those of the survey's proposals.
pub fn survey(survey: &Survey, dossiers: &[Dossier]) -> Document {
    let status_of = |found: &Proposed| {
        let proposal = match &found.proposal {
            Ok(proposal) => proposal,
            Err(why) => return why.to_string(),
        };
        let status = dossiers
            .iter()
            .find(|one| one.proposal.id == proposal.id)
            .map(status)
            .unwrap_or_default();
        let has_more = status != "untested"
            && found.cluster.as_ref().is_some_and(|now| proposal.is_outgrown_by(now));
        if has_more { format!("{status}, but there is new evidence") } else { status }
    };
    let row = |found: &Proposed| {
        let (cluster, proposal) = (found.cluster.as_ref(), found.proposal.as_ref().ok());
        let cells = [
            proposal.map(|proposal| proposal.id.clone()),
            Some(found.harness.clone()),
            cluster.map(|cluster| cluster.cause.clone()),
            cluster.map(|cluster| format!("{}/{}", cluster.failures, cluster.of_failures)),
            cluster
                .filter(|cluster| cluster.of_passes > 0)
                .map(|cluster| format!("{}/{}", cluster.passes, cluster.of_passes)),
            cluster.map(|cluster| cluster.tasks.len().to_string()),
            cluster.map(families),
            Some(status_of(found)),
            proposal.map(|proposal| proposal.idea.title.clone()).or(found.advice.clone()),
        ];
        cells.map(|cell| cell.unwrap_or("-".to_owned())).to_vec()
    };
    let headers = [
        "Proposal",
        "Harness",
        "Cause",
        "In failures",
        "In passes",
        "Tasks",
        "Families",
        "Status",
        "Title",
    ];
    let mut blocks = vec![match (survey.failures, survey.found.is_empty()) {
        (_, false) => Block::table(&headers, survey.found.iter().map(row)),
        (0, _) => {
            Block::Text("There is no failure to learn from, and so nothing to propose.".to_owned())
        }
        (failures, _) => Block::Text(format!(
            "No cause was found in {}, so there is nothing to propose.",
            counted(failures as usize, "failed trial")
        )),
    }];
    let held_out = format!(
        "Not read: {} on held-out tasks, which are kept to test proposals on.",
        counted(survey.held_out as usize, "failure")
    );
    let by_hand = "For patches that can be tested, put your agent in a folder (`factory init -a NAME`) and run it with `factory run`.";
    blocks.push(Block::notes([(survey.found.iter().any(|found| found.advice.is_some()), by_hand)]));
    blocks.extend((survey.held_out > 0).then_some(Block::Text(held_out)));
    blocks.extend(survey.analysis.iter().flat_map(analysis));
    let simulated =
        survey.found.iter().flat_map(|found| &found.cluster).any(|cluster| cluster.simulated);
    blocks.extend(simulated.then(|| Block::Text(SIMULATED.to_owned())));

    let data = survey.found.iter().map(|found| {
        let (cluster, proposal) = (found.cluster.as_ref(), found.proposal.as_ref().ok());
        json!({
            "proposal": proposal.map(|proposal| &proposal.id),
            "title": proposal.map(|proposal| &proposal.idea.title).or(found.advice.as_ref()),
            "harness": found.harness,
            "cause": cluster.map(|cluster| &cluster.cause),
            "failures": cluster.map(|cluster| cluster.failures),
            "of_failures": cluster.map(|cluster| cluster.of_failures),
            "passes": cluster.map(|cluster| cluster.passes),
            "of_passes": cluster.map(|cluster| cluster.of_passes),
            "tasks": cluster.map(|cluster| cluster.tasks.len()),
            "families": cluster.map(|cluster| &cluster.families),
            "status": status_of(found),
            "simulated": cluster.is_some_and(|cluster| cluster.simulated),
        })
    });
    let rows: Value = data.collect();
    let csv = Some(rows_of(&rows));
    Document {
        blocks,
        data: json!({"failures": survey.failures, "held_out": survey.held_out, "found": rows, "analysis": survey.analysis}),
        csv,
    }
}

fn analysis(analysis: &Analysis) -> Vec<Block> {
    let Analysis { model, read, cached, unread, .. } = analysis;
    let notes = [
        (
            true,
            format!(
                "The analyst, {model}{}, made {}. Cost: {}.",
                if analysis.simulated { " (simulated)" } else { "" },
                counted(analysis.requests as usize, "request"),
                crate::figures::format_spend(analysis.cost_usd, false, analysis.estimated_cost_usd)
            ),
        ),
        (
            read + cached + unread > 0,
            format!(
                "Failures: {read} read now, {cached} read before, {unread} left for another time."
            ),
        ),
    ];
    let dropped =
        analysis.dropped.iter().map(|dropped| vec![dropped.what.clone(), dropped.why.clone()]);
    [Block::notes(notes)].into_iter().chain(section("Dropped", &["What", "Why"], dropped)).collect()
}

pub fn flaws(flaws: &[Flaw], reviewed: Option<&Analysis>) -> Document {
    let row = |Flaw { kind, place, proposal }: &Flaw| {
        vec![
            proposal.id.clone(),
            place.clone(),
            kind.to_string(),
            proposal.idea.title.clone(),
            proposal.idea.hypothesis.clone(),
        ]
    };
    let mut blocks = vec![match flaws {
        [] if reviewed.is_some_and(|analysis| analysis.cut_short.is_some()) => {
            Block::Text("The rules found no flaw, but the analyst gave no review.".to_owned())
        }
        [] => Block::Text(
            "No instruction was found to be duplicated, contradictory or vague.".to_owned(),
        ),
        _ => Block::table(&["Proposal", "Where", "Flaw", "Change", "Why"], flaws.iter().map(row)),
    }];
    blocks.extend(reviewed.into_iter().flat_map(analysis));
    let data = |flaw: &Flaw| {
        ["proposal", "place", "flaw", "title", "hypothesis"]
            .into_iter()
            .zip(row(flaw))
            .collect::<Value>()
    };
    Document::new(blocks, flaws.iter().map(data).collect::<Value>())
}

/// Lists the proposals in `shown`, with the running total of losses over the approved ones in `all`.
pub fn dossiers(shown: &[Dossier], all: &[Dossier]) -> Document {
    let row = |one: &Dossier| {
        let advice = one.findings.as_ref().map_or("-".to_owned(), advice);
        vec![
            one.proposal.id.clone(),
            one.proposal.harness.clone(),
            status(one),
            advice,
            one.proposal.idea.title.clone(),
        ]
    };
    let mut blocks = vec![match shown {
        [] => Block::Text("There are no proposals yet: run `factory propose`.".to_owned()),
        _ => Block::table(
            &["Proposal", "Harness", "Status", "Recommendation", "Title"],
            shown.iter().map(row),
        ),
    }];
    let losses = sum_approved_losses(all);
    let format_loss = |loss: &ApprovedLoss| {
        vec![
            loss.harness.clone(),
            loss.family.clone(),
            loss.change_count.to_string(),
            points(Some(loss.estimate)),
            points(Some(-loss.max_loss)),
        ]
    };
    blocks.extend(section(
        "Approved changes that may have lost score, in total",
        &["Harness", "Family", "Changes", "Estimate, in points", "At worst"],
        losses.iter().map(format_loss),
    ));
    blocks.extend(shown.iter().any(is_simulated).then(|| Block::Text(SIMULATED.to_owned())));
    let build_object = |one: &Dossier| {
        let own = losses.iter().filter(|loss| loss.harness == one.proposal.harness);
        let mut object = outline(one);
        object["harness_max_score_loss"] = json!(own.map(|loss| loss.max_loss).fold(0.0, f64::max));
        object
    };
    Document::new(blocks, shown.iter().map(build_object).collect::<Value>())
}

fn claims(proposal: &Proposal) -> Block {
    let Proposal { idea, added_tokens, test_trials, .. } = proposal;
    let author = match &proposal.author {
        Author::Rules => "rule-based",
        Author::Analyst(model) => &format!("by the analyst {model}"),
        Author::Person => "its author's",
        Author::Bundle(parts) => &format!("of {}", parts.join(", ")),
    };
    let metric = idea.metric.map(|metric| {
        let unit = if metric.is_rate() { " points" } else { "%" };
        format!(
            "Should move: {metric}{}.",
            idea.expected.map(|by| format!(", by {by:+.1}{unit}")).unwrap_or_default()
        )
    });
    let lines = [
        Some(format!("Hypothesis ({author}): {}", idea.hypothesis)),
        idea.principle.map(|principle| format!("Principle: {principle}.")),
        metric,
        idea.risk.as_ref().map(|risk| format!("What might get worse: {risk}")),
        Some(format!("Tokens in each request: about {added_tokens:+}.")),
        (*test_trials > 0).then(|| {
            format!(
                "Price of a test: {}, in about {test_trials} trials.",
                dollars(proposal.test_usd, false)
            )
        }),
    ];
    Block::notes(lines.into_iter().flatten().map(|line| (true, line)))
}

pub fn dossier(one: &Dossier) -> Document {
    let proposal = &one.proposal;
    let mut blocks = vec![Block::Heading(format!(
        "Proposal {} for {}: {}",
        proposal.id, proposal.harness, proposal.idea.title
    ))];
    blocks.extend(proposal.evidence.iter().flat_map(evidence));
    blocks.push(claims(proposal));
    blocks.push(Block::Verbatim(proposal.change.patch()));
    let earlier = one.earlier.iter().map(|tried| {
        vec![tried.run.clone(), tried.terms.metric.to_string(), advice(tried), tried.reason.clone()]
    });
    blocks.extend(section(
        "Earlier experiments",
        &["Run", "Metric", "Recommendation", "Why"],
        earlier,
    ));
    blocks.extend(one.findings.iter().flat_map(findings));
    blocks.extend(one.decision.iter().map(|decision| {
        let scope = if decision.families.is_empty() {
            String::new()
        } else {
            format!(" for {}", decision.families.join(", "))
        };
        let reason =
            decision.reason.as_ref().map_or(".".to_owned(), |reason| format!(": {reason}"));
        Block::Text(format!(
            "Decision: {}{scope} by {} on {}{reason}",
            decision.choice,
            decision.by,
            date(decision.decided_at)
        ))
    }));
    blocks.extend(is_simulated(one).then(|| Block::Text(SIMULATED.to_owned())));

    let comparisons =
        one.findings.as_ref().map_or(json!([]), |findings| comparisons(&proposal.id, findings));
    let mut data = outline(one);
    let csv = one.findings.is_some().then(|| rows_of(&comparisons));
    let Proposal { author, idea, added_tokens, test_trials, test_usd, .. } = proposal;
    data["author"] = json!(author);
    data["hypothesis"] = json!(idea.hypothesis);
    data["principle"] = json!(idea.principle);
    data["metric"] = json!(idea.metric);
    data["expected"] = json!(idea.expected);
    data["risk"] = json!(idea.risk);
    data["added_tokens"] = json!(added_tokens);
    data["test_trials"] = json!(test_trials);
    data["test_usd"] = json!(test_usd);
    data["patch"] = json!(proposal.change.patch());
    data["evidence"] = json!(proposal.evidence);
    data["comparisons"] = comparisons;
    data["experiment"] = json!(one.findings);
    data["experiment"].as_object_mut().map(|findings| findings.shift_remove("rows"));
    data["decision"] = json!(one.decision.as_ref().map(|decision| {
        json!({"choice": decision.choice, "by": decision.by, "reason": decision.reason, "families": decision.families})
    }));
    Document { blocks, data, csv }
}

fn outline(one: &Dossier) -> Value {
    json!({
        "proposal": one.proposal.id,
        "harness": one.proposal.harness,
        "title": one.proposal.idea.title,
        "status": status(one),
        "run": one.findings.as_ref().map(|findings| &findings.run),
        "recommendation": one.findings.as_ref().map(advice),
        "simulated": is_simulated(one),
    })
}

fn is_simulated(one: &Dossier) -> bool {
    one.proposal.evidence.as_ref().is_some_and(|evidence| evidence.simulated)
        || one.findings.as_ref().is_some_and(|findings| findings.simulated)
}

fn status(one: &Dossier) -> String {
    match (&one.decision, &one.findings) {
        (Some(decision), _) => decision.choice.to_string(),
        (None, Some(findings)) if !findings.is_over => "being tested".to_owned(),
        (None, Some(_)) => "tested".to_owned(),
        (None, None) => "untested".to_owned(),
    }
}

pub fn to_commit(files: &[std::path::PathBuf]) -> String {
    format!(
        "Ready to commit: {}",
        files.iter().map(|file| file.display().to_string()).collect::<Vec<_>>().join(" ")
    )
}
