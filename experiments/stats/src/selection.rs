//! Detects tasks that were chosen by their outcomes, as when only the failures of a run are rerun.
//!
//! A task that failed by chance tends to pass the next time (regression to the mean), so such a choice makes an
//! unchanged harness look different. It shows as a correlation between a side's pass rate at a task and the number
//! of attempts that were made at that task.

use std::collections::BTreeMap;

use crate::{Cell, Sample};

/// The one-sided 10% point of the normal distribution. The level is liberal because a detection withholds only a
/// verdict that the choice of tasks could have produced.
const CRITICAL_Z: f64 = 1.28;

/// Returns, for each side, whether the allocation of attempts is biased in its favor. `is_visible[side]` says whether
/// the other side's tasks could have been chosen with that side's outcomes known.
pub(crate) fn find_favored_sides(cells: &[Cell], is_visible: [bool; 2]) -> [bool; 2] {
    let scores = [0, 1].map(|side| compute_bias_score(cells, side, is_visible[side]));
    [0, 1].map(|side| scores[side] >= CRITICAL_Z || scores[1 - side] <= -CRITICAL_Z)
}

/// Returns whether `side` made extra attempts at the tasks that it failed.
pub(crate) fn has_rerun_failures(cells: &[Cell], side: usize) -> bool {
    compute_bias_score(cells, side, false) >= CRITICAL_Z
}

/// Returns the z score of the correlation, within models, between the pass rate of `side` and the attempts that were
/// omitted at each task. It is positive if the bias favors `side`: it omitted its own passes, or the other side
/// omitted the tasks that `side` failed.
fn compute_bias_score(cells: &[Cell], side: usize, is_visible: bool) -> f64 {
    let mut by_model = BTreeMap::<usize, Vec<&Cell>>::new();
    cells.iter().for_each(|cell| by_model.entry(cell.model).or_default().push(cell));
    let mut covariance = 0.0;
    let mut variance = 0.0;
    for cells in by_model.values() {
        let max_attempts =
            [0, 1].map(|side| cells.iter().map(|cell| cell.planned(side)).fold(1, u64::max));
        let mut omissions = Sample::default();
        let mut rates = Sample::default();
        let mut product_sum = 0.0;
        for cell in cells {
            let Some(rate) = cell.counts[side].rate() else { continue };
            let shares = [0, 1].map(|side| cell.planned(side) as f64 / max_attempts[side] as f64);
            // An omission that both sides share favors neither.
            let difference = shares[1 - side] - shares[side];
            let omission = if is_visible { difference } else { difference.max(0.0) };
            omissions = omissions.with(omission);
            rates = rates.with(rate);
            product_sum += omission * rate;
        }
        if let Some((omission_variance, rate_variance)) = omissions.variance().zip(rates.variance())
        {
            covariance += product_sum - omissions.sum * rates.sum / rates.count as f64;
            variance += omission_variance * rate_variance * (rates.count - 1) as f64;
        }
    }
    // Rounding leaves a tiny variance where a variable is constant.
    if variance > 1e-9 { covariance / variance.sqrt() } else { 0.0 }
}
