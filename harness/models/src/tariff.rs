//! A model's prices at one moment, for pricing many requests without a search of the table for each.

use std::time::SystemTime;

use factory_records::Usage;

use crate::{Cost, Metered, Pricing};

const PROBE: u64 = 1000;
const LONGEST: u64 = 1 << 22;

pub struct Tariff {
    pricing: Pricing,
    at: SystemTime,
    /// Dollars a token, in the order of `buckets`.
    rates: [f64; 5],
    /// The input past which a long-context price may apply.
    flat_up_to: u64,
}

fn metered([fresh_input, cache_read, write, write_1h, output]: [u64; 5]) -> Metered {
    let usage = Usage { fresh_input, cache_read, cache_write: write + write_1h, output };
    Metered { usage, cache_write_1h: write_1h, ..Metered::default() }
}

fn buckets(&Metered { usage, cache_write_1h, .. }: &Metered) -> [u64; 5] {
    let write_1h = cache_write_1h.min(usage.cache_write);
    [usage.fresh_input, usage.cache_read, usage.cache_write - write_1h, write_1h, usage.output]
}

impl Tariff {
    /// None if the model has no price.
    pub fn new(pricing: Pricing, at: SystemTime) -> Option<Self> {
        let rate = |bucket: usize, tokens: u64| {
            let only = std::array::from_fn(|at| if at == bucket { tokens } else { 0 });
            Some(pricing.cost(&metered(only), at)? / tokens as f64)
        };
        let mut rates = [0.0; 5];
        for (bucket, found) in rates.iter_mut().enumerate() {
            *found = rate(bucket, PROBE)?;
        }
        let (mut flat_up_to, mut dearer) = (PROBE, LONGEST);
        while dearer - flat_up_to > PROBE {
            let middle = flat_up_to.midpoint(dearer);
            let is_flat = (rate(0, middle)? - rates[0]).abs() <= rates[0] * 1e-9;
            *(if is_flat { &mut flat_up_to } else { &mut dearer }) = middle;
        }
        Some(Self { pricing, at, rates, flat_up_to })
    }

    /// Returns the cost of one request, with its service tier and modifiers.
    pub fn of_request(&self, metered: &Metered) -> Option<Cost> {
        if metered.usage.input() <= self.flat_up_to && metered.has_standard_price() {
            return Some(Cost { usd: self.of_short_requests(metered), is_exact: true });
        }
        self.pricing.compute_cost(metered, self.at)
    }

    /// For a total over requests whose sizes are unknown.
    pub fn of_short_requests(&self, total: &Metered) -> f64 {
        buckets(total).iter().zip(self.rates).map(|(tokens, rate)| *tokens as f64 * rate).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_agrees_with_the_table_on_both_sides_of_a_threshold() {
        let (pricing, at) =
            (Pricing::listed(Some("google"), "", "gemini-2.5-pro"), SystemTime::now());
        let tariff = Tariff::new(pricing.clone(), at).unwrap();
        assert!((199_000..=200_000).contains(&tariff.flat_up_to));
        for input in [10, 150_000, 199_000, 199_001, 500_000] {
            let request = metered([input, 1000, 0, 0, 300]);
            let exact = pricing.cost(&request, at).unwrap();
            assert!((tariff.of_request(&request).unwrap().usd - exact).abs() < 1e-9, "{input}");
        }
    }
}
