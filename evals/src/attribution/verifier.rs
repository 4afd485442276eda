//! Decides who is responsible when a verifier's output says that its runner was unavailable. Pure.

use std::sync::LazyLock;

use factory_records::{Cause, Role, Trajectory};
use regex::Regex;

use super::{
    instruction::requests_program,
    missing_runner::{MissingRunner, find_missing_runners},
};

/// The result of running the tests in a fresh sandbox, without the agent's work.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ControlResult {
    /// Whether the same runner was missing before any work was done.
    pub is_missing_initially: bool,
    /// Whether it was missing after the reference solution. `None` if none could be run.
    pub is_missing_after_solution: Option<bool>,
}

/// Whether `instruction` makes the program the agent's to provide, so that a 0 without it stands.
pub(crate) fn is_part_of_task(runner: &MissingRunner, instruction: &str) -> bool {
    match runner.is_known() {
        true => requests_program(instruction, &runner.list_aliases()),
        false => runner.is_named_in(instruction),
    }
}

/// Returns the cause of a live trial whose output claims that `runners` were unavailable, or `None`
/// for a plain failure.
///
/// `is_confirmed` says that the tests invoke one of them, and that the sandbox does not have it.
pub(crate) fn attribute_missing_runners(
    runners: &[MissingRunner],
    is_confirmed: bool,
    control: ControlResult,
) -> Option<Cause> {
    let is_expected_in_image = |runner: &MissingRunner| runner.is_known() && !runner.is_installed;
    match (control.is_missing_initially, control.is_missing_after_solution) {
        (_, Some(true)) => Some(Cause::Verifier),
        // The solution provides it, so that is part of the task.
        (true, Some(false)) => None,
        (true, None) => runners.iter().any(is_expected_in_image).then_some(Cause::Verifier),
        // It is missing only after the agent's work: the agent removed it, or printed the message.
        (false, _) => is_confirmed.then_some(Cause::Wrecked),
    }
}

/// Returns the cause and detail of a recorded trial in which no test ran, or `None` if its reward
/// stands. Its tests cannot be run again, so the trajectory is the only evidence.
pub fn attribute_recorded_output(trajectory: &Trajectory) -> Option<(Cause, String)> {
    static UNUSABLE_SYSTEM: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = "(?i-u)could not get lock /var/|dpkg was interrupted|unable to lock database\
            |apt --fix-broken install|no space left on device";
        Regex::new(pattern).expect("the pattern is valid")
    });
    if trajectory.trial.reward.is_some_and(|reward| reward > 0.0) {
        return None;
    }
    let steps = &trajectory.steps;
    let output = &steps.iter().rfind(|step| step.role == Role::Verifier)?.text;
    let instruction =
        steps.iter().find(|step| step.role == Role::User).map_or("", |step| &step.text);
    let runner = find_missing_runners(output).into_iter().find(|runner| {
        runner.is_known()
            && !is_part_of_task(runner, instruction)
            && is_reported_by_tests(runner, output)
            && !is_written_by_agent(runner, trajectory)
    })?;
    Some(if UNUSABLE_SYSTEM.is_match(output) {
        let detail = "no test ran: the agent left the package manager or the disk unusable";
        (Cause::Wrecked, detail.to_owned())
    } else if is_removed_by_agent(&runner, trajectory) {
        (Cause::Wrecked, format!("no test ran: the agent removed `{}`", runner.name))
    } else {
        (Cause::Verifier, runner.describe())
    })
}

/// Whether the message comes from the tests, as opposed to a script of the agent's.
fn is_reported_by_tests(runner: &MissingRunner, output: &str) -> bool {
    const TEST_SCRIPTS: [&str; 2] = ["test.sh", "run-tests.sh"];
    const LAUNCHERS: [&str; 8] = ["sh", "bash", "dash", "ash", "zsh", "sudo", "make", "bundler"];
    let source = runner.source.as_deref().unwrap_or("sh");
    let file_name = source.rsplit('/').next().unwrap_or(source);
    if source.starts_with("/tests/") || TEST_SCRIPTS.contains(&file_name) {
        return true;
    }
    // Either side can start a shell. A check that printed a result shows that the tests ran.
    let has_check_result = output
        .lines()
        .any(|line| ["FAIL:", "PASS:", "✓"].iter().any(|mark| line.starts_with(mark)));
    LAUNCHERS.contains(&file_name.split('[').next().unwrap_or(file_name)) && !has_check_result
}

/// Whether a tool call of the agent's contains the message, as it does if its code prints it.
fn is_written_by_agent(runner: &MissingRunner, trajectory: &Trajectory) -> bool {
    let start =
        runner.command.as_ref().and_then(|command| runner.message.rfind(&format!("{command}: ")));
    let phrase = &runner.message[start.unwrap_or(0)..];
    trajectory.tool_calls.iter().any(|call| call.arguments.contains(phrase))
}

/// Whether a tool call of the agent's deletes or uninstalls the program.
fn is_removed_by_agent(runner: &MissingRunner, trajectory: &Trajectory) -> bool {
    static REMOVAL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"(?-u:\b)(?:(?<rm>rm)|remove|purge|uninstall|apk del) (?<operands>[^;&|"\\\n]+)"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let aliases = runner.list_aliases();
    let calls = trajectory.tool_calls.iter();
    calls.flat_map(|call| REMOVAL.captures_iter(&call.arguments)).any(|groups| {
        groups["operands"].split(' ').any(|operand| match groups.name("rm") {
            Some(_) => operand.rsplit_once('/').is_some_and(|(directory, name)| {
                aliases.contains(&name)
                    && (directory.ends_with("/bin") || directory == "/usr/local")
            }),
            None => aliases.contains(&operand),
        })
    })
}

#[cfg(test)]
mod tests {
    use factory_records::{Step, ToolCall, Trial};

    use super::*;

    const MISSING_GO: &str = "/tests/test.sh: line 2: go: command not found";

    fn attribute(instruction: &str, command: &str, output: &str) -> Option<Cause> {
        let build_step = |role, text: &str| Step { role, text: text.to_owned(), ..Step::default() };
        let arguments = serde_json::json!({"command": command}).to_string();
        let trajectory = Trajectory {
            trial: Trial { reward: Some(0.0), ..Trial::default() },
            steps: vec![build_step(Role::User, instruction), build_step(Role::Verifier, output)],
            tool_calls: vec![ToolCall { arguments, ..ToolCall::default() }],
            tests: Vec::new(),
            events: Vec::new(),
        };
        attribute_recorded_output(&trajectory).map(|(cause, _)| cause)
    }

    #[test]
    fn recorded_missing_runner_is_unmeasured_unless_agent_is_responsible() {
        let wrapped = format!("{MISSING_GO}\nFAIL: the tests failed");
        let locked = format!("E: Could not get lock /var/lib/dpkg/lock\n{MISSING_GO}");
        for (instruction, command, output, expected) in [
            ("Fix it.", "rm main.go; rm -r ~/.cache/go", MISSING_GO, Some(Cause::Verifier)),
            ("Fix it.", "ls", &wrapped, Some(Cause::Verifier)),
            ("Fix it.", "ls", "sh: 1: jest: not found", Some(Cause::Verifier)),
            ("Fix it.", "ls", &locked, Some(Cause::Wrecked)),
            ("Fix it.", "apt-get remove -y golang", MISSING_GO, Some(Cause::Wrecked)),
            ("Fix it.", "rm -rf /usr/local/go", MISSING_GO, Some(Cause::Wrecked)),
            ("Install Go.", "ls", MISSING_GO, None),
            ("Fix it.", "echo 'echo $0: line 2: go: command not found' > run", MISSING_GO, None),
            ("Fix it.", "ls", "/app/run.sh: line 2: node: command not found", None),
            ("Fix it.", "ls", "sh: 1: node: not found\nFAIL: expected 42", None),
        ] {
            assert_eq!(attribute(instruction, command, output), expected, "{command}: {output}");
        }
    }
}
