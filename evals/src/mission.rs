//! A mission as the agent of a trial: its conversations share the trial's limits, clock and tape.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use async_trait::async_trait;
use factory_agent::{Ending, Limits, Report, Session};
use factory_datasets::Offers;
use factory_mission::{Assignment, Crew, Folder, Halt, Host, InPlace, Mission};
use factory_models::Model;
use factory_records::{Cause, Entry, digest_of_parts};
use factory_sandbox::Workplace;
use tokio::sync::Mutex;

use crate::tape::Tape;

pub(crate) struct MissionTrial<'a> {
    pub id: &'a str,
    pub crew: &'a Crew,
    /// The one that the trial is reported under.
    pub model: &'a Model,
    pub offers: &'a Offers,
    /// The trial's own, before anything was used.
    pub limits: Limits,
}

struct Stage<'a, 't> {
    trial: &'a MissionTrial<'a>,
    began: Instant,
    so_far: Mutex<SoFar<'a, 't>>,
}

struct SoFar<'a, 't> {
    tape: &'a mut Tape<'t>,
    waited: Duration,
    served_model: Option<String>,
}

impl MissionTrial<'_> {
    /// The mission's folder is kept among the trial's artifacts.
    pub async fn run(&self, goal: &str, place: &dyn Workplace, tape: &mut Tape<'_>) -> Report {
        let paths = (1..).map(|step| tape.artifacts.join(format!("mission-{step}")));
        let folder = Folder { path: { paths }.find(|path| !path.exists()).unwrap_or_default() };
        let so_far = Mutex::new(SoFar { tape, waited: Duration::ZERO, served_model: None });
        let stage = Stage { trial: self, began: Instant::now(), so_far };
        let means = (self.crew, &stage as &dyn Host, &InPlace(place) as _);
        let work = async {
            let mission = factory_mission::plan(Mission::open(folder)?, goal, None, means).await?;
            factory_mission::run(mission, means, None).await
        };
        let (ending, detail) = match Box::pin(work).await.map_err(anyhow::Error::downcast) {
            Ok(()) => (Ok(Ending::Finished), None),
            Err(Ok(Halt::Ended(ending))) => (Ok(ending), None),
            Err(Ok(Halt::Stuck(cause, why))) => (Ok(Ending::CutShort(cause)), Some(why)),
            Err(Ok(halt)) => (Ok(Ending::Crashed(halt.to_string())), None),
            Err(Err(error)) => (
                error
                    .downcast()
                    .map_or_else(|error| Ok(Ending::Crashed(format!("{error:#}"))), Err),
                None,
            ),
        };
        let SoFar { waited, served_model, .. } = stage.so_far.into_inner();
        let agent_time = stage.began.elapsed().saturating_sub(waited);
        Report { ending, detail, agent_time, waited, served_model, last_words: String::new() }
    }
}

#[async_trait]
impl Host for Stage<'_, '_> {
    async fn hold(
        &self,
        Assignment { session, .. }: Assignment<'_>,
        sees: &mut (dyn for<'e> FnMut(&'e Entry) + Send),
    ) -> Result<Report> {
        let (trial, SoFar { tape, waited, served_model }) =
            (self.trial, &mut *self.so_far.lock().await);
        let (budget, used) = (tape.budget, self.began.elapsed().saturating_sub(*waited));
        let time_ms =
            trial.limits.time_ms.map(|limit| limit.saturating_sub(used.as_millis() as u64));
        let limits = Limits { time_ms, ..tape.left_of(trial.limits) };
        ensure!(time_ms != Some(0), Halt::Ended(Ending::CutShort(Cause::Timeout)));
        limits.reached().map_or(Ok(()), |cause| Err(Halt::Ended(Ending::CutShort(cause))))?;
        let other = Some(session.model.id())
            .filter(|id| *id != trial.model.id())
            .map(|_| session.model.name.clone());
        let session = Session {
            id: &digest_of_parts([trial.id, &tape.steps.to_string()]),
            offers: trial.offers,
            limits,
            steps_before: tape.steps,
            may_spend: &|| !budget.is_spent() && (session.may_spend)(),
            ..session
        };
        let mut write = |mut entry| {
            if let Entry::Step(step) = &mut entry {
                step.at_seconds = step.at_seconds.map(|at| at + used.as_secs_f64());
                step.model = other.clone().filter(|_| step.is_request());
            }
            sees(&entry);
            tape.write(entry);
        };
        let report = factory_agent::run(&session, &mut write).await;
        *waited += report.waited;
        *served_model =
            served_model.take().or(report.served_model.clone().filter(|_| other.is_none()));
        // A limit of the trial's ends the mission, where one of the harness's ends only a conversation.
        let reached = tape.left_of(trial.limits).reached();
        match report.ending {
            Ok(Ending::CutShort(cause)) if cause == Cause::Timeout || reached == Some(cause) => {
                Err(Halt::Ended(Ending::CutShort(cause)).into())
            }
            _ => Ok(report),
        }
    }
}
