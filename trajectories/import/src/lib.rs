//! Other tools' results and logs, in and out. See `docs/importing.md`.

mod blame;
mod copies;
mod diagnostics;
mod export;
mod find;
mod formats;
mod found;
mod importer;
mod label;
mod masking;
mod place;
mod receipt;
mod settings;
mod source;
mod totals;
mod transcript;
mod unrecognized;
mod validation;
mod values;

pub use export::export;
pub use find::Finds;
pub use importer::Importer;
pub use receipt::{Receipt, Skipped, Taken, Variants};
