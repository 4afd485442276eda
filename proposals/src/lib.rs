//! From failures that recur to patches with a hypothesis.

mod analyst;
mod change;
mod cluster;
mod detect;
mod digest;
mod failures;
mod leaves;
mod lint;
mod playbook;
mod proposal;
mod propose;
mod subject;
mod trace;

pub use analyst::{Analysis, Analyst};
pub use change::Change;
pub use cluster::{Case, Cluster, Example};
pub use detect::{Detectors, Finding, Rule};
pub use digest::digest;
pub use failures::{Failures, Group, cases, clusters, is_held_out, latest_runs, selected};
pub use lint::{Flaw, lint};
pub use proposal::{Author, Idea, Principle, Proposal};
pub use propose::{Proposed, Survey, bundle, from_diff, propose};
pub use trace::{Rise, risen};
