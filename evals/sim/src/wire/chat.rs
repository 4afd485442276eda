use serde_json::{Value, json};

use super::{Answer, Piece, THOUGHT, events, halves, list, text};
use crate::mind::{Heard, Turn};

pub(super) fn hear(request: &Value) -> Result<Heard, &'static str> {
    let tools = list(&request["tools"]).map(|tool| text(&tool["function"]["name"])).collect();
    let mut heard = Heard { tools, ..Heard::default() };
    // As with real servers, only some are.
    let is_strict = text(&request["model"]).starts_with("ember");
    for message in list(&request["messages"]) {
        let content = text(&message["content"]);
        match message["role"].as_str() {
            Some("system" | "developer") => heard.system += &content,
            Some("tool") => heard.turns.push(Turn::Result(content)),
            Some("assistant") if is_strict && message["reasoning_content"] != THOUGHT => {
                return Err("reasoning_content must be passed back");
            }
            Some("assistant") => {
                let calls = list(&message["tool_calls"])
                    .map(|call| text(&call["function"]["arguments"]).parse().unwrap_or_default());
                heard.turns.push(Turn::Own { text: content, calls: calls.collect() });
            }
            _ => heard.turns.push(Turn::User(content)),
        }
    }
    Ok(heard)
}

pub(super) fn stream(answer: &Answer) -> Vec<Piece> {
    let chunk = |choices: Value| json!({"id": answer.id, "object": "chat.completion.chunk", "created": 0, "model": answer.model, "choices": choices});
    let delta = |delta: Value| {
        Piece::of(chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}])))
    };
    let mut pieces = vec![delta(json!({"role": "assistant"}))];
    pieces.extend(halves(THOUGHT).iter().map(|half| delta(json!({"reasoning_content": half}))));
    pieces.extend(halves(&answer.text).iter().map(|half| delta(json!({"content": half}))));
    for (index, arguments) in answer.calls.iter().enumerate() {
        let function = json!({"name": answer.tool, "arguments": ""});
        let call = json!({"index": index, "id": format!("call_{}_{index}", answer.id), "type": "function", "function": function});
        pieces.push(delta(json!({"tool_calls": [call]})));
        let piece = |half| {
            delta(json!({"tool_calls": [{"index": index, "function": {"arguments": half}}]}))
        };
        pieces.extend(halves(&arguments.to_string()).into_iter().map(piece));
    }
    let finish_reason = if answer.calls.is_empty() { "stop" } else { "tool_calls" };
    pieces
        .push(Piece::of(chunk(json!([{"index": 0, "delta": {}, "finish_reason": finish_reason}]))));
    let (usage, mut last) = (answer.usage, chunk(json!([])));
    last["usage"] = json!({
        "prompt_tokens": usage.input(),
        "completion_tokens": usage.output,
        "total_tokens": usage.total(),
        "prompt_tokens_details": {"cached_tokens": usage.cache_read},
    });
    pieces.extend([
        Piece::revealing(last, usage),
        Piece { text: "data: [DONE]\n\n".to_owned(), reveals: None },
    ]);
    pieces
}

pub(super) fn whole(answer: &Answer) -> Value {
    let call = |(index, arguments): (usize, &Value)| json!({"id": format!("call_{}_{index}", answer.id), "type": "function", "function": {"name": answer.tool, "arguments": arguments.to_string()}});
    let calls = (!answer.calls.is_empty())
        .then(|| answer.calls.iter().enumerate().map(call).collect::<Value>());
    let mut chunks = events(stream(answer));
    let [mut whole, mut end] = [chunks.pop(), chunks.pop()].map(Option::unwrap_or_default);
    let message = json!({"role": "assistant", "content": answer.text, "reasoning_content": THOUGHT, "tool_calls": calls});
    whole["choices"] = json!([{"index": 0, "message": message, "finish_reason": end["choices"][0]["finish_reason"].take()}]);
    whole["object"] = "chat.completion".into();
    whole
}
