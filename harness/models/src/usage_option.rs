//! Chat Completions reports a stream's usage only on request. The gateway adds that request for an agent.

use std::sync::OnceLock;

use bytes::{Bytes, BytesMut};
use serde_json::Value;

use crate::{Fault, Model, Protocol, Request, protocol::items_of};

const FIELD: &str = "stream_options";
const OPTION: &str = "include_usage";

/// Whether a model's server accepts `stream_options.include_usage`, once a response has shown it.
#[derive(Default)]
pub(crate) struct UsageOption(OnceLock<bool>);

impl UsageOption {
    /// Records whether the server accepts the option. The first result is kept.
    pub fn set_supported(&self, is_supported: bool) {
        self.0.get_or_init(|| is_supported);
    }

    /// Returns whether the added option may be why a request was refused with `fault`.
    pub fn may_explain(&self, fault: &Fault) -> bool {
        let is_named = [FIELD, OPTION].iter().any(|name| fault.message.contains(name));
        is_named || (self.0.get() != Some(&true) && fault.is_malformed())
    }
}

/// Returns `body` with the option set, or `None` if it is not needed or the server rejects it.
pub(crate) fn add_usage_option(model: &Model, request: &Request, body: &[u8]) -> Option<Bytes> {
    let is_rejected = model.usage_option.0.get() == Some(&false)
        || model.dialect.omitted_fields.iter().any(|field| field == FIELD);
    let is_chat_stream =
        model.dialect.protocol == Protocol::Chat && request.field("stream") == true;
    if is_chat_stream && !is_rejected { insert_option(request, body) } else { None }
}

/// Changes no byte of `body` outside `stream_options`. `request` is `body`, parsed.
fn insert_option(request: &Request, body: &[u8]) -> Option<Bytes> {
    let mut options = request.field(FIELD);
    if options[OPTION] == true || !(options.is_null() || options.is_object()) {
        return None;
    }
    options[OPTION] = true.into();
    let (start, replaced_length, text) = match request.raw(FIELD) {
        Some(raw) => {
            (raw.get().as_ptr().addr() - body.as_ptr().addr(), raw.get().len(), options.to_string())
        }
        None => (memchr::memrchr(b'}', body)?, 0, format!(r#","{FIELD}":{options}"#)),
    };
    Some([&body[..start], text.as_bytes(), &body[start + replaced_length..]].concat().into())
}

/// Removes the usage chunk from a stream. It has no `choices[0]`, which many clients read unchecked.
#[derive(Default)]
pub(crate) struct UsageChunkFilter {
    incomplete_line: BytesMut,
    was_line_removed: bool,
}

impl UsageChunkFilter {
    /// Returns the lines that `piece` completes, without a usage chunk and the blank line after it.
    pub fn filter_piece(&mut self, piece: &[u8]) -> Bytes {
        let mut output = BytesMut::new();
        for part in piece.split_inclusive(|byte| *byte == b'\n') {
            self.incomplete_line.extend_from_slice(part);
            if part.ends_with(b"\n") {
                let line = self.incomplete_line.split();
                let is_removed_separator = self.was_line_removed && line.trim_ascii().is_empty();
                self.was_line_removed = is_usage_chunk(&line);
                if !self.was_line_removed && !is_removed_separator {
                    output.extend_from_slice(&line);
                }
            }
        }
        output.freeze()
    }

    /// Returns the stream's last line if it had no line break.
    pub fn flush_line(&mut self) -> Bytes {
        let line = self.incomplete_line.split().freeze();
        if is_usage_chunk(&line) { Bytes::new() } else { line }
    }
}

fn is_usage_chunk(line: &[u8]) -> bool {
    let Some(data) = line.strip_prefix(b"data:") else { return false };
    let chunk: Value = serde_json::from_slice(data).unwrap_or_default();
    chunk["usage"].is_object()
        && chunk["error"].is_null()
        && items_of(&chunk["choices"]).next().is_none()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn insert_option_changes_only_stream_options() {
        let cases = [
            (
                "{ \"n\": 1.0e0 }\n",
                Some("{ \"n\": 1.0e0 ,\"stream_options\":{\"include_usage\":true}}\n"),
            ),
            (
                r#"{"stream_options": null, "n": 1.0e0}"#,
                Some(r#"{"stream_options": {"include_usage":true}, "n": 1.0e0}"#),
            ),
            (
                r#"{"stream_options":{"a":1,"include_usage":false}}"#,
                Some(r#"{"stream_options":{"a":1,"include_usage":true}}"#),
            ),
            (r#"{"stream_options":{"include_usage":true}}"#, None),
            (r#"{"stream_options":"invalid"}"#, None),
        ];
        for (body, expected) in cases {
            let request = Request::parse(Protocol::Chat, body.as_bytes()).unwrap();
            assert_eq!(
                insert_option(&request, body.as_bytes()),
                expected.map(Bytes::from),
                "{body}"
            );
        }
    }

    #[test]
    fn filter_removes_only_the_usage_chunk_for_every_piece_size() {
        for newline in ["\n", "\r\n"] {
            let format_event = |line: &str| format!("{line}{newline}{newline}");
            let before = [
                ": keep-alive",
                r#"data: {"choices":[],"prompt_filter_results":[]}"#,
                r#"data: {"choices":[{"delta":{"content":"é"}}],"usage":{"prompt_tokens":1}}"#,
            ]
            .map(format_event)
            .concat();
            let usage = format_event(r#"data:{"choices":[],"usage":{"prompt_tokens":1}}"#);
            let stream = format!("{before}{usage}data: [DONE]");
            for piece_size in 1..=stream.len() {
                let mut filter = UsageChunkFilter::default();
                let pieces = stream.as_bytes().chunks(piece_size);
                let mut output: Vec<Bytes> =
                    pieces.map(|piece| filter.filter_piece(piece)).collect();
                output.push(filter.flush_line());
                assert_eq!(output.concat(), format!("{before}data: [DONE]").as_bytes());
            }
        }
    }
}
