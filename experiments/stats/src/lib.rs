//! Pure statistics: no I/O, and no knowledge of where the counts came from.

mod amounts;
pub mod calibration;
mod gate;
mod missing;
mod paired;
mod rate;
mod recovery;
mod runaway;
mod selection;
pub mod sequential;
mod verdict;

pub use amounts::{Estimate, Sample, mean_across_tasks, mean_on_suite, ratio};
pub use gate::{
    Check, Metric, Pairs, Standing, Tolerance, compare_levels, gate, is_lacking, paired_rates,
};
pub use paired::{Difference, ExactTest, Stratum, difference, exact_test};
pub use rate::{Count, Interval, Repeats, rate_across_tasks, rate_on_suite, wilson};
pub use recovery::{Habit, costly, excess};
pub use runaway::LogSample;
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
pub use verdict::{Bias, Cell, Criteria, Judgement, Verdict, judge};

/// The normal quantile that leaves `confidence` between its two tails.
fn two_sided_z(confidence: f64) -> f64 {
    Normal::standard().inverse_cdf(0.5 + confidence / 2.0)
}

/// Student's. None with no degree of freedom.
fn two_sided_t(confidence: f64, freedom: usize) -> Option<f64> {
    // Past this it is the normal one to three digits, and slow to find.
    if freedom > 2000 {
        return Some(two_sided_z(confidence));
    }
    Some(StudentsT::new(0.0, 1.0, freedom as f64).ok()?.inverse_cdf(0.5 + confidence / 2.0))
}
