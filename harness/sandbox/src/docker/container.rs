//! Reaching into a container that has started.

use std::{collections::HashMap, fs::File, sync::Arc, time::Duration};

use async_trait::async_trait;
use bollard::{
    Docker,
    errors::Error,
    exec::{StartExecOptions, StartExecResults},
    models::{ContainerInspectResponse, ExecConfig},
    query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions},
};
use factory_datasets::Network;
use futures::{StreamExt, future::ready};
use tokio::time::{Instant, sleep};

use super::{chunks, config::assignments, describe, outage};
use crate::{Download, KEEP_ALIVE, Pipes, Sandbox, SandboxError, download::spool, gate::Gates};

/// How long a busy engine may go on calling a container running after its processes have died.
const STATUS_LAG: Duration = Duration::from_secs(5);

pub(super) struct Container {
    docker: Docker,
    name: String,
    workdir: String,
    user: String,
    pub has_probe: bool,
    sidecars: HashMap<String, Arc<Container>>,
    gates: Gates,
}

impl Container {
    pub async fn inspect(docker: &Docker, name: &str) -> Result<Self, SandboxError> {
        let details = docker
            .inspect_container(name, None)
            .await
            .map_err(|cause| outage("inspect the container", cause))?;
        let config = details.config.unwrap_or_default();
        Ok(Self {
            docker: docker.clone(),
            name: name.to_owned(),
            workdir: config
                .working_dir
                .filter(|folder| !folder.is_empty())
                .unwrap_or("/".to_owned()),
            user: config.user.unwrap_or_default(),
            has_probe: config
                .healthcheck
                .and_then(|check| check.test)
                .is_some_and(|test| test.first().is_some_and(|kind| kind != "NONE")),
            sidecars: HashMap::new(),
            gates: Gates::default(),
        })
    }

    pub fn with(self, sidecars: HashMap<String, Self>, gates: Gates) -> Self {
        let sidecars =
            sidecars.into_iter().map(|(name, sidecar)| (name, Arc::new(sidecar))).collect();
        Self { sidecars, gates, ..self }
    }

    /// What the engine says of the container once it has had the time to notice a kill.
    async fn settled(&self) -> Result<ContainerInspectResponse, Error> {
        let deadline = Instant::now() + STATUS_LAG;
        loop {
            let details = self.docker.inspect_container(&self.name, None).await?;
            let runs = details.state.as_ref().is_some_and(|state| state.running == Some(true));
            if !runs || Instant::now() >= deadline {
                return Ok(details);
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn blame(&self, doing: &str, cause: Error) -> SandboxError {
        match cause {
            Error::DockerResponseServerError { message, .. } => {
                self.diagnose(format!("cannot {doing}: {message}")).await
            }
            // The engine did not even answer.
            cause => outage(doing, cause),
        }
    }
}

#[async_trait]
impl Sandbox for Container {
    fn workdir(&self) -> &str {
        &self.workdir
    }

    fn user(&self) -> &str {
        &self.user
    }

    async fn open_shell(
        &self,
        user: Option<&str>,
        env: &[(String, String)],
    ) -> Result<Pipes, SandboxError> {
        let config = ExecConfig {
            attach_stdin: Some(true),
            attach_stdout: Some(true),
            attach_stderr: Some(true),
            cmd: Some(vec!["/bin/sh".to_owned()]),
            env: Some(assignments(env)),
            user: user.map(str::to_owned),
            working_dir: Some("/".to_owned()),
            ..Default::default()
        };
        let started = async {
            let exec = self.docker.create_exec(&self.name, config).await?;
            let options =
                StartExecOptions { output_capacity: Some(64 << 10), ..Default::default() };
            self.docker.start_exec(&exec.id, Some(options)).await
        };
        match started.await {
            Ok(StartExecResults::Attached { output, input }) => {
                let frames = output.take_while(|frame| ready(frame.is_ok()));
                let output =
                    frames.filter_map(|frame| ready(frame.ok().map(|frame| frame.into_bytes())));
                Ok(Pipes::new(input, output.boxed()))
            }
            Ok(StartExecResults::Detached) => {
                Err(SandboxError::Outage("the engine did not attach to a shell".to_owned()))
            }
            Err(cause) => Err(self.blame("start a shell", cause).await),
        }
    }

    async fn upload(&self, archive: File) -> Result<(), SandboxError> {
        let options = UploadToContainerOptions { path: "/".to_owned(), ..Default::default() };
        match self
            .docker
            .upload_to_container(
                &self.name,
                Some(options),
                bollard::body_try_stream(chunks(archive)),
            )
            .await
        {
            Ok(()) => Ok(()),
            Err(cause) => Err(self.blame("copy files in", cause).await),
        }
    }

    async fn download(&self, path: &str, max_bytes: u64) -> Result<Download, SandboxError> {
        let options = DownloadFromContainerOptions { path: path.to_owned() };
        let pieces = self.docker.download_from_container(&self.name, Some(options));
        match spool(pieces, max_bytes).await? {
            Ok(download) => Ok(download),
            Err(Error::DockerResponseServerError { status_code: 404, message })
                if !message.starts_with("No such container:") || message.contains(path) =>
            {
                Ok(Download::Missing)
            }
            Err(cause) => Err(self.blame(&format!("copy {path} out"), cause).await),
        }
    }

    async fn set_network(&self, network: &Network) -> Result<(), SandboxError> {
        self.gates.set(network).await
    }

    fn sidecar(&self, name: &str) -> Option<Arc<dyn Sandbox>> {
        Some(self.sidecars.get(name)?.clone())
    }

    async fn diagnose(&self, symptom: String) -> SandboxError {
        let details = match self.settled().await {
            Ok(details) => details,
            Err(cause) => return SandboxError::Outage(format!("{symptom} ({})", describe(cause))),
        };
        let state = details.state.unwrap_or_default();
        // Nothing inside can SIGKILL our process 1 (137); 255 is what a restarted engine leaves.
        let is_ours = details.path.as_deref() == Some(KEEP_ALIVE[0]);
        match (state.running, state.exit_code) {
            _ if state.oom_killed == Some(true) => {
                SandboxError::Wrecked(format!("{symptom} (out of memory)"))
            }
            (Some(false), Some(code @ (137 | 255))) if is_ours || code == 255 => {
                SandboxError::Outage(format!("{symptom} (the container was stopped from outside)"))
            }
            _ => SandboxError::Wrecked(symptom),
        }
    }
}
