//! Everything that the loop learns from outside. These are stored: only add to them.

use factory_models::{CacheBreak, Dialect, Fault, Metered, Model, Reply};
use factory_records::{Cause, Estimate, format_limits};
use serde::{Deserialize, Serialize};

use crate::tools::Output;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Event {
    /// On the agent's clock, which stands still while the provider is at fault.
    pub at_ms: u64,
    /// None in the main conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subagent: Option<String>,
    #[serde(flatten)]
    pub happening: Happening,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Happening {
    Started(Box<Brief>),
    Replied {
        request_sha256: String,
        reply: Reply,
        cost_usd: Option<f64>,
        /// The usage that `reply` did not report.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        estimate: Option<Estimate>,
        /// The usage of the failed tries before it.
        #[serde(default, skip_serializing_if = "Used::is_zero")]
        failed_usage: Used,
        cache_break: Option<CacheBreak>,
        seconds: f64,
    },
    /// After every retry that the fault allows.
    RequestFailed {
        request_sha256: String,
        fault: Fault,
        /// The usage of all its tries.
        #[serde(default, skip_serializing_if = "Used::is_zero")]
        failed_usage: Used,
    },
    /// `call` is its position in the reply. These come in the order of completion.
    ToolFinished {
        call: usize,
        output: Output,
        seconds: f64,
        news: News,
    },
    /// A Script has ended that the model had stopped to wait for.
    Woke {
        news: News,
    },
    /// The person has said something more.
    Prompted {
        text: String,
    },
    /// They have taken it up again in a new process, whose limits count from here.
    Resumed {
        text: String,
        limits: Limits,
    },
}

/// How things stand beyond one call's own result.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct News {
    /// What has happened since the last news.
    pub notices: Vec<Notice>,
    pub open_todos: Vec<String>,
    /// Scripts whose end the model has yet to hear of.
    pub scripts: u32,
    /// All that are running, commands too.
    pub jobs: Vec<u32>,
    /// By subagents, since the last news.
    pub delegated: Used,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Notice {
    Git { state: String },
    JobEnded { job: u32, output: Output },
}

/// The usage that counts against `Limits`: reported plus estimated.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Used {
    pub turns: u32,
    pub tokens: u64,
    pub cost_usd: f64,
}

impl Used {
    /// Returns the usage of a request that was answered, which is one turn.
    pub(crate) fn by_reply(
        metered: Option<&Metered>,
        cost_usd: Option<f64>,
        estimate: Option<Estimate>,
    ) -> Self {
        Self { turns: 1, ..Self::by_request(metered, cost_usd, estimate) }
    }

    /// Returns the tokens and cost of a request. `cost_usd` is the cost of `metered`.
    pub(crate) fn by_request(
        metered: Option<&Metered>,
        cost_usd: Option<f64>,
        estimate: Option<Estimate>,
    ) -> Self {
        let reported_tokens = metered.map_or(0, |metered| metered.usage.total());
        let estimated_usd = estimate.and_then(|estimate| estimate.cost_usd);
        Self {
            turns: 0,
            tokens: reported_tokens + estimate.map_or(0, |estimate| estimate.tokens),
            cost_usd: cost_usd.unwrap_or(0.0) + estimated_usd.unwrap_or(0.0),
        }
    }

    fn is_zero(&self) -> bool {
        self.turns == 0 && self.tokens == 0
    }
}

impl std::ops::AddAssign for Used {
    fn add_assign(&mut self, other: Self) {
        self.turns += other.turns;
        self.tokens += other.tokens;
        self.cost_usd += other.cost_usd;
    }
}

/// Who reads the model's last words.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Audience {
    /// Only the work is graded.
    #[default]
    Nobody,
    /// Someone who cannot answer.
    Reader,
    Partner,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Brief {
    pub instruction: String,
    pub workdir: String,
    pub family: String,
    pub model: String,
    pub dialect: Dialect,
    pub context_window: Option<u64>,
    pub is_blind: bool,
    pub limits: Limits,
    pub audience: Audience,
    #[serde(rename = "subagent_kind")]
    pub subagent: Option<String>,
    /// It has only the tools that read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_looks: bool,
    /// The names of the MCP servers.
    pub servers: Vec<String>,
    pub found: Found,
}

impl Brief {
    pub fn for_model(model: &Model) -> Self {
        Self {
            family: model.family.clone(),
            model: model.name.clone(),
            dialect: model.dialect.clone(),
            context_window: model.settings.context_window,
            is_blind: model.settings.images == Some(false),
            ..Self::default()
        }
    }
}

/// What the working directory held at the start.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Found {
    /// Paths and texts, the outermost first.
    pub agents_md: Vec<(String, String)>,
    pub skills: Vec<Skill>,
    pub git: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Skill {
    pub description: String,
    pub path: String,
}

/// Set by the task and the run, whatever the harness says.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Limits {
    pub time_ms: Option<u64>,
    pub turns: Option<u32>,
    pub tokens: Option<u64>,
    pub cost_usd: Option<f64>,
}

impl Limits {
    /// Returns the value of the `limits` column. It omits `time_ms`, which the task sets.
    pub fn format_column(self) -> Option<String> {
        format_limits([
            ("max_turns", self.turns.map(f64::from)),
            ("max_tokens", self.tokens.map(|tokens| tokens as f64)),
            ("max_cost", self.cost_usd),
        ])
    }

    /// Which of those that are left allows no further request.
    pub fn reached(self) -> Option<Cause> {
        let limits = [
            (self.turns == Some(0), Cause::TurnLimit),
            (self.tokens == Some(0), Cause::TokenLimit),
            (self.cost_usd.is_some_and(|left| left <= 0.0), Cause::CostLimit),
        ];
        limits.into_iter().find_map(|(is_reached, cause)| is_reached.then_some(cause))
    }

    pub fn after(self, used: Used) -> Self {
        Self {
            turns: self.turns.map(|limit| limit.saturating_sub(used.turns)),
            tokens: self.tokens.map(|limit| limit.saturating_sub(used.tokens)),
            cost_usd: self.cost_usd.map(|limit| limit - used.cost_usd),
            ..self
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ending {
    Finished,
    /// A limit or a guard ended it.
    CutShort(Cause),
    /// The run's budget ran out, which is none of the agent's doing.
    Unfunded,
    Fault(Fault),
    /// The harness itself failed.
    Crashed(String),
    /// The calls that it inherited did not do again what they had done.
    NotRebuilt(String),
}

impl std::fmt::Display for Ending {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Finished => out.write_str("finished"),
            Self::CutShort(cause) => cause.fmt(out),
            Self::Unfunded => out.write_str("the budget ran out"),
            Self::Fault(fault) => fault.fmt(out),
            Self::Crashed(detail) | Self::NotRebuilt(detail) => out.write_str(detail),
        }
    }
}
