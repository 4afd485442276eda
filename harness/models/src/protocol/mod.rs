//! The wire formats. Nothing here does I/O: the same conversation gives the same bytes.

mod anthropic;
mod chat;
mod counts;
mod dialect;
mod gemini;
mod json;
pub(crate) mod request;
mod responses;
mod writer;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use strum::Display;

pub(crate) use counts::{CountingReader, StreamCounts};
pub use dialect::Dialect;
pub(crate) use json::items_of;
pub use request::{Heard, Request};
pub use writer::{Mark, RequestWriter};

use crate::{Fault, FaultKind, Message, Metered, Reply, Tool, fault::excerpt};

#[derive(
    Clone, Copy, Debug, Default, Deserialize, JsonSchema, Display, Eq, PartialEq, Serialize,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Protocol {
    Anthropic,
    Responses,
    #[default]
    Chat,
    Gemini,
}

impl Protocol {
    pub(crate) fn wire(self) -> &'static dyn Wire {
        match self {
            Self::Anthropic => &anthropic::Anthropic,
            Self::Responses => &responses::Responses,
            Self::Chat => &chat::Chat,
            Self::Gemini => &gemini::Gemini,
        }
    }

    pub fn reader(self) -> Box<dyn ReplyReader> {
        self.wire().reader()
    }
}

/// Where a protocol's requests go, and how they are laid out.
pub(crate) struct Layout {
    /// After the base URL. `{model}` stands for the model's name.
    pub path: &'static str,
    /// Goes before the path, unless the base URL already names a version.
    pub version: Option<&'static str>,
    pub key_header: &'static str,
    pub headers: &'static [(&'static str, &'static str)],
    /// The field that holds the conversation.
    pub list_field: &'static str,
}

pub(crate) trait Wire {
    fn layout(&self) -> Layout;
    /// Every other field, and any items that come before the conversation. Nulls are left out.
    fn head(&self, dialect: &Dialect, system: &str, tools: &[Tool]) -> (Value, Vec<Value>);
    fn items(&self, message: &Message) -> Vec<Value>;
    fn reader(&self) -> Box<dyn ReplyReader>;
    /// A response that was not streamed, as the events that would have carried it.
    fn events_of(&self, whole: Value) -> Vec<Value>;
}

/// Builds a reply from the `data` of a stream's events.
pub trait ReplyReader: Send {
    fn event(&mut self, event: Value) -> Result<(), Fault>;
    /// What has been reported so far, which is owed even if the stream then breaks.
    fn metered(&self) -> Option<Metered>;
    fn finish(self: Box<Self>) -> Result<Reply, Fault>;

    fn read(&mut self, data: &str) -> Result<(), Fault> {
        if matches!(data.trim(), "" | "[DONE]") {
            return Ok(());
        }
        match serde_json::from_str(data) {
            Ok(event @ Value::Object(_)) => self.event(event),
            _ => {
                let message = format!("an event in the stream is not JSON: `{}`", excerpt(data));
                Err(Fault::new(FaultKind::Transient, message))
            }
        }
    }
}

/// The words for the reader in one event of a stream, on any protocol.
pub fn said_in(data: &str) -> String {
    let event: Value = serde_json::from_str(data).unwrap_or_default();
    let responses = (event["type"] == "response.output_text.delta").then_some(&event["delta"]);
    let gemini = items_of(&event["candidates"][0]["content"]["parts"])
        .filter(|part| part["thought"] != true);
    let pieces = [&event["delta"]["text"], &event["choices"][0]["delta"]["content"]]
        .into_iter()
        .chain(responses);
    pieces.chain(gemini.map(|part| &part["text"])).filter_map(Value::as_str).collect()
}

fn cut_short() -> Fault {
    Fault::new(FaultKind::Transient, "the stream ended before the response did")
}

fn blocked(reason: &str) -> Fault {
    Fault::new(FaultKind::Blocked, format!("the provider blocked the response: {reason}"))
}

fn ended_with(kind: FaultKind, reason: &str) -> Fault {
    Fault::new(kind, format!("the response ended with `{reason}`"))
}
