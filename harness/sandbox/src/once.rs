//! Work that is done once for each key, however many ask at once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use tokio::sync::OnceCell;

pub(crate) struct OncePerKey<T>(Mutex<HashMap<String, Arc<OnceCell<T>>>>);

impl<T: Clone> OncePerKey<T> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub async fn get(&self, key: &str, make: impl Future<Output = T>) -> T {
        let cell = self.0.lock().unwrap().entry(key.to_owned()).or_default().clone();
        cell.get_or_init(|| make).await.clone()
    }
}
