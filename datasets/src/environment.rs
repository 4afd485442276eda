//! The containers that a task runs in.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::Result;
use factory_records::digest_of_parts;

use crate::{Files, dockerignore};

#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// Each after those that it depends on.
    pub services: Vec<Service>,
    /// The position of the agent's.
    pub main: usize,
    /// Networks that Compose marks as having no way out.
    pub internal_networks: Vec<String>,
    pub network: Network,
    /// Some phase has another network, so it must be switchable.
    pub network_changes: bool,
    /// Every container that has a health check must pass it before the trial begins.
    pub waits_for_health: bool,
    pub build_timeout: Duration,
    /// Copied into the working directory, for a task that has no Dockerfile to do so.
    pub files: Files,
}

impl Environment {
    pub fn main(&self) -> &Service {
        &self.services[self.main]
    }

    /// It has no way out in any phase, so it needs no filter.
    pub fn is_offline(&self) -> bool {
        self.network == Network::None && !self.is_filtered()
    }

    /// Its traffic must go through a filter.
    pub fn is_filtered(&self) -> bool {
        self.network_changes || matches!(self.network, Network::Allowlist(_))
    }
}

#[derive(Clone, Debug, Default, Eq, PartialEq)]
pub enum Network {
    #[default]
    Public,
    None,
    /// Names, `*.suffix`, addresses and CIDR ranges.
    Allowlist(Vec<String>),
}

#[derive(Clone, Debug, Default)]
pub struct Service {
    pub name: String,
    pub image: Image,
    pub platform: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub command: Option<Vec<String>>,
    pub env: Vec<(String, String)>,
    pub workdir: Option<String>,
    pub user: Option<String>,
    pub hostname: Option<String>,
    pub tty: bool,
    pub stdin_open: bool,
    pub init: bool,
    pub restart: Option<String>,
    pub depends_on: Vec<(String, Condition)>,
    pub probe: Option<Probe>,
    pub mounts: Vec<(String, Mount)>,

    pub cpus: Option<f64>,
    pub memory_bytes: Option<u64>,
    pub shm_bytes: Option<u64>,
    pub gpus: u32,

    /// Compose's `network_mode`: `none`, `host` or `service:NAME`.
    pub network_mode: Option<String>,
    /// By network, its other names there.
    pub networks: BTreeMap<String, Vec<String>>,
    pub extra_hosts: Vec<String>,
    pub dns: Vec<String>,

    pub privileged: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    pub security_opt: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, serde::Deserialize, Eq, PartialEq)]
pub enum Condition {
    #[default]
    #[serde(rename = "service_started")]
    Started,
    #[serde(rename = "service_healthy")]
    Healthy,
    #[serde(rename = "service_completed_successfully")]
    Completed,
}

/// A health check that the engine runs.
#[derive(Clone, Debug, Default)]
pub struct Probe {
    pub test: Vec<String>,
    pub interval: Option<Duration>,
    pub timeout: Option<Duration>,
    pub start_period: Option<Duration>,
    pub retries: Option<u32>,
}

#[derive(Clone, Debug)]
pub enum Mount {
    /// One trial's own, shared by the services that name it.
    Volume {
        name: Option<String>,
        read_only: bool,
    },
    /// What outlives the run: one of Docker's volumes, or on a cluster an image to copy from.
    Lasting {
        name: String,
        read_only: bool,
    },
    Tmpfs {
        options: String,
    },
    /// The task's own files, to unpack at `/`. A copy, so that no trial can change the task.
    Copy(Files),
    Host {
        path: PathBuf,
        read_only: bool,
    },
}

#[derive(Clone, Debug)]
pub enum Image {
    Named(String),
    Built(Build),
}

impl Default for Image {
    fn default() -> Self {
        Self::Named(String::new())
    }
}

#[derive(Clone, Debug)]
pub struct Build {
    pub context: Files,
    /// Worked out once, since every trial names its image by it.
    pub(crate) context_digest: String,
    pub dockerfile: String,
    pub arguments: Vec<(String, String)>,
    pub target: Option<String>,
}

impl Build {
    /// Leaves out what `.dockerignore` names.
    pub fn new(context: Files, dockerfile: &str) -> Result<Self> {
        let context = dockerignore::apply(context, dockerfile)?;
        Ok(Self {
            context_digest: context.digest(),
            context,
            dockerfile: dockerfile.to_owned(),
            arguments: Vec::new(),
            target: None,
        })
    }

    pub fn digest(&self) -> String {
        digest_of_parts([
            self.context_digest.clone(),
            format!("{:?}", (&self.dockerfile, &self.arguments, &self.target)),
        ])
    }

    /// The Dockerfile's instructions, one a line, without comments.
    pub fn instructions(&self) -> Vec<String> {
        let text = self.context.text(&self.dockerfile).unwrap_or_default();
        let code: Vec<&str> = text
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .collect();
        code.join("\n").replace("\\\n", " ").lines().map(str::to_owned).collect()
    }

    /// The images that it builds on, and its own stages' names.
    pub fn bases(&self) -> Vec<String> {
        let base = |line: &String| {
            let mut words = line.split_whitespace().filter(|word| !word.starts_with("--"));
            words
                .next()
                .filter(|word| word.eq_ignore_ascii_case("FROM"))
                .and(words.next())
                .map(str::to_owned)
        };
        self.instructions().iter().filter_map(base).collect()
    }
}
