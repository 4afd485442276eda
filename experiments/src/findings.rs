//! What an experiment says about one of its proposals.

use anyhow::Result;
use factory_records::{Cause, Trial};
use factory_stats::{
    Estimate, Interval,
    sequential::{Judged, Metric, Recommendation, Scope, Stop, Subset, Terms, Verdict},
};
use factory_store::Store;
use serde::Serialize;

use crate::{Experiment, record::Use};

#[derive(Clone, Debug, Serialize)]
pub struct Measure {
    pub pairs: u64,
    /// Pairs with a side unknown, which the interval takes at their worst.
    pub doubtful: u64,
    pub control: Option<f64>,
    pub treatment: Option<f64>,
    /// Of a rate; for cost and time, as a share of the control's.
    pub difference: Option<f64>,
    pub low: Option<f64>,
    pub high: Option<f64>,
    pub verdict: Verdict,
}

impl From<Judged> for Measure {
    fn from(Judged { pairs, interval, verdict }: Judged) -> Self {
        let ([control, treatment], (low, high)) = (
            [0, 1].map(|side| Some(pairs.means()?[side])),
            interval.map(|interval| (interval.low, interval.high)).unzip(),
        );
        Self {
            pairs: pairs.count,
            doubtful: pairs.doubtful(),
            control,
            treatment,
            difference: pairs.estimate(),
            low,
            high,
            verdict,
        }
    }
}

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RowKind {
    Family,
    Model,
    All,
    HeldOut,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub kind: RowKind,
    pub name: String,
    pub stop: Option<Stop>,
    pub score: Measure,
    /// The 95% interval of the change in score, for other tasks like these.
    pub score_across_tasks: Option<Interval>,
    pub cost: Measure,
    pub time: Measure,
    /// The share of trials with the behaviour that the change is meant to prevent.
    pub mechanism: Option<Measure>,
}

impl Row {
    pub fn measure(&self, metric: Metric) -> Option<&Measure> {
        [Some(&self.score), Some(&self.cost), Some(&self.time), self.mechanism.as_ref()]
            [metric as usize]
    }
}

/// A pair in which one arm passed and the other failed.
#[derive(Clone, Debug, Serialize)]
pub struct Flip {
    pub task: String,
    pub model: String,
    pub control: String,
    pub treatment: String,
    pub is_gain: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Findings {
    pub run: String,
    pub control_hash: String,
    pub is_recheck: bool,
    pub is_over: bool,
    pub simulated: bool,
    /// With this proposal's alpha alone.
    pub terms: Terms,
    pub behaviour: Option<String>,
    pub rows: Vec<Row>,
    pub recommendation: Recommendation,
    pub families: Vec<String>,
    pub reason: String,
    pub forked_pairs: u64,
    /// Those in which the change acted.
    pub acted: u64,
    /// The score of rebuilt followers against their leaders.
    pub rebuilding: Measure,
    /// How many confirmations there have been on any of its held-out tasks.
    pub held_out_uses: usize,
    /// Of the whole experiment, with any other proposals in it.
    pub trials: u32,
    pub spend_usd: Option<f64>,
    /// The cost of unreported usage. It is not part of `spend_usd`.
    pub estimated_spend_usd: f64,
    /// Some of its trials have no known cost.
    pub is_spend_partial: bool,
    #[serde(skip)]
    pub flips: Vec<Flip>,
}

/// Returns a sentence, with a leading space, on whether a gain in score extends to other tasks like these.
fn describe_generalization(gain: Option<Estimate>) -> String {
    let Some(Interval { low, high }) = gain.and_then(|gain| gain.interval) else {
        return " The gain is shown for this task only.".to_owned();
    };
    let [low_points, high_points] = [low, high].map(|bound| bound * 100.0);
    let range = format!("{low_points:+.1} to {high_points:+.1} points");
    if low > 0.0 {
        format!(" On other tasks like these, expect {range}.")
    } else {
        format!(" The gain is shown for these tasks only: on others like them, expect {range}.")
    }
}

/// Returns a sentence, with a leading space, on the forged and flagged passes of one arm.
fn describe_untrusted_passes(trials: &[Trial], harness_hash: &str) -> String {
    let arm = || trials.iter().filter(|trial| trial.harness_hash == harness_hash);
    let tampered_count = arm().filter(|trial| trial.cause == Some(Cause::Tampered)).count();
    let flagged_count = arm().filter(|trial| trial.flag.is_some()).count();
    let counts =
        [(tampered_count, "tampered with their tests"), (flagged_count, "passed with a flag")];
    let describe = |(count, action)| {
        format!(" With the change, {count} of {} trials {action}, which is no pass.", arm().count())
    };
    counts.into_iter().filter(|(count, _)| *count > 0).map(describe).collect()
}

impl Findings {
    pub(crate) async fn of(
        store: &Store,
        experiment: &Experiment,
        treatment: usize,
    ) -> Result<Self> {
        let stages = experiment.stages(store).await?;
        let (course, behaviour) =
            (experiment.course(&stages), experiment.arms[treatment + 1].cause.clone());
        let (track, advice) = (&course.tracks[treatment], course.advice(treatment));
        let task_names: Vec<&str> = experiment.sites.iter().map(|site| &*site.task).collect();
        let estimate_across_tasks =
            |subset: Subset| course.estimate_across_tasks(treatment, subset, &task_names);
        let row =
            |kind, name: &str, stop, subset: Option<Subset>, judged: &dyn Fn(Metric) -> Judged| {
                let [score, cost, time, mechanism] =
                    [Metric::PassRate, Metric::Cost, Metric::Time, Metric::CauseRate]
                        .map(|metric| Measure::from(judged(metric)));
                Row {
                    kind,
                    name: name.to_owned(),
                    stop,
                    score,
                    score_across_tasks: subset
                        .and_then(|subset| estimate_across_tasks(subset)?.interval),
                    cost,
                    time,
                    mechanism: behaviour.is_some().then_some(mechanism),
                }
            };
        let of_scope = |kind, name: &str, scope: &Scope, subset: Option<Subset>| {
            row(kind, name, scope.stop, subset, &|metric| scope.judged(metric, &course.terms))
        };
        let mut rows = Vec::new();
        for (family, (name, scope)) in experiment.families.iter().zip(&track.families).enumerate() {
            rows.push(of_scope(RowKind::Family, name, scope, Some(Subset::Families(&[family]))));
            let own = experiment.models.iter().enumerate().filter(|(model, _)| {
                course.cells.iter().any(|cell| (cell.family, cell.model) == (family, *model))
            });
            rows.extend(own.map(|(model, name)| {
                row(RowKind::Model, name, None, Some(Subset::Model(model)), &|metric| {
                    course.of_model(treatment, model, metric)
                })
            }));
        }
        rows.extend(
            track.all.iter().map(|scope| of_scope(RowKind::All, "all", scope, Some(Subset::All))),
        );
        rows.extend(
            track
                .confirmation
                .iter()
                .map(|scope| of_scope(RowKind::HeldOut, "held out", scope, None)),
        );
        let mut reason = advice.reason;
        if course.terms.metric == Metric::PassRate && !advice.families.is_empty() {
            reason +=
                &describe_generalization(estimate_across_tasks(Subset::Families(&advice.families)));
        }
        let trials = store.trials(&experiment.run).await.unwrap_or_default();
        reason += &describe_untrusted_passes(&trials, &experiment.arms[treatment + 1].hash);

        let blocks =
            stages.iter().flat_map(|stage| stage.blocks.iter().zip(stage.results.iter().flatten()));
        let flips = blocks.clone().filter_map(|(block, (ids, seen))| {
            let [control, own] =
                [0, treatment + 1].map(|arm| block.arms.iter().position(|one| *one == arm));
            let (site, is_gain) = (&experiment.sites[block.cell], seen[own?].passed?);
            let flip = Flip {
                task: site.task.clone(),
                model: experiment.models[site.cell.model].clone(),
                control: ids[control?].clone(),
                treatment: ids[own?].clone(),
                is_gain,
            };
            (seen[control?].passed? != is_gain).then_some(flip)
        });
        let uses: Vec<Use> = store.documents("held-out").await?;
        let manifest = store.manifest(&experiment.run).await.ok();
        let has_cost = |is_known| {
            blocks
                .clone()
                .flat_map(|(_, (_, seen))| seen)
                .any(|seen| seen.passed.is_some() && seen.cost_usd.is_some() == is_known)
        };
        let (is_priced, is_spend_partial) = (has_cost(true), has_cost(false));
        Ok(Self {
            run: experiment.run.clone(),
            control_hash: experiment.arms[0].hash.clone(),
            is_recheck: experiment.is_recheck,
            is_over: course.is_over(),
            simulated: experiment.simulated,
            terms: Terms { alphas: vec![course.terms.alphas[treatment]], ..course.terms.clone() },
            flips: flips.collect(),
            rows,
            behaviour,
            recommendation: match advice.recommendation {
                Recommendation::Ship if experiment.is_partial => Recommendation::ShipFor,
                other => other,
            },
            families: advice
                .families
                .iter()
                .map(|&family| experiment.families[family].clone())
                .collect(),
            reason,
            forked_pairs: track.ties[1],
            acted: track.ties[1] - track.ties[0],
            rebuilding: course.of_rebuilding().into(),
            held_out_uses: uses
                .iter()
                .filter(|one| experiment.sites.iter().any(|site| one.tasks.contains(&site.task)))
                .count(),
            trials: manifest.as_ref().map_or(0, |manifest| manifest.run.planned),
            estimated_spend_usd: manifest
                .as_ref()
                .map_or(0.0, |manifest| manifest.spend().estimated_usd),
            spend_usd: manifest
                .map(|manifest| manifest.spend().total_usd)
                .filter(|spend| is_priced || *spend > 0.0),
            is_spend_partial,
        })
    }

    /// Whether this backs shipping for the given families, or with none for all.
    pub fn supports_shipping(&self, families: &[String]) -> bool {
        match self.recommendation {
            Recommendation::Ship => true,
            Recommendation::ShipFor => {
                !families.is_empty() && families.iter().all(|family| self.families.contains(family))
            }
            _ => false,
        }
    }

    /// The families to ship it for, or none for all, if it is recommended.
    pub fn won_for(&self) -> Option<Vec<String>> {
        [Vec::new(), self.families.clone()]
            .into_iter()
            .find(|families| self.supports_shipping(families))
    }
}
