//! Copies of some files of a sandbox, to be put in place again in the same or another sandbox.

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufReader, Read, Seek},
    path::{Path, PathBuf},
    time::Duration,
};

use tar::{Archive, Builder, EntryType};

use crate::{Download, Sandbox, SandboxError, Shells, quote};

const MAX_SNAPSHOT_BYTES: u64 = 4 << 30;
const MAX_TEXT_BYTES: u64 = 16 << 20;
const COPY_TIMEOUT: Duration = Duration::from_secs(600);
/// Comes before the image's `PATH`, where a program may shadow `cp` or `rm`.
const SYSTEM_PATH: &str = "PATH=/usr/bin:/bin:$PATH";

/// The content of some absolute paths. A path that did not exist is recorded as absent.
pub struct FileSnapshot {
    /// A tar archive whose entries start with the name of a staging directory.
    archive: Option<File>,
    existing_paths: BTreeSet<String>,
}

impl FileSnapshot {
    /// Copies `paths` out of `sandbox`. `root` must be its root shells.
    pub async fn capture(
        sandbox: &dyn Sandbox,
        root: &Shells,
        paths: &[&str],
    ) -> Result<Self, SandboxError> {
        let empty = Self { archive: None, existing_paths: BTreeSet::new() };
        if paths.is_empty() {
            return Ok(empty);
        }
        let staging = format!("/tmp/.{:016x}", rand::random::<u64>());
        let script = format!(
            r#"{SYSTEM_PATH}
            for path in {}; do
                [ -f "$path" ] || [ -L "$path" ] || continue
                [ -d "{staging}${{path%/*}}" ] || mkdir -p "{staging}${{path%/*}}"
                cp -a "$path" "{staging}$path"
            done"#,
            quote_all(paths.iter().copied())
        );
        root.run_own(&script, Some(COPY_TIMEOUT), 0).await?;
        let download = sandbox.download(&staging, MAX_SNAPSHOT_BYTES).await?;
        root.run_own(&format!("{SYSTEM_PATH}; rm -rf {staging}"), Some(COPY_TIMEOUT), 0).await?;
        let archive = match download {
            Download::Archive(archive) => archive,
            Download::Missing => return Ok(empty),
            Download::TooLarge => {
                return Err(SandboxError::Wrecked("the changed files exceed 4 GiB".to_owned()));
            }
        };
        let mut existing_paths = BTreeSet::new();
        for entry in Archive::new(BufReader::new(&archive)).entries()? {
            let entry = entry?;
            if !entry.header().entry_type().is_dir() {
                existing_paths.insert(format!("/{}", strip_staging(&entry.path()?).display()));
            }
        }
        Ok(Self { archive: Some(archive), existing_paths })
    }

    /// Returns whether `path` existed when the snapshot was captured.
    pub fn contains(&self, path: &str) -> bool {
        self.existing_paths.contains(path)
    }

    /// Returns the captured text of `path`, which is empty if it was absent.
    pub fn read_text(&self, path: &str) -> io::Result<String> {
        let mut content = Vec::new();
        if let Some(mut archive) = self.archive.as_ref() {
            archive.rewind()?;
            for entry in Archive::new(BufReader::new(archive)).entries()? {
                let entry = entry?;
                if Path::new("/").join(strip_staging(&entry.path()?)) == Path::new(path) {
                    entry.take(MAX_TEXT_BYTES).read_to_end(&mut content)?;
                }
            }
        }
        Ok(String::from_utf8_lossy_owned(content))
    }

    /// Gives each of `paths` in `sandbox` its captured content, or removes it if it was absent.
    pub async fn restore(
        &self,
        sandbox: &dyn Sandbox,
        root: &Shells,
        paths: &[&str],
    ) -> Result<(), SandboxError> {
        if let Some(archive) = &self.archive {
            let archive = archive.try_clone()?;
            let selected = paths.iter().map(|path| path.trim_start_matches('/').into()).collect();
            let repack = move || repack(archive, &selected);
            let repacked = tokio::task::spawn_blocking(repack).await.map_err(io::Error::from)??;
            sandbox.upload(repacked).await?;
        }
        let absent = quote_all(paths.iter().copied().filter(|path| !self.contains(path)));
        let script = format!(r#"{SYSTEM_PATH}; for path in {absent}; do rm -f "$path"; done"#);
        root.run_own(&script, Some(COPY_TIMEOUT), 0).await.map(drop)
    }
}

fn quote_all<'a>(paths: impl Iterator<Item = &'a str>) -> String {
    paths.map(quote).collect::<Vec<_>>().join(" ")
}

fn strip_staging(path: &Path) -> PathBuf {
    path.components().skip(1).collect()
}

/// Writes the `selected` files of `archive` to a new archive that unpacks at `/`.
fn repack(mut archive: File, selected: &BTreeSet<PathBuf>) -> io::Result<File> {
    archive.rewind()?;
    let mut builder = Builder::new(tempfile::tempfile()?);
    for entry in Archive::new(BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let path = strip_staging(&entry.path()?);
        if !selected.contains(&path) {
            continue;
        }
        let mut header = entry.header().clone();
        match (header.entry_type(), entry.link_name()?.map(|target| target.into_owned())) {
            (EntryType::Symlink, Some(target)) => builder.append_link(&mut header, path, target)?,
            (EntryType::Regular, _) => builder.append_data(&mut header, path, &mut entry)?,
            _ => {}
        }
    }
    let mut repacked = builder.into_inner()?;
    repacked.rewind()?;
    Ok(repacked)
}
