//! A store of format version 1, written by the release `dc1ed34` with a scripted model.
//!
//! It holds two runs, a forked experiment, an approval, a baseline, an import, a conversation and a
//! night. `expected.json` has what that release read from it. Never regenerate either.

use std::{fs, path::Path};

use factory_records::sha256;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::support::Lab;

const PROPOSAL: &str = "6fae8fad";

/// Returns a lab with a copy of `tests/fixtures/NAME`, whose store is `store`.
pub fn load_fixture(name: &str) -> Lab {
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name);
    let mut lab = Lab::new();
    for entry in WalkDir::new(&fixture) {
        let entry = entry.unwrap();
        let name = entry.path().strip_prefix(&fixture).unwrap().to_str().unwrap();
        if entry.path().is_file() {
            lab.write(name, fs::read(entry.path()).unwrap());
        }
    }
    lab.env.push(("FACTORY_STORE", "store".to_owned()));
    lab
}

fn copy_fixture() -> (Lab, Value) {
    let lab = load_fixture("format-v1");
    let expected = serde_json::from_str(&lab.read("expected.json")).unwrap();
    (lab, expected)
}

fn format_row(row: &Value) -> String {
    let format_cell = |cell: &Value| match cell {
        Value::Number(number) => format!("{:.6}", number.as_f64().unwrap()),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    row.as_array().unwrap().iter().map(format_cell).collect::<Vec<_>>().join("|")
}

#[test]
fn version_1_tables_keep_every_value() {
    let (lab, expected) = copy_fixture();
    for (table, expected) in expected["tables"].as_object().unwrap() {
        let columns = expected["columns"].as_str().unwrap();
        let rows = lab.sql(&format!("select {columns} from {table}"));
        let mut rows: Vec<String> = rows.as_array().unwrap().iter().map(format_row).collect();
        rows.sort();
        assert_eq!(rows.len(), expected["row_count"], "{table}");
        assert_eq!(sha256(rows.join("\n")), expected["sha256"], "{table}");
    }
}

#[test]
fn version_1_store_reports_scores_decisions_and_baseline() {
    let (lab, expected) = copy_fixture();
    let report = lab.json("report");
    let expected_rows = expected["report"].as_array().unwrap();
    assert_eq!(report.as_array().unwrap().len(), expected_rows.len());
    for (row, expected_row) in report.as_array().unwrap().iter().zip(expected_rows) {
        for (key, value) in expected_row.as_object().unwrap() {
            assert_eq!(&row[key], value, "{key} of {row}");
        }
    }
    let review = lab.json(&format!("review {PROPOSAL}"));
    assert_eq!(review["status"], "approved");
    assert_eq!(review["recommendation"], "ship for all");
    lab.factory(&format!("review {PROPOSAL}")).exits(0).prints("engineer");
    lab.factory("gate night --time-tolerance 10000").exits(0);
    lab.factory("compare base night").exits(0);
    lab.factory("failures base").exits(0).prints("stopping_early");
    lab.factory("report --format html --out site").exits(0);
    lab.factory("export imported --out exported").exits(0);
}

#[test]
fn version_1_trials_replay_with_identical_requests() {
    let (lab, _) = copy_fixture();
    let trials = lab.sql(
        "select min(trial_id) as id from trials where run <> 'imported' \
         group by run, harness, tied, leader is null",
    );
    assert!(trials.as_array().unwrap().len() >= 7, "{trials}");
    for trial in trials.as_array().unwrap() {
        let trial_id = trial[0].as_str().unwrap();
        let requests = lab.json(&format!("replay {trial_id}"));
        assert_eq!(requests[0]["identical"], true);
        lab.factory(&format!("show {trial_id}")).exits(0).prints("touch begun");
    }
}

#[test]
fn version_1_store_accepts_new_runs_and_a_revert() {
    let (lab, _) = copy_fixture();
    lab.factory("run -p tasks -i a -a oracle --name later").exits(0);
    lab.factory(&format!("revert {PROPOSAL} --by engineer --reason testing")).exits(0);
    assert_eq!(lab.json(&format!("review {PROPOSAL}"))["status"], "reverted");
    assert_eq!(lab.sql("select count(*) from runs"), json!([[7]]));
}
