//! Stores each of a mission's conversations as a log of real use, and tells the person how it goes.

use std::{mem::take, path::PathBuf, time::Instant};

use anyhow::Result;
use async_trait::async_trait;
use factory_agent::{Harness, Report, Session};
use factory_evals::RequestHistory;
use factory_mission::{Assignment, Event, Host};
use factory_records::{Entry, Run, RunKind, Trial, digest, now};
use factory_store::{Journal, RunWriter, Store};
use futures::future::OptionFuture;
use serde_json::json;
use tokio::sync::Mutex;

use crate::{own_work, progress::tell};

/// Until then they are safe in their journals, where the viewer finds them too.
const COMMIT_EVERY: usize = 32;

pub struct Recorder {
    store: Store,
    harness: Harness,
    mission: String,
    /// There is no run until there is a conversation.
    writing: Mutex<Option<(RunWriter, Vec<PathBuf>)>>,
}

impl Recorder {
    pub fn new(store: Store, harness: Harness, mission: &str) -> Self {
        Self { store, harness, mission: mission.to_owned(), writing: Mutex::default() }
    }

    async fn begin(
        &self,
        Assignment { role, subject, session }: &Assignment<'_>,
    ) -> Result<(Trial, Journal)> {
        let mut writing = self.writing.lock().await;
        let (writer, _) = match &mut *writing {
            Some(writing) => writing,
            none => {
                factory_evals::record_harness(&self.store, &self.harness).await?;
                let run = Run::new(
                    &own_work::run_name(&format!("mission-{}", self.mission)),
                    RunKind::RealUse,
                );
                let run = Run { spec: json!({"mission": self.mission}).to_string(), ..run };
                none.insert((RunWriter::create(&self.store, run, Vec::new()).await?, Vec::new()))
            }
        };
        let task = format!("{}/{role}/{subject}", self.mission);
        let row = Trial {
            run: writer.run().run.clone(),
            task_hash: format!("log:{}", digest(&task)),
            task,
            attempt: writer.run().planned + 1,
            ..factory_evals::blank_trial(&self.harness, Some(session.model))
        };
        writer.extend(vec![Trial { outcome: None, ..row.as_try(0) }]).await?;
        let trial = Trial { outcome: None, started_at: Some(now()), ..row.as_try(1) };
        let journal = Journal::create(&writer.journal_folder(), &trial)?;
        Ok((trial, journal))
    }

    /// With the conversations that were interrupted.
    pub async fn finish(self) -> Result<()> {
        let finish = async |(mut writer, _): (RunWriter, _)| {
            writer.commit_all().await?;
            writer.finish().await
        };
        OptionFuture::from(self.writing.into_inner().map(finish)).await.unwrap_or(Ok(()))
    }
}

#[async_trait]
impl Host for Recorder {
    async fn hold(
        &self,
        assignment: Assignment<'_>,
        sees: &mut (dyn for<'e> FnMut(&'e Entry) + Send),
    ) -> Result<Report> {
        let ((mut trial, mut journal), started) = (self.begin(&assignment).await?, Instant::now());
        let (own, written) = (assignment.session, std::sync::Mutex::new(Ok(())));
        // Spending must stop if it cannot be recorded.
        let may_spend = &|| written.lock().unwrap().is_ok() && (own.may_spend)();
        let mut requests = RequestHistory::default();
        let mut record = |mut entry| {
            if let written @ Ok(()) = &mut *written.lock().unwrap() {
                *written = journal.append(&mut entry);
            }
            if let Entry::Step(step) = &entry {
                requests.record(step);
            }
            sees(&entry);
        };
        let report =
            factory_agent::run(&Session { id: &trial.trial_id, may_spend, ..own }, &mut record)
                .await;
        written.into_inner().unwrap()?;
        own_work::conclude(&mut trial, Some(&report), &requests, started.elapsed());
        journal.append(&mut Entry::Trial(Box::new(trial)))?;
        if let Some((writer, closed)) = &mut *self.writing.lock().await {
            closed.push(journal.close());
            if closed.len() >= COMMIT_EVERY {
                writer.commit(take(closed)).await?;
            }
        }
        Ok(report)
    }

    fn hear(&self, event: &Event) {
        factory_reports::mission_news(event).iter().for_each(|news| tell(news));
    }
}
