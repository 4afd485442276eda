//! Stands between another's agent and the provider: checks its token, adds the real key, and passes the rest through.

mod forward;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Json, Router,
    body::{Body, to_bytes},
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, request::Parts},
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use factory_records::{Estimate, sha256};
use futures::{StreamExt, future::ready, stream};
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use self::forward::Outgoing;
use crate::{
    Answer, Fault, FaultKind, Metered, Model, Protocol, Request,
    client::{Passage, Tap},
    usage_option::{UsageChunkFilter, add_usage_option},
};

/// Twice what any provider takes.
const MAX_REQUEST_BYTES: usize = 64 << 20;
const KEY_HEADERS: [&str; 4] = ["authorization", "x-api-key", "x-goog-api-key", "api-key"];
/// About one connection, or about the account whose key it is. They stop here, in both directions.
const HELD_HEADERS: [&str; 16] = [
    "accept-encoding",
    "connection",
    "content-length",
    "cookie",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "set-cookie",
    "te",
    "transfer-encoding",
    "upgrade",
    "anthropic-organization-id",
    "openai-organization",
    "openai-project",
    "x-goog-user-project",
];
/// With these, a request could be answered by another model, or be billed after its response.
const REFUSED_FIELDS: [&str; 2] = ["models", "background"];

/// What one trial's agent may use.
pub struct Pass {
    pub models: Vec<Arc<Model>>,
    /// Names the conversation to the provider.
    pub session: String,
    /// Whether a provider may search or fetch the web for it.
    pub allows_web: bool,
}

/// What the gateway tells the trial. Once their receiver is dropped, the token is void.
pub enum Note {
    /// It goes out when `admit` is answered.
    Asked {
        id: u64,
        model: Arc<Model>,
        body: Bytes,
        admit: oneshot::Sender<()>,
    },
    Sending(Estimate),
    /// A failed request is sent again if this is answered.
    Retrying(oneshot::Sender<()>),
    Failed {
        id: u64,
        fault: Fault,
        metered: Option<Metered>,
        estimate: Option<Estimate>,
        took: Duration,
    },
    /// `waited` is all of its time but that of the answer.
    Ended {
        id: u64,
        answer: Box<Result<Answer, Fault>>,
        waited: Duration,
    },
    /// The gateway itself said no.
    Refused(String),
}

pub struct Gateway {
    pub token: String,
    pub router: Router,
    pub notes: mpsc::UnboundedReceiver<Note>,
}

struct Desk {
    pass: Pass,
    token_sha256: String,
    notes: mpsc::UnboundedSender<Note>,
    requests: AtomicU64,
}

struct Refusal(StatusCode, String);

/// A path's meaning.
struct Route {
    protocol: Protocol,
    /// Where the path names it.
    model: Option<String>,
    /// What follows the provider's usual path or, for Gemini, takes the place of its verb.
    ending: String,
    is_free: bool,
}

impl Gateway {
    pub fn open(pass: Pass) -> Self {
        let (token, (sender, notes)) =
            (format!("sk-factory-{:032x}", rand::random::<u128>()), mpsc::unbounded_channel());
        let desk =
            Desk { pass, token_sha256: sha256(&token), notes: sender, requests: AtomicU64::new(0) };
        Self { token, router: Router::new().fallback(answer).with_state(Arc::new(desk)), notes }
    }
}

async fn answer(State(desk): State<Arc<Desk>>, request: axum::extract::Request) -> Response {
    let (head, body) = request.into_parts();
    desk.answer(&head, body).await.unwrap_or_else(|Refusal(status, cause)| {
        if head.method == Method::POST {
            let _ = desk.notes.send(Note::Refused(cause.clone()));
        }
        error(status, &cause)
    })
}

/// In a shape that every protocol's clients can read.
fn error(status: StatusCode, message: &str) -> Response {
    let body = json!({"type": "error", "error": {"type": "gateway_error", "code": status.as_u16(), "message": message}});
    (status, Json(body)).into_response()
}

fn void_token() -> Refusal {
    Refusal(StatusCode::UNAUTHORIZED, "the token is not that of a running trial".to_owned())
}

impl Desk {
    async fn answer(self: &Arc<Self>, head: &Parts, body: Body) -> Result<Response, Refusal> {
        self.check_token(head)?;
        let (path, names) =
            (head.uri.path(), || self.pass.models.iter().map(|model| model.dialect.model.as_str()));
        let route = match route(path) {
            // This makes a client fall back from WebSockets at once.
            _ if head.headers.contains_key("upgrade") && head.method == Method::GET => {
                return Ok(StatusCode::UPGRADE_REQUIRED.into_response());
            }
            Some(route) if head.method == Method::POST => route,
            _ if path.ends_with("/models") => {
                return Ok(Json(json!({"object": "list", "data": names().map(|id| json!({"id": id})).collect::<Value>()})).into_response());
            }
            _ => {
                return Err(Refusal(
                    StatusCode::NOT_FOUND,
                    format!("{} {path:.200} is not served", head.method),
                ));
            }
        };
        let body = to_bytes(body, MAX_REQUEST_BYTES).await.map_err(|_| {
            Refusal(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the request broke off, or is over 64 MiB".to_owned(),
            )
        })?;
        let request = Request::parse(route.protocol, &body).ok_or(Refusal(
            StatusCode::BAD_REQUEST,
            "the request is not a plain JSON object".to_owned(),
        ))?;
        let model = self.allowed_model(&route, &request)?.clone();
        let is_streamed = request.field("stream") == true || route.ending.starts_with("stream");
        let onward = self.onward(&model, &route, head);
        if route.is_free {
            return Ok(unmetered(&model, onward.body(body)).await);
        }

        let (id, (admit, admitted)) = (self.requests.fetch_add(1, Relaxed), oneshot::channel());
        let _ =
            self.notes.send(Note::Asked { id, model: model.clone(), body: body.clone(), admit });
        admitted.await.map_err(|_| void_token())?;
        let (out, passages) = mpsc::unbounded_channel();
        let body_with_usage = add_usage_option(&model, &request, &body);
        let filter = body_with_usage.is_some().then(UsageChunkFilter::default);
        let outgoing = Outgoing { id, model, request: onward, body, body_with_usage };
        // On its own, as what a request cost must be learnt even if the agent hangs up.
        tokio::spawn(self.clone().forward(outgoing, Tap { out, is_streamed }));
        Ok(passed_back(passages, filter).await)
    }

    fn check_token(&self, head: &Parts) -> Result<(), Refusal> {
        let in_headers = KEY_HEADERS
            .iter()
            .filter_map(|name| head.headers.get(*name)?.to_str().ok()?.split(' ').next_back());
        let in_query = query(&head.uri).filter_map(|pair| pair.strip_prefix("key="));
        // Hashes are compared, so the time taken says nothing of the token.
        let is_known = in_headers.chain(in_query).any(|token| sha256(token) == self.token_sha256);
        (is_known && !self.notes.is_closed()).then_some(()).ok_or_else(void_token)
    }

    fn allowed_model(&self, route: &Route, request: &Request) -> Result<&Arc<Model>, Refusal> {
        let forbidden = |cause: String| Refusal(StatusCode::FORBIDDEN, cause);
        if let Some(field) = REFUSED_FIELDS
            .iter()
            .find(|field| !matches!(request.field(field), Value::Null | Value::Bool(false)))
        {
            return Err(forbidden(format!("a request with `{field}` cannot be metered")));
        }
        if let Some(tool) = (!self.pass.allows_web).then(|| request.web_tool()).flatten() {
            return Err(forbidden(format!(
                "the provider's tool `{tool}` would give this task a network that it does not have"
            )));
        }
        let name = route
            .model
            .clone()
            .unwrap_or_else(|| request.field("model").as_str().unwrap_or_default().to_owned());
        let spelled = |model: &Arc<Model>| {
            format!("`{}` over {}", model.dialect.model, model.dialect.protocol)
        };
        let models = &self.pass.models;
        models
            .iter()
            .find(|model| model.dialect.model == name && model.dialect.protocol == route.protocol)
            .ok_or_else(|| {
                let allowed = models.iter().map(spelled).collect::<Vec<_>>().join(" or ");
                forbidden(format!(
                    "this trial may use {allowed}, not `{name:.100}` over {}",
                    route.protocol
                ))
            })
    }

    fn onward(&self, model: &Model, route: &Route, head: &Parts) -> RequestBuilder {
        let usual = model.provider.path(&model.dialect);
        let (path, own_query) = usual.split_once('?').unwrap_or((&usual, ""));
        let start = if route.protocol == Protocol::Gemini {
            path.trim_end_matches("streamGenerateContent")
        } else {
            path
        };
        let own = own_query.split('&').filter(|pair| !["", "alt=sse"].contains(pair));
        let pairs: Vec<&str> =
            own.chain(query(&head.uri).filter(|pair| !pair.starts_with("key="))).collect();
        let mut headers = passable(&head.headers);
        headers.extend(
            self.pass
                .session
                .parse()
                .map(|session| (axum::http::HeaderName::from_static("x-session-id"), session)),
        );
        model.provider.request(
            Method::POST,
            route.protocol,
            &format!("{start}{}?{}", route.ending, pairs.join("&")),
            headers,
        )
    }
}

fn query(uri: &Uri) -> impl Iterator<Item = &str> {
    uri.query().into_iter().flat_map(|query| query.split('&'))
}

/// By its end, as agents differ in what they put before it.
fn route(path: &str) -> Option<Route> {
    const ENDINGS: [(Protocol, &str, &str, bool); 9] = [
        (Protocol::Anthropic, "/messages", "", false),
        (Protocol::Anthropic, "/messages", "/count_tokens", true),
        (Protocol::Responses, "/responses", "", false),
        (Protocol::Responses, "/responses", "/compact", false),
        (Protocol::Responses, "/responses", "/input_tokens", true),
        (Protocol::Chat, "/chat/completions", "", false),
        (Protocol::Gemini, ":", "generateContent", false),
        (Protocol::Gemini, ":", "streamGenerateContent", false),
        (Protocol::Gemini, ":", "countTokens", true),
    ];
    ENDINGS.into_iter().find_map(|(protocol, stem, ending, is_free)| {
        let start = path.strip_suffix(ending)?.strip_suffix(stem)?;
        let model = (protocol == Protocol::Gemini)
            .then(|| start.rsplit("/models/").next().unwrap_or_default().to_owned());
        Some(Route { protocol, model, ending: ending.to_owned(), is_free })
    })
}

fn passable(headers: &HeaderMap) -> HeaderMap {
    let mut headers = headers.clone();
    HELD_HEADERS.iter().chain(&KEY_HEADERS).for_each(|name| drop(headers.remove(*name)));
    headers
}

async fn unmetered(model: &Model, request: RequestBuilder) -> Response {
    let exchange = async {
        let response = request.timeout(model.provider.health.silence).send().await?;
        Ok((
            response.status(),
            passable(response.headers()),
            model.provider.without_secrets(&response.text().await?),
        ))
    };
    let answer: reqwest::Result<_> = exchange.await;
    answer.map_or_else(
        |cause| error(StatusCode::BAD_GATEWAY, &crate::client::broken(cause).message),
        IntoResponse::into_response,
    )
}

/// A stream goes back as it comes. Of whole responses only the last does, since the others were retried.
async fn passed_back(
    mut passages: mpsc::UnboundedReceiver<Passage>,
    mut filter: Option<UsageChunkFilter>,
) -> Response {
    let mut last = None;
    loop {
        match passages.recv().await {
            Some(Passage::Whole(status, headers, body)) => {
                last = Some((status, passable(&headers), Body::from(body)).into_response())
            }
            Some(Passage::Head(headers)) => {
                let pieces = stream::poll_fn(move |waker| passages.poll_recv(waker)).filter_map(
                    move |passage| {
                        ready(match passage {
                            Passage::Piece(bytes) => match &mut filter {
                                Some(filter) => Some(Ok(filter.filter_piece(&bytes))),
                                None => Some(Ok(bytes)),
                            },
                            // A stream that broke must not look as if it had ended.
                            Passage::End(Some(Fault {
                                kind: FaultKind::Transient | FaultKind::TooSlow,
                                message,
                                ..
                            })) => Some(Err(io::Error::other(message))),
                            _ => filter.as_mut().map(|filter| Ok(filter.flush_line())),
                        })
                    },
                );
                return (passable(&headers), Body::from_stream(pieces)).into_response();
            }
            Some(Passage::End(Some(fault))) => {
                return last.unwrap_or_else(|| error(StatusCode::BAD_GATEWAY, &fault.message));
            }
            _ => return last.unwrap_or_else(|| error(StatusCode::UNAUTHORIZED, &void_token().1)),
        }
    }
}
