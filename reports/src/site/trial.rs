//! A trial as a page shows it: in a list, or step by step.

use std::collections::{HashMap, HashSet};

use factory_records::{Role, Step, ToolCall, Trajectory, Trial};
use serde_json::{Value, json};

use super::{pages::Links, timeline};
use crate::{
    figures::{self, date, dollars, seconds, tokens},
    trajectory::{arguments, calls_by_step, facts, screen_text},
};

/// The rest of a longer text is folded away.
const OPEN_LINES: usize = 14;
const OPEN_BYTES: usize = 2400;
const DEEPEST_CALL: usize = 16;

pub(super) fn row(trial: &Trial, links: &Links) -> Value {
    json!({
        "id": trial.trial_id,
        "href": links.trial(trial),
        "run": trial.run,
        "task": trial.task,
        "attempt": trial.attempt,
        "harness": trial.harness,
        "model": figures::format_trial_model(trial),
        "simulated": trial.simulated,
        "outcome": trial.outcome.map_or("real use".to_owned(), |outcome| outcome.to_string()),
        "cause": trial.cause.map(|cause| cause.to_string().replace('_', " ")),
        "flag": trial.flag.map(|flag| flag.to_string().replace('_', " ")),
        "steps": trial.last_step,
        "cost": figures::format_trial_cost(trial),
        "time": seconds(trial.agent_seconds),
        "started": trial.started_at.map(date),
    })
}

/// `anchor` starts its steps' ids, which must differ between two on one page.
pub(super) fn whole(whole: &Trajectory, links: &Links, anchor: &str) -> Value {
    let (calls, mut results) = (calls_by_step(whole), HashMap::<u32, Vec<&ToolCall>>::new());
    for call in &whole.tool_calls {
        call.result_step.into_iter().for_each(|step| results.entry(step).or_default().push(call));
    }
    let steps = whole.steps.iter().map(|one| {
        let [made, answered] =
            [&calls, &results].map(|all| all.get(&one.step).map_or(&[][..], Vec::as_slice));
        step(one, made, answered)
    });
    let mut shown = row(&whole.trial, links);
    for (name, value) in [
        ("anchor", json!(anchor)),
        ("facts", json!(facts(&whole.trial)[1..])),
        ("reward", json!(whole.trial.reward)),
        ("timeline", json!(timeline::time(whole))),
        ("usage", json!(timeline::usage(whole))),
        ("tests", json!(whole.tests)),
        (
            "verifier_step",
            json!(
                whole.steps.iter().rfind(|step| step.role == Role::Verifier).map(|step| step.step)
            ),
        ),
        ("steps", steps.collect()),
    ] {
        shown[name] = value;
    }
    shown
}

fn step(step: &Step, made: &[&ToolCall], answered: &[&ToolCall]) -> Value {
    let usage = step.usage().filter(|usage| usage.total() > 0).map(|usage| {
        let [input, cached, output] =
            [usage.input(), usage.cache_read, usage.output].map(|count| tokens(Some(count as f64)));
        format!("{input} in ({cached} cached), {output} out")
    });
    let call = answered.first();
    let exit = call
        .and_then(|call| call.exit_code)
        .filter(|code| *code != 0)
        .map(|code| format!("exit {code}"));
    let took = step.seconds.or(call.and_then(|call| call.seconds)).map(|took| seconds(Some(took)));
    let notes = [
        step.model.clone(),
        usage,
        step.cost_usd.map(|cost| dollars(Some(cost), false)),
        step.estimated_tokens.map(|count| format!("{} estimated", tokens(Some(count as f64)))),
        step.estimated_cost_usd
            .map(|cost| figures::format_spend(None, false, cost))
            .filter(|_| step.estimated_cost_usd > Some(0.0)),
        exit,
        took,
    ];
    let again = step
        .cache_break_tokens
        .map(|count| format!(", {count} tokens read again"))
        .unwrap_or_default();
    let ids: HashSet<&str> = made.iter().map(|call| &*call.call_id).collect();
    let mut children = HashMap::<Option<&str>, Vec<&ToolCall>>::new();
    for call in made {
        children
            .entry(call.parent_call_id.as_deref().filter(|parent| ids.contains(parent)))
            .or_default()
            .push(call);
    }
    json!({
        "number": step.step,
        "role": step.role,
        "subagent": step.subagent,
        "notes": notes.into_iter().flatten().collect::<Vec<_>>().join(" · "),
        "failed": step.role == Role::FailedRequest || answered.iter().any(|call| call.failed == Some(true)),
        "cache_break": step.cache_break.as_ref().map(|part| format!("{part}{again}")),
        "reasoning": step.reasoning,
        "text": folded(&screen_text(&step.text), step.role == Role::Verifier),
        "calls": nested(&mut children, None, 0),
    })
}

fn nested<'a>(
    children: &mut HashMap<Option<&'a str>, Vec<&'a ToolCall>>,
    parent: Option<&'a str>,
    depth: usize,
) -> Vec<Value> {
    let own = children.remove(&parent).filter(|_| depth < DEEPEST_CALL).unwrap_or_default();
    let call = |call: &'a ToolCall| {
        json!({
            "tool": call.tool,
            "text": folded(&arguments(call), false),
            "failed": call.failed == Some(true) && parent.is_some(),
            "took": call.seconds.filter(|_| parent.is_some()).map(|took| seconds(Some(took))),
            "calls": nested(children, Some(&call.call_id), depth + 1),
        })
    };
    own.into_iter().map(call).collect()
}

/// The tests' verdict is at the end of their output, so there the start is what is folded.
fn folded(text: &str, from_end: bool) -> Option<Value> {
    let lines = text.lines().count();
    if lines <= OPEN_LINES + 4 && text.len() <= 2 * OPEN_BYTES {
        return (lines > 0).then(|| json!({"open": text}));
    }
    let mut breaks = text.match_indices('\n').map(|(at, _)| at + 1);
    let cut = match from_end {
        true => text.ceil_char_boundary(
            breaks
                .nth_back(2 * OPEN_LINES)
                .unwrap_or(0)
                .max(text.len().saturating_sub(2 * OPEN_BYTES)),
        ),
        false => text
            .floor_char_boundary(breaks.nth(OPEN_LINES - 1).unwrap_or(text.len()).min(OPEN_BYTES)),
    };
    let (start, end) = text.split_at(cut);
    let (open, rest) = if from_end { (end, start) } else { (start, end) };
    Some(json!({"open": open, "rest": rest, "lines": rest.lines().count(), "from_end": from_end}))
}
