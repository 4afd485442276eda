//! Claude Code subagents whose own log files are missing.

use std::collections::HashSet;

use factory_records::{Instant, Role};
use serde_json::Value;

use crate::{
    transcript::{Line, Transcript},
    values::{Tokens, instant, word},
};

/// The result of a tool call that started a subagent.
pub(super) struct SubagentResult {
    agent_id: Option<String>,
    call_id: String,
    /// The usage of the subagent's last request.
    last_tokens: Option<Tokens>,
    model: Option<String>,
    at: Option<Instant>,
}

impl SubagentResult {
    /// Returns `None` if `line`, which answers the call `call_id`, is not a subagent's result.
    pub fn from_line(line: &Value, call_id: String) -> Option<Self> {
        let details = &line["toolUseResult"];
        (details["agentId"].is_string() || details["totalTokens"].is_number()).then(|| Self {
            agent_id: word(&details["agentId"]),
            call_id,
            last_tokens: Tokens::anthropic(&details["usage"]).reported(),
            model: word(&details["resolvedModel"]),
            at: instant(&line["timestamp"]),
        })
    }
}

/// Accounts for each subagent in `results` that is not among `logged_subagents`: adds its last
/// request unless progress lines have its steps, and marks usage that may be incomplete.
pub(super) fn add_missing_subagents(
    out: &mut Transcript,
    results: Vec<SubagentResult>,
    logged_subagents: &HashSet<String>,
) {
    let mut seen_names = HashSet::new();
    for result in results {
        // Early versions give no agent id, and log subagents in the main file.
        let is_logged = logged_subagents.contains(&result.call_id)
            || (result.agent_id.as_ref())
                .map_or(!logged_subagents.is_empty(), |id| logged_subagents.contains(id));
        let name = result.agent_id.unwrap_or(result.call_id);
        if is_logged || !seen_names.insert(name.clone()) {
            continue;
        }
        let is_own_reply =
            |line: &&mut Line| line.tokens.is_some() && line.step.subagent.as_ref() == Some(&name);
        if let Some(line) = out.lines.iter_mut().rfind(is_own_reply) {
            // Progress lines may stop before the subagent's last request.
            line.is_partial |= line.tokens != result.last_tokens;
            continue;
        }
        out.subagent = Some(name);
        let index = out.say(Role::Assistant, "(no log of this subagent)".to_owned(), result.at);
        let line = &mut out.lines[index];
        line.tokens = result.last_tokens;
        line.step.model = result.model;
        line.is_partial = true;
    }
}
