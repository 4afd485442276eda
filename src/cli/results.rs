//! The words of the commands that move, read and judge results.

use std::{num::NonZeroU16, path::PathBuf};

use clap::{
    Args, Subcommand,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
};
use factory_query::By;
use strum::VariantNames;

#[derive(Args)]
pub struct ImportArgs {
    /// Folders to search, at any depth, or single logs
    #[arg(value_name = "PATH", required = true)]
    pub paths: Vec<PathBuf>,
    /// Call the harness this, in place of the source's name for it
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub harness: Option<String>,
    /// The model, for trials whose source names none
    #[arg(long, value_name = "MODEL", value_parser = NonEmptyStringValueParser::new())]
    pub model: Option<String>,
    /// Leave this setting, such as kwargs.trace_label, out of the harness's hash; repeat for several
    #[arg(long = "ignore-setting", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub ignored_settings: Vec<String>,
}

#[derive(Args)]
pub struct ExportArgs {
    pub run: String,
    /// The folder in which to make the job's own
    #[arg(short, long, value_name = "DIR", default_value = "jobs")]
    pub out: PathBuf,
}

#[derive(Subcommand)]
pub enum RunsCommand {
    /// List the runs, newest first
    #[command(after_help = "Example: factory runs list --format json")]
    List,
    /// Delete runs for good, with their trajectories and artifacts
    #[command(after_help = "Example: factory runs remove trial-run")]
    Remove {
        #[arg(value_name = "RUN", required = true)]
        runs: Vec<String>,
    },
}

#[derive(Args)]
pub struct ReportArgs {
    /// A run's name, or COLUMN=GLOB terms joined by commas [default: every run but experiments]
    #[arg(value_name = "SEL")]
    pub selector: Option<String>,
    /// What makes a row; joined by commas
    #[arg(long, value_delimiter = ',', default_value = "harness,model", ignore_case = true,
        value_parser = PossibleValuesParser::new(By::VARIANTS).try_map(|name| name.parse::<By>()))]
    pub by: Vec<By>,
    /// The k of pass@k and pass^k [default: the attempts at each task, up to 5]
    #[arg(short, value_name = "K")]
    pub k: Option<NonZeroU16>,
    /// With --format html: the site's folder
    #[arg(short, long, value_name = "DIR", default_value = "factory-report")]
    pub out: PathBuf,
    /// With --format html: how many of the latest failed trials get a page
    #[arg(long, value_name = "N", default_value_t = 500)]
    pub max_trajectories: usize,
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').parse::<f64>().ok();
    number
        .filter(|number| number.is_finite() && *number >= 0.0)
        .ok_or("expected a number, 0 or more")
}

#[derive(Args)]
pub struct CompareArgs {
    /// The baseline: a run's name, or COLUMN=GLOB terms joined by commas
    pub a: String,
    /// What is judged against it
    pub b: String,
    /// Count unmeasured trials as failed, as leaderboards do
    #[arg(long)]
    pub strict: bool,
    /// Within how many points of pass rate the sides are equivalent
    #[arg(long, value_name = "POINTS", default_value = "3", value_parser = percent)]
    pub margin: f64,
}

#[derive(Args)]
pub struct GateArgs {
    /// A run's name, or COLUMN=GLOB terms joined by commas
    #[arg(value_name = "SEL")]
    pub selector: String,
    /// Hold it against these trials, in place of the accepted runs
    #[arg(long, value_name = "SEL")]
    pub baseline: Option<String>,
    /// Make it the baseline of each harness and model in it
    #[arg(long, conflicts_with_all = ["baseline", "junit", "summary"])]
    pub accept: bool,
    /// With --accept: do not add like runs of the same harness version to the baseline
    #[arg(long, requires = "accept")]
    pub no_pool: bool,
    /// Where to write JUnit XML [default: gate/junit.xml in the store]
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// Where to write Markdown for a pull request [default: gate/summary.md in the store]
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    #[command(flatten)]
    pub tolerance: ToleranceArgs,
}

#[derive(Args)]
#[command(next_help_heading = "Gate")]
pub struct ToleranceArgs {
    /// How much a run's true pass rate varies for outside reasons, as a standard deviation
    #[arg(long, value_name = "POINTS", default_value = "0.7", value_parser = percent)]
    pub score_drift: f64,
    /// The rise in cost that is no regression
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = percent)]
    pub cost_tolerance: f64,
    /// The rise in time that is no regression
    #[arg(long, value_name = "PERCENT", default_value = "25", value_parser = percent)]
    pub time_tolerance: f64,
    /// The fall in cache share that is no regression
    #[arg(long, value_name = "POINTS", default_value = "5", value_parser = percent)]
    pub cache_tolerance: f64,
}
