//! Finds out whether an agent's stdout or stderr ends in a provider's error. Pure.
//!
//! The output also has tool results, the task's text and the model's words, all of which can quote
//! such an error. So only the agent's own error reports count, and only if no work follows them.

use std::sync::LazyLock;

use factory_records::{Role, Trajectory};
use regex::Regex;
use serde_json::Value;

use super::{
    SYNTHETIC_MODEL, is_synthetic,
    provider_error::{find_wrapped_error, is_provider_error},
};

/// How many lines may follow the error: a stack trace and an exit message.
const MAX_TRAILING_LINE_COUNT: usize = 40;
/// A shorter line can occur in a tool result by chance.
const MIN_QUOTED_LINE_BYTES: usize = 12;

/// How an agent's output ends.
#[derive(Debug, PartialEq)]
pub(super) enum OutputEnding {
    /// In a failed model request, with the agent's message for it.
    ProviderError(String),
    /// In an error that is not about a model request.
    OtherError,
    Unknown,
}

impl OutputEnding {
    /// Combines the endings of two streams. A provider's error in either one counts.
    pub fn merge(self, other: Self) -> Self {
        match (&self, &other) {
            (Self::ProviderError(_), _) | (_, Self::Unknown) => self,
            _ => other,
        }
    }

    fn from_error(text: String) -> Self {
        if is_provider_error(&text) { Self::ProviderError(text) } else { Self::OtherError }
    }
}

/// Reads `output` backward to the agent's last error report.
///
/// Plain text counts only if `has_error`, which says that the agent exited with an error: otherwise
/// it is the model's final message.
pub(super) fn find_output_ending(
    output: &str,
    trajectory: &Trajectory,
    has_error: bool,
) -> OutputEnding {
    let lines: Vec<&str> = output.lines().filter(|line| !line.trim().is_empty()).collect();
    for index in (0..lines.len()).rev().take(MAX_TRAILING_LINE_COUNT) {
        let line = lines[index];
        let trailing_lines = &lines[index..];
        let ending = match parse_event(trailing_lines) {
            Some(event) => read_event(&event),
            None if has_error => read_text(trailing_lines, output),
            None => None,
        };
        match ending {
            Some(OutputEnding::ProviderError(_)) if is_quoted(trailing_lines, trajectory) => break,
            Some(ending) => return ending,
            // The end of a tool result, or of an excerpt that lacks the last lines.
            None if line.starts_with("</output>") || line.contains("truncated]") => break,
            None => {}
        }
    }
    OutputEnding::Unknown
}

/// Parses the JSON object that starts at the first of `lines`. Gemini CLI prints one over several.
fn parse_event(lines: &[&str]) -> Option<Value> {
    match lines[0].trim_end() {
        "{" => serde_json::Deserializer::from_str(&lines.concat()).into_iter().next()?.ok(),
        line if line.starts_with('{') => serde_json::from_str(line).ok(),
        _ => None,
    }
}

/// Reads an event of Claude Code, Codex, opencode or Gemini CLI. `None` if it is only bookkeeping.
fn read_event(event: &Value) -> Option<OutputEnding> {
    let is_error = match event["type"].as_str() {
        Some("error" | "turn.failed") => true,
        Some("result") => event["is_error"] == true || event["status"] == "error",
        Some("system") => event["subtype"] == "api_retry",
        Some("step_start" | "step_finish") => return None,
        Some(_) => false,
        None => event["error"].is_object(),
    };
    if !is_error {
        return Some(OutputEnding::Unknown);
    }
    let statuses = ["api_error_status", "error_status", "status"].map(|key| event[key].as_u64());
    let status = statuses.into_iter().flatten().next().map(|status| format!("HTTP {status}"));
    let messages = ["result", "message", "error", "errors"].map(|key| match &event[key] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        value => Some(value.to_string()),
    });
    let parts: Vec<String> = status.into_iter().chain(messages.into_iter().flatten()).collect();
    let text = parts.join(": ");
    Some(match event["subtype"].as_str() {
        Some("api_retry") => OutputEnding::ProviderError(text),
        _ => OutputEnding::from_error(text),
    })
}

/// Reads the first of `lines` as plain text. `None` if it is not an error report.
fn read_text(lines: &[&str], output: &str) -> Option<OutputEnding> {
    const MAX_MESSAGE_LINE_COUNT: usize = 8;
    /// A label that says nothing about the error's origin, after an optional timestamp.
    static GENERIC_LABEL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)^(?:\[?[\dTZ:.-]{8,}\]? +)?[✕✖× \[]{0,3}(?:error|fatal|api error|stream error|you've hit your|credit balance|invalid api key|not logged in|prompt is too long)\b";
        Regex::new(pattern).expect("the pattern is valid")
    });
    /// The last line of a traceback, or the same inside a retry message.
    static EXCEPTION_LABEL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(?:Retrying .* raised )?(?<class>[\w.]*(?:Error|Exception|\.Timeout))(?: \[\w+\])?(?::|>\])";
        Regex::new(pattern).expect("the pattern is valid")
    });
    /// A field of Claude Code's last event, for an excerpt that lacks the event's start. Inside a
    /// tool result its quotes would be escaped.
    static STATUS_FIELD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"[,{] ?"api_error_status": ?\d{3}.*"#).expect("the pattern is valid")
    });
    let line = lines[0];
    if let Some(field) = STATUS_FIELD.find(line) {
        return Some(OutputEnding::ProviderError(field.as_str().to_owned()));
    }
    let message = lines[..lines.len().min(MAX_MESSAGE_LINE_COUNT)].join("\n");
    if let Some(label) = EXCEPTION_LABEL.captures(line) {
        let class = &label["class"];
        let is_generic = ["Error", "Exception", "RuntimeError"].contains(&class)
            || ["RetryError", "HTTPError", "HTTPStatusError"]
                .iter()
                .any(|end| class.ends_with(end));
        if !is_generic && !is_provider_error(class) {
            return Some(OutputEnding::OtherError);
        }
        let wrapped = find_wrapped_error(&message, output).map(str::to_owned);
        return Some(OutputEnding::from_error(wrapped.unwrap_or(message)));
    }
    // Agents also log errors that do not stop them.
    (GENERIC_LABEL.is_match(line) && is_provider_error(line))
        .then_some(OutputEnding::ProviderError(message))
}

/// Whether one of `lines` is from the task's text, a tool result or a reply, and so not the agent's.
fn is_quoted(lines: &[&str], trajectory: &Trajectory) -> bool {
    let is_conversation = |role| matches!(role, Role::User | Role::Tool | Role::Assistant);
    let steps =
        trajectory.steps.iter().filter(|step| is_conversation(step.role) && !is_synthetic(step));
    // Stack frames are indented, and alike in all programs.
    let unindented = lines.iter().filter(|line| !line.starts_with([' ', '\t']));
    let mut long_lines =
        unindented.map(|line| line.trim()).filter(|line| line.len() >= MIN_QUOTED_LINE_BYTES);
    long_lines.any(|line| steps.clone().any(|step| step.text.contains(line)))
}

/// Whether `output` has an event that shows a model's reply.
pub(super) fn has_reply_event(output: &str) -> bool {
    let mut events = output.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    events.any(|event| match event["type"].as_str() {
        Some("tool_use" | "text" | "step_finish") => true,
        Some("item.completed") => event["item"]["type"] != "error",
        Some("assistant") => event["message"]["model"] != SYNTHETIC_MODEL,
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use factory_evals::attribute_fault;
    use factory_records::{Cause, Step, Trial};

    use super::{
        super::{StopReason, provider_error::classify},
        *,
    };

    const TOOL_RESULT: &str = "Error: HTTP 503 from the staging server";

    /// Returns the cause for an agent that crashed with `output` after a reply.
    fn attribute(output: &str) -> Cause {
        let trajectory = Trajectory {
            trial: Trial::default(),
            steps: vec![Step { role: Role::Tool, text: TOOL_RESULT.to_owned(), ..Step::default() }],
            tool_calls: Vec::new(),
            tests: Vec::new(),
            events: Vec::new(),
        };
        let OutputEnding::ProviderError(text) = find_output_ending(output, &trajectory, true)
        else {
            return Cause::Crashed;
        };
        match classify(None, &text) {
            StopReason::Cause(cause) => cause,
            StopReason::Fault(fault) => attribute_fault(&fault, true),
        }
    }

    #[test]
    fn final_provider_error_is_recognized_for_each_agent() {
        for output in [
            r#"{"type":"error","error":{"name":"APIError","data":{"message":"No.","statusCode":502}}}"#,
            r#"{"type":"error","error":{"name":"ProviderAuthError","data":{"message":"No."}}}"#,
            r#"{"type":"result","is_error":true,"api_error_status":404,"result":"No."}"#,
            r#"{"type":"result","is_error":true,"result":"Credit balance is too low"}"#,
            r#"{"type":"system","subtype":"api_retry","error_status":null,"error":"unknown"}"#,
            r#"{"type":"sys ... [900 chars truncated] ... ue,"api_error_status":529,"result":"No."}"#,
            r#"{"type":"turn.failed","error":{"message":"You've hit your usage limit."}}"#,
            r#"{"type":"turn.failed","error":{"message":"stream disconnected before completion"}}"#,
            r#"{"type":"result","status":"error","error":{"message":"[API Error: fetch failed]"}}"#,
            "{\n  \"error\": {\n    \"message\": \"No.\",\n    \"code\": 429\n  }\n}",
            "API Error: 500 {\"type\":\"error\"}",
            "[2026-03-01T10:00:00] ERROR: unexpected status 401 Unauthorized",
            "Error when talking to Gemini API\n    at send (a.js:1:2)\nAn unexpected error occurred",
            "litellm.exceptions.ServiceUnavailableError: No.\nSaved trajectory to 'a.json'",
            "openai.APIConnectionError: Connection error.",
            "BadRequestError: Your credit balance\nis too low\n\ntenacity.RetryError: RetryError[<Future raised\nBadRequestError>]",
        ] {
            assert_eq!(attribute(&format!("Starting\n{output}\n")), Cause::Provider, "{output}");
        }
    }

    #[test]
    fn final_request_error_of_agent_keeps_its_cause() {
        for (output, expected) in [
            ("API Error: 400 `tool_use` ids must be unique", Cause::BadRequest),
            (
                r#"{"type":"error","message":"unexpected status 422: no such item"}"#,
                Cause::BadRequest,
            ),
            (
                r#"{"type":"result","is_error":true,"result":"Prompt is too long"}"#,
                Cause::ContextFull,
            ),
            ("API Error: the response exceeded the 32000 output token maximum", Cause::TokenLimit),
        ] {
            assert_eq!(attribute(output), expected, "{output}");
        }
    }

    #[test]
    fn quoted_or_recovered_provider_error_is_a_crash() {
        for output in [
            TOOL_RESULT,
            "curl: (22) The requested URL returned error: 503",
            "HTTP/1.1 503 Service Unavailable\nSegmentation fault",
            "<output>\nAPI Error: 503\n</output>\nKilled",
            "AssertionError: expected status 503",
            "OSError: Disk quota exceeded",
            "litellm.RateLimitError: wait\nKeyError: 'choices'",
            r#"{"type":"item.completed","item":{"aggregated_output":"API Error: 503"}}"#,
            r#"{"type":"result","is_error":false,"result":"I fixed the API Error: 503."}"#,
            r#"{"type":"error","error":{"name":"UnknownError","data":{"message":"ENOENT"}}}"#,
            "{\"type\":\"error\",\"message\":\"status 503\"}\n{\"type\":\"item.completed\"}\nKilled",
        ] {
            assert_eq!(attribute(output), Cause::Crashed, "{output}");
        }
    }
}
