//! What `agent` and `mission` share: a place for commands in a person's own folder, and the record of a conversation there.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use factory_agent::{Ending, Report};
use factory_datasets::{Environment, Image, Mount, Service};
use factory_evals::{RequestHistory, attribute_ending};
use factory_models::Model;
use factory_records::{Cause, Trial};
use factory_sandbox::{
    Backend, Local, Need, Shells, Workplace,
    docker::{Engine, Host},
};

use crate::cli::Place;

const PULL_TIME: Duration = Duration::from_secs(1800);

#[derive(PartialEq)]
pub enum Access {
    Read,
    Write,
}

pub struct Premises<'a> {
    pub place: Place,
    pub image: &'a str,
    /// The working directory.
    pub folder: &'a Path,
    /// What a container sees: the folder, and parts of it that differ.
    pub mounts: Vec<(PathBuf, Access)>,
    /// Their keys are hidden from local commands.
    pub models: Vec<&'a Model>,
}

impl Premises<'_> {
    pub async fn enter<T>(&self, work: impl AsyncFnOnce(&dyn Workplace) -> Result<T>) -> Result<T> {
        if self.place == Place::Local {
            let is_secret = |name: &str, value: &str| {
                name.ends_with("_API_KEY")
                    || self.models.iter().any(|model| model.provider.has_key_in(value))
            };
            return work(&Local::new(self.folder.display().to_string(), is_secret)).await;
        }
        let engine = Engine::connect()
            .await
            .context("commands run in a container, unless you pass --sandbox local")?;
        let environment = self.container(&engine)?;
        let host = Host::new(engine, None, None);
        let stack = host.stack("agent", Need::First);
        let done = async {
            host.ready(&environment)
                .await
                .map_err(|cause| anyhow!("{cause}\nhint: name another with --image"))?;
            work(&Shells::new(stack.start(&environment).await?, None, &[])).await
        };
        let done = done.await;
        stack.remove().await;
        done
    }

    /// The folder is where it is outside, and what is made in it belongs to the person.
    fn container(&self, engine: &Engine) -> Result<Environment> {
        let inside = self.folder.to_str().filter(|path| !path.contains(':') && *path != "/");
        let inside = inside.with_context(|| {
            format!(
                "Docker cannot mount {}\nhint: work in another folder, or pass --sandbox local",
                self.folder.display()
            )
        })?;
        let mounts = self.mounts.iter().map(|(path, access)| {
            (
                path.display().to_string(),
                Mount::Host { path: path.clone(), read_only: *access == Access::Read },
            )
        });
        let (user, group) =
            (rustix::process::getuid().as_raw(), rustix::process::getgid().as_raw());
        let service = Service {
            name: "main".to_owned(),
            image: Image::Named(self.image.to_owned()),
            entrypoint: Some(vec![String::new()]),
            workdir: Some(inside.to_owned()),
            user: Some(if engine.is_rootless {
                "0:0".to_owned()
            } else {
                format!("{user}:{group}")
            }),
            env: vec![("HOME".to_owned(), "/tmp".to_owned())],
            mounts: mounts.collect(),
            ..Service::default()
        };
        Ok(Environment {
            services: vec![service],
            build_timeout: PULL_TIME,
            ..Environment::default()
        })
    }
}

impl Place {
    /// As it is typed.
    pub fn option(self, image: &str) -> String {
        if self == Self::Local { "--sandbox local".to_owned() } else { format!("--image {image}") }
    }
}

pub fn run_name(prefix: &str) -> String {
    format!(
        "{prefix}-{}-{:04x}",
        jiff::Timestamp::now().strftime("%Y-%m-%d__%H-%M-%S"),
        rand::random::<u16>()
    )
}

/// There is no report of a conversation that was interrupted.
pub fn conclude(
    trial: &mut Trial,
    report: Option<&Report>,
    requests: &RequestHistory,
    took: Duration,
) {
    trial.agent_seconds = Some(report.map_or(took, |report| report.agent_time).as_secs_f64());
    trial.waited_seconds = report.map(|report| report.waited.as_secs_f64());
    trial.served_model = report.and_then(|report| report.served_model.clone());
    (trial.cause, trial.detail) = match report.map(|report| &report.ending) {
        None => (Some(Cause::Cancelled), Some("it was interrupted".to_owned())),
        Some(Err(lost)) => (Some(Cause::Sandbox), Some(lost.to_string())),
        // Outside a run, the budget is this conversation's own limit.
        Some(Ok(ending @ Ending::Unfunded)) => (Some(Cause::CostLimit), Some(ending.to_string())),
        Some(Ok(ending)) => (
            attribute_ending(ending, requests),
            (*ending != Ending::Finished).then(|| ending.to_string()),
        ),
    };
}
