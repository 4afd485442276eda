//! What the agent and the verifier left in a Harbor trial's folder.

use std::{
    mem::take,
    path::{Path, PathBuf},
};

use factory_evals::{pytest_results, test_result};
use factory_records::{Role, TestResult, Trial};
use serde_json::Value;
use walkdir::WalkDir;

use super::{
    agent_log::read_output_tail,
    atif,
    conversation::group_conversations,
    harbor,
    logs::{Log, is_json_lines_name},
    mini_swe_agent,
};
use crate::{
    source::{Source, file_name, is_present, size},
    transcript::{Claim, Coverage, Transcript},
    unrecognized::is_result_name,
    values::{items, text, word},
};

const ATIF: &str = "agent/trajectory.json";
const COMPRESSED_ATIF: &str = "agent/trajectory.json.zst";
const MINI: &str = "agent/mini-swe-agent.trajectory.json";
const STREAM: &str = "agent/claude-code.txt";
const OUTPUT: &str = "verifier/test-stdout.txt";

pub(super) struct TrialLogs {
    /// The trial's folder, or one for each of its steps, with what the result says that it used.
    folders: Vec<(PathBuf, Claim)>,
    /// Terminus times each request, apart from the commands that follow it.
    request_seconds: Vec<f64>,
    /// The agent whose output may explain the outcome. `None` for a pass.
    failed_agent: Option<String>,
}

impl TrialLogs {
    pub fn new(folder: &Path, result: &Value, trial: &Trial) -> Self {
        let step = |step: &Value| {
            let name = Path::new(step["step_name"].as_str()?).file_name()?;
            Some((folder.join("steps").join(name), harbor::claim(&step["agent_result"])))
        };
        let mut folders: Vec<_> = items(&result["step_results"]).iter().filter_map(step).collect();
        if !folders.iter().any(|(step, _)| step.is_dir()) {
            folders.push((folder.to_owned(), Claim::default()));
        }
        let times = items(&result["agent_result"]["metadata"]["api_request_times_msec"]);
        let has_passed = trial.reward.is_some_and(|reward| reward >= 1.0);
        Self {
            folders,
            failed_agent: (!has_passed).then(|| trial.harness.clone()),
            request_seconds: times
                .iter()
                .filter_map(Value::as_f64)
                .map(|ms| ms.round() / 1000.0)
                .collect(),
        }
    }

    pub fn bytes(&self) -> u64 {
        self.folders
            .iter()
            .flat_map(|(folder, _)| {
                [ATIF, MINI, STREAM, OUTPUT].map(|file| size(&folder.join(file)))
            })
            .sum()
    }

    pub fn read(&self, source: &Source) -> Transcript {
        let mut out = Transcript::default();
        let mut claims = Vec::new();
        let mut native_paths = Vec::new();
        let mut has_all_native_logs = true;
        for (directory, claim) in &self.folders {
            let paths = list_native_logs(directory);
            if read_trajectory(source, directory, &mut out) {
                has_all_native_logs &= !paths.is_empty();
            } else {
                read_without_trajectory(source, directory, &paths, &mut out);
            }
            native_paths.extend(paths);
            if let Some(agent_name) = &self.failed_agent {
                out.agent_output = read_output_tail(source, directory, agent_name);
            }
            // A conversation that was resumed gives its totals so far.
            if take(&mut out.is_resumed) {
                claims.pop();
            }
            let own = take(&mut out.claim);
            let token_claim = if claim.tokens.is_some() { *claim } else { own };
            claims.push(Claim { cost_usd: claim.cost_usd.or(own.cost_usd), ..token_claim });
            verifier(source, &directory.join("verifier"), &mut out);
        }
        out.claim = claims.into_iter().fold(Claim::default(), Claim::and);
        if has_all_native_logs && !native_paths.is_empty() {
            // All steps' logs are read together, as a resumed session repeats the earlier steps.
            let mut native = Transcript::default();
            read_native_logs(&source.with_errors_as_warnings(), &native_paths, &mut native);
            out.native = Some(Box::new(native));
        }
        let replies = out.lines.iter_mut().map(|line| &mut line.step);
        let replies: Vec<_> = replies
            .filter(|step| step.role == Role::Assistant && step.subagent.is_none())
            .collect();
        // A timeout leaves one request more than replies.
        if matches!(self.request_seconds.len().checked_sub(replies.len()), Some(0 | 1)) {
            replies
                .into_iter()
                .zip(&self.request_seconds)
                .for_each(|(step, took)| step.seconds = Some(*took));
        }
        out
    }
}

/// Reads the trajectory in a trial's or a step's `directory`. Returns false if there is none.
fn read_trajectory(source: &Source, directory: &Path, out: &mut Transcript) -> bool {
    // Harbor's conversion of mini-swe-agent's loses the commands, their exit codes and the ending.
    mini_swe_agent::read_file(source, &directory.join(MINI), out)
        || [ATIF, "trajectory.json", COMPRESSED_ATIF]
            .iter()
            .any(|name| atif::read(source, &directory.join(name), out))
}

/// Reads the steps from the agent's own logs, `native_paths`, or from the oracle's output.
fn read_without_trajectory(
    source: &Source,
    directory: &Path,
    native_paths: &[PathBuf],
    out: &mut Transcript,
) {
    let first_index = out.lines.len();
    read_native_logs(source, native_paths, out);
    // The logs' totals are in `Transcript::native`. Those of the result cover every step.
    out.claim = Claim::default();
    out.lines[first_index..].iter_mut().for_each(|line| line.coverage = Coverage::TokensAndCost);
    if let Some(output) = source.text(&directory.join("agent/oracle.txt")) {
        out.say(Role::Tool, output, None);
    }
    if out.lines.len() > first_index {
        return;
    }
    for path in list_files(&directory.join("agent")) {
        let name = file_name(&path).to_lowercase();
        let is_read = native_paths.contains(&path)
            || [ATIF, MINI, COMPRESSED_ATIF].iter().any(|name| path.ends_with(name));
        if !is_read && (is_result_name(&name) || name == "codex.txt") {
            let reason = "its trial was imported without steps, which are read only from \
                `agent/trajectory.json`, `agent/claude-code.txt` or `agent/sessions`";
            source.warn(&path, reason);
        }
    }
}

fn list_files(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries =
        WalkDir::new(directory).follow_root_links(false).sort_by_file_name().into_iter().flatten();
    entries.filter(|entry| !entry.file_type().is_dir()).map(|entry| entry.into_path())
}

/// Returns the paths of Claude Code's and Codex's own logs in a trial's or a step's `directory`.
fn list_native_logs(directory: &Path) -> Vec<PathBuf> {
    let sessions = list_files(&directory.join("agent/sessions"));
    let sessions = sessions.filter(|path| is_json_lines_name(&file_name(path)));
    sessions.chain(Some(directory.join(STREAM)).filter(|path| is_present(path))).collect()
}

fn read_native_logs(source: &Source, paths: &[PathBuf], out: &mut Transcript) {
    let identify = |path: &PathBuf| match Log::identify(source, path) {
        Ok(log) => log,
        // An agent that never started leaves them empty, or with only its error message.
        Err(_) if size(path) == 0 => None,
        Err(cause) if path.ends_with(STREAM) => {
            source.warn(path, cause);
            None
        }
        Err(cause) => {
            source.skip(path, cause);
            out.missing_request_count += 1;
            None
        }
    };
    let logs = paths.iter().filter_map(identify).collect();
    for conversation in group_conversations(logs) {
        conversation.read(source, out);
    }
}

fn verifier(source: &Source, folder: &Path, out: &mut Transcript) {
    let streams =
        ["test-stdout.txt", "test-stderr.txt"].map(|name| source.text(&folder.join(name)));
    let output = streams.into_iter().flatten().reduce(|stdout, stderr| stdout + &stderr);
    let test = |test: &Value| {
        let named = test_result(&text(&test["name"]), &text(&test["status"]));
        TestResult { message: word(&test["message"]).or(named.message), ..named }
    };
    match source.json::<Value>(&folder.join("ctrf.json")) {
        Some(report) => out.tests.extend(items(&report["results"]["tests"]).iter().map(test)),
        None => out.tests.extend(pytest_results(output.as_deref().unwrap_or_default())),
    }
    if let Some(output) = output {
        out.say(Role::Verifier, output, None);
    }
}
