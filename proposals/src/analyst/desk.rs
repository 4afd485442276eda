//! A folder that holds all that an analyst may read, and its conversations there.

use std::{
    collections::HashMap,
    fs,
    sync::{Mutex, OnceLock},
};

use anyhow::Result;
use factory_agent::{Ending, Examiner, Session};
use factory_datasets::Offers;
use factory_input::json_in;
use factory_records::{Entry, Trajectory, Trial, digest};
use factory_sandbox::Local;
use factory_store::Store;
use futures::{FutureExt, future::ready};
use serde::de::DeserializeOwned;
use serde_json::json;
use tempfile::TempDir;

use super::Analyst;
use crate::{digest::transcript, subject::Subject};

pub(super) struct Desk {
    folder: TempDir,
    pub trajectories: HashMap<String, Trajectory>,
}

impl Desk {
    pub fn new(subject: Option<&Subject>) -> Result<Self> {
        let folder = TempDir::new()?;
        fs::create_dir(folder.path().join("trials"))?;
        subject
            .map(|subject| subject.harness.write(&folder.path().join("harness"), |_| true))
            .transpose()?;
        Ok(Self { folder, trajectories: HashMap::new() })
    }

    pub async fn lay_out(&mut self, store: &Store, mut trials: Vec<Trial>) -> Result<()> {
        trials.sort_by(|a, b| a.trial_id.cmp(&b.trial_id));
        trials.dedup_by(|a, b| a.trial_id == b.trial_id);
        trials.retain(|trial| !self.trajectories.contains_key(&trial.trial_id));
        for whole in store.trajectories(&trials).await? {
            fs::write(
                self.folder.path().join(format!("trials/{}.txt", whole.trial.trial_id)),
                transcript(&whole),
            )?;
            self.trajectories.insert(whole.trial.trial_id.clone(), whole);
        }
        Ok(())
    }
}

pub(super) enum Answer<T> {
    Given(T),
    /// With what is wrong with it.
    Nonsense(String),
    /// The budget or the provider stopped it, so it may be asked again another time.
    None(String),
}

impl Analyst<'_> {
    /// `share` is how much of the budget may be spent by its end. `faults` lists what is wrong with an answer.
    pub(super) async fn ask<T: DeserializeOwned>(
        &self,
        desk: &Desk,
        instruction: &str,
        share: f64,
        faults: impl Fn(&T) -> Vec<String> + Send,
    ) -> Result<Answer<T>> {
        let (first_words, faults) = (OnceLock::new(), Mutex::new(faults));
        // An answer goes back once, with what the checks found.
        let complain = |words: &str| {
            let faults = json_in(words)
                .map_or_else(|fault| vec![fault], |answer| faults.lock().unwrap()(&answer));
            let goes_back = !faults.is_empty() && first_words.set(words.to_owned()).is_ok();
            ready(
                goes_back
                    .then(|| self.profile.part("again", &json!({"faults": faults})).ok())
                    .flatten(),
            )
            .boxed()
        };
        let (id, offers) = (digest(instruction), Offers::default());
        let place = Local::new(desk.folder.path().display().to_string(), |_, _| false);
        let session = Session {
            may_spend: &|| {
                let analysis = self.analysis.lock().unwrap();
                let spent = analysis.cost_usd.map(|usd| usd + analysis.estimated_cost_usd);
                !(self.must_stop)() && spent.is_none_or(|spent| spent < share * self.budget_usd)
            },
            person: Some(&Examiner(&complain)),
            ..Session::new(&id, &self.profile, self.model, &place, instruction, &offers)
        };
        let mut note = |entry| {
            let Entry::Step(step) = entry else { return };
            let mut analysis = self.analysis.lock().unwrap();
            analysis.requests += u64::from(step.is_request());
            analysis.cost_usd = analysis.cost_usd.map(|spent| spent + step.cost_usd.unwrap_or(0.0));
            analysis.estimated_cost_usd += step.estimated_cost_usd.unwrap_or(0.0);
        };
        let report = factory_agent::run(&session, &mut note).await;
        // What was sound in an answer that went back is kept, if no better one comes.
        let first = first_words.get().and_then(|words| json_in(words).ok());
        Ok(match (json_in(&report.last_words), report.ending?) {
            (Ok(answer), Ending::Finished) => Answer::Given(answer),
            _ if let Some(answer) = first => Answer::Given(answer),
            (_, Ending::Unfunded) if (self.must_stop)() => {
                Answer::None("it was told to stop".to_owned())
            }
            (Err(fault), Ending::Finished) => Answer::Nonsense(fault),
            (_, Ending::CutShort(cause)) => {
                Answer::Nonsense(format!("it gave no answer ({cause})"))
            }
            (_, ending) => Answer::None(ending.to_string()),
        })
    }
}
