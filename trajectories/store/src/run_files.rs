//! A run's files, in the hands of the one process that may change them.

use std::{
    collections::HashSet,
    fs::{self, File, TryLockError},
    io::ErrorKind,
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use factory_records::Run;
use futures::future::try_join_all;
use object_store::ObjectStoreExt;

use crate::{
    Bodies, Manifest, Store, Table,
    file::FileWriter,
    has_any,
    manifest::{manifest_name, run_key},
};

/// Files under the first size are merged, into files of about the second.
const SMALL_BYTES: u64 = 1 << 20;
const MERGED_BYTES: u64 = 16 << 20;

/// Held on a run's key. The system drops it if the process dies.
pub(crate) struct RunLock {
    pub store: Store,
    key: String,
    _file: File,
}

impl RunLock {
    /// None if another process has it.
    pub fn try_new(store: &Store, key: &str) -> Result<Option<Self>> {
        let file = store.lock_file(key)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let lock = Self { store: store.clone(), key: key.to_owned(), _file: file };
        // While this is there and unlocked, the next command knows to clear up.
        fs::create_dir_all(lock.journal_folder())?;
        Ok(Some(lock))
    }

    pub fn new(store: &Store, run: &str) -> Result<Self> {
        Self::try_new(store, &run_key(run, store.shard))?.ok_or_else(|| {
            anyhow!("another process is writing the run `{run}`\nhint: wait for it, or choose another --name")
        })
    }

    pub async fn manifest(&self) -> Result<Option<Manifest>> {
        self.store.document(&manifest_name(&self.key)).await
    }

    pub fn journal_folder(&self) -> PathBuf {
        self.store.folder.join("journal").join(&self.key)
    }

    pub fn release(self) -> Result<()> {
        Ok(fs::remove_dir(self.journal_folder())?)
    }

    /// Other tools read by glob, so a replaced file or one that a kill orphaned must go.
    pub async fn remove_files_but(&self, committed: Option<&Manifest>) -> Result<()> {
        let committed: HashSet<&str> =
            committed.into_iter().flat_map(Manifest::all_files).collect();
        for &table in Table::ALL {
            for file in self.store.list(&format!("{table}/{}", self.key)).await? {
                if !committed.contains(file.as_str()) {
                    self.store.objects.delete(&file.into()).await?;
                }
            }
        }
        Ok(())
    }

    /// The manifest goes first, and with it the run from every query.
    pub async fn remove_run(self) -> Result<()> {
        // One that this machine never had may be another's.
        if self.store.folder.join(manifest_name(&self.key)).exists() {
            self.store.remove_file(&manifest_name(&self.key)).await?;
        }
        let folders = Table::ALL.iter().map(|table| self.store.folder.join(table.to_string()));
        let folders = folders.map(|folder| folder.join(&self.key));
        folders.chain([self.journal_folder()]).try_for_each(remove_folder)
    }
}

pub(crate) fn remove_folder(folder: PathBuf) -> Result<()> {
    match fs::remove_dir_all(folder) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause.into()),
        _ => Ok(()),
    }
}

/// Nothing that is done here shows until `publish`.
pub(crate) struct RunFiles {
    pub lock: RunLock,
    pub manifest: Manifest,
}

impl RunFiles {
    pub fn new(lock: RunLock, run: Run) -> Self {
        Self { lock, manifest: Manifest::new(run) }
    }

    pub async fn put(&self, table: Table, bytes: Option<Vec<u8>>) -> Result<Option<String>> {
        let Some(bytes) = bytes else { return Ok(None) };
        let file = format!("{table}/{}/{:016x}.parquet", self.lock.key, rand::random::<u64>());
        self.lock.store.put_locally(&file, bytes).await?;
        Ok(Some(file))
    }

    pub async fn add(&mut self, files: Vec<(Table, Option<Vec<u8>>)>) -> Result<()> {
        let tables: Vec<Table> = files.iter().map(|(table, _)| *table).collect();
        let names = try_join_all(files.into_iter().map(|(table, bytes)| self.put(table, bytes)));
        for (table, name) in tables.into_iter().zip(names.await?) {
            self.manifest.files.entry(table).or_default().extend(name);
        }
        Ok(())
    }

    pub async fn add_bodies(&mut self, bodies: Bodies) -> Result<()> {
        self.add(bodies.0).await
    }

    /// Takes these trials' rows out of a table's files, rewriting only those that hold some.
    pub async fn drop_rows(
        &mut self,
        table: Table,
        files: &[String],
        trials: &HashSet<String>,
    ) -> Result<()> {
        for name in files.iter().filter(|_| !trials.is_empty()) {
            let file = self.lock.store.open_file(&self.manifest.run, table, name)?;
            if has_any(&file.mask("trial_id", |id| trials.contains(id))?) {
                let (kept, mut writer) =
                    (file.mask("trial_id", |id| !trials.contains(id))?, FileWriter::new(table)?);
                file.batches(Some(&kept))?.try_for_each(|batch| writer.write_batch(&batch?))?;
                self.replace(table, std::slice::from_ref(name), writer).await?;
            }
        }
        Ok(())
    }

    pub async fn merge_small_files(&mut self) -> Result<()> {
        for (table, files) in self.manifest.files.clone() {
            let (mut groups, mut bytes) = (Vec::<Vec<String>>::new(), MERGED_BYTES);
            for name in files {
                let size = fs::metadata(&self.lock.store.paths([name.as_str()])?[0])?.len();
                if size < SMALL_BYTES {
                    if bytes >= MERGED_BYTES {
                        groups.push(Vec::new());
                        bytes = 0;
                    }
                    groups.last_mut().into_iter().for_each(|group| group.push(name.clone()));
                    bytes += size;
                }
            }
            for group in groups.iter().filter(|group| group.len() > 1) {
                let mut writer = FileWriter::new(table)?;
                for name in group {
                    let file = self.lock.store.open_file(&self.manifest.run, table, name)?;
                    file.batches(None)?.try_for_each(|batch| writer.write_batch(&batch?))?;
                }
                self.replace(table, group, writer).await?;
            }
        }
        Ok(())
    }

    async fn replace(&mut self, table: Table, old: &[String], new: FileWriter) -> Result<()> {
        self.manifest.files.entry(table).or_default().retain(|name| !old.contains(name));
        self.add(vec![(table, new.finish()?)]).await
    }

    pub async fn publish(&mut self) -> Result<()> {
        self.manifest.tally.fill(&mut self.manifest.run);
        self.manifest.files.remove(&Table::Runs);
        self.add(vec![(Table::Runs, Table::Runs.encode(&[&self.manifest.run])?)]).await?;
        self.lock.store.put_document(&manifest_name(&self.lock.key), &self.manifest).await?;
        self.lock.remove_files_but(Some(&self.manifest)).await
    }
}
