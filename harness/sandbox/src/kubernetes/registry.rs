//! Where the cluster gets each image, and what the image says about how to run it.
//!
//! An image that must be built, or that only this machine's Docker has, is pushed under a tag made
//! of its content. Docker is needed only while that tag is missing.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use backon::{ExponentialBuilder, Retryable};
use factory_datasets::{Image, Service};
use oci_client::{
    Client, Reference,
    client::{ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    manifest::ImageIndexEntry,
    secrets::RegistryAuth,
};
use serde::Deserialize;
use tokio::sync::{OnceCell, Semaphore};

use crate::{
    SandboxError,
    docker::{self, Engine},
    once::OncePerKey,
};

const LOOKUPS_AT_ONCE: usize = 8;
/// Of an image that no node has yet pulled.
const MOST_FAILED_PULLS: usize = 3;

#[derive(Default)]
pub(super) struct Published {
    /// By digest, so that every node runs the same one.
    pub reference: String,
    pub config: Config,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Config {
    pub user: String,
    pub working_dir: String,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
    pub healthcheck: Option<Healthcheck>,
}

/// In nanoseconds, with 0 for the default.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub(super) struct Healthcheck {
    pub test: Vec<String>,
    pub interval: u64,
    pub timeout: u64,
    pub start_period: u64,
    pub retries: u32,
}

enum Pulls {
    Worked,
    Failed(Vec<String>),
}

pub(super) struct Registry {
    repository: Option<String>,
    builds_at_once: Option<usize>,
    docker: OnceCell<Option<docker::Images>>,
    lookups: Semaphore,
    published: OncePerKey<Result<Arc<Published>, SandboxError>>,
    pulls: Mutex<HashMap<String, Pulls>>,
}

impl Registry {
    pub fn new(repository: Option<&str>, builds_at_once: Option<usize>) -> anyhow::Result<Self> {
        let repository = repository.map(|name| name.trim().trim_end_matches('/').to_owned());
        if let Some(name) = &repository {
            anyhow::ensure!(
                name.contains('/') && format!("{name}:tag").parse::<Reference>().is_ok(),
                "`{name}` is not an image repository\nhint: give one in lower case, with no scheme or tag, such as ghcr.io/acme/factory-tasks"
            );
        }
        Ok(Self {
            repository,
            builds_at_once,
            docker: OnceCell::new(),
            lookups: Semaphore::new(LOOKUPS_AT_ONCE),
            published: OncePerKey::new(),
            pulls: Mutex::default(),
        })
    }

    pub async fn publish(
        &self,
        service: &Service,
        architecture: &str,
        limit: Duration,
    ) -> Result<Arc<Published>, SandboxError> {
        let key = match &service.image {
            Image::Named(name) => format!("{name} {architecture}"),
            Image::Built(build) => format!("{}-{architecture}", build.digest()),
        };
        let find = async { Box::pin(self.find(service, &key, architecture, limit)).await };
        let image = self.published.get(&key, find).await?;
        match self.pulls.lock().unwrap().get(&image.reference) {
            Some(Pulls::Failed(causes)) if causes.len() >= MOST_FAILED_PULLS => {
                Err(SandboxError::Outage(causes[0].clone()))
            }
            _ => Ok(image.clone()),
        }
    }

    /// Remembers how a node fared with an image, so that a hopeless one stops being asked for.
    pub fn note_pull(&self, reference: &str, failure: Option<&str>) {
        let mut pulls = self.pulls.lock().unwrap();
        match (pulls.entry(reference.to_owned()).or_insert(Pulls::Failed(Vec::new())), failure) {
            (so_far, None) => *so_far = Pulls::Worked,
            (Pulls::Failed(causes), Some(cause)) => causes.push(cause.to_owned()),
            (Pulls::Worked, Some(_)) => {}
        }
    }

    async fn find(
        &self,
        service: &Service,
        key: &str,
        architecture: &str,
        limit: Duration,
    ) -> Result<Arc<Published>, SandboxError> {
        let tag = match &service.image {
            Image::Built(_) => key.to_owned(),
            Image::Named(name) => match self.local_id(name, architecture).await {
                Some(id) => id.replace(':', "-"),
                None => return self.read(name, architecture).await,
            },
        };
        let repository = self.repository.as_deref().ok_or_else(|| {
            SandboxError::Outage("an image must be built, and there is nowhere to push it\nhint: add --image-registry REPOSITORY".to_owned())
        })?;
        let name = format!("{repository}:{tag}");
        // Registries say in many ways that they lack a tag. If it is something else, the push says so.
        let unread = match self.read(&name, architecture).await {
            Ok(image) => return Ok(image),
            Err(unread) => unread,
        };
        let docker = self.docker().await.ok_or_else(|| {
            let unread = unread.to_string();
            SandboxError::Outage(format!(
                "{}, and there is no Docker here to build it\nhint: run `factory tasks push` where there is",
                unread.lines().next().unwrap_or_default()
            ))
        })?;
        let is_foreign = architecture != docker.architecture();
        let platform =
            service.platform.clone().or(is_foreign.then(|| format!("linux/{architecture}")));
        docker.push(&Service { platform, ..service.clone() }, limit, repository, &tag).await?;
        self.read(&name, architecture).await
    }

    async fn local_id(&self, name: &str, architecture: &str) -> Option<String> {
        self.repository.as_ref()?;
        self.docker().await?.id_of(name, architecture).await
    }

    async fn docker(&self) -> Option<&docker::Images> {
        let connect = || async {
            Some(docker::Images::new(Engine::connect().await.ok()?, self.builds_at_once))
        };
        self.docker.get_or_init(connect).await.as_ref()
    }

    async fn read(&self, name: &str, architecture: &str) -> Result<Arc<Published>, SandboxError> {
        let _permit = self.lookups.acquire().await;
        read(name, architecture).await.map(Arc::new).map_err(|cause| {
            SandboxError::Outage(format!(
                "cannot find the image {name}: {}\nhint: check its name, and `docker login` to its registry",
                cause.root_cause()
            ))
        })
    }
}

async fn read(name: &str, architecture: &str) -> anyhow::Result<Published> {
    #[derive(Deserialize)]
    struct File {
        config: Option<Config>,
    }

    let (reference, architecture): (Reference, _) = (name.parse()?, architecture.to_owned());
    let for_this_cpu = move |entries: &[ImageIndexEntry]| {
        let fits = |entry: &&ImageIndexEntry| {
            entry.platform.as_ref().is_some_and(|platform| {
                platform.os.to_string() == "linux"
                    && platform.architecture.to_string() == architecture
            })
        };
        entries.iter().find(fits).map(|entry| entry.digest.clone())
    };
    // As with Docker and containerd.
    let is_loopback =
        matches!(reference.registry().split(':').next(), Some("localhost" | "127.0.0.1"));
    let client = Client::try_from(ClientConfig {
        protocol: if is_loopback { ClientProtocol::Http } else { ClientProtocol::Https },
        platform_resolver: Some(Box::new(for_this_cpu)),
        connect_timeout: Some(Duration::from_secs(5)),
        read_timeout: Some(Duration::from_secs(30)),
        ..ClientConfig::default()
    })?;
    let login = docker::credentials(name).map_or(RegistryAuth::Anonymous, |(_, login)| {
        // A token goes under this name, where a registry takes one.
        let user = login.username.unwrap_or("00000000-0000-0000-0000-000000000000".to_owned());
        RegistryAuth::Basic(user, login.password.or(login.identitytoken).unwrap_or_default())
    });
    let (_, digest, file) = (|| client.pull_manifest_and_config(&reference, &login))
        .retry(ExponentialBuilder::new().with_max_times(2))
        .when(|cause| {
            matches!(
                cause,
                OciDistributionError::ServerError { code: 429 | 500.., .. }
                    | OciDistributionError::RequestError(_)
            )
        })
        .await?;
    Ok(Published {
        reference: format!("{}/{}@{digest}", reference.registry(), reference.repository()),
        config: serde_json::from_str::<File>(&file)?.config.unwrap_or_default(),
    })
}
