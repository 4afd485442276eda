//! A table of JSON values, as commands print it.

use serde_json::Value;

/// Column names, and one value for each column in each row.
pub struct Rows {
    pub columns: Vec<String>,
    pub values: Vec<Vec<Value>>,
}

impl Rows {
    /// Converts each row to an object keyed by column name.
    pub fn into_objects(self) -> impl Iterator<Item = Value> {
        self.values.into_iter().map(move |row| self.columns.iter().cloned().zip(row).collect())
    }
}
