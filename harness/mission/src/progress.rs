//! How a mission stands, as a pure function of its log.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use factory_agent::Role;
use factory_records::digest_of_parts;
use serde::Serialize;

use crate::{Event, Plan, Remedy, Status, circles::Round, event::Issue, site::Conflict};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Spend {
    pub requests: u64,
    pub usd: f64,
    /// The cost of unreported usage. It is not part of `usd`.
    pub estimated_usd: f64,
    /// Requests whose cost is unknown.
    pub unpriced: u64,
}

/// A finished feature that has yet to be merged.
#[derive(Clone, Debug, Default)]
pub(crate) struct Parcel {
    pub worktree: String,
    pub conflict: Option<Conflict>,
    pub is_resolved: bool,
}

#[derive(Debug, Default)]
pub struct Gate {
    /// How often it has been held.
    pub held: u32,
    /// Since it was last passed.
    pub rounds: Vec<Round>,
    pub was_rejected: bool,
    pub(crate) replans: u32,
    pub(crate) wants_replan: bool,
    scope: Option<String>,
    /// The commit of the last pass before its first gate.
    since: Option<String>,
}

#[derive(Debug, Default)]
pub struct Progress {
    pub total: Spend,
    pub by_role: BTreeMap<Role, Spend>,
    pub by_feature: HashMap<String, Spend>,
    pub models: BTreeMap<Role, String>,
    pub simulated: bool,
    pub budget_usd: Option<f64>,
    /// Features and gates that the latest process began and has not ended.
    pub under_way: BTreeSet<(Role, String)>,
    pub gates: HashMap<String, Gate>,
    pub open_issues: Vec<Issue>,
    pub failures: BTreeMap<String, String>,
    pub stuck: Option<String>,
    pub base: Option<String>,
    /// The role, subject and estimated cost of each request in flight.
    pub(crate) in_flight: Vec<(Role, String, f64)>,
    pub(crate) parcels: BTreeMap<String, Parcel>,
    /// By feature, since the last replan.
    pub(crate) skill_feedback: BTreeMap<String, String>,
    last_pass: Option<String>,
    pub(crate) merged: HashSet<String>,
    whole: Option<String>,
    issues: u32,
}

impl Progress {
    pub(crate) fn apply(&mut self, event: &Event) {
        match event {
            Event::Budgeted { usd } => self.budget_usd = Some(*usd),
            Event::Opened { base } => {
                (self.base, self.stuck) = (Some(base.clone()), None);
                self.under_way.clear();
            }
            Event::Began { role, subject, model, simulated } => {
                self.models.insert(*role, model.clone());
                self.simulated |= simulated;
                self.under_way.insert((*role, subject.clone()));
            }
            Event::Requesting { role, subject, estimated_usd } => {
                self.in_flight.push((*role, subject.clone(), *estimated_usd));
            }
            Event::RequestsAbandoned => {
                for (role, subject, estimated_usd) in std::mem::take(&mut self.in_flight) {
                    self.add_request(role, &subject, None, Some(estimated_usd));
                }
            }
            Event::Spent { role, subject, usd, estimated_usd } => {
                let mut requests = self.in_flight.iter();
                if let Some(index) = requests.position(|sent| sent.0 == *role && sent.1 == *subject)
                {
                    self.in_flight.remove(index);
                }
                self.add_request(*role, subject, *usd, *estimated_usd);
            }
            Event::HandedOff { feature, worktree, issues, skill_feedback } => {
                let parcel = self.parcels.entry(feature.clone()).or_default();
                (parcel.worktree, parcel.is_resolved) = (worktree.clone(), true);
                self.skill_feedback
                    .extend(skill_feedback.clone().map(|text| (feature.clone(), text)));
                self.report(feature, issues);
            }
            Event::Conflicted { feature, conflict } => {
                let parcel = self.parcels.entry(feature.clone()).or_default();
                (parcel.conflict, parcel.is_resolved) = (Some(conflict.clone()), false);
            }
            Event::Merged { feature } => {
                self.merged.insert(feature.clone());
                self.end_work(feature);
            }
            Event::Failed { feature, why, issues } => {
                self.end_work(feature);
                self.failures.insert(feature.clone(), why.clone());
                self.report(feature, issues);
            }
            Event::Passed { milestone, commit, scope, whole } => {
                let gate = self.end_gate(milestone);
                (gate.scope, gate.rounds, gate.replans, gate.was_rejected) =
                    (Some(scope.clone()), Vec::new(), 0, false);
                (self.last_pass, self.whole) = (Some(commit.clone()), whole.clone());
            }
            Event::Rejected { milestone, round, remedy, fixes, .. } => {
                fixes.iter().for_each(|new| _ = self.merged.remove(&new.id));
                let gate = self.end_gate(milestone);
                (gate.scope, gate.was_rejected, gate.wants_replan) =
                    (None, true, *remedy == Remedy::Replan);
                gate.rounds.push(round.clone());
            }
            Event::Replanned { milestone, replan } => {
                replan.features.iter().for_each(|new| _ = self.merged.remove(&new.id));
                let gate = self.gates.entry(milestone.clone()).or_default();
                (gate.replans, gate.wants_replan) = (gate.replans + 1, false);
                self.open_issues
                    .retain(|issue| replan.issues.iter().all(|ruling| ruling.id != issue.id));
                self.skill_feedback.clear();
                self.under_way.clear();
            }
            Event::Stuck { why } => {
                self.stuck = Some(why.clone());
                for gate in self.gates.values_mut() {
                    (gate.rounds, gate.replans, gate.wants_replan) = (Vec::new(), 0, false);
                }
            }
            Event::Saved => {}
        }
    }

    fn add_request(
        &mut self,
        role: Role,
        subject: &str,
        usd: Option<f64>,
        estimated_usd: Option<f64>,
    ) {
        let feature_spend =
            (role == Role::Worker).then(|| self.by_feature.entry(subject.to_owned()).or_default());
        let role_spend = self.by_role.entry(role).or_default();
        for spend in [&mut self.total, role_spend].into_iter().chain(feature_spend) {
            spend.requests += 1;
            spend.usd += usd.unwrap_or(0.0);
            spend.estimated_usd += estimated_usd.unwrap_or(0.0);
            spend.unpriced += u64::from(usd.is_none());
        }
    }

    fn report(&mut self, feature: &str, issues: &[String]) {
        for text in issues.iter().filter(|text| !text.trim().is_empty()) {
            self.issues += 1;
            self.open_issues.push(Issue {
                id: self.issues,
                feature: feature.to_owned(),
                text: text.clone(),
            });
        }
    }

    fn end_work(&mut self, feature: &str) {
        self.parcels.remove(feature);
        self.failures.remove(feature);
        self.under_way.remove(&(Role::Worker, feature.to_owned()));
    }

    fn end_gate(&mut self, milestone: &str) -> &mut Gate {
        self.under_way.clear();
        let since = self.since(milestone);
        let gate = self.gates.entry(milestone.to_owned()).or_default();
        (gate.held, gate.since) = (gate.held + 1, since);
        gate
    }

    /// The commit that a milestone's work began from.
    pub(crate) fn since(&self, milestone: &str) -> Option<String> {
        let own = self.gates.get(milestone).and_then(|gate| gate.since.clone());
        own.or(self.last_pass.clone()).or(self.base.clone())
    }

    /// For each milestone, a digest of what its gate vouches for. Any change to that voids a pass.
    pub(crate) fn scopes(&self, plan: &Plan) -> Vec<String> {
        let mut parts = HashMap::<&str, Vec<String>>::new();
        for feature in plan.features.iter().filter(|one| one.status != Status::Cancelled) {
            let own = format!("{} {}", feature.id, feature.status);
            parts.entry(&feature.milestone).or_default().push(own);
        }
        let scope = |(milestone, due): (&str, Vec<_>)| {
            let due = serde_json::to_string(&due).expect("assertions are plain data");
            digest_of_parts(parts[milestone].iter().chain([&due]))
        };
        plan.milestones().into_iter().zip(plan.due()).map(scope).collect()
    }

    /// Each milestone, and whether it has passed. The last passes only with the whole contract.
    pub fn milestones<'a>(&self, plan: &'a Plan) -> Vec<(&'a str, bool)> {
        let scopes = self.scopes(plan);
        let is_whole = self.whole == Some(digest_of_parts(&scopes));
        let stands = |(at, name): (usize, &'a str)| {
            let has_passed =
                self.gates.get(name).is_some_and(|gate| gate.scope.as_ref() == Some(&scopes[at]));
            (name, has_passed && (is_whole || at + 1 < scopes.len()))
        };
        plan.milestones().into_iter().enumerate().map(stands).collect()
    }
}

/// What an event changes in the plan. To do it twice changes no more.
pub(crate) fn amend(plan: &mut Plan, event: &Event) {
    match event {
        Event::Merged { feature } => plan.set(feature, Status::Done),
        Event::Failed { feature, .. } => plan.set(feature, Status::Failed),
        Event::Rejected { fixes, .. } => fixes.iter().for_each(|fix| plan.put(fix.clone())),
        Event::Replanned { replan, .. } => replan.apply_to(plan),
        _ => {}
    }
}

impl Event {
    pub(crate) fn amends_the_plan(&self) -> bool {
        matches!(
            self,
            Self::Merged { .. }
                | Self::Failed { .. }
                | Self::Rejected { .. }
                | Self::Replanned { .. }
        )
    }
}
