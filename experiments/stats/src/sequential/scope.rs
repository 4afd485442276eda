//! One treatment against the control on some cells: a family's, all, or the held-out ones.

use serde::Serialize;
use strum::Display;

use super::{Metric, Pairs, Terms, spending::Monitor};
use crate::Interval;

#[derive(Clone, Copy, Debug, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Better,
    Worse,
    /// Within the margin.
    NoWorse,
    Inconclusive,
}

#[derive(Clone, Copy, Debug, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stop {
    Benefit,
    Harm,
    Futility,
    /// The families together gained, and none lost.
    Overall,
    /// Its attempts or its budget ran out.
    Limit,
}

#[derive(Clone, Copy, Debug)]
pub struct Judged {
    pub pairs: Pairs,
    /// It holds whenever the experiment stops.
    pub interval: Option<Interval>,
    pub verdict: Verdict,
}

/// The effect to look for, and the drift at which there is information enough.
#[derive(Clone, Copy)]
pub(super) struct Aim {
    pub effect: f64,
    pub drift: f64,
}

#[derive(Clone)]
pub struct Scope {
    /// For each metric.
    pub(super) tally: [Pairs; 4],
    pub(super) monitor: Monitor,
    /// With those that were lost.
    pub blocks: u64,
    /// Of the planned information.
    pub(super) share: f64,
    pub stop: Option<Stop>,
    /// A saving in the primary amount allows for unseen trials of this multiple of their task's mean. 1 is no allowance.
    pub runaway_factor: f64,
}

/// The interval of the treatment's gain: a higher score, or less of anything else.
pub(super) fn gain(metric: Metric, Interval { low, high }: Interval) -> Interval {
    if metric == Metric::PassRate {
        Interval { low, high }
    } else {
        Interval { low: -high, high: -low }
    }
}

impl Scope {
    pub(super) fn new(alpha: f64, beta: f64) -> Self {
        Self {
            tally: Default::default(),
            monitor: Monitor::new(alpha, beta),
            blocks: 0,
            share: 0.0,
            stop: None,
            runaway_factor: 1.0,
        }
    }

    pub fn judged(&self, metric: Metric, terms: &Terms) -> Judged {
        self.judge(self.tally[metric as usize], metric, terms)
    }

    /// Some of its pairs, held to its level.
    pub(super) fn judge(&self, pairs: Pairs, metric: Metric, terms: &Terms) -> Judged {
        let margin = terms.margins.get(metric as usize).copied();
        let mut interval = pairs.interval(self.monitor.benefit);
        if let Some(interval) = &mut interval
            && metric == terms.metric
            && self.runaway_factor > 1.0
        {
            let bound = pairs.compute_runaway_bound(self.monitor.benefit, self.runaway_factor);
            interval.high = interval.high.max(bound);
        }
        let gain = interval.map(|interval| gain(metric, interval));
        let verdict = match gain {
            Some(gain) if gain.low > 0.0 => Verdict::Better,
            Some(gain) if gain.high < 0.0 => Verdict::Worse,
            Some(gain) if margin.is_some_and(|margin| gain.low > -margin) => Verdict::NoWorse,
            _ => Verdict::Inconclusive,
        };
        let within = |end: f64| end.clamp(-1.0, if metric.is_rate() { 1.0 } else { f64::MAX });
        Judged {
            pairs,
            interval: interval
                .map(|Interval { low, high }| Interval { low: within(low), high: within(high) }),
            verdict,
        }
    }

    /// Returns the planned effect on the primary metric, in standard errors.
    fn compute_drift(&self, terms: &Terms, aim: Aim) -> f64 {
        self.tally[terms.metric as usize].drift(aim.effect, self.runaway_factor)
    }

    /// The share of the planned information that it has. A gain in anything else must also show that the score holds.
    pub(super) fn information(&self, terms: &Terms, aim: Aim) -> f64 {
        let primary = self.compute_drift(terms, aim);
        let score = if terms.metric == Metric::PassRate {
            primary
        } else {
            self.tally[Metric::PassRate as usize].drift(terms.margins[0], 1.0)
        };
        (primary.min(score) / aim.drift).powi(2)
    }

    pub(super) fn spend(&mut self, share: f64, terms: &Terms, aim: Aim) {
        self.share = share;
        self.monitor.look(self.blocks as f64, share, self.compute_drift(terms, aim));
    }

    /// `most` is the number of blocks at which it must end.
    pub(super) fn look(&mut self, terms: &Terms, aim: Aim, most: u64) {
        let information = self.information(terms, aim);
        self.spend(information.max(self.blocks as f64 / most as f64), terms, aim);
        let (primary, score) =
            (self.judged(terms.metric, terms), self.judged(Metric::PassRate, terms));
        let hope = primary
            .pairs
            .interval(self.monitor.futility.max(0.0))
            .map(|interval| gain(terms.metric, interval).high);
        self.stop = match primary.verdict {
            _ if score.interval.is_some_and(|score| score.high < -terms.margins[0]) => {
                Some(Stop::Harm)
            }
            Verdict::Better
                if matches!(score.verdict, Verdict::Better | Verdict::NoWorse)
                    || self.share >= 1.0 =>
            {
                Some(Stop::Benefit)
            }
            Verdict::Better => None,
            Verdict::Worse => Some(Stop::Harm),
            _ if hope.is_some_and(|hope| hope < aim.effect)
                || (information >= 1.0 && primary.pairs.doubtful() == 0) =>
            {
                Some(Stop::Futility)
            }
            _ => (self.share >= 1.0).then_some(Stop::Limit),
        };
    }
}
