//! `run`.

use std::{env, sync::Arc};

use anyhow::{Result, ensure};
use factory_agent::{Harness, Limits};
use factory_datasets::{Permissions, Suite, Task};
use factory_evals::{Attempt, Player, Spec, check_caps, grid, open_attempts, start_run};
use factory_query::{Averages, By};
use factory_records::{RunKind, digest};
use factory_reports::{Block, Document};
use factory_store::{RunWriter, Shard, Store};
use serde_json::json;

use super::execute::{Executor, MOST_UNMEASURED, status, unused_name};
use crate::{
    Status,
    cli::{GridArgs, RunArgs, TaskArgs},
    lab::Lab,
    progress::tell,
};

pub async fn run(lab: &Lab, args: RunArgs) -> Result<Status> {
    if let Some(name) = &args.resume {
        return resume(lab, name, &args.grid, args.shard).await;
    }
    let harnesses =
        if args.harnesses.is_empty() { vec!["factory".to_owned()] } else { args.harnesses };
    let mut spec = args.grid.over(Spec {
        folder: env::current_dir()?,
        harnesses,
        attempts: 1,
        ..Spec::default()
    });
    let tasks = tasks(&mut spec)?;
    let mut lineup = lab.models(&spec.models, &spec.efforts, &tasks).await?;
    let (mut players, mut seen) = (Vec::new(), Vec::new());
    for source in &spec.harnesses {
        let harness = Harness::find(source)?;
        if !seen.contains(&(harness.name.clone(), harness.hash.clone())) {
            seen.push((harness.name.clone(), harness.hash.clone()));
            players.extend(Player::all(harness, &mut lineup)?);
        }
    }
    let mut attempts = grid(&tasks, &players, spec.attempts)?;
    if let Some((Shard { number, of }, name)) = args.shard.zip(args.name.as_ref()) {
        // Every player of a task stays together, so that the shards cost alike.
        attempts = attempts
            .chunks(players.len())
            .skip(number - 1)
            .step_by(of)
            .flatten()
            .cloned()
            .collect();
        spec.budget_usd = spec.budget_usd.map(|budget| budget / of as f64);
        spec.seed =
            args.grid.seed.map_or_else(|| u64::from_str_radix(&digest(name)[..12], 16), Ok)?;
    }
    check_caps(&spec, &attempts)?;
    if args.grid.dry_run {
        return forecast(lab, &attempts, &spec, &args.grid).await;
    }
    let executor = Executor::new(&args.grid.sandboxes, &attempts).await?;
    let mut store = lab.create_store().await?;
    store.shard = args.shard;
    let name = match args.name {
        Some(name) => name,
        None => unused_name(&store, "").await,
    };
    let writer = start_run(&store, &name, RunKind::Benchmark, &spec, &attempts).await?;
    finish(lab, &store, &executor, writer, attempts).await
}

async fn resume(lab: &Lab, name: &str, args: &GridArgs, shard: Option<Shard>) -> Result<Status> {
    let mut store = if lab.store.is_dir() || !Store::may_exist(&lab.store) {
        lab.open_store().await?
    } else {
        lab.create_store().await?
    };
    store.shard = shard;
    ensure!(
        store.manifest(name).await?.run.kind != RunKind::Experiment,
        "`{name}` is an experiment\nhint: use `factory experiment --resume {name}`"
    );
    let mut writer = RunWriter::reopen(&store, name).await?;
    let first = Spec::of(writer.run())?;
    // The filters stay, so that a bad task which was left out is left out still.
    let mut spec = Spec {
        seed: first.seed,
        budget_usd: args
            .budget
            .map(|budget| budget / shard.map_or(1, |shard| shard.of) as f64)
            .or(first.budget_usd),
        include: first.include.clone(),
        exclude: first.exclude.clone(),
        ..args.over(first)
    };
    let mut attempts = Vec::new();
    if writer.open_trials().next().is_some() {
        let tasks = tasks(&mut spec)?;
        attempts = open_attempts(
            &store,
            &writer,
            &tasks,
            &mut lab.models(&spec.models, &spec.efforts, &tasks).await?,
        )
        .await?;
    }
    check_caps(&spec, &attempts)?;
    if args.dry_run {
        return forecast(lab, &attempts, &spec, args).await;
    }
    let executor = Executor::new(&args.sandboxes, &attempts).await?;
    writer.restart(serde_json::to_string(&spec)?).await?;
    finish(lab, &store, &executor, writer, attempts).await
}

async fn finish(
    lab: &Lab,
    store: &Store,
    executor: &Executor,
    writer: RunWriter,
    attempts: Vec<Attempt>,
) -> Result<Status> {
    let name = writer.run().run.clone();
    executor.run(store, writer, attempts).await?;
    let Some(shard) = store.shard else {
        let summary = factory_query::summary(store, Some(&name), By::USUAL).await?;
        lab.print(&factory_reports::scores(&summary, None))?;
        return Ok(status(&summary, &name));
    };
    // The other shards are not this one's to answer for.
    let part = store.part_of(&name).await?;
    let (planned, settled) = (part.run.planned, part.spend().settled);
    lab.print(&Document::new(
        vec![Block::Text(format!("Shard {shard} of {name} has finished {settled} of its {planned} trials. `factory report {name}` has every shard's."))],
        json!({"run": name, "shard": shard.to_string(), "finished": settled, "planned": planned}),
    ))?;
    Ok(if f64::from(planned - settled) > MOST_UNMEASURED * f64::from(planned) {
        Status::TooMuchUnmeasured
    } else {
        Status::Done
    })
}

async fn forecast(lab: &Lab, attempts: &[Attempt], spec: &Spec, args: &GridArgs) -> Result<Status> {
    let history = if Store::may_exist(&lab.store) {
        Averages::of(&lab.open_store().await?).await?
    } else {
        Averages::default()
    };
    let at_once = args.sandboxes.concurrency.map(|most| most.get().into());
    lab.print(&factory_reports::forecast(
        attempts.iter().map(|attempt| attempt.build_row("", spec)),
        &history,
        at_once,
    ))?;
    Ok(Status::Done)
}

fn typed_or(typed: &[String], base: Vec<String>) -> Vec<String> {
    if typed.is_empty() { base } else { typed.to_vec() }
}

impl GridArgs {
    /// What was typed, with `base` for the rest.
    pub fn over(&self, base: Spec) -> Spec {
        let base = self.tasks.over(base);
        Spec {
            models: typed_or(&self.models, base.models),
            efforts: typed_or(&self.efforts, base.efforts),
            attempts: self.attempts.map_or(base.attempts, Into::into),
            // Within what any reader of JSON keeps exact.
            seed: self.seed.unwrap_or_else(|| rand::random::<u64>() >> 11),
            budget_usd: self.budget.or(base.budget_usd),
            limits: Limits {
                time_ms: None,
                turns: self.max_turns.map(Into::into).or(base.limits.turns),
                tokens: self.max_tokens.map(Into::into).or(base.limits.tokens),
                cost_usd: self.max_cost.or(base.limits.cost_usd),
            },
            ..base
        }
    }
}

impl TaskArgs {
    pub fn over(&self, base: Spec) -> Spec {
        let registry = self.registry_path.as_deref().unwrap_or("registry.json");
        let datasets = self.datasets.iter().map(|dataset| format!("{registry}#{dataset}"));
        let sources: Vec<String> = self.paths.iter().cloned().chain(datasets).collect();
        let same_tasks = |filter: Vec<String>| if sources.is_empty() { filter } else { Vec::new() };
        Spec {
            include: typed_or(&self.include, same_tasks(base.include)),
            exclude: [same_tasks(base.exclude), self.exclude.clone()].concat(),
            tasks: typed_or(&sources, base.tasks),
            permissions: Permissions {
                variables: [base.permissions.variables, self.allow_env.clone()].concat(),
                mounts: [base.permissions.mounts, self.allow_mount.clone()].concat(),
                privileged: base.permissions.privileged || self.allow_privileged,
            },
            ..base
        }
    }
}

pub fn suite(spec: &mut Spec) -> Result<Suite> {
    ensure!(
        !spec.tasks.is_empty(),
        "no tasks are named\nhint: add -p FOLDER, or -p starter for the bundled ones"
    );
    spec.suite()
}

pub fn tasks(spec: &mut Spec) -> Result<Vec<Arc<Task>>> {
    let suite = suite(spec)?;
    suite.warnings().for_each(|warning| tell(&format!("warning: {warning}")));
    suite.tasks()
}
