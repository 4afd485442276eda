//! Results for people and for programs.

mod comparison;
mod document;
mod experiments;
mod failures;
mod figures;
mod forecast;
mod forest;
mod gate;
mod imports;
mod integrity;
mod missions;
mod models;
mod night;
mod opening;
mod proposals;
mod rows;
mod scores;
mod site;
mod trajectory;

pub use comparison::comparison;
pub use document::{Block, Document, Format, printable};
pub use experiments::quote;
pub use failures::{cause, failures};
pub use forecast::forecast;
pub use gate::{accepted, gate, junit};
pub use imports::{receipt, runs};
pub use missions::{mission, mission_news};
pub use models::{checkups, models};
pub use night::{Night, night};
pub use opening::opening;
pub use proposals::{dossier, dossiers, flaws, survey, to_commit};
pub use rows::write_rows;
pub use scores::scores;
pub use site::{Site, serve};
pub use trajectory::{arguments, trajectory};
