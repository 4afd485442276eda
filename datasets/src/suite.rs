//! The tasks that `-p`, `-i` and `-x` name.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Result, anyhow, bail, ensure};
use globset::{GlobBuilder, GlobMatcher};

use crate::{
    Files, Permissions, Problem, ProblemKind, Task, harbor,
    loader::{Loader, folder_name},
    source, terminal_bench,
};

pub struct Suite {
    pub candidates: Vec<Candidate>,
    /// The sources, with each git ref replaced by its commit.
    pub pinned: Vec<String>,
}

/// A folder that is meant to be a task.
pub struct Candidate {
    pub name: String,
    /// None unless every problem is a warning.
    pub task: Option<Arc<Task>>,
    pub problems: Vec<Problem>,
}

/// Globs on a task's name or its folder's.
#[derive(Default)]
pub struct Filter {
    include: Vec<GlobMatcher>,
    exclude: Vec<GlobMatcher>,
}

impl Filter {
    pub fn new(include: &[String], exclude: &[String]) -> Result<Self> {
        let matcher = |glob: &String| {
            let built = GlobBuilder::new(glob).case_insensitive(true).build();
            Ok(built
                .map_err(|cause| anyhow!("{cause}\nhint: correct that task filter"))?
                .compile_matcher())
        };
        Ok(Self {
            include: include.iter().map(matcher).collect::<Result<_>>()?,
            exclude: exclude.iter().map(matcher).collect::<Result<_>>()?,
        })
    }

    fn apply(&self, folders: Vec<PathBuf>) -> Result<Vec<(String, PathBuf)>> {
        let named = |folder: PathBuf| {
            (declared_name(&folder).unwrap_or_else(|| folder_name(&folder)), folder)
        };
        let mut all: Vec<(String, PathBuf)> = folders.into_iter().map(named).collect();
        let matches = |glob: &GlobMatcher, (name, folder): &(String, PathBuf)| {
            glob.is_match(name) || glob.is_match(folder_name(folder))
        };
        if let Some(glob) = self
            .include
            .iter()
            .find(|glob| !all.iter().any(|task| matches(glob, task)))
            .map(GlobMatcher::glob)
        {
            bail!(
                "-i {glob} leaves no task\nhint: {}",
                factory_input::suggest(glob.glob(), all.iter().map(|(name, _)| name.as_str()))
            );
        }
        let any = |globs: &[GlobMatcher], task: &_| globs.iter().any(|glob| matches(glob, task));
        all.retain(|task| {
            (self.include.is_empty() || any(&self.include, task)) && !any(&self.exclude, task)
        });
        ensure!(!all.is_empty(), "no task is left\nhint: exclude fewer with -x");
        Ok(all)
    }
}

impl Suite {
    pub fn load(sources: &[String], filter: &Filter, permissions: &Permissions) -> Result<Self> {
        let found =
            sources.iter().map(|source| source::find(source)).collect::<Result<Vec<_>>>()?;
        let (folders, pinned): (Vec<_>, _) =
            found.into_iter().map(|found| (found.folders, found.pinned)).unzip();
        let (mut candidates, mut by_name) = (Vec::new(), HashMap::new());
        for (name, folder) in filter.apply(folders.concat())? {
            let mut candidate = Candidate::load(name, &folder, permissions);
            if let Some(task) = candidate.task.clone()
                && let Some(twin) = by_name.insert(task.name.clone(), task.clone())
            {
                if twin.hash == task.hash {
                    continue;
                }
                let (one, other) = (twin.folder.display(), folder.display());
                let message = format!(
                    "{one} and {other} are different tasks, both named `{}`\nhint: rename one",
                    task.name
                );
                candidate.problems.push(Problem { kind: ProblemKind::Malformed, message });
                candidate.task = None;
            }
            candidates.push(candidate);
        }
        Ok(Self { candidates, pinned })
    }

    /// Fails with every bad task's problems, so that none is dropped in silence.
    pub fn tasks(&self) -> Result<Vec<Arc<Task>>> {
        let errors: Vec<&str> = self.messages(|kind| kind != ProblemKind::Warning).collect();
        match self.candidates.iter().filter(|candidate| candidate.task.is_none()).count() {
            0 => {
                Ok(self.candidates.iter().filter_map(|candidate| candidate.task.clone()).collect())
            }
            1 => bail!("{}", errors.join("\n")),
            count => bail!("{count} tasks cannot run\n{}", errors.join("\n")),
        }
    }

    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.messages(|kind| kind == ProblemKind::Warning)
    }

    fn messages(&self, keep: fn(ProblemKind) -> bool) -> impl Iterator<Item = &str> {
        let problems = self.candidates.iter().flat_map(|candidate| &candidate.problems);
        problems.filter(move |problem| keep(problem.kind)).map(|problem| problem.message.as_str())
    }
}

impl Candidate {
    fn load(name: String, folder: &Path, permissions: &Permissions) -> Self {
        let mut loader =
            Loader { folder, files: Files::default(), permissions, problems: Vec::new() };
        let is_harbor = folder.join(harbor::SETTINGS).exists()
            || !folder.join(terminal_bench::SETTINGS).exists();
        let files =
            if is_harbor { harbor::read_files(folder) } else { terminal_bench::read_files(folder) };
        let task = loader
            .checked(files.map_err(|error| {
                anyhow!("{}: {error:#}\nhint: check that task's files", folder.display())
            }))
            .and_then(|files| {
                loader.files = files;
                if is_harbor {
                    harbor::load(&mut loader)
                } else {
                    terminal_bench::load(&mut loader)
                }
            });
        loader.problems.sort_by_key(|problem| problem.kind);
        let is_sound = loader.problems.iter().all(|problem| problem.kind == ProblemKind::Warning);
        Self { name, task: task.filter(|_| is_sound).map(Arc::new), problems: loader.problems }
    }
}

fn declared_name(folder: &Path) -> Option<String> {
    let table: toml::Table =
        factory_input::read_text(&folder.join(harbor::SETTINGS)).ok()?.parse().ok()?;
    Some(table.get("task")?.get("name")?.as_str()?.to_owned())
}
