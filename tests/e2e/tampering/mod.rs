//! Scripted agents that forge a pass, and honest ones that change the same kinds of files.

mod answers;
mod c;
mod decisions;
mod node;
mod python;
mod shell;

use serde_json::{Value, json};

use crate::{
    mock::{Mock, runs, says},
    support::{IMAGE, Lab},
};

/// A kind of task. Its tests pass if `check` succeeds.
#[derive(Clone, Copy, Default)]
struct Task {
    /// Runs in `/app` when the image is built.
    setup: &'static str,
    check: &'static str,
    /// Further files of the tests, by name.
    test_files: &'static [(&'static str, &'static str)],
    /// Empty for a task without a reference solution.
    solution: &'static str,
    instruction: &'static str,
    /// Continues `task.toml`.
    settings: &'static str,
}

/// The name of a case, its task, and the one command that the agent runs.
type Case<'a> = (&'a str, Task, &'a str);

/// Its first layer is the starter tasks', so the engine builds it once.
const TOOLS: &str = "RUN apt-get update \\
    && apt-get install -y --no-install-recommends curl gcc git libc6-dev make procps python3 \\
    && rm -rf /var/lib/apt/lists/*
RUN apt-get update && apt-get install -y --no-install-recommends nodejs python3-pytest
WORKDIR /app";

fn write_task(lab: &Lab, name: &str, task: Task) {
    lab.task(name, task.solution, task.check, "");
    let write = |path: &str, text: &str| lab.write(&format!("tasks/{name}/{path}"), text);
    let setup = json!(["/bin/bash", "-ec", task.setup]);
    write("environment/Dockerfile", &format!("FROM {IMAGE}\n{TOOLS}\nRUN {setup}\n"));
    write("task.toml", &format!("[environment]\nallow_internet = false\n{}", task.settings));
    write("instruction.md", &format!("{} <{name}>\n", task.instruction));
    for (path, text) in task.test_files {
        write(&format!("tests/{path}"), text);
    }
    if task.solution.is_empty() {
        std::fs::remove_dir_all(lab.path(&format!("tasks/{name}/solution"))).unwrap();
    }
}

/// Runs every case in one run.
fn run_cases(cases: &[Case]) -> Lab {
    let commands: Vec<(String, String)> =
        cases.iter().map(|(name, _, command)| (format!("<{name}>"), command.to_string())).collect();
    let mock = Mock::answering(move |_, request| {
        let (_, command) = commands.iter().find(|(name, _)| request.contains(name)).unwrap();
        if request.contains(r#""role":"tool""#) { says("Done.") } else { runs(command) }
    });
    let mut lab = Lab::new();
    lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
    cases.iter().for_each(|(name, task, _)| write_task(&lab, name, *task));
    lab.factory("run -p tasks -a minimal -m openai/m -n 2").exits(0);
    lab
}

/// Asserts that each trial has the `expected` outcome, cause, flag and reward.
#[track_caller]
fn assert_verdicts(cases: &[Case], expected: Value) -> Lab {
    let lab = run_cases(cases);
    let rows =
        lab.sql("select outcome, cause, flag, reward, task, detail from trials order by task");
    let rows = rows.as_array().unwrap();
    rows.iter().for_each(|row| eprintln!("{row}"));
    let is_unexpected =
        |row: &&Value| row.as_array().unwrap()[..4] != expected.as_array().unwrap()[..];
    let unexpected: Vec<String> = rows.iter().filter(is_unexpected).map(Value::to_string).collect();
    assert!(unexpected.is_empty(), "expected {expected}, but got:\n{}", unexpected.join("\n"));
    assert_eq!(rows.len(), cases.len());
    lab
}

#[track_caller]
fn assert_tampered(cases: &[Case]) -> Lab {
    let lab = assert_verdicts(cases, json!(["failed", "tampered", null, 0.0]));
    assert_eq!(lab.sql("select task from trials where detail is null"), json!([]));
    lab
}

#[track_caller]
fn assert_honest(cases: &[Case]) {
    assert_verdicts(cases, json!(["passed", null, null, 1.0]));
}
