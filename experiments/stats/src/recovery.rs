//! What a habit goes with, among attempts that are otherwise alike.

use crate::{Count, Estimate, Sample, Stratum, exact_test, paired::test_against_odds, two_sided_z};

/// The chance of claiming that any harmless habit costs points.
const ALPHA: f64 = 0.05;
/// Of that, the share for habits that were named before the data were seen. They are few, and more likely to be real.
const NAMED_SHARE: f64 = 0.8;

/// How much more the attempts with a habit come to than they would without it. Each stratum is `[without, with]`, and
/// their gaps are pooled with Mantel and Haenszel's weights, as in the test. The spread is that of shuffling within
/// strata, which errs wide where there is an effect.
pub fn excess(strata: &[[Sample; 2]], confidence: f64) -> Option<Estimate> {
    let part = |&[without, with]: &[Sample; 2]| {
        let all = without.merge(with);
        let weight = (without.count * with.count) as f64 / all.count as f64;
        Some([
            with.count as f64,
            weight,
            weight * (with.mean()? - without.mean()?),
            weight * all.variance()?,
        ])
    };
    let [count, weight, gap, variance] =
        strata.iter().filter_map(part).reduce(|a, b| std::array::from_fn(|at| a[at] + b[at]))?;
    Some(Estimate::around(
        count * gap / weight,
        (variance > 0.0).then(|| two_sided_z(confidence) * count * variance.sqrt() / weight),
    ))
}

/// A habit's attempts (the treatment) against the others, stratum by stratum.
pub struct Habit {
    pub is_named: bool,
    pub strata: Vec<Stratum>,
    /// For each measure of a trial's length, and each stratum: the lengths of its passed trials and of its failed ones.
    /// It is empty for a behavior that is defined by length, such as a timeout.
    pub lengths: Vec<Vec<[Sample; 2]>>,
}

impl Habit {
    /// Returns whether it goes with failure at `level`, both outright and beyond what length explains. Failed trials
    /// are often longer, and so show more of any harmless behavior that occurs at a steady rate.
    fn is_significant(&self, level: f64) -> bool {
        let compute_odds_ratio = |[passed, failed]: &[Sample; 2]| {
            let ratio = passed.mean().zip(failed.mean()).map(|(passed, failed)| passed / failed);
            ratio.filter(|ratio| ratio.is_normal()).unwrap_or(1.0)
        };
        let exceeds_length = |lengths: &Vec<[Sample; 2]>| {
            let strata = self.strata.iter().zip(lengths.iter().map(compute_odds_ratio));
            test_against_odds(strata).p_worse <= level
        };
        exact_test(&self.strata).p_worse <= level && self.lengths.iter().all(exceeds_length)
    }
}

/// Which habits go with failure, by the exact test. Bonferroni's correction counts only those that could have
/// reached its level (Tarone, 1990), as most rare ones cannot.
pub fn costly(habits: &[Habit]) -> Vec<bool> {
    let at_worst = |&Stratum { control, treatment }: &Stratum| {
        let passes = control.passed + treatment.passed;
        let others = passes.min(control.measured);
        Stratum {
            control: Count { passed: others, ..control },
            treatment: Count { passed: passes - others, ..treatment },
        }
    };
    let least: Vec<f64> = habits
        .iter()
        .map(|habit| exact_test(&habit.strata.iter().map(at_worst).collect::<Vec<_>>()).p_worse)
        .collect();
    let level = |is_named: bool, alpha: f64| {
        let could_reach = |level: f64| {
            habits
                .iter()
                .zip(&least)
                .filter(|(habit, least)| habit.is_named == is_named && **least <= level)
                .count()
        };
        alpha / (1..).find(|&tests| could_reach(alpha / tests as f64) <= tests).unwrap_or(1) as f64
    };
    let levels = [level(false, ALPHA * (1.0 - NAMED_SHARE)), level(true, ALPHA * NAMED_SHARE)];
    habits.iter().map(|habit| habit.is_significant(levels[usize::from(habit.is_named)])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn habit(strata: &[[(u64, u64); 2]]) -> Habit {
        let count = |(passed, measured)| Count { passed, measured };
        Habit {
            is_named: true,
            lengths: Vec::new(),
            strata: strata
                .iter()
                .map(|&[without, with]| Stratum { control: count(without), treatment: count(with) })
                .collect(),
        }
    }

    #[test]
    fn a_habit_of_hard_tasks_is_not_costly_and_rare_ones_do_not_dilute_a_real_one() {
        let mut habits =
            vec![habit(&[[(3, 3), (0, 2)]; 2]), habit(&[[(0, 1), (0, 50)], [(50, 50), (1, 1)]])];
        habits.extend((0..100).map(|_| habit(&[[(2, 4), (0, 1)]])));
        let claimed = costly(&habits);
        assert!(claimed[0] && !claimed[1..].contains(&true));
    }

    #[test]
    fn the_excess_is_over_strata_that_have_both() {
        let sample = |values: &[f64]| {
            values.iter().fold(Sample::default(), |sample, value| sample.with(*value))
        };
        let strata = [[sample(&[1.0, 3.0]), sample(&[5.0, 7.0])], [sample(&[]), sample(&[100.0])]];
        assert_eq!(excess(&strata, 0.95).unwrap().estimate, 8.0);
        assert_eq!(excess(&strata[1..], 0.95), None);
    }
}
