//! A repository, and a scripted model for each of a mission's roles.

use serde_json::{Value, json};

use crate::{
    mock::{Canned, Mock, calls, runs, says},
    support::{Lab, git},
};

pub const RUN: &str = "mission run --sandbox local -m openai/m";
pub const FOLDER: &str = ".factory/missions/m";

/// A request, as the script needs it.
pub struct Heard {
    pub role: String,
    pub prompt: String,
    /// What the program has said since.
    pub replies: Vec<String>,
    pub results: Vec<String>,
}

impl Heard {
    pub fn of(body: &Value) -> Self {
        let texts = |role: &str| -> Vec<String> {
            let own = body["messages"].as_array().unwrap().iter().filter(|one| one["role"] == role);
            own.map(|one| one["content"].as_str().unwrap().to_owned()).collect()
        };
        let mut replies = texts("user");
        let prompt = replies.remove(0);
        let role = prompt.lines().find_map(|line| line.strip_prefix("Role: ")).unwrap().to_owned();
        Self { role, prompt, replies, results: texts("tool") }
    }

    pub fn is_on(&self, feature: &str) -> bool {
        self.role == "worker" && self.prompt.contains(&format!("<feature id=\"{feature}"))
    }

    /// Runs a command, and then hands off.
    pub fn works(&self, command: &str, issues: &[&str]) -> Canned {
        let handoff =
            json!({"summary": format!("I ran `{command}`."), "built": [], "issues": issues});
        if self.results.is_empty() { runs(command) } else { answers(handoff) }
    }

    /// A worker runs its feature's description, and a tester each assertion's tool.
    fn as_usual(&self, plan: &Value) -> Canned {
        let section = |start: &str| self.prompt.split(start).nth(1).unwrap().lines().skip(1);
        match self.role.as_str() {
            "planner" => answers(plan.clone()),
            "worker" => self.works(section("<feature ").next().unwrap(), &[]),
            "reviewer" => answers(json!({"findings": []})),
            "tester" if self.results.is_empty() => {
                let tools =
                    section("<assertions>").filter_map(|line| line.strip_prefix("  Tool: "));
                calls(
                    &tools
                        .map(|tool| ("shell", json!({"command": format!("{tool} && echo held")})))
                        .collect::<Vec<_>>(),
                )
            }
            "tester" => {
                let ids = section("<assertions>")
                    .filter_map(|line| Some(line.strip_prefix("- ")?.split_once(':')?.0));
                let result = |(id, seen): (&str, &String)| json!({"assertion": id, "passed": seen.contains("held"), "evidence": format!("I saw: {seen}")});
                answers(json!({"results": ids.zip(&self.results).map(result).collect::<Value>()}))
            }
            _ => answers(json!({"stop": "nobody expected me"})),
        }
    }
}

pub fn answers(answer: Value) -> Canned {
    says(&format!("Here it is:\n```json\n{answer:#}\n```"))
}

/// It fulfils the assertion of its own name.
pub fn feature(id: &str, milestone: &str, command: &str, dependencies: &[&str]) -> Value {
    json!({"id": id, "description": command, "skill": "shell", "milestone": milestone, "dependencies": dependencies, "fulfils": [id]})
}

/// Each feature, with the command that checks it.
pub fn plan(features: &[(Value, &str)]) -> Value {
    let assertion = |(feature, tool): &(Value, &str)| json!({"id": feature["id"], "behaviour": "It holds.", "tool": tool, "evidence": "Its output."});
    json!({
        "outline": "Small files.",
        "features": features.iter().map(|(feature, _)| feature.clone()).collect::<Value>(),
        "contract": features.iter().map(assertion).collect::<Value>(),
        "skills": {"shell": "Use the shell."},
    })
}

/// `script` answers first, where it wishes to.
pub fn crew(
    plan: Value,
    script: impl Fn(&Heard) -> Option<Canned> + Clone + Send + Sync + 'static,
) -> (Lab, Mock) {
    let mock = Mock::answering(move |_, body| {
        let heard = Heard::of(&serde_json::from_str(body).unwrap());
        script(&heard).unwrap_or_else(|| heard.as_usual(&plan))
    });
    let mut lab = Lab::new();
    lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
    lab.write("shared", "first\n");
    for line in ["init --quiet", "add shared", "commit --quiet --message first"] {
        git(&lab, line);
    }
    (lab, mock)
}

pub fn planned(
    plan: Value,
    script: impl Fn(&Heard) -> Option<Canned> + Clone + Send + Sync + 'static,
) -> (Lab, Mock) {
    let (lab, mock) = crew(plan, script);
    lab.factory("mission plan --sandbox local -m openai/m --name m Build").exits(0);
    (lab, mock)
}

pub fn heard(mock: &Mock) -> Vec<Heard> {
    mock.received().iter().map(|request| Heard::of(&request.json())).collect()
}

/// The prompt of each of a role's conversations.
pub fn prompts(mock: &Mock, role: &str) -> Vec<String> {
    let is_first =
        |one: &Heard| one.role == role && one.results.is_empty() && one.replies.is_empty();
    heard(mock).into_iter().filter(is_first).map(|one| one.prompt).collect()
}
