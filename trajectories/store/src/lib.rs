//! Immutable Parquet files, committed by one manifest per run. See `docs/store.md`.

mod baseline;
mod bodies;
mod bucket;
mod documents;
mod editor;
mod exclusions;
mod file;
mod format_v1;
mod journal;
mod manifest;
mod positioned;
mod run_files;
mod shard;
mod snapshot;
mod table;
mod writer;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, anyhow, ensure};
use object_store::local::LocalFileSystem;

use self::bucket::{Away, Bucket};
pub use baseline::Baseline;
pub use bodies::{Bodies, BodiesWriter};
pub use editor::RunEditor;
pub use exclusions::Exclusion;
pub use file::{Mask, TableFile, has_any, text_mask};
pub use journal::Journal;
pub use manifest::{Manifest, Spend};
pub use shard::Shard;
pub use snapshot::Snapshot;
pub use table::Table;
pub use writer::RunWriter;

/// Carried by every file. A store from a newer format is refused, never misread.
pub const FORMAT_VERSION: u32 = 2;

#[derive(Clone)]
pub struct Store {
    objects: Arc<LocalFileSystem>,
    /// The store, or its mirror.
    folder: PathBuf,
    bucket: Option<Arc<Bucket>>,
    /// The one whose part of a run it writes.
    pub shard: Option<Shard>,
}

impl Store {
    /// Opens a store to write to, making it if need be. A bucket that has answered before may be away.
    pub async fn create(place: &Path) -> Result<Self> {
        if !is_remote(place) {
            fs::create_dir_all(place).map_err(|cause| {
                anyhow!(
                    "cannot make the store {}: {cause}\nhint: pass a writable --store",
                    place.display()
                )
            })?;
        }
        let store = Self::attach(place).await?;
        store.sync_unless_away().await?;
        // Nothing is added to a store that a newer release has written to.
        store.manifests().await?;
        Ok(store)
    }

    pub async fn open(place: &Path) -> Result<Self> {
        ensure!(
            Self::may_exist(place),
            "there is no store at {}\nhint: `factory run` or `factory import` makes one; --store names another",
            place.display()
        );
        let store = Self::attach(place).await?;
        store.sync().await?;
        Ok(store)
    }

    pub fn may_exist(place: &Path) -> bool {
        is_remote(place) || place.is_dir()
    }

    /// Commits what killed runs left in their journals.
    async fn attach(place: &Path) -> Result<Self> {
        let url = place.to_string_lossy();
        ensure!(
            !is_remote(place) || url.starts_with("s3://"),
            "the store {url} is of no known kind\nhint: pass a folder, or s3://BUCKET/PREFIX, to --store"
        );
        let bucket = is_remote(place).then(|| Bucket::new(&url).map(Arc::new)).transpose()?;
        let folder = bucket.as_ref().map_or(place, |bucket| &bucket.folder).canonicalize()?;
        let store = Self {
            objects: Arc::new(LocalFileSystem::new_with_prefix(&folder)?.with_fsync(true)),
            folder,
            bucket,
            shard: None,
        };
        writer::recover_dead_runs(&store).await?;
        Ok(store)
    }

    /// Sends what waits, and learns what other machines have written.
    pub async fn sync(&self) -> Result<()> {
        let Some(bucket) = &self.bucket else { return Ok(()) };
        bucket.push().await?;
        bucket.pull().await
    }

    async fn sync_unless_away(&self) -> Result<()> {
        let is_known = self.bucket.as_ref().is_some_and(|bucket| bucket.is_known());
        self.sync()
            .await
            .or_else(|error| if is_known && error.is::<Away>() { Ok(()) } else { Err(error) })
    }

    /// Fails if any change has not reached the bucket.
    pub async fn flush(&self) -> Result<()> {
        let Some(bucket) = self.bucket.as_ref().filter(|bucket| bucket.waiting() > 0) else {
            return Ok(());
        };
        bucket.push().await.with_context(|| format!("nothing is lost: results wait in {}, and the next command on this machine sends them", self.folder.display()))
    }

    pub async fn check_writable(&self) -> Result<()> {
        let name = format!("probes/{:016x}", rand::random::<u64>());
        let sent = async { self.put_file(&name, Vec::new()).await.and(self.flush().await) }.await;
        sent.and(self.remove_file(&name).await)
    }

    pub fn is_in_bucket(&self) -> bool {
        self.bucket.is_some()
    }

    pub fn artifact_folder(&self, trial_id: &str) -> PathBuf {
        self.folder.join("artifacts").join(trial_id)
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    fn lock_file(&self, name: &str) -> Result<File> {
        let folder = self.folder.join("journal");
        let made = fs::create_dir_all(&folder)
            .and_then(|()| File::create(folder.join(name).with_extension("lock")));
        made.map_err(|cause| {
            anyhow!("cannot write to {}: {cause}\nhint: pass a writable --store", folder.display())
        })
    }
}

fn check_version(file: &str, version: u32) -> Result<()> {
    ensure!(
        version <= FORMAT_VERSION,
        "{file} has store format {version}, and this factory reads up to {FORMAT_VERSION}\n\
         hint: upgrade factory"
    );
    Ok(())
}

fn is_remote(place: &Path) -> bool {
    place.to_string_lossy().contains("://")
}
