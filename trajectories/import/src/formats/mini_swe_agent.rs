//! mini-swe-agent's trajectories: commands in code blocks (1.x), or tool calls (2.x).

use std::{path::Path, sync::LazyLock};

use factory_records::{Role, digest, digest_of_parts, stated_exit_code};
use regex::Regex;
use serde_json::{Value, json};

use super::codex::add_output;
use crate::{
    blame::{Exception, Stage},
    source::Source,
    transcript::Transcript,
    values::{Tokens, count, dollars, instant, items, text, word},
};

static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?s)```(?:bash|mswea_bash_command)\s*\n(.*?)\n```").expect("it is valid")
});

/// The earliest versions wrote the messages alone.
pub(crate) fn messages(document: &Value) -> &[Value] {
    items(document.get("messages").unwrap_or(document))
}

/// It has no id of its own, but its first reply has.
pub(crate) fn conversation_id(document: &Value) -> String {
    let reply = |message: &Value| {
        let response = response(message);
        Some(digest(format!("{} {}", response["id"].as_str()?, response["created"])))
    };
    let whole = || digest_of_parts([document.to_string()]);
    messages(document).iter().find_map(reply).unwrap_or_else(whole)
}

fn response(message: &Value) -> &Value {
    if message["object"] == "response" { message } else { &message["extra"]["response"] }
}

/// Reads the trajectory at `path`. Returns false if the file is absent or cannot be read.
pub(crate) fn read_file(source: &Source, path: &Path, out: &mut Transcript) -> bool {
    let Some(document) = source.json::<Value>(path) else { return false };
    out.missing_request_count += u32::from(!source.validate(path, "", &document));
    read(&document, out);
    true
}

fn read(document: &Value, out: &mut Transcript) {
    let info = &document["info"];
    (out.agent, out.version) = (Some("mini-swe-agent".to_owned()), word(&info["mini_version"]));
    out.model = word(&info["config"]["model"]["model_name"]);
    out.conversation_id = Some(conversation_id(document));
    out.claim.cost_usd = dollars(&info["model_stats"]["instance_cost"]);
    // Version 1 puts the exception's message in `submission`, and version 2 in its last message.
    let exit = messages(document).last().filter(|message| message["role"] == "exit");
    out.exception = word(&info["exit_status"]).map(|name| Exception {
        name,
        message: text(exit.map_or(&info["submission"], |exit| &exit["content"])),
        traceback: text(exit.map_or(&info["traceback"], |exit| &exit["extra"]["traceback"])),
        stage: Stage::Agent,
    });

    // The id of the command in the last reply's text, while the next message may answer it.
    let mut awaited: Option<String> = None;
    for message in messages(document) {
        let (extra, said) =
            (&message["extra"], text(message.get("content").unwrap_or(&message["output"])));
        let at = instant(&extra["timestamp"]).or_else(|| instant(&response(message)["created"]));
        let answered = word(&message["tool_call_id"]).or(word(&message["call_id"]));
        match (message["role"].as_str(), answered.or(awaited.take())) {
            (role, _) if role == Some("assistant") || message["object"] == "response" => {
                let reply = out.say(Role::Assistant, String::new(), at);
                awaited = Some(read_reply(message, reply, out));
            }
            (Some("system" | "exit"), _) => _ = out.say(Role::System, said, at),
            (_, Some(id)) => {
                let code = extra["returncode"].as_i64().or_else(|| stated_exit_code(&said));
                if let Some(call) = out.result(&id, said, at) {
                    call.set_exit_code(code);
                }
            }
            _ => _ = out.say(Role::User, said, at),
        }
    }
}

/// Gives the id that a command in its text has.
fn read_reply(message: &Value, reply: usize, out: &mut Transcript) -> String {
    let (response, finished_at, calls) =
        (response(message), instant(&message["extra"]["timestamp"]), out.calls.len());
    out.extend(reply, &text(&message["content"]), &text(&message["reasoning_content"]));
    items(&message["output"]).iter().for_each(|item| add_output(out, reply, item, finished_at));
    for call in items(&message["tool_calls"]) {
        let function = &call["function"];
        out.call(
            reply,
            text(&call["id"]),
            text(&function["name"]),
            &function["arguments"],
            finished_at,
        );
    }
    let id = format!("call_{reply}");
    // It runs a command only if there is exactly one.
    let blocks: Vec<Value> = COMMAND
        .captures_iter(&out.lines[reply].step.text)
        .map(|block| json!({"command": block[1].trim()}))
        .collect();
    if let ([command], true) = (blocks.as_slice(), out.calls.len() == calls) {
        out.call(reply, id.clone(), "bash".to_owned(), command, finished_at);
    }
    if finished_at.is_some() {
        out.arrive(reply, finished_at);
    }

    let usage = &response["usage"];
    let either = |chat: &str, responses: &str| usage.get(chat).unwrap_or(&usage[responses]);
    let read = count(&either("prompt_tokens_details", "input_tokens_details")["cached_tokens"]);
    let (prompt, output) =
        (either("prompt_tokens", "input_tokens"), either("completion_tokens", "output_tokens"));
    let read = read.or(count(&usage["cache_read_input_tokens"]));
    let line = &mut out.lines[reply];
    line.tokens =
        Tokens::within(count(prompt), read, Tokens::writes_within(usage), count(output)).reported();
    line.step.cost_usd = dollars(&message["extra"]["cost"]);
    line.step.stop_reason = word(&response["choices"][0]["finish_reason"]);
    out.model = out.model.take().or(word(&response["model"]));
    id
}
