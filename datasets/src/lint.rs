//! What lets a task run, and still makes its results doubtful.

use crate::{Grading, Image, Network, Task};

const DOWNLOADS: [&str; 5] =
    ["apt-get install", "pip install", "npm install", "uvx ", "curl -LsSf"];

pub fn lint(task: &Task) -> Vec<String> {
    let mut found = Vec::new();
    for step in &task.steps {
        let texts: Vec<String> =
            step.tests.iter().filter_map(|(path, _)| step.tests.text(path)).collect();
        let mention = |phrases: &[&str]| {
            texts.iter().any(|text| phrases.iter().any(|phrase| text.contains(phrase)))
        };
        let context = if let Image::Built(build) = &task.environment.main().image {
            Some(&build.context)
        } else {
            None
        };
        let leaks = step.grading == Grading::RewardFile
            && step.solution.text("solve.sh").is_some_and(|solution| {
                let files = context.into_iter().chain([&task.environment.files, &step.files]);
                files.into_iter().any(|files| {
                    files.iter().any(|(path, entry)| {
                        entry.size() == solution.len() as u64
                            && files.text(path).as_ref() == Some(&solution)
                    })
                })
            });
        let rules = [
            (
                step.agent.timeout.is_none(),
                "the agent has no `timeout_sec`, so a trial can run for ever",
            ),
            (
                step.grading == Grading::RewardFile && !texts.is_empty() && !mention(&["reward"]),
                "the tests never mention a reward",
            ),
            (
                step.verifier.network == Network::None && mention(&DOWNLOADS),
                "the tests download packages, and have no network",
            ),
            (leaks, "the environment holds a copy of the solution"),
        ];
        found.extend(
            rules.into_iter().filter(|(broken, _)| *broken).map(|(_, message)| message.to_owned()),
        );
    }
    let images =
        task.environments().flat_map(|environment| &environment.services).flat_map(|service| {
            match &service.image {
                Image::Named(name) => vec![name.clone()],
                Image::Built(build) => build.bases().into_iter().take(1).collect(),
            }
        });
    let is_floating = |name: &String| {
        name.ends_with(":latest") || !(name.contains([':', '@', '$']) || name == "scratch")
    };
    found.extend(
        images
            .filter(is_floating)
            .map(|name| format!("the image `{name}` is not pinned to a version")),
    );
    found.sort();
    found.dedup();
    found
}
