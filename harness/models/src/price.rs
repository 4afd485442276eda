//! What a request cost.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use factory_records::Usage;
use genai_prices::{PriceRequest, UsageKey};
use schemars::JsonSchema;
use serde::{Deserialize, de::Error};

use crate::{Metered, price_table};

/// Promotions whose end is newer than the crate's table, as the Python package 0.4.2 records it:
/// the provider, the model, when it ended, and a time before it began (seconds since 1970).
const ENDED_PROMOTIONS: [(&str, &str, u64, u64); 1] =
    [("openai", "gpt-5.6-sol", 1_796_083_200, 1_787_184_000)];

/// The table has no batch or service tier prices before this date, 2026-10-14 (seconds since 1970).
const TIER_PRICES_START: u64 = 1_791_936_000;

/// The cost of one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cost {
    pub usd: f64,
    /// False if a service tier or a modifier has no known price, and is not included in `usd`.
    pub is_exact: bool,
}

#[derive(Clone, Debug)]
pub enum Pricing {
    Own(Price),
    /// From the dated table of the genai-prices crate.
    Listed {
        provider: String,
        model: String,
    },
    Unknown,
}

impl Pricing {
    /// `provider` is an id in the table; without one, the table is searched for `url`.
    pub(crate) fn listed(provider: Option<&str>, url: &str, model: &str) -> Self {
        price_table::provider_id(provider, url).map_or(Self::Unknown, |provider| Self::Listed {
            provider: provider.to_owned(),
            model: model.to_owned(),
        })
    }

    /// Returns the cost of a request in dollars, or `None` if the model has no price.
    pub fn cost(&self, metered: &Metered, at: SystemTime) -> Option<f64> {
        self.compute_cost(metered, at).map(|cost| cost.usd)
    }

    /// As `cost`, and also reports whether every modifier of the request has a known price.
    pub fn compute_cost(&self, metered: &Metered, at: SystemTime) -> Option<Cost> {
        match self {
            _ if metered.usage == Usage::default() => Some(Cost { usd: 0.0, is_exact: true }),
            Self::Own(price) => {
                Some(Cost { usd: price.cost(metered), is_exact: metered.has_standard_price() })
            }
            Self::Listed { provider, model } => {
                TableEntry { provider, model }.compute_cost(metered, at)
            }
            Self::Unknown => None,
        }
    }

    /// Today's dollars per million tokens of a short request: for input, and for output.
    pub fn rates(&self) -> Option<(f64, f64)> {
        let cost = |usage| {
            Some(self.cost(&Metered { usage, ..Metered::default() }, SystemTime::now())? * 1000.0)
        };
        cost(Usage { fresh_input: 1000, ..Usage::default() })
            .zip(cost(Usage { output: 1000, ..Usage::default() }))
    }
}

/// A model in the price table.
struct TableEntry<'a> {
    provider: &'a str,
    model: &'a str,
}

/// A key and a value that select a variant of a model's prices.
type PriceContext<'a> = (&'a str, &'a str);

impl TableEntry<'_> {
    fn compute_cost(&self, metered: &Metered, at: SystemTime) -> Option<Cost> {
        // The table counts cached tokens within the input.
        let counts = [
            (UsageKey::INPUT_TOKENS, metered.usage.input()),
            (UsageKey::CACHE_READ_TOKENS, metered.usage.cache_read),
            (UsageKey::CACHE_WRITE_TOKENS, metered.usage.cache_write),
            (UsageKey::CACHE_WRITE_1H_TOKENS, metered.cache_write_1h),
            (UsageKey::OUTPUT_TOKENS, metered.usage.output),
        ];
        let usage = genai_prices::Usage::from(counts.map(|(key, count)| (key, count as f64)));
        let (model_id, standard_usd) = self.get_standard_price(&usage, at)?;

        let modifiers = &metered.modifiers;
        let context = if modifiers.is_batch {
            Some(("processing", "batch"))
        } else {
            metered.get_special_tier().map(|tier| ("service_tier", tier))
        };
        let tier_multiplier =
            context.map_or(Some(1.0), |context| self.get_tier_multiplier(&usage, context, at));
        let speed_multiplier = modifiers.get_speed_multiplier(&model_id);
        let search_usd = self.compute_search_cost(modifiers.web_search_count, at);
        let token_usd = standard_usd
            * tier_multiplier.unwrap_or(1.0)
            * speed_multiplier.unwrap_or(1.0)
            * modifiers.get_region_multiplier();
        Some(Cost {
            usd: token_usd + search_usd.unwrap_or(0.0),
            is_exact: [tier_multiplier, speed_multiplier, search_usd].iter().all(Option::is_some),
        })
    }

    /// Returns the ratio of the price under `context` to the standard price, or `None` if the
    /// table has no such variant. Earlier requests use the ratio at `TIER_PRICES_START`.
    fn get_tier_multiplier(
        &self,
        usage: &genai_prices::Usage,
        context: PriceContext,
        at: SystemTime,
    ) -> Option<f64> {
        let at = at.max(UNIX_EPOCH + Duration::from_secs(TIER_PRICES_START));
        let (_, tier_usd) = self.calculate_price(usage, Some(context), at)?;
        let (_, standard_usd) = self.calculate_price(usage, None, at)?;
        (standard_usd > 0.0 && tier_usd != standard_usd).then(|| tier_usd / standard_usd)
    }

    /// Returns `None` if the table has no price for web searches on this model.
    fn compute_search_cost(&self, search_count: u32, at: SystemTime) -> Option<f64> {
        if search_count == 0 {
            return Some(0.0);
        }
        let usage = genai_prices::Usage::from([(UsageKey::WEB_SEARCHES, f64::from(search_count))]);
        self.calculate_price(&usage, None, at).map(|(_, usd)| usd).filter(|usd| *usd > 0.0)
    }

    /// Returns the model's id in the table and the standard price, with `ENDED_PROMOTIONS` applied.
    fn get_standard_price(
        &self,
        usage: &genai_prices::Usage,
        at: SystemTime,
    ) -> Option<(String, f64)> {
        let (model_id, usd) = self.calculate_price(usage, None, at)?;
        let to_time = |seconds| UNIX_EPOCH + Duration::from_secs(seconds);
        let ended = ENDED_PROMOTIONS.into_iter().find(|&(provider, model, end, _)| {
            self.provider == provider && model_id == model && at >= to_time(end)
        });
        match ended {
            Some((.., before)) => self.calculate_price(usage, None, to_time(before)),
            None => Some((model_id, usd)),
        }
    }

    /// Returns the model's id in the table and the table's price in dollars.
    fn calculate_price(
        &self,
        usage: &genai_prices::Usage,
        context: Option<PriceContext>,
        at: SystemTime,
    ) -> Option<(String, f64)> {
        let mut request =
            PriceRequest::new(self.model, usage).with_provider_id(self.provider).with_timestamp(at);
        if let Some((key, value)) = context {
            request = request.with_price_context(key, value);
        }
        let price = price_table::calculator(self.provider)?.calculate(&request).ok()?;
        Some((price.model_id.to_string(), price.total_price))
    }
}

/// A cache price that is left out is the input price.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Rate,
    pub output: Rate,
    pub cache_read: Option<Rate>,
    pub cache_write: Option<Rate>,
    /// In a `long_context` price: the input tokens past which it applies, to the whole request.
    #[serde(default)]
    pub above: u64,
    pub long_context: Option<Box<Price>>,
}

impl Price {
    fn cost(&self, metered: &Metered) -> f64 {
        let usage = metered.usage;
        if let Some(higher) = self.long_context.as_ref().filter(|tier| usage.input() > tier.above) {
            return higher.cost(metered);
        }
        let buckets = [
            (usage.fresh_input, self.input),
            (usage.cache_read, self.cache_read.unwrap_or(self.input)),
            (usage.cache_write, self.cache_write.unwrap_or(self.input)),
            (usage.output, self.output),
        ];
        buckets.iter().map(|(tokens, rate)| *tokens as f64 * rate.0).sum::<f64>() / 1e6
    }

    pub(crate) fn has_tier_without_threshold(&self) -> bool {
        self.long_context
            .as_ref()
            .is_some_and(|tier| tier.above <= self.above || tier.has_tier_without_threshold())
    }
}

/// Dollars per million tokens.
#[derive(Clone, Copy, Debug, Default, JsonSchema)]
pub struct Rate(pub f64);

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match f64::deserialize(deserializer)? {
            rate if rate.is_finite() && rate >= 0.0 => Ok(Self(rate)),
            _ => Err(D::Error::custom("expected dollars per million tokens, 0 or more")),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::PriceModifiers;

    fn cost(
        pricing: &Pricing,
        [fresh_input, cache_write, output]: [u64; 3],
        date: &str,
    ) -> Option<f64> {
        let usage = Usage { fresh_input, cache_read: 0, cache_write, output };
        let at: jiff::Timestamp = format!("{date}T12:00:00Z").parse().unwrap();
        pricing
            .cost(&Metered { usage, ..Metered::default() }, at.try_into().unwrap())
            .map(|dollars| (dollars * 1e9).round() / 1e9)
    }

    #[test]
    fn a_cache_write_is_billed_once_at_its_own_rate() {
        let own =
            Pricing::Own(toml::from_str("input = 3\ncache_write = 3.75\noutput = 15").unwrap());
        for pricing in [own, Pricing::listed(Some("anthropic"), "", "claude-sonnet-4-6")] {
            assert_eq!(cost(&pricing, [3, 12_304, 550], "2026-12-01"), Some(0.054399));
        }
    }

    #[test]
    fn a_long_context_price_applies_to_the_whole_request() {
        let text = "input = 1\noutput = 1\nlong_context = { above = 1000, input = 2, output = 4 }";
        let pricing = Pricing::Own(toml::from_str(text).unwrap());
        assert_eq!(cost(&pricing, [1000, 0, 100], "2026-12-01"), Some(0.0011));
        assert_eq!(cost(&pricing, [1000, 1, 100], "2026-12-01"), Some(0.002402));
    }

    /// Prices 100,000 input and 4,000 output tokens on 2026-09-01, before `TIER_PRICES_START`.
    fn compute_modified_cost(model: &str, tier: Option<&str>, usage_json: Value) -> (f64, bool) {
        let (provider, model) = model.split_once('/').unwrap();
        let metered = Metered {
            usage: Usage { fresh_input: 100_000, output: 4000, ..Usage::default() },
            service_tier: tier.map(str::to_owned),
            modifiers: PriceModifiers::from_anthropic_usage(&usage_json),
            ..Metered::default()
        };
        let at = UNIX_EPOCH + Duration::from_secs(1_788_264_000);
        let cost = Pricing::listed(Some(provider), "", model).compute_cost(&metered, at).unwrap();
        ((cost.usd * 1e9).round() / 1e9, cost.is_exact)
    }

    #[test]
    fn anthropic_modifiers_multiply_tokens_but_not_searches() {
        let searches = json!({"web_search_requests": 3});
        let cases = [
            (json!({"speed": "standard", "service_tier": "priority", "inference_geo": ""}), 0.6),
            (json!({"speed": "fast"}), 3.6),
            (json!({"inference_geo": "us"}), 0.66),
            (json!({"service_tier": "batch"}), 0.3),
            (json!({"speed": "fast", "inference_geo": "us", "server_tool_use": searches}), 3.99),
        ];
        for (usage, expected) in cases {
            let cost = compute_modified_cost("anthropic/claude-opus-4-6", None, usage.clone());
            assert_eq!(cost, (expected, true), "{usage}");
        }
    }

    #[test]
    fn service_tier_applies_before_the_table_lists_it() {
        for (tier, expected) in [("default", 0.31), ("priority", 0.62), ("flex", 0.155)] {
            let cost = compute_modified_cost("openai/gpt-5.4", Some(tier), Value::Null);
            assert_eq!(cost, (expected, true), "{tier}");
        }
    }

    #[test]
    fn modifier_without_a_price_makes_the_cost_inexact() {
        let fast = json!({"speed": "fast"});
        assert_eq!(compute_modified_cost("anthropic/claude-haiku-4-5", None, fast), (0.12, false));
        assert_eq!(
            compute_modified_cost("openai/gpt-5.4", Some("new"), Value::Null),
            (0.31, false)
        );
    }

    #[test]
    fn the_price_is_that_of_the_day() {
        let promoted = Pricing::listed(Some("openai"), "", "gpt-5.6-sol");
        assert_eq!(
            ["2026-11-30", "2026-12-01"].map(|day| cost(&promoted, [1000, 0, 0], day)),
            [Some(0.004), Some(0.005)]
        );
        let pricing = Pricing::listed(None, "https://api.deepseek.com", "deepseek-v4-pro");
        assert_eq!(cost(&pricing, [1_000_000, 0, 0], "2026-08-01"), Some(0.435));
        assert_eq!(cost(&pricing, [1_000_000, 0, 0], "2026-09-01"), Some(0.66));
        assert_eq!(
            cost(&Pricing::listed(None, "http://127.0.0.1:8080", "gpt-5"), [1, 0, 1], "2026-09-01"),
            None
        );
    }
}
