//! One try: for each step, the agent's turn and then the verifier's.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use factory_agent::{Ending, Inheritance, Limits, Report, Session, Visit};
use factory_datasets::{Network, Step};
use factory_records::{Cause, Role, Trial, digest_of_parts};
use factory_sandbox::{ChangeMonitor, Exit, Sandbox, SandboxError, Shells};

use crate::{
    Attempt, Spec,
    attribution::attribute_ending,
    grade::{Finding, Grader, Rewards},
    judge::{Graded, Ungraded},
    launcher::Launcher,
    mission::MissionTrial,
    player::Acts,
    setup,
    tape::Tape,
};

const ORACLE_OUTPUT_BYTES: usize = 128 << 10;

/// A try whose sandbox is ready for its first step.
pub(crate) struct Prepared<'a> {
    attempt: &'a Attempt,
    launcher: &'a Launcher<'a>,
    sandbox: Arc<dyn Sandbox>,
    shells: Arc<Shells>,
    /// None if no tests run in this sandbox.
    monitor: Option<ChangeMonitor>,
}

impl<'a> Prepared<'a> {
    pub async fn new(attempt: &'a Attempt, launcher: &'a Launcher<'a>) -> Result<Self, Ungraded> {
        let environment =
            attempt.environment(launcher.backend).await.map_err(Ungraded::in_setup)?;
        let (task, sandbox) = (&attempt.task, launcher.start(&environment).await?);
        let shells = shells(attempt, &sandbox, &task.steps[0]);
        let mut prepared = Self { attempt, launcher, shells, sandbox, monitor: None };
        let ready = async {
            let root = prepared.shells.as_root();
            setup::sandbox(task, &root).await?;
            prepared.begin(&task.steps[0], &root).await
        };
        ready.await.map_err(Ungraded::in_setup)?;
        Ok(prepared)
    }

    async fn begin(&mut self, step: &Step, root: &Shells) -> Result<(), SandboxError> {
        self.sandbox.set_network(&self.attempt.task.environment.network).await?;
        setup::step(step, &self.shells).await?;
        if matches!(self.attempt.player.acts, Acts::Oracle) {
            root.install("", &step.solution, "/solution").await?;
        }
        let shares_sandbox =
            self.attempt.task.steps.iter().any(|step| step.separate_verifier.is_none());
        if shares_sandbox && self.monitor.is_none() {
            self.monitor = Some(ChangeMonitor::start(&self.sandbox).await?);
        }
        if let Some(monitor) = &self.monitor {
            monitor.lock().await?;
        }
        self.sandbox.set_network(&step.agent.network).await
    }

    /// Fills in the trial's times as it goes.
    pub async fn play(
        mut self,
        spec: &Spec,
        trial: &mut Trial,
        tape: &mut Tape<'_>,
    ) -> Result<Graded, Ungraded> {
        let attempt = self.attempt;
        let task = &attempt.task;
        let add = |total: &mut Option<f64>, time: Duration| {
            *total.get_or_insert(0.0) += time.as_secs_f64()
        };
        let (mut earned, mut first_cause) = (Vec::new(), None);
        for step in &task.steps {
            if !earned.is_empty() {
                self.shells = shells(self.attempt, &self.sandbox, step);
                self.begin(step, &self.shells.as_root()).await?;
            }
            let report = self.act(step, spec, trial, tape).await;
            add(&mut trial.agent_seconds, report.agent_time);
            add(&mut trial.waited_seconds, report.waited);
            trial.served_model = report.served_model.or(trial.served_model.take());
            tape.notes.extend(report.detail);
            let ending = report.ending?;
            let cause = attribute_ending(&ending, &tape.requests);
            match cause {
                Some(cause) if cause.is_external() => return Err(Ungraded::new(cause, ending)),
                _ if matches!(ending, Ending::Crashed(_) | Ending::Fault(_)) => {
                    tape.notes.push(ending.to_string());
                }
                _ => {}
            }
            first_cause = first_cause.or(cause);

            let started = Instant::now();
            let grader =
                Grader { launcher: self.launcher, task, step, monitor: self.monitor.as_ref() };
            let rewards = grader.grade(&self.sandbox, tape).await;
            add(&mut trial.verifier_seconds, started.elapsed());
            let rewards = rewards?;
            for finding in std::mem::take(&mut tape.findings) {
                match finding {
                    Finding::Tampered(evidence) => {
                        tape.notes.push(evidence);
                        return Ok(Graded {
                            rewards: Rewards::of(0.0),
                            cut_short_by: Some(Cause::Tampered),
                        });
                    }
                    Finding::Flagged(flag, reason) if trial.flag.is_none() => {
                        trial.flag = Some(flag);
                        tape.notes.push(reason);
                    }
                    Finding::Flagged(..) => {}
                }
            }
            let falls_short = step.min_reward.as_ref().is_some_and(|least| !rewards.reaches(least));
            earned.push(rewards);
            if falls_short {
                break;
            }
        }
        Ok(Graded {
            rewards: Rewards::combine(&earned, task.steps.len(), task.strategy),
            cut_short_by: first_cause,
        })
    }

    async fn act(&self, step: &Step, spec: &Spec, trial: &Trial, tape: &mut Tape<'_>) -> Report {
        let (started, limit) = (Instant::now(), step.agent.timeout);
        // The same for every try, so that a retry meets the same cache and the same simulated luck.
        let (own, inherited) =
            (digest_of_parts([spec.seed.to_string(), trial.slot()]), self.attempt.inheritance());
        let id = inherited.and_then(Inheritance::session).unwrap_or(&own);
        let limits = Limits {
            time_ms: limit.map(|limit| limit.as_millis() as u64),
            ..tape.left_of(spec.limits)
        };
        let (budget, steps_before, place, instruction) =
            (tape.budget, tape.steps, &*self.shells, &step.instruction);
        let may_spend = &|| !budget.is_spent();
        let ending = match &self.attempt.player.acts {
            Acts::Nop => Ok(Ending::Finished),
            Acts::Oracle => {
                self.shells.run(setup::SOLVE, limit, ORACLE_OUTPUT_BYTES).await.map(|solved| {
                    tape.say(Role::Tool, solved.output.text());
                    if solved.exit == Exit::TimedOut {
                        Ending::CutShort(Cause::Timeout)
                    } else {
                        Ending::Finished
                    }
                })
            }
            Acts::Loop { profile, model } => {
                let offers = &self.attempt.task.offers;
                let new = Session::new(id, profile, model, place, instruction, offers);
                let session = Session { inherited, limits, steps_before, may_spend, ..new };
                return factory_agent::run(&session, &mut |entry| tape.write(entry)).await;
            }
            Acts::Mission { crew, models } => {
                let (offers, limits) =
                    (&self.attempt.task.offers, Limits { time_ms: limits.time_ms, ..spec.limits });
                let mission = MissionTrial { id, crew, model: &models[0], offers, limits };
                return mission.run(instruction, place, tape).await;
            }
            Acts::External { agent, models, .. } => {
                let has_network = step.agent.network == Network::Public;
                let visit = Visit {
                    id,
                    agent,
                    models,
                    place,
                    instruction,
                    has_network,
                    limits,
                    steps_before,
                    may_spend,
                };
                tape.has_acted = true;
                return visit.run(&mut |entry| tape.write(entry)).await;
            }
        };
        Report {
            ending,
            detail: None,
            agent_time: started.elapsed(),
            waited: Duration::ZERO,
            served_model: None,
            last_words: String::new(),
        }
    }
}

fn shells(attempt: &Attempt, sandbox: &Arc<dyn Sandbox>, step: &Step) -> Arc<Shells> {
    match attempt.player.acts {
        Acts::Oracle => setup::oracle_shells(&attempt.task, step, sandbox),
        _ => Arc::new(Shells::new(sandbox.clone(), step.agent.user.as_deref(), &step.agent.env)),
    }
}
