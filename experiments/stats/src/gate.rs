//! Which of a grid's rows regressed, with false alarms held to 5% over all of them (Bonferroni).

use serde::Serialize;
use strum::Display;

use crate::{
    Cell, Criteria, Difference, Estimate, Interval, LogSample, Verdict,
    amounts::ratio_on_suite,
    judge, mean_across_tasks,
    missing::impute_against_run,
    runaway::test_runaways,
    selection::has_rerun_failures,
    two_sided_z,
    verdict::{compute_detectable_z, decide},
};

/// The 5%, shared out. With several rows, half of the score's part goes to all of them together.
const SCORE_ALPHA: f64 = 0.032;
const COST_ALPHA: f64 = 0.005;
const RUNAWAY_ALPHA: f64 = 0.008;
const TIME_ALPHA: f64 = 0.004;
const CACHE_ALPHA: f64 = 0.001;
/// In a row with fewer trials, sampling noise is so much larger than the drift between runs that it needs no allowance.
const MIN_TRIALS_FOR_DRIFT: u64 = 400;

/// One harness and model: the baseline first, and then the run.
#[derive(Clone, Debug, Default)]
pub struct Pairs {
    /// With the tasks that only one side ran.
    pub cells: Vec<Cell>,
    /// The number of the run's tasks that the baseline has in another version. They have no cell.
    pub changed_count: usize,
    /// Cost and then time: each task's means, and the logarithms of its trials'.
    pub amounts: [Vec<[f64; 2]>; 2],
    pub logs: [Vec<[LogSample; 2]>; 2],
    pub cache_share: Vec<[f64; 2]>,
}

impl Pairs {
    fn swap_sides(&self) -> Self {
        let mut swapped = self.clone();
        for cell in &mut swapped.cells {
            cell.counts.reverse();
            cell.unmeasured.reverse();
        }
        swapped.amounts.iter_mut().flatten().for_each(|sides| sides.reverse());
        swapped.logs.iter_mut().flatten().for_each(|sides| sides.reverse());
        swapped.cache_share.iter_mut().for_each(|sides| sides.reverse());
        swapped
    }
}

/// Changes that are no regression, however certain: a provider's speed alone varies from night to night.
#[derive(Clone, Copy, Debug)]
pub struct Tolerance {
    /// The standard deviation of a run's true pass rate, from causes that all of its trials share.
    pub score_drift: f64,
    pub cost: f64,
    pub time: f64,
    pub cache_share: f64,
}

#[derive(Clone, Copy, Debug, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Metric {
    Score,
    Cost,
    Time,
    CacheShare,
}

#[derive(Clone, Copy, Debug, Display, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Standing {
    /// There is nothing to compare.
    Skipped,
    Passed,
    Unmeasured,
    Regressed,
}

#[derive(Clone, Copy, Debug)]
pub struct Check {
    pub metric: Metric,
    pub standing: Standing,
    /// The baseline's mean over tasks, and the run's.
    pub levels: Option<[f64; 2]>,
    /// A difference for rates, and a relative change for cost and time, with the interval of this test.
    pub change: Option<Estimate>,
    pub detectable: Option<f64>,
    /// It looks worse, but missing or selected trials could overturn that.
    pub is_withheld: bool,
    /// It does not look worse, but it would if the missing trials were at their worst.
    pub could_hide_regression: bool,
    /// The tasks with a runaway trial in the baseline and in the run, if those are a regression.
    pub runaway_counts: Option<[usize; 2]>,
}

/// Each row's checks and, for several rows, the check of their scores together.
pub fn gate(rows: &[Pairs], tolerance: Tolerance) -> (Vec<[Check; 4]>, Option<Check>) {
    let row_count = rows.len() as f64;
    let score_alpha = if rows.len() > 1 { SCORE_ALPHA / 2.0 } else { SCORE_ALPHA };
    let check_row = |row: &Pairs| {
        let trial_count: u64 = row.cells.iter().map(|cell| cell.planned(1)).sum();
        let drift = if trial_count < MIN_TRIALS_FOR_DRIFT { 0.0 } else { tolerance.score_drift };
        let gaps: Vec<f64> = row.cache_share.iter().map(|[before, now]| now - before).collect();
        let cache = mean_across_tasks(&gaps, 1.0 - 2.0 * CACHE_ALPHA / row_count);
        [
            check_score(&row.cells, row.changed_count, score_alpha / row_count, drift),
            check_cost(row, row_count, tolerance.cost),
            check_amount(Metric::Time, row, TIME_ALPHA / row_count, tolerance.time),
            check(Metric::CacheShare, &row.cache_share, cache, |_, high| {
                high < -tolerance.cache_share
            }),
        ]
    };
    let check_all_rows = || {
        let cells = rows
            .iter()
            .enumerate()
            .flat_map(|(model, row)| row.cells.iter().map(move |cell| Cell { model, ..*cell }));
        check_score(&cells.collect::<Vec<_>>(), 0, score_alpha, tolerance.score_drift)
    };
    (rows.iter().map(check_row).collect(), (rows.len() > 1).then(check_all_rows))
}

/// Gates each side against the other, and returns the worst standing. `Passed` means that the sides are not shown to
/// differ, so that they may be pooled in a baseline.
pub fn compare_levels(rows: &[Pairs], tolerance: Tolerance) -> Standing {
    let swapped: Vec<Pairs> = rows.iter().map(Pairs::swap_sides).collect();
    let checks = [rows, &swapped].into_iter().flat_map(|rows| {
        let (checks, together) = gate(rows, tolerance);
        checks.into_iter().flatten().chain(together)
    });
    checks.map(|check| check.standing).fold(Standing::Skipped, Standing::max)
}

/// Tests for a rise in the cost or time of typical trials. The estimate is the change in the arithmetic mean, and the
/// interval is extended to include it.
fn check_amount(metric: Metric, row: &Pairs, alpha: f64, tolerance: f64) -> Check {
    let index = usize::from(metric == Metric::Time);
    let logs: Vec<_> = row.logs[index].iter().map(|sides| sides.map(|side| side.sample)).collect();
    let typical = ratio_on_suite(&logs, 1.0 - 2.0 * alpha);
    let change = typical.map(|ratio| ratio.less(1.0));
    let mut result = check(metric, &row.amounts[index], change, |low, _| low > tolerance);
    if let Some((typical, [before, now])) = typical.zip(result.levels) {
        let estimate = now / before;
        let interval = typical.interval.map(|Interval { low, high }| Interval {
            low: low.min(estimate),
            high: high * (estimate / typical.estimate).max(1.0),
        });
        result.change = Some(Estimate { estimate, interval }.less(1.0));
    }
    result
}

/// Also tests for runaway trials. They are a regression only if the mean cost is beyond `tolerance`.
fn check_cost(row: &Pairs, row_count: f64, tolerance: f64) -> Check {
    let mut result = check_amount(Metric::Cost, row, COST_ALPHA / row_count, tolerance);
    if result.change.is_some_and(|change| change.estimate > tolerance) {
        let runaways = test_runaways(&row.logs[0]);
        if runaways.p_value <= RUNAWAY_ALPHA / row_count {
            result.standing = Standing::Regressed;
            result.runaway_counts = Some(runaways.task_counts);
        }
    }
    result
}

fn levels(pairs: &[[f64; 2]]) -> Option<[f64; 2]> {
    let mean = |side: usize| pairs.iter().map(|pair| pair[side]).sum::<f64>() / pairs.len() as f64;
    (!pairs.is_empty()).then(|| [0, 1].map(mean))
}

fn check(
    metric: Metric,
    pairs: &[[f64; 2]],
    change: Option<Estimate>,
    regressed: impl Fn(f64, f64) -> bool,
) -> Check {
    let standing = match change.and_then(|change| change.interval) {
        Some(interval) if regressed(interval.low, interval.high) => Standing::Regressed,
        Some(_) => Standing::Passed,
        None => Standing::Skipped,
    };
    Check {
        metric,
        standing,
        levels: levels(pairs),
        change,
        detectable: None,
        is_withheld: false,
        could_hide_regression: false,
        runaway_counts: None,
    }
}

/// Each side's mean pass rate over the cells in which both have one.
pub fn paired_rates(cells: &[Cell]) -> Option<[f64; 2]> {
    let rates =
        cells.iter().filter_map(|cell| Some([cell.counts[0].rate()?, cell.counts[1].rate()?]));
    levels(&rates.collect::<Vec<_>>())
}

/// Past a fifth of a row's trials, a pass would mean little.
pub fn is_lacking(unmeasured: u64, planned: u64) -> bool {
    5 * unmeasured > planned
}

/// `drift` is the standard deviation of each side's true pass rate. A drop must exceed it and sampling noise together.
fn check_score(cells: &[Cell], changed_count: usize, alpha: f64, drift: f64) -> Check {
    let z = two_sided_z(1.0 - 2.0 * alpha);
    let drift_error = drift * std::f64::consts::SQRT_2;
    let exceeds_drift = |difference: Option<Difference>| {
        let is_significant =
            |found: Difference| found.estimate < -z * found.standard_error.hypot(drift_error);
        drift == 0.0 || difference.is_some_and(is_significant)
    };
    let found = judge(cells, Criteria { is_visible: [true, false], ..Criteria::new(alpha, 0.0) });
    let measured_verdict = found.withheld.map_or(found.verdict, |(verdict, _)| verdict);
    let looks_worse = measured_verdict == Verdict::Worse && exceeds_drift(found.on_suite);
    let is_withheld = looks_worse && found.withheld.is_some();

    let worst_case = impute_against_run(cells, has_rerun_failures(cells, 1));
    let (worst_verdict, _, worst_difference) = decide(&worst_case, alpha, 0.0);
    let could_hide_regression =
        !looks_worse && worst_verdict == Verdict::Worse && exceeds_drift(worst_difference);

    let paired_count = cells.iter().filter(|cell| cell.gap().is_some()).count();
    let task_count = cells.iter().filter(|cell| cell.planned(1) > 0).count() + changed_count;
    let unmeasured_count = cells.iter().map(|cell| cell.unmeasured[1]).sum();
    let planned_count = cells.iter().map(|cell| cell.planned(1)).sum();
    let is_sparse = 2 * paired_count <= task_count || is_lacking(unmeasured_count, planned_count);
    let standing = if looks_worse && !is_withheld {
        Standing::Regressed
    } else if is_withheld || could_hide_regression || is_sparse {
        Standing::Unmeasured
    } else {
        Standing::Passed
    };

    let change = found.on_suite.map(|Difference { estimate, interval, .. }| {
        let widen_distance = |bound: f64| (bound - estimate).hypot(z * drift_error);
        let low = (estimate - widen_distance(interval.low)).max(-1.0);
        let high = (estimate + widen_distance(interval.high)).min(1.0);
        Estimate { estimate, interval: Some(Interval { low, high }) }
    });
    let detectable_drift = drift_error * compute_detectable_z(alpha);
    Check {
        metric: Metric::Score,
        standing,
        levels: paired_rates(cells),
        change,
        detectable: found.detectable.map(|drop| drop.hypot(detectable_drift).min(1.0)),
        is_withheld,
        could_hide_regression,
        runaway_counts: None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{calibration::DEFAULT_TOLERANCE, verdict::tests::build_cells};

    const PASSED: [u64; 3] = [5, 5, 0];
    const FAILED: [u64; 3] = [0, 5, 0];
    const LOST: [u64; 3] = [0, 0, 5];
    const ABSENT: [u64; 3] = [0, 0, 0];
    const ONE_LOST: [u64; 3] = [4, 4, 1];

    /// Returns a row of 50 tasks that both sides pass, and of the given others.
    fn build_row(others: &[([u64; 3], [u64; 3], usize)]) -> Pairs {
        let cells = build_cells(&[&[(PASSED, PASSED, 50)], others].concat());
        Pairs { cells, ..Pairs::default() }
    }

    fn get_standing(others: &[([u64; 3], [u64; 3], usize)]) -> Standing {
        gate(&[build_row(others)], DEFAULT_TOLERANCE).0[0][0].standing
    }

    #[test]
    fn missing_trials_that_could_hide_a_regression_prevent_a_pass() {
        for others in [
            &[(PASSED, LOST, 10)][..],
            &[(PASSED, ONE_LOST, 10)],
            &[(PASSED, ABSENT, 10)],
            &[(PASSED, [4, 4, 0], 10)],
            &[(LOST, FAILED, 10)],
            &[(LOST, LOST, 10)],
            &[(PASSED, LOST, 5), (LOST, PASSED, 5)],
            &[(ONE_LOST, ONE_LOST, 10)],
        ] {
            assert_eq!(get_standing(others), Standing::Unmeasured, "{others:?}");
        }
    }

    #[test]
    fn missing_trials_that_could_hide_nothing_pass() {
        for others in [
            &[(PASSED, ONE_LOST, 3)][..],
            &[(ONE_LOST, PASSED, 10)],
            &[(FAILED, LOST, 10)],
            &[(FAILED, ABSENT, 10)],
            &[(ABSENT, FAILED, 10)],
            &[([0, 4, 1], FAILED, 10)],
            &[(LOST, LOST, 1)],
        ] {
            assert_eq!(get_standing(others), Standing::Passed, "{others:?}");
        }
    }

    #[test]
    fn a_regression_still_fails_beside_missing_trials() {
        assert_eq!(get_standing(&[(PASSED, FAILED, 5), (PASSED, LOST, 5)]), Standing::Regressed);
    }

    #[test]
    fn losses_that_no_row_could_hide_count_over_all_rows() {
        let rows = vec![build_row(&[(PASSED, ONE_LOST, 9)]); 20];
        let (checks, together) = gate(&rows, DEFAULT_TOLERANCE);
        assert!(checks.iter().all(|row| row[0].standing == Standing::Passed));
        assert_eq!(together.unwrap().standing, Standing::Unmeasured);
    }

    #[test]
    fn pooled_reruns_of_failures_do_not_make_a_pass() {
        let get_standing = |run| {
            let cells = build_cells(&[([1, 1, 0], [1, 1, 0], 50), ([1, 1, 0], run, 6)]);
            gate(&[Pairs { cells, ..Pairs::default() }], DEFAULT_TOLERANCE).0[0][0].standing
        };
        assert_eq!(get_standing([0, 1, 0]), Standing::Regressed);
        assert_eq!(get_standing([1, 2, 0]), Standing::Unmeasured);
    }
}
