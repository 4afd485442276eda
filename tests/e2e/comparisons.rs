//! Reports, comparisons and the gate, on made-up results.

use serde_json::{Value, json};

use crate::support::Lab;

fn lab(jobs: &[(&str, &[&str])]) -> Lab {
    let lab = Lab::new();
    jobs.iter().for_each(|(job, tasks)| lab.job(job, tasks, |_, _| {}));
    lab.import("jobs");
    lab
}

fn rounded(object: &Value, names: &[&str]) -> Vec<f64> {
    names.iter().map(|name| (object[name].as_f64().expect(name) * 1e4).round() / 1e4).collect()
}

#[test]
fn a_report_gives_rates_repeats_and_cost_per_pass() {
    let lab = lab(&[("a", &["pp", "pf", "ff", "pu"]), ("b", &["p", "f", "f"])]);
    let row = &lab.json("report a")[0];
    let names = [
        "pass_rate",
        "strict_rate",
        "pass_at_k",
        "pass_hat_k",
        "cost_usd_per_pass",
        "agent_seconds_per_pass",
        "cache_read_share",
        "spend_usd",
    ];
    assert_eq!(rounded(row, &names), [0.5714, 0.5, 0.6667, 0.3333, 1.75, 105.0, 0.3333, 8.0]);
    assert_eq!(
        [&row["k"], &row["tasks_with_k_attempts"], &row["measured"], &row["planned"]],
        [2, 3, 7, 8]
    );
    // One attempt a task: Wilson's interval for 1 of 3.
    assert_eq!(
        rounded(&lab.json("report b")[0], &["pass_rate_low", "pass_rate_high"]),
        [0.0615, 0.7923]
    );

    lab.factory("report").prints("different task sets");
    let by_task = lab.json("report task={t0,T1},reward=1 --by task");
    assert_eq!(
        [&by_task[0]["planned"], &by_task[1]["planned"], &by_task[2]],
        [&json!(3), &json!(1), &Value::Null]
    );
    let printed = format!(
        "report harness=scout@{:.6},model=anthropic/claude-sonnet-4",
        row["harness_hash"].as_str().unwrap()
    );
    assert_eq!(lab.json(&printed), json!([row]));
    lab.factory("report model=llama").exits(2).says("choose from claude-sonnet-4");
}

#[test]
fn a_comparison_is_paired_and_gives_each_verdict() {
    let (low, high) = (
        ["fff", "pff", "ppp", "fff", "pff", "fff"],
        ["ppf", "ppp", "ppp", "ppp", "pff", "ppf", "ppp"],
    );
    let lab = lab(&[
        ("low", &low),
        ("high", &high),
        ("few", &["f", "f", "p"]),
        ("same", &["ppp"; 40]),
        ("again", &["ppp"; 40]),
    ]);
    let found = lab.json("compare low high");
    assert_eq!([&found["verdict"], &found["tasks_only_in_b"]], [&json!("better"), &json!(["t6"])]);
    // The tasks' differences are 2/3, 2/3, 0, 1, 0 and 2/3.
    assert_eq!(
        rounded(&found, &["difference", "standard_error", "across_tasks_low", "across_tasks_high"]),
        [0.5, 0.1242, 0.0716, 0.9284]
    );
    assert_eq!(found["flipped"].as_array().unwrap().len(), 4);
    assert_eq!([&found["equal_work_cost_usd_tasks"], &found["cost_usd_tasks"]], [1, 6]);
    for (sides, verdict) in [
        ("high low", "worse"),
        ("low few", "inconclusive"),
        ("same again", "equivalent"),
        ("same again --margin 1", "inconclusive"),
    ] {
        assert_eq!(lab.json(&format!("compare {sides}"))["verdict"], verdict, "{sides}");
    }
    lab.factory("compare low low").exits(2).says("two different sets");
}

#[test]
fn lopsided_losses_withhold_a_verdict_unless_strict() {
    let lab = lab(&[("a", &[["f"; 8], ["p"; 8]].concat()), ("b", &[["p"; 8], ["u"; 8]].concat())]);
    lab.factory("compare a b").exits(3).prints("inconclusive (B looks better");
    assert_eq!(lab.json("compare a b --strict")["difference"], 0.0);
}

#[test]
fn sides_are_compared_within_models_and_versions_of_a_task() {
    let lab = Lab::new();
    let on = |model: &'static str| {
        move |result: &mut Value, _| result["config"]["agent"]["model_name"] = json!(model)
    };
    // B ran the strong model more often, and is no better on either.
    for (job, strong, weak) in [("a", "p", "fffff"), ("b", "ppppp", "f")] {
        lab.job(job, &[strong; 8], on("gpt-5"));
        lab.job(job, &[weak; 8], on("gpt-5-nano"));
    }
    lab.job("c", &["p"; 8], |result, task| {
        result["task_checksum"] =
            if task == 0 { json!("edited") } else { result["task_checksum"].take() }
    });
    lab.import("jobs");
    let found = lab.json("compare a b");
    assert_eq!(
        (found["difference"].as_f64(), found["by_model"].as_array().unwrap().len()),
        (Some(0.0), 2)
    );
    assert_eq!(lab.json("compare a c")["changed_tasks"], json!(["t0"]));
}

#[test]
fn the_gate_holds_its_baseline_until_a_run_is_accepted() {
    let (usual, dropped) = (["ppp"; 12], [["ppp"; 8], ["fff"; 8]].concat());
    let lab = lab(&[
        ("n1", &usual),
        ("n2", &usual),
        ("n3", &dropped),
        ("n4", &dropped),
        ("outage", &["puu"; 12]),
    ]);
    lab.factory("gate n2").exits(2).says("--accept");
    lab.factory("gate n1 --accept").exits(0);
    lab.factory("gate n1").exits(0).prints("it is the baseline").prints("nothing was compared");
    lab.factory("gate n2").exits(0).prints("passed");
    lab.factory("gate outage").exits(3).prints("12/36 measured");
    lab.factory("gate n3 --junit out/gate.xml --summary out/gate.md").exits(1);
    assert!(
        lab.read("out/gate.xml").contains(r#"<failure type="regression" message="100.0% to 66.7%"#)
    );
    assert!(lab.read("out/gate.md").starts_with("## Gate on n3: failed"));
    assert!(lab.read("factory-data/gate/summary.md").contains("outage"));
    for unsound in ["gate n2 --baseline n2", "gate outage --accept", "gate nope"] {
        lab.factory(unsound).exits(2);
    }
    assert!(!lab.path("factory-data/gate/summary.md").exists());
    lab.factory("gate n[14]").exits(1);
    lab.factory("gate n4").exits(1);
    lab.factory("gate n4 --baseline n3").exits(0);
    lab.factory("gate n3 --accept").exits(0);
    lab.factory("gate n4").exits(0);

    lab.job("edited", &["fff"; 12], |result, task| {
        result["task_checksum"] =
            if task > 0 { json!("new") } else { result["task_checksum"].take() }
    });
    lab.import("jobs");
    lab.factory("gate edited").exits(3).prints("1 of 12 tasks paired");
    lab.job("n3", &["fff"], |_, _| {});
    lab.import("jobs");
    lab.factory("gate n4").exits(2).says("has changed since it was accepted");
}

#[test]
fn the_gate_sees_cost_time_and_cache_past_their_tolerance() {
    let lab = Lab::new();
    let changes = [
        ("base", "cost_usd", json!(1.0)),
        ("little", "cost_usd", json!(1.05)),
        ("cost", "cost_usd", json!(1.5)),
        ("cache_share", "n_cache_tokens", json!(100)),
    ];
    for (job, key, value) in &changes {
        lab.job(job, &["p"; 10], |result, _| result["agent_result"][key] = value.clone());
    }
    lab.job("time", &["p"; 10], |result, _| {
        result["agent_execution"]["finished_at"] = json!("2026-03-01T10:02:00Z")
    });
    lab.job("steady", &["ppp"; 20], |_, _| {});
    lab.job("few", &["ppp"; 20], |result, task| {
        result["agent_result"]["cost_usd"] = json!(if task < 2 { 30 } else { 1 })
    });
    lab.import("jobs");
    lab.factory("gate few --baseline steady").exits(1);
    lab.factory("gate little --baseline base").exits(0);
    for metric in ["cost", "time", "cache_share"] {
        let ran = lab.factory(&format!("gate {metric} --baseline base --format json")).exits(1);
        let checks = serde_json::from_str::<Value>(&ran.stdout).unwrap()["checks"].take();
        let regressed =
            checks.as_array().unwrap().iter().filter(|check| check["standing"] == "regressed");
        assert_eq!(regressed.map(|check| &check["metric"]).collect::<Vec<_>>(), [metric]);
    }
}
