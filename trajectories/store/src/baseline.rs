//! The runs that `factory gate` holds later ones against.

use std::collections::BTreeMap;

use anyhow::Result;
use factory_records::Instant;
use serde::{Deserialize, Serialize};

use crate::{Store, format_v1};

/// For one harness, whatever its version, on one model and with one set of limits.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Baseline {
    /// The harness's name, the provider, the model, the reasoning effort and the limits.
    pub player: Vec<Option<String>>,
    pub runs: Vec<String>,
    /// Like runs that were added to `runs`, each with its passed, measured, planned and excluded trials at the time.
    #[serde(default)]
    pub pooled_runs: BTreeMap<String, [u64; 4]>,
    /// What narrowed those runs when they were accepted.
    pub selector: String,
    /// As they were when accepted.
    pub passed: u64,
    pub measured: u64,
    pub planned: u64,
    pub excluded: u64,
    pub accepted_at: Instant,
}

impl Store {
    /// Returns the latest accepted baseline of each `player`.
    pub async fn baselines(&self) -> Result<Vec<Baseline>> {
        let mut baselines: Vec<Baseline> = self.documents("baselines").await?;
        baselines.sort_by_key(|baseline| baseline.accepted_at);
        let mut latest = BTreeMap::new();
        for mut baseline in baselines {
            format_v1::upgrade_baseline(self, &mut baseline).await;
            latest.insert(baseline.player.clone(), baseline);
        }
        Ok(latest.into_values().collect())
    }

    pub async fn accept(&self, baseline: &Baseline) -> Result<()> {
        let key = factory_records::digest(serde_json::to_string(&baseline.player)?);
        self.put_document(&format!("baselines/{key}.json"), baseline).await
    }
}
