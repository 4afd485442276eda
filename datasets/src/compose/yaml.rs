//! YAML files, and Compose's variables within them.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::{Captures, Regex};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{ProblemKind, loader::Loader};

static VARIABLE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$(?:\$|(?<bare>[A-Za-z_][0-9A-Za-z_]*)|\{(?<name>[A-Za-z_][0-9A-Za-z_]*)(?:(?<colon>:)?(?<operator>[-?+])(?<text>[^}]*))?\})").expect("the pattern is fixed")
});

pub(crate) fn read_yaml<T: DeserializeOwned>(loader: &mut Loader, file: &Path) -> Option<T> {
    let text = loader.text(file, "add it")?;
    // As in Compose, `yes` and `no` are words.
    let parsed = serde_saphyr::from_str_with_options(
        &text,
        serde_saphyr::options! { strict_booleans: true, with_snippet: false },
    );
    parsed
        .map_err(|cause| loader.malformed(file, &cause.to_string(), "correct the YAML there"))
        .ok()
}

/// `FILE:LINE` of nested keys, each sought after the one before.
pub(crate) fn place(loader: &Loader, file: &Path, keys: &[impl AsRef<str>]) -> PathBuf {
    let text = loader.files.text(file).unwrap_or_default();
    let lines: Vec<&str> = text.lines().map(|line| line.trim_start_matches([' ', '-'])).collect();
    let line = keys.iter().fold(0, |from, key| {
        let start = format!("{}:", key.as_ref());
        lines[from..]
            .iter()
            .position(|line| line.starts_with(&start))
            .map_or(from, |further| from + further)
    });
    format!("{}:{}", file.display(), line + 1).into()
}

/// `known` are the variables that the format and the task define; the last of a name counts.
pub(super) fn interpolate(
    loader: &mut Loader,
    file: &Path,
    known: &[(String, String)],
    value: &mut Value,
) {
    match value {
        Value::Array(items) => {
            items.iter_mut().for_each(|item| interpolate(loader, file, known, item))
        }
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| interpolate(loader, file, known, field))
        }
        Value::String(text) => {
            let replace = |found: &Captures| {
                let Some(name) =
                    found.name("bare").or(found.name("name")).map(|name| name.as_str())
                else {
                    return "$".to_owned();
                };
                let part = |group| found.name(group).map(|part| part.as_str());
                let default = match part("operator") {
                    Some("-") => part("text"),
                    Some("+") => Some(""),
                    _ => None,
                };
                if part("text").is_some_and(|text| text.contains('$')) && default.is_some() {
                    loader.unsupported(file, "a variable within another's default");
                }
                let value = lookup(loader, file, known, name, default);
                let is_unset = value.is_empty() && part("colon").is_some();
                let value = default.filter(|_| is_unset).map_or(value, str::to_owned);
                if part("operator") == Some("+") && !value.is_empty() {
                    part("text").unwrap_or_default().to_owned()
                } else {
                    value
                }
            };
            *text = VARIABLE.replace_all(text, replace).into_owned();
        }
        _ => {}
    }
}

pub(super) fn lookup(
    loader: &mut Loader,
    file: &Path,
    known: &[(String, String)],
    name: &str,
    default: Option<&str>,
) -> String {
    match known.iter().rfind(|(known, _)| known == name) {
        Some((_, value)) => value.clone(),
        None => loader
            .variable(file, name, default)
            .map_err(|refusal| loader.note(ProblemKind::NotAllowed, refusal))
            .unwrap_or_default(),
    }
}

/// Not through a dotenv library: those fill in `$NAME` from the host.
pub(super) fn env_file(text: &str) -> Vec<(String, String)> {
    let lines = text
        .lines()
        .map(|line| line.trim().trim_start_matches("export "))
        .filter(|line| !line.starts_with('#'));
    let pairs = lines.filter_map(|line| line.split_once('='));
    let unquoted = |value: &str| {
        let quoted = ['"', '\'']
            .into_iter()
            .find_map(|mark| value.trim().strip_prefix(mark)?.split_once(mark));
        quoted
            .map_or_else(|| value.split(" #").next().unwrap_or_default().trim(), |(inner, _)| inner)
            .to_owned()
    };
    pairs.map(|(name, value)| (name.trim().to_owned(), unquoted(value))).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_env_file_loses_its_comments_and_outer_quotes() {
        let found = super::env_file("A=80 # web\nB=\"say 'hi' # x\" # c\n# C=1\nexport D=a#b");
        let values: Vec<_> = found.iter().map(|(_, value)| value).collect();
        assert_eq!(values, ["80", "say 'hi' # x", "a#b"]);
    }
}
