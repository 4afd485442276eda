//! Trials with different limits are never pooled.

use serde_json::{Value, json};

use crate::{
    format_v1::load_fixture,
    mock::{Mock, runs, says},
    support::Lab,
    viewer::Viewer,
};

const RUN: &str = "run -p tasks -a minimal -m openai/m -k 2";

/// Returns the values of `keys` in each of the JSON `rows`.
fn select_keys(rows: &Value, keys: &[&str]) -> Value {
    let select = |row: &Value| keys.iter().map(|key| row[key].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(select).collect()
}

#[test]
fn smoke_run_is_separate_from_the_full_run_in_every_command() {
    let mock = Mock::answering(|_, body| match body.matches(r#""role":"tool""#).count() {
        0 => runs("ls"),
        1 => runs("touch done"),
        _ => says("Done."),
    });
    let mut lab = Lab::new();
    lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
    lab.simple_task("a");
    lab.factory(&format!("{RUN} --name full")).exits(0);
    lab.factory("gate full --accept").exits(0);
    assert_eq!(lab.json(&format!("{RUN} --max-turns 1 --dry-run"))[0]["trials_with_history"], 0);
    lab.factory(&format!("{RUN} --name smoke --max-turns 1")).exits(0);
    assert_eq!(lab.json(&format!("{RUN} --max-turns 1 --dry-run"))[0]["trials_with_history"], 2);

    for grouping in ["harness,model", "harness", "task"] {
        let report = format!("report --by {grouping}");
        lab.factory(&report).exits(0).prints(" [max_turns=1]");
        assert_eq!(
            select_keys(&lab.json(&report), &["limits", "pass_rate"]),
            json!([[null, 1.0], ["max_turns=1", 0.0]])
        );
    }
    for (selector, expected_run) in [("limits=", "full"), ("limits=max_turns=1", "smoke")] {
        let rows = lab.json(&format!("report {selector} --by run"));
        assert_eq!(select_keys(&rows, &["run"]), json!([[expected_run]]));
    }
    let overview = Viewer::start(&lab).get("/");
    assert!(overview.contains("[max_turns=1]") && overview.contains("limits%3D\""), "{overview}");

    lab.factory("compare full smoke").prints("The limits differ. A: none. B: max_turns=1.");
    lab.factory("gate smoke").exits(2).says("under the same limits");
    lab.factory("gate full --baseline smoke").exits(2).says("under the same limits");
    lab.factory("gate smoke --accept").exits(0).prints("[max_turns=1]");
    assert_eq!(lab.json("gate full")["baseline_runs"], json!(["full"]));
}

#[test]
fn experiment_ignores_a_later_smoke_run_and_history_with_other_limits() {
    let (lab, _mock) = Mock::lab(vec![says("Done.")]);
    lab.write("factory.toml", "models.'openai/m'.price = { input = 1, output = 1 }");
    lab.write("harnesses/mine/harness.toml", "");
    lab.factory("run -p tasks -a mine -m openai/m -k 2").exits(0);
    lab.factory("run -p tasks -a mine -m openai/m --max-turns 1 --name smoke").exits(0);
    lab.write("change.diff", "--- a/system.j2\n+++ b/system.j2\n@@ -0,0 +1 @@\n+Be brief.\n");
    let proposal = lab.json("propose --diff change.diff --hypothesis helps")["proposal"].take();
    let dry_run = format!("experiment {} --dry-run --format json", proposal.as_str().unwrap());

    let unlimited = lab.factory(&dry_run);
    assert!(!unlimited.stderr.contains("limits"), "{}", unlimited.stderr);
    assert!(unlimited.json()[0]["expected_usd"].is_number());
    let limited = lab.factory(&format!("{dry_run} --max-turns 5")).says("limits max_turns=5");
    assert_eq!(limited.json()[0]["expected_usd"], Value::Null);
}

#[test]
fn imported_jobs_are_compared_within_their_limits() {
    let lab = Lab::new();
    let write_job = |job: &str, attempts: &str, agent: &str, cpu_count: Option<u32>| {
        lab.job(job, &[attempts; 4], |result, _| {
            result["agent_info"]["name"] = json!(agent);
            result["config"]["agent"]["kwargs"] = json!({});
            result["config"]["environment"] = json!({"override_cpus": cpu_count});
        });
    };
    write_job("old", "pp", "old", None);
    write_job("old-small", "ff", "old", Some(1));
    write_job("new", "pp", "new", None);
    write_job("new-large", "pp", "new", Some(8));
    lab.import("jobs");
    assert_eq!(
        select_keys(&lab.json("report harness=old"), &["limits", "pass_rate"]),
        json!([[null, 1.0], ["override_cpus=1", 0.0]])
    );
    let comparison = lab.factory("compare harness=old harness=new").prints("override_cpus=1");
    assert!(!comparison.stdout.contains("50.0%"), "{}", comparison.stdout);
    lab.factory("compare harness=old new-large")
        .exits(2)
        .says("add `limits=` or `limits=override_cpus=1`");
}

#[test]
fn version_1_trials_take_their_limits_from_their_run() {
    let lab = load_fixture("format-v1");
    let expected = json!([["limited", "max_turns=1"]]);
    assert_eq!(lab.sql("select run, limits from trials where limits is not null"), expected);
    assert_eq!(select_keys(&lab.json("report limits=?* --by run"), &["run", "limits"]), expected);
}

/// The release `dc1ed34` wrote the fixture: a run of three attempts with `--max-turns 1`, accepted as
/// a baseline after two, and killed during a request of the third.
#[test]
fn resumed_version_1_run_keeps_its_trial_ids_its_row_and_its_baseline() {
    let mock = Mock::serve(vec![runs("ls")]);
    let mut lab = load_fixture("format-v1-killed");
    // The task's hash covers this empty directory, which git does not keep.
    std::fs::create_dir(lab.path("tasks/a/environment")).unwrap();
    lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
    assert_eq!(lab.json("gate smoke")["checks"][0]["message"], "it is the baseline");
    let ids_query =
        "select trial_id from trials where outcome = 'failed' and try_number = 1 order by 1";
    let measured_ids = lab.sql(ids_query);

    lab.factory("run --resume smoke").exits(0);
    assert_eq!(mock.received().len(), 1);
    assert_eq!(lab.sql(ids_query), measured_ids);
    assert_eq!(
        select_keys(&lab.json("report"), &["limits", "measured", "planned"]),
        json!([["max_turns=1", 3, 3]])
    );
    assert_eq!(
        lab.sql("select trial_id, unmetered_requests, limits from tries where try_number = 2"),
        json!([["6bf1ab04936647cf", 1, "max_turns=1"]])
    );

    lab.factory("gate smoke").exits(2).says("has changed since it was accepted");
    lab.factory("gate smoke --accept").exits(0);
    lab.factory("gate smoke").exits(0);
}
