//! A milestone's gate: two validators who wrote none of it, and what becomes of their findings.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use factory_agent::Role;
use factory_records::{Cause, Entry, digest_of_parts, redact};
use futures::{StreamExt, stream};

use super::Director;
use crate::{
    Event, Feature, Mission, Plan, Remedy, Status,
    answers::{Review, Tested, stated},
    circles::{self, Round},
    crew::Question,
    plan::Assertion,
    prompts,
};

/// A longer contract is shared among several testers.
const ASSERTIONS_A_TESTER: usize = 25;

/// What is wrong, under the assertion or the file that it concerns.
type Findings = Vec<(String, String)>;

struct Sitting<'a> {
    milestone: &'a str,
    assertions: Vec<Assertion>,
    /// The commit that the milestone's work began from.
    since: String,
    evidence: String,
}

impl Director<'_> {
    pub(super) async fn hold_gate(&self, milestone: &str) -> Result<()> {
        let (sitting, scope, whole) = self.office.with(|Mission { plan, progress, .. }| {
            let mut scopes = progress.scopes(plan);
            let at =
                plan.milestones().iter().position(|name| *name == milestone).unwrap_or_default();
            // Later work may have broken what passed before.
            let whole = (at + 1 == scopes.len()).then(|| digest_of_parts(&scopes));
            let due = if whole.is_some() {
                plan.contract.iter().collect()
            } else {
                plan.due().swap_remove(at)
            };
            let since = progress.since(milestone);
            let evidence = format!(
                "evidence/gate-{}",
                progress.gates.values().map(|gate| gate.held).sum::<u32>() + 1
            );
            let assertions = due.into_iter().cloned().collect();
            (
                Sitting { milestone, assertions, since: since.unwrap_or_default(), evidence },
                scopes.swap_remove(at),
                whole,
            )
        });
        let state = self.site.state().await?;
        let findings = if self.site.is_isolated() {
            let (tested, reviewed) = tokio::join!(self.test_all(&sitting), self.review(&sitting));
            [tested?, reviewed?]
        } else {
            // The review comes first, while the files are as the workers left them.
            [self.review(&sitting).await?, self.test_all(&sitting).await?]
        };
        let mut failing = BTreeMap::<_, String>::new();
        for (subject, text) in findings.concat() {
            *failing.entry(subject).or_default() += &format!("{text:.2000}\n");
        }
        if failing.is_empty() {
            return self.office.record(Event::Passed {
                milestone: milestone.to_owned(),
                commit: state.commit,
                scope,
                whole,
            });
        }
        self.reject(milestone, Round { tree: state.tree, failing })
    }

    async fn review(&self, sitting: &Sitting<'_>) -> Result<Findings> {
        let diff = self.site.changes(&sitting.since).await?;
        let review: Review = self
            .aside(async |worktree| {
                let question = Question {
                    role: Role::Reviewer,
                    subject: sitting.milestone,
                    place: &self.site.place(&worktree),
                    prompt: self.office.with(|mission| {
                        prompts::reviewer(
                            &mission.plan,
                            sitting.milestone,
                            &sitting.assertions,
                            &diff,
                        )
                    }),
                    faults: &|_| Vec::new(),
                    aside: None,
                };
                self.office.ask(question, |_| ()).await?.map_err(|why| self.undecided(sitting, why))
            })
            .await?;
        self.office.with(|mission| {
            mission.folder.keep(&format!("{}/review.json", sitting.evidence), &review)
        })?;
        let blocking = review.findings.iter().filter(|finding| finding.blocking).map(|finding| {
            let known = stated(&finding.assertion)
                .filter(|id| sitting.assertions.iter().any(|one| one.id == *id));
            // A line's number would hide a finding that comes back.
            let file = finding.file.split(':').next().unwrap_or_default().trim_start_matches("./");
            (
                known.unwrap_or(file).to_owned(),
                format!("The reviewer, of {}: {}", finding.file, finding.problem),
            )
        });
        Ok(blocking.collect())
    }

    async fn test_all(&self, sitting: &Sitting<'_>) -> Result<Findings> {
        let tests = sitting.assertions.chunks(ASSERTIONS_A_TESTER).zip(1..);
        let tests: Vec<_> = tests
            .map(|(some, number)| {
                Box::pin(self.aside(move |worktree| self.test(sitting, some, number, worktree)))
            })
            .collect();
        let found: Vec<Result<Findings>> =
            stream::iter(tests).buffered(self.workers).collect().await;
        Ok(found.into_iter().collect::<Result<Vec<_>>>()?.concat())
    }

    async fn test(
        &self,
        sitting: &Sitting<'_>,
        assertions: &[Assertion],
        number: u32,
        worktree: String,
    ) -> Result<Findings> {
        let (has_acted, mut transcript) = (AtomicBool::new(false), String::new());
        let question = Question {
            role: Role::Tester,
            subject: sitting.milestone,
            place: &self.site.place(&worktree),
            prompt: self.office.with(|mission| {
                prompts::tester(
                    &mission.plan,
                    sitting.milestone,
                    assertions,
                    self.site.is_isolated(),
                )
            }),
            faults: &|tested: &Tested| tested.faults(assertions, has_acted.load(Relaxed)),
            aside: None,
        };
        // What it really ran is kept beside what it says.
        let watch = |entry: &Entry| match entry {
            Entry::Calling(calls) => calls
                .iter()
                .for_each(|call| transcript += &format!("> {} {}\n", call.tool, call.arguments)),
            Entry::Step(step) if step.role == factory_records::Role::Tool => {
                has_acted.store(true, Relaxed);
                transcript += &format!("{}\n\n", step.text);
            }
            _ => {}
        };
        let tested =
            self.office.ask(question, watch).await?.map_err(|why| self.undecided(sitting, why))?;
        let (folder, name) = (
            self.office.with(|mission| mission.folder.clone()),
            format!("{}/test-{number}", sitting.evidence),
        );
        folder.keep(&format!("{name}.json"), &tested.results)?;
        folder.write(&format!("{name}.log"), &redact(&transcript))?;
        self.site.take_evidence(&worktree, &folder.path.join(name));
        let failed = tested.results.into_iter().filter(|result| !result.passed);
        Ok(failed
            .map(|result| (result.assertion, format!("The tester: {}", result.evidence)))
            .collect())
    }

    fn undecided(&self, sitting: &Sitting, why: String) -> anyhow::Error {
        self.office.stuck(
            Cause::Crashed,
            format!("the gate of `{}` has no verdict: {why}", sitting.milestone),
        )
    }

    fn reject(&self, milestone: &str, round: Round) -> Result<()> {
        let earlier = self
            .office
            .with(|mission| mission.progress.gates.get(milestone).map(|gate| gate.rounds.clone()));
        let rounds = [earlier.unwrap_or_default(), vec![round.clone()]].concat();
        let (remedy, repeat) = (
            circles::remedy(&rounds, self.office.crew.settings().max_rounds.get()),
            circles::repeat(&rounds),
        );
        let groups: Vec<BTreeMap<_, _>> = match remedy {
            Remedy::Fix => round.failing.iter().map(|one| [one].into()).collect(),
            Remedy::Widen => vec![rounds.iter().flat_map(|round| &round.failing).collect()],
            Remedy::Replan | Remedy::Stop => Vec::new(),
        };
        let fixes = self
            .office
            .with(|mission| fixes(&mission.plan, milestone, &groups, remedy == Remedy::Widen));
        self.amend(Event::Rejected {
            milestone: milestone.to_owned(),
            round,
            repeat: repeat.clone(),
            remedy,
            fixes,
        })?;
        if remedy != Remedy::Stop {
            return Ok(());
        }
        let story =
            rounds.iter().map(|round| round.failing.keys().cloned().collect::<Vec<_>>().join(", "));
        let story = story.map(|names| format!("{names:.200}")).collect::<Vec<_>>().join("; then ");
        let why = repeat.map_or("has used all its rounds".to_owned(), |repeat| {
            format!("is going in circles: {repeat}")
        });
        Err(self.office.stuck(
            Cause::Repeating,
            format!("`{milestone}` {why}. Round by round, these failed: {story}"),
        ))
    }
}

/// One for each group of findings. Its dependencies are done, and are there to bring their handoffs.
fn fixes(
    plan: &Plan,
    milestone: &str,
    groups: &[BTreeMap<&String, &String>],
    is_wide: bool,
) -> Vec<Feature> {
    let mut ids = (1..)
        .map(|number| format!("fix-{number}"))
        .filter(|id| plan.features.iter().all(|one| !one.id.eq_ignore_ascii_case(id)));
    let fix = |found: &BTreeMap<&String, &String>| {
        let is_behind = |one: &&Feature| {
            one.fulfils.iter().any(|id| found.contains_key(id))
                || (is_wide && one.is_fix && one.milestone == milestone)
        };
        let behind: Vec<&Feature> = plan.with_status(Status::Done).filter(is_behind).collect();
        let near = behind
            .iter()
            .copied()
            .chain(plan.features.iter().filter(|one| one.milestone == milestone));
        let skill = near
            .map(|one| &one.skill)
            .chain(plan.skills.keys())
            .find(|skill| plan.skills.contains_key(*skill));
        let subjects = found.keys().map(|subject| subject.as_str()).collect::<Vec<_>>().join(", ");
        let findings: String =
            found.iter().map(|(subject, text)| format!("\n{subject}:\n{text}")).collect();
        Feature {
            id: ids.next().expect("the ids are endless"),
            description: format!("Fix {subjects}\n{findings}"),
            skill: skill.cloned().unwrap_or_default(),
            milestone: milestone.to_owned(),
            dependencies: behind.iter().map(|one| one.id.clone()).collect(),
            fulfils: plan
                .contract
                .iter()
                .map(|one| &one.id)
                .filter(|id| found.contains_key(id))
                .cloned()
                .collect(),
            is_fix: true,
            ..Feature::default()
        }
    };
    groups.iter().map(fix).collect()
}
