use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::Protocol;

/// Everything about a model that shapes its requests. It is recorded, for replay.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct Dialect {
    pub protocol: Protocol,
    /// As the provider spells it.
    pub model: String,
    pub effort: Option<String>,
    /// What the harness asks for.
    pub max_output_tokens: Option<u64>,
    pub temperature: Option<f64>,
    /// The same for a whole conversation, so that its requests meet the same cache.
    pub cache_key: Option<String>,

    /// The most that the model can write.
    pub output_limit: Option<u64>,
    pub never_reasons: bool,
    pub refuses_temperature: bool,
    /// Effort goes as a number of tokens, as older Claude and Gemini models want it.
    pub thinking_budget: bool,
    pub free_form_tools: bool,
    pub cache_breakpoints: bool,
    /// Chat's limit goes as `max_completion_tokens`, which OpenAI wants and most imitators ignore.
    pub completion_tokens_field: bool,
    pub extra_fields: Map<String, Value>,
    pub omitted_fields: Vec<String>,
}

impl Dialect {
    pub(super) fn output_tokens(&self) -> Option<u64> {
        self.max_output_tokens.map(|asked| asked.min(self.output_limit.unwrap_or(asked)))
    }

    pub(super) fn sent_temperature(&self) -> Option<f64> {
        self.temperature.filter(|_| !self.refuses_temperature)
    }

    /// The largest fits every model that takes a budget.
    pub(super) fn budget(effort: &str) -> u64 {
        match effort {
            "none" => 0,
            "minimal" => 1024,
            "low" => 2048,
            "medium" => 8192,
            "high" => 16_384,
            _ => 24_576,
        }
    }
}
