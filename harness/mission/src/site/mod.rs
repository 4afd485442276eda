//! Where a mission's work is done.

mod in_place;
mod repository;

use anyhow::Result;
use async_trait::async_trait;
use factory_sandbox::{Command, Finished, Process, SandboxError, Workplace};
use futures::future::BoxFuture;
pub use in_place::InPlace;
pub use repository::Repository;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Conflict {
    /// The commit that is being merged in.
    pub with: String,
    pub files: Vec<String>,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub tree: Option<String>,
}

/// A worktree is known by its name. The defaults are for a site that has none.
#[async_trait]
pub trait Site: Sync {
    fn is_isolated(&self) -> bool {
        false
    }

    fn place(&self, worktree: &str) -> Within<'_>;

    /// The commit that a new mission would start from.
    async fn origin(&self) -> Result<String> {
        Ok(String::new())
    }

    /// Clears away what an earlier process left, but for the worktrees to `keep`.
    async fn take_up(&self, _base: &str, _has_merged: bool, _keep: &[&str]) -> Result<()> {
        Ok(())
    }

    /// With all that has been merged.
    async fn open(&self) -> Result<String> {
        Ok(String::new())
    }

    async fn close(&self, _worktree: &str) -> Result<()> {
        Ok(())
    }

    fn has(&self, _worktree: &str) -> bool {
        true
    }

    /// Makes a worktree's changes one commit on the mission's branch. To do it twice changes no more.
    async fn merge(
        &self,
        _worktree: &str,
        _message: &str,
        _resolved: Option<&Conflict>,
    ) -> Result<Option<Conflict>> {
        Ok(None)
    }

    async fn state(&self) -> Result<State>;

    async fn changes(&self, _since: &str) -> Result<String> {
        Ok(String::new())
    }

    /// Moves out the files that a tester has left as evidence.
    fn take_evidence(&self, _worktree: &str, _to: &std::path::Path) {}
}

/// A workplace, as seen from one of its folders.
pub struct Within<'a> {
    outer: &'a dyn Workplace,
    folder: String,
    /// It has no line break, so that a shell's errors number the lines rightly.
    prelude: String,
}

impl Within<'_> {
    fn there(&self, script: &str) -> String {
        format!("{}{script}", self.prelude)
    }
}

#[async_trait]
impl Workplace for Within<'_> {
    fn workdir(&self) -> &str {
        &self.folder
    }

    async fn execute(
        &self,
        command: Command<'_>,
        limit: BoxFuture<'_, ()>,
        keep: usize,
    ) -> Result<Finished, SandboxError> {
        match command {
            Command::Theirs(text) => {
                self.outer.execute(Command::Theirs(&self.there(text)), limit, keep).await
            }
            Command::Own(text) => {
                self.outer.execute(Command::Own(&self.there(text)), limit, keep).await
            }
        }
    }

    async fn start(&self, script: &str) -> Result<Process, SandboxError> {
        self.outer.start(&self.there(script)).await
    }

    async fn stop(&self, id: &str) -> Result<(), SandboxError> {
        self.outer.stop(id).await
    }
}
