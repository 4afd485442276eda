//! Seeded simulations of the statistics, on given pass rates, costs and times.

mod behaviors;
mod comparisons;
mod experiments;
mod nights;

pub use behaviors::simulate_behavior_claims;
pub use comparisons::{Rerun, RerunChoice, RerunLayout, simulate_looks, simulate_reruns};
pub use experiments::{Change, ExperimentRates, simulate_experiments};
pub use nights::{
    DEFAULT_TOLERANCE, GateRates, Scenario, simulate_lucky_baselines, simulate_nights,
};
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;
use serde::Deserialize;

use crate::{
    Cell, Count, Criteria, Interval, LogSample, Sample, judge, rate_across_tasks, rate_on_suite,
};

/// The standard deviation of the noise on the logarithm of a resampled cost, which prevents ties.
const COST_JITTER: f64 = 0.1;

/// What is known of one task on one model.
#[derive(Clone, Deserialize)]
pub struct TaskModel {
    /// The true pass rate.
    pub rate: f64,
    /// The costs to resample from.
    pub costs: Vec<f64>,
}

impl TaskModel {
    fn draw_cost(&self, rng: &mut ChaCha8Rng) -> f64 {
        self.costs.choose(rng).expect("a task has a cost") * (COST_JITTER * draw_normal(rng)).exp()
    }
}

/// A change in the cost of trials.
#[derive(Clone, Copy)]
pub struct CostChange {
    /// The factor on every trial.
    pub factor: f64,
    /// The share of trials that run away.
    pub runaway_share: f64,
    /// The further factor on those.
    pub runaway_factor: f64,
}

impl CostChange {
    /// Returns the change that multiplies every trial's cost by `factor`.
    pub const fn uniform(factor: f64) -> Self {
        Self { factor, runaway_share: 0.0, runaway_factor: 1.0 }
    }

    /// Returns the change that multiplies the cost of a share of trials, and of no others.
    pub const fn runaways(runaway_share: f64, runaway_factor: f64) -> Self {
        Self { factor: 1.0, runaway_share, runaway_factor }
    }

    /// Returns this change, scaled so that the mean cost stays the same.
    pub fn normalize_mean(self) -> Self {
        Self { factor: 1.0 / (1.0 + self.runaway_share * (self.runaway_factor - 1.0)), ..self }
    }

    fn draw_factor(self, rng: &mut ChaCha8Rng) -> f64 {
        self.factor * if rng.random_bool(self.runaway_share) { self.runaway_factor } else { 1.0 }
    }
}

/// Draws from the standard normal distribution (Box and Muller, 1958).
fn draw_normal(rng: &mut ChaCha8Rng) -> f64 {
    let radius = (-2.0 * (1.0 - rng.random::<f64>()).ln()).sqrt();
    radius * (std::f64::consts::TAU * rng.random::<f64>()).cos()
}

/// Returns the share of `repeat_count` calls of `trial` that return true.
fn measure_frequency(repeat_count: u32, mut trial: impl FnMut() -> bool) -> f64 {
    (0..repeat_count).filter(|_| trial()).count() as f64 / f64::from(repeat_count)
}

pub(crate) fn summarize_amounts(amounts: &[f64]) -> LogSample {
    let logs = amounts.iter().map(|amount| amount.ln());
    LogSample {
        sample: logs.clone().fold(Sample::default(), Sample::with),
        max: logs.fold(f64::MIN, f64::max),
    }
}

fn attempts(rng: &mut ChaCha8Rng, rate: f64, measured: u64) -> Count {
    Count { passed: (0..measured).filter(|_| rng.random_bool(rate)).count() as u64, measured }
}

/// How often each 95% interval holds the truth: a rate on this suite and across tasks, and then a
/// difference likewise. Each task has a rate under A and one under B.
pub fn coverage(tasks: &[[f64; 2]], tries: u64, repeats: u32) -> [f64; 4] {
    let mut rng = ChaCha8Rng::seed_from_u64(tries);
    let [a, b] =
        [0, 1].map(|side| tasks.iter().map(|task| task[side]).sum::<f64>() / tasks.len() as f64);
    let mut covered = [0.0; 4];
    for _ in 0..repeats {
        let others: Vec<[f64; 2]> =
            tasks.iter().map(|_| tasks[rng.random_range(0..tasks.len())]).collect();
        let [same, like] = [tasks, &others].map(|suite| {
            let cell = |(task, rates): (usize, &[f64; 2])| Cell {
                task,
                counts: rates.map(|rate| attempts(&mut rng, rate, tries)),
                ..Cell::default()
            };
            suite.iter().enumerate().map(cell).collect::<Vec<_>>()
        });
        let of_a = |cells: &[Cell]| cells.iter().map(|cell| cell.counts[0]).collect::<Vec<_>>();
        let intervals: [(Option<Interval>, f64); 4] = [
            (rate_on_suite(&of_a(&same), 0.95), a),
            (rate_across_tasks(&of_a(&like), 0.95), a),
            (judge(&same, Criteria::new(0.025, 0.0)).on_suite.map(|found| found.interval), b - a),
            (
                judge(&like, Criteria::new(0.025, 0.0))
                    .across_tasks
                    .and_then(|found| found.interval),
                b - a,
            ),
        ];
        for (share, (interval, truth)) in covered.iter_mut().zip(intervals) {
            *share += f64::from(interval.is_some_and(|interval| interval.contains(truth)))
                / f64::from(repeats);
        }
    }
    covered
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As on real suites, most tasks nearly always or nearly never pass.
    pub(super) fn rates(shift: usize) -> Vec<f64> {
        (0..80)
            .map(|task| {
                [0.0, 0.0, 0.0, 0.2, 0.4, 0.6, 0.8, 1.0, 1.0, 1.0][(task + task % 3 * shift) % 10]
            })
            .collect()
    }

    #[test]
    fn intervals_cover_as_often_as_they_claim() {
        let tasks: Vec<[f64; 2]> = rates(0).into_iter().zip(rates(1)).map(Into::into).collect();
        for share in coverage(&tasks, 5, 1000) {
            assert!((0.93..=0.97).contains(&share), "{share}");
        }
    }

    /// Returns 80 tasks whose costs are log-normal, with a standard deviation of 1.1 between tasks and 0.6 within.
    pub(super) fn build_suite(seed: u64) -> Vec<TaskModel> {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let build_task = |rate| {
            let log_median = 1.1 * draw_normal(rng);
            let costs = (0..100).map(|_| (log_median + 0.6 * draw_normal(rng)).exp()).collect();
            TaskModel { rate, costs }
        };
        rates(0).into_iter().map(build_task).collect()
    }
}
