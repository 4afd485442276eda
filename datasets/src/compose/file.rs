//! The part of the Compose format that can be honoured. Any other key is refused by name.

use std::{collections::BTreeMap, fmt::Display, str::FromStr, time::Duration};

use serde::{
    Deserialize, Deserializer,
    de::{Error, IgnoredAny},
};

use crate::{
    Condition,
    values::{Bytes, Cpus, Scalar},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct File {
    pub services: BTreeMap<String, Option<ServiceConfig>>,
    pub networks: BTreeMap<String, Option<NetworkConfig>>,
    pub volumes: BTreeMap<String, Option<VolumeConfig>>,
}

/// Keys that change nothing in a trial: no port is published, and nothing is stopped gently.
pub(super) const WITHOUT_EFFECT: [&str; 9] = [
    "version",
    "name",
    "ports",
    "expose",
    "labels",
    "logging",
    "pull_policy",
    "stop_grace_period",
    "stop_signal",
];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ServiceConfig {
    pub image: Option<String>,
    pub build: Option<Either<String, BuildConfig>>,
    pub platform: Option<String>,
    pub container_name: Option<String>,
    pub entrypoint: Option<Words>,
    pub command: Option<Words>,
    pub environment: Pairs,
    pub env_file: Strings,
    pub working_dir: Option<String>,
    pub user: Option<Scalar>,
    pub hostname: Option<String>,
    #[serde(deserialize_with = "parsed")]
    pub tty: bool,
    #[serde(deserialize_with = "parsed")]
    pub stdin_open: bool,
    #[serde(deserialize_with = "parsed")]
    pub init: bool,
    pub restart: Option<Scalar>,
    pub depends_on: Option<ListOrTable<Dependency>>,
    pub healthcheck: Option<HealthcheckConfig>,
    pub volumes: Vec<Either<String, MountConfig>>,
    pub tmpfs: Strings,
    pub cpus: Option<Cpus>,
    pub mem_limit: Option<Bytes>,
    pub shm_size: Option<Bytes>,
    pub deploy: Deploy,
    pub network_mode: Option<String>,
    pub networks: Option<ListOrTable<Option<Attachment>>>,
    pub links: Vec<String>,
    pub extra_hosts: Option<ListOrTable<String>>,
    pub dns: Strings,
    #[serde(deserialize_with = "parsed")]
    pub privileged: bool,
    pub cap_add: Vec<String>,
    pub cap_drop: Vec<String>,
    pub security_opt: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct BuildConfig {
    pub context: String,
    pub dockerfile: Option<String>,
    pub args: Pairs,
    pub target: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Dependency {
    pub condition: Condition,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct HealthcheckConfig {
    pub test: Option<Either<String, Vec<String>>>,
    pub interval: Option<Span>,
    pub timeout: Option<Span>,
    pub start_period: Option<Span>,
    #[serde(rename = "start_interval")]
    _start_interval: Option<Span>,
    #[serde(deserialize_with = "parsed")]
    pub retries: u32,
    #[serde(deserialize_with = "parsed")]
    pub disable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct MountConfig {
    #[serde(rename = "type")]
    pub kind: String,
    pub source: Option<String>,
    pub target: String,
    #[serde(deserialize_with = "parsed")]
    pub read_only: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Deploy {
    pub resources: Resources,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Resources {
    pub limits: Amounts,
    #[serde(rename = "reservations")]
    _reservations: Amounts,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Amounts {
    pub cpus: Option<Cpus>,
    pub memory: Option<Bytes>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Attachment {
    pub aliases: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct NetworkConfig {
    #[serde(deserialize_with = "parsed")]
    pub internal: bool,
    pub driver: Option<String>,
    #[serde(rename = "name")]
    _name: Option<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct VolumeConfig {
    pub driver: Option<String>,
    #[serde(rename = "name")]
    _name: Option<IgnoredAny>,
}

type ListOrTable<T> = Either<Vec<String>, BTreeMap<String, T>>;

/// A short form or a long one. Unlike an untagged enum, it keeps the long form's own error.
pub(super) enum Either<Short, Long> {
    Short(Short),
    Long(Long),
}

impl<'de, Short: Deserialize<'de>, Long: Deserialize<'de>> Deserialize<'de>
    for Either<Short, Long>
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        Short::deserialize(value.clone())
            .map(Self::Short)
            .or_else(|_| Long::deserialize(value).map(Self::Long))
            .map_err(D::Error::custom)
    }
}

#[derive(Default, Deserialize)]
#[serde(from = "Either<String, Vec<String>>")]
pub(super) struct Strings(pub Vec<String>);

impl From<Either<String, Vec<String>>> for Strings {
    fn from(written: Either<String, Vec<String>>) -> Self {
        match written {
            Either::Short(one) => Self(vec![one]),
            Either::Long(all) => Self(all),
        }
    }
}

/// A command, as a list or as a line to split as a shell would.
#[derive(Deserialize)]
#[serde(try_from = "Either<String, Vec<Scalar>>")]
pub(super) struct Words(pub Vec<String>);

impl TryFrom<Either<String, Vec<Scalar>>> for Words {
    type Error = &'static str;

    fn try_from(written: Either<String, Vec<Scalar>>) -> Result<Self, Self::Error> {
        match written {
            Either::Short(line) => shlex::split(&line).map(Self).ok_or("a quote is not closed"),
            Either::Long(words) => Ok(Self(words.iter().map(Scalar::to_string).collect())),
        }
    }
}

/// A name without a value stands for the host's variable.
#[derive(Default, Deserialize)]
#[serde(from = "ListOrTable<Option<Scalar>>")]
pub(super) struct Pairs(pub Vec<(String, Option<String>)>);

impl From<ListOrTable<Option<Scalar>>> for Pairs {
    fn from(written: ListOrTable<Option<Scalar>>) -> Self {
        let split = |line: String| {
            line.split_once('=').map_or((line.clone(), None), |(name, value)| {
                (name.to_owned(), Some(value.to_owned()))
            })
        };
        Self(match written {
            Either::Short(lines) => lines.into_iter().map(split).collect(),
            Either::Long(table) => table
                .into_iter()
                .map(|(name, value)| (name, value.map(|value| value.to_string())))
                .collect(),
        })
    }
}

/// Such as `1m30s`.
#[derive(Clone, Copy)]
pub(super) struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        jiff::SignedDuration::deserialize(deserializer)?
            .try_into()
            .map(Self)
            .map_err(D::Error::custom)
    }
}

/// A number or flag may be quoted, and always is where a variable fills it in.
fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    deserializer: D,
) -> Result<T, D::Error> {
    Scalar::deserialize(deserializer)?
        .to_string()
        .trim()
        .to_lowercase()
        .parse()
        .map_err(D::Error::custom)
}
