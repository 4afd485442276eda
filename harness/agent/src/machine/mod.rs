//! The loop as a pure function of its events: the same events give the same requests.

mod guards;
mod opening;
mod rehearsal;
mod summary;

use std::{mem::take, sync::Arc, time::Duration};

use anyhow::{Result, bail};
use bytes::Bytes;
use factory_models::{Call, Message, Part, Reply, RequestWriter, Stop, ToolResult};
use factory_records::{Cause, digest_of_parts};
use minijinja::{Value, context, value::Serde};
pub use opening::{BYTES_A_TOKEN, Opening};
pub(crate) use rehearsal::rehearse;

use self::{
    guards::{AfterWords, Watch},
    summary::Room,
};
use crate::{
    Brief, Ending, Limits, Profile,
    event::{Event, Happening, News, Notice, Used},
    tools::{self, Invocation, Offer, Output, Problem, unwrapped},
};

#[derive(Debug, PartialEq)]
pub(crate) enum Next {
    Request,
    Run(Vec<Job>),
    /// For calls that are still running.
    Wait,
    /// Until a Script ends, or for this long.
    Sleep(Option<Duration>),
    End(Ending),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Job {
    pub call: usize,
    pub invocation: Invocation,
    /// What is left of each.
    pub limits: Limits,
}

#[derive(Clone)]
pub(crate) struct Machine<'p> {
    profile: &'p Profile,
    brief: Brief,
    opening: Arc<Opening>,
    pub system: String,
    request: RequestWriter,
    /// What the harness has added to the conversation since this was last taken.
    pub said: Vec<Message>,
    pub last_words: String,
    /// With what its subagents used.
    pub used: Used,
    /// Since the last prompt.
    own_turns: u32,
    at_ms: u64,
    calls: Vec<Pending>,
    /// The latest, with the notices that the model has yet to read.
    news: News,
    later_prompts: Vec<String>,
    watch: Watch,
    room: Room,
}

#[derive(Clone)]
struct Pending {
    call: Call,
    state: State,
}

#[derive(Clone)]
enum State {
    Queued(Invocation),
    Running,
    Done(Output),
}

impl<'p> Machine<'p> {
    pub fn start(profile: &'p Profile, brief: Brief) -> Result<Self> {
        let opening = Arc::new(Opening::new(profile, &brief)?);
        Ok(Self {
            profile,
            brief,
            system: opening.system.clone(),
            request: opening.request(),
            opening,
            said: Vec::new(),
            last_words: String::new(),
            used: Used::default(),
            own_turns: 0,
            at_ms: 0,
            calls: Vec::new(),
            news: News::default(),
            later_prompts: Vec::new(),
            watch: Watch::default(),
            room: Room::default(),
        })
    }

    pub fn begin(&mut self) -> Result<Next> {
        self.say(Message::user(self.opening.first_message()));
        self.next_request()
    }

    pub fn request(&self) -> Bytes {
        self.request.body()
    }

    /// Returns the size of the next request, without its images.
    pub fn get_request_bytes(&self) -> u64 {
        self.request.text_bytes() as u64
    }

    /// Returns whether the limits allow another try after tries that used `failed_usage`.
    pub fn allows_retry(&self, failed_usage: Used) -> bool {
        self.left().after(failed_usage).reached().is_none()
    }

    pub fn apply(&mut self, event: &Event) -> Result<Next> {
        self.at_ms = event.at_ms;
        match &event.happening {
            Happening::Started(_) => bail!("the recording starts twice"),
            Happening::RequestFailed { fault, failed_usage, .. } => {
                self.used += *failed_usage;
                self.after_fault(fault)
            }
            Happening::Replied { reply, cost_usd, estimate, failed_usage, .. } => {
                self.used += *failed_usage;
                self.used += Used::by_reply(reply.metered.as_ref(), *cost_usd, *estimate);
                self.own_turns += 1;
                self.note_answered(reply);
                self.request.push(&Message::Assistant(reply.clone()));
                self.unless_late(|machine| machine.after_reply(reply))
            }
            Happening::ToolFinished { call, output, news, .. } => {
                let Some(Pending { state: state @ State::Running, .. }) = self.calls.get_mut(*call)
                else {
                    bail!("the recording has a result for a call that is not running");
                };
                *state = State::Done(output.clone());
                self.hear(news);
                self.unless_late(Self::advance)
            }
            Happening::Woke { news } => {
                self.hear(news);
                self.unless_late(|machine| {
                    let Some(notices) = machine.take_notices()? else {
                        return Ok(Next::End(Ending::Finished));
                    };
                    machine.say(Message::user(notices));
                    machine.next_request()
                })
            }
            Happening::Prompted { text } => self.after_prompt(text),
            Happening::Resumed { text, limits } => {
                (self.brief.limits, self.used, self.news) =
                    (*limits, Used::default(), News::default());
                self.after_prompt(text)
            }
        }
    }

    fn after_prompt(&mut self, text: &str) -> Result<Next> {
        self.refuse_calls(Problem::Interrupted)?;
        self.abandon_summary();
        (self.watch, self.own_turns) = (Watch::default(), 0);
        self.later_prompts.push(text.to_owned());
        self.say(Message::user(text));
        self.next_request()
    }

    fn left(&self) -> Limits {
        let time_ms = self.brief.limits.time_ms.map(|limit| limit.saturating_sub(self.at_ms));
        Limits { time_ms, ..self.brief.limits.after(self.used) }
    }

    fn unless_late(&mut self, go_on: impl FnOnce(&mut Self) -> Result<Next>) -> Result<Next> {
        if self.left().time_ms == Some(0) {
            Ok(Next::End(Ending::CutShort(Cause::Timeout)))
        } else {
            go_on(self)
        }
    }

    fn hear(&mut self, news: &News) {
        self.used += news.delegated;
        let notices = [take(&mut self.news.notices), news.notices.clone()].concat();
        self.news = News { notices, ..news.clone() };
    }

    fn after_reply(&mut self, reply: &Reply) -> Result<Next> {
        if self.is_summarising() {
            return self.after_summary(reply);
        }
        if !self.watch.was_cut_off() {
            self.last_words.clear();
        }
        self.last_words += &reply.text;
        if reply.calls.is_empty() {
            return self.after_words(reply);
        }
        self.queue(reply);
        self.advance()
    }

    fn queue(&mut self, reply: &Reply) {
        let offer = Offer::new(self.profile, &self.brief);
        let pending = |call: &Call| {
            let inner = unwrapped(call);
            let state = offer
                .parse(&inner.name, &inner.arguments)
                .map_or_else(|problem| State::Done(problem.into()), State::Queued);
            Pending { call: call.clone(), state }
        };
        self.calls = reply.calls.iter().map(pending).collect();
    }

    /// Every call must have a result before anything else is said.
    fn refuse_calls(&mut self, problem: Problem) -> Result<()> {
        for pending in
            self.calls.iter_mut().filter(|pending| !matches!(pending.state, State::Done(_)))
        {
            pending.state = State::Done(problem.clone().into());
        }
        if self.calls.is_empty() { Ok(()) } else { self.say_results(None) }
    }

    /// Calls run in order, except that neighbours which cannot disturb each other run together.
    fn advance(&mut self) -> Result<Next> {
        if self.calls.iter().any(|pending| matches!(pending.state, State::Running)) {
            return Ok(Next::Wait);
        }
        let (mut jobs, limits) = (Vec::<Job>::new(), self.left());
        for (call, pending) in self.calls.iter_mut().enumerate() {
            let State::Queued(invocation) = &pending.state else { continue };
            if jobs.last().is_some_and(|last| {
                !(last.invocation.runs_beside_others() && invocation.runs_beside_others())
            }) {
                break;
            }
            jobs.push(Job { call, invocation: invocation.clone(), limits });
            pending.state = State::Running;
        }
        if jobs.is_empty() { self.after_results() } else { Ok(Next::Run(jobs)) }
    }

    fn after_results(&mut self) -> Result<Next> {
        let facts = |Pending { call, state }: &Pending| match state {
            // Sleeping on work that goes on is no repeat.
            State::Done(output) if !(output.timed_out && output.job.is_some()) => {
                Some(digest_of_parts([
                    &call.name,
                    &call.arguments,
                    &format!("{:?}", output.exit_code),
                    &output.text,
                ]))
            }
            _ => None,
        };
        let turn = self.calls.iter().map(facts).collect::<Option<String>>();
        let (repeats, guards) = (self.watch.after_calls(turn), &self.profile.settings.guards);
        let nudge = (repeats == guards.repeat_nudge)
            .then(|| self.render("nudges/repeating", context! { repeats }));
        self.say_results(nudge.transpose()?)?;
        if repeats == guards.repeat_stop {
            Ok(Next::End(Ending::CutShort(Cause::Repeating)))
        } else {
            self.next_request()
        }
    }

    fn say_results(&mut self, nudge: Option<String>) -> Result<()> {
        let (mut results, mut images, notices) = (Vec::new(), Vec::new(), self.take_notices()?);
        let offer = Offer::new(self.profile, &self.brief);
        for Pending { call, state } in take(&mut self.calls) {
            let State::Done(output) = state else { continue };
            let text = tools::shown(&offer, &unwrapped(&call), &output)?;
            results.push(ToolResult { call, text, is_error: output.problem.is_some() });
            images.extend(
                output
                    .images
                    .into_iter()
                    .map(|(media_type, base64)| Part::Image { media_type, base64 }),
            );
        }
        // Within the result: some servers refuse a user message here, and others drop reasoning at one.
        if let Some(last) = results.last_mut() {
            notices
                .into_iter()
                .chain(nudge)
                .for_each(|more| last.text = format!("{}\n\n{more}", last.text));
        }
        self.say(Message::ToolResults(results));
        if !images.is_empty() {
            self.say(Message::User(images));
        }
        Ok(())
    }

    fn take_notices(&mut self) -> Result<Option<String>> {
        let offer = Offer::new(self.profile, &self.brief);
        let worded = |notice| match notice {
            Notice::Git { state } => {
                self.profile.render("notices/git", &self.brief, context! { state })
            }
            Notice::JobEnded { job, output } => {
                let result = tools::shown(
                    &offer,
                    &Call { name: "job".to_owned(), ..Call::default() },
                    &output,
                )?;
                self.profile.render("notices/job", &self.brief, context! { job, result })
            }
        };
        let notices =
            take(&mut self.news.notices).into_iter().map(worded).collect::<Result<Vec<_>>>()?;
        Ok(Some(notices.join("\n\n")).filter(|text| !text.is_empty()))
    }

    fn after_words(&mut self, reply: &Reply) -> Result<Next> {
        if self.news.scripts > 0 && reply.stop == Stop::Finished {
            return Ok(Next::Sleep(self.left().time_ms.map(Duration::from_millis)));
        }
        let (guards, todos) = (&self.profile.settings.guards, &self.news.open_todos);
        let nudge =
            match self.watch.after_words(reply, guards, self.brief.audience, &self.news) {
                AfterWords::CutOff => self.render(
                    "nudges/cut_off",
                    context! { malformed => reply.stop == Stop::MalformedCall },
                )?,
                AfterWords::Silent => self.render("nudges/silent", context! {})?,
                AfterWords::Stopping => self.render(
                    "nudges/stopping",
                    context! { open_todos => Value::from(Serde(todos)), jobs => Value::from(Serde(&self.news.jobs)) },
                )?,
                AfterWords::GiveUp(cause) => return Ok(Next::End(Ending::CutShort(cause))),
                AfterWords::Finish => return Ok(Next::End(Ending::Finished)),
            };
        self.say(Message::user(nudge));
        self.next_request()
    }

    fn next_request(&mut self) -> Result<Next> {
        let own =
            (self.own_turns >= self.profile.settings.max_turns.get()).then_some(Cause::TurnLimit);
        if let Some(cause) = own.or(self.left().reached()) {
            return Ok(Next::End(Ending::CutShort(cause)));
        }
        if self.is_nearly_full() {
            self.ask_for_summary()?;
        }
        Ok(Next::Request)
    }

    fn say(&mut self, message: Message) {
        self.request.push(&message);
        self.said.push(message);
    }

    fn render(&self, name: &str, values: Value) -> Result<String> {
        self.profile.render(name, &self.brief, values)
    }
}
