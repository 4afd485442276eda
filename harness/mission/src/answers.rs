//! The JSON that each role ends with, and what is wrong with it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Feature, Plan, Status, event::Issue, plan::Assertion};

#[derive(Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Handoff {
    pub summary: String,
    pub built: Vec<String>,
    pub issues: Vec<String>,
    #[serde(default)]
    pub skill_feedback: Option<String>,
    /// Why the feature could not be built.
    #[serde(default)]
    pub blocked: Option<String>,
}

impl Handoff {
    pub fn faults(&self) -> Vec<String> {
        self.summary
            .trim()
            .is_empty()
            .then(|| "the summary is empty".to_owned())
            .into_iter()
            .collect()
    }
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Review {
    pub findings: Vec<Finding>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Finding {
    pub file: String,
    pub problem: String,
    pub blocking: bool,
    #[serde(default)]
    pub assertion: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Tested {
    pub results: Vec<Verdict>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Verdict {
    pub assertion: String,
    pub passed: bool,
    pub evidence: String,
}

impl Tested {
    pub fn faults(&self, asked: &[Assertion], has_acted: bool) -> Vec<String> {
        let lacking = asked.iter().filter(|assertion| {
            let mut own = self.results.iter().filter(|result| result.assertion == assertion.id);
            own.next().is_none_or(|result| result.evidence.trim().is_empty())
                || own.next().is_some()
        });
        let unasked =
            self.results.iter().filter(|one| asked.iter().all(|asked| asked.id != one.assertion));
        lacking
            .map(|assertion| format!("`{}` needs just one result, with evidence", assertion.id))
            .chain(unasked.map(|result| format!("`{}` was not asked for", result.assertion)))
            .chain((!has_acted).then(|| "you have run nothing, so you have no evidence".to_owned()))
            .collect()
    }
}

/// It cannot touch the contract, so no replan can lower a gate.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Replan {
    /// New ones, and unfinished ones written anew.
    pub features: Vec<Feature>,
    /// With the reason for each.
    pub cancel: BTreeMap<String, String>,
    pub issues: Vec<Ruling>,
    pub skills: BTreeMap<String, String>,
    /// Why only a person can take it further.
    pub stop: Option<String>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Ruling {
    pub id: u32,
    #[serde(default)]
    pub feature: Option<String>,
    #[serde(default)]
    pub dismissed: Option<String>,
}

/// Models often put "nothing" in words.
pub(crate) fn stated(text: &Option<String>) -> Option<&str> {
    let is_nothing = |text: &str| {
        ["", "null", "none", "n/a", "no", "false"]
            .contains(&text.to_lowercase().trim_end_matches('.'))
    };
    text.as_deref().map(str::trim).filter(|text| !is_nothing(text))
}

impl Replan {
    pub(crate) fn apply_to(&self, plan: &mut Plan) {
        for feature in &self.features {
            plan.put(Feature { status: Status::Pending, ..feature.clone() });
        }
        self.cancel.keys().for_each(|id| plan.set(id, Status::Cancelled));
        plan.skills.extend(self.skills.clone());
    }

    /// `circling` names a milestone that needs a new approach.
    pub(crate) fn faults(
        &self,
        plan: &Plan,
        issues: &[Issue],
        circling: Option<&str>,
    ) -> Vec<String> {
        if stated(&self.stop).is_some() {
            return Vec::new();
        }
        let (mut after, mut faults) = (plan.clone(), Vec::new());
        self.apply_to(&mut after);
        let has = |plan: &Plan, id: &str, status| {
            plan.feature(id).is_some_and(|one| one.status == status)
        };
        for id in self.features.iter().map(|feature| &feature.id).chain(self.cancel.keys()) {
            faults.extend(
                has(plan, id, Status::Done)
                    .then(|| format!("`{id}` is done, and cannot be changed")),
            );
        }
        // Each milestone has its own limit on replans, so new ones would have no end.
        let known = plan.milestones();
        for Feature { id, .. } in
            self.features.iter().filter(|one| !known.contains(&&*one.milestone))
        {
            faults.push(format!("`{id}` must be in one of the milestones {}", known.join(", ")));
        }
        for (id, reason) in &self.cancel {
            let is_sound = plan.feature(id).is_some() && !reason.trim().is_empty();
            faults.extend(
                (!is_sound)
                    .then(|| format!("to be cancelled, `{id}` must exist and have a reason")),
            );
        }
        for Feature { id, .. } in after.with_status(Status::Failed) {
            faults.push(format!("`{id}` has failed: write it anew, or cancel it"));
        }
        for Issue { id, .. } in issues {
            let is_settled = self.issues.iter().filter(|ruling| ruling.id == *id).any(|ruling| {
                stated(&ruling.feature).map_or(stated(&ruling.dismissed).is_some(), |feature| {
                    has(&after, feature, Status::Pending)
                })
            });
            faults.extend((!is_settled).then(|| {
                format!("issue {id} needs a pending `feature`, or the reason why it is `dismissed`")
            }));
        }
        for Ruling { id, .. } in
            self.issues.iter().filter(|ruling| issues.iter().all(|one| one.id != ruling.id))
        {
            faults.push(format!("you were shown no issue {id}"));
        }
        let is_idle = |milestone: &&str| {
            after.with_status(Status::Pending).all(|one| one.milestone != *milestone)
        };
        faults.extend(
            circling
                .filter(is_idle)
                .map(|name| format!("the milestone `{name}` needs a new feature, or a `stop`")),
        );
        [faults, after.faults()].concat()
    }
}
