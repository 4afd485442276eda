//! Verdicts of `compare` and `gate` that missing, selected or runaway trials must not distort, on made-up results.

use serde_json::{Value, json};

use crate::{fixtures::failure, support::Lab};

/// Returns each pattern of attempts, repeated for its number of tasks. An empty pattern is a task that was not run.
fn repeat_tasks(kinds: &[(&'static str, usize)]) -> Vec<&'static str> {
    kinds.iter().flat_map(|&(attempts, task_count)| vec![attempts; task_count]).collect()
}

/// Writes a job of an unchanged harness that started on `day`.
fn write_job(lab: &Lab, job: &str, day: u32, kinds: &[(&'static str, usize)]) {
    lab.job(job, &repeat_tasks(kinds), |result, _| {
        result["config"]["agent"]["kwargs"]["variant"] = json!("unchanged");
        result["started_at"] = json!(format!("2026-02-{day:02}T10:00:00Z"));
    });
}

#[track_caller]
fn read_json(lab: &Lab, line: &str, exit_code: i32) -> Value {
    let output = lab.factory(&format!("{line} --format json")).exits(exit_code);
    serde_json::from_str(&output.stdout).unwrap()
}

#[test]
fn the_gate_does_not_pass_where_missing_trials_could_hide_a_regression() {
    let lab = Lab::new();
    write_job(&lab, "base", 1, &[("ppp", 30)]);
    write_job(&lab, "outage", 2, &[("ppp", 25), ("uuu", 5)]);
    write_job(&lab, "scattered", 2, &[("ppp", 20), ("ppu", 10)]);
    write_job(&lab, "absent", 2, &[("ppp", 25)]);
    write_job(&lab, "small", 2, &[("ppp", 28), ("ppu", 2)]);
    write_job(&lab, "broken", 3, &[("ppp", 25), ("fff", 5)]);
    lab.job("malformed", &repeat_tasks(&[("ppp", 25), ("uuu", 5)]), |result, task| {
        if task >= 25 {
            result["exception_info"] = failure("BadRequestError");
        }
    });
    lab.import("jobs");
    for run in ["outage", "scattered", "absent"] {
        lab.factory(&format!("gate {run} --baseline base"))
            .exits(3)
            .prints("could hide a regression");
    }
    lab.factory("gate absent --baseline base").exits(3).prints("5 of the baseline's not run");
    lab.factory("gate broken --baseline outage").exits(3);
    assert!(matches!(lab.factory("gate malformed --baseline base").code, Some(1 | 3)));
    lab.factory("gate small --baseline base").exits(0);
    lab.factory("gate absent,task=t? --baseline base").exits(0);
    lab.factory("gate base --baseline absent").exits(0);

    assert_eq!(
        read_json(&lab, "compare base outage --margin 10", 3)["withheld_for"],
        "missing_trials"
    );
    lab.factory("compare base absent --margin 10").exits(0).prints("on the 25 tasks that both ran");
}

#[test]
fn losses_that_no_row_could_hide_leave_all_rows_together_undecided() {
    let lab = Lab::new();
    for model in ["a", "b", "c", "d"] {
        let set_model =
            |result: &mut Value, _| result["config"]["agent"]["model_name"] = json!(model);
        lab.job("base", &["p"; 20], set_model);
        lab.job("run", &repeat_tasks(&[("p", 17), ("u", 3)]), set_model);
    }
    lab.import("jobs");
    let checks = read_json(&lab, "gate run --baseline base", 3)["checks"].take();
    let undecided = checks.as_array().unwrap().iter().filter(|one| one["standing"] == "unmeasured");
    assert_eq!(undecided.map(|one| &one["harness"]).collect::<Vec<_>>(), ["all rows together"]);
}

#[test]
fn a_rerun_of_selected_tasks_gets_no_verdict() {
    let lab = Lab::new();
    write_job(&lab, "first", 1, &[("f", 10), ("f", 10), ("p", 20)]);
    write_job(&lab, "failures", 2, &[("ppp", 10), ("fff", 10)]);
    write_job(&lab, "mostly", 2, &[("p", 10), ("f", 8), ("", 2), ("p", 3)]);
    write_job(&lab, "passes", 2, &[("", 20), ("f", 10), ("p", 10)]);
    write_job(&lab, "second", 3, &[("f", 10), ("f", 10), ("p", 20)]);
    write_job(&lab, "full", 4, &[("p", 10), ("f", 10), ("p", 20)]);
    lab.import("jobs");
    for (sides, verdict) in [
        ("first failures", "better"),
        ("first mostly", "better"),
        ("failures first", "worse"),
        ("first passes", "worse"),
        ("second run={first,failures}", "better"),
        ("run={first,failures} second", "worse"),
        ("first,task={t?,t1?} failures", "better"),
        ("first,outcome=failed full", "better"),
    ] {
        let result = read_json(&lab, &format!("compare {sides}"), 3);
        assert_eq!(
            [&result["verdict"], &result["withheld_verdict"], &result["withheld_for"]],
            ["inconclusive", verdict, "selected_trials"],
            "{sides}"
        );
    }
    lab.factory("compare first failures").exits(3).prints("Run both sides afresh");
    assert_eq!(lab.json("compare first full")["verdict"], "better");
    assert_eq!(lab.json("compare first,task=t? full")["verdict"], "better");
}

#[test]
fn tasks_that_were_added_later_do_not_withhold_a_verdict() {
    let lab = Lab::new();
    write_job(&lab, "before", 1, &[("f", 10), ("p", 10)]);
    write_job(&lab, "after", 2, &[("p", 20), ("f", 20)]);
    lab.import("jobs");
    assert_eq!(lab.json("compare before after")["verdict"], "better");
}

#[test]
fn pooled_runs_are_tested_at_a_level_that_allows_for_each_look() {
    let lab = Lab::new();
    write_job(&lab, "a", 1, &[("ff", 2), ("pf", 1), ("ff", 1)]);
    write_job(&lab, "b", 2, &[("pp", 3), ("ff", 1)]);
    write_job(&lab, "c1", 2, &[("p", 3), ("f", 1)]);
    write_job(&lab, "c2", 3, &[("p", 3), ("f", 1)]);
    lab.import("jobs");
    // Both have p = 1/72.
    assert_eq!(lab.json("compare a b")["verdict"], "better");
    let pooled = lab.json("compare a c?");
    assert_eq!([&pooled["verdict"], &pooled["alpha"]], [&json!("inconclusive"), &json!(0.0125)]);
    lab.factory("compare a c?").prints("factory experiment");
}

#[test]
fn the_gate_fails_on_runaway_trials_and_reports_the_mean_cost() {
    let lab = Lab::new();
    lab.job("base", &["ppp"; 60], |_, _| {});
    lab.job("run", &["ppp"; 60], |result, task| {
        if task < 9 && result["trial_name"].as_str().unwrap().ends_with("__0") {
            result["agent_result"]["cost_usd"] = json!(10);
        }
    });
    lab.import("jobs");
    lab.factory("gate run --baseline base")
        .exits(1)
        .prints("runaway trials on 9 tasks")
        .prints("+45.0%");
    lab.factory("gate run --baseline base --cost-tolerance 50").exits(0);
    lab.factory("gate base --baseline run").exits(0);
}

#[test]
fn accepting_pools_like_runs_of_the_same_harness_version() {
    let lab = Lab::new();
    write_job(&lab, "n1", 1, &[("ppp", 11), ("ppf", 1)]);
    write_job(&lab, "n2", 2, &[("ppp", 12)]);
    write_job(&lab, "rerun", 3, &[("ppp", 2)]);
    write_job(&lab, "n3", 4, &[("ppf", 1), ("ppp", 11)]);
    write_job(&lab, "n4", 5, &[("ppp", 8), ("fff", 4)]);
    write_job(&lab, "n5", 6, &[("ppp", 8), ("fff", 4)]);
    lab.job("other", &["ppp"; 12], |_, _| {});
    lab.import("jobs");
    assert_eq!(lab.json("gate n2 --accept --no-pool")[0]["runs"], json!(["n2"]));
    assert_eq!(lab.json("gate n2 --accept")[0]["runs"], json!(["n1", "n2", "n3"]));
    let pooled = lab.json("gate n3");
    assert_eq!(
        [&pooled["standing"], &pooled["baseline_runs"]],
        [&json!("passed"), &json!(["n1", "n2"])]
    );
    lab.factory("runs remove n1").exits(0);
    assert_eq!(read_json(&lab, "gate n4", 1)["baseline_runs"], json!(["n2", "n3"]));

    lab.factory("gate n4 --accept").exits(0).prints("fewer than 3 runs");
    assert_eq!(lab.json("gate n2")["baseline_runs"], json!(["n4", "n5"]));
    lab.factory("gate n5").exits(0);
}
