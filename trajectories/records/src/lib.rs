//! The rows of the store. `docs/store.md` describes each column.

mod digest;
mod limits;
mod outcome;
mod redact;
mod trajectory;
mod trial;
mod usage;

pub use digest::{digest, digest_of_parts, sha256};
pub use limits::format_limits;
pub use outcome::{Cause, Flag, Outcome};
pub use redact::{REDACTED, redact};
pub use trajectory::{
    Entry, Event, Role, Step, TestResult, ToolCall, Trajectory, stated_exit_code,
};
pub use trial::{Run, RunKind, Trial};
pub use usage::{Estimate, Usage};

/// Milliseconds since 1970, stored as a UTC timestamp.
pub type Instant = i64;

pub fn now() -> Instant {
    jiff::Timestamp::now().as_millisecond()
}
