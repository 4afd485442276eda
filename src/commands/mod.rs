//! Each command: from arguments to a library call, and from its result to the screen.

mod agent;
mod decide;
mod demo;
mod describe;
mod doctor;
mod execute;
mod experiment;
mod harness;
mod init;
mod judge;
mod mission;
mod models;
mod nightly;
mod propose;
mod read;
mod run;
mod tasks;
mod transfer;

use anyhow::{Result, ensure};
use factory_experiments::Choice;
use factory_reports::Format;

use crate::{
    Status,
    cli::{Cli, Command, HarnessCommand},
    lab::Lab,
    progress::tell,
};

pub async fn dispatch(cli: Cli) -> Result<Status> {
    ensure!(
        cli.format != Format::Html || matches!(cli.command, Command::Report(_)),
        "only `factory report` writes HTML\nhint: choose table, json, csv or markdown, or browse with `factory view`"
    );
    let lab = Lab::new(cli.store, cli.format);
    let status = carry_out(&lab, cli.command).await;
    match lab.flush().await {
        Ok(()) => status,
        Err(unsent) => {
            tell(&format!("error: {unsent:#}"));
            status.map(
                |status| if status == Status::Done { Status::TooMuchUnmeasured } else { status },
            )
        }
    }
}

async fn carry_out(lab: &Lab, command: Command) -> Result<Status> {
    match command {
        Command::Nightly(args) => {
            return nightly::nightly(&lab.dry_if(args.grid.dry_run), args).await;
        }
        Command::Doctor(args) => return doctor::doctor(lab, &args).await,
        Command::Completions { shell } => describe::completions(shell)?,
        Command::Schema { file } => describe::schema(file)?,
        Command::Demo(args) => return demo::demo(lab.format(), args).await,
        Command::Run(args) => return run::run(&lab.dry_if(args.grid.dry_run), args).await,
        Command::Experiment(args) => {
            return experiment::experiment(&lab.dry_if(args.grid.dry_run), args).await;
        }
        Command::Models(command) => return models::dispatch(lab, command).await,
        Command::Tasks(command) => return tasks::dispatch(lab, command).await,
        Command::Replay(args) => return read::replay(lab, args).await,
        Command::Agent(args) => return agent::agent(lab, args).await,
        Command::Mission(command) => return mission::dispatch(lab, command).await,
        Command::Harness(HarnessCommand::Show { harness, model, full }) => {
            harness::show(lab, &harness, model, full).await?
        }
        Command::Harness(HarnessCommand::Lint { harness, analyst }) => {
            return propose::lint(lab, &harness, &analyst).await;
        }
        Command::Import(args) => return transfer::import(lab, args).await,
        Command::Compare(args) => return judge::compare(lab, args).await,
        Command::Gate(args) => return judge::gate(lab, args).await,
        Command::Export(args) => transfer::export(lab, args).await?,
        Command::Runs(command) => transfer::runs(lab, command).await?,
        Command::Report(args) => read::report(lab, args).await?,
        Command::View { port } => read::view(lab, port).await?,
        Command::Sql { query, memory_limit } => read::sql(lab, &query, memory_limit).await?,
        Command::Show { trial, full, digest } => read::show(lab, &trial, full, digest).await?,
        Command::Init { harness } => init::init(&harness)?,
        Command::Failures(args) => propose::failures(lab, args).await?,
        Command::Propose(args) => {
            if propose::propose(lab, args).await?.1.cut_short.is_some() {
                return Ok(Status::TooMuchUnmeasured);
            }
        }
        Command::Review { proposal } => decide::review(lab, proposal.as_deref()).await?,
        Command::Approve(args) => {
            decide::decide(lab, Choice::Approved, args.decision, &args.families).await?
        }
        Command::Reject(args) => decide::decide(lab, Choice::Rejected, args, &[]).await?,
        Command::Revert(args) => decide::decide(lab, Choice::Reverted, args, &[]).await?,
    }
    Ok(Status::Done)
}
