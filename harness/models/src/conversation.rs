//! A conversation in no protocol's terms.

use factory_records::Usage;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use strum::Display;

use crate::PriceModifiers;

#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    User(Vec<Part>),
    Assistant(Reply),
    /// One for each call of the reply before, in the order of the calls.
    ToolResults(Vec<ToolResult>),
}

impl Message {
    pub fn user(text: impl Into<String>) -> Self {
        Self::User(vec![Part::Text(text.into())])
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(String),
    Image { media_type: String, base64: String },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ToolResult {
    pub call: Call,
    pub text: String,
    pub is_error: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tool {
    pub name: String,
    pub description: String,
    pub input: ToolInput,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ToolInput {
    /// A JSON Schema for the arguments.
    Json(Value),
    /// Raw text. On every protocol its calls arrive with the arguments `{"input": TEXT}`.
    FreeForm,
}

impl Tool {
    /// The protocols differ only in what they call the schema.
    pub fn declared(&self, schema_field: &str) -> Value {
        json!({"name": self.name, "description": self.description, schema_field: self.schema()})
    }

    pub(crate) fn schema(&self) -> Value {
        match &self.input {
            ToolInput::Json(schema) => schema.clone(),
            ToolInput::FreeForm => json!({
                "type": "object",
                "properties": {"input": {"type": "string"}},
                "required": ["input"],
            }),
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which need not be JSON.
    pub arguments: String,
    /// It came as raw text, so its result must go back in that form too.
    #[serde(default)]
    pub free_form: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stop {
    #[default]
    Finished,
    /// Cut off at the limit on output tokens.
    Length,
    /// The provider could not parse the call that the model wrote, and dropped it.
    MalformedCall,
    /// The model declined in its own words. A provider's block is a fault, not a reply.
    Declined,
}

/// What the provider said that a request used.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Metered {
    #[serde(flatten)]
    pub usage: Usage,
    /// The part of the cache write that is kept for an hour, which costs more.
    #[serde(default)]
    pub cache_write_1h: u64,
    pub service_tier: Option<String>,
    #[serde(default, skip_serializing_if = "PriceModifiers::is_standard")]
    pub modifiers: PriceModifiers,
}

impl Metered {
    /// Returns whether the token counts alone determine the price.
    pub fn has_standard_price(&self) -> bool {
        self.get_special_tier().is_none() && self.modifiers.is_standard()
    }

    /// Returns `service_tier`, unless it is one of the names for the standard tier.
    pub(crate) fn get_special_tier(&self) -> Option<&str> {
        self.service_tier.as_deref().filter(|tier| !["default", "auto", "standard"].contains(tier))
    }

    /// No request is empty: a server that reports no input is not counting.
    pub(crate) fn reported(usage: Usage) -> Option<Self> {
        (usage.input() > 0).then(|| Self { usage, ..Self::default() })
    }
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Reply {
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<Call>,
    pub stop: Stop,
    pub served_model: Option<String>,
    pub metered: Option<Metered>,
    /// The provider's own items, sent back as they came so that signatures stay valid.
    pub native: Vec<Value>,
}
