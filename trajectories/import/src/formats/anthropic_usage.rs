//! The parts of Anthropic's `usage` object that its top-level token counts leave out.

use factory_models::PriceModifiers;
use serde_json::Value;

use crate::{
    transcript::{Coverage, Transcript},
    values::{Tokens, items, word},
};

/// Adds a step for each entry of `usage.iterations` that is billed in addition to the top-level
/// counts of the reply at `reply_index`: a compaction, an advisor's answer, or an attempt that a
/// model declined before a fallback model answered. Returns the indexes of those steps.
///
/// Claude Code's totals include only the advisor's usage, which gets `advisor_coverage`.
pub(super) fn add_iterations(
    out: &mut Transcript,
    reply_index: usize,
    usage: &Value,
    advisor_coverage: Coverage,
) -> Vec<usize> {
    let iterations = items(&usage["iterations"]);
    let fallback = iterations.iter().find(|iteration| iteration["type"] == "fallback_message");
    let mut indexes = Vec::new();
    for iteration in iterations {
        let tokens = Tokens::anthropic(iteration);
        let is_declined = fallback.is_some_and(|fallback| {
            iteration["model"].is_string() && iteration["model"] != fallback["model"]
        });
        let (purpose, coverage) = match iteration["type"].as_str() {
            Some("compaction") => ("compaction", Coverage::Neither),
            Some("advisor_message") => ("advisor", advisor_coverage),
            Some("message") if is_declined => ("declined", Coverage::Neither),
            Some("message" | "fallback_message") | None => continue,
            Some(_) => ("unknown", Coverage::Neither),
        };
        // An attempt that was declined before any output is billed only in some categories.
        let is_billing_known =
            purpose != "unknown" && (purpose != "declined" || tokens.output > Some(0));
        let reply = &out.lines[reply_index];
        let model = word(&iteration["model"]);
        let modifiers = PriceModifiers {
            is_fast_mode: reply.modifiers.is_fast_mode && model.is_none(),
            web_search_count: 0,
            ..reply.modifiers
        };
        let model = model.or(reply.step.model.clone());
        let index = out.add_auxiliary_request(purpose, out.lines[reply_index].at);
        let line = &mut out.lines[index];
        line.tokens = tokens.reported().filter(|_| is_billing_known);
        line.step.model = model;
        line.modifiers = modifiers;
        line.coverage = coverage;
        indexes.push(index);
    }
    indexes
}
