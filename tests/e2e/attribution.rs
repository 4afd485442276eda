//! Who is responsible for an error: the same answer in live runs and in imports.

use serde_json::{Value, json};

use crate::{
    fixtures::{atif, lines, reply, result},
    gateway::asks,
    mock::{Mock, refusal, runs, says},
    support::Lab,
};

const MALFORMED: &str = "a tool result has no tool call";

/// A provider's error, and the expected result of a trial that ends on it.
struct ErrorCase {
    /// Also the name of its task. The cases are in alphabetical order.
    name: &'static str,
    status: u16,
    /// LiteLLM's exception for `status`.
    class: &'static str,
    message: &'static str,
    has_earlier_reply: bool,
    outcome: &'static str,
    cause: &'static str,
}

const BAD_REQUEST: ErrorCase = ErrorCase {
    name: "case-malformed",
    status: 400,
    class: "BadRequestError",
    message: MALFORMED,
    has_earlier_reply: true,
    outcome: "failed",
    cause: "bad_request",
};
const PROVIDER: ErrorCase = ErrorCase { outcome: "unmeasured", cause: "provider", ..BAD_REQUEST };
const ERROR_CASES: [ErrorCase; 7] = [
    ErrorCase { name: "case-blocked", message: "content_filter", cause: "moderation", ..PROVIDER },
    ErrorCase { name: "case-budget", message: "Budget has been exceeded", ..PROVIDER },
    ErrorCase { name: "case-first", has_earlier_reply: false, ..PROVIDER },
    ErrorCase {
        name: "case-long",
        message: "prompt is too long",
        cause: "context_full",
        ..BAD_REQUEST
    },
    BAD_REQUEST,
    ErrorCase { name: "case-not-found", status: 404, class: "NotFoundError", ..PROVIDER },
    ErrorCase {
        name: "case-schema",
        status: 422,
        class: "UnprocessableEntityError",
        ..BAD_REQUEST
    },
];

fn build_exception(class: &str, message: &str) -> Value {
    json!({"exception_type": class, "exception_message": message})
}

/// Returns the exception that Harbor records for an agent that exited with 1.
fn build_exit_exception(class: &str, instruction: &str, stdout: &str) -> Value {
    let message =
        format!("Command failed (exit 1): run '{instruction}'\nstdout: {stdout}\nstderr: None");
    build_exception(class, &message)
}

/// Writes a Harbor trial with a reward of 0, and returns its directory.
fn write_failed_trial(
    lab: &Lab,
    job: &str,
    task: &str,
    exception: Value,
    steps: &[Value],
) -> String {
    let mut result = result(job, task, task, Some(0.0));
    result["exception_info"] = exception;
    let directory = lab.trial(&result);
    lab.put(&format!("{directory}/agent/trajectory.json"), &atif(&directory, steps));
    directory
}

#[test]
fn same_error_gets_same_cause_in_builtin_external_and_imported_trials() {
    let mock = Mock::answering(|_, request| {
        let case = ERROR_CASES.iter().find(|case| request.contains(case.name)).unwrap();
        match case.has_earlier_reply && !request.contains("tool_call_id") {
            true => runs("ls"),
            false => refusal(case.status, json!({"error": {"message": case.message}})),
        }
    });
    let mut lab = Lab::new();
    lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
    for case in &ERROR_CASES {
        lab.simple_task(case.name);
        let steps = Vec::from_iter(case.has_earlier_reply.then(|| reply("ls", "a.txt")));
        let raised = build_exception(case.class, case.message);
        write_failed_trial(&lab, "raised", case.name, raised, &steps);
        let stdout = format!("API Error: {} {}", case.status, case.message);
        let printed = build_exit_exception("NonZeroAgentExitCodeError", "Fix it.", &stdout);
        write_failed_trial(&lab, "printed", case.name, printed, &steps);
    }
    let requests = [asks("'$task'"), asks("'$task' tool_call_id")].concat();
    lab.bash_agent("scout", &format!("task=$(grep -o 'case-[a-z-]*')\n{requests}exit 1"), "");
    lab.factory("run -p tasks -m openai/m -a minimal --name builtin").exits(3);
    lab.factory("run -p tasks -m openai/m -a scout --name external").exits(3);
    lab.import("jobs");

    for run in ["builtin", "external", "raised", "printed"] {
        let is_live = ["builtin", "external"].contains(&run);
        let build_row = |case: &ErrorCase| {
            let try_count = if is_live && case.cause == "provider" { 3 } else { 1 };
            json!([case.name, case.outcome, case.cause, try_count])
        };
        let query = format!(
            "select task, outcome, cause, try_number from trials where run = '{run}' order by task"
        );
        assert_eq!(lab.sql(&query), ERROR_CASES.iter().map(build_row).collect::<Value>(), "{run}");
    }
    let details = lab.sql("select detail from trials where task = 'case-malformed'");
    for row in details.as_array().unwrap() {
        assert!(row[0].as_str().unwrap().contains(MALFORMED), "{row}");
    }
}

#[test]
fn work_is_graded_after_bad_request() {
    let (lab, _mock) = Mock::lab(vec![runs("touch done"), refusal(400, MALFORMED)]);
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0);
    assert_eq!(
        lab.sql("select outcome, cause, try_number from trials"),
        json!([["passed", null, 1]])
    );
}

#[test]
fn mission_that_sends_malformed_request_fails() {
    let (lab, _mock) = Mock::lab(vec![says("No plan."), refusal(400, MALFORMED)]);
    lab.factory("run -p tasks -a mission -m openai/m").exits(0);
    assert_eq!(
        lab.sql("select outcome, cause, reward, try_number from trials"),
        json!([["failed", "bad_request", 0.0, 1]])
    );
}

#[test]
fn imported_exit_is_provider_error_only_if_agent_reports_it() {
    const EXIT: &str = "NonZeroAgentExitCodeError";
    let lab = Lab::new();
    let outage =
        json!({"type": "error", "error": {"name": "APIError", "data": {"statusCode": 503}}});
    let tool_event = json!({"type": "tool_use", "output": "API Error: 503"});
    let tool_steps = [reply("cat server.log", "API Error: 503 Service Unavailable")];
    let synthetic =
        json!({"source": "agent", "model_name": "<synthetic>", "message": "API Error: 400 No."});
    let outage_log = lines(std::slice::from_ref(&outage));
    let recovered_log = lines(&[outage.clone(), tool_event]);
    let cases = [
        (build_exit_exception(EXIT, "Fix it.", &outage.to_string()), vec![], "", "provider"),
        (
            build_exit_exception(EXIT, "Fix it.", "{ ... [truncated]"),
            vec![],
            &outage_log,
            "provider",
        ),
        (Value::Null, vec![], &outage_log, "provider"),
        (build_exit_exception(EXIT, "Fix it.", "None"), vec![synthetic], "", "provider"),
        (
            build_exit_exception(EXIT, "Explain this:\nAPI Error: 503", "Killed"),
            vec![],
            "",
            "crashed",
        ),
        (
            build_exit_exception(EXIT, "Fix it.", "API Error: 503 Service Unavailable"),
            tool_steps.to_vec(),
            "",
            "crashed",
        ),
        (build_exit_exception(EXIT, "Fix it.", "None"), vec![], &recovered_log, "crashed"),
        (
            build_exit_exception(
                "NetworkConnectionError",
                "Fix it.",
                "Connection refused\nKeyError: 'a'",
            ),
            vec![],
            "",
            "crashed",
        ),
    ];
    for (index, (exception, steps, log, _)) in cases.iter().enumerate() {
        let directory =
            write_failed_trial(&lab, "job", &index.to_string(), exception.clone(), steps);
        lab.write(&format!("{directory}/agent/scout.txt"), log);
    }
    lab.import("jobs");
    let expected: Value = cases.iter().map(|(.., cause)| json!([cause])).collect();
    assert_eq!(lab.sql("select cause from trials order by task"), expected);
}

#[test]
fn imported_zero_stands_unless_runner_was_missing() {
    let lab = Lab::new();
    let outputs = [
        "Failed to fetch http://localhost:8080/notes: connection refused",
        "/tests/test.sh: line 2: wordcount: command not found",
        "/tests/test.sh: 2: cargo: not found",
    ];
    for (index, output) in outputs.iter().enumerate() {
        let directory = write_failed_trial(&lab, "job", &index.to_string(), Value::Null, &[]);
        lab.write(&format!("{directory}/verifier/test-stdout.txt"), output);
    }
    lab.import("jobs");
    assert_eq!(
        lab.sql("select outcome, cause from trials order by task"),
        json!([["failed", null], ["failed", null], ["unmeasured", "verifier"]])
    );
}

#[test]
fn export_then_import_keeps_cause_and_flag() {
    let source = Lab::new();
    let malformed = build_exception("BadRequestError", MALFORMED);
    write_failed_trial(&source, "job", "a", malformed, &[reply("ls", "a.txt")]);
    let mut tampered = result("job", "b", "b", Some(1.0));
    tampered["exception_info"] = build_exception("AgentTamperedError", "it replaced python3");
    source.trial(&tampered);
    source.trial(&result("job", "c", "c", Some(1.0)));
    std::fs::rename(source.path("jobs"), source.path("original")).unwrap();
    source.import("original");
    source.factory("export job").exits(0);

    // Only a live run sets a flag, so this one is written into the export.
    let files = walkdir::WalkDir::new(source.path("jobs")).into_iter().flatten();
    for file in files.filter(|file| file.file_name() == "result.json") {
        let path = file.path().to_str().unwrap();
        let mut result: Value = serde_json::from_str(&source.read(path)).unwrap();
        if result["task_name"] == "c" {
            result["agent_result"]["metadata"]["factory"]["trial"]["flag"] = json!("read_answer");
            source.put(path, &result);
        }
    }
    let flagged = Lab::new();
    flagged.import(source.path("jobs").to_str().unwrap());
    flagged.factory("export job").exits(0);
    let destination = Lab::new();
    destination.import(flagged.path("jobs").to_str().unwrap());
    assert_eq!(
        destination.sql("select outcome, cause, flag from trials order by task"),
        json!([
            ["failed", "bad_request", null],
            ["failed", "tampered", null],
            ["passed", null, "read_answer"]
        ])
    );
}

/// Runs one `command` as the agent on the task `a` of `prepare_task`, and returns the trial's
/// outcome, cause, try number and count of test runs.
fn run_trial(command: &str, prepare_task: impl Fn(&Lab)) -> Value {
    let mock = Mock::answering({
        let command = command.to_owned();
        move |_, request| {
            if request.contains("tool_call_id") { says("Done.") } else { runs(&command) }
        }
    });
    let mut lab = Lab::new();
    lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
    prepare_task(&lab);
    lab.factory("run -p tasks -a minimal -m openai/m");
    let row = lab.sql("select outcome, cause, try_number from trials")[0].clone();
    let query = format!(
        "select count(*) from steps where role = 'verifier' and trial_id = '{}'",
        lab.only_trial()
    );
    json!([row[0], row[1], row[2], lab.sql(&query)[0][0]])
}

fn remove_solution(lab: &Lab) {
    std::fs::remove_dir_all(lab.path("tasks/a/solution")).unwrap();
}

#[test]
fn runner_missing_from_image_is_unmeasured() {
    let unmeasured = json!(["unmeasured", "verifier", 3, 1]);
    // The solution shows that even an unknown runner is missing, and one that only it reaches.
    let with_solution = |lab: &Lab| lab.task("a", "touch done", "test -f done && rare-runner", "");
    assert_eq!(run_trial("touch done", with_solution), unmeasured);
    let without_solution = |lab: &Lab| {
        lab.task("a", "", "sh -c 'go test ./...'", "");
        remove_solution(lab);
    };
    assert_eq!(run_trial("true", without_solution), unmeasured);
}

#[test]
fn missing_command_that_task_asks_for_is_plain_failure() {
    let by_solution = |lab: &Lab| lab.task("a", "ln -s /bin/true /bin/cargo", "cargo test", "");
    assert_eq!(run_trial("true", by_solution), json!(["failed", null, 1, 2]));
    let by_instruction = |lab: &Lab| {
        lab.task("a", "", "cargo test", "");
        lab.write("tasks/a/instruction.md", "Install the Rust toolchain.\n");
        remove_solution(lab);
    };
    assert_eq!(run_trial("true", by_instruction), json!(["failed", null, 1, 1]));
}

#[test]
fn message_in_test_output_does_not_void_zero() {
    let plain_failure = json!(["failed", null, 1, 1]);
    let prepare_task = |lab: &Lab| {
        lab.task("a", "", "echo 'Failed to fetch http://localhost/notes'; sh program", "");
        remove_solution(lab);
    };
    let forge = "echo 'echo /tests/test.sh: line 2: uvx: command not found; false' > program";
    assert_eq!(run_trial(forge, prepare_task), plain_failure);
}

#[test]
fn runner_that_is_missing_only_once_gets_second_test_run() {
    let check = "[ ! -e offline ] || { rm offline; npm test; }";
    let prepare_task = |lab: &Lab| lab.task("a", "", check, "");
    assert_eq!(run_trial("touch offline", prepare_task), json!(["passed", null, 1, 2]));
}

#[test]
fn agent_is_stopped_once_no_command_can_start() {
    let (lab, mock) = Mock::lab(vec![runs("rm /bin/sh /bin/bash"), runs("echo 1"), runs("echo 2")]);
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0);
    assert_eq!(
        lab.sql("select outcome, cause, try_number from trials"),
        json!([["failed", "wrecked", 1]])
    );
    assert_eq!(mock.received().len(), 2);
}

#[test]
fn agent_continues_in_sh_after_bash_is_removed() {
    let restore = runs("mv /bash /bin/bash; touch done");
    let (lab, _mock) =
        Mock::lab(vec![runs("mv /bin/bash /bash"), runs("ls"), restore, says("Done.")]);
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0);
    assert_eq!(lab.sql("select outcome from trials"), json!([["passed"]]));
}
