//! `mission`: long work on a person's own repository.

mod recorder;

use std::{
    fs,
    io::{IsTerminal, stdin},
    num::NonZeroUsize,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use factory_agent::{Ending, Harness, Kind};
use factory_mission::{Client, Crew, Folder, Halt, Host, Mission, Repository};
use factory_sandbox::{SandboxError, Workplace};
use futures::{FutureExt, future::BoxFuture};

use self::recorder::Recorder;
use crate::{
    Status,
    cli::{CrewArgs, MissionCommand, Place, PlanArgs},
    companion::next_line,
    lab::Lab,
    own_work::{Access, Premises},
    progress::tell,
    signals::cancel_on_signal,
};

pub async fn dispatch(lab: &Lab, command: MissionCommand) -> Result<Status> {
    let root = Folder::root()?;
    let find = |name: Option<String>| Folder::find(&root, name.as_deref());
    let (folder, status) = match command {
        MissionCommand::Plan(args) => return plan(lab, &root, args).await,
        MissionCommand::Run { mission, workers, crew } => {
            let mission = Mission::open(find(mission.name)?)?;
            (mission.folder.clone(), run(lab, &root, mission, &crew, workers).await?)
        }
        MissionCommand::Status(mission) => (find(mission.name)?, Status::Done),
        MissionCommand::Pause(mission) => (pause(find(mission.name)?).await?, Status::Done),
    };
    lab.print(&factory_reports::mission(&Mission::read(folder)?))?;
    Ok(status)
}

impl CrewArgs {
    /// The command that runs a mission with these options.
    fn to_run(&self, folder: &Folder) -> String {
        let options = [
            ("-a", Some(&self.harness).filter(|name| *name != "mission")),
            ("-m", self.model.as_ref()),
            ("--effort", self.effort.as_ref()),
        ];
        let options =
            options.into_iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", value?)));
        let roles = self.roles.iter().map(|(role, model)| format!(" --role {role}={model}"));
        let place = format!(" {}", self.sandbox.option(&self.image));
        let typed: String = options.chain([place]).chain(roles).collect();
        format!("factory mission run {}{typed}", folder.name())
    }
}

struct Terminal;

impl Client for Terminal {
    fn answer(&self, question: String) -> BoxFuture<'_, Option<String>> {
        tell(&format!("\n{question}"));
        next_line().boxed()
    }
}

async fn plan(lab: &Lab, root: &Path, args: PlanArgs) -> Result<Status> {
    let brief = args.brief.as_deref().map(factory_input::read_text).transpose()?;
    let goal = args.goal.clone().into_iter().chain(brief).collect::<Vec<_>>().join("\n\n");
    ensure!(!goal.trim().is_empty(), "the goal is empty\nhint: say what to build, in quotes");
    let folder = Folder::fresh(root, args.name.as_deref(), args.goal.as_ref().unwrap_or(&goal))?;
    let client = (args.interactive || (args.brief.is_none() && stdin().is_terminal()))
        .then_some(&Terminal as &dyn Client);
    let work = async |crew: &Crew, host: &dyn Host, place: &dyn Workplace| {
        let mut mission = Mission::open(folder.clone())?;
        let site = Repository::for_planning(place, &folder).await?;
        mission.set_budget(args.crew.budget)?;
        factory_mission::plan(mission, &goal, client, (crew, host, &site)).await.map(drop)
    };
    let status = staffed(lab, root, &folder, (&args.crew, args.crew.budget), work).await?;
    if status == Status::Done {
        lab.print(&factory_reports::mission(&Mission::read(folder.clone())?))?;
        tell(&format!(
            "Read and edit the plan in {}. To approve it: {}",
            folder.path.display(),
            args.crew.to_run(&folder)
        ));
    }
    Ok(status)
}

async fn run(
    lab: &Lab,
    root: &Path,
    mut mission: Mission,
    args: &CrewArgs,
    workers: Option<NonZeroUsize>,
) -> Result<Status> {
    let (folder, budget) = (mission.folder.clone(), args.budget.or(mission.progress.budget_usd));
    if mission.is_finished() {
        return Ok(Status::Done);
    }
    let work = async |crew: &Crew, host: &dyn Host, place: &dyn Workplace| {
        let site = Repository::new(place, &folder);
        if mission.progress.base.is_none() && site.is_dirty().await? {
            tell(
                "The mission starts from your last commit. It neither sees nor touches your uncommitted changes.",
            );
        }
        mission.set_budget(args.budget)?;
        factory_mission::run(mission, (crew, host, &site), workers).await
    };
    staffed(lab, root, &folder, (args, budget), work).await
}

async fn pause(folder: Folder) -> Result<Folder> {
    if folder.is_running() {
        folder.ask_to_pause()?;
        tell("Waiting for the work under way to end.");
    }
    while folder.is_running() {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(folder)
}

async fn crew(lab: &Lab, args: &CrewArgs, budget: Option<f64>) -> Result<(Harness, Crew)> {
    let harness = Harness::find(&args.harness)?;
    ensure!(
        harness.kind()? == Kind::Mission,
        "the harness `{}` is not of the kind `mission`\nhint: leave out -a",
        harness.name
    );
    let ids: Vec<String> =
        args.roles.iter().map(|(_, id)| id).chain(&args.model).cloned().collect();
    let mut registry = lab.registry(crate::simulated::any_of(&ids)?.then_some(&[])).await?;
    let crew = Crew::new(&harness, ("", ""), |role, named| {
        let asked = args.roles.iter().rfind(|(one, _)| *one == role).map(|(_, id)| id.as_str());
        let model = match asked.or(named) {
            Some(id) => registry.model(id, None)?,
            None => {
                let missing = || {
                    format!(
                        "no model is named for the {role}, or for all roles\nhint: add -m PROVIDER/MODEL, or set FACTORY_MODEL"
                    )
                };
                registry
                    .model(args.model.as_deref().with_context(missing)?, args.effort.as_deref())?
            }
        };
        if budget.is_some() {
            model.check_priced("--budget", None)?;
        }
        Ok(Arc::new(model))
    })?;
    Ok((harness, crew))
}

/// A container can write history and worktrees, but not the person's files, the plan, or what makes git run programs.
fn mounts(root: &Path, place: Place) -> Result<Vec<(PathBuf, Access)>> {
    let (git, work) = (root.join(".git"), root.join(Repository::work_folder()));
    ensure!(
        git.is_dir() || place == Place::Local,
        "{} is a linked worktree or a submodule, whose history a container cannot reach\nhint: work in the main checkout, or pass --sandbox local",
        root.display()
    );
    // A lab keeps its schemas in the same folder.
    const IGNORED: &str = "*\n!/*.schema.json\n";
    fs::create_dir_all(&work)
        .and_then(|()| fs::write(root.join(Folder::HOME).join(".gitignore"), IGNORED))
        .with_context(|| format!("cannot write {}", work.display()))?;
    let read = [root.to_owned(), git.join("config"), git.join("hooks")]
        .into_iter()
        .filter(|path| path.exists());
    Ok(read
        .map(|path| (path, Access::Read))
        .chain([git, work].map(|path| (path, Access::Write)))
        .collect())
}

/// Does `work` with a crew, a record and a place for commands, and says how it ended.
async fn staffed(
    lab: &Lab,
    root: &Path,
    folder: &Folder,
    (args, budget): (&CrewArgs, Option<f64>),
    work: impl AsyncFnOnce(&Crew, &dyn Host, &dyn Workplace) -> Result<()>,
) -> Result<Status> {
    let (harness, crew) = crew(lab, args, budget).await?;
    let (mounts, models) =
        (mounts(root, args.sandbox)?, crew.models().map(AsRef::as_ref).collect());
    let premises =
        Premises { place: args.sandbox, image: &args.image, folder: root, mounts, models };
    let (recorder, stop) =
        (Recorder::new(lab.create_store().await?, harness, folder.name()), cancel_on_signal()?);
    let ended = premises
        .enter(async |place| {
            stop.run_until_cancelled(work(&crew, &recorder, place)).await.transpose()
        })
        .await;
    recorder.finish().await?;
    let (why, status) = match ended.map_err(anyhow::Error::downcast) {
        Ok(Some(())) => return Ok(Status::Done),
        Ok(None) => ("it was interrupted".to_owned(), Status::TooMuchUnmeasured),
        Err(Ok(Halt::Ended(Ending::Unfunded))) => (
            "its budget is spent; a higher --budget lets it go on".to_owned(),
            Status::TooMuchUnmeasured,
        ),
        Err(Ok(Halt::Stuck(_, why))) => (why, Status::CheckFailed),
        Err(Ok(halt)) => (halt.to_string(), Status::TooMuchUnmeasured),
        Err(Err(error)) if error.is::<SandboxError>() => {
            (error.to_string(), Status::TooMuchUnmeasured)
        }
        Err(Err(error)) => return Err(error),
    };
    tell(&format!("The mission has stopped: {why}"));
    if folder.has_plan() {
        tell(&format!("To go on, after any edit to the plan: {}", args.to_run(folder)));
    }
    Ok(status)
}
