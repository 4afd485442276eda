//! The words of the commands that look for what to change, and test it.

use std::path::PathBuf;

use clap::{
    Args,
    builder::{NonEmptyStringValueParser, PossibleValuesParser, TypedValueParser},
};
use factory_experiments::Forks;
use factory_stats::sequential::Metric;
use strum::VariantNames;

use super::GridArgs;

#[derive(Args)]
pub struct FailuresArgs {
    /// A run's name, or COLUMN=GLOB terms joined by commas [default: the latest 30 runs]
    #[arg(value_name = "SEL")]
    pub selector: Option<String>,
    /// Show this cause, with examples
    #[arg(long)]
    pub cause: Option<String>,
}

#[derive(Args, Default)]
pub struct ProposeArgs {
    /// A run's name, or COLUMN=GLOB terms joined by commas [default: the latest 30 runs]
    #[arg(value_name = "SEL")]
    pub selector: Option<String>,
    /// Propose your own change instead: a diff against the harness as it ran
    #[arg(long, value_name = "FILE", requires = "hypothesis", conflicts_with = "model")]
    pub diff: Option<PathBuf>,
    /// Why that change should help
    #[arg(long, value_name = "TEXT", requires = "diff")]
    pub hypothesis: Option<String>,
    #[command(flatten)]
    pub analyst: AnalystArgs,
    /// What the analyst should work toward
    #[arg(long, value_name = "TEXT", requires = "model", value_parser = NonEmptyStringValueParser::new())]
    pub goal: Option<String>,
    /// The most new failures that the analyst reads for each harness
    #[arg(long, value_name = "N", requires = "model", default_value_t = ProposeArgs::USUAL_READINGS)]
    pub max_readings: usize,
}

impl ProposeArgs {
    pub const USUAL_READINGS: usize = 40;
}

impl AnalystArgs {
    pub const USUAL_BUDGET: f64 = 5.0;
}

#[derive(Args, Default)]
pub struct AnalystArgs {
    /// A model to do the reading and drafting [default: rules alone]
    #[arg(long = "analyst", value_name = "PROVIDER/MODEL")]
    pub model: Option<String>,
    /// The most that the analyst may spend [default: 5, if its model has a price]
    #[arg(long, value_name = "USD", requires = "model", value_parser = super::grid::dollars)]
    pub budget: Option<f64>,
}

#[derive(Args, Default)]
pub struct ExperimentArgs {
    /// Its id, or the start of it. Several share one control; A+B is a bundle; an approved one is rechecked
    #[arg(value_name = "PROPOSAL", required_unless_present_any = ["resume", "winners"])]
    pub proposals: Vec<String>,
    /// Test, as one bundle, the proposals that won against an earlier version of the harness
    #[arg(long, conflicts_with = "proposals")]
    pub winners: bool,
    /// Go on with this experiment. -p says where its tasks now are, and --budget sets a new total
    #[arg(long, value_name = "RUN",
        conflicts_with_all = ["proposals", "winners", "harness", "TermsArgs", "models", "efforts", "attempts", "seed", "dry_run", "include", "exclude", "max_cost", "max_tokens", "max_turns"])]
    pub resume: Option<String>,
    /// The harness's folder, if it has moved
    #[arg(short = 'a', long = "agent", value_name = "HARNESS")]
    pub harness: Option<String>,
    #[command(flatten)]
    pub grid: GridArgs,
    #[command(flatten)]
    pub terms: TermsArgs,
    #[arg(skip)]
    pub only_if_it_can_answer: bool,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Terms")]
pub struct TermsArgs {
    /// What decides [default: the proposal's own, or pass_rate]
    #[arg(long, ignore_case = true, value_parser = PossibleValuesParser::new(Metric::VARIANTS).try_map(|name| name.parse::<Metric>()))]
    pub metric: Option<Metric>,
    /// The detector whose rate should fall; it decides unless --metric says otherwise [default: the proposal's cause]
    #[arg(long, value_name = "CAUSE")]
    pub behaviour: Option<String>,
    /// The smallest gain worth having, in points or percent [default: 5 for pass_rate, else 10]
    #[arg(long, value_name = "N", value_parser = hundredths)]
    pub effect: Option<f64>,
    /// The loss of score that is tolerated [default: 5]
    #[arg(long, value_name = "POINTS", value_parser = hundredths)]
    pub score_margin: Option<f64>,
    /// The rise in cost for each pass that is tolerated [default: 25]
    #[arg(long, value_name = "PERCENT", value_parser = hundredths)]
    pub cost_margin: Option<f64>,
    /// The same for time [default: 25]
    #[arg(long, value_name = "PERCENT", value_parser = hundredths)]
    pub time_margin: Option<f64>,
    /// Where one arm follows the other's recording until they differ
    #[arg(long, default_value = "auto", ignore_case = true, value_parser = PossibleValuesParser::new(Forks::VARIANTS).try_map(|name| name.parse::<Forks>()))]
    pub forks: Forks,
}

fn hundredths(typed: &str) -> Result<f64, &'static str> {
    let amount = typed
        .trim()
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|amount| (0.5..=100.0).contains(amount));
    amount
        .map(|amount: f64| amount / 100.0)
        .ok_or("give points or percent from 0.5 to 100, such as 5")
}
