//! The NetworkPolicies that pods choose by a label, and whether the cluster enforces them.

use std::time::Duration;

use anyhow::{Result, ensure};
use factory_datasets::{Environment, Image, Network, Service};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::Api;
use serde_json::json;

use super::{Cluster, apply, pod::TrialPod};
use crate::{Backend, Exit, Need, Shells, Stack, Workplace, kit::BASE};

pub(super) const LABEL: &str = "factory/network";
pub(super) const NONE: &str = "none";
const PUBLIC: &str = "public";
const PROBE: &str = "probe";
/// Where clouds hand out the node's credentials.
const METADATA: [(&str, &str); 2] =
    [("0.0.0.0/0", "169.254.0.0/16"), ("::/0", "fd00:ec2::254/128")];
const LISTEN: &str = "exec perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 8080, Listen => 9); $s->accept->close while 1'";
const PROBE_TIME: Duration = Duration::from_secs(600);

/// An allowlist names hosts, which a policy cannot, so the gate narrows the public one.
pub(super) fn of(environment: &Environment) -> &'static str {
    let main = environment.main();
    let is_inside = !main.networks.is_empty()
        && main.networks.keys().all(|name| environment.internal_networks.contains(name));
    if environment.is_offline() || is_inside || main.network_mode.as_deref() == Some("none") {
        NONE
    } else {
        PUBLIC
    }
}

/// They are the same for every run, and so are never removed.
pub(super) async fn install(api: &Api<NetworkPolicy>) -> kube::Result<()> {
    let outside =
        METADATA.map(|(all, except)| json!({"ipBlock": {"cidr": all, "except": [except]}}));
    let names = ["UDP", "TCP"].map(|protocol| json!({"port": 53, "protocol": protocol}));
    let policies = [
        (NONE, json!([]), json!([])),
        (PUBLIC, json!([]), json!([{"to": outside}, {"ports": names}])),
        (PROBE, json!([{}]), json!([{}])),
    ];
    for (name, ingress, egress) in policies {
        let spec = json!({
            "podSelector": {"matchLabels": {LABEL: name}},
            "policyTypes": ["Ingress", "Egress"],
            "ingress": ingress,
            "egress": egress,
        });
        apply(api, &format!("factory-{name}"), json!({"spec": spec})).await?;
    }
    Ok(())
}

/// Whether an offline pod fails to reach a listener that another pod does reach.
pub(super) async fn is_enforced(cluster: &Cluster) -> Result<bool> {
    let service = Service {
        image: Image::Named(BASE.to_owned()),
        cpus: Some(0.1),
        memory_bytes: Some(64 << 20),
        ..Service::default()
    };
    let environment = Environment {
        services: vec![service],
        network: Network::None,
        build_timeout: PROBE_TIME,
        ..Environment::default()
    };
    cluster.ready(&environment).await?;
    let pod = |policy, need| TrialPod::new(cluster, "probe", need).under_policy(policy);
    let listener = pod(PROBE, Need::First);
    let reaches = async |policy| -> Result<bool> {
        let caller = pod(policy, Need::Extra);
        let called = async {
            let shells = Shells::new(caller.start(&environment).await?, None, &[]);
            let connect = format!("timeout 1 bash -c ': >/dev/tcp/{}/8080'", listener.address());
            // A policy may take a moment to apply to a new pod.
            let wanted = if policy == NONE { "!" } else { "" };
            let script = format!(
                "for try in 1 2 3 4; do {wanted} {connect} && exit; sleep 0.5; done; exit 1"
            );
            let exit = shells.run(&script, Some(PROBE_TIME), 0).await?.exit;
            Ok((exit == Exit::Code(0)) != (policy == NONE))
        };
        let called = called.await;
        caller.remove().await;
        called
    };
    let found = async {
        let shells = Shells::new(listener.start(&environment).await?, None, &[]);
        let _listening = shells.start(LISTEN).await?;
        if reaches(NONE).await? {
            return Ok(false);
        }
        ensure!(reaches(PROBE).await?, "one pod cannot reach another even where it is allowed to");
        Ok(true)
    };
    let found = found.await;
    listener.remove().await;
    found
}
