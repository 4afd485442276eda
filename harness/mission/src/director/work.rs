//! Features: a fresh worker for each, side by side, and their merging.

use std::collections::HashSet;

use anyhow::Result;
use factory_agent::Role;
use futures::{StreamExt, stream::FuturesUnordered};

use super::Director;
use crate::{
    Event, Feature, Mission, Status,
    answers::{Handoff, stated},
    circles,
    crew::Question,
    progress::Parcel,
    prompts::{self, Briefing, Prompt},
    site::Conflict,
};

const MOST_HANDOFFS: usize = 12;
/// Besides those of its dependencies.
const HANDOFFS_OF_ITS_SKILL: usize = 3;
const MOST_CONFLICTS: u32 = 3;

fn handoff_file(feature: &str) -> String {
    format!("handoffs/{feature}.json")
}

impl Director<'_> {
    /// Until nothing more of the milestone can be begun. After a halt, what is under way still ends.
    pub(super) async fn build(&self, milestone: &str) -> Result<()> {
        let (mut running, mut begun, mut outcome) =
            (FuturesUnordered::new(), HashSet::new(), Ok(()));
        loop {
            outcome = outcome.and_then(|()| Ok(self.may_go_on()?));
            let room = if outcome.is_ok() { self.workers - running.len() } else { 0 };
            let ready: Vec<Feature> = self.office.with(|mission| {
                let new = mission.plan.ready(milestone).filter(|one| begun.insert(one.id.clone()));
                new.take(room).cloned().collect()
            });
            running.extend(ready.into_iter().map(|feature| Box::pin(self.deliver(feature))));
            let Some(ended) = running.next().await else { return outcome };
            outcome = outcome.and(ended);
        }
    }

    async fn deliver(&self, feature: Feature) -> Result<()> {
        let parcel =
            || self.office.with(|mission| mission.progress.parcels.get(&feature.id).cloned());
        let worktree = match parcel() {
            Some(parcel) => parcel.worktree,
            None => self.site.open().await?,
        };
        let (mut conflicts, mut turn) = (0, None);
        let ending = loop {
            let (conflict, is_resolved) = parcel()
                .map_or((None, false), |Parcel { conflict, is_resolved, .. }| {
                    (conflict, is_resolved)
                });
            if !is_resolved
                && let Some(failed) = self.work(&feature, &worktree, conflict.as_ref()).await?
            {
                // The feature itself is built, so another may try its conflict.
                conflicts += 1;
                if conflict.is_none() || conflicts > MOST_CONFLICTS {
                    break failed;
                }
                continue;
            }
            if turn.is_none() {
                turn = Some(self.merging.lock().await);
            }
            let message = self.commit_message(&feature);
            let Some(conflict) = self.site.merge(&worktree, &message, conflict.as_ref()).await?
            else {
                break Event::Merged { feature: feature.id.clone() };
            };
            conflicts += 1;
            if conflicts > MOST_CONFLICTS {
                let why =
                    format!("its conflict in {} was never resolved", conflict.files.join(", "));
                break Event::Failed { feature: feature.id.clone(), why, issues: Vec::new() };
            }
            self.office.record(Event::Conflicted { feature: feature.id.clone(), conflict })?;
            // After a second conflict it keeps its turn, or others could overtake it for ever.
            turn.take_if(|_| conflicts == 1);
        };
        self.office.record(ending)?;
        drop(turn);
        self.site.close(&worktree).await
    }

    /// One worker's conversation. Gives the failure, if it hands nothing off.
    async fn work(
        &self,
        feature: &Feature,
        worktree: &str,
        conflict: Option<&Conflict>,
    ) -> Result<Option<Event>> {
        let question = Question {
            role: Role::Worker,
            subject: &feature.id,
            place: &self.site.place(worktree),
            prompt: self.office.with(|mission| self.briefing(mission, feature, conflict)),
            faults: &Handoff::faults,
            aside: None,
        };
        let failed =
            |why, issues| Ok(Some(Event::Failed { feature: feature.id.clone(), why, issues }));
        let handoff = match self.office.ask(question, |_| ()).await? {
            Ok(handoff) => handoff,
            Err(why) => return failed(why, Vec::new()),
        };
        if let Some(why) = stated(&handoff.blocked) {
            return failed(format!("its worker was blocked: {why}"), handoff.issues);
        }
        let file = handoff_file(&format!(
            "{}{}",
            feature.id,
            if conflict.is_some() { "+merge" } else { "" }
        ));
        self.office.with(|mission| mission.folder.keep(&file, &handoff))?;
        self.office.record(Event::HandedOff {
            feature: feature.id.clone(),
            worktree: worktree.to_owned(),
            skill_feedback: stated(&handoff.skill_feedback)
                .map(|text| format!("{}: {text}", feature.skill)),
            issues: handoff.issues,
        })?;
        Ok(None)
    }

    fn briefing(
        &self,
        mission: &Mission,
        feature: &Feature,
        conflict: Option<&Conflict>,
    ) -> Prompt {
        let Mission { plan, progress, folder, .. } = mission;
        let rounds = progress.gates.get(&feature.milestone).map(|gate| &gate.rounds[..]);
        let rounds = rounds.filter(|rounds| circles::repeat(rounds).is_some()).unwrap_or_default();
        let alike = plan
            .features
            .iter()
            .rev()
            .filter(|one| one.status == Status::Done && one.skill == feature.skill);
        let own = conflict.map(|_| &feature.id);
        let relevant = own
            .into_iter()
            .chain(feature.dependencies.iter().rev())
            .chain(alike.take(HANDOFFS_OF_ITS_SKILL).map(|one| &one.id));
        let mut seen = HashSet::new();
        // One that a person has marked as done has none.
        let read = |id: &String| Some((id.clone(), folder.read_json(&handoff_file(id)).ok()?));
        let handoffs: Vec<_> =
            relevant.filter(|id| seen.insert(*id)).filter_map(read).take(MOST_HANDOFFS).collect();
        prompts::worker(
            plan,
            Briefing {
                feature,
                handoffs: &handoffs,
                rounds,
                conflict,
                isolated: self.site.is_isolated(),
            },
        )
    }

    fn commit_message(&self, feature: &Feature) -> String {
        let handoff = self
            .office
            .with(|mission| mission.folder.read_json::<Handoff>(&handoff_file(&feature.id)));
        let subject = feature.description.trim().lines().next().unwrap_or_default();
        format!(
            "{subject:.72}\n\n{:.4000}\n\nFeature: {}",
            handoff.unwrap_or_default().summary,
            feature.id
        )
    }
}
