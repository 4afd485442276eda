use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Cause, Flag, Instant, Outcome, digest_of_parts, now};

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RunKind {
    Benchmark,
    Experiment,
    /// Of tasks, by the oracle and nop.
    Check,
    /// Another tool's results.
    Imported,
    /// Logs that have no verdict.
    RealUse,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Run {
    pub run: String,
    pub kind: RunKind,
    pub started_at: Instant,
    pub finished_at: Option<Instant>,
    pub planned: u32,
    /// As I/N, where the row is that of one part of the run.
    #[serde(default)]
    pub shard: Option<String>,
    /// Of the answered requests that followed another, those that only added to it.
    pub append_only_share: Option<f64>,
    pub cache_read_share: Option<f64>,
    pub factory_version: String,
    /// What was asked for, as JSON.
    pub spec: String,
    /// The folder that it was imported from.
    pub source: Option<String>,
    /// The id that the other tool gave it.
    pub source_id: Option<String>,
}

impl Run {
    pub fn new(name: &str, kind: RunKind) -> Self {
        Self {
            run: name.to_owned(),
            kind,
            started_at: now(),
            finished_at: None,
            planned: 0,
            shard: None,
            append_only_share: None,
            cache_read_share: None,
            factory_version: env!("CARGO_PKG_VERSION").to_owned(),
            spec: "{}".to_owned(),
            source: None,
            source_id: None,
        }
    }
}

/// One try at a planned attempt. Try 0 stands for an attempt that has not started.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Trial {
    pub trial_id: String,
    pub run: String,
    pub task: String,
    pub task_hash: String,
    pub category: Option<String>,
    pub harness: String,
    pub harness_hash: String,
    pub harness_version: Option<String>,
    pub provider: Option<String>,
    pub model: Option<String>,
    pub served_model: Option<String>,
    pub family: Option<String>,
    pub reasoning_effort: Option<String>,
    /// The run's per-trial limits, from `format_limits`. Trials that differ in it are never pooled.
    pub limits: Option<String>,
    pub simulated: bool,
    pub attempt: u32,
    pub try_number: u32,
    /// None for real use.
    pub outcome: Option<Outcome>,
    pub cause: Option<Cause>,
    /// Set on a pass that is no evidence for a decision. `detail` has the reason.
    pub flag: Option<Flag>,
    pub detail: Option<String>,
    pub reward: Option<f64>,
    /// As JSON, where the tests gave several.
    pub rewards: Option<String>,
    pub started_at: Option<Instant>,
    /// When the source graded an imported trial. It decides which of two copies is later.
    pub graded_at: Option<Instant>,
    pub setup_seconds: Option<f64>,
    pub agent_seconds: Option<f64>,
    pub waited_seconds: Option<f64>,
    pub verifier_seconds: Option<f64>,
    pub requests: u32,
    /// Requests that may have been billed, but reported no usage.
    pub unmetered_requests: u32,
    pub replies: u32,
    pub cache_breaks: u32,
    pub tool_calls: u32,
    /// System, user and assistant messages: the steps that ATIF counts.
    pub steps: u32,
    /// The number of its last row in `steps`.
    pub last_step: u32,
    pub input_tokens: Option<u64>,
    pub cache_read_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// The one of the next two that reports use.
    pub cost_usd: Option<f64>,
    pub computed_cost_usd: Option<f64>,
    pub reported_cost_usd: Option<f64>,
    /// Estimated tokens that the provider did not report, without those of a leader's requests.
    pub estimated_tokens: Option<u64>,
    /// The cost of `estimated_tokens`. It is not part of `cost_usd`.
    pub estimated_cost_usd: Option<f64>,
    /// The trial whose recording it followed, in a forked experiment.
    pub leader: Option<String>,
    /// It never differed from that one.
    pub tied: bool,
    /// The part of its cost that the leader paid.
    pub inherited_usd: Option<f64>,
    /// The file or folder that it was imported from.
    pub source: Option<String>,
    pub source_format: Option<String>,
    /// The model, as the source spelled it.
    pub source_model: Option<String>,
    /// The same for an agent's own log and for the graded trial that holds it.
    pub conversation_id: Option<String>,
}

impl Trial {
    /// Names the planned attempt within its run: the same for every try at it.
    pub fn slot(&self) -> String {
        let optional = [&self.provider, &self.model, &self.reasoning_effort];
        let attempt = self.attempt.to_string();
        let named = [&self.task, &self.task_hash, &self.harness, &self.harness_hash, &attempt];
        digest_of_parts(
            named
                .map(String::as_str)
                .into_iter()
                .chain(optional.map(|part| part.as_deref().unwrap_or_default())),
        )
    }

    /// A blank try at the same attempt: cancelled until it says otherwise.
    pub fn as_try(&self, try_number: u32) -> Self {
        Self {
            trial_id: digest_of_parts([&self.run, &self.slot(), &try_number.to_string()]),
            run: self.run.clone(),
            task: self.task.clone(),
            task_hash: self.task_hash.clone(),
            category: self.category.clone(),
            harness: self.harness.clone(),
            harness_hash: self.harness_hash.clone(),
            provider: self.provider.clone(),
            model: self.model.clone(),
            family: self.family.clone(),
            reasoning_effort: self.reasoning_effort.clone(),
            limits: self.limits.clone(),
            simulated: self.simulated,
            attempt: self.attempt,
            try_number,
            outcome: Some(Outcome::Unmeasured),
            cause: Some(Cause::Cancelled),
            ..Self::default()
        }
    }

    /// Whether a later try may still replace this one.
    pub fn is_open(&self) -> bool {
        self.outcome == Some(Outcome::Unmeasured)
            && !matches!(self.cause, Some(Cause::Moderation | Cause::Rebuild))
    }

    pub fn spend_usd(&self) -> f64 {
        self.cost_usd.unwrap_or(0.0) - self.inherited_usd.unwrap_or(0.0)
    }

    pub fn passed(&self) -> bool {
        self.outcome == Some(Outcome::Passed)
    }

    /// Sets `flag`, and adds its `reason` to `detail`.
    pub fn set_flag(&mut self, flag: Flag, reason: &str) {
        self.flag = Some(flag);
        let earlier = self.detail.take().map(|detail| detail + "; ");
        self.detail = Some(earlier.unwrap_or_default() + reason);
    }

    pub fn failed(&self) -> bool {
        self.outcome == Some(Outcome::Failed)
    }

    pub fn is_measured(&self) -> bool {
        self.passed() || self.failed()
    }

    /// Fresh and cached.
    pub fn all_input_tokens(&self) -> Option<u64> {
        let cached = [self.cache_read_tokens, self.cache_write_tokens];
        Some(self.input_tokens? + cached.into_iter().flatten().sum::<u64>())
    }
}
