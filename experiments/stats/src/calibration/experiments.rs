//! Simulates experiments in which trials have costs, and in which a change acts differently on each task.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{CostChange, TaskModel, attempts, draw_normal};
use crate::sequential::{
    Block, Cell, Course, Metric, Recommendation, Seen, Subset, Terms, Verdict,
};

/// The true effect of a proposal.
#[derive(Clone, Copy)]
pub struct Change {
    /// The mean gain in pass rate, from a share of failures on every task.
    pub score_gain: f64,
    /// The standard deviation of a further effect on each task, whose mean over like tasks is zero.
    pub task_deviation: f64,
    /// The effect on cost.
    pub cost: CostChange,
}

/// Shares of the simulated experiments, and their mean size.
#[derive(Default)]
pub struct ExperimentRates {
    /// Those in which the primary metric was called better.
    pub better: f64,
    /// Those that recommended shipping.
    pub shipped: f64,
    /// Those that recommended shipping, with a gain in score across like tasks too.
    pub generalized: f64,
    /// The mean number of pairs, without confirmation.
    pub pair_count: f64,
}

/// Returns the true rates of the control and the treatment at each task. A task's own effect goes to a random arm.
fn draw_rates(tasks: &[TaskModel], change: Change, rng: &mut ChaCha8Rng) -> Vec<[f64; 2]> {
    let failure_rate = tasks.iter().map(|task| 1.0 - task.rate).sum::<f64>() / tasks.len() as f64;
    let draw_task = |task: &TaskModel| {
        let mut rates = [task.rate; 2];
        let effect = (change.task_deviation * draw_normal(rng)).abs();
        rates[rng.random_range(0..2)] += if task.rate > 0.5 { -effect } else { effect };
        rates[1] += (1.0 - rates[1]) * change.score_gain / failure_rate;
        rates.map(|rate| rate.clamp(0.0, 1.0))
    };
    tasks.iter().map(draw_task).collect()
}

/// Runs `repeat_count` experiments on one family, a third of whose tasks are held out.
pub fn simulate_experiments(
    tasks: &[TaskModel],
    terms: &Terms,
    change: Change,
    repeat_count: u32,
) -> ExperimentRates {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let build_cell =
        |index: usize| Cell { is_held_out: index.is_multiple_of(3), ..Cell::default() };
    let initial = Course::new(terms.clone(), (0..tasks.len()).map(build_cell).collect());
    let names: Vec<String> = (0..tasks.len()).map(|index| index.to_string()).collect();
    let names: Vec<&str> = names.iter().map(String::as_str).collect();
    let mut result = ExperimentRates::default();
    for _ in 0..repeat_count {
        let rates = draw_rates(tasks, change, rng);
        let mut course = initial.clone();
        for (cell, [control, _]) in course.cells.iter_mut().zip(&rates) {
            cell.history = attempts(rng, *control, 3);
        }
        while !course.is_over() {
            let stage = course.next_stage(rng);
            let observe_block = |block: &Block| {
                let observe_arm = |&arm: &usize| {
                    let factor = if arm == 0 { 1.0 } else { change.cost.draw_factor(rng) };
                    Seen {
                        passed: Some(rng.random_bool(rates[block.cell][arm])),
                        cost_usd: Some(factor * tasks[block.cell].draw_cost(rng)),
                        ..Seen::default()
                    }
                };
                block.arms.iter().map(observe_arm).collect()
            };
            let observations: Vec<Vec<Seen>> = stage.iter().map(observe_block).collect();
            course.record(stage.iter().zip(observations.iter().map(Vec::as_slice)));
        }
        let scope = &course.tracks[0].families[0];
        let is_shipped = course.advice(0).recommendation == Recommendation::Ship;
        let across_tasks = course.estimate_across_tasks(0, Subset::All, &names);
        let generalizes = terms.metric == Metric::PassRate
            && across_tasks.and_then(|gain| gain.interval).is_some_and(|gain| gain.low > 0.0);
        let share = 1.0 / f64::from(repeat_count);
        result.better +=
            share * f64::from(scope.judged(terms.metric, terms).verdict == Verdict::Better);
        result.shipped += share * f64::from(is_shipped);
        result.generalized += share * f64::from(is_shipped && generalizes);
        result.pair_count += share * scope.blocks as f64;
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calibration::tests::build_suite;

    fn build_change(score_gain: f64, cost: CostChange) -> Change {
        Change { score_gain, task_deviation: 0.0, cost }
    }

    #[test]
    fn rare_runaways_that_cancel_a_saving_are_not_called_better() {
        let mut tasks = build_suite(1);
        tasks.iter_mut().for_each(|task| task.costs = vec![1.0]);
        let terms = Terms::usual(Metric::Cost);
        let neutral = build_change(0.0, CostChange::runaways(0.01, 20.0).normalize_mean());
        assert!(simulate_experiments(&tasks, &terms, neutral, 40).better <= 0.05);
        let unguarded = Terms { runaway_factor: 0.0, ..terms.clone() };
        assert!(simulate_experiments(&tasks, &unguarded, neutral, 40).better >= 0.1);
        let saving = build_change(0.0, CostChange::uniform(0.8));
        assert!(simulate_experiments(&tasks, &terms, saving, 10).better >= 0.9);
    }

    #[test]
    fn a_winner_beyond_the_cost_margin_does_not_ship() {
        let terms = Terms { effect: 0.1, ..Terms::usual(Metric::PassRate) };
        let measure_shipping = |factor| {
            let change = build_change(0.1, CostChange::uniform(factor));
            simulate_experiments(&build_suite(1), &terms, change, 40).shipped
        };
        // The margin is 25% for each pass, and there are 20% more passes.
        assert!(measure_shipping(1.6) <= 0.05);
        assert!(measure_shipping(1.0) >= 0.6);
    }
}
