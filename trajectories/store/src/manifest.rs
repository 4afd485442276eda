use std::collections::BTreeMap;

use anyhow::{Context, Result};
use factory_records::{Run, Trial, digest};
use serde::{Deserialize, Serialize};

use crate::{Shard, Store, Table};

/// The files that make up a run. Replacing it is the one step that commits them.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Manifest {
    pub run: Run,
    pub(crate) files: BTreeMap<Table, Vec<String>>,
    /// The file of `trials` whose rows a later try may replace.
    pub(crate) open_trials: Option<String>,
    pub(crate) tally: Tally,
    /// Those that were joined into this one.
    #[serde(skip)]
    pub shards: Vec<Shard>,
}

/// Running totals over every committed try.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Tally {
    pub spend: Spend,
    follow_ups: u64,
    breaks: u64,
    input: u64,
    read: u64,
}

/// What a run has spent.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Spend {
    /// The cost of the reported usage.
    pub total_usd: f64,
    /// The estimated cost of the unreported usage.
    #[serde(default)]
    pub estimated_usd: f64,
    /// The number of trials that have their final record.
    pub settled: u32,
    /// The reported and estimated cost of the `settled` trials.
    pub settled_usd: f64,
}

impl Spend {
    /// Returns the cost that counts against a budget: reported plus estimated.
    pub fn get_charged_usd(self) -> f64 {
        self.total_usd + self.estimated_usd
    }
}

impl Tally {
    pub fn add(&mut self, trial: &Trial) {
        // Another tool's requests were never seen.
        if trial.source_format.is_none() {
            self.follow_ups += u64::from(trial.replies.saturating_sub(1));
        }
        let cost = trial.spend_usd();
        let estimated_usd = trial.estimated_cost_usd.unwrap_or(0.0);
        self.spend.total_usd += cost;
        self.spend.estimated_usd += estimated_usd;
        if !trial.is_open() {
            self.spend.settled += 1;
            self.spend.settled_usd += cost + estimated_usd;
        }
        self.breaks += u64::from(trial.cache_breaks);
        self.input += trial.all_input_tokens().unwrap_or(0);
        self.read += trial.cache_read_tokens.unwrap_or(0);
    }

    pub fn fill(&self, run: &mut Run) {
        let share = |part: u64, whole: u64| (whole > 0).then(|| part as f64 / whole as f64);
        run.append_only_share = share(self.follow_ups.saturating_sub(self.breaks), self.follow_ups);
        run.cache_read_share = share(self.read, self.input);
    }
}

impl Manifest {
    pub(crate) fn new(run: Run) -> Self {
        Self {
            run,
            files: BTreeMap::new(),
            open_trials: None,
            tally: Tally::default(),
            shards: Vec::new(),
        }
    }

    pub fn spend(&self) -> Spend {
        self.tally.spend
    }

    /// Those that have not begun. Their trials are not even counted as planned.
    pub fn missing_shards(&self) -> Vec<Shard> {
        let all = self
            .shards
            .first()
            .into_iter()
            .flat_map(|&Shard { of, .. }| (1..=of).map(move |number| Shard { number, of }));
        all.filter(|shard| !self.shards.contains(shard)).collect()
    }

    fn join(&mut self, mut other: Self) {
        other.files.entry(Table::Trials).or_default().extend(other.open_trials);
        other
            .files
            .into_iter()
            .for_each(|(table, files)| self.files.entry(table).or_default().extend(files));
        self.shards.extend(other.shards);
        let (ours, theirs) = (&mut self.tally, other.tally);
        (ours.follow_ups, ours.breaks) =
            (ours.follow_ups + theirs.follow_ups, ours.breaks + theirs.breaks);
        (ours.input, ours.read) = (ours.input + theirs.input, ours.read + theirs.read);
        let (ours, theirs) = (&mut ours.spend, theirs.spend);
        *ours = Spend {
            total_usd: ours.total_usd + theirs.total_usd,
            estimated_usd: ours.estimated_usd + theirs.estimated_usd,
            settled: ours.settled + theirs.settled,
            settled_usd: ours.settled_usd + theirs.settled_usd,
        };
        self.tally.fill(&mut self.run);
        self.run.planned += other.run.planned;
        self.run.finished_at =
            self.run.finished_at.zip(other.run.finished_at).map(|(ours, theirs)| ours.max(theirs));
    }

    pub(crate) fn all_files(&self) -> impl Iterator<Item = &str> {
        Table::ALL.iter().flat_map(|&table| self.files(table))
    }

    pub fn files(&self, table: Table) -> impl Iterator<Item = &str> {
        let open = self.open_trials.iter().filter(move |_| table == Table::Trials);
        self.files.get(&table).into_iter().flatten().chain(open).map(String::as_str)
    }
}

/// A run's name may hold anything, so its files go by a digest of it.
pub(crate) fn run_key(name: &str, shard: Option<Shard>) -> String {
    digest(name) + &shard.map(|Shard { number, of }| format!("-{number}-{of}")).unwrap_or_default()
}

pub(crate) fn manifest_name(key: &str) -> String {
    format!("manifests/{key}.json")
}

impl Store {
    /// Oldest first.
    pub async fn manifests(&self) -> Result<Vec<Manifest>> {
        let mut manifests: Vec<Manifest> = self.documents("manifests").await?;
        manifests
            .sort_by(|a, b| (a.run.started_at, &a.run.run).cmp(&(b.run.started_at, &b.run.run)));
        let (mut joined, mut places) = (Vec::<Manifest>::new(), BTreeMap::new());
        for mut manifest in manifests {
            manifest
                .shards
                .extend(manifest.run.shard.take().and_then(|shard| shard.parse::<Shard>().ok()));
            let place = *places.entry(manifest.run.run.clone()).or_insert(joined.len());
            match joined.get_mut(place) {
                Some(first) => first.join(manifest),
                None => joined.push(manifest),
            }
        }
        joined
            .iter_mut()
            .filter(|run| !run.missing_shards().is_empty())
            .for_each(|run| run.run.finished_at = None);
        Ok(joined)
    }

    /// For a shard, whether it has its own part of it.
    pub async fn has_run(&self, run: &str) -> bool {
        let is_it = |one: &Manifest| {
            one.run.run == run && self.shard.is_none_or(|shard| one.shards.contains(&shard))
        };
        self.manifests().await.is_ok_and(|all| all.iter().any(is_it))
    }

    /// This shard's own.
    pub async fn part_of(&self, run: &str) -> Result<Manifest> {
        self.document(&manifest_name(&run_key(run, self.shard)))
            .await?
            .with_context(|| format!("the store has no such part of `{run}`"))
    }

    pub async fn manifest(&self, run: &str) -> Result<Manifest> {
        if let Some(manifest) = self.document(&manifest_name(&run_key(run, None))).await? {
            return Ok(manifest);
        }
        self.read(|snapshot| snapshot.run(run).cloned()).await
    }
}
