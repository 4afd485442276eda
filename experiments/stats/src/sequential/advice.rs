//! From verdicts to what an engineer might do. Each reason claims no more than its interval shows.

use serde::Serialize;

use super::{Course, Metric, Scope, Stop, Track, Verdict, scope::gain};
use crate::Interval;

/// A busy machine adds this much to a trial, however short.
const JITTER_SECONDS: f64 = 1.0;
/// Cost and time must be within their margins by this many standard errors: one-sided 5%.
const MARGIN_Z: f64 = 1.645;

#[derive(Clone, Copy, Debug, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Recommendation {
    Ship,
    ShipFor,
    OfferAsOption,
    Reject,
    GatherMore,
}

pub struct Advice {
    pub recommendation: Recommendation,
    /// Those to ship it for, or to offer it to.
    pub families: Vec<usize>,
    pub reason: String,
}

/// Formats a change in `metric` as points or percent, rounded up so that a bound stays a bound.
fn format_amount(metric: Metric, amount: f64) -> String {
    let rounded = (amount * 1000.0 - 1e-6).ceil().max(0.0) / 10.0;
    format!("{}{}", rounded.abs(), if metric.is_rate() { " points" } else { "%" })
}

impl Course {
    pub fn advice(&self, track: usize) -> Advice {
        let track = &self.tracks[track];
        if let Some((recommendation, reason)) = self.find_objection(track) {
            return Advice { recommendation, families: Vec::new(), reason };
        }
        let winners = track.winners();
        let mut families = winners.clone();
        families.retain(|&family| self.list_unmet_margins(&track.families[family]).is_empty());
        if families.is_empty() {
            let mut unmet: Vec<&str> = winners
                .iter()
                .flat_map(|&family| self.list_unmet_margins(&track.families[family]))
                .collect();
            unmet.sort_unstable();
            unmet.dedup();
            let reason = format!(
                "It gains, but is not shown to stay within the margin for {}. {}",
                unmet.join(" and "),
                self.describe_bounds(track, &winners)
            );
            return Advice {
                recommendation: Recommendation::OfferAsOption,
                families: winners,
                reason,
            };
        }
        let (recommendation, subject) = if families.len() == track.families.len() {
            (Recommendation::Ship, "It")
        } else {
            (Recommendation::ShipFor, "There it")
        };
        let reason = format!(
            "{subject} gains, and stays within the margins. {}",
            self.describe_bounds(track, &families)
        );
        Advice { recommendation, families, reason }
    }

    /// Returns the recommendation and its reason, if no family has a confirmed gain.
    fn find_objection(&self, track: &Track) -> Option<(Recommendation, String)> {
        let gather_more = |reason: &str| Some((Recommendation::GatherMore, reason.to_owned()));
        let metric = self.terms.metric;
        if self.is_damaged() {
            return gather_more(
                "Trials whose sandbox was rebuilt did worse than their leaders, so test again with `--forks never`.",
            );
        }
        if track.families.iter().any(|scope| scope.stop.is_none()) {
            return gather_more("The experiment has not ended.");
        }
        let winners = track.winners();
        if winners.is_empty() {
            let is_worse =
                |scope: &Scope| scope.judged(metric, &self.terms).verdict == Verdict::Worse;
            let has_reached_limit =
                track.families.iter().any(|scope| scope.stop == Some(Stop::Limit));
            if has_reached_limit && !track.all.as_ref().is_some_and(is_worse) {
                return gather_more("The attempts ran out before there was an answer.");
            }
            return Some((Recommendation::Reject, self.describe_rejection(track)));
        }
        if metric != Metric::PassRate {
            return None;
        }
        let Some(confirmation) = &track.confirmation else {
            return gather_more("It gains, but the suite has no held-out task to confirm that on.");
        };
        let has_acted = self.cells.iter().zip(&track.by_cell).any(|(cell, tally)| {
            cell.is_held_out && winners.contains(&cell.family) && tally.untied_count > 0
        });
        match confirmation.stop {
            None => gather_more("It gains, but its confirmation has not ended."),
            Some(Stop::Benefit | Stop::Overall) => None,
            Some(_) if !has_acted => gather_more(
                "It gains, but it never acted on the held-out tasks, so they cannot confirm that. Add tasks on which it acts.",
            ),
            Some(Stop::Limit) => gather_more(
                "It gains, but the attempts on held-out tasks ran out before they confirmed that.",
            ),
            Some(Stop::Harm) => {
                Some((Recommendation::Reject, "It loses score on the held-out tasks.".to_owned()))
            }
            Some(Stop::Futility) => {
                let reason = format!(
                    "It gains on the whole suite, but is not shown to gain on the held-out tasks. There {}.",
                    self.describe_max_gain([confirmation].into_iter())
                );
                Some((Recommendation::Reject, reason))
            }
        }
    }

    fn describe_rejection(&self, track: &Track) -> String {
        let unharmed = track.families.iter().filter(|scope| scope.stop != Some(Stop::Harm));
        if unharmed.clone().next().is_none() {
            return "It does harm on every family that was tested.".to_owned();
        }
        format!(
            "It is not shown to gain {} on any family: {}.",
            format_amount(self.terms.metric, self.terms.effect),
            self.describe_max_gain(unharmed)
        )
    }

    /// States the highest upper bound on the gain in `scopes`.
    fn describe_max_gain<'a>(&self, scopes: impl Iterator<Item = &'a Scope>) -> String {
        let metric = self.terms.metric;
        let intervals = scopes.filter_map(|scope| scope.judged(metric, &self.terms).interval);
        match intervals.map(|interval| gain(metric, interval).high).reduce(f64::max) {
            Some(bound) if bound >= self.terms.effect => {
                format!("a gain of up to {} is not ruled out", format_amount(metric, bound))
            }
            Some(bound) => format!("it gains at most {}", format_amount(metric, bound)),
            None => "nothing was measured".to_owned(),
        }
    }

    /// States the largest loss of score that the intervals of `families` allow, and the limit of a saving's interval.
    fn describe_bounds(&self, track: &Track, families: &[usize]) -> String {
        let scopes = families.iter().map(|&family| &track.families[family]);
        let get_low = |scope: &Scope| {
            let interval = scope.judged(Metric::PassRate, &self.terms).interval;
            interval.map_or(-1.0, |Interval { low, .. }| low)
        };
        let low = scopes.clone().map(get_low).fold(1.0, f64::min);
        let score = if low >= 0.0 {
            "It loses no score.".to_owned()
        } else {
            format!("It loses at most {} of score.", format_amount(Metric::PassRate, -low))
        };
        if self.terms.metric.is_rate() {
            return score;
        }
        match scopes.map(|scope| scope.runaway_factor).fold(f64::MAX, f64::min).floor() {
            ..2.0 => {
                format!("{score} Rare runaway trials that it did not see could undo the saving.")
            }
            factor => format!(
                "{score} The saving allows for unseen runaway trials of up to {factor} times their task's mean."
            ),
        }
    }

    /// Returns the names of the metrics that are not shown to be within their margins in `scope`.
    fn list_unmet_margins(&self, scope: &Scope) -> Vec<&'static str> {
        let score = scope.judged(Metric::PassRate, &self.terms);
        // Work that is finished takes more than work that was dropped, so the margins are for each pass.
        let pass_ratio =
            score.pairs.means().map_or(1.0, |[control, treatment]| (treatment / control).max(1.0));
        let may_exceed_margin = |metric: Metric, slack: f64| {
            let allowed_ratio = (1.0 + self.terms.margins[metric as usize]) * pass_ratio;
            let pairs = scope.judged(metric, &self.terms).pairs;
            pairs.means().is_some_and(|[control, treatment]| {
                let upper_bound = treatment + MARGIN_Z * pairs.compute_standard_error();
                upper_bound > control * allowed_ratio + slack
            })
        };
        let margins = [
            ("score", !matches!(score.verdict, Verdict::Better | Verdict::NoWorse)),
            ("cost", may_exceed_margin(Metric::Cost, 0.0)),
            ("time", may_exceed_margin(Metric::Time, JITTER_SECONDS)),
        ];
        margins.into_iter().filter_map(|(name, is_unmet)| is_unmet.then_some(name)).collect()
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::sequential::{Block, Cell, Lineage, Seen, Terms};

    /// Runs an experiment on 12 tasks, of which 4 are held out. The change fixes the others if `fixes_tasks`. On the
    /// held-out tasks both arms fail, and the follower has `held_out_lineage`.
    fn run_experiment(fixes_tasks: bool, held_out_lineage: Lineage) -> Advice {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let cells = (0..12).map(|index| Cell { is_held_out: index < 4, ..Cell::default() });
        let terms = Terms { effect: 0.2, attempts: 40.0, ..Terms::usual(Metric::PassRate) };
        let mut course = Course::new(terms, cells.collect());
        let observe_block = |block: &Block| {
            let is_held_out = block.cell < 4;
            let follower = if is_held_out { held_out_lineage } else { Lineage::Whole };
            let observe_arm = |(&arm, lineage): (&usize, Lineage)| Seen {
                lineage,
                passed: Some(fixes_tasks && arm == 1 && !is_held_out),
                ..Seen::default()
            };
            block.arms.iter().zip([Lineage::Led, follower]).map(observe_arm).collect()
        };
        while !course.is_over() {
            let stage = course.next_stage(rng);
            let observations: Vec<Vec<Seen>> = stage.iter().map(observe_block).collect();
            course.record(stage.iter().zip(observations.iter().map(Vec::as_slice)));
        }
        course.advice(0)
    }

    #[test]
    fn a_change_that_never_acted_on_held_out_tasks_is_not_rejected() {
        let advice = run_experiment(true, Lineage::Tied);
        assert_eq!(advice.recommendation, Recommendation::GatherMore);
        assert!(advice.reason.contains("never acted"), "{}", advice.reason);

        let advice = run_experiment(true, Lineage::Rebuilt);
        assert_eq!(advice.recommendation, Recommendation::Reject);
        assert!(advice.reason.contains("not shown to gain on the held-out"), "{}", advice.reason);
    }

    #[test]
    fn a_rejection_for_futility_states_the_gain_that_is_still_possible() {
        let reason = run_experiment(false, Lineage::Tied).reason;
        assert!(reason.starts_with("It is not shown to gain 20 points"), "{reason}");
        assert!(reason.ends_with("points is not ruled out."), "{reason}");
    }
}
