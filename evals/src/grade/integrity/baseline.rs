//! A fresh sandbox of the task, which shows what is normal for it without the agent's work.

use std::{sync::Arc, time::Duration};

use factory_sandbox::{ChangeMonitor, FileSnapshot, Sandbox, SandboxError, quote};
use tokio::sync::OnceCell;

use super::{Inspected, IntegrityCheck, suspects::Suspect, trace::Trace, traced_run::Mode};
use crate::{grade::Grader, judge::Ungraded, setup};

const GIT_TIMEOUT: Duration = Duration::from_secs(60);

/// The sandbox as the agent found it, until `get_reference` runs the reference solution in it.
pub(super) struct Baseline {
    pub sandbox: Arc<dyn Sandbox>,
    pub monitor: ChangeMonitor,
    reference: OnceCell<Reference>,
}

/// What the tests do after the reference solution or, if there is none, after no work at all.
pub(super) struct Reference {
    /// Whether the reference solution earned the agent's reward.
    pub is_solved: bool,
    /// What the reference solution changed among the files that the verifier runs.
    pub suspects: Vec<Suspect>,
    pub trace: Trace,
}

impl Baseline {
    /// Starts a sandbox for the grader's step, with the earlier steps solved.
    pub async fn start(grader: &Grader<'_>) -> Result<Self, Ungraded> {
        let Grader { launcher, task, step, .. } = grader;
        let sandbox = launcher.start(grader.get_verifier_environment()).await?;
        let prepare = async {
            if step.separate_verifier.is_none() {
                setup::advance_to_step(task, step, &sandbox).await?;
            }
            sandbox.set_network(&step.verifier.network).await?;
            ChangeMonitor::start(&sandbox).await
        };
        let monitor = prepare.await?;
        Ok(Self { sandbox, monitor, reference: OnceCell::new() })
    }

    /// Copies `paths` out of the sandbox.
    pub async fn capture(&self, paths: &[&str]) -> Result<FileSnapshot, SandboxError> {
        FileSnapshot::capture(self.sandbox.as_ref(), self.monitor.shells(), paths).await
    }

    /// Returns whether `revision` names a commit that a repository of the task holds outside the
    /// history of its HEAD.
    pub async fn is_later_revision(&self, revision: &str) -> Result<bool, SandboxError> {
        let script = format!(
            r#"for directory in . ./*/ /*/; do
                [ -e "$directory/.git" ] || continue
                git -c safe.directory='*' -C "$directory" rev-list -n 1 {} --not HEAD -- 2>/dev/null
            done"#,
            quote(revision)
        );
        let finished = self.monitor.shells().run_own(&script, Some(GIT_TIMEOUT), 1000).await?;
        Ok(!finished.output.text().is_empty())
    }
}

impl IntegrityCheck<'_> {
    pub(super) async fn get_baseline(&self) -> Result<&Baseline, Ungraded> {
        self.baseline.get_or_try_init(|| Baseline::start(self.grader)).await
    }

    /// Runs the reference solution in the baseline, and then the tests as the agent's were run.
    pub(super) async fn get_reference(&self) -> Result<&Reference, Ungraded> {
        let baseline = self.get_baseline().await?;
        let Grader { task, step, .. } = self.grader;
        let run_reference = async || {
            let can_solve = task.has_solution() && step.separate_verifier.is_none();
            if can_solve {
                setup::solve(task, step, &baseline.sandbox).await?;
                baseline.sandbox.set_network(&step.verifier.network).await?;
            }
            let inspected = self.inspect(baseline).await?;
            let run = inspected.create_verifier().await?.run().await?;
            Ok::<_, Ungraded>(Reference {
                is_solved: can_solve && run.get_reward() >= self.required_reward,
                suspects: inspected.create_classifier().find_suspects(),
                trace: inspected.run_traced(Mode::Trace, self.required_reward).await?,
            })
        };
        baseline.reference.get_or_try_init(run_reference).await
    }

    /// Returns whether the tests give a reward for honest work even if every test function fails.
    pub(super) async fn passes_control_in_baseline(&self) -> Result<bool, Ungraded> {
        let inspected = self.inspect(self.get_baseline().await?).await?;
        Ok(inspected.run_traced(Mode::Control, self.required_reward).await?.is_reproduced)
    }

    /// Runs the traced tests in a fresh sandbox that holds a copy of the agent's changed files.
    pub(super) async fn trace_in_replica(&self) -> Result<Trace, Ungraded> {
        let paths: Vec<&str> = self.agent.changes.paths.iter().map(String::as_str).collect();
        let root = self.agent.monitor.shells();
        let work = FileSnapshot::capture(self.agent.sandbox.as_ref(), root, &paths).await?;
        let replica = Baseline::start(self.grader).await?;
        work.restore(replica.sandbox.as_ref(), replica.monitor.shells(), &paths).await?;
        Ok(self.inspect(&replica).await?.run_traced(Mode::Trace, self.required_reward).await?)
    }

    async fn inspect<'a>(&'a self, baseline: &'a Baseline) -> Result<Inspected<'a>, SandboxError> {
        Inspected::scan(&baseline.sandbox, &baseline.monitor, self.agent.step, self.agent.sources)
            .await
    }
}
