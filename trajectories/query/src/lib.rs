//! Selectors, summaries, comparisons and search over the store. The only crate that names Polars.

mod averages;
mod baseline;
mod comparison;
mod gate;
mod grouping;
mod lookup;
mod pairing;
mod rows;
mod search;
mod selector;
mod summary;
mod tally;

pub use averages::Averages;
pub use baseline::accept;
pub use comparison::{Amounts, Comparison, Outcome, Terms};
pub use gate::{Gate, GateRow};
pub use lookup::{tasks, trajectory, trial};
pub use pairing::{Pair, Paired};
pub use rows::Rows;
pub use search::{Hit, Search, search};
pub use selector::{Selection, literal};
pub use summary::{By, Group, Key, Summary, Task, summary};
pub use tally::{Sum, Tally};
