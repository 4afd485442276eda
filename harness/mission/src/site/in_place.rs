//! A task's sandbox. The task may be about the whole machine, which no worktree copies, so work is done in place.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use factory_sandbox::{Command, Exit, Workplace};
use futures::FutureExt;

use super::{Site, State, Within};

const SUM: &str = "command -v cksum >/dev/null && find . -xdev -name .git -prune -o -type f -exec cksum {} + 2>/dev/null | sort | cksum";
const SUM_TIME: Duration = Duration::from_secs(3);

pub struct InPlace<'a>(pub &'a dyn Workplace);

#[async_trait]
impl Site for InPlace<'_> {
    fn place(&self, _: &str) -> Within<'_> {
        Within { outer: self.0, folder: self.0.workdir().to_owned(), prelude: String::new() }
    }

    async fn state(&self) -> Result<State> {
        let summed =
            self.0.execute(Command::Own(SUM), tokio::time::sleep(SUM_TIME).boxed(), 100).await?;
        Ok(State {
            tree: (summed.exit == Exit::Code(0)).then(|| summed.output.text()),
            ..State::default()
        })
    }
}
