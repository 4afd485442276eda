//! One engine as the place for a run's sandboxes.

use std::sync::Arc;

use async_trait::async_trait;
use factory_datasets::{Build, Environment, Task};
use tokio::sync::Semaphore;

use super::{Containers, Engine, Images};
use crate::{Backend, Capacity, Need, Sandbox, SandboxError, Stack};

pub struct Host {
    engine: Engine,
    images: Images,
    starts: Arc<Semaphore>,
}

impl Host {
    /// With the most builds and starts at once.
    pub fn new(engine: Engine, builds: Option<usize>, starts: Option<usize>) -> Self {
        Self {
            images: Images::new(engine.clone(), builds),
            starts: Arc::new(Semaphore::new(starts.unwrap_or(engine.cpus * 2))),
            engine,
        }
    }
}

#[async_trait]
impl Backend for Host {
    fn capacity(&self) -> Option<Capacity> {
        Some(Capacity { cpus: self.engine.cpus, memory_bytes: self.engine.memory_bytes })
    }

    fn most_tries(&self) -> u32 {
        3
    }

    async fn check(&self, tasks: &[&Task]) -> anyhow::Result<Vec<String>> {
        self.engine.check(tasks)
    }

    async fn ready(&self, environment: &Environment) -> Result<(), SandboxError> {
        self.images.ready(environment).await
    }

    async fn equip(
        &self,
        environment: &Environment,
        recipe: &Build,
    ) -> Result<Environment, SandboxError> {
        self.images.equip(environment, recipe).await
    }

    fn stack(&self, run: &str, _: Need) -> Arc<dyn Stack> {
        let containers = Containers::new(&self.engine, run);
        Arc::new(Paced { containers, engine: self.engine.clone(), starts: self.starts.clone() })
    }

    async fn clean_up(&self) {
        self.engine.owner.sweep(&self.engine.docker, true).await;
    }
}

struct Paced {
    containers: Containers,
    engine: Engine,
    starts: Arc<Semaphore>,
}

#[async_trait]
impl Stack for Paced {
    async fn start(&self, environment: &Environment) -> Result<Arc<dyn Sandbox>, SandboxError> {
        self.engine.wait_until_up().await?;
        let _permit = self.starts.acquire().await;
        self.containers.start(environment).await
    }

    async fn remove(&self) {
        self.containers.remove().await;
    }
}
