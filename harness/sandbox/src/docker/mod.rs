//! Sandboxes as Docker containers.

mod build;
mod config;
mod container;
mod host;
mod images;
mod kit;
mod owner;
mod stack;
mod support;

use std::{
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, anyhow};
use backon::{ConstantBuilder, Retryable};
use bollard::{Docker, errors::Error};
use tokio_util::io::ReaderStream;

pub(crate) use build::credentials;
pub use host::Host;
pub(crate) use images::Images;

use self::{owner::Owner, stack::Containers};
use crate::SandboxError;

#[derive(Clone)]
pub struct Engine {
    docker: Docker,
    owner: Arc<Owner>,
    major_version: u32,
    /// As Go names it.
    architecture: String,
    has_gpus: bool,
    is_given_up: Arc<AtomicBool>,
    /// Its containers' root is then the user who runs it.
    pub is_rootless: bool,
    pub cpus: usize,
    pub memory_bytes: u64,
}

impl Engine {
    /// Also removes what dead runs left behind.
    pub async fn connect() -> Result<Self> {
        let connect = async {
            let docker = Docker::connect_with_defaults()?.negotiate_version().await?;
            let info = docker.info().await?;
            Ok::<_, Error>((docker, info))
        };
        let (docker, info) = connect.await.map_err(|cause| {
            anyhow!("cannot reach Docker: {}\nhint: start Docker, or set DOCKER_HOST to an engine that this user may use", describe(cause))
        })?;
        let engine = Self {
            // Builds and pulls have their tasks' limits; this one only bounds a hung engine.
            docker: docker.with_timeout(Duration::from_secs(600)),
            owner: Arc::new(Owner::new()?),
            major_version: info
                .server_version
                .and_then(|version| version.split('.').next()?.parse().ok())
                .unwrap_or(u32::MAX),
            architecture: info
                .architecture
                .unwrap_or_default()
                .replace("x86_64", "amd64")
                .replace("aarch64", "arm64"),
            is_given_up: Arc::default(),
            is_rootless: info
                .security_options
                .iter()
                .flatten()
                .any(|option| option.contains("rootless")),
            has_gpus: info.runtimes.is_some_and(|runtimes| runtimes.contains_key("nvidia")),
            cpus: info.ncpu.unwrap_or(1).max(1) as usize,
            memory_bytes: info.mem_total.map_or(u64::MAX, |bytes| bytes.max(1) as u64),
        };
        engine.owner.sweep(&engine.docker, false).await;
        Ok(engine)
    }

    /// Waits out a restart, which would otherwise use up every remaining try in a moment.
    async fn wait_until_up(&self) -> Result<(), SandboxError> {
        const PATIENCE_SECONDS: usize = 600;
        let each_second = ConstantBuilder::new()
            .with_delay(Duration::from_secs(1))
            .with_max_times(PATIENCE_SECONDS);
        let answer = (|| self.docker.ping())
            .retry(each_second)
            .when(|_| !self.is_given_up.load(Relaxed))
            .await;
        self.is_given_up.store(answer.is_err(), Relaxed);
        answer.map(drop).map_err(|cause| outage("reach Docker", cause))
    }
}

fn describe(error: Error) -> String {
    match error {
        Error::DockerResponseServerError { message, .. }
        | Error::DockerStreamError { error: message } => message,
        other => anyhow::Error::from(other).root_cause().to_string(),
    }
}

fn outage(doing: &str, error: Error) -> SandboxError {
    SandboxError::Outage(format!("cannot {doing}: {}", describe(error)))
}

fn chunks(file: File) -> ReaderStream<tokio::fs::File> {
    ReaderStream::with_capacity(tokio::fs::File::from_std(file), 1 << 16)
}
