//! `tasks check`, `tasks push`, `tasks exclude` and `tasks include`.

use std::{collections::BTreeSet, env, sync::Arc};

use anyhow::{Result, ensure};
use factory_agent::{External, Harness, Kind};
use factory_datasets::{Candidate, ProblemKind, Task, lint};
use factory_evals::{Player, Spec, flaw, grid, start_run};
use factory_query::Rows;
use factory_records::{RunKind, Trial, now};
use factory_reports::Document;
use factory_sandbox::{Backend, SandboxError};
use factory_store::{Exclusion, Store};
use futures::future::join_all;
use serde_json::json;

use super::{
    execute::{Executor, cluster, unused_name},
    run::{suite, tasks},
};
use crate::{
    Status,
    cli::{TasksCheckArgs, TasksCommand, TasksPushArgs},
    lab::Lab,
    progress::tell,
};

pub async fn dispatch(lab: &Lab, command: TasksCommand) -> Result<Status> {
    match command {
        TasksCommand::Check(args) => return check(lab, *args).await,
        TasksCommand::Push(args) => return push(lab, *args).await,
        TasksCommand::Exclude { task, reason } => {
            exclude(&lab.open_store().await?, &task, &reason).await?
        }
        TasksCommand::Include { task } => include(&lab.open_store().await?, &task).await?,
    }
    let exclusions = lab.open_store().await?.exclusions().await?;
    let values = exclusions
        .iter()
        .map(|one| vec![json!(one.task), json!(one.task_hash), json!(one.reason)])
        .collect();
    print(lab, &["excluded_task", "task_hash", "reason"], values)?;
    Ok(Status::Done)
}

async fn push(lab: &Lab, args: TasksPushArgs) -> Result<Status> {
    let tasks =
        tasks(&mut args.tasks.over(Spec { folder: env::current_dir()?, ..Spec::default() }))?;
    let recipe = |source: &String| {
        let harness = Harness::find(source)?;
        let is_external = harness.kind()? == Kind::External;
        is_external.then(|| External::new(&harness, "", "")?.recipe(&harness)).transpose()
    };
    let recipes: Vec<_> = args
        .harnesses
        .iter()
        .filter_map(|source| recipe(source).transpose())
        .collect::<Result<_>>()?;
    let cluster = cluster(&args.cluster, None).await?;
    let pushed = join_all(tasks.iter().map(async |task| {
        for environment in task.environments() {
            cluster.ready(environment).await?;
        }
        for recipe in &recipes {
            cluster.equip(&task.environment, recipe).await?;
        }
        Ok::<_, SandboxError>(())
    }))
    .await;
    let row = |(task, pushed): (&Arc<Task>, &Result<(), SandboxError>)| {
        vec![
            json!(task.name),
            json!(pushed.as_ref().map_or_else(ToString::to_string, |()| "ready".to_owned())),
        ]
    };
    print(lab, &["task", "images"], tasks.iter().zip(&pushed).map(row).collect())?;
    Ok(if pushed.iter().all(Result::is_ok) { Status::Done } else { Status::CheckFailed })
}

async fn check(lab: &Lab, args: TasksCheckArgs) -> Result<Status> {
    let mut spec = args.tasks.over(Spec {
        folder: env::current_dir()?,
        attempts: args.attempts.get(),
        ..Spec::default()
    });
    let suite = suite(&mut spec)?;
    let trials = if args.lint_only {
        Vec::new()
    } else {
        prove(lab, &spec, &suite.candidates, &args).await?
    };
    let (mut values, mut verdicts) = (Vec::new(), BTreeSet::new());
    for Candidate { name, task, problems } in &suite.candidates {
        let by = |harness: &str| {
            trials
                .iter()
                .filter(|trial| trial.task == *name && trial.harness == harness)
                .collect::<Vec<_>>()
        };
        let mut findings: Vec<String> =
            problems.iter().map(|problem| problem.message.clone()).collect();
        findings.extend(task.iter().flat_map(|task| lint(task)));
        let worst =
            problems.iter().map(|problem| problem.kind).find(|kind| *kind != ProblemKind::Warning);
        let (verdict, finding) = match (task, flaw(&by("oracle"), &by("nop"))) {
            (None, _) => (worst.unwrap_or(ProblemKind::Malformed).to_string(), None),
            (Some(task), Ok(Some(reason))) => {
                if args.exclude_broken {
                    let exclusion = Exclusion {
                        task: name.clone(),
                        task_hash: task.hash.clone(),
                        reason: reason.clone(),
                        excluded_at: now(),
                    };
                    lab.open_store().await?.exclude(&exclusion).await?;
                }
                ("broken".to_owned(), Some(reason))
            }
            (Some(_), Err(reason)) => ("unproven".to_owned(), Some(reason)),
            (Some(task), _) if !task.has_solution() => {
                ("unproven".to_owned(), Some("it has no solution to run".to_owned()))
            }
            (Some(task), _) if task.solution_env.is_err() => {
                ("unproven".to_owned(), task.solution_env.clone().err())
            }
            (Some(_), Ok(None)) => ("ok".to_owned(), None),
        };
        values.push(vec![
            json!(name),
            json!(verdict),
            json!(factory_proposals::is_held_out(name)),
            json!(finding.into_iter().chain(findings).collect::<Vec<_>>().join("\n")),
        ]);
        verdicts.insert(verdict);
    }
    print(lab, &["task", "verdict", "held_out", "findings"], values)?;
    verdicts.remove("ok");
    let is_unproven = verdicts.remove("unproven");
    Ok(match (verdicts.is_empty(), is_unproven) {
        (false, _) => Status::CheckFailed,
        (true, true) => Status::TooMuchUnmeasured,
        (true, false) => Status::Done,
    })
}

/// Runs each task that loads with nop, and with the oracle where it can.
async fn prove(
    lab: &Lab,
    spec: &Spec,
    candidates: &[Candidate],
    args: &TasksCheckArgs,
) -> Result<Vec<Trial>> {
    let mut attempts = Vec::new();
    for name in ["oracle", "nop"] {
        let tasks = candidates.iter().filter_map(|candidate| candidate.task.clone());
        let tasks: Vec<_> = tasks
            .filter(|task| name == "nop" || (task.has_solution() && task.solution_env.is_ok()))
            .collect();
        let players = Harness::built_in(name)
            .map(|harness| Player::all(harness, &mut Default::default()))
            .transpose()?;
        attempts.extend(grid(&tasks, &players.unwrap_or_default(), spec.attempts)?);
    }
    if attempts.is_empty() {
        return Ok(Vec::new());
    }
    let executor = Executor::new(&args.sandboxes, &attempts).await?;
    let store = lab.create_store().await?;
    let name = unused_name(&store, "check-").await;
    let writer = start_run(&store, &name, RunKind::Check, spec, &attempts).await?;
    executor.run(&store, writer, attempts).await?;
    store.trials(&name).await
}

/// Every version of the task that the store has seen.
async fn exclude(store: &Store, task: &str, reason: &str) -> Result<()> {
    let known = factory_query::tasks(store).await?;
    let versions: Vec<_> = known
        .iter()
        .filter(|(name, hash)| name.eq_ignore_ascii_case(task) || hash == task)
        .collect();
    ensure!(
        !versions.is_empty(),
        "no trial ran a task `{task}`\nhint: {}",
        factory_input::suggest(task, known.iter().map(|(name, _)| name.as_str()))
    );
    for (task, task_hash) in versions.into_iter().cloned() {
        store
            .exclude(&Exclusion { task, task_hash, reason: reason.to_owned(), excluded_at: now() })
            .await?;
    }
    tell("Every report now leaves it out. A changed version of the task will count again.");
    Ok(())
}

async fn include(store: &Store, task: &str) -> Result<()> {
    let all = store.exclusions().await?;
    let named: Vec<_> = all
        .iter()
        .filter(|one| one.task.eq_ignore_ascii_case(task) || one.task_hash == task)
        .collect();
    ensure!(
        !named.is_empty(),
        "`{task}` is not excluded\nhint: {}",
        factory_input::suggest(task, all.iter().map(|one| one.task.as_str()))
    );
    for exclusion in named {
        store.lift(exclusion).await?;
    }
    Ok(())
}

fn print(lab: &Lab, columns: &[&str], values: Vec<Vec<serde_json::Value>>) -> Result<()> {
    lab.print(&Document::of_rows(
        Rows { columns: columns.iter().map(|name| name.to_string()).collect(), values },
        lab.format(),
    ))
}
