//! Which attempts a run makes, and in what order.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use anyhow::{Result, ensure};
use factory_agent::Harness;
use factory_datasets::{Environment, Task};
use factory_models::Model;
use factory_records::{Run, RunKind, Trial};
use factory_sandbox::{Backend, SandboxError};
use factory_store::{RunWriter, Store};

use crate::{Player, Spec, follow::Lead, snapshot::record_harness};

const MAX_ATTEMPTS: usize = 1_000_000;

#[derive(Clone)]
pub struct Attempt {
    pub task: Arc<Task>,
    pub player: Arc<Player>,
    /// From 1.
    pub number: u32,
    pub(crate) lead: Option<Arc<Lead>>,
}

impl Attempt {
    pub fn new(task: &Arc<Task>, player: &Arc<Player>, number: u32) -> Self {
        Self { task: task.clone(), player: player.clone(), number, lead: None }
    }

    /// The task's environment, with the agent in it if that is an external one.
    pub async fn environment(
        &self,
        backend: &dyn Backend,
    ) -> Result<Cow<'_, Environment>, SandboxError> {
        let environment = &self.task.environment;
        let Some(recipe) = self.player.recipe() else { return Ok(Cow::Borrowed(environment)) };
        backend.equip(environment, recipe).await.map(Cow::Owned)
    }

    /// Has every image that a try needs made.
    pub async fn ready(&self, backend: &dyn Backend) -> Result<(), SandboxError> {
        for environment in self.task.environments() {
            backend.ready(environment).await?;
        }
        self.environment(backend).await.map(drop)
    }

    /// Its row before it starts.
    pub fn planned(&self, run: &str) -> Trial {
        let trial = Trial {
            run: run.to_owned(),
            task: self.task.name.clone(),
            task_hash: self.task.hash.clone(),
            category: self.task.category.clone(),
            attempt: self.number,
            ..blank_trial(&self.player.harness, self.player.model())
        };
        trial.as_try(0)
    }

    /// Returns the row to store before it starts: `planned`, with the limits of `spec`.
    pub fn build_row(&self, run: &str, spec: &Spec) -> Trial {
        Trial { limits: spec.limits.format_column(), ..self.planned(run) }
    }
}

/// A row that names only its harness and model.
pub fn blank_trial(harness: &Harness, model: Option<&Model>) -> Trial {
    Trial {
        harness: harness.name.clone(),
        harness_hash: harness.hash.clone(),
        provider: model.map(|model| model.provider.name.clone()),
        model: model.map(|model| model.name.clone()),
        family: model.map(|model| model.family.clone()),
        reasoning_effort: model.and_then(|model| model.dialect.effort.clone()),
        simulated: model.is_some_and(|model| model.provider.simulated),
        ..Trial::default()
    }
}

/// Every player meets a task before any moves on, so a run cut short has treated them alike.
pub fn grid(tasks: &[Arc<Task>], players: &[Arc<Player>], attempts: u32) -> Result<Vec<Attempt>> {
    let planned = (tasks.len() * players.len()).saturating_mul(attempts as usize);
    ensure!(
        planned <= MAX_ATTEMPTS,
        "{planned} trials are over the limit of {MAX_ATTEMPTS} a run\nhint: lower -k"
    );
    let obstacles =
        tasks.iter().filter_map(|task| players.iter().find_map(|player| player.obstacle(task)));
    let obstacles: Vec<String> = obstacles.collect();
    ensure!(obstacles.is_empty(), "{}", obstacles.join("\n"));
    let mut grid = Vec::with_capacity(planned);
    for number in 1..=attempts {
        for task in tasks {
            grid.extend(players.iter().map(|player| Attempt::new(task, player, number)));
        }
    }
    Ok(grid)
}

/// A cap in dollars would never be reached by a model that has no price.
pub fn check_caps(spec: &Spec, attempts: &[Attempt]) -> Result<()> {
    let capped = attempts.iter().filter(|_| spec.budget_usd.or(spec.limits.cost_usd).is_some());
    let models: BTreeMap<String, &Arc<Model>> = capped
        .flat_map(|attempt| attempt.player.models())
        .map(|model| (model.id(), model))
        .collect();
    models
        .values()
        .try_for_each(|model| model.check_priced("a cap in dollars", Some("--max-tokens")))
}

/// Records the plan, with the files of each harness in it.
pub async fn start_run(
    store: &Store,
    name: &str,
    kind: RunKind,
    spec: &Spec,
    attempts: &[Attempt],
) -> Result<RunWriter> {
    ensure!(
        !name.trim().is_empty() && !name.contains(char::is_control),
        "{name:?} cannot name a run\nhint: give --name some printable text"
    );
    let harnesses: BTreeMap<&str, &Harness> = attempts
        .iter()
        .map(|attempt| (attempt.player.harness.hash.as_str(), &*attempt.player.harness))
        .collect();
    for harness in harnesses.values() {
        record_harness(store, harness).await?;
    }
    let rows = attempts.iter().map(|attempt| attempt.build_row(name, spec)).collect();
    let run = Run {
        planned: attempts.len() as u32,
        spec: serde_json::to_string(spec)?,
        ..Run::new(name, kind)
    };
    RunWriter::create(store, run, rows).await
}
