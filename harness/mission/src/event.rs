//! The lines of a mission's log. These are stored: only add to them.

use factory_agent::Role;
use serde::{Deserialize, Serialize};

use crate::{Feature, Remedy, answers::Replan, circles::Round, site::Conflict};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case", tag = "kind")]
pub enum Event {
    /// A process has taken the mission up, from this commit.
    Opened {
        base: String,
    },
    Budgeted {
        usd: f64,
    },
    Began {
        role: Role,
        subject: String,
        model: String,
        simulated: bool,
    },
    /// A request is about to go out. `estimated_usd` counts if it is abandoned.
    Requesting {
        role: Role,
        subject: String,
        estimated_usd: f64,
    },
    /// An earlier process ended with requests in flight.
    RequestsAbandoned,
    /// One request has ended.
    Spent {
        role: Role,
        subject: String,
        usd: Option<f64>,
        /// The cost of the usage that it did not report.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        estimated_usd: Option<f64>,
    },
    /// From here on the work is kept, whatever becomes of the process.
    HandedOff {
        feature: String,
        worktree: String,
        issues: Vec<String>,
        skill_feedback: Option<String>,
    },
    Conflicted {
        feature: String,
        conflict: Conflict,
    },
    Merged {
        feature: String,
    },
    Failed {
        feature: String,
        why: String,
        issues: Vec<String>,
    },
    /// `scope` and `whole` are digests of what was checked: the milestone, and with the last one all.
    Passed {
        milestone: String,
        commit: String,
        scope: String,
        whole: Option<String>,
    },
    Rejected {
        milestone: String,
        round: Round,
        repeat: Option<String>,
        remedy: Remedy,
        fixes: Vec<Feature>,
    },
    Replanned {
        milestone: String,
        replan: Replan,
    },
    /// It needs a person. Its limits on rounds and replans then begin again.
    Stuck {
        why: String,
    },
    /// The plan's files hold all that came before.
    Saved,
}

#[derive(Clone, Debug, Serialize)]
pub struct Issue {
    pub id: u32,
    pub feature: String,
    pub text: String,
}
