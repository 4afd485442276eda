//! What each format's reader fills in: the steps of one trial, as its source tells them.

use std::collections::HashMap;

use factory_models::PriceModifiers;
use factory_records::{Instant, Role, Step, TestResult, ToolCall};
use serde_json::Value;

use crate::{
    blame::Exception,
    values::{Tokens, seconds_between, sum},
};

/// What a source says that a whole trial used.
#[derive(Clone, Copy, Default)]
pub(crate) struct Claim {
    pub tokens: Option<Tokens>,
    pub cost_usd: Option<f64>,
    /// One of the source's token counts is invalid, so `tokens` is incomplete.
    pub is_partial: bool,
}

impl Claim {
    pub fn and(self, other: Self) -> Self {
        Self {
            tokens: sum([self.tokens, other.tokens]),
            cost_usd: sum([self.cost_usd, other.cost_usd]),
            is_partial: self.is_partial || other.is_partial,
        }
    }
}

/// Which of the source's own totals, if it has any, include a step's usage.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
pub(crate) enum Coverage {
    #[default]
    TokensAndCost,
    CostOnly,
    Neither,
}

/// A step, with what is settled only once the trial's start and model are known.
#[derive(Default)]
pub(crate) struct Line {
    pub step: Step,
    pub at: Option<Instant>,
    pub tokens: Option<Tokens>,
    pub service_tier: Option<String>,
    pub modifiers: PriceModifiers,
    pub coverage: Coverage,
    /// The step caused usage that `tokens` does not include.
    pub is_partial: bool,
}

#[derive(Default)]
pub(crate) struct Transcript {
    pub lines: Vec<Line>,
    pub calls: Vec<ToolCall>,
    pub tests: Vec<TestResult>,
    /// Whose steps are being added.
    pub subagent: Option<String>,
    pub agent: Option<String>,
    pub version: Option<String>,
    pub model: Option<String>,
    pub effort: Option<String>,
    pub conversation_id: Option<String>,
    pub claim: Claim,
    /// The agent priced a model that it does not know, so its reported cost is a guess.
    pub is_cost_guessed: bool,
    /// Possible requests that have no step and are in no total, such as invalid lines of a log.
    pub missing_request_count: u32,
    /// The same trial as the agent's own logs record it. Only its usage is read.
    pub native: Option<Box<Transcript>>,
    /// Some steps' cache writes are no part of their prompt counts, and so of no total of those.
    pub writes_are_apart: bool,
    /// What the agent itself says ended its run.
    pub exception: Option<Exception>,
    /// The end of the agent's stdout and stderr.
    pub agent_output: String,
    /// The last ATIF document that was read: its conversation, and how many steps it had.
    pub last_document: Option<(String, usize)>,
    /// That document began with all of the one before.
    pub is_resumed: bool,
    /// Calls without a result: their places, and when they were made.
    pending: HashMap<(Option<String>, String), (usize, Option<Instant>)>,
}

impl Transcript {
    /// Gives its place in `lines`.
    pub fn say(&mut self, role: Role, text: String, at: Option<Instant>) -> usize {
        let (step, subagent) = (self.lines.len() as u32 + 1, self.subagent.clone());
        self.lines.push(Line {
            step: Step { step, role, subagent, text, ..Step::default() },
            at,
            ..Line::default()
        });
        self.lines.len() - 1
    }

    /// Adds a request that is billed but is not a turn of the conversation, such as a compaction.
    /// Its step belongs to a subagent named for `purpose`. Returns its index in `lines`.
    pub fn add_auxiliary_request(&mut self, purpose: &str, at: Option<Instant>) -> usize {
        let index = self.say(Role::Assistant, String::new(), at);
        self.mark_auxiliary(index, purpose);
        index
    }

    /// Moves the step at `index` out of its conversation, to a subagent named for `purpose`.
    pub fn mark_auxiliary(&mut self, index: usize, purpose: &str) {
        let step = &mut self.lines[index].step;
        let prefix = step.subagent.as_ref().map(|name| format!("{name}/")).unwrap_or_default();
        step.subagent = Some(format!("{prefix}{purpose}"));
        if step.text.is_empty() {
            step.text = format!("({purpose} request)");
        }
    }

    /// Returns whether any step is the agent's, as opposed to the verifier's.
    pub fn has_agent_steps(&self) -> bool {
        self.lines.iter().any(|line| line.step.role != Role::Verifier)
    }

    /// Adds to a reply that comes in pieces.
    pub fn extend(&mut self, reply: usize, text: &str, reasoning: &str) {
        let append = |whole: &mut String, piece| {
            whole.extend([if whole.is_empty() { "" } else { "\n" }, piece])
        };
        let step = &mut self.lines[reply].step;
        if !text.is_empty() {
            append(&mut step.text, text);
        }
        if !reasoning.is_empty() {
            append(step.reasoning.get_or_insert_default(), reasoning);
        }
    }

    /// For a log that notes when each piece of a reply arrived.
    pub fn arrive(&mut self, reply: usize, at: Option<Instant>) {
        let (before, rest) = self.lines.split_at_mut(reply);
        let line = &mut rest[0];
        let asked = before.iter().rfind(|earlier| earlier.step.subagent == line.step.subagent);
        line.at = at.or(line.at);
        line.step.seconds = seconds_between(asked.and_then(|asked| asked.at), line.at);
    }

    /// Arguments that are a string are kept as they are.
    pub fn call(
        &mut self,
        reply: usize,
        id: String,
        tool: String,
        arguments: &Value,
        at: Option<Instant>,
    ) -> &mut ToolCall {
        let arguments = match arguments {
            Value::String(raw) => raw.clone(),
            other => serde_json::to_string(other).unwrap_or_default(),
        };
        let place = self.calls.len();
        self.pending.insert((self.subagent.clone(), id.clone()), (place, at));
        self.calls.push(ToolCall {
            step: reply as u32 + 1,
            call_id: id,
            tool,
            arguments,
            ..ToolCall::default()
        });
        &mut self.calls[place]
    }

    pub fn is_pending(&self, id: &str) -> bool {
        self.pending.contains_key(&(self.subagent.clone(), id.to_owned()))
    }

    /// Gives the call that it answers, if that is known.
    pub fn result(&mut self, id: &str, text: String, at: Option<Instant>) -> Option<&mut ToolCall> {
        let line = self.say(Role::Tool, text, at);
        self.answer(id, line)
    }

    /// Makes a line the result of a call.
    pub fn answer(&mut self, id: &str, line: usize) -> Option<&mut ToolCall> {
        let (place, made_at) = self.pending.remove(&(self.subagent.clone(), id.to_owned()))?;
        let (call, line) = (&mut self.calls[place], &self.lines[line]);
        call.result_step = Some(line.step.step);
        call.seconds = call.seconds.or(seconds_between(made_at, line.at));
        Some(call)
    }

    pub fn first_text(&self, role: Role) -> Option<&str> {
        let mut steps = self.lines.iter().map(|line| &line.step);
        Some(&steps.find(|step| step.role == role && step.subagent.is_none())?.text)
    }
}
