//! The program that keeps a mission on course. No model decides what runs next.

mod gate;
mod replan;
mod work;

use std::{num::NonZeroUsize, sync::Mutex, time::Duration};

use anyhow::Result;

use crate::{Crew, Event, Halt, Host, Mission, Site, Status, crew::Office};

/// How far the plan's files may lag behind the log.
const SAVE_EVERY: Duration = Duration::from_secs(1);

struct Director<'a> {
    office: Office<'a>,
    site: &'a dyn Site,
    workers: usize,
    /// Features are merged one at a time.
    merging: tokio::sync::Mutex<()>,
}

/// To its end, or to a [`Halt`]. It may be dropped, or killed, at any moment.
pub async fn run(
    mission: Mission,
    (crew, host, site): (&Crew, &dyn Host, &dyn Site),
    workers: Option<NonZeroUsize>,
) -> Result<()> {
    let workers =
        if site.is_isolated() { workers.unwrap_or(crew.settings().workers).get() } else { 1 };
    let office = Office { mission: Mutex::new(mission), crew, host };
    let director = Director { office, site, workers, merging: Default::default() };
    let keep_saving = async {
        loop {
            director.office.with(Mission::save)?;
            tokio::time::sleep(SAVE_EVERY).await;
        }
    };
    let ended =
        tokio::select! { ended = director.direct() => ended, failed = keep_saving => failed };
    ended.and(director.office.with(Mission::save))
}

impl Director<'_> {
    async fn direct(&self) -> Result<()> {
        self.take_up().await?;
        while let Some(milestone) = self.next_milestone() {
            self.build(&milestone).await?;
            self.may_go_on()?;
            if self.needs_replan(&milestone) {
                self.replan(&milestone).await?;
            } else {
                self.hold_gate(&milestone).await?;
            }
        }
        Ok(())
    }

    async fn take_up(&self) -> Result<()> {
        let base = match self.office.with(|mission| mission.progress.base.clone()) {
            Some(base) => base,
            None => self.site.origin().await?,
        };
        self.office.record(Event::Opened { base: base.clone() })?;
        let (has_merged, keep) = self.office.with(|Mission { plan, progress, .. }| {
            // The person may have taken a feature out, or removed its worktree.
            progress.parcels.retain(|id, parcel| {
                plan.feature(id).is_some_and(|one| one.status == Status::Pending)
                    && self.site.has(&parcel.worktree)
            });
            let worktrees = progress.parcels.values().map(|parcel| parcel.worktree.clone());
            (!progress.merged.is_empty(), worktrees.collect::<Vec<_>>())
        });
        self.site
            .take_up(&base, has_merged, &keep.iter().map(String::as_str).collect::<Vec<_>>())
            .await
    }

    fn next_milestone(&self) -> Option<String> {
        self.office.with(|Mission { plan, progress, .. }| {
            let open = progress.milestones(plan).into_iter().find(|(_, has_passed)| !has_passed);
            open.map(|(name, _)| name.to_owned())
        })
    }

    /// An edit is not taken in, as a worker could have made it: to run the mission again approves it.
    fn may_go_on(&self) -> Result<(), Halt> {
        self.office.with(|mission| match () {
            () if mission.folder.is_to_pause() => Err(Halt::Paused),
            () if mission.is_edited() => Err(Halt::Edited),
            () => Ok(()),
        })
    }

    /// It is dropped if the plan has been edited meanwhile, as it would go over the edit.
    fn amend(&self, event: Event) -> Result<()> {
        anyhow::ensure!(!self.office.with(|mission| mission.is_edited()), Halt::Edited);
        self.office.record(event)
    }

    /// Runs `work` in a worktree that is then thrown away, with whatever was written there.
    async fn aside<T, F: Future<Output = Result<T>>>(
        &self,
        work: impl FnOnce(String) -> F,
    ) -> Result<T> {
        let worktree = self.site.open().await?;
        let done = work(worktree.clone()).await;
        let closed = self.site.close(&worktree).await;
        done.and_then(|done| closed.map(|()| done))
    }
}
