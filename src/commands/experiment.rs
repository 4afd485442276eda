//! `experiment`.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use factory_datasets::Task;
use factory_evals::Spec;
use factory_experiments::{Arms, Design, Dossier, Ended, Experiment, Quote};
use factory_stats::sequential::{Metric, Terms};
use factory_store::Store;

use super::{decide::show_experiment, execute::Executor, run::tasks};
use crate::{
    Status,
    cli::{ExperimentArgs, TermsArgs},
    lab::Lab,
    progress::tell,
};

pub async fn experiment(lab: &Lab, args: ExperimentArgs) -> Result<Status> {
    let store = lab.open_store().await?;
    if let Some(run) = &args.resume {
        return resume(lab, &store, Experiment::find(&store, run).await?, &args).await;
    }
    let (dossiers, won_on) = if args.winners {
        winners(&store, &args).await.map(|(bundle, terms)| (vec![bundle], terms))?
    } else {
        let dossiers = named(&store, &args).await?;
        let terms = dossiers[0]
            .findings
            .as_ref()
            .filter(|_| dossiers[0].is_approved())
            .map(|findings| findings.terms.clone());
        (dossiers, terms)
    };
    let first = &dossiers[0];
    let current = first.proposal.current_harness(&store, args.harness.as_deref()).await?;
    let arms = Arms::new(current, &dossiers, args.terms.behaviour.as_deref(), &lab.detectors()?)?;
    let metric = dossiers
        .iter()
        .map(|one| one.proposal.idea.metric)
        .reduce(|one, other| one.filter(|_| one == other));
    let mut terms =
        args.terms.over(won_on.unwrap_or(Terms::usual(metric.flatten().unwrap_or_default())));
    let mut spec = args.grid.over(Spec {
        attempts: terms.attempts as u32,
        budget_usd: None,
        ..first.proposal.spec(&store).await?
    });
    terms.attempts = spec.attempts.into();
    if let Some(limits) = spec.limits.format_column() {
        tell(&format!("Each trial has the limits {limits}."));
    }
    let tasks = sound_tasks(&store, &mut spec).await?;
    let mut lineup = lab.models(&spec.models, &spec.efforts, &tasks).await?;
    // The other families do not have the change.
    if let Some(families) = first
        .decision
        .as_ref()
        .map(|decision| &decision.families)
        .filter(|families| first.is_approved() && !families.is_empty())
    {
        lineup.models.retain(|model| families.contains(&model.family));
        spec.models = lineup.models.iter().map(|model| model.id()).collect();
    }
    let mut design =
        Design::new(&store, arms, spec, terms, args.terms.forks, &tasks, &mut lineup).await?;
    let quote = factory_reports::quote(
        &design.experiment,
        &design.quotes(),
        args.grid.sandboxes.concurrency.map(|most| most.get().into()),
    );
    if args.grid.dry_run {
        return lab.print(&quote).map(|()| Status::Done);
    }
    if let Some(twin) = design.unfinished_twin(&store).await? {
        tell(&format!("Carrying on {}, which has these terms and was stopped.", twin.run));
        return resume(lab, &store, twin, &args).await;
    }
    lab.quietly().print(&quote)?;
    if args.only_if_it_can_answer && !design.quotes().iter().any(Quote::can_answer) {
        return Ok(Status::Done);
    }
    let executor = Executor::new(&args.grid.sandboxes, design.attempts()).await?;
    design
        .start(&store, &mut lineup, &async |writer, attempts| {
            executor.run(&store, writer, attempts).await
        })
        .await?;
    conclude(lab, &store, &design, &executor).await
}

async fn resume(
    lab: &Lab,
    store: &Store,
    experiment: Experiment,
    args: &ExperimentArgs,
) -> Result<Status> {
    let first = Spec::of(&store.manifest(&experiment.run).await?.run)?;
    let mut spec = Spec {
        budget_usd: args.grid.budget.or(first.budget_usd),
        include: first.include.clone(),
        exclude: first.exclude.clone(),
        ..args.grid.tasks.over(first)
    };
    let tasks = tasks(&mut spec)?;
    let mut lineup = lab.models(&spec.models, &spec.efforts, &tasks).await?;
    let design = Design::resumed(store, experiment, spec, &tasks, &mut lineup).await?;
    conclude(lab, store, &design, &Executor::new(&args.grid.sandboxes, design.attempts()).await?)
        .await
}

async fn conclude(
    lab: &Lab,
    store: &Store,
    design: &Design,
    executor: &Executor,
) -> Result<Status> {
    let begins = |number, families: Vec<&str>, confirms| {
        tell(&format!(
            "Stage {number}{}: {}",
            if confirms { ", on held-out tasks" } else { "" },
            families.join(", ")
        ))
    };
    let ended = design
        .run(store, &async |writer, attempts| executor.run(store, writer, attempts).await, begins)
        .await?;
    show_experiment(lab, store, &design.experiment).await?;
    if ended == Ended::Answered {
        return Ok(Status::Done);
    }
    tell(&format!(
        "The experiment has not ended. To go on: factory experiment --resume {}",
        design.experiment.run
    ));
    Ok(Status::TooMuchUnmeasured)
}

async fn sound_tasks(store: &Store, spec: &mut Spec) -> Result<Vec<Arc<Task>>> {
    let (mut tasks, excluded) = (tasks(spec)?, store.exclusions().await?);
    tasks.retain(|task| excluded.iter().all(|exclusion| exclusion.task_hash != task.hash));
    ensure!(!tasks.is_empty(), "every task is excluded as broken\nhint: name others with -p");
    Ok(tasks)
}

async fn named(store: &Store, args: &ExperimentArgs) -> Result<Vec<Dossier>> {
    let mut dossiers: Vec<Dossier> = Vec::new();
    for typed in &args.proposals {
        let mut parts = Vec::new();
        for id in typed.split('+') {
            parts.push((Dossier::find(store, id).await?, Vec::new()));
        }
        let one = bundled(store, args, parts).await?;
        ensure!(
            dossiers.iter().all(|other| other.proposal.id != one.proposal.id),
            "{typed} is named twice\nhint: name it once"
        );
        dossiers.push(one);
    }
    Ok(dossiers)
}

async fn bundled(
    store: &Store,
    args: &ExperimentArgs,
    mut parts: Vec<(Dossier, Vec<String>)>,
) -> Result<Dossier> {
    if parts.len() == 1 && parts[0].1.is_empty() {
        return Ok(parts.remove(0).0);
    }
    let harness = parts[0].0.proposal.current_harness(store, args.harness.as_deref()).await?;
    let parts: Vec<_> =
        parts.iter().map(|(one, families)| (&one.proposal, families.clone())).collect();
    let bundle = factory_proposals::bundle(store, harness, &parts).await?;
    Dossier::of(store, if args.grid.dry_run { bundle } else { bundle.keep(store).await? }).await
}

/// Those of one harness that won against an earlier version of it, each for the families where it won; and the first one's terms.
async fn winners(store: &Store, args: &ExperimentArgs) -> Result<(Dossier, Option<Terms>)> {
    let (mut parts, mut together) = (Vec::new(), None);
    for one in Dossier::all(store).await?.into_iter().filter(|one| one.decision.is_none()) {
        let Some((families, tested_on)) = one
            .findings
            .as_ref()
            .and_then(|findings| Some((findings.won_for()?, &findings.control_hash)))
        else {
            continue;
        };
        let current = one.proposal.current_harness(store, args.harness.as_deref()).await?;
        let so_far = together.as_ref().unwrap_or(&current);
        if *tested_on != current.hash && so_far.name == one.proposal.harness {
            match one.proposal.change.applied_to(so_far, &families) {
                Ok(changed) => {
                    together = Some(changed);
                    parts.push((one, families));
                }
                Err(conflict) => tell(&format!("{} is left out: {conflict:#}", one.proposal.id)),
            }
        }
    }
    together.context("no open proposal has won against an earlier version of its harness\nhint: `factory review` lists them all")?;
    let terms = parts[0].0.findings.as_ref().map(|findings| findings.terms.clone());
    Ok((bundled(store, args, parts).await?, terms))
}

impl TermsArgs {
    /// What was typed, with `base` for the rest.
    fn over(&self, base: Terms) -> Terms {
        let usual = Terms::usual(
            self.metric
                .or(self.behaviour.as_ref().map(|_| Metric::CauseRate))
                .unwrap_or(base.metric),
        );
        let typed = [self.score_margin, self.cost_margin, self.time_margin];
        Terms {
            effect: self.effect.unwrap_or(if usual.metric == base.metric {
                base.effect
            } else {
                usual.effect
            }),
            margins: std::array::from_fn(|at| typed[at].unwrap_or(base.margins[at])),
            ..usual
        }
    }
}
