//! The header of a Codex rollout, and the part of the rollout that is copied from its parent.

use std::{collections::HashSet, path::Path};

use factory_records::Instant;
use serde_json::Value;

use crate::{
    source::{Source, file_name},
    values::{instant, word},
};

/// Copied history is written all at once: within this time of the line before it.
const MAX_COPY_GAP_MS: i64 = 1000;

/// What the first line of a rollout says about its thread.
#[derive(Clone)]
pub(super) struct Thread {
    pub id: String,
    /// For a subagent, a review or a fork.
    pub parent_id: Option<String>,
    pub created_at: Option<Instant>,
    /// Equal for copies of one rollout. A reverted thread continues in a rollout with another id.
    pub rollout_id: String,
    /// The history is in another file, so none of it is copied.
    pub has_history_base: bool,
    is_fork: bool,
    /// The ordinal of the first line that is not copied.
    first_own_ordinal: Option<u64>,
}

impl Thread {
    /// Returns `None` if `line`, from the file at `path`, is not a rollout's header.
    pub fn from_header(line: &Value, path: &Path) -> Option<Self> {
        let is_early_form = line.get("instructions").is_some() && line["timestamp"].is_string();
        let meta = if line["type"] == "session_meta" {
            &line["payload"]
        } else {
            is_early_form.then_some(line)?
        };
        let id = word(&meta["id"])?;
        let parent_ids = [
            &meta["source"]["subagent"]["thread_spawn"]["parent_thread_id"],
            &meta["parent_thread_id"],
            &meta["forked_from_id"],
        ];
        let name = file_name(path);
        let revert_id = name.split_once(&format!("{id}_")).and_then(|(_, rest)| rest.get(..36));
        Some(Self {
            parent_id: parent_ids.into_iter().find_map(word),
            created_at: instant(&line["timestamp"]),
            rollout_id: format!("{id} {} {}", revert_id.unwrap_or_default(), meta["history_base"]),
            has_history_base: meta["history_base"].is_object(),
            is_fork: meta["forked_from_id"].is_string(),
            first_own_ordinal: meta["subagent_history_start_ordinal"].as_u64(),
            id,
        })
    }
}

/// The lines at the start of a rollout that repeat the parent's history.
#[derive(Default)]
pub(super) struct CopiedPrefix {
    /// This many lines are known to be copies, counting the header.
    pub line_count: usize,
    /// Where the end is not marked, lines before this time are taken as copies too.
    pub end_time: Option<Instant>,
    /// A copied `token_count` matches the parent's, so those that do not are the thread's own.
    pub has_known_totals: bool,
}

impl CopiedPrefix {
    /// Scans the rollout at `path`. `known_totals` holds the totals in the rollouts read so far.
    pub fn find(
        source: &Source,
        path: &Path,
        thread: &Thread,
        known_totals: &HashSet<Value>,
    ) -> Self {
        let mut prefix = Self::default();
        if thread.parent_id.is_none() || thread.has_history_base {
            return prefix;
        }
        let mut has_copy = thread.is_fork;
        let mut own_start = None;
        let mut line_count = 0;
        let mut previous_time = thread.created_at;
        let mut is_first_write = true;
        source.each_line(path, |line, _| {
            line_count += 1;
            let payload = &line["payload"];
            let at = instant(&line["timestamp"]).or(previous_time);
            is_first_write &=
                at.zip(previous_time).is_none_or(|(at, previous)| at - previous < MAX_COPY_GAP_MS);
            previous_time = at;
            let owner_key = if line["type"] == "session_meta" { "id" } else { "thread_id" };
            let is_own = payload[owner_key].as_str().map(|owner| owner == thread.id);
            let is_start = match thread.first_own_ordinal.zip(line["ordinal"].as_u64()) {
                Some((first_own_ordinal, ordinal)) => ordinal >= first_own_ordinal,
                // Codex ends the copy with the thread's settings, and repeats them on a resume.
                None => {
                    is_first_write
                        && is_own == Some(true)
                        && payload["type"] == "thread_settings_applied"
                }
            };
            if is_start {
                own_start.get_or_insert(line_count - 1);
            }
            let is_header = line["type"] == "session_meta";
            if is_own == Some(false) && (is_header || line["type"] == "token_usage_record") {
                has_copy = true;
                prefix.line_count = line_count;
            }
            // Without a copy, a subagent's first total may equal another's by chance.
            if has_copy && known_totals.contains(&payload["info"]["total_token_usage"]) {
                prefix.line_count = line_count;
                prefix.has_known_totals = true;
            }
        });
        match own_start {
            Some(line_count) if has_copy || thread.first_own_ordinal.is_some() => {
                Self { line_count, ..Self::default() }
            }
            _ => {
                let end_time = thread.created_at.map(|at| at + MAX_COPY_GAP_MS);
                Self { end_time: end_time.filter(|_| has_copy), ..prefix }
            }
        }
    }
}
