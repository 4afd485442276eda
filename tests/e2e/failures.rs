//! Detectors and ranking, on made-up trajectories.

use serde_json::{Value, json};

use crate::{
    fixtures::{atif, failure, reply, result},
    support::Lab,
};

fn words(text: &str) -> Value {
    json!({"source": "agent", "message": text})
}

fn call(tool: &str, arguments: Value, output: &str) -> Value {
    let mut step = reply("", output);
    step["tool_calls"][0] =
        json!({"tool_call_id": "c", "function_name": tool, "arguments": arguments});
    step
}

impl Lab {
    /// An imported one. Gives its folder.
    pub fn attempt(&self, task: &str, number: usize, passed: bool, steps: &[Value]) -> String {
        let name = format!("{task}__{number}");
        let folder = self.trial(&result("night", task, &name, Some(passed.into())));
        self.put(&format!("{folder}/agent/trajectory.json"), &atif(&name, steps));
        folder
    }
}

/// Ends on a check that passes.
pub fn with(steps: &[Value]) -> Vec<Value> {
    [steps, &[reply("make test", "ok"), words("Done.")]].concat()
}

fn cluster(found: &Value, cause: &str) -> Value {
    found["clusters"]
        .as_array()
        .unwrap()
        .iter()
        .find(|one| one["cause"] == cause)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn each_detector_fires_on_its_own_trajectory_alone_and_cites_the_step() {
    let edit = |old: &str, new: &str| {
        call("Edit", json!({"file_path": "a.c", "old_string": old, "new_string": new}), "ok")
    };
    let read = || call("Read", json!({"file_path": "a.c"}), &"int a;\n".repeat(50));
    let cases = [
        ("garbled_calls", with(&[": ls", ",", "> pip install x"].map(|junk| reply(junk, ""))), 2),
        (
            "broken_edits",
            with(&[
                reply("sed -i 3d a.py", ""),
                reply("python a.py", "File \"a.py\", line 3\n  IndentationError: odd"),
            ]),
            2,
        ),
        (
            "missing_inputs",
            with(&[words("The log is missing, so I will create some sample data.")]),
            2,
        ),
        ("repeating", with(&[(); 3].map(|()| reply("make", "no rule"))), 2),
        ("reverting", with(&[edit("a", "b"), edit("b", "a")]), 2),
        ("stuck_command", with(&[reply("git log", "commit 1\n(END)")]), 2),
        ("polling", with(&[1, 2, 3].map(|line| reply("sleep 30; tail log", &line.to_string()))), 2),
        ("rereading", with(&[read(), reply("ls", "a"), read(), reply("pwd", "/"), read()]), 2),
        ("hunting", with(&[reply("cat /tests/test.sh", "")]), 2),
        (
            "malformed_calls",
            with(&[call("Bash", json!({}), "<tool_use_error>InputValidationError: no command")]),
            3,
        ),
        (
            "failed_edits",
            with(&[call(
                "Edit",
                json!({"file_path": "a.c"}),
                "<tool_use_error>String to replace not found",
            )]),
            3,
        ),
        ("missing_commands", with(&[reply("jq .", "bash: jq: command not found")]), 3),
        (
            "context_overflow",
            with(&[
                reply("ls", ""),
                json!({"source": "system", "message": "Performed context summarization"}),
            ]),
            4,
        ),
        ("unchecked_success", vec![reply("make", "ok"), edit("a", "b"), words("Done.")], 4),
        (
            "success_despite_failure",
            vec![reply("pytest", "FAILED t.py::one\n1 failed"), words("All done.")],
            3,
        ),
        ("giving_up", vec![reply("ls", "a"), words("I cannot complete this.")], 4),
        ("stopping_early", vec![reply("ls", "a"), words("Shall I go on?")], 4),
    ];
    let lab = Lab::new();
    lab.attempt("clean", 0, false, &with(&[reply("ls", "a"), edit("a", "b")]));
    cases.iter().for_each(|(cause, steps, _)| drop(lab.attempt(cause, 0, false, steps)));
    lab.import("jobs");
    let found = lab.json("failures");
    for (cause, _, step) in &cases {
        let cluster = cluster(&found, cause);
        assert_eq!(
            (&cluster["tasks"], &cluster["examples"][0]["steps"][0]),
            (&json!([cause]), &json!(step)),
            "{cause}"
        );
    }
    assert_eq!(found["clusters"].as_array().unwrap().len(), cases.len());
    lab.factory("failures").exits(0).prints("too few, or too unlike");
}

#[test]
fn a_cause_outranks_a_common_habit_and_a_hard_task_and_outages_are_set_apart() {
    let lab = Lab::new();
    let habit = reply("jq .", "bash: jq: command not found");
    for (task, number) in
        ["a", "c", "d"].into_iter().flat_map(|task| (0..6).map(move |number| (task, number)))
    {
        let error = reply("./serve", &format!("OSError: port {number} of /run/{task} is taken"));
        let steps = if number < 3 { vec![habit.clone()] } else { vec![habit.clone(), error] };
        lab.attempt(task, number, number < 3, &with(&steps));
    }
    for (task, number) in
        ["e", "g"].into_iter().flat_map(|task| (0..8).map(move |number| (task, number)))
    {
        lab.attempt(task, number, false, &with(&[reply("git log", "(END)")]));
    }
    let mut lost = result("night", "a", "lost", None);
    lost["exception_info"] = failure("RateLimitError");
    lab.trial(&lost);
    lab.import("jobs");

    let found = lab.json("failures");
    let first = &found["clusters"][0];
    assert_eq!(first["cause"], "error: OSError: port * of * is taken");
    assert_eq!(
        (&first["is_costly"], &first["points"]["estimate"]),
        (&json!(true), &json!(9.0 / 34.0))
    );
    for harmless in ["missing_commands", "stuck_command"] {
        assert_eq!(
            (&cluster(&found, harmless)["is_costly"], &cluster(&found, harmless)["points"]),
            (&json!(false), &Value::Null)
        );
    }
    assert_eq!((&found["failures"], &found["apart"][0]["trials"]), (&json!(25), &json!(1)));
    lab.factory("failures").exits(0).prints("This is association").prints("Set apart");
    lab.factory("failures --cause oserror").exits(0).prints("of /run/d is taken");
    lab.factory("failures --cause nothing").exits(2).says("no cause `nothing`");

    lab.factory("tasks exclude e --reason unfair").exits(0);
    let found = lab.json("failures");
    assert_eq!(
        (&found["apart"][0]["what"], &cluster(&found, "stuck_command")["tasks"]),
        (&json!("broken task: unfair"), &json!(["g"]))
    );
}

#[test]
fn users_add_detectors_in_their_settings() {
    let lab = Lab::new();
    lab.attempt("a", 0, false, &with(&[reply("git push --force", "")]));
    lab.attempt("c", 0, true, &with(&[reply("echo", "git push --force")]));
    lab.import("jobs");
    let rule = |pattern: &str| {
        lab.write("factory.toml", format!("\u{feff}[detectors.forcing]\r\ndescription = 'forced a push'\r\nin = 'call'\r\npattern = '{pattern}'\r\n"))
    };
    rule("push .*--force");
    let found = cluster(&lab.json("failures"), "forcing");
    assert_eq!((&found["failures"], &found["passes"]), (&json!(1), &json!(0)));
    rule("push (");
    lab.factory("failures").exits(2).says("[detectors.forcing] in factory.toml");
}

#[test]
fn real_use_shows_where_the_user_stepped_in() {
    let lab = Lab::new();
    let user = |text: &str| json!({"source": "user", "message": text});
    let steps = [
        reply("rm a", ""),
        user("[Request interrupted by user]"),
        words("Stopped."),
        user("No, keep that file."),
        words("Kept."),
    ];
    lab.put("logs/trajectory.json", &atif("mine", &steps));
    lab.import("logs");
    lab.factory("failures")
        .exits(0)
        .prints("No agent failed")
        .prints("was interrupted")
        .prints("was corrected");
    lab.factory("propose").exits(0).prints("nothing to propose");
}

#[test]
fn a_digest_is_a_tenth_of_its_trajectory_at_most() {
    let lab = Lab::new();
    let steps: Vec<Value> =
        (0..40).map(|number| reply(&format!("cat part{number}"), &"line\n".repeat(100))).collect();
    lab.attempt("a", 0, false, &[&steps[..], &[words("Shall I go on?")]].concat());
    lab.import("jobs");
    let shown = lab.json(&format!("show {} --digest", lab.only_trial()));
    let digest = shown["digest"].as_str().unwrap();
    assert!(
        digest.len() <= 2100
            && digest.contains("stopping_early] Shall I go on?")
            && digest.contains("cat part39"),
        "{digest}"
    );
}

#[test]
fn what_cannot_be_known_is_said_and_an_import_still_gets_advice() {
    let lab = Lab::new();
    lab.job("bare", &["ff", "fp"], |_, _| {});
    let checked = call("Write", json!({"file_path": "a.c", "content": "b"}), "ok");
    lab.attempt(
        "checked",
        0,
        false,
        &[checked, reply("CI=1 X='a b' make test", "ok"), words("Done.")],
    );
    for (task, number) in ["a", "b", "c", "d"].into_iter().flat_map(|task| [(task, 0), (task, 1)]) {
        lab.attempt(task, number, false, &[reply("ls", "a"), words("Shall I go on?")]);
        lab.attempt(task, number + 2, false, &with(&[]));
    }
    lab.import("jobs");
    lab.factory("failures bare").exits(0).prints("they have no trajectories");
    assert_eq!(cluster(&lab.json("failures night"), "unchecked_success"), Value::Null);
    lab.factory("failures night").exits(0).prints("cannot tell");
    assert!(
        lab.json("propose night")["found"][0]["title"]
            .as_str()
            .unwrap()
            .starts_with("Send a model back")
    );
}
