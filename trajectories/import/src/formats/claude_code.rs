//! Claude Code's project logs and its `stream-json` output.

use std::{
    collections::{HashMap, HashSet},
    mem::take,
    path::PathBuf,
};

use factory_models::PriceModifiers;
use factory_records::{Instant, Role, stated_exit_code};
use serde_json::Value;

use super::{
    anthropic_usage::add_iterations,
    claude_code_subagents::{SubagentResult, add_missing_subagents},
    claude_code_totals::RunningTotals,
};
use crate::{
    source::Source,
    transcript::{Coverage, Transcript},
    values::{Tokens, dollars, instant, items, text, word},
};

/// Tools that send a request of their own, whose usage is only in the running totals.
const MODEL_BACKED_TOOLS: [&str; 2] = ["WebSearch", "WebFetch"];
/// The user message that follows a request which was cancelled in flight.
const INTERRUPTION_MESSAGE: &str = "[Request interrupted by user]";
/// A reply with more bytes per output token than this has a count from before its stream ended.
const MAX_BYTES_PER_TOKEN: u64 = 16;

/// The `agentId` in `calls.jsonl.record`, which logs the requests outside the conversation.
const MODEL_CALL_AGENT_ID: &str = "model-calls";
/// A compaction's request is recorded within this time of its boundary line.
const MAX_COMPACTION_GAP_MS: u64 = 60_000;

/// Of a line that holds a message.
pub(crate) fn session(line: &Value) -> Option<String> {
    let is_message =
        matches!(line["type"].as_str()?, "user" | "assistant") && line["message"].is_object();
    word(&line["sessionId"]).or_else(|| word(&line["session_id"])).filter(|_| is_message)
}

/// The files are of one conversation. What an earlier one holds is not taken again from a later one.
pub(crate) fn read(source: &Source, files: &[PathBuf], out: &mut Transcript) {
    out.agent = Some("claude-code".to_owned());
    let first_index = out.lines.len();
    let mut reader = Reader { out, state: State::default() };
    for file in files {
        reader.state.file_start_index = reader.out.lines.len();
        source.each_line(file, |line, is_intact| reader.read_line(&line, is_intact));
        reader.out.missing_request_count += reader.state.totals.finish_file();
    }
    // Progress lines repeat parts of subagents' files, which are more complete.
    reader.state.file_start_index = reader.out.lines.len();
    let logged_subagents = reader.list_subagents();
    for line in take(&mut reader.state.progress_lines) {
        reader.read_line(&line, true);
    }
    let results = take(&mut reader.state.subagent_results);
    add_missing_subagents(reader.out, results, &logged_subagents);
    reader.mark_provisional_counts();
    let State { totals, iteration_indexes, .. } = reader.state;
    totals.apply(out, first_index, &iteration_indexes);
    out.subagent = None;
}

/// A reply, which is logged block by block, each time with its usage so far.
struct Reply {
    line_index: usize,
    request_id: Option<String>,
    has_iterations: bool,
    /// Each of its lines has a null `stop_reason`, so its stream had not ended.
    is_unfinished: bool,
    /// Each of its lines is from `stream-json`, which has the usage from the start of the stream.
    is_stream_only: bool,
    content_bytes: u64,
}

impl Reply {
    /// Adds the steps for `usage.iterations`, unless it has them. Returns their indexes.
    fn add_iterations(&mut self, out: &mut Transcript, usage: &Value) -> Vec<usize> {
        if self.has_iterations {
            return Vec::new();
        }
        let indexes = add_iterations(out, self.line_index, usage, Coverage::TokensAndCost);
        self.has_iterations = !indexes.is_empty();
        indexes
    }
}

#[derive(Default)]
struct State {
    /// The index of the first step that comes from the file being read.
    file_start_index: usize,
    /// For each line's id, the subagent that it belongs to.
    subagents_by_line_id: HashMap<String, Option<String>>,
    /// By message id. A proxy may give the same id to replies with different request ids.
    replies: HashMap<String, Vec<Reply>>,
    /// The index of each compaction's step, by the id of its boundary line.
    compactions: HashMap<String, usize>,
    /// The index of the main conversation's reply that was read last.
    last_reply_index: Option<usize>,
    /// The model of the latest `model_call` record of each source.
    models_by_purpose: HashMap<String, String>,
    calls: HashSet<(usize, String)>,
    progress_lines: Vec<Value>,
    subagent_results: Vec<SubagentResult>,
    iteration_indexes: Vec<usize>,
    totals: RunningTotals,
}

struct Reader<'a> {
    out: &'a mut Transcript,
    state: State,
}

impl Reader<'_> {
    fn read_line(&mut self, line: &Value, is_intact: bool) {
        let version = || word(&line["version"]).or_else(|| word(&line["claude_code_version"]));
        self.out.version = self.out.version.take().or_else(version);
        self.out.conversation_id = self.out.conversation_id.take().or_else(|| session(line));
        self.out.subagent = self.get_subagent(line);
        // A fork that the SDK made has new ids, and names the original ones.
        let line_id = word(&line["forkedFrom"]["messageUuid"]).or_else(|| word(&line["uuid"]));
        let is_repeated =
            line_id.as_ref().is_some_and(|id| self.state.subagents_by_line_id.contains_key(id));
        for id in line_id.iter().cloned().chain(word(&line["uuid"])) {
            self.state.subagents_by_line_id.entry(id).or_insert_with(|| self.out.subagent.clone());
        }
        if !is_intact && line["type"] != "assistant" {
            self.state.totals.add_invalid_line();
        }
        match line["type"].as_str() {
            Some("attachment") if !is_repeated => self.read_model_call(line),
            Some("user") if !is_repeated && line["agentId"] != MODEL_CALL_AGENT_ID => {
                self.read_user_message(line)
            }
            Some("assistant") => self.read_assistant_message(line, is_repeated, is_intact),
            Some("result" | "cost-state") if is_intact => self.read_totals(line),
            Some("system") if line["subtype"] == "compact_boundary" => {
                self.read_compaction(line, line_id);
            }
            Some("progress") if !is_repeated => self.defer_progress_line(line),
            _ => {}
        }
    }

    fn get_subagent(&self, line: &Value) -> Option<String> {
        if line["isSidechain"] != true {
            return word(&line["parent_tool_use_id"]);
        }
        word(&line["agentId"])
            .or_else(|| self.state.subagents_by_line_id.get(line["parentUuid"].as_str()?)?.clone())
            .or_else(|| Some(format!("{:.8}", line["uuid"].as_str()?)))
    }

    fn defer_progress_line(&mut self, line: &Value) {
        let progress = &line["data"];
        if progress["message"]["message"].is_object() {
            let mut nested = progress["message"].clone();
            let agent_id = word(&progress["agentId"]).or_else(|| word(&line["parentToolUseID"]));
            nested["isSidechain"] = true.into();
            nested["agentId"] = agent_id.unwrap_or("sidechain".to_owned()).into();
            self.state.progress_lines.push(nested);
        }
    }

    /// The request that wrote the summary has no message, so its step has no usage unless a
    /// `model_call` record provides it.
    fn read_compaction(&mut self, line: &Value, line_id: Option<String>) {
        let at = instant(&line["timestamp"]);
        let mut add_request = || self.out.add_auxiliary_request("compaction", at);
        let index = match line_id {
            Some(id) => *self.state.compactions.entry(id).or_insert_with(add_request),
            None => add_request(),
        };
        self.state.totals.add_step(index);
    }

    /// Reads the record of a request outside the conversation: what was `sent`, or what `came`.
    fn read_model_call(&mut self, line: &Value) {
        let call = &line["attachment"];
        if call["type"] != "model_call" {
            return;
        }
        let purpose = word(&call["source"]).unwrap_or("background".to_owned());
        if let Some(model) = word(&call["sent"]["model"]) {
            self.state.models_by_purpose.insert(purpose.clone(), model);
        }
        if !call["came"].is_object() {
            return;
        }
        let at = instant(&line["timestamp"]);
        let is_compaction = purpose == "compact";
        let is_own_step = |index: &usize| {
            let step = &self.out.lines[*index];
            let gap_ms = step.at.zip(at).map(|(step_at, at)| step_at.abs_diff(at));
            is_compaction
                && step.tokens.is_none()
                && gap_ms.is_some_and(|gap| gap < MAX_COMPACTION_GAP_MS)
        };
        let index = self.state.compactions.values().copied().filter(is_own_step).min();
        self.out.subagent = None;
        let name = if is_compaction { "compaction" } else { &purpose };
        let index = index.unwrap_or_else(|| self.out.add_auxiliary_request(name, at));
        let usage = &call["came"]["usage"];
        let request = &mut self.out.lines[index];
        request.tokens = Tokens::anthropic(usage).reported();
        request.modifiers = PriceModifiers::from_anthropic_usage(usage);
        request.step.model = self.state.models_by_purpose.get(&purpose).cloned();
        request.is_partial = call["came"]["isAborted"] == true;
    }

    fn read_totals(&mut self, line: &Value) {
        self.state.totals.add_total(line);
        // In `stream-json`, only the result has the iterations, and only of the last reply.
        let last_index = self.state.last_reply_index;
        if !items(&line["usage"]["iterations"]).is_empty()
            && let Some(reply) = self
                .state
                .replies
                .values_mut()
                .flatten()
                .find(|reply| Some(reply.line_index) == last_index)
        {
            self.state.iteration_indexes.extend(reply.add_iterations(self.out, &line["usage"]));
        }
    }

    fn read_user_message(&mut self, line: &Value) {
        let out = &mut *self.out;
        let at = instant(&line["timestamp"]);
        let content = &line["message"]["content"];
        let (results, other_blocks): (Vec<_>, Vec<_>) =
            items(content).iter().partition(|block| block["type"] == "tool_result");
        for block in results {
            let call_id = text(&block["tool_use_id"]);
            if self.state.file_start_index > 0 && !out.is_pending(&call_id) {
                continue;
            }
            let output = text(&block["content"]);
            let exit_code = stated_exit_code(&output);
            if let Some(call) = out.result(&call_id, output, at) {
                call.failed = Some(block["is_error"] == true);
                call.set_exit_code(exit_code);
            }
            self.state.subagent_results.extend(SubagentResult::from_line(line, call_id));
        }
        let message = if content.is_string() {
            text(content)
        } else {
            text(&other_blocks.into_iter().cloned().collect())
        };
        if message.is_empty() {
            return;
        }
        let is_injected = line["isMeta"] == true
            || line["isCompactSummary"] == true
            || message.starts_with("<local-command-");
        let is_interruption = message == INTERRUPTION_MESSAGE;
        let index = out.say(if is_injected { Role::System } else { Role::User }, message, at);
        if is_interruption {
            out.lines[index].is_partial = true;
            self.state.totals.add_step(index);
        }
    }

    fn read_assistant_message(&mut self, line: &Value, is_repeated: bool, is_intact: bool) {
        let out = &mut *self.out;
        let at = instant(&line["timestamp"]);
        let message = &line["message"];
        // Claude Code wrote it, not a model.
        if message["model"] == "<synthetic>" {
            let is_error = line["isApiErrorMessage"] == true || line["error"].is_string();
            let role = if is_error { Role::FailedRequest } else { Role::System };
            if !is_repeated {
                out.say(role, text(&message["content"]), at);
            }
            return;
        }
        // A subagent's copy of its parent's reply has another request id.
        let request_id = word(&line["requestId"]).filter(|_| out.subagent.is_none());
        let message_id = word(&message["id"]).or_else(|| word(&line["uuid"]));
        let message_id = message_id.unwrap_or_else(|| format!("step {}", out.lines.len()));
        let replies = self.state.replies.entry(message_id).or_default();
        let is_same_request = |reply: &Reply| {
            is_repeated
                || reply.request_id.is_none()
                || request_id.is_none()
                || reply.request_id == request_id
        };
        let position = replies.iter().position(is_same_request).unwrap_or(replies.len());
        let is_new = position == replies.len();
        if is_new {
            replies.push(Reply {
                line_index: out.say(Role::Assistant, String::new(), at),
                request_id,
                has_iterations: false,
                is_unfinished: true,
                is_stream_only: true,
                content_bytes: 0,
            });
        }
        let reply = &mut replies[position];
        let index = reply.line_index;
        self.state.totals.add_step(index);
        if is_new || (!is_repeated && index >= self.state.file_start_index) {
            reply.content_bytes +=
                add_content(out, index, &message["content"], at, &mut self.state.calls);
        }

        // Any copy may have the final usage: a fork zeroes that of the messages that it preserves.
        reply.is_unfinished &= message.get("stop_reason").is_some_and(Value::is_null);
        reply.is_stream_only &= line.get("session_id").is_some();
        let usage = &message["usage"];
        let tokens = Tokens::anthropic(usage).reported();
        let stored = &mut out.lines[index];
        stored.is_partial |= !is_intact;
        if tokens.map(Tokens::total) >= stored.tokens.map(Tokens::total) {
            stored.tokens = tokens;
            let modifiers = PriceModifiers::from_anthropic_usage(usage);
            if !modifiers.is_standard() {
                stored.modifiers = modifiers;
            }
        }
        let step = &mut stored.step;
        step.cost_usd = dollars(&line["costUSD"]).or(step.cost_usd);
        step.model = word(&message["model"]).or(step.model.take());
        step.stop_reason = word(&message["stop_reason"]).or(step.stop_reason.take());
        self.state.iteration_indexes.extend(reply.add_iterations(out, usage));
        if out.subagent.is_none() {
            self.state.last_reply_index = Some(index);
        }
    }

    /// Returns the names of the subagents that have a reply so far.
    fn list_subagents(&self) -> HashSet<String> {
        let replies = self.state.replies.values().flatten();
        replies.filter_map(|reply| self.out.lines[reply.line_index].step.subagent.clone()).collect()
    }

    /// Marks the replies whose output count was logged before their stream ended.
    fn mark_provisional_counts(&mut self) {
        for reply in self.state.replies.values().flatten().filter(|reply| reply.is_unfinished) {
            let line = &mut self.out.lines[reply.line_index];
            let output_count = line.tokens.and_then(|tokens| tokens.output).unwrap_or(0);
            line.is_partial |=
                reply.is_stream_only || reply.content_bytes > output_count * MAX_BYTES_PER_TOKEN;
        }
    }
}

/// Adds the blocks in `content` to the reply at `index`. `calls` holds the tool calls that are
/// already added. Returns the number of bytes added.
fn add_content(
    out: &mut Transcript,
    index: usize,
    content: &Value,
    at: Option<Instant>,
    calls: &mut HashSet<(usize, String)>,
) -> u64 {
    out.arrive(index, at);
    out.extend(index, content.as_str().unwrap_or_default(), "");
    let mut byte_count = 0;
    for block in items(content) {
        let [message, reasoning] =
            ["text", "thinking"].map(|key| block[key].as_str().unwrap_or_default());
        out.extend(index, message, reasoning);
        byte_count += message.len() + reasoning.len();
        if block["type"] == "tool_use" && calls.insert((index, text(&block["id"]))) {
            let tool = text(&block["name"]);
            out.lines[index].is_partial |= MODEL_BACKED_TOOLS.contains(&tool.as_str());
            byte_count +=
                out.call(index, text(&block["id"]), tool, &block["input"], at).arguments.len();
        }
    }
    byte_count as u64
}
