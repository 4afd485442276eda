//! `factory tasks`, and suites with bad tasks in them.

use serde_json::{Value, json};

use crate::support::Lab;

fn verdicts(rows: &str) -> Value {
    rows.parse::<Value>()
        .unwrap()
        .as_array()
        .unwrap()
        .iter()
        .map(|row| (row["task"].as_str().unwrap(), row["verdict"].clone()))
        .collect()
}

#[test]
fn every_starter_task_passes_the_check_with_no_finding() {
    let rows = Lab::new().json("tasks check -p starter");
    let rows = rows.as_array().unwrap();
    assert!(
        rows.len() >= 30 && rows.iter().all(|row| row["verdict"] == "ok" && row["findings"] == ""),
        "{rows:#?}"
    );
}

#[test]
fn a_broken_task_is_found_and_left_out_of_past_reports_until_it_is_mended() {
    let lab = Lab::new();
    lab.simple_task("good");
    lab.task("free", "", "true", "");
    lab.task("unsolved", "", "false", "");
    lab.simple_task("moody");
    lab.write("tasks/moody/tests/test.sh", "echo 0.$(date +%N) > /logs/verifier/reward.txt");
    assert_eq!(lab.json("run -p tasks -a nop --name past")[0]["pass_rate"], 0.25);

    let checked = lab
        .factory("tasks check -p tasks --exclude-broken --format json")
        .exits(1)
        .prints("different rewards")
        .prints("no `timeout_sec`");
    assert_eq!(
        verdicts(&checked.stdout),
        json!({"free": "broken", "good": "ok", "moody": "broken", "unsolved": "broken"})
    );
    lab.factory("report past").prints("1/1").prints("Left out: free, because doing nothing passes");
    lab.factory("tasks include free").exits(0);
    lab.factory("tasks exclude GOOD --reason leaked").exits(0);
    let row = &lab.json("report past")[0];
    assert_eq!((&row["pass_rate"], &row["excluded"]), (&json!(1.0), &json!(3)));
    lab.simple_task("unsolved");
    assert_eq!(lab.json("run -p tasks -i unsolved -a oracle")[0]["passed"], 1);
}

#[test]
fn bad_tasks_stop_the_run_and_every_bad_file_line_and_key_is_named() {
    let lab = Lab::new();
    lab.task("a", "", "true", "cpus = 'two'\nmemory = 'lots'");
    lab.task("b", "", "true", "os = 'Windows'\ntpu = { type = 'v5' }");
    lab.task("c", "", "true", "memroy_mb = 5");
    lab.write("tasks/d/instruction.md", "Half a task.");
    let ran = lab
        .factory("run -p tasks -a nop")
        .exits(2)
        .says("3 tasks cannot run")
        .says("tasks/d/task.toml is missing");
    let ran = ran
        .says("tasks/a/task.toml:5: expected a number of cores")
        .says("tasks/a/task.toml:6: expected a size");
    ran.says("Windows (`os`) is not supported")
        .says("a TPU (`tpu`) is not supported")
        .says("did you mean `memory_mb`?");
    assert!(!lab.path("factory-data").exists());
    let linted = lab.factory("tasks check -p tasks --lint-only --format json").exits(1);
    assert_eq!(
        verdicts(&linted.stdout),
        json!({"a": "malformed", "b": "unsupported", "c": "ok", "d": "incomplete"})
    );
}
