//! What a response shows of its usage when the usage is incomplete or missing, on any protocol.

use serde_json::Value;

use super::{
    Protocol, ReplyReader,
    json::{count, text_of},
};
use crate::{Fault, Metered, Reply};

/// The fields of a stream's events that hold generated text.
const OUTPUT_FIELDS: [&str; 9] = [
    "arguments",
    "content",
    "delta",
    "partial_json",
    "reasoning",
    "reasoning_content",
    "refusal",
    "text",
    "thinking",
];

/// Lower bounds on a response's usage, from the events so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct StreamCounts {
    /// The largest counts in any usage object, even an incomplete one.
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The size of the generated text.
    pub output_bytes: u64,
}

impl StreamCounts {
    fn add_event(&mut self, event: &Value) {
        let usages = [
            &event["usage"],
            &event["choices"][0]["usage"],
            &event["message"]["usage"],
            &event["response"]["usage"],
            &event["usageMetadata"],
        ];
        for usage in usages.into_iter().filter(|usage| usage.is_object()) {
            self.add_usage(usage);
        }
        // Responses repeats the text of its deltas in these events.
        let is_repeat = text_of(&event["type"]).ends_with(".done") || event["response"].is_object();
        if !is_repeat {
            self.output_bytes += measure_output("", event) as u64;
        }
    }

    fn add_usage(&mut self, usage: &Value) {
        let sum_fields = |names: &[&str]| names.iter().map(|name| count(&usage[name])).sum::<u64>();
        let output = count(&usage["completion_tokens"]).max(sum_fields(&[
            "output_tokens",
            "candidatesTokenCount",
            "thoughtsTokenCount",
        ]));
        let input = count(&usage["prompt_tokens"]).max(sum_fields(&[
            "input_tokens",
            "cache_read_input_tokens",
            "cache_creation_input_tokens",
            "promptTokenCount",
        ]));
        // What only the total includes is output if the input is known, and otherwise input.
        let remainder =
            sum_fields(&["total_tokens", "totalTokenCount"]).saturating_sub(input + output);
        let input_remainder = if input == 0 { remainder } else { 0 };
        self.input_tokens = self.input_tokens.max(input + input_remainder);
        self.output_tokens = self.output_tokens.max(output + remainder - input_remainder);
    }
}

/// Returns the bytes of generated text in `value`, which is the value of the field `name`.
fn measure_output(name: &str, value: &Value) -> usize {
    match value {
        Value::String(text) if OUTPUT_FIELDS.contains(&name) => text.len(),
        Value::Object(_) if name == "functionCall" => value.to_string().len(),
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| measure_output(name, value)).sum()
        }
        Value::Array(items) => items.iter().map(|item| measure_output(name, item)).sum(),
        _ => 0,
    }
}

/// A protocol's reader that also keeps `StreamCounts`.
pub(crate) struct CountingReader {
    inner: Box<dyn ReplyReader>,
    pub counts: StreamCounts,
    /// Whether the provider sent an error event.
    pub has_error_event: bool,
}

impl CountingReader {
    /// Creates a reader for one response.
    pub fn new(protocol: Protocol) -> Box<Self> {
        let counts = StreamCounts::default();
        Box::new(Self { inner: protocol.reader(), counts, has_error_event: false })
    }
}

impl ReplyReader for CountingReader {
    fn event(&mut self, event: Value) -> Result<(), Fault> {
        self.counts.add_event(&event);
        self.inner.event(event).inspect_err(|_| self.has_error_event = true)
    }

    fn metered(&self) -> Option<Metered> {
        self.inner.metered()
    }

    fn finish(self: Box<Self>) -> Result<Reply, Fault> {
        self.inner.finish()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn events_of_every_protocol_give_their_counts() {
        let cases = [
            (json!({"choices": [{"delta": {"role": "assistant", "content": "four"}}]}), [0, 0, 4]),
            (json!({"usage": {"prompt_tokens": 9}}), [9, 0, 0]),
            (json!({"usage": {"total_tokens": 9, "completion_tokens": 2}}), [7, 2, 0]),
            (json!({"usage": {"total_tokens": 9, "prompt_tokens": 2}}), [2, 7, 0]),
            (json!({"type": "content_block_delta", "delta": {"partial_json": "{}"}}), [0, 0, 2]),
            (
                json!({"message": {"usage": {"input_tokens": 1, "cache_read_input_tokens": 8}}}),
                [9, 0, 0],
            ),
            (json!({"type": "response.output_text.delta", "delta": "four"}), [0, 0, 4]),
            (json!({"type": "response.output_text.done", "text": "four"}), [0, 0, 0]),
            (json!({"candidates": [{"content": {"parts": [{"text": "four"}]}}]}), [0, 0, 4]),
            (json!({"usageMetadata": {"thoughtsTokenCount": 5}}), [0, 5, 0]),
        ];
        for (event, [input_tokens, output_tokens, output_bytes]) in cases {
            let mut counts = StreamCounts::default();
            counts.add_event(&event);
            assert_eq!(
                counts,
                StreamCounts { input_tokens, output_tokens, output_bytes },
                "{event}"
            );
        }
    }
}
