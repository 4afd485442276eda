//! The one classification of everything that can go wrong with a request.

use std::{sync::LazyLock, time::Duration};

use regex::Regex;
use reqwest::header::HeaderMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::Display;

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FaultKind {
    /// An outage, an overload, or a stream that broke or fell silent.
    Transient,
    Throttled,
    /// Still answering at the hard time limit.
    TooSlow,
    ContextOverflow,
    /// Blocked by the provider's moderation.
    Blocked,
    Quota,
    BadKey,
    /// The provider will never take this request: an unknown model or parameter, a wrong URL.
    Rejected,
}

impl FaultKind {
    /// Whether the same request may succeed later.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::Transient | Self::Throttled | Self::TooSlow)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_malformed: bool,
}

/// Codes and phrases that say more than the status does, in lower case. The first match wins.
const SIGNS: &[(FaultKind, &[&str])] = &[
    (
        FaultKind::ContextOverflow,
        &[
            "context_length_exceeded",
            "model_context_window_exceeded",
            "exceed_context_size_error",
            "prompt is too long",
            "input is too long",
            "maximum context length",
            "maximum prompt length",
            "context window",
            "contextwindowexceeded",
            "contextoverflow",
            "exceed context limit",
            "exceeded model token limit",
            "context size has been exceeded",
            "exceeds the maximum number of tokens allowed",
            "prompt exceeds max length",
            "range of input length should be",
        ],
    ),
    (
        FaultKind::Quota,
        &[
            "insufficient_quota",
            "billing_error",
            "credit_balance_exhausted",
            "spend_limit",
            "exceeded_current_quota_error",
            "credit balance is too low",
            "insufficient balance",
            "specified api usage limits",
            "usage limit reached",
            "reached your usage limit",
        ],
    ),
    (
        FaultKind::Blocked,
        &[
            "content_filter",
            "content_policy_violation",
            "invalid_prompt",
            "cyber_policy",
            "bio_policy",
            "misalignment_policy_violation",
            "data_inspection_failed",
            "requires moderation",
            "blocked by content filtering",
            "contentpolicyviolation",
            "contentfiltererror",
            "violate our usage policy",
        ],
    ),
    (FaultKind::BadKey, &["invalid_api_key", "authentication_error", "api_key_invalid"]),
    (FaultKind::Throttled, &["rate_limit", "slow_down"]),
    // llama.cpp answers these with a 500.
    (FaultKind::Rejected, &["image input is not supported"]),
];

/// Phrases, in lower case, of errors about the account, the model or the provider's capacity. Some
/// providers send these with the status of a malformed request.
const SETUP_ERROR_PATTERNS: &[&str] = &[
    r"usage.limit|spend(ing)?.limit|billing.(hard.limit|details|account)|unpaid invoice|arrearage",
    r"budget.(has.been.)?exceeded|quota|\bcredits?\b|insufficient.(funds|balance)|payment required",
    r"api.?key|(organization|account) (has been|is) (disabled|suspended|deactivated)",
    r"model.not.(found|exist|supported)|(unknown|invalid|unsupported|no such|not a valid).model",
    r"model( \S+)? (is not found|was not found|not found|does not exist|identifier is invalid)",
    r"decommissioned|location is not supported|too many requests|overloaded",
];

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), retry_after: None, is_malformed: false }
    }

    /// Refused for what the request held, and not for its address or the account's rights.
    pub fn is_malformed(&self) -> bool {
        self.kind == FaultKind::Rejected && self.is_malformed
    }

    /// From an error that is known only by its `message` and perhaps its HTTP `status`.
    pub fn from_message(status: Option<u16>, message: &str) -> Self {
        Self::classify(status, &message.into())
    }

    /// From a response whose status is not a success.
    pub fn from_response(status: u16, headers: &HeaderMap, body: &str) -> Self {
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let mut fault = match serde_json::from_str::<Value>(body) {
            Ok(json) => Self::classify(Some(status), json.get(0).unwrap_or(&json)),
            Err(_) if is_html(body) => Self::from_message(Some(status), html_notice()),
            Err(_) => Self::from_message(Some(status), body),
        };
        fault.message = format!("HTTP {status}: {}", fault.message);
        fault.kind = match (header("x-should-retry"), fault.kind) {
            (Some("true"), FaultKind::Rejected) => FaultKind::Transient,
            (Some("false"), FaultKind::Transient | FaultKind::Throttled) => FaultKind::Rejected,
            (_, kind) => kind,
        };
        let in_millis = header("retry-after-ms").and_then(|text| seconds(text, 0.001));
        let stated =
            header("retry-after").and_then(|text| seconds(text, 1.0).or_else(|| until(text)));
        fault.retry_after = in_millis.or(stated).or(fault.retry_after);
        fault
    }

    /// From an error that came inside a successful response.
    pub fn from_event(event: &Value) -> Self {
        let code = event["error"]["code"].as_u64().filter(|code| (400..600).contains(code));
        Self::classify(code.map(|code| code as u16), event)
    }

    /// From a successful response that is not the stream that was asked for.
    pub(crate) fn from_wrong_body(body: &str) -> Self {
        match serde_json::from_str::<Value>(body) {
            Ok(json) if !json["error"].is_null() => Self::from_event(&json),
            _ if is_html(body) => Self::new(FaultKind::Transient, html_notice()),
            _ => Self::new(
                FaultKind::Transient,
                format!(
                    "the server answered `{}`; check the provider's base URL and protocol",
                    excerpt(body)
                ),
            ),
        }
    }

    fn classify(status: Option<u16>, body: &Value) -> Self {
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let whole = error.to_string();
        let message = error["message"].as_str().or(error.as_str()).unwrap_or(&whole);
        let details = || error["details"].as_array().into_iter().flatten();
        let daily_quota = details()
            .flat_map(|detail| detail["violations"].as_array().into_iter().flatten())
            .filter_map(|violation| violation["quotaId"].as_str())
            .any(|id| id.contains("PerDay") || id.contains("Daily"));
        let lower = whole.to_lowercase();
        let signed = SIGNS.iter().find(|(_, signs)| signs.iter().any(|sign| lower.contains(sign)));
        let kind = match (signed, status) {
            _ if daily_quota => FaultKind::Quota,
            (Some((kind, _)), _) => *kind,
            (None, Some(status)) => by_status(status),
            (None, None) if lower.contains("invalid_request") => FaultKind::Rejected,
            (None, None) => FaultKind::Transient,
        };
        let delay = details().find_map(|detail| detail["retryDelay"].as_str()?.strip_suffix('s'));
        Self {
            kind,
            message: excerpt(message),
            retry_after: delay.and_then(|text| seconds(text, 1.0)),
            is_malformed: kind == FaultKind::Rejected
                && matches!(status, None | Some(400 | 413 | 422))
                && !is_setup_error(&message.to_lowercase())
                && !error["code"].as_str().is_some_and(is_setup_error),
        }
    }
}

fn is_setup_error(lowercase_text: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&SETUP_ERROR_PATTERNS.join("|")).expect("the patterns are valid")
    });
    PATTERN.is_match(lowercase_text)
}

fn by_status(status: u16) -> FaultKind {
    match status {
        401 => FaultKind::BadKey,
        402 => FaultKind::Quota,
        429 => FaultKind::Throttled,
        408 | 409 | 500.. => FaultKind::Transient,
        _ => FaultKind::Rejected,
    }
}

fn is_html(body: &str) -> bool {
    body.trim_start().starts_with('<')
}

fn html_notice() -> &'static str {
    "got a web page in place of the API's answer; check the provider's base URL and any proxy"
}

pub(crate) fn excerpt(text: &str) -> String {
    text.trim().chars().take(500).collect()
}

fn seconds(number: &str, scale: f64) -> Option<Duration> {
    Duration::try_from_secs_f64(number.trim().parse::<f64>().ok()? * scale).ok()
}

fn until(http_date: &str) -> Option<Duration> {
    let then = jiff::fmt::rfc2822::parse(http_date).ok()?.timestamp();
    jiff::Timestamp::now().duration_until(then).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::{FaultKind::*, *};

    #[test]
    fn the_body_says_more_than_the_status() {
        let cases = [
            (429, r#"{"error":{"type":"rate_limit_error","message":"wait"}}"#, Throttled),
            (429, r#"{"error":{"code":"insufficient_quota"}}"#, Quota),
            (
                429,
                r#"{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}"#,
                Quota,
            ),
            (429, r#"{"error":{"code":"1113","message":"Insufficient balance"}}"#, Quota),
            (
                429,
                r#"[{"error":{"details":[{"violations":[{"quotaId":"RequestsPerDay"}]}]}}]"#,
                Quota,
            ),
            (
                429,
                r#"{"error":{"details":[{"violations":[{"quotaId":"RequestsPerMinute"}]}]}}"#,
                Throttled,
            ),
            (400, r#"{"error":{"message":"Your credit balance is too low"}}"#, Quota),
            (402, "{}", Quota),
            (400, r#"{"error":{"message":"prompt is too long: 9 > 8"}}"#, ContextOverflow),
            (403, r#"{"error":{"message":"over the maximum context length"}}"#, ContextOverflow),
            (400, r#"{"error":{"code":"cyber_policy"}}"#, Blocked),
            (400, r#"{"error":{"details":[{"reason":"API_KEY_INVALID"}]}}"#, BadKey),
            (401, "no", BadKey),
            (413, "<html>Too large", Rejected),
            (404, r#"{"error":{"code":"model_not_found"}}"#, Rejected),
            (529, r#"{"error":{"type":"overloaded_error"}}"#, Transient),
            (502, "<html>rate_limit</html>", Transient),
        ];
        for (status, body, kind) in cases {
            assert_eq!(Fault::from_response(status, &HeaderMap::new(), body).kind, kind, "{body}");
        }
    }

    #[test]
    fn only_error_in_request_content_is_malformed() {
        for (status, body, expected) in [
            (400, r#"{"error":{"message":"budget_tokens must be below max_tokens"}}"#, true),
            (422, "roles must alternate", true),
            (413, "<html>Too large", true),
            (404, "roles must alternate", false),
            (400, r#"{"error":{"code":"model_not_found","message":"No."}}"#, false),
            (400, "acme/m2 is not a valid model ID", false),
            (400, "Incorrect API key provided", false),
            (400, "Budget has been exceeded! Current cost: 9", false),
            (400, "You have no credits remaining", false),
        ] {
            let fault = Fault::from_response(status, &HeaderMap::new(), body);
            let stored: Fault = serde_json::from_value(serde_json::json!(fault)).unwrap();
            assert_eq!([fault.is_malformed(), stored.is_malformed()], [expected; 2], "{body}");
        }
    }

    #[test]
    fn the_servers_delay_and_advice_are_obeyed() {
        let fault = |headers: &[(&'static str, &'static str)], body| {
            let pairs =
                headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            Fault::from_response(429, &pairs.collect(), body)
        };
        let millis = |fault: Fault| fault.retry_after.map(|delay| delay.as_millis());
        assert_eq!(
            millis(fault(&[("retry-after", "2"), ("retry-after-ms", "250")], "")),
            Some(250)
        );
        assert_eq!(millis(fault(&[("retry-after", "2")], "")), Some(2000));
        assert_eq!(millis(fault(&[("retry-after", "-1")], "")), None);
        assert!(millis(fault(&[("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT")], "")).is_some());
        assert_eq!(
            millis(fault(&[], r#"{"error":{"details":[{"retryDelay":"1.5s"}]}}"#)),
            Some(1500)
        );
        assert_eq!(fault(&[("x-should-retry", "false")], "").kind, Rejected);
    }
}
