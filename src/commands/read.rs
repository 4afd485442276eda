//! The commands that only read the store.

use std::{
    fs,
    io::{BufWriter, Write, stdout},
    net::Ipv4Addr,
    num::NonZeroU32,
};

use anyhow::{Context, Result, anyhow, ensure};
use factory_agent::Harness;
use factory_query::Rows;
use factory_reports::{Block, Document, Format, Site};
use serde_json::json;
use tokio::net::TcpListener;

use crate::{
    Status,
    cli::{ReplayArgs, ReportArgs},
    lab::Lab,
    progress::tell,
};

const OUTPUT_BUFFER_BYTES: usize = 64 << 10;

pub async fn report(lab: &Lab, args: ReportArgs) -> Result<()> {
    let (store, selector) = (lab.open_store().await?, args.selector.as_deref());
    let manifests = store.manifests().await?;
    for one in manifests.iter().filter(|one| {
        !one.missing_shards().is_empty()
            && selector.is_none_or(|selector| selector.contains(&one.run.run))
    }) {
        tell(&format!(
            "warning: {} of the shards of {} have not begun, and are not counted as planned",
            one.missing_shards().len(),
            one.run.run
        ));
    }
    let k = args.k.map(|k| k.get().into());
    if lab.format() != Format::Html {
        return lab.print(&factory_reports::scores(
            &factory_query::summary(&store, selector, &args.by).await?,
            k,
        ));
    }
    let site = Site { selector, by: &args.by, k, most_trajectories: args.max_trajectories };
    let index = store.read(|snapshot| site.write(snapshot, &args.out)).await?;
    Ok(writeln!(stdout(), "{}", index.display())?)
}

pub async fn view(lab: &Lab, port: u16) -> Result<()> {
    let (store, detectors) = (lab.open_store().await?, lab.detectors()?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(|cause| {
        anyhow!(
            "cannot listen on port {port}: {cause}\nhint: choose another with --port, or 0 for any"
        )
    })?;
    writeln!(stdout(), "http://{}", listener.local_addr()?)?;
    tell("Serving the viewer there until Ctrl-C.");
    factory_reports::serve(store, detectors, listener).await
}

/// Runs `query`, and prints its rows as they are computed.
pub async fn sql(lab: &Lab, query: &str, memory_limit_mb: Option<NonZeroU32>) -> Result<()> {
    let memory_limit_bytes = memory_limit_mb.map(|megabytes| megabytes.get() as usize * 1_000_000);
    let result =
        factory_sql::run_query(&lab.open_store().await?, query, memory_limit_bytes).await?;
    let mut out = BufWriter::with_capacity(OUTPUT_BUFFER_BYTES, stdout().lock());
    factory_reports::write_rows(&result.columns, result.rows, lab.format(), &mut out)?;
    Ok(out.flush()?)
}

pub async fn show(lab: &Lab, prefix: &str, full: bool, as_digest: bool) -> Result<()> {
    let whole = lab
        .open_store()
        .await?
        .read(|snapshot| factory_query::trajectory(snapshot, prefix))
        .await?;
    if as_digest {
        let digest = factory_proposals::digest(&whole, &lab.detectors()?.find(&whole));
        return lab.print(&Document::new(
            vec![Block::Verbatim(digest.clone())],
            json!({"trial_id": whole.trial.trial_id, "digest": digest}),
        ));
    }
    lab.print(&factory_reports::trajectory(&whole, full))
}

pub async fn replay(lab: &Lab, args: ReplayArgs) -> Result<Status> {
    let store = lab.open_store().await?;
    let trial = store.read(|snapshot| factory_query::trial(snapshot, &args.trial)).await?;
    let events = store.read(|snapshot| snapshot.events(&trial)).await?;
    ensure!(
        !events.is_empty(),
        "the trial has no recorded loop\nhint: replay a trial that `factory run` made with a model, on a harness that is not external"
    );
    let harness = match &args.harness {
        Some(source) => Harness::find(source)?,
        None => {
            factory_evals::recorded_harness(&store, &trial.harness, &trial.harness_hash).await?
        }
    };
    let (mut values, mut status) = (Vec::new(), Status::Done);
    factory_agent::replay(&harness, &events, |request| {
        let number = values.len() + 1;
        if let Some(folder) = &args.out {
            let file = folder.join(format!("{number}.json"));
            let written = fs::create_dir_all(folder).and_then(|()| fs::write(&file, &request.body));
            written.with_context(|| format!("cannot write {}", file.display()))?;
        }
        if !request.identical {
            tell(&format!("Request {number} differs from the one that was sent."));
            status = Status::CheckFailed;
        }
        values.push(vec![
            json!(number),
            json!(request.body.len()),
            json!(request.sha256),
            json!(request.identical),
        ]);
        Ok(())
    })?;
    let columns = ["request", "bytes", "sha256", "identical"].map(str::to_owned).to_vec();
    lab.print(&Document::of_rows(Rows { columns, values }, lab.format()))?;
    Ok(status)
}
