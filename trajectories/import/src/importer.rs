//! Reads what was found, a part at a time on each core, and commits it run by run.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    num::NonZeroUsize,
    path::Path,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use factory_models::Registry;
use factory_records::{Instant, Run, RunKind, Trajectory, Trial};
use factory_store::{Bodies, BodiesWriter, RunEditor, Store};
use futures::{StreamExt, TryStreamExt, stream};
use rayon::{ThreadPool, ThreadPoolBuilder};
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    Finds, Receipt, blame,
    copies::{Relation, apply_grade, compare_with_stored, report_ignored_copy, select_copies},
    found::{Found, State},
    label::{Labels, NO_PROMPT, calls_model},
    place::{Batch, place, place_logs},
    receipt::Change,
    settings::find_variants,
    source::Source,
    totals::{Prices, assemble, settle},
};

/// A core holds this much of the source at a time, so these two bound the memory.
const PART_BYTES: u64 = 16 << 20;
const MOST_CORES: usize = 8;
/// How many stored trajectories are loaded at a time to receive a new grade.
const MERGE_BATCH_SIZE: usize = 64;

pub struct Importer {
    /// The harness's name, in place of the source's.
    pub harness: Option<String>,
    /// For trials whose source names none.
    pub model: Option<String>,
    pub registry: Registry,
}

struct Shared {
    store: Store,
    source: Source,
    labels: Labels,
    prices: Prices,
    cores: ThreadPool,
    receipt: Mutex<Receipt>,
    /// The settings of each harness, by its name and then its hash.
    settings: Mutex<BTreeMap<String, BTreeMap<String, Value>>>,
}

/// A trial as it is to be stored, and how that differs from before.
struct Row {
    trial: Trial,
    change: Change,
    state: State,
    settings: Value,
    /// A copy with a later grade and fewer steps, which is yet to be merged with the stored trial.
    regraded: Option<Box<Trajectory>>,
}

impl Importer {
    pub async fn import(self, store: &Store, finds: Finds) -> Result<Receipt> {
        let _only_import = tokio::task::block_in_place(|| store.lock_for_import())?;
        let cores =
            std::thread::available_parallelism().map_or(1, NonZeroUsize::get).min(MOST_CORES);
        let shared = Arc::new(Shared {
            store: store.clone(),
            source: finds.source,
            labels: Labels::new(self.harness, self.model),
            prices: Prices::new(self.registry),
            cores: ThreadPoolBuilder::new().num_threads(cores).build()?,
            receipt: Mutex::new(Receipt { other_files: finds.other_files, ..Receipt::default() }),
            settings: Mutex::default(),
        });
        let (logs, graded) =
            finds.found.into_iter().partition(|one| one.origin.kind == RunKind::RealUse);
        // Graded trials first, as a log that one of them holds is not stored again.
        let (batches, elsewhere) = place(store, select_copies(&shared.source, graded)).await?;
        shared.store_all(batches, &elsewhere).await?;
        let (batches, elsewhere) = place_logs(store, &shared.source, logs).await?;
        shared.store_all(batches, &elsewhere).await?;

        let mut receipt = std::mem::take(&mut *shared.receipt());
        receipt.runs.sort();
        receipt.runs_without_model.sort();
        let settings = shared.settings.lock().expect("no holder panics");
        let variants = settings.iter().filter_map(|(harness, settings_by_hash)| {
            Some((harness.clone(), find_variants(settings_by_hash)?))
        });
        Ok(Receipt {
            skipped: shared.source.errors.list_entries(),
            warnings: shared.source.warnings.list_entries(),
            variants: variants.collect(),
            ..receipt
        })
    }
}

impl Shared {
    fn receipt(&self) -> std::sync::MutexGuard<'_, Receipt> {
        self.receipt.lock().expect("no holder panics")
    }

    async fn store_all(self: &Arc<Self>, batches: Vec<Batch>, elsewhere: &[Found]) -> Result<()> {
        elsewhere.iter().for_each(|one| self.receipt().count(&one.trial, Change::Unchanged));
        // More runs than cores, as each waits for the disk when it commits.
        let runs = stream::iter(batches).map(|batch| tokio::spawn(self.clone().store_run(batch)));
        let done: Vec<_> = runs.buffer_unordered(2 * MOST_CORES).try_collect().await?;
        done.into_iter().collect()
    }

    async fn store_run(self: Arc<Self>, Batch { run, found, superseded }: Batch) -> Result<()> {
        let name = run.run.clone();
        let mut editor = RunEditor::open(&self.store, run).await?;
        let stored = editor
            .trials
            .iter()
            .chain(&editor.tries)
            .map(|trial| (trial.trial_id.clone(), trial.clone()));
        let stored = Arc::new(stored.collect::<HashMap<_, _>>());
        let origin = found.first().map(|one| one.origin.clone());
        let mut outdated = superseded;
        if origin.as_ref().is_some_and(|origin| origin.is_whole) {
            // On resuming, both tools erase what had not finished and start it afresh.
            let present: HashSet<&String> = found.iter().map(|one| &one.trial.trial_id).collect();
            let gone = stored
                .values()
                .filter(|trial| trial.try_number == 0 && !present.contains(&trial.trial_id));
            outdated.extend(gone.map(|trial| trial.trial_id.clone()));
        }

        let read = |part: Vec<Found>| {
            let (shared, stored, name) = (self.clone(), stored.clone(), name.clone());
            let (done, result) = oneshot::channel();
            self.cores.spawn_fifo(move || _ = done.send(shared.read_part(part, &name, &stored)));
            result
        };
        let (mut parts, mut rows) =
            (stream::iter(parts(found)).map(read).buffered(MOST_CORES), Vec::new());
        while let Some(part) = parts.next().await {
            let (read, bodies) = part??;
            editor.add(bodies).await?;
            rows.extend(read);
        }
        editor.add(self.merge_grades(&mut rows, &stored).await?).await?;
        self.note(&name, &rows);
        rows.retain(|row| row.change != Change::Unchanged);
        if rows.is_empty() && outdated.is_empty() {
            return editor.leave_unchanged();
        }
        outdated.extend(
            rows.iter()
                .filter(|row| row.change == Change::Updated)
                .map(|row| row.trial.trial_id.clone()),
        );
        apply(&mut editor, rows, &outdated, origin.map_or(0, |origin| origin.planned));
        editor.commit(&outdated).await
    }

    /// Gives the stored steps to each row that has only a new grade. Returns those rows' bodies.
    async fn merge_grades(
        &self,
        rows: &mut [Row],
        stored: &HashMap<String, Trial>,
    ) -> Result<Bodies> {
        let mut bodies = BodiesWriter::default();
        let mut rows: Vec<&mut Row> =
            rows.iter_mut().filter(|row| row.regraded.is_some()).collect();
        for rows in rows.chunks_mut(MERGE_BATCH_SIZE) {
            let trials: Vec<Trial> =
                rows.iter().map(|row| stored[&row.trial.trial_id].clone()).collect();
            for (row, trajectory) in rows.iter_mut().zip(self.store.trajectories(&trials).await?) {
                let merged = apply_grade(trajectory, *row.regraded.take().unwrap_or_default());
                row.trial = merged.trial.clone();
                bodies.add(&[merged])?;
            }
        }
        bodies.finish()
    }

    fn note(&self, run: &str, rows: &[Row]) {
        let mut settings = self.settings.lock().expect("no holder panics");
        // An export has each trial's hash, and none of the settings that it was computed from.
        for row in rows.iter().filter(|row| {
            row.trial.outcome.is_some() && !matches!(row.state, State::Restored { .. })
        }) {
            let settings_by_hash = settings.entry(row.trial.harness.clone()).or_default();
            settings_by_hash
                .entry(row.trial.harness_hash.clone())
                .or_insert_with(|| row.settings.clone());
        }
        let mut receipt = self.receipt();
        rows.iter().for_each(|row| receipt.count(&row.trial, row.change));
        receipt.runs.extend(rows.first().map(|_| run.to_owned()));
        if rows.iter().any(|Row { trial, .. }| {
            trial.outcome.is_some() && trial.model.is_none() && calls_model(trial)
        }) {
            receipt.runs_without_model.push(run.to_owned());
        }
    }

    fn read_part(
        &self,
        part: Vec<Found>,
        run: &str,
        stored: &HashMap<String, Trial>,
    ) -> Result<(Vec<Row>, Bodies)> {
        let (mut rows, mut changed) = (Vec::new(), BodiesWriter::default());
        for found in part {
            let stored = stored.get(&found.trial.trial_id);
            let mut trajectory = self.read(&found, run, stored);
            let relation = stored.map(|stored| self.compare(&found, stored, &mut trajectory.trial));
            let change = match relation {
                None => Change::New,
                Some(Relation::Newer | Relation::RegradedWithFewerSteps) => Change::Updated,
                Some(_) => Change::Unchanged,
            };
            let mut row = Row {
                trial: trajectory.trial.clone(),
                change,
                state: found.state,
                settings: found.settings,
                regraded: None,
            };
            if relation == Some(Relation::RegradedWithFewerSteps) {
                row.regraded = Some(Box::new(trajectory));
            } else if change != Change::Unchanged {
                changed.add(&[trajectory])?;
            }
            rows.push(row);
        }
        Ok((rows, changed.finish()?))
    }

    /// Compares `trial`, which was read from `found`, with its `stored` row, and reports it if it
    /// is ignored. Gives `trial` the stored attempt number.
    fn compare(&self, found: &Found, stored: &Trial, trial: &mut Trial) -> Relation {
        // A trial that joins another variant is numbered among that variant's attempts.
        let is_moved = found.has_ignored_settings && trial.harness_hash != stored.harness_hash;
        trial.attempt = if is_moved { 0 } else { stored.attempt };
        let stored_path = stored.source.as_deref().unwrap_or_default();
        // Replacing a conversation with one of its forks would lose the usage of the others.
        let is_other_fork = !found.session_ids.is_empty()
            && stored.conversation_id.as_ref().is_some_and(|id| !found.session_ids.contains(id))
            && Path::new(stored_path).exists();
        if (found.is_offshoot || is_other_fork) && stored.task != NO_PROMPT {
            let path = Path::new(trial.source.as_deref().unwrap_or_default());
            self.source.skip(path, format!("it is part of {stored_path}; import the two together"));
            return Relation::FewerSteps;
        }
        let relation = compare_with_stored(stored, trial);
        report_ignored_copy(&self.source, relation, stored, trial);
        relation
    }

    fn read(&self, found: &Found, run: &str, stored: Option<&Trial>) -> Trajectory {
        let mut told = (found.read)(&self.source);
        let mut whole = if let State::Restored { .. } = found.state {
            told.lines.iter_mut().for_each(|line| {
                _ = line.step.model.take_if(|model| Some(&*model) == found.trial.model.as_ref())
            });
            assemble(found.trial.clone(), told)
        } else {
            let trial = self.labels.trial(found, &told, stored);
            if let Some(model) = trial.model.clone().filter(|_| {
                found.trial.source_model.is_none()
                    && told.model.is_none()
                    && trial.served_model.is_none()
            }) {
                self.receipt().assumed_models.insert(run.to_owned(), model);
            }
            let evidence = blame::Evidence {
                cause: found.cause,
                exception: found.exception.as_ref(),
                agent_exception: told.exception.take(),
                agent_output: std::mem::take(&mut told.agent_output),
            };
            let mut whole = settle(trial, told, found.claim, &self.labels, &self.prices);
            if found.origin.kind != RunKind::RealUse {
                blame::judge(&mut whole, &evidence);
            }
            whole
        };
        whole.trial.run = run.to_owned();
        whole.seal();
        whole
    }
}

fn parts(found: Vec<Found>) -> Vec<Vec<Found>> {
    let (mut parts, mut bytes) = (Vec::<Vec<Found>>::new(), 0);
    for one in found {
        bytes += one.bytes;
        match parts.last_mut().filter(|_| bytes <= PART_BYTES) {
            Some(part) => part.push(one),
            None => {
                bytes = one.bytes;
                parts.push(vec![one]);
            }
        }
    }
    parts
}

fn apply(editor: &mut RunEditor, mut rows: Vec<Row>, outdated: &HashSet<String>, planned: u32) {
    editor.trials.retain(|trial| !outdated.contains(&trial.trial_id));
    editor.tries.retain(|trial| !outdated.contains(&trial.trial_id));
    let mut spec: BTreeMap<String, BTreeMap<String, Value>> =
        serde_json::from_str(&editor.run().spec).unwrap_or_default();
    rows.sort_by_cached_key(|row| {
        (row.trial.started_at.unwrap_or(Instant::MAX), row.trial.trial_id.clone())
    });
    for Row { trial, state, settings, .. } in rows {
        let is_replaced = state == State::Restored { is_replaced: true };
        if !settings.is_null() {
            spec.entry("harnesses".to_owned())
                .or_default()
                .insert(trial.harness_hash.clone(), settings);
        }
        if is_replaced { &mut editor.tries } else { &mut editor.trials }.push(trial);
    }
    let (slot, mut made) = (
        |trial: &Trial| Trial { attempt: 0, ..trial.as_try(0) }.slot(),
        HashMap::<String, u32>::new(),
    );
    for trial in &editor.trials {
        let most = made.entry(slot(trial)).or_default();
        *most = trial.attempt.max(*most);
    }
    for trial in editor.trials.iter_mut().filter(|trial| trial.attempt == 0) {
        trial.attempt = *made.entry(slot(trial)).and_modify(|most| *most += 1).or_insert(1);
    }

    let end = |trial: &Trial| {
        let seconds: f64 = [trial.setup_seconds, trial.agent_seconds, trial.verifier_seconds]
            .iter()
            .flatten()
            .sum();
        Some(trial.started_at?.saturating_add((seconds * 1000.0) as i64))
    };
    let (trials, run) = (editor.trials.iter(), editor.run().clone());
    let started_at =
        trials.clone().filter_map(|trial| trial.started_at).min().unwrap_or(run.started_at);
    let finished_at = trials.clone().filter_map(end).max().or(Some(started_at));
    let planned = planned.max(trials.len() as u32);
    *editor.run_mut() =
        Run { started_at, finished_at, planned, spec: json!(spec).to_string(), ..run };
}
