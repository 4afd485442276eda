//! `failures`, `propose` and `harness lint`.

use std::{path::Path, sync::Arc};

use anyhow::Result;
use factory_agent::Harness;
use factory_experiments::Dossier;
use factory_models::Model;
use factory_proposals::{Analysis, Analyst, Failures, Proposal};
use factory_reports::Format;
use factory_store::Store;

use crate::{
    Status,
    cli::{AnalystArgs, FailuresArgs, ProposeArgs},
    lab::Lab,
    progress::tell,
    signals::was_told_to_stop,
};

const NEXT: &str =
    "Read one with `factory review PROPOSAL`, and test it with `factory experiment PROPOSAL`.";

pub async fn failures(lab: &Lab, args: FailuresArgs) -> Result<()> {
    let (store, detectors) = (lab.open_store().await?, lab.detectors()?);
    let found =
        store.read(|snapshot| Failures::of(snapshot, args.selector.as_deref(), &detectors)).await?;
    if let Some(cause) = &args.cause {
        return lab.print(&factory_reports::cause(&found, cause)?);
    }
    lab.print(&factory_reports::failures(&found))?;
    if !found.clusters.is_empty() {
        tell("Add `--cause CAUSE` for its examples. `factory propose` looks for remedies.");
    }
    Ok(())
}

/// Gives the proposals, that for the worst cause first, and what the analyst did.
pub async fn propose(lab: &Lab, args: ProposeArgs) -> Result<(Vec<Dossier>, Analysis)> {
    let (store, selector) = (lab.open_store().await?, args.selector.as_deref());
    if let Some((file, hypothesis)) = args.diff.as_ref().zip(args.hypothesis.as_ref()) {
        return Ok((
            vec![from_diff(lab, &store, selector, file, hypothesis).await?],
            Analysis::default(),
        ));
    }
    let (detectors, model) = (lab.detectors()?, args.analyst.model(lab).await?);
    let mut analyst = args.analyst.on(&store, model.as_deref())?;
    if let Some(analyst) = &mut analyst {
        (analyst.goal, analyst.most_readings) = (args.goal, args.max_readings);
        analyst.must_stop = was_told_to_stop;
    }
    let survey = factory_proposals::propose(&store, selector, &detectors, analyst.as_ref()).await?;
    let mut dossiers = Vec::new();
    for proposal in survey.found.iter().flat_map(|found| &found.proposal) {
        write_page(&store, proposal).await?;
        dossiers.push(Dossier::of(&store, proposal.clone()).await?);
    }
    lab.print(&factory_reports::survey(&survey, &dossiers))?;
    if !dossiers.is_empty() {
        tell(NEXT);
    }
    Ok((dossiers, survey.analysis.unwrap_or_default()))
}

async fn from_diff(
    lab: &Lab,
    store: &Store,
    selector: Option<&str>,
    file: &Path,
    hypothesis: &str,
) -> Result<Dossier> {
    let diff = factory_input::read_text(file)?;
    let proposal = factory_proposals::from_diff(
        store,
        selector,
        &file.display().to_string(),
        &diff,
        hypothesis,
    )
    .await?;
    write_page(store, &proposal).await?;
    let dossier = Dossier::of(store, proposal).await?;
    lab.print(&factory_reports::dossier(&dossier))?;
    tell(&format!("Test it with `factory experiment {}`.", dossier.proposal.id));
    Ok(dossier)
}

pub async fn lint(lab: &Lab, harness: &str, args: &AnalystArgs) -> Result<Status> {
    let (harness, model) = (Harness::find(harness)?, args.model(lab).await?);
    let store = lab.create_store().await?;
    let analyst = args.on(&store, model.as_deref())?;
    let flaws = factory_proposals::lint(&store, harness, analyst.as_ref()).await?;
    for flaw in &flaws {
        write_page(&store, &flaw.proposal).await?;
    }
    let analysis = analyst.map(|analyst| analyst.analysis());
    lab.print(&factory_reports::flaws(&flaws, analysis.as_ref()))?;
    if flaws.is_empty() {
        let is_partial = analysis.is_some_and(|analysis| analysis.cut_short.is_some());
        return Ok(if is_partial { Status::TooMuchUnmeasured } else { Status::Done });
    }
    tell(NEXT);
    Ok(Status::CheckFailed)
}

async fn write_page(store: &Store, proposal: &Proposal) -> Result<()> {
    let untested =
        Dossier { proposal: proposal.clone(), findings: None, earlier: Vec::new(), decision: None };
    let mut page = Vec::new();
    factory_reports::dossier(&untested).write(Format::Markdown, &mut page)?;
    store.put_file(&format!("{}.md", proposal.stem()), page).await
}

impl AnalystArgs {
    pub(super) async fn model(&self, lab: &Lab) -> Result<Option<Arc<Model>>> {
        let model = lab.models(self.model.as_slice(), &[], &[]).await?.models.pop();
        if let Some(model) = model.as_ref().filter(|_| self.budget.is_some()) {
            model.check_priced("the analyst's budget", None)?;
        }
        Ok(model)
    }

    pub(super) fn allowance(&self) -> f64 {
        self.model.as_ref().map_or(0.0, |_| self.budget.unwrap_or(Self::USUAL_BUDGET))
    }

    fn on<'a>(&self, store: &'a Store, model: Option<&'a Model>) -> Result<Option<Analyst<'a>>> {
        model.map(|model| Analyst::new(store, model, self.allowance())).transpose()
    }
}
