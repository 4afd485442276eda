//! Estimates the usage that a provider did not report, so that limits still hold. Estimates err high.

use std::sync::Mutex;

use factory_records::{Estimate, Usage};
use memchr::{memchr, memmem};

use crate::{Metered, Model, Reply, protocol::StreamCounts};

/// Prose and code have about 4 bytes per token.
const BYTES_PER_TOKEN: u64 = 3;
/// The size that an inline image counts as. Its tokens do not depend on the size of its encoding.
const MAX_IMAGE_BYTES: usize = 15_000;
/// How PNG, JPEG, GIF and WebP files start in base64.
const IMAGE_PREFIXES: [&str; 4] = ["iVBOR", "/9j/", "R0lGOD", "UklGR"];
/// Added to each reply of a reasoning model until one of its replies has reported its output.
const HIDDEN_REASONING_TOKENS: u64 = 2_000;
/// A reply longer than this is more than one token.
const MAX_TOKEN_BYTES: u64 = 32;

/// Converts bytes to tokens, never giving less than the recorded counts imply.
#[derive(Clone, Copy, Default)]
struct TokenEstimator {
    /// The largest excess of a recorded count over the count at `BYTES_PER_TOKEN`.
    overhead_tokens: u64,
    min_tokens: u64,
    recorded_tokens: u64,
    recorded_bytes: u64,
}

impl TokenEstimator {
    fn record_count(&mut self, byte_count: u64, token_count: u64) {
        let excess = token_count.saturating_sub(byte_count.div_ceil(BYTES_PER_TOKEN));
        self.overhead_tokens = self.overhead_tokens.max(excess);
        self.recorded_tokens = self.recorded_tokens.saturating_add(token_count);
        self.recorded_bytes += byte_count;
    }

    fn estimate_tokens(self, byte_count: u64) -> u64 {
        // No tokenizer gives more than a token per byte, so the rest of a higher rate is overhead.
        let mean_rate = (self.recorded_tokens as f64 / self.recorded_bytes.max(1) as f64).min(1.0);
        let at_mean_rate = (byte_count as f64 * mean_rate).ceil() as u64;
        let with_overhead = byte_count.div_ceil(BYTES_PER_TOKEN) + self.overhead_tokens;
        with_overhead.max(at_mean_rate).max(self.min_tokens)
    }
}

/// What a model's reported usage has shown. All of a process's conversations with the model share it.
#[derive(Default)]
pub(crate) struct Calibration {
    input: Mutex<TokenEstimator>,
    output: Mutex<TokenEstimator>,
}

/// Returns the size of a request `body`, with each inline image capped at `MAX_IMAGE_BYTES`.
pub(crate) fn measure_request(body: &[u8]) -> u64 {
    let mut byte_count = body.len();
    for prefix in IMAGE_PREFIXES {
        for start in memmem::find_iter(body, prefix) {
            if body[..start].ends_with(b"\"") || body[..start].ends_with(b";base64,") {
                // A backslash shows that the match is in ordinary text.
                let image = &body[start..start + memchr(b'"', &body[start..]).unwrap_or(0)];
                if memchr(b'\\', image).is_none() {
                    byte_count =
                        byte_count.saturating_sub(image.len().saturating_sub(MAX_IMAGE_BYTES));
                }
            }
        }
    }
    byte_count as u64
}

fn measure_reply(reply: &Reply) -> u64 {
    let call_bytes: usize =
        reply.calls.iter().map(|call| call.name.len() + call.arguments.len()).sum();
    (reply.text.len() + reply.reasoning.len() + call_bytes) as u64
}

/// Some servers report the input, and leave the output at its initial value of 0 or 1.
fn is_output_counted(usage: Usage, reply_bytes: u64) -> bool {
    usage.output > 1 || reply_bytes <= usage.output * MAX_TOKEN_BYTES
}

impl Model {
    /// Calibrates later estimates with the usage that `reply` reported for a request of `request_bytes`.
    pub fn record_usage(&self, request_bytes: u64, reply: &Reply) {
        let Some(Metered { usage, .. }) = reply.metered else { return };
        self.record_input(request_bytes, usage.input());
        let reply_bytes = measure_reply(reply);
        if is_output_counted(usage, reply_bytes) {
            self.calibration.output.lock().unwrap().record_count(reply_bytes, usage.output);
        }
    }

    /// Calibrates later estimates with the `input_tokens` reported for a request of `request_bytes`.
    pub(crate) fn record_input(&self, request_bytes: u64, input_tokens: u64) {
        self.calibration.input.lock().unwrap().record_count(request_bytes, input_tokens);
    }

    /// Sets the least that a request is estimated at, from reported usage whose sizes are unknown.
    pub fn set_min_estimate(&self, input_tokens: u64, output_tokens: u64) {
        self.calibration.input.lock().unwrap().min_tokens = input_tokens;
        self.calibration.output.lock().unwrap().min_tokens = output_tokens;
    }

    /// Estimates the unreported usage of a complete `reply`. Returns `None` if all of it was reported.
    pub(crate) fn estimate_reply(
        &self,
        request_bytes: u64,
        reply: &Reply,
        counts: StreamCounts,
    ) -> Option<Estimate> {
        let output_bytes = measure_reply(reply);
        let metered = reply.metered.as_ref();
        if metered.is_some_and(|metered| is_output_counted(metered.usage, output_bytes)) {
            return None;
        }
        Some(self.estimate_remainder(
            request_bytes,
            metered,
            StreamCounts { output_bytes, ..counts },
        ))
    }

    /// Estimates the usage of a request beyond the part in `reported`.
    pub(crate) fn estimate_remainder(
        &self,
        request_bytes: u64,
        reported: Option<&Metered>,
        counts: StreamCounts,
    ) -> Estimate {
        let mut total = reported.cloned().unwrap_or_default();
        if reported.is_none() {
            let input = self.calibration.input.lock().unwrap().estimate_tokens(request_bytes);
            let input = input.max(counts.input_tokens);
            // The input is priced as if none of it was read from the cache.
            match self.dialect.cache_breakpoints {
                true => total.usage.cache_write = input,
                false => total.usage.fresh_input = input,
            }
        }
        let output = self.estimate_output(counts.output_bytes);
        total.usage.output = total.usage.output.max(output).max(counts.output_tokens);
        let reported_tokens = reported.map_or(0, |metered| metered.usage.total());
        let reported_usd = reported.and_then(|metered| self.cost(metered)).unwrap_or(0.0);
        Estimate {
            tokens: total.usage.total() - reported_tokens,
            cost_usd: self.cost(&total).map(|total_usd| (total_usd - reported_usd).max(0.0)),
        }
    }

    fn estimate_output(&self, output_bytes: u64) -> u64 {
        let estimator = *self.calibration.output.lock().unwrap();
        let is_reasoning = match self.dialect.effort.as_deref() {
            Some(effort) => effort != "none",
            None => self.settings.reasoning == Some(true),
        };
        let is_calibrated = estimator.recorded_tokens + estimator.min_tokens > 0;
        let hidden_tokens =
            if is_reasoning && !is_calibrated { HIDDEN_REASONING_TOKENS } else { 0 };
        estimator.estimate_tokens(output_bytes) + hidden_tokens
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::json;

    use super::*;

    #[test]
    fn estimate_is_never_below_a_recorded_count_plus_the_growth_since() {
        let mut random = StdRng::seed_from_u64(1);
        for _ in 0..200 {
            let mut estimator = TokenEstimator::default();
            let counts: Vec<(u64, u64)> = (0..random.random_range(1..8))
                .map(|_| (random.random_range(0..100_000), random.random_range(1..60_000)))
                .collect();
            for &(byte_count, token_count) in &counts {
                estimator.record_count(byte_count, token_count);
            }
            for (byte_count, token_count) in counts {
                let added_tokens = random.random_range(0..1000);
                let estimate = estimator.estimate_tokens(byte_count + 3 * added_tokens);
                assert!(estimate >= token_count + added_tokens);
            }
        }
    }

    #[test]
    fn dense_text_raises_the_rate_up_to_one_token_per_byte() {
        let estimate_after = |byte_count, token_count| {
            let mut estimator = TokenEstimator::default();
            estimator.record_count(byte_count, token_count);
            estimator.estimate_tokens(30_000)
        };
        assert_eq!(estimate_after(1000, 250), 10_000);
        assert_eq!(estimate_after(1000, 500), 15_000);
        assert_eq!(estimate_after(10, 500), 30_000);
    }

    #[test]
    fn inline_image_is_capped_but_base64_in_text_is_not() {
        let image = format!("iVBOR{}", "A".repeat(100_000));
        let measure = |content: String| measure_request(json!([content]).to_string().as_bytes());
        assert_eq!(measure(image.clone()), 15_004);
        assert_eq!(measure(format!("data:image/png;base64,{image}")), 15_026);
        assert!(measure(format!("The file holds {image}")) > 100_000);
        assert!(measure(format!("{image}\n")) > 100_000);
    }
}
