//! Writes a live run: its plan at once, and its tries as they end.

use std::{collections::BTreeMap, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use factory_records::{Run, RunKind, Trajectory, Trial, now};

use crate::{
    Bodies, Manifest, Shard, Spend, Store, Table, journal,
    run_files::{RunFiles, RunLock},
};

/// How much journal goes into one set of files, which bounds a commit's memory.
const COMMIT_BYTES: u64 = 32 << 20;

pub struct RunWriter {
    files: RunFiles,
    /// By slot: the attempts that have no final record yet.
    open: BTreeMap<String, Trial>,
}

impl RunWriter {
    /// Starts a run in which every planned attempt already has its row.
    pub async fn create(store: &Store, run: Run, planned: Vec<Trial>) -> Result<Self> {
        let (name, lock) = (&run.run, RunLock::new(store, &run.run)?);
        let is_ours = |shards: &[Shard]| {
            store.shard.is_some_and(|own| {
                !shards.contains(&own) && shards.first().is_some_and(|other| other.of == own.of)
            })
        };
        ensure!(
            store
                .manifests()
                .await?
                .iter()
                .all(|other| other.run.run != *name || is_ours(&other.shards)),
            "the store already has a run `{name}`\nhint: choose another --name, or finish that one with --resume"
        );
        let run = Run { shard: store.shard.map(|shard| shard.to_string()), ..run };
        let open = planned.into_iter().map(|trial| (trial.slot(), trial)).collect();
        let mut writer = Self { files: RunFiles::new(lock, run), open };
        writer.commit_batch(Vec::new()).await?;
        Ok(writer)
    }

    /// Takes over a run whose writer has gone.
    pub async fn reopen(store: &Store, name: &str) -> Result<Self> {
        let Manifest { run: Run { run: name, kind, .. }, shards, .. } =
            store.manifest(name).await?;
        let remedy =
            shards.first().map_or("leave out --shard".to_owned(), |Shard { of, .. }| {
                format!("resume each part that has begun, with --shard I/{of}")
            });
        ensure!(
            store.shard.map_or(shards.is_empty(), |own| shards.contains(&own)),
            "the run `{name}` was not split in that way\nhint: {remedy}"
        );
        ensure!(
            !matches!(kind, RunKind::Imported | RunKind::RealUse),
            "the run `{name}` was made by another tool, or by `factory agent`\nhint: finish it there, and import it again; or use `factory agent --resume`"
        );
        let lock = RunLock::new(store, &name)?;
        let manifest = lock.manifest().await?.context("the run has just been removed")?;
        Self::take_over(lock, manifest).await
    }

    async fn take_over(lock: RunLock, manifest: Manifest) -> Result<Self> {
        let mut open = BTreeMap::new();
        if let Some(file) = &manifest.open_trials {
            let rows =
                lock.store.open_file(&manifest.run, Table::Trials, file)?.rows::<Trial>(None)?;
            open.extend(rows.into_iter().map(|trial| (trial.slot(), trial)));
        }
        let mut writer = Self { files: RunFiles { lock, manifest }, open };
        writer.commit_all().await?;
        writer.files.lock.remove_files_but(Some(&writer.files.manifest)).await?;
        Ok(writer)
    }

    pub fn run(&self) -> &Run {
        &self.files.manifest.run
    }

    pub fn spend(&self) -> Spend {
        self.files.manifest.spend()
    }

    /// Marks a reopened run as live again, with what it is now asked to do.
    pub async fn restart(&mut self, spec: String) -> Result<()> {
        let run = &mut self.files.manifest.run;
        (run.spec, run.finished_at) = (spec, None);
        self.files.publish().await
    }

    /// Plans more attempts.
    pub async fn extend(&mut self, planned: Vec<Trial>) -> Result<()> {
        self.files.manifest.run.planned += planned.len() as u32;
        self.open.extend(planned.into_iter().map(|trial| (trial.slot(), trial)));
        self.commit_batch(Vec::new()).await
    }

    pub fn open_trials(&self) -> impl Iterator<Item = &Trial> {
        self.open.values()
    }

    pub fn journal_folder(&self) -> PathBuf {
        self.files.lock.journal_folder()
    }

    /// Moves closed journals into Parquet. The tries of an attempt must come in order.
    pub async fn commit(&mut self, journals: Vec<PathBuf>) -> Result<()> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut journals = journals.into_iter().peekable();
        while let Some(path) = journals.next() {
            bytes += fs::metadata(&path)?.len();
            batch.push(path);
            if bytes >= COMMIT_BYTES || journals.peek().is_none() {
                let read = batch.iter().filter_map(|path| journal::read(path).transpose());
                self.commit_batch(read.collect::<Result<_>>()?).await?;
                batch.drain(..).try_for_each(fs::remove_file)?;
                bytes = 0;
            }
        }
        Ok(())
    }

    /// Once no journal is being written to.
    pub async fn commit_all(&mut self) -> Result<()> {
        self.commit(journal::all_in(&self.journal_folder())).await
    }

    pub async fn finish(mut self) -> Result<()> {
        self.files.manifest.run.finished_at = Some(now());
        self.files.merge_small_files().await?;
        self.files.publish().await?;
        self.files.lock.release()
    }

    async fn commit_batch(&mut self, mut batch: Vec<Trajectory>) -> Result<()> {
        let (mut settled, mut replaced) = (Vec::new(), Vec::new());
        batch.retain_mut(|Trajectory { trial, .. }| {
            let slot = trial.slot();
            // A kill between a commit and the removal of its journals brings them here again.
            if self.open.get(&slot).is_none_or(|open| open.try_number >= trial.try_number) {
                return false;
            }
            // A journal of format version 1 has no limits.
            trial.limits.clone_from(&self.open[&slot].limits);
            replaced.extend(self.open.remove(&slot).filter(|earlier| earlier.try_number > 0));
            self.files.manifest.tally.add(trial);
            if trial.is_open() {
                self.open.insert(slot, trial.clone());
            } else {
                settled.push(trial.clone());
            }
            true
        });
        for whole in &batch {
            self.files.lock.store.note_artifacts(&whole.trial.trial_id).await?;
        }
        self.files.add_bodies(Bodies::encode(&batch)?).await?;
        let rows = vec![
            (Table::Trials, Table::Trials.encode(&settled)?),
            (Table::Tries, Table::Tries.encode(&replaced)?),
        ];
        self.files.add(rows).await?;
        let open = Table::Trials.encode(&self.open.values().collect::<Vec<_>>())?;
        self.files.manifest.open_trials = self.files.put(Table::Trials, open).await?;
        self.files.publish().await
    }
}

/// Commits what killed writers left in journals, and removes the files that they never committed.
pub(crate) async fn recover_dead_runs(store: &Store) -> Result<()> {
    for folder in store.journal_folders() {
        // A store that cannot be written to can still be read.
        let key = folder.file_name().unwrap_or_default().to_string_lossy();
        let Ok(Some(lock)) = RunLock::try_new(store, &key) else { continue };
        match lock.manifest().await? {
            Some(manifest) => RunWriter::take_over(lock, manifest).await?.files.lock.release()?,
            None => lock.remove_run().await?,
        }
    }
    Ok(())
}
