//! What each role is shown: the name of one of the harness's `parts/`, and its values.

use anyhow::Result;
use factory_agent::Profile;
use serde_json::{Value, json};

use crate::{
    Feature, Plan, Status, answers::Handoff, circles::Round, event::Issue, plan::Assertion,
    site::Conflict,
};

pub(crate) type Prompt = (&'static str, Value);

/// Of those that are done, as a prompt must not grow with the mission.
const MOST_LISTED: usize = 60;

pub(crate) fn planner(goal: &str, may_ask: bool, isolated: bool) -> Prompt {
    ("planner", json!({"goal": goal, "may_ask": may_ask, "isolated": isolated}))
}

pub(crate) struct Briefing<'a> {
    pub feature: &'a Feature,
    pub handoffs: &'a [(String, Handoff)],
    /// Only where fixes have gone round.
    pub rounds: &'a [Round],
    pub conflict: Option<&'a Conflict>,
    pub isolated: bool,
}

pub(crate) fn worker(
    plan: &Plan,
    Briefing { feature, handoffs, rounds, conflict, isolated }: Briefing,
) -> Prompt {
    let assertions: Vec<_> =
        plan.contract.iter().filter(|one| feature.fulfils.contains(&one.id)).collect();
    let values = json!({
        "outline": plan.outline,
        "feature": feature,
        "skill": plan.skills.get(&feature.skill),
        "assertions": assertions,
        "handoffs": handoffs,
        "rounds": rounds,
        "conflict": conflict,
        "isolated": isolated,
    });
    ("worker", values)
}

fn latest<T>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut all: Vec<T> = all.collect();
    all.split_off(all.len().saturating_sub(MOST_LISTED))
}

pub(crate) fn reviewer(
    plan: &Plan,
    milestone: &str,
    assertions: &[Assertion],
    diff: &str,
) -> Prompt {
    let features = latest(plan.with_status(Status::Done).filter(|one| one.milestone == milestone));
    let assertions = latest(assertions.iter());
    (
        "reviewer",
        json!({"outline": plan.outline, "milestone": milestone, "features": features, "assertions": assertions, "diff": diff}),
    )
}

pub(crate) fn tester(
    plan: &Plan,
    milestone: &str,
    assertions: &[Assertion],
    isolated: bool,
) -> Prompt {
    (
        "tester",
        json!({"outline": plan.outline, "milestone": milestone, "assertions": assertions, "isolated": isolated}),
    )
}

pub(crate) struct Agenda<'a> {
    pub milestone: &'a str,
    pub issues: &'a [Issue],
    /// Each feature, and why.
    pub failures: Vec<(&'a Feature, &'a str)>,
    pub rounds: &'a [Round],
    pub skill_feedback: Vec<(&'a String, &'a String)>,
}

pub(crate) fn orchestrator(plan: &Plan, agenda: Agenda) -> Prompt {
    let Agenda { milestone, issues, failures, rounds, skill_feedback } = agenda;
    let is_affected =
        |one: &&Feature| failures.iter().any(|(failed, _)| one.dependencies.contains(&failed.id));
    let (affected, others): (Vec<_>, Vec<_>) =
        plan.with_status(Status::Pending).partition(is_affected);
    let values = json!({
        "outline": plan.outline,
        "milestone": milestone,
        "done": latest(plan.with_status(Status::Done)),
        "pending": affected.into_iter().chain(others).take(MOST_LISTED).collect::<Vec<_>>(),
        "skills": plan.skills,
        "skill_feedback": latest(skill_feedback.into_iter()),
        "issues": issues,
        "failures": failures,
        "rounds": rounds,
    });
    ("orchestrator", values)
}

/// Renders each, so that a mistake in a template costs nothing.
pub(crate) fn rehearse(profile: &Profile) -> Result<()> {
    let features =
        [Status::Done, Status::Pending].map(|status| Feature { status, ..Feature::default() });
    let plan =
        Plan { features: features.into(), contract: vec![Assertion::default()], ..Plan::default() };
    let (feature, empty) = (&plan.features[0], String::new);
    let rounds = &[Round { tree: None, failing: [(empty(), empty())].into() }];
    let (conflict, issues) = (
        Conflict { with: empty(), files: vec![empty()] },
        &[Issue { id: 1, feature: empty(), text: empty() }],
    );
    let handoffs = &[(empty(), Handoff::default())];
    let prompts = [
        planner("", true, true),
        worker(
            &plan,
            Briefing { feature, handoffs, rounds, conflict: Some(&conflict), isolated: true },
        ),
        reviewer(&plan, "", &plan.contract, ""),
        tester(&plan, "", &plan.contract, true),
        orchestrator(
            &plan,
            Agenda {
                milestone: "",
                issues,
                failures: vec![(feature, "")],
                rounds,
                skill_feedback: vec![(&feature.id, &feature.id)],
            },
        ),
        ("again", json!({"faults": [""]})),
    ];
    prompts.iter().try_for_each(|(name, values)| profile.part(name, values).map(drop))
}
