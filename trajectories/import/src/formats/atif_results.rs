//! The status of a tool call in ATIF, which has no field for it.

use std::sync::LazyLock;

use factory_records::stated_exit_code;
use regex::{Captures, Regex};
use serde_json::Value;

use super::codex_output::ToolOutput;
use crate::values::text;

/// Decodes the `content` of a tool result that Harbor converted from `agent`'s log. `metadata`
/// holds the free-form objects that may have the call's error flag or exit code, most specific first.
pub(super) fn decode_result(
    agent: Option<&str>,
    content: String,
    metadata: &[&Value],
) -> ToolOutput {
    let content = parse_python_parts(&content).map_or(content, |parts| text(&parts));
    let output = if agent == Some("codex") {
        ToolOutput::from_codex_text(content)
    } else {
        ToolOutput { exit_code: stated_exit_code(&content), failed: None, text: content }
    };
    let list_values = |pointers: &'static [&'static str]| {
        metadata.iter().flat_map(move |object| {
            pointers.iter().filter_map(move |pointer| object.pointer(pointer))
        })
    };
    let mut flags =
        list_values(&["/tool_result_is_error", "/is_error", "/tool_result_metadata/is_error"]);
    let mut exit_codes = list_values(&[
        "/exit_code",
        "/returncode",
        "/metadata/exit_code",
        "/tool_metadata/exit_code",
        "/tool_result_metadata/tool_use_result/exitCode",
    ]);
    ToolOutput {
        failed: flags.find_map(Value::as_bool).or(output.failed),
        exit_code: exit_codes.find_map(Value::as_i64).or(output.exit_code),
        text: output.text,
    }
}

/// Parses a list of content parts that was written with Python's `str`.
fn parse_python_parts(content: &str) -> Option<Value> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|None|True|False"#).expect("it is valid")
    });
    if !content.starts_with("[{'type': 'input_") {
        return None;
    }
    let json = TOKEN.replace_all(content, |token: &Captures| match &token[0] {
        "None" => "null".to_owned(),
        "True" | "False" => token[0].to_lowercase(),
        literal => Value::from(unescape_python(&literal[1..literal.len() - 1])).to_string(),
    });
    serde_json::from_str(&json).ok()
}

/// Decodes the escapes that Python's `repr` writes in a string.
fn unescape_python(literal: &str) -> String {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8}|.)").expect("it is valid")
    });
    let decode = |escape: &Captures| match &escape[1] {
        "n" => "\n".to_owned(),
        "r" => "\r".to_owned(),
        "t" => "\t".to_owned(),
        other => match other.get(1..).and_then(|digits| u32::from_str_radix(digits, 16).ok()) {
            Some(code) => char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER).to_string(),
            None => other.to_owned(),
        },
    };
    ESCAPE.replace_all(literal, decode).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn python_list_of_parts_becomes_text() {
        let content = r#"[{'type': 'input_text', 'text': "it's\x1b é\\n\n"}, {'type': 'input_text', 'text': 'None \'a\' "b"', 'detail': None}]"#;
        let output = decode_result(Some("codex"), content.to_owned(), &[]);
        assert_eq!(output.text, "it's\u{1b} é\\n\n\nNone 'a' \"b\"");
    }

    #[test]
    fn truncated_python_list_is_kept_as_it_is() {
        let content = "[{'type': 'input_text', 'text': 'a";
        assert_eq!(decode_result(Some("codex"), content.to_owned(), &[]).text, content);
    }
}
