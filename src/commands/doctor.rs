//! `doctor`: whether a run could start here. It calls no model, and shows no key.

use std::fs;

use anyhow::Result;
use factory_agent::Harness;
use factory_evals::{Player, Spec};
use factory_query::Rows;
use factory_reports::Document;
use factory_sandbox::docker::Engine;
use factory_store::Store;
use serde_json::json;

use super::execute::cluster;
use crate::{
    Status,
    cli::{SandboxArgs, SandboxKind},
    lab::{Lab, LabSettings, SETTINGS_FILE},
};

pub async fn doctor(lab: &Lab, args: &SandboxArgs) -> Result<Status> {
    let size = |engine: Engine| {
        format!("{} cores, {:.0} GB", engine.cpus, engine.memory_bytes as f64 / 1e9)
    };
    let (place, found) = match args.sandbox {
        SandboxKind::Docker => ("Docker", Engine::connect().await.map(size)),
        SandboxKind::Kubernetes => {
            ("Kubernetes", cluster(&args.cluster, None).await.map(|cluster| cluster.summary()))
        }
    };
    let mut checks = vec![(place.to_owned(), found), ("store".to_owned(), store(lab).await)];
    let settings =
        LabSettings::read().and_then(|settings| lab.detectors().map(|_| settings.nightly));
    let (nightly, registry) = match (settings, lab.registry(Some(&[])).await) {
        (Ok(nightly), Ok(registry)) => (nightly, Ok(registry)),
        (Err(error), _) | (_, Err(error)) => (Default::default(), Err(error)),
    };
    match registry {
        Err(error) => checks.push((SETTINGS_FILE.to_owned(), Err(error))),
        Ok(mut registry) => {
            let ready: Vec<String> = registry
                .provider_names()
                .into_iter()
                .filter(|name| {
                    registry.provider(name).is_ok_and(|provider| provider.check_key().is_ok())
                })
                .collect();
            checks.push((
                SETTINGS_FILE.to_owned(),
                Ok(format!("providers with a key, or that need none: {}", ready.join(", "))),
            ));
            for id in nightly.models.iter().chain(&nightly.analyst) {
                let model = registry.model(id, None).and_then(|model| {
                    match model.check_priced("the night's budget", None) {
                        Ok(()) => Ok("ready".to_owned()),
                        Err(error) if nightly.budget.is_some() => Err(error),
                        Err(_) => Ok("ready, but with no price".to_owned()),
                    }
                });
                checks.push((format!("model {id}"), model));
            }
        }
    }
    let folders = fs::read_dir(Harness::lab_folder(""))
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.path().is_dir());
    let mut harnesses: Vec<String> = folders
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .chain(nightly.harnesses.clone())
        .collect();
    harnesses.sort();
    harnesses.dedup();
    let mut lineup = lab.dry_if(true).models(&nightly.models, &nightly.efforts, &[]).await.ok();
    for name in &harnesses {
        let found = Harness::find(name).and_then(|harness| {
            let hash = harness.hash.clone();
            // Whether it speaks the protocols of the night's models.
            let tonights = lineup
                .as_mut()
                .filter(|lineup| nightly.harnesses.contains(name) && !lineup.models.is_empty());
            tonights.map(|lineup| Player::all(harness, lineup)).transpose().map(|_| hash)
        });
        checks.push((format!("harness {name}"), found));
    }
    if !nightly.tasks.is_empty() {
        let tasks = Spec { tasks: nightly.tasks, ..Spec::default() }
            .suite()
            .and_then(|suite| suite.tasks());
        checks.push(("tasks".to_owned(), tasks.map(|tasks| format!("{} load", tasks.len()))));
    }

    let is_well = checks.iter().all(|(_, found)| found.is_ok());
    let row = |(check, found): (String, Result<String>)| {
        vec![
            json!(check),
            json!(if found.is_ok() { "ok" } else { "failed" }),
            json!(found.unwrap_or_else(|error| format!("{error:#}"))),
        ]
    };
    let rows = Rows {
        columns: ["check", "result", "detail"].map(str::to_owned).to_vec(),
        values: checks.into_iter().map(row).collect(),
    };
    lab.print(&Document::of_rows(rows, lab.format()))?;
    Ok(if is_well { Status::Done } else { Status::CheckFailed })
}

async fn store(lab: &Lab) -> Result<String> {
    if !Store::may_exist(&lab.store) {
        return Ok(format!("{} will be made by the first run", lab.store.display()));
    }
    let store = lab.open_store().await?;
    store.check_writable().await?;
    Ok(format!(
        "{} can be written to; runs in it: {}",
        lab.store.display(),
        store.manifests().await?.len()
    ))
}
