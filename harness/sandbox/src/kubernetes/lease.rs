//! What ends a runner's pods when the runner dies.
//!
//! The runner keeps rewriting one ConfigMap, which owns its pods and is mounted in each. A pod's
//! liveness probe fails once the writing stops, and a later runner deletes what has gone stale.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::{api::core::v1::ConfigMap, jiff::Timestamp};
use kube::{Api, api::ListParams};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{apply, new_name};

const LABEL: &str = "factory/lease";
const RENEW_EVERY: Duration = Duration::from_secs(20);
/// Longer than its pods outlive it.
const STALE_SECONDS: i64 = 600;
pub(super) const FOLDER: &str = "/run/factory-lease";

#[derive(Clone, Default)]
pub(super) struct Holder {
    pub name: String,
    pub uid: String,
}

pub(super) struct Lease {
    api: Api<ConfigMap>,
    holder: Arc<Mutex<Holder>>,
    renewing: AbortOnDropHandle<()>,
}

impl Lease {
    pub async fn take(api: Api<ConfigMap>) -> kube::Result<Self> {
        let name = new_name();
        let made = write(&api, &name, Timestamp::now()).await?.metadata;
        // Runners compare times by the cluster's clock, as their own may differ.
        let (born, since) = (made.creation_timestamp.map(|time| time.0), Instant::now());
        let now = move || born.unwrap_or_default() + since.elapsed();
        write(&api, &name, now()).await?;
        sweep(&api, now()).await;
        let holder = Arc::new(Mutex::new(Holder { name, uid: made.uid.unwrap_or_default() }));
        let (renewer, renewed) = (api.clone(), holder.clone());
        let renewing = AbortOnDropHandle::new(tokio::spawn(async move {
            loop {
                sleep(RENEW_EVERY).await;
                let name = renewed.lock().unwrap().name.clone();
                // It is made anew if it was swept while this machine slept.
                if let Ok(Ok(lease)) = timeout(RENEW_EVERY, write(&renewer, &name, now())).await {
                    renewed.lock().unwrap().uid = lease.metadata.uid.unwrap_or_default();
                }
            }
        }));
        Ok(Self { api, holder, renewing })
    }

    pub fn holder(&self) -> Holder {
        self.holder.lock().unwrap().clone()
    }

    pub async fn release(self) {
        self.renewing.abort();
        let _ = self.api.delete(&self.holder().name, &Default::default()).await;
    }
}

/// Uses only builtins, so that it starts nothing in the sandbox, and passes whenever it is in doubt.
pub(super) fn probe() -> Value {
    let script = format!(
        "read -r now <{FOLDER}/renewed || exit 0; read -r last </dev/termination-log; echo \"$now\" >/dev/termination-log || exit 0; [ \"$now\" != \"$last\" ]"
    );
    // A kubelet refreshes a ConfigMap every 60 to 90 seconds.
    json!({"exec": {"command": ["/bin/sh", "-c", script]}, "periodSeconds": 30, "failureThreshold": 6, "timeoutSeconds": 300})
}

async fn write(api: &Api<ConfigMap>, name: &str, now: Timestamp) -> kube::Result<ConfigMap> {
    let data = json!({"renewed": format!("{}\n", now.as_second())});
    apply(api, name, json!({"metadata": {"labels": {LABEL: ""}}, "data": data})).await
}

/// What cannot be listed or removed now is left for the next sweep.
async fn sweep(api: &Api<ConfigMap>, now: Timestamp) {
    for lease in api.list(&ListParams::default().labels(LABEL)).await.into_iter().flatten() {
        let renewed = lease.data.and_then(|data| data.get("renewed")?.trim().parse::<i64>().ok());
        if renewed.is_some_and(|renewed| now.as_second() - renewed > STALE_SECONDS) {
            let _ = api.delete(&lease.metadata.name.unwrap_or_default(), &Default::default()).await;
        }
    }
}
