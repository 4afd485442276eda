use anyhow::{Result, bail};
use factory_agent::Harness;
use factory_evals::Spec;
use factory_records::Instant;
use factory_stats::sequential::Metric;
use factory_store::Store;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantNames};

use crate::{Change, Cluster};

/// What a change to a harness must respect.
#[derive(Clone, Copy, Debug, Deserialize, Display, Serialize, VariantNames)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Principle {
    BudgetEveryToken,
    OnlyAppend,
    ShortPathToTheNextRequest,
    NeverPoll,
    AlwaysHaveANextStep,
    HoldOnEveryFamily,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Rules,
    /// By its model.
    Analyst(String),
    Person,
    /// Of these proposals.
    Bundle(Vec<String>),
}

/// What its author claims.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Idea {
    pub title: String,
    pub hypothesis: String,
    pub principle: Option<Principle>,
    pub metric: Option<Metric>,
    /// In points for a rate, and in percent for cost and time.
    pub expected: Option<f64>,
    pub risk: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Proposal {
    pub id: String,
    pub created_at: Instant,
    pub author: Author,
    #[serde(flatten)]
    pub idea: Idea,
    pub harness: String,
    pub harness_hash: String,
    /// The latest run of that harness. Its tasks and models are the ones to test on.
    pub run: Option<String>,
    /// None if it does not come from failures.
    pub evidence: Option<Cluster>,
    pub change: Change,
    pub added_tokens: i64,
    /// On average, of an experiment on the usual terms, with whole trials.
    pub test_trials: u64,
    pub test_usd: Option<f64>,
}

impl Proposal {
    /// Oldest first.
    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = store.documents("proposals").await?;
        all.sort_by(|a, b| (a.created_at, &a.id).cmp(&(b.created_at, &b.id)));
        Ok(all)
    }

    pub async fn find(store: &Store, prefix: &str) -> Result<Self> {
        let (mut matching, others): (Vec<Self>, Vec<Self>) = Self::all(store)
            .await?
            .into_iter()
            .partition(|proposal| proposal.id.starts_with(&prefix.trim().to_lowercase()));
        match matching.len() {
            1 => Ok(matching.remove(0)),
            0 if others.is_empty() => {
                bail!("the store has no proposal yet\nhint: run `factory propose`")
            }
            0 => {
                bail!("no proposal's id starts with `{prefix}`\nhint: `factory review` lists them")
            }
            _ => bail!("several proposals' ids start with `{prefix}`\nhint: type more of it"),
        }
    }

    /// The same change to the same harness keeps its id, and with it whatever was decided.
    pub async fn keep(self, store: &Store) -> Result<Self> {
        let document = format!("{}.json", self.stem());
        if let Some(earlier) = store.document(&document).await? {
            return Ok(earlier);
        }
        store.put_file(&format!("{}.patch", self.stem()), self.change.patch().into_bytes()).await?;
        store.put_document(&document, &self).await?;
        Ok(self)
    }

    /// Where in the store its files are, less their endings.
    pub fn stem(&self) -> String {
        format!("proposals/{}", self.id)
    }

    pub async fn spec(&self, store: &Store) -> Result<Spec> {
        match &self.run {
            Some(run) => Spec::of(&store.manifest(run).await?.run),
            None => Ok(Spec { harnesses: vec![self.harness.clone()], ..Spec::default() }),
        }
    }

    /// The harness as it is today, which may be newer than the one that failed.
    pub async fn current_harness(&self, store: &Store, named: Option<&str>) -> Result<Harness> {
        match named {
            Some(source) => Harness::find(source),
            None => current_harness(&self.spec(store).await?, &self.harness, &self.harness_hash),
        }
    }
}

pub(crate) fn current_harness(spec: &Spec, name: &str, hash: &str) -> Result<Harness> {
    let mut found: Vec<Harness> = Vec::new();
    for source in &spec.harnesses {
        match spec.harness(source) {
            Ok(harness) if harness.name == name => found.push(harness),
            Err(error) if source.trim_end_matches('/').ends_with(name) => return Err(error),
            _ => {}
        }
    }
    match (found.iter().position(|harness| harness.hash == hash), found.len()) {
        (Some(at), _) => Ok(found.swap_remove(at)),
        (None, 1) => Ok(found.remove(0)),
        _ => bail!("cannot tell which folder is the harness `{name}`\nhint: name it with -a"),
    }
}
