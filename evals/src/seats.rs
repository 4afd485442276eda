//! How many trials run at once.

use factory_datasets::Task;
use factory_sandbox::Capacity;
use tokio::sync::{Semaphore, SemaphorePermit};

/// The engine, in parts.
const WHOLE: u32 = 1 << 16;
/// An agent mostly waits for its model, so each core is promised twice.
const OVERCOMMIT: f64 = 2.0;
const USABLE_MEMORY: f64 = 0.8;
const USUAL_MEMORY_BYTES: u64 = 512 << 20;
const ON_A_CLUSTER: usize = 100;

pub(crate) struct Seats {
    free: Semaphore,
    /// For sandboxes, which exist a little before and after their seat.
    berths: Semaphore,
    /// The cores and bytes to share out, unless the user fixed the number.
    engine: Option<(f64, f64)>,
    pub most: usize,
}

impl Seats {
    pub fn new(capacity: Option<Capacity>, fixed: Option<usize>) -> Self {
        let engine = capacity.filter(|_| fixed.is_none()).map(|Capacity { cpus, memory_bytes }| {
            (cpus as f64 * OVERCOMMIT, memory_bytes as f64 * USABLE_MEMORY)
        });
        let most = engine.map_or(fixed.unwrap_or(ON_A_CLUSTER), |(cores, _)| cores as usize);
        Self {
            free: Semaphore::new(if engine.is_some() { WHOLE as usize } else { most }),
            berths: Semaphore::new(WHOLE as usize * 7 / 4),
            engine,
            most,
        }
    }

    /// In the order asked.
    pub async fn take(&self, task: &Task) -> Option<SemaphorePermit<'_>> {
        self.free.acquire_many(self.weight(task)).await.ok()
    }

    pub async fn berth(&self, task: &Task) -> Option<SemaphorePermit<'_>> {
        self.berths.acquire_many(self.weight(task)).await.ok()
    }

    fn weight(&self, task: &Task) -> u32 {
        self.engine.map_or(1, |(cores, bytes)| share(task, cores, bytes))
    }
}

fn share(task: &Task, cores: f64, bytes: f64) -> u32 {
    let services = &task.environment.services;
    let cpus = services.iter().filter_map(|service| service.cpus).sum::<f64>().max(1.0);
    let memory: u64 =
        services.iter().map(|service| service.memory_bytes.unwrap_or(USUAL_MEMORY_BYTES)).sum();
    let share = if services.iter().any(|service| service.gpus > 0) {
        1.0
    } else {
        (cpus / cores).max(memory as f64 / bytes)
    };
    ((share * f64::from(WHOLE)) as u32).clamp(1, WHOLE)
}
