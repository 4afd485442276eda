//! Importing and exporting graded results.

use std::fs;

use serde_json::{Value, json};

use crate::{
    fixtures::{KEY, atif, failure, reply, result},
    mock::{Mock, refusal, runs, says},
    support::Lab,
};

const NO_RUNNER: &str = "test.sh: line 9: uvx: command not found";

fn simple(lab: &Lab, name: &str) -> String {
    let folder = lab.trial(&result("night", "a", name, Some(1.0)));
    lab.put(
        &format!("{folder}/agent/trajectory.json"),
        &atif(name, &[reply("ls", "one\ntwo"), reply("pwd", "/app")]),
    );
    lab.write(
        &format!("{folder}/verifier/test-stdout.txt"),
        "= short test summary info =\nPASSED t.py::one\n",
    );
    folder
}

#[test]
fn a_trial_keeps_its_steps_tests_tokens_and_both_costs() {
    let lab = Lab::new();
    let folder = simple(&lab, "a__1");
    let mut first = reply("ls", "one");
    first["metrics"]["extra"] = json!({"cache_creation_input_tokens": 400});
    lab.put(&format!("{folder}/agent/trajectory.json"), &atif("s", &[first, reply("pwd", "/app")]));
    assert_eq!(lab.import("jobs"), [1, 0, 0]);
    assert_eq!(
        lab.sql("select run, model, family, source_model, outcome, agent_seconds, steps, tool_calls from trials"),
        json!([["night", "claude-sonnet-4", "claude", "anthropic/claude-sonnet-4-20250514", "passed", 60.0, 3, 2]])
    );
    // At $3, $0.30, $3.75 and $15 a million.
    assert_eq!(
        lab.sql("select input_tokens, cache_read_tokens, cache_write_tokens, output_tokens, cost_usd, reported_cost_usd, computed_cost_usd from trials"),
        json!([[1600, 1000, 400, 200, 1.0, 1.0, 0.0096]])
    );
    assert_eq!(
        lab.sql("select step, result_step, arguments from tool_calls order by step")[1],
        json!([4, 5, r#"{"command":"pwd"}"#])
    );
    assert_eq!(lab.sql("select test, status from tests"), json!([["t.py::one", "passed"]]));
    lab.factory(&format!("show {:.5}", lab.only_trial()))
        .exits(0)
        .prints("> bash pwd")
        .prints("t.py::one");
}

#[test]
fn the_outcome_follows_whose_fault_it_was_and_the_reward_stays() {
    let lab = Lab::new();
    let locked = format!("E: Could not get lock /var/lib/dpkg/lock-frontend\n{NO_RUNNER}");
    let cases = [
        (Some(1.0), Some("AgentTimeoutError"), "", json!(["passed", null, 1.0])),
        (None, Some("AgentTimeoutError"), "", json!(["failed", "timeout", null])),
        (Some(0.0), Some("ApiRateLimitError"), "", json!(["unmeasured", "provider", 0.0])),
        (None, Some("DaytonaError"), "", json!(["unmeasured", "sandbox", null])),
        (None, Some("KeyError"), "", json!(["failed", "crashed", null])),
        (Some(0.0), None, NO_RUNNER, json!(["unmeasured", "verifier", 0.0])),
        (Some(0.0), None, &locked, json!(["failed", "wrecked", 0.0])),
        (Some(0.5), None, "", json!(["failed", null, 0.5])),
    ];
    for (at, (reward, exception, output, _)) in cases.iter().enumerate() {
        let mut result = result("night", &at.to_string(), &at.to_string(), *reward);
        result["exception_info"] = exception.map_or(Value::Null, failure);
        lab.write(&format!("{}/verifier/test-stdout.txt", lab.trial(&result)), output);
    }
    lab.factory("import jobs")
        .exits(0)
        .prints("1 scored as failures although the verifier ran no test");
    assert_eq!(
        lab.sql("select outcome, cause, reward from trials order by task"),
        cases.map(|case| case.3).into_iter().collect::<Value>()
    );
}

#[test]
fn variants_stay_apart_and_endpoints_do_not_count() {
    let lab = Lab::new();
    let settings = [
        json!({"temperature": 0, "api_base": "a"}),
        json!({"api_base": "b", "temperature": 0.0}),
        json!({"temperature": 1}),
    ];
    for (at, kwargs) in settings.into_iter().enumerate() {
        let mut result = result("night", "a", &at.to_string(), Some(1.0));
        result["config"]["agent"]["kwargs"] = kwargs;
        lab.trial(&result);
    }
    lab.import("jobs");
    assert_eq!(
        lab.sql("select count(*) as n, max(attempt) from trials group by harness_hash order by n"),
        json!([[1, 1], [2, 2]])
    );
}

#[test]
fn a_trial_is_stored_once_and_a_job_may_grow_or_be_resumed() {
    let lab = Lab::new();
    let folder = simple(&lab, "a__1");
    lab.put("jobs/night/a__2/config.json", &result("night", "a", "a__2", None)["config"]);
    assert_eq!(lab.import(&format!("{folder} jobs jobs/night")), [2, 0, 0]);
    assert_eq!(lab.json("report")[0]["planned"], 2, "the unfinished trial is in the same row");

    fs::remove_dir_all(lab.path("jobs/night/a__2")).unwrap();
    simple(&lab, "a__3");
    fs::rename(lab.path("jobs/night"), lab.path("moved")).unwrap();
    assert_eq!(lab.import("moved"), [1, 0, 1]);
    fs::remove_file(lab.path("moved/a__1/agent/trajectory.json")).unwrap();
    assert_eq!(lab.import("moved"), [0, 0, 2], "a poorer copy changes nothing");
    assert_eq!(
        lab.sql("select run, count(*), sum(steps) from trials group by run"),
        json!([["night", 2, 6]])
    );

    let mut other = result("another", "a", "a__1", Some(0.0));
    other["id"] = json!("its own");
    lab.trial(&other);
    lab.put("jobs/another/config.json", &json!({"job_name": "night"}));
    assert_eq!(lab.import("jobs"), [1, 0, 0]);
    assert_eq!(
        lab.sql("select count(distinct run) from trials"),
        json!([[2]]),
        "two jobs of one name are two runs"
    );
}

#[test]
fn steps_subagents_and_continuations_count_once() {
    let lab = Lab::new();
    let mut result = result("night", "a", "a__1", Some(0.5));
    let step = |name| json!({"step_name": name, "agent_execution": result["agent_execution"]});
    result["step_results"] = json!([step("one"), step("two"), step("three")]);
    (result["agent_result"], result["agent_execution"]) = (Value::Null, Value::Null);
    let folder = lab.trial(&result);

    let (mut delegates, mut copied) = (reply("ask", "done"), reply("ask", "done"));
    delegates["observation"]["results"][0]["subagent_trajectory_ref"] = json!([{"trajectory_id": "inner"}, {"trajectory_path": "helper.json"}, {"trajectory_path": "trajectory.json"}]);
    let (mut main, mut inner) = (atif("s", &[delegates]), atif("s", &[reply("inner", "")]));
    inner["trajectory_id"] = json!("inner");
    (main["subagent_trajectories"], main["continued_trajectory_ref"]) =
        (json!([inner]), json!("trajectory.cont-1.json"));
    copied["is_copied_context"] = json!(true);
    for place in [format!("{folder}/steps/one/agent"), "loose".to_owned()] {
        lab.put(&format!("{place}/trajectory.json"), &main);
        lab.put(&format!("{place}/helper.json"), &atif("h", &[reply("helper", "")]));
        lab.put(
            &format!("{place}/trajectory.cont-1.json"),
            &atif("s", &[copied.clone(), reply("more", "")]),
        );
    }
    lab.put(
        &format!("{folder}/steps/two/agent/trajectory.json"),
        &atif("t", &[reply("first", "")]),
    );
    // As with `resume_trajectory`.
    lab.put(
        &format!("{folder}/steps/three/agent/trajectory.json"),
        &atif("t", &[reply("first", ""), reply("last", "")]),
    );

    assert_eq!(lab.import("loose"), [1, 0, 0]);
    assert_eq!(
        lab.sql("select outcome, requests, output_tokens from trials"),
        json!([[null, 4, 400]])
    );
    assert_eq!(lab.import("jobs"), [1, 0, 0]);
    assert_eq!(
        lab.sql("select run, requests, output_tokens, agent_seconds from trials"),
        json!([["night", 6, 600, 180.0]]),
        "the trial holds the loose log"
    );
    assert_eq!(
        lab.sql("select distinct subagent from steps order by 1 nulls last"),
        json!([["helper"], ["inner"], [null]])
    );
}

#[test]
fn a_terminal_bench_run_is_read_from_either_level_and_named_for_its_folder() {
    let lab = Lab::new();
    let trial = |task: &str, resolved: Value, mode: &str| json!({"id": task, "task_id": task, "trial_name": task, "is_resolved": resolved, "failure_mode": mode, "total_input_tokens": 0, "parser_results": {"test_it": "passed"}});
    let results = [trial("a", json!(true), "unset"), trial("b", Value::Null, "test_timeout")];
    for run in ["20260301_scout_gpt-5/first", "20260301_scout_gpt-5/first/copy"] {
        lab.put(&format!("{run}/run_metadata.json"), &json!({"run_id": "first", "uuid": "u", "agent_name": "Scout", "task_ids": ["a", "b", "c"]}));
        lab.put(&format!("{run}/results.json"), &json!({"results": results}));
        lab.put(&format!("{run}/a/a/results.json"), &results[0]);
    }
    assert_eq!(lab.import("."), [3, 0, 0]);
    assert_eq!(
        lab.sql("select model, outcome, cause, input_tokens from trials order by task"),
        json!([
            ["gpt-5", "passed", null, null],
            ["gpt-5", "unmeasured", "verifier", null],
            ["gpt-5", "unmeasured", "cancelled", null]
        ])
    );
    assert_eq!(lab.import(". --model opus-4.1 --harness mine"), [0, 3, 0]);
    assert_eq!(lab.import("."), [0, 0, 3]);
    assert_eq!(
        lab.sql("select distinct harness, model from trials"),
        json!([["mine", "claude-opus-4-1"]])
    );
}

#[test]
fn a_bad_file_costs_only_itself_and_is_named() {
    let lab = Lab::new();
    let [cut, empty, deep, huge, linked, _] =
        ["1", "2", "3", "4", "5", "6"].map(|name| simple(&lab, name));
    let [cut, deep, huge] =
        [cut, deep, huge].map(|folder| format!("{folder}/agent/trajectory.json"));
    lab.write(&cut, &lab.read(&cut)[..200]);
    lab.write(&format!("{empty}/result.json"), "");
    lab.write(
        &deep,
        lab.read(&deep)
            .replace("\"ls\"", &format!("{}{}", "[".repeat(100_000), "]".repeat(100_000))),
    );
    fs::File::create(lab.path(&huge)).unwrap().set_len(1 << 40).unwrap();
    lab.write("private.txt", "not for the store");
    let output = lab.path(&format!("{linked}/verifier/test-stdout.txt"));
    fs::remove_file(&output).unwrap();
    std::os::unix::fs::symlink(lab.path("private.txt"), output).unwrap();

    let ran = lab.factory("import jobs").exits(2).says("Files skipped: 5");
    ran.prints("1/agent/trajectory.json: it is cut off")
        .prints("2/result.json: it is empty")
        .prints("128 levels")
        .prints("512 MiB")
        .prints("leads out");
    assert_eq!(
        lab.sql("select count(*), sum(steps) from trials where outcome = 'passed'"),
        json!([[5, 6]])
    );
    assert!(!lab.steps("verifier").concat().contains("not for the store"));
    simple(&lab, "1");
    lab.factory("import jobs/night/1").exits(0);
    assert_eq!(lab.sql("select count(*), sum(steps) from trials"), json!([[5, 9]]));
    lab.factory("import private.txt").exits(2).says("found nothing to import");
}

#[test]
fn files_as_windows_saves_them_give_the_same_rows() {
    let lab = Lab::new();
    simple(&lab, "a__1");
    lab.import("jobs");
    for file in walkdir::WalkDir::new(lab.path("jobs"))
        .into_iter()
        .flatten()
        .filter(|entry| entry.path().is_file())
    {
        let text =
            format!("\u{feff}{}", fs::read_to_string(file.path()).unwrap().replace('\n', "\r\n"));
        let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(file.path(), if file.file_name() == "result.json" { wide } else { text.into() })
            .unwrap();
    }
    let show = format!("show {}", lab.only_trial());
    lab.import("jobs --store again");
    assert_eq!(lab.json(&show), lab.json(&format!("{show} --store again")));
}

#[test]
fn secrets_reach_the_model_but_not_the_store_and_replay_still_holds() {
    let (mut lab, mock) = Mock::lab(vec![
        runs("cat /key; touch done"),
        runs(&format!("echo {KEY} plain-but-secret")),
        says("Done."),
    ]);
    lab.env.push(("MY_SERVICE_TOKEN", "plain-but-secret".to_owned()));
    lab.write("tasks/a/instruction.md", "Use it.");
    lab.write(
        "tasks/a/tests/test.sh",
        format!(
            "#!/bin/sh\necho {KEY} | tee /logs/verifier/log.txt; echo 1 > /logs/verifier/reward.txt"
        ),
    );
    lab.factory("run -p tasks -m openai/m").exits(0);
    assert_eq!(String::from_utf8_lossy(&mock.received()[2].body).matches(KEY).count(), 2);
    let id = lab.only_trial();
    let requests = lab.json(&format!("replay {id}"));
    assert_eq!(
        requests.as_array().unwrap().iter().filter(|request| request["identical"] == true).count(),
        3
    );

    let folder = lab.trial(&result("night", "a", "a__1", Some(1.0)));
    lab.put(
        &format!("{folder}/agent/trajectory.json"),
        &atif("s", &[reply(&format!("export X={KEY}"), &format!("a\n{KEY}"))]),
    );
    lab.import("jobs");
    let tables = ["trials", "steps", "tool_calls", "events"]
        .map(|table| lab.sql(&format!("select * from {table}")).to_string());
    let stored =
        tables.concat() + &lab.read(&format!("factory-data/artifacts/{id}/logs/verifier/log.txt"));
    assert!(!stored.contains(&KEY[13..]) && !stored.contains("plain-but"));
    assert!(stored.matches("[redacted:").count() >= 8);
}

#[test]
fn export_then_import_changes_no_number() {
    let quota = refusal(404, json!({"error": {"message": "no"}}));
    let (lab, _mock) =
        Mock::lab(vec![runs("ls"), quota, runs("touch done; exit 3"), says("Done.")]);
    lab.factory("run -p tasks -a factory -a nop -a oracle -m openai/m -n 1 --name own/run")
        .exits(0);
    assert_eq!(lab.sql("select count(*) from tries"), json!([[1]]));
    lab.factory("export own/run").exits(0).prints("jobs/own-run");
    lab.factory("export own/run").exits(2).says("is there already");
    assert_eq!(lab.import("jobs"), [0, 0, 4]);

    assert_eq!(lab.import("jobs --store copy"), [4, 0, 0]);
    assert_eq!(lab.json("report own/run"), lab.json("report own/run --store copy"));
    for query in [
        "select * exclude (source) from trials order by trial_id",
        "select * exclude (source) from tries",
        "select * from steps order by trial_id, step",
        "select * from tool_calls order by trial_id, step",
    ] {
        let rows = |store| {
            lab.command(&["sql", query, "--format", "json", "--store", store])
                .output()
                .unwrap()
                .stdout
        };
        assert_eq!(String::from_utf8(rows("copy")), String::from_utf8(rows("factory-data")));
        assert!(rows("copy").len() > 100, "{query}");
    }
}
