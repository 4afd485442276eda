//! Allowlists, and networks that change between phases. A small container owns the network
//! namespace and its firewall; the task's container joins it, without the right to alter either.

use std::sync::{Arc, LazyLock};

use factory_datasets::{Build, Files, Image, Network, Service};
use futures::future::try_join_all;
use tokio::sync::Mutex;

use crate::{Sandbox, SandboxError, Shells, quote};

pub(crate) static SERVICE: LazyLock<Service> = LazyLock::new(|| {
    let files = Files::default()
        .with_script("Dockerfile", include_str!("gate.Dockerfile"))
        .with_script("gate.sh", include_str!("gate.sh"));
    Service {
        name: "gate".to_owned(),
        image: Image::Built(Build::new(files, "Dockerfile").expect("there is no .dockerignore")),
        cap_add: vec!["NET_ADMIN".to_owned()],
        ..Service::default()
    }
});

/// The gate takes the service's place on the network.
pub(crate) fn in_front_of(service: &Service) -> Service {
    Service {
        hostname: service.hostname.clone(),
        networks: service.networks.clone(),
        extra_hosts: service.extra_hosts.clone(),
        dns: service.dns.clone(),
        ..SERVICE.clone()
    }
}

/// Raw sockets would pass under the firewall.
pub(crate) fn behind(service: &Service) -> Service {
    let cap_drop = service.cap_drop.iter().cloned().chain(["NET_RAW".to_owned()]).collect();
    Service {
        hostname: None,
        extra_hosts: Vec::new(),
        dns: Vec::new(),
        cap_drop,
        ..service.clone()
    }
}

/// The gates of one environment, and the network that they now give.
#[derive(Default)]
pub(crate) struct Gates {
    gates: Vec<Gate>,
    network: Mutex<Network>,
}

impl Gates {
    /// Each has been set to `network`.
    pub fn new(gates: Vec<Gate>, network: &Network) -> Self {
        Self { gates, network: Mutex::new(network.clone()) }
    }

    pub async fn set(&self, network: &Network) -> Result<(), SandboxError> {
        let mut current = self.network.lock().await;
        if *current != *network {
            try_join_all(self.gates.iter().map(|gate| gate.set(network))).await?;
            current.clone_from(network);
        }
        Ok(())
    }
}

pub(crate) struct Gate {
    shells: Shells,
    /// The names of the trial's containers, which may always reach each other.
    peers: String,
}

impl Gate {
    pub fn new(container: Arc<dyn Sandbox>, peers: &[&str]) -> Self {
        Self { shells: Shells::new(container, None, &[]), peers: peers.join(" ").to_lowercase() }
    }

    pub async fn set(&self, network: &Network) -> Result<(), SandboxError> {
        // The agent cannot reach into the gate, so no fault there is its doing.
        self.shells.chore(&command(&self.peers, network)).await.map(drop).map_err(|cause| {
            SandboxError::Outage(format!("cannot set the network's filter: {cause}"))
        })
    }
}

/// What a gate runs to give this network.
pub(crate) fn command(peers: &str, network: &Network) -> String {
    let hosts: Vec<String> = match network {
        Network::Public => return "/gate.sh public".to_owned(),
        Network::None => Vec::new(),
        Network::Allowlist(hosts) => hosts.iter().map(|host| quote(host)).collect(),
    };
    format!("/gate.sh only {} {}", quote(peers), hosts.join(" "))
}
