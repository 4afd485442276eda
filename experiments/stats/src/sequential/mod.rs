//! An experiment that runs in stages, and stops each family once it has an answer.

mod advice;
mod allocation;
mod cell_tally;
mod course;
mod pairs;
mod scope;
pub mod simulation;
mod spending;

pub use advice::{Advice, Recommendation};
pub use cell_tally::Subset;
pub use course::{Course, Outlook, Track};
pub use pairs::Pairs;
pub use scope::{Judged, Scope, Stop, Verdict};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray, VariantNames};

use crate::Count;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Deserialize,
    Display,
    EnumString,
    Eq,
    PartialEq,
    Serialize,
    VariantArray,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Metric {
    #[default]
    PassRate,
    Cost,
    Time,
    /// The share of trials that show some behaviour.
    CauseRate,
}

impl Metric {
    /// Otherwise its changes are relative to the control's amount.
    pub fn is_rate(self) -> bool {
        matches!(self, Self::PassRate | Self::CauseRate)
    }
}

/// What is fixed before the first trial.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Terms {
    pub metric: Metric,
    /// The smallest gain worth having.
    pub effect: f64,
    /// The loss that is tolerated in score, cost and time.
    pub margins: [f64; 3],
    /// The most that each arm makes, on average over a family's cells.
    pub attempts: f64,
    /// For each treatment, the chance of calling it better on any family where it is not.
    pub alphas: Vec<f64>,
    /// A saving in cost or time must allow for unseen trials of up to this multiple of their task's mean. It is 0
    /// in experiments that were stored without it, which make no such allowance.
    #[serde(default)]
    pub runaway_factor: f64,
}

impl Terms {
    /// For one treatment, unless the user says otherwise.
    pub fn usual(metric: Metric) -> Self {
        let effect = if metric == Metric::PassRate { 0.05 } else { 0.1 };
        // Excluding rare runaway trials takes more pairs.
        let attempts = if metric.is_rate() { 10.0 } else { 20.0 };
        Self {
            metric,
            effect,
            margins: [0.05, 0.25, 0.25],
            attempts,
            alphas: vec![0.025],
            runaway_factor: 10.0,
        }
    }
}

/// One task on one model.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Cell {
    pub family: usize,
    pub model: usize,
    pub is_held_out: bool,
    /// Earlier trials only guide where attempts are spent. They are never evidence.
    pub history: Count,
    /// Of one trial's amount of the primary metric, relative to the usual, where that is no pass rate.
    pub variance: Option<f64>,
}

/// One attempt of each arm at one cell.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Block {
    pub cell: usize,
    /// Undoes how much more or less often than the others its cell was drawn.
    pub weight: f64,
    /// 0 is the control. In random order: where the cell forks, the first leads.
    pub arms: Vec<usize>,
    pub confirms: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Lineage {
    #[default]
    Whole,
    Led,
    /// It never differed from its leader.
    Tied,
    Rebuilt,
    /// It differed, and its sandbox could not be rebuilt.
    Broken,
}

/// What one arm's trial came to.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Seen {
    pub lineage: Lineage,
    /// None if it went unmeasured.
    pub passed: Option<bool>,
    pub cost_usd: Option<f64>,
    pub seconds: Option<f64>,
    /// A bit for each treatment, from the lowest: whether it shows the behaviour which that one is meant to prevent.
    pub shows: u32,
}
