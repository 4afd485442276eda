//! Functions on JSON text. A path is a key, an index, `$.key[0]` or a JSON pointer.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;

use super::scalar::{
    FunctionSet, Output,
    Parameter::{Integer, Text},
    Row,
};

/// Defines the JSON functions, including those behind `->` and `->>`.
pub fn define_functions(functions: &mut FunctionSet) {
    functions.define("json_valid", &[Text], |row| parse_document(row).is_ok());
    define_accessor(functions, "json_exists", |value| Some(value.is_some()));
    define_accessor(functions, "json_extract", |value| Some(value?.to_string()));
    define_accessor(functions, "json_extract_string", |value| match value? {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    });
    define_accessor(functions, "json_array_length", |value| {
        Some(value?.as_array().map_or(0, Vec::len) as i64)
    });
    define_accessor(functions, "json_keys", |value| {
        let keys = value?.as_object().into_iter().flat_map(|object| object.keys());
        Some(keys.cloned().map(Some).collect::<Vec<_>>())
    });
    define_accessor(functions, "json_type", |value| Some(get_type_name(value?).to_owned()));
}

/// Defines `name(document, path)`. `convert` gets the value at the path, if there is one.
fn define_accessor<T: Output + 'static>(
    functions: &mut FunctionSet,
    name: &'static str,
    convert: fn(Option<&Value>) -> Option<T>,
) {
    functions.define_fallible(name, &[Text, Text], move |row| {
        Ok(convert(follow_path(&parse_document(row)?, row.text(1))?))
    });
    functions.define_fallible(name, &[Text, Integer], move |row| {
        Ok(convert(get_element(&parse_document(row)?, row.integer(1))))
    });
}

fn parse_document(row: Row) -> Result<Value> {
    let text = row.text(0);
    serde_json::from_str(text).map_err(|error| {
        anyhow!(
            "malformed JSON {:?}: {error}\nhint: skip such rows with `case when json_valid(...) then ... end`",
            format!("{text:.60}")
        )
    })
}

/// A negative `index` counts from the end.
fn get_element(value: &Value, index: i64) -> Option<&Value> {
    let elements = value.as_array()?;
    let offset = if index < 0 { elements.len() as i64 + index } else { index };
    elements.get(usize::try_from(offset).ok()?)
}

fn follow_path<'a>(document: &'a Value, path: &str) -> Result<Option<&'a Value>> {
    let Some(mut rest) = path.strip_prefix('$') else {
        let is_pointer = path.is_empty() || path.starts_with('/');
        return Ok(if is_pointer { document.pointer(path) } else { document.get(path) });
    };
    let describe_error =
        || format!("unsupported JSON path `{path}`\nhint: write it as `$.key[0].key`");
    let mut value = Some(document);
    while !rest.is_empty() {
        let segment;
        if let Some(tail) = rest.strip_prefix('[') {
            (segment, rest) = tail.split_once(']').with_context(describe_error)?;
            let index =
                segment.trim_start_matches('#').parse().ok().with_context(describe_error)?;
            value = value.and_then(|array| get_element(array, index));
            continue;
        }
        if let Some(tail) = rest.strip_prefix(".\"") {
            (segment, rest) = tail.split_once('"').with_context(describe_error)?;
        } else {
            let tail = rest.strip_prefix('.').with_context(describe_error)?;
            (segment, rest) = tail.split_at(tail.find(['.', '[']).unwrap_or(tail.len()));
            ensure!(!segment.is_empty() && !segment.starts_with('*'), describe_error());
        }
        value = value.and_then(|object| object.get(segment));
    }
    Ok(value)
}

fn get_type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "NULL",
        Value::Bool(_) => "BOOLEAN",
        Value::Number(number) if number.is_u64() => "UBIGINT",
        Value::Number(number) if number.is_i64() => "BIGINT",
        Value::Number(_) => "DOUBLE",
        Value::String(_) => "VARCHAR",
        Value::Array(_) => "ARRAY",
        Value::Object(_) => "OBJECT",
    }
}
