//! From what `-p` names to task folders: a folder, a git repository, a `registry.json` or `starter`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;

use crate::{
    Files, dockerignore,
    git::{checkout, is_git_url, without_password},
    starter,
    values::resolve,
};

const STARTER: &str = "starter";
/// Any of these marks a folder as meant to be a task, so one that lacks the rest is an error.
const TASK_PARTS: [&str; 7] = [
    "task.toml",
    "instruction.md",
    "tests/test.sh",
    "solution/solve.sh",
    "environment/Dockerfile",
    "task.yaml",
    "run-tests.sh",
];

pub(crate) struct Found {
    pub folders: Vec<PathBuf>,
    /// Names the same tasks later, though a branch has moved on.
    pub pinned: String,
}

#[derive(Deserialize)]
struct Dataset {
    name: String,
    version: String,
    tasks: Vec<Listed>,
}

#[derive(Deserialize)]
struct Listed {
    path: String,
    git_url: Option<String>,
    git_commit_id: Option<String>,
}

pub(crate) fn find(source: &str) -> Result<Found> {
    let (place, fragment) =
        source.rsplit_once('#').filter(|_| !Path::new(source).exists()).unwrap_or((source, ""));
    let as_typed = |folders| Found { folders, pinned: source.to_owned() };
    if is_git_url(place) {
        let (reference, folder) = fragment.split_once(':').unwrap_or((fragment, ""));
        let (root, commit) = checkout(place, reference)?;
        let folders = tasks_in(&within(&root, folder)?)?
            .into_iter()
            .map(|task| confined(&root, task))
            .collect::<Result<_>>()?;
        return Ok(Found {
            folders,
            pinned: format!("{}#{commit}:{folder}", without_password(place)),
        });
    }
    match Path::new(place) {
        file if file.is_file()
            && file.extension().is_some_and(|end| end.eq_ignore_ascii_case("json")) =>
        {
            from_registry(file, fragment).map(as_typed)
        }
        path if source == STARTER && !path.exists() => tasks_in(&starter::folder()?).map(as_typed),
        _ => tasks_in(source.as_ref()).map(as_typed),
    }
}

/// A program's files, from a file, a folder or `URL#REF`, and a name for the same files later.
pub fn read_source(source: &str) -> Result<(Files, String)> {
    let (path, pinned) = if is_git_url(source) {
        let (url, reference) = source.rsplit_once('#').unwrap_or((source, ""));
        checkout(url, reference)
            .map(|(root, commit)| (root, format!("{}#{commit}", without_password(url))))?
    } else {
        let found = Path::new(source).canonicalize().map_err(|cause| {
            anyhow!("cannot read {source}: {cause}\nhint: `path` starts from the harness's folder")
        })?;
        (found, source.to_owned())
    };
    if let (Some(folder), Some(name), true) = (path.parent(), path.file_name(), path.is_file()) {
        let typed = Path::new(source).file_name().unwrap_or(name);
        return Ok((
            Files::read(folder, |found| found == name, |_| false)?
                .moved(name.as_ref(), typed.as_ref()),
            pinned,
        ));
    }
    // These change as the program or the lab runs, and are no part of it.
    let is_kept = |found: &Path| {
        ![".git", "__pycache__", "factory-data"].iter().any(|name| found.ends_with(name))
    };
    Ok((dockerignore::apply(Files::read(&path, is_kept, |_| false)?, "Dockerfile")?, pinned))
}

fn tasks_in(root: &Path) -> Result<Vec<PathBuf>> {
    let is_task = |folder: &Path| TASK_PARTS.iter().any(|part| folder.join(part).exists());
    if ["task.toml", "task.yaml"].iter().any(|settings| root.join(settings).exists()) {
        return Ok(vec![root.to_owned()]);
    }
    let remedy =
        "pass a task's folder, a folder of tasks, URL#REF:FOLDER, registry.json#NAME or `starter`";
    let listing = fs::read_dir(root)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>, _>>());
    let mut folders = listing.map_err(|cause| {
        anyhow!("cannot read tasks from {}: {cause}\nhint: {remedy}", root.display())
    })?;
    folders.retain(|folder| is_task(folder));
    folders.sort();
    folders.extend((folders.is_empty() && is_task(root)).then(|| root.to_owned()));
    if folders.is_empty() && root.join("tasks").is_dir() && !root.join("tasks").is_symlink() {
        return tasks_in(&root.join("tasks"));
    }
    ensure!(!folders.is_empty(), "{} holds no task\nhint: {remedy}", root.display());
    Ok(folders)
}

fn from_registry(file: &Path, wanted: &str) -> Result<Vec<PathBuf>> {
    let shown = file.display();
    let datasets: Vec<Dataset> = serde_json::from_str(&factory_input::read_text(file)?)
        .map_err(|cause| anyhow!("{shown}: {cause}\nhint: a registry is a list of datasets, each with `name`, `version` and `tasks`"))?;
    let names: Vec<String> =
        datasets.iter().map(|dataset| format!("{}@{}", dataset.name, dataset.version)).collect();
    let fits = |(dataset, name): &(&Dataset, &String)| {
        wanted.is_empty()
            || [&dataset.name, name].iter().any(|known| known.eq_ignore_ascii_case(wanted))
    };
    let [(dataset, _)] = datasets.iter().zip(&names).filter(fits).collect::<Vec<_>>()[..] else {
        bail!(
            "`{wanted}` does not name one dataset of {shown}\nhint: {}",
            factory_input::suggest(wanted, names.iter().map(String::as_str))
        );
    };
    let mut checkouts = std::collections::HashMap::new();
    let mut folder = |task: &Listed| {
        let Some(url) = &task.git_url else { return Ok(file.with_file_name(&task.path)) };
        let key = (url.clone(), task.git_commit_id.clone().unwrap_or_default());
        if !checkouts.contains_key(&key) {
            checkouts.insert(key.clone(), checkout(&key.0, &key.1)?.0);
        }
        within(&checkouts[&key], &task.path)
    };
    dataset.tasks.iter().map(&mut folder).collect()
}

fn within(root: &Path, folder: &str) -> Result<PathBuf> {
    let inner = resolve("".as_ref(), folder).with_context(|| {
        format!("`{folder}` is outside its repository\nhint: give a path within it")
    })?;
    confined(root, root.join(inner))
}

fn confined(root: &Path, folder: PathBuf) -> Result<PathBuf> {
    let is_inside = folder
        .canonicalize()
        .ok()
        .zip(root.canonicalize().ok())
        .is_none_or(|(folder, root)| folder.starts_with(root));
    ensure!(
        is_inside,
        "{} is a link that leaves its repository\nhint: name another folder",
        folder.display()
    );
    Ok(folder)
}
