//! Explains why a file that looks like a result or a log is not imported.

use std::path::Path;

use crate::source::{Source, file_name};

const ARCHIVE_SUFFIXES: [&str; 7] =
    [".zip", ".tar", ".tgz", ".tar.gz", ".tar.xz", ".tar.bz2", ".tar.zst"];
const UNSUPPORTED_COMPRESSION_SUFFIXES: [&str; 4] = [".gz", ".xz", ".bz2", ".lz4"];

/// Reports a file that is not read because of its name, if the name suggests a result or a log.
pub(crate) fn report_unread_file(source: &Source, path: &Path) {
    let name = file_name(path).to_lowercase();
    let has_suffix = |suffixes: &[&str]| suffixes.iter().any(|suffix| name.ends_with(suffix));
    if has_suffix(&ARCHIVE_SUFFIXES) {
        source.warn(path, "it is an archive; unpack it to import its content");
    } else if is_result_name(&name) && has_suffix(&UNSUPPORTED_COMPRESSION_SUFFIXES) {
        source.skip(path, "only Zstandard (.zst) compression is read; decompress it first");
    } else if is_result_name(&name) {
        source.warn(
            path,
            "its name does not end in .json or .jsonl; rename it, or name it as a PATH",
        );
    } else if name == "codex.txt" {
        source.warn(path, CODEX_EXEC_REASON);
    }
}

const CODEX_EXEC_REASON: &str = "it is the output of `codex exec --json`, which has no usage for \
    each request; import the rollout in Codex's `sessions` directory";

/// Reports a file in no supported format, if its name or `text` suggests a result or a log.
pub(crate) fn report_unrecognized_file(source: &Source, path: &Path, text: &str) {
    let has_key = |keys: &[&str]| keys.iter().any(|key| text.contains(&format!("\"{key}\"")));
    let name = file_name(path).to_lowercase();
    if has_key(&["response_item", "event_msg", "token_usage_record"]) {
        source.skip(path, "it is a Codex rollout with no valid `session_meta` line");
    } else if has_key(&["thread.started", "turn.completed"]) {
        source.warn(path, CODEX_EXEC_REASON);
    } else if has_key(&["trial_name", "verifier_result", "is_resolved"]) && name.ends_with(".json")
    {
        let reason = "it looks like a trial's result, which is read only as `result.json` (Harbor) \
            or `results.json` (Terminal-Bench) in the trial's directory, with its trial and task name";
        source.warn(path, reason);
    } else if has_key(&["leafUuid", "modelUsage"])
        || (has_key(&["sessionId"]) && name.contains(".jsonl"))
    {
        source.warn(
            path,
            "it looks like a Claude Code log, but no line is a user or assistant message",
        );
    } else if is_result_name(&name) || has_key(&["step_id", "trajectory_format"]) {
        source.warn(path, "it is in no format that can be imported");
    }
}

/// Returns whether the lowercase file name `name` is typical of a result or a log.
pub(crate) fn is_result_name(name: &str) -> bool {
    let is_json = name.contains(".json");
    [".jsonl", ".ndjson"].iter().any(|part| name.contains(part))
        || (is_json && ["result", "traj", "rollout"].iter().any(|part| name.contains(part)))
}
