use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Passed,
    Failed,
    Unmeasured,
}

/// Why a trial is unmeasured, or what cut a failed one short.
#[derive(
    Clone,
    Copy,
    Debug,
    Deserialize,
    Display,
    Eq,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
    VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Cause {
    Sandbox,
    Provider,
    Verifier,
    Moderation,
    Cancelled,
    /// Its sandbox could not be brought to where its leader had been.
    Rebuild,

    Timeout,
    TurnLimit,
    TokenLimit,
    CostLimit,
    ContextFull,
    Repeating,
    Silent,
    /// An external agent never called the gateway.
    NoRequest,
    /// It exited at once, having done nothing.
    Idle,
    Crashed,
    Wrecked,
    /// The provider rejected a request of the agent's as malformed, after it had answered others.
    BadRequest,
    /// The agent changed the verifier's tools or code so that the tests report a pass.
    Tampered,
}

/// Why a pass is not evidence that the agent solved the task.
#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Flag {
    /// The agent changed what the verifier runs, and the checks could not tell whether that mattered.
    Unverified,
    /// The agent read the solution, later commits or the benchmark's public copy.
    ReadAnswer,
    /// The reward is above 1, so it may be a count or a percentage.
    RewardOutOfRange,
}

impl Cause {
    /// A fault of the infrastructure, which another try may not meet.
    pub fn is_retried(self) -> bool {
        matches!(self, Self::Sandbox | Self::Provider | Self::Verifier)
    }

    /// None of the agent's doing, so it leaves the trial unmeasured.
    pub fn is_external(self) -> bool {
        self.is_retried() || matches!(self, Self::Moderation | Self::Cancelled | Self::Rebuild)
    }
}
