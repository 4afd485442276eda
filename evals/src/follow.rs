//! An attempt that follows another's recording, and so pays only from where it differs.

use std::sync::Arc;

use anyhow::{Context, Result};
use factory_agent::{Brief, Inheritance, Profile, can_fork, inheritance};
use factory_records::{Entry, Trajectory, Trial};

use crate::{Attempt, Player, player::Acts, tape::Tape};

pub(crate) struct Lead {
    pub recording: Trajectory,
    /// None if the follower never differs.
    pub inheritance: Option<Inheritance>,
}

impl Player {
    fn profile(&self) -> Option<&Profile> {
        if let Acts::Loop { profile, .. } = &self.acts { Some(profile) } else { None }
    }
}

impl Attempt {
    /// Whether it could follow, or lead, this player on the same model.
    pub fn can_fork(&self, other: &Player) -> Result<bool> {
        let is_plain = self.task.steps.len() == 1 && self.task.offers.mcp_servers.is_empty();
        match (self.player.profile(), other.profile(), self.player.model()) {
            (Some(ours), Some(theirs), Some(model)) if is_plain => {
                can_fork([ours, theirs], &Brief::for_model(model))
            }
            _ => Ok(false),
        }
    }

    /// `forced` is a share of the recording after which it forks, whether or not it differs.
    pub fn following(
        self,
        leader: &Player,
        recording: Trajectory,
        forced: Option<f64>,
    ) -> Result<Self> {
        let profiles = leader
            .profile()
            .zip(self.player.profile())
            .context("only the built-in loop can be followed")?;
        let inheritance = inheritance(profiles.into(), &recording.events, forced)?;
        Ok(Self { lead: Some(Arc::new(Lead { recording, inheritance })), ..self })
    }

    /// It rebuilds all that its leader did, and asks no model.
    pub fn only_rebuilds(&self) -> bool {
        self.inheritance().is_some_and(|inheritance| inheritance.is_whole)
    }

    pub(crate) fn inheritance(&self) -> Option<&Inheritance> {
        self.lead.as_ref()?.inheritance.as_ref()
    }
}

impl Lead {
    /// Records the leader's trial as the follower's too.
    pub fn copy(&self, trial: &mut Trial, tape: &mut Tape) {
        let Trajectory { trial: led, steps, tool_calls, tests, events } = self.recording.clone();
        let rows =
            steps.into_iter().map(Entry::Step).chain(tool_calls.into_iter().map(Entry::ToolCall));
        rows.chain(tests.into_iter().map(Entry::Test))
            .chain(events.into_iter().map(Entry::Event))
            .for_each(|entry| tape.write(entry));
        let Trial { trial_id, harness, harness_hash, try_number, leader, .. } = trial.clone();
        *trial = Trial { trial_id, harness, harness_hash, try_number, leader, tied: true, ..led };
    }
}
