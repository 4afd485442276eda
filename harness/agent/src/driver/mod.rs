//! Carries out what one conversation's machine decides, and feeds back what happened.

mod rebuild;

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use factory_models::{CacheMonitor, Outliner, Progress, Request, said_in};
use factory_records::{Entry, Role, sha256};
use factory_sandbox::SandboxError;
use futures::{
    FutureExt, StreamExt,
    future::{BoxFuture, OptionFuture},
    stream::FuturesUnordered,
};

use crate::{
    Brief, Ending,
    event::{Event, Happening, Used},
    machine::{Job, Machine, Next},
    recorder::Recorder,
    session::Shared,
    shadow::Shadow,
    tools::{Origin, Toolbox},
};

pub(crate) enum Beginning {
    New(Box<Brief>),
    /// The events so far, and what the person says now.
    Resumed(Vec<Event>, String),
    /// Another harness's events, which this one would have had too.
    Inherited(Vec<Event>),
}

pub(crate) struct Outcome {
    pub ending: Ending,
    pub last_words: String,
    pub used: Used,
}

/// Boxed, as a subagent's conversation runs within a tool call of this one.
pub(crate) fn converse<'a>(
    shared: &'a Shared<'a>,
    subagent: Option<String>,
    beginning: Beginning,
) -> BoxFuture<'a, Result<Outcome>> {
    async move {
        let (events, prompt) = match beginning {
            Beginning::New(brief) => (
                vec![Event {
                    at_ms: shared.clock.millis(),
                    subagent: subagent.clone(),
                    happening: Happening::Started(brief),
                }],
                None,
            ),
            Beginning::Resumed(events, prompt) => (events, Some(prompt)),
            Beginning::Inherited(events) => (events, None),
        };
        let Some(Happening::Started(brief)) = events.first().map(|first| &first.happening) else {
            anyhow::bail!("the recording has no start");
        };
        let profile = shared.session.profile;
        let mut driver = Driver {
            shared,
            machine: Machine::start(profile, (**brief).clone())?,
            shadow: Shadow::start(profile, brief)?,
            recorder: Recorder::new(&shared.log, subagent.clone(), shared.clock.millis()),
            monitor: CacheMonitor::default(),
            outliner: Outliner::default(),
        };
        let (toolbox, scripts) = Toolbox::new(shared, (**brief).clone());
        let talk = async {
            let ending = driver.drive(&toolbox, &events, prompt).await;
            toolbox.close();
            ending
        };
        let (ending, ()) = tokio::join!(talk, toolbox.run_scripts(scripts));
        Ok(Outcome {
            ending: ending?,
            last_words: driver.machine.last_words.clone(),
            used: driver.machine.used,
        })
    }
    .boxed()
}

struct Driver<'a> {
    shared: &'a Shared<'a>,
    machine: Machine<'a>,
    shadow: Shadow<'a>,
    recorder: Recorder<'a>,
    monitor: CacheMonitor,
    outliner: Outliner,
}

impl Driver<'_> {
    /// Earlier events are stored again, so that each recording replays alone. Their steps and spend are not.
    fn catch_up(&mut self, events: &[Event], prompt: Option<String>) -> Result<Next> {
        events.iter().for_each(|event| self.shared.log.event(event));
        let first = self.machine.begin()?;
        let Some(text) = prompt else {
            self.recorder.told(Role::System, self.machine.system.clone());
            return Ok(first);
        };
        for event in &events[1..] {
            if let Happening::Replied { reply, .. } = &event.happening {
                self.shared.session.model.record_usage(self.machine.get_request_bytes(), reply);
            }
            self.machine.apply(event).context("the conversation cannot be taken up again")?;
        }
        self.machine.said.clear();
        self.feed(Happening::Resumed { text, limits: self.shared.session.limits })
    }

    fn feed(&mut self, happening: Happening) -> Result<Next> {
        let mut event = Event {
            at_ms: self.shared.clock.millis(),
            subagent: self.recorder.subagent.clone(),
            happening,
        };
        self.shadow.follow(&self.machine, &mut event)?;
        self.recorder.event(&event);
        self.machine.apply(&event)
    }

    async fn drive(
        &mut self,
        toolbox: &Toolbox<'_>,
        events: &[Event],
        prompt: Option<String>,
    ) -> Result<Ending> {
        let (session, mut running) = (self.shared.session, FuturesUnordered::new());
        let person = session.person.filter(|_| self.recorder.subagent.is_none());
        let (earlier, inherited) = events.split_at(if prompt.is_some() { events.len() } else { 1 });
        let first = self.catch_up(earlier, prompt)?;
        let mut next = match self.rebuild(toolbox, first, inherited).await? {
            Ok(next) => next,
            Err(difference) => return Ok(Ending::NotRebuilt(difference)),
        };
        loop {
            self.machine.said.drain(..).for_each(|message| self.recorder.said(message));
            let happening = match next {
                Next::Request if !(session.may_spend)() => return Ok(Ending::Unfunded),
                Next::Request => self.request().await,
                Next::Run(jobs) => {
                    running.extend(
                        jobs.into_iter()
                            .map(|job| call(toolbox, self.recorder.origin(job.call), job)),
                    );
                    next = Next::Wait;
                    continue;
                }
                Next::Wait => running.select_next_some().await?,
                Next::Sleep(limit) => {
                    toolbox.wait_for_a_script(limit).await;
                    Happening::Woke { news: toolbox.news().await? }
                }
                Next::End(ending) => {
                    // Their limits have run out too: this waits for them to be killed.
                    while running.next().await.is_some() {}
                    let answer = OptionFuture::from(person.map(|person| {
                        self.shared.clock.idle(person.answer(&ending, &self.machine.last_words))
                    }));
                    let Some(text) = answer.await.flatten() else { return Ok(ending) };
                    Happening::Prompted { text }
                }
            };
            next = self.feed(happening)?;
        }
    }

    /// The deadline does not interrupt a request: only its end shows whose time it was, and its cost.
    async fn request(&mut self) -> Happening {
        let (session, clock, body) =
            (self.shared.session, &self.shared.clock, self.machine.request());
        let (model, request_sha256, started, waited) =
            (session.model, sha256(&body), Instant::now(), clock.waited());
        let listener = session
            .person
            .filter(|_| self.recorder.subagent.is_none() && !self.machine.is_summarising());
        let failed_usage = Mutex::new(Used::default());
        let may_retry =
            || self.machine.allows_retry(*failed_usage.lock().unwrap()) && (session.may_spend)();
        let observe = |progress: Progress| match progress {
            Progress::Sending(estimate) => self.shared.log.write(Entry::Requesting(Some(estimate))),
            Progress::Event(data) => {
                listener.iter().for_each(|person| person.hears(&said_in(data)))
            }
            Progress::Failed { fault, metered, estimate, took } => {
                let cost_usd = metered.as_ref().and_then(|metered| model.cost(metered));
                let seconds = took.as_secs_f64();
                *failed_usage.lock().unwrap() +=
                    self.recorder.failed_request(fault, metered, cost_usd, estimate, seconds);
            }
        };
        let answer = model.complete(body.clone(), session.id, may_retry, observe).await;
        let failed_usage = failed_usage.into_inner().unwrap();
        let took = answer.as_ref().map_or(Duration::ZERO, |answer| answer.took);
        clock.lose(started.elapsed().saturating_sub(took), waited);
        match answer {
            Ok(answer) => {
                let metered = answer.reply.metered.as_ref();
                let cost_usd = metered.and_then(|metered| model.cost(metered));
                let outline = Request::parse(model.dialect.protocol, &body)
                    .map(|request| self.outliner.outline(&request));
                let mut cache_break = outline.and_then(|outline| {
                    self.monitor.observe(outline, metered.map(|metered| metered.usage))
                });
                if let Some(found) =
                    cache_break.as_mut().filter(|_| self.machine.has_just_summarised())
                {
                    found.part = "summary".to_owned();
                }
                Happening::Replied {
                    request_sha256,
                    reply: answer.reply,
                    cost_usd,
                    estimate: answer.estimate,
                    failed_usage,
                    cache_break,
                    seconds: took.as_secs_f64(),
                }
            }
            Err(fault) => Happening::RequestFailed { request_sha256, fault, failed_usage },
        }
    }
}

async fn call(toolbox: &Toolbox<'_>, origin: Origin, job: Job) -> Result<Happening, SandboxError> {
    let started = Instant::now();
    let output = toolbox.run(job.invocation, job.limits, origin).await?;
    Ok(Happening::ToolFinished {
        call: job.call,
        output,
        seconds: started.elapsed().as_secs_f64(),
        news: toolbox.news().await?,
    })
}
