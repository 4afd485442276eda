//! Properties of a request, other than its token counts, that change its price.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Anthropic's multiplier on every token price for `inference_geo: "us"`.
const US_INFERENCE_MULTIPLIER: f64 = 1.1;

/// Anthropic's multiplier on every token price in fast mode, by the model's id in the price table.
/// The values are those that Claude Code 2.1.361 applies, and LiteLLM 1.117.1 for Mythos.
const FAST_MODE_MULTIPLIERS: [(&str, f64); 8] = [
    ("claude-opus-4-6", 6.0),
    ("claude-opus-4-7", 6.0),
    ("claude-opus-4-8", 2.0),
    ("claude-opus-5", 2.0),
    ("claude-opus-5-5", 2.0),
    ("claude-opus-5-6", 2.0),
    ("claude-fable-5-2", 2.0),
    ("claude-mythos-5-2", 2.0),
];

/// Surcharges and discounts that apply to one request. The default is the standard price.
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default)]
pub struct PriceModifiers {
    pub is_fast_mode: bool,
    pub is_us_inference: bool,
    pub is_batch: bool,
    /// Searches that the provider ran, which it bills separately from tokens.
    pub web_search_count: u32,
}

impl PriceModifiers {
    /// Reads the `usage` object of an Anthropic response.
    pub fn from_anthropic_usage(usage: &Value) -> Self {
        let search_count = usage["server_tool_use"]["web_search_requests"].as_u64().unwrap_or(0);
        Self {
            is_fast_mode: usage["speed"] == "fast",
            is_us_inference: usage["inference_geo"] == "us",
            is_batch: usage["service_tier"] == "batch",
            web_search_count: search_count.try_into().unwrap_or(u32::MAX),
        }
    }

    /// Returns whether no modifier applies.
    pub fn is_standard(&self) -> bool {
        *self == Self::default()
    }

    /// Returns the multiplier for the speed, or `None` if `model_id` has no known fast mode price.
    pub(crate) fn get_speed_multiplier(&self, model_id: &str) -> Option<f64> {
        if !self.is_fast_mode {
            return Some(1.0);
        }
        let entry = FAST_MODE_MULTIPLIERS.iter().find(|(id, _)| *id == model_id);
        entry.map(|(_, multiplier)| *multiplier)
    }

    /// Returns the multiplier for the inference region.
    pub(crate) fn get_region_multiplier(&self) -> f64 {
        if self.is_us_inference { US_INFERENCE_MULTIPLIER } else { 1.0 }
    }
}
