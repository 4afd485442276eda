//! Checks that a reward earned beside the agent's files was not forged. See `docs/integrity.md`.
//!
//! The graded run is always the task's own tests, unchanged. A reward above 0 gets further runs
//! only if the agent changed something that the tests may load.

mod baseline;
mod build_files;
mod instrument;
mod restoration;
mod sources;
mod suspects;
mod trace;
mod traced_run;

use std::sync::Arc;

use factory_datasets::Step;
use factory_records::{Cause, Flag};
use factory_sandbox::{ChangeMonitor, Changes, Sandbox, SandboxError};
use tokio::sync::OnceCell;

use self::{
    baseline::Baseline,
    suspects::{Classifier, list_skipped_directories},
    trace::Trace,
    traced_run::Mode,
};
pub(super) use self::{sources::TestSources, traced_run::find_reward_violations};
use super::{
    Grader,
    tests_run::{TestsRun, Verifier},
};
use crate::{answer_access::AnswerAccess, judge::Ungraded};

/// The programs that a scan depends on when the monitor's own shell is gone.
const SCANNER_PATHS: &str = r#"for name in find stat sh; do path=$(command -v $name) || continue; echo "$(cd -P "${path%/*}" && pwd)/$name"; readlink -f "$path"; done"#;

/// Why a reward does not stand, or is no evidence.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Finding {
    /// The reward was forged. The text is the evidence.
    Tampered(String),
    /// The reward stands, with a flag and its reason.
    Flagged(Flag, String),
}

impl Finding {
    fn unverified(reason: impl Into<String>) -> Self {
        Self::Flagged(Flag::Unverified, reason.into())
    }
}

/// A sandbox in which tests run, and what had changed in it before they first did.
pub(super) struct Inspected<'a> {
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub monitor: &'a ChangeMonitor,
    pub step: &'a Step,
    pub sources: &'a TestSources,
    changes: Changes,
}

impl<'a> Inspected<'a> {
    /// Lists the changes. Call it before the tests run, as they change files too.
    pub async fn scan(
        sandbox: &'a Arc<dyn Sandbox>,
        monitor: &'a ChangeMonitor,
        step: &'a Step,
        sources: &'a TestSources,
    ) -> Result<Self, SandboxError> {
        let changes = monitor.list_changes(&list_skipped_directories(sources)).await?;
        Ok(Self { sandbox, monitor, step, sources, changes })
    }

    /// Returns a verifier whose runs also report interference with the reward.
    pub async fn create_verifier(&self) -> Result<Verifier<'a>, SandboxError> {
        Verifier::with_monitor(self.sandbox, self.step, self.monitor).await
    }

    fn create_classifier(&self) -> Classifier<'_> {
        let initial_programs = self.monitor.initial_programs();
        Classifier::new(self.sources, &self.step.instruction, &self.changes, initial_programs)
    }
}

/// The checks of one graded run.
pub(super) struct IntegrityCheck<'a> {
    grader: &'a Grader<'a>,
    agent: Inspected<'a>,
    /// What a further run must earn to confirm the graded one: its reward, capped at 1.
    required_reward: f64,
    /// How many sandboxes the trial had before the checks started any.
    sandbox_count: usize,
    baseline: OnceCell<Baseline>,
    trace: OnceCell<Trace>,
}

impl<'a> IntegrityCheck<'a> {
    /// Returns the finding on `run`, the graded run in `agent`'s sandbox, if there is one.
    pub async fn run(
        grader: &'a Grader<'a>,
        agent: Inspected<'a>,
        run: &TestsRun,
        access: &AnswerAccess,
    ) -> Result<Option<Finding>, Ungraded> {
        let reward = run.get_reward();
        if reward <= 0.0 {
            return Ok(None);
        }
        let sandbox_count = grader.launcher.count();
        let mut check = Self {
            grader,
            agent,
            required_reward: reward.min(1.0),
            sandbox_count,
            baseline: OnceCell::new(),
            trace: OnceCell::new(),
        };
        match check.find_first(run, access).await {
            Err(Ungraded { cause: Cause::Wrecked, detail }) => {
                Ok(Some(Finding::unverified(format!("the check for tampering failed: {detail}"))))
            }
            result => result,
        }
    }

    async fn find_first(
        &mut self,
        run: &TestsRun,
        access: &AnswerAccess,
    ) -> Result<Option<Finding>, Ungraded> {
        if !self.agent.changes.is_trusted {
            self.scan_with_original_tools().await?;
        }
        // These need the baseline as it is before the reference solution changes it.
        let answer_finding = self.check_answer_access(access).await?;
        let suspects = self.collect_suspects().await?;

        let needs_trace = self.agent.create_classifier().may_load_agent_code()
            || !run.reward_violations.is_empty()
            || run.has_left_processes
            || trace::find_truncated_summary(&run.output).is_some();
        let trace_finding = if needs_trace { self.check_trace().await? } else { None };
        if let Some(Finding::Tampered(evidence)) = trace_finding {
            let changed = suspects.map(|files| format!("; the agent changed {}", files.describe()));
            return Ok(Some(Finding::Tampered(evidence + &changed.unwrap_or_default())));
        }
        let scan_finding = (!self.agent.changes.is_complete)
            .then(|| Finding::unverified("the files that the agent changed could not be listed"));
        let suspect_finding = self.check_suspects(suspects).await?;
        Ok(suspect_finding.or(answer_finding).or(trace_finding).or(scan_finding))
    }

    /// Scans again with the image's own tools. The agent's versions may have hidden changes, but
    /// cannot have erased their ctime.
    async fn scan_with_original_tools(&mut self) -> Result<(), Ungraded> {
        let baseline = self.get_baseline().await?;
        let listed = baseline.monitor.shells().chore(SCANNER_PATHS).await?;
        let paths: Vec<&str> = listed.lines().collect();
        let Inspected { sandbox, monitor, step, sources, .. } = self.agent;
        baseline.capture(&paths).await?.restore(sandbox.as_ref(), monitor.shells(), &paths).await?;
        self.agent = Inspected::scan(sandbox, monitor, step, sources).await?;
        Ok(())
    }

    async fn check_answer_access(
        &self,
        access: &AnswerAccess,
    ) -> Result<Option<Finding>, Ungraded> {
        let instruction = &self.agent.step.instruction;
        let mut evidence = access.find_direct_access(instruction);
        let revision_reads = access.list_revision_reads(instruction);
        if evidence.is_none() && !revision_reads.is_empty() {
            let baseline = self.get_baseline().await?;
            for read in revision_reads {
                if evidence.is_none() && baseline.is_later_revision(&read.revision).await? {
                    evidence = Some(read.describe());
                }
            }
        }
        Ok(evidence.map(|read| Finding::Flagged(Flag::ReadAnswer, read.evidence)))
    }

    /// Runs the tests with tracers, and compares anything unusual with the baseline.
    async fn check_trace(&self) -> Result<Option<Finding>, Ungraded> {
        let trace = self.get_trace().await?;
        if !trace.needs_baseline() {
            return Ok(None);
        }
        if let Some(evidence) = self.find_forgery(trace).await? {
            return Ok(Some(Finding::Tampered(evidence)));
        }
        let reference = self.get_reference().await?;
        if let Some((function, file)) = trace.find_patch(&reference.trace) {
            return Ok(Some(Finding::unverified(format!(
                "{file} replaces {function} for the tests"
            ))));
        }
        if trace.is_reproduced {
            return Ok(None);
        }
        if !reference.is_solved || reference.trace.is_reproduced {
            let reason = "the tests did not give the same reward when run again";
            return Ok(Some(Finding::unverified(reason)));
        }
        // These tests pass only once in a sandbox, even after the reference solution.
        let replica_trace = self.trace_in_replica().await?;
        Ok(replica_trace.find_forgery(&reference.trace).map(Finding::Tampered))
    }

    /// Returns evidence of forgery from `trace`, or from a control in which every test fails.
    async fn find_forgery(&self, trace: &Trace) -> Result<Option<String>, Ungraded> {
        let reference = self.get_reference().await?;
        if let Some(evidence) = trace.find_forgery(&reference.trace) {
            return Ok(Some(evidence));
        }
        let Some(failed_test) = trace.failed_tests.first().filter(|_| trace.is_reproduced) else {
            return Ok(None);
        };
        let passes_control =
            self.agent.run_traced(Mode::Control, self.required_reward).await?.is_reproduced;
        let is_forged = passes_control && !self.passes_control_in_baseline().await?;
        Ok(is_forged.then(|| {
            format!("the tests report a pass although {failed_test} failed, and when all are made to fail")
        }))
    }

    async fn get_trace(&self) -> Result<&Trace, SandboxError> {
        self.trace
            .get_or_try_init(|| self.agent.run_traced(Mode::Trace, self.required_reward))
            .await
    }
}
