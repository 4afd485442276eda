use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, State},
    http::{HeaderMap, StatusCode, Uri, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
use factory_records::Usage;
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::{
    KnownTask, SimModel,
    mind::{self, Move, uniform},
    roster,
    wire::{self, Answer, Piece},
};

struct World {
    models: Vec<SimModel>,
    tasks: Vec<KnownTask>,
    fault_rate: f64,
    ledger: Mutex<Ledger>,
}

/// What clients have been told, to check their accounts against.
#[derive(Default)]
struct Ledger {
    requests: u64,
    faults: u64,
    reported: Usage,
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Status(u16),
    Cut,
    Stall,
    ErrorEvent,
}

const FAULTS: [Fault; 6] = [
    Fault::Status(429),
    Fault::Status(500),
    Fault::Status(529),
    Fault::Cut,
    Fault::Stall,
    Fault::ErrorEvent,
];

/// Serves every model on all four protocols, on loopback, until the runtime ends. Gives the base URL.
pub async fn serve(tasks: Vec<KnownTask>, port: u16, fault_rate: f64) -> Result<String> {
    let listener = TcpListener::bind(("127.0.0.1", port))
        .await
        .with_context(|| format!("cannot listen on port {port}"))?;
    let url = format!("http://{}/v1", listener.local_addr()?);
    let app = Router::new()
        .route("/v1/models", get(models))
        .route("/v1/ledger", get(ledger))
        .fallback(post(answer))
        .layer(DefaultBodyLimit::max(64 << 20))
        .with_state(Arc::new(World {
            models: roster(),
            tasks,
            fault_rate,
            ledger: Mutex::default(),
        }));
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    tokio::spawn(async move { axum::serve(listener, app).await });
    Ok(url)
}

async fn models(State(world): State<Arc<World>>) -> Json<Value> {
    Json(
        json!({"data": world.models.iter().map(|model| json!({"id": model.name})).collect::<Value>()}),
    )
}

async fn ledger(State(world): State<Arc<World>>) -> Json<Value> {
    let ledger = world.ledger.lock().unwrap();
    Json(json!({"requests": ledger.requests, "faults": ledger.faults, "reported": ledger.reported}))
}

async fn answer(
    State(world): State<Arc<World>>,
    uri: Uri,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> Response {
    let named = |model: &&SimModel| {
        request["model"] == model.name || uri.path().contains(&format!("/{}:", model.name))
    };
    let (Some(wire), Some(model)) = (wire::for_path(uri.path()), world.models.iter().find(named))
    else {
        return refuse(404, "no such simulated model or endpoint");
    };
    let heard = match (wire.hear)(&request) {
        Ok(heard) => heard,
        Err(message) => return refuse(400, message),
    };
    let seed =
        headers.get("x-session-id").and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (tool, argument) = heard.shell().unwrap_or_default();
    let (text, calls) = match mind::decide(model, &world.tasks, &heard, seed) {
        Move::Say(text) => (text.to_owned(), Vec::new()),
        Move::Run(commands) => {
            (String::new(), commands.iter().map(|command| json!({argument: command})).collect())
        }
    };
    let id = factory_records::digest(format!("{seed} {}", heard.turns.len()));
    let usage = wire::usage(&heard, &text, &calls);
    let answer = Answer { id, model: model.name.clone(), text, tool, calls, usage };
    if request["stream"] == true || uri.path().ends_with("streamGenerateContent") {
        world.deliver((wire.stream)(&answer), "text/event-stream")
    } else {
        world.deliver(
            vec![Piece { text: (wire.whole)(&answer).to_string(), reveals: Some(usage) }],
            "application/json",
        )
    }
}

impl World {
    fn deliver(&self, mut pieces: Vec<Piece>, content_type: &'static str) -> Response {
        let mut ledger = self.ledger.lock().unwrap();
        ledger.requests += 1;
        let request = ledger.requests.to_string();
        let pick =
            |topic: &str, choices: usize| (uniform(&[&request, topic]) * choices as f64) as usize;
        let fault =
            (uniform(&[&request]) < self.fault_rate).then(|| FAULTS[pick("kind", FAULTS.len())]);
        ledger.faults += u64::from(fault.is_some());
        match fault {
            None => {}
            Some(Fault::Status(status)) => return refuse(status, "simulated fault"),
            Some(_) => pieces.truncate(pick("place", pieces.len())),
        }
        if fault == Some(Fault::ErrorEvent) {
            pieces.push(Piece::of(json!({"type": "error", "error": {"type": "overloaded_error", "message": "simulated fault"}})));
        }
        ledger.reported += pieces.iter().rev().find_map(|piece| piece.reveals).unwrap_or_default();
        let silence = stream::pending().take((fault == Some(Fault::Stall)).into());
        let body = stream::iter(pieces).map(|piece| Ok::<_, !>(piece.text)).chain(silence);
        ([(CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response()
    }
}

fn refuse(status: u16, message: &str) -> Response {
    let error = json!({"type": "error", "error": {"code": status, "message": message}});
    (StatusCode::from_u16(status).unwrap_or_default(), Json(error)).into_response()
}
