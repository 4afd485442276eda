//! Simulates comparisons of an unchanged harness with itself.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use strum::VariantArray;

use super::{attempts, measure_frequency};
use crate::{Cell, Count, Criteria, Verdict, judge};

const ALPHA: f64 = 0.025;

/// Which tasks of the original run are rerun.
#[derive(Clone, Copy, Debug, PartialEq, VariantArray)]
pub enum RerunChoice {
    /// Those with a failed attempt.
    Failures,
    /// Those with no passed attempt.
    Unsolved,
    /// A random quarter of those with a failed attempt.
    SomeFailures,
    /// Four in five of those with a failed attempt, and one in five of the others.
    MostlyFailures,
    /// Three in five of those with a failed attempt, and two in five of the others.
    SlightlyMoreFailures,
    /// Those with no failed attempt.
    Passes,
}

impl RerunChoice {
    fn get_probability(self, original: Count) -> f64 {
        let [if_failed, otherwise] = match self {
            Self::Failures => [1.0, 0.0],
            Self::Unsolved => [f64::from(original.passed == 0), 0.0],
            Self::SomeFailures => [0.25, 0.0],
            Self::MostlyFailures => [0.8, 0.2],
            Self::SlightlyMoreFailures => [0.6, 0.4],
            Self::Passes => [0.0, 1.0],
        };
        if original.passed < original.measured { if_failed } else { otherwise }
    }
}

/// Which runs make up A and B.
#[derive(Clone, Copy, Debug, VariantArray)]
pub enum RerunLayout {
    /// The original against the rerun.
    RerunAsB,
    /// The rerun against the original.
    RerunAsA,
    /// An independent run against the original and the rerun together.
    PooledAsB,
    /// The original and the rerun together against an independent run.
    PooledAsA,
    /// The original and the rerun together against a second rerun of the same tasks.
    PooledAgainstRerun,
    /// Two independent runs, each with a rerun of its own.
    BothPooled,
}

/// A rerun, and how it is compared.
#[derive(Clone, Copy, Debug)]
pub struct Rerun {
    /// The tasks that are rerun.
    pub choice: RerunChoice,
    /// The sides of the comparison.
    pub layout: RerunLayout,
    /// The attempts at each task in the original run, and in the rerun.
    pub attempts: [u64; 2],
}

impl Rerun {
    /// Returns every combination of choice and layout, with the given attempts.
    pub fn list_variants(attempts: [u64; 2]) -> impl Iterator<Item = Self> {
        RerunChoice::VARIANTS.iter().flat_map(move |&choice| {
            RerunLayout::VARIANTS.iter().map(move |&layout| Self { choice, layout, attempts })
        })
    }

    /// Returns the counts of an original run at one task, and of two reruns.
    fn draw_runs(self, rate: f64, rng: &mut ChaCha8Rng) -> [Count; 3] {
        let original = attempts(rng, rate, self.attempts[0]);
        let is_rerun = rng.random_bool(self.choice.get_probability(original));
        let rerun_attempts = self.attempts[1] * u64::from(is_rerun);
        [original, attempts(rng, rate, rerun_attempts), attempts(rng, rate, rerun_attempts)]
    }

    fn draw_sides(self, rate: f64, rng: &mut ChaCha8Rng) -> [Count; 2] {
        let [original, rerun, second_rerun] = self.draw_runs(rate, rng);
        let [independent, independent_rerun, _] = self.draw_runs(rate, rng);
        let pooled = [original, rerun].into_iter().sum();
        match self.layout {
            RerunLayout::RerunAsB => [original, rerun],
            RerunLayout::RerunAsA => [rerun, original],
            RerunLayout::PooledAsB => [independent, pooled],
            RerunLayout::PooledAsA => [pooled, independent],
            RerunLayout::PooledAgainstRerun => [pooled, second_rerun],
            RerunLayout::BothPooled => [[independent, independent_rerun].into_iter().sum(), pooled],
        }
    }
}

/// Returns how often `rerun` is called `better`, and `worse`, on tasks with the true pass rates `rates`.
pub fn simulate_reruns(rates: &[f64], rerun: Rerun, repeat_count: u32) -> [f64; 2] {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let mut shares = [0.0; 2];
    for _ in 0..repeat_count {
        let draw_cell =
            |&rate: &f64| Cell { counts: rerun.draw_sides(rate, rng), ..Cell::default() };
        let cells: Vec<Cell> = rates.iter().map(draw_cell).collect();
        let verdict = judge(&cells, Criteria::new(ALPHA, 0.0)).verdict;
        for (share, counted) in shares.iter_mut().zip([Verdict::Better, Verdict::Worse]) {
            *share += f64::from(verdict == counted) / f64::from(repeat_count);
        }
    }
    shares
}

/// Returns how often B is ever called `better`, if both sides get one more run before each of `max_looks` comparisons.
pub fn simulate_looks(rates: &[f64], max_looks: u64, repeat_count: u32) -> f64 {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    measure_frequency(repeat_count, || {
        let mut cells = vec![Cell::default(); rates.len()];
        (1..=max_looks).any(|look_count| {
            for (cell, &rate) in cells.iter_mut().zip(rates) {
                cell.counts.iter_mut().for_each(|count| *count += attempts(rng, rate, 1));
            }
            let criteria = Criteria { look_count, ..Criteria::new(ALPHA, 0.0) };
            judge(&cells, criteria).verdict == Verdict::Better
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Many tasks are uncertain, so regression to the mean is strong.
    fn build_rates() -> Vec<f64> {
        [0.1, 0.3, 0.5, 0.7, 0.9].repeat(12)
    }

    #[test]
    fn no_rerun_of_an_unchanged_harness_is_called_better_or_worse() {
        let mut totals = [0.0; 2];
        let variants: Vec<Rerun> =
            [[1, 1], [1, 3]].into_iter().flat_map(Rerun::list_variants).collect();
        for &rerun in &variants {
            let shares = simulate_reruns(&build_rates(), rerun, 50);
            assert!(shares.iter().all(|share| *share <= 0.1), "{rerun:?}: {shares:?}");
            totals = [0, 1].map(|index| totals[index] + shares[index] / variants.len() as f64);
        }
        assert!(totals.iter().all(|share| *share <= 0.025), "{totals:?}");
    }

    #[test]
    fn a_rerun_of_failures_is_called_better_at_most_once_in_forty() {
        for attempts in [[1, 1], [1, 3], [3, 3]] {
            let rerun =
                Rerun { choice: RerunChoice::Failures, layout: RerunLayout::RerunAsB, attempts };
            assert!(simulate_reruns(&build_rates(), rerun, 300)[0] <= 0.025, "{attempts:?}");
        }
    }

    #[test]
    fn comparing_after_each_run_keeps_the_level() {
        assert!(simulate_looks(&crate::calibration::tests::rates(0), 10, 300) <= 0.03);
    }
}
