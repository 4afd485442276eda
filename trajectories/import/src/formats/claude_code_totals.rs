//! Claude Code's running totals: the `cost-state` lines of a project log, and the `result` lines
//! of `stream-json`. They include requests that leave no message, such as compactions.
//!
//! A resumed or forked session continues the totals in recent versions, and restarts them in
//! older ones. So each total contributes only its increase over the total that it continues.

use std::{
    collections::{HashMap, HashSet},
    mem::take,
};

use factory_records::Instant;
use serde_json::Value;

use crate::{
    transcript::{Claim, Coverage, Line, Transcript},
    values::{Tokens, count, dollars, sum, word},
};

/// One running total, and what its file holds since the total before it.
#[derive(Default)]
struct Snapshot {
    tokens: Tokens,
    cost_usd: Option<f64>,
    /// The `startTime` of a `cost-state` line, which changes only if the totals restart.
    counter_id: Option<u64>,
    /// The index of the previous snapshot of the same session in the same file.
    previous_index: Option<usize>,
    /// The indexes of the steps since the previous snapshot.
    line_indexes: Vec<usize>,
    /// It is what a fork inherits from its parent, so it is not usage of this session.
    is_inherited: bool,
}

/// The running totals in all files of one conversation.
#[derive(Default)]
pub(super) struct RunningTotals {
    snapshots: Vec<Snapshot>,
    /// The snapshot that the next total in the current file completes.
    pending: Snapshot,
    /// The index of each session's latest snapshot in the current file.
    last_indexes: HashMap<Option<String>, usize>,
    /// The indexes of the steps that follow the last total of a file that has one.
    trailing_indexes: HashSet<usize>,
    /// Invalid lines in the current file since its last total.
    invalid_line_count: u32,
    is_cost_guessed: bool,
}

impl RunningTotals {
    /// Records that the current file has the step at `line_index`.
    pub fn add_step(&mut self, line_index: usize) {
        self.pending.line_indexes.push(line_index);
    }

    /// Records an invalid line, which may have held usage.
    pub fn add_invalid_line(&mut self) {
        self.invalid_line_count += 1;
    }

    /// Reads a `cost-state` or `result` line.
    pub fn add_total(&mut self, line: &Value) {
        let read_tokens = |usage: &Value| Tokens {
            fresh: count(&usage["inputTokens"]),
            read: count(&usage["cacheReadInputTokens"]),
            written: count(&usage["cacheCreationInputTokens"]),
            output: count(&usage["outputTokens"]),
            written_1h: 0,
        };
        let models = || line["modelUsage"].as_object().into_iter().flat_map(|map| map.values());
        let is_result = line["type"] == "result";
        // Early versions have no `modelUsage`.
        let tokens = sum(models().map(|usage| read_tokens(usage).reported()))
            .or(Tokens::anthropic(&line["usage"]).reported());
        let cost_usd = dollars(&line[if is_result { "total_cost_usd" } else { "totalCostUSD" }]);
        if tokens.is_none() && cost_usd.is_none() {
            // The totals start here, and include none of the steps so far.
            if !is_result {
                self.pending.line_indexes.clear();
            }
            return;
        }
        self.is_cost_guessed |= line["hasUnknownModelCost"] == true
            || models().any(|usage| usage["costBasis"] == "unknown");
        let pending = take(&mut self.pending);
        // A stream may hold several sessions, one after another.
        let session_id = word(&line["session_id"]);
        let previous_index = self.last_indexes.insert(session_id, self.snapshots.len());
        self.invalid_line_count = 0;
        self.snapshots.push(Snapshot {
            tokens: tokens.unwrap_or_default(),
            cost_usd,
            counter_id: line["startTime"].as_u64(),
            is_inherited: !is_result && previous_index.is_none() && pending.line_indexes.is_empty(),
            previous_index,
            ..pending
        });
    }

    /// Ends the current file. Returns the number of its invalid lines that no total follows.
    pub fn finish_file(&mut self) -> u32 {
        let pending = take(&mut self.pending);
        if !take(&mut self.last_indexes).is_empty() {
            self.trailing_indexes.extend(pending.line_indexes);
        }
        take(&mut self.invalid_line_count)
    }

    /// Sets `out.claim`, and the coverage of the steps from `first_index` on. `iteration_indexes`
    /// are the steps that come from `usage.iterations`.
    pub fn apply(self, out: &mut Transcript, first_index: usize, iteration_indexes: &[usize]) {
        let (mut claim, covered_indexes) = self.sum_increases(&out.lines);
        if claim.tokens.is_none() && claim.cost_usd.is_none() {
            return;
        }
        mark_uncovered_steps(&mut out.lines, first_index, &covered_indexes, &self.trailing_indexes);
        let is_covered = |line: &&Line| line.coverage == Coverage::TokensAndCost;
        let covered =
            sum(out.lines[first_index..].iter().filter(is_covered).map(|line| line.tokens));
        let covered = covered.unwrap_or_default();
        if let Some(claimed) = claim.tokens {
            // A version that includes the iterations in its totals exceeds the replies by them.
            let iterations = iteration_indexes.iter().map(|index| &out.lines[*index]);
            let omitted = sum(iterations.filter(|line| !is_covered(line)).map(|line| line.tokens));
            if omitted
                .is_some_and(|omitted| claimed.saturating_sub(covered).has_same_counts(omitted))
            {
                for index in iteration_indexes {
                    out.lines[*index].coverage = Coverage::TokensAndCost;
                }
            }
            if claimed.total() < covered.total() {
                // The totals miss an unknown part of the conversation.
                let tokens = Some(claimed + covered.saturating_sub(claimed));
                claim = Claim { tokens, ..Claim::default() };
                out.missing_request_count += 1;
            }
        }
        out.claim = out.claim.and(claim);
        out.is_cost_guessed |= self.is_cost_guessed;
    }

    /// Returns the usage that the snapshots report, and the indexes of the steps that they include.
    fn sum_increases(&self, lines: &[Line]) -> (Claim, HashSet<usize>) {
        let mut ordered: Vec<&Snapshot> = self.snapshots.iter().collect();
        ordered.sort_by_key(|snapshot| (snapshot.tokens.total(), snapshot.is_inherited));
        let mut claim = Claim::default();
        let mut covered_indexes = HashSet::new();
        for (position, snapshot) in ordered.iter().enumerate() {
            let new_lines: Vec<&Line> = (snapshot.line_indexes.iter())
                .filter(|index| covered_indexes.insert(**index))
                .map(|index| &lines[*index])
                .collect();
            let smaller = &ordered[..position];
            let is_duplicate =
                new_lines.iter().all(|line| line.step.subagent.is_some() && line.tokens.is_some())
                    && smaller.iter().any(|other| other.tokens.has_same_counts(snapshot.tokens));
            if is_duplicate || snapshot.is_inherited {
                continue;
            }
            let new_token_count =
                new_lines.iter().filter_map(|line| line.tokens).map(Tokens::total).sum();
            let is_base = |base: &&Snapshot| snapshot.continues(base, new_token_count);
            let base = match snapshot.previous_index {
                Some(index) => Some(&self.snapshots[index]).filter(is_base),
                None => smaller.iter().rev().copied().find(is_base),
            };
            let base_tokens = base.map(|base| base.tokens).unwrap_or_default();
            let base_cost = base.and_then(|base| base.cost_usd).unwrap_or(0.0);
            claim = claim.and(Claim {
                tokens: snapshot.tokens.saturating_sub(base_tokens).reported(),
                cost_usd: snapshot.cost_usd.map(|usd| (usd - base_cost).max(0.0)),
                is_partial: false,
            });
        }
        (claim, covered_indexes)
    }
}

impl Snapshot {
    /// Returns whether this total includes `base`. `new_token_count` is the usage of the steps
    /// that were added between the two.
    fn continues(&self, base: &Self, new_token_count: u64) -> bool {
        if base.tokens.total() == 0 || !self.tokens.covers(base.tokens) {
            return false;
        }
        match self.counter_id.zip(base.counter_id) {
            Some((own_id, base_id)) => own_id == base_id,
            // The total is nearer to the base plus the new steps than to the new steps alone.
            None => self.tokens.total() >= new_token_count + base.tokens.total() / 2,
        }
    }
}

/// Marks the steps from `first_index` on that no total includes. A subagent's file has no totals,
/// so its steps are covered if the main conversation's latest step before them is.
fn mark_uncovered_steps(
    lines: &mut [Line],
    first_index: usize,
    covered_indexes: &HashSet<usize>,
    trailing_indexes: &HashSet<usize>,
) {
    let is_main_reply = |line: &Line| line.step.subagent.is_none() && line.tokens.is_some();
    let mut main_replies: Vec<(Option<Instant>, bool)> = (first_index..lines.len())
        .filter(|index| is_main_reply(&lines[*index]))
        .map(|index| (lines[index].at, covered_indexes.contains(&index)))
        .collect();
    main_replies.sort_by_key(|(at, _)| *at);
    for (index, line) in lines.iter_mut().enumerate().skip(first_index) {
        let earlier_count = main_replies.partition_point(|(at, _)| *at <= line.at);
        let is_parent_covered = main_replies
            .get(earlier_count.saturating_sub(1))
            .is_none_or(|(_, is_covered)| *is_covered);
        let is_covered = covered_indexes.contains(&index)
            || (line.step.subagent.is_some()
                && is_parent_covered
                && !trailing_indexes.contains(&index));
        if !is_covered {
            line.coverage = Coverage::Neither;
        }
    }
}
