//! Harbor's jobs and the results of their trials.

use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

use factory_evals::Rewards;
use factory_records::{Trial, digest, redact};
use regex::Regex;
use serde_json::{Map, Value};

use super::harbor_logs::TrialLogs;
use crate::{
    blame::{Exception, Stage},
    export::TrialExtra,
    found::{Format, Found, Origin, State},
    masking::{MASK, MASKING_HINT},
    source::{Source, file_name},
    transcript::Claim,
    values::{Tokens, count, dollars, instant, items, seconds_between, sum, text, word},
};

/// The prompt count, its cached part and the output count in an `agent_result`.
const TOKEN_KEYS: [&str; 3] = ["n_input_tokens", "n_cache_tokens", "n_output_tokens"];

/// What a job's own files say. A folder of trials may have none.
pub(crate) struct Job {
    id: Option<String>,
    origin: Origin,
}

pub(crate) fn is_trial(file: &Value) -> bool {
    file["trial_name"].is_string()
        && ["task", "agent_info", "task_name"].iter().any(|key| file.get(key).is_some())
}

impl Job {
    pub fn new(source: &Source, folder: &Path, config: &Value, result: &Value) -> Self {
        let name = word(&config["job_name"]).unwrap_or_else(|| file_name(folder).into());
        let planned = count(&result["n_total_trials"]).unwrap_or(0);
        Self {
            id: word(&result["id"]),
            origin: Origin::of_run(source, name.clone(), name, folder, planned),
        }
    }

    /// `result` is null for a trial that never finished.
    pub fn trial(&self, source: &Source, folder: &Path, config: &Value, result: &Value) -> Found {
        let config = result.get("config").unwrap_or(config);
        let name = word(&result["trial_name"]).or(word(&config["trial_name"])).unwrap_or_default();
        let job_id = word(&config["job_id"]);
        // An unfinished trial has no id of its own yet.
        let id = format!("{} {name}", job_id.clone().or(word(&result["id"])).unwrap_or_default());
        let origin = Origin {
            id: self.id.clone().or(job_id).unwrap_or(self.origin.id.clone()),
            ..self.origin.clone()
        };
        let mut found = Found::new(Format::Harbor, &id, folder, Arc::new(origin));
        found.masked_trial_id = (source.masked_digits.get_digit(folder))
            .map(|digit| Format::Harbor.compute_trial_id(&id.replace(digit, MASK)));
        describe(&mut found, config, result);
        if result.is_null() {
            found = found.unfinished();
        } else {
            grade(&mut found, result);
            restore(&mut found, &result["agent_result"]["metadata"]["factory"]);
        }
        let logs = TrialLogs::new(folder, result, &found.trial);
        found.bytes = logs.bytes();
        found.read = Box::new(move |source| logs.read(source));
        found
    }
}

fn describe(found: &mut Found, config: &Value, result: &Value) {
    let (trial, agent, info, task) =
        (&mut found.trial, &config["agent"], &result["agent_info"], &config["task"]);
    let folder = || {
        Some(task["path"].as_str()?.trim_end_matches('/').rsplit(['/', '\\']).next()?.to_owned())
    };
    trial.task =
        word(&result["task_name"]).or(word(&task["name"])).or_else(folder).unwrap_or_default();
    let checksum = word(&result["task_checksum"]).unwrap_or_else(|| digest(&trial.task));
    trial.task_hash = format!("harbor:{checksum:.16}");
    trial.harness = [&info["name"], &agent["name"], &agent["import_path"]]
        .into_iter()
        .find_map(word)
        .unwrap_or("oracle".to_owned());
    trial.harness_version = word(&info["version"]).filter(|version| version != "unknown");
    let named = [&info["model_info"]["provider"], &info["model_info"]["name"]].map(word);
    trial.source_model = word(&agent["model_name"])
        .or(named.into_iter().flatten().reduce(|a, b| format!("{a}/{b}")));
    trial.reasoning_effort = word(&agent["kwargs"]["reasoning_effort"]);
    trial.limits = super::harbor_limits::read_limits(config);
    trial.started_at = instant(&result["started_at"]);

    let of_agent = [
        "name",
        "import_path",
        "kwargs",
        "env",
        "mcp_servers",
        "skills",
        "resume_trajectory",
        "override_timeout_sec",
        "max_timeout_sec",
    ];
    let of_trial = [
        "timeout_multiplier",
        "agent_timeout_multiplier",
        "extra_instructions",
        "extra_instruction_paths",
    ];
    let given = of_agent
        .map(|key| (key, &agent[key]))
        .into_iter()
        .chain(of_trial.map(|key| (key, &config[key])));
    let given = given.filter(|(_, value)| value.as_f64() != Some(1.0) && **value != false);
    let mut given: Value = given.map(|(key, value)| (key, value.clone())).collect();
    given["kwargs"] = without_columns(&agent["kwargs"]);
    found.settings = identity(&given);
}

/// Without the settings that have columns of their own.
pub(super) fn without_columns(kwargs: &Value) -> Value {
    let all = kwargs.as_object().into_iter().flatten();
    all.filter(|(key, _)| !["reasoning_effort", "model_name"].contains(&key.as_str()))
        .map(|(key, value)| (key, value.clone()))
        .collect()
}

/// Settings without defaults, endpoints and keys, which differ between runs of one variant.
pub(crate) fn identity(settings: &Value) -> Value {
    static NO_PART: LazyLock<Regex> = LazyLock::new(|| {
        let ends = "api_?base|url|endpoint|host|proxy|key|key_id|token|secret|password|session_id|logs_dir";
        Regex::new(&format!(
            "(?i)({ends})$|(^|_)(api_?key|secret|password|bearer|credentials?|auth)(_|$)|_token_"
        ))
        .expect("it is valid")
    });
    match settings {
        Value::Object(all) => {
            let kept = all.iter().filter(|(key, _)| !NO_PART.is_match(key));
            let mut kept: Map<_, _> =
                kept.map(|(key, value)| (key.clone(), identity(value))).collect();
            kept.retain(|_, value| !value.is_null());
            kept.sort_keys();
            if kept.is_empty() { Value::Null } else { kept.into() }
        }
        Value::Array(all) if all.is_empty() => Value::Null,
        Value::Array(all) => all.iter().map(identity).collect(),
        Value::String(text) => redact(text).into(),
        Value::Number(number) => number.as_f64().into(),
        other => other.clone(),
    }
}

pub(super) fn claim(used: &Value) -> Claim {
    let [prompt, read, output] = TOKEN_KEYS.map(|key| count(&used[key]));
    let is_invalid = |key: &str| !used[key].is_null() && count(&used[key]).is_none();
    // Without the cached part, the prompt count cannot be split into buckets.
    let prompt = prompt.filter(|_| !is_invalid("n_cache_tokens"));
    Claim {
        tokens: Tokens::within(prompt, read, None, output).reported(),
        cost_usd: dollars(&used["cost_usd"]),
        is_partial: TOKEN_KEYS.into_iter().any(is_invalid),
    }
}

/// Returns the object that holds a result's rewards. The earliest versions had one, with no name.
fn get_written_rewards(result: &Value) -> &Value {
    let verdict = &result["verifier_result"];
    [&verdict["rewards"], &verdict["scores"]]
        .into_iter()
        .find(|value| value.is_object())
        .unwrap_or(verdict)
}

/// Returns the name and the value of each reward in `result` that is not a number.
fn list_invalid_rewards(result: &Value) -> Vec<(&String, &Value)> {
    let written = get_written_rewards(result);
    let rewards = Rewards::numbers_in(written);
    // Text beside valid rewards is a note, unless it is the overall reward or is masked.
    let is_invalid = |(name, value): &(&String, &Value)| {
        let is_masked =
            value.as_str().is_some_and(|text| text.contains(MASK) && !text.contains(' '));
        let is_reward = *name == "reward" || rewards.0.is_empty() || is_masked;
        // `NaN` is read as null. In the earliest versions, null means that there is no reward.
        let is_absent = value.is_null() && std::ptr::eq(written, &result["verifier_result"]);
        let is_required_part = value.is_null() && written.get("reward").is_none();
        (is_reward || is_required_part) && !is_absent && !rewards.0.contains_key(*name)
    };
    written.as_object().into_iter().flatten().filter(is_invalid).collect()
}

/// Reports the values that cannot be read in `result`, a trial's result from the file at `path`.
pub(crate) fn validate_result(source: &Source, path: &Path, result: &Value) {
    source.validate(path, "", result);
    for (name, value) in list_invalid_rewards(result) {
        let value = value.to_string();
        let hint = if value.contains(MASK) { format!(" ({MASKING_HINT})") } else { String::new() };
        source.skip(path, format!("the reward `{name:.80}` is {value:.80}, not a number, so the trial has no reward{hint}"));
    }
    let verdict = &result["verifier_result"];
    if !verdict.is_null() && !verdict.is_object() {
        source.skip(path, "`verifier_result` is not an object, so the trial has no reward");
    }
}

/// A trial of several steps gives its usage, times and errors for each of them.
fn grade(found: &mut Found, result: &Value) {
    let steps = items(&result["step_results"]);
    let own_or_steps = |key: &str| -> Vec<&Value> {
        let of_steps = steps.iter().map(|step| &step[key]).filter(|value| !value.is_null());
        if result[key].is_null() { of_steps.collect() } else { vec![&result[key]] }
    };
    let seconds = |key| {
        let span = |phase: &Value| {
            seconds_between(instant(&phase["started_at"]), instant(&phase["finished_at"]))
        };
        sum(own_or_steps(key).into_iter().map(span))
    };
    let trial = &mut found.trial;
    trial.setup_seconds = sum([seconds("environment_setup"), seconds("agent_setup")]);
    (trial.agent_seconds, trial.verifier_seconds) =
        (seconds("agent_execution"), seconds("verifier"));

    found.claim = claim(&result["agent_result"]);

    let end_times = own_or_steps("verifier").into_iter().chain([result]);
    trial.graded_at = end_times.filter_map(|phase| instant(&phase["finished_at"])).max();

    let rewards = Rewards::numbers_in(get_written_rewards(result));
    if !rewards.0.is_empty() && list_invalid_rewards(result).is_empty() {
        rewards.record(trial);
    }

    if let Some(exception) = own_or_steps("exception_info").first() {
        let [name, message] =
            ["exception_type", "exception_message"].map(|key| text(&exception[key]));
        let has_begun = |key| !own_or_steps(key).is_empty();
        let stage =
            match (has_begun("agent_execution") || trial.reward.is_some(), has_begun("verifier")) {
                (false, _) => Stage::Setup,
                (true, true) if trial.reward.is_none() => Stage::Verifier,
                (true, _) => Stage::Agent,
            };
        trial.detail = Some(format!("{name}: {:.2000}", redact(message.trim())));
        let traceback = text(&exception["exception_traceback"]);
        found.exception = Some(Exception { name, message, traceback, stage });
    }
}

/// Our own export says what Harbor's fields cannot, unless it has since been graded again.
fn restore(found: &mut Found, metadata: &Value) {
    let Ok(TrialExtra { trial, is_replaced }) = serde_json::from_value(metadata.clone()) else {
        return;
    };
    let is_id =
        trial.trial_id.len() == 16 && trial.trial_id.bytes().all(|digit| digit.is_ascii_hexdigit());
    let tokens = ["input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens"]
        .map(|name| &metadata["trial"][name]);
    let is_sane = tokens.iter().all(|value| value.is_null() || count(value).is_some());
    if is_id && is_sane && trial.reward == found.trial.reward {
        if trial.outcome.is_none() {
            found.origin = Arc::new(Origin::of_logs(found.origin.name.clone()));
        }
        found.trial = Trial { source: found.trial.source.take(), ..trial };
        found.state = State::Restored { is_replaced };
    }
}
