//! Any harness's tool calls, as the few kinds of thing that an agent does.

use std::sync::LazyLock;

use factory_records::{ToolCall, Trajectory};
use regex::Regex;
use serde_json::Value;

use super::shell::is_check;

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Verb {
    Run,
    Read,
    Edit,
    Write,
    Wait,
    Interrupt,
    Finish,
    Other,
}

pub(crate) struct Act<'a> {
    pub call: &'a ToolCall,
    pub verb: Verb,
    /// The command, or the file's path.
    pub subject: String,
    /// What it replaced, and what it wrote.
    pub old: String,
    pub new: String,
    /// A terminal's screen may hold the results of several.
    pub result: &'a str,
}

pub(super) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is valid")
}

static ONLY_WAITS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"\A\s*(?:sleep [0-9.]+[sm]?\s*(?:\z|(?:&&|;|\n)\s*(?:tail|cat|ps|jobs|ls|pgrep|wc|grep|echo)\b)|(?:wait|jobs)\s*\z)",
    )
});

/// The model's own, without those that its Scripts made.
pub(crate) fn acts(trajectory: &Trajectory) -> Vec<Act<'_>> {
    let own = trajectory.tool_calls.iter().filter(|call| call.parent_call_id.is_none());
    let mut acts: Vec<Act> = own.map(|call| act(trajectory, call)).collect();
    acts.sort_by_key(|act| act.call.step);
    acts
}

fn act<'a>(trajectory: &'a Trajectory, call: &'a ToolCall) -> Act<'a> {
    let mut arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    let mut take = |names: &[&str]| {
        names.iter().find_map(|name| match arguments.get_mut(name)?.take() {
            Value::String(text) => Some(text),
            // As in ["bash", "-lc", COMMAND].
            Value::Array(mut words) => Some(words.pop()?.as_str()?.to_owned()),
            _ => None,
        })
    };
    let (command, path) = (
        take(&["command", "cmd", "keystrokes", "chars", "action"]),
        take(&["path", "file_path", "filePath"]),
    );
    let old = take(&["old", "old_string", "old_str", "oldString", "oldText"]).unwrap_or_default();
    let new =
        take(&["new", "new_string", "new_str", "newString", "newText", "content", "file_text"])
            .unwrap_or_default();
    let tool = call.tool.to_lowercase();
    let verb = match (tool.as_str(), command.as_deref().map(str::trim)) {
        ("mark_task_complete" | "finish" | "submit" | "attempt_completion", _) => Verb::Finish,
        ("reset_terminal", _) | (_, Some("C-c" | "C-z" | "C-\\" | "\u{3}")) => Verb::Interrupt,
        ("read" | "read_file" | "view", _) => Verb::Read,
        ("write" | "write_file", _) => Verb::Write,
        ("edit" | "multiedit" | "patch" | "apply_patch" | "replace", _) => Verb::Edit,
        (_, Some("view")) if path.is_some() => Verb::Read,
        (_, Some("create")) if path.is_some() => Verb::Write,
        (_, Some("str_replace" | "insert")) if path.is_some() => Verb::Edit,
        ("wait" | "bashoutput" | "taskoutput", _)
        | ("process" | "job", Some("poll" | "log" | "check")) => Verb::Wait,
        ("process" | "job" | "task_tracker", _) => Verb::Other,
        // Some tools take an empty command for a look at the terminal; to others it is a mistake.
        (_, Some("")) if tool != "bash" => Verb::Wait,
        (_, Some(command))
            if command.contains("COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT") && command.len() < 60 =>
        {
            Verb::Finish
        }
        (_, Some(command)) if ONLY_WAITS.is_match(command) => Verb::Wait,
        (_, Some(command)) if command.starts_with("*** Begin Patch") => Verb::Edit,
        (_, Some(_)) | ("script" | "exec", None) => Verb::Run,
        _ => Verb::Other,
    };
    let subject =
        if matches!(verb, Verb::Read | Verb::Edit | Verb::Write) { path } else { command };
    let result = call
        .result_step
        .and_then(|step| trajectory.step(step))
        .map_or("", |step| step.text.as_str());
    Act { call, verb, subject: subject.unwrap_or_else(|| call.arguments.clone()), old, new, result }
}

impl Act<'_> {
    /// The simple commands that it runs, without the text of its here-documents.
    pub fn commands<'s>(&'s self) -> impl Iterator<Item = &'s str> {
        static OPENS: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"<<-?\s*['"]?([A-Za-z_][A-Za-z0-9_]*)"#));
        let mut until: Option<&'s str> = None;
        let is_code = move |line: &&'s str| {
            let was_within = until.is_some();
            until = match until {
                Some(end) => (line.trim() != end).then_some(end),
                None => line
                    .contains("<<")
                    .then(|| Some(OPENS.captures(line)?.get(1)?.as_str()))
                    .flatten(),
            };
            !was_within
        };
        let text = if self.verb == Verb::Run { self.subject.as_str() } else { "" };
        let parts = text
            .lines()
            .filter(is_code)
            .flat_map(|line| line.split("&&"))
            .flat_map(|part| part.split(['|', ';']));
        parts
            .map(str::trim)
            .filter(|part| !part.is_empty() && !part.starts_with('#'))
            .map(without_variables)
    }
}

/// `CI=1 make test` runs `make`.
fn without_variables(command: &str) -> &str {
    static SET: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"\A(?:[A-Za-z_][A-Za-z0-9_]*=(?:"[^"]*"|'[^']*'|[^\s"'`(]*) +)+"#)
    });
    &command[SET.find(command).map_or(0, |set| set.end())..]
}

/// The command that a terminal is busy with. Looks and single keys may have been typed behind it.
pub(super) fn running<'a>(acts: &'a [Act<'a>]) -> Option<&'a Act<'a>> {
    let is_work = |command: &str| {
        command.len() > 3
            && is_check(command)
            && !["kill", "pkill", "ps ", "pgrep"].iter().any(|start| command.starts_with(start))
    };
    acts.iter()
        .rfind(|act| act.commands().any(is_work))
        .or(acts.iter().rfind(|act| act.verb == Verb::Run))
}
