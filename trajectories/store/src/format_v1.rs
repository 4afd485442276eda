//! Reads what format version 1 stored differently: limits, and a journal's request entries.

use factory_records::{Entry, Run, format_limits};
use serde_json::Value;

use crate::{Baseline, Store};

/// The length of a version 1 baseline's `player`, which ends before the limits.
const PLAYER_LENGTH: usize = 4;

/// Returns the `limits` column of the trials of `run`, from its `spec`.
pub(crate) fn read_limits(run: &Run) -> Option<String> {
    let spec: Value = serde_json::from_str(&run.spec).ok()?;
    let names = [("max_turns", "turns"), ("max_tokens", "tokens"), ("max_cost", "cost_usd")];
    format_limits(names.map(|(name, key)| (name, spec["limits"][key].as_f64())))
}

/// Parses a version 1 journal's `requesting` line, which has no estimate.
pub(crate) fn parse_entry(line: &[u8]) -> Option<Entry> {
    (line == br#""requesting""#).then_some(Entry::Requesting(None))
}

/// Appends the limits of its first run to the `player` of a version 1 baseline.
pub(crate) async fn upgrade_baseline(store: &Store, baseline: &mut Baseline) {
    if baseline.player.len() == PLAYER_LENGTH {
        let run_name = baseline.runs.first().map_or("", String::as_str);
        // The gate reports a missing run when it reads the baseline's trials.
        let manifest = store.manifest(run_name).await.ok();
        baseline.player.push(manifest.and_then(|manifest| read_limits(&manifest.run)));
    }
}
