//! B against A, paired by task.

use std::{
    collections::{BTreeMap, BTreeSet},
    iter::once,
};

use anyhow::{Result, ensure};
use factory_records::Instant;
use factory_stats::{Bias, Cell, Criteria, Estimate, Judgement, judge, paired_rates, ratio};
use factory_store::Snapshot;

use crate::{
    Group, Key, Pair, Paired, Selection, Summary, Tally,
    pairing::{for_statistics, per_task},
};

/// The chance of a false `worse`, and again of a false `better`.
const ALPHA: f64 = 0.025;
const COLUMNS: [&str; 6] =
    ["provider", "model", "reasoning_effort", "limits", "harness", "harness_hash"];
/// The columns to pair within, in order of preference. The first under which the sides meet is used.
const PAIRING_COLUMNS: [&[&str]; 8] = [
    &["provider", "model", "reasoning_effort", "limits"],
    &["model", "reasoning_effort", "limits"],
    &["model", "limits"],
    &["provider", "model", "reasoning_effort"],
    &["model", "reasoning_effort"],
    &["model"],
    &["limits"],
    &[],
];

#[derive(Clone, Copy)]
pub struct Terms {
    /// Counts unmeasured trials as failed.
    pub strict: bool,
    /// The difference in pass rate within which the sides are equivalent.
    pub margin: f64,
}

impl Default for Terms {
    fn default() -> Self {
        Self { strict: false, margin: 0.03 }
    }
}

/// A cost or a time per trial, on the tasks for which both sides have it.
pub struct Amounts {
    pub tasks: usize,
    pub means: [f64; 2],
    /// B's over A's.
    pub ratio: Option<Estimate>,
}

/// Of all the pairs, or of one model's.
pub struct Outcome {
    pub model: Option<String>,
    pub tasks: usize,
    pub totals: [Tally; 2],
    /// Means over tasks, so their difference is the estimate.
    pub rates: Option<[f64; 2]>,
    pub judgement: Judgement,
    /// How often the sides could have been compared as B's runs were added.
    pub look_count: u64,
    /// Cost and then time: on every paired task, and on those that both sides always passed.
    pub amounts: [[Option<Amounts>; 2]; 2],
}

pub struct Comparison {
    pub selectors: [String; 2],
    pub terms: Terms,
    pub overall: Outcome,
    /// Where several are shared. Their tests are corrected for their number.
    pub by_model: Vec<Outcome>,
    pub paired: Paired,
    /// Models that only the one side ran, where the sides are compared within models.
    pub unshared_models: BTreeSet<String>,
    /// Whether a side counts several harnesses, versions or models as one.
    pub pools: [bool; 2],
    /// The limits of each side's paired trials.
    pub limits: [BTreeSet<Option<String>>; 2],
    pub exclusions: Vec<factory_store::Exclusion>,
}

type ByModel<'a> = BTreeMap<String, Vec<&'a Group>>;

fn by_model<'a>(summary: &'a Summary, columns: &[&str]) -> ByModel<'a> {
    let name = |key: &Key| {
        columns.iter().filter_map(|column| key.get(column)).collect::<Vec<_>>().join(" ")
    };
    let mut models = ByModel::new();
    summary.graded().for_each(|group| models.entry(name(&group.key)).or_default().push(group));
    models
}

/// Returns the limits of the `shared` models on one side. Fails if a pair would pool different limits.
fn collect_limits(
    side: &ByModel,
    shared: &[&String],
    selector: &str,
) -> Result<BTreeSet<Option<String>>> {
    let mut all_limits = BTreeSet::new();
    for model in shared {
        let get_limits = |group: &&Group| group.key.get("limits").map(str::to_owned);
        let limits: BTreeSet<_> = side[*model].iter().map(get_limits).collect();
        let format_term =
            |limits: &Option<String>| format!("`limits={}`", limits.as_deref().unwrap_or_default());
        ensure!(
            limits.len() == 1,
            "`{selector}` selects trials with different limits\nhint: add {} to it",
            limits.iter().map(format_term).collect::<Vec<_>>().join(" or ")
        );
        all_limits.extend(limits);
    }
    Ok(all_limits)
}

/// Returns the start time of each run that has a selected trial.
fn list_start_times(selection: &Selection) -> Result<Vec<Instant>> {
    if let [only] = selection.runs[..] {
        return Ok(vec![only.run.started_at]);
    }
    let totals = Summary::totals(selection, &["run"])?;
    let runs = totals.graded().filter_map(|group| group.key.get("run"));
    runs.map(|run| Ok(selection.snapshot.run(run)?.run.started_at)).collect()
}

/// Returns the criteria that follow from the number and the order of the runs of `a` and `b`.
fn build_criteria(a: &Selection, b: &Selection, terms: Terms) -> Result<Criteria> {
    let start_times = [list_start_times(a)?, list_start_times(b)?];
    let is_visible =
        |side: usize| start_times[side].iter().min() <= start_times[1 - side].iter().max();
    Ok(Criteria {
        alpha: ALPHA,
        margin: terms.margin,
        look_count: start_times[1].len() as u64,
        is_visible: [0, 1].map(is_visible),
    })
}

impl Comparison {
    /// A trial that both selectors match counts for B alone.
    pub fn of(snapshot: &Snapshot, selectors: [&str; 2], terms: Terms) -> Result<Self> {
        let a = Selection::new(snapshot, Some(selectors[0]))?;
        let b = Selection::new(snapshot, Some(selectors[1]))?;
        let mut comparison = Self::from_selections([&a, &b], selectors, terms)?;
        // A selector that names the rerun's tasks would hide how they were chosen.
        let unfiltered = (a.filters_by_task() || b.filters_by_task())
            .then(|| [&a, &b].map(Selection::remove_task_terms))
            .and_then(|sides| Self::from_selections(sides.each_ref(), selectors, terms).ok());
        for outcome in once(&mut comparison.overall).chain(&mut comparison.by_model) {
            let is_explained_by_selection = unfiltered
                .iter()
                .flat_map(|all| once(&all.overall).chain(&all.by_model))
                .filter(|all| all.model == outcome.model && all.judgement.has_selection_bias)
                .any(|all| all.judgement.verdict != outcome.judgement.verdict);
            if is_explained_by_selection || a.filters_by_outcome() || b.filters_by_outcome() {
                outcome.judgement.withhold_verdict(Bias::SelectedTrials);
            }
        }
        Ok(comparison)
    }

    fn from_selections(
        [a, b]: [&Selection; 2],
        selectors: [&str; 2],
        terms: Terms,
    ) -> Result<Self> {
        let only_a = a.clone().without(b);
        let second = Summary::of(b, &COLUMNS)?;
        let first = Summary::of_any(&only_a, &COLUMNS)?;
        let criteria = build_criteria(&only_a, b, terms)?;
        if first.groups.is_empty() {
            Summary::of(a, &[])?;
        }
        ensure!(
            !first.groups.is_empty(),
            "every trial of `{}` is also one of `{}`\nhint: name two different sets, the baseline first",
            selectors[0],
            selectors[1]
        );
        let summaries = [&first, &second];

        let meet = |[a, b]: &[ByModel; 2]| a.keys().any(|model| b.contains_key(model));
        let found = PAIRING_COLUMNS
            .map(|name| summaries.map(|summary| by_model(summary, name)))
            .into_iter()
            .find(meet);
        let [a, b] = found.unwrap_or_default();
        let (mut paired, mut unshared_models) = (Paired::default(), BTreeSet::new());
        let shared: Vec<&String> = a.keys().filter(|model| b.contains_key(*model)).collect();
        unshared_models
            .extend(a.keys().chain(b.keys()).filter(|model| !shared.contains(model)).cloned());
        let limits = [
            collect_limits(&a, &shared, selectors[0])?,
            collect_limits(&b, &shared, selectors[1])?,
        ];
        for model in &shared {
            paired.add((shared.len() > 1).then_some(model), summaries, [&a[*model], &b[*model]]);
        }
        ensure!(
            !paired.pairs.is_empty(),
            "`{}` and `{}` share no graded task{}\nhint: `factory report SEL --by task` shows what each ran",
            selectors[0],
            selectors[1],
            if paired.changed.is_empty() { "" } else { " in the same version" }
        );

        let all_pairs = paired.pairs.iter().chain(&paired.one_sided);
        let of_model = |model: &&String| {
            let pairs = all_pairs.clone().filter(|pair| pair.model.as_ref() == Some(model));
            Outcome {
                model: Some(model.to_string()),
                ..Outcome::of(
                    pairs,
                    terms,
                    Criteria { alpha: ALPHA / shared.len() as f64, ..criteria },
                )
            }
        };
        let pools = [&a, &b].map(|side| shared.iter().any(|model| side[*model].len() > 1));
        let mut exclusions = [&first.exclusions[..], &second.exclusions].concat();
        exclusions.sort_by(|a, b| a.task_hash.cmp(&b.task_hash));
        exclusions.dedup_by(|a, b| a.task_hash == b.task_hash);
        Ok(Self {
            selectors: selectors.map(str::to_owned),
            terms,
            overall: Outcome::of(all_pairs.clone(), terms, criteria),
            by_model: shared.iter().filter(|_| shared.len() > 1).map(of_model).collect(),
            paired,
            unshared_models,
            pools,
            limits,
            exclusions,
        })
    }

    /// The pairs that one side passed more often than not and the other did not, the largest change first.
    pub fn flipped(&self) -> Vec<(&Pair, Cell)> {
        let cells = for_statistics(self.paired.pairs.iter(), self.terms.strict).cells;
        let usual = |cell: &Cell, side: usize| cell.counts[side].rate().map(|rate| rate > 0.5);
        let flips = |cell: &Cell| cell.gap().is_some() && usual(cell, 0) != usual(cell, 1);
        let mut flipped: Vec<_> =
            self.paired.pairs.iter().zip(cells).filter(|(_, cell)| flips(cell)).collect();
        let size = |cell: &Cell| cell.gap().unwrap_or(0.0).abs();
        flipped.sort_by(|(_, a), (_, b)| size(b).total_cmp(&size(a)));
        flipped
    }
}

impl Outcome {
    /// `pairs` includes the tasks that only one side ran.
    fn of<'a>(
        pairs: impl Iterator<Item = &'a Pair> + Clone,
        terms: Terms,
        criteria: Criteria,
    ) -> Self {
        let all = for_statistics(pairs.clone(), terms.strict);
        let pairs = pairs.filter(|pair| pair.sides.iter().all(|side| side.planned > 0));
        // Runs of different tasks or models add no look at the same ones.
        let max_attempts = all.cells.iter().map(|cell| cell.planned(1)).fold(1, u64::max);
        let look_count = criteria.look_count.clamp(1, max_attempts);
        let always = |tally: &Tally| {
            tally.passed > 0
                && tally.passed == if terms.strict { tally.planned } else { tally.measured }
        };
        let equal = pairs.clone().filter(|pair| pair.sides.iter().all(always));
        let tasks: BTreeSet<usize> =
            all.cells.iter().filter(|cell| cell.gap().is_some()).map(|cell| cell.task).collect();
        let sets: [Vec<&Pair>; 2] = [pairs.clone().collect(), equal.collect()];
        let amounts = [Tally::cost_usd, Tally::agent_seconds].map(|amount| {
            sets.each_ref().map(|set| {
                let (by_task, known) = per_task(set.iter().copied(), amount);
                let mean =
                    |side: usize| by_task.iter().map(|pair| pair[side]).sum::<f64>() / known as f64;
                (known > 0).then(|| Amounts {
                    tasks: by_task.len(),
                    means: [0, 1].map(mean),
                    ratio: ratio(&by_task, 0.95),
                })
            })
        });
        Self {
            model: None,
            tasks: tasks.len(),
            totals: [0, 1].map(|side| pairs.clone().map(|pair| &pair.sides[side]).sum()),
            rates: paired_rates(&all.cells),
            judgement: judge(&all.cells, Criteria { look_count, ..criteria }),
            look_count,
            amounts,
        }
    }
}
