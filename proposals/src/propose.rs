//! From a selection of trials to proposals: by the playbook, by an analyst, or from a person's diff.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use factory_agent::Harness;
use factory_records::Trial;
use factory_store::Store;

use crate::{
    Analysis, Analyst, Author, Case, Change, Cluster, Detectors, Idea, Proposal, cases, clusters,
    is_held_out, playbook, selected, subject::Subject,
};

/// Evidence is new once there is this many times as much.
const NEW_EVIDENCE: u64 = 2;

#[derive(Default)]
pub struct Survey {
    pub failures: u64,
    /// Failures that were not read.
    pub held_out: u64,
    /// The worst first.
    pub found: Vec<Proposed>,
    pub analysis: Option<Analysis>,
}

pub struct Proposed {
    pub harness: String,
    /// None for a proposal that serves a goal.
    pub cluster: Option<Cluster>,
    /// Or why there is none.
    pub proposal: Result<Proposal, &'static str>,
    /// What to try by hand, where the store does not hold the harness.
    pub advice: Option<String>,
}

impl Proposal {
    /// Whether this is so much more evidence that the idea deserves another look.
    pub fn is_outgrown_by(&self, cluster: &Cluster) -> bool {
        self.evidence.as_ref().is_some_and(|then| cluster.failures >= NEW_EVIDENCE * then.failures)
    }
}

/// Returns each harness's latest trial, by name.
///
/// An experiment inherits the limits of that trial's run. If the latest version ran with several
/// sets of limits, the set with the most trials is chosen, so a later smoke run is not.
fn latest(trials: &[Trial]) -> BTreeMap<&str, &Trial> {
    let mut trial_counts = BTreeMap::<_, usize>::new();
    let mut latest_hashes = BTreeMap::new();
    for trial in trials {
        *trial_counts.entry((&trial.harness_hash, &trial.limits)).or_default() += 1;
        latest_hashes.insert(trial.harness.as_str(), &trial.harness_hash);
    }
    let find_latest = |(harness, hash): (&str, &String)| {
        trials
            .iter()
            .filter(|trial| trial.harness == harness && trial.harness_hash == *hash)
            .max_by_key(|trial| (trial_counts[&(hash, &trial.limits)], trial.limits.is_none()))
    };
    let latest_trials = latest_hashes.into_iter().filter_map(find_latest);
    latest_trials.map(|trial| (trial.harness.as_str(), trial)).collect()
}

pub async fn propose(
    store: &Store,
    selector: Option<&str>,
    detectors: &Detectors,
    analyst: Option<&Analyst<'_>>,
) -> Result<Survey> {
    let (all, cases): (Vec<Trial>, Vec<Case>) = store
        .read(|snapshot| {
            let all = selected(snapshot, selector)?;
            let graded = all.iter().filter(|trial| trial.outcome.is_some());
            let latest_hashes: BTreeMap<_, _> =
                graded.map(|trial| (&trial.harness, &trial.harness_hash)).collect();
            // An earlier version's failures may have been mended since.
            let is_current = |trial: &&Trial| {
                trial.outcome.is_none()
                    || latest_hashes.get(&trial.harness) == Some(&&trial.harness_hash)
            };
            let open: Vec<Trial> = all
                .iter()
                .filter(is_current)
                .filter(|trial| !is_held_out(&trial.task))
                .cloned()
                .collect();
            let cases = cases(snapshot, &open, detectors)?;
            Ok((all, cases))
        })
        .await?;
    let mut survey = Survey {
        failures: cases.iter().filter(|case| case.trial.failed()).count() as u64,
        held_out: all.iter().filter(|trial| trial.failed() && is_held_out(&trial.task)).count()
            as u64,
        ..Survey::default()
    };
    let graded: Vec<Trial> = all.iter().filter(|trial| trial.outcome.is_some()).cloned().collect();
    let mut subjects = BTreeMap::new();
    for (name, trial) in latest(&graded) {
        subjects.insert(name, Subject::as_it_ran(store, trial).await?);
    }
    let mut clusters = clusters(&cases, detectors);
    clusters
        .retain(|cluster| cluster.failures > 0 && (cluster.is_costly || !cluster.is_discovered()));
    if let Some(analyst) = analyst {
        for (name, subject) in &subjects {
            let own: Vec<&Case> = cases.iter().filter(|case| case.trial.harness == *name).collect();
            let known: Vec<&Cluster> =
                clusters.iter().filter(|cluster| cluster.harness == *name).collect();
            survey.found.extend(analyst.study(&own, &known, subject.as_ref(), &all).await?);
        }
        survey.analysis = Some(analyst.analysis());
        return Ok(survey);
    }
    for cluster in clusters {
        let mut advice = None;
        let proposal = match subjects.get(&*cluster.harness).and_then(Option::as_ref) {
            _ if !cluster.recurs() => Err("too rare"),
            _ if !cluster.is_suspect() => Err("as common in passes"),
            None => {
                advice = playbook::in_words(&cluster.cause)?;
                Err("the store does not hold this harness")
            }
            Some(subject) => {
                match playbook::remedies(&cluster, &subject.harness)?.into_iter().next() {
                    Some((idea, change)) => Ok(subject
                        .proposal(Author::Rules, idea, change, Some(cluster.clone()))?
                        .keep(store)
                        .await?),
                    None => Err("no remedy is left in the playbook"),
                }
            }
        };
        survey.found.push(Proposed {
            harness: cluster.harness.clone(),
            cluster: Some(cluster),
            proposal,
            advice,
        });
    }
    Ok(survey)
}

/// The diff is against the one harness that the selected trials ran, as it last ran.
pub async fn from_diff(
    store: &Store,
    selector: Option<&str>,
    file: &str,
    diff: &str,
    hypothesis: &str,
) -> Result<Proposal> {
    let trials = store.read(|snapshot| selected(snapshot, selector)).await?;
    let harnesses = latest(&trials);
    let [trial] = harnesses.values().collect::<Vec<_>>()[..] else {
        bail!(
            "these trials ran {} harnesses\nhint: select one, as in harness=NAME",
            harnesses.len()
        );
    };
    let subject = Subject::as_it_ran(store, trial).await?;
    let subject = subject.with_context(|| format!("`{}` is not a run of `factory run`, so the store does not hold its harness\nhint: run the harness first", trial.run))?;
    let written = Change::of_diff(&subject.harness, diff).and_then(|change| {
        let title = format!("Change {}", change.paths().collect::<Vec<_>>().join(" and "));
        subject.proposal(
            Author::Person,
            Idea { title, hypothesis: hypothesis.to_owned(), ..Idea::default() },
            change,
            None,
        )
    });
    written.with_context(|| file.to_owned())?.keep(store).await
}

/// One proposal that makes all of these changes to the harness as it is now, each for its own families or, with none, for all. It is not yet kept.
pub async fn bundle(
    store: &Store,
    harness: Harness,
    parts: &[(&Proposal, Vec<String>)],
) -> Result<Proposal> {
    let apply = |so_far: Harness, (part, families): &(&Proposal, Vec<String>)| {
        part.change
            .applied_to(&so_far, families)
            .with_context(|| format!("{} cannot join the bundle", part.id))
    };
    let change = Change::between(&harness, &parts.iter().try_fold(harness.clone(), apply)?);
    let listed = |text: fn(&Proposal) -> &str, joint: &str| {
        parts.iter().map(|(part, _)| text(part)).collect::<Vec<_>>().join(joint)
    };
    let metric = parts
        .iter()
        .map(|(part, _)| part.idea.metric)
        .reduce(|one, other| one.filter(|_| one == other))
        .flatten();
    let idea = Idea {
        title: listed(|part| &part.idea.title, " + "),
        hypothesis: listed(|part| &part.idea.hypothesis, " "),
        metric,
        ..Idea::default()
    };
    let mut trials = match parts.iter().find_map(|(part, _)| part.run.as_ref()) {
        Some(run) => store.trials(run).await?,
        None => Vec::new(),
    };
    trials.retain(|trial| trial.harness == harness.name);
    let author = Author::Bundle(parts.iter().map(|(part, _)| part.id.clone()).collect());
    Subject { harness, trials }.proposal(author, idea, change, None)
}
