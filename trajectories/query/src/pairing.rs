//! Sets two sides' tallies beside each other, task by task.

use std::collections::{BTreeMap, BTreeSet};

use factory_stats::{Cell, Count, Pairs, Sample};

use crate::{Group, Summary, Tally};

/// One task, and one model where the sides are compared within models.
pub struct Pair {
    pub task: String,
    pub model: Option<String>,
    pub sides: [Tally; 2],
}

#[derive(Default)]
pub struct Paired {
    pub pairs: Vec<Pair>,
    /// The pairs in which one side has no trial. They show whether tasks were chosen by their outcomes.
    pub(crate) one_sided: Vec<Pair>,
    /// The tasks that only the one side ran.
    pub unshared: [BTreeSet<String>; 2],
    /// Tasks of which the sides ran different versions.
    pub changed: BTreeSet<String>,
}

/// Tools hash tasks in different ways, and each imported hash says whose it is.
fn hasher(hash: &str) -> &str {
    hash.split_once(':').map_or("", |(tool, _)| tool)
}

impl Paired {
    /// Adds what these groups of A and of B ran.
    pub(crate) fn add(
        &mut self,
        model: Option<&str>,
        summaries: [&Summary; 2],
        groups: [&[&Group]; 2],
    ) {
        let mut by_name = BTreeMap::<&str, [BTreeMap<&str, Tally>; 2]>::new();
        for side in 0..2 {
            for (task, tally) in groups[side].iter().flat_map(|group| &group.tasks) {
                let task = &summaries[side].tasks[*task];
                // A registry puts its own name before a task's.
                let is_shared = |name: &str| {
                    summaries[1 - side].tasks.binary_search_by_key(&name, |task| &task.name).is_ok()
                };
                let name = task
                    .name
                    .split_once('/')
                    .map(|(_, last)| last)
                    .filter(|last| is_shared(last) && !is_shared(&task.name));
                *by_name.entry(name.unwrap_or(&task.name)).or_default()[side]
                    .entry(&task.hash)
                    .or_default() += tally;
            }
        }
        for (name, [a, b]) in by_name {
            let build_pair =
                |sides| Pair { task: name.to_owned(), model: model.map(str::to_owned), sides };
            let shared: Vec<[Tally; 2]> =
                a.iter().filter_map(|(hash, a)| Some([*a, *b.get(hash)?])).collect();
            let total = |versions: &BTreeMap<&str, Tally>| versions.values().sum();
            if a.is_empty() || b.is_empty() {
                self.unshared[usize::from(a.is_empty())].insert(name.to_owned());
                self.one_sided.push(build_pair([total(&a), total(&b)]));
            } else if !shared.is_empty() {
                self.pairs.extend(shared.into_iter().map(build_pair));
            } else if a.keys().any(|a| b.keys().any(|b| hasher(a) == hasher(b))) {
                self.changed.insert(name.to_owned());
            } else {
                self.pairs.push(build_pair([total(&a), total(&b)]));
            }
        }
    }
}

/// Returns a side's trials that are evidence, and the number of its unmeasured trials and flagged passes. The statistics treat those
/// as missing. With `strict`, they count as failed instead.
fn split_evidence(tally: &Tally, strict: bool) -> (Count, u64) {
    let measured = if strict { tally.planned } else { tally.measured - tally.flagged };
    let count = Count { passed: tally.passed - tally.flagged, measured };
    (count, tally.planned - count.measured)
}

/// With `strict`, the unmeasured count as failed.
pub(crate) fn for_statistics<'a>(
    pairs: impl Iterator<Item = &'a Pair> + Clone,
    strict: bool,
) -> Pairs {
    let mut task_indices = BTreeMap::new();
    let mut model_indices = BTreeMap::new();
    let cell = |Pair { task, model, sides }: &'a Pair| {
        let evidence = sides.each_ref().map(|side| split_evidence(side, strict));
        let next_task_index = task_indices.len();
        let next_model_index = model_indices.len();
        Cell {
            task: *task_indices.entry(task).or_insert(next_task_index),
            model: *model_indices.entry(model).or_insert(next_model_index),
            counts: evidence.map(|(count, _)| count),
            unmeasured: evidence.map(|(_, missing_count)| missing_count),
        }
    };
    Pairs {
        changed_count: 0,
        logs: [0, 1].map(|amount| {
            pairs
                .clone()
                .map(|pair| pair.sides.each_ref().map(|side| side.logs()[amount]))
                .collect()
        }),
        amounts: [Tally::cost_usd, Tally::agent_seconds]
            .map(|amount| per_task(pairs.clone(), amount).0),
        cache_share: pairs
            .clone()
            .filter_map(|pair| Some([pair.sides[0].cache_share()?, pair.sides[1].cache_share()?]))
            .collect(),
        cells: pairs.clone().map(cell).collect(),
    }
}

/// Each side's mean amount for each task, summed over its models, and how many pairs have both.
pub(crate) fn per_task<'a>(
    pairs: impl Iterator<Item = &'a Pair>,
    amount: fn(&Tally) -> Sample,
) -> (Vec<[f64; 2]>, usize) {
    let (mut by_task, mut known) = (BTreeMap::<&str, [f64; 2]>::new(), 0);
    for pair in pairs {
        if let [Some(a), Some(b)] = pair.sides.each_ref().map(|side| amount(side).mean()) {
            let sums = by_task.entry(&pair.task).or_default();
            (*sums, known) = ([sums[0] + a, sums[1] + b], known + 1);
        }
    }
    (by_task.into_values().collect(), known)
}
