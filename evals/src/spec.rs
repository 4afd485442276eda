//! What a run was asked to do, as it is stored with the run.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use factory_agent::{Harness, Limits};
use factory_datasets::{Filter, Permissions, Suite};
use factory_records::Run;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Spec {
    /// Where the command ran. Paths below are as they were typed there.
    pub folder: PathBuf,
    pub tasks: Vec<String>,
    pub include: Vec<String>,
    pub exclude: Vec<String>,
    pub harnesses: Vec<String>,
    pub models: Vec<String>,
    pub efforts: Vec<String>,
    pub attempts: u32,
    pub seed: u64,
    pub limits: Limits,
    pub budget_usd: Option<f64>,
    pub permissions: Permissions,
}

impl Spec {
    pub fn of(run: &Run) -> Result<Self> {
        serde_json::from_str(&run.spec)
            .with_context(|| format!("the run `{}` has a damaged spec", run.run))
    }

    /// Also pins each git source to the commit that it names now.
    pub fn suite(&mut self) -> Result<Suite> {
        let located = |source: &String| {
            let (path, dataset) = source.split_at(source.rfind('#').unwrap_or(source.len()));
            self.locate(&[path.into()]).map_or(source.clone(), |path| path + dataset)
        };
        let sources: Vec<String> = self.tasks.iter().map(located).collect();
        let suite =
            Suite::load(&sources, &Filter::new(&self.include, &self.exclude)?, &self.permissions)?;
        self.tasks.clone_from(&suite.pinned);
        Ok(suite)
    }

    pub fn harness(&self, source: &str) -> Result<Harness> {
        let places = [source.into(), Harness::lab_folder(source)]
            .map(|folder: PathBuf| folder.join(factory_agent::SETTINGS_FILE));
        match self.locate(&places) {
            Some(settings) => {
                Harness::read(Path::new(&settings).parent().unwrap_or(Path::new(".")))
            }
            None => Harness::find(source),
        }
    }

    /// Here first, so that a lab which was moved or cloned uses its own files.
    fn locate(&self, places: &[PathBuf]) -> Option<String> {
        let there = places.iter().map(|place| self.folder.join(place));
        places
            .iter()
            .cloned()
            .chain(there)
            .find(|place| place.exists())
            .map(|place| place.display().to_string())
    }
}
