//! A commit of a repository, as files in the cache.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Result, anyhow, ensure};
use factory_records::digest_of_parts;

use crate::starter;

pub fn is_git_url(place: &str) -> bool {
    place.contains("://") || place.starts_with("git@")
}

/// A commit's files in the cache, and its id. A commit that is already there needs no network.
pub(crate) fn checkout(url: &str, reference: &str) -> Result<(PathBuf, String)> {
    let (cache, name) = (factory_input::cache_folder()?.join("git"), without_password(url));
    // Named after the repository, which is the task's name if it holds only one.
    let leaf = name
        .trim_end_matches('/')
        .trim_end_matches(".git")
        .rsplit(['/', ':'])
        .next()
        .filter(|leaf| !leaf.starts_with('.'))
        .unwrap_or("tasks");
    let place = |commit: &str| cache.join(digest_of_parts([&name, commit])).join(leaf);
    if place(reference).exists() {
        return Ok((place(reference), reference.to_owned()));
    }
    fs::create_dir_all(&cache)?;
    let scratch = tempfile::tempdir_in(&cache)?;
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        command
            .arg("-C")
            .arg(scratch.path())
            .args(["-c", "core.autocrlf=false", "-c", "protocol.ext.allow=never"])
            .args(arguments);
        let ran = command
            .env_remove("GIT_DIR")
            .env_remove("GIT_INDEX_FILE")
            .stdin(Stdio::null())
            .output();
        let ran = ran.map_err(|cause| {
            anyhow!("cannot run git: {cause}\nhint: install git, or pass a folder")
        })?;
        let said = String::from_utf8_lossy(&ran.stderr).replace(url, &name);
        let cause = said.lines().next().unwrap_or_default();
        ensure!(
            ran.status.success(),
            "cannot fetch {name}: {cause}\nhint: check the URL, and that the ref is a branch, a tag or a whole commit id"
        );
        Ok(String::from_utf8_lossy(&ran.stdout).trim().to_owned())
    };
    git(&["init", "--quiet"])?;
    git(&[
        "fetch",
        "--quiet",
        "--depth=1",
        "--",
        url,
        if reference.is_empty() { "HEAD" } else { reference },
    ])?;
    let commit = git(&["rev-parse", "FETCH_HEAD^{commit}"])?;
    if !place(&commit).exists() {
        git(&["remote", "add", "--", "origin", url])?;
        git(&["checkout", "--quiet", &commit])?;
        fs::remove_dir_all(scratch.path().join(".git"))?;
        starter::publish(scratch.path(), &place(&commit))?;
    }
    Ok((place(&commit), commit))
}

/// A token in a URL must not reach the store or the screen.
pub(crate) fn without_password(url: &str) -> String {
    match url.split_once("://") {
        Some((scheme @ ("http" | "https"), rest)) => {
            let host_starts = rest
                .split('/')
                .next()
                .and_then(|authority| authority.rfind('@'))
                .map_or(0, |at| at + 1);
            format!("{scheme}://{}", &rest[host_starts..])
        }
        _ => url.to_owned(),
    }
}
