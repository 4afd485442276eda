//! A trial's steps as ATIF 1.8.

use std::collections::{BTreeSet, HashMap};

use factory_records::{Role, Step, ToolCall, Trajectory};
use serde_json::{Value, json};

use super::{CallExtra, StepExtra, extra::RAW, timestamp};

/// None if no message was exchanged: ATIF needs a step.
pub(super) fn document(whole: &Trajectory) -> Option<Value> {
    let trial = &whole.trial;
    let agent = json!({
        "name": trial.harness,
        "version": trial.harness_version.as_ref().unwrap_or(&trial.harness_hash),
        "model_name": trial.model,
    });
    let subagents: BTreeSet<&str> =
        whole.steps.iter().filter_map(|step| step.subagent.as_deref()).collect();
    let embedded =
        |name| json!({"trajectory_id": name, "agent": agent, "steps": steps(whole, Some(name))});
    let embedded: Vec<Value> =
        subagents.into_iter().map(embedded).filter(|one| one["steps"] != json!([])).collect();
    let mut main = steps(whole, None);
    if main.is_empty() {
        embedded.first()?;
        main.push(
            json!({"step_id": 1, "source": "system", "message": "", "is_copied_context": true}),
        );
    }
    let mut document = json!({
        "schema_version": "ATIF-v1.8",
        "session_id": trial.conversation_id.as_ref().unwrap_or(&trial.trial_id),
        "agent": agent,
        "final_metrics": {
            "total_prompt_tokens": trial.all_input_tokens(),
            "total_cached_tokens": trial.cache_read_tokens,
            "total_completion_tokens": trial.output_tokens,
            "total_cost_usd": trial.cost_usd,
            "total_steps": main.len(),
        },
        "subagent_trajectories": (!embedded.is_empty()).then_some(embedded),
        "notes": trial.simulated.then_some("The model is simulated."),
    });
    document["steps"] = main.into();
    Some(document)
}

fn steps(whole: &Trajectory, subagent: Option<&str>) -> Vec<Value> {
    let (mut made, mut answered) =
        (HashMap::<u32, Vec<&ToolCall>>::new(), HashMap::<u32, Vec<&ToolCall>>::new());
    for call in &whole.tool_calls {
        made.entry(call.step).or_default().push(call);
        call.result_step.into_iter().for_each(|step| answered.entry(step).or_default().push(call));
    }
    let (mut steps, mut places) = (Vec::<Value>::new(), HashMap::new());
    for step in whole.steps.iter().filter(|step| step.subagent.as_deref() == subagent) {
        let extra = json!({"factory": StepExtra::of(step)});
        match step.role {
            Role::Verifier => {}
            Role::Tool => {
                let calls = answered.get(&step.step).map_or(&[][..], Vec::as_slice);
                let caller = calls.first().and_then(|call| places.get(&call.step).copied());
                let Some(place) = caller.or(steps.len().checked_sub(1)) else { continue };
                let id = calls
                    .first()
                    .filter(|_| calls.len() == 1 && caller.is_some())
                    .map(|call| &call.call_id);
                let result = json!({"source_call_id": id, "content": step.text, "extra": extra});
                match &mut steps[place]["observation"]["results"] {
                    Value::Array(results) => results.push(result),
                    none => *none = json!([result]),
                }
            }
            _ => {
                places.insert(step.step, steps.len());
                let mut message = message(whole, step, made.get(&step.step));
                (message["step_id"], message["extra"]) = (json!(steps.len() + 1), extra);
                steps.push(message);
            }
        }
    }
    steps
}

fn message(whole: &Trajectory, step: &Step, calls: Option<&Vec<&ToolCall>>) -> Value {
    let at = whole
        .trial
        .started_at
        .zip(step.at_seconds)
        .map(|(start, at)| start.saturating_add((at * 1000.0).round() as i64));
    let source = match step.role {
        Role::Assistant => "agent",
        Role::User => "user",
        _ => "system",
    };
    let mut message =
        json!({"step_id": 0, "timestamp": timestamp(at), "source": source, "message": step.text});
    if step.role == Role::Assistant {
        message["model_name"] = json!(step.model);
        message["reasoning_content"] = json!(step.reasoning);
        message["tool_calls"] =
            json!(calls.map(|calls| calls.iter().map(|call| tool_call(call)).collect::<Value>()));
        message["metrics"] = json!(step.usage().map(|usage| json!({
            "prompt_tokens": usage.input(),
            "cached_tokens": step.cache_read_tokens,
            "completion_tokens": usage.output,
            "cost_usd": step.cost_usd,
            "extra": {"cache_creation_input_tokens": step.cache_write_tokens},
        })));
    }
    message
}

fn tool_call(call: &ToolCall) -> Value {
    let object = serde_json::from_str(&call.arguments).ok().filter(Value::is_object);
    json!({
        "tool_call_id": call.call_id,
        "function_name": call.tool,
        "extra": {"factory": CallExtra::of(call, object.is_none())},
        "arguments": object.unwrap_or_else(|| json!({RAW: call.arguments})),
    })
}
