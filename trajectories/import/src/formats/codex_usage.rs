//! Reconciles the two records of usage in a Codex rollout, so that each request counts once.
//!
//! A `token_usage_record` holds one response's usage. A `token_count` event holds a running total
//! and the last request's usage. It is repeated until the total changes, omits remote compactions,
//! and is the only record in older rollouts.

use std::mem::take;

use serde_json::Value;

use crate::values::{Tokens, count, sum};

/// Reads Codex's token counts, in which the input includes the cached tokens.
pub(super) fn read_tokens(usage: &Value) -> Option<Tokens> {
    let [input, cached, output] =
        ["input_tokens", "cached_input_tokens", "output_tokens"].map(|key| count(&usage[key]));
    Tokens::within(input, cached, Tokens::writes_within(usage), output).reported()
}

/// The usage in a `token_count` event that no record holds.
#[derive(Debug, Default, PartialEq)]
pub(super) struct NewUsage {
    pub last_request: Option<Tokens>,
    /// The rest of the total's increase, from requests whose own events are missing.
    pub earlier_requests: Option<Tokens>,
}

/// The state of one rollout's usage.
#[derive(Default)]
pub(super) struct UsageTracker {
    total: Option<Tokens>,
    /// The records since the total last changed.
    unmatched_records: Vec<Tokens>,
    /// The last request that a `token_count` reported before any record did.
    unmatched_count: Option<Tokens>,
    /// The total has decreased, so its increases may span several processes.
    has_restarted: bool,
    pub has_records: bool,
}

impl UsageTracker {
    /// Notes that a new request has started.
    pub fn start_request(&mut self) {
        self.unmatched_count = None;
    }

    /// Notes a `token_usage_record`. Returns false if a `token_count` has already reported it.
    pub fn add_record(&mut self, tokens: Tokens) -> bool {
        self.has_records = true;
        let is_new =
            self.unmatched_count.take().is_none_or(|counted| !counted.has_same_counts(tokens));
        if is_new {
            self.unmatched_records.push(tokens);
        }
        is_new
    }

    /// Notes the `info` of a `token_count` event.
    pub fn add_count(&mut self, info: &Value) -> NewUsage {
        if info["total_token_usage"].is_null() {
            return NewUsage::default();
        }
        let total = read_tokens(&info["total_token_usage"]).unwrap_or_default();
        let previous = self.total.replace(total);
        if previous.is_some_and(|previous| previous.has_same_counts(total)) {
            return NewUsage::default();
        }
        let increase = previous.filter(|previous| total.covers(*previous));
        let increase = increase.map(|previous| total.saturating_sub(previous));
        self.has_restarted |= previous.is_some() && increase.is_none();
        let last = match &info["last_token_usage"] {
            Value::Null => increase.unwrap_or(total).reported(),
            usage => read_tokens(usage),
        };

        let records = take(&mut self.unmatched_records);
        let record_sum = sum(records.iter().copied().map(Some));
        let is_recorded = |tokens: Tokens| {
            records.iter().chain(&record_sum).any(|record| record.has_same_counts(tokens))
        };
        if last.into_iter().chain(increase).any(is_recorded) {
            return NewUsage::default();
        }
        self.unmatched_count = last;
        let reported = sum([last, record_sum]).unwrap_or_default();
        let increase = increase.filter(|increase| !self.has_restarted && increase.covers(reported));
        NewUsage {
            last_request: last,
            earlier_requests: increase
                .and_then(|increase| increase.saturating_sub(reported).reported()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_tokens(input: u64) -> Tokens {
        read_tokens(&json!({"input_tokens": input})).unwrap()
    }

    /// Returns the input tokens that the event adds: of the last request, and of earlier ones.
    fn add_count(tracker: &mut UsageTracker, total: u64, last: u64) -> [u64; 2] {
        let usage = tracker.add_count(&json!({
            "total_token_usage": {"input_tokens": total},
            "last_token_usage": {"input_tokens": last},
        }));
        [usage.last_request, usage.earlier_requests].map(|tokens| tokens.map_or(0, Tokens::total))
    }

    #[test]
    fn record_and_count_of_one_request_are_counted_once_in_either_order() {
        let mut tracker = UsageTracker::default();
        assert!(tracker.add_record(create_tokens(10)));
        assert_eq!(add_count(&mut tracker, 10, 10), [0, 0]);
        assert_eq!(add_count(&mut tracker, 30, 20), [20, 0]);
        assert!(!tracker.add_record(create_tokens(20)));
        // An incomplete response raises the total and leaves the last usage unchanged.
        assert!(tracker.add_record(create_tokens(5)));
        assert_eq!(add_count(&mut tracker, 35, 20), [0, 0]);
    }

    #[test]
    fn count_after_a_remote_compaction_is_not_taken_for_its_record() {
        let mut tracker = UsageTracker::default();
        assert_eq!(add_count(&mut tracker, 10, 10), [10, 0]);
        assert!(tracker.add_record(create_tokens(99)));
        assert_eq!(add_count(&mut tracker, 10, 0), [0, 0]);
        assert_eq!(add_count(&mut tracker, 17, 7), [7, 0]);
    }

    #[test]
    fn missing_event_is_recovered_from_the_total_until_the_total_restarts() {
        let mut tracker = UsageTracker::default();
        assert_eq!(add_count(&mut tracker, 10, 10), [10, 0]);
        assert_eq!(add_count(&mut tracker, 60, 30), [30, 20]);
        assert_eq!(add_count(&mut tracker, 5, 5), [5, 0]);
        assert_eq!(add_count(&mut tracker, 70, 10), [10, 0]);
    }
}
