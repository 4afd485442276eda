//! What every command stands on: the store, `factory.toml`, and stdout.

use std::{
    collections::BTreeMap,
    io::{BufWriter, Write, stderr, stdout},
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use factory_datasets::Task;
use factory_input::{Settings, read_text};
use factory_models::{Lineup, Model, ModelSettings, ProviderSettings, Registry};
use factory_proposals::{Detectors, Rule};
use factory_reports::{Document, Format};
use factory_store::Store;
use futures::future::OptionFuture;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::simulated;

pub const SETTINGS_FILE: &str = "factory.toml";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(title = "factory.toml")]
pub struct LabSettings {
    providers: BTreeMap<String, ProviderSettings>,
    models: BTreeMap<String, ModelSettings>,
    detectors: BTreeMap<String, Rule>,
    pub nightly: NightlySettings,
    pub kubernetes: factory_sandbox::kubernetes::Settings,
}

/// What `factory nightly` does, where its options do not say.
#[derive(Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NightlySettings {
    pub tasks: Vec<String>,
    pub harnesses: Vec<String>,
    pub models: Vec<String>,
    pub efforts: Vec<String>,
    pub attempts: Option<NonZeroU32>,
    /// Dollars, for the whole night. Without it nothing is tested.
    pub budget: Option<f64>,
    /// A model to read failures and draft proposals.
    pub analyst: Option<String>,
    /// The most that are tested in a night, for each harness.
    pub proposals: usize,
    /// The smallest gain worth having, in points or percent.
    pub effect: Option<f64>,
    /// Between tests of an approved change.
    pub recheck_days: u32,
}

impl Default for NightlySettings {
    fn default() -> Self {
        let (tasks, harnesses, models, efforts, attempts, budget, analyst, effect) =
            Default::default();
        Self {
            tasks,
            harnesses,
            models,
            efforts,
            attempts,
            budget,
            analyst,
            effect,
            proposals: 3,
            recheck_days: 7,
        }
    }
}

impl LabSettings {
    pub fn read() -> Result<Self> {
        if !Path::new(SETTINGS_FILE).exists() {
            return Ok(Self::default());
        }
        Settings::parse(SETTINGS_FILE, &read_text(SETTINGS_FILE.as_ref())?)?.strict()
    }
}

#[derive(Clone)]
pub struct Lab {
    pub store: PathBuf,
    /// None within a command that prints a result of its own: these are then progress.
    format: Option<Format>,
    /// No model will be called.
    is_dry: bool,
    /// The store, once it has been opened.
    opened: Arc<OnceLock<Store>>,
}

impl Lab {
    pub fn new(store: PathBuf, format: Format) -> Self {
        Self { store, format: Some(format), is_dry: false, opened: Arc::default() }
    }

    pub fn quietly(&self) -> Self {
        Self { format: None, ..self.clone() }
    }

    pub fn dry_if(&self, is_dry: bool) -> Self {
        Self { is_dry, ..self.clone() }
    }

    pub fn format(&self) -> Format {
        self.format.unwrap_or_default()
    }

    pub async fn open_store(&self) -> Result<Store> {
        Store::open(&self.store).await.inspect(|store| drop(self.opened.set(store.clone())))
    }

    /// A new one usually lies in the person's repository, so git is told to ignore it.
    pub async fn create_store(&self) -> Result<Store> {
        let is_new = !Store::may_exist(&self.store);
        let store = Store::create(&self.store).await?;
        if is_new {
            std::fs::write(self.store.join(".gitignore"), "*\n")?;
        }
        let _ = self.opened.set(store.clone());
        Ok(store)
    }

    /// Fails if anything that was written has not reached the store's bucket.
    pub async fn flush(&self) -> Result<()> {
        OptionFuture::from(self.opened.get().map(Store::flush)).await.unwrap_or(Ok(()))
    }

    pub fn detectors(&self) -> Result<Detectors> {
        Detectors::new(LabSettings::read()?.detectors)
    }

    /// With `simulating`, the simulated models are served too, and know those tasks.
    pub async fn registry(&self, simulating: Option<&[Arc<Task>]>) -> Result<Registry> {
        let (settings, mut registry) = (LabSettings::read()?, Registry::default());
        registry.is_dry = self.is_dry;
        let base_url =
            OptionFuture::from(simulating.map(|tasks| simulated::serve(tasks, 0, 0.0))).await;
        simulated::offer(&mut registry, base_url.transpose()?)?;
        registry.configure(settings.providers, settings.models)?;
        Ok(registry)
    }

    /// Each model at each effort, once.
    pub async fn models(
        &self,
        ids: &[String],
        efforts: &[String],
        tasks: &[Arc<Task>],
    ) -> Result<Lineup> {
        let mut registry = self.registry(simulated::any_of(ids)?.then_some(tasks)).await?;
        let efforts = if efforts.is_empty() {
            vec![None]
        } else {
            efforts.iter().map(|effort| Some(effort.as_str())).collect()
        };
        let mut models: Vec<Arc<Model>> = Vec::new();
        for id in ids {
            for &effort in &efforts {
                let model = registry.model(id, effort)?;
                if !models.iter().any(|known| {
                    known.id() == model.id() && known.dialect.effort == model.dialect.effort
                }) {
                    models.push(Arc::new(model));
                }
            }
        }
        Ok(Lineup { models, registry })
    }

    pub fn print(&self, document: &Document) -> Result<()> {
        let Some(format) = self.format else { return document.write(Format::Table, &mut stderr()) };
        let mut out = BufWriter::new(stdout().lock());
        document.write(format, &mut out)?;
        Ok(out.flush()?)
    }
}
