//! Fixes an experiment before its first trial.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use factory_agent::Harness;
use factory_datasets::Task;
use factory_evals::{Attempt, Player, Spec, check_caps, grid, recorded_harness};
use factory_models::{Lineup, Model};
use factory_proposals::{Detectors, is_held_out};
use factory_records::now;
use factory_stats::sequential::{Cell, Metric, Terms};
use factory_store::Store;

use crate::{
    Dossier, Experiment, Forks,
    history::History,
    record::{Arm, Site},
};

/// One for each bit of `Seen::shows`, and more than a budget would bear.
const MOST_TREATMENTS: usize = 32;
/// The harnesses to compare, the control first.
pub struct Arms {
    harnesses: Vec<Harness>,
    records: Vec<Arm>,
    is_recheck: bool,
}

impl Arms {
    /// An approved proposal is tested by taking it out again. `behaviour` replaces each proposal's own cause.
    pub fn new(
        current: Harness,
        dossiers: &[Dossier],
        behaviour: Option<&str>,
        detectors: &Detectors,
    ) -> Result<Self> {
        ensure!(
            dossiers.len() <= MOST_TREATMENTS,
            "{} proposals are over the limit of {MOST_TREATMENTS} an experiment\nhint: test the most promising",
            dossiers.len()
        );
        let applied = dossiers.iter().find_map(|one| Some((&one.proposal.id, one.applied()?)));
        let control = match applied {
            Some((id, _)) if dossiers.len() > 1 => {
                bail!("{id} is already approved\nhint: recheck it on its own")
            }
            Some((_, change)) => change.undone_in(&current)?,
            None => current.clone(),
        };
        let record = |harness: &Harness| Arm {
            harness: harness.name.clone(),
            hash: harness.hash.clone(),
            proposal: None,
            cause: None,
            rule: None,
        };
        let mut arms = Self {
            records: vec![record(&control)],
            harnesses: vec![control],
            is_recheck: applied.is_some(),
        };
        for Dossier { proposal, .. } in dossiers {
            ensure!(
                proposal.harness == dossiers[0].proposal.harness,
                "{} is for another harness than {}\nhint: test them apart",
                proposal.id,
                dossiers[0].proposal.id
            );
            let changed = if arms.is_recheck {
                current.clone()
            } else {
                proposal.change.applied_to(&current, &[])?
            };
            let harness = Harness { name: format!("{}+{}", current.name, proposal.id), ..changed };
            // An analyst's name for a cause has no detector.
            let own = proposal
                .evidence
                .as_ref()
                .filter(|evidence| evidence.rule.is_some() || detectors.knows(&evidence.cause));
            let (cause, rule) = match behaviour {
                Some(cause) if !detectors.knows(cause) => bail!(
                    "there is no detector `{cause}`\nhint: name a cause as `factory failures` does"
                ),
                Some(cause) => (Some(cause.to_owned()), detectors.rule(cause).cloned()),
                None => (own.map(|own| own.cause.clone()), own.and_then(|own| own.rule.clone())),
            };
            arms.records.push(Arm {
                proposal: Some(proposal.id.clone()),
                cause,
                rule,
                ..record(&harness)
            });
            arms.harnesses.push(harness);
        }
        Ok(arms)
    }
}

pub struct Design {
    pub experiment: Experiment,
    pub(crate) spec: Spec,
    /// For each arm, an attempt at each site.
    pub(crate) attempts: Vec<Vec<Attempt>>,
    pub(crate) history: History,
}

pub(crate) fn label(model: &Model) -> String {
    model.dialect.effort.as_ref().map_or(model.id(), |effort| format!("{} ({effort})", model.id()))
}

impl Design {
    /// The first of `terms.alphas` is for the whole experiment.
    pub async fn new(
        store: &Store,
        arms: Arms,
        spec: Spec,
        mut terms: Terms,
        forks: Forks,
        tasks: &[Arc<Task>],
        lineup: &mut Lineup,
    ) -> Result<Self> {
        let treatments = &arms.records[1..];
        ensure!(
            terms.metric != Metric::CauseRate || treatments.iter().all(|arm| arm.cause.is_some()),
            "there is no behaviour to count\nhint: name a detector with --behaviour"
        );
        let earlier = Experiment::all(store).await?;
        let tries = |arm: &Arm| {
            earlier
                .iter()
                .filter(|one| {
                    !one.is_recheck
                        && !arms.is_recheck
                        && one.proposals().any(|id| Some(id) == arm.proposal.as_deref())
                })
                .count()
        };
        // Halved at each retest, so that trying until it wins can at most double the risk.
        terms.alphas = treatments
            .iter()
            .map(|arm| terms.alphas[0] / treatments.len() as f64 / 2f64.powi(tries(arm) as i32))
            .collect();
        let stem = format!(
            "{}-{}",
            if arms.is_recheck { "recheck" } else { "experiment" },
            treatments[0].proposal.as_deref().unwrap_or_default()
        );
        let run = (1..)
            .map(|number| format!("{stem}-{number}"))
            .find(|run| earlier.iter().all(|one| one.run != *run))
            .unwrap_or_default();

        let attempts = arms
            .harnesses
            .into_iter()
            .map(|harness| grid(tasks, &Player::all(harness, lineup)?, 1))
            .collect::<Result<Vec<_>>>()?;
        check_caps(&spec, &attempts.concat())?;
        let unpriced = lineup
            .models
            .iter()
            .find(|model| terms.metric == Metric::Cost && model.pricing.rates().is_none());
        ensure!(
            unpriced.is_none(),
            "{} has no price, so its cost cannot be tested\nhint: set one in factory.toml, or choose another --metric",
            unpriced.map(|model| model.id()).unwrap_or_default()
        );
        let history = History::of(store, &arms.records[0].harness, &spec).await?;
        let families: Vec<String> = lineup
            .models
            .iter()
            .map(|model| model.family.clone())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect();
        let models: Vec<String> = lineup.models.iter().map(|model| label(model)).collect();
        let mut sites = Vec::new();
        for (at, attempt) in attempts[0].iter().enumerate() {
            let (planned, model) = (
                attempt.planned(""),
                attempt
                    .player
                    .model()
                    .context("the harness uses no model, so there is nothing to test it on")?,
            );
            let cell = Cell {
                family: families.partition_point(|family| *family < model.family),
                model: at % models.len(),
                is_held_out: is_held_out(&planned.task),
                history: history.count(&planned),
                variance: history.variance(&planned, terms.metric),
            };
            // All arms or none: otherwise only the control would ever be rebuilt.
            let can_fork = attempts[1..].iter().try_fold(forks != Forks::Never, |can, arm| {
                Ok::<_, anyhow::Error>(can && attempt.can_fork(&arm[at].player)?)
            })?;
            sites.push(Site {
                task: planned.task,
                task_hash: planned.task_hash,
                is_forked: can_fork,
                cell,
            });
        }
        let is_related = |one: &&Experiment| {
            one.proposals()
                .any(|id| treatments.iter().any(|arm| arm.proposal.as_deref() == Some(id)))
        };
        let is_partial = history
            .families()
            .chain(earlier.iter().filter(is_related).flat_map(|one| &one.families))
            .any(|family| !families.contains(family));
        let simulated = lineup.models.iter().any(|model| model.provider.simulated);
        let experiment = Experiment {
            run,
            created_at: now(),
            terms,
            forks,
            is_recheck: arms.is_recheck,
            simulated,
            is_partial,
            arms: arms.records,
            families,
            models,
            sites,
        };
        let mut design = Self { experiment, spec, attempts, history };
        design.fit_to_budget();
        Ok(design)
    }

    /// An experiment on the same terms that was stopped before its end.
    pub async fn unfinished_twin(&self, store: &Store) -> Result<Option<Experiment>> {
        let gist = |one: &Experiment| {
            let (arms, tasks) = (
                one.arms.iter().map(|arm| (&arm.hash, &arm.cause)),
                one.sites.iter().map(|site| &site.task_hash),
            );
            format!(
                "{:?}",
                (
                    arms.collect::<Vec<_>>(),
                    tasks.collect::<Vec<_>>(),
                    &one.models,
                    one.forks,
                    one.terms.metric,
                    one.terms.effect,
                    one.terms.margins
                )
            )
        };
        let Some(twin) = Experiment::all(store)
            .await?
            .into_iter()
            .rfind(|one| gist(one) == gist(&self.experiment))
        else {
            return Ok(None);
        };
        let Ok(manifest) = store.manifest(&twin.run).await else { return Ok(None) };
        let Spec { attempts, limits, .. } = Spec::of(&manifest.run)?;
        let is_same = (attempts, limits) == (self.spec.attempts, self.spec.limits);
        Ok((is_same && !twin.course(&twin.stages(store).await?).is_over()).then_some(twin))
    }

    /// Harnesses come from the store, and tasks are known by content, so either may have moved.
    pub async fn resumed(
        store: &Store,
        experiment: Experiment,
        spec: Spec,
        tasks: &[Arc<Task>],
        lineup: &mut Lineup,
    ) -> Result<Self> {
        ensure!(
            lineup.models.iter().map(|model| label(model)).eq(experiment.models.iter().cloned()),
            "the models are no longer set up as they were\nhint: restore their `effort` in factory.toml"
        );
        let mut attempts = Vec::new();
        for arm in &experiment.arms {
            let players =
                Player::all(recorded_harness(store, &arm.harness, &arm.hash).await?, lineup)?;
            let attempt = |site: &Site| {
                let task =
                    tasks.iter().find(|task| task.name == site.task && task.hash == site.task_hash);
                let task = task.with_context(|| format!("the task `{}` is gone or has changed since the experiment began\nhint: name its original with -p", site.task))?;
                Ok(Attempt::new(task, &players[site.cell.model], 1))
            };
            attempts.push(experiment.sites.iter().map(attempt).collect::<Result<Vec<_>>>()?);
        }
        check_caps(&spec, &attempts.concat())?;
        Ok(Self {
            history: History::of(store, &experiment.arms[0].harness, &spec).await?,
            experiment,
            spec,
            attempts,
        })
    }

    pub fn attempts(&self) -> &[Attempt] {
        &self.attempts[0]
    }
}
