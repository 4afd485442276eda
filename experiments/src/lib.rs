//! Tests proposals on each model family, and records what an engineer decides.

mod decision;
mod design;
mod findings;
mod history;
mod ledger;
mod losses;
mod quote;
mod record;
mod stages;
mod start;

pub use decision::{Choice, Decision, Dossier};
pub use design::{Arms, Design};
pub use findings::{Findings, Flip, Measure, Row, RowKind};
pub use ledger::Ledger;
pub use losses::{ApprovedLoss, sum_approved_losses};
pub use quote::Quote;
pub use record::{Experiment, Forks};
pub use stages::{Ended, Execute};
