//! Measures the experiment's design on simulated suites, confirmation included, beside the cheapest fixed
//! designs that ship a real gain as often. usage: designs [REPEATS]

use std::io::{Result, Write, stdout};

use factory_stats::sequential::{
    Metric, Recommendation, Stop,
    simulation::{Acts, Effect, World},
};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rayon::prelude::*;

const GAIN: f64 = 0.05;
/// The level of a confirmation on held-out tasks, as in an experiment.
const HELD_OUT_ALPHA: f64 = 0.05;
/// The most attempts at a task that a fixed design makes in each arm.
const MAX_ATTEMPTS: usize = 30;
const EFFECTS: [Effect; 3] = [Effect::Logit, Effect::Rescue, Effect::Unbreak];

#[derive(Clone, Copy)]
struct Case {
    families: usize,
    treatments: usize,
    effect: Effect,
    acts: Acts,
    /// The chance that a rebuild fails.
    fails: f64,
    repeats: u64,
}

impl Case {
    fn world(&self, repeat: u64) -> (World, ChaCha8Rng) {
        let mut rng = ChaCha8Rng::seed_from_u64(repeat);
        (World::new(self.families, self.effect, GAIN, self.acts, &mut rng), rng)
    }

    fn means<const N: usize>(
        &self,
        each: impl Fn(World, ChaCha8Rng) -> [f64; N] + Sync,
    ) -> [f64; N] {
        let all: Vec<_> = (0..self.repeats)
            .into_par_iter()
            .map(|repeat| self.world(repeat))
            .map(|(world, rng)| each(world, rng))
            .collect();
        std::array::from_fn(|at| all.iter().map(|one| one[at]).sum::<f64>() / self.repeats as f64)
    }

    /// How often anything is called better; the first comparison is; the first treatment ships; its interval covers. Then tokens, before and in confirmation.
    fn sequential(&self) -> [f64; 6] {
        let blank = self.world(0).0.blank(self.treatments, GAIN);
        self.means(|world, mut rng| {
            let (course, tokens) = world.run(&blank, self.fails, &mut rng);
            let first = &course.tracks[0].families[0];
            let found = [
                course.tracks.iter().any(|track| !track.winners().is_empty()),
                matches!(first.stop, Some(Stop::Benefit | Stop::Overall)),
                matches!(
                    course.advice(0).recommendation,
                    Recommendation::Ship | Recommendation::ShipFor
                ),
                first
                    .judged(Metric::PassRate, &course.terms)
                    .interval
                    .is_some_and(|interval| interval.contains(world.gain(0))),
            ];
            let [any, power, ships, covers] = found.map(f64::from);
            [any, power, ships, covers, tokens[0], tokens[1]]
        })
    }

    /// Returns the expected tokens of the cheapest fixed design that ships at `ship_rate`, for each treatment on its
    /// own: with no confirmation, and with a winner confirmed by more attempts on the held-out tasks.
    fn measure_fixed_tokens(&self, ship_rate: f64) -> [f64; 2] {
        let alpha = 0.025 / self.treatments as f64;
        let run_repeat = |repeat| {
            let (world, mut rng) = self.world(repeat);
            world.run_fixed_designs(MAX_ATTEMPTS, alpha, HELD_OUT_ALPHA, &mut rng)
        };
        let results: Vec<_> = (0..self.repeats).into_par_iter().map(run_repeat).collect();
        let measure_share = |predicate: &dyn Fn(&[[bool; 3]]) -> bool| {
            results.iter().filter(|rounds| predicate(rounds)).count() as f64 / results.len() as f64
        };
        let [round_tokens, held_out_tokens] = self.world(0).0.sum_round_tokens();
        // Each design's rate of shipping, and its expected tokens.
        let mut unconfirmed = Vec::new();
        let mut confirmed = Vec::new();
        for test in 0..2 {
            for round in 0..MAX_ATTEMPTS {
                let power = measure_share(&|rounds| rounds[round][test]);
                let tokens = (round + 1) as f64 * round_tokens;
                unconfirmed.push([power, tokens]);
                for last_round in round..MAX_ATTEMPTS {
                    let rate =
                        measure_share(&|rounds| rounds[round][test] && rounds[last_round][2]);
                    let extra_tokens = power * (last_round - round) as f64 * held_out_tokens;
                    confirmed.push([rate, tokens + extra_tokens]);
                }
            }
        }
        [unconfirmed, confirmed]
            .map(|designs| interpolate_tokens(&designs, ship_rate) * self.treatments as f64)
    }
}

/// Returns the fewest tokens at which a random mixture of two of `designs` ships at `ship_rate`.
fn interpolate_tokens(designs: &[[f64; 2]], ship_rate: f64) -> f64 {
    let (weaker, stronger): (Vec<[f64; 2]>, Vec<[f64; 2]>) =
        designs.iter().partition(|[rate, _]| *rate < ship_rate);
    let mixtures = weaker.iter().flat_map(|[low_rate, low_tokens]| {
        stronger.iter().map(move |[high_rate, high_tokens]| {
            low_tokens
                + (high_tokens - low_tokens) * (ship_rate - low_rate) / (high_rate - low_rate)
        })
    });
    mixtures.chain(stronger.iter().map(|[_, tokens]| *tokens)).fold(f64::INFINITY, f64::min)
}

fn main() -> Result<()> {
    let repeats = std::env::args().nth(1).and_then(|typed| typed.parse().ok()).unwrap_or(2000);
    let one = Case {
        families: 1,
        treatments: 1,
        effect: Effect::None,
        acts: Acts::Always,
        fails: 0.0,
        repeats,
    };
    let forked = Case { acts: Acts::AtRandom, ..one };
    let unreal = [
        ("no effect", one),
        ("no effect, 5 families x 4 proposals", Case { families: 5, treatments: 4, ..one }),
        ("no effect, forked", forked),
        ("no effect, half the rebuilds fail", Case { fails: 0.5, ..forked }),
        ("a gain on seen tasks only", Case { effect: Effect::Overfit, ..one }),
    ];
    for (name, case) in unreal {
        let [any, _, ships, covers, deciding, confirming] = case.sequential();
        let tokens = deciding + confirming;
        writeln!(
            stdout(),
            "{name}: called better {:.1}%, shipped {:.1}%, covered {:.1}%, {tokens:.0} trials' tokens",
            any * 100.0,
            ships * 100.0,
            covers * 100.0
        )?;
    }
    let real = [
        ("one proposal", one),
        ("four proposals", Case { treatments: 4, ..one }),
        ("forked, acting at random", forked),
        ("forked, on uncertain tasks", Case { acts: Acts::OnUncertainTasks, ..one }),
        ("forked, on the longest", Case { acts: Acts::OnLongestTasks, ..one }),
    ];
    for (name, case, effect) in real
        .into_iter()
        .flat_map(|(name, case)| EFFECTS.map(|effect| (name, Case { effect, ..case }, effect)))
    {
        let [_, power, ships, covers, tokens, confirming] = case.sequential();
        let total_tokens = tokens + confirming;
        let [unconfirmed, confirmed] = case.measure_fixed_tokens(ships);
        let [power, ships, covers] = [power, ships, covers].map(|share| share * 100.0);
        writeln!(
            stdout(),
            "{name}, {effect:?}: power {power:.1}%, shipped {ships:.1}%, covered {covers:.1}%, {total_tokens:.0} trials' tokens ({confirming:.0} to confirm); fixed and confirmed {confirmed:.0}: {:.2}x; fixed and unconfirmed {unconfirmed:.0}: {:.2}x",
            confirmed / total_tokens,
            unconfirmed / total_tokens
        )?;
    }
    Ok(())
}
