//! Collects the messages about each input file.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Mutex,
};

use crate::Skipped;

/// Further messages about the same file are summarized.
const MAX_MESSAGES_PER_FILE: usize = 10;

/// Messages by file, without duplicates.
#[derive(Default)]
pub(crate) struct Diagnostics(Mutex<BTreeMap<PathBuf, Vec<String>>>);

impl Diagnostics {
    /// Adds `message` for the file at `path`.
    pub fn add(&self, path: &Path, message: String) {
        let mut files = self.0.lock().expect("no holder panics");
        let messages = files.entry(path.to_owned()).or_default();
        if messages.len() > MAX_MESSAGES_PER_FILE || messages.contains(&message) {
            return;
        }
        if messages.len() == MAX_MESSAGES_PER_FILE {
            messages.push(format!("only the first {MAX_MESSAGES_PER_FILE} errors are listed"));
        } else {
            messages.push(message);
        }
    }

    /// Returns one entry for each file, with secrets redacted.
    pub fn list_entries(&self) -> Vec<Skipped> {
        let files = self.0.lock().expect("no holder panics");
        let to_entry = |(path, messages): (&PathBuf, &Vec<String>)| Skipped {
            path: path.display().to_string(),
            reason: factory_records::redact(&messages.join("; ")).into(),
        };
        files.iter().map(to_entry).collect()
    }
}
