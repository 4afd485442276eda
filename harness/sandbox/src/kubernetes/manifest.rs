//! An environment as a pod.
//!
//! The agent's service is the one container. The others are init containers, in the order of their
//! dependencies: one that another waits to finish is a plain one, and the rest run on as sidecars.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use factory_datasets::{Condition, Environment, Files, Service};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use super::{
    Settings,
    lease::{self, Holder},
    new_name, policy,
    registry::{Healthcheck, Published},
    volumes::Volumes,
};
use crate::{KEEP_ALIVE, gate};

pub(super) const MAIN: &str = "main";
pub(super) const GATE: &str = "gate";
/// Holds the pod back until the task's files have been copied into a volume.
pub(super) const COPIER: &str = "copier";
pub(super) const ARCHITECTURE: &str = "kubernetes.io/arch";
pub(super) const GPU: &str = "nvidia.com/gpu";
/// Ends a pod whose agent has broken the lease's probe.
const LONGEST_LIFE: Duration = Duration::from_secs(48 * 3600);
/// What is requested where a task does not say.
const USUAL_CPUS: f64 = 0.25;
const USUAL_MEMORY_BYTES: u64 = 256 << 20;

/// Who and where a container's commands are.
#[derive(Clone, Default)]
pub(super) struct Identity {
    pub container: String,
    pub workdir: String,
    pub user: String,
    /// The container itself runs as root, so its commands can be anyone's.
    pub is_root: bool,
    /// Its process 1 is our own, not an image's entrypoint.
    pub is_kept_alive: bool,
    pub has_memory_limit: bool,
}

impl Identity {
    pub fn root_of(container: &str) -> Self {
        Self { container: container.to_owned(), workdir: "/".to_owned(), ..Self::default() }
    }
}

pub(super) struct Blueprint<'a> {
    pub environment: &'a Environment,
    /// For each service, and last the gate's if there is one.
    pub images: &'a [Arc<Published>],
    pub settings: &'a Settings,
    pub architecture: &'a str,
    pub holder: &'a Holder,
    pub run: &'a str,
}

pub(super) struct Manifest {
    pub name: String,
    pub pod: Value,
    /// For each service.
    pub identities: Vec<Identity>,
    /// To unpack at `/` in the copier.
    pub copies: Vec<(String, Files)>,
    /// Services' names that a pod's spec cannot hold.
    pub odd_names: Vec<String>,
}

impl Manifest {
    /// Requests no CPU or memory, and keeps the limits. A trial's idle first pod has reserved those,
    /// and trials that each waited for a second reservation would deadlock a full cluster.
    pub fn clear_requests(&mut self) {
        for list in ["initContainers", "containers"] {
            let containers = self.pod["spec"].get_mut(list).and_then(Value::as_array_mut);
            for container in containers.into_iter().flatten() {
                container["resources"]["requests"] = json!({"cpu": "0", "memory": "0"});
            }
        }
    }

    pub fn take_pod(&mut self) -> Pod {
        serde_json::from_value(self.pod.take()).expect("it is written as a pod")
    }
}

impl Blueprint<'_> {
    pub fn manifest(&self) -> Manifest {
        let name = new_name();
        let Self { environment, settings, holder, .. } = self;
        let (mut volumes, mut identities) = (Volumes::default(), Vec::new());
        let (mut main, mut sidecars) = (Value::Null, Vec::new());
        for (at, service) in environment.services.iter().enumerate() {
            let (mut container, identity) = self.container(at, service);
            let mut mounts = volumes.mount(service, &self.images[at].reference);
            if at == environment.main {
                mounts.push(json!({"name": "lease", "mountPath": lease::FOLDER, "readOnly": true}));
            }
            container["volumeMounts"] = mounts.into();
            identities.push(identity);
            if at == environment.main { main = container } else { sidecars.push(container) }
        }
        let (mut listed, helpers, copies) =
            volumes.finish(&self.images[environment.main].reference);
        listed.push(json!({"name": "lease", "configMap": {"name": holder.name}}));
        // A pod is charged for its largest init container, so these add nothing.
        let helpers = helpers.into_iter().map(|mut helper| {
            helper["resources"] = main["resources"].clone();
            helper
        });
        let inits: Vec<Value> = helpers.chain(self.gate()).chain(sidecars).collect();

        let (names, odd_names): (Vec<_>, Vec<_>) =
            self.names().into_iter().partition(|name| is_host_name(name));
        let extra_hosts = environment.services.iter().flat_map(|service| &service.extra_hosts);
        let aliases: Vec<Value> = extra_hosts
            .filter_map(|line| line.split_once([':', '=']))
            .map(|(name, address)| json!({"ip": address, "hostnames": [name.to_lowercase()]}))
            .chain((!names.is_empty()).then(|| json!({"ip": "127.0.0.1", "hostnames": names})))
            .collect();
        let mut selector = settings.node_selector.clone();
        selector.insert(ARCHITECTURE.to_owned(), self.architecture.to_owned());
        let tolerations: Vec<Value> = settings
            .tolerations
            .iter()
            .map(|key| json!({"key": key, "operator": "Exists"}))
            .collect();
        let dns = Some(&environment.main().dns).filter(|servers| !servers.is_empty());
        let pod = json!({
            "metadata": {
                "name": name,
                "labels": {"app.kubernetes.io/managed-by": "factory", policy::LABEL: policy::of(environment)},
                "annotations": {
                    "factory/run": self.run,
                    "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                    "karpenter.sh/do-not-disrupt": "true",
                },
                "ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", "name": holder.name, "uid": holder.uid}],
            },
            "spec": {
                "restartPolicy": "Never",
                "automountServiceAccountToken": false,
                "enableServiceLinks": false,
                "terminationGracePeriodSeconds": 1,
                "activeDeadlineSeconds": LONGEST_LIFE.as_secs(),
                "securityContext": {"seccompProfile": {"type": "RuntimeDefault"}},
                "hostname": environment.main().hostname.as_ref().map(|name| name.to_lowercase()),
                "hostAliases": aliases,
                "dnsPolicy": dns.map(|_| "None"),
                "dnsConfig": dns.map(|servers| json!({"nameservers": servers})),
                "nodeSelector": selector,
                "tolerations": tolerations,
                "runtimeClassName": settings.runtime_class,
                "initContainers": inits,
                "containers": [main],
                "volumes": listed,
            },
        });
        Manifest { name, pod, identities, copies, odd_names }
    }

    fn container(&self, at: usize, service: &Service) -> (Value, Identity) {
        let (environment, config) = (self.environment, &self.images[at].config);
        let is_main = at == environment.main;
        let or_image =
            |own: &Option<String>, images: &String| own.clone().unwrap_or(images.clone());
        let (user, workdir) = (
            or_image(&service.user, &config.user),
            or_image(&service.workdir, &config.working_dir),
        );
        let workdir = if workdir.is_empty() { "/".to_owned() } else { workdir };

        let entrypoint = service.entrypoint.iter().chain(&config.entrypoint).next();
        let arguments = match &service.command {
            None if is_main => Some(KEEP_ALIVE.map(str::to_owned).to_vec()),
            None if service.entrypoint.is_none() => config.cmd.clone(),
            given => given.clone(),
        };
        let entrypoint = entrypoint.into_iter().flatten().filter(|word| !word.is_empty()).cloned();
        let mut command: Vec<String> = entrypoint.chain(arguments.into_iter().flatten()).collect();

        let is_kept_alive = command == KEEP_ALIVE;

        // A sidecar may have no shell, so it steps down by one only if its user has a name.
        let ids: Option<Vec<u32>> = service
            .user
            .iter()
            .flat_map(|user| user.split(':'))
            .map(|id| id.parse().ok())
            .collect();
        let ids = ids.filter(|_| !is_main);
        if ids.is_none() {
            command = as_user(&workdir, &user, command);
        }
        let raw_sockets = environment.is_filtered().then(|| "NET_RAW".to_owned());
        let waits_for = |wanted: Condition| {
            let mut needs = environment.services.iter().flat_map(|other| &other.depends_on);
            needs.any(|(name, condition)| *name == service.name && *condition == wanted)
        };
        let runs_on = !is_main && !waits_for(Condition::Completed);
        let is_awaited =
            (is_main || runs_on) && (environment.waits_for_health || waits_for(Condition::Healthy));
        let name = if is_main { MAIN.to_owned() } else { format!("service-{at}") };
        let container = json!({
            "name": name,
            "image": self.images[at].reference,
            "command": command.iter().map(|word| literal(word)).collect::<Vec<_>>(),
            // Commands start here, so it must be a folder that the agent cannot remove.
            "workingDir": if ids.is_none() { "/" } else { &workdir },
            "env": service.env.iter().map(|(name, value)| json!({"name": name, "value": literal(value)})).collect::<Vec<_>>(),
            "tty": service.tty,
            "stdin": service.stdin_open,
            "resources": resources(service),
            "restartPolicy": runs_on.then_some("Always"),
            "startupProbe": is_awaited.then(|| startup_probe(service, config.healthcheck.clone())),
            "livenessProbe": is_main.then(lease::probe),
            "securityContext": {
                "runAsUser": ids.as_ref().map_or(Some(&0), |ids| ids.first()),
                "runAsGroup": ids.as_ref().map_or(Some(&0), |ids| ids.get(1)),
                "privileged": service.privileged,
                "allowPrivilegeEscalation": (!service.security_opt.is_empty()).then_some(false),
                "capabilities": {
                    "add": capabilities(&service.cap_add),
                    "drop": capabilities(service.cap_drop.iter().chain(&raw_sockets)),
                },
            },
        });
        let is_root = ids.is_none() || matches!(user.as_str(), "" | "0" | "root");
        let has_memory_limit = service.memory_bytes.is_some();
        (
            container,
            Identity { container: name, workdir, user, is_root, is_kept_alive, has_memory_limit },
        )
    }

    /// It sets the first filter before any service starts.
    fn gate(&self) -> Option<Value> {
        let image = self.images.last().filter(|_| self.environment.is_filtered())?;
        let small = json!({"cpu": "100m", "memory": "64Mi"});
        let set = gate::command("", &self.environment.network);
        Some(json!({
            "name": GATE,
            "image": image.reference,
            "command": KEEP_ALIVE,
            "restartPolicy": "Always",
            "lifecycle": {"postStart": {"exec": {"command": ["/bin/sh", "-c", set]}}},
            "resources": {"requests": small, "limits": small},
            "securityContext": {"capabilities": {"add": gate::SERVICE.cap_add}},
        }))
    }

    /// By which the services know each other. In a pod they are all on loopback.
    fn names(&self) -> BTreeSet<String> {
        let services =
            self.environment.services.iter().filter(|_| self.environment.services.len() > 1);
        services
            .flat_map(|service| service.networks.values().flatten())
            .map(|name| name.to_lowercase())
            .collect()
    }
}

pub(super) fn as_user(folder: &str, user: &str, command: Vec<String>) -> Vec<String> {
    let code: Vec<&str> =
        include_str!("become.sh").lines().filter(|line| !line.starts_with('#')).collect();
    ["/bin/sh", "-c", &code.join("\n"), "sh", folder, user]
        .map(str::to_owned)
        .into_iter()
        .chain(command)
        .collect()
}

/// Its cores and bytes.
pub(super) fn requests(service: &Service) -> (f64, u64) {
    (service.cpus.unwrap_or(USUAL_CPUS), service.memory_bytes.unwrap_or(USUAL_MEMORY_BYTES))
}

fn resources(service: &Service) -> Value {
    let (cpus, bytes) = requests(service);
    let requests =
        json!({"cpu": format!("{}m", (cpus * 1000.0).ceil()), "memory": bytes.to_string()});
    let limits = [
        service.cpus.map(|_| ("cpu", requests["cpu"].clone())),
        service.memory_bytes.map(|_| ("memory", requests["memory"].clone())),
        (service.gpus > 0).then(|| (GPU, service.gpus.to_string().into())),
    ];
    json!({"requests": requests, "limits": limits.into_iter().flatten().collect::<Value>()})
}

/// Asks each second, for as long in all as Docker would.
fn startup_probe(service: &Service, images: Option<Healthcheck>) -> Option<Value> {
    let (own, images) = (service.probe.clone().unwrap_or_default(), images.unwrap_or_default());
    let test = if own.test.is_empty() { &images.test } else { &own.test };
    let command = match test.split_first()? {
        (kind, words) if kind == "CMD" => words.to_vec(),
        (kind, words) if kind == "CMD-SHELL" => {
            vec!["/bin/sh".to_owned(), "-c".to_owned(), words.join(" ")]
        }
        _ => return None,
    };
    let seconds = |own: Option<Duration>, nanos: u64, usual: f64| {
        own.or((nanos > 0).then(|| Duration::from_nanos(nanos)))
            .map_or(usual, |time| time.as_secs_f64())
    };
    let retries = own.retries.or((images.retries > 0).then_some(images.retries)).unwrap_or(3);
    let patience = seconds(own.start_period, images.start_period, 0.0)
        + seconds(own.interval, images.interval, 30.0) * f64::from(retries);
    Some(json!({
        "exec": {"command": command},
        "periodSeconds": 1,
        "timeoutSeconds": seconds(own.timeout, images.timeout, 30.0).ceil() as u32,
        "failureThreshold": patience.ceil() as u32 + 1,
    }))
}

fn capabilities<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    names
        .into_iter()
        .map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned())
        .collect()
}

/// Kubernetes would expand `$(NAME)`.
pub(super) fn literal(text: &str) -> String {
    text.replace('$', "$$")
}

fn is_host_name(name: &str) -> bool {
    name.split('.').all(|part| {
        !part.is_empty()
            && part.trim_matches('-') == part
            && part.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-')
    })
}
