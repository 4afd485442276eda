//! The tasks embedded in the binary.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use include_dir::{Dir, DirEntry, include_dir};

static STARTER: Dir = include_dir!("$CARGO_MANIFEST_DIR/starter");

/// Unpacks them into the cache, once for each version of them.
pub(crate) fn folder() -> Result<PathBuf> {
    let mut parts = Vec::new();
    collect(&STARTER, &mut parts);
    let cache = factory_input::cache_folder()?;
    let folder = cache.join(format!("starter-{}", factory_records::digest_of_parts(parts)));
    if !folder.exists() {
        let unpacked = tempfile::tempdir_in(&cache)?;
        STARTER.extract(unpacked.path())?;
        publish(unpacked.path(), &folder)?;
    }
    Ok(folder)
}

/// Moves a finished folder into the cache. Losing the race to another process is as good as winning it.
pub(crate) fn publish(finished: &Path, place: &Path) -> Result<()> {
    fs::create_dir_all(place.parent().unwrap_or(place))
        .and_then(|()| fs::rename(finished, place))
        .or_else(|cause| if place.exists() { Ok(()) } else { Err(cause) })
        .with_context(|| format!("cannot write {}", place.display()))
}

fn collect(folder: &'static Dir, parts: &mut Vec<&'static [u8]>) {
    for entry in folder.entries() {
        match entry {
            DirEntry::Dir(inner) => collect(inner, parts),
            DirEntry::File(file) => {
                parts.extend([file.path().as_os_str().as_encoded_bytes(), file.contents()])
            }
        }
    }
}
