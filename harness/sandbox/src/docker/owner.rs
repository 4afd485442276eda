//! Tells a dead run's containers from a live one's, and from everybody else's.
//!
//! All that we make is labelled with this user's id and this process's. The process holds a lock on
//! a file of its name, which the system drops however the process ends.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{ErrorKind, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use bollard::{
    Docker,
    query_parameters::{
        ListContainersOptions, ListNetworksOptions, ListVolumesOptions, RemoveContainerOptions,
        RemoveVolumeOptions,
    },
};
use futures::future::join_all;
use tempfile::NamedTempFile;

const HOME: &str = "factory.home";
const OWNER: &str = "factory.owner";

pub(super) struct Owner {
    folder: PathBuf,
    home: String,
    name: String,
    _lock: NamedTempFile,
}

/// Containers, networks and volumes, by name or id.
#[derive(Clone, Default)]
pub(super) struct Resources {
    pub containers: Vec<String>,
    pub networks: Vec<String>,
    pub volumes: Vec<String>,
}

impl Owner {
    pub fn new() -> Result<Self> {
        let folder = factory_input::cache_folder()?.join("owners");
        let claim = || -> std::io::Result<Self> {
            fs::create_dir_all(&folder)?;
            let (name, home) =
                (format!("{:016x}", rand::random::<u64>()), folder.with_file_name("home-id"));
            if !home.exists() {
                let mut draft = NamedTempFile::new_in(&folder)?;
                draft.write_all(name.as_bytes())?;
                // If another process got there first, its id is the one.
                let _ = draft.persist_noclobber(&home);
            }
            let lock = tempfile::Builder::new().prefix(&name).rand_bytes(0).tempfile_in(&folder)?;
            lock.as_file().lock()?;
            Ok(Self { home: fs::read_to_string(home)?, folder: folder.clone(), name, _lock: lock })
        };
        claim().with_context(|| format!("cannot keep a lock in {}", folder.display()))
    }

    pub fn labels(&self, run: &str) -> HashMap<String, String> {
        [(HOME, self.home.as_str()), (OWNER, &self.name), ("factory.run", run)]
            .map(|(key, value)| (key.to_owned(), value.to_owned()))
            .into()
    }

    fn is_dead(&self, name: &str) -> bool {
        let path = self.folder.join(name);
        let is_dead = match File::open(&path) {
            Ok(file) => file.try_lock_shared().is_ok(),
            Err(cause) => cause.kind() == ErrorKind::NotFound,
        };
        if is_dead && name.chars().all(|digit| digit.is_ascii_hexdigit()) {
            let _ = fs::remove_file(path);
        }
        is_dead
    }

    /// What cannot be listed or removed now is left for the next sweep.
    pub async fn sweep(&self, docker: &Docker, own_too: bool) {
        let filters =
            || Some(HashMap::from([("label".to_owned(), vec![format!("{HOME}={}", self.home)])]));
        let (containers, networks, volumes) = tokio::join!(
            docker.list_containers(Some(ListContainersOptions {
                all: true,
                filters: filters(),
                ..Default::default()
            })),
            docker.list_networks(Some(ListNetworksOptions { filters: filters() })),
            docker.list_volumes(Some(ListVolumesOptions { filters: filters() })),
        );
        let is_due = |labels: Option<&HashMap<String, String>>| {
            labels
                .and_then(|labels| labels.get(OWNER))
                .is_some_and(|name| if *name == self.name { own_too } else { self.is_dead(name) })
        };
        let volumes = volumes.ok().and_then(|listed| listed.volumes);
        let due = Resources {
            containers: containers
                .into_iter()
                .flatten()
                .filter(|one| is_due(one.labels.as_ref()))
                .filter_map(|one| one.id)
                .collect(),
            networks: networks
                .into_iter()
                .flatten()
                .filter(|one| is_due(one.labels.as_ref()))
                .filter_map(|one| one.id)
                .collect(),
            volumes: volumes
                .into_iter()
                .flatten()
                .filter(|one| is_due(Some(&one.labels)))
                .map(|one| one.name)
                .collect(),
        };
        due.remove(docker).await;
    }
}

impl Resources {
    pub async fn remove(&self, docker: &Docker) {
        let options =
            || Some(RemoveContainerOptions { force: true, v: true, ..Default::default() });
        join_all(self.containers.iter().map(|name| docker.remove_container(name, options()))).await;
        tokio::join!(
            join_all(self.networks.iter().map(|name| docker.remove_network(name))),
            join_all(
                self.volumes
                    .iter()
                    .map(|name| docker.remove_volume(name, None::<RemoveVolumeOptions>))
            ),
        );
    }
}
