//! Harbor's `config.json` and `result.json`, for a job and for a trial.

use std::collections::{BTreeMap, BTreeSet};

use factory_records::{Run, Trial, sha256};
use serde_json::{Value, json};
use uuid::Builder;

use super::{TrialExtra, folder_name, timestamp};
use crate::{blame::get_exception_name, values::sum};

fn uuid(name: &str) -> String {
    let bits = u128::from_str_radix(&sha256(name)[..32], 16).unwrap_or_default();
    Builder::from_custom_bytes(bits.to_be_bytes()).into_uuid().to_string()
}

/// Runs of two labs may share a name, but hardly a name and a start.
fn job_id(run: &Run) -> String {
    run.source_id
        .clone()
        .filter(|id| id.parse::<uuid::Uuid>().is_ok())
        .unwrap_or_else(|| uuid(&format!("{} {}", run.run, run.started_at)))
}

pub(super) fn trial_name(trial: &Trial) -> String {
    format!(
        "{}__{}",
        folder_name(trial.task.rsplit('/').next().unwrap_or_default(), 32),
        trial.trial_id
    )
}

fn agent(trial: &Trial) -> Value {
    let model = [&trial.provider, &trial.model]
        .into_iter()
        .flatten()
        .cloned()
        .reduce(|a, b| format!("{a}/{b}"));
    let mut kwargs = json!({"harness_hash": trial.harness_hash});
    if let Some(effort) = &trial.reasoning_effort {
        kwargs["reasoning_effort"] = json!(effort);
    }
    json!({"name": trial.harness, "model_name": model, "kwargs": kwargs})
}

fn rewards(trial: &Trial) -> Option<Value> {
    let parts = trial.rewards.as_deref().and_then(|rewards| serde_json::from_str(rewards).ok());
    parts.or(trial.reward.map(|reward| json!({"reward": reward})))
}

pub(super) fn trial_result(trial: &Trial, is_replaced: bool) -> Value {
    let mut clock = trial.started_at;
    let mut phase = |seconds: Option<f64>| {
        let (start, ms) = (clock.unwrap_or(0), (seconds? * 1000.0).round() as i64);
        clock = Some(start.saturating_add(ms));
        Some(json!({"started_at": timestamp(Some(start)), "finished_at": timestamp(clock)}))
    };
    let [setup, execution, verifier] =
        [trial.setup_seconds, trial.agent_seconds, trial.verifier_seconds].map(&mut phase);
    let (name, task) = (trial_name(trial), json!({"path": folder_name(&trial.task, 200)}));
    let extra = TrialExtra { trial: Trial { source: None, ..trial.clone() }, is_replaced };
    json!({
        "id": uuid(&trial.trial_id),
        "task_name": trial.task,
        "trial_name": name,
        "trial_uri": name,
        "task_id": task,
        "task_checksum": trial.task_hash.trim_start_matches("harbor:"),
        "config": {"task": task, "trial_name": name, "agent": agent(trial)},
        "agent_info": {
            "name": trial.harness,
            "version": trial.harness_version.as_ref().unwrap_or(&trial.harness_hash),
            "model_info": trial.model.as_ref().map(|model| json!({"name": model, "provider": trial.provider})),
        },
        "agent_result": {
            "n_input_tokens": trial.all_input_tokens(),
            "n_cache_tokens": trial.cache_read_tokens,
            "n_output_tokens": trial.output_tokens,
            "cost_usd": trial.cost_usd,
            "metadata": {"factory": extra},
        },
        "verifier_result": rewards(trial).map(|rewards| json!({"rewards": rewards})),
        "exception_info": trial.cause.map(|cause| json!({
            "exception_type": get_exception_name(cause),
            "exception_message": trial.detail.as_deref().unwrap_or_default(),
            "exception_traceback": "",
            "occurred_at": timestamp(clock.or(Some(0))),
        })),
        "started_at": timestamp(trial.started_at),
        "finished_at": timestamp(clock),
        "environment_setup": setup,
        "agent_execution": execution,
        "verifier": verifier,
    })
}

pub(super) fn config(run: &Run, trials: &[Trial]) -> Value {
    let agents: BTreeMap<String, Value> =
        trials.iter().map(agent).map(|agent| (agent.to_string(), agent)).collect();
    let tasks: BTreeSet<String> =
        trials.iter().map(|trial| folder_name(&trial.task, 200)).collect();
    json!({
        "job_name": run.run,
        "n_attempts": trials.iter().map(|trial| trial.attempt).max().unwrap_or(1),
        "agents": agents.into_values().collect::<Value>(),
        "tasks": tasks.iter().map(|path| json!({"path": path})).collect::<Value>(),
    })
}

pub(super) fn result(run: &Run, trials: &[Trial]) -> Value {
    let mut evals = BTreeMap::<String, Vec<&Trial>>::new();
    for trial in trials {
        let model = trial.model.as_ref().map(|model| format!("__{model}")).unwrap_or_default();
        evals.entry(format!("{}{model}__adhoc", trial.harness)).or_default().push(trial);
    }
    json!({
        "id": job_id(run),
        "started_at": timestamp(Some(run.started_at)),
        "finished_at": timestamp(run.finished_at),
        "n_total_trials": run.planned,
        "stats": {
            "n_completed_trials": trials.len(),
            "n_errored_trials": trials.iter().filter(|trial| trial.cause.is_some()).count(),
            "evals": evals.iter().map(|(key, trials)| (key.as_str(), eval(trials))).collect::<Value>(),
            "n_input_tokens": sum(trials.iter().map(Trial::all_input_tokens)),
            "n_cache_tokens": sum(trials.iter().map(|trial| trial.cache_read_tokens)),
            "n_output_tokens": sum(trials.iter().map(|trial| trial.output_tokens)),
            "cost_usd": sum(trials.iter().map(|trial| trial.cost_usd)),
        },
    })
}

/// As Harbor counts: a missing reward is 0.
fn eval(trials: &[&Trial]) -> Value {
    let names_by = |key: fn(&Trial) -> Option<String>| {
        let mut names = BTreeMap::<String, Vec<String>>::new();
        for (key, trial) in trials.iter().filter_map(|trial| Some((key(trial)?, trial))) {
            names.entry(key).or_default().push(trial_name(trial));
        }
        names
    };
    json!({
        "n_trials": trials.iter().filter(|trial| trial.reward.is_some()).count(),
        "n_errors": trials.iter().filter(|trial| trial.cause.is_some()).count(),
        "metrics": [{"mean": trials.iter().filter_map(|trial| trial.reward).sum::<f64>() / trials.len() as f64}],
        "reward_stats": {"reward": names_by(|trial| trial.reward.map(|reward| format!("{reward:?}")))},
        "exception_stats": names_by(|trial| trial.cause.map(get_exception_name)),
    })
}
