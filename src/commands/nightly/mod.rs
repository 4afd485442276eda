//! `nightly`: the loop, unattended. Each stage is a command of its own, and one that fails costs only itself.

mod testing;

use std::{collections::BTreeSet, fs, slice};

use anyhow::{Context, Result, bail, ensure};
use factory_evals::Checkup;
use factory_experiments::{Dossier, Ledger};
use factory_proposals::{cases, latest_runs, risen, selected};
use factory_query::{By, Gate, literal};
use factory_reports::{Format, Night, Site};
use factory_stats::Standing;
use factory_store::Store;

use super::{execute::status, judge, propose, run};
use crate::{
    Status,
    cli::{AnalystArgs, GridArgs, NightlyArgs, ProposeArgs, RunArgs},
    lab::{Lab, LabSettings, NightlySettings},
    progress::tell,
    signals::was_told_to_stop,
};

/// Of what the grid has left.
const ANALYST_SHARE: f64 = 0.2;
const MOST_TRAJECTORIES: usize = 500;

struct Shift<'a> {
    lab: &'a Lab,
    store: Store,
    args: NightlyArgs,
    settings: NightlySettings,
    ledger: Ledger,
    night: Night,
}

pub async fn nightly(lab: &Lab, mut args: NightlyArgs) -> Result<Status> {
    let settings = LabSettings::read()?.nightly;
    settings.fill(&mut args)?;
    let name = args
        .name
        .clone()
        .unwrap_or_else(|| format!("nightly-{}", jiff::Timestamp::now().strftime("%Y-%m-%d")));
    if args.grid.dry_run {
        tell(
            "This is the grid alone, by earlier runs of any version of each harness. Checks of new models, the analyst and experiments take what the budget leaves.",
        );
    }
    if args.shard.is_some() || args.grid.dry_run {
        return run_grid(lab, &args, &name, args.grid.budget).await;
    }
    // An earlier night's pass must not be published as this one's.
    ["summary.md", "gate.md", "junit.xml"]
        .iter()
        .for_each(|file| drop(fs::remove_file(args.out.join(file))));
    let store = lab.create_store().await?;
    let (ledger, night) = (
        Ledger::open(&store, &name).await?,
        Night { name, budget_usd: args.grid.budget, ..Night::default() },
    );
    let mut shift = Shift { lab: &lab.quietly(), store, args, settings, ledger, night };
    shift.stage("models", Shift::check_models).await;
    let has_run = shift.stage("run", Shift::run).await;
    if shift.night.scores.is_some() {
        shift.stage("gate", Shift::gate).await;
    }
    if has_run && !was_told_to_stop() {
        shift.stage("propose", Shift::propose).await;
        shift.stage("experiments", Shift::test_proposals).await;
        shift.stage("rechecks", Shift::recheck).await;
    } else {
        shift.night.skipped.push(
            "Nothing was proposed or tested, as the run is incomplete or was stopped.".to_owned(),
        );
    }
    if was_told_to_stop() {
        shift
            .night
            .missing
            .push(("night", "it was told to stop\nhint: start it again to carry on".to_owned()));
    }
    shift.stage("site", Shift::write_site).await;
    shift.stage("summary", Shift::take_stock).await;

    let (document, mut markdown) = (factory_reports::night(&shift.night), Vec::new());
    document.write(Format::Markdown, &mut markdown)?;
    judge::write(&shift.args.out.join("summary.md"), &markdown)?;
    tell("");
    judge::conclude(lab, &document, shift.night.standing())
}

/// A glob for just these names.
fn any_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("{{{}}}", Vec::from_iter(names.map(literal).collect::<BTreeSet<_>>()).join(","))
}

/// Starts it, or carries on.
async fn run_grid(
    lab: &Lab,
    args: &NightlyArgs,
    name: &str,
    budget: Option<f64>,
) -> Result<Status> {
    let mut has_begun = false;
    if !args.grid.dry_run {
        let mut store = lab.create_store().await?;
        store.shard = args.shard;
        has_begun = store.has_run(name).await;
    }
    let grid = GridArgs { budget, ..args.grid.clone() };
    let run = match has_begun {
        true => RunArgs {
            resume: Some(name.to_owned()),
            grid: GridArgs {
                budget,
                tasks: grid.tasks,
                sandboxes: grid.sandboxes,
                ..GridArgs::default()
            },
            ..RunArgs::default()
        },
        false => RunArgs {
            name: Some(name.to_owned()),
            harnesses: args.harnesses.clone(),
            grid,
            ..RunArgs::default()
        },
    };
    run::run(lab, RunArgs { shard: args.shard, ..run }).await
}

impl NightlySettings {
    fn fill(&self, args: &mut NightlyArgs) -> Result<()> {
        let grid = &mut args.grid;
        let tasks = if grid.tasks.datasets.is_empty() { &self.tasks } else { &Vec::new() };
        let lists = [
            (&mut grid.tasks.paths, tasks),
            (&mut grid.models, &self.models),
            (&mut grid.efforts, &self.efforts),
            (&mut args.harnesses, &self.harnesses),
        ];
        lists
            .into_iter()
            .filter(|(typed, _)| typed.is_empty())
            .for_each(|(typed, set)| typed.clone_from(set));
        (grid.attempts, grid.budget) =
            (grid.attempts.or(self.attempts), grid.budget.or(self.budget));
        ensure!(
            !grid.models.is_empty() && grid.tasks.paths.len() + grid.tasks.datasets.len() > 0,
            "the night needs tasks and models\nhint: set `tasks` and `models` under [nightly] in factory.toml, or pass -p and -m"
        );
        ensure!(
            self.budget.is_none_or(|budget| budget > 0.0)
                && self.effect.is_none_or(|effect| (0.5..=100.0).contains(&effect)),
            "[nightly] in factory.toml is out of range\nhint: `budget` is dollars above 0, and `effect` is points or percent from 0.5 to 100"
        );
        Ok(())
    }
}

impl Shift<'_> {
    /// Gives whether it succeeded.
    async fn stage(
        &mut self,
        name: &'static str,
        work: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> bool {
        tell(&format!("\n== {name}"));
        let done = work(self)
            .await
            .map_err(|error| format!("{error:#}"))
            .inspect_err(|why| tell(&format!("error: {why}")));
        done.map_err(|why| self.night.missing.push((name, why))).is_ok()
    }

    /// None without a budget.
    async fn left_usd(&self) -> Result<Option<f64>> {
        let spent = self.ledger.compute_spend(&self.store).await?.get_charged_usd();
        Ok(self.night.budget_usd.map(|budget| (budget - spent).max(0.0)))
    }

    async fn check_models(&mut self) -> Result<()> {
        let (grid, earlier) = (&self.args.grid, Checkup::all(&self.store).await?);
        for model in self.lab.models(&grid.models, &grid.efforts, &[]).await?.models {
            let is_its = |one: &&Checkup| {
                (&one.provider, &one.model, &one.reasoning_effort)
                    == (&model.provider.name, &model.name, &model.dialect.effort)
            };
            match earlier.iter().filter(is_its).find(|one| one.was_answered()) {
                Some(tonights) if tonights.checked_at >= self.ledger.started_at => {
                    self.night.checkups.push(tonights.clone())
                }
                Some(_) => {}
                None => {
                    ensure!(self.left_usd().await? != Some(0.0), "the budget ran out");
                    tell(&format!("Checking {}", model.id()));
                    let checkup = Checkup::run(&self.store, &model).await?;
                    self.ledger
                        .charge(
                            &self.store,
                            checkup.results.iter().filter_map(|result| result.cost_usd).sum(),
                            checkup.get_estimated_usd(),
                        )
                        .await?;
                    match checkup.was_answered() {
                        true => self.night.checkups.push(checkup),
                        false => self
                            .night
                            .missing
                            .push(("models", format!("{} did not answer its checks", model.id()))),
                    }
                }
            }
        }
        Ok(())
    }

    async fn run(&mut self) -> Result<()> {
        let name = self.night.name.clone();
        let begun = self.store.manifests().await?.into_iter().find(|one| one.run.run == name);
        let spent = begun.as_ref().map_or(0.0, |begun| begun.spend().get_charged_usd());
        let budget = self.left_usd().await?.map(|left| spent + left);
        // Shards run it themselves.
        let ran = match begun.filter(|begun| !begun.shards.is_empty()) {
            Some(sharded) => sharded
                .run
                .finished_at
                .map(|_| Status::Done)
                .context("some of its shards have not finished"),
            None => run_grid(self.lab, &self.args, &name, budget).await,
        };
        self.night.scores = factory_query::summary(
            &self.store,
            Some(&format!("run={}", literal(&name))),
            By::USUAL,
        )
        .await
        .ok();
        ran?;
        let is_whole =
            self.night.scores.as_ref().is_some_and(|scores| status(scores, &name) == Status::Done);
        ensure!(
            is_whole,
            "too many trials went unmeasured, by an outage, a stop or the budget\nhint: start the night again to run those"
        );
        Ok(())
    }

    async fn gate(&mut self) -> Result<()> {
        self.store.sync().await?;
        self.night.has_no_baseline = self.store.baselines().await?.is_empty();
        if self.night.has_no_baseline {
            return Ok(());
        }
        let (selector, out) = (format!("run={}", literal(&self.night.name)), &self.args.out);
        let gate = self
            .night
            .gate
            .insert(Gate::of(&self.store, &selector, None, self.args.tolerance.shares()).await?);
        self.lab.print(&judge::publish(gate, &out.join("junit.xml"), &out.join("gate.md"))?)?;
        if gate.standing() != Standing::Regressed {
            return Ok(());
        }
        let is_overall = gate.rows.iter().all(|row| row.standing() != Standing::Regressed);
        let rows: Vec<_> = gate
            .rows
            .iter()
            .filter(|row| {
                row.checks.is_ok() && (is_overall || row.standing() == Standing::Regressed)
            })
            .collect();
        let (detectors, baseline) =
            (self.lab.detectors()?, Vec::from_iter(gate.baseline_runs.iter().cloned()));
        let trace = |snapshot: &factory_store::Snapshot| {
            let side = |runs: &[String]| {
                let mut trials = runs
                    .iter()
                    .map(|run| selected(snapshot, Some(run)))
                    .collect::<Result<Vec<_>>>()?
                    .concat();
                trials.retain(|trial| rows.iter().any(|row| row.holds(trial)));
                cases(snapshot, &trials, &detectors)
            };
            Ok(risen([&side(&baseline)?, &side(slice::from_ref(&self.night.name))?]))
        };
        self.night.rises = self.store.read(trace).await?;
        Ok(())
    }

    async fn propose(&mut self) -> Result<()> {
        if self.ledger.proposed.is_none() {
            let budget = self.left_usd().await?.map(|left| left * ANALYST_SHARE);
            let analyst = AnalystArgs { model: self.settings.analyst.clone(), budget };
            analyst.model(self.lab).await?;
            // Set aside first, as a failure would not say what had been spent.
            let allowance = analyst.allowance();
            self.ledger.charge(&self.store, allowance, 0.0).await?;
            // Not a harness that someone once tried by hand.
            let groups = self.night.scores.iter().flat_map(|scores| &scores.groups);
            let (harnesses, all) = (
                any_of(groups.filter_map(|group| group.key.get("harness"))),
                self.store.manifests().await?,
            );
            let runs = any_of(latest_runs(&all).into_iter().map(|one| &*one.run.run));
            let selector = Some(format!("harness={harnesses},run={runs}"));
            let (found, analysis) = propose::propose(
                self.lab,
                ProposeArgs {
                    selector,
                    analyst,
                    max_readings: ProposeArgs::USUAL_READINGS,
                    ..ProposeArgs::default()
                },
            )
            .await?;
            let ids = found.into_iter().map(|one| one.proposal.id).collect();
            self.ledger.proposed =
                Some(ids).filter(|ids: &Vec<_>| analysis.cut_short.is_none() || !ids.is_empty());
            let correction_usd = analysis.cost_usd.unwrap_or(0.0) - allowance;
            self.ledger.charge(&self.store, correction_usd, analysis.estimated_cost_usd).await?;
            if let Some(why) = analysis.cut_short {
                bail!(
                    "the analyst gave no drafts: {why}\nhint: start the night again, or run `factory propose`"
                );
            }
        }
        Ok(())
    }

    async fn write_site(&mut self) -> Result<()> {
        let site =
            Site { selector: None, by: By::USUAL, k: None, most_trajectories: MOST_TRAJECTORIES };
        self.night.site = Some(
            self.store
                .read(|snapshot| site.write(snapshot, &self.args.out))
                .await?
                .display()
                .to_string(),
        );
        Ok(())
    }

    async fn take_stock(&mut self) -> Result<()> {
        let spend = self.ledger.compute_spend(&self.store).await?;
        self.night.spend_usd = spend.total_usd;
        self.night.estimated_spend_usd = spend.estimated_usd;
        self.night.dossiers = Dossier::all(&self.store).await?;
        self.store.flush().await
    }
}
