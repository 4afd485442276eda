//! Accepting a baseline. One run may have been lucky, so like runs of the same harness version are pooled with it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use factory_records::{Instant, RunKind, now};
use factory_stats::{Pairs, Standing, Tolerance, compare_levels};
use factory_store::{Baseline, Snapshot, Store};

use crate::{
    Gate, Group, Paired, Selection, Summary, Tally,
    gate::{by_run, counts, list_run_columns, named, player},
    pairing::for_statistics,
};

/// Pooling stops at this many runs. More would barely lower the baseline's noise.
const MAX_BASELINE_RUNS: usize = 10;

type Configuration = Vec<Option<String>>;

/// One agent configuration's baseline, while its runs are chosen.
#[derive(Default)]
struct Draft {
    selected_runs: BTreeSet<String>,
    harness_hashes: BTreeSet<Option<String>>,
    pooled_runs: BTreeMap<String, [u64; 4]>,
    /// Of the selected runs.
    total: Tally,
}

impl Draft {
    fn is_full(&self) -> bool {
        self.selected_runs.len() + self.pooled_runs.len() >= MAX_BASELINE_RUNS
    }
}

fn get_run(group: &Group) -> &str {
    group.key.get("run").unwrap_or_default()
}

/// Makes the selected runs the baseline of each harness and model in them. Others keep theirs. With `pooling`, it adds
/// neighboring runs that do not differ from the selected ones under those tolerances.
pub async fn accept(
    store: &Store,
    selector: &str,
    pooling: Option<Tolerance>,
) -> Result<Vec<Baseline>> {
    let current = store.baselines().await?;
    let read = |snapshot: &Snapshot| {
        let mut drafts = draft_baselines(snapshot, selector)?;
        if let Some(tolerance) = pooling {
            let gate = Gate::read(snapshot, selector, None, &current, tolerance);
            let is_regression = gate.is_ok_and(|gate| gate.standing() == Standing::Regressed);
            pool_runs(snapshot, selector, &mut drafts, tolerance, is_regression)?;
        }
        Ok(drafts)
    };
    let mut baselines = Vec::new();
    for (player, draft) in store.read(read).await? {
        let [passed, measured, planned, excluded] = counts(&draft.total);
        baselines.push(Baseline {
            player,
            runs: draft.selected_runs.into_iter().collect(),
            pooled_runs: draft.pooled_runs,
            selector: selector.to_owned(),
            passed,
            measured,
            planned,
            excluded,
            accepted_at: now(),
        });
    }
    for baseline in &baselines {
        store.accept(baseline).await?;
    }
    Ok(baselines)
}

/// Returns a baseline of the selected runs alone for each agent configuration.
fn draft_baselines(snapshot: &Snapshot, selector: &str) -> Result<BTreeMap<Configuration, Draft>> {
    let mut drafts = BTreeMap::<_, Draft>::new();
    for group in by_run(snapshot, selector)?.1.graded() {
        let draft = drafts.entry(player(&group.key)).or_default();
        draft.selected_runs.insert(get_run(group).to_owned());
        draft.harness_hashes.insert(group.key.get("harness_hash").map(str::to_owned));
        draft.total += &group.total;
    }
    ensure!(
        !drafts.is_empty(),
        "`{selector}` has no verdicts\nhint: accept a run of graded trials"
    );
    for (configuration, Draft { total, .. }) in &drafts {
        ensure!(
            2 * total.measured > total.planned,
            "only {} of {} trials of {} were measured, too few for a baseline\nhint: finish the run with --resume, or leave that model out of the selector",
            total.measured,
            total.planned,
            named(configuration)
        );
    }
    Ok(drafts)
}

/// Returns the finished runs that have a harness version of `drafts`, nearest first: those that started before the
/// latest selected run, and those that started after it.
fn list_candidates(
    snapshot: &Snapshot,
    selector: &str,
    drafts: &BTreeMap<Configuration, Draft>,
) -> Result<[Vec<String>; 2]> {
    let mut start_times = BTreeMap::<&str, Instant>::new();
    let mut finished_runs = Vec::new();
    for manifest in &snapshot.manifests {
        let run = &manifest.run;
        start_times.insert(&run.run, run.started_at);
        let is_benchmark = matches!(run.kind, RunKind::Benchmark | RunKind::Imported);
        finished_runs.extend((is_benchmark && run.finished_at.is_some()).then(|| run.run.clone()));
    }
    let selection = Selection::pinned(snapshot, selector, &finished_runs)?;
    let totals = Summary::totals(&selection, &list_run_columns())?;
    let is_candidate = |group: &&Group| {
        drafts.get(&player(&group.key)).is_some_and(|draft| is_poolable(draft, group))
    };
    let get_sort_key = |run: &str| (start_times[run], run.to_owned());
    let candidates: BTreeSet<_> =
        totals.graded().filter(is_candidate).map(get_run).map(get_sort_key).collect();
    let selected_runs = drafts.values().flat_map(|draft| &draft.selected_runs);
    let latest_key = selected_runs.map(|run| get_sort_key(run)).max().unwrap_or_default();
    let (mut earlier, later): (Vec<_>, Vec<_>) =
        candidates.into_iter().partition(|key| *key <= latest_key);
    earlier.reverse();
    Ok([earlier, later]
        .map(|keys| keys.into_iter().take(2 * MAX_BASELINE_RUNS).map(|(_, run)| run).collect()))
}

/// Returns whether `group` is another run of the one harness version that `draft` has.
fn is_poolable(draft: &Draft, group: &Group) -> bool {
    let harness_hash = group.key.get("harness_hash").map(str::to_owned);
    !draft.is_full()
        && !draft.selected_runs.contains(get_run(group))
        && draft.harness_hashes.iter().eq([&harness_hash])
}

/// Adds runs to `drafts`, moving away from the selected runs in time until one differs from them. If `is_regression`,
/// the user is accepting a new level, so no earlier run is added.
fn pool_runs(
    snapshot: &Snapshot,
    selector: &str,
    drafts: &mut BTreeMap<Configuration, Draft>,
    tolerance: Tolerance,
    is_regression: bool,
) -> Result<()> {
    let selected = by_run(snapshot, selector)?.1;
    let [earlier, later] = list_candidates(snapshot, selector, drafts)?;
    for runs in [if is_regression { Vec::new() } else { earlier }, later] {
        for run in runs {
            let selection = Selection::pinned(snapshot, selector, std::slice::from_ref(&run))?;
            let candidate = Summary::of_any(&selection, &list_run_columns())?;
            let (groups, rows): (Vec<&Group>, Vec<Pairs>) = candidate
                .graded()
                .filter_map(|group| {
                    Some((group, pair_group(drafts, [&selected, &candidate], group)?))
                })
                .unzip();
            match compare_levels(&rows, tolerance) {
                Standing::Regressed => break,
                Standing::Skipped | Standing::Unmeasured => continue,
                Standing::Passed => {}
            }
            for group in groups {
                let draft = drafts.entry(player(&group.key)).or_default();
                draft.pooled_runs.insert(run.clone(), counts(&group.total));
            }
        }
    }
    Ok(())
}

/// Pairs a candidate's `group` with the selected trials. Returns None unless it ran exactly the same tasks, which
/// excludes a rerun of failures, and is its run's only version of the harness.
fn pair_group(
    drafts: &BTreeMap<Configuration, Draft>,
    summaries: [&Summary; 2],
    group: &Group,
) -> Option<Pairs> {
    let configuration = player(&group.key);
    let [selected_groups, candidate_groups] = summaries.map(|summary| {
        summary.graded().filter(|other| player(&other.key) == configuration).collect::<Vec<_>>()
    });
    if candidate_groups.len() > 1 || !is_poolable(drafts.get(&configuration)?, group) {
        return None;
    }
    let mut paired = Paired::default();
    paired.add(None, summaries, [&selected_groups, &candidate_groups]);
    (paired.one_sided.is_empty() && paired.changed.is_empty())
        .then(|| for_statistics(paired.pairs.iter(), false))
}
