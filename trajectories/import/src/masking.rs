//! Restores a digit that Harbor masked as a secret.
//!
//! Harbor can take the value of a variable such as `CODEX_FORCE_AUTH_JSON=1` for a secret. It then
//! replaces every `1` in the trial's files, or in their JSON strings, with `[REDACTED]`.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{LazyLock, Mutex},
};

use regex::Regex;
use serde_json::Value;

use crate::{diagnostics::Diagnostics, source::file_name, values::instant};

/// What Harbor writes in place of a secret.
pub(crate) const MASK: &str = "[REDACTED]";
/// Explains a masked value that could not be restored.
pub(crate) const MASKING_HINT: &str = "Harbor masked the value of a variable that it took for a \
    secret; replace [REDACTED] with that value in the trial's files and import again";

/// The masked digit of each trial directory in which one was deduced.
#[derive(Default)]
pub(crate) struct MaskedDigits(Mutex<HashMap<PathBuf, char>>);

impl MaskedDigits {
    /// Returns the digit that is masked in the files under `path`.
    pub fn get_digit(&self, path: &Path) -> Option<char> {
        let digits = self.0.lock().expect("no holder panics");
        path.ancestors().find_map(|ancestor| digits.get(ancestor).copied())
    }

    /// Returns `text`, the content of `path`, with its masked digit restored if that is known.
    /// A digit deduced from a `result.json` applies to every file under that file's directory.
    pub fn restore_text(&self, path: &Path, text: String, warnings: &Diagnostics) -> String {
        if !text.contains(MASK) {
            return text;
        }
        let digit = self.get_digit(path).or_else(|| {
            let digit = deduce_digit(&text)?;
            let scope = path.parent().filter(|_| file_name(path) == "result.json").unwrap_or(path);
            self.0.lock().expect("no holder panics").insert(scope.to_owned(), digit);
            let message = format!(
                "Harbor masked a digit as a secret; {MASK} was read as {digit}, the only digit \
                 that occurs in no string of {} and makes its timestamps valid",
                file_name(path)
            );
            warnings.add(scope, message);
            Some(digit)
        });
        match digit {
            Some(digit) => text.replace(MASK, &digit.to_string()),
            None => text,
        }
    }
}

/// Returns the only digit that occurs in no JSON string of `text` and makes every masked timestamp
/// valid. Returns `None` if no timestamp is masked, or if several digits or none qualify.
fn deduce_digit(text: &str) -> Option<char> {
    static STRING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#""(?:[^"\\\n]|\\.)*""#).expect("it is valid"));
    static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#""(D{4}-D{2}-D{2}[T ]D{2}:(?:D|[-+:.Z])+)""#;
        Regex::new(&pattern.replace('D', r"(?:[0-9]|\[REDACTED\])")).expect("it is valid")
    });
    let timestamps = TIMESTAMP.captures_iter(text).map(|captures| captures.extract::<1>().1[0]);
    let masked_timestamps: Vec<&str> = timestamps.filter(|text| text.contains(MASK)).collect();
    if masked_timestamps.is_empty() {
        return None;
    }
    let strings: String = STRING.find_iter(text).map(|string| string.as_str()).collect();
    let is_candidate = |digit: &char| {
        let restore = |timestamp: &&str| Value::from(timestamp.replace(MASK, &digit.to_string()));
        !strings.contains(*digit)
            && masked_timestamps.iter().map(restore).all(|timestamp| instant(&timestamp).is_some())
    };
    let candidates: Vec<char> = ('0'..='9').filter(is_candidate).collect();
    // A real result's ids and checksums contain every digit, so two absent digits are two secrets.
    let has_two_masked_digits = ('0'..='9').filter(|digit| !strings.contains(*digit)).count() == 2;
    // The year contains a 0. If that is masked, a second masked digit cannot be told from it.
    match candidates[..] {
        [digit] if strings.contains('0') && !has_two_masked_digits => Some(digit),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digit_is_deduced_only_when_it_is_unique() {
        let complete = r#"{"id": "0123456789", "at": "2026-09-13T14:57:08Z", "count": 1234567890}"#;
        for digit in '1'..='9' {
            assert_eq!(deduce_digit(&complete.replace(digit, MASK)), Some(digit));
        }
        let hour_decides = r#"{"at": "2026-09-0[REDACTED]T[REDACTED]0:00:00Z", "count": 1}"#;
        assert_eq!(deduce_digit(hour_decides), Some('1'));

        let ambiguous = r#"{"at": "2026-09-0[REDACTED]T00:00:00Z"}"#;
        let masked_key =
            r#"{"id": "023456789", "key": "[REDACTED]", "at": "2026-09-02T00:00:00Z"}"#;
        for text in [ambiguous, masked_key, &complete.replace(['1', '3'], MASK)] {
            assert_eq!(deduce_digit(text), None, "{text}");
        }
    }
}
