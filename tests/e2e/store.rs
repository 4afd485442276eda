//! The store under several writers, and its upkeep.

use std::{fs, process::Stdio};

use serde_json::json;

use crate::{
    fixtures::{atif, reply, result},
    support::Lab,
};

fn files(lab: &Lab, table: &str) -> usize {
    let entries = walkdir::WalkDir::new(lab.path("factory-data").join(table)).into_iter().flatten();
    entries.filter(|entry| entry.file_type().is_file()).count()
}

fn add_trial(lab: &Lab, job: &str, name: &str) {
    let folder = lab.trial(&result(job, "a", name, Some(1.0)));
    lab.put(&format!("{folder}/agent/trajectory.json"), &atif(name, &[reply("ls", "one")]));
}

#[test]
fn a_query_sees_each_trial_once_while_writers_add_and_merge() {
    let lab = Lab::new();
    add_trial(&lab, "night", "0");
    lab.import("jobs");
    let query = "select count(*) as n, count(distinct trial_id) as ids from steps where step = 1";
    std::thread::scope(|scope| {
        let writers = scope.spawn(|| {
            for round in 1..=10 {
                add_trial(&lab, "night", &round.to_string());
                let start =
                    |_| lab.command(&["import", "jobs"]).stdout(Stdio::null()).spawn().unwrap();
                [(); 3]
                    .map(start)
                    .iter_mut()
                    .for_each(|import| assert!(import.wait().unwrap().success()));
            }
        });
        let mut seen = 1;
        while !writers.is_finished() {
            let row = &lab.sql(query)[0];
            assert!(row[0] == row[1] && row[0].as_u64().unwrap() >= seen, "{row} after {seen}");
            seen = row[0].as_u64().unwrap();
        }
    });
    assert_eq!(lab.sql(query), json!([[11, 11]]));
    assert_eq!(["trials", "steps", "tool_calls"].map(|table| files(&lab, table)), [1; 3]);
}

#[test]
fn a_resumed_runs_files_are_merged() {
    let lab = Lab::new();
    lab.simple_task("a");
    lab.factory("run -p tasks -m sim/aster-max -k 3 -n 1 --budget 0.000001 --name r").exits(3);
    lab.factory("run --resume r --budget 100").exits(0);
    assert_eq!(
        lab.sql("select count(distinct trial_id) from steps where role = 'verifier'"),
        json!([[3]])
    );
    assert_eq!(["trials", "steps", "events"].map(|table| files(&lab, table)), [1; 3]);
}

#[test]
fn a_run_is_removed_whole_unless_the_gate_needs_it() {
    let lab = Lab::new();
    ["kept", "gone"].iter().for_each(|job| add_trial(&lab, job, job));
    lab.import("jobs");
    lab.factory("gate kept --accept").exits(0);
    lab.factory("runs remove gone kept").exits(2).says("baseline");
    lab.factory("runs remove gone typo").exits(2).says("no run `typo`");
    assert_eq!(lab.json("runs list").as_array().unwrap().len(), 2);
    lab.factory("runs remove gone").exits(0);
    assert_eq!(
        lab.sql("select run, count(*) from trials join steps using (trial_id) group by run"),
        json!([["kept", 3]])
    );
    assert_eq!(["trials", "steps", "runs", "manifests"].map(|table| files(&lab, table)), [1; 4]);
    lab.factory("run --resume kept").exits(2).says("another tool");
}

#[test]
fn a_store_from_a_newer_release_is_neither_read_nor_written() {
    let lab = Lab::new();
    add_trial(&lab, "night", "1");
    lab.import("jobs");
    let manifest =
        fs::read_dir(lab.path("factory-data/manifests")).unwrap().next().unwrap().unwrap().path();
    fs::write(
        &manifest,
        fs::read_to_string(&manifest)
            .unwrap()
            .replace("\"format_version\": 2", "\"format_version\": 3"),
    )
    .unwrap();
    add_trial(&lab, "other", "2");
    for command in ["report", "import jobs/other", "runs list"] {
        lab.factory(command).exits(2).says("store format 3").says("upgrade factory");
    }
    assert_eq!(files(&lab, "trials"), 1);
}

#[test]
fn sql_names_its_columns_and_takes_text_as_text() {
    let lab = Lab::new();
    add_trial(&lab, "night", "1");
    lab.import("jobs");
    let query = "select min(step), max(step), max(strpos(text, 'o.e')), max(strpos(text, 'it''s [')), max(position('.' in text)) from steps";
    assert_eq!(lab.sql(query), json!([[1, 3, 0, 0, 7]]));
    for (test, holds) in [
        ("like '%b.c%'", false),
        ("like '%b_c%'", true),
        ("like '%a%''s (%'", true),
        ("like '%IT%'", false),
        ("ilike '%IT%'", true),
        ("not like '%%'", false),
        ("not ilike '%z%'", true),
        ("like 'b%'", false),
    ] {
        assert_eq!(
            lab.sql(&format!("select 'ab\nc' || ' it''s (' {test}")),
            json!([[holds]]),
            "{test}"
        );
    }
}
