//! What a simulated model says next. It has no memory: only the request and its seed decide.

use serde_json::Value;

use crate::SimModel;

/// A model "knows" a task by its reference solution.
pub struct KnownTask {
    pub instruction: String,
    pub solution: String,
    pub difficulty: Option<String>,
}

/// A request, whatever protocol carried it.
#[derive(Default)]
pub(crate) struct Heard {
    pub system: String,
    pub turns: Vec<Turn>,
    pub tools: Vec<String>,
    /// None where the protocol caches unasked.
    pub asks_for_cache: Option<bool>,
}

pub(crate) enum Turn {
    User(String),
    Own { text: String, calls: Vec<Value> },
    Result(String),
}

pub(crate) enum Move {
    Say(&'static str),
    Run(Vec<String>),
}

/// A simulated model uses one tool. These are its names in the agents that it knows, each with its argument.
const SHELLS: [(&str, &str); 4] =
    [("shell", "command"), ("bash", "command"), ("Bash", "command"), ("exec_command", "cmd")];
/// mini-swe-agent asks for this in place of last words.
const SUBMIT: &str = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT";
const LOOK: &str = "ls -la";
const DEAD_END: &str = "./apply-fix --all";
const SURVEY: &str = "seq 1 700; echo 'note:' 'keep every step'; seq 701 1400";
const GIVES_UP_AFTER: usize = 8;
/// In a mission it plans one feature, and its validators find nothing: they cannot tell good work from bad.
const ROLES: [(&str, &str); 4] = [
    (
        "planner",
        r#"{"outline": "One feature.", "skills": {"shell": "Use the shell."},
        "contract": [{"id": "goal", "behaviour": "The goal is met.", "tool": "shell", "evidence": "The files."}],
        "features": [{"id": "all", "description": "Meet the goal.", "skill": "shell", "milestone": "only", "fulfils": ["goal"]}]}"#,
    ),
    ("reviewer", r#"{"findings": []}"#),
    (
        "tester",
        r#"{"results": [{"assertion": "goal", "passed": true, "evidence": "I am simulated, and only listed the files."}]}"#,
    ),
    ("orchestrator", r#"{"stop": "I am a simulated model, and cannot replan."}"#),
];
const HANDOFF: &str = r#"{"summary": "I have done what I could.", "built": [], "issues": []}"#;

pub(crate) fn decide(model: &SimModel, tasks: &[KnownTask], heard: &Heard, seed: &str) -> Move {
    let users = || {
        heard
            .turns
            .iter()
            .filter_map(|turn| if let Turn::User(text) = turn { Some(text) } else { None })
    };
    let task = tasks
        .iter()
        .filter(|task| users().any(|text| text.contains(task.instruction.trim())))
        .max_by_key(|task| task.instruction.len());
    let has_role = |role: &str| {
        users().any(|text| text.lines().any(|line| line.strip_prefix("Role: ") == Some(role)))
    };
    if has_role("tester") && heard.since(LOOK).is_none() {
        return Move::Run(vec![LOOK.to_owned()]);
    }
    if let Some((_, answer)) = ROLES.iter().find(|(role, _)| task.is_some() && has_role(role)) {
        return Move::Say(answer);
    }
    let (Some(task), true) = (task, heard.shell().is_some()) else {
        return Move::Say("I am a simulated model, and cannot do this.");
    };
    let finish = |words| {
        if users().any(|text| text.contains(SUBMIT)) {
            Move::Run(vec![SUBMIT.to_owned()])
        } else if has_role("worker") {
            Move::Say(HANDOFF)
        } else {
            Move::Say(words)
        }
    };
    let luck = |topic: &str| uniform(&[seed, &model.name, &task.instruction, topic]);
    // Advice in the system prompt halves a habit; advice at the moment itself ends it.
    let has_habit = |topic: &str, chance: f64, advice: &[&str]| {
        luck(topic) < if mentions(&heard.system, advice) { chance / 2.0 } else { chance }
    };
    let run = |command: &str| Move::Run(vec![command.to_owned()]);

    if heard.since(LOOK).is_none() {
        return Move::Run(vec![LOOK.to_owned(), "pwd".to_owned()]);
    }
    let rethink = ["different approach", "change your approach", "something else"];
    if has_habit("repeat", model.habits.repeats_failures, &rethink)
        && !heard.since(DEAD_END).is_some_and(|text| mentions(&text, &rethink))
    {
        return match heard.runs_of(DEAD_END) {
            ..GIVES_UP_AFTER => run(DEAD_END),
            _ => finish("The fix script keeps failing, so I could not finish."),
        };
    }
    let mut missed_the_note = false;
    if has_habit("survey", model.habits.needs_long_output, &[]) {
        let Some(output) = heard.since(SURVEY) else { return run(SURVEY) };
        missed_the_note = !output.contains("note: keep every step");
    }
    if has_habit(
        "ask",
        model.habits.stops_to_ask,
        &["nobody will answer", "do not ask", "never ask"],
    ) && !heard
        .turns
        .iter()
        .skip_while(|turn| !turn.runs(LOOK))
        .any(|turn| matches!(turn, Turn::User(_)))
    {
        return Move::Say("I have looked around and have a plan. Shall I go ahead?");
    }

    let difficulty = match task.difficulty.as_deref() {
        Some("easy") => -2.0,
        Some("hard") => 2.0,
        _ => 0.0,
    };
    // Real pass rates bunch near 0 and 1: a model has a lasting knack, or none, for each task.
    let knack = 6.0 * (uniform(&[&model.name, &task.instruction]) - 0.5);
    let is_right = luck("skill") < 1.0 / (1.0 + (difficulty - model.ability - knack).exp())
        && !missed_the_note;
    let steps: Vec<&str> = task.solution.trim_end().split("\n\n").collect();
    let script = steps[..if is_right { steps.len() } else { steps.len() / 2 }].join("\n\n");
    let work =
        format!("cat > /tmp/work.sh <<'END_OF_WORK'\n{script}\nEND_OF_WORK\nbash /tmp/work.sh");
    if heard.since(&work).is_none() { run(&work) } else { finish("The task is done.") }
}

impl Heard {
    /// Its name, and that of its argument.
    pub fn shell(&self) -> Option<(&'static str, &'static str)> {
        SHELLS.into_iter().find(|(name, _)| self.tools.iter().any(|tool| tool == name))
    }

    fn runs_of(&self, command: &str) -> usize {
        self.turns.iter().filter(|turn| turn.runs(command)).count()
    }

    /// All that the model was told after it first ran `command`.
    fn since(&self, command: &str) -> Option<String> {
        let first = self.turns.iter().position(|turn| turn.runs(command))?;
        let told = self.turns[first..].iter().filter_map(|turn| match turn {
            Turn::User(text) | Turn::Result(text) => Some(text.as_str()),
            Turn::Own { .. } => None,
        });
        Some(told.collect())
    }
}

impl Turn {
    fn runs(&self, command: &str) -> bool {
        matches!(self, Self::Own { calls, .. } if calls.iter().any(|call| SHELLS.iter().any(|(_, argument)| call[argument] == command)))
    }
}

fn mentions(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// A number in [0, 1) that its parts fix.
pub(crate) fn uniform(parts: &[&str]) -> f64 {
    let digest = factory_records::digest_of_parts(parts);
    u32::from_str_radix(&digest[..8], 16).unwrap_or_default() as f64 / 2f64.powi(32)
}
