//! `[kubernetes]` in `factory.toml`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(rename = "KubernetesSettings")]
pub struct Settings {
    /// The repository that images are pushed to, such as ghcr.io/acme/factory-tasks.
    pub image_registry: Option<String>,
    /// Instead of the kubeconfig's current one.
    pub context: Option<String>,
    /// Instead of the context's.
    pub namespace: Option<String>,
    /// Labels that a pod's node must have.
    pub node_selector: BTreeMap<String, String>,
    /// The keys of the taints that pods tolerate.
    pub tolerations: Vec<String>,
    /// Such as gvisor or kata.
    pub runtime_class: Option<String>,
    /// Nodes come on demand, so those that exist do not say what can fit.
    pub autoscaling: bool,
    /// Run offline tasks even where the cluster enforces no NetworkPolicy.
    pub accept_open_network: bool,
}
