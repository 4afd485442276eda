//! The results of Codex's tools.

use factory_records::{ToolCall, stated_exit_code};
use serde_json::Value;

/// A tool's result as plain text, with its status.
#[derive(Debug, PartialEq)]
pub(super) struct ToolOutput {
    pub text: String,
    pub exit_code: Option<i64>,
    /// `None` if only the exit code can tell.
    pub failed: Option<bool>,
}

impl ToolOutput {
    /// Decodes a result of Codex's. A script prints each command's result as a line of JSON, which
    /// is replaced with the command's output. The exit code is the first that is not 0, or else 0.
    pub fn from_codex_text(text: String) -> Self {
        let failed = text.starts_with("Script failed").then_some(true);
        if !text.starts_with("Script ") && !text.starts_with("{\"output\"") {
            return Self { exit_code: stated_exit_code(&text), failed, text };
        }
        let mut exit_codes = Vec::new();
        let mut decode_line = |line: &str| {
            let result: Value = serde_json::from_str(line).ok()?;
            let output = result["output"].as_str()?;
            let exit_code =
                result["exit_code"].as_i64().or(result["metadata"]["exit_code"].as_i64());
            exit_codes.extend(exit_code);
            match exit_code {
                Some(code) => Some(format!("Process exited with code {code}\n{output}")),
                None => result
                    .get("session_id")
                    .map(|id| format!("Process running with session ID {id}\n{output}")),
            }
        };
        let lines: Vec<String> = text
            .split('\n')
            .map(|line| decode_line(line).unwrap_or_else(|| line.to_owned()))
            .collect();
        let exit_code = exit_codes.iter().find(|code| **code != 0).or(exit_codes.first()).copied();
        Self {
            exit_code: exit_code.or_else(|| stated_exit_code(&text)),
            failed,
            text: lines.join("\n"),
        }
    }

    /// Sets the exit code of `call`, and whether it failed.
    pub fn set_status(&self, call: &mut ToolCall) {
        call.failed = self.failed.or(call.failed);
        call.set_exit_code(self.exit_code);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn script_output_is_plain_text_with_the_first_failing_exit_code() {
        let output = ToolOutput::from_codex_text(
            "Script completed\n{\"exit_code\":0,\"output\":\"a\"}\n{\"exit_code\":2,\"output\":\"b\\nc\"}\n{\"output\":1}".to_owned(),
        );
        let text = "Script completed\nProcess exited with code 0\na\nProcess exited with code 2\nb\nc\n{\"output\":1}";
        assert_eq!(output, ToolOutput { text: text.to_owned(), exit_code: Some(2), failed: None });
    }

    #[test]
    fn json_that_a_command_printed_is_not_decoded() {
        let text = "Process exited with code 0\n{\"exit_code\":2,\"output\":\"a\"}";
        let output = ToolOutput::from_codex_text(text.to_owned());
        assert_eq!(output, ToolOutput { text: text.to_owned(), exit_code: Some(0), failed: None });
    }
}
