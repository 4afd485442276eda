//! Copies files out of a sandbox. Only plain files are written, and only under the trial's folder.

use std::{
    borrow::Cow,
    fs::{self, File},
    io::{self, BufReader, Read},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use factory_datasets::{Artifact, Step};
use factory_records::redact;
use factory_sandbox::{Download, Exit, Sandbox, SandboxError, Shells};
use tar::{Archive, Builder, EntryType};

const MAX_BYTES: u64 = 512 << 20;
/// A larger file is kept without a search for secrets.
const LARGEST_TEXT: u64 = 64 << 20;
const MAX_FILES: usize = 100_000;
const LIST_USED_LOGS: &str = r#"for folder in /logs/artifacts /logs/agent; do
    set -- $folder/*
    [ ! -e "$1" ] || echo $folder
done"#;

pub(crate) struct Collector<'a> {
    pub sandbox: &'a Arc<dyn Sandbox>,
    pub folder: PathBuf,
    /// What could not be had. It does not stop the grading.
    pub notes: &'a mut Vec<String>,
}

impl Collector<'_> {
    /// Gives archives that put each artifact back at its place, for a separate verifier.
    pub async fn collect(&mut self, step: &Step, root: &Shells) -> Result<Vec<File>, SandboxError> {
        for hook in &step.collect {
            let shells = Shells::new(self.service(&hook.service), hook.user.as_deref(), &[]);
            let problem = match shells.run(&hook.command, Some(hook.timeout), 400).await {
                Ok(finished) if finished.exit == Exit::Code(0) => continue,
                Ok(finished) => finished.output.text(),
                Err(SandboxError::Wrecked(problem)) => problem,
                Err(outage) => return Err(outage),
            };
            self.notes.push(format!("`{}` failed: {}", hook.command, problem.trim()));
        }
        let used = root.chore(LIST_USED_LOGS).await?;
        let logs: Vec<Artifact> = ["/logs/artifacts", "/logs/agent"]
            .into_iter()
            .filter(|folder| used.contains(folder))
            .map(whole)
            .collect();
        let mut archives = Vec::new();
        for artifact in logs.iter().chain(&step.artifacts) {
            archives.extend(self.fetch(artifact, step.separate_verifier.is_some()).await?);
        }
        Ok(archives)
    }

    pub async fn fetch(
        &mut self,
        artifact: &Artifact,
        repack: bool,
    ) -> Result<Option<File>, SandboxError> {
        let sandbox = self.service(&artifact.service);
        let source: PathBuf =
            Path::new(sandbox.workdir()).join(&artifact.source).components().collect();
        let (problem, is_too_large) = match sandbox
            .download(&source.to_string_lossy(), MAX_BYTES)
            .await
        {
            Ok(Download::Missing) => {
                self.notes.push(format!("the artifact {} is missing", artifact.source));
                return Ok(None);
            }
            Ok(Download::TooLarge) => ("it is over 512 MiB".to_owned(), true),
            Ok(Download::Archive(archive)) => {
                let (artifact, destination) =
                    (artifact.clone(), self.folder.join(&artifact.destination));
                let unpack = move || unpack(archive, &artifact, &source, &destination, repack);
                match tokio::task::spawn_blocking(unpack).await.map_err(io::Error::from)? {
                    Ok(repacked) => return Ok(repacked),
                    Err(cause) => (cause.to_string(), cause.kind() == io::ErrorKind::FileTooLarge),
                }
            }
            Err(cause) => (cause.to_string(), false),
        };
        let problem = format!("the artifact {} could not be kept: {problem}", artifact.source);
        // A verifier that lacks it would fail the agent for our own fault, unless the agent made it too large.
        if repack && !is_too_large {
            return Err(SandboxError::Outage(problem));
        }
        self.notes.push(problem);
        Ok(None)
    }

    fn service(&self, name: &Option<String>) -> Arc<dyn Sandbox> {
        name.as_ref().and_then(|name| self.sandbox.sidecar(name)).unwrap_or(self.sandbox.clone())
    }
}

pub(crate) fn whole(folder: &str) -> Artifact {
    Artifact {
        source: folder.to_owned(),
        destination: folder.trim_start_matches('/').into(),
        exclude: Default::default(),
        service: None,
    }
}

fn unpack(
    archive: File,
    artifact: &Artifact,
    source: &Path,
    destination: &Path,
    repack: bool,
) -> io::Result<Option<File>> {
    let mut repacked = repack.then(tempfile::tempfile).transpose()?.map(Builder::new);
    let source = source.strip_prefix("/").unwrap_or(source);
    let mut kept = 0;
    for entry in Archive::new(BufReader::new(archive)).entries()? {
        let mut entry = entry?;
        let inner: PathBuf = entry.path()?.components().skip(1).collect();
        // As with tar, a pattern may match at any depth.
        let tails = |path: &Path| {
            (0..path.iter().count())
                .map(|skipped| path.iter().skip(skipped).collect::<PathBuf>())
                .collect::<Vec<_>>()
        };
        let is_excluded =
            inner.ancestors().flat_map(tails).any(|part| artifact.exclude.is_match(part));
        if is_excluded || !inner.components().all(|part| matches!(part, Component::Normal(_))) {
            continue;
        }
        kept += 1;
        if kept > MAX_FILES {
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, "it has over 100,000 files"));
        }
        let under = |root: &Path| root.components().chain(inner.components()).collect::<PathBuf>();
        let (mut header, file) = (entry.header().clone(), under(destination));
        let (is_file, mut content) = (header.entry_type().is_file(), Vec::new());
        let is_searched = is_file && header.size()? <= LARGEST_TEXT;
        if is_file {
            fs::create_dir_all(file.parent().unwrap_or(destination))?;
        }
        if is_searched {
            entry.read_to_end(&mut content)?;
            fs::write(&file, redacted(&content))?;
        } else if is_file {
            io::copy(&mut entry, &mut File::create(&file)?)?;
        }
        let Some(repacked) = &mut repacked else { continue };
        match (header.entry_type(), entry.link_name()?) {
            // The verifier's copy must be what the agent left.
            (EntryType::Regular, _) if is_searched => {
                repacked.append_data(&mut header, under(source), &content[..])?
            }
            (EntryType::Regular, _) => {
                repacked.append_data(&mut header, under(source), File::open(file)?)?
            }
            (EntryType::Directory, _) => {
                repacked.append_data(&mut header, under(source), io::empty())?
            }
            (EntryType::Symlink, Some(target)) => {
                repacked.append_link(&mut header, under(source), target)?
            }
            (EntryType::Link, Some(target)) => repacked.append_link(
                &mut header,
                under(source),
                source.with_file_name(target.as_os_str()),
            )?,
            _ => {}
        }
    }
    repacked.map(Builder::into_inner).transpose()
}

/// A log may hold stray bytes. A file with a NUL is no text, and to change it would break it.
fn redacted(content: &[u8]) -> Cow<'_, [u8]> {
    if content.contains(&0) {
        return content.into();
    }
    let parts = content
        .utf8_chunks()
        .map(|part| [redact(part.valid()).as_bytes(), part.invalid()].concat());
    parts.collect::<Vec<_>>().concat().into()
}
