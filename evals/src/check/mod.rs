//! `factory models check`: short conversations that show a model's habits before a benchmark does.

mod script;

use anyhow::Result;
use factory_models::{
    Answer, Dialect, FaultKind, Message, Metered, Model, Progress, RequestWriter,
};
use factory_records::{Estimate, Instant, digest, digest_of_parts, now};
use factory_store::Store;
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use strum::Display;

use self::script::{Check, SCRIPT};

const AT_ONCE: usize = 4;
/// Room for reasoning, and a bound on what a check can cost.
const REASONER_TOKENS: u64 = 4096;
const OTHER_TOKENS: u64 = 512;
const USUAL_CACHE_MINIMUM: u64 = 1024;

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Mark {
    Pass,
    Fail,
    /// The provider would not take the request: its quirk or ours, and not the model's weakness.
    Rejected,
    Unmeasured,
    /// The model is known to lack the ability.
    Skipped,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Checked {
    pub check: String,
    pub mark: Mark,
    pub detail: Option<String>,
    /// `None` unless every request reported its usage.
    pub cost_usd: Option<f64>,
    /// The estimated cost of what `cost_usd` does not cover.
    pub estimated_cost_usd: Option<f64>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Checkup {
    pub provider: String,
    pub model: String,
    pub reasoning_effort: Option<String>,
    pub simulated: bool,
    pub checked_at: Instant,
    pub results: Vec<Checked>,
}

/// What to set, and what to expect, given the checks that a model did not pass.
#[derive(Default)]
pub struct Suggestion {
    pub harness: Vec<&'static str>,
    pub model: Vec<&'static str>,
    pub advice: Vec<(&'static str, &'static str)>,
}

impl Checkup {
    pub async fn run(store: &Store, model: &Model) -> Result<Self> {
        let checked_at = now();
        let results = stream::iter(&SCRIPT.check)
            .map(|check| run_check(model, check, checked_at))
            .buffered(AT_ONCE)
            .collect()
            .await;
        let (provider, effort) = (&model.provider, model.dialect.effort.clone());
        let name =
            format!("checks/{}/{checked_at}.json", digest(format!("{} {effort:?}", model.id())));
        let checkup = Self {
            provider: provider.name.clone(),
            model: model.name.clone(),
            reasoning_effort: effort,
            simulated: provider.simulated,
            checked_at,
            results,
        };
        store.put_document(&name, &checkup).await?;
        Ok(checkup)
    }

    /// Oldest first.
    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = store.documents("checks").await?;
        all.sort_by_key(|checkup| checkup.checked_at);
        Ok(all)
    }

    /// Returns the sum of its checks' `estimated_cost_usd`.
    pub fn get_estimated_usd(&self) -> f64 {
        self.results.iter().filter_map(|result| result.estimated_cost_usd).sum()
    }

    pub fn count(&self, marks: &[Mark]) -> usize {
        self.results.iter().filter(|result| marks.contains(&result.mark)).count()
    }

    /// Otherwise it tells of an outage, and not of the model.
    pub fn was_answered(&self) -> bool {
        self.count(&[Mark::Unmeasured]) < self.results.len() / 2
    }

    pub fn suggestion(&self) -> Suggestion {
        let mut suggestion = Suggestion::default();
        for check in &SCRIPT.check {
            let mark = self
                .results
                .iter()
                .find(|result| result.check == check.name)
                .map(|result| result.mark);
            if matches!(mark, Some(Mark::Fail | Mark::Rejected)) {
                suggestion.model.extend(check.model.as_deref());
            }
            if mark == Some(Mark::Fail) {
                suggestion.harness.extend(
                    check.harness.as_deref().filter(|line| !suggestion.harness.contains(line)),
                );
                suggestion
                    .advice
                    .extend(check.advice.as_deref().map(|advice| (check.name.as_str(), advice)));
            }
        }
        suggestion
    }
}

async fn run_check(model: &Model, check: &Check, at: Instant) -> Checked {
    let mut cost_usd = Some(0.0);
    let mut charged_usd = 0.0;
    let mut spend = |metered: Option<&Metered>, estimate: Option<Estimate>| {
        let reported_usd = metered.and_then(|metered| model.cost(metered));
        cost_usd = cost_usd.zip(reported_usd).map(|(sum, more)| sum + more);
        charged_usd += reported_usd.unwrap_or(0.0);
        charged_usd += estimate.and_then(|estimate| estimate.cost_usd).unwrap_or(0.0);
    };
    let (mark, detail) = match converse(model, check, at, &mut spend).await {
        Ok(mark) => (mark, None),
        Err((mark, detail)) => (mark, Some(detail)),
    };
    let estimated_cost_usd = Some(charged_usd - cost_usd.unwrap_or(0.0)).filter(|usd| *usd > 0.0);
    Checked { check: check.name.clone(), mark, detail, cost_usd, estimated_cost_usd }
}

async fn converse(
    model: &Model,
    check: &Check,
    at: Instant,
    spend: &mut impl FnMut(Option<&Metered>, Option<Estimate>),
) -> Result<Mark, (Mark, String)> {
    if model.settings.images == Some(false) && check.turn.iter().any(|turn| turn.png.is_some()) {
        return Ok(Mark::Skipped);
    }
    let session = digest_of_parts([&model.id(), &check.name, &at.to_string()]);
    let room = if model.dialect.never_reasons { OTHER_TOKENS } else { REASONER_TOKENS };
    let dialect = Dialect {
        max_output_tokens: Some(check.max_output_tokens.unwrap_or(room)),
        cache_key: Some(session.clone()),
        ..model.dialect.clone()
    };
    let mut system = check.system.clone().unwrap_or(SCRIPT.system.clone());
    if check.padded {
        // Each line is at least eight tokens in any tokenizer.
        let lines = model.settings.cache_min_tokens.unwrap_or(USUAL_CACHE_MINIMUM) / 8 + 10;
        system.extend((0..lines).map(|line| format!("\nShelf {line} holds a box of nails.")));
    }
    let (mut request, mut calls) =
        (RequestWriter::new(dialect, &system, &check.tools()), Vec::new());
    for turn in &check.turn {
        request.push(&turn.message(calls));
        let failed = |progress: Progress| {
            if let Progress::Failed { metered, estimate, .. } = progress {
                spend(metered.as_ref(), estimate);
            }
        };
        let Answer { reply, estimate, .. } =
            model.complete(request.body(), &session, || true, failed).await.map_err(|fault| {
                (
                    if fault.kind == FaultKind::Rejected {
                        Mark::Rejected
                    } else {
                        Mark::Unmeasured
                    },
                    fault.message,
                )
            })?;
        spend(reply.metered.as_ref(), estimate);
        match turn.fault_in(&reply).or(turn.fault_in_script(&reply).await) {
            Some(_)
                if reply.stop == factory_models::Stop::Length
                    && reply.text.is_empty()
                    && !turn.cut_off =>
            {
                return Err((
                    Mark::Unmeasured,
                    format!("it was still reasoning after {room} tokens"),
                ));
            }
            Some(fault) => return Err((Mark::Fail, fault)),
            None => calls = reply.calls.clone(),
        }
        request.push(&Message::Assistant(reply));
    }
    Ok(Mark::Pass)
}
