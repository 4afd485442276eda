//! `[environment]` and `[verifier.environment]`.

use std::{net::IpAddr, path::Path};

use super::{
    MAIN, SETTINGS,
    config::{EnvironmentConfig, NetworkMode, Os},
    variables,
};
use crate::{
    Build, Environment, Image, Network, ProblemKind, Service,
    compose::{self, Project},
    loader::Loader,
    values::{Bytes, seconds_or},
};

const COMPOSE_FILES: [&str; 2] = ["docker-compose.yaml", "docker-compose.yml"];

pub(super) fn main(loader: &mut Loader, config: &EnvironmentConfig) -> Environment {
    let folder = Path::new("environment");
    let mut environment = load(loader, config, folder);
    if !defines_image(loader, folder) {
        environment.files = loader.files.folder(folder);
        if config.docker_image.is_none() {
            let remedy = "add it, or set `docker_image` under [environment]";
            let _ = loader.text(folder.join("Dockerfile"), remedy);
        }
    }
    environment
}

pub(super) fn defines_image(loader: &Loader, folder: &Path) -> bool {
    ["Dockerfile"].iter().chain(&COMPOSE_FILES).any(|name| loader.files.contains(folder.join(name)))
}

/// `folder` holds its Dockerfile and Compose file, if it has them.
pub(super) fn load(loader: &mut Loader, config: &EnvironmentConfig, folder: &Path) -> Environment {
    let unsupported = [
        (config.os == Some(Os::Windows), "Windows (`os`)"),
        (config.tpu.is_some(), "a TPU (`tpu`)"),
        (!config.gpu_types.is_empty(), "choosing a GPU (`gpu_types`)"),
    ];
    unsupported
        .iter()
        .filter(|(asked, _)| *asked)
        .for_each(|(_, feature)| loader.unsupported(SETTINGS, feature));
    size(loader, "storage", config.storage_mb, config.storage);

    let image = match &config.docker_image {
        Some(name) if name.trim().is_empty() => {
            loader.malformed(
                SETTINGS,
                "`docker_image` is empty",
                "name an image, or remove the key",
            );
            Image::default()
        }
        Some(name) => Image::Named(name.trim().to_owned()),
        None if loader.files.contains(folder.join("Dockerfile")) => {
            let build = Build::new(loader.files.folder(folder), "Dockerfile")
                .map_err(|error| error.context(loader.shown(folder)));
            loader.checked(build).map(Image::Built).unwrap_or_default()
        }
        None => Image::default(),
    };
    let main = Service {
        name: MAIN.to_owned(),
        image,
        env: variables(loader, &config.env),
        workdir: config.workdir.clone(),
        cpus: config.cpus.map(|cpus| cpus.0),
        memory_bytes: size(loader, "memory", config.memory_mb, config.memory),
        gpus: config.gpus,
        ..Service::default()
    };
    if main.workdir.as_ref().is_some_and(|folder| !folder.starts_with('/')) {
        loader.malformed(SETTINGS, "`workdir` is not an absolute path", "start it with /");
    }
    let mut environment = match COMPOSE_FILES
        .iter()
        .map(|name| folder.join(name))
        .find(|file| loader.files.contains(file))
    {
        Some(file) => compose::load(loader, project(&file, main)),
        None => Environment { services: vec![main], ..Environment::default() },
    };
    let offline = (config.allow_internet == Some(false)).then_some(NetworkMode::NoNetwork);
    environment.network =
        network(loader, config.network_mode.or(offline), &config.allowed_hosts).unwrap_or_default();
    environment.waits_for_health = true;
    environment.build_timeout = seconds_or(config.build_timeout_sec, 600);
    environment
}

fn project(file: &Path, main: Service) -> Project<'_> {
    let prebuilt = if let Image::Named(name) = &main.image { name.clone() } else { String::new() };
    let mut variables = vec![
        ("CONTEXT_DIR".to_owned(), ".".to_owned()),
        ("MAIN_IMAGE_NAME".to_owned(), compose::MAIN_IMAGE.to_owned()),
        ("PREBUILT_IMAGE_NAME".to_owned(), prebuilt),
        ("CPUS".to_owned(), main.cpus.unwrap_or(1.0).to_string()),
        ("MEMORY".to_owned(), format!("{}M", main.memory_bytes.map_or(2048, |bytes| bytes >> 20))),
    ];
    let mut logs = Vec::new();
    for (name, folder) in [
        ("AGENT_LOGS", "/logs/agent"),
        ("VERIFIER_LOGS", "/logs/verifier"),
        ("ARTIFACTS", "/logs/artifacts"),
    ] {
        variables.push((format!("ENV_{name}_PATH"), folder.to_owned()));
        logs.push((format!("HOST_{name}_PATH"), folder));
    }
    variables.extend(main.env.iter().cloned());
    Project { file, main, variables, logs }
}

/// None where it is not set here.
pub(super) fn network(
    loader: &mut Loader,
    mode: Option<NetworkMode>,
    hosts: &Option<Vec<String>>,
) -> Option<Network> {
    let hosts: Vec<String> = hosts
        .iter()
        .flatten()
        .map(|host| host.trim().trim_end_matches('.').to_lowercase())
        .collect();
    if mode != Some(NetworkMode::Allowlist) && !hosts.is_empty() {
        loader.malformed(
            SETTINGS,
            "`allowed_hosts` has no effect here",
            "set `network_mode = \"allowlist\"` beside it",
        );
    }
    for host in hosts.iter().filter(|host| !is_host(host)) {
        let message = format!("`{host}` in `allowed_hosts` is not a host");
        loader.malformed(
            SETTINGS,
            &message,
            "give a name, *.suffix, address or CIDR range, with no port or scheme",
        );
    }
    Some(match mode? {
        NetworkMode::Public => Network::Public,
        NetworkMode::NoNetwork => Network::None,
        NetworkMode::Allowlist => Network::Allowlist(hosts),
    })
}

fn is_host(text: &str) -> bool {
    let is_label = |label: &str| {
        !label.is_empty()
            && label.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter))
    };
    text.parse::<IpAddr>().is_ok()
        || text.parse::<ipnet::IpNet>().is_ok()
        || text.strip_prefix("*.").unwrap_or(text).split('.').all(is_label)
}

/// In bytes, from `KEY_mb` or the older `KEY`.
fn size(
    loader: &mut Loader,
    key: &str,
    megabytes: Option<u32>,
    legacy: Option<Bytes>,
) -> Option<u64> {
    let (new, old) =
        (megabytes.map(|megabytes| u64::from(megabytes) << 20), legacy.map(|bytes| bytes.0));
    if new.zip(old).is_some_and(|(new, old)| new != old) {
        loader.note(
            ProblemKind::Malformed,
            format!("{}: `{key}` and `{key}_mb` disagree\nhint: keep one", loader.shown(SETTINGS)),
        );
    }
    new.or(old).filter(|bytes| *bytes > 0)
}
