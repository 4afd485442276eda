//! Two arms compared within strata, such as one task on one model.

use serde::{Deserialize, Serialize};
use statrs::function::factorial::ln_binomial;

use crate::{Count, Interval};

#[derive(Clone, Copy, Debug, Default)]
pub struct Stratum {
    pub control: Count,
    pub treatment: Count,
}

impl Stratum {
    pub fn is_paired(&self) -> bool {
        self.control.measured > 0 && self.treatment.measured > 0
    }

    /// The variance of the treatment's rate minus the control's.
    fn variance(&self) -> f64 {
        let spread = |count: Count| {
            let (passed, n) = (count.passed as f64, count.measured as f64);
            passed * (n - passed) / (n * (n - 1.0))
        };
        let arms = [self.control, self.treatment];
        // One attempt shows no spread of its own, so the arms are pooled; that errs wide.
        let pooled = arms.iter().any(|arm| arm.measured < 2).then(|| arms.into_iter().sum());
        arms.iter().map(|&arm| spread(pooled.unwrap_or(arm)) / arm.measured as f64).sum()
    }
}

/// One-sided p-values for the treatment against the control.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct ExactTest {
    pub p_better: f64,
    pub p_worse: f64,
}

/// The exact form of the Cochran-Mantel-Haenszel test (Birch, 1964): given each stratum's
/// passes, the treatment's share of them is hypergeometric.
pub fn exact_test(strata: &[Stratum]) -> ExactTest {
    test_against_odds(strata.iter().map(|stratum| (stratum, 1.0)))
}

/// The same test, where each stratum comes with the odds ratio of a treatment's pass under the null hypothesis
/// (Fisher's noncentral hypergeometric distribution).
pub(crate) fn test_against_odds<'a>(strata: impl Iterator<Item = (&'a Stratum, f64)>) -> ExactTest {
    let (mut chances, mut observed) = (Chances { first: 0, values: vec![1.0] }, 0);
    for (Stratum { control, treatment }, odds_ratio) in strata {
        let passes = control.passed + treatment.passed;
        let (fewest, most) =
            (passes.saturating_sub(control.measured), passes.min(treatment.measured));
        if fewest == most {
            continue;
        }
        let compute_log_weight = |share| {
            ln_binomial(treatment.measured, share)
                + ln_binomial(control.measured, passes - share)
                + share as f64 * odds_ratio.ln()
        };
        let mut weights: Vec<f64> = (fewest..=most).map(compute_log_weight).collect();
        let max_log_weight = weights.iter().copied().fold(f64::MIN, f64::max);
        weights.iter_mut().for_each(|weight| *weight = (*weight - max_log_weight).exp());
        let total_weight: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total_weight);
        chances = chances.plus(&Chances::trimmed(fewest, weights));
        observed += treatment.passed;
    }
    let tail = |holds: fn(&u64, &u64) -> bool| {
        let within =
            (chances.first..).zip(&chances.values).filter(|(total, _)| holds(total, &observed));
        within.map(|(_, chance)| chance).sum::<f64>().clamp(NEGLIGIBLE, 1.0)
    };
    ExactTest { p_better: tail(u64::ge), p_worse: tail(u64::le) }
}

/// Dropping chances below this keeps a million trials quick. No p-value is given as less.
const NEGLIGIBLE: f64 = 1e-18;

/// The distribution of a count.
struct Chances {
    first: u64,
    values: Vec<f64>,
}

impl Chances {
    fn trimmed(first: u64, mut values: Vec<f64>) -> Self {
        values.truncate(
            values.iter().rposition(|chance| *chance >= NEGLIGIBLE).map_or(0, |last| last + 1),
        );
        let dropped = values.iter().take_while(|chance| **chance < NEGLIGIBLE).count();
        values.drain(..dropped);
        Self { first: first + dropped as u64, values }
    }

    fn plus(&self, other: &Self) -> Self {
        let mut sums = vec![0.0; self.values.len() + other.values.len() - 1];
        for (shift, chance) in other.values.iter().enumerate() {
            sums[shift..]
                .iter_mut()
                .zip(&self.values)
                .for_each(|(sum, before)| *sum += before * chance);
        }
        Self::trimmed(self.first + other.first, sums)
    }
}

/// The treatment's pass rate minus the control's, on these strata, each weighing the same.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Difference {
    pub estimate: f64,
    pub standard_error: f64,
    pub interval: Interval,
}

pub fn difference(strata: &[Stratum], confidence: f64) -> Option<Difference> {
    let paired: Vec<&Stratum> = strata.iter().filter(|stratum| stratum.is_paired()).collect();
    let count = paired.len() as f64;
    let gaps = paired.iter().filter_map(|s| Some(s.treatment.rate()? - s.control.rate()?));
    let estimate = gaps.reduce(|sum, gap| sum + gap)? / count;
    let variance = paired.iter().map(|stratum| stratum.variance()).sum::<f64>() / (count * count);

    // Few flips understate the spread, and none would claim certainty. As Wilson's interval does,
    // allow for z^2/2 flips that were not seen.
    let z = crate::two_sided_z(confidence);
    let pairs: u64 = paired.iter().map(|s| s.control.measured.min(s.treatment.measured)).sum();
    let half = z * (variance + z * z / 2.0 / (pairs * pairs) as f64).sqrt();
    Some(Difference {
        estimate,
        standard_error: variance.sqrt(),
        interval: Interval { low: (estimate - half).max(-1.0), high: (estimate + half).min(1.0) },
    })
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng};
    use rand_chacha::ChaCha8Rng;

    use super::*;

    fn stratum(control: (u64, u64), treatment: (u64, u64)) -> Stratum {
        let count = |(passed, measured)| Count { passed, measured };
        Stratum { control: count(control), treatment: count(treatment) }
    }

    #[test]
    fn one_stratum_is_fishers_test() {
        let test = exact_test(&[stratum((1, 4), (3, 4))]);
        assert!((test.p_better - 17.0 / 70.0).abs() < 1e-12);
        assert!((test.p_worse - 69.0 / 70.0).abs() < 1e-12);
    }

    #[test]
    fn single_pairs_are_the_sign_test_and_ties_say_nothing() {
        let mut strata = vec![stratum((0, 1), (1, 1)); 6];
        strata.extend([stratum((1, 1), (1, 1)), stratum((0, 3), (0, 3)), stratum((0, 0), (2, 2))]);
        assert!((exact_test(&strata).p_better - 1.0 / 64.0).abs() < 1e-12);
    }

    #[test]
    fn false_alarms_and_coverage_hold_on_lopsided_tasks() {
        let mut rng = ChaCha8Rng::seed_from_u64(1);
        for (attempts, rescued) in [(1, 0.0), (3, 0.0), (1, 0.2), (2, 0.1), (3, 0.4)] {
            let rates: Vec<f64> = (0..20).map(|task| [0.02, 0.97, 0.0, 0.5][task % 4]).collect();
            let truth = rates.iter().map(|rate| (1.0 - rate) * rescued).sum::<f64>() / 20.0;
            let (mut alarms, mut covered) = (0, 0);
            for _ in 0..1000 {
                let mut draw = |rate| {
                    ((0..attempts).filter(|_| rng.random_bool(rate)).count() as u64, attempts)
                };
                let strata: Vec<Stratum> = rates
                    .iter()
                    .map(|&rate| stratum(draw(rate), draw(rate + (1.0 - rate) * rescued)))
                    .collect();
                alarms += u32::from(exact_test(&strata).p_worse <= 0.025);
                covered += u32::from(difference(&strata, 0.95).unwrap().interval.contains(truth));
            }
            assert!(alarms <= 25, "{alarms} false alarms in 1000");
            assert!(covered >= 930, "covered {covered} of 1000 at {attempts} attempts");
        }
    }
}
