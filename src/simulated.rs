//! Offers the simulated models as an ordinary provider, `sim`.

use std::sync::Arc;

use anyhow::{Result, ensure};
use factory_datasets::Task;
use factory_models::{ModelSettings, Price, Protocol, ProviderSettings, Rate, Registry};
use factory_sim::{KnownTask, SimModel, roster};

const PROVIDER: &str = "sim";

/// Whether any of these is simulated. Each that claims to be must exist.
pub fn any_of(ids: &[String]) -> Result<bool> {
    let known: Vec<String> = roster().iter().map(id).collect();
    let asked: Vec<String> = ids
        .iter()
        .map(|id| id.trim().to_lowercase())
        .filter(|id| id.starts_with(&format!("{PROVIDER}/")))
        .collect();
    for id in &asked {
        let remedy = factory_input::suggest(id, known.iter().map(String::as_str));
        ensure!(known.contains(id), "there is no simulated model `{id}`\nhint: {remedy}");
    }
    Ok(!asked.is_empty())
}

pub async fn serve(tasks: &[Arc<Task>], port: u16, fault_rate: f64) -> Result<String> {
    factory_sim::serve(tasks.iter().flat_map(|task| known_steps(task)).collect(), port, fault_rate)
        .await
}

pub fn offer(registry: &mut Registry, base_url: Option<String>) -> Result<()> {
    let provider = ProviderSettings { base_url, simulated: Some(true), ..Default::default() };
    let settings = |model: SimModel| {
        let rate = |times: f64| Rate(model.input_price * times);
        let price = Price {
            input: rate(1.0),
            output: rate(5.0),
            cache_read: Some(rate(0.1)),
            cache_write: Some(rate(1.25)),
            ..Price::default()
        };
        let settings = ModelSettings {
            family: Some(model.family.clone()),
            protocol: Some(serde_json::from_value(model.protocol.into())?),
            price: Some(price),
            ..ModelSettings::default()
        };
        Ok((id(&model), settings))
    };
    registry.configure(
        [(PROVIDER.to_owned(), provider)].into(),
        roster().into_iter().map(settings).collect::<Result<_>>()?,
    )
}

/// One model of the given size from each family.
pub fn one_of_each_family(size: &str) -> Vec<String> {
    roster().iter().filter(|model| model.name.ends_with(size)).map(id).collect()
}

/// A middling model for each protocol.
pub fn one_for_each(protocols: &[Protocol]) -> Vec<String> {
    let speaking = |protocol: &Protocol| {
        roster()
            .iter()
            .find(|model| {
                model.name.ends_with("base") && serde_json::json!(protocol) == model.protocol
            })
            .map(id)
    };
    protocols.iter().filter_map(speaking).collect()
}

fn id(model: &SimModel) -> String {
    format!("{PROVIDER}/{}", model.name)
}

fn known_steps(task: &Task) -> impl Iterator<Item = KnownTask> {
    task.steps.iter().filter_map(|step| {
        Some(KnownTask {
            instruction: step.instruction.clone(),
            solution: step.solution.text("solve.sh")?,
            difficulty: task.difficulty.clone(),
        })
    })
}
