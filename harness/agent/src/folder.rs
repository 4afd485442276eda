//! A harness as a folder of files, known by their content.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use factory_input::Settings;
use factory_records::{digest_of_parts, redact};
use include_dir::{Dir, DirEntry, include_dir};
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use crate::{External, Kind, Profile, external::Source, overrides};

pub const SETTINGS_FILE: &str = "harness.toml";
/// Where a lab keeps harnesses that `-a` can name without a path.
const LAB_FOLDER: &str = "harnesses";
const DEFAULT: &str = "factory";

static BUILT_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/../profiles");

/// Text by path within the folder.
pub type Files = BTreeMap<String, String>;

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Harness {
    pub name: String,
    pub hash: String,
    /// With the default for each template that the folder leaves out.
    pub files: Files,
    #[serde(default)]
    pub source: Option<Source>,
    /// None for a built-in one.
    #[serde(skip)]
    pub folder: Option<PathBuf>,
}

impl Harness {
    /// A path, a folder under `./harnesses`, or a built-in name, in that order.
    pub fn find(source: &str) -> Result<Self> {
        let folders = [PathBuf::from(source), Self::lab_folder(source)];
        if let Some(folder) = folders.iter().find(|folder| folder.join(SETTINGS_FILE).exists()) {
            return Self::read(folder);
        }
        if let Some(harness) = Self::built_in(&source.to_lowercase()) {
            return Ok(harness);
        }
        ensure!(
            !folders[0].is_dir(),
            "{} is missing\nhint: a harness is a folder with that file",
            folders[0].join(SETTINGS_FILE).display()
        );
        let names = BUILT_IN.dirs().filter_map(|folder| folder.path().to_str());
        bail!(
            "unknown harness `{source}`\nhint: {} (or give a folder)",
            factory_input::suggest(source, names)
        )
    }

    pub fn lab_folder(name: &str) -> PathBuf {
        Path::new(LAB_FOLDER).join(name)
    }

    pub fn built_in(name: &str) -> Option<Self> {
        let files = built_in_files(name).filter(|files| files.contains_key(SETTINGS_FILE))?;
        // A test checks them, so that no start has to.
        Some(
            Self::unchecked(name.to_owned(), files, None)
                .expect("the built-in harnesses are valid"),
        )
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let mut files = Files::new();
        let entries = WalkDir::new(folder).follow_links(true).min_depth(1).into_iter();
        let is_agents = |path: &Path| path.strip_prefix(folder).is_ok_and(is_an_agents_file);
        let is_read = |entry: &walkdir::DirEntry| {
            let name = entry.file_name().as_encoded_bytes();
            !name.starts_with(b".") || (is_agents(entry.path()) && name != b".DS_Store")
        };
        for entry in entries.filter_entry(is_read) {
            let path = entry?.into_path();
            let name = path.strip_prefix(folder)?.to_string_lossy().into_owned();
            if path.ends_with(SETTINGS_FILE)
                || name.ends_with(".j2")
                || (is_agents(&path) && path.is_file())
            {
                let text = factory_input::read_text(&path)?;
                let clean = redact(&text);
                if let Some(at) =
                    text.lines().zip(clean.lines()).position(|(own, clean)| own != clean)
                {
                    bail!(
                        "{}:{} holds a key or a password, and a harness is stored whole with its results\nhint: take it out: an agent gets its key from the gateway, git from its credential helper, and an MCP server from a variable",
                        path.display(),
                        at + 1
                    );
                }
                files.insert(name, text);
            }
        }
        let name =
            folder.canonicalize()?.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Self::new(name, files, Some(folder.to_owned()))
    }

    /// Checks the settings and templates, for every family and model that they name.
    pub fn new(name: String, files: Files, folder: Option<PathBuf>) -> Result<Self> {
        let harness = Self::unchecked(name, files, folder)?;
        if harness.kind()?.has_loop() {
            Profile::check_all(&harness)?;
        }
        Ok(harness)
    }

    fn unchecked(name: String, files: Files, folder: Option<PathBuf>) -> Result<Self> {
        let mut harness = Self { name, hash: String::new(), files, source: None, folder };
        let is_misplaced = |name: &&String| {
            name.ends_with(&format!("/{SETTINGS_FILE}")) && !is_an_agents_file(name.as_ref())
        };
        if let Some(name) = harness.files.keys().find(is_misplaced) {
            bail!(
                "{} would never be read\nhint: put its settings in the harness's own {SETTINGS_FILE}, under [family.NAME] or [model.NAME]",
                harness.shown(name)
            );
        }
        match harness.kind()? {
            kind @ (Kind::Loop | Kind::Mission) => {
                let layers =
                    [DEFAULT].into_iter().chain((kind == Kind::Mission).then_some("mission"));
                let defaults: Files = layers.filter_map(built_in_files).flatten().collect();
                harness.check_template_names(&defaults)?;
                harness.files = defaults.into_iter().chain(harness.files).collect();
            }
            Kind::External => External::admit(&mut harness)?,
            Kind::Oracle | Kind::Nop => drop(Profile::new(&harness, "", "")?),
        }
        let files = harness.files.iter().flat_map(|(name, text)| [name, text]);
        harness.hash =
            digest_of_parts(files.chain(harness.source.iter().map(|source| &source.digest)));
        Ok(harness)
    }

    /// It decides which other keys there are.
    pub fn kind(&self) -> Result<Kind> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Heading {
            kind: Option<Kind>,
        }
        let file = self.shown(SETTINGS_FILE);
        let heading: Heading =
            Settings::parse(&file, overrides::settings_text(self)?)?.lenient(&mut Vec::new())?;
        Ok(heading.kind.unwrap_or(Kind::Loop))
    }

    /// How to name one of its files in a message.
    pub fn shown(&self, file: &str) -> String {
        self.folder.as_deref().unwrap_or(Path::new(&self.name)).join(file).display().to_string()
    }

    /// Writes the files that `keep` selects.
    pub fn write(&self, folder: &Path, keep: impl Fn(&str) -> bool) -> Result<()> {
        for (name, text) in self.files.iter().filter(|(name, _)| keep(name)) {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| fs::write(&path, text))
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }

    /// A misnamed template would otherwise be ignored in favour of the default.
    fn check_template_names(&self, defaults: &Files) -> Result<()> {
        for name in self.files.keys() {
            let is_override = name.starts_with("family/") || name.starts_with("model/");
            let replaces = |known: &String| {
                name == known || (is_override && name.ends_with(&format!("/{known}")))
            };
            if !name.starts_with("parts/") && !defaults.keys().any(replaces) {
                let remedy = factory_input::suggest(name, defaults.keys().map(String::as_str));
                bail!(
                    "{} is no template that the loop reads\nhint: {remedy} (text to include goes in parts/)",
                    self.shown(name)
                );
            }
        }
        Ok(())
    }
}

/// Within `files`, of the base or of an override.
fn is_an_agents_file(path: &Path) -> bool {
    let is_override = path.starts_with("family") || path.starts_with("model");
    path.iter().nth(if is_override { 2 } else { 0 }).is_some_and(|folder| folder == "files")
}

fn built_in_files(name: &str) -> Option<Files> {
    let (mut files, mut folders) = (Files::new(), vec![BUILT_IN.get_dir(name)?]);
    while let Some(folder) = folders.pop() {
        for entry in folder.entries() {
            match entry {
                DirEntry::Dir(inner) => folders.push(inner),
                DirEntry::File(file) => {
                    let path = file.path().strip_prefix(name).ok()?.to_str()?;
                    files.insert(path.to_owned(), file.contents_utf8()?.to_owned());
                }
            }
        }
    }
    Some(files)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_built_in_harnesses_are_sound() {
        for name in BUILT_IN.dirs().filter_map(|folder| folder.path().to_str()) {
            let harness = Harness::built_in(name).unwrap();
            assert_eq!(Harness::new(harness.name, harness.files, None).unwrap().hash, harness.hash);
        }
    }
}
