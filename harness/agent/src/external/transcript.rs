//! Turns an agent's requests, each of which repeats its history, into conversations that hold each message once.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use factory_models::{
    Answer, CacheMonitor, Fault, Heard, Metered, Model, Outline, Outliner, Request,
};
use factory_records::{Estimate, Role};

use crate::{
    Used,
    recorder::{Log, Recorder},
};

/// A line this long is found again only where it was copied.
const TELLING_BYTES: usize = 20;

pub(super) struct Transcript<'a> {
    log: &'a Log<'a>,
    own_model: &'a Arc<Model>,
    outliner: Outliner,
    /// The latest to be added to comes last.
    threads: Vec<Thread<'a>>,
    flights: HashMap<u64, Flight>,
    /// Requests that go on from a reply whose stream has yet to close.
    early: Vec<(u64, Bytes, u64)>,
    has_main: bool,
}

/// One conversation.
struct Thread<'a> {
    number: usize,
    recorder: Recorder<'a>,
    monitor: CacheMonitor,
    /// Its last request's.
    outline: Outline,
    is_answered: bool,
    was_just_prompted: bool,
    /// The longest line near the end of a reply that may be a summary.
    summary_line: Option<String>,
    has_just_summarised: bool,
}

struct Flight {
    model: Arc<Model>,
    outline: Outline,
    /// The provider holds its history, so it has only what is new.
    is_partial: bool,
    thread: Option<usize>,
}

impl<'a> Transcript<'a> {
    pub fn new(log: &'a Log<'a>, own_model: &'a Arc<Model>) -> Self {
        Self {
            log,
            own_model,
            outliner: Outliner::default(),
            threads: Vec::new(),
            flights: HashMap::new(),
            early: Vec::new(),
            has_main: false,
        }
    }

    pub fn asked(&mut self, id: u64, model: Arc<Model>, body: Bytes, at_ms: u64) {
        let Some(request) = Request::parse(model.dialect.protocol, &body) else { return };
        let outline = self.outliner.outline(&request);
        let goes_on_from = |flight: &Flight| {
            outline
                .items
                .strip_prefix(flight.outline.items.as_slice())
                .is_some_and(|more| more.iter().any(|item| item.is_own))
        };
        let is_early = self.flights.values().any(goes_on_from);
        let is_partial = !request.field("previous_response_id").is_null();
        self.flights.insert(id, Flight { model, outline, is_partial, thread: None });
        if is_early { self.early.push((id, body, at_ms)) } else { self.place(id, &request, at_ms) }
    }

    /// Finds the request's conversation, and records what it adds to that.
    fn place(&mut self, id: u64, request: &Request, at_ms: u64) {
        let flight = &self.flights[&id];
        let grown = self.grown(flight, request);
        let summarised = grown.is_none().then(|| self.summarised(request)).flatten();
        let (found, from) =
            grown.or(summarised.map(|at| (at, 0))).or_else(|| self.edited(&flight.outline)).unzip();
        let heard = request.heard(from.unwrap_or(0));
        let mut thread = match found {
            Some(at) => self.threads.remove(at),
            None => self.open(request, at_ms),
        };
        thread.recorder.at_ms = at_ms;
        thread.was_just_prompted = heard.iter().any(|heard| matches!(heard, Heard::User(_)));
        thread.has_just_summarised |= summarised.is_some();
        for heard in heard {
            match heard {
                Heard::System(text) if text.is_empty() => {}
                Heard::System(text) => thread.recorder.told(Role::System, text),
                Heard::User(text) => thread.recorder.told(Role::User, text),
                Heard::Result { call_id, text, is_error } => {
                    thread.recorder.result(&call_id, text, is_error)
                }
            }
        }
        if let Some(flight) = self.flights.get_mut(&id) {
            (flight.thread, thread.outline, thread.is_answered) =
                (Some(thread.number), flight.outline.clone(), false);
        }
        self.threads.push(thread);
    }

    /// The conversation that a request only adds to, and its first new item.
    fn grown(
        &self,
        Flight { outline, is_partial, .. }: &Flight,
        request: &Request,
    ) -> Option<(usize, usize)> {
        let is_busy = |thread: &Thread| {
            self.flights.values().any(|flight| flight.thread == Some(thread.number))
        };
        let start = |(at, thread): (usize, &Thread)| {
            let more = if *is_partial {
                Some(&outline.items[..])
            } else {
                outline.items.strip_prefix(&thread.outline.items[..])
            }?;
            // The same again is a retry, or else a second conversation that opens alike.
            let goes_on = if thread.is_answered { !more.is_empty() } else { !is_busy(thread) };
            goes_on.then_some((at, outline.items.len() - more.len()))
        };
        let starts: Vec<_> = self.threads.iter().enumerate().filter_map(start).collect();
        let answers = |at: usize, from| {
            request.heard(from).iter().any(|heard| matches!(heard, Heard::Result { call_id, .. } if self.threads[at].recorder.awaits(call_id)))
        };
        starts
            .iter()
            .copied()
            .max_by_key(|&(at, from)| (from, starts.len() > 1 && answers(at, from)))
    }

    /// The conversation whose summary a request holds.
    fn summarised(&self, request: &Request) -> Option<usize> {
        let heard = std::cell::LazyCell::new(|| request.heard(0));
        let is_quoted = |line: &String| {
            heard.iter().any(|heard| matches!(heard, Heard::User(text) | Heard::System(text) if text.contains(line)))
        };
        self.threads.iter().rposition(|thread| thread.summary_line.as_ref().is_some_and(is_quoted))
    }

    /// A history that was changed belongs where the most of it was seen. What is new follows its last reply.
    fn edited(&self, Outline { items, .. }: &Outline) -> Option<(usize, usize)> {
        let (last_own, ours) =
            (items.iter().rposition(|item| item.is_own)?, items.iter().collect::<HashSet<_>>());
        let shared = self
            .threads
            .iter()
            .map(|thread| thread.outline.items.iter().filter(|item| ours.contains(item)).count());
        let (at, _) = shared
            .enumerate()
            .filter(|(_, shared)| *shared > 0)
            .max_by_key(|(_, shared)| *shared)?;
        let (thread, last_reply) = (
            &self.threads[at],
            items[..last_own].iter().rposition(|item| !item.is_own).map_or(0, |at| at + 1),
        );
        let last_seen = items.iter().rposition(|item| Some(item) == thread.outline.items.last());
        Some((
            at,
            last_seen
                .filter(|&seen| seen < last_reply || !thread.is_answered)
                .map_or(last_reply, |seen| seen + 1),
        ))
    }

    /// The first with tools is the main one. Any before it, such as to make a title, is recorded with it.
    fn open(&mut self, request: &Request, at_ms: u64) -> Thread<'a> {
        let subagents =
            self.threads.iter().filter(|thread| thread.recorder.subagent.is_some()).count();
        let recorder = Recorder::new(
            self.log,
            self.has_main.then(|| format!("subagent-{}", subagents + 1)),
            at_ms,
        );
        self.has_main |= request.has_tools();
        Some(request.system())
            .filter(|text| !text.is_empty())
            .into_iter()
            .for_each(|text| recorder.told(Role::System, text));
        Thread {
            number: self.threads.len(),
            recorder,
            monitor: CacheMonitor::default(),
            outline: Outline::default(),
            is_answered: false,
            was_just_prompted: false,
            summary_line: None,
            has_just_summarised: false,
        }
    }

    fn place_early(&mut self, only: Option<u64>) {
        for (id, body, at_ms) in self
            .early
            .extract_if(.., |(id, ..)| only.is_none_or(|only| only == *id))
            .collect::<Vec<_>>()
        {
            if let Some(request) = Request::parse(self.flights[&id].model.dialect.protocol, &body) {
                self.place(id, &request, at_ms);
            }
        }
    }

    /// Set to record under the request's model.
    fn thread_of(&mut self, id: u64) -> Option<(&mut Thread<'a>, Arc<Model>)> {
        self.place_early(Some(id));
        let flight = self.flights.get(&id)?;
        let thread = self.threads.iter_mut().find(|thread| Some(thread.number) == flight.thread)?;
        thread.recorder.model =
            (!Arc::ptr_eq(&flight.model, self.own_model)).then(|| flight.model.name.clone());
        Some((thread, flight.model.clone()))
    }

    pub fn failed(
        &mut self,
        id: u64,
        fault: &Fault,
        metered: Option<Metered>,
        estimate: Option<Estimate>,
        took: Duration,
    ) -> Used {
        let Some((thread, model)) = self.thread_of(id) else { return Used::default() };
        let cost_usd = metered.as_ref().and_then(|metered| model.cost(metered));
        thread.recorder.failed_request(fault, metered, cost_usd, estimate, took.as_secs_f64())
    }

    pub fn ended(&mut self, id: u64, answer: Option<Answer>, at_ms: u64) -> Used {
        let used = answer.and_then(|answer| self.answered(id, &answer, at_ms));
        self.early.retain(|(early, ..)| *early != id);
        self.flights.remove(&id);
        self.place_early(None);
        used.unwrap_or_default()
    }

    fn answered(
        &mut self,
        id: u64,
        Answer { reply, estimate, took }: &Answer,
        at_ms: u64,
    ) -> Option<Used> {
        let flight = self.flights.get(&id)?;
        let outline = (!flight.is_partial).then(|| flight.outline.clone());
        let (thread, model) = self.thread_of(id)?;
        let metered = reply.metered.as_ref();
        let cost_usd = metered.and_then(|metered| model.cost(metered));
        let mut cache_break = outline.and_then(|outline| {
            thread.monitor.observe(outline, metered.map(|metered| metered.usage))
        });
        if let Some(found) = cache_break.as_mut().filter(|_| thread.has_just_summarised) {
            found.part = "summary".to_owned();
        }
        let may_be_summary = thread.was_just_prompted
            && reply.calls.is_empty()
            && thread.outline.items.iter().any(|item| item.is_own);
        let line = reply.text.lines().rev().take(10).map(str::trim).max_by_key(|line| line.len());
        thread.summary_line =
            line.filter(|line| may_be_summary && line.len() >= TELLING_BYTES).map(str::to_owned);
        (thread.is_answered, thread.has_just_summarised, thread.recorder.at_ms) =
            (true, false, at_ms);
        thread.recorder.replied(
            reply,
            cost_usd,
            *estimate,
            cache_break.as_ref(),
            took.as_secs_f64(),
        );
        Some(Used::by_reply(metered, cost_usd, *estimate))
    }
}
