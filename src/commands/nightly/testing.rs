//! The night's experiments, with what is left of its budget.

use std::collections::BTreeMap;

use anyhow::Result;
use factory_experiments::{Dossier, Experiment};
use factory_records::Instant;

use super::{Ledger, Shift};
use crate::{
    Status,
    cli::{ExperimentArgs, GridArgs, TermsArgs},
    commands::experiment::experiment,
    signals::was_told_to_stop,
};

const DAY: Instant = 24 * 3600 * 1000;

impl Shift<'_> {
    /// First those that a night began and did not end, and then the most promising that are untested.
    pub(super) async fn test_proposals(&mut self) -> Result<()> {
        let dossiers = Dossier::all(&self.store).await?;
        let of = |id: &String| dossiers.iter().find(|one| one.proposal.id == *id);
        let mut begun = BTreeMap::new();
        for ids in Ledger::all(&self.store).await?.into_iter().flat_map(|ledger| ledger.tests) {
            let is_wanted = |one: &&Dossier| {
                one.decision.is_none()
                    || one
                        .findings
                        .as_ref()
                        .is_some_and(|findings| findings.is_recheck && one.is_approved())
            };
            let unfinished = ids
                .iter()
                .filter_map(of)
                .find(is_wanted)
                .and_then(|one| one.findings.as_ref())
                .filter(|findings| !findings.is_over);
            begun.extend(unfinished.map(|findings| {
                let charged_usd = findings.spend_usd.unwrap_or(0.0) + findings.estimated_spend_usd;
                (findings.run.clone(), (ids.clone(), charged_usd))
            }));
        }
        for (run, (ids, spent)) in begun {
            self.test(ids, Some((run, spent))).await?;
        }
        let mut by_harness = BTreeMap::<&str, Vec<&Dossier>>::new();
        self.ledger
            .proposed
            .iter()
            .flatten()
            .filter_map(of)
            .for_each(|one| by_harness.entry(&one.proposal.harness).or_default().push(one));
        for found in by_harness.into_values() {
            let is_tonights = |one: &&Dossier| {
                one.findings.is_some()
                    && self.ledger.tests.iter().flatten().any(|id| *id == one.proposal.id)
            };
            let untested = found
                .iter()
                .filter(|one| one.findings.is_none() && one.decision.is_none())
                .map(|one| one.proposal.id.clone());
            let ids: Vec<String> = untested.take(self.settings.proposals).collect();
            if ids.is_empty() || found.iter().any(is_tonights) {
                continue;
            }
            // One alone needs fewer trials than several.
            if !self.test(ids.clone(), None).await?
                && (ids.len() == 1 || !self.test(ids[..1].to_vec(), None).await?)
            {
                self.cannot_afford(&ids[0]);
            }
        }
        Ok(())
    }

    /// The approved change that has gone longest untested, if that is long enough.
    pub(super) async fn recheck(&mut self) -> Result<()> {
        let (dossiers, experiments) =
            (Dossier::all(&self.store).await?, Experiment::all(&self.store).await?);
        let last_seen = |one: &Dossier| {
            let decision = one
                .decision
                .as_ref()
                .filter(|decision| one.is_approved() && decision.bundle.is_none())?;
            let tested = experiments
                .iter()
                .filter(|tested| tested.proposals().any(|id| id == one.proposal.id))
                .map(|tested| tested.created_at);
            Some((tested.fold(decision.decided_at, Instant::max), one.proposal.id.clone()))
        };
        let has_rechecked = experiments
            .iter()
            .any(|one| one.is_recheck && one.created_at >= self.ledger.started_at);
        let due = dossiers.iter().filter_map(last_seen).min().filter(|(seen, _)| {
            !has_rechecked
                && seen + DAY * Instant::from(self.settings.recheck_days) <= self.ledger.started_at
        });
        if let Some((_, id)) = due
            && !self.test(vec![id.clone()], None).await?
        {
            self.cannot_afford(&id);
        }
        Ok(())
    }

    fn cannot_afford(&mut self, id: &str) {
        self.night.skipped.push(match self.night.budget_usd {
            _ if was_told_to_stop() => return,
            None => format!("{id} was not tested, as the night has no budget."),
            Some(_) => format!("{id} was not tested: what is left of the budget could not answer it. `factory experiment {id} --dry-run` says what would."),
        });
    }

    /// `begun` is the run to go on with, and what it has spent. Gives whether any trial could be run.
    async fn test(&mut self, ids: Vec<String>, begun: Option<(String, f64)>) -> Result<bool> {
        let Some(left) = self.left_usd().await?.filter(|left| *left > 0.0 && !was_told_to_stop())
        else {
            return Ok(false);
        };
        self.ledger.add_test(&self.store, ids.clone()).await?;

        let (grid, count) = (self.args.grid.clone(), Experiment::all(&self.store).await?.len());
        let args = match &begun {
            Some((run, spent)) => ExperimentArgs {
                resume: Some(run.clone()),
                grid: GridArgs { budget: Some(spent + left), ..grid },
                ..ExperimentArgs::default()
            },
            None => ExperimentArgs {
                proposals: ids.clone(),
                grid: GridArgs { budget: Some(left), attempts: None, ..grid },
                terms: TermsArgs {
                    effect: self.settings.effect.map(|effect| effect / 100.0),
                    ..TermsArgs::default()
                },
                only_if_it_can_answer: true,
                ..ExperimentArgs::default()
            },
        };
        match experiment(self.lab, args).await {
            Ok(Status::Done) => {}
            Ok(_) => self.night.skipped.push(format!(
                "The test of {} has not ended. The next night goes on with it.",
                ids.join(", ")
            )),
            Err(error) if begun.is_some() => self.night.skipped.push(
                format!(
                    "The test of {} cannot go on; test it afresh, or reject it: {error}",
                    ids.join(", ")
                )
                .replace("\nhint: ", "; "),
            ),
            Err(error) => {
                self.night.missing.push(("experiments", format!("{}: {error:#}", ids.join(", "))));
                return Ok(true);
            }
        }
        Ok(begun.is_some() || Experiment::all(&self.store).await?.len() > count)
    }
}
