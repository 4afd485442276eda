//! `compare` and `gate`.

use std::{fs, path::Path};

use anyhow::{Context, Result};
use factory_query::{Comparison, Gate, Terms};
use factory_reports::{Document, Format};
use factory_stats::{Standing, Tolerance};

use crate::{
    Status,
    cli::{CompareArgs, GateArgs, ToleranceArgs},
    lab::Lab,
    progress::tell,
};

pub async fn compare(lab: &Lab, args: CompareArgs) -> Result<Status> {
    let (store, terms) =
        (lab.open_store().await?, Terms { strict: args.strict, margin: args.margin / 100.0 });
    let found = store.read(|snapshot| Comparison::of(snapshot, [&args.a, &args.b], terms)).await?;
    lab.print(&factory_reports::comparison(&found))?;
    let judgement = found.overall.judgement;
    Ok(if judgement.withheld.is_some() || judgement.on_suite.is_none() {
        Status::TooMuchUnmeasured
    } else {
        Status::Done
    })
}

pub async fn gate(lab: &Lab, args: GateArgs) -> Result<Status> {
    let store = lab.open_store().await?;
    if args.accept {
        let pooling = (!args.no_pool).then(|| args.tolerance.shares());
        let baselines = factory_query::accept(&store, &args.selector, pooling).await?;
        lab.print(&factory_reports::accepted(&baselines))?;
        return Ok(Status::Done);
    }
    let [junit, summary] =
        [(args.junit, "junit.xml"), (args.summary, "summary.md")].map(|(named, usual)| {
            named.unwrap_or_else(|| {
                if store.is_in_bucket() { Path::new(".") } else { store.folder() }
                    .join("gate")
                    .join(usual)
            })
        });
    // A gate that cannot be worked out must not leave an earlier pass for CI to publish.
    [&junit, &summary].into_iter().filter(|file| file.is_file()).try_for_each(fs::remove_file)?;
    let gate =
        Gate::of(&store, &args.selector, args.baseline.as_deref(), args.tolerance.shares()).await?;
    let document = publish(&gate, &junit, &summary)?;
    if !gate.missing_shards.is_empty() {
        tell(&format!("These shards have not begun: {}.", gate.missing_shards.join(", ")));
    }
    conclude(lab, &document, gate.standing())
}

/// The standing must reach CI even if nothing reads the output.
pub fn conclude(lab: &Lab, document: &Document, standing: Standing) -> Result<Status> {
    let printed = lab.print(document);
    match standing {
        Standing::Regressed => Ok(Status::CheckFailed),
        Standing::Unmeasured => Ok(Status::TooMuchUnmeasured),
        Standing::Passed | Standing::Skipped => printed.map(|()| Status::Done),
    }
}

pub fn publish(gate: &Gate, junit: &Path, summary: &Path) -> Result<Document> {
    let (document, mut markdown) = (factory_reports::gate(gate), Vec::new());
    document.write(Format::Markdown, &mut markdown)?;
    write(junit, factory_reports::junit(gate)?.as_bytes())?;
    write(summary, &markdown)?;
    Ok(document)
}

pub fn write(file: &Path, bytes: &[u8]) -> Result<()> {
    let written =
        file.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(file, bytes));
    written.with_context(|| format!("cannot write {}", file.display()))
}

impl ToleranceArgs {
    pub fn shares(&self) -> Tolerance {
        let [score_drift, cost, time, cache_share] =
            [self.score_drift, self.cost_tolerance, self.time_tolerance, self.cache_tolerance]
                .map(|percent| percent / 100.0);
        Tolerance { score_drift, cost, time, cache_share }
    }
}
