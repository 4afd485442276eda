//! One piece of work: a conversation, its subagents, and what they share.

use std::{
    collections::BTreeMap,
    sync::{
        Mutex,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use factory_datasets::Offers;
use factory_models::{Dialect, Model};
use factory_records::Entry;
use factory_sandbox::{SandboxError, Workplace};
use futures::future::BoxFuture;

use crate::{
    Audience, Brief, Ending, Inheritance, Limits, Profile,
    clock::Clock,
    driver::{Beginning, converse},
    mcp::Servers,
    recorder::Log,
    replay, survey,
    tools::Scratch,
};

pub struct Session<'a> {
    /// Names the conversation to the provider.
    pub id: &'a str,
    pub profile: &'a Profile,
    pub model: &'a Model,
    pub place: &'a dyn Workplace,
    pub instruction: &'a str,
    pub offers: &'a Offers,
    pub limits: Limits,
    /// How many steps the trial already has.
    pub steps_before: u32,
    /// Asked before each request.
    pub may_spend: &'a (dyn Fn() -> bool + Sync),
    pub person: Option<&'a dyn Person>,
    /// A recording to carry on from.
    pub earlier: &'a [factory_records::Event],
    /// A recording to rebuild the sandbox from, and then go on.
    pub inherited: Option<&'a Inheritance>,
    /// It gets only the tools that read.
    pub only_looks: bool,
}

impl<'a> Session<'a> {
    /// A new one, with no limit and nobody there.
    pub fn new(
        id: &'a str,
        profile: &'a Profile,
        model: &'a Model,
        place: &'a dyn Workplace,
        instruction: &'a str,
        offers: &'a Offers,
    ) -> Self {
        let (limits, steps_before, person, earlier, inherited, only_looks) = Default::default();
        Self {
            id,
            profile,
            model,
            place,
            instruction,
            offers,
            limits,
            steps_before,
            may_spend: &|| true,
            person,
            earlier,
            inherited,
            only_looks,
        }
    }
}

/// Someone who follows the work as it goes.
pub trait Person: Sync {
    fn can_answer(&self) -> bool;

    /// Each piece of the model's words, as it arrives.
    fn hears(&self, words: &str);

    /// What they say once the model has stopped. None ends the conversation.
    fn answer(&self, ending: &Ending, last_words: &str) -> BoxFuture<'_, Option<String>>;
}

pub struct Report {
    pub ending: Result<Ending, SandboxError>,
    /// What an external agent left to explain its ending.
    pub detail: Option<String>,
    pub agent_time: Duration,
    /// In the provider's queue, on failed requests, and backing off.
    pub waited: Duration,
    pub served_model: Option<String>,
    pub last_words: String,
}

pub(crate) struct Shared<'a> {
    pub session: &'a Session<'a>,
    pub log: Log<'a>,
    pub clock: Clock,
    pub servers: Servers,
    pub scratch: Scratch,
    /// Held from reading a file to writing it back.
    pub editing: tokio::sync::Mutex<()>,
    subagents: AtomicU32,
}

impl Shared<'_> {
    pub fn name_subagent(&self, kind: &str) -> String {
        format!("{kind}-{}", self.subagents.fetch_add(1, Relaxed) + 1)
    }
}

pub async fn run(session: &Session<'_>, out: &mut (dyn FnMut(Entry) + Send)) -> Report {
    let out = Mutex::new(out);
    let write = |entry| out.lock().unwrap()(entry);
    let own = session
        .profile
        .settings
        .mcp_servers
        .iter()
        .map(|(name, server)| (name.clone(), (server.clone(), false)));
    let offered = session
        .offers
        .mcp_servers
        .iter()
        .map(|(name, server)| (name.clone(), (server.clone(), true)));
    let shared = Shared {
        session,
        log: Log::new(&write, session.steps_before),
        clock: Clock::start(),
        servers: Servers::new(
            own.chain(offered).filter(|_| !session.only_looks).collect::<BTreeMap<_, _>>(),
        ),
        scratch: Scratch::new(session.id),
        editing: Default::default(),
        subagents: AtomicU32::new(0),
    };
    let talk = async {
        let ending = async { converse(&shared, None, beginning(&shared).await?).await }.await;
        shared.servers.close();
        (ending, shared.clock.agent_time())
    };
    // The servers start beside the first request, not before it.
    let ((ending, agent_time), ()) =
        tokio::join!(talk, shared.servers.serve(session.place, &shared.scratch));
    let last_words = ending.as_ref().map(|outcome| outcome.last_words.clone()).unwrap_or_default();
    let ending = ending.map(|outcome| outcome.ending).or_else(|error| match error.downcast() {
        Ok(lost) => Err(lost),
        Err(error) => Ok(Ending::Crashed(format!("{error:#}"))),
    });
    Report {
        ending,
        detail: None,
        agent_time,
        waited: shared.clock.waited(),
        served_model: shared.log.served_model(),
        last_words,
    }
}

async fn beginning(shared: &Shared<'_>) -> Result<Beginning> {
    let session = shared.session;
    if let Some(inherited) = session.inherited {
        return Ok(Beginning::Inherited(inherited.events.clone()));
    }
    if !session.earlier.is_empty() {
        let main =
            replay::parse(session.earlier)?.into_iter().filter(|event| event.subagent.is_none());
        return Ok(Beginning::Resumed(main.collect(), session.instruction.to_owned()));
    }
    let can_answer = |person: &dyn Person| {
        if person.can_answer() { Audience::Partner } else { Audience::Reader }
    };
    Ok(Beginning::New(Box::new(Brief {
        instruction: session.instruction.to_owned(),
        workdir: session.place.workdir().to_owned(),
        dialect: Dialect {
            cache_key: Some(session.id.to_owned()),
            ..session.model.dialect.clone()
        },
        limits: session.limits,
        audience: session.person.map_or(Audience::Nobody, can_answer),
        only_looks: session.only_looks,
        servers: shared.servers.names(),
        found: survey::survey(
            session.place,
            &session.profile.settings.context,
            session.offers.skills_dir.as_deref(),
        )
        .await?,
        ..Brief::for_model(session.model)
    })))
}
