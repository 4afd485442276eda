//! Analysts: our own harness, reading failures and drafting proposals. Nothing that one says is kept unchecked.

mod checks;
mod desk;
mod drafts;
mod readings;

use std::sync::Mutex;

use anyhow::{Result, ensure};
use factory_agent::{Harness, Profile};
use factory_models::Model;
use factory_records::Trial;
use factory_store::Store;
use serde::Serialize;

use self::desk::Desk;
use crate::{Case, Cluster, Proposal, Proposed, subject::Subject};

pub struct Analyst<'a> {
    store: &'a Store,
    model: &'a Model,
    harness: Harness,
    profile: Profile,
    budget_usd: f64,
    /// Of failures that it has not read before, for each harness.
    pub most_readings: usize,
    pub goal: Option<String>,
    /// Asked before each request.
    pub must_stop: fn() -> bool,
    analysis: Mutex<Analysis>,
}

/// What an analyst's work came to.
#[derive(Clone, Default, Serialize)]
pub struct Analysis {
    pub model: String,
    pub simulated: bool,
    pub read: u64,
    pub cached: u64,
    pub unread: u64,
    pub requests: u64,
    /// None where the model has no price.
    pub cost_usd: Option<f64>,
    /// The cost of unreported usage. It is not part of `cost_usd`.
    pub estimated_cost_usd: f64,
    pub dropped: Vec<Dropped>,
    /// Why some drafts were never had. To ask again may give them.
    pub cut_short: Option<String>,
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Dropped {
    pub what: String,
    pub why: String,
}

impl<'a> Analyst<'a> {
    pub fn new(store: &'a Store, model: &'a Model, budget_usd: f64) -> Result<Self> {
        let harness = Harness::find("analyst")?;
        let profile = Profile::new(&harness, &model.family, &model.name)?;
        ensure!(
            profile.settings.read_only,
            "an analyst reads untrusted text on this machine\nhint: set `read_only = true` in {}",
            harness.shown(factory_agent::SETTINGS_FILE)
        );
        let analysis = Analysis {
            model: model.id(),
            simulated: model.provider.simulated,
            cost_usd: model.pricing.rates().map(|_| 0.0),
            ..Analysis::default()
        };
        Ok(Self {
            store,
            model,
            harness,
            profile,
            budget_usd,
            most_readings: 0,
            goal: None,
            must_stop: || false,
            analysis: Mutex::new(analysis),
        })
    }

    pub fn analysis(&self) -> Analysis {
        self.analysis.lock().unwrap().clone()
    }

    fn drop_with(&self, what: impl ToString, reason: impl ToString) {
        let dropped = &mut self.analysis.lock().unwrap().dropped;
        dropped.push(Dropped { what: what.to_string(), why: reason.to_string() });
        dropped.dedup();
    }

    /// `cases` are one harness's, and none is held out. `all` only names the tasks that a patch must not.
    pub(crate) async fn study(
        &self,
        cases: &[&Case],
        known: &[&Cluster],
        subject: Option<&Subject>,
        all: &[Trial],
    ) -> Result<Vec<Proposed>> {
        if cases.is_empty()
            || (self.goal.is_none() && !cases.iter().any(|case| case.trial.failed()))
        {
            return Ok(Vec::new());
        }
        let mut desk = Desk::new(subject)?;
        let readings = self.read_failures(&mut desk, cases, known).await?;
        self.draft(&mut desk, cases, known, &readings, subject, all).await
    }

    /// Looks for flaws in a harness's own texts.
    pub(crate) async fn review(&self, subject: &Subject) -> Result<Vec<Proposal>> {
        let found =
            self.draft(&mut Desk::new(Some(subject))?, &[], &[], &[], Some(subject), &[]).await?;
        Ok(found.into_iter().filter_map(|found| found.proposal.ok()).collect())
    }
}
