//! Builds or pulls each image once.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bollard::query_parameters::InspectImageOptions;
use factory_datasets::{Build, Environment, Image, Mount, Service};
use futures::{TryFutureExt, future::try_join_all};
use tokio::{sync::Semaphore, time::timeout};

use super::{Engine, build, kit};
use crate::{SandboxError, gate, kit::KIT, once::OncePerKey};

pub(crate) struct Images {
    engine: Engine,
    builds: Semaphore,
    by_tag: OncePerKey<Result<(), SandboxError>>,
    by_opening: OncePerKey<()>,
    by_volume: OncePerKey<Result<(), SandboxError>>,
}

impl Images {
    pub fn new(engine: Engine, builds_at_once: Option<usize>) -> Self {
        Self {
            builds: Semaphore::new(builds_at_once.unwrap_or(engine.cpus.min(4))),
            engine,
            by_tag: OncePerKey::new(),
            by_opening: OncePerKey::new(),
            by_volume: OncePerKey::new(),
        }
    }

    /// Every image that the environment needs is present once this returns.
    pub async fn ready(&self, environment: &Environment) -> Result<(), SandboxError> {
        let gate = environment.is_filtered().then(|| &*gate::SERVICE);
        let services = environment.services.iter().chain(gate);
        try_join_all(services.map(|service| self.one(service, environment.build_timeout)))
            .await
            .map(drop)
    }

    async fn one(&self, service: &Service, limit: Duration) -> Result<(), SandboxError> {
        let tag = tag(service);
        self.by_tag.get(&tag, self.make(&tag, service, limit)).await
    }

    /// Builds the service's image if need be, and pushes it as `repository:tag`.
    pub async fn push(
        &self,
        service: &Service,
        limit: Duration,
        repository: &str,
        remote_tag: &str,
    ) -> Result<(), SandboxError> {
        self.one(service, limit).await?;
        let (_permit, local) = (self.builds.acquire().await, tag(service));
        (|| build::push(&self.engine.docker, &local, repository, remote_tag))
            .retry(ExponentialBuilder::new().with_max_times(2))
            .await
    }

    pub fn architecture(&self) -> &str {
        &self.engine.architecture
    }

    /// The digest of an image that the engine has for this CPU.
    pub async fn id_of(&self, name: &str, architecture: &str) -> Option<String> {
        let image =
            self.engine.docker.inspect_image(name, None::<InspectImageOptions>).await.ok()?;
        image.id.filter(|_| image.architecture.as_deref() == Some(architecture))
    }

    /// The environment, with a kit made from this recipe mounted in the agent's container.
    pub async fn equip(
        &self,
        environment: &Environment,
        recipe: &Build,
    ) -> Result<Environment, SandboxError> {
        let workshop = kit::workshop(recipe, environment);
        let name = kit::volume(workshop.main());
        let fill =
            async { self.ready(&workshop).and_then(|()| kit::fill(&self.engine, &workshop)).await };
        let filled = self.by_volume.get(&name, fill).await;
        filled
            .map_err(|cause| SandboxError::Outage(format!("cannot install the agent: {cause}")))?;
        let mut equipped = environment.clone();
        equipped.services[environment.main]
            .mounts
            .push((KIT.to_owned(), Mount::Lasting { name, read_only: true }));
        Ok(equipped)
    }

    async fn make(
        &self,
        tag: &str,
        service: &Service,
        limit: Duration,
    ) -> Result<(), SandboxError> {
        let (docker, platform) =
            (&self.engine.docker, service.platform.as_deref().unwrap_or_default());
        self.engine.wait_until_up().await?;
        if docker.inspect_image(tag, None::<InspectImageOptions>).await.is_ok() {
            return Ok(());
        }
        let once = || async {
            self.engine.wait_until_up().await?;
            match &service.image {
                Image::Named(name) => build::pull(docker, name, platform).await,
                Image::Built(recipe) => build::build(docker, tag, recipe, platform).await,
            }
        };
        let make = || async {
            let _permit = self.builds.acquire().await;
            // Registries and package mirrors hiccup, and a failure here costs every trial of the task.
            timeout(limit, once.retry(ExponentialBuilder::new().with_max_times(2)))
                .await
                .unwrap_or_else(|_| {
                    Err(SandboxError::Outage(format!(
                        "the image was not ready within build_timeout_sec ({} s)",
                        limit.as_secs()
                    )))
                })
        };
        // Of Dockerfiles that open alike, one goes first, and the rest find its layers in the cache.
        let mut as_first = None;
        if let Image::Built(recipe) = &service.image {
            self.by_opening.get(&opening(recipe), async { as_first = Some(make().await) }).await;
        }
        match as_first {
            Some(made) => made,
            None => make().await,
        }
    }
}

pub(super) fn tag(service: &Service) -> String {
    match &service.image {
        Image::Named(name) => name.clone(),
        Image::Built(build) => {
            let platform =
                service.platform.iter().map(|platform| format!("-{}", platform.replace('/', "-")));
            format!("factory-task:{}{}", build.digest(), platform.collect::<String>())
        }
    }
}

/// A Dockerfile up to the end of its first RUN.
fn opening(build: &Build) -> String {
    let lines = build.instructions();
    let first_run = lines.iter().position(|line| line.to_uppercase().starts_with("RUN "));
    lines[..first_run.map_or(lines.len(), |at| at + 1)].concat()
}
