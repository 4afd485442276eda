//! The files that a query reads: those of one snapshot, held open so that no writer can take them away.

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result};
use factory_records::Run;
use factory_store::{Manifest, Snapshot, Store, Table, TableFile};
use rayon::prelude::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// Left for spill files, connections to a bucket, and files that are opened only while they are read.
const RESERVED_DESCRIPTORS: u64 = 128;

/// One file of a table.
pub struct SourceFile {
    pub row_count: usize,
    pub byte_count: u64,
    name: String,
    run: Run,
    /// `None` if the limit on open files left no descriptor for it.
    handle: Option<Arc<TableFile>>,
}

impl SourceFile {
    /// Returns the open file, which it opens again if it is not held.
    pub fn open(&self, store: &Store, table: Table) -> Result<Arc<TableFile>> {
        if let Some(handle) = &self.handle {
            return Ok(handle.clone());
        }
        let file = store.open_file(&self.run, table, &self.name).ok().with_context(|| {
            format!(
                "cannot reopen {}, which a writer may have replaced during the query\n\
                 hint: run the query again, or raise `ulimit -n` so that all files stay open",
                self.name
            )
        })?;
        Ok(Arc::new(file))
    }
}

/// Opens the files of each of `tables`, oldest run first.
pub fn open_files(snapshot: &Snapshot, tables: &[Table]) -> Result<Vec<Vec<Arc<SourceFile>>>> {
    let held_runs = select_held_runs(&snapshot.manifests, tables);
    let open_table = |&table: &Table| {
        let names: Vec<&str> = snapshot.manifests.iter().flat_map(|run| run.files(table)).collect();
        let files = snapshot.files(&snapshot.manifests, table).zip(names).map(|(opened, name)| {
            let (manifest, file) = opened?;
            Ok(Arc::new(SourceFile {
                row_count: file.row_count(),
                byte_count: file.byte_count(),
                name: name.to_owned(),
                run: manifest.run.clone(),
                handle: held_runs.contains(manifest.run.run.as_str()).then(|| Arc::new(file)),
            }))
        });
        files.collect()
    };
    tables.iter().map(open_table).collect()
}

/// Returns the runs whose files stay open: all, if the limit on open files allows it. Otherwise
/// unfinished runs go first, then the newest, since writers replace their files.
fn select_held_runs<'a>(manifests: &'a [Manifest], tables: &[Table]) -> HashSet<&'a str> {
    let count_files = |manifest: &Manifest| -> u64 {
        tables.iter().map(|&table| manifest.files(table).count() as u64).sum()
    };
    let reserved = RESERVED_DESCRIPTORS + rayon::current_num_threads() as u64;
    let required = manifests.iter().map(count_files).sum::<u64>() + reserved;
    let mut available = raise_descriptor_limit(required).saturating_sub(reserved);
    let mut by_priority: Vec<&Manifest> = manifests.iter().rev().collect();
    by_priority.sort_by_key(|manifest| manifest.run.finished_at.is_some());
    let mut held_runs = HashSet::new();
    for manifest in by_priority {
        if let Some(remaining) = available.checked_sub(count_files(manifest)) {
            available = remaining;
            held_runs.insert(manifest.run.run.as_str());
        }
    }
    held_runs
}

/// Raises the soft limit on open files toward `required`, and returns the limit then in force.
fn raise_descriptor_limit(required: u64) -> u64 {
    let limit = getrlimit(Resource::Nofile);
    let current = limit.current.unwrap_or(u64::MAX);
    let target = required.min(limit.maximum.unwrap_or(u64::MAX));
    let raised = Rlimit { current: Some(target), ..limit };
    if target > current && setrlimit(Resource::Nofile, raised).is_ok() { target } else { current }
}
