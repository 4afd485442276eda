//! The viewer: the pages served live, to this machine's own browser alone.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use axum::{
    Router,
    body::to_bytes,
    extract::{Query, Request, State},
    http::{HeaderName, Method, StatusCode, Uri, header, uri::Authority},
    response::{Html, IntoResponse, Response},
};
use factory_proposals::Detectors;
use factory_store::Store;
use serde_json::json;
use tokio::net::TcpListener;

use super::{
    decisions,
    pages::Links,
    templates::POLICY,
    viewer::{Asked, Viewer},
};

const MOST_FORM_BYTES: usize = 64 << 10;
pub async fn serve(store: Store, detectors: Detectors, listener: TcpListener) -> Result<()> {
    Ok(axum::serve(
        listener,
        Router::new().fallback(answer).with_state(Arc::new((store, detectors))),
    )
    .await?)
}

async fn answer(State(lab): State<Arc<(Store, Detectors)>>, request: Request) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, format!("{}; frame-ancestors 'none'", *POLICY)),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff".to_owned()),
        (header::REFERRER_POLICY, "same-origin".to_owned()),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin".to_owned()),
        (HeaderName::from_static("cross-origin-opener-policy"), "same-origin".to_owned()),
    ];
    let response = match refusal(&request) {
        Some(refused) => refused.into_response(),
        None => {
            let (head, body) = request.into_parts();
            let form = to_bytes(body, MOST_FORM_BYTES).await.unwrap_or_default();
            page(&lab.0, &lab.1, &head.uri, (head.method == Method::POST).then_some(&form))
                .await
                .into_response()
        }
    };
    (headers, response).into_response()
}

fn refusal(request: &Request) -> Option<(StatusCode, &'static str)> {
    let header = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
    // Another site can point its own name at this machine, but it cannot send ours as the host.
    let host = header("host").and_then(|host| host.parse::<Authority>().ok());
    let is_here =
        host.is_some_and(|host| ["127.0.0.1", "localhost", "[::1]"].contains(&host.host()));
    let is_from_elsewhere = header("sec-fetch-site")
        .is_some_and(|site| !["same-origin", "none"].contains(&site))
        || header("origin").is_some_and(|origin| origin.strip_prefix("http://") != header("host"));
    if !is_here || (is_from_elsewhere && header("sec-fetch-dest") != Some("document")) {
        return Some((
            StatusCode::FORBIDDEN,
            "The viewer answers only pages of its own, at localhost.",
        ));
    }
    // A browser names the origin of every form that it posts.
    let decides = request.method() == Method::POST
        && request.uri().path().starts_with("/proposal/")
        && header("origin").is_some()
        && !is_from_elsewhere;
    let is_allowed = decides || [Method::GET, Method::HEAD].contains(request.method());
    (!is_allowed).then_some((
        StatusCode::METHOD_NOT_ALLOWED,
        "The viewer only takes decisions, and only from its own pages.",
    ))
}

async fn page(
    store: &Store,
    detectors: &Detectors,
    uri: &Uri,
    posted: Option<&[u8]>,
) -> (StatusCode, Html<String>) {
    let (asked, unreadable) = match Query::<Asked>::try_from_uri(uri) {
        Ok(Query(asked)) => (asked, None),
        Err(cause) => (Asked::default(), Some(anyhow!("{cause}"))),
    };
    let links = Links::Live { selector: asked.sel.trim() };
    let rendered =
        match (unreadable.or(store.sync().await.err()), uri.path().strip_prefix("/proposal")) {
            (Some(error), _) => Err(error),
            (_, Some("s")) => decisions::list(store, &links).await,
            (_, Some(id)) if id.starts_with('/') => {
                decisions::one(store, &links, &id[1..], posted).await
            }
            _ => {
                store
                    .read(|snapshot| {
                        Viewer { snapshot, detectors, asked: &asked, links: &links }
                            .page(uri.path())
                    })
                    .await
            }
        };
    match rendered {
        Ok(page) => (StatusCode::OK, Html(page)),
        Err(error) => {
            let text = format!("{error:#}");
            let (cause, hint) = text.split_once("\nhint: ").unwrap_or((&text, ""));
            let page = links.page(
                "error",
                if posted.is_some() { "Nothing was decided" } else { "Nothing to show" },
                json!({"cause": cause, "hint": hint}),
            );
            (StatusCode::NOT_FOUND, Html(page.unwrap_or_default()))
        }
    }
}
