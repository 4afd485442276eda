//! Starts one try's sandboxes, and remembers them for removal.

use std::sync::{Arc, Mutex};

use factory_datasets::Environment;
use factory_sandbox::{Backend, Need, Sandbox, Stack};
use futures::future::join_all;

use crate::judge::Ungraded;

pub(crate) struct Launcher<'a> {
    pub backend: &'a dyn Backend,
    run: &'a str,
    stacks: Mutex<Vec<Arc<dyn Stack>>>,
}

impl<'a> Launcher<'a> {
    pub fn new(backend: &'a dyn Backend, run: &'a str) -> Self {
        Self { backend, run, stacks: Mutex::default() }
    }

    /// Its images must be ready.
    pub async fn start(&self, environment: &Environment) -> Result<Arc<dyn Sandbox>, Ungraded> {
        let need = if self.count() == 0 { Need::First } else { Need::Extra };
        let stack = self.backend.stack(self.run, need);
        self.stacks.lock().unwrap().push(stack.clone());
        stack.start(environment).await.map_err(Ungraded::in_setup)
    }

    /// Removes the sandboxes that were started after the first `kept`.
    pub async fn remove_after(&self, kept: usize) {
        // They stay listed until they are gone, as this may be cancelled.
        let due: Vec<_> = self.stacks.lock().unwrap().iter().skip(kept).cloned().collect();
        join_all(due.iter().map(|stack| stack.remove())).await;
        self.stacks.lock().unwrap().truncate(kept);
    }

    /// Returns how many sandboxes have been started and not removed.
    pub fn count(&self) -> usize {
        self.stacks.lock().unwrap().len()
    }
}
