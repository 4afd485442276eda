//! One environment's pod, from its creation to its removal.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use async_trait::async_trait;
use factory_datasets::Environment;
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DeleteParams, LogParams, WatchEvent, WatchParams};
use tokio::time::{Instant, sleep, timeout};

use super::{
    ANSWER_TIME, Cluster,
    container::Container,
    describe,
    manifest::{COPIER, GATE, Identity, Manifest},
    policy,
    status::{self, Stage},
    volumes::COPIED,
};
use crate::{
    Need, ROOT, Sandbox, SandboxError, Shells, Stack,
    gate::{Gate, Gates},
    quote,
    script::archive,
};

/// Pods that are lost before they run, which costs a trial no try.
const MOST_LOST: usize = 10;
/// A node pulls one image at a time, so a pod may wait for others'.
const LEAST_START_TIME: Duration = Duration::from_secs(900);
/// A kubelet tries a pull three times in this long.
const PULL_PATIENCE: Duration = Duration::from_secs(60);
const WATCH_SECONDS: u32 = 20;

#[derive(Default)]
struct Made {
    name: Option<String>,
    address: String,
    is_running: bool,
}

pub(super) struct TrialPod {
    cluster: Cluster,
    run: String,
    need: Need,
    policy: Option<&'static str>,
    made: Mutex<Made>,
}

impl TrialPod {
    pub fn new(cluster: &Cluster, run: &str, need: Need) -> Self {
        Self {
            cluster: cluster.clone(),
            run: run.to_owned(),
            need,
            policy: None,
            made: Mutex::default(),
        }
    }

    /// Instead of the one that its environment calls for.
    pub fn under_policy(self, policy: &'static str) -> Self {
        Self { policy: Some(policy), ..self }
    }

    pub fn address(&self) -> String {
        self.made.lock().unwrap().address.clone()
    }

    /// Gives why it was lost, if it was.
    async fn follow(
        &self,
        name: &str,
        environment: &Environment,
        manifest: &Manifest,
    ) -> Result<Option<String>, SandboxError> {
        let (cluster, since) = (&self.cluster, Instant::now());
        let (mut scheduled, mut has_copies, mut news, mut unpulled) = (None, false, None, None);
        loop {
            let pod = match news.take() {
                Some(pod) => Some(pod),
                None => match timeout(ANSWER_TIME, cluster.pods.get_opt(name)).await {
                    Ok(Ok(pod)) => pod,
                    unanswered => {
                        let why = unanswered.ok().and_then(Result::err).map(describe);
                        cluster.queue.bear(
                            self.need,
                            since,
                            why.as_deref().unwrap_or("it does not answer"),
                        )?;
                        sleep(Duration::from_secs(1)).await;
                        continue;
                    }
                },
            };
            match status::stage(pod.as_ref()) {
                Stage::Running => {
                    let Pod { spec, status, .. } = pod.unwrap_or_default();
                    let (spec, status) = (spec.unwrap_or_default(), status.unwrap_or_default());
                    let containers = spec.init_containers.iter().flatten().chain(&spec.containers);
                    containers
                        .flat_map(|one| &one.image)
                        .for_each(|image| cluster.registry.note_pull(image, None));
                    self.made.lock().unwrap().address = status.pod_ip.unwrap_or_default();
                    return Ok(None);
                }
                Stage::Lost(why) => return Ok(Some(why)),
                Stage::Unscheduled(None) => {}
                Stage::Unscheduled(Some(why)) => cluster.queue.bear(self.need, since, &why)?,
                Stage::WantsCopies if !has_copies => {
                    self.copy(name, manifest).await?;
                    has_copies = true;
                }
                Stage::Starting | Stage::WantsCopies => {
                    let limit = environment.build_timeout.max(LEAST_START_TIME);
                    if scheduled.get_or_insert_with(Instant::now).elapsed() > limit {
                        let problem = format!(
                            "the pod had a node, but did not start within {} s",
                            limit.as_secs()
                        );
                        return Err(SandboxError::Outage(problem));
                    }
                }
                Stage::Unpullable { image, cause, is_final: false }
                    if unpulled.get_or_insert_with(Instant::now).elapsed() < PULL_PATIENCE =>
                {
                    cluster.queue.bear(
                        Need::First,
                        since,
                        &format!("it cannot yet pull {image}: {cause}"),
                    )?;
                }
                Stage::Unpullable { image, cause, .. } => {
                    let problem = format!(
                        "the cluster cannot pull {image}: {cause}\nhint: give the namespace's default service account an imagePullSecret for it"
                    );
                    cluster.registry.note_pull(&image, Some(&problem));
                    return Err(SandboxError::Outage(problem));
                }
                Stage::Failed { container, problem, has_restarted: previous } => {
                    let mut services = environment.services.iter().zip(&manifest.identities);
                    let service = services.find(|(_, identity)| identity.container == container);
                    let service =
                        service.map_or(container.clone(), |(service, _)| service.name.clone());
                    let options = LogParams {
                        container: Some(container),
                        previous,
                        tail_lines: Some(10),
                        limit_bytes: Some(2000),
                        ..Default::default()
                    };
                    let log = timeout(ANSWER_TIME, cluster.pods.logs(name, &options)).await;
                    let log = log.ok().and_then(Result::ok).unwrap_or_default();
                    return Err(SandboxError::Outage(format!(
                        "the service `{service}` {problem}\n{}",
                        log.trim()
                    )));
                }
            }
            news = self.change_to(name, pod.and_then(|pod| pod.metadata.resource_version)).await;
        }
    }

    /// The pod as it next becomes. None if it must be read again.
    async fn change_to(&self, name: &str, version: Option<String>) -> Option<Pod> {
        let options = WatchParams::default()
            .fields(&format!("metadata.name={name}"))
            .timeout(WATCH_SECONDS)
            .disable_bookmarks();
        let next = async {
            self.cluster
                .pods
                .watch(&options, &version.unwrap_or_default())
                .await?
                .boxed()
                .try_next()
                .await
        };
        match timeout(ANSWER_TIME, next).await {
            Ok(Ok(Some(WatchEvent::Modified(pod)))) => return Some(pod),
            Ok(Err(_) | Ok(Some(WatchEvent::Error(_)))) => sleep(Duration::from_secs(1)).await,
            _ => {}
        }
        None
    }

    async fn copy(&self, name: &str, manifest: &Manifest) -> Result<(), SandboxError> {
        let copier = Arc::new(Container::new(&self.cluster.pods, name, Identity::root_of(COPIER)));
        for (folder, files) in &manifest.copies {
            copier.upload(archive(files, folder).await?).await?;
        }
        // The copier may end before it can answer. If it does not end, the pod's status will tell.
        let _ = Shells::new(copier, None, &[]).chore(&format!(": >{COPIED}")).await;
        Ok(())
    }

    async fn enter(
        &self,
        name: &str,
        environment: &Environment,
        manifest: Manifest,
    ) -> Result<Arc<dyn Sandbox>, SandboxError> {
        let container = |identity| Container::new(&self.cluster.pods, name, identity);
        let mut main = container(manifest.identities[environment.main].clone());
        let services = environment.services.iter().zip(manifest.identities);
        main.sidecars = services
            .filter(|(service, _)| service.name != environment.main().name)
            .map(|(service, identity)| (service.name.clone(), Arc::new(container(identity))))
            .collect();
        let gate = environment
            .is_filtered()
            .then(|| Gate::new(Arc::new(container(Identity::root_of(GATE))), &[]));
        main.gates = Gates::new(gate.into_iter().collect(), &environment.network);
        let main = Arc::new(main);
        if !manifest.odd_names.is_empty() {
            let line = quote(&format!("127.0.0.1 {}", manifest.odd_names.join(" ")));
            Shells::new(main.clone(), Some(ROOT), &[])
                .chore(&format!("echo {line} >>/etc/hosts"))
                .await?;
        }
        Ok(main)
    }
}

#[async_trait]
impl Stack for TrialPod {
    async fn start(&self, environment: &Environment) -> Result<Arc<dyn Sandbox>, SandboxError> {
        let (cluster, mut lost) = (&self.cluster, 0);
        let images = cluster.images(environment).await?;
        let _counted = (self.need == Need::Extra).then(|| cluster.queue.extras.clone());
        loop {
            let mut manifest =
                cluster.manifest(&cluster.holder().await?, environment, &images, &self.run);
            let name = manifest.name.clone();
            if let Some(policy) = self.policy {
                manifest.pod["metadata"]["labels"][policy::LABEL] = policy.into();
            }
            if self.need == Need::Extra {
                manifest.clear_requests();
            }
            self.made.lock().unwrap().name = Some(name.clone());
            cluster.queue.create(&cluster.pods, &Box::new(manifest.take_pod()), self.need).await?;
            let Some(why) = self.follow(&name, environment, &manifest).await? else {
                self.made.lock().unwrap().is_running = true;
                cluster.queue.note_running();
                return self.enter(&name, environment, manifest).await;
            };
            lost += 1;
            if lost == MOST_LOST {
                return Err(SandboxError::Outage(why));
            }
            self.remove().await;
        }
    }

    /// If this fails, the pod goes with the lease.
    async fn remove(&self) {
        let Some(name) = self.made.lock().unwrap().name.clone() else { return };
        let at_once = DeleteParams::default().grace_period(0);
        let _ = timeout(ANSWER_TIME, self.cluster.pods.delete(&name, &at_once)).await;
        if std::mem::take(&mut *self.made.lock().unwrap()).is_running {
            self.cluster.queue.note_removed();
        }
    }
}
