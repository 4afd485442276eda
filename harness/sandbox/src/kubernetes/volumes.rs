//! Services' mounts as a pod's volumes, with the init containers that fill them.

use std::collections::HashMap;

use factory_datasets::{Files, Mount, Service};
use serde_json::{Value, json};

use super::manifest::{COPIER, literal};
use crate::quote;

const COPIES: &str = "copies";
/// Lets the copier end.
pub(super) const COPIED: &str = "/.copies/done";

#[derive(Default)]
pub(super) struct Volumes {
    listed: Vec<Value>,
    by_name: HashMap<String, String>,
    helpers: Vec<Value>,
    copies: Vec<(String, Files)>,
}

impl Volumes {
    /// Gives the service's `volumeMounts`.
    pub fn mount(&mut self, service: &Service, image: &str) -> Vec<Value> {
        let (mut mounts, mut new) = (Vec::new(), Vec::new());
        if let Some(bytes) = service.shm_bytes {
            let name = self.add(json!({"medium": "Memory", "sizeLimit": bytes.to_string()}));
            mounts.push(json!({"name": name, "mountPath": "/dev/shm"}));
        }
        for (target, mount) in &service.mounts {
            let (name, read_only) = match mount {
                Mount::Volume { name, read_only } => {
                    let known = name.as_ref().and_then(|name| self.by_name.get(name)).cloned();
                    let volume = known.unwrap_or_else(|| {
                        let volume = self.add(json!({}));
                        self.by_name.extend(name.clone().map(|name| (name, volume.clone())));
                        new.push((volume.clone(), target.as_str()));
                        volume
                    });
                    (volume, *read_only)
                }
                Mount::Lasting { name: kit_image, read_only } => {
                    let volume = self.add(json!({}));
                    self.fill(kit_image, &[(volume.clone(), target)]);
                    (volume, *read_only)
                }
                Mount::Tmpfs { .. } => (self.add(json!({"medium": "Memory"})), false),
                Mount::Copy(files) if !files.is_empty() => {
                    let (number, inner) = (self.copies.len(), target.trim_matches('/'));
                    self.copies.push((format!("/.copies/{number}"), files.clone()));
                    mounts.push(json!({"name": COPIES, "mountPath": target, "subPath": format!("{number}/{inner}")}));
                    continue;
                }
                // The checks have refused a host's path.
                Mount::Copy(_) | Mount::Host { .. } => continue,
            };
            mounts.push(json!({"name": name, "mountPath": target, "readOnly": read_only}));
        }
        if !new.is_empty() {
            self.fill(image, &new);
        }
        mounts
    }

    /// The pod's volumes, its helpers, and the files for the copier, which runs `image`.
    pub fn finish(mut self, image: &str) -> (Vec<Value>, Vec<Value>, Vec<(String, Files)>) {
        if !self.copies.is_empty() {
            self.listed.push(json!({"name": COPIES, "emptyDir": {}}));
            let wait = format!("until [ -e {COPIED} ]; do sleep 0.1; done");
            let mounts = vec![json!({"name": COPIES, "mountPath": "/.copies"})];
            // The lease's probe cannot end a pod that is still held here.
            let wait = format!("timeout 600 sh -c {}", quote(&wait));
            self.helpers.push(helper(COPIER, image, &wait, mounts));
        }
        (self.listed, self.helpers, self.copies)
    }

    fn add(&mut self, empty_dir: Value) -> String {
        let name = format!("volume-{}", self.listed.len());
        self.listed.push(json!({"name": name, "emptyDir": empty_dir}));
        name
    }

    /// As with Docker, a new volume starts with what the image holds at its place.
    fn fill(&mut self, image: &str, volumes: &[(String, &str)]) {
        let copy = |(volume, target): &(String, &str)| {
            format!("[ ! -d {0} ] || cp -a {0}/. /.{volume}\n", quote(target))
        };
        let mounts =
            volumes.iter().map(|(name, _)| json!({"name": name, "mountPath": format!("/.{name}")}));
        let (name, script): (_, String) =
            (format!("filler-{}", self.helpers.len()), volumes.iter().map(copy).collect());
        self.helpers.push(helper(&name, image, &script, mounts.collect()));
    }
}

fn helper(name: &str, image: &str, script: &str, mounts: Vec<Value>) -> Value {
    json!({
        "name": name,
        "image": image,
        "command": ["/bin/sh", "-ec", literal(script)],
        "volumeMounts": mounts,
        "securityContext": {"runAsUser": 0},
    })
}
