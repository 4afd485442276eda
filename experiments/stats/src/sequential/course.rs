//! The state of an experiment: it plans a stage, and is told what came of it.

use rand::{Rng, seq::SliceRandom};

use super::{
    Block, Cell, Judged, Lineage, Metric, Pairs, Scope, Seen, Stop, Terms, Verdict,
    allocation::{appeal, discord, draw},
    cell_tally::CellTally,
    scope::Aim,
    spending::{LOOKS, Monitor},
};
use crate::{Count, Interval};

const BETA: f64 = 0.17;
/// A confirmation's alpha and beta. It looks for less than the planned effect, as the held-out tasks may gain less than the rest.
const CONFIRMING: [f64; 2] = [0.05, 0.07];
const CONFIRMED_SHARE: f64 = 0.9;
/// How many times the usual attempts a held-out cell may have.
const CONFIRMING_ATTEMPTS: f64 = 4.0;
/// Fewer pairs could show nothing.
const SMALLEST_STAGE: u64 = 10;
/// Of one trial's amount, where no history tells.
const USUAL_VARIANCE: f64 = 0.2;
/// In standard errors, at any look.
const DAMAGE: f64 = 3.0;
/// The runaway factor is at most a scope's pair limit divided by this, so that a small experiment can still show a large saving.
const PAIRS_PER_RUNAWAY_FACTOR: f64 = 64.0;

/// One treatment against the control.
#[derive(Clone)]
pub struct Track {
    pub families: Vec<Scope>,
    /// None with just one family.
    pub all: Option<Scope>,
    /// On the held-out tasks of the families that won.
    pub confirmation: Option<Scope>,
    /// Of its forked pairs: those that tied, and all.
    pub ties: [u64; 2],
    models: Vec<[Pairs; 4]>,
    /// Of the score, by family.
    held_out: Vec<Pairs>,
    /// What each cell contributed.
    pub(super) by_cell: Vec<CellTally>,
    alpha: f64,
    aim: Aim,
}

#[derive(Clone)]
pub struct Course {
    pub terms: Terms,
    pub cells: Vec<Cell>,
    pub tracks: Vec<Track>,
    /// The score of followers whose sandbox was rebuilt, against their leaders'. Either arm may lead, so the change itself cancels.
    rebuilding: Pairs,
    counts: Vec<Count>,
    /// By family: the pairs that did not tie by forking, and all.
    untied: Vec<[f64; 2]>,
    confirming: Aim,
}

/// For one family and treatment, if the planned effect is there.
pub struct Outlook {
    pub power: f64,
    pub expected_pairs: u64,
    pub most_pairs: u64,
    /// For the usual power.
    pub needed_pairs: u64,
}

impl Track {
    /// The families that it is shown to help, or to leave unharmed where it helps overall.
    pub fn winners(&self) -> Vec<usize> {
        (0..self.families.len())
            .filter(|&family| {
                matches!(self.families[family].stop, Some(Stop::Benefit | Stop::Overall))
            })
            .collect()
    }
}

impl Course {
    pub fn new(terms: Terms, cells: Vec<Cell>) -> Self {
        let count = |of: fn(&Cell) -> usize| cells.iter().map(of).max().map_or(0, |last| last + 1);
        let (families, models) = (count(|cell| cell.family), count(|cell| cell.model));
        let build_scope = |alpha: f64, family: Option<usize>| {
            let is_included = |cell: &&Cell| family.is_none_or(|family| cell.family == family);
            let max_pairs = terms.attempts * cells.iter().filter(is_included).count() as f64;
            let mut scope = Scope::new(alpha, BETA);
            if !terms.metric.is_rate() {
                let affordable_factor = max_pairs / PAIRS_PER_RUNAWAY_FACTOR;
                scope.runaway_factor = terms.runaway_factor.min(affordable_factor).max(1.0);
            }
            scope
        };
        let track = |alpha: &f64| {
            // Bonferroni's correction.
            let alpha = alpha / (families + usize::from(families > 1)) as f64;
            Track {
                families: (0..families).map(|family| build_scope(alpha, Some(family))).collect(),
                all: (families > 1).then(|| build_scope(alpha, None)),
                confirmation: None,
                ties: [0; 2],
                models: vec![Default::default(); models],
                held_out: vec![Pairs::default(); families],
                by_cell: vec![CellTally::default(); cells.len()],
                alpha,
                aim: Aim { effect: terms.effect, drift: Monitor::drift_needed(alpha, BETA) },
            }
        };
        Self {
            tracks: terms.alphas.iter().map(track).collect(),
            rebuilding: Pairs::default(),
            counts: vec![Count::default(); cells.len()],
            untied: vec![[1.0; 2]; families],
            confirming: Aim {
                effect: terms.effect * CONFIRMED_SHARE,
                drift: Monitor::drift_needed(CONFIRMING[0], CONFIRMING[1]),
            },
            terms,
            cells,
        }
    }

    fn cells_where(&self, holds: impl Fn(&Cell) -> bool) -> Vec<usize> {
        (0..self.cells.len()).filter(|&cell| holds(&self.cells[cell])).collect()
    }

    fn of_family(&self, family: usize) -> Vec<usize> {
        self.cells_where(|cell| cell.family == family)
    }

    fn to_confirm_on(&self, track: &Track) -> Vec<usize> {
        let winners = track.winners();
        self.cells_where(|cell| cell.is_held_out && winners.contains(&cell.family))
    }

    fn most(&self, cells: &[usize], times: f64) -> u64 {
        (self.terms.attempts * times * cells.len() as f64).max(1.0) as u64
    }

    fn count(&self, cell: usize) -> Count {
        [self.cells[cell].history, self.counts[cell]].into_iter().sum()
    }

    fn appeals(&self, cells: &[usize]) -> Vec<(usize, f64)> {
        let of = |&at: &usize| {
            let (cell, is_score) = (&self.cells[at], self.terms.metric == Metric::PassRate);
            let [untied, all] = self.untied[cell.family];
            (
                at,
                if is_score {
                    appeal(self.count(at), untied / all, self.terms.effect)
                } else {
                    1.0
                },
            )
        };
        cells.iter().map(of).collect()
    }

    /// The pairs that would give the planned information, from history alone.
    fn foreseen(&self, scope: &Scope, cells: &[usize], aim: Aim) -> f64 {
        let (appeals, count) = (self.appeals(cells), cells.len() as f64);
        let usual = appeals.iter().map(|(_, appeal)| appeal).sum::<f64>() / count;
        let pairs = |effect: f64, variance: &dyn Fn(usize) -> f64| {
            appeals.iter().map(|&(cell, appeal)| variance(cell) * usual / appeal).sum::<f64>()
                / count
                * (aim.drift / effect).powi(2)
        };
        match self.terms.metric {
            Metric::PassRate => {
                pairs(aim.effect, &|cell| discord(self.count(cell)) + aim.effect / 2.0)
            }
            _ => {
                let (margin, spread) = (self.terms.margins[0], |cell: usize| {
                    (2.0 * self.cells[cell].variance.unwrap_or(USUAL_VARIANCE)).max(aim.effect)
                        + aim.effect * (scope.runaway_factor - 1.0)
                });
                pairs(aim.effect, &spread)
                    .max(pairs(margin, &|cell| discord(self.count(cell)).max(margin)))
            }
        }
    }

    fn stage_size(&self, scope: &Scope, cells: &[usize], aim: Aim, most: u64) -> u64 {
        let planned = match scope.information(&self.terms, aim) {
            information if information > 0.0 => scope.blocks as f64 / information,
            _ => self.foreseen(scope, cells, aim),
        };
        let (size, left) = (
            (planned as u64).min(most).div_ceil(LOOKS as u64).max(SMALLEST_STAGE),
            most.saturating_sub(scope.blocks).max(1),
        );
        if 2 * left < 3 * size { left } else { size }
    }

    pub fn outlook(&self, track: usize, family: usize) -> Outlook {
        let (Track { alpha, aim, .. }, cells) = (&self.tracks[track], self.of_family(family));
        let needed = self.foreseen(&self.tracks[track].families[family], &cells, *aim);
        let most = needed.min(self.most(&cells, 1.0) as f64);
        let [power, used] = Monitor::operation(*alpha, BETA, aim.drift * (most / needed).sqrt());
        Outlook {
            power: power.max(0.0),
            expected_pairs: (used * most).ceil() as u64,
            most_pairs: most.ceil() as u64,
            needed_pairs: needed.ceil() as u64,
        }
    }

    /// Rebuilding a sandbox makes trials fail, so no forked result can be trusted.
    pub(super) fn is_damaged(&self) -> bool {
        self.of_rebuilding().verdict == Verdict::Worse
    }

    pub fn is_over(&self) -> bool {
        let has_ended = |track: &Track| {
            track.families.iter().chain(&track.confirmation).all(|scope| scope.stop.is_some())
        };
        self.is_damaged() || self.tracks.iter().all(has_ended)
    }

    /// In the order in which to run them.
    pub fn next_stage(&self, rng: &mut impl Rng) -> Vec<Block> {
        let mut wanted = Vec::new();
        for family in 0..self.untied.len() {
            let (cells, open) = (
                self.of_family(family),
                self.tracks
                    .iter()
                    .zip(1..)
                    .filter(|(track, _)| track.families[family].stop.is_none()),
            );
            let size = open
                .clone()
                .map(|(track, _)| {
                    self.stage_size(
                        &track.families[family],
                        &cells,
                        track.aim,
                        self.most(&cells, 1.0),
                    )
                })
                .min();
            wanted
                .extend(size.map(|size| (cells, size, open.map(|(_, arm)| arm).collect(), false)));
        }
        for (track, arm) in self.tracks.iter().zip(1..) {
            let Some(scope) = track.confirmation.as_ref().filter(|scope| scope.stop.is_none())
            else {
                continue;
            };
            let cells = self.to_confirm_on(track);
            let size = self.stage_size(
                scope,
                &cells,
                self.confirming,
                self.most(&cells, CONFIRMING_ATTEMPTS),
            );
            wanted.push((cells, size, vec![arm], true));
        }
        let mut blocks = Vec::new();
        for (cells, size, treatments, confirms) in wanted {
            for (cell, weight) in draw(self.appeals(&cells), size, rng) {
                let mut arms = [vec![0], Vec::clone(&treatments)].concat();
                arms.shuffle(rng);
                blocks.push(Block { cell, weight, arms, confirms });
            }
        }
        blocks.shuffle(rng);
        blocks
    }

    /// Each block of a stage, with what was seen of each of its arms.
    pub fn record<'a>(&mut self, stage: impl IntoIterator<Item = (&'a Block, &'a [Seen])>) {
        stage.into_iter().for_each(|(block, seen)| self.add(block, seen));
        let mut tracks = std::mem::take(&mut self.tracks);
        tracks.iter_mut().for_each(|track| self.look(track));
        self.tracks = tracks;
    }

    fn add(&mut self, Block { cell: at, weight, arms, confirms }: &Block, seen: &[Seen]) {
        let score = |seen: &Seen| seen.passed.map(f64::from);
        for one in seen.iter().filter(|one| one.lineage != Lineage::Tied) {
            self.counts[*at] += Count {
                passed: (one.passed == Some(true)).into(),
                measured: one.passed.is_some().into(),
            };
            if one.lineage == Lineage::Rebuilt && one.passed.is_some() {
                self.rebuilding.add(1.0, [score(&seen[0]), score(one)], true, false);
            }
        }
        let (cell, control) = (
            &self.cells[*at],
            &seen[arms.iter().position(|&arm| arm == 0).expect("every block has the control")],
        );
        for (arm, treatment) in arms.iter().zip(seen).filter(|(arm, _)| **arm > 0) {
            let (track, pair) = (&mut self.tracks[arm - 1], [control, treatment]);
            let is = |lineage| pair.iter().any(|one| one.lineage == lineage);
            let is_tie = pair.iter().all(|one| matches!(one.lineage, Lineage::Led | Lineage::Tied));
            let mut tally = [Pairs::default(); 4];
            for (metric, pairs) in tally.iter_mut().enumerate() {
                let amount = |one: &Seen| {
                    one.passed.and(
                        [
                            score(one),
                            one.cost_usd,
                            one.seconds,
                            Some(f64::from(one.shows >> (arm - 1) & 1)),
                        ][metric],
                    )
                };
                pairs.add(*weight, pair.map(amount), [0, 3].contains(&metric), is(Lineage::Broken));
            }
            let merge = |into: &mut [Pairs; 4]| {
                *into = std::array::from_fn(|metric| into[metric].plus(&tally[metric]))
            };
            let scopes = if *confirms {
                [track.confirmation.as_mut(), None]
            } else {
                [Some(&mut track.families[cell.family]), track.all.as_mut()]
            };
            for scope in scopes.into_iter().flatten() {
                merge(&mut scope.tally);
                scope.blocks += 1;
            }
            if !confirms {
                merge(&mut track.models[cell.model]);
            }
            if cell.is_held_out {
                track.held_out[cell.family] = track.held_out[cell.family].plus(&tally[0]);
            }
            track.by_cell[*at].add_pair(&tally[0], *confirms, is_tie);
            let is_led = u64::from(is(Lineage::Led));
            track.ties = [track.ties[0] + is_led * u64::from(is_tie), track.ties[1] + is_led];
            let [untied, all] = &mut self.untied[cell.family];
            (*untied, *all) = (*untied + f64::from(!is_tie), *all + 1.0);
        }
    }

    fn look(&self, track: &mut Track) {
        let (terms, aim, held_out) = (&self.terms, track.aim, self.to_confirm_on(track));
        if let Some(scope) = track.confirmation.as_mut().filter(|scope| scope.stop.is_none()) {
            return scope.look(terms, self.confirming, self.most(&held_out, CONFIRMING_ATTEMPTS));
        }
        if track.families.iter().all(|scope| scope.stop.is_some()) {
            return;
        }
        for (family, scope) in
            track.families.iter_mut().enumerate().filter(|(_, scope)| scope.stop.is_none())
        {
            scope.look(terms, aim, self.most(&self.of_family(family), 1.0));
        }
        if let Some(all) = &mut track.all {
            all.spend(
                track.families.iter().map(|scope| scope.share).sum::<f64>()
                    / track.families.len() as f64,
                terms,
                aim,
            );
            if all.judged(terms.metric, terms).verdict == Verdict::Better
                && track.families.iter().all(|scope| self.is_unharmed(scope))
            {
                track
                    .families
                    .iter_mut()
                    .filter(|scope| scope.stop != Some(Stop::Benefit))
                    .for_each(|scope| scope.stop = Some(Stop::Overall));
            }
        }
        if terms.metric == Metric::PassRate
            && track.families.iter().all(|scope| scope.stop.is_some())
            && !self.to_confirm_on(track).is_empty()
        {
            // Their pairs so far count: a patch that does nothing there passes both tests no more often than it would this one.
            let mut scope = Scope::new(CONFIRMING[0], CONFIRMING[1]);
            scope.tally[0] = track
                .winners()
                .iter()
                .fold(Pairs::default(), |sum, &family| sum.plus(&track.held_out[family]));
            scope.blocks = scope.tally[0].count;
            track.confirmation = Some(scope);
        }
    }

    fn is_unharmed(&self, scope: &Scope) -> bool {
        let (metric, holds) = (self.terms.metric, |judged: &Judged| {
            matches!(judged.verdict, Verdict::Better | Verdict::NoWorse)
        });
        let [primary, score] =
            [metric, Metric::PassRate].map(|metric| scope.judged(metric, &self.terms));
        let leans_well = primary
            .pairs
            .estimate()
            .is_some_and(|gap| if metric == Metric::PassRate { gap >= 0.0 } else { gap <= 0.0 });
        leans_well && holds(&score) && (holds(&primary) || metric == Metric::CauseRate)
    }

    pub fn of_rebuilding(&self) -> Judged {
        let interval = self
            .rebuilding
            .interval(DAMAGE)
            .map(|Interval { low, high }| Interval { low: low.max(-1.0), high: high.min(1.0) });
        Judged {
            pairs: self.rebuilding,
            interval,
            verdict: if interval.is_some_and(|interval| interval.high < 0.0) {
                Verdict::Worse
            } else {
                Verdict::Inconclusive
            },
        }
    }

    /// Held to its family's level, with no correction of its own: it describes, and decides nothing.
    pub fn of_model(&self, track: usize, model: usize, metric: Metric) -> Judged {
        let (track, family) = (
            &self.tracks[track],
            self.cells.iter().find(|cell| cell.model == model).map_or(0, |cell| cell.family),
        );
        track.families[family].judge(track.models[model][metric as usize], metric, &self.terms)
    }
}
