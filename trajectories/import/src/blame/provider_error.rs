//! Recognizes a provider's error in the text that an agent or its client library printed. Pure.

use std::sync::LazyLock;

use factory_models::{Fault, FaultKind};
use factory_records::Cause;
use regex::Regex;

use super::StopReason;

/// Exception classes of LiteLLM and the providers' SDKs, with the HTTP status that each implies.
const CLASS_STATUSES: [(&str, u16); 10] = [
    ("BadRequestError", 400),
    ("AuthenticationError", 401),
    ("BudgetExceededError", 402),
    ("PermissionDeniedError", 403),
    ("NotFoundError", 404),
    ("UnprocessableEntityError", 422),
    ("RateLimitError", 429),
    ("InternalServerError", 500),
    ("BadGatewayError", 502),
    ("ServiceUnavailableError", 503),
];

/// Phrases that agents print for a failed request, with or without a status.
const ERROR_PHRASES: &[&str] = &[
    r"\b(?:AI_)?API ?(?:Call|Connection|Timeout|Status)?Error\b",
    r"\blitellm\.(?:exceptions\.)?(?:\w+Error|Timeout)\b",
    r"\bProvider(?:Auth|ModelNotFound)Error\b",
    r"error when talking to \w+ API",
    r"overloaded|rate.?limit|too many requests|service unavailable|resource.exhausted",
    r"usage limit|hit your (?:\w+ )?limit|your (?:\w+ )?quota|\w+QuotaError|quota exceeded(?: for|\.)",
    r"invalid api key|not logged in|token has expired|high demand|at capacity",
    r"stream disconnected|stream error|exceeded retry limit|request timed out",
    r"model.{0,80}(?:not found|not exist|not supported)",
];

fn compile_pattern(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// Returns the status that the first known exception class in `text` implies.
pub(super) fn find_class_status(text: &str) -> Option<u16> {
    let mut words = text.split(|character: char| !character.is_alphanumeric());
    words.find_map(|word| Some(CLASS_STATUSES.iter().find(|(class, _)| *class == word)?.1))
}

/// Returns the HTTP error status that `text` states or implies.
fn find_status(text: &str) -> Option<u16> {
    static STATUS: LazyLock<Regex> = LazyLock::new(|| {
        compile_pattern(
            r#"(?i-u)(?:status|code|error|http)[\\"':= (]+([45]\d\d)\b|\b([45]\d\d) (?:bad|unauthorized|forbidden|too many|internal|service|gateway)"#,
        )
    });
    let groups = STATUS.captures(text);
    let stated = groups.and_then(|groups| groups.get(1).or(groups.get(2))?.as_str().parse().ok());
    stated.or_else(|| find_class_status(text))
}

/// Whether `text`, an error message of an agent's, is about a failed model request.
pub(super) fn is_provider_error(text: &str) -> bool {
    static PHRASE: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(&format!("(?i){}", ERROR_PHRASES.join("|"))));
    find_status(text).is_some()
        || PHRASE.is_match(text)
        || Fault::from_message(None, text).kind != FaultKind::Transient
}

/// Classifies the error `text`. `status` overrides the one in the text.
pub(super) fn classify(status: Option<u16>, text: &str) -> StopReason {
    // Consoles wrap long lines, which splits phrases.
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    // Claude Code calls it an API error, but the limit is its own.
    if text.contains("output token maximum") {
        return StopReason::Cause(Cause::TokenLimit);
    }
    StopReason::Fault(Fault::from_message(status.or_else(|| find_status(&text)), &text))
}

/// Tenacity's `RetryError` names only the class of the last error. Returns the last message of
/// that class in `log`, if `text` is such an error.
pub(super) fn find_wrapped_error<'a>(text: &str, log: &'a str) -> Option<&'a str> {
    const MAX_MESSAGE_BYTES: usize = 600;
    let class = text.split_once(">]")?.0.split_whitespace().next_back()?;
    let message = &log[log.rfind(&format!("{class}:"))?..];
    let message = &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)];
    message.split("\n\n").next()
}
