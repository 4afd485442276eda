//! Known causes and the changes to try for them, from `playbook.toml`.

use anyhow::Result;
use factory_agent::{External, Harness, Kind, Profile};
use factory_stats::sequential::Metric;
use serde::Deserialize;

use crate::{Change, Cluster, Idea, leaves::leaves};

/// Of the failures with a cause, the share that its remedy is expected to rescue. Association overstates the rest.
const RESCUED: f64 = 0.5;

#[derive(Deserialize)]
struct Playbook {
    remedy: Vec<Remedy>,
}

#[derive(Deserialize)]
struct Remedy {
    causes: Vec<String>,
    #[serde(flatten)]
    idea: Idea,
    #[serde(default)]
    when: toml::Table,
    set: Option<toml::Table>,
    advice: Option<String>,
}

/// For a harness that cannot be patched: what to do by hand.
pub(crate) fn in_words(cause: &str) -> Result<Option<String>> {
    let found =
        playbook()?.remedy.into_iter().find(|remedy| remedy.causes.iter().any(|one| one == cause));
    Ok(found.map(|remedy| remedy.idea.title))
}

fn playbook() -> Result<Playbook> {
    Ok(toml::from_str(include_str!("../playbook.toml"))?)
}

/// Those for the cluster's cause that the harness does not have yet, the likeliest first.
pub(crate) fn remedies(cluster: &Cluster, harness: &Harness) -> Result<Vec<(Idea, Change)>> {
    let (settings, prompt) = match harness.kind()? {
        Kind::External => (None, External::new(harness, "", "")?.settings.prompt_file),
        _ => (
            Some(leaves(&toml::Table::try_from(Profile::new(harness, "", "")?.settings)?)),
            "system.j2".to_owned(),
        ),
    };
    // Where no task tells, those failures are taken to pass as often as the other trials do.
    let (all, with) = (cluster.of_failures + cluster.of_passes, cluster.failures + cluster.passes);
    let guess = cluster.failures as f64 / all as f64 * (cluster.of_passes - cluster.passes) as f64
        / (all - with).max(1) as f64;
    let points = cluster.points.map_or(guess, |points| points.estimate);
    let expected = (points > 0.0).then(|| (points * RESCUED * 1000.0).round() / 10.0);
    let mut found = Vec::new();
    for Remedy { idea, when, set, advice, .. } in
        playbook()?.remedy.into_iter().filter(|remedy| remedy.causes.contains(&cluster.cause))
    {
        let applies = settings
            .as_ref()
            .is_some_and(|settings| leaves(&when).iter().all(|needed| settings.contains(needed)));
        let change = match (set, advice) {
            (Some(set), _) if applies => Change::of_settings(harness, &set)?,
            (_, Some(advice))
                if harness.files.get(&prompt).is_none_or(|text| !text.contains(&advice)) =>
            {
                Change::of_edits(harness, [[&*prompt, "", &advice]])?
            }
            _ => continue,
        };
        found.push((Idea { metric: Some(Metric::PassRate), expected, ..idea }, change));
    }
    Ok(found)
}
