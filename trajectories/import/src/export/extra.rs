//! What Harbor's formats have no field for. It travels under `factory` in their free-form fields.

use factory_records::{Estimate, Role, Step, ToolCall, Trial};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    transcript::Line,
    values::{Tokens, count, text},
};

/// The key under which arguments that are no JSON object travel.
pub(super) const RAW: &str = "input";

#[derive(Deserialize, Serialize)]
pub(crate) struct TrialExtra {
    pub trial: Trial,
    pub is_replaced: bool,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct StepExtra {
    role: Role,
    at_seconds: Option<f64>,
    seconds: Option<f64>,
    stop_reason: Option<String>,
    tokens: [Option<u64>; 4],
    cost_usd: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    estimate: Option<Estimate>,
    cache_break: Option<String>,
    cache_break_tokens: Option<u64>,
}

impl StepExtra {
    pub fn of(step: &Step) -> Self {
        Self {
            role: step.role,
            at_seconds: step.at_seconds,
            seconds: step.seconds,
            stop_reason: step.stop_reason.clone(),
            tokens: [
                step.input_tokens,
                step.cache_read_tokens,
                step.cache_write_tokens,
                step.output_tokens,
            ],
            cost_usd: step.cost_usd,
            estimate: step.get_estimate(),
            cache_break: step.cache_break.clone(),
            cache_break_tokens: step.cache_break_tokens,
        }
    }

    pub fn restore(self, line: &mut Line) {
        let Self {
            role,
            at_seconds,
            seconds,
            stop_reason,
            tokens,
            cost_usd,
            estimate,
            cache_break,
            cache_break_tokens,
        } = self;
        let [fresh, read, written, output] = tokens.map(|one| count(&one.into()));
        line.tokens =
            fresh.or(output).map(|_| Tokens { fresh, read, written, output, written_1h: 0 });
        let step = std::mem::take(&mut line.step);
        line.step = Step {
            role,
            at_seconds,
            seconds,
            stop_reason,
            cost_usd,
            cache_break,
            cache_break_tokens,
            ..step.with_estimate(estimate)
        };
    }
}

#[derive(Deserialize, Serialize)]
pub(crate) struct CallExtra {
    is_raw: bool,
    parent_call_id: Option<String>,
    failed: Option<bool>,
    exit_code: Option<i32>,
    seconds: Option<f64>,
    output_bytes: Option<u64>,
}

impl CallExtra {
    pub fn of(call: &ToolCall, is_raw: bool) -> Self {
        let &ToolCall { failed, exit_code, seconds, output_bytes, .. } = call;
        Self {
            is_raw,
            parent_call_id: call.parent_call_id.clone(),
            failed,
            exit_code,
            seconds,
            output_bytes,
        }
    }

    pub fn restore(self, call: &mut ToolCall, arguments: &Value) {
        let Self { is_raw, parent_call_id, failed, exit_code, seconds, output_bytes } = self;
        *call = ToolCall {
            parent_call_id,
            failed,
            exit_code,
            seconds,
            output_bytes,
            ..std::mem::take(call)
        };
        if is_raw {
            call.arguments = text(&arguments[RAW]);
        }
    }
}
