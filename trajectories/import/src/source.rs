//! Reads the files under the paths that the user named, and notes those that cannot be read.

use std::{
    borrow::Cow,
    fmt::Display,
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use anyhow::{Result, anyhow, bail, ensure};
use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::{Value, error::Category};

use crate::{
    diagnostics::Diagnostics,
    masking::{MASK, MASKING_HINT, MaskedDigits},
    validation::find_invalid_values,
};

/// The maximum size of a file, and of a compressed file's content.
const MAX_BYTES: u64 = 512 << 20;

pub(crate) struct Source {
    pub roots: Vec<PathBuf>,
    /// Files, lines and values that could not be imported.
    pub errors: Arc<Diagnostics>,
    /// Files that needed a repair, or that were left out with no known loss.
    pub warnings: Arc<Diagnostics>,
    pub masked_digits: Arc<MaskedDigits>,
}

impl Source {
    pub fn new(paths: &[PathBuf]) -> Result<Self> {
        let root = |path: &PathBuf| {
            path.canonicalize().map_err(|cause| {
                anyhow!(
                    "cannot read {}: {cause}\nhint: name a folder of results or logs, or one log",
                    path.display()
                )
            })
        };
        Ok(Self {
            roots: paths.iter().map(root).collect::<Result<_>>()?,
            errors: Arc::default(),
            warnings: Arc::default(),
            masked_digits: Arc::default(),
        })
    }

    /// Returns a reader that reports errors as warnings, for files that only supplement others.
    pub fn with_errors_as_warnings(&self) -> Self {
        Self {
            roots: self.roots.clone(),
            errors: self.warnings.clone(),
            warnings: self.warnings.clone(),
            masked_digits: self.masked_digits.clone(),
        }
    }

    /// Reports that all or part of the file at `path` could not be imported.
    pub fn skip(&self, path: &Path, reason: impl ToString) {
        self.errors.add(path, reason.to_string());
    }

    /// Reports a fact about the file at `path` that does not change the exit code.
    pub fn warn(&self, path: &Path, reason: impl ToString) {
        self.warnings.add(path, reason.to_string());
    }

    pub fn or_skip<T>(&self, path: &Path, result: Result<T>) -> Option<T> {
        result.map_err(|cause| self.skip(path, cause)).ok()
    }

    /// Reports each invalid count, cost and timestamp in `value`. `location` names `value` within
    /// the file at `path`. Returns whether the counts and costs are valid.
    pub fn validate(&self, path: &Path, location: impl Display, value: &Value) -> bool {
        let errors = find_invalid_values(value);
        for error in &errors {
            self.skip(path, format!("{location}{error}"));
        }
        errors.iter().all(|error| error.is_timestamp)
    }

    pub fn holds(&self, real: &Path) -> bool {
        self.roots.iter().any(|root| real.starts_with(root))
    }

    /// Returns the text of a file, decompressed if its name ends in `.zst`.
    pub fn read(&self, path: &Path) -> Result<String> {
        // An agent can leave a link to any file of the host among its logs.
        let real = path.canonicalize()?;
        ensure!(
            real == path || self.holds(&real),
            "it is a link that leads out of what is being imported; copy the folder with `cp -rL` to follow it"
        );
        let metadata = fs::metadata(path)?;
        ensure!(metadata.is_file(), "it is not a file");
        ensure!(metadata.len() <= MAX_BYTES, "it is over the limit of 512 MiB");
        let is_compressed = path.extension().is_some_and(|end| end.eq_ignore_ascii_case("zst"));
        let bytes = if is_compressed { decompress_file(path)? } else { fs::read(path)? };
        Ok(self.masked_digits.restore_text(path, factory_input::decode_log(bytes), &self.warnings))
    }

    /// None if it is not there, or had to be skipped.
    pub fn text(&self, path: &Path) -> Option<String> {
        let text = self.or_skip(path, self.read(is_present(path).then_some(path)?))?;
        Some(if text.contains('\r') { text.replace("\r\n", "\n") } else { text })
    }

    /// None if it is not there, or had to be skipped.
    pub fn json<T: DeserializeOwned>(&self, path: &Path) -> Option<T> {
        let text = self.read(is_present(path).then_some(path)?);
        self.or_skip(path, text.and_then(|text| parse(&text)))
    }

    /// Calls `visit` with each line of a log, and with whether the line's usage is intact. A line
    /// that is not JSON is passed as null, as is a file that cannot be read.
    pub fn each_line(&self, path: &Path, mut visit: impl FnMut(Value, bool)) {
        let Some(text) = self.or_skip(path, self.read(path)) else {
            return visit(Value::Null, false);
        };
        // In a `.txt` file, lines of plain text are what the agent wrote to stderr.
        let is_mixed = path.extension().is_some_and(|extension| extension == "txt");
        for (line, line_number) in text.lines().map(str::trim).zip(1..) {
            if !line.starts_with('{') && (is_mixed || line.is_empty()) {
                continue;
            }
            match parse::<Value>(line) {
                Ok(value) => {
                    let is_intact =
                        self.validate(path, format_args!("line {line_number}: "), &value);
                    visit(value, is_intact);
                }
                Err(cause) => {
                    self.skip(
                        path,
                        format!("line {line_number} was left out, and the rest taken: {cause}"),
                    );
                    visit(Value::Null, false);
                }
            }
        }
    }
}

fn decompress_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    zstd::Decoder::new(File::open(path)?)
        .and_then(|decoder| decoder.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| anyhow!("it is not a complete Zstandard file: {cause}"))?;
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over the limit of 512 MiB when decompressed");
    Ok(bytes)
}

/// Unlike `Path::exists`, this is true for a broken link, so that reading it reports an error.
pub(crate) fn is_present(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub(crate) fn size(path: &Path) -> u64 {
    fs::metadata(path).map_or(0, |metadata| metadata.len())
}

pub(crate) fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

pub(crate) fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    let read = serde_json::from_str(text).or_else(|cause| match cause.classify() {
        Category::Syntax => serde_json::from_str(&strict(text)),
        _ => Err(cause),
    });
    read.or_else(|cause| match cause.classify() {
        _ if text.trim().is_empty() => bail!("it is empty"),
        _ if cause.to_string().starts_with("recursion limit") => {
            bail!("it nests past the limit of 128 levels")
        }
        Category::Eof => bail!("it is cut off"),
        Category::Data => bail!("it does not fit its format: {:.300}", cause.to_string()),
        _ if text.contains(MASK) => bail!("it is not JSON: {cause}; {MASKING_HINT}"),
        _ => bail!("it is not JSON: {cause}"),
    })
}

/// Python and JavaScript write what JSON forbids: `NaN`, and half of a surrogate pair. Harbor's
/// masking can leave `[REDACTED]` in a number, which becomes a string.
fn strict(text: &str) -> Cow<'_, str> {
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|NaN|-?Infinity|[-+.0-9]*(?:\[REDACTED\][-+.0-9eE]*)+"#)
            .expect("it is valid")
    });
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?i)\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})|\\.";
        Regex::new(pattern).expect("it is valid")
    });
    TOKEN.replace_all(text, |token: &Captures| match &token[0] {
        text if text.starts_with('"') => {
            let whole =
                |escape: &Captures| escape.get(1).map_or(&escape[0], |_| "\u{fffd}").to_owned();
            ESCAPE.replace_all(text, whole).into_owned()
        }
        text if text.contains(MASK) => format!("\"{text}\""),
        _ => "null".to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_python_and_javascript_write_is_read() {
        let read: Value = parse(r#"[NaN, "NaN \ud83d \\ud83d \ud83d\ude00", -Infinity]"#).unwrap();
        assert_eq!(read, json!([null, "NaN \u{fffd} \\ud83d 😀", null]));
    }

    #[test]
    fn masked_number_becomes_a_string() {
        let value: Value =
            parse(r#"{"a": 2[REDACTED].5, "b": [[REDACTED], "[REDACTED]"]}"#).unwrap();
        assert_eq!(value, json!({"a": "2[REDACTED].5", "b": ["[REDACTED]", "[REDACTED]"]}));
    }
}
