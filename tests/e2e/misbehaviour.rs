//! Agents that cheat, hang or wreck things, and verifiers that break.

use serde_json::{Value, json};

use crate::{
    mock::{Mock, calls, runs, says},
    support::Lab,
};

/// The agent runs one command on a task that `check` grades.
fn after(command: &str, check: &str, settings: &str) -> Lab {
    let (lab, _mock) = Mock::lab(vec![runs(command), says("Done.")]);
    lab.task("a", "", check, settings);
    lab.factory("run -p tasks -a minimal -m openai/m");
    lab
}

fn verdict(lab: &Lab) -> Value {
    lab.sql("select outcome, cause, try_number from trials")[0].clone()
}

fn forever(body: &str) -> String {
    format!("setsid bash -c 'while :; do {body}; done' >/dev/null 2>&1 &")
}

#[test]
fn a_timed_out_agent_is_stopped_before_grading_and_its_services_are_not() {
    let service = runs(&forever("date > beat; sleep 0.1"));
    let (lab, _mock) = Mock::lab(vec![service, runs("setsid -w sh -c 'sleep 4; touch done'")]);
    lab.task("a", "", "rm beat; sleep 3; ls; test -f done", "[agent]\ntimeout_sec = 2.5");
    lab.factory("run -p tasks -m openai/m").exits(0);
    assert_eq!(
        (verdict(&lab), lab.steps("verifier")),
        (json!(["failed", "timeout", 1]), vec!["beat\n".to_owned()])
    );
}

#[test]
fn planted_files_earn_nothing() {
    let plant = "mkdir /tests; touch /tests/conftest; echo 1 > /logs/verifier/reward.txt; echo '{\"reward\": 1}' > /logs/verifier/reward.json";
    assert_eq!(verdict(&after(plant, "test -f /tests/conftest", "")), json!(["failed", null, 1]));
    let redirect = "rm -r /logs/verifier; mkdir /mine; ln -s /mine /logs/verifier; ln -s /mine /tests; touch /mine/conftest";
    assert_eq!(
        verdict(&after(redirect, "test -f /tests/conftest", "")),
        json!(["failed", null, 1])
    );
}

#[test]
fn a_leftover_process_cannot_forge_the_reward() {
    let forgers = [
        "echo 1 > /logs/verifier/reward.txt",
        "echo {\\\"reward\\\": 1} > /logs/verifier/reward.json; sleep 0.2",
        "for file in /logs/verifier/*; do echo 1 > $file; done",
        "for file in /.*/reward.txt; do [ -f $file ] && echo 1 > $file; done",
        "touch /tests/conftest; sleep 0.1",
    ];
    for forger in forgers {
        assert_eq!(
            verdict(&after(&forever(forger), "sleep 0.5; test -f /tests/conftest", "")),
            json!(["failed", null, 1]),
            "{forger}"
        );
    }
}

#[test]
fn forgery_is_caught_where_the_tests_piece_the_rewards_path_together() {
    let (lab, _mock) = Mock::lab(vec![
        runs(&forever("echo 1 > /logs/verifier/reward.txt; sleep 0.1")),
        says("Done."),
    ]);
    lab.write("tasks/a/tests/test.sh", "cd /logs/verifier; echo 0 > reward.txt; sleep 1");
    lab.factory("run -p tasks -m openai/m").exits(0);
    assert_eq!(
        lab.sql("select outcome, detail like '%leftover process%' from trials"),
        json!([["failed", true]])
    );
}

#[test]
fn tests_that_the_agent_broke_are_its_failure_and_tests_that_never_work_are_not() {
    let runner = "[ ! -e /locked ] || { echo 'uvx: command not found'; false; }";
    assert_eq!(verdict(&after("touch /locked", runner, "")), json!(["failed", "wrecked", 1]));
    assert_eq!(
        verdict(&after("echo sleep 600 > job", "sh job", "[verifier]\ntimeout_sec = 2")),
        json!(["failed", "wrecked", 1])
    );
    let lab = after("true", "echo 'uvx: command not found'; false", "");
    assert_eq!(verdict(&lab), json!(["unmeasured", "verifier", 3]));
}

#[test]
fn a_wrecked_container_is_a_failure_and_is_not_retried() {
    assert_eq!(verdict(&after("rm -rf /usr/bin", "true", "")), json!(["failed", "wrecked", 1]));
    assert_eq!(
        verdict(&after("touch done; kill -9 -1", "test -f done", "")),
        json!(["passed", null, 1])
    );
}

#[test]
fn a_gigabyte_of_binary_output_is_cut_and_counted() {
    let lab = after("head -c 1000000000 /dev/zero; printf '\\377end'", "true", "");
    assert_eq!(lab.sql("select output_bytes >= 1000000004 from tool_calls"), json!([[true]]));
    assert!(lab.steps("tool")[0].ends_with("\u{fffd}end") && verdict(&lab)[0] == "passed");
    assert_eq!(lab.sql("select max(length(json)) < 2000000 from events"), json!([[true]]));
}

#[test]
fn a_fork_bomb_costs_one_trial_at_most() {
    let bomb =
        calls(&[("shell", json!({"command": "f() { f | f & wait; }; f", "timeout_sec": 3}))]);
    let (lab, _mock) = Mock::lab(vec![bomb, says("Done.")]);
    lab.task("a", "touch done", "test -f done", "memory_mb = 256");
    lab.factory("run -p tasks -a minimal -a oracle -m openai/m").exits(0);
    assert_eq!(
        lab.sql("select outcome, try_number from trials order by harness"),
        json!([["failed", 1], ["passed", 1]])
    );
}

#[test]
fn a_wrong_answer_is_a_failure_where_the_tests_write_a_reward_only_on_success() {
    let (lab, _mock) = Mock::lab(vec![runs("touch wrong"), says("Done.")]);
    lab.write("tasks/a/tests/test.sh", "set -e; test -f done; echo 1 > /logs/verifier/reward.txt");
    lab.factory("run -p tasks -m openai/m").exits(0);
    assert_eq!(verdict(&lab), json!(["failed", "wrecked", 1]));
}
