use serde::{Deserialize, Serialize};

/// Disjoint buckets. Unreported usage is `None`, never zero.
#[derive(Clone, Copy, Debug, Default, Deserialize, Eq, PartialEq, Serialize)]
pub struct Usage {
    pub fresh_input: u64,
    pub cache_read: u64,
    pub cache_write: u64,
    /// Includes reasoning.
    pub output: u64,
}

/// The estimated part of a request's usage: what the provider did not report.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub struct Estimate {
    pub tokens: u64,
    /// `None` if the model has no price.
    pub cost_usd: Option<f64>,
}

impl Usage {
    pub fn input(&self) -> u64 {
        self.fresh_input + self.cache_read + self.cache_write
    }

    pub fn total(&self) -> u64 {
        self.input() + self.output
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.fresh_input += other.fresh_input;
        self.cache_read += other.cache_read;
        self.cache_write += other.cache_write;
        self.output += other.output;
    }
}
