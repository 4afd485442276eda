//! Holds an agent to its limits, from the gateway's notes alone.

use std::{collections::HashMap, time::Duration};

use factory_models::{Fault, Note};
use factory_records::{Cause, Entry};
use tokio::{
    sync::{mpsc, oneshot},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{Visit, transcript::Transcript};
use crate::{Ending, Used, clock::Clock, recorder::Log};

pub(super) struct Meter<'a> {
    visit: &'a Visit<'a>,
    log: &'a Log<'a>,
    clock: &'a Clock,
    transcript: Transcript<'a>,
    /// The requests that are out, each with what had been waited when it came.
    flying: HashMap<u64, Duration>,
    used: Used,
    /// On the agent's clock.
    last_heard: Duration,
    has_called_a_tool: bool,
    pub agent_time: Duration,
    pub asked: u32,
    /// The last request's, if it failed.
    pub standing_fault: Option<Fault>,
    /// The gateway's latest, as a clause.
    pub refusal: Option<String>,
}

impl<'a> Meter<'a> {
    pub fn new(visit: &'a Visit<'a>, log: &'a Log<'a>, clock: &'a Clock) -> Self {
        Self {
            visit,
            log,
            clock,
            transcript: Transcript::new(log, &visit.models[0]),
            flying: HashMap::new(),
            used: Used::default(),
            last_heard: Duration::ZERO,
            has_called_a_tool: false,
            agent_time: Duration::ZERO,
            asked: 0,
            standing_fault: None,
            refusal: None,
        }
    }

    /// An agent that writes its commands in plain text calls no tool, but takes several turns.
    pub fn did_nothing(&self) -> bool {
        !self.has_called_a_tool && self.used.turns < 2
    }

    /// Until the agent has exited or must be stopped, which it gives the cause of, and its requests have ended.
    pub async fn follow(
        &mut self,
        mut notes: mpsc::UnboundedReceiver<Note>,
        stop: &CancellationToken,
        exited: &CancellationToken,
    ) -> Option<(Ending, String)> {
        // Those that came after the deadline. They go out if the time turns out to have been the provider's.
        let mut held = Vec::new();
        let cut_short = loop {
            let (left, cause) = self.time_left();
            let note = held.pop_if(|_| !left.is_zero());
            let note = match note {
                Some(note) => note,
                None => tokio::select! {
                    biased;
                    Some(note) = notes.recv() => note,
                    () = exited.cancelled() => break None,
                    // Only a request's end shows whose time it was.
                    () = sleep(left), if self.flying.is_empty() => break Some(cause),
                },
            };
            match note {
                Note::Asked { .. } if self.time_left().0.is_zero() && !self.flying.is_empty() => {
                    held.insert(0, note)
                }
                Note::Asked { id, model, body, admit } => match self.admit(id, admit) {
                    Ok(()) => self.transcript.asked(id, model, body, self.clock.millis()),
                    Err(cause) => break Some(cause),
                },
                note => self.hear(note),
            }
            // No retry of the agent's own can succeed.
            if self.standing_fault.is_some() && self.visit.models[0].provider.paused_by().is_some()
            {
                break None;
            }
        };
        self.agent_time = self.clock.agent_time();
        stop.cancel();
        // What fails from here on did not end the agent.
        let standing_fault = self.standing_fault.take();
        while !self.flying.is_empty()
            && let Some(note) = notes.recv().await
        {
            self.hear(note);
        }
        self.standing_fault = standing_fault;
        cut_short
    }

    fn time_left(&self) -> (Duration, (Ending, String)) {
        let (now, patience) =
            (self.clock.agent_time(), self.visit.agent.settings.silence_sec.get());
        let in_all = self
            .visit
            .limits
            .time_ms
            .map_or(Duration::MAX, |limit| Duration::from_millis(limit).saturating_sub(now));
        let of_silence =
            (self.last_heard + Duration::from_secs(patience.into())).saturating_sub(now);
        let (left, cause, why) = match self.flying.is_empty() && of_silence < in_all {
            true => (of_silence, Cause::Silent, format!("it sent no request for {patience} s")),
            false => (in_all, Cause::Timeout, "its time ran out".to_owned()),
        };
        match self.asked {
            0 => (
                left,
                (Ending::CutShort(Cause::NoRequest), format!("it never called the gateway: {why}")),
            ),
            _ => (left, (Ending::CutShort(cause), why)),
        }
    }

    fn admit(&mut self, id: u64, admit: oneshot::Sender<()>) -> Result<(), (Ending, String)> {
        let used = Used { turns: self.used.turns + self.flying.len() as u32, ..self.used };
        if let Some(cause) = self.visit.limits.after(used).reached() {
            return Err((Ending::CutShort(cause), "it reached its limit".to_owned()));
        }
        if !(self.visit.may_spend)() {
            return Err((Ending::Unfunded, "it was stopped".to_owned()));
        }
        // After a stream that broke, the agent has been backing off.
        if self.standing_fault.as_ref().is_some_and(|fault| fault.kind.may_pass())
            && self.flying.is_empty()
        {
            self.clock
                .lose(self.clock.agent_time().saturating_sub(self.last_heard), self.clock.waited());
        }
        (self.asked, self.last_heard) = (self.asked + 1, self.clock.agent_time());
        if admit.send(()).is_ok() {
            self.flying.insert(id, self.clock.waited());
        }
        Ok(())
    }

    fn hear(&mut self, note: Note) {
        match note {
            Note::Asked { .. } => {}
            Note::Sending(estimate) => self.log.write(Entry::Requesting(Some(estimate))),
            Note::Retrying(admit) => {
                let limit_cause = self.visit.limits.after(self.used).reached();
                if limit_cause.is_none() && (self.visit.may_spend)() {
                    let _ = admit.send(());
                }
            }
            Note::Refused(cause) => {
                self.refusal = Some(format!("the gateway last refused it because {cause}"))
            }
            Note::Failed { id, fault, metered, estimate, took } => {
                self.used += self.transcript.failed(id, &fault, metered, estimate, took)
            }
            Note::Ended { id, answer, waited } => {
                self.clock.lose(waited, self.flying.remove(&id).unwrap_or_default());
                self.last_heard = self.clock.agent_time();
                self.has_called_a_tool |=
                    (*answer).as_ref().is_ok_and(|answer| !answer.reply.calls.is_empty());
                self.standing_fault = (*answer).as_ref().err().cloned();
                self.used += self.transcript.ended(id, answer.ok(), self.clock.millis());
            }
        }
    }
}
