//! A harness with its model, and the tasks that it cannot take.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use factory_agent::{External, Harness, Kind, Profile, SETTINGS_FILE};
use factory_datasets::{Build, Task};
use factory_mission::Crew;
use factory_models::{Lineup, Model};

/// A harness with its model, if it uses one: a row of the report.
pub struct Player {
    pub harness: Arc<Harness>,
    pub(crate) acts: Acts,
}

pub(crate) enum Acts {
    Oracle,
    Nop,
    Loop {
        profile: Box<Profile>,
        model: Arc<Model>,
    },
    /// The trial's own model comes first, here and below.
    Mission {
        crew: Crew,
        models: Vec<Arc<Model>>,
    },
    External {
        agent: Box<External>,
        recipe: Build,
        models: Vec<Arc<Model>>,
    },
}

impl Player {
    /// One for each model, or just one for a harness that calls none.
    pub fn all(harness: Harness, lineup: &mut Lineup) -> Result<Vec<Arc<Self>>> {
        let (kind, harness) = (harness.kind()?, Arc::new(harness));
        let player = |acts| Arc::new(Self { harness: harness.clone(), acts });
        match kind {
            Kind::Oracle => return Ok(vec![player(Acts::Oracle)]),
            Kind::Nop => return Ok(vec![player(Acts::Nop)]),
            Kind::Loop | Kind::Mission | Kind::External => ensure!(
                !lineup.models.is_empty(),
                "the harness `{}` needs a model\nhint: add -m PROVIDER/MODEL",
                harness.name
            ),
        }
        let with_model = |model: &Arc<Model>| {
            if kind == Kind::Loop {
                let profile = Box::new(Profile::new(&harness, &model.family, &model.name)?);
                return Ok(player(Acts::Loop { profile, model: model.clone() }));
            }
            if kind == Kind::Mission {
                let crew = Crew::new(&harness, (&model.family, &model.name), |_, named| {
                    let named = named.map(|id| {
                        lineup
                            .registry
                            .model(id, Some("default"))
                            .with_context(|| harness.shown(SETTINGS_FILE))
                    });
                    Ok(named.transpose()?.map_or(model.clone(), Arc::new))
                })?;
                let models = [model].into_iter().chain(crew.models()).cloned().collect();
                return Ok(player(Acts::Mission { crew, models }));
            }
            let (agent, mut models) = (
                Box::new(External::new(&harness, &model.family, &model.name)?),
                vec![model.clone()],
            );
            for id in &agent.settings.other_models {
                models.push(Arc::new(
                    lineup
                        .registry
                        .model(id, Some("default"))
                        .with_context(|| harness.shown(SETTINGS_FILE))?,
                ));
            }
            models.iter().try_for_each(|model| agent.check(&harness, model))?;
            Ok(player(Acts::External { recipe: agent.recipe(&harness)?, agent, models }))
        };
        lineup.models.iter().map(with_model).collect()
    }

    pub(crate) fn obstacle(&self, task: &Task) -> Option<String> {
        let refusal = |cause: &str| {
            format!("{}: {cause}\nhint: leave this task out with -x", task.folder.display())
        };
        match self.acts {
            Acts::Oracle if !task.has_solution() => {
                Some(refusal("it has no solution for the oracle to run"))
            }
            Acts::Oracle => task.solution_env.clone().err(),
            Acts::Nop => None,
            Acts::Loop { .. } | Acts::Mission { .. } | Acts::External { .. } => {
                let (offers, is_external) = (&task.offers, self.recipe().is_some());
                let unusable = [
                    (offers.has_history, "trajectory.json"),
                    (is_external && !offers.mcp_servers.is_empty(), "mcp_servers"),
                    (is_external && offers.skills_dir.is_some(), "skills_dir"),
                ];
                let (_, offer) = unusable.into_iter().find(|(applies, _)| *applies)?;
                Some(refusal(&format!(
                    "the harness `{}` cannot use its {offer}",
                    self.harness.name
                )))
            }
        }
    }

    pub fn model(&self) -> Option<&Model> {
        self.models().first().map(AsRef::as_ref)
    }

    pub(crate) fn models(&self) -> &[Arc<Model>] {
        match &self.acts {
            Acts::Loop { model, .. } => std::slice::from_ref(model),
            Acts::Mission { models, .. } | Acts::External { models, .. } => models,
            Acts::Oracle | Acts::Nop => &[],
        }
    }

    /// For the image that holds an external agent.
    pub(crate) fn recipe(&self) -> Option<&Build> {
        if let Acts::External { recipe, .. } = &self.acts { Some(recipe) } else { None }
    }
}
