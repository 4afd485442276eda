//! Readies a sandbox for a task, and for each of its steps.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use factory_datasets::{Healthcheck, Step, Task};
use factory_sandbox::{Exit, Sandbox, SandboxError, Shells, Workplace};

pub(crate) const SOLVE: &str = "/solution/solve.sh";
const SETUP_TIME: Duration = Duration::from_secs(600);
const SHOWN_BYTES: usize = 1000;

pub(crate) async fn sandbox(task: &Task, root: &Shells) -> Result<(), SandboxError> {
    root.chore("mkdir -p -m 777 /logs/agent /logs/verifier /logs/artifacts").await?;
    root.add(&task.environment.files, root.workdir()).await?;
    healthy(&task.healthcheck, root).await
}

pub(crate) async fn step(step: &Step, agent: &Shells) -> Result<(), SandboxError> {
    agent.add(&step.files, agent.workdir()).await?;
    if step.files.contains("setup.sh") {
        let finished = agent.run("./setup.sh", Some(SETUP_TIME), SHOWN_BYTES).await?;
        if finished.exit != Exit::Code(0) {
            return Err(SandboxError::Wrecked(format!(
                "the step's setup.sh failed: {}",
                finished.output.text().trim()
            )));
        }
    }
    healthy(&step.healthcheck, agent).await?;
    agent.warm().await
}

/// Brings a fresh sandbox to the start of `target`, with the reference solution of each earlier step.
pub(crate) async fn advance_to_step(
    task: &Task,
    target: &Step,
    fresh: &Arc<dyn Sandbox>,
) -> Result<(), SandboxError> {
    sandbox(task, &oracle_shells(task, target, fresh).as_root()).await?;
    for current in &task.steps {
        step(current, &oracle_shells(task, current, fresh)).await?;
        if std::ptr::eq(current, target) {
            break;
        }
        solve(task, current, fresh).await?;
    }
    Ok(())
}

/// Runs the reference solution of `step`, with the network that its agent has.
pub(crate) async fn solve(
    task: &Task,
    step: &Step,
    sandbox: &Arc<dyn Sandbox>,
) -> Result<(), SandboxError> {
    let shells = oracle_shells(task, step, sandbox);
    sandbox.set_network(&step.agent.network).await?;
    shells.as_root().install("", &step.solution, "/solution").await?;
    shells.run(SOLVE, step.agent.timeout, 0).await.map(drop)
}

/// Shells for a step's reference solution, with the variables that Harbor gives it.
pub(crate) fn oracle_shells(task: &Task, step: &Step, sandbox: &Arc<dyn Sandbox>) -> Arc<Shells> {
    let unattended = [("DEBIAN_FRONTEND".to_owned(), "noninteractive".to_owned())];
    let env = [&unattended, task.solution_env.as_deref().unwrap_or_default()].concat();
    Arc::new(Shells::new(sandbox.clone(), step.agent.user.as_deref(), &env))
}

async fn healthy(check: &Option<Healthcheck>, shells: &Shells) -> Result<(), SandboxError> {
    let Some(check) = check else { return Ok(()) };
    let shells = shells.as_default();
    let (began, mut failures) = (Instant::now(), 0);
    loop {
        let is_starting = began.elapsed() < check.start_period;
        let finished = shells.run(&check.command, Some(check.timeout), SHOWN_BYTES).await?;
        if finished.exit == Exit::Code(0) {
            return Ok(());
        }
        failures += u32::from(!is_starting);
        if failures >= check.retries.max(1) {
            return Err(SandboxError::Wrecked(format!(
                "the healthcheck `{}` failed: {}",
                check.command,
                finished.output.text().trim()
            )));
        }
        tokio::time::sleep(if is_starting { check.start_interval } else { check.interval }).await;
    }
}
