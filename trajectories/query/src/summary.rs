//! Tallies for each group of trials, and for each task within it.
//!
//! This reads Parquet's dictionaries directly: grouping by the text itself takes several times as long.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use factory_records::RunKind;
use factory_store::{Exclusion, Spend, Store, Table};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use strum::{Display, EnumString, VariantNames};

use crate::{
    Selection, Tally,
    grouping::{Grouping, Values},
    tally::Figures,
};

#[derive(Clone, Copy, Debug, Display, EnumString, Eq, PartialEq, VariantNames)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum By {
    Harness,
    Model,
    Family,
    Task,
    Category,
    Run,
}

impl By {
    pub const USUAL: &[Self] = &[Self::Harness, Self::Model];

    /// Returns the columns to group by. They always include `limits`.
    pub fn columns(by: &[Self]) -> Vec<&'static str> {
        let columns = by.iter().flat_map(|by| match by {
            Self::Harness => &["harness", "harness_hash"][..],
            Self::Model => &["provider", "model", "reasoning_effort", "family"],
            Self::Family => &["family"],
            Self::Task => &["task", "task_hash"],
            Self::Category => &["category"],
            Self::Run => &["run"],
        });
        let mut seen = HashSet::new();
        columns.copied().chain(["limits"]).filter(|column| seen.insert(*column)).collect()
    }
}

/// The values that a group's trials share.
#[derive(Clone, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub struct Key(pub Vec<(&'static str, Option<String>)>);

impl Key {
    pub fn get(&self, column: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| *name == column)?.1.as_deref()
    }
}

#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Task {
    pub name: String,
    pub hash: String,
}

pub struct Group {
    pub key: Key,
    pub is_real_use: bool,
    pub total: Tally,
    /// By place in the summary's `tasks`, in order. Excluded tasks are not here.
    pub tasks: Vec<(usize, Tally)>,
}

pub struct Summary {
    pub groups: Vec<Group>,
    /// In order of name.
    pub tasks: Vec<Task>,
    /// Those that took selected trials out of the figures. Their spend still counts.
    pub exclusions: Vec<Exclusion>,
    /// The spend of each experiment that is left out.
    pub experiment_spends: Vec<Spend>,
}

/// By whether it is real use, group and task.
type Cells = FxHashMap<(bool, u32, u32), Tally>;

pub async fn summary(store: &Store, selector: Option<&str>, by: &[By]) -> Result<Summary> {
    store.read(|snapshot| Summary::of(&Selection::new(snapshot, selector)?, &By::columns(by))).await
}

impl Summary {
    /// Selecting nothing is an error that lists what exists.
    pub fn of(selection: &Selection, columns: &[&'static str]) -> Result<Self> {
        let summary = Self::of_any(selection, columns)?;
        if summary.groups.is_empty() { Err(selection.nothing()) } else { Ok(summary) }
    }

    pub fn of_any(selection: &Selection, columns: &[&'static str]) -> Result<Self> {
        Self::scan(selection, columns, true)
    }

    /// With no `tasks`, for when there would be as many tallies as trials.
    pub fn totals(selection: &Selection, columns: &[&'static str]) -> Result<Self> {
        Self::scan(selection, columns, false)
    }

    fn scan(selection: &Selection, columns: &[&'static str], per_task: bool) -> Result<Self> {
        let exclusions = &selection.snapshot.exclusions;
        let excluded: HashSet<&str> = exclusions.iter().map(|one| one.task_hash.as_str()).collect();
        let (groups, tasks) = (Grouping::new(columns), Grouping::new(&["task", "task_hash"]));
        let mut cells = Cells::default();
        for table in [Table::Trials, Table::Tries] {
            cells = merged(
                cells,
                tally(selection, table, [&groups, &tasks], per_task || !excluded.is_empty())?,
            );
        }

        let task = |values: Values| {
            let mut texts = values.into_iter().flatten();
            Task { name: texts.next().unwrap_or_default(), hash: texts.next().unwrap_or_default() }
        };
        let found: Vec<Task> = tasks.into_values().into_iter().map(task).collect();
        let (keys, mut by_group) = (groups.into_values(), BTreeMap::<_, Vec<_>>::new());
        let mut is_selected = vec![false; found.len()];
        for ((is_real_use, group, task), tally) in cells {
            is_selected[task as usize] = true;
            by_group.entry((is_real_use, group)).or_default().push((task as usize, tally));
        }
        let mut order: Vec<usize> = (0..found.len()).filter(|&task| is_selected[task]).collect();
        order.sort_by_key(|&task| &found[task]);
        let mut places = vec![0; found.len()];
        order.iter().enumerate().for_each(|(place, &task)| places[task] = place);
        let is_excluded: Vec<bool> =
            found.iter().map(|task| excluded.contains(&*task.hash)).collect();

        let group = |((is_real_use, key), mut tasks): ((bool, u32), Vec<(usize, Tally)>)| {
            let mut total = Tally::default();
            tasks.retain_mut(|(task, tally)| {
                if is_excluded[*task] {
                    tally.exclude();
                }
                total += tally;
                *task = places[*task];
                per_task && tally.planned > 0
            });
            tasks.sort_by_key(|(task, _)| *task);
            let key = Key(columns.iter().copied().zip(keys[key as usize].clone()).collect());
            Group { key, is_real_use, total, tasks }
        };
        let mut groups: Vec<Group> = by_group.into_par_iter().map(group).collect();
        groups.sort_by(|a, b| (a.is_real_use, &a.key).cmp(&(b.is_real_use, &b.key)));
        let tasks: Vec<Task> = order.into_iter().map(|task| found[task].clone()).collect();
        let applies = |one: &&Exclusion| tasks.iter().any(|task| task.hash == one.task_hash);
        let experiment_spends = selection.experiments.iter().map(|one| one.spend()).collect();
        Ok(Self {
            groups,
            experiment_spends,
            exclusions: exclusions.iter().filter(applies).cloned().collect(),
            tasks,
        })
    }

    /// The groups that have verdicts.
    pub fn graded(&self) -> impl Iterator<Item = &Group> {
        self.groups.iter().filter(|group| !group.is_real_use)
    }
}

fn tally(
    selection: &Selection,
    table: Table,
    [groups, tasks]: [&Grouping; 2],
    per_task: bool,
) -> Result<Cells> {
    let columns =
        [groups.columns, tasks.columns, &Figures::columns(), &selection.columns()].concat();
    // One map for each thread, as merging them costs more than an uneven share does.
    let share = selection.runs.len().div_ceil(rayon::current_num_threads()).max(1);
    let files = selection
        .snapshot
        .files(selection.runs.iter().copied(), table)
        .with_min_len(share.div_ceil(2));
    let parts = files.try_fold(Cells::default, |mut cells, file| {
        let (run, file) = file?;
        let is_real_use = run.run.kind == RunKind::RealUse;
        for batch in file.columns(&columns)? {
            let batch = batch?;
            let selected = selection.flags(run, &batch)?;
            if selected.true_count() > 0 {
                let (figures, group, task) =
                    (Figures::of(&batch), groups.numbers(&batch), tasks.numbers(&batch));
                for row in selected.values().set_indices() {
                    let cell = cells
                        .entry((is_real_use, group[row], if per_task { task[row] } else { 0 }))
                        .or_default();
                    if table == Table::Trials {
                        cell.mark(task[row]);
                    }
                    figures.add(row, table == Table::Tries, cell);
                }
            }
        }
        Ok(cells)
    });
    parts.try_reduce(Cells::default, |a, b| Ok(merged(a, b)))
}

fn merged(a: Cells, b: Cells) -> Cells {
    let (mut larger, smaller) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    smaller.into_iter().for_each(|(key, tally)| *larger.entry(key).or_default() += &tally);
    larger
}
