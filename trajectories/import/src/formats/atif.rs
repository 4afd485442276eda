//! The Agent Trajectory Interchange Format, 1.0 to 1.8.

use std::{
    collections::HashSet,
    mem::take,
    path::{Component, Path, PathBuf},
};

use factory_models::PriceModifiers;
use factory_records::{Role, digest_of_parts};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{anthropic_usage::add_iterations, atif_results::decode_result};
use crate::{
    export::{CallExtra, StepExtra},
    source::{Source, file_name},
    transcript::{Claim, Coverage, Transcript},
    values::{Text, Tokens, count, dollars, instant, word},
};

const DEEPEST_SUBAGENT: usize = 32;

#[derive(Deserialize)]
pub(crate) struct Document {
    session_id: Option<String>,
    trajectory_id: Option<String>,
    #[serde(default)]
    agent: Value,
    steps: Vec<Step>,
    #[serde(default)]
    final_metrics: Value,
    continued_trajectory_ref: Option<String>,
    subagent_trajectories: Option<Vec<Document>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Step {
    step_id: Value,
    source: Text,
    message: Text,
    timestamp: Value,
    model_name: Option<String>,
    reasoning_effort: Value,
    reasoning_content: Text,
    tool_calls: Option<Vec<Call>>,
    observation: Option<Observation>,
    metrics: Value,
    is_copied_context: Option<bool>,
    extra: Option<Extra<StepExtra>>,
}

#[derive(Deserialize)]
struct Extra<T> {
    factory: Option<T>,
    /// What the converter added.
    #[serde(flatten)]
    fields: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call {
    tool_call_id: Text,
    function_name: Text,
    arguments: Value,
    extra: Option<Extra<CallExtra>>,
}

#[derive(Deserialize)]
struct Observation {
    results: Option<Vec<Answer>>,
}

#[derive(Deserialize)]
struct Answer {
    source_call_id: Option<String>,
    content: Option<Text>,
    subagent_trajectory_ref: Option<Vec<Reference>>,
    extra: Option<Extra<StepExtra>>,
}

#[derive(Deserialize)]
struct Reference {
    trajectory_id: Option<String>,
    trajectory_path: Option<String>,
}

impl Document {
    pub fn agent(&self) -> Option<String> {
        word(&self.agent["name"])
    }

    /// A session's id need not be unique, so how it began counts too. It holds as the log grows.
    pub fn conversation_id(&self) -> String {
        if let (Some("claude-code" | "codex"), Some(session)) =
            (self.agent["name"].as_str(), &self.session_id)
        {
            return session.clone();
        }
        let is_dated = self.steps.first().is_some_and(|first| !first.timestamp.is_null());
        let first_reply = self
            .steps
            .iter()
            .position(|step| step.source.0 == "agent")
            .filter(|_| self.session_id.is_some());
        let telling = if is_dated || self.trajectory_id.is_some() {
            1
        } else {
            first_reply.map_or(usize::MAX, |at| at + 1)
        };
        let steps = self
            .steps
            .iter()
            .take(telling)
            .flat_map(|step| [step.timestamp.as_str(), Some(&step.message.0)]);
        let ids = [
            self.trajectory_id.as_deref(),
            self.session_id.as_deref(),
            self.agent["model_name"].as_str(),
        ];
        digest_of_parts(ids.into_iter().chain(steps).map(Option::unwrap_or_default))
    }

    /// The files that are parts of this one, which is at `path`.
    pub fn parts(&self, path: &Path) -> Vec<PathBuf> {
        let answers = self
            .steps
            .iter()
            .flat_map(|step| &step.observation)
            .flat_map(|all| all.results.iter().flatten());
        let references = answers.flat_map(|answer| answer.subagent_trajectory_ref.iter().flatten());
        let names =
            references.flat_map(|one| &one.trajectory_path).chain(&self.continued_trajectory_ref);
        let embedded =
            self.subagent_trajectories.iter().flatten().flat_map(|inner| inner.parts(path));
        names
            .filter_map(|name| beside(path, name))
            .chain(embedded)
            .chain(next_by_name(path))
            .collect()
    }
}

/// A log may name only what lies under its own folder. Any other path stands for its last part.
fn beside(path: &Path, name: &str) -> Option<PathBuf> {
    let (folder, name) = (path.parent()?, Path::new(name));
    let is_under =
        name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir));
    let last = name.file_name()?.to_string_lossy();
    // Files that were renamed together, from `trajectory.json` to `NAME.trajectory.json`.
    let renamed =
        file_name(path).rsplit_once("trajectory.").map(|(start, _)| format!("{start}{last}"));
    let places = [
        renamed.map(|name| folder.join(name)),
        is_under.then(|| folder.join(name)),
        Some(folder.join(&*last)),
    ];
    let places = if name.components().count() > 1 { &places[1..] } else { &places };
    places.iter().flatten().find(|place| place.is_file()).cloned()
}

/// `NAME.json` goes on in `NAME.cont-1.json`, even if it was never told so.
fn next_by_name(path: &Path) -> Option<PathBuf> {
    let name = file_name(path);
    let stem = name.strip_suffix(".json")?;
    let (stem, number) = stem.rsplit_once(".cont-").unwrap_or((stem, "0"));
    beside(path, &format!("{stem}.cont-{}.json", number.parse::<u32>().ok()?.checked_add(1)?))
}

/// With its continuations and subagents, each once. False if the file cannot be read.
pub(crate) fn read(source: &Source, path: &Path, out: &mut Transcript) -> bool {
    Reader { source, out, seen: HashSet::new(), subagents: HashSet::new(), depth: 0 }.file(path)
}

struct Reader<'a> {
    source: &'a Source,
    out: &'a mut Transcript,
    seen: HashSet<PathBuf>,
    subagents: HashSet<String>,
    depth: usize,
}

impl Reader<'_> {
    fn file(&mut self, path: &Path) -> bool {
        let (mut next, mut is_read) = (Some(path.to_owned()), false);
        while let Some(path) = next.take().filter(|path| self.seen.insert(path.clone()))
            && let Some(mut document) = self.source.json::<Document>(&path)
        {
            let named = document
                .continued_trajectory_ref
                .as_deref()
                .and_then(|name| self.part(&path, name));
            next = named.or_else(|| next_by_name(&path));
            if self.depth == 0 {
                self.describe(&document, &path);
            }
            if self.depth == 0 && !is_read {
                let (id, length) = (document.conversation_id(), document.steps.len());
                let earlier = self.out.last_document.replace((id.clone(), length));
                if let Some((_, taken)) =
                    earlier.filter(|(earlier, taken)| *earlier == id && *taken <= length)
                {
                    document.steps.drain(..taken);
                    self.out.is_resumed = true;
                }
            }
            self.steps(document, &path);
            is_read = true;
        }
        is_read
    }

    fn part(&self, path: &Path, name: &str) -> Option<PathBuf> {
        beside(path, name).or_else(|| {
            self.source.skip(
                path,
                format!("it was taken without its part `{name:.200}`, which is not beside it"),
            );
            None
        })
    }

    /// The last continuation's totals are those of the whole.
    fn describe(&mut self, document: &Document, path: &Path) {
        let is_valid = self.source.validate(path, "final_metrics: ", &document.final_metrics);
        let (out, agent, totals) = (&mut *self.out, &document.agent, &document.final_metrics);
        (out.agent, out.version) = (document.agent(), word(&agent["version"]));
        out.model = word(&agent["model_name"]);
        out.conversation_id.get_or_insert_with(|| document.conversation_id());
        let [prompt, cached, output] = ["prompt", "cached", "completion"]
            .map(|name| count(&totals[format!("total_{name}_tokens")]));
        let tokens = Tokens::within(prompt, cached, None, output).reported();
        out.claim =
            Claim { tokens, cost_usd: dollars(&totals["total_cost_usd"]), is_partial: !is_valid };
    }

    fn steps(&mut self, document: Document, path: &Path) {
        let mut embedded = document.subagent_trajectories.unwrap_or_default();
        let (model, speaker) = (word(&document.agent["model_name"]), self.out.subagent.clone());
        for mut step in
            document.steps.into_iter().filter(|step| step.is_copied_context != Some(true))
        {
            let location = format_args!("step {}: ", step.step_id);
            let is_valid = self.source.validate(path, location, &step.metrics);
            if instant(&step.timestamp).is_none() {
                self.source.validate(path, location, &json!({"timestamp": step.timestamp}));
            }
            let is_aside =
                step.extra.as_ref().is_some_and(|extra| extra.fields["is_sidechain"] == true);
            self.out.subagent = speaker.clone().or(is_aside.then(|| "sidechain".to_owned()));
            let mut answers =
                step.observation.take().and_then(|all| all.results).unwrap_or_default();
            let references: Vec<_> = answers
                .iter_mut()
                .flat_map(|one| one.subagent_trajectory_ref.take())
                .flatten()
                .collect();
            let index = self.out.lines.len();
            self.step(step, answers, &model);
            self.out.lines[index].is_partial = !is_valid;
            for Reference { trajectory_id, trajectory_path } in references {
                let place = embedded
                    .iter()
                    .position(|one| trajectory_id.is_some() && one.trajectory_id == trajectory_id);
                if let Some(place) = place {
                    self.embedded(embedded.remove(place), path);
                } else if let Some(file) = trajectory_path.and_then(|name| self.part(path, &name)) {
                    let name = file_name(&file)
                        .trim_end_matches(".json")
                        .trim_start_matches("trajectory.")
                        .to_owned();
                    self.as_subagent(name, path, |reader| _ = reader.file(&file));
                }
            }
        }
        embedded.into_iter().for_each(|document| self.embedded(document, path));
        self.out.subagent = speaker;
    }

    fn embedded(&mut self, document: Document, path: &Path) {
        let name = document.trajectory_id.clone().unwrap_or_else(|| document.conversation_id());
        // A continuation embeds again the subagents of what it continues.
        if self.subagents.insert(format!("{:?} {name}", self.out.subagent)) {
            self.as_subagent(name, path, |reader| reader.steps(document, path));
        }
    }

    fn as_subagent(&mut self, name: String, path: &Path, read: impl FnOnce(&mut Self)) {
        if self.depth == DEEPEST_SUBAGENT {
            return self.source.skip(
                path,
                "its subagents nest past the limit of 32, and the deeper ones were left out",
            );
        }
        let outer = self.out.subagent.replace(name);
        self.depth += 1;
        read(self);
        self.depth -= 1;
        self.out.subagent = outer;
    }

    fn step(&mut self, mut step: Step, answers: Vec<Answer>, model: &Option<String>) {
        let out = &mut *self.out;
        let role = match step.source.0.to_lowercase().as_str() {
            "agent" | "assistant" => Role::Assistant,
            "system" => Role::System,
            _ => Role::User,
        };
        let at = instant(&step.timestamp);
        let place = out.say(role, take(&mut step.message.0), at);
        let line = &mut out.lines[place];
        line.step.reasoning = Some(step.reasoning_content.0).filter(|text| !text.is_empty());
        line.step.model =
            step.model_name.or_else(|| model.clone()).filter(|_| role == Role::Assistant);
        out.effort = out.effort.take().or(word(&step.reasoning_effort));
        read_metrics(out, place, &step.metrics);
        let (step_extra, step_fields) = split_extra(step.extra);
        if let Some(step_extra) = step_extra {
            step_extra.restore(&mut out.lines[place]);
        }

        let mut ids = Vec::new();
        for Call { tool_call_id: Text(id), function_name, arguments, extra } in
            step.tool_calls.into_iter().flatten()
        {
            let call = out.call(place, id.clone(), function_name.0, &arguments, None);
            call.failed = step_fields["tool_result_is_error"].as_bool();
            if let Some(ours) = extra.and_then(|extra| extra.factory) {
                ours.restore(call, &arguments);
            }
            ids.push(id);
        }
        // Results that name no call are in the calls' order, or else one screen shows them all.
        let is_one_each = answers.len() == ids.len();
        for (answer_index, answer) in answers.into_iter().enumerate() {
            let Some(Text(content)) = answer.content else { continue };
            let call_ids = match &answer.source_call_id {
                Some(id) => vec![id],
                None if is_one_each => vec![&ids[answer_index]],
                None => ids.iter().collect(),
            };
            let (answer_extra, answer_fields) = split_extra(answer.extra);
            let index = out.say(Role::Tool, content, at);
            let mut output = None;
            if let Some(answer_extra) = answer_extra {
                answer_extra.restore(&mut out.lines[index]);
            } else if let [call_id] = call_ids[..] {
                let mut metadata = vec![&answer_fields, &step_fields["tool_call_details"][call_id]];
                metadata.extend((ids.len() == 1).then_some(&step_fields));
                let text = &mut out.lines[index].step.text;
                let decoded =
                    output.insert(decode_result(out.agent.as_deref(), take(text), &metadata));
                *text = take(&mut decoded.text);
            }
            for call_id in call_ids {
                if let Some((call, output)) = out.answer(call_id, index).zip(output.as_ref()) {
                    output.set_status(call);
                }
            }
        }
        add_iterations(out, place, &step.metrics["extra"], Coverage::CostOnly);
    }
}

/// Returns what an export added to an `extra` object, and the object's other fields.
fn split_extra(extra: Option<Extra<StepExtra>>) -> (Option<StepExtra>, Value) {
    extra.map_or((None, Value::Null), |extra| (extra.factory, extra.fields))
}

/// Sets the usage of the step at `index` from its `metrics`.
fn read_metrics(out: &mut Transcript, index: usize, metrics: &Value) {
    let extra = &metrics["extra"];
    // OpenCode alone leaves cache writes out of its prompt count.
    let cache_writes = count(&extra["cache_write_tokens"]);
    let separate_writes = cache_writes.filter(|_| out.agent.as_deref() == Some("opencode"));
    let included_writes =
        Tokens::writes_within(extra).or(cache_writes).filter(|_| separate_writes.is_none());
    let [prompt, cached, output] =
        ["prompt_tokens", "cached_tokens", "completion_tokens"].map(|key| count(&metrics[key]));
    let tokens = Tokens::within(prompt, cached, included_writes, output);
    out.writes_are_apart |= separate_writes.is_some();
    let written = tokens.written.or(separate_writes);
    let line = &mut out.lines[index];
    line.tokens = Tokens { written, written_1h: Tokens::long_writes(extra), ..tokens }.reported();
    line.step.cost_usd = dollars(&metrics["cost_usd"]);
    // Harbor copies the rest of Claude Code's `usage` into `extra`.
    line.modifiers = PriceModifiers::from_anthropic_usage(extra);
}
