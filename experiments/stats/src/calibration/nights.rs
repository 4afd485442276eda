//! Simulates the gate.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{CostChange, TaskModel, attempts, draw_normal, measure_frequency, summarize_amounts};
use crate::{Cell, Count, Pairs, Standing, Tolerance, compare_levels, gate};

/// The defaults of `factory gate`.
pub const DEFAULT_TOLERANCE: Tolerance =
    Tolerance { score_drift: 0.007, cost: 0.1, time: 0.25, cache_share: 0.05 };

/// How a baseline and a run are generated.
#[derive(Clone, Copy)]
pub struct Scenario {
    /// The number of nights in the baseline.
    pub baseline_nights: u64,
    /// The attempts at each task, each night.
    pub attempts: u64,
    /// The standard deviation of a shock to each night's pass rate, which all models share.
    pub shock: f64,
    /// The fall in every model's pass rate in the run.
    pub score_drop: f64,
    /// The change in the first model's costs in the run. None simulates scores alone.
    pub cost_change: Option<CostChange>,
    /// The share of trials, on both sides, that go unmeasured at random.
    pub loss_rate: f64,
    /// The gate's tolerances.
    pub tolerance: Tolerance,
}

impl Default for Scenario {
    fn default() -> Self {
        Self {
            baseline_nights: 1,
            attempts: 3,
            shock: 0.0,
            score_drop: 0.0,
            cost_change: None,
            loss_rate: 0.0,
            tolerance: DEFAULT_TOLERANCE,
        }
    }
}

/// Shares of the simulated nights.
#[derive(Default)]
pub struct GateRates {
    /// Those on which any check regressed.
    pub regressed: f64,
    /// Those on which a cost check regressed.
    pub cost_regressed: f64,
    /// Those on which the gate was undecided.
    pub undecided: f64,
}

/// Returns the rates of `tasks`, moved by `shock` on average, most where they are uncertain, and then thinned by `drop`.
fn shift_rates(tasks: &[TaskModel], shock: f64, drop: f64) -> Vec<f64> {
    let task_count = tasks.len() as f64;
    let mean_rate = tasks.iter().map(|task| task.rate).sum::<f64>() / task_count;
    let get_variance = |task: &TaskModel| task.rate * (1.0 - task.rate);
    let mean_variance = tasks.iter().map(get_variance).sum::<f64>() / task_count;
    let shift_rate = |task: &TaskModel| {
        let shocked = task.rate + shock * get_variance(task) / mean_variance;
        (shocked * (1.0 - drop / mean_rate)).clamp(0.0, 1.0)
    };
    tasks.iter().map(shift_rate).collect()
}

/// Adds one night's outcomes to `side` of each row.
fn add_night(
    rows: &mut [Pairs],
    side: usize,
    models: &[Vec<TaskModel>],
    scenario: Scenario,
    rng: &mut ChaCha8Rng,
) {
    let shock = scenario.shock * draw_normal(rng);
    let drop = scenario.score_drop * side as f64;
    for (row, tasks) in rows.iter_mut().zip(models) {
        row.cells.resize(tasks.len(), Cell::default());
        for (cell, rate) in row.cells.iter_mut().zip(shift_rates(tasks, shock, drop)) {
            let lost_count = attempts(rng, scenario.loss_rate, scenario.attempts).passed;
            cell.counts[side] += attempts(rng, rate, scenario.attempts - lost_count);
            cell.unmeasured[side] += lost_count;
        }
    }
}

/// Adds costs, and unchanged times and cache shares. Times are drawn from the distribution of costs.
fn add_amounts(row: &mut Pairs, tasks: &[TaskModel], change: CostChange, rng: &mut ChaCha8Rng) {
    let unchanged = CostChange::uniform(1.0);
    for (cell, task) in row.cells.iter().zip(tasks) {
        for (index, changes) in [[unchanged, change], [unchanged; 2]].into_iter().enumerate() {
            let sides = [0, 1].map(|side| {
                let draw_amount = |_| task.draw_cost(rng) * changes[side].draw_factor(rng);
                (0..cell.planned(side)).map(draw_amount).collect::<Vec<f64>>()
            });
            let compute_mean = |side: &Vec<f64>| side.iter().sum::<f64>() / side.len() as f64;
            row.amounts[index].push(sides.each_ref().map(compute_mean));
            row.logs[index].push(sides.each_ref().map(|side| summarize_amounts(side)));
        }
        row.cache_share.push([(); 2].map(|()| rng.random_range(0.8..1.0)));
    }
}

/// Returns the gate's standing, and whether a cost check regressed.
fn run_gate(rows: &[Pairs], tolerance: Tolerance) -> (Standing, bool) {
    let (checks, together) = gate(rows, tolerance);
    let standings = checks.iter().flatten().chain(&together).map(|check| check.standing);
    let has_cost_regression = checks.iter().any(|row| row[1].standing == Standing::Regressed);
    (standings.fold(Standing::Skipped, Standing::max), has_cost_regression)
}

/// Gates `night_count` runs, each against a fresh baseline.
pub fn simulate_nights(
    models: &[Vec<TaskModel>],
    scenario: Scenario,
    night_count: u32,
) -> GateRates {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let mut rates = GateRates::default();
    for _ in 0..night_count {
        let mut rows = vec![Pairs::default(); models.len()];
        (0..scenario.baseline_nights).for_each(|_| add_night(&mut rows, 0, models, scenario, rng));
        add_night(&mut rows, 1, models, scenario, rng);
        if let Some(mut change) = scenario.cost_change {
            for (row, tasks) in rows.iter_mut().zip(models) {
                add_amounts(row, tasks, change, rng);
                change = CostChange::uniform(1.0);
            }
        }
        let (standing, has_cost_regression) = run_gate(&rows, scenario.tolerance);
        let share = 1.0 / f64::from(night_count);
        rates.regressed += share * f64::from(standing == Standing::Regressed);
        rates.undecided += share * f64::from(standing == Standing::Unmeasured);
        rates.cost_regressed += share * f64::from(has_cost_regression);
    }
    rates
}

/// Returns the share of false alarms when the best of five nights is accepted. With `pools_nights`, the neighboring
/// nights are pooled with it, up to the first on each side that differs from it.
pub fn simulate_lucky_baselines(
    models: &[Vec<TaskModel>],
    pools_nights: bool,
    repeat_count: u32,
) -> f64 {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let scenario = Scenario::default();
    let merge_side = |rows: &mut [Pairs], side: usize, night: &[Pairs]| {
        for (row, source) in rows.iter_mut().zip(night) {
            let cells = row.cells.iter_mut().zip(&source.cells);
            cells.for_each(|(cell, source)| cell.counts[side] += source.counts[0]);
        }
    };
    measure_frequency(repeat_count, || {
        let mut nights = vec![vec![Pairs::default(); models.len()]; 5];
        nights.iter_mut().for_each(|rows| add_night(rows, 0, models, scenario, rng));
        let count_passes = |index: &usize| {
            let cells = nights[*index].iter().flat_map(|row| &row.cells);
            cells.map(|cell| cell.counts[0]).sum::<Count>().passed
        };
        let best_index = (0..nights.len()).max_by_key(count_passes).unwrap_or(0);
        let is_pooled = |night: &&Vec<Pairs>| {
            let mut rows = nights[best_index].clone();
            merge_side(&mut rows, 1, night);
            pools_nights && compare_levels(&rows, scenario.tolerance) == Standing::Passed
        };
        let earlier = nights[..best_index].iter().rev().take_while(is_pooled);
        let later = nights[best_index + 1..].iter().take_while(is_pooled);
        let mut rows = nights[best_index].clone();
        earlier.chain(later).for_each(|night| merge_side(&mut rows, 0, night));
        add_night(&mut rows, 1, models, scenario, rng);
        run_gate(&rows, scenario.tolerance).0 == Standing::Regressed
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calibration::tests::build_suite;

    #[test]
    fn the_gate_is_quiet_on_noise_and_not_on_a_drop() {
        let noise = Scenario {
            cost_change: Some(CostChange::uniform(1.0)),
            tolerance: Tolerance { score_drift: 0.0, cost: 0.0, time: 0.0, cache_share: 0.0 },
            baseline_nights: 3,
            attempts: 1,
            ..Scenario::default()
        };
        assert!(simulate_nights(&vec![build_suite(1); 20], noise, 40).regressed <= 0.05);
        let drop = Scenario { score_drop: 0.2, ..Scenario::default() };
        assert!(simulate_nights(&[build_suite(1)], drop, 50).regressed >= 0.98);
    }

    #[test]
    fn a_shared_shock_raises_at_most_five_percent_of_false_alarms() {
        let models = vec![build_suite(1); 20];
        let shocked = Scenario { shock: 0.007, ..Scenario::default() };
        assert!(simulate_nights(&models, shocked, 150).regressed <= 0.05);
        let tolerance = Tolerance { score_drift: 0.0, ..DEFAULT_TOLERANCE };
        assert!(simulate_nights(&models, Scenario { tolerance, ..shocked }, 50).regressed > 0.05);
    }

    #[test]
    fn runaway_trials_are_caught_as_often_as_a_uniform_rise() {
        // Power depends on how unequal the tasks' costs are, so it is averaged over suites.
        let suites: Vec<_> = (1..=8).map(|seed| [build_suite(seed)]).collect();
        let measure_alarms = |change| {
            let scenario = Scenario { cost_change: Some(change), ..Scenario::default() };
            let rates = suites.iter().map(|models| simulate_nights(models, scenario, 40));
            rates.map(|rates| rates.cost_regressed).sum::<f64>() / suites.len() as f64
        };
        let uniform_rate = measure_alarms(CostChange::uniform(1.45));
        let runaway_rate = measure_alarms(CostChange::runaways(0.05, 10.0));
        assert!(
            uniform_rate >= 0.5 && runaway_rate >= uniform_rate,
            "{uniform_rate} {runaway_rate}"
        );
        assert!(measure_alarms(CostChange::uniform(1.0)) <= 0.013);
    }

    #[test]
    fn small_random_losses_rarely_leave_the_gate_undecided() {
        let scenario = Scenario { loss_rate: 0.01, ..Scenario::default() };
        assert!(simulate_nights(&[build_suite(1)], scenario, 200).undecided <= 0.05);
    }
}
