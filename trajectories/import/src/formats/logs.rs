//! Tells agents' logs apart by their content.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{atif, claude_code, codex_thread::Thread, mini_swe_agent};
use crate::{
    found::Format,
    source::{Source, file_name, parse},
    unrecognized::report_unrecognized_file,
    values::word,
};

/// One file of an agent's own.
pub(crate) struct Log {
    pub(super) format: Format,
    pub(super) path: PathBuf,
    pub(super) bytes: u64,
    pub(super) agent: String,
    /// The id of its conversation. For a Codex subagent or fork, that of the parent.
    pub(super) conversation: String,
    /// The ids of the sessions or threads whose messages it holds.
    pub(super) session_ids: HashSet<String>,
    /// Hashes of its messages' ids, which a resumed or forked Claude Code session repeats.
    pub(super) message_hashes: Vec<u64>,
    /// The first message's id, in a Claude Code project log.
    pub(super) first_message: Option<String>,
    pub(super) thread: Option<Thread>,
    pub(super) is_subagent: bool,
    pub(super) includes: Vec<PathBuf>,
}

/// The fields of a Claude Code line that identify it across files.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct LineIds {
    session_id: Option<String>,
    uuid: Option<String>,
    request_id: Option<String>,
    timestamp: Value,
    forked_from: Value,
    message: Option<MessageId>,
}

#[derive(Deserialize)]
struct MessageId {
    id: Option<String>,
}

/// Returns whether the lowercase file name `name` is that of a file with one JSON value per line.
pub(crate) fn is_json_lines_name(name: &str) -> bool {
    let name = name.strip_suffix(".zst").unwrap_or(name);
    [".jsonl", ".jsonl.record", ".ndjson", "claude-code.txt"]
        .iter()
        .any(|suffix| name.ends_with(suffix))
}

impl Log {
    /// Returns `None` for a valid file of another kind, and reports it if it looks like a log.
    pub fn identify(source: &Source, path: &Path) -> Result<Option<Self>> {
        let text = source.read(path)?;
        let name = file_name(path).to_lowercase();
        let log = match Self::identify_lines(path, &text) {
            Some(log) => Some(log),
            None if is_json_lines_name(&name) || name.ends_with(".txt") => {
                let is_json = |text: &str| parse::<Value>(text).is_ok();
                ensure!(
                    list_object_lines(&text).any(is_json) || is_json(&text),
                    "it holds no whole line of JSON"
                );
                None
            }
            None => Self::identify_document(path, &name, &text)?,
        };
        if log.is_none() {
            report_unrecognized_file(source, path, &text);
        }
        Ok(log.map(|log| Self { bytes: text.len() as u64, ..log }))
    }

    fn new(format: Format, path: &Path, conversation: String) -> Self {
        Self {
            format,
            path: path.to_owned(),
            bytes: 0,
            agent: format.to_string(),
            session_ids: HashSet::from([conversation.clone()]),
            conversation,
            message_hashes: Vec::new(),
            first_message: None,
            thread: None,
            is_subagent: false,
            includes: Vec::new(),
        }
    }

    /// Recognizes a Codex rollout by its header, and a Claude Code log by its first message.
    fn identify_lines(path: &Path, text: &str) -> Option<Self> {
        let keys = ["\"session_meta\"", "\"instructions\"", "\"sessionId\"", "\"session_id\""];
        let lines =
            list_object_lines(text).filter(|line| keys.iter().any(|key| line.contains(key)));
        for line in lines.filter_map(|line| parse::<Value>(line).ok()) {
            if let Some(thread) = Thread::from_header(&line, path) {
                let conversation = thread.parent_id.as_ref().unwrap_or(&thread.id);
                let mut log = Self::new(Format::Codex, path, conversation.clone());
                log.session_ids.insert(thread.id.clone());
                log.is_subagent = thread.parent_id.is_some();
                log.thread = Some(thread);
                return Some(log);
            }
            if let Some(session_id) = claude_code::session(&line) {
                let mut log = Self::new(Format::ClaudeCode, path, session_id);
                log.is_subagent = line["isSidechain"] == true;
                if !log.is_subagent && line.get("sessionId").is_some() {
                    log.first_message = word(&line["uuid"]);
                    log.collect_message_ids(text);
                }
                return Some(log);
            }
        }
        None
    }

    fn collect_message_ids(&mut self, text: &str) {
        let lines = list_object_lines(text).filter(|line| line.contains("\"uuid\""));
        for line in lines.filter_map(|line| parse::<LineIds>(line).ok()) {
            let original_id = word(&line.forked_from["messageUuid"]);
            self.message_hashes.extend(line.uuid.iter().chain(&original_id).map(compute_hash));
            self.session_ids.extend(line.session_id);
            // A mock or a proxy may give the replies of unrelated sessions the same id.
            let request = line.request_id.or(word(&line.timestamp));
            let reply = line.message.and_then(|message| message.id).zip(request);
            self.message_hashes.extend(reply.map(compute_hash));
        }
    }

    /// Recognizes an ATIF or mini-swe-agent trajectory. `name` is the lowercase file name.
    fn identify_document(path: &Path, name: &str, text: &str) -> Result<Option<Self>> {
        let is_atif = text.contains("\"ATIF-v") || text.contains("\"step_id\"");
        let may_be_mini = name.contains("traj")
            || ["\"trajectory_format\"", "\"model_stats\""].iter().any(|key| text.contains(key));
        if !is_atif && !may_be_mini && !text.trim().is_empty() {
            return Ok(None);
        }
        let document: Value = parse(text)?;
        if is_atif && document.get("steps").is_some() && document.get("agent").is_some() {
            let document: atif::Document = serde_json::from_value(document)?;
            let (includes, agent) =
                (document.parts(path), document.agent().unwrap_or("unknown".to_owned()));
            return Ok(Some(Self {
                includes,
                agent,
                ..Self::new(Format::Atif, path, document.conversation_id())
            }));
        }
        let is_mini = document["trajectory_format"]
            .as_str()
            .is_some_and(|format| format.starts_with("mini-swe-agent"))
            || (name.ends_with(".traj.json") && !mini_swe_agent::messages(&document).is_empty());
        Ok(is_mini.then(|| {
            Self::new(Format::MiniSweAgent, path, mini_swe_agent::conversation_id(&document))
        }))
    }
}

fn list_object_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines().map(str::trim).filter(|line| line.starts_with('{') && line.len() > 2)
}

fn compute_hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
