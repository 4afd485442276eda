//! Harbor results that are graded again, masked or malformed, and files that are not imported.

use std::fs;

use serde_json::{Value, json};

use crate::{
    fixtures::{atif, reply, result},
    support::Lab,
};

/// Writes the trial `a__1` under `root`, graded on `day` of March 2026. Returns its directory.
fn write_graded_trial(lab: &Lab, root: &str, reward: f64, day: u32) -> String {
    let directory = format!("{root}/night/a__1");
    let mut trial = result("night", "a", "a__1", Some(reward));
    trial["finished_at"] = json!(format!("2026-03-{day:02}T12:00:00Z"));
    lab.put(&format!("{directory}/result.json"), &trial);
    lab.put(&format!("{directory}/agent/trajectory.json"), &atif("s", &[reply("ls", "one")]));
    lab.write(&format!("{directory}/verifier/test-stdout.txt"), format!("reward {reward}"));
    directory
}

#[test]
fn later_grade_is_kept_in_any_order_of_import() {
    for commands in
        [&["jobs", "backup"][..], &["backup", "jobs"], &["jobs backup"], &["backup", "backup jobs"]]
    {
        for is_pruned in [false, true] {
            let lab = Lab::new();
            write_graded_trial(&lab, "backup", 0.0, 1);
            let directory = write_graded_trial(&lab, "jobs", 1.0, 2);
            if is_pruned {
                fs::remove_file(lab.path(&format!("{directory}/agent/trajectory.json"))).unwrap();
            }
            for paths in commands {
                lab.import(paths);
            }
            lab.factory("import backup").exits(0).prints("which was graded later");
            let has_steps = !is_pruned || commands[0] != "jobs";
            let expected = json!([["passed", u32::from(has_steps)]]);
            assert_eq!(lab.sql("select outcome, tool_calls from trials"), expected, "{commands:?}");
            assert_eq!(lab.sql("select count(*) from tool_calls"), json!([[u32::from(has_steps)]]));
            assert_eq!(lab.steps("verifier"), ["reward 1"]);
        }
    }
}

#[test]
fn grades_with_equal_timestamps_conflict_unless_the_file_changed_in_place() {
    let lab = Lab::new();
    write_graded_trial(&lab, "jobs", 0.0, 1);
    write_graded_trial(&lab, "backup", 1.0, 1);
    lab.import("jobs");
    lab.factory("import backup").exits(2).prints("do not show which is later");
    assert_eq!(lab.sql("select reward from trials"), json!([[0.0]]));

    let directory = write_graded_trial(&lab, "jobs", 1.0, 1);
    fs::remove_file(lab.path(&format!("{directory}/agent/trajectory.json"))).unwrap();
    assert_eq!(lab.import("jobs"), [0, 1, 0]);
    assert_eq!(lab.sql("select reward, steps from trials"), json!([[1.0, 2]]));
}

#[test]
fn counts_in_quotes_are_read_and_invalid_values_are_named() {
    let lab = Lab::new();
    let mut trial = result("night", "a", "a__1", Some(1.0));
    trial["agent_result"] =
        json!({"n_input_tokens": "1000", "n_output_tokens": "100", "cost_usd": "0.25"});
    lab.trial(&trial);
    lab.import("jobs");
    let query = "select reward, input_tokens, output_tokens, reported_cost_usd, unmetered_requests from trials";
    assert_eq!(lab.sql(query), json!([[1.0, 1000, 100, 0.25, 0]]));

    trial["agent_result"] =
        json!({"n_input_tokens": "1,000", "n_output_tokens": 100, "cost_usd": -1});
    trial["verifier_result"]["rewards"] = json!({"reward": "n/a", "style": 1});
    lab.trial(&trial);
    lab.factory("import jobs")
        .exits(2)
        .prints("`agent_result.n_input_tokens` is \"1,000\"")
        .prints("`agent_result.cost_usd` is -1")
        .prints("the reward `reward` is \"n/a\"");
    assert_eq!(lab.sql(query), json!([[null, null, 100, null, 1]]));

    trial["verifier_result"]["rewards"] = json!({"tests": null, "style": 1});
    lab.trial(&trial);
    lab.factory("import jobs").exits(2).prints("the reward `tests` is null");
    assert_eq!(lab.sql("select reward from trials"), json!([[null]]));
}

#[test]
fn masked_digit_is_restored_in_every_file_of_the_trial() {
    let lab = Lab::new();
    let directory = write_graded_trial(&lab, "jobs", 1.0, 1);
    lab.import("jobs");
    for name in ["result.json", "agent/trajectory.json", "verifier/test-stdout.txt"] {
        let path = format!("{directory}/{name}");
        lab.write(&path, lab.read(&path).replace('1', "[REDACTED]"));
    }
    lab.factory("import jobs --store masked").exits(0).prints("[REDACTED] was read as 1");
    let show = format!("show {}", lab.only_trial());
    assert_eq!(lab.json(&format!("{show} --store masked")), lab.json(&show));
}

#[test]
fn masked_value_that_cannot_be_deduced_is_unknown_and_named() {
    let lab = Lab::new();
    let directory = lab.trial(&result("night", "a", "a__1", Some(0.0)));
    let path = format!("{directory}/result.json");
    lab.write(&path, lab.read(&path).replace(": 200,", ": [REDACTED],"));
    lab.factory("import jobs").exits(2).prints("n_output_tokens").prints("replace [REDACTED] with");
    assert_eq!(lab.sql("select outcome, output_tokens from trials"), json!([["failed", null]]));
}

#[test]
fn ignored_setting_merges_the_variants_that_it_split() {
    let lab = Lab::new();
    for index in 0..41 {
        let mut trial = result("night", "a", &format!("a__{index}"), Some(1.0));
        trial["config"]["agent"]["kwargs"] = json!({"trace_label": index, "temperature": 0});
        lab.trial(&trial);
    }
    lab.factory("import jobs --harness mine")
        .exits(0)
        .prints("The scores have 41 rows")
        .prints("mine has 41 variants, with separate rows, that differ in kwargs.trace_label.");
    lab.factory("import jobs --ignore-setting kwargs.trace_lable")
        .exits(2)
        .says("did you mean `kwargs.trace_label`?");
    assert_eq!(lab.import("jobs --ignore-setting trace_label"), [0, 41, 0]);
    assert_eq!(lab.import("jobs"), [0, 0, 41]);
    let query = "select harness, count(*), count(distinct attempt) from trials group by harness, harness_hash";
    assert_eq!(lab.sql(query), json!([["mine", 41, 41]]));
}

#[test]
fn tool_failures_in_atif_have_a_status_and_plain_text() {
    let mut claude_step = reply("make", "Exit code 2\nno rule");
    claude_step["observation"]["results"][0]["extra"] = json!({"tool_result_is_error": true});
    let script_output = r#"[{'type': 'input_text', 'text': 'Script completed\nOutput:'}, {'type': 'input_text', 'text': '{"exit_code":2,"output":"building\\nno rule"}'}]"#;
    let mut shell_step = reply("make", "building\nno rule");
    shell_step["extra"] = json!({"tool_call_details": {"c": {"metadata": {"exit_code": 2}}}});
    for (agent, step) in [
        ("claude-code", claude_step),
        ("codex", reply("make", script_output)),
        ("codex", shell_step),
    ] {
        let lab = Lab::new();
        let mut document = atif("s", &[step]);
        document["agent"]["name"] = json!(agent);
        lab.put("trajectory.json", &document);
        lab.import("trajectory.json");
        assert_eq!(
            lab.sql("select failed, exit_code from tool_calls"),
            json!([[true, 2]]),
            "{agent}"
        );
        assert!(lab.steps("tool")[0].ends_with("\nno rule"), "{:?}", lab.steps("tool"));
    }
}

#[test]
fn file_that_looks_like_a_result_or_a_log_is_named_if_it_is_not_imported() {
    let lab = Lab::new();
    write_graded_trial(&lab, "input", 1.0, 1);
    let trial = result("night", "b", "b__1", Some(1.0)).to_string();
    let files = [
        ("codex-exec.jsonl", r#"{"type": "thread.started"}"#, "warnings", "codex exec --json"),
        ("jobs.tar.gz", "", "warnings", "archive"),
        ("job/result.json", r#"{"n_total_trials": 3}"#, "warnings", "no trial directory"),
        ("result (1).json", &trial, "warnings", "read only as `result.json`"),
        ("session.jsonl.bak", "", "warnings", "rename it"),
        ("summary.jsonl", r#"{"type": "summary", "leafUuid": "a"}"#, "warnings", "Claude Code log"),
        ("headless.jsonl", r#"{"type": "response_item"}"#, "skipped", "session_meta"),
        ("rollout.jsonl.gz", "", "skipped", "decompress"),
    ];
    for (name, content, ..) in files {
        lab.write(&format!("input/{name}"), content);
    }
    lab.put("input/package.json", &json!({"name": "unrelated"}));
    let output = lab.factory("import input --format json").exits(2);
    let receipt: Value = serde_json::from_str(&output.stdout).unwrap();
    let list_entries = |level: &str| receipt[level].as_array().unwrap();
    assert_eq!(list_entries("warnings").len() + list_entries("skipped").len(), files.len());
    for (name, _, level, cause) in files {
        let entry = list_entries(level)
            .iter()
            .find(|entry| entry["path"].as_str().unwrap().ends_with(name));
        assert!(
            entry.is_some_and(|entry| entry["reason"].as_str().unwrap().contains(cause)),
            "{name}: {receipt}"
        );
    }
}
