//! Reading JSON from servers that each bend their protocol a little.

use serde_json::{Map, Value, json};

pub(super) fn text_of(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Keeps the last text that was not empty.
pub(super) fn note(latest: &mut Option<String>, value: &Value) {
    if !text_of(value).is_empty() {
        *latest = Some(text_of(value).to_owned());
    }
}

/// Bounded, so that sums of a server's nonsense cannot overflow.
pub(super) fn tokens(value: &Value) -> Option<u64> {
    value.as_f64().filter(|count| (0.0..1e12).contains(count)).map(|count| count as u64)
}

pub(super) fn count(value: &Value) -> u64 {
    tokens(value).unwrap_or(0)
}

pub(crate) fn items_of(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

pub(super) fn non_empty(items: Vec<Value>) -> Option<Vec<Value>> {
    (!items.is_empty()).then_some(items)
}

pub(super) fn without_nulls(mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    object
}

/// Adds streamed text to a field.
pub(super) fn append(target: &mut Value, text: &str) {
    match target {
        Value::String(so_far) => so_far.push_str(text),
        _ => *target = text.into(),
    }
}

/// Arguments as an object. Servers reject a history whose arguments are anything else.
pub(super) fn arguments_object(arguments: &str) -> Value {
    match serde_json::from_str::<Map<String, Value>>(arguments) {
        Ok(object) => object.into(),
        Err(_) if arguments.trim().is_empty() => json!({}),
        Err(_) => json!({"invalid_json": arguments}),
    }
}

/// Takes the arguments as written, and leaves text that is safe to send back.
pub(super) fn take_arguments(field: &mut Value) -> String {
    let written = text_of(field).to_owned();
    if serde_json::from_str::<Map<String, Value>>(&written).is_err() {
        *field = arguments_object(&written).to_string().into();
    }
    written
}
