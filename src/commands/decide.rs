//! `review`, `approve`, `reject` and `revert`.

use std::{env, process::Command};

use anyhow::{Context, Result};
use factory_experiments::{Choice, Decision, Dossier, Experiment};
use factory_reports::Document;
use factory_store::Store;

use crate::{cli::DecisionArgs, lab::Lab, progress::tell};

pub async fn review(lab: &Lab, prefix: Option<&str>) -> Result<()> {
    let store = lab.open_store().await?;
    let experiment =
        Experiment::all(&store).await?.into_iter().find(|one| Some(one.run.as_str()) == prefix);
    if let Some(experiment) = experiment {
        return show_experiment(lab, &store, &experiment).await;
    }
    lab.print(&match prefix {
        Some(prefix) => factory_reports::dossier(&Dossier::find(&store, prefix).await?),
        None => {
            let all = Dossier::all(&store).await?;
            factory_reports::dossiers(&all, &all)
        }
    })
}

pub async fn show_experiment(lab: &Lab, store: &Store, experiment: &Experiment) -> Result<()> {
    lab.print(&Document::joined(
        Dossier::tested_by(store, experiment).await?.iter().map(factory_reports::dossier).collect(),
    ))
}

pub async fn decide(
    lab: &Lab,
    choice: Choice,
    args: DecisionArgs,
    families: &[String],
) -> Result<()> {
    let store = lab.open_store().await?;
    let mut dossier = Dossier::find(&store, &args.proposal).await?;
    let changed = dossier
        .decide(
            &store,
            Decision::new(choice, who(args.by)?, args.reason, families),
            args.harness.as_deref(),
        )
        .await?;
    lab.print(&factory_reports::dossiers(&[dossier], &Dossier::all(&store).await?))?;
    if !changed.is_empty() {
        tell(&factory_reports::to_commit(&changed));
    }
    Ok(())
}

fn who(typed: Option<String>) -> Result<String> {
    let from_git = || {
        String::from_utf8(Command::new("git").args(["config", "user.name"]).output().ok()?.stdout)
            .ok()
    };
    let names = [typed, from_git(), env::var("USER").ok()].into_iter().flatten();
    let name = names.map(|name| name.trim().to_owned()).find(|name| !name.is_empty());
    name.context("a decision records who made it\nhint: add --by NAME")
}
