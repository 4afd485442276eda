//! Forks, stages and bundles, with a model that follows a script.

use std::{
    process::Stdio,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
};

use serde_json::{Value, json};

use crate::{
    mock::{Canned, Mock, calls, refusal, runs, says},
    support::{Lab, wait_until},
};

const NUDGE: &str = "guards.stop_nudges = 1";
/// The last is held out.
const TASKS: [&str; 3] = ["a", "c", "b"];

/// It makes a file by `first`, and then stops to ask unless it has been nudged, or the task is `a`. Passing takes both of its commands.
fn worker(first: &'static str) -> impl Fn(usize, &str) -> Canned + Clone {
    move |_, request| match [first, "touch done", "Shall I?"].map(|text| request.contains(text)) {
        [false, ..] => runs(first),
        [_, true, _] => says("Done."),
        [_, _, false] if !request.contains("called a.") => says("Shall I?"),
        _ => runs("touch done"),
    }
}

/// With one run of the harness `mine` behind it.
fn lab(mock: &Mock) -> Lab {
    let lab = Lab::new();
    TASKS.into_iter().for_each(|name| lab.task(name, "", "test -f begun -a -f done", ""));
    lab.write("harnesses/mine/harness.toml", "");
    lab.write("factory.toml", format!("[providers.p]\nbase_url = '{}'\nretries = 0\n[models.'p/m']\nprice = {{ input = 1000, output = 0 }}", mock.url));
    lab.factory("run -p tasks -a mine -m p/m").exits(0);
    lab
}

impl Lab {
    /// Of one line, at the start of a file that is empty or new. Gives its id.
    fn propose(&self, file: &str, line: &str) -> String {
        self.write("change.diff", format!("--- a/{file}\n+++ b/{file}\n@@ -0,0 +1 @@\n+{line}\n"));
        self.json("propose --diff change.diff --hypothesis helps")["proposal"]
            .as_str()
            .unwrap()
            .to_owned()
    }
}

#[test]
fn a_follower_pays_only_from_where_it_differs() {
    let mock = Mock::answering(worker("touch begun"));
    let lab = lab(&mock);
    let (id, before) = (lab.propose("harness.toml", NUDGE), mock.received().len());
    let tested = lab.json(&format!("experiment {id} --effect 40 --seed 1"));
    assert_eq!(tested["recommendation"], "ship for all");

    let followers = "select task, tied, min(reward) as least, max(reward) as most, min(cost_usd - inherited_usd) as own from trials where leader is not null group by 1, 2 order by 1";
    assert_eq!(
        lab.sql(followers),
        json!([
            ["a", true, 1.0, 1.0, 0.0],
            ["b", false, 0.0, 1.0, 0.0],
            ["c", false, 0.0, 1.0, 0.0]
        ])
    );
    let arms = "select harness = 'mine' as control, round(min(cost_usd), 6) as least, round(max(cost_usd), 6) as most from trials where task = 'c' group by 1 order by 1";
    assert_eq!(
        lab.sql(arms),
        json!([[false, 0.4, 0.4], [true, 0.2, 0.2]]),
        "a follower inherits the cost so far"
    );
    let sent = (mock.received().len() - before) as f64;
    let reported = lab.json("report run=experiment* --by run")[0]["spend_usd"].clone();
    for spend in [&tested["experiment"]["spend_usd"], &reported] {
        assert!((spend.as_f64().unwrap() - sent * 0.1).abs() < 1e-6, "{spend} for {sent} requests");
    }
    for follower in lab.sql("select min(trial_id) as id from trials where leader is not null group by harness, tied").as_array().unwrap() {
        lab.factory(&format!("replay {}", follower[0].as_str().unwrap())).exits(0);
    }
    lab.factory(&format!("review {id}"))
        .exits(0)
        .prints("The change acted in")
        .prints("●")
        .prints("used in 1 confirmation");
}

#[test]
fn a_task_that_does_not_rebuild_runs_whole_or_else_bounds_the_verdict() {
    let mock = Mock::answering(worker("touch begun; tr -dc a-z </dev/urandom | head -c 20"));
    let lab = lab(&mock);
    let id = lab.propose("harness.toml", NUDGE);
    assert_eq!(lab.json(&format!("experiment {id} -k 1"))["experiment"]["forked_pairs"], 0);

    let tested = lab.json(&format!("experiment {id} -k 6 --effect 40 --forks always"));
    let family = &tested["comparisons"][0];
    assert_eq!(
        (&family["verdict"] == "better", &tested["recommendation"]),
        (false, &json!("gather more"))
    );
    assert_eq!(
        lab.sql("select count(*) from trials where cause = 'rebuild' and try_number = 1"),
        json!([[family["doubtful"]]])
    );
    assert_eq!(
        tested["experiment"]["terms"]["alphas"],
        json!([0.0125]),
        "a retest counts the first try"
    );
}

#[test]
fn it_goes_on_after_a_kill_and_after_an_outage() {
    static IS_DOWN: AtomicBool = AtomicBool::new(false);
    let work = worker("touch begun");
    let mock = Mock::answering(move |earlier, request| {
        if IS_DOWN.load(SeqCst) { refusal(500, "down") } else { work(earlier, request) }
    });
    let lab = lab(&mock);
    let id = lab.propose("harness.toml", NUDGE);
    let line = ["experiment", &id, "--effect", "40", "--forks", "never"];
    let mut killed =
        lab.command(&line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| mock.received().len() > 25);
    killed.kill().unwrap();
    killed.wait().unwrap();
    assert_eq!(lab.json(&format!("review {id}"))["status"], "being tested");
    lab.factory(&format!("run --resume experiment-{id}-1"))
        .exits(2)
        .says("factory experiment --resume");
    lab.factory(&format!("experiment --resume experiment-{id}-1 --budget 0.01"))
        .exits(3)
        .says("has not ended");

    let again = format!("{} --budget 1000", line.join(" "));
    IS_DOWN.store(true, SeqCst);
    lab.factory(&again).exits(3).says("Carrying on").says("HTTP 500");
    IS_DOWN.store(false, SeqCst);
    let tested = lab.json(&again);
    assert_eq!(
        (&tested["run"], &tested["recommendation"]),
        (&json!(format!("experiment-{id}-1")), &json!("ship for all"))
    );
    assert_eq!(lab.sql("select count(*) from trials where outcome = 'unmeasured'"), json!([[0]]));
}

#[test]
fn proposals_share_a_control_and_winners_on_an_older_harness_are_tested_again() {
    let mock = Mock::answering(worker("touch begun"));
    let lab = lab(&mock);
    let (helps, idle) =
        (lab.propose("harness.toml", NUDGE), lab.propose("parts/note.j2", "Unused."));
    let tested = lab.json(&format!("experiment {helps} {idle} --effect 40"));
    assert_eq!([0, 1].map(|at| &tested[at]["recommendation"]), ["ship for all", "reject"]);
    let [shipped, rejected] =
        [0, 1].map(|index| tested[index]["experiment"]["reason"].as_str().unwrap());
    assert!(shipped.contains("shown for these tasks only"), "{shipped}");
    assert!(tested[0]["comparisons"][0]["score_across_tasks_low"].as_f64().unwrap() < 0.0);
    assert!(rejected.starts_with("It is not shown to gain 40 points"), "{rejected}");
    assert_eq!([0, 1].map(|at| &tested[at]["experiment"]["terms"]["alphas"][0]), [0.0125; 2]);
    assert_eq!(lab.sql("select count(distinct harness) from trials"), json!([[3]]));

    lab.factory("experiment --winners").exits(2).says("no open proposal has won");
    lab.write("harnesses/mine/harness.toml", "max_turns = 30\n");
    lab.factory(&format!("approve {helps} --by tester")).exits(2).says("--winners");
    assert_eq!(lab.json("experiment --winners --effect 40")["recommendation"], "ship for all");

    let bundle = lab.json(&format!("experiment {helps}+{idle} --effect 40"));
    let id = bundle["proposal"].as_str().unwrap();
    lab.factory(&format!("approve {id} --by tester")).exits(0).says("parts/note.j2");
    assert_eq!(lab.json(&format!("review {idle}"))["status"], "approved");
    lab.factory(&format!("revert {idle} --by tester")).exits(2).says(&format!("as part of {id}"));
    lab.factory(&format!("revert {id} --by tester --reason enough")).exits(0);
    assert_eq!(
        (
            lab.read("harnesses/mine/harness.toml").as_str(),
            lab.path("harnesses/mine/parts/note.j2").exists()
        ),
        ("max_turns = 30\n", false)
    );
}

#[test]
fn a_dry_run_quotes_from_history_and_says_when_the_budget_is_too_small() {
    let mock = Mock::answering(worker("touch begun"));
    let lab = lab(&mock);
    let id = lab.propose("harness.toml", NUDGE);
    let quote = |options: &str| -> Value {
        lab.json(&format!("experiment {id} --dry-run -k 1000 {options}"))[0].clone()
    };
    let (full, poor) = (quote(""), quote("--budget 10"));
    assert_eq!((&full["can_answer"], &poor["can_answer"]), (&json!(true), &json!(false)));
    let each = full["expected_usd"].as_f64().unwrap() / full["expected_trials"].as_f64().unwrap();
    assert!(
        (each - 0.7 / 3.0).abs() < 1e-9 && poor["most_usd"].as_f64() < Some(11.0),
        "{full} {poor}"
    );
    lab.factory(&format!("experiment {id} --dry-run --budget 10"))
        .exits(0)
        .prints("cannot answer the question");
    lab.factory(&format!("experiment {id} --behaviour sulking"))
        .exits(2)
        .says("no detector `sulking`");
    lab.factory(&format!("experiment {id} --effect 0.05")).exits(2).says("such as 5");
    assert_eq!(lab.json("runs list").as_array().unwrap().len(), 1);
}

#[test]
fn a_change_to_what_a_script_is_handed_is_no_tie() {
    let script = "try { await read({path: '/nope'}) } catch (error) { print(String(error)) }";
    let mock = Mock::answering(move |_, request| {
        match ["/nope", "Try again", "touch begun"].map(|text| request.contains(text)) {
            [false, ..] => calls(&[("script", json!({"input": script}))]),
            [_, true, false] => runs("touch begun done"),
            _ => says("Done."),
        }
    });
    let lab = lab(&mock);
    lab.write("harnesses/mine/harness.toml", "mode = 'both'\ntools = ['shell', 'read']\n");
    lab.write("harnesses/mine/results/problem.j2", "");
    lab.factory("run -p tasks -a mine -m p/m").exits(0);
    let id = lab.propose("results/problem.j2", "Try again.");
    let tested = lab.json(&format!("experiment {id} -k 3 --effect 40"));
    assert_eq!(tested["comparisons"][0]["score_difference"], 1.0);
    assert!(tested["experiment"]["acted"].as_u64() >= Some(9));
}

#[test]
fn a_saving_ships_only_where_it_was_tested_and_states_its_largest_loss() {
    let mock = Mock::answering(|_, request| {
        match ["Be brief", "touch begun", "pwd"].map(|text| request.contains(text)) {
            [true, ..] if request.contains(r#""model":"quitter""#) => says("Done."),
            [false, _, false] => runs("pwd"),
            [_, false, _] => runs("touch begun done"),
            _ => says("Done."),
        }
    });
    let lab = lab(&mock);
    lab.write(
        "factory.toml",
        lab.read("factory.toml") + "\n[models.'p/quitter']\nprice = { input = 1000, output = 0 }",
    );
    lab.write("harnesses/mine/system.j2", "");
    lab.factory("run -p tasks -a mine -m p/m -m p/quitter").exits(0);
    let id = lab.propose("system.j2", "Be brief.");
    let test = |model: &str| {
        lab.json(&format!(
            "experiment {id} -m p/{model} --metric cost --effect 30 --score-margin 40"
        ))
    };
    let (harmed, helped) = (test("quitter"), test("m"));
    assert_eq!(
        [
            &harmed["comparisons"][0]["stopped_for"],
            &harmed["recommendation"],
            &helped["recommendation"]
        ],
        ["harm", "reject", "ship for m"]
    );
    assert_eq!(lab.json(&format!("review experiment-{id}-1"))["recommendation"], "reject");

    let max_loss = -helped["comparisons"][0]["score_low"].as_f64().unwrap();
    let claim = format!("loses at most {} points", (max_loss * 1000.0).ceil() / 10.0);
    assert!(helped["experiment"]["reason"].as_str().unwrap().contains(&claim), "{helped}");

    lab.factory(&format!("approve {id} --family m --by tester"))
        .exits(0)
        .prints("may have lost score");
    assert_eq!(lab.json("review")[0]["harness_max_score_loss"], max_loss);
    assert_eq!(
        lab.json(&format!("experiment {id}"))["recommendation"],
        "keep for m",
        "a recheck is on the terms that it won on"
    );
}
