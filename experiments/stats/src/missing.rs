//! The treatment of missing trials, for comparisons and the gate: worst-case imputation.
//!
//! Every function here returns counts that are no better for the penalized side than the complete data would have
//! been. A verdict that holds on those counts does not depend on the missing trials.

use std::collections::BTreeMap;

use crate::{Cell, Count};

/// Returns `cells` with each unmeasured trial counted against `side`: its own as failures, and the other side's as
/// passes. The other side gets no imputed pass at a task where most of its attempts are measured failures. A task
/// that neither side measured stays unpaired.
pub(crate) fn impute_against(side: usize, cells: &[Cell]) -> Vec<Cell> {
    let other = 1 - side;
    let impute_cell = |cell: &Cell| {
        let mut imputed = *cell;
        if cell.is_unmeasured() {
            return imputed;
        }
        imputed.counts[side].measured += cell.unmeasured[side];
        let failure_count = cell.counts[other].measured - cell.counts[other].passed;
        if 2 * failure_count <= cell.planned(other) {
            let pass_count = cell.unmeasured[other];
            imputed.counts[other] += Count { passed: pass_count, measured: pass_count };
        }
        imputed.unmeasured = [0; 2];
        imputed
    };
    cells.iter().map(impute_cell).collect()
}

/// Returns the worst case for the run (side 1) that the gate must exclude before it passes.
///
/// Attempts and tasks that the run lacks count as unmeasured. If `has_selected_reruns`, the run's extra attempts are
/// removed too. A task that neither side measured counts as one lost pair, so that many such tasks prevent a pass
/// and a single broken one does not.
pub(crate) fn impute_against_run(cells: &[Cell], has_selected_reruns: bool) -> Vec<Cell> {
    let mut cells = cells.to_vec();
    pad_attempts(&mut cells, 1);
    if has_selected_reruns {
        trim_attempts(&mut cells, 1, Removal::Passes);
    }
    for cell in cells.iter_mut().filter(|cell| cell.is_unmeasured() && cell.planned(0) > 0) {
        cell.counts = [1, 0].map(|passed| Count { passed, measured: 1 });
        cell.unmeasured = [0; 2];
    }
    impute_against(1, &cells)
}

/// Returns `cells` as if each side had made its median number of attempts at every task, at the worst for `side`.
/// This undoes any choice of tasks or attempts that was made by their outcomes.
pub(crate) fn equalize_against(side: usize, cells: &[Cell]) -> Vec<Cell> {
    let mut cells = cells.to_vec();
    for (trimmed_side, removal) in [(side, Removal::Passes), (1 - side, Removal::Failures)] {
        pad_attempts(&mut cells, trimmed_side);
        trim_attempts(&mut cells, trimmed_side, removal);
    }
    impute_against(side, &cells)
}

/// The outcome that is removed first from a task with extra attempts.
#[derive(Clone, Copy)]
enum Removal {
    Passes,
    Failures,
}

/// Returns, by model, the median number of attempts over the tasks that `side` ran.
fn compute_median_attempts(cells: &[Cell], side: usize) -> BTreeMap<usize, u64> {
    let mut by_model = BTreeMap::<usize, Vec<u64>>::new();
    for cell in cells.iter().filter(|cell| cell.planned(side) > 0) {
        by_model.entry(cell.model).or_default().push(cell.planned(side));
    }
    let select_median = |(model, mut attempts): (usize, Vec<u64>)| {
        attempts.sort_unstable();
        (model, attempts[(attempts.len() - 1) / 2])
    };
    by_model.into_iter().map(select_median).collect()
}

/// Adds unmeasured trials to each task at which `side` made fewer attempts than its median.
fn pad_attempts(cells: &mut [Cell], side: usize) {
    let medians = compute_median_attempts(cells, side);
    for cell in cells {
        let median = medians.get(&cell.model).copied().unwrap_or(0);
        cell.unmeasured[side] += median.saturating_sub(cell.planned(side));
    }
}

/// Removes measured trials from each task at which `side` measured more attempts than its median.
fn trim_attempts(cells: &mut [Cell], side: usize, removal: Removal) {
    let medians = compute_median_attempts(cells, side);
    for cell in cells {
        let median = medians.get(&cell.model).copied().unwrap_or(0);
        let count = &mut cell.counts[side];
        let extra_count = count.measured.saturating_sub(median);
        count.measured -= extra_count;
        count.passed = match removal {
            Removal::Passes => count.passed.saturating_sub(extra_count),
            Removal::Failures => count.passed.min(count.measured),
        };
        cell.unmeasured[side] = cell.unmeasured[side].min(median - count.measured);
    }
}
