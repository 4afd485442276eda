use std::{cmp::Reverse, iter::Sum, mem, ops::Add, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Estimate, Trial, Usage, redact::redact_all};

#[derive(Clone, Copy, Debug, Default, Deserialize, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    System,
    #[default]
    User,
    Assistant,
    Tool,
    /// A request that failed: no part of the conversation, but it may have cost money.
    FailedRequest,
    Verifier,
}

/// One message, as the model saw or wrote it.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Step {
    pub trial_id: String,
    pub step: u32,
    pub role: Role,
    /// None in the main conversation.
    pub subagent: Option<String>,
    /// Where it is not the trial's.
    pub model: Option<String>,
    pub text: String,
    pub reasoning: Option<String>,
    /// On the agent's clock, which stands still while the provider is at fault.
    pub at_seconds: Option<f64>,
    pub seconds: Option<f64>,
    pub stop_reason: Option<String>,
    pub input_tokens: Option<u64>,
    pub cache_read_tokens: Option<u64>,
    pub cache_write_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    /// Estimated tokens that the provider did not report. They are in none of the token buckets.
    pub estimated_tokens: Option<u64>,
    /// The cost of `estimated_tokens`. It is not part of `cost_usd`.
    pub estimated_cost_usd: Option<f64>,
    /// The first part of this step's request that differed from the request before.
    pub cache_break: Option<String>,
    pub cache_break_tokens: Option<u64>,
}

impl Step {
    pub fn with_usage(self, usage: Option<Usage>) -> Self {
        Self {
            input_tokens: usage.map(|usage| usage.fresh_input),
            cache_read_tokens: usage.map(|usage| usage.cache_read),
            cache_write_tokens: usage.map(|usage| usage.cache_write),
            output_tokens: usage.map(|usage| usage.output),
            ..self
        }
    }

    /// Sets the columns of the estimated usage.
    pub fn with_estimate(self, estimate: Option<Estimate>) -> Self {
        Self {
            estimated_tokens: estimate.map(|estimate| estimate.tokens),
            estimated_cost_usd: estimate.and_then(|estimate| estimate.cost_usd),
            ..self
        }
    }

    /// Returns the estimate of the usage that the provider did not report.
    pub fn get_estimate(&self) -> Option<Estimate> {
        Some(Estimate { tokens: self.estimated_tokens?, cost_usd: self.estimated_cost_usd })
    }

    /// Returns the tokens that count against limits: reported plus estimated.
    pub fn get_charged_tokens(&self) -> u64 {
        self.usage().map_or(0, |usage| usage.total()) + self.estimated_tokens.unwrap_or(0)
    }

    /// Returns the cost that counts against limits: reported plus estimated.
    pub fn get_charged_usd(&self) -> f64 {
        self.cost_usd.unwrap_or(0.0) + self.estimated_cost_usd.unwrap_or(0.0)
    }

    pub fn usage(&self) -> Option<Usage> {
        Some(Usage {
            fresh_input: self.input_tokens?,
            cache_read: self.cache_read_tokens.unwrap_or(0),
            cache_write: self.cache_write_tokens.unwrap_or(0),
            output: self.output_tokens?,
        })
    }

    /// A stream that broke has reported only what it had used by then.
    fn is_unmetered(&self) -> bool {
        let broke = matches!(self.stop_reason.as_deref(), Some("transient" | "too_slow"));
        self.usage().is_none_or(|usage| broke && usage.total() > 0)
    }

    pub fn is_request(&self) -> bool {
        matches!(self.role, Role::Assistant | Role::FailedRequest)
    }

    fn redact(&mut self) {
        redact_all([&mut self.text].into_iter().chain(&mut self.reasoning));
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct ToolCall {
    pub trial_id: String,
    /// The assistant step that made the call.
    pub step: u32,
    /// The step that holds what the model was shown; none if the run ended first.
    pub result_step: Option<u32>,
    pub call_id: String,
    /// The Script that made it, if the model did not.
    pub parent_call_id: Option<String>,
    pub tool: String,
    pub arguments: String,
    pub failed: Option<bool>,
    pub exit_code: Option<i32>,
    pub seconds: Option<f64>,
    /// Before any cut.
    pub output_bytes: Option<u64>,
}

impl ToolCall {
    pub fn set_exit_code(&mut self, code: Option<i64>) {
        self.exit_code = code.and_then(|code| code.try_into().ok());
        self.failed = self.failed.or(code.map(|code| code != 0));
    }
}

/// As Codex, Claude Code or mini-swe-agent words it for the model.
pub fn stated_exit_code(result: &str) -> Option<i64> {
    static WORDINGS: LazyLock<Regex> = LazyLock::new(|| {
        let codex =
            r#"\A(?:.*\n){0,3}?(?:Process exited with code|Exit code:) |"metadata":\{"exit_code":"#;
        Regex::new(&format!(
            r#"(?:{codex}|\AExit code |\A<returncode>|\A\{{\s*"returncode": )(-?[0-9]+)"#
        ))
        .expect("it is valid")
    });
    WORDINGS.captures(result)?[1].parse().ok()
}

/// One of the verifier's tests.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct TestResult {
    pub trial_id: String,
    pub test: String,
    /// `passed`, `failed`, `skipped` or whatever else the tests said.
    pub status: String,
    pub message: Option<String>,
}

impl TestResult {
    fn redact(&mut self) {
        redact_all([&mut self.test].into_iter().chain(&mut self.message));
    }
}

/// An input to the agent loop, from which a trial can be replayed.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Event {
    pub trial_id: String,
    pub event: u32,
    pub json: String,
}

/// What a live trial reports, in order.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// The first is the try as it would stand if killed; the last is its result.
    Trial(Box<Trial>),
    /// A request is about to go out, so a kill from here on leaves its spend unknown. The estimate
    /// counts if no step follows for it. Journals of format version 1 have no estimate.
    Requesting(Option<Estimate>),
    Step(Step),
    /// A reply's calls as they start, for someone who is watching. Each comes again when it has ended.
    Calling(Vec<ToolCall>),
    ToolCall(ToolCall),
    Test(TestResult),
    Event(Event),
}

impl Entry {
    pub fn redact(&mut self) {
        match self {
            Self::Trial(trial) => redact_all(&mut trial.detail),
            Self::Requesting(_) => {}
            Self::Step(step) => step.redact(),
            Self::ToolCall(call) => redact_all([&mut call.arguments]),
            Self::Calling(calls) => redact_all(calls.iter_mut().map(|call| &mut call.arguments)),
            Self::Test(test) => test.redact(),
            Self::Event(event) => redact_all([&mut event.json]),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Trajectory {
    pub trial: Trial,
    pub steps: Vec<Step>,
    pub tool_calls: Vec<ToolCall>,
    pub tests: Vec<TestResult>,
    pub events: Vec<Event>,
}

impl Trajectory {
    /// Numbers the entries' rows and totals them into the trial. `None` if there is no trial.
    pub fn from_entries(entries: impl IntoIterator<Item = Entry>) -> Option<Self> {
        let mut entries = entries.into_iter();
        let Entry::Trial(trial) = entries.next()? else { return None };
        let mut whole = Self { trial: *trial, ..Self::default() };
        let mut in_flight: Vec<Option<Estimate>> = Vec::new();
        let mut estimates: Vec<Estimate> = Vec::new();
        let mut inherited_usd = 0.0;
        let mut is_live = false;
        for entry in entries {
            let trial_id = whole.trial.trial_id.clone();
            match entry {
                Entry::Trial(trial) => whole.trial = *trial,
                Entry::Requesting(estimate) => {
                    // A step does not name its request, so it removes the smallest estimate.
                    in_flight.push(estimate);
                    in_flight.sort_by_key(|estimate| Reverse(estimate.map(|known| known.tokens)));
                    is_live = true;
                }
                Entry::Calling(_) => {}
                Entry::Step(row) => {
                    inherited_usd += row.cost_usd.filter(|_| !is_live).unwrap_or(0.0);
                    estimates.extend(row.get_estimate().filter(|_| is_live));
                    in_flight.pop_if(|_| row.is_request());
                    whole.steps.push(Step { trial_id, step: whole.steps.len() as u32 + 1, ..row });
                }
                Entry::ToolCall(row) => whole.tool_calls.push(ToolCall { trial_id, ..row }),
                Entry::Test(row) => whole.tests.push(TestResult { trial_id, ..row }),
                Entry::Event(row) => {
                    let event = whole.events.len() as u32 + 1;
                    whole.events.push(Event { trial_id, event, ..row });
                }
            }
        }
        whole.trial.inherited_usd = whole.trial.leader.is_some().then_some(inherited_usd);
        estimates.extend(in_flight.iter().flatten());
        whole.trial.estimated_tokens =
            estimates.iter().map(|estimate| estimate.tokens).reduce(Add::add);
        whole.trial.estimated_cost_usd =
            estimates.iter().filter_map(|estimate| estimate.cost_usd).reduce(Add::add);
        whole.total(in_flight.len() as u32);
        Some(whole)
    }

    /// Gives each row its trial's id, and takes secrets out.
    pub fn seal(&mut self) {
        let id = &self.trial.trial_id;
        redact_all(&mut self.trial.detail);
        for step in &mut self.steps {
            step.trial_id.clone_from(id);
            step.redact();
        }
        for call in &mut self.tool_calls {
            call.trial_id.clone_from(id);
            redact_all([&mut call.arguments]);
        }
        for test in &mut self.tests {
            test.trial_id.clone_from(id);
            test.redact();
        }
    }

    /// Sums the rows into the trial. `in_flight` requests were sent and never answered.
    pub fn total(&mut self, in_flight: u32) {
        let is_message =
            |step: &&Step| matches!(step.role, Role::System | Role::User | Role::Assistant);
        let requests: Vec<&Step> = self.steps.iter().filter(|step| step.is_request()).collect();
        let unmetered = requests.iter().filter(|step| step.is_unmetered()).count() as u32;
        let any_in_flight = in_flight > 0;
        let cost_usd = known_sum(&requests, any_in_flight, |step| step.cost_usd);
        self.trial = Trial {
            steps: self.steps.iter().filter(is_message).count() as u32,
            last_step: self.steps.len() as u32,
            requests: requests.len() as u32 + in_flight,
            unmetered_requests: unmetered + in_flight,
            replies: requests.iter().filter(|step| step.role == Role::Assistant).count() as u32,
            cache_breaks: requests.iter().filter(|step| step.cache_break.is_some()).count() as u32,
            tool_calls: self.tool_calls.len() as u32,
            input_tokens: known_sum(&requests, any_in_flight, |step| step.input_tokens),
            cache_read_tokens: known_sum(&requests, any_in_flight, |step| step.cache_read_tokens),
            cache_write_tokens: known_sum(&requests, any_in_flight, |step| step.cache_write_tokens),
            output_tokens: known_sum(&requests, any_in_flight, |step| step.output_tokens),
            cost_usd,
            computed_cost_usd: cost_usd,
            ..mem::take(&mut self.trial)
        };
    }

    pub fn step(&self, number: u32) -> Option<&Step> {
        self.steps.get(number.checked_sub(1)? as usize)
    }
}

/// The sum over the billed requests that have the value; unknown if none of them has it.
fn known_sum<T: Sum + Default>(
    requests: &[&Step],
    any_in_flight: bool,
    value: impl Fn(&Step) -> Option<T>,
) -> Option<T> {
    let billed = || requests.iter().filter(|step| step.usage() != Some(Usage::default()));
    let mut known = billed().filter_map(|step| value(step)).peekable();
    match known.peek() {
        Some(_) => Some(known.sum()),
        None => (billed().next().is_none() && !any_in_flight).then(T::default),
    }
}
