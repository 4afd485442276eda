//! Text functions that DataFusion lacks or defines differently. Positions count characters from 1.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use datafusion::arrow::{
    array::{ArrayRef, AsArray, Int64Array},
    datatypes::DataType,
};

use super::scalar::{
    CallTypes, FunctionSet,
    Parameter::{Integer, Text},
};

/// Defines the text functions, and `like_pattern`, which prepares the pattern of a `LIKE`.
pub fn define_functions(functions: &mut FunctionSet) {
    functions.define("length", &[Text], |row| row.text(0).chars().count() as i64);
    functions.define_columnar("length", resolve_list_length, |arguments, _| {
        let lists = arguments[0].as_list::<i32>().iter();
        let lengths: Int64Array = lists.map(|list| Some(list?.len() as i64)).collect();
        Ok(Arc::new(lengths) as ArrayRef)
    });
    functions.define("strlen", &[Text], |row| row.text(0).len() as i64);
    functions.define("lower", &[Text], |row| to_lowercase(row.text(0)));
    functions.define("upper", &[Text], |row| to_uppercase(row.text(0)));
    functions.define("substr", &[Text, Integer, Integer], |row| {
        get_substring(row.text(0), row.integer(1), row.integer(2))
    });
    functions.define("replace", &[Text, Text, Text], |row| match row.text(1) {
        "" => row.text(0).to_owned(),
        pattern => row.text(0).replace(pattern, row.text(2)),
    });
    functions.define("string_split", &[Text, Text], |row| {
        let parts = split_text(row.text(0), row.text(1));
        parts.into_iter().map(|part| Some(part.to_owned())).collect::<Vec<_>>()
    });
    functions.define("split_part", &[Text, Text, Integer], |row| {
        let parts = split_text(row.text(0), row.text(1));
        let position = row.integer(2);
        let index = if position < 0 { parts.len() as i64 + position } else { position - 1 };
        let part = usize::try_from(index).ok().and_then(|index| parts.get(index));
        part.copied().unwrap_or_default().to_owned()
    });
    functions.define_fallible("like_pattern", &[Text, Text], |row| {
        translate_like_pattern(row.text(0), row.text(1)).map(Some)
    });
}

fn resolve_list_length(types: &[DataType]) -> Option<CallTypes> {
    matches!(types, [DataType::List(_)])
        .then(|| CallTypes { arguments: types.to_vec(), result: DataType::Int64 })
}

/// Maps each character to one character, whatever its neighbors.
fn to_lowercase(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    text.chars().filter_map(|character| character.to_lowercase().next()).collect()
}

/// Maps each character to one character, whatever its neighbors.
fn to_uppercase(text: &str) -> String {
    let convert = |character: char| {
        let mut uppercase = character.to_uppercase();
        match character {
            'ß' => Some('ẞ'),
            _ if uppercase.len() == 1 => uppercase.next(),
            _ => Some(character),
        }
    };
    text.chars().filter_map(convert).collect()
}

/// A negative `start` counts from the end. A negative `length` takes the characters before `start`.
fn get_substring(text: &str, start: i64, length: i64) -> String {
    let anchor = if start < 0 { text.chars().count() as i64 + start } else { start - 1 };
    let other_end = anchor.saturating_add(length);
    let first = anchor.min(other_end).max(0) as usize;
    let end = anchor.max(other_end).max(0) as usize;
    text.chars().take(end).skip(first).collect()
}

/// An empty `separator` splits between characters.
fn split_text<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    match separator {
        "" if text.is_empty() => vec![text],
        "" => text.split_inclusive(|_| true).collect(),
        _ => text.split(separator).collect(),
    }
}

/// Rewrites `pattern`, whose escape character is `escape` or none, for Arrow, which always uses `\`.
fn translate_like_pattern(pattern: &str, escape: &str) -> Result<String> {
    ensure!(escape.chars().count() <= 1, "ESCAPE `{escape}` is longer than one character");
    let mut translated = String::new();
    let mut characters = pattern.chars();
    while let Some(mut character) = characters.next() {
        let is_escaped = escape.contains(character);
        if is_escaped {
            character =
                characters.next().context("a LIKE pattern ends with its escape character")?;
        }
        if character == '\\' || (is_escaped && matches!(character, '%' | '_')) {
            translated.push('\\');
        }
        translated.push(character);
    }
    Ok(translated)
}
