//! The models, a role each, and one conversation with one of them.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
};

use anyhow::Result;
use async_trait::async_trait;
use factory_agent::{Ending, Examiner, Harness, MissionSettings, Profile, Report, Role, Session};
use factory_datasets::Offers;
use factory_models::{FaultKind, Model};
use factory_records::{Cause, Entry, Estimate};
use factory_sandbox::Workplace;
use futures::{FutureExt, future::BoxFuture};
use serde::de::DeserializeOwned;
use serde_json::json;
use strum::VariantArray;

use crate::{Event, Mission, prompts};

/// Why a mission ends unfinished. Any of these leaves it ready to go on.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Halt {
    #[error("it is paused")]
    Paused,
    #[error("its plan was edited while it ran")]
    Edited,
    /// A budget, a limit or a provider.
    #[error("{0}")]
    Ended(Ending),
    #[error("{1}")]
    Stuck(Cause, String),
}

pub struct Crew {
    members: BTreeMap<Role, (Profile, Arc<Model>)>,
}

impl Crew {
    /// `chosen` gives the model for a role, from the one that the harness names for it, if any.
    pub fn new(
        harness: &Harness,
        (family, model): (&str, &str),
        mut chosen: impl FnMut(Role, Option<&str>) -> Result<Arc<Model>>,
    ) -> Result<Self> {
        let settings = Profile::new(harness, family, model)?.settings.mission;
        let member = |&role: &Role| {
            let model = chosen(role, settings.models.get(&role).map(String::as_str))?;
            let profile = Profile::new(harness, &model.family, &model.name)?;
            prompts::rehearse(&profile)?;
            Ok((role, (profile, model)))
        };
        Ok(Self { members: Role::VARIANTS.iter().map(member).collect::<Result<_>>()? })
    }

    pub fn models(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.members.values().map(|(_, model)| model)
    }

    /// As they are for the workers' model.
    pub(crate) fn settings(&self) -> &MissionSettings {
        &self.members[&Role::Worker].0.settings.mission
    }
}

pub struct Assignment<'a> {
    pub role: Role,
    /// A feature, or a milestone.
    pub subject: &'a str,
    /// The host gives it an id, and any limits.
    pub session: Session<'a>,
}

/// Whoever a mission runs for.
#[async_trait]
pub trait Host: Sync {
    /// Runs a conversation and records it.
    async fn hold(
        &self,
        assignment: Assignment<'_>,
        sees: &mut (dyn for<'e> FnMut(&'e Entry) + Send),
    ) -> Result<Report>;

    fn hear(&self, _: &Event) {}
}

/// What every conversation of a mission stands on.
pub(crate) struct Office<'a> {
    pub mission: Mutex<Mission>,
    pub crew: &'a Crew,
    pub host: &'a dyn Host,
}

pub(crate) struct Question<'a, T> {
    pub role: Role,
    pub subject: &'a str,
    pub place: &'a dyn Workplace,
    /// One of the harness's `parts/`, and its values.
    pub prompt: (&'a str, serde_json::Value),
    pub faults: &'a (dyn Fn(&T) -> Vec<String> + Sync),
    pub aside: Option<Aside<'a>>,
}

/// Replies to words that are not meant as the answer.
type Aside<'a> = &'a (dyn Fn(&str) -> Option<BoxFuture<'a, String>> + Sync);

impl Office<'_> {
    pub fn with<T>(&self, look: impl FnOnce(&mut Mission) -> T) -> T {
        look(&mut self.mission.lock().unwrap())
    }

    pub fn record(&self, event: Event) -> Result<()> {
        self.with(|mission| mission.record(event.clone()))?;
        self.host.hear(&event);
        Ok(())
    }

    pub fn stuck(&self, cause: Cause, why: String) -> anyhow::Error {
        self.record(Event::Stuck { why: why.clone() })
            .err()
            .unwrap_or(Halt::Stuck(cause, why).into())
    }

    fn is_funded(&self) -> bool {
        self.with(|Mission { progress, .. }| {
            let charged_usd = progress.total.usd + progress.total.estimated_usd;
            progress.budget_usd.is_none_or(|budget| charged_usd < budget)
        })
    }

    /// A faulty answer goes back to its author, a few times. The inner error says why there is none.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        question: Question<'_, T>,
        mut watch: impl FnMut(&Entry) + Send,
    ) -> Result<Result<T, String>> {
        let Question { role, subject, place, prompt, faults, aside } = question;
        anyhow::ensure!(self.is_funded(), Halt::Ended(Ending::Unfunded));
        let (profile, model) = &self.crew.members[&role];
        let read = |words: &str| {
            let answer = factory_input::json_in(words).map_err(|fault| vec![fault])?;
            Some(faults(&answer)).filter(|found| !found.is_empty()).map_or(Ok(answer), Err)
        };
        let (tries, most) = (AtomicU32::new(1), self.crew.settings().answer_tries.get());
        let respond = |words: &str| match aside.and_then(|aside| aside(words)) {
            Some(reply) => reply.map(Some).boxed(),
            None => {
                let faults = read(words).err().filter(|_| tries.fetch_add(1, Relaxed) < most);
                let again = faults
                    .and_then(|faults| profile.part("again", &json!({"faults": faults})).ok());
                futures::future::ready(again).boxed()
            }
        };
        let (instruction, offers) = (profile.part(prompt.0, &prompt.1)?, Offers::default());
        // Spending must stop if it cannot be recorded.
        let unrecorded = Mutex::new(None);
        let session = Session {
            may_spend: &|| self.is_funded() && unrecorded.lock().unwrap().is_none(),
            person: Some(&Examiner(&respond)),
            only_looks: !matches!(role, Role::Worker | Role::Tester),
            ..Session::new("", profile, model, place, &instruction, &offers)
        };
        let simulated = model.provider.simulated;
        self.record(Event::Began {
            role,
            subject: subject.to_owned(),
            model: model.id(),
            simulated,
        })?;
        let mut sees = |entry: &Entry| {
            watch(entry);
            let event = match entry {
                Entry::Requesting(Some(Estimate { cost_usd: Some(estimated_usd), .. })) => {
                    Event::Requesting {
                        role,
                        subject: subject.to_owned(),
                        estimated_usd: *estimated_usd,
                    }
                }
                Entry::Step(step) if step.is_request() => Event::Spent {
                    role,
                    subject: subject.to_owned(),
                    usd: step.cost_usd,
                    estimated_usd: step.estimated_cost_usd,
                },
                _ => return,
            };
            if let Err(cause) = self.record(event) {
                *unrecorded.lock().unwrap() = Some(cause);
            }
        };
        let report = self.host.hold(Assignment { role, subject, session }, &mut sees).await?;
        unrecorded.lock().unwrap().take().map_or(Ok(()), Err)?;
        Ok(match report.ending? {
            Ending::Finished => read(&report.last_words).map_err(|faults| {
                format!("the {role}'s answer was still faulty at try {most}: {}", faults.join("; "))
            }),
            Ending::Fault(fault) if fault.kind == FaultKind::ContextOverflow => {
                Err(format!("the {role} ran out of context"))
            }
            ending @ (Ending::Unfunded | Ending::Fault(_)) => {
                return Err(Halt::Ended(ending).into());
            }
            ending => Err(format!("the {role} gave no answer ({ending})")),
        })
    }
}
