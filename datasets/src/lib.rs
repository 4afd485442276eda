//! Tasks: their formats, where suites come from, and the bundled starter suite.

mod compose;
mod dockerignore;
mod environment;
mod files;
mod git;
mod harbor;
mod lint;
mod loader;
mod offers;
mod source;
mod starter;
mod suite;
mod task;
mod terminal_bench;
mod values;

pub use environment::{Build, Condition, Environment, Image, Mount, Network, Probe, Service};
pub use files::{Entry, Files};
pub use git::is_git_url;
pub use lint::lint;
pub use loader::{Permissions, Problem, ProblemKind};
pub use offers::{McpServer, Offers, Transport};
pub use source::read_source;
pub use suite::{Candidate, Filter, Suite};
pub use task::{Artifact, Collect, Grading, Healthcheck, MinReward, Phase, Step, Strategy, Task};
