//! A kit as a volume: filled once from its image, and then mounted read-only in every trial.

use factory_datasets::{Build, Environment, Image, Mount, Network, Service};

use super::{Containers, Engine, images::tag};
use crate::{
    Exit, ROOT, SandboxError, Shells,
    kit::{BUILD_TIME, KIT},
};

const FILLED: &str = "/kit";

/// A container in which to fill the volume, for the same platform as the task's.
pub(super) fn workshop(recipe: &Build, task: &Environment) -> Environment {
    let mut service = Service {
        name: "kit".to_owned(),
        image: Image::Built(recipe.clone()),
        platform: task.main().platform.clone(),
        entrypoint: Some(vec![String::new()]),
        ..Service::default()
    };
    service
        .mounts
        .push((FILLED.to_owned(), Mount::Lasting { name: volume(&service), read_only: false }));
    Environment {
        services: vec![service],
        network: Network::None,
        build_timeout: BUILD_TIME,
        ..Environment::default()
    }
}

pub(super) fn volume(workshop: &Service) -> String {
    tag(workshop).replace("factory-task:", "factory-kit-")
}

/// Another run may be at it too, or have been killed halfway.
pub(super) async fn fill(engine: &Engine, workshop: &Environment) -> Result<(), SandboxError> {
    let script = format!(
        "flock {FILLED} sh -c '[ -f {FILLED}/full ] || {{ cp -a {KIT}/. {FILLED} && touch {FILLED}/full; }}'"
    );
    let stack = Containers::new(engine, "kit");
    let filled = async {
        Shells::new(stack.start(workshop).await?, Some(ROOT), &[])
            .run_own(&script, Some(BUILD_TIME), 1000)
            .await
    }
    .await;
    stack.remove().await;
    match filled? {
        filled if filled.exit == Exit::Code(0) => Ok(()),
        filled => Err(SandboxError::Outage(filled.output.text())),
    }
}
