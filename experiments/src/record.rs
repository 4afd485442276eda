//! What the store keeps of an experiment. Everything else is worked out from it.

use anyhow::{Context, Result};
use factory_proposals::Rule;
use factory_records::Instant;
use factory_stats::sequential::{Block, Cell, Course, Seen, Terms};
use factory_store::Store;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantNames};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Deserialize,
    Display,
    EnumString,
    Eq,
    PartialEq,
    Serialize,
    VariantNames,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Forks {
    /// On the tasks whose earlier trials rebuild faithfully.
    #[default]
    Auto,
    Always,
    Never,
    /// At a random point even where the change never acts, to try the rebuilding itself.
    Forced,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Arm {
    pub harness: String,
    pub hash: String,
    /// None for the control.
    pub proposal: Option<String>,
    /// The behaviour that it is meant to prevent, and the pattern for that if it has one.
    pub cause: Option<String>,
    pub rule: Option<Rule>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Site {
    pub task: String,
    pub task_hash: String,
    pub is_forked: bool,
    #[serde(flatten)]
    pub cell: Cell,
}

/// What is fixed before the first trial. The run's spec says where its tasks and models are.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Experiment {
    pub run: String,
    pub created_at: Instant,
    pub terms: Terms,
    pub forks: Forks,
    /// Its control is the harness with an approved change taken out again.
    pub is_recheck: bool,
    pub simulated: bool,
    /// The harness also runs on families that this does not test.
    pub(crate) is_partial: bool,
    /// The control first.
    pub(crate) arms: Vec<Arm>,
    pub(crate) families: Vec<String>,
    pub(crate) models: Vec<String>,
    pub(crate) sites: Vec<Site>,
}

#[derive(Deserialize, Serialize)]
pub(crate) struct Stage {
    pub number: usize,
    pub blocks: Vec<Block>,
    /// For each arm of each block: its trial's id, and what that came to. None until the stage has been looked at.
    pub results: Option<Vec<(Vec<String>, Vec<Seen>)>>,
}

impl Experiment {
    /// Oldest first.
    pub async fn all(store: &Store) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = store.documents("experiments").await?;
        all.sort_by_key(|experiment| experiment.created_at);
        Ok(all)
    }

    pub async fn find(store: &Store, run: &str) -> Result<Self> {
        let found = Self::all(store).await?.into_iter().find(|experiment| experiment.run == run);
        found.with_context(|| {
            format!("there is no experiment `{run}`\nhint: `factory runs list` names them")
        })
    }

    pub fn holds_out_a_task(&self) -> bool {
        self.sites.iter().any(|site| site.cell.is_held_out)
    }

    pub fn proposals(&self) -> impl Iterator<Item = &str> {
        self.arms.iter().filter_map(|arm| arm.proposal.as_deref())
    }

    pub(crate) async fn keep(&self, store: &Store) -> Result<()> {
        store.put_document(&format!("experiments/{}.json", self.run), self).await
    }

    pub(crate) async fn stages(&self, store: &Store) -> Result<Vec<Stage>> {
        let mut stages: Vec<Stage> = store.documents(&format!("stages/{}", self.run)).await?;
        stages.sort_by_key(|stage| stage.number);
        Ok(stages)
    }

    pub(crate) async fn keep_stage(&self, store: &Store, stage: &Stage) -> Result<()> {
        store.put_document(&format!("stages/{}/{}.json", self.run, stage.number), stage).await
    }

    pub(crate) fn course(&self, stages: &[Stage]) -> Course {
        let mut course = Course::new(
            self.terms.clone(),
            self.sites.iter().map(|site| site.cell.clone()).collect(),
        );
        stages.iter().for_each(|stage| stage.tell(&mut course));
        course
    }
}

impl Stage {
    pub fn tell(&self, course: &mut Course) {
        if let Some(results) = &self.results {
            course.record(
                self.blocks.iter().zip(results).map(|(block, (_, seen))| (block, seen.as_slice())),
            );
        }
    }
}

/// A confirmation's use of held-out tasks.
#[derive(Deserialize, Serialize)]
pub(crate) struct Use {
    pub tasks: Vec<String>,
}
