//! A service in the engine's terms.

use std::{collections::HashMap, time::Duration};

use bollard::models::{
    ContainerCreateBody, DeviceRequest, HealthConfig, HostConfig, RestartPolicy,
};
use factory_datasets::{Mount, Service};

use super::{Engine, images::tag};
use crate::KEEP_ALIVE;

/// Enough for a large parallel build; a fork bomb stops here.
const MAX_PROCESSES: i64 = 4096;

pub(super) struct Placement<'a> {
    /// It is there to be reached into, and has no program of its own to run.
    pub waits: bool,
    pub network_mode: Option<String>,
    /// Makes a volume's name this trial's own.
    pub prefix: &'a str,
    pub labels: HashMap<String, String>,
}

pub(super) fn container(
    engine: &Engine,
    service: &Service,
    placement: Placement,
) -> ContainerCreateBody {
    let (mut binds, mut anonymous, mut tmpfs) = (Vec::new(), Vec::new(), HashMap::new());
    for (target, mount) in &service.mounts {
        let mut bind = |source: String, read_only: bool| {
            binds.push(format!("{source}:{target}{}", if read_only { ":ro" } else { "" }))
        };
        match mount {
            Mount::Volume { name: Some(name), read_only } => {
                bind(scoped(placement.prefix, name), *read_only)
            }
            Mount::Volume { name: None, .. } => anonymous.push(target.clone()),
            Mount::Lasting { name, read_only } => bind(name.clone(), *read_only),
            Mount::Host { path, read_only } => bind(path.display().to_string(), *read_only),
            Mount::Tmpfs { options } => drop(tmpfs.insert(target.clone(), options.clone())),
            Mount::Copy(_) => {}
        }
    }
    let nanos = |time: Option<Duration>| time.map(|time| time.as_nanos() as i64);
    let gpus = DeviceRequest {
        count: Some(service.gpus.into()),
        capabilities: Some(vec![vec!["gpu".to_owned()]]),
        ..Default::default()
    };
    let restart =
        service.restart.as_deref().map(|policy| policy.split_once(':').unwrap_or((policy, "")));
    ContainerCreateBody {
        image: Some(tag(service)),
        entrypoint: service.entrypoint.clone(),
        cmd: service
            .command
            .clone()
            .or_else(|| placement.waits.then(|| KEEP_ALIVE.map(str::to_owned).to_vec())),
        env: Some(assignments(&service.env)),
        working_dir: service.workdir.clone(),
        user: service.user.clone(),
        hostname: service.hostname.clone(),
        tty: Some(service.tty),
        open_stdin: Some(service.stdin_open),
        volumes: Some(anonymous),
        labels: Some(placement.labels),
        healthcheck: service.probe.as_ref().map(|probe| HealthConfig {
            test: Some(probe.test.clone()),
            interval: nanos(probe.interval),
            timeout: nanos(probe.timeout),
            start_period: nanos(probe.start_period),
            retries: probe.retries.map(Into::into),
            ..Default::default()
        }),
        host_config: Some(HostConfig {
            network_mode: placement.network_mode,
            extra_hosts: Some(service.extra_hosts.clone()),
            dns: Some(service.dns.clone()),
            binds: Some(binds),
            tmpfs: Some(tmpfs),
            // The engine refuses more cores than it has.
            nano_cpus: service.cpus.map(|cpus| (cpus.min(engine.cpus as f64) * 1e9) as i64),
            memory: service.memory_bytes.map(|bytes| bytes as i64),
            shm_size: service.shm_bytes.map(|bytes| bytes as i64),
            pids_limit: Some(MAX_PROCESSES),
            device_requests: (service.gpus > 0).then(|| vec![gpus]),
            init: Some(service.init),
            restart_policy: restart.map(|(name, tries)| RestartPolicy {
                name: name.parse().ok(),
                maximum_retry_count: tries.parse().ok(),
            }),
            privileged: Some(service.privileged),
            cap_add: Some(service.cap_add.clone()),
            cap_drop: Some(service.cap_drop.clone()),
            security_opt: Some(service.security_opt.clone()),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Whatever the task calls a thing, the name is valid and can be nobody else's.
pub(super) fn scoped(prefix: &str, name: &str) -> String {
    format!(
        "{prefix}-{}",
        name.replace(|letter: char| !letter.is_ascii_alphanumeric() && !"-_".contains(letter), ".")
    )
}

pub(super) fn assignments(env: &[(String, String)]) -> Vec<String> {
    env.iter().map(|(name, value)| format!("{name}={value}")).collect()
}
