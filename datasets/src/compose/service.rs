use std::collections::BTreeMap;

use super::{
    Project,
    file::{BuildConfig, Either, HealthcheckConfig, Pairs, ServiceConfig},
    mounts, yaml,
};
use crate::{Build, Condition, Image, Mount, Probe, Service, loader::Loader, values::resolve};

pub(super) fn load(
    loader: &mut Loader,
    project: &Project,
    name: String,
    config: ServiceConfig,
) -> Service {
    let is_main = name == project.main.name;
    let base = if is_main { project.main.clone() } else { Service::default() };
    check_privileges(loader, project, &config);
    let image = match (config.build, config.image) {
        // As in Harbor, the task's prebuilt image beats building one.
        (Some(_), _) if matches!(&base.image, Image::Named(name) if !name.is_empty()) => base.image,
        (Some(Either::Short(context)), _) => {
            build(loader, project, BuildConfig { context, ..BuildConfig::default() })
        }
        (Some(Either::Long(written)), _) => build(loader, project, written),
        (None, Some(name)) if !(is_main && name == super::MAIN_IMAGE) => Image::Named(name),
        (None, _) => base.image,
    };

    let mut env = Vec::new();
    for file in &config.env_file.0 {
        let text = inside(loader, project, file)
            .and_then(|file| loader.text(file, "add it, or remove that `env_file`"));
        env.extend(yaml::env_file(&text.unwrap_or_default()));
    }
    env.extend(base.env.into_iter().chain(pairs(loader, project, config.environment)));

    let mut depends_on: Vec<(String, Condition)> = match config.depends_on {
        None => Vec::new(),
        Some(Either::Short(names)) => {
            names.into_iter().map(|name| (name, Condition::Started)).collect()
        }
        Some(Either::Long(table)) => {
            table.into_iter().map(|(name, dependency)| (name, dependency.condition)).collect()
        }
    };
    let linked = config.links.iter().filter_map(|link| link.split(':').next());
    let shared = config.network_mode.as_deref().and_then(|mode| mode.strip_prefix("service:"));
    depends_on.extend(linked.chain(shared).map(|name| (name.to_owned(), Condition::Started)));

    let mut networks: BTreeMap<String, Vec<String>> = match config.networks {
        None => [("default".to_owned(), Vec::new())].into(),
        Some(Either::Short(names)) => names.into_iter().map(|name| (name, Vec::new())).collect(),
        Some(Either::Long(table)) => table
            .into_iter()
            .map(|(name, attached)| (name, attached.unwrap_or_default().aliases))
            .collect(),
    };
    let own_names = [Some(&name), config.container_name.as_ref(), config.hostname.as_ref()];
    networks.values_mut().for_each(|aliases| {
        aliases.extend(own_names.iter().flatten().map(|name| name.to_string()))
    });

    let mut mounts: Vec<(String, Mount)> = config
        .volumes
        .into_iter()
        .filter_map(|written| mounts::load(loader, project, written))
        .collect();
    mounts.extend(config.tmpfs.0.iter().map(|written| {
        let (target, options) = written.split_once(':').unwrap_or((written, ""));
        (target.to_owned(), Mount::Tmpfs { options: options.to_owned() })
    }));
    let limits = config.deploy.resources.limits;
    let only_waits = |command: &Vec<String>| {
        is_main && ["sh -c sleep infinity", "sleep infinity"].contains(&command.join(" ").as_str())
    };
    Service {
        name,
        image,
        platform: config.platform,
        entrypoint: config.entrypoint.map(|words| words.0),
        command: config.command.map(|words| words.0).filter(|command| !only_waits(command)),
        env,
        workdir: base.workdir.or(config.working_dir),
        user: config.user.map(|user| user.to_string()),
        hostname: config.hostname,
        tty: config.tty,
        stdin_open: config.stdin_open,
        init: config.init,
        restart: config.restart.map(|policy| policy.to_string()),
        depends_on,
        probe: config.healthcheck.map(probe),
        mounts,
        cpus: config.cpus.or(limits.cpus).map(|cpus| cpus.0).or(base.cpus),
        memory_bytes: config.mem_limit.or(limits.memory).map(|bytes| bytes.0).or(base.memory_bytes),
        shm_bytes: config.shm_size.map(|bytes| bytes.0),
        gpus: base.gpus,
        network_mode: config.network_mode.filter(|mode| mode != "bridge"),
        networks,
        extra_hosts: match config.extra_hosts {
            None => Vec::new(),
            Some(Either::Short(lines)) => {
                lines.iter().map(|line| line.replacen('=', ":", 1)).collect()
            }
            Some(Either::Long(table)) => {
                table.iter().map(|(host, address)| format!("{host}:{address}")).collect()
            }
        },
        dns: config.dns.0,
        privileged: config.privileged,
        cap_add: config.cap_add,
        cap_drop: config.cap_drop,
        security_opt: config.security_opt,
    }
}

fn check_privileges(loader: &mut Loader, project: &Project, config: &ServiceConfig) {
    let mode = config.network_mode.as_deref().unwrap_or("bridge");
    if !["bridge", "none", "host"].contains(&mode) && !mode.starts_with("service:") {
        loader.unsupported(project.file, &format!("`network_mode: {mode}`"));
    }
    let asked = [
        (config.privileged, "`privileged`"),
        (!config.cap_add.is_empty(), "`cap_add`"),
        (
            config.security_opt.iter().any(|option| !option.starts_with("no-new-privileges")),
            "`security_opt`",
        ),
        (mode == "host", "the host's network"),
    ];
    for (_, privilege) in asked.iter().filter(|(asked, _)| *asked && !loader.permissions.privileged)
    {
        loader.not_allowed(project.file, &format!("privileges: {privilege}"), "--allow-privileged");
    }
}

fn build(loader: &mut Loader, project: &Project, written: BuildConfig) -> Image {
    let mut load = || {
        let context = inside(loader, project, &written.context)?;
        let dockerfile = inside(
            loader,
            project,
            &format!(
                "./{}/{}",
                written.context,
                written.dockerfile.as_deref().unwrap_or("Dockerfile")
            ),
        )?;
        let text = loader.text(&dockerfile, "add it, or correct that service's `build`")?;
        let name = dockerfile
            .strip_prefix(&context)
            .unwrap_or(".outside.Dockerfile".as_ref())
            .to_string_lossy();
        loader.checked(Build::new(loader.files.folder(&context).with_script(&name, &text), &name))
    };
    let Some(build) = load() else { return Image::Named("unbuildable".to_owned()) };
    Image::Built(Build {
        arguments: pairs(loader, project, written.args),
        target: written.target,
        ..build
    })
}

fn inside(loader: &mut Loader, project: &Project, path: &str) -> Option<std::path::PathBuf> {
    let resolved = resolve(project.folder(), path);
    if resolved.is_none() {
        loader.malformed(
            project.file,
            &format!("`{path}` is outside the task"),
            "copy it into the task's folder",
        );
    }
    resolved
}

fn pairs(loader: &mut Loader, project: &Project, written: Pairs) -> Vec<(String, String)> {
    let pair = |(name, value): (String, Option<String>)| {
        let value = value
            .unwrap_or_else(|| yaml::lookup(loader, project.file, &project.variables, &name, None));
        (name, value)
    };
    written.0.into_iter().map(pair).collect()
}

fn probe(written: HealthcheckConfig) -> Probe {
    Probe {
        test: match written.test {
            _ if written.disable => vec!["NONE".to_owned()],
            None => Vec::new(),
            Some(Either::Short(line)) => vec!["CMD-SHELL".to_owned(), line],
            Some(Either::Long(words)) => words,
        },
        interval: written.interval.map(|span| span.0),
        timeout: written.timeout.map(|span| span.0),
        start_period: written.start_period.map(|span| span.0),
        retries: Some(written.retries).filter(|retries| *retries > 0),
    }
}
