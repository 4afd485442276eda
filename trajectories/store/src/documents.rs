//! Small JSON files beside the tables: manifests, harnesses, proposals and decisions.

use std::{fs, io::ErrorKind};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt, path::Path};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use walkdir::WalkDir;

use crate::{FORMAT_VERSION, Store, check_version};

#[derive(Serialize)]
struct Versioned<'a, T> {
    format_version: u32,
    #[serde(flatten)]
    document: &'a T,
}

#[derive(Deserialize)]
struct Version {
    format_version: u32,
}

impl Store {
    pub async fn put_document(&self, name: &str, document: &impl Serialize) -> Result<()> {
        let versioned = Versioned { format_version: FORMAT_VERSION, document };
        self.put_file(name, serde_json::to_vec_pretty(&versioned)?).await
    }

    pub async fn put_file(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.change(name, self.put_locally(name, bytes)).await
    }

    /// For a table's file, which goes to a bucket with the manifest that names it.
    pub(crate) async fn put_locally(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let written = self.objects.put(&Path::from(name), bytes.into()).await;
        written.map(drop).with_context(|| format!("cannot write {name} to the store"))
    }

    pub(crate) async fn remove_file(&self, name: &str) -> Result<()> {
        let remove = async {
            match self.objects.delete(&name.into()).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(cause) => Err(cause.into()),
            }
        };
        self.change(name, remove).await
    }

    async fn change(&self, name: &str, write: impl Future<Output = Result<()>>) -> Result<()> {
        let Some(bucket) = &self.bucket else { return write.await };
        bucket.change(name, write).await?;
        bucket.offer().await
    }

    /// Artifacts are written straight to the folder, so a bucket must be told of them.
    pub(crate) async fn note_artifacts(&self, trial_id: &str) -> Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        let files: Vec<_> = WalkDir::new(self.artifact_folder(trial_id))
            .into_iter()
            .flatten()
            .filter(|entry| entry.file_type().is_file())
            .collect();
        for file in files {
            bucket
                .change(&file.path().strip_prefix(&self.folder)?.to_string_lossy(), async {
                    Ok(())
                })
                .await?;
        }
        Ok(())
    }

    pub async fn document<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        read(&self.objects.path_to_filesystem(&name.into())?)
    }

    /// Every document under `folder`, in no particular order.
    pub async fn documents<T: DeserializeOwned>(&self, folder: &str) -> Result<Vec<T>> {
        let names = self.list(folder).await?.into_iter().filter(|name| name.ends_with(".json"));
        names.filter_map(|name| read(&self.folder.join(name)).transpose()).collect()
    }

    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let listing = self.objects.list(Some(&Path::from(folder)));
        Ok(listing.map_ok(|file| file.location.to_string()).try_collect().await?)
    }
}

/// On this thread: handing each small file to another costs more than the read.
fn read<T: DeserializeOwned>(path: &std::path::Path) -> Result<Option<T>> {
    let file = path.display().to_string();
    let bytes = match fs::read(path) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        found => found.with_context(|| format!("cannot read {file}"))?,
    };
    let damaged = || format!("{file} is damaged; restore it or move it out of the store");
    let version: Version = serde_json::from_slice(&bytes).with_context(damaged)?;
    check_version(&file, version.format_version)?;
    serde_json::from_slice(&bytes).with_context(damaged)
}
