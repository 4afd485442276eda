//! Reads the selected trajectories, and ranks what recurs in them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use anyhow::{Result, ensure};
use factory_query::Selection;
use factory_records::{RunKind, Trajectory, Trial, digest};
use factory_stats::costly;
use factory_store::{Manifest, Snapshot};
use rayon::prelude::*;
use serde::Serialize;

use crate::{
    Case, Cluster, Detectors, Finding,
    cluster::Cohort,
    detect::{DISCOVERED, template, verifier_lines},
};

/// Without a selector.
const LATEST_RUNS: usize = 30;
/// Held in memory at once, on each core. Far fewer would unpack each page of text several times.
const BATCH_STEPS: usize = 40_000;
/// Starts the name of what the tests said. It is no cause, since only a failure can have it.
pub(crate) const SYMPTOM: &str = "verifier: ";

/// A third of all tasks, by name, so that a task stays in or out when it is edited or the suite grows.
pub fn is_held_out(task: &str) -> bool {
    let name = task.rsplit('/').next().unwrap_or(task);
    u32::from_str_radix(&digest(name)[..8], 16).is_ok_and(|number| number % 3 == 0)
}

/// Trials that share something that is no habit of the agent's.
#[derive(Serialize)]
pub struct Group {
    pub what: String,
    pub trials: u64,
    pub tasks: BTreeSet<String>,
    pub example: String,
}

#[derive(Default)]
pub struct Failures {
    /// The worst first.
    pub clusters: Vec<Cluster>,
    pub symptoms: Vec<Group>,
    /// Failures of which only the result is known.
    pub unrecorded: Vec<Group>,
    /// Infrastructure, and broken tasks.
    pub apart: Vec<Group>,
    pub failures: u64,
    /// With no suspect cause.
    pub unexplained: u64,
    pub trials: u64,
    pub runs: usize,
    /// Those that are not read without a selector.
    pub earlier_runs: usize,
}

fn is_plain(one: &Manifest) -> bool {
    !matches!(one.run.kind, RunKind::Check | RunKind::Experiment)
}

/// Oldest first, without experiments and checks.
pub fn latest_runs(all: &[Manifest]) -> Vec<&Manifest> {
    let mut runs: Vec<_> = all.iter().filter(|one| is_plain(one)).collect();
    runs.split_off(runs.len().saturating_sub(LATEST_RUNS))
}

/// Oldest first. Without a selector, those of the latest runs.
pub fn selected(snapshot: &Snapshot, selector: Option<&str>) -> Result<Vec<Trial>> {
    let selection = Selection::new(snapshot, selector.filter(|selector| !selector.is_empty()))?;
    let mut runs = selection.runs.clone();
    if selector.is_none_or(str::is_empty) {
        runs = latest_runs(&snapshot.manifests);
        ensure!(
            !runs.is_empty(),
            "the store has no run yet\nhint: start one with `factory run`, or use `factory import`"
        );
    }
    let trials =
        runs.par_iter().map(|run| selection.trials_of(run)).collect::<Result<Vec<_>>>()?.concat();
    if trials.is_empty() { Err(selection.nothing()) } else { Ok(trials) }
}

/// Why a trial says nothing about its harness.
pub(crate) fn set_apart(snapshot: &Snapshot, trial: &Trial) -> Option<String> {
    let broken = snapshot
        .exclusions
        .iter()
        .find(|one| one.task_hash == trial.task_hash)
        .map(|one| format!("broken task: {}", template(&one.reason)));
    let why = || {
        let detail = trial.detail.as_deref().unwrap_or_default();
        // A provider's own words, where they come wrapped in JSON.
        let message =
            detail.split_once(r#""message":"#).and_then(|(_, rest)| rest.split('"').nth(1));
        let line = message.unwrap_or(detail).split([';', '\n']).next().unwrap_or_default();
        template(line.trim_start_matches("no test ran: "))
    };
    let lost = trial.cause.filter(|_| trial.outcome.is_some() && !trial.is_measured());
    broken.or_else(|| {
        lost.map(|cause| format!("{cause}: {}", why()).trim_end_matches([':', ' ']).to_owned())
    })
}

/// Of those that say something about a harness.
pub fn cases(snapshot: &Snapshot, trials: &[Trial], detectors: &Detectors) -> Result<Vec<Case>> {
    // The oracle has no model, and no behaviour.
    let has_agent = |trial: &&Trial| {
        trial.model.is_some() || !["oracle", "nop"].contains(&trial.harness.as_str())
    };
    let telling: Vec<&Trial> = trials
        .iter()
        .filter(has_agent)
        .filter(|trial| set_apart(snapshot, trial).is_none())
        .collect();
    let case = |trajectory: Trajectory| {
        let mut found = detectors.find(&trajectory);
        let said = verifier_lines(&trajectory).filter(|_| trajectory.trial.failed());
        found.extend(said.map(|(step, line)| {
            (format!("{SYMPTOM}{}", template(line)), Finding::new([step], line))
        }));
        Case { trial: trajectory.trial, found }
    };
    let batches: Vec<_> = telling
        .chunk_by(|one, next| one.run == next.run)
        .flat_map(|run| {
            let steps: usize = run.iter().map(|trial| trial.last_step as usize + 1).sum();
            run.chunks(run.len().div_ceil(steps.div_ceil(BATCH_STEPS)))
        })
        .collect();
    let read = |batch: &&[&Trial]| {
        Ok(snapshot
            .trajectories(batch.iter().copied().cloned().collect())?
            .into_par_iter()
            .map(case)
            .collect())
    };
    Ok(batches
        .par_iter()
        .map(read)
        .collect::<Result<Vec<Vec<_>>>>()?
        .into_iter()
        .flatten()
        .collect())
}

/// The worst first.
pub fn clusters(cases: &[Case], detectors: &Detectors) -> Vec<Cluster> {
    let mut harnesses = BTreeMap::<&str, Vec<&Case>>::new();
    cases.iter().for_each(|case| harnesses.entry(&case.trial.harness).or_default().push(case));
    let mut found = Vec::new();
    for cohort in harnesses.into_values().map(Cohort::new) {
        let mut causes = BTreeMap::<&str, Vec<(usize, &Finding)>>::new();
        for (at, case) in cohort.cases.iter().enumerate() {
            case.found
                .iter()
                .for_each(|(cause, finding)| causes.entry(cause).or_default().push((at, finding)));
        }
        // Whatever the outcomes: choosing by them would spoil the test.
        let is_spread = |members: &[(usize, &Finding)]| {
            members.len() >= 3
                && members.iter().any(|&(at, _)| {
                    cohort.cases[at].trial.task != cohort.cases[members[0].0].trial.task
                })
        };
        causes.retain(|cause, members| {
            !cause.starts_with(SYMPTOM) && (!cause.starts_with(DISCOVERED) || is_spread(members))
        });
        found.extend(causes.iter().map(|(cause, members)| cohort.cluster(cause, members)));
    }
    let (mut clusters, habits): (Vec<Cluster>, Vec<_>) = found.into_iter().unzip();
    for (cluster, is_costly) in clusters.iter_mut().zip(costly(&habits)) {
        cluster.is_costly = is_costly && cluster.recurs();
        (cluster.description, cluster.rule) =
            (detectors.description(&cluster.cause), detectors.rule(&cluster.cause).cloned());
    }
    clusters.sort_by_key(|cluster| Reverse(cluster.rank()));
    clusters
}

fn groups<'a>(members: impl Iterator<Item = (String, &'a Trial)>) -> Vec<Group> {
    let mut groups = BTreeMap::new();
    for (what, trial) in members {
        let group = groups.entry(what.clone()).or_insert_with(|| Group {
            what,
            trials: 0,
            tasks: BTreeSet::new(),
            example: trial.trial_id.clone(),
        });
        group.trials += 1;
        group.tasks.insert(trial.task.clone());
    }
    let mut groups: Vec<Group> = groups.into_values().collect();
    groups.sort_by_key(|group| Reverse(group.trials));
    groups
}

impl Failures {
    pub fn of(snapshot: &Snapshot, selector: Option<&str>, detectors: &Detectors) -> Result<Self> {
        let trials = selected(snapshot, selector)?;
        let cases = cases(snapshot, &trials, detectors)?;
        let clusters = clusters(&cases, detectors);
        // Of the many errors, some go with failure by chance, and would seem to explain everything.
        let explains = |cluster: &&Cluster| {
            cluster.is_costly || (cluster.is_suspect() && !cluster.is_discovered())
        };
        let suspects: BTreeSet<_> = clusters
            .iter()
            .filter(explains)
            .map(|cluster| (&cluster.harness, &cluster.cause))
            .collect();
        let failed = || cases.iter().filter(|case| case.trial.failed());
        let said = failed().flat_map(|case| {
            case.found
                .keys()
                .filter_map(|cause| Some((cause.strip_prefix(SYMPTOM)?.to_owned(), &case.trial)))
        });
        Ok(Self {
            failures: failed().count() as u64,
            unexplained: failed()
                .filter(|case| {
                    !case.found.keys().any(|cause| suspects.contains(&(&case.trial.harness, cause)))
                })
                .count() as u64,
            symptoms: groups(said)
                .into_iter()
                .filter(|group| group.tasks.len() >= 2 && group.what != "*")
                .collect(),
            apart: groups(
                trials.iter().filter_map(|trial| Some((set_apart(snapshot, trial)?, trial))),
            ),
            unrecorded: groups(
                failed()
                    .map(|case| &case.trial)
                    .filter(|trial| trial.replies == 0 && trial.source_format.is_some())
                    .map(|trial| {
                        (
                            format!(
                                "{}: {}",
                                trial.harness,
                                trial.cause.map_or("the tests failed".to_owned(), |cause| cause
                                    .to_string())
                            ),
                            trial,
                        )
                    }),
            ),
            earlier_runs: snapshot
                .manifests
                .iter()
                .filter(|one| is_plain(one) && selector.is_none_or(str::is_empty))
                .count()
                .saturating_sub(LATEST_RUNS),
            trials: trials.len() as u64,
            runs: trials.chunk_by(|one, next| one.run == next.run).count(),
            clusters,
        })
    }
}
