//! Checks a claim that the test runner was unavailable, by running the tests without the agent's work.

use factory_records::Cause;
use factory_sandbox::{SandboxError, Shells, quote};

use super::{
    Grader,
    tests_run::{TestsRun, Verifier, texts},
};
use crate::{
    attribution::{
        ControlResult, MissingRunner, attribute_missing_runners, find_missing_runners,
        is_part_of_task,
    },
    judge::Ungraded,
    setup,
};

/// Returns the programs that `output` claims were unavailable, except those that `instruction` asks
/// for. Each is looked up with `shells`.
pub(super) async fn probe_missing_runners(
    output: &str,
    instruction: &str,
    shells: &Shells,
) -> Result<Vec<MissingRunner>, SandboxError> {
    let mut runners = find_missing_runners(output);
    runners.retain(|runner| !is_part_of_task(runner, instruction));
    for runner in &mut runners {
        if let Some(command) = &runner.command {
            let script = format!("command -v -- {} 2>/dev/null || :", quote(command));
            runner.is_installed = !shells.chore(&script).await?.is_empty();
        }
    }
    Ok(runners)
}

impl Grader<'_> {
    /// Returns `run` if its reward of 0 stands, or the result of `rerun_tests` if the runner was
    /// unavailable only once.
    pub(super) async fn check_missing_runners(
        &self,
        run: TestsRun,
        rerun_tests: impl Future<Output = Result<TestsRun, Ungraded>>,
    ) -> Result<TestsRun, Ungraded> {
        let runners = &run.missing_runners;
        let Some(runner) = runners.iter().find(|runner| runner.is_known()).or(runners.first())
        else {
            return Ok(run);
        };
        let detail = runner.describe();
        let is_confirmed = runners.iter().any(|runner| self.is_confirmed(runner));
        let control = match self.run_control(runners).await {
            Ok(control) => control,
            // Without a control run, only the sandbox's own state supports the claim.
            Err(_) => ControlResult {
                is_missing_initially: is_confirmed,
                is_missing_after_solution: None,
            },
        };
        let cause = attribute_missing_runners(runners, is_confirmed, control);
        if cause == Some(Cause::Verifier) {
            return Err(Ungraded::new(Cause::Verifier, detail));
        }
        // A download can fail once. An unconfirmed message does not earn the agent a second run.
        if is_confirmed {
            let rerun = rerun_tests.await?;
            if rerun.rewards.is_ok() && rerun.missing_runners.is_empty() {
                return Ok(rerun);
            }
        }
        match cause {
            Some(cause) => {
                let detail = format!("{detail}, though the tests work without the agent's changes");
                Err(Ungraded::new(cause, detail))
            }
            None => Ok(run),
        }
    }

    /// Whether `runner` is a well-known runner that the tests invoke and the sandbox does not have.
    fn is_confirmed(&self, runner: &MissingRunner) -> bool {
        let tests = &self.step.tests;
        let is_invoked = tests.is_empty() || texts(tests).any(|text| runner.is_named_in(&text));
        runner.is_known() && is_invoked && !runner.is_installed
    }

    /// Finds out whether one of `runners` is also missing without the agent's work.
    async fn run_control(&self, runners: &[MissingRunner]) -> Result<ControlResult, Ungraded> {
        let is_reproduced = |run: &TestsRun| {
            run.missing_runners.iter().any(|missing| {
                runners.iter().any(|runner| {
                    runner.name == missing.name && runner.is_installed == missing.is_installed
                })
            })
        };
        // The tests may exit before they reach the runner, so a solution is always run too.
        let has_solution = self.task.has_solution();
        let runs = self.run_in_fresh_sandbox(|_| has_solution).await?;
        // A solution that scores 0 for another reason says nothing about the runner.
        let is_conclusive = |run: &&TestsRun| {
            is_reproduced(run) || run.rewards.as_ref().is_ok_and(|rewards| rewards.overall() > 0.0)
        };
        Ok(ControlResult {
            is_missing_initially: runs.first().is_some_and(is_reproduced),
            is_missing_after_solution: runs.get(1).filter(is_conclusive).map(is_reproduced),
        })
    }

    /// Whether the tests give a verdict in a fresh sandbox: before the step's work is done or, as
    /// some write a reward only on success, after the reference solution has done it.
    pub(super) async fn works_elsewhere(&self) -> Result<bool, Ungraded> {
        let has_verdict = |run: &TestsRun| {
            run.rewards.is_ok() && !run.missing_runners.iter().any(MissingRunner::is_known)
        };
        let runs = self.run_in_fresh_sandbox(|run| !has_verdict(run)).await?;
        Ok(runs.iter().any(has_verdict))
    }

    /// Runs the tests before the step's work is done and, if `needs_solution` holds for that run,
    /// again after the reference solution. A separate verifier gets only the first run.
    async fn run_in_fresh_sandbox(
        &self,
        needs_solution: impl Fn(&TestsRun) -> bool,
    ) -> Result<Vec<TestsRun>, Ungraded> {
        let sandbox = self.start_fresh_sandbox().await?;
        let verifier = Verifier::new(&sandbox, self.step);
        let run_tests = async || {
            sandbox.set_network(&self.step.verifier.network).await?;
            verifier.run().await
        };
        if self.step.separate_verifier.is_some() {
            return Ok(vec![run_tests().await?]);
        }
        setup::advance_to_step(self.task, self.step, &sandbox).await?;
        let mut runs = vec![run_tests().await?];
        if needs_solution(&runs[0]) {
            setup::solve(self.task, self.step, &sandbox).await?;
            runs.push(run_tests().await?);
        }
        Ok(runs)
    }
}
