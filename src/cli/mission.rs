use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Subcommand};
use factory_agent::Role;

use super::Place;

#[derive(Subcommand)]
pub enum MissionCommand {
    /// Turn a goal into a plan for you to approve
    #[command(
        after_help = "Example: factory mission plan -m anthropic/claude-opus-5-5 'Add team accounts'"
    )]
    Plan(PlanArgs),
    /// Approve a plan and carry it out, or go on with it
    #[command(
        after_help = "Example: factory mission run -m anthropic/claude-opus-5-5 --budget 200"
    )]
    Run {
        #[command(flatten)]
        mission: Named,
        /// Features under way at once [default: the harness's, 4]
        #[arg(short = 'n', long, value_name = "N")]
        workers: Option<NonZeroUsize>,
        #[command(flatten)]
        crew: CrewArgs,
    },
    /// Show a mission's features, gates and spend
    #[command(after_help = "Example: factory mission status add-team-accounts")]
    Status(Named),
    /// Let the work under way end, and begin no more, so that the plan can be edited
    #[command(after_help = "Example: factory mission pause")]
    Pause(Named),
}

#[derive(Args)]
pub struct Named {
    /// The mission [default: the repository's only one]
    pub name: Option<String>,
}

#[derive(Args)]
pub struct PlanArgs {
    /// What is to be built
    #[arg(required_unless_present = "brief")]
    pub goal: Option<String>,
    /// A file on scope and acceptance, to plan from without questions
    #[arg(long, value_name = "FILE")]
    pub brief: Option<PathBuf>,
    /// Answer the planner's questions from stdin, a line each [default: on a terminal, without --brief]
    #[arg(short, long)]
    pub interactive: bool,
    /// [default: the goal's first words]
    #[arg(long)]
    pub name: Option<String>,
    #[command(flatten)]
    pub crew: CrewArgs,
}

#[derive(Args)]
pub struct CrewArgs {
    /// For each role that has no model of its own
    #[arg(short, long, value_name = "PROVIDER/MODEL", env = "FACTORY_MODEL")]
    pub model: Option<String>,
    /// A model for the planner, orchestrator, worker, reviewer or tester
    #[arg(long = "role", value_name = "ROLE=MODEL", value_parser = role)]
    pub roles: Vec<(Role, String)>,
    /// A reasoning effort, for -m
    #[arg(long, value_name = "LEVEL")]
    pub effort: Option<String>,
    /// A folder, or a built-in name
    #[arg(short = 'a', long = "agent", value_name = "HARNESS", default_value = "mission")]
    pub harness: String,
    /// Where commands run
    #[arg(long, default_value = "docker", ignore_case = true)]
    pub sandbox: Place,
    /// The container's image, which needs git and your project's tools
    #[arg(long, env = "FACTORY_IMAGE", default_value = "buildpack-deps:bookworm")]
    pub image: String,
    /// Stop once the whole mission has cost this much [default: what it was last run with]
    #[arg(long, value_name = "USD", value_parser = super::grid::dollars)]
    pub budget: Option<f64>,
}

fn role(text: &str) -> Result<(Role, String), String> {
    let parsed = text
        .split_once('=')
        .and_then(|(role, model)| Some((role.trim().parse().ok()?, model.trim().to_owned())));
    parsed.ok_or("write it as worker=PROVIDER/MODEL; the roles are planner, orchestrator, worker, reviewer and tester".to_owned())
}
