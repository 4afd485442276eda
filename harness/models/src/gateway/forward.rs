//! Sends an admitted request to the provider, and reports its progress to the trial.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures::FutureExt;
use reqwest::RequestBuilder;
use tokio::sync::oneshot;

use super::{Desk, Note};
use crate::{
    Answer, Fault, Metered, Model, Progress,
    client::{Passage, Tap},
};

/// An admitted request.
pub(super) struct Outgoing {
    pub id: u64,
    pub model: Arc<Model>,
    pub request: RequestBuilder,
    pub body: Bytes,
    /// `body` with the usage option, where the agent did not ask for usage itself.
    pub body_with_usage: Option<Bytes>,
}

impl Desk {
    /// Sends `outgoing`, and again without the usage option if the server may have refused that.
    async fn send_request(&self, outgoing: Outgoing, tap: &Tap) -> Result<Answer, Fault> {
        let Outgoing { id, model, request, body, body_with_usage } = outgoing;
        let send_note = |note| drop(self.notes.send(note));
        let was_turned_away = AtomicBool::new(false);
        let observe = |progress: Progress| match progress {
            Progress::Sending(estimate) => {
                was_turned_away.store(false, Relaxed);
                send_note(Note::Sending(estimate));
            }
            Progress::Failed { fault, metered, estimate, took } => {
                was_turned_away.store(metered == Some(Metered::default()), Relaxed);
                send_note(Note::Failed { id, fault: fault.clone(), metered, estimate, took });
            }
            Progress::Event(_) => {}
        };
        let may_retry = || {
            let (admit, admitted) = oneshot::channel();
            send_note(Note::Retrying(admit));
            admitted.map(|result| result.is_ok())
        };
        let Some((body_with_usage, copy)) = body_with_usage.zip(request.try_clone()) else {
            return model.exchange(request, body, Some(tap), may_retry, observe).await;
        };
        let option = &model.usage_option;
        match model.exchange(copy, body_with_usage, Some(tap), may_retry, observe).await {
            Err(fault) if was_turned_away.load(Relaxed) && option.may_explain(&fault) => {
                let answer = model.exchange(request, body, Some(tap), may_retry, observe).await;
                answer.inspect(|_| option.set_supported(false))
            }
            answer => answer.inspect(|_| option.set_supported(true)),
        }
    }

    /// Sends `outgoing` and reports its end, unless the trial ends first.
    pub(super) async fn forward(self: Arc<Self>, outgoing: Outgoing, tap: Tap) {
        let id = outgoing.id;
        let started = Instant::now();
        let answer = tokio::select! {
            answer = self.send_request(outgoing, &tap) => answer,
            () = self.notes.closed() => return,
        };
        let fault = answer.as_ref().err().cloned();
        let waited = started
            .elapsed()
            .saturating_sub(answer.as_ref().map_or(Duration::ZERO, |answer| answer.took));
        let _ = self.notes.send(Note::Ended { id, answer: Box::new(answer), waited });
        tap.pass(Passage::End(fault));
    }
}
