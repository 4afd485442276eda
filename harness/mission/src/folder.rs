//! A mission's files.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use factory_input::{read_text, suggest};
use factory_records::redact;
use serde::{Serialize, de::DeserializeOwned};
use tempfile::NamedTempFile;

use crate::Plan;

const OUTLINE: &str = "mission.md";
pub(crate) const FEATURES: &str = "features.json";
const CONTRACT: &str = "contract.json";
const SKILLS: &str = "skills";
const LOCK: &str = ".lock";
const PAUSE: &str = ".pause";

#[derive(Clone, Debug)]
pub struct Folder {
    pub path: PathBuf,
}

/// Tells whether the plan's files have been touched.
pub(crate) type Stamp = Vec<Option<(SystemTime, u64)>>;

impl Folder {
    /// Within a repository. Git ignores what missions put there.
    pub const HOME: &str = ".factory";

    /// The repository that the working directory is in.
    pub fn root() -> Result<PathBuf> {
        let here = std::env::current_dir()?;
        let root = here.ancestors().find(|folder| folder.join(".git").exists());
        Ok(root.context("a mission needs a git repository, and this is none\nhint: go to one, or run `git init`")?.to_owned())
    }

    fn shelf(root: &Path) -> PathBuf {
        root.join(Self::HOME).join("missions")
    }

    /// For a mission that is yet to be planned. Without a name, it has one made of the goal's first words.
    pub fn fresh(root: &Path, name: Option<&str>, goal: &str) -> Result<Self> {
        let slug = |text: &str| {
            let words = text
                .split(|letter: char| !letter.is_ascii_alphanumeric())
                .filter(|word| !word.is_empty());
            format!("{:.40}", words.collect::<Vec<_>>().join("-").to_lowercase())
                .trim_end_matches('-')
                .to_owned()
        };
        let named = |name: &str| Self { path: Self::shelf(root).join(name) };
        if let Some(name) = name {
            ensure!(
                !name.is_empty() && slug(name) == name.to_lowercase(),
                "`{name}` cannot name a mission\nhint: use up to 40 letters, digits and dashes"
            );
            let folder = named(&slug(name));
            ensure!(
                !folder.has_plan(),
                "there is already a mission `{name}`\nhint: choose another --name"
            );
            return Ok(folder);
        }
        let start = slug(&goal.split_whitespace().take(5).collect::<Vec<_>>().join(" "));
        let start = if start.is_empty() { "mission" } else { &start };
        let names =
            [start.to_owned()].into_iter().chain((2..).map(|number| format!("{start}-{number}")));
        Ok(names
            .map(|name| named(&name))
            .find(|folder| !folder.has_plan())
            .expect("the names are endless"))
    }

    pub fn all(root: &Path) -> Vec<Self> {
        let all = entries(&Self::shelf(root)).into_iter().map(|path| Self { path });
        all.filter(Self::has_plan).collect()
    }

    /// Without a name, the only one.
    pub fn find(root: &Path, name: Option<&str>) -> Result<Self> {
        let all = Self::all(root);
        ensure!(
            !all.is_empty(),
            "this repository has no mission\nhint: make one with `factory mission plan GOAL`"
        );
        let names: Vec<&str> = all.iter().map(Self::name).collect();
        let Some(name) = name.or((all.len() == 1).then(|| names[0])) else {
            bail!("there are several missions\nhint: name one of {}", names.join(", "));
        };
        // It may be typed as its folder, or its branch.
        let name = name.trim_end_matches('/').rsplit('/').next().unwrap_or(name);
        let found = all.iter().find(|folder| folder.name().eq_ignore_ascii_case(name)).cloned();
        found.with_context(|| {
            format!("there is no mission `{name}`\nhint: {}", suggest(name, names))
        })
    }

    pub fn name(&self) -> &str {
        self.path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    pub fn has_plan(&self) -> bool {
        self.path.join(FEATURES).exists()
    }

    pub(crate) fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.path).with_context(|| cannot_write(&self.path))?;
        let lock = File::create(self.path.join(LOCK)).with_context(|| cannot_write(&self.path))?;
        // Whoever asks whether it is running holds it for an instant.
        let takes = |_| {
            lock.try_lock()
                .inspect_err(|_| std::thread::sleep(std::time::Duration::from_millis(20)))
                .is_ok()
        };
        ensure!(
            (0..5).any(takes),
            "the mission `{0}` is running already\nhint: `factory mission pause {0}` stops it",
            self.name()
        );
        let _ = fs::remove_file(self.path.join(PAUSE));
        Ok(lock)
    }

    pub fn is_running(&self) -> bool {
        File::open(self.path.join(LOCK)).is_ok_and(|lock| lock.try_lock_shared().is_err())
    }

    pub fn ask_to_pause(&self) -> Result<()> {
        self.write(PAUSE, "")
    }

    pub fn is_to_pause(&self) -> bool {
        self.path.join(PAUSE).exists()
    }

    fn skill_files(&self) -> impl Iterator<Item = PathBuf> {
        entries(&self.path.join(SKILLS))
            .into_iter()
            .filter(|path| path.extension().is_some_and(|end| end.eq_ignore_ascii_case("md")))
    }

    pub(crate) fn stamp(&self) -> Stamp {
        let files = [OUTLINE, FEATURES, CONTRACT].map(|name| self.path.join(name));
        let stamp =
            |path| fs::metadata(path).and_then(|file| Ok((file.modified()?, file.len()))).ok();
        files.into_iter().chain(self.skill_files()).map(stamp).collect()
    }

    pub(crate) fn read_plan(&self) -> Result<Plan> {
        let skill = |path: PathBuf| {
            Ok((
                path.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
                read_text(&path)?,
            ))
        };
        Ok(Plan {
            outline: read_text(&self.path.join(OUTLINE))?,
            features: self.read_json(FEATURES)?,
            contract: self.read_json(CONTRACT)?,
            skills: self.skill_files().map(skill).collect::<Result<_>>()?,
        })
    }

    pub(crate) fn write_plan(&self, plan: &Plan) -> Result<()> {
        self.write(OUTLINE, &plan.outline)?;
        self.write_json(CONTRACT, &plan.contract)?;
        plan.skills.iter().try_for_each(|(name, text)| self.write_skill(name, text))?;
        // Last, as it makes the folder a mission.
        self.write_json(FEATURES, &plan.features)
    }

    pub(crate) fn write_skill(&self, name: &str, text: &str) -> Result<()> {
        self.write(&format!("{SKILLS}/{name}.md"), text)
    }

    pub(crate) fn read_json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let path = self.path.join(name);
        serde_json::from_str(&read_text(&path)?).map_err(|cause| {
            anyhow!("{}: {cause}\nhint: correct it; it is plain JSON, with no comments or trailing commas", path.display())
        })
    }

    pub(crate) fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, &(serde_json::to_string_pretty(value)? + "\n"))
    }

    /// For what a model has seen or said of its work.
    pub(crate) fn keep(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, &redact(&serde_json::to_string_pretty(value)?))
    }

    /// Whole or not at all.
    pub(crate) fn write(&self, name: &str, text: &str) -> Result<()> {
        let path = self.path.join(name);
        let write = || {
            let folder = path.parent().unwrap_or(&self.path);
            fs::create_dir_all(folder)?;
            let mut draft: NamedTempFile = tempfile::Builder::new()
                .permissions(fs::Permissions::from_mode(0o666))
                .tempfile_in(folder)?;
            draft.write_all(text.as_bytes())?;
            anyhow::Ok(draft.persist(&path)?)
        };
        write().map(drop).with_context(|| cannot_write(&path))
    }
}

/// In order, without hidden ones.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let shown = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let mut paths: Vec<PathBuf> = shown.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
