//! Where a trial's commands run. The harness stays outside, and reaches in over shell streams.

mod backend;
mod capture;
mod changes;
pub mod docker;
mod download;
mod file_snapshot;
mod gate;
mod kit;
pub mod kubernetes;
mod local;
mod once;
mod script;
mod shell;
mod workplace;

use std::{
    fs::File,
    pin::Pin,
    sync::{Arc, atomic::AtomicBool},
};

use async_trait::async_trait;
use bytes::Bytes;
use factory_datasets::Network;
use futures::stream::BoxStream;
use tokio::io::AsyncWrite;

pub use backend::{Backend, Capacity, Need, Stack};
pub use capture::{Capture, Captured};
pub use changes::{ChangeMonitor, Changes};
pub use download::Download;
pub use file_snapshot::FileSnapshot;
pub use kit::{AGENT_FOLDER, Install, Relay};
pub use local::Local;
pub use script::{print_script, quote, write_script};
pub use shell::{Exit, Finished, Shells};
pub use workplace::{Command, Process, Workplace};

pub const ROOT: &str = "0";
/// As process 1 this shell ignores the agent's signals, and it reaps orphans while it waits.
const KEEP_ALIVE: [&str; 3] = ["/bin/sh", "-c", "while :; do sleep 2147483647 & wait; done"];

#[derive(Clone, Debug, thiserror::Error)]
pub enum SandboxError {
    /// The engine failed, or something outside took the sandbox away.
    #[error("{0}")]
    Outage(String),
    /// What ran inside left it unusable.
    #[error("{0}")]
    Wrecked(String),
}

impl From<std::io::Error> for SandboxError {
    fn from(cause: std::io::Error) -> Self {
        Self::Outage(format!("cannot move files to or from the sandbox: {cause}"))
    }
}

/// The two ends of a running `/bin/sh`.
pub struct Pipes {
    pub input: Pin<Box<dyn AsyncWrite + Send>>,
    /// Ends when the shell does, or the connection.
    pub output: BoxStream<'static, Bytes>,
    /// Set before the output ends, by a cluster. It says the same when its link to the node breaks.
    pub exited_with_0: Arc<AtomicBool>,
}

impl Pipes {
    pub(crate) fn new(
        input: impl AsyncWrite + Send + 'static,
        output: BoxStream<'static, Bytes>,
    ) -> Self {
        Self { input: Box::pin(input), output, exited_with_0: Arc::default() }
    }
}

#[async_trait]
pub trait Sandbox: Send + Sync {
    fn workdir(&self) -> &str;

    /// Whom commands run as when no user is named.
    fn user(&self) -> &str;

    /// Starts `/bin/sh` as the leader of a new session.
    async fn open_shell(
        &self,
        user: Option<&str>,
        env: &[(String, String)],
    ) -> Result<Pipes, SandboxError>;

    /// Unpacks a tar archive at `/`.
    async fn upload(&self, archive: File) -> Result<(), SandboxError>;

    async fn download(&self, path: &str, max_bytes: u64) -> Result<Download, SandboxError>;

    /// For an environment that said that its network would change.
    async fn set_network(&self, network: &Network) -> Result<(), SandboxError>;

    fn sidecar(&self, name: &str) -> Option<Arc<dyn Sandbox>>;

    /// Finds out who is to blame for `symptom`.
    async fn diagnose(&self, symptom: String) -> SandboxError;
}
