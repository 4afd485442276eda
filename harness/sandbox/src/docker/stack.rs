//! The containers, networks and volumes of one environment.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bollard::{
    models::{
        EndpointSettings, HealthStatusEnum, NetworkConnectRequest, NetworkCreateRequest,
        NetworkingConfig, VolumeCreateRequest,
    },
    query_parameters::{CreateContainerOptions, LogsOptions},
};
use factory_datasets::{Condition, Environment, Mount, Service};
use futures::{StreamExt, future::ready};
use tokio::time::sleep;

use super::{
    Engine,
    config::{self, Placement, scoped},
    container::Container,
    outage,
    owner::Resources,
};
use crate::{
    Sandbox, SandboxError,
    gate::{self, Gate, Gates},
    script::archive,
};

const POLL: Duration = Duration::from_millis(200);

/// Each thing is noted before it is asked for, so that a start can be dropped at any point and
/// still be cleaned up.
pub(super) struct Containers {
    engine: Engine,
    run: String,
    prefix: String,
    made: Mutex<Resources>,
}

impl Containers {
    pub fn new(engine: &Engine, run: &str) -> Self {
        let prefix = format!("factory-{:012x}", rand::random::<u64>() >> 16);
        Self { engine: engine.clone(), run: run.to_owned(), prefix, made: Mutex::default() }
    }

    pub async fn remove(&self) {
        let made = self.made.lock().unwrap().clone();
        made.remove(&self.engine.docker).await;
    }

    /// Its images must be ready. Gives the agent's container.
    pub async fn start(&self, environment: &Environment) -> Result<Arc<dyn Sandbox>, SandboxError> {
        self.create_shared(environment).await?;
        let attached =
            || environment.services.iter().filter(|service| has_own_networks(environment, service));
        let peers: BTreeSet<&str> = attached()
            .flat_map(|service| service.networks.values().flatten())
            .map(String::as_str)
            .collect();
        let (mut containers, mut gates) = (HashMap::new(), Vec::new());
        for service in &environment.services {
            for (name, condition) in &service.depends_on {
                self.wait_for(name, *condition, environment.build_timeout).await?;
            }
            let (name, is_main) =
                (self.container_name(&service.name), service.name == environment.main().name);
            let container = match service
                .network_mode
                .as_deref()
                .map(|mode| (mode, mode.strip_prefix("service:")))
            {
                Some((_, Some(other))) if environment.is_filtered() => {
                    self.launch(
                        &name,
                        environment,
                        &gate::behind(service),
                        is_main,
                        Some(format!("container:{}-gate", self.container_name(other))),
                    )
                    .await?
                }
                Some((_, Some(other))) => {
                    self.launch(
                        &name,
                        environment,
                        service,
                        is_main,
                        Some(format!("container:{}", self.container_name(other))),
                    )
                    .await?
                }
                Some((mode, None)) => {
                    self.launch(&name, environment, service, is_main, Some(mode.to_owned())).await?
                }
                None if environment.is_filtered() => {
                    let gate_name = format!("{name}-gate");
                    let gate = self
                        .launch(&gate_name, environment, &gate::in_front_of(service), true, None)
                        .await?;
                    let gate =
                        Gate::new(Arc::new(gate), &peers.iter().copied().collect::<Vec<_>>());
                    gate.set(&environment.network).await?;
                    gates.push(gate);
                    self.launch(
                        &name,
                        environment,
                        &gate::behind(service),
                        is_main,
                        Some(format!("container:{gate_name}")),
                    )
                    .await?
                }
                None => self.launch(&name, environment, service, is_main, None).await?,
            };
            containers.insert(service.name.clone(), container);
        }
        for (name, _) in containers
            .iter()
            .filter(|(_, container)| container.has_probe && environment.waits_for_health)
        {
            self.wait_for(name, Condition::Healthy, environment.build_timeout).await?;
        }
        let main = containers
            .remove(&environment.main().name)
            .expect("the main service is among the services");
        Ok(Arc::new(main.with(containers, Gates::new(gates, &environment.network))))
    }

    fn container_name(&self, service: &str) -> String {
        scoped(&format!("{}-c", self.prefix), service)
    }

    async fn create_shared(&self, environment: &Environment) -> Result<(), SandboxError> {
        let (docker, labels) = (&self.engine.docker, || Some(self.engine.owner.labels(&self.run)));
        let attached =
            environment.services.iter().filter(|service| has_own_networks(environment, service));
        for network in attached.flat_map(|service| service.networks.keys()).collect::<BTreeSet<_>>()
        {
            let internal =
                Some(environment.is_offline() || environment.internal_networks.contains(network));
            let name = scoped(&self.prefix, network);
            self.made.lock().unwrap().networks.push(name.clone());
            let request =
                NetworkCreateRequest { name, internal, labels: labels(), ..Default::default() };
            docker
                .create_network(request)
                .await
                .map_err(|cause| outage("create a network", cause))?;
        }
        let mounts = environment.services.iter().flat_map(|service| &service.mounts);
        let volumes = mounts.filter_map(|(_, mount)| {
            if let Mount::Volume { name, .. } = mount { name.as_ref() } else { None }
        });
        for name in volumes.map(|volume| scoped(&self.prefix, volume)).collect::<BTreeSet<_>>() {
            self.made.lock().unwrap().volumes.push(name.clone());
            let request =
                VolumeCreateRequest { name: Some(name), labels: labels(), ..Default::default() };
            docker
                .create_volume(request)
                .await
                .map_err(|cause| outage("create a volume", cause))?;
        }
        Ok(())
    }

    /// Without a `network_mode`, it joins its own networks, or else the environment's plain one.
    async fn launch(
        &self,
        name: &str,
        environment: &Environment,
        service: &Service,
        waits: bool,
        network_mode: Option<String>,
    ) -> Result<Container, SandboxError> {
        let docker = &self.engine.docker;
        let joins = service
            .networks
            .iter()
            .filter(|_| network_mode.is_none() && has_own_networks(environment, service));
        let endpoint = |aliases: &Vec<String>| EndpointSettings {
            aliases: Some(aliases.clone()),
            ..Default::default()
        };
        let mut joins: Vec<_> = joins
            .map(|(network, aliases)| (scoped(&self.prefix, network), endpoint(aliases)))
            .collect();
        // Older engines take only one network at creation.
        let first = joins.pop();
        let offline = environment.is_offline().then(|| "none".to_owned());
        let network_mode =
            network_mode.or(first.as_ref().map(|(network, _)| network.clone())).or(offline);
        let placement = Placement {
            waits,
            network_mode,
            prefix: &self.prefix,
            labels: self.engine.owner.labels(&self.run),
        };
        let mut config = config::container(&self.engine, service, placement);
        config.networking_config =
            first.map(|first| NetworkingConfig { endpoints_config: Some([first].into()) });

        self.made.lock().unwrap().containers.push(name.to_owned());
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        docker
            .create_container(Some(options), config)
            .await
            .map_err(|cause| outage("create the container", cause))?;
        for (network, endpoint) in joins {
            let request = NetworkConnectRequest {
                container: name.to_owned(),
                endpoint_config: Some(endpoint),
            };
            docker
                .connect_network(&network, request)
                .await
                .map_err(|cause| outage("join a network", cause))?;
        }
        let container = Container::inspect(docker, name).await?;
        for (_, mount) in &service.mounts {
            if let Mount::Copy(files) = mount {
                container.upload(archive(files, "").await?).await?;
            }
        }
        docker
            .start_container(name, None)
            .await
            .map_err(|cause| outage("start the container", cause))?;
        Ok(container)
    }

    async fn wait_for(
        &self,
        service: &str,
        condition: Condition,
        limit: Duration,
    ) -> Result<(), SandboxError> {
        let began = Instant::now();
        let (docker, name) = (&self.engine.docker, self.container_name(service));
        let problem = loop {
            let details = docker
                .inspect_container(&name, None)
                .await
                .map_err(|cause| outage("inspect a service", cause))?;
            let state = details.state.unwrap_or_default();
            let has_exited = state.running == Some(false) && state.restarting != Some(true);
            match (condition, state.health.and_then(|health| health.status)) {
                (Condition::Started, _) | (Condition::Healthy, Some(HealthStatusEnum::HEALTHY)) => {
                    return Ok(());
                }
                (Condition::Completed, _) if has_exited && state.exit_code == Some(0) => {
                    return Ok(());
                }
                _ if has_exited => {
                    break format!("exited with {}", state.exit_code.unwrap_or_default());
                }
                (Condition::Healthy, Some(HealthStatusEnum::UNHEALTHY)) => {
                    break "is unhealthy".to_owned();
                }
                (Condition::Healthy, None) => break "has no healthcheck to wait for".to_owned(),
                _ if began.elapsed() > limit => {
                    break format!("was not ready within {} s", limit.as_secs());
                }
                _ => sleep(POLL).await,
            }
        };
        let options =
            LogsOptions { stdout: true, stderr: true, tail: "10".to_owned(), ..Default::default() };
        let log: String = docker
            .logs(&name, Some(options))
            .filter_map(|line| ready(line.ok().map(|line| line.to_string())))
            .collect()
            .await;
        Err(SandboxError::Outage(format!(
            "the service `{service}` {problem}\n{:.2000}",
            log.trim()
        )))
    }
}

/// A container on its own needs no network made for it, unless that is to have no way out.
fn has_own_networks(environment: &Environment, service: &Service) -> bool {
    service.network_mode.is_none()
        && (environment.services.len() > 1 || !environment.internal_networks.is_empty())
}
