//! `import`, `export` and `runs`: what moves whole runs into and out of the store.

use anyhow::{Result, bail};
use factory_import::{Finds, Importer};
use factory_query::{By, Selection, Summary};
use factory_records::RunKind;
use factory_reports::{Block, Document};
use serde_json::json;

use crate::{
    Status,
    cli::{ExportArgs, ImportArgs, RunsCommand},
    lab::Lab,
    progress::tell,
};

pub async fn import(lab: &Lab, args: ImportArgs) -> Result<Status> {
    let registry = lab.registry(None).await?;
    let mut finds = tokio::task::block_in_place(|| Finds::search(&args.paths))?;
    if finds.is_empty() {
        finds
            .list_diagnostics()
            .iter()
            .for_each(|one| tell(&format!("skipped {}: {}", one.path, one.reason)));
        bail!(
            "found nothing to import\nhint: name folders of Harbor jobs or Terminal-Bench runs, or logs in ATIF or \
             from Claude Code, Codex or mini-swe-agent"
        );
    }
    finds.ignore_settings(&args.ignored_settings)?;
    let store = lab.create_store().await?;
    let receipt = Importer { harness: args.harness, model: args.model, registry }
        .import(&store, finds)
        .await?;
    let summary = store.read(|snapshot| {
        Summary::of_any(&Selection::of_runs(snapshot, &receipt.runs)?, &By::columns(By::USUAL))
    });
    lab.print(&factory_reports::receipt(&receipt, &summary.await?))?;
    if lab.format() != factory_reports::Format::Table {
        for (label, entries) in [("warning:", &receipt.warnings), ("skipped", &receipt.skipped)] {
            for entry in entries {
                tell(&format!("{label} {}: {}", entry.path, entry.reason));
            }
        }
    }
    if receipt.skipped.is_empty() {
        return Ok(Status::Done);
    }
    tell(&format!(
        "Files skipped: {}. Everything else is stored; mend them and import again to add what they hold.",
        receipt.skipped.len()
    ));
    Ok(Status::BadInput)
}

pub async fn export(lab: &Lab, args: ExportArgs) -> Result<()> {
    let store = lab.open_store().await?;
    let job = store.read(|snapshot| factory_import::export(snapshot, &args.run, &args.out)).await?;
    tell(&format!("To browse it: harbor view {}", args.out.display()));
    lab.print(&Document::new(vec![Block::Text(job.display().to_string())], json!({"job": job})))
}

pub async fn runs(lab: &Lab, command: RunsCommand) -> Result<()> {
    let store = lab.open_store().await?;
    let RunsCommand::Remove { runs } = command else {
        return lab.print(&factory_reports::runs(&store.manifests().await?));
    };
    let (baselines, mut removed) = (store.baselines().await?, Vec::new());
    for name in &runs {
        let manifest = store.manifest(name).await?;
        let name = &manifest.run.run;
        if baselines.iter().any(|baseline| baseline.runs.contains(name)) {
            bail!(
                "the run `{name}` is part of the gate's baseline\nhint: accept another first, with `factory gate RUN --accept`"
            );
        }
        if manifest.run.kind == RunKind::Experiment {
            bail!(
                "the run `{name}` is the evidence on a proposal\nhint: it stays, so that a retest can count it"
            );
        }
        removed.push(manifest);
    }
    removed.sort_by(|a, b| a.run.run.cmp(&b.run.run));
    removed.dedup_by(|a, b| a.run.run == b.run.run);
    for manifest in &removed {
        store.remove_run(&manifest.run.run).await?;
    }
    tell("Removed, with their trajectories and artifacts:");
    lab.print(&factory_reports::runs(&removed))
}
