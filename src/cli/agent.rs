//! The words of the commands that use a harness outside a benchmark.

use std::num::NonZeroU32;

use clap::{Args, Subcommand, ValueEnum};

#[derive(Clone, Copy, Eq, PartialEq, ValueEnum)]
pub enum Place {
    /// A container, with this folder mounted
    Docker,
    /// This machine, with all of your rights
    Local,
}

#[derive(Args)]
pub struct AgentArgs {
    /// What to do [default: a conversation on a terminal, or else all of stdin]
    pub prompt: Option<String>,
    #[arg(short, long, value_name = "PROVIDER/MODEL", env = "FACTORY_MODEL")]
    pub model: Option<String>,
    /// A reasoning effort
    #[arg(long, value_name = "LEVEL", conflicts_with = "resume")]
    pub effort: Option<String>,
    /// A folder, or a built-in name
    #[arg(
        short = 'a',
        long = "agent",
        value_name = "HARNESS",
        default_value = "factory",
        conflicts_with = "resume"
    )]
    pub harness: String,
    /// Where commands run
    #[arg(long, default_value = "docker", ignore_case = true)]
    pub sandbox: Place,
    /// The container's image, which should have your project's tools
    #[arg(long, env = "FACTORY_IMAGE", default_value = "debian:bookworm-slim")]
    pub image: String,
    /// Go on with each line of stdin after the first answer
    #[arg(short, long)]
    pub interactive: bool,
    /// Carry on the latest conversation, or with =ID that one, on the same harness and model
    #[arg(short, long, value_name = "ID", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    pub resume: Option<String>,
    /// Stop after this many replies
    #[arg(long, value_name = "N")]
    pub max_turns: Option<NonZeroU32>,
    /// Stop once the conversation has spent this much, over all its resumes
    #[arg(long, value_name = "USD", value_parser = super::grid::dollars)]
    pub budget: Option<f64>,
}

#[derive(Subcommand)]
pub enum HarnessCommand {
    /// Show what the first request holds for a model, and the tokens of each part
    #[command(after_help = "Example: factory harness show factory -m anthropic/claude-opus-5-5")]
    Show {
        #[arg(default_value = "factory")]
        harness: String,
        /// [default: one for which the harness has no override]
        #[arg(short, long, value_name = "PROVIDER/MODEL")]
        model: Option<String>,
        /// Print each part's text too
        #[arg(long)]
        full: bool,
    },
    /// Propose to remove instructions that are duplicated, contradictory or vague
    #[command(
        after_help = "Example: factory harness lint mine --analyst anthropic/claude-opus-5-5"
    )]
    Lint {
        #[arg(default_value = "factory")]
        harness: String,
        #[command(flatten)]
        analyst: super::AnalystArgs,
    },
}
