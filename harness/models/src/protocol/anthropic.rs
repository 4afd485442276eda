//! Anthropic Messages.

use std::collections::BTreeMap;

use factory_records::Usage;
use serde_json::{Map, Value, json};

use super::{
    Dialect, Layout, ReplyReader, Wire, blocked, cut_short, ended_with,
    json::{append, arguments_object, count, items_of, non_empty, note, text_of, tokens},
    writer::with_breakpoint,
};
use crate::{Call, Fault, FaultKind, Message, Metered, Part, PriceModifiers, Reply, Stop, Tool};

/// The protocol needs a limit, even for a model whose own is unknown.
const FALLBACK_MAX_TOKENS: u64 = 16_384;
const SMALLEST_BUDGET: u64 = 1024;

pub(super) struct Anthropic;

impl Wire for Anthropic {
    fn layout(&self) -> Layout {
        Layout {
            path: "messages",
            version: Some("v1"),
            key_header: "x-api-key",
            headers: &[("anthropic-version", "2023-06-01")],
            list_field: "messages",
        }
    }

    fn head(&self, dialect: &Dialect, system: &str, tools: &[Tool]) -> (Value, Vec<Value>) {
        let mut max_tokens =
            dialect.output_tokens().or(dialect.output_limit).unwrap_or(FALLBACK_MAX_TOKENS);
        let (thinking, output_config) = match dialect.effort.as_deref() {
            None => (Value::Null, Value::Null),
            Some("none") => (json!({"type": "disabled"}), Value::Null),
            Some(effort) if dialect.thinking_budget => {
                // The budget must be below the limit, and leave room for the answer.
                max_tokens = max_tokens.max(2 * SMALLEST_BUDGET);
                let budget = Dialect::budget(effort).clamp(SMALLEST_BUDGET, max_tokens / 2);
                (json!({"type": "enabled", "budget_tokens": budget}), Value::Null)
            }
            Some(effort) => (json!({"type": "adaptive"}), json!({"effort": effort})),
        };
        let is_thinking = dialect.effort.as_deref().is_some_and(|effort| effort != "none");
        let system = match system {
            "" => Value::Null,
            // This breakpoint covers the tools too, and is shared by every trial of a harness.
            _ if dialect.cache_breakpoints => {
                with_breakpoint(json!({"content": system}))["content"].take()
            }
            _ => system.into(),
        };
        let tools = tools.iter().map(|tool| tool.declared("input_schema"));
        let head = json!({
            "model": dialect.model,
            "stream": true,
            "max_tokens": max_tokens,
            "temperature": dialect.sent_temperature().filter(|_| !is_thinking),
            "thinking": thinking,
            "output_config": output_config,
            "tools": non_empty(tools.collect()),
            "system": system,
        });
        (head, Vec::new())
    }

    fn items(&self, message: &Message) -> Vec<Value> {
        let (role, blocks): (_, Vec<Value>) = match message {
            Message::User(parts) => ("user", parts.iter().map(part).collect()),
            Message::Assistant(reply) => ("assistant", reply.native.clone()),
            Message::ToolResults(results) => {
                let blocks = results.iter().map(|result| {
                    json!({"type": "tool_result", "tool_use_id": result.call.id, "content": result.text, "is_error": result.is_error})
                });
                ("user", blocks.collect())
            }
        };
        non_empty(blocks)
            .map(|blocks| json!({"role": role, "content": blocks}))
            .into_iter()
            .collect()
    }

    fn reader(&self) -> Box<dyn ReplyReader> {
        Box::<Reader>::default()
    }

    fn events_of(&self, whole: Value) -> Vec<Value> {
        let blocks = items_of(&whole["content"]).enumerate();
        let blocks = blocks.map(|(index, block)| json!({"type": "content_block_start", "index": index, "content_block": block}));
        let ends = [
            json!({"type": "message_start", "message": whole}),
            json!({"type": "message_delta", "delta": whole}),
            json!({"error": whole["error"]}),
        ];
        blocks.chain(ends).collect()
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Image { media_type, base64 } => {
            json!({"type": "image", "source": {"type": "base64", "media_type": media_type, "data": base64}})
        }
    }
}

#[derive(Default)]
struct Reader {
    /// By index, with the JSON that has streamed in for a tool call.
    blocks: BTreeMap<u64, (Value, String)>,
    usage: Map<String, Value>,
    served_model: Option<String>,
    stop_reason: Option<String>,
    refusal_category: Option<String>,
}

impl Reader {
    /// The counts are running totals: those present replace the earlier ones.
    fn update_usage(&mut self, usage: &Value) {
        let present = usage.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        self.usage.extend(present.map(|(name, value)| (name.clone(), value.clone())));
    }

    fn block_delta(&mut self, index: u64, delta: &Value) {
        let kind = text_of(&delta["type"]);
        let field = kind.strip_suffix("_delta").unwrap_or(kind);
        // Some imitators send a text's deltas without opening its block.
        let opened_as = if field == "signature" { "thinking" } else { field };
        let (block, input) =
            self.blocks.entry(index).or_insert_with(|| (json!({"type": opened_as}), String::new()));
        match field {
            "text" | "thinking" | "signature" => append(&mut block[field], text_of(&delta[field])),
            "input_json" => input.push_str(text_of(&delta["partial_json"])),
            _ => {}
        }
    }
}

impl ReplyReader for Reader {
    fn event(&mut self, event: Value) -> Result<(), Fault> {
        let index = count(&event["index"]);
        match text_of(&event["type"]) {
            "message_start" => {
                note(&mut self.served_model, &event["message"]["model"]);
                self.update_usage(&event["message"]["usage"]);
            }
            "content_block_start" if event["content_block"].is_object() => {
                self.blocks.insert(index, (event["content_block"].clone(), String::new()));
            }
            "content_block_delta" => self.block_delta(index, &event["delta"]),
            "message_delta" => {
                note(&mut self.stop_reason, &event["delta"]["stop_reason"]);
                note(&mut self.refusal_category, &event["delta"]["stop_details"]["category"]);
                self.update_usage(&event["usage"]);
            }
            _ if !event["error"].is_null() => return Err(Fault::from_event(&event)),
            _ => {}
        }
        Ok(())
    }

    fn metered(&self) -> Option<Metered> {
        let field = |name: &str| self.usage.get(name).unwrap_or(&Value::Null);
        let usage = Usage {
            fresh_input: tokens(field("input_tokens"))?,
            cache_read: count(field("cache_read_input_tokens")),
            cache_write: count(field("cache_creation_input_tokens")),
            output: tokens(field("output_tokens"))?,
        };
        let cache_write_1h =
            count(&field("cache_creation")["ephemeral_1h_input_tokens"]).min(usage.cache_write);
        let modifiers = PriceModifiers::from_anthropic_usage(&self.usage.clone().into());
        Metered::reported(usage).map(|metered| Metered { cache_write_1h, modifiers, ..metered })
    }

    fn finish(self: Box<Self>) -> Result<Reply, Fault> {
        let stop = match self.stop_reason.as_deref().ok_or_else(cut_short)? {
            "refusal" => {
                return Err(blocked(self.refusal_category.as_deref().unwrap_or("refusal")));
            }
            reason @ "model_context_window_exceeded" => {
                return Err(ended_with(FaultKind::ContextOverflow, reason));
            }
            "max_tokens" | "pause_turn" => Stop::Length,
            "schema_enforcement_failed" => Stop::MalformedCall,
            _ => Stop::Finished,
        };
        let mut reply = Reply {
            stop,
            metered: self.metered(),
            served_model: self.served_model,
            ..Reply::default()
        };
        for (mut block, input) in self.blocks.into_values() {
            match text_of(&block["type"]) {
                // The API refuses to take back a blank text, or thinking cut off before its signature.
                "text" if text_of(&block["text"]).trim().is_empty() => continue,
                "text" => reply.text += text_of(&block["text"]),
                "thinking" => {
                    reply.reasoning += text_of(&block["thinking"]);
                    if stop == Stop::Length && text_of(&block["signature"]).is_empty() {
                        continue;
                    }
                }
                "tool_use" => {
                    let arguments = if input.is_empty() && block["input"].is_object() {
                        block["input"].to_string()
                    } else {
                        input
                    };
                    block["input"] = arguments_object(&arguments);
                    let (id, name) =
                        (text_of(&block["id"]).to_owned(), text_of(&block["name"]).to_owned());
                    reply.calls.push(Call { id, name, arguments, free_form: false });
                }
                _ => {}
            }
            reply.native.push(block);
        }
        Ok(reply)
    }
}
