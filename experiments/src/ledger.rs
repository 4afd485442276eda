//! What a night has done and spent, so that a second start carries on.

use std::collections::BTreeMap;

use anyhow::Result;
use factory_records::{Instant, digest, now};
use factory_store::{Spend, Store};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
pub struct Ledger {
    name: String,
    pub started_at: Instant,
    /// On model checks and the analyst.
    pub other_usd: f64,
    /// The estimated cost of their unreported usage.
    #[serde(default)]
    other_estimated_usd: f64,
    /// The most promising first. None until that stage has run.
    pub proposed: Option<Vec<String>>,
    /// The proposals of each experiment that it has set out to run.
    pub tests: Vec<Vec<String>>,
    /// What their earlier experiments had spent by then.
    spent_before: BTreeMap<String, f64>,
    /// The estimated cost of those experiments' unreported usage by then.
    #[serde(default)]
    estimated_before: BTreeMap<String, f64>,
}

impl Ledger {
    pub async fn open(store: &Store, name: &str) -> Result<Self> {
        let fresh = || Self { name: name.to_owned(), started_at: now(), ..Self::default() };
        let ledger: Self = store.document(&document(name)).await?.unwrap_or_else(fresh);
        ledger.keep(store).await?;
        Ok(ledger)
    }

    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        store.documents("nights").await
    }

    pub async fn keep(&self, store: &Store) -> Result<()> {
        store.put_document(&document(&self.name), self).await
    }

    /// Adds the reported and the estimated cost of work that belongs to no run.
    pub async fn charge(&mut self, store: &Store, cost_usd: f64, estimated_usd: f64) -> Result<()> {
        self.other_usd += cost_usd;
        self.other_estimated_usd += estimated_usd;
        self.keep(store).await
    }

    /// Records a test of `proposals`. What their experiments have spent so far is not this night's.
    pub async fn add_test(&mut self, store: &Store, proposals: Vec<String>) -> Result<()> {
        let own_spends = self.spends(store).await?;
        self.tests.push(proposals);
        for (run, spend) in self.spends(store).await? {
            if !own_spends.contains_key(&run) {
                self.spent_before.insert(run.clone(), spend.total_usd);
                self.estimated_before.insert(run, spend.estimated_usd);
            }
        }
        self.keep(store).await
    }

    /// By run, of its own and of every experiment on a proposal that it tests.
    async fn spends(&self, store: &Store) -> Result<BTreeMap<String, Spend>> {
        let mut experiments = crate::Experiment::all(store).await?;
        experiments.retain(|one| {
            one.proposals().any(|id| self.tests.iter().flatten().any(|own| own == id))
        });
        let is_ours =
            |run: &String| *run == self.name || experiments.iter().any(|one| one.run == *run);
        Ok(store
            .manifests()
            .await?
            .into_iter()
            .filter(|one| is_ours(&one.run.run))
            .map(|one| (one.run.run.clone(), one.spend()))
            .collect())
    }

    /// Returns the night's reported and estimated cost.
    pub async fn compute_spend(&self, store: &Store) -> Result<Spend> {
        let mut total = Spend {
            total_usd: self.other_usd,
            estimated_usd: self.other_estimated_usd,
            ..Spend::default()
        };
        for (run, spend) in self.spends(store).await? {
            total.total_usd += spend.total_usd - self.spent_before.get(&run).unwrap_or(&0.0);
            total.estimated_usd +=
                spend.estimated_usd - self.estimated_before.get(&run).unwrap_or(&0.0);
        }
        Ok(total)
    }
}

fn document(name: &str) -> String {
    format!("nights/{}.json", digest(name))
}
