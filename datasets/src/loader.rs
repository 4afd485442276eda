//! What each format's reader shares: the task's files, the user's permissions, and the problems so far.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use strum::Display;

use crate::{Entry, Files};

/// What a task may take from the host. By default, nothing.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Permissions {
    pub variables: Vec<String>,
    pub mounts: Vec<PathBuf>,
    pub privileged: bool,
}

#[derive(Clone, Copy, Debug, Display, Eq, Ord, PartialEq, PartialOrd)]
#[strum(serialize_all = "snake_case")]
pub enum ProblemKind {
    Malformed,
    Unsupported,
    NotAllowed,
    /// A file is missing.
    Incomplete,
    /// The only kind that does not stop a run.
    Warning,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub kind: ProblemKind,
    pub message: String,
}

pub(crate) struct Loader<'a> {
    pub folder: &'a Path,
    pub files: Files,
    pub permissions: &'a Permissions,
    pub problems: Vec<Problem>,
}

impl Loader<'_> {
    pub fn shown(&self, file: impl AsRef<Path>) -> String {
        self.folder.join(file).display().to_string()
    }

    pub fn note(&mut self, kind: ProblemKind, message: String) {
        let problem = Problem { kind, message };
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }

    pub fn malformed(&mut self, file: impl AsRef<Path>, cause: &str, remedy: &str) {
        self.note(ProblemKind::Malformed, format!("{}: {cause}\nhint: {remedy}", self.shown(file)));
    }

    pub fn unsupported(&mut self, file: impl AsRef<Path>, feature: &str) {
        let message = format!(
            "{}: {feature} is not supported\nhint: leave this task out with -x",
            self.shown(file)
        );
        self.note(ProblemKind::Unsupported, message);
    }

    pub fn not_allowed(&mut self, file: impl AsRef<Path>, wanted: &str, flag: &str) {
        self.note(ProblemKind::NotAllowed, self.refusal(file, wanted, flag));
    }

    fn refusal(&self, file: impl AsRef<Path>, wanted: &str, flag: &str) -> String {
        format!(
            "{}: the task asks for {wanted}\nhint: if you trust it, add {flag}",
            self.shown(file)
        )
    }

    pub fn checked<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.note(ProblemKind::Malformed, format!("{error:#}"))).ok()
    }

    /// Notes why, if it cannot be had.
    pub fn text(&mut self, file: impl AsRef<Path>, remedy: &str) -> Option<String> {
        let (file, text) = (file.as_ref(), self.files.text(&file));
        let link =
            file.ancestors().find(|part| matches!(self.files.get(part), Some(Entry::Link(_))));
        match (&text, link) {
            (Some(_), _) => {}
            (None, Some(link)) => self.malformed(
                link,
                "a task's own parts cannot be links",
                "put a copy in its place",
            ),
            (None, None) if self.files.contains(file) => {
                self.malformed(file, "it is not UTF-8 text of up to 16 MiB", "save it as UTF-8")
            }
            (None, None) => self.note(
                ProblemKind::Incomplete,
                format!("{} is missing\nhint: {remedy}", self.shown(file)),
            ),
        }
        text
    }

    /// A host variable is read only if the user named it. Otherwise it counts as unset.
    pub fn variable(
        &self,
        file: impl AsRef<Path>,
        name: &str,
        default: Option<&str>,
    ) -> Result<String, String> {
        let is_allowed = self.permissions.variables.iter().any(|allowed| allowed == name);
        match (
            is_allowed.then(|| env::var(name).ok()).flatten().filter(|value| !value.is_empty()),
            default,
        ) {
            (Some(value), _) => Ok(value),
            (None, Some(default)) => Ok(default.to_owned()),
            (None, None) if is_allowed => Err(format!(
                "{}: the task needs {name}, which is not set\nhint: export {name}",
                self.shown(file)
            )),
            (None, None) => Err(self.refusal(
                file,
                &format!("the host variable {name}"),
                &format!("--allow-env {name}"),
            )),
        }
    }

    pub fn folder_name(&self) -> String {
        folder_name(self.folder)
    }
}

pub(crate) fn folder_name(folder: &Path) -> String {
    let absolute = folder.canonicalize().unwrap_or(folder.to_owned());
    absolute.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// What a file manager or a local test run leaves behind, which must not change a task's identity.
pub(crate) fn is_litter(path: &Path) -> bool {
    path.ends_with(".DS_Store")
        || (path.ends_with("__pycache__") && !path.starts_with("environment"))
}

/// Benchmarks mark their files against training on them, in comments that the agent should not see.
pub(crate) fn without_canary(mut text: &str) -> &str {
    loop {
        text = text.trim();
        let (line, rest) = text.split_once('\n').unwrap_or((text, ""));
        let is_comment =
            line.starts_with('#') || (line.starts_with("<!--") && line.trim_end().ends_with("-->"));
        if !(is_comment && line.to_lowercase().contains("canary")) {
            return text;
        }
        text = rest;
    }
}
