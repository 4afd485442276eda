//! What trials like a planned one have cost before.

use std::collections::HashMap;

use anyhow::Result;
use arrow::{
    array::{AsArray, RecordBatch, StringArray},
    datatypes::Int32Type,
};
use factory_records::Trial;
use factory_store::{Snapshot, Store, Table, TableFile};
use polars::prelude::*;

const LATEST_RUNS: usize = 60;
const KEY_COLUMNS: [&str; 6] =
    ["harness", "provider", "model", "reasoning_effort", "limits", "task"];
const DURATION_COLUMNS: [&str; 3] = ["agent_seconds", "waited_seconds", "verifier_seconds"];

type Key = [Option<String>; 6];

#[derive(Clone, Copy, Default)]
pub struct Usual {
    pub cost_usd: Option<f64>,
    /// Of the agent and the verifier, waits included: the time that a trial holds its seat.
    pub seconds: Option<f64>,
}

/// Means over measured trials, by harness name, model and limits: for each task, and for any.
#[derive(Default)]
pub struct Averages(HashMap<Key, Usual>);

/// Reads the key columns, cost and duration of the measured trials in `file`.
fn read_measured_trials(file: &TableFile) -> Result<Vec<DataFrame>> {
    let columns =
        [&KEY_COLUMNS[..], &["outcome", "leader", "cost_usd"], &DURATION_COLUMNS].concat();
    let convert_batch = |batch: Result<RecordBatch>| {
        let batch = batch?;
        let get_text = |name: &str| {
            let dictionary = batch[name].as_dictionary::<Int32Type>();
            let texts = dictionary.downcast_dict::<StringArray>().expect("the column is text");
            StringChunked::from_iter(texts).with_name(name.into())
        };
        let get_numbers = |name: &str| {
            let numbers = batch[name].as_primitive::<arrow::datatypes::Float64Type>();
            Float64Chunked::from_iter(numbers).with_name(name.into())
        };
        let [agent, waited, verifier] = DURATION_COLUMNS.map(get_numbers);
        let seconds =
            agent + waited.fill_null_with_values(0.0)? + verifier.fill_null_with_values(0.0)?;
        let mut columns = KEY_COLUMNS.map(|name| get_text(name).into_column()).to_vec();
        columns.push(get_numbers("cost_usd").into_column());
        columns.push(seconds.with_name("seconds".into()).into_column());
        // A follower is a copy of its leader, in whole or in part.
        let is_measured =
            get_text("outcome").not_equal("unmeasured") & get_text("leader").is_null();
        Ok(DataFrame::new(batch.num_rows(), columns)?.filter(&is_measured)?)
    };
    file.columns(&columns)?.map(convert_batch).collect()
}

impl Averages {
    pub async fn of(store: &Store) -> Result<Self> {
        store.read(Self::from_snapshot).await
    }

    fn from_snapshot(snapshot: &Snapshot) -> Result<Self> {
        let latest = &snapshot.manifests[snapshot.manifests.len().saturating_sub(LATEST_RUNS)..];
        let mut frames = snapshot.gather(latest, Table::Trials, read_measured_trials)?.into_iter();
        let Some(mut trials) = frames.next() else { return Ok(Self::default()) };
        for frame in frames {
            trials.vstack_mut_owned(frame)?;
        }
        let mut means = HashMap::new();
        trials.rechunk_mut();
        for key_columns in [&KEY_COLUMNS[..5], &KEY_COLUMNS] {
            let groups = trials.group_by(key_columns.iter().copied())?;
            for (first_row, rows) in groups.get_groups().as_ref().clone().into_idx().iter() {
                let mut key = Key::default();
                for (part, name) in key.iter_mut().zip(key_columns) {
                    *part = trials[*name].str()?.get(first_row as usize).map(str::to_owned);
                }
                let compute_mean =
                    |name: &str| -> Result<_> { Ok(trials[name].f64()?.take(&rows[..])?.mean()) };
                let mean = Usual {
                    cost_usd: compute_mean("cost_usd")?,
                    seconds: compute_mean("seconds")?,
                };
                means.insert(key, mean);
            }
        }
        Ok(Self(means))
    }

    /// With whether it comes from this very task.
    pub fn usual(&self, trial: &Trial) -> (Usual, bool) {
        let find = |task| {
            self.0
                .get(&[
                    Some(trial.harness.clone()),
                    trial.provider.clone(),
                    trial.model.clone(),
                    trial.reasoning_effort.clone(),
                    trial.limits.clone(),
                    task,
                ])
                .copied()
        };
        let own = find(Some(trial.task.clone()));
        (own.or_else(|| find(None)).unwrap_or_default(), own.is_some())
    }
}
