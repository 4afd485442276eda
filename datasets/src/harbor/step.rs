//! One of `[[steps]]`, over the task's own settings. A task without steps is one blank step.

use std::path::{Component, Path, PathBuf};

use globset::{Glob, GlobSet};

use super::{
    MAIN, SETTINGS,
    config::{ArtifactConfig, ArtifactTable, StepConfig, TaskConfig, VerifierMode},
    environment::{self, defines_image, network},
    healthcheck, variables,
};
use crate::{
    Artifact, Collect, Environment, Files, Grading, Phase, Step,
    loader::{Loader, without_canary},
    values::{Scalar, seconds_or},
};

pub(super) fn load(
    loader: &mut Loader,
    task: &TaskConfig,
    step: &StepConfig,
    environment: &Environment,
) -> Step {
    let name = Some(step.name.clone()).filter(|name| !name.is_empty());
    let root = name.as_ref().map_or(PathBuf::new(), |name| Path::new("steps").join(name));
    let instruction = loader.text(root.join("instruction.md"), "write what the agent is to do");
    let instruction = instruction.as_deref().map(without_canary);
    if instruction == Some("") {
        loader.malformed(
            root.join("instruction.md"),
            "it is empty",
            "write what the agent is to do",
        );
    }

    let (agents, verifiers) = ([&step.agent, &task.agent], [&step.verifier, &task.verifier]);
    let user =
        |written: [&Option<Scalar>; 2]| written.into_iter().flatten().next().map(Scalar::to_string);
    let agent = Phase {
        timeout: step.agent.timeout_sec.or(task.agent.timeout_sec).map(|limit| limit.0),
        user: user(agents.map(|agent| &agent.user)),
        env: Vec::new(),
        network: agents
            .iter()
            .find_map(|agent| network(loader, agent.network_mode, &agent.allowed_hosts))
            .unwrap_or(environment.network.clone()),
    };
    let (mut separate_verifier, tests) = verifier_and_tests(loader, task, step, &root, environment);
    let verifier_network = verifiers
        .iter()
        .find_map(|verifier| network(loader, verifier.network_mode, &verifier.allowed_hosts));
    if let (Some(separate), Some(network)) = (&mut separate_verifier, &verifier_network) {
        separate.network = network.clone();
    }
    let verifier = Phase {
        timeout: Some(seconds_or(step.verifier.timeout_sec.or(task.verifier.timeout_sec), 600)),
        user: user(verifiers.map(|verifier| &verifier.user)),
        env: [variables(loader, &task.verifier.env), variables(loader, &step.verifier.env)]
            .concat(),
        network: verifier_network
            .unwrap_or(separate_verifier.as_ref().unwrap_or(environment).network.clone()),
    };
    let collect = task.verifier.collect.iter().chain(&step.verifier.collect).map(|hook| Collect {
        command: hook.command.clone(),
        service: sidecar(loader, &hook.service, environment),
        timeout: seconds_or(hook.timeout_sec, 60),
        user: hook.user.as_ref().map(Scalar::to_string),
    });
    let collect = collect.collect();
    let own_solution =
        Some(loader.files.folder(root.join("solution"))).filter(|files| !files.is_empty());
    Step {
        instruction: instruction.unwrap_or_default().to_owned(),
        files: if name.is_some() {
            loader.files.folder(root.join("workdir"))
        } else {
            Files::default()
        },
        name,
        healthcheck: step.healthcheck.as_ref().map(healthcheck),
        agent,
        solution: own_solution.unwrap_or_else(|| loader.files.folder("solution")),
        collect,
        artifacts: task
            .artifacts
            .iter()
            .chain(&step.artifacts)
            .filter_map(|written| artifact(loader, written, environment))
            .collect(),
        verifier,
        separate_verifier,
        tests,
        grading: Grading::RewardFile,
        min_reward: step.min_reward.clone(),
    }
}

/// A separate verifier's image is its own `docker_image`, else built from the tests' folder, else the agent's.
fn verifier_and_tests(
    loader: &mut Loader,
    task: &TaskConfig,
    step: &StepConfig,
    root: &Path,
    agents: &Environment,
) -> (Option<Environment>, Files) {
    let verifiers = [&step.verifier, &task.verifier];
    if verifiers.iter().any(|verifier| {
        verifier.environment.is_some() && verifier.environment_mode == Some(VerifierMode::Shared)
    }) {
        loader.malformed(
            SETTINGS,
            "a verifier with an `environment` of its own cannot be `shared`",
            "remove one of the two",
        );
    }
    let mode = verifiers.iter().find_map(|verifier| {
        verifier.environment_mode.or(verifier.environment.as_ref().map(|_| VerifierMode::Separate))
    });
    let own = verifiers.iter().find_map(|verifier| verifier.environment.as_ref());
    let built_from = [root.join("tests"), "tests".into()]
        .into_iter()
        .find(|folder| defines_image(loader, folder));
    let mut separate = None;
    if mode == Some(VerifierMode::Separate) {
        let is_named = own.is_some_and(|own| own.docker_image.is_some());
        let mut loaded = environment::load(
            loader,
            own.unwrap_or(&task.environment),
            built_from.as_deref().unwrap_or(Path::new("tests")),
        );
        if let Some(folder) = built_from
            .as_ref()
            .filter(|folder| !is_named && loader.files.contains(folder.join("Dockerfile")))
        {
            let build =
                loader.checked(crate::Build::new(loader.files.folder(folder), "Dockerfile"));
            loaded.services[loaded.main].image = build.map(crate::Image::Built).unwrap_or_default();
        }
        if is_named || built_from.is_some() {
            return (Some(loaded), Files::default());
        }
        loaded.services[loaded.main].image = agents.main().image.clone();
        separate = Some(loaded);
    }
    let tests = loader.files.folder("tests").overlaid(loader.files.folder(root.join("tests")));
    if tests.text("test.sh").is_none() {
        let _ = loader.text(
            root.join("tests/test.sh"),
            "add it, and have it write a reward to /logs/verifier/reward.txt",
        );
    }
    (separate, tests)
}

/// None for the agent's own service.
fn sidecar(
    loader: &mut Loader,
    service: &Option<String>,
    environment: &Environment,
) -> Option<String> {
    let name = service.clone().filter(|name| name != MAIN)?;
    let known = environment.services.iter().map(|service| service.name.as_str());
    if !known.clone().any(|known| known == name) {
        loader.malformed(
            SETTINGS,
            &format!("there is no `service` named `{name}`"),
            &factory_input::suggest(&name, known),
        );
    }
    Some(name)
}

fn artifact(
    loader: &mut Loader,
    written: &ArtifactConfig,
    environment: &Environment,
) -> Option<Artifact> {
    let ArtifactTable { source, destination, exclude, service } = match written {
        ArtifactConfig::Path(source) => {
            ArtifactTable { source: source.clone(), ..ArtifactTable::default() }
        }
        ArtifactConfig::Table(table) => table.clone(),
    };
    let destination =
        PathBuf::from(destination.unwrap_or_else(|| source.trim_start_matches('/').to_owned()));
    let climbs = |path: &Path| path.components().any(|part| part == Component::ParentDir);
    if climbs(source.as_ref())
        || climbs(&destination)
        || destination.is_absolute()
        || Path::new(&source).file_name().is_none()
    {
        let cause = format!("the artifact `{source}` would land outside its folder");
        loader.malformed(
            SETTINGS,
            &cause,
            "name a file or folder, with no `..` and a relative `destination`",
        );
        return None;
    }
    let globs: Result<Vec<Glob>, _> = exclude
        .iter()
        .map(|pattern| Glob::new(pattern.trim_start_matches("./").trim_end_matches('/')))
        .collect();
    let exclude = globs.and_then(GlobSet::new).map_err(|cause| {
        loader.malformed(SETTINGS, &cause.to_string(), "correct that `exclude` pattern")
    });
    Some(Artifact {
        service: sidecar(loader, &service, environment),
        source,
        destination,
        exclude: exclude.ok()?,
    })
}
