//! A run against its baseline, for each harness and model.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, hash_map::Entry},
    slice,
};

use anyhow::{Context, Result, ensure};
use factory_records::Trial;
use factory_stats::{Check, Pairs, Standing, Tolerance, is_lacking};
use factory_store::{Baseline, Snapshot, Store};

use crate::{Group, Key, Paired, Selection, Summary, Tally, pairing::for_statistics};

/// Without the harness's hash: its new version is what is being judged.
const PLAYER: [&str; 5] = ["harness", "provider", "model", "reasoning_effort", "limits"];

/// One version of a harness, on one model.
pub struct GateRow {
    pub key: Key,
    /// The baseline's, on the tasks that the run has, and the run's.
    pub totals: [Tally; 2],
    /// The run's tasks that both sides measured, and all of them.
    pub tasks: [usize; 2],
    /// The number of the baseline's tasks that the run lacks.
    pub absent_task_count: usize,
    /// Or why it was held against nothing.
    pub checks: Result<[Check; 4], (Standing, &'static str)>,
}

pub struct Gate {
    pub selector: String,
    pub baseline_runs: BTreeSet<String>,
    pub rows: Vec<GateRow>,
    /// The score of all rows together, where there are several.
    pub together: Option<Check>,
    pub tolerance: Tolerance,
    /// Tasks that have been edited since the baseline ran them.
    pub changed_tasks: BTreeSet<String>,
    /// Harnesses and models that have a baseline, and are not in the run.
    pub absent: BTreeSet<String>,
    /// Parts of the run that have not begun.
    pub missing_shards: Vec<String>,
}

pub(crate) fn player(key: &Key) -> Vec<Option<String>> {
    PLAYER.iter().map(|column| key.get(column).map(str::to_owned)).collect()
}

pub(crate) fn named(player: &[Option<String>]) -> String {
    player.iter().flatten().map(String::as_str).collect::<Vec<_>>().join(" ")
}

pub(crate) fn counts(tally: &Tally) -> [u64; 4] {
    [tally.passed, tally.measured, tally.planned, tally.excluded]
}

/// Returns whether `tally` still has the `accepted` counts, apart from tasks that were excluded since.
fn is_unchanged(tally: &Tally, accepted: [u64; 4]) -> bool {
    let [_, _, planned, excluded] = accepted;
    match tally.excluded == excluded {
        true => counts(tally) == accepted,
        false => tally.planned + tally.excluded == planned + excluded,
    }
}

/// Returns the columns that identify one run of one harness version on one model.
pub(crate) fn list_run_columns() -> Vec<&'static str> {
    [&PLAYER[..], &["harness_hash", "run"]].concat()
}

pub(crate) fn by_run<'a>(
    snapshot: &'a Snapshot,
    selector: &str,
) -> Result<(Selection<'a>, Summary)> {
    // As an unset variable gives.
    ensure!(!selector.trim().is_empty(), "the selector is empty\nhint: name the run to gate");
    let selection = Selection::new(snapshot, Some(selector))?;
    let summary = Summary::of(&selection, &list_run_columns())?;
    Ok((selection, summary))
}

/// Reads each baseline once.
struct Baselines<'a> {
    snapshot: &'a Snapshot<'a>,
    pinned: HashMap<(&'a str, Vec<String>), Summary>,
}

impl<'a> Baselines<'a> {
    fn summarize_runs(&mut self, selector: &'a str, runs: &[String]) -> Result<&Summary> {
        Ok(match self.pinned.entry((selector, runs.to_vec())) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(entry) => entry.insert(Summary::of_any(
                &Selection::pinned(self.snapshot, selector, runs)?,
                &PLAYER,
            )?),
        })
    }

    /// Returns whether the trials of `accepted` in `runs` exist and have the `expected` counts.
    fn has_counts(
        &mut self,
        accepted: &'a Baseline,
        runs: &[String],
        expected: [u64; 4],
    ) -> Result<bool> {
        let mut groups = self.summarize_runs(&accepted.selector, runs)?.graded();
        Ok(groups.any(|group| {
            player(&group.key) == accepted.player && is_unchanged(&group.total, expected)
        }))
    }

    /// Returns the runs that `gated` groups are held against. A pooled run is left out if it has been removed or has
    /// changed, or is itself being gated.
    fn list_runs(&mut self, accepted: &'a Baseline, gated: &[&Group]) -> Result<Vec<String>> {
        let mut runs = accepted.runs.clone();
        for (run, &expected) in &accepted.pooled_runs {
            let is_gated = gated.iter().any(|group| group.key.get("run") == Some(run));
            let exists = self.snapshot.manifests.iter().any(|manifest| manifest.run.run == *run);
            if exists && !is_gated && self.has_counts(accepted, slice::from_ref(run), expected)? {
                runs.push(run.clone());
            }
        }
        Ok(runs)
    }

    /// Returns the trials of `accepted` in `runs`. An import or a resumed run can change accepted trials, and must not
    /// move the baseline unseen.
    fn of(&mut self, accepted: &'a Baseline, runs: &[String]) -> Result<(&Summary, &Group)> {
        let describe_change = || {
            format!(
                "the baseline of {} has changed since it was accepted\nhint: accept it again, or another run, with --accept",
                named(&accepted.player)
            )
        };
        let expected = [accepted.passed, accepted.measured, accepted.planned, accepted.excluded];
        ensure!(self.has_counts(accepted, &accepted.runs, expected)?, describe_change());
        let summary = self.summarize_runs(&accepted.selector, runs)?;
        let group = summary.graded().find(|group| player(&group.key) == accepted.player);
        Ok((summary, group.with_context(describe_change)?))
    }
}

impl Gate {
    /// Against `baseline`, or else against what has been accepted.
    pub async fn of(
        store: &Store,
        selector: &str,
        baseline: Option<&str>,
        tolerance: Tolerance,
    ) -> Result<Self> {
        let accepted = if baseline.is_some() { Vec::new() } else { store.baselines().await? };
        store.read(|snapshot| Self::read(snapshot, selector, baseline, &accepted, tolerance)).await
    }

    pub(crate) fn read(
        snapshot: &Snapshot,
        selector: &str,
        other: Option<&str>,
        accepted: &[Baseline],
        tolerance: Tolerance,
    ) -> Result<Self> {
        let (selection, run) = by_run(snapshot, selector)?;
        ensure!(
            other.is_some() || !accepted.is_empty(),
            "no baseline has been accepted\nhint: accept a sound run with `factory gate RUN --accept`, or name one with --baseline"
        );
        let (baseline_runs, changed_tasks, absent) = Default::default();
        let mut gate = Self {
            selector: selector.to_owned(),
            baseline_runs,
            rows: Vec::new(),
            together: None,
            tolerance,
            changed_tasks,
            absent,
            missing_shards: selection
                .runs
                .iter()
                .filter(|one| run.graded().any(|group| group.key.get("run") == Some(&one.run.run)))
                .flat_map(|one| one.missing_shards())
                .map(|shard| shard.to_string())
                .collect(),
        };
        let other = other.map(|other| gate.named_baseline(&selection, other)).transpose()?;
        let players: BTreeSet<_> = run.graded().map(|group| player(&group.key)).collect();
        gate.absent.extend(
            accepted
                .iter()
                .filter(|one| !players.contains(&one.player))
                .map(|one| named(&one.player)),
        );

        let mut variants = BTreeMap::<_, Vec<&Group>>::new();
        run.graded().for_each(|group| {
            variants
                .entry((player(&group.key), group.key.get("harness_hash")))
                .or_default()
                .push(group)
        });
        let (mut baselines, mut compared, mut has_baseline) =
            (Baselines { snapshot, pinned: HashMap::new() }, Vec::new(), false);
        for ((own, _), mut groups) in variants {
            let (key, pinned) =
                (groups[0].key.clone(), accepted.iter().find(|one| one.player == own));
            let runs =
                pinned.map_or(Ok(Vec::new()), |pinned| baselines.list_runs(pinned, &groups))?;
            let base = match (&other, pinned) {
                (Some(other), _) => counterpart(other, &run, &key).map(|group| (other, group)),
                (None, pinned) => pinned.map(|pinned| baselines.of(pinned, &runs)).transpose()?,
            };
            has_baseline |= base.is_some();
            gate.baseline_runs.extend(runs.iter().cloned());
            let all: Tally = groups.iter().map(|group| &group.total).sum();
            groups.retain(|group| runs.iter().all(|run| group.key.get("run") != Some(run)));
            let mut row = GateRow {
                key,
                totals: [Tally::default(), all],
                tasks: [0; 2],
                absent_task_count: 0,
                checks: Err((Standing::Skipped, "it is the baseline")),
            };
            match base {
                _ if groups.is_empty() => {}
                Some((summary, group)) => {
                    let mut paired = Paired::default();
                    paired.add(None, [summary, &run], [&[group], &groups]);
                    // A task that the selector leaves out is not missing.
                    paired.one_sided.retain(|pair| {
                        pair.sides[1].planned > 0 || selection.allows_task(&pair.task)
                    });
                    compared.push((gate.rows.len(), row.pair(&paired, &groups)));
                    gate.changed_tasks.append(&mut paired.changed);
                }
                None if is_lacking(all.planned - all.measured, all.planned) => {
                    row.checks = Err((Standing::Unmeasured, "it has no baseline yet"))
                }
                None => row.checks = Err((Standing::Skipped, "it has no baseline yet")),
            }
            gate.rows.push(row);
        }
        // A gate that compared nothing must not look like one that passed.
        ensure!(
            has_baseline,
            "`{selector}` shares no harness and model with the baseline, under the same limits\nhint: `factory report` shows each row's limits; accept it with --accept, or name another with --baseline"
        );
        let (places, pairs): (Vec<usize>, Vec<Pairs>) = compared.into_iter().unzip();
        let (checks, together) = factory_stats::gate(&pairs, tolerance);
        places.into_iter().zip(checks).for_each(|(row, checks)| gate.rows[row].checks = Ok(checks));
        Ok(Self { together, ..gate })
    }

    /// Without the run's own trials.
    fn named_baseline(&mut self, run: &Selection, selector: &str) -> Result<Summary> {
        let base = Selection::new(run.snapshot, Some(selector))?;
        Summary::of(&base, &[])?;
        let base = base.without(run);
        let runs = Summary::totals(&base, &["run"])?;
        self.baseline_runs
            .extend(runs.graded().filter_map(|one| one.key.get("run").map(str::to_owned)));
        ensure!(
            !self.baseline_runs.is_empty(),
            "the baseline `{selector}` has no graded trial besides the run's own\nhint: name earlier runs"
        );
        Summary::of(&base, &PLAYER)
    }

    pub fn standing(&self) -> Standing {
        self.rows
            .iter()
            .map(GateRow::standing)
            .chain(self.together.map(|check| check.standing))
            .fold(
                if self.missing_shards.is_empty() {
                    Standing::Skipped
                } else {
                    Standing::Unmeasured
                },
                Standing::max,
            )
    }
}

impl GateRow {
    pub fn standing(&self) -> Standing {
        match &self.checks {
            Ok(checks) => {
                checks.iter().map(|check| check.standing).fold(checks[0].standing, Standing::max)
            }
            Err((standing, _)) => *standing,
        }
    }

    pub fn holds(&self, trial: &Trial) -> bool {
        player(&self.key)
            == [
                Some(trial.harness.clone()),
                trial.provider.clone(),
                trial.model.clone(),
                trial.reasoning_effort.clone(),
                trial.limits.clone(),
            ]
    }

    fn pair(&mut self, paired: &Paired, groups: &[&Group]) -> Pairs {
        let mut pairs = for_statistics(paired.pairs.iter().chain(&paired.one_sided), false);
        pairs.changed_count = paired.changed.len();
        self.absent_task_count = pairs.cells.iter().filter(|cell| cell.planned(1) == 0).count();
        self.totals = [
            paired.pairs.iter().map(|pair| &pair.sides[0]).sum(),
            groups.iter().map(|group| &group.total).sum(),
        ];
        self.tasks = [
            pairs.cells.iter().filter(|cell| cell.gap().is_some()).count(),
            pairs.cells.len() - self.absent_task_count + pairs.changed_count,
        ];
        pairs
    }
}

/// A baseline that the user named may differ in harness or model, as long as it is plain which row is meant.
/// It never differs in limits.
fn counterpart<'a>(base: &'a Summary, run: &Summary, key: &Key) -> Option<&'a Group> {
    let keys: [&[&str]; 4] =
        [&PLAYER, &["model", "reasoning_effort", "limits"], &["model", "limits"], &["limits"]];
    keys.into_iter().find_map(|columns| {
        let is_like =
            |other: &&Group| columns.iter().all(|column| other.key.get(column) == key.get(column));
        let (mut found, is_alone) = (
            base.graded().filter(is_like),
            run.graded().filter(is_like).all(|other| player(&other.key) == player(key)),
        );
        found.next().filter(|_| is_alone && found.next().is_none())
    })
}
