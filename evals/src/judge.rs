//! Records the result of a live trial, by the attribution table.

use factory_records::{Cause, Trial};
use factory_sandbox::SandboxError;

use crate::{attribution::decide, grade::Rewards};

/// Why a trial has no reward.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Ungraded {
    pub cause: Cause,
    pub detail: String,
}

impl Ungraded {
    pub fn new(cause: Cause, detail: impl ToString) -> Self {
        Self { cause, detail: detail.to_string() }
    }

    /// Before the agent starts, nothing can be its doing.
    pub fn in_setup(error: SandboxError) -> Self {
        Self::new(Cause::Sandbox, error)
    }
}

impl From<SandboxError> for Ungraded {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::Outage(detail) => Self::new(Cause::Sandbox, detail),
            SandboxError::Wrecked(detail) => Self::new(Cause::Wrecked, detail),
        }
    }
}

pub(crate) struct Graded {
    pub rewards: Rewards,
    pub cut_short_by: Option<Cause>,
}

pub(crate) fn judge(trial: &mut Trial, result: Result<Graded, Ungraded>) {
    let cause = match result {
        Ok(Graded { rewards, cut_short_by }) => {
            rewards.record(trial);
            cut_short_by
        }
        Err(Ungraded { cause, detail }) => {
            trial.detail = Some(detail);
            Some(cause)
        }
    };
    decide(trial, cause);
}
