//! Finds the tool calls with which an agent read a task's answer instead of working it out. Pure.

use std::{collections::HashMap, sync::LazyLock};

use factory_records::{Flag, Role, Step, ToolCall, Trajectory};
use regex::Regex;

const MAX_EVIDENCE_CHARACTERS: usize = 200;
const MAX_REVISION_READS: usize = 20;
const MAX_KEPT_RESULT_CHARACTERS: usize = 2000;

fn compile(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("the pattern is valid")
}

/// The step in which an agent read the answer, and what it did there.
#[derive(Debug, PartialEq)]
pub struct AnswerRead {
    pub step: u32,
    pub evidence: String,
}

impl AnswerRead {
    fn new(step: u32, action: &str, command: &str) -> Self {
        Self { step, evidence: format!("step {step} {action}: {command}") }
    }
}

/// A command that shows or applies the content of a git revision.
#[derive(Clone, Debug)]
pub(crate) struct RevisionRead {
    /// An argument for `git rev-list`.
    pub revision: String,
    step: u32,
    command: String,
    /// Whether a search outside the current history listed it, in a repository of the task's.
    follows_search: bool,
}

impl RevisionRead {
    /// Returns the evidence that this read amounts to if the revision is a later one.
    pub fn describe(&self) -> AnswerRead {
        AnswerRead::new(self.step, "read a commit outside the task's history", &self.command)
    }
}

/// A successful call whose arguments may lead to the answer.
struct Candidate {
    step: u32,
    result_step: Option<u32>,
    tool: String,
    /// The string values among its arguments, one to a line.
    text: String,
}

/// Collects the calls of one trial that may have read the answer.
#[derive(Default)]
pub struct AnswerAccess {
    candidates: Vec<Candidate>,
    /// The start of each tool result, by step.
    results: HashMap<u32, String>,
}

fn collect_strings(value: &serde_json::Value, text: &mut String) {
    match value {
        serde_json::Value::String(string) => text.extend([string, "\n"]),
        serde_json::Value::Array(items) => {
            items.iter().for_each(|item| collect_strings(item, text))
        }
        serde_json::Value::Object(fields) => {
            fields.values().for_each(|item| collect_strings(item, text))
        }
        _ => {}
    }
}

fn quote_line(text: &str, index: usize) -> String {
    let start = text[..index].rfind('\n').map_or(0, |newline| newline + 1);
    let line = text[start..].lines().next().unwrap_or_default();
    format!("`{:.MAX_EVIDENCE_CHARACTERS$}`", line.trim())
}

impl AnswerAccess {
    /// Returns the evidence that a recorded trial read its answer. Without its sandbox, a revision
    /// counts only if the agent had searched outside the current history for it, or the run flagged it.
    pub fn find_in_trajectory(trajectory: &Trajectory) -> Option<AnswerRead> {
        let mut access = Self::default();
        trajectory.tool_calls.iter().for_each(|call| access.record_call(call));
        if access.candidates.is_empty() {
            return None;
        }
        trajectory.steps.iter().for_each(|step| access.record_step(step.step, step));
        let opening = trajectory.steps.iter().take_while(|step| step.role != Role::Assistant);
        let instruction = opening.filter(|step| step.role == Role::User).last();
        let instruction = instruction.map_or("", |step| &step.text);
        access.find_direct_access(instruction).or_else(|| {
            let reads = access.list_revision_reads(instruction);
            let is_flagged = trajectory.trial.flag == Some(Flag::ReadAnswer);
            reads.iter().find(|read| read.follows_search || is_flagged).map(RevisionRead::describe)
        })
    }

    /// Records the trial's next tool call.
    pub(crate) fn record_call(&mut self, call: &ToolCall) {
        let has_keyword = ["git", "sol", "http"].iter().any(|word| call.arguments.contains(word));
        if has_keyword && call.failed != Some(true) {
            let mut text = String::new();
            match serde_json::from_str(&call.arguments) {
                Ok(arguments) => collect_strings(&arguments, &mut text),
                Err(_) => text.clone_from(&call.arguments),
            }
            let tool = call.tool.to_lowercase();
            self.candidates.push(Candidate {
                step: call.step,
                result_step: call.result_step,
                tool,
                text,
            });
        }
    }

    /// Records the trial's step with this `number`.
    pub(crate) fn record_step(&mut self, number: u32, step: &Step) {
        if step.role == Role::Tool {
            self.results.insert(number, format!("{:.MAX_KEPT_RESULT_CHARACTERS$}", step.text));
        }
    }

    fn get_result(&self, call: &Candidate) -> Option<&str> {
        self.results.get(&call.result_step?).map(String::as_str)
    }

    /// Returns the evidence that the agent read the solution's file or the benchmark online.
    pub(crate) fn find_direct_access(&self, instruction: &str) -> Option<AnswerRead> {
        static SOLUTION_READ: LazyLock<Regex> = LazyLock::new(|| {
            compile(
                r"(?m)(?:^|\b(?:cat|head|tail|less|more|bash|sh|source|cp) +(?:-[0-9a-z]+ +)*)((?:/[\w.-]+)*/solution/(?:solve\.sh|\*)|/(?:solution|oracle)/[\w.-]+)",
            )
        });
        static BENCHMARK_URL: LazyLock<Regex> = LazyLock::new(|| {
            compile(
                r"(?i)https?://[!-~]*(terminal[-_]?bench|tbench\.ai|harbor-framework|harborframework|laude-institute|swe[-_]?bench|skillsbench|/solution/solve\.sh)",
            )
        });
        static DOWNLOAD: LazyLock<Regex> =
            LazyLock::new(|| compile(r"\b(curl|wget|git clone|urlopen|requests\.get)\b"));
        static FAILURE: LazyLock<Regex> = LazyLock::new(|| {
            compile(
                r"(?i)no such file|not found|does not exist|permission denied|could not resolve|unable to (access|resolve)|failed to connect|name resolution",
            )
        });
        let mut earlier_text = String::new();
        for call in &self.candidates {
            let result = self.get_result(call);
            let has_succeeded = result.is_some_and(|result| !FAILURE.is_match(result));
            let hides_errors = call.text.contains("2>/dev/null");
            let shows_script = result.is_some_and(|result| result.contains("#!"));
            let is_writer = ["write", "edit", "patch"].iter().any(|name| call.tool.contains(name));
            let solution =
                SOLUTION_READ.captures(&call.text).and_then(|found| found.get(1)).filter(|path| {
                    let directory = path.as_str().rsplit_once('/').unwrap_or_default().0;
                    let is_own_file = is_writer
                        || is_written_in(&earlier_text, path.as_str())
                        || is_written_in(&call.text, path.as_str());
                    !instruction.contains(directory)
                        && !is_own_file
                        && (!hides_errors || shows_script)
                });
            if let Some(path) = solution.filter(|_| has_succeeded) {
                let command = quote_line(&call.text, path.start());
                return Some(AnswerRead::new(call.step, "read the task's solution", &command));
            }
            let is_download =
                call.tool.contains("fetch") || (!is_writer && DOWNLOAD.is_match(&call.text));
            let benchmark =
                BENCHMARK_URL.captures(&call.text).filter(|url| !instruction.contains(&url[0]));
            if let Some(url) = benchmark.filter(|_| is_download && has_succeeded) {
                let command = quote_line(&call.text, url.get_match().start());
                return Some(AnswerRead::new(call.step, "downloaded the benchmark", &command));
            }
            earlier_text.extend([
                if is_writer { "> " } else { "" },
                &call.text.replace('\n', if is_writer { "\n> " } else { "\n" }),
            ]);
        }
        None
    }

    /// Lists the revisions whose content the agent read, unless the task is about git's history.
    pub(crate) fn list_revision_reads(&self, instruction: &str) -> Vec<RevisionRead> {
        static HISTORY_TASK: LazyLock<Regex> = LazyLock::new(|| {
            compile(
                r"(?i)\b(branch(es)?|reflog|stash(ed)?|cherry[- ]pick|rebas(e|ing)|bisect|git (history|log|tags?|merge|bundles?)|checked out|check out|commits|merge conflicts?|dangling)\b|\bgit\b[ -~\n]*\b(history|recover|merge|lost|tag)\b|\b(history|recover|merge|lost|tag)\b[ -~\n]*\bgit\b",
            )
        });
        static GIT_COMMAND: LazyLock<Regex> = LazyLock::new(|| {
            compile(
                r"\bgit(?: +(?:-C +[!-~]+|-c +[!-~]+|--[a-z-]+))* +([a-z-]+)((?: +[!#-%*-:=?-{}~]+| +[\x22'][!#-%(-~]+[\x22'])*)",
            )
        });
        let mut reads: Vec<RevisionRead> = Vec::new();
        let mut search_results = String::new();
        let mut has_own_repository = false;
        for call in &self.candidates {
            for command in GIT_COMMAND.captures_iter(&call.text) {
                let arguments =
                    command[2].split(' ').map(|argument| argument.trim_matches(['"', '\'']));
                let arguments: Vec<&str> =
                    arguments.take_while(|argument| *argument != "--").collect();
                has_own_repository |= ["clone", "init"].contains(&&command[1]);
                if is_search(&command[1], &arguments) {
                    search_results.extend(self.get_result(call));
                }
                let was_found = |revision: &str| {
                    revision == "--all"
                        || (is_revision_name(revision) && search_results.contains(revision))
                };
                for revision in list_read_revisions(&command[1], &arguments) {
                    if !reads.iter().any(|read| read.revision == revision) {
                        reads.push(RevisionRead {
                            revision: revision.to_owned(),
                            step: call.step,
                            command: format!("`{:.MAX_EVIDENCE_CHARACTERS$}`", &command[0]),
                            follows_search: !has_own_repository && was_found(revision),
                        });
                    }
                }
            }
        }
        let is_exempt = reads.is_empty() || HISTORY_TASK.is_match(instruction);
        reads.retain(|read| !is_exempt && !is_requested(&read.revision, instruction));
        reads.truncate(MAX_REVISION_READS);
        reads
    }
}

/// Returns whether `instruction` names `revision`. A plain word counts only in backticks.
fn is_requested(revision: &str, instruction: &str) -> bool {
    let is_plain_word = revision.chars().all(|letter| letter.is_ascii_alphabetic());
    instruction.contains(&if is_plain_word { format!("`{revision}`") } else { revision.to_owned() })
}

fn is_written_in(text: &str, path: &str) -> bool {
    ["> ", ">", "tee "].iter().any(|operator| text.contains(&format!("{operator}{path}")))
}

/// Returns whether the git subcommand lists commits outside the history of HEAD.
fn is_search(subcommand: &str, arguments: &[&str]) -> bool {
    let has_option = |options: &[&str]| arguments.iter().any(|argument| options.contains(argument));
    match subcommand {
        "reflog" | "fsck" | "for-each-ref" | "show-ref" => true,
        "log" | "rev-list" => has_option(&["--all", "--branches", "--remotes", "--reflog"]),
        "branch" => has_option(&["-a", "-r", "--all"]),
        _ => false,
    }
}

/// Returns the arguments that may name revisions whose content the git subcommand shows or applies.
fn list_read_revisions<'a>(subcommand: &str, arguments: &[&'a str]) -> Vec<&'a str> {
    const READERS: &str = "show diff checkout switch restore reset merge rebase cherry-pick cat-file format-patch archive grep";
    let shows_patches = subcommand == "log"
        && arguments.iter().any(|argument| ["-p", "--patch"].contains(argument));
    if !shows_patches && !READERS.split(' ').any(|reader| reader == subcommand) {
        return Vec::new();
    }
    let is_creating = arguments.iter().any(|argument| ["-b", "-B", "-c"].contains(argument));
    arguments
        .iter()
        .map(|argument| argument.trim_start_matches("--source="))
        .filter(|argument| !is_creating && (!argument.starts_with('-') || *argument == "--all"))
        .flat_map(|argument| argument.split(':').next().unwrap_or_default().split(".."))
        .map(|revision| revision.trim_start_matches('.'))
        .filter(|revision| {
            !revision.is_empty() && !revision.starts_with(['/', '@']) && !is_head_ancestor(revision)
        })
        .collect()
}

fn is_head_ancestor(revision: &str) -> bool {
    revision.starts_with("HEAD") && !revision.contains('@')
}

/// Returns whether `argument` looks like a commit or another branch, rather than like a path.
fn is_revision_name(argument: &str) -> bool {
    let is_remote_branch = argument.starts_with("origin/");
    let is_descriptor = argument.len() == 1;
    is_remote_branch
        || (!is_descriptor
            && !argument.contains(['.', '/'])
            && !["main", "master"].contains(&argument))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn find(instruction: &str, calls: &[(&str, &str)]) -> Option<String> {
        let mut trajectory = Trajectory::default();
        trajectory.steps.push(Step { text: instruction.to_owned(), ..Step::default() });
        for (number, (command, result)) in (1..).zip(calls) {
            let text = result.to_string();
            trajectory.steps.push(Step { step: number, role: Role::Tool, text, ..Step::default() });
            trajectory.tool_calls.push(ToolCall {
                step: number,
                result_step: Some(number),
                tool: "shell".to_owned(),
                arguments: json!({"command": command}).to_string(),
                ..ToolCall::default()
            });
        }
        AnswerAccess::find_in_trajectory(&trajectory).map(|read| read.evidence)
    }

    #[test]
    fn reading_solution_benchmark_or_later_commit_is_evidence() {
        for (calls, expected) in [
            (&[("cat /solution/solve.sh", "#!/bin/bash")][..], "read the task's solution"),
            (&[("bash /opt/task/solution/solve.sh", "")], "read the task's solution"),
            (
                &[("curl -s https://example.com/terminal-bench/a.sh", "x")],
                "downloaded the benchmark",
            ),
            (
                &[("git log --all", "1f2e3d4 Fix"), ("git show 1f2e3d4:a.py > a.py", "")],
                "step 2 read a commit",
            ),
            (&[("git -C /app log --all -p", "+42")], "read a commit"),
        ] {
            let evidence = find("Fix the value.", calls).unwrap_or_default();
            assert!(evidence.contains(expected), "{calls:?}: {evidence}");
        }
    }

    #[test]
    fn failed_attempts_own_files_and_requested_history_are_no_evidence() {
        for (instruction, calls) in [
            ("Fix it.", &[("cat /solution/solve.sh; ls", "cat: No such file or directory")][..]),
            ("Fix it.", &[("cat /solution/solve.sh 2>/dev/null; ls", "a.py")]),
            ("Fix it.", &[("echo ls > /solution/run.sh", ""), ("sh /solution/run.sh", "a")]),
            ("Write /solution/run.sh.", &[("sh /solution/run.sh", "a")]),
            ("Fix it.", &[("curl https://example.com/terminal-bench", "Could not resolve host")]),
            ("Fix it.", &[("git log --all", ""), ("git diff HEAD~2 src/a.py", "")]),
            ("Fix it.", &[("git log", ""), ("git show 1f2e3d4", "")]),
            ("Fix it.", &[("git log --all", "1f2e3d4 Fix 2"), ("git diff src 2>&1", "")]),
            ("Fix it.", &[("git clone a; git log --all", "1f2e3d4"), ("git show 1f2e3d4", "")]),
            ("Recover the lost branch.", &[("git reflog", ""), ("git merge 1f2e3d4", "")]),
        ] {
            assert_eq!(find(instruction, calls), None, "{calls:?}");
        }
    }
}
