//! Terminal-Bench 1 runs.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use factory_evals::test_result;
use factory_records::{Cause, Role, digest_of_parts};
use serde_json::Value;

use super::harbor::{identity, without_columns};
use crate::{
    found::{Format, Found, Origin},
    source::{Source, file_name, size},
    transcript::Transcript,
    values::{Tokens, count, instant, items, parse_boolean, seconds_between, text, word},
};

pub(crate) const METADATA: &str = "run_metadata.json";
const MOST_ATTEMPTS: u64 = 1000;

pub(crate) struct Run {
    folder: PathBuf,
    metadata: Value,
    origin: Arc<Origin>,
}

pub(crate) fn is_trial(file: &Value) -> bool {
    file["task_id"].is_string() && file.get("is_resolved").is_some()
}

impl Run {
    pub fn new(source: &Source, folder: &Path) -> Self {
        let metadata: Value = source.json(&folder.join(METADATA)).unwrap_or_default();
        let name = word(&metadata["run_id"]).unwrap_or_else(|| file_name(folder).into());
        let id = word(&metadata["uuid"]).unwrap_or_else(|| format!("{name} {}", folder.display()));
        Self {
            folder: folder.to_owned(),
            origin: Origin::of_run(source, id, name, folder, 0).into(),
            metadata,
        }
    }

    /// From the run's own `results.json`, which holds trials that have no folder too.
    /// `own_ids` are the trials that have a file of their own, which is validated instead.
    pub fn list_trials(
        &self,
        source: &Source,
        results: &Value,
        own_ids: &HashSet<&str>,
    ) -> Vec<Found> {
        let found = |result: &Value| {
            let [task, name] = ["task_id", "trial_name"].map(|key| text(&result[key]));
            let last = |name: &str| PathBuf::from(Path::new(name).file_name().unwrap_or_default());
            let found = self.trial(&self.folder.join(last(&task)).join(last(&name)), result);
            if !own_ids.contains(found.trial.trial_id.as_str()) {
                source.validate(
                    &self.folder.join("results.json"),
                    format_args!("trial {name}: "),
                    result,
                );
            }
            Found { is_summary: true, ..found }
        };
        items(&results["results"]).iter().filter(|result| is_trial(result)).map(found).collect()
    }

    /// The attempts that were planned, and are not among `found`.
    pub fn missing(&self, found: &[Found]) -> Vec<Found> {
        let mut made = HashMap::<&str, HashSet<&str>>::new();
        for one in found.iter().filter(|one| one.origin.id == self.origin.id) {
            made.entry(&one.trial.task).or_default().insert(&one.trial.trial_id);
        }
        let attempts = count(&self.metadata["n_attempts"]).unwrap_or(1).min(MOST_ATTEMPTS) as usize;
        let is_subset = count(&self.metadata["n_tasks"]).is_some()
            || !items(&self.metadata["exclude_task_ids"]).is_empty();
        // They may be globs.
        let tasks = items(&self.metadata["task_ids"]).iter().filter_map(Value::as_str);
        let tasks = tasks.filter(|task| !is_subset && !task.contains(['*', '?', '[']));
        let missing = tasks.flat_map(|task| {
            (made.get(task).map_or(0, HashSet::len)..attempts).map(move |number| (task, number))
        });
        let blank = |(task, number)| {
            self.blank(&format!("{} {task} {number}", self.origin.id), &self.folder, task)
        };
        missing.map(|attempt| blank(attempt).unfinished()).collect()
    }

    fn blank(&self, id: &str, folder: &Path, task: &str) -> Found {
        let mut found = Found::new(Format::TerminalBench, id, folder, self.origin.clone());
        let (trial, metadata, settings) =
            (&mut found.trial, &self.metadata, &self.metadata["agent_kwargs"]);
        let [dataset, version] =
            ["dataset_name", "dataset_version"].map(|key| text(&metadata[key]));
        (trial.task, trial.task_hash) =
            (task.to_owned(), format!("tb1:{}", digest_of_parts([&dataset, &version, task])));
        // As Harbor spells an agent's name: `Factory Droid` is `factory-droid`.
        trial.harness = word(&metadata["agent_name"])
            .map_or("unknown".to_owned(), |name| name.to_lowercase().replace(' ', "-"));
        trial.source_model = word(&metadata["model_name"]).or(word(&settings["model_name"]));
        trial.reasoning_effort = word(&settings["reasoning_effort"]);
        found.settings = identity(&without_columns(settings));
        found
    }

    pub fn trial(&self, folder: &Path, result: &Value) -> Found {
        let task = text(&result["task_id"]);
        let by_place = || {
            format!(
                "{} {task} {} {}",
                self.origin.id, result["trial_name"], result["trial_started_at"]
            )
        };
        let mut found = self.blank(&word(&result["id"]).unwrap_or_else(by_place), folder, &task);
        let (trial, at) = (&mut found.trial, |key: &str| instant(&result[format!("{key}_at")]));
        trial.reward = parse_boolean(&result["is_resolved"]).map(f64::from);
        trial.graded_at = at("test_ended").max(at("trial_ended"));
        trial.started_at = at("trial_started").or(instant(&self.metadata["start_time"]));
        trial.setup_seconds = seconds_between(at("trial_started"), at("agent_started"));
        trial.agent_seconds = seconds_between(at("agent_started"), at("agent_ended"));
        trial.verifier_seconds = seconds_between(at("test_started"), at("test_ended"));
        let mode = text(&result["failure_mode"]).to_lowercase();
        found.cause = match mode.as_str() {
            "" | "unset" | "none" => None,
            "agent_timeout" => Some(Cause::Timeout),
            "context_length_exceeded" => Some(Cause::ContextFull),
            "output_length_exceeded" => Some(Cause::TokenLimit),
            "test_timeout" | "parse_error" => Some(Cause::Verifier),
            "agent_installation_failed" => Some(Cause::Sandbox),
            // It is also what a container that would not start is called.
            _ if trial.reward.is_none() && at("agent_started").is_none() => Some(Cause::Sandbox),
            _ => Some(Cause::Crashed),
        };
        trial.detail = found.cause.map(|_| mode);
        let [input, output] =
            ["total_input_tokens", "total_output_tokens"].map(|key| count(&result[key]));
        found.claim.tokens = Tokens::within(input, None, None, output).reported();

        let test = |(name, status): (&String, &Value)| test_result(name, &text(status));
        let tests: Vec<_> =
            result["parser_results"].as_object().into_iter().flatten().map(test).collect();
        let (instruction, folder) = (word(&result["instruction"]), folder.to_owned());
        found.bytes = ["results.json", "panes/post-agent.txt", "panes/post-test.txt"]
            .map(|file| size(&folder.join(file)))
            .iter()
            .sum();
        found.read = Box::new(move |source| {
            let mut out = Transcript::default();
            out.tests.clone_from(&tests);
            screens(source, &folder, instruction.clone(), &mut out);
            out
        });
        found
    }
}

/// Terminus keeps each prompt and reply. Of other agents there is only the screen.
fn screens(source: &Source, folder: &Path, mut instruction: Option<String>, out: &mut Transcript) {
    for number in 0.. {
        let episode = folder.join(format!("agent-logs/episode-{number}"));
        if !episode.is_dir() {
            break;
        }
        if let Some(prompt) =
            source.text(&episode.join("prompt.txt")).or_else(|| instruction.take())
        {
            out.say(if number == 0 { Role::User } else { Role::Tool }, prompt, None);
        }
        if let Some(reply) = ["response.json", "response.txt"]
            .iter()
            .find_map(|name| source.text(&episode.join(name)))
        {
            out.say(Role::Assistant, reply, None);
        }
    }
    let has_episodes = !out.lines.is_empty();
    let screen = |name: &str| source.text(&folder.join("panes").join(name));
    for (role, said) in [
        (Role::User, instruction),
        (Role::Tool, screen("post-agent.txt")),
        (Role::Verifier, screen("post-test.txt")),
    ] {
        if let Some(said) = said.filter(|_| role == Role::Verifier || !has_episodes) {
            out.say(role, said, None);
        }
    }
}
