//! Codex's rollouts, and the items of the Responses API that they are made of.

use std::{
    collections::{HashMap, HashSet},
    mem::take,
    path::Path,
};

use factory_records::{Instant, Role};
use serde_json::Value;

use super::{
    codex_output::ToolOutput,
    codex_thread::{CopiedPrefix, Thread},
    codex_usage::{UsageTracker, read_tokens},
};
use crate::{
    source::Source,
    transcript::Transcript,
    values::{Tokens, instant, text, word},
};

/// What Codex adds in the user's name.
const INJECTED: [&str; 4] =
    ["# AGENTS.md instructions", "<environment_context>", "<user_instructions>", "<skill>"];

/// Reads the rollouts of one conversation, each after its parent.
pub(super) fn read(source: &Source, rollouts: &[(&Path, &Thread)], out: &mut Transcript) {
    out.agent = Some("codex".to_owned());
    let mut shared = ConversationState::default();
    for (path, thread) in rollouts {
        out.subagent = thread.parent_id.as_ref().map(|_| thread.id.clone());
        out.conversation_id.get_or_insert(thread.parent_id.clone().unwrap_or(thread.id.clone()));
        let prefix = CopiedPrefix::find(source, path, thread, &shared.totals);
        let mut reader =
            Reader { out, shared: &mut shared, thread, prefix, state: State::default() };
        source.each_line(path, |line, is_intact| {
            reader.out.missing_request_count += u32::from(!is_intact);
            reader.read_line(&line);
        });
        if reader.out.lines.iter().all(|line| line.step.model.is_none()) {
            out.model = reader.state.model;
        }
    }
    out.subagent = None;
    // The parent logs each request of an approval review, which may have a rollout of its own.
    for (event, at) in take(&mut shared.review_events) {
        let Some(tokens) = read_tokens(&event["token_usage"]) else { continue };
        if shared.add_response(&event["response_id"], tokens) {
            let index = out.add_auxiliary_request("guardian", at);
            out.lines[index].tokens = Some(tokens);
            out.lines[index].step.model = word(&event["guardian"]["model"]);
        }
    }
}

/// What the rollouts of one conversation have in common.
#[derive(Default)]
struct ConversationState {
    /// Each running total so far, by which a fork's copy of it is recognized.
    totals: HashSet<Value>,
    /// The token count of each response, by id. A mock or a proxy may reuse an id.
    responses: HashMap<String, HashSet<u64>>,
    review_events: Vec<(Value, Option<Instant>)>,
}

impl ConversationState {
    /// Returns false if this response is already counted.
    fn add_response(&mut self, response_id: &Value, tokens: Tokens) -> bool {
        word(response_id)
            .is_none_or(|id| self.responses.entry(id).or_default().insert(tokens.total()))
    }
}

#[derive(Default)]
struct State {
    line_count: usize,
    /// The last user message in what looks like copied history, which is the fork's own prompt.
    prompt: Option<Value>,
    model: Option<String>,
    service_tier: Option<String>,
    /// The index of the latest reply in this turn.
    reply_index: Option<usize>,
    /// Whether more items of that reply may come.
    is_reply_open: bool,
    /// The index of the latest step that was added for usage alone.
    itemless_index: Option<usize>,
    usage: UsageTracker,
}

struct Reader<'a> {
    out: &'a mut Transcript,
    shared: &'a mut ConversationState,
    thread: &'a Thread,
    prefix: CopiedPrefix,
    state: State,
}

impl Reader<'_> {
    fn read_line(&mut self, line: &Value) {
        let at = instant(&line["timestamp"]);
        let payload = line.get("payload").unwrap_or(line);
        self.state.line_count += 1;
        let is_known_copy = self.state.line_count <= self.prefix.line_count;
        let is_copy = is_known_copy || (at.is_some() && at < self.prefix.end_time);
        if !is_copy && let Some(prompt) = self.state.prompt.take() {
            self.read_item(&prompt, self.prefix.end_time);
        }
        match (line["type"].as_str(), payload["type"].as_str()) {
            (Some("session_meta") | None, _) => {
                self.out.version = self.out.version.take().or(word(&payload["cli_version"]));
            }
            (Some("turn_context"), _) => {
                self.state.model = word(&payload["model"]);
                self.out.effort = self.out.effort.take().or(word(&payload["effort"]));
                if let Some(tier) = payload.get("service_tier") {
                    self.state.service_tier = word(tier);
                }
            }
            (Some("event_msg"), Some("thread_settings_applied")) => {
                let settings = &payload["thread_settings"];
                self.state.service_tier = word(&settings["service_tier"]);
                self.state.model = self.state.model.take().or(word(&settings["model"]));
            }
            (Some("token_usage_record"), _) => self.read_usage_record(payload, at, is_copy),
            (Some("event_msg"), Some("token_count")) => {
                let is_copy = if self.prefix.has_known_totals { is_known_copy } else { is_copy };
                self.read_token_count(&payload["info"], at, is_copy);
            }
            _ if is_copy => {
                if payload["role"] == "user" && self.prefix.end_time.is_some() {
                    self.state.prompt = Some(payload.clone());
                }
            }
            (Some("event_msg"), Some(kind)) => self.read_event(kind, payload, at),
            (Some("compacted"), _) => self.read_compaction(payload, at),
            _ => self.read_item(payload, at),
        }
    }

    fn read_event(&mut self, kind: &str, event: &Value, at: Option<Instant>) {
        match kind {
            "error" | "stream_error" => {
                self.out.say(Role::FailedRequest, text(&event["message"]), at);
            }
            "task_complete" | "turn_complete" if event["error"].is_object() => {
                self.out.say(Role::FailedRequest, text(&event["error"]["message"]), at);
            }
            "task_started" | "turn_started" => self.state.reply_index = None,
            "raw_response_completed" if event["guardian"].is_object() => {
                self.shared.review_events.push((event.clone(), at));
            }
            "turn_aborted" => {
                // A request was in flight, unless the abort interrupted a tool.
                let is_notice = |text: &str| text.starts_with("<turn_aborted>");
                let last = self.out.lines.iter_mut().rfind(|line| !is_notice(&line.step.text));
                if let Some(line) = last.filter(|line| line.step.role != Role::Assistant) {
                    line.is_partial |= !line.step.text.contains("aborted by user");
                }
            }
            _ => {}
        }
    }

    fn read_item(&mut self, item: &Value, at: Option<Instant>) {
        let kind = item["type"].as_str().unwrap_or_default();
        if kind.ends_with("_output") {
            self.state.is_reply_open = false;
            let mut output = ToolOutput::from_codex_text(text(&item["output"]));
            if let Some(call) = self.out.result(&text(&item["call_id"]), take(&mut output.text), at)
            {
                output.set_status(call);
            }
        } else if kind == "agent_message" || (kind == "message" && item["role"] != "assistant") {
            let message = text(&item["content"]);
            let is_user =
                item["role"] == "user" && !INJECTED.iter().any(|start| message.starts_with(start));
            self.state.is_reply_open = false;
            self.state.usage.start_request();
            self.out.say(if is_user { Role::User } else { Role::System }, message, at);
        } else if ["message", "reasoning"].contains(&kind) || kind.ends_with("_call") {
            let open_index = self.state.reply_index.filter(|_| self.state.is_reply_open);
            let index = open_index.unwrap_or_else(|| {
                self.state.usage.start_request();
                self.add_reply(at)
            });
            self.out.arrive(index, at);
            add_output(self.out, index, item, at);
            let line = &mut self.out.lines[index];
            // Opening a page is free, and the log has no usage for an image.
            let is_search = kind == "web_search_call"
                && item["action"]["type"].as_str().is_none_or(|action| action == "search");
            line.modifiers.web_search_count += u32::from(is_search);
            line.is_partial |= kind == "image_generation_call";
        }
    }

    /// Starts a reply and returns its index.
    fn add_reply(&mut self, at: Option<Instant>) -> usize {
        let index = self.out.say(Role::Assistant, String::new(), at);
        self.out.lines[index].step.model = self.state.model.clone();
        self.out.lines[index].service_tier = self.state.service_tier.clone();
        self.state.reply_index = Some(index);
        self.state.is_reply_open = true;
        index
    }

    /// Gives `tokens` to the latest reply, or to a new step if that has usage. Returns the index.
    fn add_usage(&mut self, tokens: Tokens, at: Option<Instant>) -> usize {
        let unmetered_index =
            self.state.reply_index.filter(|index| self.out.lines[*index].tokens.is_none());
        let index = unmetered_index.unwrap_or_else(|| self.add_reply(at));
        self.state.itemless_index = unmetered_index.is_none().then_some(index);
        self.state.is_reply_open = false;
        self.out.lines[index].tokens = Some(tokens);
        index
    }

    fn read_usage_record(&mut self, record: &Value, at: Option<Instant>, is_copy: bool) {
        let Some(tokens) = read_tokens(&record["usage"]) else { return };
        if !tokens.is_complete() {
            // It would match no `token_count`, and so could be counted twice.
            self.out.missing_request_count += 1;
            return;
        }
        let is_own = record["thread_id"]
            .as_str()
            .map_or(!is_copy, |id| id == self.thread.id || self.thread.parent_id.is_none());
        let is_new = is_own && self.shared.add_response(&record["response_id"], tokens);
        let is_uncounted = self.state.usage.add_record(tokens);
        if is_new && is_uncounted {
            let index = self.add_usage(tokens, at);
            let model = &mut self.out.lines[index].step.model;
            *model = word(&record["model"]).or(model.take());
        }
    }

    fn read_token_count(&mut self, info: &Value, at: Option<Instant>, is_copy: bool) {
        let usage = self.state.usage.add_count(info);
        if is_copy || info["total_token_usage"].is_null() {
            return;
        }
        self.shared.totals.insert(info["total_token_usage"].clone());
        for tokens in usage.last_request.into_iter().chain(usage.earlier_requests) {
            self.add_usage(tokens, at);
        }
    }

    fn read_compaction(&mut self, compaction: &Value, at: Option<Instant>) {
        let summary = text(&compaction["message"]);
        let response_id = word(&compaction["compaction_response_id"]);
        let is_counted = |shared: &ConversationState| {
            response_id.as_ref().map(|id| shared.responses.contains_key(id))
        };
        let record = &compaction["latest_token_usage_record"];
        if is_counted(self.shared) == Some(false) && word(&record["response_id"]) == response_id {
            self.read_usage_record(record, at, false);
        }
        let last_index = self.out.lines.len().checked_sub(1);
        let itemless_index = self.state.itemless_index.filter(|index| Some(*index) == last_index);
        // Before usage records existed, only a local compaction, which has a summary, was counted.
        let is_unmetered = is_counted(self.shared).map_or(
            summary.is_empty() && !self.state.usage.has_records && itemless_index.is_none(),
            |is_counted| !is_counted,
        );
        if is_unmetered {
            self.out.add_auxiliary_request("compaction", at);
        } else if let Some(index) = itemless_index {
            self.out.mark_auxiliary(index, "compaction");
        }
        self.out.say(Role::System, format!("(history compacted) {summary}"), at);
    }
}

/// One item of a response's output.
pub(super) fn add_output(out: &mut Transcript, reply: usize, item: &Value, at: Option<Instant>) {
    match item["type"].as_str().unwrap_or_default() {
        "message" => out.extend(reply, &text(&item["content"]), ""),
        "reasoning" => {
            ["summary", "content"].iter().for_each(|key| out.extend(reply, "", &text(&item[key])))
        }
        kind => {
            let arguments = ["arguments", "input", "action"].iter().find_map(|key| item.get(key));
            let tool =
                word(&item["name"]).unwrap_or_else(|| kind.trim_end_matches("_call").to_owned());
            out.call(reply, text(&item["call_id"]), tool, arguments.unwrap_or(&Value::Null), at);
        }
    }
}
