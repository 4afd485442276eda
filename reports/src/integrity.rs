//! Notes on the passes that are forged or flagged.

use factory_query::Tally;

/// Returns the notes on flagged passes and on tampering among `tallies`.
pub(crate) fn describe_integrity<'a>(
    tallies: impl Iterator<Item = &'a Tally>,
) -> [(bool, String); 2] {
    let Tally { flagged: flagged_count, tampered: tampered_count, .. } = tallies.sum();
    let flagged = format!(
        "Flagged passes: {flagged_count}. They are no evidence for a decision; the selector flag=* selects them, and `factory show` gives each reason."
    );
    let tampered = format!(
        "Trials that tampered with their tests: {tampered_count}. They count as failed; the selector cause=tampered selects them."
    );
    [(flagged_count > 0, flagged), (tampered_count > 0, tampered)]
}
