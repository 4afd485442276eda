//! A harness that changes can be proposed to.

use std::collections::BTreeMap;

use anyhow::Result;
use factory_agent::{BYTES_A_TOKEN, Brief, Harness, Kind, Opening, Profile, SETTINGS_FILE};
use factory_evals::{Spec, recorded_harness};
use factory_records::{RunKind, Trial, digest_of_parts, now};
use factory_stats::{
    Count,
    sequential::{Cell, Course, Metric, Terms},
};
use factory_store::Store;

use crate::{Author, Change, Cluster, Idea, Proposal, proposal::current_harness};

pub(crate) struct Subject {
    pub harness: Harness,
    /// Its trials in its latest run, which say what a test would cost.
    pub trials: Vec<Trial>,
}

impl Subject {
    /// As it was in this trial. None if that was another tool's, whose harness the store does not hold.
    pub async fn as_it_ran(store: &Store, trial: &Trial) -> Result<Option<Self>> {
        let run = store.manifest(&trial.run).await?.run;
        if !matches!(run.kind, RunKind::Benchmark | RunKind::Experiment) {
            return Ok(None);
        }
        let recorded = recorded_harness(store, &trial.harness, &trial.harness_hash).await?;
        // An external agent's source is found from there.
        let folder = current_harness(&Spec::of(&run)?, &trial.harness, &trial.harness_hash)
            .ok()
            .and_then(|harness| harness.folder);
        let mut trials = store.trials(&trial.run).await?;
        trials.retain(|other| other.harness_hash == trial.harness_hash);
        Ok(Some(Self { harness: Harness { folder, ..recorded }, trials }))
    }

    fn test_trials(&self, metric: Metric) -> u64 {
        let (mut families, mut cells) = (BTreeMap::new(), BTreeMap::new());
        for trial in self.trials.iter().filter(|trial| trial.is_measured()) {
            let next = families.len();
            let cell =
                Cell { family: *families.entry(&trial.family).or_insert(next), ..Cell::default() };
            cells
                .entry((&trial.task_hash, &trial.provider, &trial.model, &trial.reasoning_effort))
                .or_insert(cell)
                .history += Count { passed: trial.passed().into(), measured: 1 };
        }
        let course = Course::new(Terms::usual(metric), cells.into_values().collect());
        (0..families.len()).map(|family| 2 * course.outlook(0, family).expected_pairs).sum()
    }

    /// Fails unless the change applies, and the harness then loads.
    pub fn proposal(
        &self,
        author: Author,
        idea: Idea,
        change: Change,
        evidence: Option<Cluster>,
    ) -> Result<Proposal> {
        let (harness, changed) = (&self.harness, change.applied_to(&self.harness, &[])?);
        let test_trials = self.test_trials(idea.metric.unwrap_or_default());
        let costs: Option<Vec<f64>> = self
            .trials
            .iter()
            .filter(|trial| trial.is_measured())
            .map(|trial| trial.cost_usd)
            .collect();
        Ok(Proposal {
            id: digest_of_parts([&harness.name, &change.patch()])[..8].to_owned(),
            created_at: now(),
            author,
            idea,
            harness: harness.name.clone(),
            harness_hash: harness.hash.clone(),
            run: self.trials.first().map(|trial| trial.run.clone()),
            evidence,
            change,
            added_tokens: ((prompt_bytes(&changed)? - prompt_bytes(harness)?) / BYTES_A_TOKEN)
                .round() as i64,
            test_trials,
            test_usd: costs
                .filter(|costs| !costs.is_empty())
                .map(|costs| costs.iter().sum::<f64>() / costs.len() as f64 * test_trials as f64),
        })
    }
}

/// What every request holds. Any file of an external agent's is taken to be in its prompt.
fn prompt_bytes(harness: &Harness) -> Result<f64> {
    Ok(match harness.kind()? {
        Kind::Loop | Kind::Mission => {
            Opening::new(&Profile::new(harness, "", "")?, &Brief::default())?.bytes()
        }
        _ => harness
            .files
            .iter()
            .filter(|(path, _)| *path != SETTINGS_FILE)
            .map(|(_, text)| text.len())
            .sum(),
    } as f64)
}
