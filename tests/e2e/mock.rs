//! A model server on loopback that answers from a script, and keeps what it was sent.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::DefaultBodyLimit,
    http::{HeaderMap, Uri},
    response::Response,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::{net::TcpListener, runtime::Runtime};

use crate::support::Lab;

#[derive(Clone)]
pub struct Canned {
    pub status: u16,
    pub headers: Vec<(&'static str, &'static str)>,
    pub body: String,
    /// Falls silent after the body, without closing.
    pub stalls: bool,
}

#[derive(Clone)]
pub struct Received {
    pub uri: Uri,
    pub headers: HeaderMap,
    pub body: Bytes,
}

pub struct Mock {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    _runtime: Runtime,
}

impl Mock {
    /// The last answer repeats.
    pub fn serve(script: Vec<Canned>) -> Self {
        Self::answering(move |earlier, _| script[earlier.min(script.len() - 1)].clone())
    }

    /// `answer` is given how many requests came before, and this one's body.
    pub fn answering(
        answer: impl Fn(usize, &str) -> Canned + Clone + Send + Sync + 'static,
    ) -> Self {
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let received = Arc::<Mutex<Vec<Received>>>::default();
        let log = received.clone();
        let answer = async move |uri: Uri, headers: HeaderMap, body: Bytes| {
            let mut log = log.lock().unwrap();
            let canned = answer(log.len(), &String::from_utf8_lossy(&body));
            log.push(Received { uri, headers, body });
            let response = Response::builder().status(canned.status);
            let response = canned
                .headers
                .iter()
                .fold(response, |response, (name, value)| response.header(*name, *value));
            let silence = stream::pending().take(canned.stalls.into());
            response
                .body(Body::from_stream(stream::iter([Ok::<_, !>(canned.body)]).chain(silence)))
                .unwrap()
        };
        let app = Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        runtime.spawn(async { axum::serve(listener, app).await });
        Self { url, received, _runtime: runtime }
    }

    /// A lab with the task `a`, in which `openai/NAME` is this script.
    pub fn lab(script: Vec<Canned>) -> (Lab, Self) {
        let (mut lab, mock) = (Lab::new(), Self::serve(script));
        lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
        lab.simple_task("a");
        (lab, mock)
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().unwrap().clone()
    }
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap()
    }
}

pub fn events(events: &[Value]) -> Canned {
    let body = events.iter().map(|event| format!("data: {event}\n\n")).collect();
    Canned {
        status: 200,
        headers: vec![("content-type", "text/event-stream")],
        body,
        stalls: false,
    }
}

pub fn refusal(status: u16, body: impl ToString) -> Canned {
    Canned { status, headers: Vec::new(), body: body.to_string(), stalls: false }
}

/// A Chat Completions reply of 60 fresh, 40 cached and 10 output tokens.
pub fn chat(delta: Value, finish_reason: &str) -> Canned {
    let usage = json!({"prompt_tokens": 100, "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": 40}});
    events(&[
        json!({"model": "served", "choices": [{"delta": delta, "finish_reason": finish_reason}]}),
        json!({"choices": [], "usage": usage}),
    ])
}

pub fn says(text: &str) -> Canned {
    chat(json!({"content": text}), "stop")
}

/// Arguments that are a string are sent as they are.
pub fn calls(calls: &[(&str, Value)]) -> Canned {
    let call = |(index, (name, arguments)): (usize, &(&str, Value))| {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
        json!({"index": index, "id": format!("call{index}"), "function": {"name": name, "arguments": arguments}})
    };
    chat(json!({"tool_calls": calls.iter().enumerate().map(call).collect::<Value>()}), "tool_calls")
}

pub fn runs(command: &str) -> Canned {
    calls(&[("shell", json!({"command": command}))])
}
