//! A Compose file as an environment. No Compose program is needed, and nothing in the file reaches
//! the host without leave.

mod file;
mod mounts;
mod service;
mod yaml;

use std::path::Path;

use serde_json::Value;
pub(crate) use yaml::{place, read_yaml};

use self::file::{File, WITHOUT_EFFECT};
use crate::{Environment, Image, Mount, Service, loader::Loader};

/// What the formats' variables call the agent's image and container.
pub(crate) const MAIN_IMAGE: &str = "factory-main-image";
pub(crate) const MAIN_CONTAINER: &str = "factory-main";

pub(crate) struct Project<'a> {
    pub file: &'a Path,
    /// The agent's service, as far as the task's other settings define it.
    pub main: Service,
    pub variables: Vec<(String, String)>,
    /// Variables that name a log folder on the host, and where the agent's container has it.
    pub logs: Vec<(String, &'static str)>,
}

impl Project<'_> {
    fn folder(&self) -> &Path {
        self.file.parent().unwrap_or(Path::new(""))
    }
}

pub(crate) fn load(loader: &mut Loader, mut project: Project) -> Environment {
    let dotenv =
        yaml::env_file(&loader.files.text(project.folder().join(".env")).unwrap_or_default());
    // Each log folder becomes a volume named after its variable.
    let logs = project.logs.iter().map(|(variable, _)| (variable.clone(), variable.clone()));
    project.variables = dotenv.into_iter().chain(project.variables).chain(logs).collect();
    let Some(file) = parse(loader, &project) else {
        return Environment { services: vec![project.main], ..Environment::default() };
    };
    let drivers = file
        .networks
        .values()
        .flatten()
        .map(|network| &network.driver)
        .chain(file.volumes.values().flatten().map(|volume| &volume.driver));
    for driver in drivers.flatten().filter(|driver| !["bridge", "local"].contains(&driver.as_str()))
    {
        loader.unsupported(project.file, &format!("the driver `{driver}`"));
    }

    let mut configs = file.services;
    let named_main = configs.iter().find(|(_, config)| {
        config
            .as_ref()
            .is_some_and(|config| config.container_name.as_deref() == Some(MAIN_CONTAINER))
    });
    project.main.name = named_main.map_or(project.main.name, |(name, _)| name.clone());
    configs.entry(project.main.name.clone()).or_default();
    let (mut services, mut links, mut tags) = (Vec::new(), Vec::new(), Vec::new());
    for (name, config) in configs {
        let config = config.unwrap_or_default();
        links.extend(
            config
                .links
                .iter()
                .filter_map(|link| link.split_once(':'))
                .map(|(name, alias)| (name.to_owned(), alias.to_owned())),
        );
        let tag = config.image.clone().filter(|_| config.build.is_some());
        let service = service::load(loader, &project, name, config);
        tags.extend(
            tag.or((service.name == project.main.name).then(|| MAIN_IMAGE.to_owned()))
                .map(|tag| (tag, service.image.clone())),
        );
        services.push(service);
    }
    for service in &mut services {
        let aliases =
            links.iter().filter(|(name, _)| *name == service.name).map(|(_, alias)| alias.clone());
        service.networks.values_mut().for_each(|names| names.extend(aliases.clone()));
        // A service may run the image that another builds.
        if let Some((_, built)) =
            tags.iter().find(|(tag, _)| matches!(&service.image, Image::Named(name) if name == tag))
        {
            service.image = built.clone();
        }
        if matches!(&service.image, Image::Named(name) if name.is_empty()) {
            loader.malformed(
                project.file,
                &format!("the service `{}` has no image", service.name),
                "give it `image` or `build`",
            );
        }
    }

    let mut services = in_start_order(loader, project.file, services);
    let main =
        services.iter().position(|service| service.name == project.main.name).unwrap_or_default();
    share_logs(&project, &mut services, main);
    let internal = file
        .networks
        .into_iter()
        .filter(|(_, network)| network.as_ref().is_some_and(|network| network.internal));
    Environment {
        services,
        main,
        internal_networks: internal.map(|(name, _)| name).collect(),
        ..Environment::default()
    }
}

fn parse(loader: &mut Loader, project: &Project) -> Option<File> {
    let mut document: Value = read_yaml(loader, project.file)?;
    let strip = |table: &mut Value| {
        if let Some(keys) = table.as_object_mut() {
            keys.retain(|key, value| {
                !value.is_null()
                    && !key.starts_with("x-")
                    && !WITHOUT_EFFECT.contains(&key.as_str())
            });
        }
    };
    strip(&mut document);
    document
        .get_mut("services")
        .and_then(Value::as_object_mut)
        .into_iter()
        .flat_map(|services| services.values_mut())
        .for_each(strip);
    yaml::interpolate(loader, project.file, &project.variables, &mut document);
    let error = match serde_path_to_error::deserialize(document) {
        Ok(file) => return Some(file),
        Err(error) => error,
    };
    let (path, cause) = (error.path().to_string(), error.inner().to_string());
    let place = place(loader, project.file, &path.split(['.', '[']).collect::<Vec<_>>());
    match cause.strip_prefix("unknown field `").and_then(|rest| rest.split('`').next()) {
        Some(key) if path.ends_with(key) => loader.unsupported(place, &format!("`{path}`")),
        Some(key) => loader.unsupported(place, &format!("`{path}.{key}`")),
        None => loader.malformed(place, &format!("`{path}`: {cause}"), "correct that key"),
    }
    None
}

fn in_start_order(loader: &mut Loader, file: &Path, mut waiting: Vec<Service>) -> Vec<Service> {
    let mut ordered: Vec<Service> = Vec::new();
    while !waiting.is_empty() {
        let is_ready = |service: &Service| {
            service
                .depends_on
                .iter()
                .all(|(name, _)| ordered.iter().any(|started| started.name == *name))
        };
        let next = waiting.iter().position(is_ready).unwrap_or_else(|| {
            let cause = format!(
                "the service `{}` depends on one that is missing, or on itself",
                waiting[0].name
            );
            loader.malformed(file, &cause, "correct its `depends_on`");
            0
        });
        ordered.push(waiting.remove(next));
    }
    ordered
}

/// A log folder needs a volume only if a sidecar mounts it too.
fn share_logs(project: &Project, services: &mut [Service], main: usize) {
    for (variable, folder) in &project.logs {
        let is_this = |(_, mount): &(String, Mount)| match mount {
            Mount::Volume { name, .. } => name.as_ref() == Some(variable),
            _ => false,
        };
        services[main].mounts.retain(|mount| !(is_this(mount) && mount.0 == *folder));
        if services.iter().flat_map(|service| &service.mounts).any(is_this) {
            services[main].mounts.push((
                folder.to_string(),
                Mount::Volume { name: Some(variable.clone()), read_only: false },
            ));
        }
    }
}
