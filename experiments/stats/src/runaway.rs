//! An exact test for runaway trials: a few that cost many times what their task usually does.
//!
//! A mean of logarithms barely moves with such trials. This test looks at the most expensive trial of each task. If
//! nothing has changed, that trial is equally likely to be any of the task's trials on either side, however far it
//! lies from the others. So the distribution of a weighted count of those in the run is known exactly.

use statrs::statistics::{Data, Median};

use crate::Sample;

/// The weight of a trial that is certainly a runaway. Weights are integers, so that their sums can be enumerated.
const MAX_WEIGHT: f64 = 8.0;
/// The weight grows over this range of multiples of the geometric mean of the task's other trials.
const RATIO_RANGE: [f64; 2] = [2.5, 7.5];
/// It also grows over this range of their standard deviations.
const DEVIATION_RANGE: [f64; 2] = [2.0, 4.5];
/// A task's variance is shrunk toward the median over tasks, with this many degrees of freedom.
const PRIOR_FREEDOM: f64 = 8.0;

/// The logarithms of one side's amounts at one task.
#[derive(Clone, Copy, Debug, Default)]
pub struct LogSample {
    /// Their count and sums.
    pub sample: Sample,
    /// The largest. It is meaningless for an empty sample.
    pub max: f64,
}

/// The result of the test.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RunawayTest {
    /// The tasks with a runaway trial, in the baseline and in the run.
    pub task_counts: [usize; 2],
    /// The one-sided mid-p value (Lancaster, 1961) for an excess in the run.
    pub p_value: f64,
}

/// The most expensive trial of one task.
struct Maximum {
    side: usize,
    /// The probability that it is in the run, if nothing has changed.
    run_share: f64,
    log_amount: f64,
    others: Sample,
}

fn find_maximum([baseline, run]: &[LogSample; 2]) -> Option<Maximum> {
    if baseline.sample.count == 0 || run.sample.count == 0 || baseline.max == run.max {
        return None;
    }
    let all = baseline.sample.merge(run.sample);
    let log_amount = baseline.max.max(run.max);
    Some(Maximum {
        side: usize::from(run.max > baseline.max),
        run_share: run.sample.count as f64 / all.count as f64,
        log_amount,
        others: all.without(Sample::default().with(log_amount)),
    })
}

/// Returns the position of `value` in the range, from 0 to 1.
fn normalize_to_range(value: f64, [low, high]: [f64; 2]) -> f64 {
    ((value - low) / (high - low)).clamp(0.0, 1.0)
}

fn compute_weight(maximum: &Maximum, median_variance: f64) -> usize {
    let others = maximum.others;
    let log_ratio = maximum.log_amount - others.sum / others.count as f64;
    let freedom = (others.count - 1) as f64;
    let variance = (freedom * others.variance().unwrap_or(0.0) + PRIOR_FREEDOM * median_variance)
        / (freedom + PRIOR_FREEDOM);
    let deviations = log_ratio / variance.sqrt().max(f64::EPSILON);
    let weight = normalize_to_range(log_ratio, RATIO_RANGE.map(f64::ln))
        * normalize_to_range(deviations, DEVIATION_RANGE);
    (MAX_WEIGHT * weight).round() as usize
}

/// Tests whether the run has more runaway trials than the baseline. Each task is `[baseline, run]`.
pub(crate) fn test_runaways(tasks: &[[LogSample; 2]]) -> RunawayTest {
    let maxima: Vec<Maximum> = tasks.iter().filter_map(find_maximum).collect();
    let variances: Vec<f64> = maxima.iter().filter_map(|one| one.others.variance()).collect();
    let median_variance = if variances.is_empty() { 0.0 } else { Data::new(variances).median() };

    // Indexed by the total weight in the run.
    let mut probabilities = vec![1.0];
    let mut observed_weight = 0;
    let mut task_counts = [0; 2];
    for maximum in &maxima {
        let weight = compute_weight(maximum, median_variance);
        if weight == 0 {
            continue;
        }
        task_counts[maximum.side] += 1;
        observed_weight += weight * maximum.side;
        let mut next = vec![0.0; probabilities.len() + weight];
        for (total, probability) in probabilities.iter().enumerate() {
            next[total] += probability * (1.0 - maximum.run_share);
            next[total + weight] += probability * maximum.run_share;
        }
        probabilities = next;
    }
    let tail: f64 = probabilities[observed_weight..].iter().sum();
    RunawayTest { task_counts, p_value: tail - probabilities[observed_weight] / 2.0 }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::calibration::summarize_amounts;

    fn build_task(baseline: &[f64], run: &[f64]) -> [LogSample; 2] {
        [baseline, run].map(summarize_amounts)
    }

    #[test]
    fn equal_weights_give_the_binomial_mid_p_value() {
        let mut tasks = vec![build_task(&[1.0, 1.1, 0.9], &[20.0]); 3];
        tasks.push(build_task(&[20.0, 1.1, 0.9], &[1.0]));
        tasks.extend([build_task(&[1.0, 1.1, 0.9], &[1.5]); 10]);
        let result = test_runaways(&tasks);
        assert_eq!(result.task_counts, [1, 3]);
        // P(4 of 4) + P(3 of 4) / 2, at 1/4 each.
        assert!((result.p_value - (1.0 + 12.0 / 2.0) / 256.0).abs() < 1e-12);
    }

    #[test]
    fn tied_and_unpaired_tasks_are_ignored() {
        let tasks = [build_task(&[1.0, 20.0], &[1.0, 20.0]), build_task(&[], &[1.0, 20.0])];
        assert_eq!(test_runaways(&tasks).task_counts, [0, 0]);
    }
}
