//! The store at one moment: each trial in it exactly once, whatever writers do meanwhile.

use std::{
    collections::{HashMap, HashSet},
    path::PathBuf,
};

use anyhow::{Result, anyhow};
use factory_records::{Event, Run, Trajectory, Trial};
use rayon::prelude::*;
use serde::de::DeserializeOwned;

use crate::{Exclusion, Manifest, Store, Table, TableFile};

pub struct Snapshot<'a> {
    pub store: &'a Store,
    /// Oldest first.
    pub manifests: Vec<Manifest>,
    pub exclusions: Vec<Exclusion>,
}

impl Store {
    async fn snapshot(&self) -> Result<Snapshot<'_>> {
        let (manifests, exclusions) = futures::try_join!(self.manifests(), self.exclusions())?;
        Ok(Snapshot { store: self, manifests, exclusions })
    }

    /// Runs `work`, which may block, and again if a writer removed one of its files meanwhile.
    pub async fn read<T>(&self, work: impl Fn(&Snapshot) -> Result<T>) -> Result<T> {
        loop {
            let snapshot = self.snapshot().await?;
            let result = tokio::task::block_in_place(|| work(&snapshot));
            if result.is_ok() {
                return result;
            }
            self.sync_unless_away().await?;
            let newer = self.manifests().await?;
            let kept: HashSet<&str> = newer.iter().flat_map(Manifest::all_files).collect();
            if snapshot
                .manifests
                .iter()
                .flat_map(Manifest::all_files)
                .all(|file| kept.contains(file))
            {
                return result;
            }
        }
    }

    pub async fn trials(&self, run: &str) -> Result<Vec<Trial>> {
        self.read(|snapshot| snapshot.rows(snapshot.run(run)?, Table::Trials)).await
    }

    pub async fn trajectories(&self, trials: &[Trial]) -> Result<Vec<Trajectory>> {
        self.read(|snapshot| snapshot.trajectories(trials.to_vec())).await
    }

    /// Opens a file of `table` that the manifest of `run` names. It may block, to copy it from a bucket.
    pub fn open_file(&self, run: &Run, table: Table, file: &str) -> Result<TableFile> {
        TableFile::open(run, table, &self.paths([file])?[0])
    }

    /// Where tables' files can be read. It may block, to copy them from a bucket.
    pub fn paths<'a>(
        &self,
        files: impl IntoIterator<Item = &'a str> + Clone,
    ) -> Result<Vec<PathBuf>> {
        self.bucket.iter().try_for_each(|bucket| bucket.fetch(files.clone().into_iter()))?;
        Ok(files.into_iter().map(|file| self.folder.join(file)).collect())
    }
}

impl Snapshot<'_> {
    /// By its name or, failing that, by the name of the folder that it was imported from.
    pub fn find_run(&self, name: &str) -> Option<&Manifest> {
        let all = || self.manifests.iter();
        let mut by_folder = all().filter(|manifest| {
            manifest.run.source.as_deref().and_then(|folder| folder.rsplit('/').next())
                == Some(name)
        });
        let named = all().find(|manifest| manifest.run.run == name);
        named.or_else(|| by_folder.next().filter(|_| by_folder.next().is_none()))
    }

    pub fn run(&self, name: &str) -> Result<&Manifest> {
        self.find_run(name).ok_or_else(|| {
            let names = self.manifests.iter().rev().map(|manifest| manifest.run.run.as_str());
            anyhow!("the store has no run `{name}`\nhint: {}", factory_input::suggest(name, names))
        })
    }

    /// The files of these runs, to be read on all cores.
    pub fn files<'m>(
        &self,
        runs: impl IntoIterator<Item = &'m Manifest>,
        table: Table,
    ) -> impl IndexedParallelIterator<Item = Result<(&'m Manifest, TableFile)>> {
        let files = runs.into_iter().flat_map(|run| run.files(table).map(move |file| (run, file)));
        let files: Vec<_> = files.collect();
        // Many at once. One that fails says so again when it is opened.
        let _ = self
            .store
            .bucket
            .as_ref()
            .map(|bucket| bucket.fetch(files.iter().map(|(_, file)| *file)));
        files
            .into_par_iter()
            .map(move |(run, file)| Ok((run, self.store.open_file(&run.run, table, file)?)))
    }

    /// What `read` gives for each file, in the files' order.
    pub fn gather<'m, T: Send>(
        &self,
        runs: impl IntoIterator<Item = &'m Manifest>,
        table: Table,
        read: impl Fn(&TableFile) -> Result<Vec<T>> + Sync,
    ) -> Result<Vec<T>> {
        let parts = self.files(runs, table).map(|file| read(&file?.1));
        Ok(parts.collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
    }

    pub fn rows<T: DeserializeOwned + Send>(&self, run: &Manifest, table: Table) -> Result<Vec<T>> {
        self.gather([run], table, |file| file.rows(None))
    }

    /// These trials with their steps, calls and tests, but not their events.
    pub fn trajectories(&self, trials: Vec<Trial>) -> Result<Vec<Trajectory>> {
        let names: HashSet<&str> = trials.iter().map(|trial| trial.run.as_str()).collect();
        let runs = || self.manifests.iter().filter(|manifest| names.contains(&*manifest.run.run));
        let ids: HashSet<&str> = trials.iter().map(|trial| trial.trial_id.as_str()).collect();
        let mut all: HashMap<&str, Trajectory> =
            ids.iter().map(|&id| (id, Trajectory::default())).collect();
        macro_rules! fill {
            ($table:expr, $field:ident: $row:ident) => {
                for row in
                    self.gather::<factory_records::$row>(runs(), $table, |file| file.rows_of(&ids))?
                {
                    if let Some(whole) = all.get_mut(row.trial_id.as_str()) {
                        whole.$field.push(row);
                    }
                }
            };
        }
        fill!(Table::Steps, steps: Step);
        fill!(Table::ToolCalls, tool_calls: ToolCall);
        fill!(Table::Tests, tests: TestResult);
        let whole = |trial: &Trial| Trajectory {
            trial: trial.clone(),
            ..all.remove(trial.trial_id.as_str()).unwrap_or_default()
        };
        Ok(trials.iter().map(whole).collect())
    }

    pub fn events(&self, trial: &Trial) -> Result<Vec<Event>> {
        let ids = HashSet::from([trial.trial_id.as_str()]);
        self.gather([self.run(&trial.run)?], Table::Events, |file| file.rows_of(&ids))
    }
}
