//! What a sandbox needs in order to run another's agent: the agent, installed once, and a relay to the gateway.

mod connections;

use std::{sync::LazyLock, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
pub use connections::Relay;
use factory_datasets::{Build, Files};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::quote;

/// Where a sandbox finds the kit.
pub(crate) const KIT: &str = "/opt/factory";
pub const AGENT_FOLDER: &str = "/opt/factory/agent";
pub(crate) const BASE: &str = "debian:bookworm-slim";
pub(crate) const BUILD_TIME: Duration = Duration::from_secs(3600);

/// The certificates that this machine trusts, so that packages install behind a proxy that inspects TLS.
static TRUSTED: LazyLock<String> = LazyLock::new(|| {
    let pem = |certificate| {
        let text = BASE64_STANDARD.encode(certificate);
        let lines: Vec<_> = text.as_bytes().chunks(64).map(String::from_utf8_lossy).collect();
        format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", lines.join("\n"))
    };
    rustls_native_certs::load_native_certs().certs.into_iter().map(pem).collect()
});

/// `[install]` in `harness.toml`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Install {
    pub path: Option<String>,
    pub git: Option<String>,
    pub image: Option<String>,
    pub apt: Vec<String>,
    pub pip: Option<Vec<String>>,
    pub build: Option<String>,
}

impl Install {
    /// An image that holds the kit. `source` is what `path` or `git` names.
    pub fn recipe(&self, source: Files) -> anyhow::Result<Build> {
        // As JSON, so that a line break or a quote in it stays text.
        let run = |script: &str| format!("RUN {}", serde_json::json!(["/bin/sh", "-ec", script]));
        let words =
            |all: &[String]| all.iter().map(|word| quote(word)).collect::<Vec<_>>().join(" ");
        let apt = |packages: &str| {
            run(&format!("apt-get update; apt-get install -y --no-install-recommends {packages}"))
        };
        let mut lines = vec![
            format!("FROM {BASE} AS relay"),
            apt("gcc libc6-dev rustc"),
            "COPY relay.rs /".to_owned(),
            run(
                "rustc --edition 2021 -O -C target-feature=+crt-static -C strip=symbols /relay.rs -o /relay",
            ),
            format!("FROM {}", self.image.as_deref().unwrap_or(BASE)),
            format!("ENV FACTORY_AGENT={AGENT_FOLDER}"),
            format!("WORKDIR {AGENT_FOLDER}"),
        ];
        if self.pip.is_some() {
            lines.extend([
                apt("ca-certificates patchelf python3-venv"),
                "COPY python.sh /".to_owned(),
                run("/python.sh"),
            ]);
        }
        lines.extend((!self.apt.is_empty()).then(|| apt(&words(&self.apt))));
        if self.pip.is_some() || self.build.is_some() {
            let readers = ["SSL_CERT_FILE", "PIP_CERT", "CARGO_HTTP_CAINFO", "NODE_EXTRA_CA_CERTS"]
                .map(|name| format!("{name}=/trusted.pem"));
            lines.extend([
                "COPY trusted.pem /".to_owned(),
                format!("ENV {}", readers.join(" ")),
                "WORKDIR /source".to_owned(),
            ]);
        }
        lines.extend((!source.is_empty()).then(|| "COPY source ./".to_owned()));
        let packages = self.pip.as_deref().filter(|packages| !packages.is_empty());
        lines.extend(packages.map(|packages| {
            run(&format!("{AGENT_FOLDER}/bin/pip install --no-cache-dir {}", words(packages)))
        }));
        let mut context = source.moved("".as_ref(), "source".as_ref());
        if let Some(build) = &self.build {
            context = context.with_script("build.sh", build);
            lines.extend(["COPY build.sh /".to_owned(), run("sh -e /build.sh")]);
        }
        lines.push(format!("COPY --from=relay /relay {KIT}/relay"));
        lines.push(run(&format!("chmod -R a+rX {KIT}")));
        let context = context
            .with_script("relay.rs", include_str!("relay.rs"))
            .with_script("python.sh", include_str!("python.sh"));
        let mut build =
            Build::new(context.with_script("Dockerfile", &lines.join("\n")), "Dockerfile")?;
        // After the digest is taken, so that every machine knows the kit by one name.
        build.context = build.context.with_script("trusted.pem", &TRUSTED);
        Ok(build)
    }
}
