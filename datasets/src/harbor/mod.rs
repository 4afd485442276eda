//! Reads a task in Harbor's format.

mod config;
mod environment;
mod step;

use std::path::Path;

use factory_input::Settings;
use ignore::gitignore::GitignoreBuilder;

use self::config::{HealthcheckConfig, StepConfig, TaskConfig, Variables};
use crate::{
    Files, Healthcheck, McpServer, Offers, ProblemKind, Task, Transport,
    loader::{Loader, is_litter},
    values::seconds_or,
};

pub(crate) const SETTINGS: &str = "task.toml";
/// The name of the agent's service.
const MAIN: &str = "main";
const PARTS: [&str; 8] = [
    SETTINGS,
    "instruction.md",
    "environment",
    "tests",
    "solution",
    "steps",
    "trajectory.json",
    ".harborignore",
];

pub(crate) fn read_files(folder: &Path) -> anyhow::Result<Files> {
    let is_script = |path: &Path| {
        let parts: Vec<&str> = path.iter().filter_map(|part| part.to_str()).collect();
        match if parts.first() == Some(&"steps") {
            parts.get(2..).unwrap_or_default()
        } else {
            &parts
        } {
            [_]
            | ["environment", "Dockerfile" | "docker-compose.yaml"]
            | ["workdir", "setup.sh"] => true,
            ["tests" | "solution", name] => name.ends_with(".sh") || *name == "Dockerfile",
            _ => false,
        }
    };
    let files = Files::read(
        folder,
        |path| PARTS.iter().any(|part| path.starts_with(part)) && !is_litter(path),
        is_script,
    )?;
    let mut ignored = GitignoreBuilder::new("");
    for line in files.text(".harborignore").unwrap_or_default().lines() {
        ignored.add_line(None, line)?;
    }
    let ignored = ignored.build()?;
    let folders = files.clone();
    Ok(files.filter(|path| {
        let is_folder = matches!(folders.get(path), Some(crate::Entry::Folder));
        let is_filtered = !path.starts_with("environment")
            && path.iter().any(|part| part == "tests" || part == "solution");
        !(is_filtered && ignored.matched_path_or_any_parents(path, is_folder).is_ignore())
    }))
}

/// Goes on past a problem where it can, so that one pass names them all.
pub(crate) fn load(loader: &mut Loader) -> Option<Task> {
    let (file, text) =
        (loader.shown(SETTINGS), loader.text(SETTINGS, "add it; an empty one will do")?);
    let mut warnings = Vec::new();
    let config = Settings::parse(&file, &text)
        .and_then(|settings| settings.lenient::<TaskConfig>(&mut warnings));
    warnings.into_iter().for_each(|warning| loader.note(ProblemKind::Warning, warning));
    let config = loader.checked(config)?;

    let mut environment = environment::main(loader, &config.environment);
    let only_step = [StepConfig::default()];
    let (written, are_named) =
        if config.steps.is_empty() { (&only_step[..], false) } else { (&config.steps[..], true) };
    let mut steps = Vec::new();
    for (at, step) in written.iter().enumerate() {
        let is_plain = Path::new(&step.name).file_name().is_some_and(|name| *name == *step.name);
        if are_named && (!is_plain || written[..at].iter().any(|earlier| earlier.name == step.name))
        {
            loader.malformed(
                SETTINGS,
                &format!("step {} has no `name` of its own", at + 1),
                "name it after its folder in steps/",
            );
            continue;
        }
        steps.push(step::load(loader, &config, step, &environment));
    }
    let differs = |network| network != &environment.network;
    environment.network_changes = steps.iter().any(|step| {
        differs(&step.agent.network)
            || (step.separate_verifier.is_none() && differs(&step.verifier.network))
    });

    let label = |table: &toml::Table, key: &str| Some(table.get(key)?.as_str()?.to_owned());
    let offers = Offers {
        mcp_servers: config
            .environment
            .mcp_servers
            .iter()
            .map(|server| mcp_server(loader, server))
            .collect(),
        skills_dir: config.environment.skills_dir.clone(),
        has_history: loader.files.contains("trajectory.json"),
    };
    Some(Task {
        name: label(&config.task, "name").unwrap_or_else(|| loader.folder_name()),
        hash: loader.files.digest(),
        folder: loader.folder.to_owned(),
        category: label(&config.metadata, "category"),
        difficulty: label(&config.metadata, "difficulty"),
        environment,
        healthcheck: config.environment.healthcheck.as_ref().map(healthcheck),
        steps,
        strategy: config.multi_step_reward_strategy,
        solution_env: interpolated(loader, &config.solution.env).into_iter().collect(),
        offers,
    })
}

fn mcp_server(loader: &mut Loader, config: &config::McpConfig) -> (String, McpServer) {
    let server = McpServer {
        transport: config.transport.or(config.url.as_ref().map(|_| Transport::Sse)),
        command: config.command.clone(),
        args: config.args.clone(),
        env: Default::default(),
        url: config.url.clone(),
        headers: variables(loader, &config.headers).into_iter().collect(),
    };
    if let Err(cause) =
        server.check().and(if config.name.is_empty() { Err("has no `name`") } else { Ok(()) })
    {
        loader.malformed(
            SETTINGS,
            &format!("an MCP server {cause}"),
            "give it a name, and a `url` or a `command`",
        );
    }
    (config.name.clone(), server)
}

fn healthcheck(config: &HealthcheckConfig) -> Healthcheck {
    Healthcheck {
        command: config.command.clone(),
        interval: seconds_or(config.interval_sec, 5),
        timeout: seconds_or(config.timeout_sec, 30),
        start_period: seconds_or(config.start_period_sec, 0),
        start_interval: seconds_or(config.start_interval_sec, 5),
        retries: config.retries.unwrap_or(3),
    }
}

/// Only a whole value of the form `${NAME}` or `${NAME:-default}` is replaced.
fn interpolated(loader: &Loader, written: &Variables) -> Vec<Result<(String, String), String>> {
    let variable = |(name, value): (&String, String)| {
        let Some(inner) = value.strip_circumfix("${", '}').filter(|inner| !inner.contains('}'))
        else {
            return Ok((name.clone(), value));
        };
        let (wanted, default) = inner
            .split_once(":-")
            .map_or((inner, None), |(wanted, default)| (wanted, Some(default)));
        Ok((name.clone(), loader.variable(SETTINGS, wanted, default)?))
    };
    written.iter().map(|(name, value)| (name, value.to_string())).map(variable).collect()
}

fn variables(loader: &mut Loader, written: &Variables) -> Vec<(String, String)> {
    let found = interpolated(loader, written).into_iter();
    found
        .filter_map(|variable| {
            variable.map_err(|refusal| loader.note(ProblemKind::NotAllowed, refusal)).ok()
        })
        .collect()
}
