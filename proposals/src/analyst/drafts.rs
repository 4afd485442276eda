//! An analyst groups what it has read, and drafts proposals. The counts are the program's own.

use std::collections::BTreeMap;

use anyhow::Result;
use factory_agent::{HarnessSettings, Kind};
use factory_records::Trial;
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantNames;

use super::{
    Analyst, checks,
    desk::{Answer, Desk},
    readings::Reading,
};
use crate::{
    Author, Case, Change, Cluster, Finding, Idea, Principle, Proposal, Proposed, cluster::Cohort,
    detect::one_line, subject::Subject,
};

const MOST_PROPOSALS: usize = 5;
/// Of each cause, in the prompt and on the desk.
const SHOWN: usize = 4;

#[derive(Deserialize)]
struct Drafts {
    #[serde(default)]
    causes: Vec<Merger>,
    /// Read one by one, so that a bad one does not take the others with it.
    proposals: Vec<Value>,
}

/// Readings' names for one cause.
#[derive(Deserialize)]
struct Merger {
    name: String,
    description: String,
    includes: Vec<String>,
}

#[derive(Deserialize)]
struct Draft {
    cause: Option<String>,
    #[serde(flatten)]
    idea: Idea,
    edits: Vec<Edit>,
}

#[derive(Deserialize)]
struct Edit {
    path: String,
    #[serde(default)]
    old: String,
    new: String,
}

/// What a draft is held against.
struct Brief<'a> {
    cases: &'a [&'a Case],
    known: &'a [&'a Cluster],
    readings: &'a [(usize, Reading)],
    earlier: &'a [Proposal],
    secrets: checks::Secrets,
    needs_cause: bool,
}

impl Brief<'_> {
    /// Of the readings, once merged. Only failures are read, so these have no estimate of what they cost.
    fn clusters(&self, mergers: &[Merger]) -> Vec<Cluster> {
        let mut causes = BTreeMap::<String, (String, Vec<(usize, Finding)>)>::new();
        for (at, reading) in self.readings {
            let merger = mergers.iter().find(|merger| {
                merger.includes.iter().any(|name| checks::name(name) == reading.cause)
            });
            let (name, description) = merger
                .map_or((reading.cause.clone(), &reading.explanation), |merger| {
                    (checks::name(&merger.name), &merger.description)
                });
            let described = || {
                (
                    format!(
                        "failed for this reason, in the analyst's words: {}",
                        one_line(description, 300)
                    ),
                    Vec::new(),
                )
            };
            causes
                .entry(name)
                .or_insert_with(described)
                .1
                .push((*at, Finding::new([reading.step], &reading.quote)));
        }
        let cohort = Cohort::new(self.cases.to_vec());
        let cluster = |(name, (description, members)): (&String, &(String, Vec<_>))| {
            let (cluster, _) = cohort.cluster(
                name,
                &members
                    .iter()
                    .map(|(at, finding): &(usize, Finding)| (*at, finding))
                    .collect::<Vec<_>>(),
            );
            Cluster {
                description: description.clone(),
                of_failures: self.readings.len() as u64,
                of_passes: 0,
                points: None,
                dollars: None,
                minutes: None,
                trend: None,
                ..cluster
            }
        };
        let mut clusters: Vec<Cluster> = causes.iter().map(cluster).collect();
        clusters.sort_by_key(|cluster| std::cmp::Reverse(cluster.failures));
        clusters
    }

    fn check(
        &self,
        draft: &Value,
        read: &[Cluster],
        subject: &Subject,
        model: &str,
    ) -> Result<Proposal, String> {
        let Draft { cause, idea, edits } = Draft::deserialize(draft).map_err(|cause| {
            format!("it is not the JSON that was asked for: {:.200}", cause.to_string())
        })?;
        if idea.hypothesis.trim().is_empty()
            || idea.principle.is_none()
            || idea.metric.is_none()
            || idea.risk.is_none()
        {
            return Err("it lacks a hypothesis, a principle, a metric or a risk".to_owned());
        }
        let named = |cluster: &&Cluster| {
            cause
                .as_ref()
                .is_some_and(|cause| [cause, &checks::name(cause)].contains(&&cluster.cause))
        };
        let evidence = self
            .known
            .iter()
            .copied()
            .chain(read)
            .filter(named)
            .max_by_key(|cluster| (cluster.is_suspect(), cluster.points.is_some()));
        match evidence {
            None if self.needs_cause => {
                return Err(format!(
                    "no detector or reading found a cause `{:.60}`",
                    cause.unwrap_or_default()
                ));
            }
            Some(cluster) if self.needs_cause && !cluster.is_suspect() => {
                return Err(format!(
                    "`{}` is in {} failures on {} tasks and in {} passes, which is no recurring cause",
                    cluster.cause,
                    cluster.failures,
                    cluster.tasks.len(),
                    cluster.passes
                ));
            }
            _ => {}
        }
        let worded = |error: anyhow::Error| one_line(&format!("{error:#}"), 300);
        let edits = edits
            .iter()
            .map(|edit| [edit.path.trim_start_matches("harness/"), &edit.old, &edit.new]);
        let change = Change::of_edits(&subject.harness, edits).map_err(worded)?;
        checks::patch(&change, &subject.harness, &self.secrets)?;
        let proposal = subject
            .proposal(Author::Analyst(model.to_owned()), idea, change, evidence.cloned())
            .map_err(worded)?;
        // One that was approved has changed the harness.
        let stands = |one: &&Proposal| {
            let causes = one
                .evidence
                .as_ref()
                .zip(evidence)
                .filter(|(then, now)| then.cause == now.cause && !one.is_outgrown_by(now));
            one.id != proposal.id
                && causes.is_some()
                && one.change.applied_to(&subject.harness, &[]).is_ok()
        };
        match self.earlier.iter().find(stands) {
            Some(one) => Err(format!(
                "{} was already proposed for that cause, and there is no new evidence",
                one.id
            )),
            None => Ok(proposal),
        }
    }
}

impl Analyst<'_> {
    /// With no cases, it reviews the harness's texts.
    pub(super) async fn draft(
        &self,
        desk: &mut Desk,
        cases: &[&Case],
        known: &[&Cluster],
        readings: &[(usize, Reading)],
        subject: Option<&Subject>,
        all: &[Trial],
    ) -> Result<Vec<Proposed>> {
        let mut earlier = Proposal::all(self.store).await?;
        earlier.retain(|one| subject.is_some_and(|subject| subject.harness.name == one.harness));
        let secrets = checks::Secrets::of(self.store, cases, all).await?;
        let brief = Brief {
            cases,
            known,
            readings,
            earlier: &earlier,
            secrets,
            needs_cause: self.goal.is_none() && !cases.is_empty(),
        };
        let (unmerged, suspects) = (
            brief.clusters(&[]),
            known.iter().copied().filter(|cluster| cluster.is_suspect() || self.goal.is_some()),
        );
        let examples = suspects
            .clone()
            .chain(&unmerged)
            .flat_map(|cluster| cluster.examples.iter().take(SHOWN))
            .map(|example| &example.trial_id)
            .collect::<Vec<_>>();
        desk.lay_out(
            self.store,
            cases
                .iter()
                .map(|case| &case.trial)
                .filter(|trial| examples.contains(&&trial.trial_id))
                .cloned()
                .collect(),
        )
        .await?;
        if brief.needs_cause && examples.is_empty() {
            return Ok(Vec::new());
        }

        let shown = |cluster: &Cluster| {
            let points = cluster.points.map(|points| (points.estimate * 1000.0).round() / 10.0);
            json!({"cause": cluster.cause, "description": cluster.description, "failures": cluster.failures, "passes": cluster.passes, "tasks": cluster.tasks.len(),
                "families": cluster.families.keys().collect::<Vec<_>>(), "points": points, "examples": cluster.examples.iter().take(SHOWN).collect::<Vec<_>>()})
        };
        let is_loop =
            subject.map(|subject| subject.harness.kind()).transpose()?.is_some_and(Kind::has_loop);
        let values = json!({
            "goal": self.goal,
            "files": subject.map(|subject| subject.harness.files.keys().collect::<Vec<_>>()),
            "settings": subject.map(|subject| &subject.harness.files[factory_agent::SETTINGS_FILE]),
            "defaults": is_loop.then(HarnessSettings::default),
            "detected": suspects.map(shown).collect::<Value>(),
            "read": unmerged.iter().map(shown).collect::<Value>(),
            "earlier": earlier.iter().map(|one| &one.idea.title).collect::<Vec<_>>(),
            "principles": Principle::VARIANTS,
            "most": MOST_PROPOSALS,
        });
        let checked = |drafts: &Drafts| {
            let read = brief.clusters(&drafts.causes);
            let each = drafts.proposals.iter().take(MOST_PROPOSALS).zip(subject.iter().cycle());
            each.map(|(draft, subject)| {
                brief.check(draft, &read, subject, &self.model.id()).map_err(|fault| {
                    (one_line(draft["title"].as_str().unwrap_or_default(), 80), fault)
                })
            })
            .collect::<Vec<_>>()
        };
        let faults = |drafts: &Drafts| {
            checked(drafts)
                .into_iter()
                .filter_map(Result::err)
                .map(|(title, fault)| format!("\"{title}\": {fault}"))
                .collect()
        };
        let instruction =
            self.profile.part(if cases.is_empty() { "lint" } else { "draft" }, &values)?;
        let answer = self.ask(desk, &instruction, 1.0, faults).await?;
        match &answer {
            Answer::Given(_) => {}
            // A review has nothing else to show.
            Answer::Nonsense(_) if !cases.is_empty() => {}
            Answer::Nonsense(why) | Answer::None(why) => {
                self.analysis.lock().unwrap().cut_short = Some(why.clone())
            }
        }
        let drafts = match answer {
            Answer::Given(drafts) => drafts,
            Answer::Nonsense(why) | Answer::None(why) => {
                self.drop_with("the drafts", why);
                Drafts { causes: Vec::new(), proposals: Vec::new() }
            }
        };
        let mut found = Vec::new();
        for proposal in checked(&drafts) {
            match proposal {
                Ok(proposal) => found.push(Proposed {
                    advice: None,
                    harness: proposal.harness.clone(),
                    cluster: proposal.evidence.clone(),
                    proposal: Ok(proposal.keep(self.store).await?),
                }),
                Err((title, fault)) => self.drop_with(format!("the proposal \"{title}\""), fault),
            }
        }
        let mut others = brief.clusters(&drafts.causes);
        others.retain(|cluster| {
            !found.iter().flat_map(|one| &one.cluster).any(|taken| taken.cause == cluster.cause)
        });
        let why = |cluster: &Cluster| match subject {
            _ if !cluster.recurs() => "too rare",
            None => "the store does not hold this harness",
            Some(_) => "the analyst has no sound remedy",
        };
        found.extend(others.into_iter().map(|cluster| Proposed {
            advice: None,
            harness: cluster.harness.clone(),
            proposal: Err(why(&cluster)),
            cluster: Some(cluster),
        }));
        Ok(found)
    }
}
