//! Waiting for room: a quota refuses a pod, where a scheduler would queue it.

use std::{
    sync::{Arc, Mutex, Once},
    time::Duration,
};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Error};
use tokio::{
    sync::{Notify, RwLock},
    time::{Instant, timeout},
};

use super::{ANSWER_TIME, describe, quantity::exceeds_whole_quota};
use crate::{Need, SandboxError};

/// With none of our pods running.
const PATIENCE: Duration = Duration::from_secs(1800);
/// When all the room is held by trials that wait in the same way.
const PATIENCE_FOR_EXTRA: Duration = Duration::from_secs(300);
const ASK_EVERY: Duration = Duration::from_secs(1);

pub(super) enum Refusal {
    ForNow(String),
    ForGood(String),
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let is_passing = match &error {
            Error::Api(status) if status.code == 403 => {
                let message = &status.message;
                message.contains("status unknown for quota")
                    || message.contains("exceeded quota") && !exceeds_whole_quota(message)
            }
            Error::Api(status) => matches!(status.code, 409 | 429 | 500..),
            _ => true,
        };
        if is_passing { Self::ForNow(describe(error)) } else { Self::ForGood(describe(error)) }
    }
}

#[derive(Default)]
struct Progress {
    running: usize,
    stuck_since: Option<Instant>,
}

pub(super) struct Queue {
    /// Only its holder keeps asking. Extra pods hold `precedence`, which keeps that one back.
    head: tokio::sync::Mutex<()>,
    precedence: RwLock<()>,
    freed: Notify,
    /// Each extra pod holds a copy until it runs.
    pub extras: Arc<()>,
    progress: Mutex<Progress>,
    told: Once,
    tell: fn(&str),
}

impl Queue {
    pub fn new(tell: fn(&str)) -> Self {
        let (head, precedence, freed, extras, progress) = Default::default();
        Self { head, precedence, freed, extras, progress, told: Once::new(), tell }
    }

    pub async fn create(&self, pods: &Api<Pod>, pod: &Pod, need: Need) -> Result<(), SandboxError> {
        let (since, mut head) = (Instant::now(), None);
        let _ahead = if need == Need::Extra { Some(self.precedence.read().await) } else { None };
        let mut must_queue = self.head.try_lock().is_err();
        loop {
            if need == Need::First && must_queue {
                if head.is_none() {
                    head = Some(self.head.lock().await);
                }
                drop(self.precedence.write().await);
            }
            let why = match timeout(ANSWER_TIME, pods.create(&Default::default(), pod)).await {
                Ok(Ok(_)) => return Ok(()),
                // An earlier request arrived though its answer did not.
                Ok(Err(Error::Api(status))) if status.reason == "AlreadyExists" => return Ok(()),
                Ok(Err(error)) => match error.into() {
                    Refusal::ForNow(why) => why,
                    Refusal::ForGood(why) => {
                        return Err(SandboxError::Outage(format!(
                            "the cluster refuses the pod: {why}"
                        )));
                    }
                },
                Err(_) => "it does not answer".to_owned(),
            };
            self.bear(need, since, &why)?;
            must_queue = true;
            // A quota counts a removal a moment later.
            if timeout(ASK_EVERY, self.freed.notified()).await.is_ok() {
                tokio::time::sleep(ASK_EVERY / 10).await;
            }
        }
    }

    /// Fails once it is no use to go on waiting.
    pub fn bear(&self, need: Need, since: Instant, why: &str) -> Result<(), SandboxError> {
        self.told.call_once(|| (self.tell)(&format!("Waiting for the cluster: {why}")));
        let mut progress = self.progress.lock().unwrap();
        let is_stuck = progress.running == 0
            && progress.stuck_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE;
        let is_deadlocked =
            need == Need::Extra && Arc::strong_count(&self.extras) > progress.running;
        // Pods that are ready for later trials hold quota too, and free none while this one waits.
        let is_overdue = need == Need::Extra && since.elapsed() > PATIENCE;
        if is_stuck || is_overdue || is_deadlocked && since.elapsed() > PATIENCE_FOR_EXTRA {
            return Err(SandboxError::Outage(format!(
                "the cluster has made no room for the pod: {why}"
            )));
        }
        Ok(())
    }

    pub fn note_running(&self) {
        let mut progress = self.progress.lock().unwrap();
        *progress = Progress { running: progress.running + 1, stuck_since: None };
    }

    pub fn note_removed(&self) {
        self.progress.lock().unwrap().running -= 1;
        self.freed.notify_waiters();
    }
}
