//! Walks folders for trials and logs.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::Result;
use rayon::prelude::*;
use serde_json::Value;

use crate::{
    formats::{
        conversation::{Conversation, group_conversations},
        harbor::{self, Job},
        logs::{Log, is_json_lines_name},
        terminal_bench::{self, METADATA, Run},
    },
    found::Found,
    settings::ignore_settings,
    source::{Source, file_name, is_present, parse},
    unrecognized::{report_unread_file, report_unrecognized_file},
    values::{items, text},
};

const DEEPEST_FOLDER: usize = 64;
const NOT_ENTERED: [&str; 4] = [".git", "node_modules", "__MACOSX", ".venv"];

/// What there is to import.
pub struct Finds {
    pub(crate) source: Source,
    pub(crate) found: Vec<Found>,
    /// JSON files that are of no format that we read.
    pub(crate) other_files: usize,
}

#[derive(Default)]
struct Haul {
    found: Vec<Found>,
    logs: Vec<Log>,
    other_files: usize,
}

impl Haul {
    fn and(mut self, other: Self) -> Self {
        self.found.extend(other.found);
        self.logs.extend(other.logs);
        self.other_files += other.other_files;
        self
    }
}

impl Finds {
    pub fn search(paths: &[PathBuf]) -> Result<Self> {
        let source = Source::new(paths)?;
        let haul = source
            .roots
            .par_iter()
            .map(|root| root_haul(&source, root))
            .reduce(Haul::default, Haul::and);
        let Haul { mut found, logs, other_files } = haul;
        found.extend(group_conversations(logs).into_iter().map(Conversation::into_found));
        Ok(Self { source, found, other_files })
    }

    pub fn is_empty(&self) -> bool {
        self.found.is_empty()
    }

    /// Removes the settings that `names` match from every harness's identity. Fails if a name
    /// matches no setting.
    pub fn ignore_settings(&mut self, names: &[String]) -> Result<()> {
        ignore_settings(&mut self.found, names)
    }

    /// Returns each file that has an error or a warning so far.
    pub fn list_diagnostics(&self) -> Vec<crate::Skipped> {
        let mut entries = self.source.errors.list_entries();
        entries.extend(self.source.warnings.list_entries());
        entries
    }
}

fn root_haul(source: &Source, root: &Path) -> Haul {
    let is_record =
        ["result.json", "results.json", "config.json", METADATA].contains(&&*file_name(root));
    // One of these stands for its folder.
    let folder = if is_record { root.parent().unwrap_or(root) } else { root };
    if folder.is_dir() {
        let above = folder.parent().unwrap_or(folder);
        let job = LazyLock::new(|| Folder::new(source, above).job());
        let run = folder
            .ancestors()
            .take(3)
            .find(|run| run.join(METADATA).exists())
            .map(|run| Run::new(source, run));
        return Folder::new(source, folder).haul(&|| &job, run.as_ref(), 0);
    }
    let haul = file_haul(source, root);
    if haul.logs.is_empty() {
        source.skip(
            root,
            "it is in no format that can be imported (an archive must be unpacked first)",
        );
    }
    haul
}

fn file_haul(source: &Source, path: &Path) -> Haul {
    match source.or_skip(path, Log::identify(source, path)) {
        Some(None) => Haul { other_files: 1, ..Haul::default() },
        log => Haul { logs: log.into_iter().flatten().collect(), ..Haul::default() },
    }
}

struct Folder<'a> {
    source: &'a Source,
    path: &'a Path,
    /// Null if absent. Whether one that cannot be read is ours shows only from what lies around it.
    config: Result<Value>,
    result: Result<Value>,
}

impl<'a> Folder<'a> {
    fn new(source: &'a Source, path: &'a Path) -> Self {
        let read = |name| match path.join(name) {
            file if is_present(&file) => source.read(&file).and_then(|text| parse(&text)),
            _ => Ok(Value::Null),
        };
        // The result is read first, as its timestamps show which digit is masked.
        let result = read("result.json");
        Self { source, path, config: read("config.json"), result }
    }

    /// The config and the result. Call it once they are known to be Harbor's.
    fn records(&self) -> [&Value; 2] {
        [("config.json", &self.config), ("result.json", &self.result)].map(|(name, read)| {
            read.as_ref()
                .inspect_err(|cause| self.source.skip(&self.path.join(name), cause))
                .unwrap_or(&Value::Null)
        })
    }

    fn job(&self) -> Job {
        let [config, result] = self.records();
        Job::new(self.source, self.path, config, result)
    }

    fn is_harbor_trial(&self) -> bool {
        let is_damaged = self.config.is_err() || self.result.is_err();
        [&self.config, &self.result].into_iter().flatten().any(harbor::is_trial)
            || (is_damaged
                && ["verifier", "trial.log", "agent/trajectory.json"]
                    .iter()
                    .any(|name| self.path.join(name).exists()))
    }

    fn trial_haul(&self, job: &Job) -> Haul {
        let [config, result] = self.records();
        let mut haul = Haul::default();
        if harbor::is_trial(result)
            || (result.is_null() && self.result.is_ok() && harbor::is_trial(config))
        {
            harbor::validate_result(self.source, &self.path.join("result.json"), result);
            haul.found.push(job.trial(self.source, self.path, config, result));
        } else if !result.is_null() {
            self.source
                .skip(&self.path.join("result.json"), "it is not the result of a Harbor trial");
        }
        // Where an export keeps the tries that this one replaced.
        for entry in fs::read_dir(self.path.join("tries")).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                haul = haul.and(Folder::new(self.source, &entry.path()).trial_haul(job));
            }
        }
        haul
    }

    fn haul<'j>(
        &self,
        outer_job: &(dyn Fn() -> &'j Job + Sync),
        outer_run: Option<&Run>,
        depth: usize,
    ) -> Haul {
        let (source, path) = (self.source, self.path);
        if self.is_harbor_trial() {
            return self.trial_haul(outer_job());
        }
        let results: Value = source.json(&path.join("results.json")).unwrap_or_default();
        if terminal_bench::is_trial(&results) {
            source.validate(&path.join("results.json"), "", &results);
            let alone = LazyLock::new(|| Run::new(source, path.ancestors().nth(2).unwrap_or(path)));
            let found = outer_run.unwrap_or_else(|| &alone).trial(path, &results);
            return Haul { found: vec![found], ..Haul::default() };
        }
        let is_run = path.join(METADATA).exists()
            || items(&results["results"]).iter().any(terminal_bench::is_trial);
        let (run, job) = (is_run.then(|| Run::new(source, path)), LazyLock::new(|| self.job()));

        let visit = |(entry, is_folder): &(PathBuf, bool)| {
            let name = file_name(entry).to_lowercase();
            let is_log = is_json_lines_name(&name)
                || [".json", ".json.zst"].iter().any(|end| name.ends_with(end));
            let is_read = ["config.json", "result.json", "results.json", "lock.json", METADATA]
                .contains(&&*file_name(entry));
            match is_folder {
                true if depth == DEEPEST_FOLDER => {
                    source.skip(entry, "it is past the limit of 64 folders deep")
                }
                true if NOT_ENTERED.contains(&&*file_name(entry)) => {}
                true => {
                    return Folder::new(source, entry).haul(
                        &|| &job,
                        run.as_ref().or(outer_run),
                        depth + 1,
                    );
                }
                false if is_read || name.starts_with("._") => {}
                false if is_log => return file_haul(source, entry),
                false => report_unread_file(source, entry),
            }
            Haul::default()
        };
        let mut haul = self.entries().par_iter().map(visit).reduce(Haul::default, Haul::and);
        if let Some(run) = &run {
            let own_ids: HashSet<&str> =
                haul.found.iter().map(|found| &*found.trial.trial_id).collect();
            let listed = run.list_trials(source, &results, &own_ids);
            haul.found.extend(listed);
            haul.found.extend(run.missing(&haul.found));
        }
        // Early versions of Harbor also list each trial's result in the job's.
        for result in self
            .result
            .iter()
            .flat_map(|job| items(&job["trial_results"]))
            .filter(|one| harbor::is_trial(one))
        {
            let folder =
                path.join(Path::new(&text(&result["trial_name"])).file_name().unwrap_or_default());
            if !is_present(&folder.join("result.json")) {
                harbor::validate_result(source, &path.join("result.json"), result);
            }
            haul.found.push(Found {
                is_summary: true,
                ..job.trial(source, &folder, &Value::Null, result)
            });
        }
        if haul.found.is_empty() {
            self.report_unused_results(&results);
        }
        if self.result.is_err() {
            self.records();
        }
        haul
    }

    /// Reports the result files of a directory in which no trial was found.
    fn report_unused_results(&self, results: &Value) {
        let result = self.result.as_ref().unwrap_or(&Value::Null);
        for (name, content) in [("result.json", result), ("results.json", results)] {
            let path = self.path.join(name);
            if content.get("n_total_trials").is_some() {
                self.source
                    .warn(&path, "it is a Harbor job's result, but the job has no trial directory");
            } else if !content.is_null() {
                report_unrecognized_file(self.source, &path, &content.to_string());
            }
        }
    }

    /// With whether each is a folder, in order.
    fn entries(&self) -> Vec<(PathBuf, bool)> {
        let listed = self.source.or_skip(self.path, fs::read_dir(self.path).map_err(Into::into));
        let entry = |entry: fs::DirEntry| {
            let (path, kind) = (entry.path(), entry.file_type().ok()?);
            if kind.is_symlink() && path.is_dir() && !self.source.holds(&path.canonicalize().ok()?)
            {
                self.source.skip(&path, "it is a link that leads out of what is being imported; name it too, to follow it");
            }
            Some((path, kind.is_dir()))
        };
        let mut entries: Vec<_> =
            listed.into_iter().flatten().flatten().filter_map(entry).collect();
        entries.sort();
        entries
    }
}
