//! Approving, rejecting and reverting. Nothing else writes to a harness's folder.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, bail, ensure};
use factory_agent::{Harness, SETTINGS_FILE};
use factory_proposals::{Author, Change, Proposal};
use factory_records::{Instant, now};
use factory_store::Store;
use futures::future::try_join_all;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Experiment, Findings, RowKind};

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Choice {
    Approved,
    Rejected,
    Reverted,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Decision {
    pub choice: Choice,
    pub by: String,
    pub decided_at: Instant,
    pub reason: Option<String>,
    /// Empty for all.
    pub families: Vec<String>,
    /// The findings, as they stood at the time.
    evidence: serde_json::Value,
    /// What an approval did to the harness's files.
    applied: Option<Change>,
    /// The bundle as part of which it was decided.
    pub bundle: Option<String>,
}

impl Decision {
    pub fn new(choice: Choice, by: String, reason: Option<String>, families: &[String]) -> Self {
        let families = families.iter().map(|family| family.to_lowercase()).collect();
        Self {
            choice,
            by,
            decided_at: now(),
            reason,
            families,
            evidence: Default::default(),
            applied: None,
            bundle: None,
        }
    }
}

/// A proposal, with its latest experiment's findings and its latest decision.
#[derive(Clone, Debug)]
pub struct Dossier {
    pub proposal: Proposal,
    pub findings: Option<Findings>,
    /// Oldest first.
    pub earlier: Vec<Findings>,
    pub decision: Option<Decision>,
}

impl Dossier {
    /// Oldest first.
    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        let experiments = Experiment::all(store).await?;
        try_join_all(
            Proposal::all(store)
                .await?
                .into_iter()
                .map(|proposal| Self::among(store, proposal, &experiments)),
        )
        .await
    }

    /// By the start of its proposal's id.
    pub async fn find(store: &Store, prefix: &str) -> Result<Self> {
        Self::of(store, Proposal::find(store, prefix).await?).await
    }

    pub async fn of(store: &Store, proposal: Proposal) -> Result<Self> {
        Self::among(store, proposal, &Experiment::all(store).await?).await
    }

    /// Each proposal in the experiment, with no later one's findings.
    pub async fn tested_by(store: &Store, experiment: &Experiment) -> Result<Vec<Self>> {
        let mut experiments = Experiment::all(store).await?;
        experiments.retain(|other| other.created_at <= experiment.created_at);
        let one =
            async |id| Self::among(store, Proposal::find(store, id).await?, &experiments).await;
        try_join_all(experiment.proposals().map(one)).await
    }

    async fn among(store: &Store, proposal: Proposal, experiments: &[Experiment]) -> Result<Self> {
        let own = experiments.iter().filter_map(|one| {
            Some(Findings::of(store, one, one.proposals().position(|id| id == proposal.id)?))
        });
        let mut earlier = try_join_all(own).await?;
        let decisions: Vec<Decision> =
            store.documents(&format!("decisions/{}", proposal.id)).await?;
        Ok(Self {
            decision: decisions.into_iter().max_by_key(|decision| decision.decided_at),
            proposal,
            findings: earlier.pop(),
            earlier,
        })
    }

    pub fn is_approved(&self) -> bool {
        self.decision.as_ref().is_some_and(|decision| decision.choice == Choice::Approved)
    }

    pub(crate) fn applied(&self) -> Option<&Change> {
        self.decision.as_ref()?.applied.as_ref()
    }

    /// Records it, makes any change to the harness's folder, and gives the files that changed. `named` is that folder, if it has moved.
    pub async fn decide(
        &mut self,
        store: &Store,
        mut decision: Decision,
        named: Option<&str>,
    ) -> Result<Vec<PathBuf>> {
        self.check(&decision)?;
        let mut files = Vec::new();
        if decision.choice != Choice::Rejected {
            let harness = self.proposal.current_harness(store, named).await?;
            let changed = match self.applied() {
                Some(applied) => applied.undone_in(&harness)?,
                None => self.approved_in(&harness, &decision)?,
            };
            decision.applied =
                (decision.choice == Choice::Approved).then(|| Change::between(&harness, &changed));
            files = write(&harness, &changed)?;
        }
        decision.evidence = serde_json::to_value(&self.findings)?;
        let keep = async |id: &str, decision: &Decision| {
            store
                .put_document(&format!("decisions/{id}/{}.json", decision.decided_at), decision)
                .await
        };
        keep(&self.proposal.id, &decision).await?;
        if let (Author::Bundle(parts), Choice::Approved | Choice::Reverted) =
            (&self.proposal.author, decision.choice)
        {
            for part in parts.iter().filter(|part| **part != self.proposal.id) {
                keep(
                    part,
                    &Decision {
                        applied: None,
                        bundle: Some(self.proposal.id.clone()),
                        ..decision.clone()
                    },
                )
                .await?;
            }
        }
        self.decision = Some(decision);
        Ok(files)
    }

    fn check(&self, decision: &Decision) -> Result<()> {
        let (id, approval) = (
            &self.proposal.id,
            self.decision.as_ref().filter(|earlier| earlier.choice == Choice::Approved),
        );
        match (decision.choice, approval) {
            (_, Some(Decision { bundle: Some(bundle), .. })) => bail!(
                "{id} was approved as part of {bundle}\nhint: `factory revert {bundle}` takes that out"
            ),
            (Choice::Approved | Choice::Rejected, Some(_)) => bail!(
                "{id} is already approved, and its change is in the harness\nhint: `factory revert {id}` takes it out"
            ),
            (Choice::Reverted, None) => {
                bail!("{id} is not approved, so there is nothing to revert")
            }
            _ => {}
        }
        let is_recommended =
            self.findings.as_ref().is_some_and(|findings| findings.won_for().is_some());
        ensure!(
            decision.choice == Choice::Approved || decision.reason.is_some() || !is_recommended,
            "the experiment recommends shipping {id}\nhint: say why not with --reason"
        );
        Ok(())
    }

    fn approved_in(
        &self,
        harness: &Harness,
        Decision { families, reason, .. }: &Decision,
    ) -> Result<Harness> {
        let (id, rows) =
            (&self.proposal.id, self.findings.iter().flat_map(|findings| &findings.rows));
        let tested: Vec<&str> =
            rows.filter(|row| row.kind == RowKind::Family).map(|row| row.name.as_str()).collect();
        if let Some(unknown) =
            families.iter().find(|family| !tested.is_empty() && !tested.contains(&family.as_str()))
        {
            bail!(
                "{id} was not tested on a family `{unknown}`\nhint: choose from {}",
                tested.join(", ")
            );
        }
        let changed = self.proposal.change.applied_to(harness, families)?;
        let (objection, remedy) = match &self.findings {
            _ if reason.is_some() => return Ok(changed),
            None => ("has not been tested".to_owned(), format!("run `factory experiment {id}`")),
            Some(findings) if !findings.supports_shipping(families) => match findings.won_for() {
                Some(won) => (
                    format!("has been shown to help only {}", won.join(", ")),
                    format!("run `factory approve {id} --family {}`", won.join(" --family ")),
                ),
                None => {
                    ("has not been shown to help".to_owned(), format!("see `factory review {id}`"))
                }
            },
            Some(findings) if findings.control_hash != harness.hash => (
                "was tested on an earlier version of the harness".to_owned(),
                "`factory experiment --winners` tests all such winners together".to_owned(),
            ),
            Some(_) => return Ok(changed),
        };
        bail!("{id} {objection}\nhint: {remedy}; or say why with --reason")
    }
}

/// A built-in harness gets a folder of its name in the lab, which `-a` then prefers.
fn write(harness: &Harness, changed: &Harness) -> Result<Vec<PathBuf>> {
    let folder = harness.folder.clone().unwrap_or_else(|| Harness::lab_folder(&harness.name));
    ensure!(
        harness.folder.is_some() || !folder.join(SETTINGS_FILE).exists(),
        "{} already holds a harness\nhint: name it with -a",
        folder.display()
    );
    let is_due =
        |name: &str| harness.folder.is_none() || harness.files.get(name) != changed.files.get(name);
    changed.write(&folder, is_due)?;
    let gone: Vec<PathBuf> = harness
        .files
        .keys()
        .filter(|name| !changed.files.contains_key(*name))
        .map(|name| folder.join(name))
        .collect();
    gone.iter().try_for_each(|file| {
        fs::remove_file(file).with_context(|| format!("cannot remove {}", file.display()))
    })?;
    Ok(changed
        .files
        .keys()
        .filter(|name| is_due(name))
        .map(|name| folder.join(name))
        .chain(gone)
        .collect())
}
