//! Costs, times and other amounts that are measured task by task.

use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

use crate::{Interval, two_sided_t};

/// Some values, by their sums.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub count: u64,
    pub sum: f64,
    pub squares: f64,
}

impl Sample {
    pub fn mean(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    pub fn with(self, value: f64) -> Self {
        Self { count: self.count + 1, sum: self.sum + value, squares: self.squares + value * value }
    }

    /// Returns the sample of both sets of values.
    pub fn merge(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            sum: self.sum + other.sum,
            squares: self.squares + other.squares,
        }
    }

    pub fn without(self, part: Self) -> Self {
        Self {
            count: self.count - part.count,
            sum: self.sum - part.sum,
            squares: self.squares - part.squares,
        }
    }

    pub fn variance(self) -> Option<f64> {
        let spread = (self.squares - self.sum * self.mean()?).max(0.0);
        (self.count > 1).then(|| spread / (self.count - 1) as f64)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Estimate {
    pub estimate: f64,
    /// None with too little data to show any spread.
    pub interval: Option<Interval>,
}

impl Estimate {
    pub fn less(self, amount: f64) -> Self {
        let interval = self
            .interval
            .map(|Interval { low, high }| Interval { low: low - amount, high: high - amount });
        Self { estimate: self.estimate - amount, interval }
    }

    fn by_factor(estimate: f64, factor: Option<f64>) -> Self {
        let factor = factor.filter(|factor| factor.is_finite());
        Self {
            estimate,
            interval: factor
                .map(|factor| Interval { low: estimate / factor, high: estimate * factor }),
        }
    }

    pub(crate) fn around(estimate: f64, half: Option<f64>) -> Self {
        Self {
            estimate,
            interval: half.map(|half| Interval { low: estimate - half, high: estimate + half }),
        }
    }
}

/// The mean over trials, were these tasks run again. A task that was tried once shows no spread of its
/// own and is given that of all trials, which errs wide.
pub fn mean_on_suite(tasks: &[Sample], confidence: f64) -> Option<Estimate> {
    let all = tasks.iter().copied().fold(Sample::default(), Sample::merge);
    let half = all.variance().and_then(|overall| {
        let parts = tasks.iter().map(|task| task.count as f64 * task.variance().unwrap_or(overall));
        let repeats: u64 = tasks.iter().map(|task| task.count.saturating_sub(1)).sum();
        let freedom = if repeats == 0 { all.count - 1 } else { repeats };
        Some(
            two_sided_t(confidence, freedom as usize)? * parts.sum::<f64>().sqrt()
                / all.count as f64,
        )
    });
    Some(Estimate::around(all.mean()?, half))
}

/// The mean of one value for each task, with Student's interval for tasks like these.
pub fn mean_across_tasks(values: &[f64], confidence: f64) -> Option<Estimate> {
    let quantile = two_sided_t(confidence, values.len().checked_sub(1)?);
    Some(Estimate::around(
        values.mean(),
        quantile.map(|t| t * values.std_dev() / (values.len() as f64).sqrt()),
    ))
}

/// The second's total over the first's, from a pair for each task. The interval is the jackknife's, on the
/// logarithm (Quenouille, 1956; Tukey, 1958), which stands up to one task that costs as much as the rest.
pub fn ratio(pairs: &[[f64; 2]], confidence: f64) -> Option<Estimate> {
    let [first, second] = [0, 1].map(|side| pairs.iter().map(|pair| pair[side]).sum::<f64>());
    let estimate = (first > 0.0).then_some(second / first)?;
    let without: Vec<f64> = pairs.iter().map(|[a, b]| ((second - b) / (first - a)).ln()).collect();
    let error = (without.iter().population_variance() * (pairs.len() - 1) as f64).sqrt();
    Some(Estimate::by_factor(
        estimate,
        two_sided_t(confidence, pairs.len() - 1).map(|t| (t * error).exp()),
    ))
}

/// The same ratio were these tasks run again, from the logarithms of each trial's amount: the mean of the
/// tasks' log ratios, each weighing as much as the task usually costs. Costs are skewed and their logarithms
/// are not, so this holds its level far into the tails, where the gate needs it.
pub(crate) fn ratio_on_suite(logs: &[[Sample; 2]], confidence: f64) -> Option<Estimate> {
    const FEWEST_REPEATS: u64 = 10;
    let logs: Vec<_> = logs.iter().filter(|[a, b]| a.count > 0 && b.count > 0).collect();
    let gap = |[a, b]: &[Sample; 2]| b.sum / b.count as f64 - a.sum / a.count as f64;
    let scale = |[a, b]: &[Sample; 2]| 1.0 / a.count as f64 + 1.0 / b.count as f64;
    let weight = |[a, b]: &[Sample; 2]| ((a.sum + b.sum) / (a.count + b.count) as f64).exp();
    let repeats = |[a, b]: &[Sample; 2]| a.count + b.count - 2;
    let spread = |pair: &[Sample; 2]| {
        pair.iter().filter_map(|side| Some(side.variance()? * (side.count - 1) as f64)).sum::<f64>()
    };
    let total = logs.iter().map(|pair| weight(pair)).reduce(|sum, more| sum + more)?;
    let estimate = (logs.iter().map(|pair| weight(pair) * gap(pair)).sum::<f64>() / total).exp();

    let all_repeats: u64 = logs.iter().map(|pair| repeats(pair)).sum();
    let (usual, freedom) = match all_repeats {
        FEWEST_REPEATS.. => (
            logs.iter().map(|pair| spread(pair)).sum::<f64>() / all_repeats as f64,
            all_repeats as usize,
        ),
        // The tasks' disagreement is then all that shows of the noise.
        _ => (
            logs.iter().map(|pair| gap(pair)).variance()
                / logs.iter().map(|pair| scale(pair)).mean(),
            logs.len() - 1,
        ),
    };
    let part = |pair: &&[Sample; 2]| {
        weight(pair).powi(2) * scale(pair) * usual.max(spread(pair) / repeats(pair).max(1) as f64)
    };
    let error = logs.iter().map(part).sum::<f64>().sqrt() / total;
    Some(Estimate::by_factor(estimate, two_sided_t(confidence, freedom).map(|t| (t * error).exp())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mean_has_students_interval() {
        let interval = mean_across_tasks(&[1.0, 2.0, 3.0, 6.0], 0.95).unwrap().interval.unwrap();
        assert!((interval.low + 0.43743).abs() < 1e-4 && (interval.high - 6.43743).abs() < 1e-4);
        assert_eq!(
            mean_across_tasks(&[1.0], 0.95),
            Some(Estimate { estimate: 1.0, interval: None })
        );
        assert_eq!(ratio(&[], 0.95), None);
    }
}
