//! Runs a plan's open attempts side by side, and commits their journals as they close.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
    ptr,
    time::{Duration, Instant},
};

use anyhow::Result;
use factory_records::{Cause, Trial, now};
use factory_sandbox::Backend;
use factory_store::{Journal, RunWriter, Store};
use futures::{
    StreamExt, TryStreamExt,
    future::{join_all, ready},
    stream,
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use crate::{
    Attempt, Spec,
    budget::Budget,
    calibration::restore_calibration,
    judge::{Graded, Ungraded, judge},
    launcher::Launcher,
    seats::Seats,
    tape::Tape,
    trial::Prepared,
};

const MAX_TRIES: u32 = 3;
/// Trials that may be starting or cleaning up beyond those that are running.
const OVERLAP: usize = 3;
const COMMIT_EVERY: Duration = Duration::from_secs(30);

pub enum Notice<'a> {
    Planned {
        attempts: usize,
        images: usize,
        most_at_once: usize,
    },
    ImageReady,
    Started,
    /// `was_started` if a `Started` came before it.
    Ended {
        trial: &'a Trial,
        was_started: bool,
        will_retry: bool,
    },
    BudgetReached,
}

pub struct Runner<'a> {
    pub store: &'a Store,
    pub backend: &'a dyn Backend,
    /// None follows the backend and the tasks.
    pub trials_at_once: Option<usize>,
    pub cancel: CancellationToken,
    pub notify: &'a (dyn Fn(Notice) + Sync),
}

struct Shared<'a> {
    runner: &'a Runner<'a>,
    run: &'a str,
    spec: Spec,
    seats: Seats,
    budget: Budget,
    journal_folder: PathBuf,
    closed: mpsc::UnboundedSender<PathBuf>,
}

impl Runner<'_> {
    pub async fn run(&self, writer: RunWriter, attempts: Vec<Attempt>) -> Result<()> {
        let run = writer.run().run.clone();
        let tried: HashMap<String, u32> =
            writer.open_trials().map(|trial| (trial.slot(), trial.try_number)).collect();
        let open = |attempt: Attempt| Some((*tried.get(&attempt.planned(&run).slot())?, attempt));
        let attempts: Vec<(u32, Attempt)> = attempts.into_iter().filter_map(open).collect();
        let mut seen = HashSet::new();
        let tasks: Vec<_> = attempts
            .iter()
            .map(|(_, attempt)| attempt.task.clone())
            .filter(|task| seen.insert(task.hash.clone()))
            .collect();

        if writer.spend().settled > 0 || tried.values().any(|try_number| *try_number > 0) {
            let mut models: Vec<_> =
                attempts.iter().filter_map(|(_, attempt)| attempt.player.model()).collect();
            models.sort_by_key(|model| ptr::from_ref(*model));
            models.dedup_by_key(|model| ptr::from_ref(*model));
            restore_calibration(self.store, &run, &models).await?;
        }

        let (closed, to_commit) = mpsc::unbounded_channel();
        let spec = Spec::of(writer.run())?;
        let shared = Shared {
            runner: self,
            run: &run,
            seats: Seats::new(self.backend.capacity(), self.trials_at_once),
            budget: Budget::new(spec.budget_usd, writer.spend()),
            spec,
            journal_folder: writer.journal_folder(),
            closed,
        };
        (self.notify)(Notice::Planned {
            attempts: attempts.len(),
            images: tasks.len(),
            most_at_once: shared.seats.most,
        });
        let committer = tokio::spawn(commit(writer, to_commit, self.cancel.clone()));
        let builds = join_all(tasks.iter().map(|task| async {
            join_all(task.environments().map(|environment| self.backend.ready(environment))).await;
            (self.notify)(Notice::ImageReady);
        }));
        let trials = async {
            let errors = stream::iter(attempts)
                .take_while(|_| ready(!shared.is_stopping()))
                .map(|(tried, attempt)| shared.attempt(attempt, tried))
                .buffer_unordered(shared.seats.most + OVERLAP)
                // The others must still get to remove their containers.
                .inspect_err(|_| self.cancel.cancel())
                .filter_map(|result| ready(result.err()));
            let errors: Vec<_> = errors.collect().await;
            // A build that no trial waits for any more is of no use.
            self.cancel.cancel();
            errors.into_iter().next()
        };
        let (_, error) = tokio::join!(self.cancel.run_until_cancelled(builds), trials);
        if shared.budget.is_reached() {
            (self.notify)(Notice::BudgetReached);
        }
        drop(shared);
        let (writer, ()) = tokio::join!(committer, self.backend.clean_up());
        let writer = writer??;
        match error {
            Some(error) => Err(error),
            None => writer.finish().await,
        }
    }
}

async fn commit(
    mut writer: RunWriter,
    mut closed: mpsc::UnboundedReceiver<PathBuf>,
    cancel: CancellationToken,
) -> Result<RunWriter> {
    // Spending must stop if its results cannot be stored.
    let _stop_on_error = cancel.drop_guard();
    let mut is_over = false;
    while !is_over {
        let mut batch = Vec::new();
        let gather = async { while closed.recv_many(&mut batch, usize::MAX).await > 0 {} };
        is_over = tokio::time::timeout(COMMIT_EVERY, gather).await.is_ok();
        writer.commit(batch).await?;
    }
    Ok(writer)
}

impl Shared<'_> {
    fn is_stopping(&self) -> bool {
        self.runner.cancel.is_cancelled() || self.budget.is_reached()
    }

    async fn attempt(&self, attempt: Attempt, tried: u32) -> Result<()> {
        let planned = attempt.build_row(self.run, &self.spec);
        let _berth = self.seats.berth(&attempt.task).await;
        for try_number in tried + 1.. {
            let leader = attempt.lead.as_ref().map(|lead| lead.recording.trial.trial_id.clone());
            let mut trial = Trial { started_at: Some(now()), leader, ..planned.as_try(try_number) };
            let artifacts = self.runner.store.artifact_folder(&trial.trial_id);
            let mut tape = Tape::new(
                Journal::create(&self.journal_folder, &trial)?,
                &self.budget,
                &self.runner.cancel,
                artifacts,
            );
            let (launcher, mut was_started) = (Launcher::new(self.runner.backend, self.run), false);
            tape.is_following = attempt.lead.is_some();
            if let Some(tie) = attempt.lead.as_ref().filter(|lead| lead.inheritance.is_none()) {
                tie.copy(&mut trial, &mut tape);
            } else {
                let work =
                    self.try_once(&attempt, &launcher, &mut trial, &mut tape, &mut was_started);
                let result = self.runner.cancel.run_until_cancelled(work).await;
                judge(
                    &mut trial,
                    result.unwrap_or_else(|| {
                        Err(Ungraded::new(Cause::Cancelled, "the run was stopped"))
                    }),
                );
            }
            if was_started {
                self.budget.settle(tape.spent_usd);
            }
            let (journal, written) = tape.close(&mut trial);
            let _ = self.closed.send(journal);
            let most = match trial.cause {
                Some(Cause::Sandbox) => self.runner.backend.most_tries(),
                _ => MAX_TRIES,
            };
            let may_retry = trial.cause.is_some_and(Cause::is_retried)
                && try_number < tried + most
                && !self.is_stopping();
            let will_retry = may_retry
                && self.runner.cancel.run_until_cancelled(self.check_obstacles(&attempt)).await
                    == Some(Ok(()));
            (self.runner.notify)(Notice::Ended { trial: &trial, was_started, will_retry });
            launcher.remove_after(0).await;
            written?;
            if !will_retry {
                break;
            }
        }
        Ok(())
    }

    /// What makes a try pointless: a paused provider, or an image that cannot be had.
    async fn check_obstacles(&self, attempt: &Attempt) -> Result<(), Ungraded> {
        if let Some(fault) = attempt.player.model().and_then(|model| model.provider.paused_by()) {
            return Err(Ungraded::new(Cause::Provider, fault));
        }
        attempt.ready(self.runner.backend).await.map_err(Ungraded::in_setup)
    }

    /// The sandbox is readied before a seat is taken, so that a seat is never idle.
    async fn try_once(
        &self,
        attempt: &Attempt,
        launcher: &Launcher<'_>,
        trial: &mut Trial,
        tape: &mut Tape<'_>,
        was_started: &mut bool,
    ) -> Result<Graded, Ungraded> {
        self.check_obstacles(attempt).await?;
        let began = Instant::now();
        let prepared = Prepared::new(attempt, launcher).await?;
        trial.setup_seconds = Some(began.elapsed().as_secs_f64());
        let _seat = self.seats.take(&attempt.task).await;
        if !self.budget.admit().await {
            return Err(Ungraded::new(Cause::Cancelled, "the budget would not cover it"));
        }
        *was_started = true;
        (self.runner.notify)(Notice::Started);
        prepared.play(&self.spec, trial, tape).await
    }
}
