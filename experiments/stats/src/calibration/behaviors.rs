//! Simulates the claim that a behavior costs points.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::measure_frequency;
use crate::{Count, Habit, Sample, Stratum, costly};

/// The share of trials in which the behavior occurs.
const PREVALENCE: f64 = 0.1;

/// Returns how often a planted behavior is claimed to cost points. It occurs in proportion to a trial's length, and
/// then fails the trial with probability `fatality`. Each stratum lists whether each trial passed, and its length.
/// Without `adjusts_for_length`, the test does not see the lengths.
pub fn simulate_behavior_claims(
    strata: &[Vec<(bool, f64)>],
    fatality: f64,
    adjusts_for_length: bool,
    repeat_count: u32,
) -> f64 {
    let rng = &mut ChaCha8Rng::seed_from_u64(1);
    let all_lengths = strata.iter().flatten().map(|(_, length)| *length);
    let mean_length = all_lengths.fold(Sample::default(), Sample::with).mean().unwrap_or(1.0);
    measure_frequency(repeat_count, || {
        let mut habit = Habit { is_named: true, strata: Vec::new(), lengths: Vec::new() };
        let mut lengths = Vec::new();
        for trials in strata {
            let mut counts = [Count::default(); 2];
            let mut by_outcome = [Sample::default(); 2];
            for &(passed, length) in trials {
                let occurs = rng.random_bool((PREVALENCE * length / mean_length).min(1.0));
                let passed = passed && !(occurs && rng.random_bool(fatality));
                counts[usize::from(occurs)] += Count { passed: passed.into(), measured: 1 };
                by_outcome[usize::from(!passed)] = by_outcome[usize::from(!passed)].with(length);
            }
            habit.strata.push(Stratum { control: counts[0], treatment: counts[1] });
            lengths.push(by_outcome);
        }
        habit.lengths.extend(adjusts_for_length.then_some(lengths));
        costly(&[habit])[0]
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_harmless_behavior_of_long_trials_is_not_blamed_and_a_harmful_one_is() {
        let trials = vec![(true, 1.0), (true, 1.5), (true, 2.0), (false, 2.0), (false, 4.0)];
        let strata = vec![trials; 200];
        assert!(simulate_behavior_claims(&strata, 0.0, false, 20) >= 0.8);
        assert!(simulate_behavior_claims(&strata, 0.0, true, 100) <= 0.06);
        assert!(simulate_behavior_claims(&strata, 0.7, true, 20) >= 0.9);
    }
}
