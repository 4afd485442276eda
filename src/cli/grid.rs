//! The options of the commands that run trials.

use std::{
    num::{NonZeroU16, NonZeroU32, NonZeroU64},
    path::PathBuf,
};

use clap::{ArgGroup, Args, ValueEnum, builder::FalseyValueParser};
use factory_store::Shard;

use super::ToleranceArgs;

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Tasks")]
pub struct TaskArgs {
    /// A task's folder, a folder of tasks, GIT_URL#REF:FOLDER, or `starter`; repeats
    #[arg(short = 'p', long = "path", value_name = "TASKS")]
    pub paths: Vec<String>,
    /// A dataset of the registry; repeats
    #[arg(short, long = "dataset", value_name = "NAME[@VERSION]")]
    pub datasets: Vec<String>,
    /// The registry [default: registry.json]
    #[arg(long, value_name = "FILE", requires = "datasets")]
    pub registry_path: Option<String>,
    /// Only tasks whose name matches; repeats
    #[arg(short, long = "include-task-name", value_name = "GLOB")]
    pub include: Vec<String>,
    /// Leave out tasks whose name matches; repeats
    #[arg(short = 'x', long = "exclude-task-name", value_name = "GLOB")]
    pub exclude: Vec<String>,
    /// Let tasks read this host variable; repeats
    #[arg(long, value_name = "NAME")]
    pub allow_env: Vec<String>,
    /// Let tasks mount this host path, and what is under it; repeats
    #[arg(long, value_name = "PATH")]
    pub allow_mount: Vec<PathBuf>,
    /// Let tasks have privileges, added capabilities and the host's network
    #[arg(long)]
    pub allow_privileged: bool,
}

#[derive(Clone, Copy, Default, Eq, PartialEq, ValueEnum)]
pub enum SandboxKind {
    #[default]
    Docker,
    Kubernetes,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The namespace for pods [default: the kubeconfig's]
    #[arg(long, value_name = "NAME", env = "FACTORY_NAMESPACE")]
    pub namespace: Option<String>,
    /// Where images are pushed, such as ghcr.io/acme/factory-tasks
    #[arg(long, value_name = "REPOSITORY", env = "FACTORY_IMAGE_REGISTRY")]
    pub image_registry: Option<String>,
    /// Run offline tasks even where the cluster enforces no NetworkPolicy
    #[arg(long, env = "FACTORY_ACCEPT_OPEN_NETWORK", value_parser = FalseyValueParser::new())]
    pub accept_open_network: bool,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Sandboxes")]
pub struct SandboxArgs {
    /// Where trials run
    #[arg(long, default_value = "docker", ignore_case = true, env = "FACTORY_SANDBOX")]
    pub sandbox: SandboxKind,
    /// Trials at once [default: what Docker's cores and memory allow for the tasks; on a cluster, 100]
    #[arg(short = 'n', long = "n-concurrent", value_name = "N")]
    pub concurrency: Option<NonZeroU16>,
    /// Sandboxes starting at once in Docker [default: twice its cores]
    #[arg(long, value_name = "N")]
    pub max_starts: Option<NonZeroU16>,
    /// Images building at once [default: Docker's cores, up to 4]
    #[arg(long, value_name = "N")]
    pub max_builds: Option<NonZeroU16>,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

/// What `run` and `experiment` share.
#[derive(Args, Clone, Default)]
pub struct GridArgs {
    /// A model; repeats
    #[arg(short, long = "model", value_name = "PROVIDER/MODEL")]
    pub models: Vec<String>,
    /// A reasoning effort, such as low, high or default, for every model; repeats
    #[arg(long = "effort", value_name = "LEVEL")]
    pub efforts: Vec<String>,
    /// Attempts at each task [default: 1]; in an experiment, the most on average in each arm [default: 10, or 20 on cost or time]
    #[arg(short = 'k', long = "n-attempts", value_name = "N")]
    pub attempts: Option<NonZeroU32>,
    /// Fixes an experiment's order and the luck of simulated models [default: random]
    #[arg(long)]
    pub seed: Option<u64>,
    /// Print the grid and its expected cost and time, and run nothing
    #[arg(long)]
    pub dry_run: bool,
    /// The most that the whole run may spend
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "Limits")]
    pub budget: Option<f64>,
    /// Stop a trial's agent at this spend
    #[arg(long, value_name = "USD", value_parser = dollars, help_heading = "Limits")]
    pub max_cost: Option<f64>,
    /// Stop a trial's agent at this many tokens, cached ones included
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_tokens: Option<NonZeroU64>,
    /// Stop a trial's agent at this many replies
    #[arg(long, value_name = "N", help_heading = "Limits")]
    pub max_turns: Option<NonZeroU32>,
    #[command(flatten)]
    pub tasks: TaskArgs,
    #[command(flatten)]
    pub sandboxes: SandboxArgs,
}

#[derive(Args, Default)]
#[command(group(ArgGroup::new("which").args(["name", "resume"])))]
pub struct RunArgs {
    /// A harness's folder, or factory, minimal, oracle or nop; repeats [default: factory]
    #[arg(short = 'a', long = "agent", value_name = "HARNESS")]
    pub harnesses: Vec<String>,
    /// The run's name [default: the time]
    #[arg(long, alias = "job-name", value_name = "RUN")]
    pub name: Option<String>,
    /// Run what this run is missing. -p says where its tasks now are, and --budget sets a new total
    #[arg(long, value_name = "RUN",
        conflicts_with_all = ["harnesses", "name", "models", "efforts", "attempts", "seed", "include", "exclude", "max_cost", "max_tokens", "max_turns"])]
    pub resume: Option<String>,
    /// Run only this part of the run, with that part of --budget
    #[arg(long, value_name = "I/N", requires = "which")]
    pub shard: Option<Shard>,
    #[command(flatten)]
    pub grid: GridArgs,
}

#[derive(Args)]
pub struct NightlyArgs {
    /// A harness's folder, or a built-in name; repeats [default: factory]
    #[arg(short = 'a', long = "agent", value_name = "HARNESS")]
    pub harnesses: Vec<String>,
    /// The night's name, and its run's. The same name carries on [default: nightly-DATE, in UTC]
    #[arg(long, value_name = "RUN")]
    pub name: Option<String>,
    /// Only run this part of the grid. A start without it then does the rest of the night
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// The folder for the site, summary.md, gate.md and junit.xml
    #[arg(short, long, value_name = "DIR", default_value = "factory-report")]
    pub out: PathBuf,
    #[command(flatten)]
    pub grid: GridArgs,
    #[command(flatten)]
    pub tolerance: ToleranceArgs,
}

#[derive(Args)]
pub struct TasksCheckArgs {
    /// Times to run the solution, and to do nothing
    #[arg(short = 'k', long = "n-attempts", value_name = "N", default_value = "2")]
    pub attempts: NonZeroU32,
    /// Only read the tasks; this needs no Docker
    #[arg(long)]
    pub lint_only: bool,
    /// Leave the broken ones out of every report
    #[arg(long, conflicts_with = "lint_only")]
    pub exclude_broken: bool,
    #[command(flatten)]
    pub tasks: TaskArgs,
    #[command(flatten)]
    pub sandboxes: SandboxArgs,
}

#[derive(Args)]
pub struct TasksPushArgs {
    /// A harness whose agent runs inside the sandbox, to push too; repeats
    #[arg(short = 'a', long = "agent", value_name = "HARNESS")]
    pub harnesses: Vec<String>,
    #[command(flatten)]
    pub tasks: TaskArgs,
    #[command(flatten)]
    pub cluster: ClusterArgs,
}

pub(super) fn dollars(typed: &str) -> Result<f64, &'static str> {
    let amount = typed.trim().trim_start_matches('$').parse().ok();
    amount
        .filter(|amount: &f64| amount.is_finite() && *amount > 0.0)
        .ok_or("give an amount above 0, such as 25 or 0.50")
}
