//! What the control's earlier trials say about where to spend attempts, and what those will cost.

use std::collections::HashMap;

use anyhow::Result;
use factory_evals::Spec;
use factory_query::{Selection, literal};
use factory_records::{RunKind, Trial};
use factory_stats::{Count, Sample, sequential::Metric};
use factory_store::Store;

const LATEST_RUNS: usize = 10;

type Key = (String, [Option<String>; 3]);

/// By task and model, oldest first.
pub(crate) struct History(HashMap<Key, Vec<Trial>>);

fn key(trial: &Trial) -> Key {
    (
        trial.task_hash.clone(),
        [&trial.provider, &trial.model, &trial.reasoning_effort].map(Clone::clone),
    )
}

pub(crate) fn sample(trials: &[Trial], amount: impl Fn(&Trial) -> Option<f64>) -> Sample {
    trials.iter().filter_map(amount).fold(Sample::default(), Sample::with)
}

impl History {
    /// Loads the trials of any version of `harness` that ran with the limits of `spec`.
    pub async fn of(store: &Store, harness: &str, spec: &Spec) -> Result<Self> {
        let limits = spec.limits.format_column().unwrap_or_default();
        let selector = format!("harness={},limits={}", literal(harness), literal(&limits));
        store
            .read(|snapshot| {
                let mut known = HashMap::<_, Vec<_>>::new();
                let Ok(selection) = Selection::new(snapshot, Some(&selector)) else {
                    return Ok(Self(known));
                };
                let runs = selection
                    .runs
                    .iter()
                    .rev()
                    .filter(|one| one.run.kind == RunKind::Benchmark)
                    .map(|run| selection.trials_of(run));
                let runs = runs
                    .filter(|trials| !trials.as_ref().is_ok_and(Vec::is_empty))
                    .take(LATEST_RUNS)
                    .collect::<Result<Vec<_>>>()?;
                runs.into_iter()
                    .rev()
                    .flatten()
                    .filter(Trial::is_measured)
                    .for_each(|trial| known.entry(key(&trial)).or_default().push(trial));
                Ok(Self(known))
            })
            .await
    }

    pub fn families(&self) -> impl Iterator<Item = &String> {
        self.0.values().filter_map(|trials| trials[0].family.as_ref())
    }

    pub fn like(&self, planned: &Trial) -> &[Trial] {
        self.0.get(&key(planned)).map_or(&[], Vec::as_slice)
    }

    pub fn count(&self, planned: &Trial) -> Count {
        self.like(planned)
            .iter()
            .map(|trial| Count { passed: trial.passed().into(), measured: 1 })
            .sum()
    }

    /// Of one trial's cost or time, relative to its task's mean.
    pub fn variance(&self, planned: &Trial, metric: Metric) -> Option<f64> {
        let amounts = sample(self.like(planned), |trial| {
            if metric == Metric::Cost { trial.cost_usd } else { trial.agent_seconds }
        });
        Some(amounts.variance()? / amounts.mean()?.powi(2))
            .filter(|variance| variance.is_finite() && !metric.is_rate())
    }
}
