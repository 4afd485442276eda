//! The pages that only the live viewer has, and which path leads to which.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use factory_proposals::{Detectors, Failures};
use factory_query::{By, Comparison, Selection, Summary, Terms, literal};
use factory_records::{Cause, Trajectory, Trial};
use factory_store::Snapshot;
use serde::Deserialize;
use serde_json::{Value, json};
use strum::VariantNames;

use super::{
    missions,
    pages::{Links, blocks, with_query},
    trial,
};
use crate::{
    comparison,
    figures::{date, format_total_spend, percent},
};

const PAGE_ROWS: usize = 100;
/// After this, a search gives what it has and a link to go on.
const SEARCH_TIME: Duration = Duration::from_millis(120);

/// Everything that a view depends on is in its URL.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    pub sel: String,
    by: String,
    outcome: String,
    q: String,
    a: String,
    b: String,
    strict: String,
    cause: String,
    from: u32,
}

pub(super) struct Viewer<'a> {
    pub snapshot: &'a Snapshot<'a>,
    pub detectors: &'a Detectors,
    pub asked: &'a Asked,
    pub links: &'a Links<'a>,
}

impl Viewer<'_> {
    pub fn page(&self, path: &str) -> Result<String> {
        let links = self.links;
        match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            [""] => links.overview(&self.selection()?, &self.by()?, None),
            ["grid"] => links.grid(&self.selection()?),
            ["trends"] => links.trends(&self.selection()?),
            ["runs"] => self.runs(),
            ["trials"] => self.trials(),
            ["search"] => self.search(),
            ["compare"] => self.compare(),
            ["causes"] => {
                let found =
                    Failures::of(self.snapshot, Some(self.asked.sel.trim()), self.detectors)?;
                let cause = &self.asked.cause;
                links.document(
                    "causes",
                    "Causes",
                    &if cause.is_empty() {
                        crate::failures(&found)
                    } else {
                        crate::cause(&found, cause)?
                    },
                    json!({}),
                )
            }
            ["missions"] => missions::list(links),
            ["mission", name] => missions::one(links, name),
            ["trial", id] => {
                let whole = factory_query::trajectory(self.snapshot, id)?;
                let has_opposite =
                    whole.trial.is_measured() && !self.opposites(&whole.trial)?.is_empty()?;
                links.trajectory(
                    &whole,
                    json!({"refreshes": self.is_running(&whole), "has_opposite": has_opposite}),
                )
            }
            ["pair", id] => self.pair(id, None),
            ["pair", id, other] => self.pair(id, Some(other)),
            _ => bail!("there is no page at {path}"),
        }
    }

    fn selection(&self) -> Result<Selection<'_>> {
        let selection = Selection::new(self.snapshot, Some(self.asked.sel.trim()))?;
        if selection.is_empty()? { Err(selection.nothing()) } else { Ok(selection) }
    }

    fn by(&self) -> Result<Vec<By>> {
        let parse = |name: &str| {
            name.trim().parse().map_err(|_| {
                anyhow!("rows cannot be by `{name}`\nhint: choose from {}", By::VARIANTS.join(", "))
            })
        };
        if self.asked.by.is_empty() {
            Ok(By::USUAL.to_vec())
        } else {
            self.asked.by.split(',').map(parse).collect()
        }
    }

    /// Until it ends, its journal says what it would be if it were killed.
    fn is_running(&self, Trajectory { trial, .. }: &Trajectory) -> bool {
        let is_live =
            self.snapshot.find_run(&trial.run).is_some_and(|one| one.run.finished_at.is_none());
        is_live
            && trial.cause == Some(Cause::Cancelled)
            && trial.detail.is_none()
            && trial.try_number > 0
    }

    fn runs(&self) -> Result<String> {
        // With experiments.
        let selector = format!("{},run=*", self.asked.sel.trim());
        let selection = if self.snapshot.find_run(self.asked.sel.trim()).is_some() {
            self.selection()?
        } else {
            Selection::new(self.snapshot, Some(selector.trim_start_matches(',')))?
        };
        let store = self.snapshot.store;
        let (summary, tries) =
            (Summary::totals(&selection, &["run"])?, store.live_tries("").collect::<Vec<_>>());
        let run = |manifest: &&factory_store::Manifest| {
            let run = &manifest.run;
            let group =
                summary.groups.iter().find(|group| group.key.get("run") == Some(&run.run))?;
            // Tries that have ended wait in their journals for the next commit.
            let mut total = group.total;
            for Trajectory { trial, .. } in tries.iter().filter(|one| one.trial.run == run.run) {
                total.measured = total.planned.min(total.measured + u64::from(trial.is_measured()));
                total.passed = total.measured.min(total.passed + u64::from(trial.passed()));
            }
            Some(json!({
                "name": run.run,
                "href": with_query("/", &[("sel", &format!("run={}", literal(&run.run)))]),
                "kind": run.kind.to_string().replace('_', " "),
                "state": run.finished_at.is_none().then(|| if store.is_being_written(manifest) { "running" } else if store.is_in_bucket() { "unfinished" } else { "stopped" }),
                "started": date(run.started_at),
                "measured": (!group.is_real_use).then_some(total.measured),
                "planned": total.planned,
                "rate": percent(total.count().rate()),
                "spend": format_total_spend(&total),
            }))
        };
        let runs: Vec<Value> = selection.runs.iter().rev().filter_map(run).collect();
        let live = tries.iter().map(|whole| {
            let mut row = trial::row(&whole.trial, self.links);
            if self.is_running(whole) {
                (row["outcome"], row["cause"]) = (json!("running"), Value::Null);
            }
            row
        });
        let values = json!({
            "refreshes": runs.iter().any(|run| run["state"] == "running"),
            "runs": runs,
            "live": live.collect::<Value>(),
            "simulated": summary.groups.iter().any(|group| group.total.simulated),
        });
        self.links.page("runs", "Runs", values)
    }

    fn trials(&self) -> Result<String> {
        let (Asked { sel, outcome, .. }, from) = (self.asked, self.asked.from as usize);
        let selection = if outcome.is_empty() {
            self.selection()?
        } else {
            self.selection()?.and(&format!("outcome={outcome}"))?
        };
        let mut trials = selection.newest(from, PAGE_ROWS + 1)?;
        let at = |from: usize| {
            with_query(
                "/trials",
                &[("sel", sel), ("outcome", outcome), ("from", &from.to_string())],
            )
        };
        let next = (trials.len() > PAGE_ROWS).then(|| at(from + PAGE_ROWS));
        trials.truncate(PAGE_ROWS);
        let previous = (from > 0).then(|| at(from.saturating_sub(PAGE_ROWS)));
        self.links.list(
            "Trials",
            &trials,
            json!({"next": next, "previous": previous, "outcome": outcome}),
        )
    }

    fn search(&self) -> Result<String> {
        let (Asked { sel, q, from, .. }, selection) = (self.asked, self.selection()?);
        let mut values = json!({"q": q});
        if !q.is_empty() {
            let found =
                factory_query::search(&selection, q, *from as usize, PAGE_ROWS, SEARCH_TIME)?;
            let hit = |hit: &factory_query::Hit| json!({"trial": trial::row(&hit.trial, self.links), "step": hit.step, "matches": hit.matches, "excerpt": hit.excerpt});
            let next = with_query(
                "/search",
                &[("sel", sel), ("q", q), ("from", &found.runs.end.to_string())],
            );
            values = json!({
                "q": q,
                "hits": found.hits.iter().take(3 * PAGE_ROWS).map(hit).collect::<Value>(),
                "all_hits": found.hits.len(),
                "runs": [found.runs.start + 1, found.runs.end, selection.runs.len()],
                "next": (found.runs.end < selection.runs.len()).then_some(next),
                "simulated": found.hits.iter().any(|hit| hit.trial.simulated),
            });
        }
        self.links.page("search", "Search", values)
    }

    fn compare(&self) -> Result<String> {
        let Asked { a, b, strict, .. } = self.asked;
        let names: Vec<&str> =
            self.snapshot.manifests.iter().rev().map(|one| &*one.run.run).collect();
        let mut values = json!({"a": a, "b": b, "strict": !strict.is_empty(), "runs": names});
        if !a.is_empty() && !b.is_empty() {
            match Comparison::of(
                self.snapshot,
                [a, b],
                Terms { strict: !strict.is_empty(), ..Terms::default() },
            ) {
                Ok(found) => values["blocks"] = json!(blocks(&comparison(&found).blocks)),
                Err(error) => values["problem"] = json!(format!("{error:#}")),
            }
        }
        self.links.page("compare", "Compare", values)
    }

    fn opposites(&self, trial: &Trial) -> Result<Selection<'_>> {
        let wanted = if trial.passed() { "failed" } else { "passed" };
        Selection::new(
            self.snapshot,
            Some(&format!("task_hash={},outcome={wanted}", literal(&trial.task_hash))),
        )
    }

    /// Without `other`, the latest attempt at the task with the other outcome: by the same model, if there is one.
    fn pair(&self, id: &str, other: Option<&str>) -> Result<String> {
        let trial = factory_query::trial(self.snapshot, id)?;
        let other = match other {
            Some(id) => factory_query::trial(self.snapshot, id)?,
            None => {
                let alike = self.opposites(&trial)?.newest(0, 20)?.into_iter().rev();
                let nearest = alike.max_by_key(|one| {
                    (
                        one.limits == trial.limits,
                        one.model == trial.model,
                        one.harness == trial.harness,
                        one.run == trial.run,
                    )
                });
                nearest.ok_or_else(|| {
                    anyhow!("no attempt at {} has had the other outcome", trial.task)
                })?
            }
        };
        let mut sides = self.snapshot.trajectories(vec![trial, other])?;
        sides.sort_by_key(|whole| !whole.trial.passed());
        let mut values = json!({"simulated": sides.iter().any(|whole| whole.trial.simulated)});
        values["sides"] = sides
            .iter()
            .zip(["a", "b"])
            .map(|(whole, anchor)| trial::whole(whole, self.links, anchor))
            .collect();
        self.links.page("pair", &sides[0].trial.task, values)
    }
}
