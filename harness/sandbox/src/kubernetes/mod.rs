//! Sandboxes as pods.

mod client;
mod container;
mod exec;
mod lease;
mod manifest;
mod pod;
mod policy;
mod preflight;
mod quantity;
mod queue;
mod registry;
mod settings;
mod status;
mod volumes;

use std::{fmt::Debug, ops::Deref, sync::Arc, time::Duration};

use anyhow::{Result, anyhow, ensure};
use async_trait::async_trait;
use factory_datasets::{Build, Environment, Image, Mount, Service, Task};
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, Config, Resource,
    api::{Patch, PatchParams},
    config::KubeConfigOptions,
};
use serde::de::DeserializeOwned;
use serde_json::Value;
pub use settings::Settings;
use tokio::{sync::Mutex, time::timeout};

use self::{
    lease::{Holder, Lease},
    manifest::{ARCHITECTURE, Blueprint, Manifest},
    pod::TrialPod,
    preflight::Room,
    queue::Queue,
    registry::{Published, Registry},
};
use crate::{
    Backend, Capacity, Need, SandboxError, Stack, gate,
    kit::{BUILD_TIME, KIT},
};

/// Long enough for a cloud's login helper.
const CONNECT_TIME: Duration = Duration::from_secs(8);
const ANSWER_TIME: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Cluster(Arc<Connection>);

pub struct Connection {
    client: Client,
    pods: Api<Pod>,
    settings: Settings,
    /// Empty where nodes come on demand.
    rooms: Vec<Room>,
    registry: Registry,
    queue: Queue,
    lease: Mutex<Option<Lease>>,
}

impl Deref for Cluster {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Cluster {
    /// By the kubeconfig, or from inside a pod. It makes nothing there. `tell` hears of long waits.
    pub async fn connect(
        settings: Settings,
        builds_at_once: Option<usize>,
        tell: fn(&str),
    ) -> Result<Self> {
        let registry = Registry::new(settings.image_registry.as_deref(), builds_at_once)?;
        let options = KubeConfigOptions { context: settings.context.clone(), ..Default::default() };
        let mut config = match Config::from_kubeconfig(&options).await {
            Ok(config) => config,
            Err(cause) => Config::incluster().map_err(|_| {
                anyhow!("cannot use the kubeconfig: {cause}\nhint: set KUBECONFIG to your cluster's, as for kubectl")
            })?,
        };
        config.default_namespace = settings.namespace.clone().unwrap_or(config.default_namespace);
        let address = config.cluster_url.to_string();
        let unreachable = |cause: String| {
            anyhow!(
                "cannot reach the cluster at {address}: {cause}\nhint: see whether `kubectl get pods` works"
            )
        };
        let client = client::client(config).map_err(|cause| unreachable(format!("{cause:#}")))?;
        let missing = timeout(CONNECT_TIME, preflight::missing_rights(&client, &settings))
            .await
            .map_err(|_| unreachable("it does not answer".to_owned()))?
            .map_err(|cause| unreachable(describe(cause)))?;
        ensure!(
            missing.is_empty(),
            "in the namespace `{}` you may not: {}\nhint: deploy/kubernetes/rbac.yaml grants what is needed; --namespace names another",
            client.default_namespace(),
            missing.join(", ")
        );
        let rooms = if settings.autoscaling {
            Vec::new()
        } else {
            preflight::rooms(&client, &settings).await?
        };
        let (pods, queue) = (Api::default_namespaced(client.clone()), Queue::new(tell));
        Ok(Self(Arc::new(Connection {
            client,
            pods,
            settings,
            rooms,
            registry,
            queue,
            lease: Mutex::default(),
        })))
    }

    pub fn summary(&self) -> String {
        let cpus: f64 = self.rooms.iter().map(|room| room.cpus).sum();
        let bytes: f64 = self.rooms.iter().map(|room| room.memory_bytes).sum();
        let size = if self.settings.autoscaling {
            "nodes on demand".to_owned()
        } else {
            format!("{cpus:.0} cores, {:.0} GB", bytes / 1e9)
        };
        format!("namespace {}; {size}", self.client.default_namespace())
    }

    fn architecture<'a>(&'a self, environment: &'a Environment) -> &'a str {
        let tasks = environment
            .services
            .iter()
            .find_map(|service| service.platform.as_ref()?.split('/').nth(1));
        let nodes = self.rooms.iter().map(|room| &room.architecture).min();
        tasks
            .or(self.settings.node_selector.get(ARCHITECTURE).or(nodes).map(String::as_str))
            .unwrap_or("amd64")
    }

    /// For each service, and last the gate's if there is one.
    async fn images(&self, environment: &Environment) -> Result<Vec<Arc<Published>>, SandboxError> {
        let (architecture, limit) = (self.architecture(environment), environment.build_timeout);
        let services =
            environment.services.iter().chain(environment.is_filtered().then(|| &*gate::SERVICE));
        try_join_all(
            services
                .map(|service| self.registry.publish(service, architecture, limit))
                .collect::<Vec<_>>(),
        )
        .await
    }

    /// The first call also makes what all pods refer to.
    async fn holder(&self) -> Result<Holder, SandboxError> {
        let mut lease = self.lease.lock().await;
        if let Some(lease) = &*lease {
            return Ok(lease.holder());
        }
        let take = async {
            policy::install(&Api::default_namespaced(self.client.clone())).await?;
            Lease::take(Api::default_namespaced(self.client.clone())).await
        };
        let taken = Box::pin(take).await.map_err(|cause| {
            SandboxError::Outage(format!("cannot ready the namespace: {}", describe(cause)))
        })?;
        Ok(lease.insert(taken).holder())
    }

    fn manifest(
        &self,
        holder: &Holder,
        environment: &Environment,
        images: &[Arc<Published>],
        run: &str,
    ) -> Manifest {
        let (settings, architecture) = (&self.settings, self.architecture(environment));
        Blueprint { environment, images, settings, architecture, holder, run }.manifest()
    }
}

#[async_trait]
impl Backend for Cluster {
    fn capacity(&self) -> Option<Capacity> {
        None
    }

    /// Losing a pod is routine, above all on spot nodes.
    fn most_tries(&self) -> u32 {
        6
    }

    async fn check(&self, tasks: &[&Task]) -> Result<Vec<String>> {
        let found = self.preflight(tasks).await;
        self.clean_up().await;
        found
    }

    async fn ready(&self, environment: &Environment) -> Result<(), SandboxError> {
        self.images(environment).await.map(drop)
    }

    async fn equip(
        &self,
        environment: &Environment,
        recipe: &Build,
    ) -> Result<Environment, SandboxError> {
        let kit = Service { image: Image::Built(recipe.clone()), ..Service::default() };
        let image = self.registry.publish(&kit, self.architecture(environment), BUILD_TIME).await;
        let image = image
            .map_err(|cause| SandboxError::Outage(format!("cannot install the agent: {cause}")))?;
        let (mut equipped, name) = (environment.clone(), image.reference.clone());
        equipped.services[environment.main]
            .mounts
            .push((KIT.to_owned(), Mount::Lasting { name, read_only: true }));
        Ok(equipped)
    }

    fn stack(&self, run: &str, need: Need) -> Arc<dyn Stack> {
        Arc::new(TrialPod::new(self, run, need))
    }

    async fn clean_up(&self) {
        if let Some(lease) = self.lease.lock().await.take() {
            let _ = timeout(ANSWER_TIME, lease.release()).await;
        }
    }
}

/// Makes the object, or makes it so.
async fn apply<K>(api: &Api<K>, name: &str, mut object: Value) -> kube::Result<K>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
{
    (object["apiVersion"], object["kind"]) = (K::api_version(&()).into(), K::kind(&()).into());
    object["metadata"]["name"] = name.into();
    api.patch(name, &PatchParams::apply("factory").force(), &Patch::Apply(object)).await
}

fn describe(error: kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message,
        other => anyhow::Error::from(other).root_cause().to_string(),
    }
}

fn new_name() -> String {
    format!("factory-{:012x}", rand::random::<u64>() >> 16)
}
