//! A trial that has been found, and whose steps are read only when it is stored.

use std::{path::Path, sync::Arc};

use factory_records::{Cause, RunKind, Trial, digest_of_parts};
use serde_json::Value;
use strum::Display;

use crate::{
    blame::Exception,
    source::Source,
    transcript::{Claim, Transcript},
};

#[derive(Clone, Copy, Debug, Display, Eq, Hash, Ord, PartialEq, PartialOrd)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum Format {
    Harbor,
    TerminalBench,
    Atif,
    ClaudeCode,
    Codex,
    MiniSweAgent,
}

impl Format {
    /// Returns the id of the trial that `source_id` names within this format.
    pub fn compute_trial_id(self, source_id: &str) -> String {
        digest_of_parts([&self.to_string(), source_id])
    }
}

/// The run that trials come from.
#[derive(Clone, Debug)]
pub(crate) struct Origin {
    pub kind: RunKind,
    pub id: String,
    pub name: String,
    pub folder: Option<String>,
    pub planned: u32,
    /// All of its folder is being imported, so what is not found in it is gone.
    pub is_whole: bool,
    /// The model that a folder above it is named for.
    pub likely_model: Option<String>,
}

#[derive(Clone, Copy, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum State {
    /// It stands for an attempt that has no result.
    Unfinished,
    Finished,
    /// Its row is one that we exported, and needs nothing worked out.
    Restored {
        is_replaced: bool,
    },
}

pub(crate) struct Found {
    pub trial: Trial,
    pub origin: Arc<Origin>,
    pub state: State,
    /// What sets this variant of its agent apart from others.
    pub settings: Value,
    /// The version that goes into the harness's hash.
    pub version: Option<String>,
    pub cause: Option<Cause>,
    /// The exception that the benchmark's runner recorded.
    pub exception: Option<Exception>,
    pub claim: Claim,
    /// Only a subagent or a fork of its conversation was found.
    pub is_offshoot: bool,
    /// The ids of the sessions or threads in its logs. The store may know it by any of them.
    pub session_ids: Vec<String>,
    /// The id that it has in a store that took it with a digit still masked.
    pub masked_trial_id: Option<String>,
    /// It is an entry in its job's or run's list of results, so a trial's own file is preferred.
    pub is_summary: bool,
    /// `--ignore-setting` removed some of `settings`.
    pub has_ignored_settings: bool,
    /// Files that are parts of it, and that an earlier import may have taken for logs of their own.
    pub includes: Vec<String>,
    /// Roughly how much `read` will read.
    pub bytes: u64,
    pub read: Box<dyn Fn(&Source) -> Transcript + Send + Sync>,
}

impl Found {
    /// `id` is what names it within its format.
    pub fn new(format: Format, id: &str, path: &Path, origin: Arc<Origin>) -> Self {
        let trial = Trial {
            trial_id: format.compute_trial_id(id),
            try_number: 1,
            source: Some(path.display().to_string()),
            source_format: Some(format.to_string()),
            ..Trial::default()
        };
        Self {
            trial,
            origin,
            state: State::Finished,
            settings: Value::Null,
            version: None,
            cause: None,
            exception: None,
            claim: Claim::default(),
            is_offshoot: false,
            session_ids: Vec::new(),
            masked_trial_id: None,
            is_summary: false,
            has_ignored_settings: false,
            includes: Vec::new(),
            bytes: 0,
            read: Box::new(|_| Transcript::default()),
        }
    }

    pub fn unfinished(mut self) -> Self {
        (self.state, self.cause, self.trial.try_number) =
            (State::Unfinished, Some(Cause::Cancelled), 0);
        self.trial.detail = Some("it had not finished when it was imported".to_owned());
        self
    }
}

impl Origin {
    pub fn of_run(source: &Source, id: String, name: String, folder: &Path, planned: u64) -> Self {
        Self {
            kind: RunKind::Imported,
            id,
            name,
            folder: Some(folder.display().to_string()),
            planned: planned.try_into().unwrap_or(0),
            is_whole: source.holds(folder),
            likely_model: folder.ancestors().skip(1).take(3).find_map(submitted_model),
        }
    }

    /// All of one agent's logs make one run.
    pub fn of_logs(name: String) -> Self {
        let id = format!("real use: {name}");
        Self {
            kind: RunKind::RealUse,
            id,
            name,
            folder: None,
            planned: 0,
            is_whole: false,
            likely_model: None,
        }
    }
}

/// The leaderboards name a submission's folder `DATE_AGENT_MODEL` or `AGENT__MODEL`.
fn submitted_model(folder: &Path) -> Option<String> {
    let name = folder.file_name()?.to_str()?;
    let is_dated = name
        .split_once('_')
        .is_some_and(|(date, _)| date.len() == 8 && date.parse::<u32>().is_ok());
    let model = if is_dated { name.splitn(3, '_').nth(2)? } else { name.split_once("__")?.1 };
    factory_models::Identity::of(model).maker().map(|_| model.to_owned())
}
