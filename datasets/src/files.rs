//! A task's files, as they are hashed and as they enter a container.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use tar::{EntryType, Header};
use walkdir::{WalkDir, os::unix::PermissionsExt};

/// 2020-01-01. Fixed, so that a checkout's times change nothing; after 1980, which zip needs.
const PACKED_AT: u64 = 1_577_836_800;
const MAX_TEXT_BYTES: u64 = 16 << 20;

/// Links are kept as links and never followed, so a task cannot reach a host file through one.
#[derive(Clone, Debug, Default)]
pub struct Files {
    /// By path within the set.
    entries: BTreeMap<PathBuf, Entry>,
}

#[derive(Clone, Debug)]
pub enum Entry {
    Folder,
    Link(PathBuf),
    File {
        path: PathBuf,
        size: u64,
        is_executable: bool,
        digest: String,
    },
    /// Held in memory, and executable.
    Script(Arc<str>),
}

impl Entry {
    pub fn size(&self) -> u64 {
        match self {
            Self::Folder | Self::Link(_) => 0,
            Self::File { size, .. } => *size,
            Self::Script(text) => text.len() as u64,
        }
    }

    pub fn is_executable(&self) -> bool {
        !matches!(self, Self::File { is_executable: false, .. })
    }

    pub fn bytes(&self) -> io::Result<Cow<'_, [u8]>> {
        Ok(match self {
            Self::Folder | Self::Link(_) => Cow::default(),
            Self::File { path, .. } => fs::read(path)?.into(),
            Self::Script(text) => text.as_bytes().into(),
        })
    }
}

impl Files {
    /// Reads what `keep` selects. What `is_script` selects loses the marks that an editor on Windows
    /// adds. The rest stays byte for byte: a wrong line end there may be the very thing to fix.
    pub(crate) fn read(
        folder: &Path,
        keep: impl Fn(&Path) -> bool,
        is_script: impl Fn(&Path) -> bool,
    ) -> Result<Self> {
        let within = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
        let mut entries = BTreeMap::new();
        for found in WalkDir::new(folder)
            .min_depth(1)
            .into_iter()
            .filter_entry(|found| keep(&within(found.path())))
        {
            let found = found?;
            let (path, meta) = (found.path(), found.metadata()?);
            let unreadable = || format!("cannot read {}", path.display());
            let is_text =
                meta.is_file() && meta.len() <= MAX_TEXT_BYTES && is_script(&within(path));
            let text = if is_text {
                factory_input::decode(&fs::read(path).with_context(unreadable)?)
            } else {
                None
            };
            let entry = match text {
                Some(text) => Entry::Script(text.into()),
                None if meta.is_dir() => Entry::Folder,
                None if meta.is_symlink() => Entry::Link(fs::read_link(path)?),
                None if meta.is_file() => Entry::File {
                    path: path.to_owned(),
                    size: meta.len(),
                    is_executable: meta.permissions().mode() & 0o100 != 0,
                    digest: digest_file(path).with_context(unreadable)?,
                },
                None => continue,
            };
            entries.insert(within(path), entry);
        }
        Ok(Self { entries })
    }

    pub fn with_script(mut self, name: &str, text: &str) -> Self {
        self.entries.insert(name.into(), Entry::Script(text.into()));
        self
    }

    /// Folders come before what they hold.
    pub fn iter(&self) -> impl Iterator<Item = (&Path, &Entry)> {
        self.entries.iter().map(|(path, entry)| (path.as_path(), entry))
    }

    pub fn get(&self, name: impl AsRef<Path>) -> Option<&Entry> {
        self.entries.get(name.as_ref())
    }

    pub fn contains(&self, name: impl AsRef<Path>) -> bool {
        self.get(name).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// None if it is absent, a link, too large or not text.
    pub fn text(&self, name: impl AsRef<Path>) -> Option<String> {
        let entry =
            self.get(name).filter(|entry| matches!(entry, Entry::File { .. } | Entry::Script(_)));
        factory_input::decode(&entry.filter(|entry| entry.size() <= MAX_TEXT_BYTES)?.bytes().ok()?)
    }

    /// What a folder holds.
    pub(crate) fn folder(&self, name: impl AsRef<Path>) -> Self {
        self.moved(name.as_ref(), Path::new("")).filter(|path| !path.as_os_str().is_empty())
    }

    /// A file or folder, under another name.
    pub fn moved(&self, from: &Path, to: &Path) -> Self {
        let renamed = |(path, entry): (&Path, &Entry)| {
            let rest = path.strip_prefix(from).ok()?;
            Some((to.components().chain(rest.components()).collect(), entry.clone()))
        };
        Self { entries: self.iter().filter_map(renamed).collect() }
    }

    pub(crate) fn filter(mut self, keep: impl Fn(&Path) -> bool) -> Self {
        self.entries.retain(|path, _| keep(path));
        self
    }

    pub(crate) fn overlaid(mut self, other: Self) -> Self {
        self.entries.extend(other.entries);
        self
    }

    /// Covers paths, contents and which files are executable; not times or owners.
    pub fn digest(&self) -> String {
        factory_records::digest_of_parts(self.iter().flat_map(|(name, entry)| {
            let content = match entry {
                Entry::Folder => "folder".to_owned(),
                Entry::Link(target) => format!("link {}", target.display()),
                Entry::Script(text) => factory_records::sha256(&**text),
                Entry::File { digest, is_executable, .. } => format!("{digest} {is_executable}"),
            };
            [name.as_os_str().as_bytes().to_vec(), content.into_bytes()]
        }))
    }

    /// Writes a tar archive that unpacks under `root`, owned by root and readable by all.
    pub fn pack(&self, root: &str, out: impl Write) -> io::Result<()> {
        let mut archive = tar::Builder::new(out);
        for (name, entry) in self.iter() {
            let name = Path::new(root.trim_start_matches('/')).join(name);
            let mut header = Header::new_gnu();
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(PACKED_AT);
            header.set_mode(if entry.is_executable() { 0o755 } else { 0o644 });
            header.set_size(entry.size());
            header.set_entry_type(match entry {
                Entry::Folder => EntryType::Directory,
                Entry::Link(_) => EntryType::Symlink,
                Entry::File { .. } | Entry::Script(_) => EntryType::Regular,
            });
            match entry {
                Entry::Link(target) => archive.append_link(&mut header, name, target)?,
                Entry::File { path, size, .. } => {
                    archive.append_data(&mut header, name, File::open(path)?.take(*size))?
                }
                Entry::Folder | Entry::Script(_) => {
                    archive.append_data(&mut header, name, &*entry.bytes()?)?
                }
            }
        }
        archive.into_inner()?.flush()
    }
}

fn digest_file(path: &Path) -> io::Result<String> {
    let (mut reader, mut hasher) =
        (BufReader::with_capacity(1 << 16, File::open(path)?), Sha256::new());
    loop {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(hex::encode(hasher.finalize()));
        }
        hasher.update(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
}
