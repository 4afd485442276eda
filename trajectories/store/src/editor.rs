//! Changes a run as a whole: adds finished trials to it, replaces some, or removes it.

use std::{collections::HashSet, fs::File};

use anyhow::Result;
use factory_records::{Run, Trial};

use crate::{
    Bodies, Store, Table,
    manifest::Tally,
    run_files::{RunFiles, RunLock, remove_folder},
};

pub struct RunEditor {
    files: RunFiles,
    /// The files that it had before.
    earlier: Vec<(Table, Vec<String>)>,
    pub trials: Vec<Trial>,
    pub tries: Vec<Trial>,
}

impl RunEditor {
    /// The store's run of this name, or else `run`.
    pub async fn open(store: &Store, run: Run) -> Result<Self> {
        let lock = RunLock::new(store, &run.run)?;
        let files = match lock.manifest().await? {
            Some(manifest) => RunFiles { lock, manifest },
            None => RunFiles::new(lock, run),
        };
        let rows = |table| -> Result<Vec<Trial>> {
            let parts = files
                .manifest
                .files(table)
                .map(|file| store.open_file(&files.manifest.run, table, file)?.rows(None));
            Ok(parts.collect::<Result<Vec<_>>>()?.concat())
        };
        let names = |table| (table, files.manifest.files(table).map(str::to_owned).collect());
        Ok(Self {
            earlier: Table::BODIES.map(names).to_vec(),
            trials: rows(Table::Trials)?,
            tries: rows(Table::Tries)?,
            files,
        })
    }

    pub fn run(&self) -> &Run {
        &self.files.manifest.run
    }

    pub fn run_mut(&mut self) -> &mut Run {
        &mut self.files.manifest.run
    }

    pub async fn add(&mut self, bodies: Bodies) -> Result<()> {
        self.files.add_bodies(bodies).await
    }

    /// Publishes `trials` and `tries` as they now stand. The earlier bodies of `outdated` trials go.
    pub async fn commit(mut self, outdated: &HashSet<String>) -> Result<()> {
        if self.trials.is_empty() {
            return self.files.lock.remove_run().await;
        }
        for (table, files) in &self.earlier {
            self.files.drop_rows(*table, files, outdated).await?;
        }
        let manifest = &mut self.files.manifest;
        (manifest.open_trials, manifest.tally) = (None, Tally::default());
        self.trials.iter().chain(&self.tries).for_each(|trial| manifest.tally.add(trial));
        manifest.files.retain(|table, _| Table::BODIES.contains(table));
        let rows = vec![
            (Table::Trials, Table::Trials.encode(&self.trials)?),
            (Table::Tries, Table::Tries.encode(&self.tries)?),
        ];
        self.files.add(rows).await?;
        self.files.merge_small_files().await?;
        self.files.publish().await?;
        self.files.lock.release()
    }

    pub fn leave_unchanged(self) -> Result<()> {
        self.files.lock.release()
    }
}

impl Store {
    /// Waits until no other import is under way, so that two cannot both store one trial.
    pub fn lock_for_import(&self) -> Result<File> {
        let file = self.lock_file("import")?;
        file.lock()?;
        Ok(file)
    }

    /// With its trajectories and artifacts. A run whose files are damaged can be removed too.
    pub async fn remove_run(&self, name: &str) -> Result<()> {
        let manifest = self.manifest(name).await?;
        let parts = manifest
            .shards
            .iter()
            .copied()
            .map(Some)
            .chain(manifest.shards.is_empty().then_some(None));
        let locks = parts
            .map(|shard| RunLock::new(&Self { shard, ..self.clone() }, name))
            .collect::<Result<Vec<_>>>()?;
        let files = manifest.files(Table::Trials).chain(manifest.files(Table::Tries));
        let trials = files
            .flat_map(|file| {
                self.open_file(&manifest.run, Table::Trials, file)?.rows::<Trial>(None)
            })
            .flatten();
        let trials: Vec<Trial> = trials.collect();
        for lock in locks {
            lock.remove_run().await?;
        }
        if let Some(bucket) = &self.bucket {
            let ids: HashSet<&str> = trials.iter().map(|trial| trial.trial_id.as_str()).collect();
            for file in bucket
                .names_under("artifacts")
                .await?
                .iter()
                .filter(|file| file.split('/').nth(1).is_some_and(|id| ids.contains(id)))
            {
                self.remove_file(file).await?;
            }
        }
        trials.iter().try_for_each(|trial| remove_folder(self.artifact_folder(&trial.trial_id)))
    }
}
