//! Whether B's pass rate is better than A's, on the tasks that both ran.

use std::collections::BTreeMap;

use serde::Serialize;
use strum::Display;

use crate::{
    Count, Difference, Estimate, ExactTest, Stratum, difference, exact_test, mean_across_tasks,
    missing::{equalize_against, impute_against},
    selection::find_favored_sides,
    two_sided_z,
};

/// The power at which a difference is called detectable.
const POWER: f64 = 0.8;

/// One task on one model, as each side found it. A side that did not run the task has no trials in it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    /// Cells of one task are not independent, across tasks like these.
    pub task: usize,
    /// The index of its model. Numbers of attempts are only compared within a model.
    pub model: usize,
    pub counts: [Count; 2],
    pub unmeasured: [u64; 2],
}

impl Cell {
    fn stratum(&self) -> Stratum {
        Stratum { control: self.counts[0], treatment: self.counts[1] }
    }

    /// Returns the number of attempts of `side`, measured or not.
    pub fn planned(&self, side: usize) -> u64 {
        self.counts[side].measured + self.unmeasured[side]
    }

    /// Returns whether neither side has a measured trial.
    pub(crate) fn is_unmeasured(&self) -> bool {
        self.counts.iter().all(|count| count.measured == 0)
    }

    /// B's rate minus A's.
    pub fn gap(&self) -> Option<f64> {
        Some(self.counts[1].rate()? - self.counts[0].rate()?)
    }
}

#[derive(Clone, Copy, Debug, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    Equivalent,
    Inconclusive,
}

/// The reason why a verdict is withheld.
#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Bias {
    /// Unmeasured trials could overturn it.
    MissingTrials,
    /// Tasks or attempts were chosen by their outcomes, and that could have produced it.
    SelectedTrials,
}

/// The parameters of a comparison.
#[derive(Clone, Copy, Debug)]
pub struct Criteria {
    /// The probability of a false `worse`, and again of a false `better`. Intervals are at `1 - 2 * alpha`.
    pub alpha: f64,
    /// The difference in pass rate within which the sides are equivalent.
    pub margin: f64,
    /// How often the sides may have been compared as runs were added. The verdict is at `alpha / look_count`.
    pub look_count: u64,
    /// For each side, whether its outcomes could have been known when the other side's tasks were chosen.
    pub is_visible: [bool; 2],
}

impl Criteria {
    /// Returns the criteria for a single comparison of sides that ran in an unknown order.
    pub fn new(alpha: f64, margin: f64) -> Self {
        Self { alpha, margin, look_count: 1, is_visible: [true; 2] }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    /// The verdict on the measured trials alone, if it is withheld, and the reason.
    pub withheld: Option<(Verdict, Bias)>,
    /// Whether tasks or attempts seem to have been chosen by their outcomes, which biases the difference.
    pub has_selection_bias: bool,
    /// The one-sided level at which the verdict was tested.
    pub alpha: f64,
    pub on_suite: Option<Difference>,
    pub across_tasks: Option<Estimate>,
    pub test: ExactTest,
    /// The smallest true difference that this much data would most likely show.
    pub detectable: Option<f64>,
}

impl Judgement {
    /// Replaces a conclusive verdict by `Inconclusive`, and records `bias` as the reason.
    pub fn withhold_verdict(&mut self, bias: Bias) {
        self.has_selection_bias |= bias == Bias::SelectedTrials;
        if self.verdict != Verdict::Inconclusive {
            self.withheld = Some((self.verdict, bias));
            self.verdict = Verdict::Inconclusive;
        }
    }
}

/// Compares B (side 1) with A (side 0), and withholds a verdict that missing or selected trials could explain.
pub fn judge(cells: &[Cell], criteria: Criteria) -> Judgement {
    let confidence = 1.0 - 2.0 * criteria.alpha;
    let alpha = criteria.alpha / criteria.look_count.max(1) as f64;
    let (verdict, test, _) = decide(cells, alpha, criteria.margin);
    let strata: Vec<Stratum> = cells.iter().map(Cell::stratum).collect();
    let on_suite = difference(&strata, confidence);

    let mut by_task = BTreeMap::<usize, (f64, f64)>::new();
    for (task, gap) in cells.iter().filter_map(|cell| Some((cell.task, cell.gap()?))) {
        let (sum, count) = by_task.entry(task).or_default();
        (*sum, *count) = (*sum + gap, *count + 1.0);
    }
    let gaps: Vec<f64> = by_task.values().map(|(sum, count)| sum / count).collect();
    let z = two_sided_z(confidence);
    let detectable = on_suite.map(|found| {
        let error =
            (found.interval.high - found.estimate).max(found.estimate - found.interval.low) / z;
        (error * compute_detectable_z(alpha)).min(1.0)
    });
    let is_favored = find_favored_sides(cells, criteria.is_visible);
    let mut judgement = Judgement {
        verdict,
        withheld: None,
        has_selection_bias: is_favored.contains(&true),
        alpha,
        on_suite,
        across_tasks: mean_across_tasks(&gaps, confidence),
        test,
        detectable,
    };

    // The sides whose advantage could have produced the verdict.
    let sides: &[usize] = match verdict {
        Verdict::Better => &[1],
        Verdict::Worse => &[0],
        Verdict::Equivalent => &[0, 1],
        Verdict::Inconclusive => &[],
    };
    let is_overturned = |cells: Vec<Cell>| decide(&cells, alpha, criteria.margin).0 != verdict;
    let has_unmeasured = cells.iter().any(|cell| cell.unmeasured != [0; 2]);
    if has_unmeasured && sides.iter().any(|&side| is_overturned(impute_against(side, cells))) {
        judgement.withhold_verdict(Bias::MissingTrials);
    }
    if sides.iter().any(|&side| is_favored[side] && is_overturned(equalize_against(side, cells))) {
        judgement.withhold_verdict(Bias::SelectedTrials);
    }
    judgement
}

/// Returns the smallest true difference, in standard errors, that a test at `alpha` would most likely show.
pub(crate) fn compute_detectable_z(alpha: f64) -> f64 {
    two_sided_z(1.0 - 2.0 * alpha) + two_sided_z(2.0 * POWER - 1.0)
}

/// Returns the verdict on the measured trials, with its test and its estimate.
pub(crate) fn decide(
    cells: &[Cell],
    alpha: f64,
    margin: f64,
) -> (Verdict, ExactTest, Option<Difference>) {
    let strata: Vec<Stratum> = cells.iter().map(Cell::stratum).collect();
    let (test, found) = (exact_test(&strata), difference(&strata, 1.0 - 2.0 * alpha));
    // The test weighs a task by its attempts and the estimate does not, so with uneven attempts they can disagree.
    let estimate = found.map_or(0.0, |found| found.estimate);
    let verdict = match found.map(|found| found.interval) {
        _ if test.p_better <= alpha && estimate > 0.0 => Verdict::Better,
        _ if test.p_worse <= alpha && estimate < 0.0 => Verdict::Worse,
        _ if test.p_better.min(test.p_worse) <= alpha => Verdict::Inconclusive,
        Some(interval) if interval.low >= -margin && interval.high <= margin => Verdict::Equivalent,
        _ => Verdict::Inconclusive,
    };
    (verdict, test, found)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    /// Each kind is (passed, measured, unmeasured) for A and for B, and how many tasks are like it.
    pub(crate) fn build_cells(kinds: &[([u64; 3], [u64; 3], usize)]) -> Vec<Cell> {
        let build_count = |[passed, measured, _]: [u64; 3]| Count { passed, measured };
        let cells = kinds.iter().flat_map(|&(a, b, task_count)| {
            let counts = [a, b].map(build_count);
            vec![Cell { counts, unmeasured: [a[2], b[2]], ..Cell::default() }; task_count]
        });
        cells.collect()
    }

    fn verdicts(kinds: &[([u64; 3], [u64; 3], usize)]) -> (Verdict, Option<Verdict>) {
        let found = judge(&build_cells(kinds), Criteria::new(0.025, 0.03));
        (found.verdict, found.withheld.map(|(verdict, _)| verdict))
    }

    #[test]
    fn equal_losses_on_different_tasks_do_not_cancel() {
        let ties = ([5, 5, 0], [5, 5, 0], 40);
        let lost_by_b = ([5, 5, 0], [0, 0, 5], 10);
        let lost_by_a = ([0, 0, 5], [5, 5, 0], 10);
        assert_eq!(verdicts(&[ties]), (Verdict::Equivalent, None));
        assert_eq!(verdicts(&[ties, lost_by_a, lost_by_b]).1, Some(Verdict::Equivalent));
        assert_eq!(verdicts(&[ties, ([5, 5, 0], [4, 4, 1], 1)]), (Verdict::Equivalent, None));
    }

    #[test]
    fn a_rerun_of_failures_is_better_only_if_the_omitted_tasks_cannot_matter() {
        let gains = ([0, 1, 0], [1, 1, 0], 30);
        let build_omitted = |task_count| ([1, 1, 0], [0, 0, 0], task_count);
        assert_eq!(verdicts(&[gains, build_omitted(30)]).1, Some(Verdict::Better));
        assert_eq!(verdicts(&[gains, build_omitted(5)]), (Verdict::Better, None));
    }

    #[test]
    fn a_small_pooled_rerun_does_not_withhold_a_large_gain() {
        let gains = ([0, 1, 0], [1, 1, 0], 20);
        let ties = ([1, 1, 0], [1, 1, 0], 40);
        let reruns = ([1, 1, 0], [1, 2, 0], 3);
        assert_eq!(verdicts(&[gains, ties, reruns]), (Verdict::Better, None));
    }

    #[test]
    fn lopsided_losses_withhold_only_what_they_could_overturn() {
        let gains = ([0, 1, 0], [1, 1, 0], 8);
        assert_eq!(verdicts(&[gains]), (Verdict::Better, None));
        assert_eq!(
            verdicts(&[gains, ([1, 1, 0], [0, 0, 1], 6)]),
            (Verdict::Inconclusive, Some(Verdict::Better))
        );
        assert_eq!(verdicts(&[gains, ([0, 0, 1], [0, 0, 1], 6)]), (Verdict::Better, None));
        assert_eq!(
            verdicts(&[([0, 1, 0], [1, 1, 0], 30), ([1, 1, 0], [0, 0, 1], 6)]),
            (Verdict::Better, None)
        );
    }

    #[test]
    fn no_verdict_goes_against_the_difference() {
        assert_eq!(
            verdicts(&[([0, 12, 0], [12, 12, 0], 2), ([1, 1, 0], [0, 1, 0], 8)]).0,
            Verdict::Inconclusive
        );
    }

    #[test]
    fn ties_are_equivalent_only_when_there_are_enough_of_them() {
        assert_eq!(verdicts(&[([1, 1, 0], [1, 1, 0], 20)]).0, Verdict::Inconclusive);
        assert_eq!(verdicts(&[([1, 1, 0], [1, 1, 0], 200)]).0, Verdict::Equivalent);
    }
}
