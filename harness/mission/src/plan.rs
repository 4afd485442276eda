//! What is to be built, in what order, and what will show that it works.

use std::collections::{BTreeMap, HashMap, HashSet};

use factory_input::suggest;
use petgraph::{algo::kosaraju_scc, graphmap::DiGraphMap};
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

const MOST_FEATURES: usize = 10_000;
const MOST_FAULTS: usize = 20;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// Markdown, which every role reads.
    pub outline: String,
    pub features: Vec<Feature>,
    pub contract: Vec<Assertion>,
    pub skills: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Feature {
    pub id: String,
    pub description: String,
    pub skill: String,
    pub milestone: String,
    #[serde(default)]
    pub preconditions: Vec<String>,
    #[serde(default)]
    pub dependencies: Vec<String>,
    #[serde(default, alias = "expected_behavior")]
    pub expected_behaviour: Vec<String>,
    #[serde(default)]
    pub verification: Vec<String>,
    #[serde(default, alias = "fulfills")]
    pub fulfils: Vec<String>,
    /// A gate asked for it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_fix: bool,
    #[serde(default)]
    pub status: Status,
}

#[derive(
    Clone, Copy, Debug, Default, Deserialize, Display, EnumString, Eq, PartialEq, Serialize,
)]
#[serde(rename_all = "lowercase", try_from = "String")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum Status {
    #[default]
    Pending,
    Done,
    Failed,
    #[strum(to_string = "cancelled", serialize = "canceled")]
    Cancelled,
}

impl TryFrom<String> for Status {
    type Error = String;

    fn try_from(word: String) -> Result<Self, String> {
        let unknown = |_| format!("`{word}` is not pending, done, failed or cancelled");
        word.trim().parse().map_err(unknown)
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Assertion {
    pub id: String,
    #[serde(alias = "behavior")]
    pub behaviour: String,
    pub tool: String,
    pub evidence: String,
}

impl Plan {
    pub fn feature(&self, id: &str) -> Option<&Feature> {
        self.features.iter().find(|feature| feature.id == id)
    }

    pub fn with_status(&self, status: Status) -> impl Iterator<Item = &Feature> {
        self.features.iter().filter(move |feature| feature.status == status)
    }

    fn live(&self) -> impl Iterator<Item = &Feature> {
        self.features.iter().filter(|feature| feature.status != Status::Cancelled)
    }

    /// In the order in which they first appear.
    pub fn milestones(&self) -> Vec<&str> {
        let (mut live, names): (HashSet<_>, _) =
            (self.live().map(|feature| &feature.milestone).collect(), self.features.iter());
        names.filter(|one| live.remove(&one.milestone)).map(|one| &*one.milestone).collect()
    }

    fn ranks(&self) -> HashMap<&str, usize> {
        self.milestones().into_iter().zip(0..).collect()
    }

    /// For each milestone, the assertions whose last feature it holds.
    pub(crate) fn due(&self) -> Vec<Vec<&Assertion>> {
        let (ranks, mut last) = (self.ranks(), HashMap::new());
        for feature in self.live() {
            for id in &feature.fulfils {
                // A fix in a later milestone does not put the assertion off.
                let rank = (!feature.is_fix, ranks[&*feature.milestone]);
                last.entry(id).and_modify(|known| *known = rank.max(*known)).or_insert(rank);
            }
        }
        let mut due = vec![Vec::new(); ranks.len()];
        for assertion in &self.contract {
            last.get(&assertion.id).into_iter().for_each(|(_, rank)| due[*rank].push(assertion));
        }
        due
    }

    pub(crate) fn ready(&self, milestone: &str) -> impl Iterator<Item = &Feature> {
        let done: HashSet<_> = self.with_status(Status::Done).map(|feature| &feature.id).collect();
        self.with_status(Status::Pending).filter(move |feature| {
            feature.milestone == milestone
                && feature.dependencies.iter().all(|id| done.contains(id))
        })
    }

    /// Adds it, or replaces the one with its id.
    pub(crate) fn put(&mut self, feature: Feature) {
        match self.features.iter_mut().find(|known| known.id == feature.id) {
            Some(known) => *known = feature,
            None => self.features.push(feature),
        }
    }

    pub(crate) fn set(&mut self, id: &str, status: Status) {
        self.features.iter_mut().filter(|one| one.id == id).for_each(|one| one.status = status);
    }

    /// Why it cannot be carried out.
    pub(crate) fn faults(&self) -> Vec<String> {
        if self.features.len().max(self.contract.len()) > MOST_FEATURES {
            return vec![format!("it has over {MOST_FEATURES} features or assertions: split it")];
        }
        let lacks =
            [("feature", self.live().next().is_none()), ("assertion", self.contract.is_empty())];
        let lacks =
            lacks.iter().filter(|(_, is_so)| *is_so).map(|(what, _)| format!("it has no {what}"));
        let names = bad_names("feature", self.features.iter().map(|feature| &feature.id))
            .chain(bad_names("assertion", self.contract.iter().map(|assertion| &assertion.id)))
            .chain(bad_names("skill", self.skills.keys()));
        let covered: HashSet<_> = self.live().flat_map(|feature| &feature.fulfils).collect();
        let uncovered = self.contract.iter().filter(|assertion| !covered.contains(&assertion.id));
        let uncovered =
            uncovered.map(|one| format!("no feature fulfils the assertion `{}`", one.id));
        let vague = self.contract.iter().filter(|one| {
            [&one.behaviour, &one.tool, &one.evidence].iter().any(|text| text.trim().is_empty())
        });
        let vague = vague.map(|one| format!("`{}` needs a behaviour, a tool and evidence", one.id));
        let all = lacks.chain(names).chain(self.bad_references()).chain(self.cycles());
        all.chain(uncovered).chain(vague).chain(self.twin_milestones()).take(MOST_FAULTS).collect()
    }

    /// A slip in a milestone's name would move its feature to a milestone of its own.
    fn twin_milestones(&self) -> impl Iterator<Item = String> {
        let mut seen = HashMap::new();
        self.milestones().into_iter().filter_map(move |name| {
            let other = seen.insert(name.trim().trim_end_matches('.').to_lowercase(), name)?;
            Some(format!(
                "the milestones `{other}` and `{name}` must be spelled alike, or told apart"
            ))
        })
    }

    fn bad_references(&self) -> impl Iterator<Item = String> {
        let features: BTreeMap<_, _> = self.features.iter().map(|one| (&*one.id, one)).collect();
        let assertions: HashSet<_> = self.contract.iter().map(|one| &*one.id).collect();
        let ranks = self.ranks();
        self.live().flat_map(move |feature| {
            let (id, mut faults) = (&feature.id, Vec::new());
            if feature.description.trim().is_empty() || feature.milestone.trim().is_empty() {
                faults.push(format!("`{id}` needs a description and a milestone"));
            }
            // What is done needs nothing more.
            if feature.status == Status::Done {
                return faults;
            }
            if !self.skills.contains_key(&feature.skill) {
                let remedy = suggest(&feature.skill, self.skills.keys().map(String::as_str));
                faults.push(format!("`{id}` has the unknown skill `{}`: {remedy}", feature.skill));
            }
            for name in feature.fulfils.iter().filter(|name| !assertions.contains(name.as_str())) {
                let remedy = suggest(name, self.contract.iter().map(|one| &*one.id));
                faults.push(format!("`{id}` fulfils the unknown assertion `{name}`: {remedy}"));
            }
            for name in &feature.dependencies {
                let why = match features.get(name.as_str()) {
                    None => format!("is unknown: {}", suggest(name, features.keys().copied())),
                    Some(other) if other.status == Status::Cancelled => "is cancelled".to_owned(),
                    Some(other)
                        if other.status != Status::Done
                            && ranks[&*other.milestone] > ranks[&*feature.milestone] =>
                    {
                        "is in a later milestone".to_owned()
                    }
                    Some(_) => continue,
                };
                faults.push(format!("`{id}` depends on `{name}`, which {why}"));
            }
            faults
        })
    }

    pub fn graph(&self) -> DiGraphMap<&str, ()> {
        let edges = self.live().flat_map(|feature| {
            feature.dependencies.iter().map(|earlier| (earlier.as_str(), feature.id.as_str()))
        });
        edges.collect()
    }

    /// How long a chain of dependencies leads to each feature within its milestone. A fix comes after the rest.
    pub fn depths(&self) -> HashMap<&str, usize> {
        let features: HashMap<_, _> = self.live().map(|one| (&*one.id, one)).collect();
        let (graph, mut depths) = (self.graph(), HashMap::<_, usize>::new());
        for feature in kosaraju_scc(&graph).iter().rev().flatten().filter_map(|id| features.get(id))
        {
            let earlier = feature.dependencies.iter().filter_map(|id| features.get(id.as_str()));
            let earlier = earlier.filter(|one| one.milestone == feature.milestone);
            let depth = earlier.filter_map(|one| Some(depths.get(&*one.id)? + 1)).max();
            depths.insert(&*feature.id, depth.unwrap_or(0));
        }
        depths.extend(self.live().filter(|one| one.is_fix).map(|one| (&*one.id, usize::MAX)));
        depths
    }

    fn cycles(&self) -> impl Iterator<Item = String> {
        let graph = self.graph();
        let knots = kosaraju_scc(&graph).into_iter();
        knots
            .filter(move |knot| knot.len() > 1 || graph.contains_edge(knot[0], knot[0]))
            .map(|knot| format!("these depend on each other in a cycle: {:.300}", knot.join(", ")))
    }
}

/// Names become file names, on systems that ignore case too.
fn bad_names<'a>(
    what: &str,
    names: impl Iterator<Item = &'a String>,
) -> impl Iterator<Item = String> {
    let mut seen = HashSet::new();
    names.filter_map(move |name| {
        let is_plain = name.len() <= 80
            && name.starts_with(char::is_alphanumeric)
            && name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
        match (is_plain, seen.insert(name.to_lowercase())) {
            (false, _) => Some(format!(
                "the {what} `{name:.90}` needs a name of up to 80 letters, digits and dashes"
            )),
            (_, false) => Some(format!("there is more than one {what} `{name}`")),
            _ => None,
        }
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

        #[test]
        fn a_plan_is_accepted_just_if_it_can_be_finished(
            shapes in vec((0..2, vec(0..5usize, 0..2)), 5),
        ) {
            let feature = |(at, (milestone, needs)): (usize, &(i32, Vec<usize>))| Feature {
                id: at.to_string(),
                description: "do".to_owned(),
                skill: "s".to_owned(),
                milestone: milestone.to_string(),
                dependencies: needs.iter().map(usize::to_string).collect(),
                fulfils: vec!["a".to_owned()],
                ..Feature::default()
            };
            let [id, behaviour, tool, evidence] = ["a"; 4].map(str::to_owned);
            let mut plan = Plan {
                features: shapes.iter().enumerate().map(feature).collect(),
                contract: vec![Assertion { id, behaviour, tool, evidence }],
                skills: [("s".to_owned(), String::new())].into(),
                ..Plan::default()
            };
            let (is_accepted, untouched) = (plan.faults().is_empty(), plan.clone());
            for milestone in untouched.milestones() {
                while let Some(id) = { plan.ready(milestone).next().map(|one| one.id.clone()) } {
                    plan.set(&id, Status::Done);
                }
            }
            prop_assert_eq!(is_accepted, plan.with_status(Status::Pending).next().is_none());
        }
    }
}
