//! Starts an experiment, once it is known which tasks can fork.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use factory_evals::{Attempt, Player, record_harness, recorded_harness, start_run};
use factory_models::Lineup;
use factory_records::{RunKind, Trial, now};
use factory_store::Store;

use crate::{Design, Execute, Forks, design::label};

/// Of each task's earlier trials, to see whether it rebuilds.
const REBUILDS_TRIED: usize = 2;

impl Design {
    /// Decides which tasks fork, and records the design.
    pub async fn start(
        &mut self,
        store: &Store,
        lineup: &mut Lineup,
        execute: &impl Execute,
    ) -> Result<()> {
        if self.experiment.forks == Forks::Auto {
            let faithful = self.faithful_tasks(store, lineup, execute).await?;
            self.experiment
                .sites
                .iter_mut()
                .for_each(|site| site.is_forked &= faithful.contains(&site.task_hash));
        }
        for arm in &self.attempts {
            record_harness(store, &arm[0].player.harness).await?;
        }
        self.experiment.keep(store).await?;
        start_run(store, &self.experiment.run, RunKind::Experiment, &self.spec, &[])
            .await?
            .finish()
            .await
    }

    /// Makes earlier trials' calls again, which asks no model, and sees whether they end the same way.
    async fn faithful_tasks(
        &self,
        store: &Store,
        lineup: &mut Lineup,
        execute: &impl Execute,
    ) -> Result<BTreeSet<String>> {
        let mut earlier: Vec<(&Attempt, &Trial)> = Vec::new();
        let forked = self
            .attempts()
            .iter()
            .zip(&self.experiment.sites)
            .filter(|(_, site)| site.is_forked)
            .map(|(attempt, _)| attempt);
        for task in forked.collect::<Vec<_>>().chunk_by(|one, next| one.task.hash == next.task.hash)
        {
            let mut trials: Vec<_> = task
                .iter()
                .flat_map(|&attempt| {
                    self.history
                        .like(&attempt.planned(""))
                        .iter()
                        .map(move |trial| (attempt, trial))
                })
                .collect();
            // Those that did the most, as a pass has.
            trials.sort_by_key(|(_, trial)| (trial.passed(), trial.started_at));
            earlier.extend(trials.into_iter().rev().take(REBUILDS_TRIED));
        }
        let (mut attempts, mut outcomes) = (Vec::new(), Vec::new());
        for ((like, trial), number) in earlier.into_iter().zip(1..) {
            let players = Player::all(
                recorded_harness(store, &trial.harness, &trial.harness_hash).await?,
                lineup,
            )?;
            let player = players
                .iter()
                .find(|player| player.model().map(label) == like.player.model().map(label))
                .context("a model is missing")?;
            let attempt = Attempt::new(&like.task, player, number).following(
                player,
                crate::stages::recording(store, trial).await?,
                Some(1.0),
            );
            // One that a later release would word otherwise cannot be followed.
            attempts.extend(attempt.ok().filter(Attempt::only_rebuilds));
            outcomes.push(trial.outcome);
        }
        if attempts.is_empty() {
            return Ok(BTreeSet::new());
        }
        let run = format!("{}-rebuilds-{}", self.experiment.run, now());
        execute(
            start_run(store, &run, RunKind::Experiment, &self.spec, &attempts).await?,
            attempts,
        )
        .await?;
        let rebuilt = store.trials(&run).await?;
        ensure!(
            rebuilt.iter().all(|trial| !crate::stages::was_stopped(trial)),
            "the experiment was stopped before its first trial\nhint: start it again"
        );
        store.remove_run(&run).await?;
        let (same, other): (Vec<_>, Vec<_>) = rebuilt
            .into_iter()
            .partition(|trial| trial.outcome == outcomes[trial.attempt as usize - 1]);
        Ok(same
            .into_iter()
            .map(|trial| trial.task_hash)
            .filter(|task| other.iter().all(|trial| trial.task_hash != *task))
            .collect())
    }
}
