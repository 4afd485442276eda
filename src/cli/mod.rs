//! The command line's words.

mod agent;
mod grid;
mod improve;
mod mission;
mod results;

use std::{num::NonZeroU16, path::PathBuf};

pub use agent::{AgentArgs, HarnessCommand, Place};
use clap::{
    Args, Parser, Subcommand, ValueEnum,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
};
use factory_reports::Format;
pub use grid::{
    ClusterArgs, GridArgs, NightlyArgs, RunArgs, SandboxArgs, SandboxKind, TaskArgs,
    TasksCheckArgs, TasksPushArgs,
};
pub use improve::{AnalystArgs, ExperimentArgs, FailuresArgs, ProposeArgs, TermsArgs};
pub use mission::{CrewArgs, MissionCommand, PlanArgs};
pub use results::{
    CompareArgs, ExportArgs, GateArgs, ImportArgs, ReportArgs, RunsCommand, ToleranceArgs,
};
use strum::VariantNames;

/// A lab for teams that own a coding agent: run it on many models, find what its failures share,
/// and test each change before it ships.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit codes: 0 done; 1 a check said no; 2 bad input or set-up; 3 too much went unmeasured."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// Where results are kept: a folder, or s3://BUCKET/PREFIX
    #[arg(
        long,
        global = true,
        env = "FACTORY_STORE",
        default_value = "factory-data",
        value_name = "STORE",
        help_heading = "Global options"
    )]
    pub store: PathBuf,
    /// How results are printed; html is for `report`
    #[arg(long, global = true, default_value = "table", ignore_case = true, help_heading = "Global options",
        value_parser = PossibleValuesParser::new(Format::VARIANTS).try_map(|name| name.parse::<Format>()))]
    pub format: Format,
}

#[derive(Subcommand)]
pub enum Command {
    /// Start a lab in this folder, with a harness to edit
    #[command(after_help = "Examples:\n  factory init -a codex\n  factory init -a my-agent")]
    Init {
        /// A built-in harness to copy, or a name for an agent of your own
        #[arg(short = 'a', long = "agent", value_name = "HARNESS", default_value = "factory")]
        harness: String,
    },
    /// Go round the whole loop on the starter tasks, in a new folder
    #[command(after_help = "Example: factory demo -m anthropic/claude-haiku-5-5")]
    Demo(DemoArgs),
    /// Run harnesses and models on tasks
    #[command(after_help = "Example: factory run -p starter -a factory -m sim/aster-max -k 3")]
    Run(RunArgs),
    /// Check new models, run, gate, propose and test, within one budget. It approves nothing
    #[command(
        after_help = "Options default to [nightly] in factory.toml.\n\nExamples:\n  factory nightly\n  factory nightly -p starter -m sim/cedar-base --budget 5"
    )]
    Nightly(NightlyArgs),
    /// Set the harness to work in this folder
    #[command(
        after_help = "Examples:\n  factory agent -m anthropic/claude-opus-5-5 'Make the tests pass'\n  factory agent --resume 'Now tidy it up'"
    )]
    Agent(AgentArgs),
    /// Plan and carry out long work on your own repository, with parallel workers and gates
    #[command(subcommand)]
    #[command(
        after_help = "Example: factory mission plan -m anthropic/claude-opus-5-5 'Add team accounts'"
    )]
    Mission(MissionCommand),
    /// Look into a harness
    #[command(subcommand)]
    #[command(after_help = "Example: factory harness show factory")]
    Harness(HarnessCommand),
    /// Bring in Harbor jobs, Terminal-Bench runs, and agents' own logs
    #[command(after_help = "Example: factory import jobs ~/.claude/projects ~/.codex/sessions")]
    Import(ImportArgs),
    /// Write a run as a Harbor job, with ATIF trajectories
    #[command(after_help = "Example: factory export nightly-12 --out jobs")]
    Export(ExportArgs),
    /// Show score, cost and time for each harness and model
    #[command(
        after_help = "Examples:\n  factory report 'harness=factory,model=*max' --by family\n  factory report --format html"
    )]
    Report(ReportArgs),
    /// Judge B against A, paired by task
    #[command(after_help = "Example: factory compare harness=minimal harness=factory")]
    Compare(CompareArgs),
    /// Fail if a run has regressed from its baseline in score, cost, time or cache share
    #[command(
        after_help = "Examples:\n  factory gate nightly-1 --accept\n  factory gate nightly-2 --junit gate.xml --summary gate.md"
    )]
    Gate(GateArgs),
    /// Browse runs and trajectories, live, on this machine only
    #[command(after_help = "Example: factory view --port 8080")]
    View {
        /// 0 for any that is free
        #[arg(long, default_value_t = 7878)]
        port: u16,
    },
    /// Query the store's tables
    #[command(
        after_help = "Example: factory sql 'select task, avg(reward) from trials group by task'"
    )]
    Sql {
        /// One SELECT, DESCRIBE, EXPLAIN or SHOW TABLES, in DuckDB's dialect
        #[arg(allow_hyphen_values = true)]
        query: String,
        /// Memory for sorts, joins and aggregates [default: 250 for each core, and at least 1000]
        #[arg(long, value_name = "MB")]
        memory_limit: Option<std::num::NonZeroU32>,
    },
    /// Read a trial, step by step
    #[command(after_help = "Example: factory show 3f9a --full")]
    Show {
        /// Its id, or the start of it
        trial: String,
        /// Print long messages whole
        #[arg(long)]
        full: bool,
        /// Print the digest that an analyst starts from
        #[arg(long, conflicts_with = "full")]
        digest: bool,
    },
    /// Rebuild a trial's requests from its recording, and check them against what was sent
    #[command(after_help = "Example: factory replay 3f9a -a mine")]
    Replay(ReplayArgs),
    /// Rank the causes that failures share by what fixing them could recover
    #[command(
        after_help = "Examples:\n  factory failures harness=mine\n  factory failures --cause stuck_command"
    )]
    Failures(FailuresArgs),
    /// Propose a change for each cause that recurs
    #[command(
        after_help = "Examples:\n  factory propose\n  factory propose --analyst anthropic/claude-opus-5-5 --goal 'Every family prefers Script'"
    )]
    Propose(ProposeArgs),
    /// Test proposals against the unchanged harness, until each model family has an answer
    #[command(
        after_help = "Tasks and models default to those of the run that the proposal came from.\n\nExamples:\n  factory experiment 3f9a --dry-run\n  factory experiment 3f9a 77c1 --budget 500\n  factory experiment 3f9a+77c1 --metric cost"
    )]
    Experiment(ExperimentArgs),
    /// List proposals, or read one with its evidence; or name an experiment's run
    #[command(after_help = "Example: factory review 3f9a")]
    Review { proposal: Option<String> },
    /// Apply a proposal to the harness's folder
    #[command(after_help = "Example: factory approve 3f9a --family claude")]
    Approve(ApproveArgs),
    /// Turn a proposal down
    #[command(after_help = "Example: factory reject 3f9a --reason 'Too dear'")]
    Reject(DecisionArgs),
    /// Take an approved change out of the harness's folder
    #[command(after_help = "Example: factory revert 3f9a --reason 'It no longer helps'")]
    Revert(DecisionArgs),
    /// List or remove runs
    #[command(subcommand)]
    #[command(after_help = "Example: factory runs list")]
    Runs(RunsCommand),
    /// List, check or simulate models
    #[command(subcommand)]
    #[command(after_help = "Example: factory models list")]
    Models(ModelsCommand),
    /// Check tasks, and keep broken ones out of reports
    #[command(subcommand)]
    #[command(after_help = "Example: factory tasks check -p starter")]
    Tasks(TasksCommand),
    /// Check Docker, the store, the settings, the keys and the harnesses
    #[command(after_help = "Example: factory doctor --store s3://bench/factory")]
    Doctor(SandboxArgs),
    /// Print a shell's completions
    #[command(after_help = "Example: factory completions zsh > ~/.zfunc/_factory")]
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
    /// Print the JSON schema of factory.toml or harness.toml
    #[command(after_help = "Example: factory schema harness > harness.schema.json")]
    Schema {
        #[arg(ignore_case = true)]
        file: SettingsFile,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum SettingsFile {
    #[value(alias = "factory.toml")]
    Factory,
    #[value(alias = "harness.toml")]
    Harness,
}

#[derive(Subcommand)]
pub enum TasksCommand {
    /// Lint tasks, and prove that the solution passes, that doing nothing fails, and that grading repeats
    #[command(after_help = "Example: factory tasks check -p tasks --exclude-broken")]
    Check(Box<TasksCheckArgs>),
    /// Build and push the images that a cluster needs, for a runner that has no Docker
    #[command(
        after_help = "Example: factory tasks push -p tasks -a codex --image-registry ghcr.io/acme/factory-tasks"
    )]
    Push(Box<TasksPushArgs>),
    /// Leave a task out of every report, past ones too
    #[command(
        after_help = "Example: factory tasks exclude fix-c-build --reason 'Its tests are flaky'"
    )]
    Exclude {
        /// Its name, or one version's hash
        task: String,
        /// Shown with each report that it changes
        #[arg(long, value_parser = NonEmptyStringValueParser::new())]
        reason: String,
    },
    /// Count an excluded task again
    #[command(after_help = "Example: factory tasks include fix-c-build")]
    Include { task: String },
}

#[derive(Subcommand)]
pub enum ModelsCommand {
    /// List the known models, and what each provider that has a key serves
    #[command(after_help = "Example: factory models list anthropic")]
    List {
        /// Only these [default: all]
        #[arg(value_name = "PROVIDER")]
        providers: Vec<String>,
        /// Ask no provider
        #[arg(long)]
        offline: bool,
    },
    /// Try a model's tool calls, usage and cache in a few short conversations
    #[command(
        after_help = "Example: factory models check anthropic/claude-haiku-5-5 openai/gpt-6-luna"
    )]
    Check {
        #[arg(value_name = "PROVIDER/MODEL", required = true)]
        models: Vec<String>,
        /// A reasoning effort; repeats
        #[arg(long = "effort", value_name = "LEVEL")]
        efforts: Vec<String>,
    },
    /// Serve the simulated models on loopback, on all four protocols
    #[command(after_help = "Example: factory models simulate --port 8000")]
    Simulate {
        /// The tasks that they know; repeats
        #[arg(short = 'p', long = "path", value_name = "TASKS", default_value = "starter")]
        tasks: Vec<String>,
        /// 0 for any that is free
        #[arg(long, default_value_t = 0)]
        port: u16,
        /// How many requests in 100 fail, are cut or stall
        #[arg(long, default_value_t = 0, value_name = "N", value_parser = clap::value_parser!(u8).range(..=100))]
        fault_percent: u8,
    },
}

#[derive(Args)]
pub struct DemoArgs {
    /// Use this model in place of the simulated ones; repeats
    #[arg(short, long = "model", value_name = "PROVIDER/MODEL")]
    pub models: Vec<String>,
    /// The starter tasks whose name matches; repeats [default: eight of them]
    #[arg(short, long = "include-task-name", value_name = "GLOB")]
    pub include: Vec<String>,
    /// Trials at once
    #[arg(short = 'n', long = "n-concurrent", value_name = "N")]
    pub concurrency: Option<NonZeroU16>,
}

#[derive(Args)]
pub struct ReplayArgs {
    /// Its id, or the start of it
    pub trial: String,
    /// Replay through another harness, to see where it would first differ
    #[arg(short = 'a', long = "agent", value_name = "HARNESS")]
    pub harness: Option<String>,
    /// Write each request to this folder, as 1.json, 2.json and so on
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

#[derive(Args)]
pub struct DecisionArgs {
    /// Its id, or the start of it
    pub proposal: String,
    /// Why; needed to go against the evidence
    #[arg(long, value_parser = NonEmptyStringValueParser::new())]
    pub reason: Option<String>,
    /// Who decides [default: git's user.name, or else $USER]
    #[arg(long, value_name = "NAME")]
    pub by: Option<String>,
    /// The harness's folder, if it has moved
    #[arg(short = 'a', long = "agent", value_name = "HARNESS")]
    pub harness: Option<String>,
}

#[derive(Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    pub decision: DecisionArgs,
    /// Apply it to this family only, as an override; repeats
    #[arg(long = "family", value_name = "FAMILY")]
    pub families: Vec<String>,
}
