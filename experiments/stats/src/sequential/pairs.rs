//! Weighted differences between paired trials. If the arms are alike, each difference is as likely as its opposite, so
//! their sum is judged against the sum of their squares (Efron, 1969). For passes at equal weights that is McNemar's test.

use crate::{Estimate, Interval, two_sided_t};

/// Pairs of which a side is unknown.
#[derive(Clone, Copy, Debug, Default)]
struct Doubt {
    count: f64,
    total: f64,
    /// At their worst for the treatment, and at their best.
    sums: [f64; 2],
    squares: [f64; 2],
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Pairs {
    pub count: u64,
    weight: f64,
    squared_weight: f64,
    /// What the differences are a share of.
    total: f64,
    control: f64,
    control_squares: f64,
    sum: f64,
    squares: f64,
    /// The smallest that is not a tie, for the continuity correction.
    step: Option<f64>,
    /// The control was lost, the treatment was, or a rebuild failed.
    doubts: [Doubt; 3],
}

impl Pairs {
    /// `amounts` are the control's and the treatment's. One that is unknown is taken to be any rate, or up to twice the other.
    pub(super) fn add(
        &mut self,
        weight: f64,
        amounts: [Option<f64>; 2],
        is_rate: bool,
        is_broken: bool,
    ) {
        let known = amounts[0].or(amounts[1]).unwrap_or(0.0);
        let total = weight * if is_rate { 1.0 } else { known };
        if let [Some(control), Some(treatment)] = amounts {
            let gap = weight * (treatment - control);
            (self.count, self.weight, self.squared_weight) =
                (self.count + 1, self.weight + weight, self.squared_weight + weight * weight);
            (self.total, self.control) = (self.total + total, self.control + weight * control);
            self.control_squares += (weight * control).powi(2);
            (self.sum, self.squares) = (self.sum + gap, self.squares + gap * gap);
            self.step =
                self.step.into_iter().chain((gap != 0.0).then_some(gap.abs())).reduce(f64::min);
        } else if is_broken || amounts != [None, None] {
            let [control, treatment] = amounts.map(|amount| {
                amount.map_or([0.0, if is_rate { 1.0 } else { 2.0 * known }], |amount| [amount; 2])
            });
            let doubt =
                &mut self.doubts[if is_broken { 2 } else { usize::from(amounts[0].is_some()) }];
            (doubt.count, doubt.total) = (doubt.count + 1.0, doubt.total + total);
            for (side, gap) in
                [treatment[0] - control[1], treatment[1] - control[0]].into_iter().enumerate()
            {
                doubt.sums[side] += weight * gap;
                doubt.squares[side] += (weight * gap).powi(2);
            }
        }
    }

    pub(super) fn plus(mut self, other: &Self) -> Self {
        (self.count, self.weight, self.squared_weight) = (
            self.count + other.count,
            self.weight + other.weight,
            self.squared_weight + other.squared_weight,
        );
        (self.total, self.control) = (self.total + other.total, self.control + other.control);
        self.control_squares += other.control_squares;
        (self.sum, self.squares) = (self.sum + other.sum, self.squares + other.squares);
        self.step = self.step.into_iter().chain(other.step).reduce(f64::min);
        for (doubt, more) in self.doubts.iter_mut().zip(other.doubts) {
            let both = |a: [f64; 2], b: [f64; 2]| [a[0] + b[0], a[1] + b[1]];
            *doubt = Doubt {
                count: doubt.count + more.count,
                total: doubt.total + more.total,
                sums: both(doubt.sums, more.sums),
                squares: both(doubt.squares, more.squares),
            };
        }
        self
    }

    /// The treatment less the control: in rate, or as a share of the control's amount.
    pub fn estimate(&self) -> Option<f64> {
        (self.total > 0.0).then(|| self.sum / self.total)
    }

    /// The control's and the treatment's, over the suite.
    pub fn means(&self) -> Option<[f64; 2]> {
        (self.count > 0)
            .then(|| [self.control, self.control + self.sum].map(|sum| sum / self.weight))
    }

    /// Pairs that widen the interval: every failed rebuild, and what one arm lost beyond the other.
    pub fn doubtful(&self) -> u64 {
        ((self.doubts[0].count - self.doubts[1].count).abs() + self.doubts[2].count) as u64
    }

    /// What one whole difference adds to the sum.
    fn unit(&self) -> f64 {
        self.total * self.squared_weight / self.weight.powi(2)
    }

    /// Returns the variance that is added for each unit of the sum that comes from runaway trials, which cost
    /// `runaway_factor` times what the control does at their task.
    fn compute_runaway_variance(&self, runaway_factor: f64) -> f64 {
        (runaway_factor - 1.0) * self.control_squares / self.total
    }

    /// The planned effect in standard errors. However few pairs have differed, that effect would make its share of them
    /// differ, and as many runaway trials as would offset it must be excluded.
    pub(super) fn drift(&self, effect: f64, runaway_factor: f64) -> f64 {
        let variance = self.squares.max(effect * self.total * self.unit())
            + effect * self.total * self.compute_runaway_variance(runaway_factor);
        if self.total > 0.0 { effect * self.total / variance.sqrt() } else { 0.0 }
    }

    /// Returns the upper bound on the relative change, at `z` standard errors, if the distance to that bound comes from
    /// unseen runaway trials. As in Wilson's interval, the variance is that at the bound.
    pub(super) fn compute_runaway_bound(&self, z: f64, runaway_factor: f64) -> f64 {
        let offset = z * z * self.compute_runaway_variance(runaway_factor) / 2.0;
        (self.sum + offset + (offset * offset + z * z * self.squares).sqrt()) / self.total
    }

    /// Returns the standard error of the difference between `means`.
    pub(super) fn compute_standard_error(&self) -> f64 {
        let mean_difference = self.sum / self.weight;
        let squares = self.squares - mean_difference.powi(2) * self.squared_weight;
        squares.max(0.0).sqrt() / self.weight
    }

    /// Returns the change in rate over `tasks`, with an interval for other tasks like them. Each task is one cluster.
    pub(super) fn estimate_across_tasks(tasks: &[Self], confidence: f64) -> Option<Estimate> {
        let tasks: Vec<&Self> = tasks.iter().filter(|task| task.count > 0).collect();
        let all = tasks.iter().fold(Self::default(), |sum, task| sum.plus(task));
        let estimate = all.estimate()?;
        let squares: f64 =
            tasks.iter().map(|task| (task.sum - estimate * task.total).powi(2)).sum();
        let freedom = tasks.len() - 1;
        let error = (squares * tasks.len() as f64 / freedom as f64).sqrt() / all.total;
        let interval = two_sided_t(confidence, freedom).map(|t| Interval {
            low: (estimate - t * error).max(-1.0),
            high: (estimate + t * error).min(1.0),
        });
        Some(Estimate { estimate, interval })
    }

    /// `z` standard errors each way, with doubtful pairs at their worst for that end.
    pub(super) fn interval(&self, z: f64) -> Option<Interval> {
        self.estimate()?;
        let [control, treatment, _] = self.doubts.map(|doubt| doubt.count);
        let shares = [(control - treatment) / control, (treatment - control) / treatment, 1.0]
            .map(|share| share.max(0.0));
        let doubted = |part: &dyn Fn(&Doubt) -> f64| {
            self.doubts.iter().zip(shares).map(|(doubt, share)| share * part(doubt)).sum::<f64>()
        };
        let end = |side: usize, sign: f64| {
            let sum =
                sign * (self.sum + doubted(&|doubt| doubt.sums[side])) + self.step.unwrap_or(0.0);
            let plain = sum + z * (self.squares + doubted(&|doubt| doubt.squares[side])).sqrt();
            // As Wilson's interval does, allow for the variance that an effect of the end's own size would have.
            let reach = z * z * self.unit();
            let root = (reach * (reach + 4.0 * sum * (1.0 - sum / self.total))).sqrt();
            let unseen = (2.0 * sum + reach + root) / (2.0 + 2.0 * reach / self.total);
            sign * plain.max(unseen) / (self.total + doubted(&|doubt| doubt.total))
        };
        Some(Interval { low: end(0, -1.0), high: end(1, 1.0) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each kind is the two outcomes, as `p`, `f` or `?`, and how many pairs are like it.
    fn interval(kinds: &[(&str, usize)], is_broken: bool) -> Interval {
        let mut pairs = Pairs::default();
        for (outcomes, count) in kinds {
            let amounts =
                [0, 1].map(|side| "fp".find(&outcomes[side..=side]).map(|passed| passed as f64));
            (0..*count).for_each(|_| pairs.add(1.0, amounts, true, is_broken));
        }
        pairs.interval(1.96).unwrap()
    }

    #[test]
    fn few_pairs_need_what_the_exact_sign_test_needs() {
        for (gains, losses) in [(6, 0), (9, 1), (10, 2)] {
            assert!(interval(&[("fp", gains), ("pf", losses), ("pp", 50)], false).low > 0.0);
            assert!(
                interval(&[("fp", gains - 1), ("pf", losses + 1), ("pp", 50)], false).low < 0.0
            );
        }
        assert!(interval(&[("fp", 5)], false).low < 0.0);
        assert!((interval(&[("pp", 100)], false).high - 0.037).abs() < 0.001);
    }

    #[test]
    fn lopsided_losses_and_failed_rebuilds_count_at_their_worst() {
        assert!(interval(&[("fp", 8), ("p?", 5)], false).low < 0.0);
        assert!(interval(&[("fp", 8), ("p?", 5), ("?p", 5)], false).low > 0.0);
        assert!(interval(&[("fp", 8), ("p?", 5), ("?p", 5)], true).low < 0.0);
    }
}
