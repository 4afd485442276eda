//! One cause in one harness's trials, and what it goes with.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use factory_records::Trial;
use factory_stats::{Count, Estimate, Habit, Interval, Sample, Stratum, excess};
use serde::{Deserialize, Serialize};

use crate::{Finding, Rule, detect::DISCOVERED};

const EXAMPLES: usize = 5;
const CONFIDENCE: f64 = 0.95;
/// Starts the names of the causes that are defined by a trial's length, and so are not adjusted for it.
const TIMEOUT_PREFIX: &str = "timeout_";

/// A trial, with the causes that were found in it.
#[derive(Clone)]
pub struct Case {
    pub trial: Trial,
    pub found: BTreeMap<String, Finding>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Cluster {
    pub harness: String,
    pub cause: String,
    pub description: String,
    /// So that an experiment can find the cause again.
    pub rule: Option<Rule>,
    /// How many it is in, of all failed and of all passed trials, and of those from real use.
    pub failures: u64,
    pub of_failures: u64,
    pub passes: u64,
    pub of_passes: u64,
    pub real_uses: u64,
    pub of_real_uses: u64,
    /// Of its failures.
    pub tasks: BTreeSet<String>,
    pub families: BTreeMap<String, u64>,
    /// Of the pass rate. None where no task has attempts both with and without it.
    pub points: Option<Estimate>,
    /// Over all its trials.
    pub dollars: Option<Estimate>,
    pub minutes: Option<Estimate>,
    /// It goes with failure more than chance would allow, given all the causes that were tried.
    pub is_costly: bool,
    /// Its share of the trials in the earlier half of the runs, and in the later.
    pub trend: Option<[f64; 2]>,
    pub examples: Vec<Example>,
    pub simulated: bool,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Example {
    pub trial_id: String,
    pub task: String,
    pub model: String,
    pub outcome: String,
    #[serde(flatten)]
    pub finding: Finding,
}

/// One harness's cases, oldest first, with what every cause needs to know of them.
pub(crate) struct Cohort<'a> {
    pub cases: Vec<&'a Case>,
    /// Each case's: the same task, model and version of the harness.
    strata: Vec<usize>,
    /// Of failure, dollars and minutes, in each stratum.
    totals: Vec<[Sample; 3]>,
    /// In each stratum, for seconds and for replies: the lengths of the passed trials and of the failed ones.
    lengths: Vec<[[Sample; 2]; 2]>,
    /// Failed, passed, and from real use.
    counts: [u64; 3],
    /// The first case of the later half of the runs.
    later: usize,
}

fn amounts(trial: &Trial) -> [Option<f64>; 3] {
    [Some(trial.failed().into()), trial.cost_usd, trial.agent_seconds.map(|seconds| seconds / 60.0)]
        .map(|amount| amount.filter(|_| trial.is_measured()))
}

fn add(sums: &mut [Sample; 3], trial: &Trial) {
    sums.iter_mut()
        .zip(amounts(trial))
        .for_each(|(sum, amount)| *sum = amount.map_or(*sum, |amount| sum.with(amount)));
}

/// Returns `Cohort::lengths`. `strata` has the stratum of each case.
fn sum_lengths(cases: &[&Case], strata: &[usize], stratum_count: usize) -> Vec<[[Sample; 2]; 2]> {
    let mut lengths = vec![[[Sample::default(); 2]; 2]; stratum_count];
    let measured = cases.iter().zip(strata).filter(|(case, _)| case.trial.is_measured());
    for (Case { trial, .. }, &stratum) in measured {
        let measures = [trial.agent_seconds, Some(trial.replies.into())];
        for (by_outcome, length) in lengths[stratum].iter_mut().zip(measures) {
            let sample = &mut by_outcome[usize::from(trial.failed())];
            *sample = length.map_or(*sample, |length| sample.with(length));
        }
    }
    lengths
}

fn counts<'a>(trials: impl Iterator<Item = &'a Trial> + Clone) -> [u64; 3] {
    [Trial::failed, Trial::passed, |trial: &Trial| trial.outcome.is_none()]
        .map(|is_it| trials.clone().filter(|trial| is_it(trial)).count() as u64)
}

impl<'a> Cohort<'a> {
    pub fn new(cases: Vec<&'a Case>) -> Self {
        let (mut numbers, mut totals) = (HashMap::new(), Vec::new());
        let mut stratum = |Case { trial, .. }: &'a Case| {
            let next = numbers.len();
            let number = *numbers
                .entry((
                    &trial.task_hash,
                    &trial.harness_hash,
                    &trial.provider,
                    &trial.model,
                    &trial.reasoning_effort,
                    &trial.limits,
                ))
                .or_insert(next);
            totals.resize(numbers.len(), Default::default());
            add(&mut totals[number], trial);
            number
        };
        let strata: Vec<usize> = cases.iter().map(|case| stratum(case)).collect();
        let lengths = sum_lengths(&cases, &strata, totals.len());
        let runs: Vec<usize> =
            cases.chunk_by(|one, next| one.trial.run == next.trial.run).map(<[_]>::len).collect();
        let (later, counts) =
            (runs[..runs.len() / 2].iter().sum(), counts(cases.iter().map(|case| &case.trial)));
        Self { cases, strata, totals, lengths, counts, later }
    }

    /// `members` are positions among its cases, in order.
    pub fn cluster(&self, cause: &str, members: &[(usize, &Finding)]) -> (Cluster, Habit) {
        let trials = || members.iter().map(|&(at, _)| &self.cases[at].trial);
        let mut with = BTreeMap::<usize, [Sample; 3]>::new();
        members.iter().for_each(|&(at, _)| {
            add(with.entry(self.strata[at]).or_default(), &self.cases[at].trial)
        });
        let sides = |amount: usize| {
            with.iter()
                .map(|(&stratum, with)| {
                    [self.totals[stratum][amount].without(with[amount]), with[amount]]
                })
                .collect::<Vec<_>>()
        };
        let count = |failures: Sample| Count {
            passed: failures.count - failures.sum as u64,
            measured: failures.count,
        };
        let strata = sides(0)
            .into_iter()
            .map(|[without, with]| Stratum { control: count(without), treatment: count(with) })
            .collect();

        let ([failures, passes, real_uses], [of_failures, of_passes, of_real_uses]) =
            (counts(trials()), self.counts);
        let per_trial = |total: Estimate| {
            let share = |failures: f64| failures / (of_failures + of_passes) as f64;
            Estimate {
                estimate: share(total.estimate),
                interval: total
                    .interval
                    .map(|Interval { low, high }| Interval { low: share(low), high: share(high) }),
            }
        };
        let mut families = BTreeMap::new();
        trials().filter(|trial| trial.failed()).for_each(|trial| {
            *families.entry(trial.family.clone().unwrap_or("unknown".to_owned())).or_default() += 1
        });
        let earlier = members.partition_point(|&(at, _)| at < self.later);
        let cluster = Cluster {
            harness: self.cases[0].trial.harness.clone(),
            cause: cause.to_owned(),
            failures,
            of_failures,
            passes,
            of_passes,
            real_uses,
            of_real_uses,
            tasks: trials()
                .filter(|trial| trial.failed())
                .map(|trial| trial.task.clone())
                .collect(),
            families,
            // Where nothing passes, nothing can be seen to cost a pass.
            points: excess(&sides(0), CONFIDENCE)
                .map(per_trial)
                .filter(|_| self.cases.iter().any(|case| case.trial.passed())),
            dollars: excess(&sides(1), CONFIDENCE),
            minutes: excess(&sides(2), CONFIDENCE),
            trend: (self.later > 0).then(|| {
                [
                    earlier as f64 / self.later as f64,
                    (members.len() - earlier) as f64 / (self.cases.len() - self.later) as f64,
                ]
            }),
            examples: self.examples(members),
            simulated: trials().any(|trial| trial.simulated),
            ..Cluster::default()
        };
        let is_named = !cluster.is_discovered();
        let list_lengths =
            |measure: usize| with.keys().map(|&stratum| self.lengths[stratum][measure]).collect();
        let lengths = if cause.starts_with(TIMEOUT_PREFIX) {
            Vec::new()
        } else {
            [0, 1].map(list_lengths).into()
        };
        (cluster, Habit { is_named, strata, lengths })
    }

    /// One from each task: first the failures at tasks that can be passed, and the latest.
    fn examples(&self, members: &[(usize, &Finding)]) -> Vec<Example> {
        let (mut members, mut tasks) = (members.to_vec(), BTreeSet::new());
        members.sort_by_key(|&(at, _)| {
            std::cmp::Reverse((
                self.cases[at].trial.failed(),
                self.totals[self.strata[at]][0].mean() < Some(1.0),
                at,
            ))
        });
        let example = |(trial, finding): (&Trial, &Finding)| Example {
            trial_id: trial.trial_id.clone(),
            task: trial.task.clone(),
            model: trial.model.clone().unwrap_or_default(),
            outcome: trial.outcome.map_or("real use".to_owned(), |outcome| outcome.to_string()),
            finding: finding.clone(),
        };
        let cases = members.into_iter().map(|(at, finding)| (&self.cases[at].trial, finding));
        cases.filter(|(trial, _)| tasks.insert(&trial.task)).take(EXAMPLES).map(example).collect()
    }
}

impl Cluster {
    /// From an error's text, by no detector.
    pub fn is_discovered(&self) -> bool {
        self.cause.starts_with(DISCOVERED)
    }

    /// One failure, or one task, says little.
    pub fn recurs(&self) -> bool {
        self.failures >= 3 && self.tasks.len() >= 2
    }

    /// It recurs, and attempts with it fail more often: than others at the same task or, where no task tells, than others at all.
    pub fn is_suspect(&self) -> bool {
        let is_more_common = self.failures * self.of_passes.max(1) > self.passes * self.of_failures;
        self.recurs() && self.points.map_or(is_more_common, |points| points.estimate > 0.0)
    }

    /// Higher is worse. The interval's low end favours what is surely large over what is perhaps so.
    pub(crate) fn rank(&self) -> (bool, bool, bool, i64, u64, u64) {
        let floor =
            self.points.and_then(|points| Some((points.estimate + points.interval?.low) / 2.0));
        (
            self.is_costly,
            self.is_suspect(),
            self.recurs(),
            (floor.unwrap_or(0.0) * 1e9) as i64,
            self.failures,
            self.real_uses,
        )
    }
}
