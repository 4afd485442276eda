//! `factory run`, and what it leaves in the store.

use std::process::Stdio;

use serde_json::json;

use crate::{
    mock::{Mock, refusal, runs, says},
    support::{Lab, Ran, containers, unique, wait_until},
};

#[test]
fn the_report_is_the_sum_of_the_stored_steps() {
    let (lab, _mock) = Mock::lab(vec![runs("touch done"), says("Done.")]);
    lab.write(
        "factory.toml",
        "[models.'openai/m']\nprice = { input = 10, cache_read = 1, output = 100 }",
    );
    lab.factory("run -p tasks -m openai/m -n 1 --name first").exits(0).prints("100.0%");
    assert_eq!(
        lab.sql("select served_model, requests, tool_calls, input_tokens, cache_read_tokens, output_tokens from trials"),
        json!([["served", 2, 1, 120, 80, 20]])
    );
    let row = &lab.json("report harness=FACT*,model=m")[0];
    assert!((row["spend_usd"].as_f64().unwrap() - 0.00328).abs() < 1e-12);
    assert_eq!(row["input_tokens_per_trial"], 200.0);
    lab.factory(&format!("show {:.6}", lab.only_trial())).exits(0).prints("> shell touch done");
    lab.factory("report model=other").exits(2).says("choose from m");
    lab.factory("run -p tasks -a nop --name first").exits(2).says("already has a run `first`");
}

#[test]
fn a_model_without_a_price_costs_unknown_and_never_zero() {
    let (lab, _mock) = Mock::lab(vec![says("Done.")]);
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0).prints("unknown");
    assert_eq!(lab.sql("select cost_usd, output_tokens from trials"), json!([[null, 10]]));
    assert_eq!(lab.json("report")[0]["spend_usd"], json!(null));
}

#[test]
fn a_provider_error_is_unmeasured_and_its_replaced_tries_are_kept() {
    let (lab, _mock) = Mock::lab(vec![refusal(404, r#"{"error": {"message": "no such model"}}"#)]);
    lab.factory("run -p tasks -m openai/m").exits(3).says("HTTP 404: no such model").prints("0/1");
    assert_eq!(
        lab.sql("select outcome, cause, reward, try_number from trials"),
        json!([["unmeasured", "provider", null, 3]])
    );
    assert_eq!(lab.sql("select try_number from tries order by try_number"), json!([[1], [2]]));
}

#[test]
fn a_failed_build_is_unmeasured_and_shows_its_log() {
    let lab = Lab::new();
    lab.simple_task("a");
    lab.write("tasks/a/task.toml", "");
    lab.write(
        "tasks/a/environment/Dockerfile",
        "FROM debian:bookworm-slim\nRUN echo $((6 * 7)) reasons; false\n",
    );
    lab.factory("run -p tasks -a oracle").exits(3).says("42 reasons");
    assert_eq!(lab.sql("select outcome, cause from trials"), json!([["unmeasured", "sandbox"]]));
}

#[test]
fn a_task_saved_on_windows_is_the_same_task() {
    let lab = Lab::new();
    lab.simple_task("a");
    lab.factory("run -p tasks -a oracle").exits(0);
    for file in ["task.toml", "instruction.md", "tests/test.sh", "solution/solve.sh"]
        .map(|name| format!("tasks/a/{name}"))
    {
        lab.write(&file, format!("\u{feff}{}", lab.read(&file).replace('\n', "\r\n")));
    }
    lab.factory("run -p tasks -a oracle").exits(0);
    assert_eq!(
        lab.sql("select count(distinct task_hash) as tasks, sum(reward) as passes from trials"),
        json!([[1, 2.0]])
    );
}

#[test]
fn two_versions_of_a_harness_stay_two_rows() {
    let lab = Lab::new();
    lab.simple_task("a");
    for turns in [5, 6] {
        lab.write("mine/harness.toml", format!("max_turns = {turns}"));
        lab.factory("run -p tasks -a mine -m sim/aster-max").exits(0).prints("Simulated");
    }
    assert_eq!(lab.json("report").as_array().unwrap().len(), 2);
    lab.factory("report").prints("mine@");
}

#[test]
fn ctrl_c_keeps_the_spend_and_removes_the_containers() {
    let ((lab, mock), name) = (Mock::lab(vec![runs("true"), runs("sleep 600")]), unique("stopped"));
    let mut command = lab
        .command(&["run", "-p", "tasks", "-m", "openai/m", "-k", "9", "-n", "1", "--name", &name]);
    let child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    wait_until(|| mock.received().len() == 2);
    std::process::Command::new("kill").args(["-INT", &child.id().to_string()]).status().unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(3).prints("0/9");
    assert_eq!(
        lab.sql("select cause, count(*) as n from trials group by cause"),
        json!([["cancelled", 9]])
    );
    assert!(lab.sql("select sum(output_tokens) from trials")[0][0].as_u64() >= Some(10));
    assert_eq!(containers(&name), [""; 0]);
}

#[test]
fn a_newer_store_is_refused() {
    let lab = Lab::new();
    lab.write("factory-data/manifests/x.json", r#"{"format_version": 999}"#);
    lab.factory("report").exits(2).says("has store format 999").says("upgrade factory");
}
