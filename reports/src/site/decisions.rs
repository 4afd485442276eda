//! Proposals in the viewer, and the one thing that it can change.

use anyhow::{Result, ensure};
use factory_experiments::{Choice, Decision, Dossier};
use factory_store::Store;
use serde::Deserialize;
use serde_json::json;

use super::pages::Links;
use crate::Block;

#[derive(Deserialize)]
struct Form {
    choice: Choice,
    by: String,
    #[serde(default)]
    reason: String,
    #[serde(default)]
    families: String,
}

pub(super) async fn list(store: &Store, links: &Links<'_>) -> Result<String> {
    let all = Dossier::all(store).await?;
    links.document("proposals", "Proposals", &crate::dossiers(&all, &all), json!({}))
}

/// With a form's body, it decides first.
pub(super) async fn one(
    store: &Store,
    links: &Links<'_>,
    id: &str,
    posted: Option<&[u8]>,
) -> Result<String> {
    let (mut dossier, mut files) = (Dossier::find(store, id).await?, Vec::new());
    if let Some(body) = posted {
        let Form { choice, by, reason, families } = serde_urlencoded::from_bytes(body)?;
        ensure!(
            !by.trim().is_empty(),
            "a decision records who made it\nhint: go back, and give your name"
        );
        let families: Vec<String> = families
            .replace(',', " ")
            .split_whitespace()
            .filter(|_| choice == Choice::Approved)
            .map(str::to_owned)
            .collect();
        let reason = Some(reason.trim().to_owned()).filter(|reason| !reason.is_empty());
        files = dossier
            .decide(store, Decision::new(choice, by.trim().to_owned(), reason, &families), None)
            .await?;
    }
    let mut document = crate::dossier(&dossier);
    if !files.is_empty() {
        document.blocks.insert(0, Block::Heading(crate::to_commit(&files)));
    }
    let choices = if dossier.is_approved() {
        json!([Choice::Reverted])
    } else {
        json!([Choice::Approved, Choice::Rejected])
    };
    let families = dossier.findings.and_then(|findings| findings.won_for()).unwrap_or_default();
    links.document(
        "proposals",
        "Proposal",
        &document,
        json!({"choices": choices, "families": families}),
    )
}
