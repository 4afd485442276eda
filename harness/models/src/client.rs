//! Sends a request until it is answered or cannot be.

use std::{
    future::ready,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBuilder};
use bytes::Bytes;
use factory_records::Estimate;
use futures::StreamExt;
use reqwest::{
    RequestBuilder, Response, StatusCode,
    header::{CONTENT_TYPE, HeaderMap},
};
use serde_json::Value;
use sse_stream::SseByteStream;
use tokio::{
    sync::mpsc::UnboundedSender,
    time::{sleep, timeout},
};

use crate::{
    Fault, FaultKind, Metered, Model, Reply,
    estimate::measure_request,
    protocol::{CountingReader, ReplyReader, StreamCounts},
};

/// A server that asks for a longer wait than this is out for the night.
const LONGEST_WAIT: Duration = Duration::from_secs(15 * 60);
const MAX_RESPONSE_BYTES: usize = 256 << 20;
const MAX_ERROR_BYTES: usize = 64 << 10;

pub struct Answer {
    pub reply: Reply,
    /// The usage that `reply` did not report.
    pub estimate: Option<Estimate>,
    /// The request that succeeded, without any queue, failure or back-off before it.
    pub took: Duration,
}

pub enum Progress<'a> {
    /// The estimate is the request's usage if nothing more is learned of it.
    Sending(Estimate),
    /// The data of one event of the stream.
    Event(&'a str),
    /// `metered` is zero if the request was turned away, and `None` if its spend is unknown.
    Failed {
        fault: &'a Fault,
        metered: Option<Metered>,
        /// The usage beyond `metered` that may have been billed.
        estimate: Option<Estimate>,
        took: Duration,
    },
}

/// One try that failed. The fields are those of `Progress::Failed`.
struct Failure {
    fault: Fault,
    metered: Option<Metered>,
    estimate: Option<Estimate>,
}

/// Where the responses to another client's request go, as they come.
pub(crate) struct Tap {
    pub out: UnboundedSender<Passage>,
    pub is_streamed: bool,
}

pub(crate) enum Passage {
    /// Another follows if it is retried.
    Whole(StatusCode, HeaderMap, String),
    Head(HeaderMap),
    Piece(Bytes),
    End(Option<Fault>),
}

impl Tap {
    /// The client may have hung up.
    pub fn pass(&self, passage: Passage) {
        let _ = self.out.send(passage);
    }
}

impl Model {
    /// `session` is the same for every request of a conversation, so that routers keep it on one cache.
    /// `may_retry` is called before each retry, since a failed try may have reached a limit.
    pub async fn complete(
        &self,
        body: Bytes,
        session: &str,
        may_retry: impl Fn() -> bool,
        observe: impl FnMut(Progress),
    ) -> Result<Answer, Fault> {
        let request = self.provider.post(&self.dialect).header("x-session-id", session);
        self.exchange(request, body, None, || ready(may_retry()), observe).await
    }

    pub(crate) async fn exchange<F: Future<Output = bool>>(
        &self,
        request: RequestBuilder,
        body: Bytes,
        tap: Option<&Tap>,
        may_retry: impl Fn() -> F,
        mut observe: impl FnMut(Progress),
    ) -> Result<Answer, Fault> {
        let request_bytes = measure_request(&body);
        // Gone once part of an answer has been passed on, as it can then not be sent again.
        let mut request = Some(request.body(body));
        let health = &self.provider.health;
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(health.first_delay)
            .with_max_delay(health.first_delay * 60)
            .without_max_times()
            .with_jitter()
            .build()
            .enumerate();
        let mut was_too_slow = false;
        loop {
            let slot = health.limiter.acquire().await;
            if let Some(fault) = health.paused_by() {
                return Err(fault.clone());
            }
            let estimate = self.estimate_remainder(request_bytes, None, StreamCounts::default());
            observe(Progress::Sending(estimate));
            let started = Instant::now();
            let result = self.try_once(&mut request, request_bytes, tap, &mut observe).await;
            let Failure { mut fault, metered, estimate } = match result {
                Ok((reply, counts)) => {
                    let took = started.elapsed();
                    slot.succeeded();
                    health.note_success();
                    self.record_usage(request_bytes, &reply);
                    let estimate = self.estimate_reply(request_bytes, &reply, counts);
                    return Ok(Answer { reply, estimate, took });
                }
                Err(failure) => *failure,
            };
            fault.message = self.provider.without_secrets(&fault.message);
            observe(Progress::Failed { fault: &fault, metered, estimate, took: started.elapsed() });
            match fault.kind {
                FaultKind::Throttled => slot.throttled(),
                FaultKind::Transient => drop(slot),
                FaultKind::TooSlow if !std::mem::replace(&mut was_too_slow, true) => drop(slot),
                FaultKind::Quota | FaultKind::BadKey => return Err(health.pause(fault)),
                _ => return Err(fault),
            }
            if request.is_none() || tap.is_some_and(|tap| tap.out.is_closed()) {
                return Err(fault);
            }
            let own = delays.next().filter(|(retried, _)| *retried < health.retries());
            match own.map(|(_, own)| fault.retry_after.unwrap_or(own)) {
                Some(delay) if delay <= LONGEST_WAIT => sleep(delay).await,
                _ => return Err(health.abandon(fault)),
            }
            if !may_retry().await {
                return Err(fault);
            }
        }
    }

    async fn try_once(
        &self,
        request: &mut Option<RequestBuilder>,
        request_bytes: u64,
        tap: Option<&Tap>,
        observe: &mut impl FnMut(Progress),
    ) -> Result<(Reply, StreamCounts), Box<Failure>> {
        let mut reader = CountingReader::new(self.dialect.protocol);
        let mut turned_away = false;
        let mut is_error_body = false;
        let limit = self.provider.health.response;
        let exchange = async {
            let copy = request.as_ref().and_then(RequestBuilder::try_clone);
            let sent =
                copy.ok_or(Fault::new(FaultKind::Rejected, "the request cannot be sent"))?.send();
            // A response that is not streamed is silent until it is whole.
            let response = if tap.is_some_and(|tap| !tap.is_streamed) {
                sent.await
            } else {
                self.unless_silent(sent).await?
            };
            let response = response.map_err(|error| {
                turned_away = error.is_connect();
                broken(error)
            })?;
            self.provider.health.note_connection();
            let is_stream = response.headers().get(CONTENT_TYPE).is_some_and(|kind| {
                kind.as_bytes().to_ascii_lowercase().starts_with(b"text/event-stream")
            });
            let (status, headers) = (response.status(), response.headers().clone());
            if status.is_success() && is_stream {
                if let Some(tap) = tap {
                    *request = None;
                    tap.pass(Passage::Head(headers));
                }
                return self.read_stream(response, reader.as_mut(), tap, observe).await;
            }
            turned_away = !status.is_success();
            let is_answer = tap.is_some() && !turned_away;
            let text = self
                .unless_silent(start_of(
                    response,
                    if is_answer { MAX_RESPONSE_BYTES } else { MAX_ERROR_BYTES },
                ))
                .await?;
            let read = match text.parse() {
                _ if turned_away => Err(Fault::from_response(status.as_u16(), &headers, &text)),
                Ok(whole @ (Value::Object(_) | Value::Array(_))) if is_answer => self
                    .dialect
                    .protocol
                    .wire()
                    .events_of(whole)
                    .into_iter()
                    .try_for_each(|event| reader.event(event)),
                json => {
                    // A server that ignores `stream` bills its reply, but an error page is free.
                    is_error_body = match json {
                        Ok(json) => !json["error"].is_null(),
                        Err(_) => !text.trim_start().starts_with(['{', '[']),
                    };
                    Err(Fault::from_wrong_body(&text))
                }
            };
            tap.inspect(|tap| {
                tap.pass(Passage::Whole(status, headers, self.provider.without_secrets(&text)))
            });
            read
        };
        let outcome = timeout(limit, exchange).await.unwrap_or_else(|_| {
            let message = format!("no complete response within {} s", limit.as_secs_f64());
            Err(Fault::new(FaultKind::TooSlow, message))
        });
        let metered = if turned_away { Some(Metered::default()) } else { reader.metered() };
        let counts = reader.counts;
        // Incomplete usage and a broken stream's usage calibrate later estimates too.
        if counts.input_tokens > 0 {
            self.record_input(request_bytes, counts.input_tokens);
        }
        let is_refused = turned_away
            || is_error_body
            || (reader.has_error_event && counts == StreamCounts::default());
        let reply = outcome.and_then(|()| reader.finish()).map_err(|fault| {
            // A stream that broke has reported only its usage up to then.
            let is_incomplete = metered.is_none() || fault.kind.may_pass();
            let estimate = (is_incomplete && !is_refused)
                .then(|| self.estimate_remainder(request_bytes, metered.as_ref(), counts));
            Box::new(Failure { fault, metered, estimate })
        })?;
        Ok((reply, counts))
    }

    async fn read_stream(
        &self,
        response: Response,
        reader: &mut dyn ReplyReader,
        tap: Option<&Tap>,
        observe: &mut impl FnMut(Progress),
    ) -> Result<(), Fault> {
        // Silence is measured on bytes, not events: a keep-alive comment is a sign of life.
        let chunks =
            futures::stream::try_unfold((response, 0), |(mut response, seen)| async move {
                let Some(chunk) = self.unless_silent(response.chunk()).await?.map_err(broken)?
                else {
                    return Ok(None);
                };
                let seen = seen + chunk.len();
                if seen > MAX_RESPONSE_BYTES {
                    return Err(Fault::new(FaultKind::TooSlow, "the response passed 256 MiB"));
                }
                tap.inspect(|tap| {
                    tap.pass(Passage::Piece(self.provider.bytes_without_secrets(chunk.clone())))
                });
                Ok(Some((chunk, (response, seen))))
            });
        let mut events = SseByteStream::new(chunks.boxed()).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(event) => {
                    let data = event.data.as_deref().unwrap_or_default();
                    reader.read(data)?;
                    observe(Progress::Event(data));
                }
                Err(sse_stream::Error::Body(cause)) => {
                    return Err(cause
                        .downcast()
                        .map_or_else(|cause| garbled(&cause), |fault| *fault));
                }
                Err(cause) => return Err(garbled(&cause)),
            }
        }
        Ok(())
    }

    async fn unless_silent<T>(&self, awaited: impl Future<Output = T>) -> Result<T, Fault> {
        let limit = self.provider.health.silence;
        timeout(limit, awaited).await.map_err(|_| {
            let message = format!("the server was silent for {} s", limit.as_secs_f64());
            Fault::new(FaultKind::Transient, message)
        })
    }
}

async fn start_of(mut response: Response, most: usize) -> String {
    let mut bytes = Vec::new();
    while bytes.len() < most
        && let Ok(Some(chunk)) = response.chunk().await
    {
        bytes.extend_from_slice(&chunk);
    }
    String::from_utf8_lossy_owned(bytes)
}

pub(crate) fn broken(error: reqwest::Error) -> Fault {
    // The URL is left out: it may carry a credential.
    Fault::new(FaultKind::Transient, format!("{:#}", anyhow::Error::from(error.without_url())))
}

fn garbled(cause: &dyn std::fmt::Display) -> Fault {
    Fault::new(FaultKind::Transient, format!("the event stream is garbled: {cause}"))
}
