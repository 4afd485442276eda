//! What would stop a run on this cluster, found before it starts.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use factory_datasets::{Environment, Image, Mount, Service, Task};
use futures::{StreamExt, future::try_join_all, stream};
use k8s_openapi::api::{authorization::v1::SelfSubjectAccessReview, core::v1::Node};
use kube::{Api, Client, api::PostParams};
use serde_json::json;

use super::{
    Cluster, Settings, describe,
    lease::Holder,
    manifest::{ARCHITECTURE, GPU, requests},
    policy, quantity,
    queue::Refusal,
    registry::Published,
};

/// As in `deploy/kubernetes/rbac.yaml`.
const RIGHTS: [(&str, &str, &[&str]); 5] = [
    ("", "pods", &["create", "get", "watch", "delete"]),
    ("", "pods/exec", &["get", "create"]),
    ("", "pods/log", &["get"]),
    ("", "configmaps", &["create", "patch", "list", "delete"]),
    ("networking.k8s.io", "networkpolicies", &["create", "patch"]),
];
const CHECKS_AT_ONCE: usize = 16;

/// Those that this user lacks.
pub(super) async fn missing_rights(
    client: &Client,
    settings: &Settings,
) -> kube::Result<Vec<String>> {
    let (reviews, here) =
        (Api::<SelfSubjectAccessReview>::all(client.clone()), client.default_namespace());
    let wanted = RIGHTS.iter().flat_map(|(group, what, verbs)| {
        verbs.iter().map(move |verb| (*group, *what, *verb, here))
    });
    let wanted = wanted.chain((!settings.autoscaling).then_some(("", "nodes", "list", "")));
    let asked = wanted.map(async |(group, what, verb, namespace)| {
        let (resource, part) = what.split_once('/').unwrap_or((what, ""));
        let right = json!({"group": group, "resource": resource, "subresource": part, "verb": verb, "namespace": namespace});
        let review = serde_json::from_value(json!({"metadata": {}, "spec": {"resourceAttributes": right}}));
        let answer = reviews.create(&PostParams::default(), &review.map_err(kube::Error::SerdeError)?).await?;
        Ok::<_, kube::Error>((!answer.status.is_some_and(|status| status.allowed)).then(|| format!("{verb} {what}")))
    });
    Ok(try_join_all(asked.collect::<Vec<_>>()).await?.into_iter().flatten().collect())
}

/// What a node that our pods may use has for them when it is empty.
pub(super) struct Room {
    pub architecture: String,
    pub cpus: f64,
    pub memory_bytes: f64,
    gpus: f64,
    is_for_gpus: bool,
}

pub(super) async fn rooms(client: &Client, settings: &Settings) -> Result<Vec<Room>> {
    let nodes = Api::<Node>::all(client.clone()).list(&Default::default()).await;
    let nodes =
        nodes.map_err(|cause| anyhow!("cannot list the cluster's nodes: {}", describe(cause)))?;
    let room = |node: Node| {
        let labels = node.metadata.labels.unwrap_or_default();
        // Kubernetes' own taints pass.
        let taints = node.spec?.taints.unwrap_or_default().into_iter().filter(|taint| {
            taint.effect != "PreferNoSchedule"
                && !taint.key.starts_with("node.kubernetes.io/")
                && !settings.tolerations.contains(&taint.key)
        });
        let (for_gpus, others): (Vec<_>, Vec<_>) = taints.partition(|taint| taint.key == GPU);
        let is_chosen =
            settings.node_selector.iter().all(|(key, value)| labels.get(key) == Some(value));
        let free = node.status?.allocatable?;
        let amount = |name: &str| {
            free.get(name).and_then(|amount| quantity::parse(&amount.0)).unwrap_or(0.0)
        };
        (is_chosen && others.is_empty()).then_some(Room {
            architecture: labels.get(ARCHITECTURE)?.clone(),
            cpus: amount("cpu"),
            memory_bytes: amount("memory"),
            gpus: amount(GPU),
            is_for_gpus: !for_gpus.is_empty(),
        })
    };
    let rooms: Vec<Room> = nodes.into_iter().filter_map(room).collect();
    ensure!(
        !rooms.is_empty(),
        "no node takes our pods\nhint: under [kubernetes] in factory.toml, check `node_selector` and `tolerations`, or set `autoscaling = true`"
    );
    Ok(rooms)
}

impl Cluster {
    pub(super) async fn preflight(&self, tasks: &[&Task]) -> Result<Vec<String>> {
        let holder = self.holder().await?;
        let checks = tasks.iter().map(async |task| {
            for environment in task.environments() {
                if let Some(cause) = self.obstacle(&holder, environment).await {
                    return Some(format!("{}: {cause}", task.folder.display()));
                }
            }
            None
        });
        let errors: Vec<_> =
            stream::iter(checks.collect::<Vec<_>>()).buffered(CHECKS_AT_ONCE).collect().await;
        let errors: Vec<String> = errors.into_iter().flatten().collect();
        ensure!(
            errors.is_empty(),
            "{}\nhint: leave such tasks out with -x, or run them on Docker",
            errors.join("\n")
        );

        let environments = || tasks.iter().flat_map(|task| task.environments());
        let is_built = |service: &Service| matches!(service.image, Image::Built(_));
        ensure!(
            self.settings.image_registry.is_some()
                || !environments()
                    .any(|one| one.is_filtered() || one.services.iter().any(is_built)),
            "these tasks' images must be built, and there is nowhere to push them\nhint: add --image-registry REPOSITORY, such as ghcr.io/acme/factory-tasks"
        );
        let offline = tasks
            .iter()
            .filter(|task| task.environments().any(|one| policy::of(one) == policy::NONE))
            .count();
        let remedy = "hint: use a network plugin that does, such as Calico or Cilium, or add --accept-open-network";
        if offline > 0 && !self.settings.accept_open_network {
            let is_enforced =
                policy::is_enforced(self).await.map_err(|cause| anyhow!("{cause}\n{remedy}"));
            ensure!(
                is_enforced.context("cannot tell whether the cluster enforces a NetworkPolicy")?,
                "the cluster enforces no NetworkPolicy, and {offline} of these tasks must have no network\n{remedy}"
            );
        }
        let warning = format!(
            "{offline} of these tasks must have no network, and may have one (--accept-open-network)"
        );
        Ok((offline > 0 && self.settings.accept_open_network)
            .then_some(warning)
            .into_iter()
            .collect())
    }

    async fn obstacle(&self, holder: &Holder, environment: &Environment) -> Option<String> {
        if let Some(cause) = unlike_a_pod(environment) {
            return Some(cause.to_owned());
        }
        let services = &environment.services;
        let (cpus, bytes) = services
            .iter()
            .map(requests)
            .fold((0.0, 0.0), |all, one| (all.0 + one.0, all.1 + one.1 as f64));
        let gpus = f64::from(services.iter().map(|service| service.gpus).sum::<u32>());
        let architecture = self.architecture(environment);
        let fits = |room: &Room| {
            room.architecture == architecture
                && room.cpus >= cpus
                && room.memory_bytes >= bytes
                && room.gpus >= gpus
                && (gpus > 0.0 || !room.is_for_gpus)
        };
        if !self.settings.autoscaling && !self.rooms.iter().any(fits) {
            return Some(format!(
                "its pod can never fit: no {architecture} node has {cpus} cores, {:.1} GiB and {gpus} GPUs (if larger nodes come on demand, set `autoscaling = true` under [kubernetes])",
                bytes / f64::from(1 << 30)
            ));
        }
        // Admission tells what the namespace's quota, limits and security level will not have.
        let stand_in =
            Arc::new(Published { reference: "not-yet-built".to_owned(), ..Published::default() });
        let images = vec![stand_in; services.len() + 1];
        let pod = Box::new(self.manifest(holder, environment, &images, "check").take_pod());
        match self
            .pods
            .create(&PostParams { dry_run: true, ..PostParams::default() }, &pod)
            .await
            .err()?
            .into()
        {
            Refusal::ForGood(why) => Some(format!("the cluster will never take its pod: {why}")),
            Refusal::ForNow(_) => None,
        }
    }
}

/// What Compose can do and one pod cannot.
fn unlike_a_pod(environment: &Environment) -> Option<&'static str> {
    let (services, main) = (&environment.services, environment.main());
    let any = |holds: &dyn Fn(&Service) -> bool| services.iter().any(holds);
    let is_apart = |service: &Service| match service.network_mode.as_deref() {
        Some("none") => services.len() > 1,
        Some(mode) if mode.starts_with("service:") => false,
        _ => !service.networks.keys().eq(main.networks.keys()),
    };
    let causes = [
        (
            any(&|one| one.mounts.iter().any(|(_, mount)| matches!(mount, Mount::Host { .. }))),
            "it mounts a path of this machine, which a pod cannot reach",
        ),
        (any(&|one| one.network_mode.as_deref() == Some("host")), "it uses the host's network"),
        (any(&is_apart), "its services are on different networks, and a pod has only one"),
        (
            any(&|one| one.depends_on.iter().any(|(name, _)| *name == main.name)),
            "a service waits for the agent's, which in a pod starts last",
        ),
        (
            any(&|one| {
                one.security_opt.iter().any(|option| {
                    !matches!(
                        option.as_str(),
                        "no-new-privileges" | "no-new-privileges:true" | "no-new-privileges=true"
                    )
                })
            }),
            "it has a `security_opt` that a pod cannot",
        ),
    ];
    causes.into_iter().find_map(|(applies, cause)| applies.then_some(cause))
}
