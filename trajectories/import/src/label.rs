//! Names a found trial's harness, model and task.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Mutex,
};

use factory_models::Identity;
use factory_records::{Role, RunKind, Trial, digest, digest_of_parts, redact};

use crate::{
    blame::SYNTHETIC_MODEL,
    found::{Found, State},
    transcript::Transcript,
};

pub(crate) const NO_PROMPT: &str = "(no prompt)";
const TITLE_CHARACTERS: usize = 60;

/// Within one run, agents with the same settings are one variant: an agent that was not pinned may
/// update itself midway, and a trial that never started knows no version, nor its task's hash.
pub(crate) fn harmonise(run: &mut [Found]) {
    let mut agents = HashMap::<String, BTreeMap<_, u32>>::new();
    let mut tasks = HashMap::new();
    for Found { trial, settings, .. } in run.iter().filter(|one| one.state == State::Finished) {
        let seen = agents.entry(settings.to_string()).or_default();
        *seen.entry((trial.harness.clone(), trial.harness_version.clone())).or_default() += 1;
        let short_name = trial.task.rsplit('/').next().unwrap_or_default().to_owned();
        tasks.insert(short_name, (trial.task.clone(), trial.task_hash.clone()));
    }
    for one in run {
        let is_blank = one.state == State::Unfinished;
        let alike = agents.get(&one.settings.to_string()).into_iter().flatten();
        let alike = alike.filter(|((name, _), _)| is_blank || *name == one.trial.harness);
        if let Some(((name, version), _)) =
            alike.max_by_key(|((_, version), count)| (version.is_some(), **count))
        {
            (one.trial.harness, one.version) = (name.clone(), version.clone());
        }
        if let Some(task) = tasks.get(&one.trial.task).filter(|_| is_blank) {
            (one.trial.task, one.trial.task_hash) = task.clone();
        }
    }
}

/// What the user gave, to go with what each source says.
#[derive(Default)]
pub(crate) struct Labels {
    pub harness: Option<String>,
    pub model: Option<String>,
    known: Mutex<HashMap<String, Identity>>,
}

impl Labels {
    pub fn new(harness: Option<String>, model: Option<String>) -> Self {
        Self { harness, model, ..Self::default() }
    }

    pub fn identity(&self, spelling: &str) -> Identity {
        let mut known = self.known.lock().expect("no holder panics");
        known.entry(spelling.to_owned()).or_insert_with(|| Identity::of(spelling)).clone()
    }

    /// Names that an earlier import gave stay, unless the user gives others.
    pub fn trial(&self, found: &Found, told: &Transcript, stored: Option<&Trial>) -> Trial {
        let mut trial = found.trial.clone();
        let mut version = found.version.clone();
        if found.origin.kind == RunKind::RealUse {
            let request = redact(told.first_text(Role::User).unwrap_or(NO_PROMPT));
            (trial.task, trial.task_hash) = (title(&request), format!("log:{}", digest(&*request)));
            (trial.harness, version) =
                (told.agent.clone().unwrap_or("unknown".to_owned()), told.version.clone());
        }
        trial.harness_version = trial.harness_version.or(told.version.clone());
        trial.conversation_id = trial.conversation_id.or(told.conversation_id.clone());
        trial.reasoning_effort = trial
            .reasoning_effort
            .or(told.effort.clone().filter(|_| found.origin.kind == RunKind::RealUse));
        trial.started_at = trial.started_at.or(told.lines.iter().filter_map(|line| line.at).min());

        trial.served_model = most_used_model(told);
        let calls_model = calls_model(&trial);
        let given = [&trial.source_model, &told.model, &trial.served_model]
            .into_iter()
            .find_map(Clone::clone);
        let assumed = [
            &self.model,
            &stored.and_then(|stored| stored.source_model.clone()),
            &found.origin.likely_model,
        ];
        trial.source_model =
            given.or(assumed.into_iter().find_map(Clone::clone)).filter(|_| calls_model);
        if let Some(Identity { provider, model, family }) =
            trial.source_model.as_deref().map(|name| self.identity(name))
        {
            (trial.provider, trial.model, trial.family) = (provider, Some(model), Some(family));
        }

        // Runs that name no model may have used different ones, so they must not share a row.
        let apart =
            if calls_model && trial.model.is_none() { found.origin.id.as_str() } else { "" };
        let settings = found.settings.to_string();
        // An unfinished trial's names were only a guess, as were those of a run whose own files were damaged.
        let stored = stored
            .filter(|stored| stored.try_number >= trial.try_number && stored.harness != "unknown");
        trial.harness_hash = match stored.filter(|stored| {
            stored.model == trial.model && stored.try_number > 0 && !found.has_ignored_settings
        }) {
            Some(stored) => stored.harness_hash.clone(),
            None => digest_of_parts([
                &trial.harness,
                version.as_deref().unwrap_or_default(),
                &settings,
                apart,
            ]),
        };
        let earlier_name = stored.map(|stored| stored.harness.clone());
        trial.harness = self.harness.clone().or(earlier_name).unwrap_or(trial.harness);
        trial
    }
}

pub(crate) fn calls_model(trial: &Trial) -> bool {
    !["oracle", "nop"].contains(&trial.harness.as_str())
}

/// In the main conversation, if it has any reply.
fn most_used_model(told: &Transcript) -> Option<String> {
    let mut replies = BTreeMap::<_, u32>::new();
    for step in told.lines.iter().map(|line| &line.step) {
        if let Some(model) = step.model.as_ref().filter(|model| *model != SYNTHETIC_MODEL) {
            *replies.entry((step.subagent.is_none(), model)).or_default() += 1;
        }
    }
    replies
        .into_iter()
        .max_by_key(|&((is_main, _), count)| (is_main, count))
        .map(|((_, model), _)| model.clone())
}

/// The start of a request, without the tags that a slash command comes in.
fn title(request: &str) -> String {
    let words = request.split('<').flat_map(|piece| {
        let tag = piece.split_once('>').filter(|(tag, _)| !tag.contains(' '));
        tag.map_or(piece, |(_, after)| after).split_whitespace()
    });
    let start = words.take(TITLE_CHARACTERS).collect::<Vec<_>>().join(" ");
    format!("{start:.TITLE_CHARACTERS$}").trim_end().to_owned()
}
