//! The whole loop, through the same commands that a user would type.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, Result};
use factory_agent::Harness;
use factory_experiments::{Choice, Dossier};
use factory_reports::{Block, Format};
use factory_sandbox::docker::Engine;

use super::{decide, experiment, propose, run};
use crate::{
    Status,
    cli::{
        DecisionArgs, DemoArgs, ExperimentArgs, GridArgs, ProposeArgs, RunArgs, SandboxArgs,
        TaskArgs, TermsArgs,
    },
    lab::Lab,
    progress::tell,
    simulated,
};

const HARNESS: &str = "mine";
const BASELINE: &str = "baseline";
const REPORT: &str = "report.md";
/// A large gain takes few trials to find.
const EFFECT_POINTS: f64 = 30.0;
/// A spread of the starter tasks, two of them held out, that keeps the demo within a few minutes.
const TASKS: [&str; 8] = [
    "count-errors",
    "delete-temp-files",
    "unpack-archive",
    "fix-c-build",
    "fix-python-tests",
    "make-executable",
    "summarize-logs",
    "repair-shell-script",
];

pub async fn demo(format: Format, args: DemoArgs) -> Result<Status> {
    let program = env::current_exe()?;
    let models =
        if args.models.is_empty() { simulated::one_of_each_family("base") } else { args.models };
    let lab = Lab::new("factory-data".into(), format);
    let is_simulated =
        lab.models(&models, &[], &[]).await?.models.iter().any(|model| model.provider.simulated);
    Engine::connect().await?;
    let folder = new_lab_folder()?;
    env::set_current_dir(&folder)?;
    let minimal = Harness::built_in("minimal").context("the minimal harness is built in")?;
    minimal.write(&Harness::lab_folder(HARNESS), |_| true)?;
    tell(&format!(
        "This demo works in {}, on a copy of the minimal harness called `{HARNESS}`.",
        folder.display()
    ));
    if is_simulated {
        tell(
            "Its models are simulated: no key is needed, nothing is spent, and no figure is about a real model.",
        );
    }
    let grid = || GridArgs {
        sandboxes: SandboxArgs { concurrency: args.concurrency, ..SandboxArgs::default() },
        seed: Some(1),
        ..GridArgs::default()
    };

    stage(1, "Run every model on the same tasks", "run -p starter -a mine -m ...");
    let include =
        if args.include.is_empty() { TASKS.map(str::to_owned).to_vec() } else { args.include };
    let tasks = TaskArgs { paths: vec!["starter".to_owned()], include, ..TaskArgs::default() };
    let baseline = GridArgs { tasks, models, ..grid() };
    let status = run::run(
        &lab,
        RunArgs {
            harnesses: vec![HARNESS.to_owned()],
            grid: baseline,
            name: Some(BASELINE.to_owned()),
            resume: None,
            shard: None,
        },
    )
    .await?;
    if status != Status::Done {
        tell("Too many trials went unmeasured to go on; the lines above say why.");
        return Ok(status);
    }

    stage(2, "Find what the failures share", "propose");
    let (mut proposals, _) = propose::propose(&lab, ProposeArgs::default()).await?;
    // One that adds nothing to the prompt can be tested by forking, in far fewer trials.
    proposals.sort_by_key(|one| one.proposal.added_tokens > 0);
    let store = lab.open_store().await?;
    let mut tested = None;
    if let Some(id) = proposals.first().map(|first| first.proposal.id.clone()) {
        stage(
            3,
            "Test a proposal on each family",
            &format!("experiment {id} --effect {EFFECT_POINTS}"),
        );
        let terms = TermsArgs { effect: Some(EFFECT_POINTS / 100.0), ..TermsArgs::default() };
        let status = experiment::experiment(
            &lab,
            ExperimentArgs {
                proposals: vec![id.clone()],
                terms,
                grid: grid(),
                ..ExperimentArgs::default()
            },
        )
        .await?;
        if status != Status::Done {
            return Ok(status);
        }
        if let Some(families) =
            Dossier::find(&store, &id).await?.findings.and_then(|findings| findings.won_for())
        {
            stage(
                4,
                "Decide. That is an engineer's job; here the demo follows the evidence",
                &families.iter().fold(format!("approve {id}"), |line, family| {
                    format!("{line} --family {family}")
                }),
            );
            let decision = DecisionArgs {
                proposal: id.clone(),
                reason: None,
                by: Some("factory demo".to_owned()),
                harness: None,
            };
            decide::decide(&lab, Choice::Approved, decision, &families).await?;
        } else {
            stage(4, "Decide. The evidence does not back this change, so it stays open", "review");
            decide::review(&lab, None).await?;
        }
        tested = Some(Dossier::find(&store, &id).await?);
    }

    stage(5, "Report score, cost and time", "report");
    let mut report = factory_reports::scores(
        &factory_query::summary(&store, None, factory_query::By::USUAL).await?,
        None,
    );
    lab.print(&report)?;
    report.blocks.insert(0, Block::Heading("Score, cost and time".to_owned()));
    report
        .blocks
        .extend(tested.iter().flat_map(|dossier| factory_reports::dossier(dossier).blocks));
    report.write(Format::Markdown, &mut fs::File::create(REPORT)?)?;

    let next = proposals
        .get(1)
        .map_or("review".to_owned(), |second| format!("experiment {}", second.proposal.id));
    tell(&format!(
        "\nThe report is {}{}.",
        folder.join(REPORT).display(),
        if is_simulated { " (simulated models)" } else { "" }
    ));
    tell(&format!("Next, type: cd {} && {} {next}", folder.display(), program.display()));
    Ok(Status::Done)
}

fn stage(number: u8, title: &str, command: &str) {
    tell(&format!("\n{number}/5 {title}\n$ factory {command}"));
}

/// An earlier demo's folder is left as it is. The user's settings come along, for their models.
fn new_lab_folder() -> Result<PathBuf> {
    let numbered = (2..).map(|number| PathBuf::from(format!("factory-demo-{number}")));
    let folder = ["factory-demo".into()]
        .into_iter()
        .chain(numbered)
        .find(|folder: &PathBuf| !folder.exists())
        .unwrap_or_default();
    fs::create_dir(&folder).with_context(|| format!("cannot make {} here", folder.display()))?;
    if fs::exists(crate::lab::SETTINGS_FILE)? {
        fs::copy(crate::lab::SETTINGS_FILE, folder.join(crate::lab::SETTINGS_FILE))?;
    }
    Ok(folder)
}
