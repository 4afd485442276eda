//! The running total of the score that approved changes may have lost.
//!
//! Each change may lose up to its margin, and such losses add up.

use std::collections::BTreeMap;

use crate::{Dossier, RowKind};

/// What the approved changes to one harness may have lost on one family.
#[derive(Default)]
pub struct ApprovedLoss {
    /// The name of the harness.
    pub harness: String,
    /// The name of the family.
    pub family: String,
    /// The number of changes whose interval allows a loss.
    pub change_count: usize,
    /// The sum of their estimated changes in pass rate.
    pub estimate: f64,
    /// The sum of the largest losses that their intervals allow.
    pub max_loss: f64,
}

/// Sums over the approved proposals in `dossiers`, each by its latest experiment. A bundle counts once.
pub fn sum_approved_losses(dossiers: &[Dossier]) -> Vec<ApprovedLoss> {
    let mut totals = BTreeMap::new();
    for dossier in dossiers.iter().filter(|dossier| dossier.is_approved()) {
        let Some(decision) = dossier.decision.as_ref().filter(|one| one.bundle.is_none()) else {
            continue;
        };
        let rows = dossier.findings.iter().flat_map(|findings| &findings.rows);
        for row in rows.filter(|row| row.kind == RowKind::Family) {
            let is_applied = decision.families.is_empty() || decision.families.contains(&row.name);
            let Some(low) = row.score.low.filter(|low| is_applied && *low < 0.0) else { continue };
            let harness = &dossier.proposal.harness;
            let total = totals.entry((harness, &row.name)).or_insert_with(|| ApprovedLoss {
                harness: harness.clone(),
                family: row.name.clone(),
                ..ApprovedLoss::default()
            });
            total.change_count += 1;
            total.estimate += row.score.difference.unwrap_or(0.0);
            total.max_loss -= low;
        }
    }
    totals.into_values().collect()
}
