//! Decides which run each found trial goes to, so that none is stored twice.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;
use factory_records::{Run, RunKind, digest};
use factory_store::{Snapshot, Store, Table};
use serde::Deserialize;

use crate::{
    copies::select_copies,
    found::{Found, Origin, State},
    label::harmonise,
    source::Source,
};

/// The trials that go to one run.
pub(crate) struct Batch {
    pub run: Run,
    pub found: Vec<Found>,
    /// Logs in it that a graded trial now holds too.
    pub superseded: HashSet<String>,
}

#[derive(Deserialize)]
struct Stored {
    trial_id: String,
    run: String,
    source: Option<String>,
    conversation_id: Option<String>,
}

/// Also gives the trials that another run holds, and that are left as they are.
pub(crate) async fn place(
    store: &Store,
    mut found: Vec<Found>,
) -> Result<(Vec<Batch>, Vec<Found>)> {
    let masked_ids = found.iter().filter_map(|found| found.masked_trial_id.as_deref());
    let ids: HashSet<&str> =
        found.iter().map(|found| &*found.trial.trial_id).chain(masked_ids).collect();
    let read = |snapshot: &Snapshot| {
        let mut homes = HashMap::new();
        for table in [Table::Trials, Table::Tries] {
            let stored = snapshot.gather::<Stored>(&snapshot.manifests, table, |file| {
                file.rows(Some(&file.mask("trial_id", |id| ids.contains(id))?))
            })?;
            homes.extend(stored.into_iter().map(|one| (one.trial_id, one.run)));
        }
        Ok((homes, snapshot.manifests.clone()))
    };
    let (homes, manifests) = store.read(read).await?;
    for found in &mut found {
        if let Some(masked_id) = found.masked_trial_id.take_if(|id| homes.contains_key(id)) {
            found.trial.trial_id = masked_id;
        }
    }
    let mut by_origin: Vec<Vec<Found>> = Vec::new();
    let mut places = HashMap::new();
    for one in found {
        let place = *places.entry(one.origin.id.clone()).or_insert(by_origin.len());
        by_origin.resize_with(by_origin.len().max(place + 1), Vec::new);
        by_origin[place].push(one);
    }

    let runs = || manifests.iter().map(|manifest| &manifest.run);
    let mut names: HashSet<String> = runs().map(|run| run.run.clone()).collect();
    let (mut batches, mut elsewhere) = (BTreeMap::<String, Batch>::new(), Vec::new());
    for mut found in by_origin {
        harmonise(&mut found);
        let origin = found[0].origin.clone();
        let held: HashSet<&String> =
            found.iter().filter_map(|one| homes.get(&one.trial.trial_id)).collect();
        let known = runs().find(|run| run.source_id.as_ref() == Some(&origin.id));
        let known =
            known.or_else(|| runs().find(|run| run.kind == origin.kind && held.contains(&run.run)));
        let run = known.cloned().unwrap_or_else(|| new_run(&origin, &mut names));
        let is_ours =
            |one: &Found| homes.get(&one.trial.trial_id).is_none_or(|home| *home == run.run);
        let (found, others): (Vec<_>, Vec<_>) = found.into_iter().partition(is_ours);
        elsewhere.extend(others);
        if !found.is_empty() {
            batch_for(&mut batches, &run).found.extend(found);
        }
    }
    Ok((batches.into_values().collect(), elsewhere))
}

/// As `place`, for logs, which are also known by their conversation. A graded trial's copy is the one kept.
pub(crate) async fn place_logs(
    store: &Store,
    source: &Source,
    mut logs: Vec<Found>,
) -> Result<(Vec<Batch>, Vec<Found>)> {
    let conversations = |snapshot: &Snapshot, kind| {
        let runs = snapshot.manifests.iter().filter(move |manifest| manifest.run.kind == kind);
        snapshot.gather::<Stored>(runs, Table::Trials, |file| {
            file.rows(Some(&file.mask("conversation_id", |_| true)?))
        })
    };
    let stored = store.read(|snapshot| conversations(snapshot, RunKind::RealUse)).await?;
    if logs.is_empty() && stored.is_empty() {
        return Ok(Default::default());
    }
    let graded = store.read(|snapshot| conversations(snapshot, RunKind::Imported)).await?;
    let graded: HashSet<String> =
        graded.into_iter().filter_map(|row| row.conversation_id).collect();
    let mut ids: HashMap<String, String> = stored
        .iter()
        .filter_map(|row| Some((row.conversation_id.clone()?, row.trial_id.clone())))
        .collect();
    // Parts of a conversation that were stored as separate trials.
    let mut merged_ids = HashSet::new();
    for log in logs.iter_mut().filter(|log| log.state == State::Finished) {
        let own_ids = log.trial.conversation_id.iter().chain(&log.session_ids);
        let stored_ids: Vec<String> = own_ids.filter_map(|id| ids.get(id)).cloned().collect();
        log.trial.trial_id = stored_ids.first().unwrap_or(&log.trial.trial_id).clone();
        if !log.is_offshoot {
            merged_ids.extend(stored_ids);
        }
        if let Some(conversation_id) = &log.trial.conversation_id {
            ids.insert(conversation_id.clone(), log.trial.trial_id.clone());
        }
    }
    for log in &logs {
        merged_ids.remove(&log.trial.trial_id);
    }
    let is_graded = |log: &Found| {
        log.trial.conversation_id.iter().chain(&log.session_ids).any(|id| graded.contains(id))
    };
    let (held, logs): (Vec<_>, Vec<_>) =
        select_copies(source, logs).into_iter().partition(is_graded);
    let included: HashSet<String> = logs.iter().flat_map(|log| log.includes.clone()).collect();
    let (batches, mut elsewhere) = place(store, logs).await?;
    let mut batches = batches.into_iter().map(|batch| (batch.run.run.clone(), batch)).collect();
    for log in stored.into_iter().filter(|log| {
        log.conversation_id.as_ref().is_some_and(|id| graded.contains(id))
            || merged_ids.contains(&log.trial_id)
            || log.source.as_ref().is_some_and(|file| included.contains(file))
    }) {
        batch_for(&mut batches, &store.manifest(&log.run).await?.run)
            .superseded
            .insert(log.trial_id);
    }
    elsewhere.extend(held);
    Ok((batches.into_values().collect(), elsewhere))
}

fn batch_for<'a>(batches: &'a mut BTreeMap<String, Batch>, run: &Run) -> &'a mut Batch {
    let empty = || Batch { run: run.clone(), found: Vec::new(), superseded: HashSet::new() };
    batches.entry(run.run.clone()).or_insert_with(empty)
}

/// Under its own name, with a suffix if another run has that.
fn new_run(origin: &Origin, taken: &mut HashSet<String>) -> Run {
    let mut name = origin.name.replace(char::is_control, " ");
    while !taken.insert(name.clone()) {
        name = format!("{name}-{:.6}", digest(&origin.id));
    }
    Run {
        source: origin.folder.clone(),
        source_id: Some(origin.id.clone()),
        ..Run::new(&name, origin.kind)
    }
}
