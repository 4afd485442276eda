//! Ctrl-C, and its like.

use std::{io::IsTerminal, sync::OnceLock};

use anyhow::Result;
use futures::future::OptionFuture;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{Status, progress::tell};

static STOP: OnceLock<CancellationToken> = OnceLock::new();

pub fn was_told_to_stop() -> bool {
    STOP.get().is_some_and(CancellationToken::is_cancelled)
}

/// The first signal stops the run cleanly. A second ends the process, which the journals survive.
pub fn cancel_on_signal() -> Result<CancellationToken> {
    if let Some(stop) = STOP.get() {
        return Ok(stop.child_token());
    }
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    // Not under `nohup`, which leaves no terminal here.
    let mut hangup =
        std::io::stderr().is_terminal().then(|| signal(SignalKind::hangup())).transpose()?;
    let cancel = STOP.get_or_init(CancellationToken::new);
    let stop = cancel.clone();
    tokio::spawn(async move {
        loop {
            // A terminal that closes sends it twice.
            let closed = OptionFuture::from(
                hangup.as_mut().filter(|_| !stop.is_cancelled()).map(|hangup| hangup.recv()),
            );
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {}, Some(_) = closed => {} }
            if stop.is_cancelled() {
                std::process::exit(Status::TooMuchUnmeasured as i32);
            }
            tell("Stopping: saving what has finished, and cleaning up.");
            stop.cancel();
        }
    });
    Ok(cancel.child_token())
}
