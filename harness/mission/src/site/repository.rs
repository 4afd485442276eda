//! A person's repository: a branch for the mission, and a worktree for each conversation.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use factory_sandbox::{Command, Exit, Workplace, quote};
use futures::FutureExt;
use tokio::sync::Mutex;

use super::{Conflict, Site, State, Within};
use crate::Folder;

const FUNCTIONS: &str = include_str!("repository.sh");
const GIT_TIME: Duration = Duration::from_secs(1800);
/// A diff that is longer loses its middle.
const MOST_BYTES: usize = 64 << 10;
const REFUSED: Exit = Exit::Code(2);
const CONFLICTED: Exit = Exit::Code(3);
const EVIDENCE: &str = "mission-evidence";

pub struct Repository<'a> {
    /// Its working directory is the repository's root, at the same path as on this machine.
    place: &'a dyn Workplace,
    name: String,
    /// Git fails if it meets a worktree that is half made.
    worktrees: Mutex<()>,
    /// Worktrees start here instead, while there is no branch.
    start: String,
}

impl<'a> Repository<'a> {
    pub fn new(place: &'a dyn Workplace, folder: &Folder) -> Self {
        Self {
            place,
            name: folder.name().to_owned(),
            worktrees: Mutex::default(),
            start: String::new(),
        }
    }

    pub async fn for_planning(place: &'a dyn Workplace, folder: &Folder) -> Result<Self> {
        let site = Self::new(place, folder);
        let start = site.origin().await?;
        site.call(&["sweep"]).await?;
        Ok(Self { start, ..site })
    }

    /// Within the repository.
    pub fn work_folder() -> String {
        format!("{}/work", Folder::HOME)
    }

    pub async fn is_dirty(&self) -> Result<bool> {
        Ok(self.call(&["is_dirty"]).await?.split_whitespace().next().is_some())
    }

    fn path(&self, worktree: &str) -> String {
        format!("{}/{}/{worktree}", self.place.workdir(), Self::work_folder())
    }

    fn guards(&self) -> String {
        self.path(&format!("mission.{}.bin", self.name))
    }

    async fn attempt(&self, words: &[&str]) -> Result<(Exit, String)> {
        let words: Vec<String> = words.iter().map(|word| quote(word)).collect();
        let (name, work) = (quote(&self.name), quote(self.path("").trim_end_matches('/')));
        let script = format!("set -e; name={name} work={work}\n{FUNCTIONS}\n{}", words.join(" "));
        let limit = tokio::time::sleep(GIT_TIME).boxed();
        let finished = self.place.execute(Command::Own(&script), limit, MOST_BYTES).await?;
        let said = finished.output.text().trim_end().to_owned();
        match finished.exit {
            Exit::Code(0) | CONFLICTED => Ok((finished.exit, said)),
            REFUSED => Err(anyhow!(said)),
            _ => {
                Err(anyhow!("git failed: {said:.1000}\nhint: mend that, and run the mission again"))
            }
        }
    }

    async fn call(&self, words: &[&str]) -> Result<String> {
        Ok(self.attempt(words).await?.1)
    }
}

/// Git's warnings come in the same stream.
fn is_hash(line: &&str) -> bool {
    line.len() >= 40 && line.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[async_trait]
impl Site for Repository<'_> {
    fn is_isolated(&self) -> bool {
        true
    }

    fn place(&self, worktree: &str) -> Within<'_> {
        let (folder, guards) = (self.path(worktree), quote(&self.guards()));
        let prelude = format!(
            "cd {} || exit; export FACTORY_GIT=\"${{FACTORY_GIT:-$(command -v git)}}\"; PATH={guards}:$PATH; ",
            quote(&folder)
        );
        Within { outer: self.place, folder, prelude }
    }

    async fn origin(&self) -> Result<String> {
        let said = self.call(&["origin"]).await?;
        self.call(&["must_be_new"]).await?;
        Ok(said.lines().find(is_hash).unwrap_or_default().to_owned())
    }

    async fn take_up(&self, base: &str, has_merged: bool, keep: &[&str]) -> Result<()> {
        self.call(&[&["take_up", base, &has_merged.to_string()], keep].concat()).await?;
        self.call(&["guard", &self.guards(), include_str!("git.sh")]).await.map(drop)
    }

    /// A new name each time, as a killed process's commands may still be writing to the old one.
    async fn open(&self) -> Result<String> {
        let worktree = format!("mission.{}.{:08x}", self.name, rand::random::<u32>());
        let alone = self.worktrees.lock().await;
        self.call(&["add", &worktree, &self.start]).await?;
        drop(alone);
        self.call(&["fill", &worktree]).await?;
        Ok(worktree)
    }

    async fn close(&self, worktree: &str) -> Result<()> {
        self.call(&["empty", worktree]).await?;
        let _alone = self.worktrees.lock().await;
        self.call(&["forget", worktree]).await.map(drop)
    }

    fn has(&self, worktree: &str) -> bool {
        Path::new(&self.path(worktree)).join(".git").is_file()
    }

    async fn merge(
        &self,
        worktree: &str,
        message: &str,
        resolved: Option<&Conflict>,
    ) -> Result<Option<Conflict>> {
        let mut words =
            vec!["merge", worktree, message, resolved.map_or("", |conflict| &conflict.with)];
        words.extend(resolved.iter().flat_map(|conflict| &conflict.files).map(String::as_str));
        let _alone = self.worktrees.lock().await;
        let (exit, said) = self.attempt(&words).await?;
        let mut lines = said.lines().skip_while(|line| !is_hash(line)).map(str::to_owned);
        Ok(lines
            .next()
            .filter(|_| exit == CONFLICTED)
            .map(|with| Conflict { with, files: lines.collect() }))
    }

    async fn state(&self) -> Result<State> {
        let said = self.call(&["state"]).await?;
        let mut hashes = said.lines().filter(is_hash).map(str::to_owned);
        Ok(State { commit: hashes.next().unwrap_or_default(), tree: hashes.next() })
    }

    async fn changes(&self, since: &str) -> Result<String> {
        self.call(&["changes", since]).await
    }

    fn take_evidence(&self, worktree: &str, to: &Path) {
        // Most testers leave none.
        let _ = fs::rename(Path::new(&self.path(worktree)).join(EVIDENCE), to);
    }
}
