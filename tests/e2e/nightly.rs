//! `nightly` and shards, with a model that follows a script. `scripts/check_bucket.py` tries them on S3.

use std::{
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::{
    mock::{Canned, Mock, refusal, runs, says},
    support::{Lab, wait_until},
};

/// Told to be polite, it asks first.
fn worker(request: &str) -> Canned {
    match ["touch done", "Be polite", "Shall I?"].map(|text| request.contains(text)) {
        [true, ..] => says("Done."),
        [_, true, false] => says("Shall I?"),
        _ => runs("touch done"),
    }
}

fn lab(mock: &Mock, settings: &str) -> Lab {
    let lab = Lab::new();
    ["a", "b", "c"].into_iter().for_each(|name| lab.simple_task(name));
    lab.write("harnesses/mine/harness.toml", "");
    let model = format!(
        "[providers.p]\nbase_url = '{}'\nretries = 0\n[models.'p/m']\nprice = {{ input = 1, output = 1 }}",
        mock.url
    );
    lab.write("factory.toml", format!("{model}\n[nightly]\ntasks = ['tasks']\nharnesses = ['mine']\nmodels = ['p/m']\nattempts = 3\n{settings}"));
    lab
}

#[track_caller]
fn night(lab: &Lab, name: &str, code: i32) -> Value {
    serde_json::from_str(
        &lab.factory(&format!("nightly --name {name} --time-tolerance 10000 --format json"))
            .exits(code)
            .stdout,
    )
    .unwrap()
}

#[test]
fn a_regression_is_traced_and_its_remedy_tested_but_never_approved() {
    let mock = Mock::answering(|_, request| worker(request));
    let lab = lab(&mock, "budget = 5\neffect = 40\nrecheck_days = 0");
    let first = night(&lab, "one", 0);
    assert_eq!(
        (&first["checked"], &first["needs"][0]["command"]),
        (&json!(["p/m"]), &json!("factory gate one --accept"))
    );
    lab.factory("gate one --accept").exits(0);

    lab.write("harnesses/mine/system.j2", "Be polite.");
    let before = mock.received().len();
    let second = night(&lab, "two", 1);
    assert_eq!(
        (&second["checked"], &second["traced"][0]["cause"]),
        (&json!([]), &json!("stopping_early"))
    );
    let sent = mock.received().len();
    assert!((second["spend_usd"].as_f64().unwrap() - (sent - before) as f64 * 110e-6).abs() < 1e-9);
    assert!(
        lab.read("factory-report/summary.md").contains("Recommended: ship for all")
            && lab.read("factory-report/junit.xml").contains("<failure")
    );
    assert_eq!(lab.read("harnesses/mine/harness.toml"), "");

    lab.factory("report").exits(0).prints("Not counted: 1 experiment");
    assert_eq!(night(&lab, "two", 1), second);
    assert_eq!(mock.received().len(), sent, "a second start repeats nothing");

    let id = lab.json("review")[0]["proposal"].as_str().unwrap().to_owned();
    lab.factory(&format!("approve {id} --by tester")).exits(0);
    lab.factory("nightly --name three --time-tolerance 10000 --cost-tolerance 100").exits(0);
    assert_eq!(lab.json(&format!("review {id}"))["recommendation"], "keep for m");
}

#[test]
fn an_outage_is_no_regression_and_a_second_start_carries_on() {
    static IS_DOWN: AtomicBool = AtomicBool::new(false);
    let mock =
        Mock::answering(
            |_, request| if IS_DOWN.load(SeqCst) { refusal(500, "down") } else { worker(request) },
        );
    let lab = lab(&mock, "");
    night(&lab, "one", 0);
    lab.factory("gate one --accept").exits(0);
    IS_DOWN.store(true, SeqCst);
    assert_eq!(night(&lab, "two", 3)["missing"][0]["stage"], "run");
    IS_DOWN.store(false, SeqCst);

    lab.write("factory-report/grid.html", "mine");
    let again = night(&lab, "two", 3);
    assert_eq!((&again["measured"], &again["missing"][0]["stage"]), (&json!(9), &json!("site")));
    assert!(
        lab.read("factory-report/summary.md").contains("is not from an earlier report")
            && lab.path("factory-report/gate.md").exists()
    );

    lab.write("factory.toml", "[nightly]\n\nbudgit = 3");
    lab.factory("nightly").exits(2).says("factory.toml:3").says("budget");
}

#[test]
fn a_night_that_is_told_to_stop_says_so_and_goes_no_further() {
    let mock = Mock::answering(|_, request| match request.contains("Be slow") {
        true => runs("sleep 600"),
        false => worker(request),
    });
    let lab = lab(&mock, "budget = 5");
    lab.write("harnesses/mine/system.j2", "Be slow.");
    let mut night =
        lab.command(&["nightly"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| mock.received().iter().any(|one| one.json().to_string().contains("Be slow")));
    kill_process(Pid::from_child(&night), Signal::INT).unwrap();
    assert_eq!(night.wait().unwrap().code(), Some(3));
    let summary = lab.read("factory-report/summary.md");
    assert!(summary.contains("told to stop") && summary.contains("Nothing was proposed"));
}

#[test]
fn a_budget_needs_a_price_for_the_analyst() {
    let mock = Mock::answering(|_, request| worker(request));
    let lab = lab(&mock, "budget = 5\nanalyst = 'p/unpriced'");
    lab.factory("doctor").exits(1).prints("p/unpriced has no price");
    let found = night(&lab, "one", 3);
    assert_eq!(found["missing"][0]["stage"], "propose");
    assert!(found["spend_usd"].as_f64().unwrap() < 0.1, "nothing stays set aside");
}

#[test]
fn shards_make_one_run_and_a_missing_one_is_no_pass() {
    let mock = Mock::answering(|_, request| worker(request));
    let lab = lab(&mock, "budget = 1");
    night(&lab, "one", 0);
    lab.factory("gate one --accept").exits(0);
    assert_eq!(lab.json("nightly --name two --shard 1/2")["planned"], 5);
    lab.factory("gate two --time-tolerance 10000").exits(3).says("not begun: 2/2");
    lab.factory("nightly --name two --shard 1/3").exits(2).says("already has a run");
    lab.factory("run --resume two").exits(2).says("--shard I/2");
    lab.factory("run -p tasks --shard 1/2").exits(2).says("--name");

    assert_eq!(lab.json("nightly --name two --shard 2/2")["planned"], 4);
    assert_eq!(night(&lab, "two", 0)["measured"], 9);
    let budgets = lab.sql("select spec from runs where run = 'two'");
    assert!(
        budgets
            .as_array()
            .unwrap()
            .iter()
            .all(|spec| spec[0].as_str().unwrap().contains(r#""budget_usd":0.5"#)),
        "{budgets}"
    );
    lab.factory("runs remove two").exits(0);
    assert_eq!(lab.sql("select distinct run from trials"), json!([["one"]]));
}
