//! Grades one step, and finds out whose fault it is when the tests give no verdict.

mod artifacts;
mod control;
mod integrity;
pub(crate) mod output;
mod reward;
mod tests_run;

use std::{fs::File, io::Seek, sync::Arc};

use factory_datasets::{Environment, Step, Task};
use factory_records::{Cause, Entry, Role};
use factory_sandbox::{ChangeMonitor, Sandbox};
pub(crate) use integrity::Finding;
pub use reward::Rewards;

use self::{
    artifacts::{Collector, whole},
    integrity::{Inspected, IntegrityCheck, TestSources},
    tests_run::{TestsRun, Verifier},
};
use crate::{judge::Ungraded, launcher::Launcher, tape::Tape};

const MEDDLED: &str =
    "a leftover process wrote to /tests or the reward, so all were killed before grading";

pub(crate) struct Grader<'a> {
    pub launcher: &'a Launcher<'a>,
    pub task: &'a Task,
    pub step: &'a Step,
    /// Of the agent's sandbox. None if every step has a separate verifier.
    pub monitor: Option<&'a ChangeMonitor>,
}

impl Grader<'_> {
    pub async fn grade(
        &self,
        sandbox: &Arc<dyn Sandbox>,
        tape: &mut Tape<'_>,
    ) -> Result<Rewards, Ungraded> {
        let mut work = None;
        let (problem, otherwise) = match self.run_checked_tests(sandbox, &mut work, tape).await? {
            Ok(TestsRun { rewards: Ok(rewards), .. }) => return Ok(rewards),
            Ok(TestsRun { rewards: Err(problem), timed_out, .. }) => {
                (problem, (!timed_out).then_some(Cause::Verifier))
            }
            Err(Ungraded { cause: Cause::Wrecked, detail }) => (detail, Some(Cause::Sandbox)),
            Err(outage) => return Err(outage),
        };
        let has_agent_run = tape.has_acted || tape.requests.has_reply();
        if !has_agent_run || !self.works_elsewhere().await.unwrap_or(false) {
            return Err(Ungraded::new(otherwise.unwrap_or(Cause::Verifier), problem));
        }
        // Unless this was a passing fault, the agent's work is what stops the tests. A timeout gets
        // no second run: that would be twice the time allowed.
        let is_work_gone = work.is_none() && self.step.separate_verifier.is_some();
        if otherwise.is_some() && !is_work_gone {
            match self.run_checked_tests(sandbox, &mut work, tape).await? {
                Ok(TestsRun { rewards: Ok(rewards), .. }) => return Ok(rewards),
                Err(outage) if outage.cause != Cause::Wrecked => return Err(outage),
                _ => {}
            }
        }
        Err(Ungraded::new(
            Cause::Wrecked,
            format!("{problem}, though the tests work without the agent's changes"),
        ))
    }

    /// Runs the tests, and checks a reward of 0 whose output claims that the runner was unavailable.
    /// The outer error is that check's final decision, and the inner one is from `run_tests`.
    async fn run_checked_tests(
        &self,
        sandbox: &Arc<dyn Sandbox>,
        work: &mut Option<Vec<File>>,
        tape: &mut Tape<'_>,
    ) -> Result<Result<TestsRun, Ungraded>, Ungraded> {
        match self.run_tests(sandbox, work, tape).await {
            Ok(run) if run.rewards.is_ok() && !run.missing_runners.is_empty() => {
                let rerun_tests = self.run_tests(sandbox, work, tape);
                Box::pin(self.check_missing_runners(run, rerun_tests)).await.map(Ok)
            }
            result => Ok(result),
        }
    }

    /// `work` keeps the archives of the agent's work, which are collected once.
    async fn run_tests(
        &self,
        sandbox: &Arc<dyn Sandbox>,
        work: &mut Option<Vec<File>>,
        tape: &mut Tape<'_>,
    ) -> Result<TestsRun, Ungraded> {
        let step = self.step;
        let folder = tape
            .artifacts
            .join(step.name.as_deref().map_or(String::new(), |name| format!("steps/{name}")));
        if work.is_none() {
            let root = self.monitor.map_or_else(
                || Verifier::new(sandbox, step).root,
                |monitor| monitor.shells().clone(),
            );
            let mut collector =
                Collector { sandbox, folder: folder.clone(), notes: &mut tape.notes };
            *work = Some(collector.collect(step, &root).await?);
        }
        let separate;
        let (sandbox, monitor) = match self.monitor.filter(|_| step.separate_verifier.is_none()) {
            Some(monitor) => (sandbox, monitor),
            None => {
                separate =
                    self.start_separate_verifier(work.as_deref().unwrap_or_default()).await?;
                (&separate.0, &separate.1)
            }
        };
        sandbox.set_network(&step.verifier.network).await?;

        let sources = TestSources::new(&step.tests);
        let inspected = Inspected::scan(sandbox, monitor, step, &sources).await?;
        let verifier = inspected.create_verifier().await?;
        let run = verifier.run().await?;
        tape.say(Role::Verifier, run.output.clone());
        output::pytest_results(&run.output)
            .into_iter()
            .for_each(|test| tape.write(Entry::Test(test)));
        if run.was_meddled_with {
            tape.notes.push(MEDDLED.to_owned());
        }
        if run.has_logs {
            Collector { sandbox, folder, notes: &mut tape.notes }
                .fetch(&whole("/logs/verifier"), false)
                .await?;
        }
        let check = IntegrityCheck::run(self, inspected, &run, &tape.answer_access);
        let finding = Box::pin(check).await?;
        tape.findings.extend(finding);
        if step.name.is_some() && step.separate_verifier.is_none() {
            // The next step's agent must not read them.
            verifier.root.chore("rm -rf /tests /logs/verifier/* 2>/dev/null || :").await?;
        }
        Ok(run)
    }

    /// Starts a monitored sandbox to grade in, that holds only these archives of the agent's work.
    async fn start_separate_verifier(
        &self,
        archives: &[File],
    ) -> Result<(Arc<dyn Sandbox>, ChangeMonitor), Ungraded> {
        let sandbox = self.start_fresh_sandbox().await?;
        let prepare = async {
            let monitor = ChangeMonitor::start(&sandbox).await?;
            for mut archive in archives {
                sandbox.upload(archive.rewind().and(archive.try_clone())?).await?;
            }
            Ok(monitor)
        };
        let monitor = prepare.await.map_err(Ungraded::in_setup)?;
        Ok((sandbox, monitor))
    }

    /// Starts a sandbox in which the step's tests can run, and removes those no longer needed.
    async fn start_fresh_sandbox(&self) -> Result<Arc<dyn Sandbox>, Ungraded> {
        // Trials that each held a sandbox while they waited for another could fill a cluster for ever.
        let is_last = self.task.steps.last().is_some_and(|last| std::ptr::eq(last, self.step));
        let is_agents_spent = is_last && self.step.separate_verifier.is_some();
        self.launcher.remove_after(usize::from(!is_agents_spent)).await;
        self.launcher.start(self.get_verifier_environment()).await
    }

    fn get_verifier_environment(&self) -> &Environment {
        self.step.separate_verifier.as_ref().unwrap_or(&self.task.environment)
    }
}
