//! What the runner needs of the place where sandboxes live.

use std::sync::Arc;

use async_trait::async_trait;
use factory_datasets::{Build, Environment, Task};

use crate::{Sandbox, SandboxError};

#[derive(Clone, Copy)]
pub struct Capacity {
    pub cpus: usize,
    pub memory_bytes: u64,
}

/// Whether a sandbox is a trial's only one.
#[derive(Clone, Copy, Eq, PartialEq)]
pub enum Need {
    First,
    /// The trial holds another while it waits for this one.
    Extra,
}

#[async_trait]
pub trait Backend: Send + Sync {
    /// None where a scheduler decides what runs when.
    fn capacity(&self) -> Option<Capacity>;

    /// How often a trial is tried while it is its sandbox that fails.
    fn most_tries(&self) -> u32;

    /// Refuses the tasks that cannot run here, and gives warnings for those that can in part.
    async fn check(&self, tasks: &[&Task]) -> anyhow::Result<Vec<String>>;

    /// Every image that the environment needs can be had once this returns.
    async fn ready(&self, environment: &Environment) -> Result<(), SandboxError>;

    /// The environment, with a kit made from this recipe mounted in the agent's container.
    async fn equip(
        &self,
        environment: &Environment,
        recipe: &Build,
    ) -> Result<Environment, SandboxError>;

    fn stack(&self, run: &str, need: Need) -> Arc<dyn Stack>;

    /// Removes anything of this process's that is still there.
    async fn clean_up(&self);
}

/// The containers of one environment. A start can be dropped at any point and still be removed.
#[async_trait]
pub trait Stack: Send + Sync {
    /// Its images must be ready. Gives the agent's container.
    async fn start(&self, environment: &Environment) -> Result<Arc<dyn Sandbox>, SandboxError>;

    async fn remove(&self);
}
