//! Reaching into a container of a pod that has started.

use std::{
    collections::HashMap,
    fs::File,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use factory_datasets::Network;
use futures::{StreamExt, future::ready, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use tokio::{
    io::{self, AsyncReadExt, AsyncWriteExt, DuplexStream},
    sync::oneshot::Receiver,
    time::{Instant, sleep, timeout},
};
use tokio_util::io::ReaderStream;

use super::{
    ANSWER_TIME, describe,
    exec::{self, Ending},
    manifest::{Identity, as_user},
    status::{self, Fate},
};
use crate::{Download, Pipes, Sandbox, SandboxError, download::spool, gate::Gates, quote};

/// A kubelet kills a container a little before it says why.
const STATUS_LAG: Duration = Duration::from_secs(10);
const IS_MISSING: i32 = 44;

pub(super) struct Container {
    pods: Api<Pod>,
    pod: String,
    identity: Identity,
    /// A stream broke, so some command's result is not what the command gave.
    was_cut: Arc<AtomicBool>,
    pub sidecars: HashMap<String, Arc<Container>>,
    pub gates: Gates,
}

impl Container {
    pub fn new(pods: &Api<Pod>, pod: &str, identity: Identity) -> Self {
        let (was_cut, sidecars, gates) = Default::default();
        Self { pods: pods.clone(), pod: pod.to_owned(), identity, was_cut, sidecars, gates }
    }

    async fn start(
        &self,
        command: Vec<String>,
    ) -> Result<(DuplexStream, Receiver<Ending>), String> {
        if self.was_cut.load(Relaxed) {
            return Err("the connection to the pod broke".to_owned());
        }
        let was_cut = self.was_cut.clone();
        let note = move |ending: &Ending| _ = was_cut.fetch_or(*ending == Ending::Cut, Relaxed);
        exec::start(&self.pods, (&self.pod, &self.identity.container), command, note).await
    }

    async fn start_to(
        &self,
        doing: &str,
        command: Vec<String>,
    ) -> Result<(DuplexStream, Receiver<Ending>), SandboxError> {
        match self.start(command).await {
            Ok(started) => Ok(started),
            Err(cause) => Err(self.diagnose(format!("cannot {doing}: {cause}")).await),
        }
    }

    async fn ping(&self) -> Option<Ending> {
        let (mut streams, ending) = self.start(script(":")).await.ok()?;
        io::copy(&mut streams, &mut io::sink()).await.ok()?;
        ending.await.ok()
    }
}

fn script(text: &str) -> Vec<String> {
    ["/bin/sh", "-c", text].map(str::to_owned).to_vec()
}

#[async_trait]
impl Sandbox for Container {
    fn workdir(&self) -> &str {
        &self.identity.workdir
    }

    fn user(&self) -> &str {
        &self.identity.user
    }

    async fn open_shell(
        &self,
        user: Option<&str>,
        env: &[(String, String)],
    ) -> Result<Pipes, SandboxError> {
        let mut command = vec!["/bin/sh".to_owned()];
        let user = user.unwrap_or(self.user());
        if self.identity.is_root && !matches!(user, "" | "0" | "root") {
            command = as_user("/", user, command);
        }
        // containerd closes a command's stdin once its stderr has closed, so a copy is kept open.
        let command = [script(r#"exec "$0" "$@" 9>&2"#), command].concat();
        let (streams, ending) = self.start_to("start a shell", command).await?;
        let (output, mut input) = io::split(streams);
        // Not in the command, which the API server writes to its audit log.
        let export = |(name, value): &(String, String)| {
            format!("command export {} 2>/dev/null\n", quote(&format!("{name}={value}")))
        };
        let _ = input.write_all(env.iter().map(export).collect::<String>().as_bytes()).await;
        let output =
            ReaderStream::with_capacity(output, 16 << 10).filter_map(|read| ready(read.ok()));
        let exited_with_0 = Arc::<AtomicBool>::default();
        let noted = exited_with_0.clone();
        let note = async move { noted.store(ending.await == Ok(Ending::Exited(0)), Relaxed) };
        let output = output.chain(stream::once(note).filter_map(|()| ready(None)));
        Ok(Pipes { exited_with_0, ..Pipes::new(input, output.boxed()) })
    }

    async fn upload(&self, archive: File) -> Result<(), SandboxError> {
        let unpack = format!("head -c {} | tar -xf - -C / 2>&1", archive.metadata()?.len());
        let (streams, ending) = self.start_to("copy files in", script(&unpack)).await?;
        let ((mut output, mut input), mut said) = (io::split(streams), Vec::new());
        let listen = async {
            (&mut output).take(300).read_to_end(&mut said).await?;
            io::copy(&mut output, &mut io::sink()).await
        };
        let mut archive = tokio::fs::File::from_std(archive);
        let _ = tokio::join!(io::copy(&mut archive, &mut input), listen);
        if ending.await == Ok(Ending::Exited(0)) {
            return Ok(());
        }
        let said = String::from_utf8_lossy(&said);
        Err(self.diagnose(format!("cannot copy files in: {}", said.trim())).await)
    }

    async fn download(&self, path: &str, max_bytes: u64) -> Result<Download, SandboxError> {
        let (folder, name) = path.trim_end_matches('/').rsplit_once('/').unwrap_or(("", "."));
        let (folder, name, whole) = (quote(&format!("{folder}/")), quote(name), quote(path));
        // GNU tar gives 1 for a file that changed while it was read.
        let pack = format!(
            "[ -e {whole} ] || [ -L {whole} ] || exit {IS_MISSING}; cd {folder} && tar -cf - -- {name} 2>/dev/null; [ $? -le 1 ]"
        );
        let doing = format!("copy {path} out");
        let (streams, ending) = self.start_to(&doing, script(&pack)).await?;
        let download = spool(ReaderStream::with_capacity(streams, 64 << 10), max_bytes).await??;
        if matches!(download, Download::TooLarge) {
            return Ok(download);
        }
        match ending.await {
            Ok(Ending::Exited(0)) => Ok(download),
            Ok(Ending::Exited(IS_MISSING)) => Ok(Download::Missing),
            _ => Err(self.diagnose(format!("cannot {doing}: tar failed")).await),
        }
    }

    async fn set_network(&self, network: &Network) -> Result<(), SandboxError> {
        self.gates.set(network).await
    }

    fn sidecar(&self, name: &str) -> Option<Arc<dyn Sandbox>> {
        Some(self.sidecars.get(name)?.clone())
    }

    async fn diagnose(&self, symptom: String) -> SandboxError {
        let began = Instant::now();
        let outage = |why: &str| SandboxError::Outage(format!("{why} ({symptom})"));
        loop {
            // First, so that a status which says all is well is the newer of the two.
            let answer = self.ping().await;
            let fate = match timeout(ANSWER_TIME, self.pods.get_opt(&self.pod)).await {
                Ok(Ok(pod)) => status::fate(pod.as_ref(), &self.identity),
                Ok(Err(cause)) => return outage(&describe(cause)),
                Err(_) => return outage("the cluster does not answer"),
            };
            let is_late = began.elapsed() > STATUS_LAG;
            match (fate, answer) {
                (Fate::TakenAway(why), _) => return SandboxError::Outage(why),
                (Fate::OutOfMemory, _) => {
                    return SandboxError::Wrecked(format!("{symptom} (out of memory)"));
                }
                (Fate::Exited, _) | (_, Some(Ending::Exited(0))) => break,
                (_, Some(Ending::Exited(_) | Ending::Refused(_))) if is_late => break,
                _ if is_late => return outage("the pod cannot be reached"),
                _ => sleep(Duration::from_millis(500)).await,
            }
        }
        SandboxError::Wrecked(symptom)
    }
}
