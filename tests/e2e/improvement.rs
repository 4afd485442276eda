//! From failures to a decision, on simulated models.

use serde_json::{Value, json};

use crate::support::Lab;

fn stopping_early(lab: &Lab) -> Value {
    let found = lab.json("propose");
    found["found"]
        .as_array()
        .unwrap()
        .iter()
        .find(|found| found["cause"] == "stopping_early")
        .unwrap()
        .clone()
}

/// Cedar often stops to ask, and aster seldom does. Gives the proposal's id.
fn lab_with_proposal() -> (Lab, String) {
    let lab = Lab::new();
    ["a", "b", "c", "d"].into_iter().for_each(|name| lab.simple_task(name));
    lab.factory("run -p tasks -a minimal -m sim/cedar-max -m sim/aster-max -k 4 --seed 1").exits(0);
    let found = stopping_early(&lab);
    assert_eq!((&found["status"], &found["simulated"]), (&json!("untested"), &json!(true)));
    let id = found["proposal"].as_str().unwrap().to_owned();
    (lab, id)
}

#[test]
fn a_recurring_failure_is_proposed_tested_and_approved_for_the_family_it_helps() {
    let (lab, id) = lab_with_proposal();
    assert!(lab.read(&format!("factory-data/proposals/{id}.patch")).contains("+stop_nudges = 2"));
    lab.factory(&format!("approve {id} --by tester")).exits(2).says("has not been tested");

    let tested = lab.json(&format!("experiment {id} --effect 40 --seed 1"));
    let row = |name: &str| {
        tested["comparisons"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap()
    };
    assert_eq!(
        ["aster", "cedar", "held out"].map(|name| &row(name)["stopped_for"]),
        ["futility", "benefit", "benefit"]
    );
    assert_eq!(
        (&row("cedar")["mechanism_verdict"], &row("sim/cedar-max")["verdict"]),
        (&json!("better"), &json!("better"))
    );
    assert_eq!(tested["recommendation"], "ship for cedar");
    assert_eq!(
        lab.json("report").as_array().unwrap().len(),
        2,
        "an experiment's trials are no benchmark"
    );
    lab.factory(&format!("approve {id} --by tester"))
        .exits(2)
        .says(&format!("factory approve {id} --family cedar"));

    lab.factory(&format!("approve {id} --family cedar --by tester"))
        .exits(0)
        .says("harnesses/minimal/harness.toml");
    assert!(
        lab.read("harnesses/minimal/harness.toml")
            .ends_with("[family.cedar.guards]\nstop_nudges = 2\n")
    );
    assert_eq!(lab.json(&format!("review {id}"))["decision"]["by"], "tester");
    lab.factory("run -p tasks -a minimal -m sim/cedar-max -k 2 --name after").exits(0);
    assert!(
        lab.json("propose after")["found"]
            .as_array()
            .unwrap()
            .iter()
            .all(|found| found["cause"] != "stopping_early")
    );

    assert_eq!(
        lab.json(&format!("experiment {id} --effect 40 --seed 1"))["recommendation"],
        "keep for cedar"
    );
    lab.factory(&format!("revert {id} --by tester")).exits(2).says("--reason");
    lab.factory(&format!("revert {id} --by tester --reason dear")).exits(0).prints("reverted");
    assert!(!lab.read("harnesses/minimal/harness.toml").contains("cedar"));
}

#[test]
fn a_rejected_proposal_is_remembered_and_changes_nothing() {
    let (lab, id) = lab_with_proposal();
    lab.factory(&format!("reject {id:.4} --by tester --reason costly")).exits(0);
    let again = stopping_early(&lab);
    assert_eq!((&again["proposal"], &again["status"]), (&json!(id), &json!("rejected")));
    lab.factory(&format!("review {id}")).exits(0).prints("rejected by tester").prints("costly");
    assert!(!lab.path("harnesses").exists());
}

#[test]
fn the_demo_says_that_it_is_simulated_and_names_what_comes_next() {
    let lab = Lab::new();
    let ran = lab
        .factory("demo -i *-file* -i make-executable -m sim/cedar-base -m sim/cedar-max -m sim/cedar-mini")
        .exits(0);
    ran.says("3/5")
        .says("factory-demo/report.md (simulated models)")
        .says("Next, type: cd factory-demo");
    assert!(lab.read("factory-demo/report.md").contains("Recommendation"));
}
