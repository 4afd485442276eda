//! One trial, step by step.

use std::collections::HashMap;

use factory_records::{Role, Step, ToolCall, Trajectory, Trial};
use serde_json::{Value, json};
use thousands::Separable;

use crate::{
    Block, Document,
    document::rows_of,
    figures::{self, SIMULATED, dollars, seconds},
};

/// A longer message is cut to its first and last lines, unless `full`.
const MOST_LINES: usize = 40;
const LONGEST_LINE: usize = 1000;

pub fn trajectory(whole: &Trajectory, full: bool) -> Document {
    let trial = &whole.trial;
    let facts: Vec<String> =
        facts(trial).iter().map(|(name, value)| format!("{name:9}{value}")).collect();
    let mut blocks = vec![
        Block::Heading(format!("Trial {}", trial.trial_id)),
        Block::Verbatim(facts.join("\n")),
    ];
    blocks.extend(trial.simulated.then(|| Block::Text(SIMULATED.to_owned())));
    let calls = calls_by_step(whole);
    for step in &whole.steps {
        let calls = calls.get(&step.step).into_iter().flatten().map(|call| {
            let nesting = if call.parent_call_id.is_some() { "  >" } else { ">" };
            format!("{nesting} {} {}", call.tool, arguments(call).trim_end().replace('\n', "\n  "))
        });
        let thinking = step.reasoning.iter().map(|text| format!("(thinking) {text}"));
        let parts = thinking
            .chain([screen_text(&step.text)])
            .chain(calls)
            .filter(|part| !part.trim().is_empty());
        let parts: Vec<String> =
            parts.map(|part| if full { part } else { shortened(part.trim_end()) }).collect();
        blocks.push(Block::Heading(heading(step)));
        blocks.push(Block::Verbatim(if parts.is_empty() {
            "(nothing)".to_owned()
        } else {
            parts.join("\n")
        }));
    }
    if !whole.tests.is_empty() {
        blocks.push(Block::table(
            &["Test", "Status"],
            whole.tests.iter().map(|test| vec![test.test.clone(), test.status.clone()]),
        ));
    }
    let mut data = json!(trial);
    data["started_at"] =
        json!(trial.started_at.and_then(|at| jiff::Timestamp::from_millisecond(at).ok()));
    data["tests"] = json!(whole.tests);
    data["steps"] = json!(whole.steps);
    data["calls"] = json!(whole.tool_calls);
    Document { csv: Some(rows_of(&data["steps"])), blocks, data }
}

pub(crate) fn calls_by_step(whole: &Trajectory) -> HashMap<u32, Vec<&ToolCall>> {
    let mut calls = HashMap::<u32, Vec<&ToolCall>>::new();
    whole.tool_calls.iter().for_each(|call| calls.entry(call.step).or_default().push(call));
    calls
}

/// A captured screen is mostly blank lines.
pub(crate) fn screen_text(text: &str) -> String {
    text.trim_end().trim_start_matches(['\n', '\r']).to_owned()
}

fn shortened(text: &str) -> String {
    let cut = |line: &str| match line.char_indices().nth(LONGEST_LINE) {
        Some((end, _)) => format!("{} [cut: --full shows all]", &line[..end]),
        None => line.to_owned(),
    };
    let mut lines: Vec<String> = text.lines().map(cut).collect();
    if lines.len() > MOST_LINES {
        let middle = MOST_LINES / 3..lines.len() - MOST_LINES / 3;
        lines.splice(middle.clone(), [format!("[{} more lines: --full shows all]", middle.len())]);
    }
    lines.join("\n")
}

pub(crate) fn facts(trial: &Trial) -> Vec<(&'static str, String)> {
    let flag = trial.flag.map(|flag| format!(" (flagged: {flag})"));
    let cause = trial.cause.map(|cause| format!(" ({cause})")).or(flag).unwrap_or_default();
    let reward = trial.reward.map(|reward| format!(", reward {reward}")).unwrap_or_default();
    let model = figures::model(
        trial.provider.as_deref(),
        trial.model.as_deref(),
        trial.reasoning_effort.as_deref(),
    );
    let count = |tokens: Option<u64>| {
        tokens.map_or("unknown".to_owned(), |tokens| tokens.separate_with_commas())
    };
    let outcome =
        trial.outcome.map_or("none: this is real use".to_owned(), |outcome| outcome.to_string());
    let version =
        trial.harness_version.as_ref().map(|version| format!(" {version}")).unwrap_or_default();
    let waiting = trial
        .waited_seconds
        .map(|time| format!(", {} waiting", seconds(Some(time))))
        .unwrap_or_default();
    let [fresh, read, written, output] = [
        trial.input_tokens,
        trial.cache_read_tokens,
        trial.cache_write_tokens,
        trial.output_tokens,
    ]
    .map(count);
    let estimated = trial
        .estimated_tokens
        .map(|tokens| format!(", and {} estimated", tokens.separate_with_commas()))
        .unwrap_or_default();
    let both = trial.reported_cost_usd.map(|_| {
        format!(
            " ({} reported, {} computed)",
            dollars(trial.reported_cost_usd, false),
            dollars(trial.computed_cost_usd, false)
        )
    });
    let mut facts = vec![
        ("outcome", format!("{outcome}{cause}{reward}")),
        (
            "task",
            format!(
                "{}, attempt {}, try {}, in run {}",
                trial.task, trial.attempt, trial.try_number, trial.run
            ),
        ),
        ("harness", format!("{}{version} ({})", trial.harness, trial.harness_hash)),
        ("model", model),
        ("time", format!("{} agent{waiting}", seconds(trial.agent_seconds))),
        (
            "tokens",
            format!(
                "{fresh} fresh, {read} cache read, {written} cache write, {output} output{estimated}"
            ),
        ),
        (
            "cost",
            format!(
                "{} in {} requests{}",
                figures::format_trial_cost(trial),
                trial.requests,
                both.unwrap_or_default()
            ),
        ),
    ];
    facts.extend(
        [("limits", &trial.limits), ("detail", &trial.detail), ("source", &trial.source)]
            .into_iter()
            .filter_map(|(name, text)| Some((name, text.clone()?))),
    );
    facts
}

fn heading(step: &Step) -> String {
    let mut heading = format!("{}. {}", step.step, step.role);
    heading.extend(step.subagent.iter().map(|name| format!(" in subagent {name}")));
    if let (Role::Assistant, Some(usage)) = (step.role, step.usage()) {
        heading +=
            &format!(" ({} in, {} out, {})", usage.input(), usage.output, seconds(step.seconds));
    }
    if let Some(part) = &step.cache_break {
        let cost = step
            .cache_break_tokens
            .map(|tokens| format!(", {tokens} tokens read again"))
            .unwrap_or_default();
        heading += &format!(" [cache break at {part}{cost}]");
    }
    heading
}

/// A command as it was typed, and anything else as `name: value` lines.
pub fn arguments(call: &ToolCall) -> String {
    let Ok(Value::Object(arguments)) = serde_json::from_str(&call.arguments) else {
        return call.arguments.clone();
    };
    let line = |(name, value): (&String, &Value)| match value.as_str() {
        Some(text)
            if arguments.len() == 1 || ["command", "cmd", "keystrokes"].contains(&&**name) =>
        {
            text.trim_end().to_owned()
        }
        Some(text) => format!("{name}: {}", text.trim_end()),
        None => format!("{name}: {value}"),
    };
    arguments.iter().map(line).filter(|line| !line.is_empty()).collect::<Vec<_>>().join("\n")
}
