//! A live trial's entries, one JSON line each, on local disk.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use factory_records::{Entry, Trajectory, Trial};

use crate::{Manifest, Store, format_v1, manifest::run_key};

pub struct Journal {
    file: File,
    path: PathBuf,
}

impl Journal {
    pub fn create(folder: &Path, trial: &Trial) -> Result<Self> {
        // The name sorts the tries of an attempt in order.
        let path = folder.join(format!("{:04}-{}.jsonl", trial.try_number, trial.trial_id));
        let file = File::create(&path).with_context(|| cannot_write(&path))?;
        let mut journal = Self { file, path };
        journal.append(&mut Entry::Trial(Box::new(trial.clone())))?;
        Ok(journal)
    }

    /// One write and no buffer, so that a kill loses nothing that was appended.
    pub fn append(&mut self, entry: &mut Entry) -> Result<()> {
        entry.redact();
        if matches!(entry, Entry::Calling(_)) {
            return Ok(());
        }
        let mut line = serde_json::to_vec(entry)?;
        line.push(b'\n');
        self.file.write_all(&line).with_context(|| cannot_write(&self.path))
    }

    /// Closes it, and gives the path to commit.
    pub fn close(self) -> PathBuf {
        self.path
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write the journal {}", path.display())
}

impl Store {
    pub(crate) fn journal_folders(&self) -> Vec<PathBuf> {
        all_in(&self.folder.join("journal")).into_iter().filter(|path| path.is_dir()).collect()
    }

    pub fn is_being_written(&self, manifest: &Manifest) -> bool {
        let mut shards = manifest.shards.iter().copied().map(Some).chain([None]);
        shards.any(|shard| is_locked(&self.folder, &run_key(&manifest.run.run, shard)))
    }

    /// Tries that are under way or not yet committed, and whose id starts with `prefix`.
    pub fn live_tries(&self, prefix: &str) -> impl Iterator<Item = Trajectory> {
        let journals = self.journal_folders().into_iter().flat_map(|folder| all_in(&folder));
        let is_wanted = move |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.split_once('-').is_some_and(|(_, id)| id.starts_with(prefix))
        };
        journals.filter(is_wanted).filter_map(|path| read(&path).ok()?)
    }
}

pub(crate) fn is_locked(store: &Path, key: &str) -> bool {
    File::open(store.join("journal").join(key).with_extension("lock"))
        .is_ok_and(|lock| lock.try_lock_shared().is_err())
}

pub(crate) fn all_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Reads up to the first line that a kill or a full disk cut off.
pub(crate) fn read(path: &Path) -> Result<Option<Trajectory>> {
    let lines: Vec<Vec<u8>> =
        BufReader::new(File::open(path)?).split(b'\n').collect::<io::Result<_>>()?;
    Ok(Trajectory::from_entries(lines.into_iter().map_while(|line| {
        serde_json::from_slice(&line).ok().or_else(|| format_v1::parse_entry(&line))
    })))
}
