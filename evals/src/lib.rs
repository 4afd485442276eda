//! Plans trials, runs them and grades them.

mod answer_access;
mod attribution;
mod budget;
mod calibration;
mod check;
mod follow;
mod grade;
mod judge;
mod launcher;
mod mission;
mod plan;
mod player;
mod resume;
mod runner;
mod seats;
mod setup;
mod snapshot;
mod soundness;
mod spec;
mod tape;
mod trial;

pub use answer_access::AnswerAccess;
pub use attribution::{
    RequestHistory, attribute_ending, attribute_fault, attribute_recorded_output, decide,
};
pub use check::{Checkup, Mark};
pub use grade::{
    Rewards,
    output::{pytest_results, test_result},
};
pub use plan::{Attempt, blank_trial, check_caps, grid, start_run};
pub use player::Player;
pub use resume::open_attempts;
pub use runner::{Notice, Runner};
pub use snapshot::{record_harness, recorded_harness};
pub use soundness::flaw;
pub use spec::Spec;
