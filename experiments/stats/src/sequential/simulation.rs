//! Made-up suites and changes with known effects, to measure the design without containers.

use rand::{Rng, RngExt};
use statrs::distribution::{Beta, ContinuousCDF, LogNormal};

use super::{Block, Cell, Course, Lineage, Seen, Terms};
use crate::{Count, Stratum, exact_test, mean_across_tasks};

const TASKS: usize = 80;
/// At each task, in the run that a proposal came from.
const HISTORY: u64 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    None,
    Logit,
    /// A share of failures, on every task.
    Rescue,
    /// The control breaks a share of passes, on every task.
    Unbreak,
    /// A rescue, but on no held-out task.
    Overfit,
}

/// Where a change acts, a fifth of the time in all.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Acts {
    /// From the first request, so that nothing forks.
    Always,
    AtRandom,
    OnUncertainTasks,
    OnLongestTasks,
}

struct Task {
    /// Where the change does not act.
    rate: f64,
    /// Of the control and of a treatment, where the change acts.
    rates: [f64; 2],
    acts: f64,
    tokens: f64,
    cell: Cell,
}

pub struct World {
    tasks: Vec<Task>,
    forks: bool,
}

impl World {
    /// Pass rates are Beta-distributed with both parameters from 0.12 to 0.25, as fitted to real leaderboard runs.
    pub fn new(families: usize, effect: Effect, size: f64, acts: Acts, rng: &mut impl Rng) -> Self {
        let tasks = (0..families)
            .flat_map(|family| Self::family(family, effect, size, acts, rng))
            .collect();
        Self { tasks, forks: acts != Acts::Always }
    }

    fn family(
        family: usize,
        effect: Effect,
        size: f64,
        acts: Acts,
        rng: &mut impl Rng,
    ) -> Vec<Task> {
        let rates = Beta::new(rng.random_range(0.12..0.25), rng.random_range(0.12..0.25))
            .expect("they are positive");
        let lengths = LogNormal::new(-0.32, 0.8).expect("it is positive");
        let task = |at: usize| {
            let rate = rates.inverse_cdf(rng.random()).clamp(1e-9, 1.0 - 1e-9);
            let tokens = if acts == Acts::Always {
                1.0
            } else {
                lengths.inverse_cdf((at as f64 + 0.5) / TASKS as f64)
            };
            let cell = Cell {
                family,
                model: family,
                is_held_out: at.is_multiple_of(3),
                ..Cell::default()
            };
            Task {
                rate,
                rates: [rate; 2],
                acts: if acts == Acts::Always { 1.0 } else { 0.2 },
                tokens,
                cell,
            }
        };
        let mut tasks: Vec<Task> = (0..TASKS).map(task).collect();
        if acts == Acts::OnUncertainTasks {
            tasks.sort_by(|a, b| (b.rate - 0.5).abs().total_cmp(&(a.rate - 0.5).abs()));
        }
        if matches!(acts, Acts::OnUncertainTasks | Acts::OnLongestTasks) {
            tasks
                .iter_mut()
                .enumerate()
                .for_each(|(at, task)| task.acts = f64::from(at >= TASKS * 3 / 5) / 2.0);
        }
        let changed = |task: &Task, by: f64| match (effect, task.rate) {
            (Effect::None, rate) => [rate; 2],
            (Effect::Overfit, rate) if task.cell.is_held_out => [rate; 2],
            (Effect::Logit, rate) => [rate, rate / (rate + (1.0 - rate) * (1.0 - by).powi(3))],
            (Effect::Rescue | Effect::Overfit, rate) => [rate, rate + (1.0 - rate) * by],
            (Effect::Unbreak, rate) => [rate * (1.0 - by), rate],
        };
        let gain = |by: f64| {
            tasks
                .iter()
                .map(|task| task.acts * (changed(task, by)[1] - changed(task, by)[0]))
                .sum::<f64>()
                / TASKS as f64
        };
        let by = (1..=30).fold(0.0, |by, halving| {
            Some(by + 0.5f64.powi(halving)).filter(|more| gain(*more) < size).unwrap_or(by)
        });
        for task in &mut tasks {
            task.rates = changed(task, by);
            let passed = (0..HISTORY).filter(|_| task.attempt(0, rng)).count() as u64;
            task.cell.history = Count { passed, measured: HISTORY };
        }
        tasks
    }

    /// The true gain on one family.
    pub fn gain(&self, family: usize) -> f64 {
        self.tasks
            .iter()
            .filter(|task| task.cell.family == family)
            .map(|task| task.acts * (task.rates[1] - task.rates[0]))
            .sum::<f64>()
            / TASKS as f64
    }

    /// `blank` is a course on the same terms, whose boundaries need not be worked out again. Gives the course at its end, and
    /// the tokens spent before and in confirmation. `fails` is the chance that a rebuild does.
    pub fn run(&self, blank: &Course, fails: f64, rng: &mut impl Rng) -> (Course, [f64; 2]) {
        let (mut course, mut tokens) = (blank.clone(), [0.0; 2]);
        course.cells = self.cells();
        while !course.is_over() {
            let stage = course.next_stage(rng);
            let seen: Vec<Vec<Seen>> = stage
                .iter()
                .map(|block| self.play(block, fails, &mut tokens[usize::from(block.confirms)], rng))
                .collect();
            course.record(stage.iter().zip(seen.iter().map(Vec::as_slice)));
        }
        (course, tokens)
    }

    fn cells(&self) -> Vec<Cell> {
        self.tasks.iter().map(|task| task.cell.clone()).collect()
    }

    pub fn blank(&self, treatments: usize, effect: f64) -> Course {
        let alphas = vec![0.025 / treatments as f64; treatments];
        Course::new(
            Terms { effect, attempts: 40.0, alphas, ..Terms::usual(Default::default()) },
            self.cells(),
        )
    }

    /// After a fork, the follower's luck is its own.
    fn play(&self, block: &Block, fails: f64, tokens: &mut f64, rng: &mut impl Rng) -> Vec<Seen> {
        let task = &self.tasks[block.cell];
        let (acts, left, untouched) =
            (rng.random_bool(task.acts), rng.random::<f64>(), rng.random_bool(task.rate));
        let arm = |(place, arm): (usize, &usize)| {
            let (lineage, share) = match place {
                _ if !self.forks => (Lineage::Whole, 1.0),
                0 => (Lineage::Led, 1.0),
                _ if !acts => (Lineage::Tied, 0.0),
                _ if rng.random_bool(fails) => (Lineage::Broken, 0.0),
                _ => (Lineage::Rebuilt, left),
            };
            *tokens += share * task.tokens;
            let passed =
                if acts { rng.random_bool(task.rates[usize::from(*arm > 0)]) } else { untouched };
            Seen {
                lineage,
                passed: (lineage != Lineage::Broken).then_some(passed),
                ..Seen::default()
            }
        };
        block.arms.iter().enumerate().map(arm).collect()
    }

    /// Runs fixed designs of whole trials. For each number of attempts at a task in each arm, from 1 to `max_attempts`,
    /// returns whether the trials so far show a gain at `alpha`: by the exact test within tasks, and by the t-test
    /// over tasks. It also returns whether those of the held-out tasks do, by the exact test at `held_out_alpha`.
    pub fn run_fixed_designs(
        &self,
        max_attempts: usize,
        alpha: f64,
        held_out_alpha: f64,
        rng: &mut impl Rng,
    ) -> Vec<[bool; 3]> {
        let mut strata = vec![Stratum::default(); self.tasks.len()];
        let add_round = |_| {
            for (stratum, task) in strata.iter_mut().zip(&self.tasks) {
                stratum.control += Count { passed: task.attempt(0, rng).into(), measured: 1 };
                stratum.treatment += Count { passed: task.attempt(1, rng).into(), measured: 1 };
            }
            let gaps: Vec<f64> = strata
                .iter()
                .map(|one| one.treatment.passed as f64 - one.control.passed as f64)
                .collect();
            let across = mean_across_tasks(&gaps, 1.0 - 2.0 * alpha).and_then(|mean| mean.interval);
            let held_out: Vec<Stratum> = strata
                .iter()
                .zip(&self.tasks)
                .filter_map(|(stratum, task)| task.cell.is_held_out.then_some(*stratum))
                .collect();
            [
                exact_test(&strata).p_better <= alpha,
                across.is_some_and(|interval| interval.low > 0.0),
                exact_test(&held_out).p_better <= held_out_alpha,
            ]
        };
        (0..max_attempts).map(add_round).collect()
    }

    /// Returns the tokens of one attempt in both arms: at every task, and at the held-out tasks alone.
    pub fn sum_round_tokens(&self) -> [f64; 2] {
        [false, true].map(|only_held_out| {
            let tasks = self.tasks.iter().filter(|task| task.cell.is_held_out || !only_held_out);
            2.0 * tasks.map(|task| task.tokens).sum::<f64>()
        })
    }
}

impl Task {
    fn attempt(&self, arm: usize, rng: &mut impl Rng) -> bool {
        rng.random_bool(self.acts * self.rates[arm] + (1.0 - self.acts) * self.rate)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand_chacha::ChaCha8Rng;

    use super::*;
    use crate::sequential::Recommendation;

    fn shipped(effect: Effect, acts: Acts, fails: f64) -> usize {
        let rng = &mut ChaCha8Rng::seed_from_u64(1);
        let blank = World::new(1, effect, 0.1, acts, rng).blank(1, 0.1);
        (0..100)
            .filter(|_| {
                World::new(1, effect, 0.1, acts, rng)
                    .run(&blank, fails, rng)
                    .0
                    .advice(0)
                    .recommendation
                    == Recommendation::Ship
            })
            .count()
    }

    #[test]
    fn real_gains_ship_and_others_do_not() {
        assert!(shipped(Effect::Rescue, Acts::Always, 0.0) >= 70);
        assert!(shipped(Effect::None, Acts::Always, 0.0) <= 3);
        assert!(shipped(Effect::Overfit, Acts::Always, 0.0) <= 10);
        assert!(shipped(Effect::None, Acts::AtRandom, 0.5) <= 1);
    }
}
