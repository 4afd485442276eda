//! Runs an experiment a stage at a time. A stage's plan is stored before it runs, and its results once it has been looked at.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;
use factory_evals::Attempt;
use factory_proposals::Detectors;
use factory_records::{Cause, Trajectory, Trial};
use factory_stats::sequential::{Lineage, Seen};
use factory_store::{RunWriter, Store};
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{
    Design, Forks,
    record::{Stage, Use},
};

/// Past this share of a stage's trials, something is still down, and the stage waits for it.
const MOST_LOST: f64 = 0.1;
/// Trajectories held in memory at once.
const BATCH: usize = 200;

/// Runs those of the attempts that the run still lacks.
pub trait Execute: AsyncFn(RunWriter, Vec<Attempt>) -> Result<()> {}
impl<F: AsyncFn(RunWriter, Vec<Attempt>) -> Result<()>> Execute for F {}

#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Ended {
    Answered,
    /// By a signal, the budget or an outage. It can be resumed.
    Halted,
}

pub(crate) fn was_stopped(trial: &Trial) -> bool {
    trial.cause == Some(Cause::Cancelled)
}

pub(crate) async fn recording(store: &Store, trial: &Trial) -> Result<Trajectory> {
    store
        .read(|snapshot| {
            Ok(Trajectory {
                events: snapshot.events(trial)?,
                ..snapshot.trajectories(vec![trial.clone()])?.remove(0)
            })
        })
        .await
}

impl Design {
    /// `begins` is told each stage's number and families, and whether it confirms a winner.
    pub async fn run(
        &self,
        store: &Store,
        execute: &impl Execute,
        begins: impl Fn(usize, Vec<&str>, bool),
    ) -> Result<Ended> {
        let (experiment, mut stages) = (&self.experiment, self.experiment.stages(store).await?);
        let (mut course, mut numbers) =
            (experiment.course(&stages), vec![0; experiment.sites.len()]);
        let mut pending = stages.pop_if(|stage| stage.results.is_none());
        stages.iter().flat_map(|stage| &stage.blocks).for_each(|block| numbers[block.cell] += 1);
        for number in stages.len() + 1.. {
            if course.is_over() {
                break;
            }
            let mut rng = ChaCha8Rng::seed_from_u64(self.spec.seed);
            rng.set_stream(number as u64);
            let mut stage = pending.take().unwrap_or_else(|| Stage {
                number,
                blocks: course.next_stage(&mut rng),
                results: None,
            });
            let mut blocks = Vec::new();
            for block in &stage.blocks {
                numbers[block.cell] += 1;
                let attempt = |&arm: &usize| {
                    let like = &self.attempts[arm][block.cell];
                    Attempt::new(&like.task, &like.player, numbers[block.cell])
                };
                blocks.push(block.arms.iter().map(attempt).collect::<Vec<_>>());
            }
            let families = stage
                .blocks
                .iter()
                .map(|block| experiment.families[course.cells[block.cell].family].as_str());
            begins(
                number,
                families.collect::<BTreeSet<_>>().into_iter().collect(),
                stage.blocks.iter().all(|block| block.confirms),
            );
            self.announce(store, &stage, &blocks).await?;
            let Some(trials) = self.play(store, &stage, &blocks, execute, &mut rng).await? else {
                return Ok(Ended::Halted);
            };
            stage.results = Some(self.observe(store, &trials).await?);
            experiment.keep_stage(store, &stage).await?;
            stage.tell(&mut course);
        }
        Ok(Ended::Answered)
    }

    /// The run's rows by slot.
    async fn rows(&self, store: &Store) -> Result<HashMap<String, Trial>> {
        Ok(store
            .trials(&self.experiment.run)
            .await?
            .into_iter()
            .map(|trial| (trial.slot(), trial))
            .collect())
    }

    async fn writer(&self, store: &Store) -> Result<RunWriter> {
        let mut writer = RunWriter::reopen(store, &self.experiment.run).await?;
        writer.restart(serde_json::to_string(&self.spec)?).await?;
        Ok(writer)
    }

    /// Stores the plan. Doing so again changes nothing.
    async fn announce(&self, store: &Store, stage: &Stage, blocks: &[Vec<Attempt>]) -> Result<()> {
        let (experiment, mut writer) = (&self.experiment, self.writer(store).await?);
        experiment.keep_stage(store, stage).await?;
        let (rows, planned) = (
            self.rows(store).await?,
            blocks.iter().flatten().map(|attempt| attempt.build_row(&experiment.run, &self.spec)),
        );
        writer.extend(planned.filter(|trial| !rows.contains_key(&trial.slot())).collect()).await?;
        for arm in stage
            .blocks
            .iter()
            .filter(|block| block.confirms)
            .flat_map(|block| block.arms.iter().max())
            .collect::<BTreeSet<_>>()
        {
            let tasks: BTreeSet<_> = experiment
                .sites
                .iter()
                .filter(|site| site.cell.is_held_out)
                .map(|site| site.task.clone())
                .collect();
            store
                .put_document(
                    &format!("held-out/{}-{arm}.json", experiment.run),
                    &Use { tasks: tasks.into_iter().collect() },
                )
                .await?;
        }
        writer.finish().await
    }

    /// Whole trials and leaders first, and then followers. Gives each block's trials, or none if the stage must wait.
    async fn play(
        &self,
        store: &Store,
        stage: &Stage,
        blocks: &[Vec<Attempt>],
        execute: &impl Execute,
        rng: &mut ChaCha8Rng,
    ) -> Result<Option<Vec<Vec<Trial>>>> {
        let slot = |attempt: &Attempt| attempt.planned("").slot();
        let parts = || {
            blocks.iter().zip(&stage.blocks).map(|(arms, block)| {
                arms.split_at(if self.experiment.sites[block.cell].is_forked {
                    1
                } else {
                    arms.len()
                })
            })
        };
        let Some(rows) = self
            .pass(store, parts().flat_map(|(first, _)| first.to_vec()).collect(), execute)
            .await?
        else {
            return Ok(None);
        };
        let mut followers = Vec::new();
        for (first, rest) in parts() {
            let led = &rows[&slot(&first[0])];
            for attempt in rest.iter().cloned() {
                let forced = (self.experiment.forks == Forks::Forced).then(|| rng.random());
                // With no recording to follow it runs whole, so that the loss counts against its leader's arm alone.
                let follows = led.is_measured() && rows[&slot(&attempt)].is_open();
                followers.push(if follows {
                    attempt.following(&first[0].player, recording(store, led).await?, forced)?
                } else {
                    attempt
                });
            }
        }
        let rows = self.pass(store, followers, execute).await?;
        Ok(rows.map(|rows| {
            blocks
                .iter()
                .map(|arms| arms.iter().map(|attempt| rows[&slot(attempt)].clone()).collect())
                .collect()
        }))
    }

    /// What an outage took is run once more.
    async fn pass(
        &self,
        store: &Store,
        attempts: Vec<Attempt>,
        execute: &impl Execute,
    ) -> Result<Option<HashMap<String, Trial>>> {
        let slots: Vec<String> =
            attempts.iter().map(|attempt| attempt.planned("").slot()).collect();
        let lost = |rows: &HashMap<String, Trial>| {
            slots.iter().filter(|slot| rows[*slot].is_open()).count()
        };
        let mut rows = self.rows(store).await?;
        for _ in 0..2 {
            if lost(&rows) > 0 {
                execute(self.writer(store).await?, attempts.clone()).await?;
                rows = self.rows(store).await?;
            }
            if slots.iter().any(|slot| was_stopped(&rows[slot])) {
                return Ok(None);
            }
        }
        Ok((lost(&rows) <= (MOST_LOST * slots.len() as f64).ceil() as usize
            && lost(&rows) < slots.len().max(1))
        .then_some(rows))
    }

    async fn observe(
        &self,
        store: &Store,
        blocks: &[Vec<Trial>],
    ) -> Result<Vec<(Vec<String>, Vec<Seen>)>> {
        let treatments = &self.experiment.arms[1..];
        let detectors = Detectors::new(
            treatments.iter().filter_map(|arm| arm.cause.clone().zip(arm.rule.clone())).collect(),
        )?;
        let mut shown = HashMap::new();
        for batch in blocks
            .concat()
            .chunks(BATCH)
            .filter(|_| treatments.iter().any(|arm| arm.cause.is_some()))
        {
            for whole in store.trajectories(batch).await? {
                let found = detectors.find(&whole);
                let bits = treatments.iter().zip(0..).map(|(arm, bit)| {
                    u32::from(arm.cause.as_ref().is_some_and(|cause| found.contains_key(cause)))
                        << bit
                });
                shown.insert(whole.trial.trial_id, bits.sum());
            }
        }
        let of_block = |trials: &Vec<Trial>| {
            let control =
                trials.iter().find(|trial| trial.harness_hash == self.experiment.arms[0].hash);
            let seen = |trial: &Trial| Seen {
                lineage: match &trial.leader {
                    None if trials.iter().any(|other| other.leader.is_some()) => Lineage::Led,
                    None => Lineage::Whole,
                    Some(_) if trial.tied => Lineage::Tied,
                    // Only pairs that differ can lose a follower, so such a loss is never an even one.
                    Some(_) if !trial.is_measured() => Lineage::Broken,
                    Some(_) => Lineage::Rebuilt,
                },
                passed: observe_pass(trial, control),
                cost_usd: trial.cost_usd,
                seconds: trial.agent_seconds,
                shows: shown.get(&trial.trial_id).copied().unwrap_or(0),
            };
            trials.iter().map(|trial| (trial.trial_id.clone(), seen(trial))).unzip()
        };
        Ok(blocks.iter().map(of_block).collect())
    }
}

/// Returns whether `trial` counts as passed, or None if it counts as missing.
///
/// A flagged pass never favors a treatment: the control's stands, and a treatment's counts as a
/// failure. If both are flagged, the pair is missing, unless the change never acted in it.
fn observe_pass(trial: &Trial, control: Option<&Trial>) -> Option<bool> {
    let is_control = control.is_some_and(|control| control.trial_id == trial.trial_id);
    let is_exact_tie = trial.tied || control.is_some_and(|control| control.tied);
    if trial.flag.is_none() || is_control || is_exact_tie {
        return trial.is_measured().then(|| trial.passed());
    }
    control.is_none_or(|control| control.flag.is_none()).then_some(false)
}

#[cfg(test)]
mod tests {
    use factory_records::{Flag, Outcome};

    use super::*;

    #[test]
    fn flagged_pass_never_favors_treatment() {
        let create_pass = |trial_id: &str, flag| Trial {
            trial_id: trial_id.to_owned(),
            outcome: Some(Outcome::Passed),
            flag,
            ..Trial::default()
        };
        let flag = Some(Flag::Unverified);
        for (control_flag, treatment_flag, expected) in [
            (None, None, Some(true)),
            (flag, None, Some(true)),
            (None, flag, Some(false)),
            (flag, flag, None),
        ] {
            let control = create_pass("control", control_flag);
            let treatment = create_pass("treatment", treatment_flag);
            assert_eq!(observe_pass(&control, Some(&control)), Some(true));
            assert_eq!(observe_pass(&treatment, Some(&control)), expected);
        }
    }
}
