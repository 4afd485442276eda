//! What an import took and what it skipped.

use std::collections::BTreeMap;

use factory_records::{Cause, Trial};
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Receipt {
    /// By format.
    pub taken: BTreeMap<String, Taken>,
    /// The runs that hold what was found.
    pub runs: Vec<String>,
    /// Files of which all or a part could not be imported.
    pub skipped: Vec<Skipped>,
    /// Files that needed a repair, or that were left out with no known loss.
    pub warnings: Vec<Skipped>,
    /// The harnesses whose trials have different settings, by name.
    pub variants: BTreeMap<String, Variants>,
    /// New and updated trials whose usage is a lower bound.
    pub trials_with_unmetered_requests: u64,
    /// JSON files of no format that can be imported.
    pub other_files: usize,
    /// Trials that their source scored 0 although the agent was not to blame, by cause.
    pub unmeasured_zeros: BTreeMap<Cause, u64>,
    pub failures: BTreeMap<Cause, u64>,
    /// The runs whose model was taken from a folder's name or from `--model`, with that model.
    pub assumed_models: BTreeMap<String, String>,
    pub runs_without_model: Vec<String>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Taken {
    pub new: u64,
    pub updated: u64,
    /// The store had them already.
    pub unchanged: u64,
    /// Of the new and updated trials.
    pub steps: u64,
    pub reported_cost_usd: f64,
}

/// The variants of one harness, each of which has its own row in reports.
#[derive(Serialize)]
pub struct Variants {
    pub count: usize,
    /// The dotted paths of the settings in which they differ.
    pub settings: Vec<String>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: String,
}

#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Change {
    New,
    Updated,
    Unchanged,
}

impl Receipt {
    pub(crate) fn count(&mut self, trial: &Trial, change: Change) {
        let taken = self
            .taken
            .entry(trial.source_format.clone().unwrap_or("factory".to_owned()))
            .or_default();
        match change {
            Change::New => taken.new += 1,
            Change::Updated => taken.updated += 1,
            Change::Unchanged => return taken.unchanged += 1,
        }
        taken.steps += u64::from(trial.steps);
        taken.reported_cost_usd += trial.reported_cost_usd.unwrap_or(0.0);
        self.trials_with_unmetered_requests += u64::from(trial.unmetered_requests > 0);
        match trial.cause {
            Some(cause) if trial.failed() => *self.failures.entry(cause).or_default() += 1,
            Some(cause) if trial.reward.is_some() => {
                *self.unmeasured_zeros.entry(cause).or_default() += 1
            }
            _ => {}
        }
    }
}
