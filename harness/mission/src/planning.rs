//! From a goal to a mission's folder.

use std::sync::Mutex;

use anyhow::{Result, ensure};
use factory_agent::Role;
use factory_records::Cause;
use futures::{FutureExt, future::BoxFuture};
use serde::Deserialize;

use crate::{
    Crew, Host, Mission, Plan, Site, Status,
    crew::{Office, Question},
    prompts,
};

const NO_ANSWER: &str = "Nobody can answer. Decide for yourself, and write the plan.";

/// Whoever can answer the planner's questions.
pub trait Client: Sync {
    /// None once they have gone.
    fn answer(&self, question: String) -> BoxFuture<'_, Option<String>>;
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Questions {
    questions: Vec<String>,
}

pub async fn plan(
    mission: Mission,
    goal: &str,
    client: Option<&dyn Client>,
    (crew, host, site): (&Crew, &dyn Host, &dyn Site),
) -> Result<Mission> {
    let office = Office { mission: Mutex::new(mission), crew, host };
    // The person's own words go into the outline, so that no planner's paraphrase replaces them.
    let (agreed, client) = (Mutex::new(String::new()), Mutex::new(client));
    let interview = |words: &str| {
        let Questions { questions } = factory_input::json_in(words).ok()?;
        let (present, agreed, client) =
            ((*client.lock().unwrap()).filter(|_| !questions.is_empty())?, &agreed, &client);
        let asked = async move {
            let mut answers = String::new();
            for question in questions {
                let Some(answer) = present.answer(question.clone()).await else {
                    *client.lock().unwrap() = None;
                    break;
                };
                answers += &format!("- {question}\n  {answer}\n");
            }
            *agreed.lock().unwrap() += &answers;
            answers + if client.lock().unwrap().is_none() { NO_ANSWER } else { "" }
        };
        Some(asked.boxed())
    };
    let (worktree, may_ask) = (site.open().await?, client.lock().unwrap().is_some());
    let question = Question {
        role: Role::Planner,
        subject: "plan",
        place: &site.place(&worktree),
        prompt: prompts::planner(goal, may_ask, site.is_isolated()),
        faults: &|plan: &Plan| {
            let begun = plan.features.iter().filter(|one| one.status != Status::Pending);
            begun
                .map(|one| format!("`{}` must have no status", one.id))
                .chain(plan.faults())
                .collect()
        },
        aside: Some(&interview),
    };
    let answer = office.ask(question, |_| ()).await;
    site.close(&worktree).await?;
    let plan = answer?.map_err(|why| office.stuck(Cause::Crashed, why))?;
    let agreed = Some(agreed.lock().unwrap().clone()).filter(|agreed| !agreed.is_empty());
    let agreed = agreed.map(|agreed| format!("# Agreed\n\n{agreed}\n")).unwrap_or_default();
    let outline =
        format!("# Goal\n\n{}\n\n{agreed}# Outline\n\n{}\n", goal.trim(), plan.outline.trim());
    let mut mission = office.mission.into_inner().unwrap();
    ensure!(
        !mission.folder.has_plan(),
        "there is already a mission `{}`\nhint: choose another --name",
        mission.folder.name()
    );
    mission.adopt(Plan { outline, ..plan })?;
    Ok(mission)
}
