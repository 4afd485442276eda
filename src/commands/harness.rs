//! `harness show`.

use std::env;

use anyhow::{Result, ensure};
use factory_agent::{Brief, Harness, Opening, Profile, survey};
use factory_sandbox::Local;

use crate::lab::Lab;

pub async fn show(lab: &Lab, harness: &str, model: Option<String>, full: bool) -> Result<()> {
    let harness = Harness::find(harness)?;
    ensure!(
        harness.kind()?.has_loop(),
        "the harness `{}` writes no request itself\nhint: name one whose kind is `loop`; `factory show TRIAL` gives an external agent's prompt",
        harness.name
    );
    let mut registry =
        lab.registry(crate::simulated::any_of(model.as_slice())?.then_some(&[])).await?;
    let mut brief = model
        .map(|id| registry.describe(&id))
        .transpose()?
        .as_ref()
        .map(Brief::for_model)
        .unwrap_or_default();
    let profile = Profile::new(&harness, &brief.family, &brief.model)?;
    brief.workdir = env::current_dir()?.display().to_string();
    brief.servers = profile.settings.mcp_servers.keys().cloned().collect();
    brief.found =
        survey(&Local::new(brief.workdir.clone(), |_, _| false), &profile.settings.context, None)
            .await?;
    lab.print(&factory_reports::opening(&Opening::new(&profile, &brief)?, full))
}
