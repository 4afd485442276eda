use std::{fs, path::PathBuf};

use anyhow::{Context, Result, anyhow};

/// This user's folder for what can be made again.
pub fn cache_folder() -> Result<PathBuf> {
    let remedy = "set XDG_CACHE_HOME to a writable folder";
    let root =
        dirs::cache_dir().with_context(|| format!("there is no cache folder\nhint: {remedy}"))?;
    let folder = root.join("factory");
    fs::create_dir_all(&folder)
        .map_err(|cause| anyhow!("cannot make {}: {cause}\nhint: {remedy}", folder.display()))?;
    Ok(folder)
}
