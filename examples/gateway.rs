//! The gateway alone, on loopback, for `scripts/bench_gateway.py`. It prints its URL and token, and admits every request.

use std::{
    io::{Write, stdout},
    sync::Arc,
};

use anyhow::Result;
use axum::serve::ListenerExt;
use factory_models::{Gateway, Note, Pass, ProviderSettings, Registry};
use tokio::net::TcpListener;

#[tokio::main]
async fn main() -> Result<()> {
    let (mut registry, base_url) = (Registry::default(), std::env::args().nth(1));
    registry.configure(
        [("mock".to_owned(), ProviderSettings { base_url, ..Default::default() })].into(),
        [].into(),
    )?;
    let pass = Pass {
        models: vec![Arc::new(registry.model("mock/m", None)?)],
        session: "bench".to_owned(),
        allows_web: false,
    };
    let (Gateway { token, router, mut notes }, listener) =
        (Gateway::open(pass), TcpListener::bind("127.0.0.1:0").await?);
    writeln!(stdout(), "http://{} {token}", listener.local_addr()?)?;
    tokio::spawn(
        axum::serve(listener.tap_io(|stream| drop(stream.set_nodelay(true))), router).into_future(),
    );
    while let Some(note) = notes.recv().await {
        if let Note::Asked { admit, .. } | Note::Retrying(admit) = note {
            let _ = admit.send(());
        }
    }
    Ok(())
}
