//! Results by cell, for statements about other tasks than those that were run.

use std::collections::BTreeMap;

use super::{Course, Pairs};
use crate::Estimate;

const CONFIDENCE: f64 = 0.95;

/// One treatment's pairs at one task and model.
#[derive(Clone, Default)]
pub(super) struct CellTally {
    /// The score, before any confirmation.
    score: Pairs,
    /// The pairs in which the change may have acted: all but the exact ties of forks.
    pub untied_count: u64,
}

impl CellTally {
    pub fn add_pair(&mut self, score: &Pairs, is_confirmation: bool, is_tie: bool) {
        if !is_confirmation {
            self.score = self.score.plus(score);
        }
        self.untied_count += u64::from(!is_tie);
    }
}

/// Some of an experiment's cells.
#[derive(Clone, Copy)]
pub enum Subset<'a> {
    /// Those of the families with these indices.
    Families(&'a [usize]),
    /// Those of the model with this index.
    Model(usize),
    /// Every cell.
    All,
}

impl Course {
    /// Returns the change in score on `subset`, with its 95% interval for other tasks like these. `task_names` has the
    /// task of each cell. The interval is not adjusted for early stopping.
    pub fn estimate_across_tasks(
        &self,
        track: usize,
        subset: Subset,
        task_names: &[&str],
    ) -> Option<Estimate> {
        let mut by_task = BTreeMap::<&str, Pairs>::new();
        for (index, cell) in self.cells.iter().enumerate() {
            let is_included = match subset {
                Subset::Families(families) => families.contains(&cell.family),
                Subset::Model(model) => cell.model == model,
                Subset::All => true,
            };
            if is_included {
                let pairs = by_task.entry(task_names[index]).or_default();
                *pairs = pairs.plus(&self.tracks[track].by_cell[index].score);
            }
        }
        Pairs::estimate_across_tasks(&Vec::from_iter(by_task.into_values()), CONFIDENCE)
    }
}
