//! Finds token counts, costs and timestamps that are present but cannot be read.

use std::fmt;

use serde_json::Value;

use crate::{
    masking::{MASK, MASKING_HINT},
    values::{count, instant, parse_boolean, parse_number},
};

/// The objects that are searched. Others hold settings, or text from a model or a tool.
const CONTAINER_KEYS: &[&str] = &[
    "agent_execution",
    "agent_result",
    "agent_setup",
    "attachment",
    "cache_creation",
    "came",
    "data",
    "environment_setup",
    "extra",
    "info",
    "input_tokens_details",
    "iterations",
    "last_token_usage",
    "message",
    "messages",
    "model_stats",
    "payload",
    "prompt_tokens_details",
    "response",
    "server_tool_use",
    "step_results",
    "token_usage",
    "total_token_usage",
    "usage",
    "verifier",
];
/// Containers that must be objects unless they are null.
const USAGE_KEYS: [&str; 4] = ["agent_result", "usage", "last_token_usage", "total_token_usage"];
const COST_KEYS: [&str; 6] =
    ["cost", "cost_usd", "costUSD", "instance_cost", "total_cost_usd", "totalCostUSD"];

/// A value that is imported as unknown.
pub(crate) struct InvalidValue {
    /// The keys that lead to it, separated by dots.
    field: String,
    value: String,
    expected: &'static str,
    pub is_timestamp: bool,
}

impl fmt::Display for InvalidValue {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { field, value, expected, .. } = self;
        write!(formatter, "`{field}` is {value:.80}, not {expected}, and was imported as unknown")?;
        if value.contains(MASK) {
            write!(formatter, " ({MASKING_HINT})")?;
        }
        Ok(())
    }
}

/// Returns the invalid values among the fields of `record` and of its `CONTAINER_KEYS`.
pub(crate) fn find_invalid_values(record: &Value) -> Vec<InvalidValue> {
    let mut errors = Vec::new();
    for (key, value) in record.as_object().into_iter().flatten() {
        errors.extend(validate_field(key, value));
        let mut search = |index: &dyn fmt::Display, child: &Value| {
            errors.extend(find_invalid_values(child).into_iter().map(|error| InvalidValue {
                field: format!("{key}{index}.{}", error.field),
                ..error
            }));
        };
        match value {
            Value::Object(models) if key == "modelUsage" => {
                models.iter().for_each(|(model, usage)| search(&format_args!(".{model}"), usage));
            }
            _ if !CONTAINER_KEYS.contains(&key.as_str()) => {}
            Value::Array(elements) => {
                for (index, element) in elements.iter().enumerate() {
                    search(&format_args!(".{index}"), element);
                }
            }
            _ => search(&"", value),
        }
    }
    errors
}

fn validate_field(key: &str, value: &Value) -> Option<InvalidValue> {
    if value.is_null() {
        return None;
    }
    let is_timestamp = key == "timestamp"
        || ["started_at", "finished_at", "ended_at"].iter().any(|end| key.ends_with(end));
    let is_count = ["_tokens", "Tokens", "_requests"].iter().any(|end| key.ends_with(end));
    let (is_valid, expected) = if is_timestamp {
        (instant(value).is_some(), "an ISO 8601 timestamp")
    } else if USAGE_KEYS.contains(&key) {
        (value.is_object(), "an object")
    } else if key == "is_resolved" {
        (parse_boolean(value).is_some(), "true or false")
    } else if value.is_object() {
        return None;
    } else if is_count {
        (count(value).is_some(), "a whole number from 0 to 10^12")
    } else if COST_KEYS.contains(&key) {
        (parse_number(value).is_some_and(|usd| usd >= 0.0), "a number of dollars, 0 or more")
    } else {
        return None;
    };
    let create_error =
        || InvalidValue { field: key.to_owned(), value: value.to_string(), expected, is_timestamp };
    (!is_valid).then(create_error)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_unreadable_usage_and_timestamps_are_reported() {
        let record = json!({
            "started_at": "yesterday",
            "config": {"max_tokens": "unlimited"},
            "agent_result": {"n_input_tokens": " 1000", "n_cache_tokens": null, "cost_usd": "0,25"},
            "step_results": [{"agent_result": {"n_input_tokens": "1.000", "n_output_tokens": -1}}],
        });
        let errors = find_invalid_values(&record);
        let fields: Vec<&str> = errors.iter().map(|error| error.field.as_str()).collect();
        let expected = [
            "started_at",
            "agent_result.cost_usd",
            "step_results.0.agent_result.n_input_tokens",
            "step_results.0.agent_result.n_output_tokens",
        ];
        assert_eq!(fields, expected);
    }
}
