//! Rebuilds a trial's requests from its events, with no model and no sandbox.

use std::collections::{HashMap, hash_map::Entry};

use anyhow::{Context, Result};
use bytes::Bytes;
use factory_records::sha256;

use crate::{
    Harness, Profile,
    event::{Event, Happening},
    machine::{Machine, Next},
};

pub struct Replayed {
    /// Empty where this harness would not have sent a request at all.
    pub body: Bytes,
    pub sha256: String,
    /// Whether these are the very bytes that were sent.
    pub identical: bool,
}

pub(crate) fn parse(events: &[factory_records::Event]) -> Result<Vec<Event>> {
    events
        .iter()
        .map(|row| serde_json::from_str(&row.json).context("an event is damaged"))
        .collect()
}

/// Stops after the first request that differs: what followed was an answer to something else.
pub fn replay(
    harness: &Harness,
    events: &[factory_records::Event],
    mut each: impl FnMut(Replayed) -> Result<()>,
) -> Result<()> {
    let events = parse(events)?;
    let mut profiles = HashMap::new();
    for event in &events {
        // A mission may have a model for each role.
        if let Happening::Started(brief) = &event.happening
            && let Entry::Vacant(new) = profiles.entry((&brief.family, &brief.model))
        {
            new.insert(Profile::new(harness, &brief.family, &brief.model)?);
        }
    }
    anyhow::ensure!(!profiles.is_empty(), "the recording has no start");
    // Each step of a task, and each subagent, is a conversation of its own.
    let mut conversations = HashMap::new();
    for event in &events {
        if let Happening::Started(brief) = &event.happening {
            let mut machine =
                Machine::start(&profiles[&(&brief.family, &brief.model)], (**brief).clone())?;
            conversations.insert(&event.subagent, (machine.begin()?, machine));
            continue;
        }
        let (next, machine) =
            conversations.get_mut(&event.subagent).context("a conversation has no start")?;
        let (sent, is_expected) = match &event.happening {
            Happening::Replied { request_sha256, .. }
            | Happening::RequestFailed { request_sha256, .. } => (Some(request_sha256), false),
            Happening::ToolFinished { .. } => (None, matches!(next, Next::Run(_) | Next::Wait)),
            Happening::Woke { .. } => (None, matches!(next, Next::Sleep(_))),
            Happening::Started(_) | Happening::Prompted { .. } | Happening::Resumed { .. } => {
                (None, true)
            }
        };
        if !is_expected {
            let body = if *next == Next::Request { machine.request() } else { Bytes::new() };
            let sha256 = sha256(&body);
            let identical = sent == Some(&sha256);
            each(Replayed { body, sha256, identical })?;
            if !identical {
                return Ok(());
            }
        }
        *next = machine.apply(event)?;
    }
    Ok(())
}
