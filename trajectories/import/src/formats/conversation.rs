//! Groups log files into conversations.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem::take,
    path::PathBuf,
    sync::Arc,
};

use super::{atif, claude_code, codex, logs::Log, mini_swe_agent};
use crate::{
    found::{Format, Found, Origin},
    source::Source,
    transcript::Transcript,
};

/// One conversation's files, the main one first.
pub(crate) struct Conversation(Vec<Log>);

/// Something that two files of one conversation have in common.
#[derive(Eq, Hash, PartialEq)]
enum Link<'a> {
    Session(Format, &'a str),
    Message(u64),
}

/// Groups the logs that share a session, a parent or a message, directly or through other logs.
pub(crate) fn group_conversations(mut logs: Vec<Log>) -> Vec<Conversation> {
    let included: HashSet<PathBuf> = logs
        .iter()
        .flat_map(|log| log.includes.iter().filter(|part| **part != log.path).cloned())
        .collect();
    logs.retain(|log| !included.contains(&log.path));
    // Codex threads are read in the order of their creation, and of two copies the larger is first.
    logs.sort_by_cached_key(|log| {
        let thread_order = log
            .thread
            .as_ref()
            .map(|thread| (thread.created_at, thread.has_history_base, thread.rollout_id.clone()));
        (
            log.is_subagent,
            log.first_message.is_none(),
            thread_order,
            Reverse(log.bytes),
            log.path.clone(),
        )
    });
    logs.dedup_by(|first, second| first.path == second.path);

    let mut parents: Vec<usize> = (0..logs.len()).collect();
    let mut first_indexes = HashMap::new();
    for (index, log) in logs.iter().enumerate() {
        let sessions = log.session_ids.iter().map(|id| Link::Session(log.format, id));
        for link in sessions.chain(log.message_hashes.iter().copied().map(Link::Message)) {
            let other_index = *first_indexes.entry(link).or_insert(index);
            let own_root = find_root(&mut parents, index);
            let other_root = find_root(&mut parents, other_index);
            parents[own_root.max(other_root)] = own_root.min(other_root);
        }
    }
    let mut groups = BTreeMap::<usize, Vec<Log>>::new();
    for (index, mut log) in logs.into_iter().enumerate() {
        drop(take(&mut log.message_hashes));
        let files = groups.entry(find_root(&mut parents, index)).or_default();
        if !files.iter().any(|kept| is_copy(&log, kept)) {
            files.push(log);
        }
    }
    groups.into_values().map(Conversation).collect()
}

/// Returns the root of `index` in the disjoint-set forest `parents`, and shortens the path to it.
fn find_root(parents: &mut [usize], mut index: usize) -> usize {
    while parents[index] != index {
        parents[index] = parents[parents[index]];
        index = parents[index];
    }
    index
}

/// Returns whether `log` is a copy of `kept`, a file of its conversation that is at least as large.
fn is_copy(log: &Log, kept: &Log) -> bool {
    match (&log.thread, &kept.thread) {
        (Some(thread), Some(kept_thread)) => thread.rollout_id == kept_thread.rollout_id,
        // Claude Code's reader skips repeated messages itself.
        _ => log.format != Format::ClaudeCode,
    }
}

impl Conversation {
    /// Appends the conversation's steps to `out`.
    pub fn read(&self, source: &Source, out: &mut Transcript) {
        let main = &self.0[0];
        match main.format {
            Format::ClaudeCode => {
                let paths: Vec<PathBuf> = self.0.iter().map(|log| log.path.clone()).collect();
                claude_code::read(source, &paths, out);
            }
            Format::Codex => {
                let rollouts = self
                    .0
                    .iter()
                    .filter_map(|log| Some((log.path.as_path(), log.thread.as_ref()?)));
                codex::read(source, &rollouts.collect::<Vec<_>>(), out);
            }
            Format::MiniSweAgent => _ = mini_swe_agent::read_file(source, &main.path, out),
            _ => _ = atif::read(source, &main.path, out),
        }
    }

    /// Describes the conversation as a trial of real use.
    pub fn into_found(self) -> Found {
        let main = &self.0[0];
        let origin = Arc::new(Origin::of_logs(format!("{}-logs", main.agent)));
        let id = main.first_message.as_ref().unwrap_or(&main.conversation);
        let mut found = Found::new(main.format, id, &main.path, origin);
        found.trial.conversation_id = Some(main.conversation.clone());
        let session_ids: BTreeSet<&String> =
            self.0.iter().flat_map(|log| &log.session_ids).collect();
        found.session_ids = session_ids.into_iter().cloned().collect();
        found.is_offshoot = main.is_subagent;
        found.includes = main
            .includes
            .iter()
            .filter(|part| **part != main.path)
            .map(|part| part.display().to_string())
            .collect();
        found.bytes = self.0.iter().map(|log| log.bytes).sum();
        found.read = Box::new(move |source| {
            let mut out = Transcript::default();
            self.read(source, &mut out);
            out
        });
        found
    }
}
