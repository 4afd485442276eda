//! External harnesses: obtaining an agent, how it ends, and improving it.

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;

use crate::{
    gateway::asks,
    mock::{Mock, runs, says},
    support::git,
};

#[test]
fn an_agent_that_breaks_gets_a_cause_and_its_last_words() {
    let (lab, _mock) = Mock::lab(vec![says("Hello.")]);
    lab.task("a", "", "false", "[agent]\ntimeout_sec = 8");
    let cases = [
        ("crashes", format!("{}exit 3", asks("Go")), "crashed", "exited with 3"),
        ("hangs", format!("{}sleep 600", asks("Go")), "silent", "no request for 4 s"),
        ("idles", asks("Go"), "idle", "no tool call"),
        ("misasks", "post '{\"model\": \"other\"}'".to_owned(), "no_request", "not `other`"),
        ("never", "sleep 600".to_owned(), "no_request", "never called the gateway"),
        ("plods", format!("while sleep 0.5; do {} done", asks("Go")), "timeout", "time ran out"),
    ];
    for (name, script, ..) in &cases {
        lab.bash_agent(name, &format!("echo I am {name} >&2\n{script}"), "silence_sec = 4");
    }
    let harnesses = cases.each_ref().map(|(name, ..)| format!("-a {name}")).join(" ");
    lab.factory(&format!("run -p tasks -m openai/m -n 6 {harnesses}")).exits(0);
    let rows = lab.sql("select outcome, cause, detail from trials order by harness");
    for (at, (name, _, cause, why)) in cases.iter().enumerate() {
        let detail = rows[at][2].as_str().unwrap();
        assert_eq!((&rows[at][0], &rows[at][1]), (&json!("failed"), &json!(cause)), "{detail}");
        assert!(
            detail.contains(why) && detail.contains(&format!("its stderr ends: I am {name}")),
            "{detail}"
        );
    }
}

#[test]
fn what_cannot_work_is_refused_before_the_run() {
    let (lab, _mock) = Mock::lab(vec![]);
    lab.factory("run -p tasks -a codex -m sim/aster-max")
        .exits(2)
        .says("speaks responses, and sim/aster-max is served over anthropic");
    lab.bash_agent("mine", "", "");
    lab.factory("run -p tasks -a mine -m openai/m --effort high")
        .exits(2)
        .says("does not pass a reasoning effort");
    for (settings, error) in [
        ("[install]\npaht = 'x'", "harness.toml:5"),
        ("install.path = 'absent'", "mine/absent"),
        ("env.'A B' = ''", "`A B` under [env]"),
        ("env.A = '{{ modle }}'", "[env] A:1: undefined"),
    ] {
        lab.bash_agent("mine", "", settings);
        lab.factory("run -p tasks -a mine -m openai/m").exits(2).says(error);
    }
    assert!(!lab.path("factory-data").exists());
}

#[test]
fn the_folder_that_init_writes_runs_a_local_program_which_is_part_of_its_identity() {
    let (lab, _mock) = Mock::lab(vec![]);
    lab.write("tasks/a/instruction.md", "It's `all` $text.\n");
    lab.write("tasks/a/tests/test.sh", "grep -qxFe \"--model m It's \\`all\\` \\$text.\" /app/heard && echo 1 > /logs/verifier/reward.txt");
    lab.factory("init -a scout").exits(0);
    lab.factory("init -a scout").exits(2).says("already exists");
    assert!(lab.read("harnesses/scout/harness.toml").lines().count() <= 10);
    for version in ["one", "two"] {
        lab.write(
            "scout",
            format!("#!/bin/sh\n# {version}\ntouch \"$0\" || echo \"$@\" \"$(cat)\" > heard\n"),
        );
        fs::set_permissions(lab.path("scout"), fs::Permissions::from_mode(0o755)).unwrap();
        lab.factory("run -p tasks/a -a scout -m openai/m").exits(0).prints("100.0%");
    }
    assert_eq!(lab.sql("select count(distinct harness_hash) from trials"), json!([[2]]));
}

#[test]
fn an_agent_is_built_from_a_git_ref() {
    let (lab, _mock) = Mock::lab(vec![]);
    lab.write("agent.txt", "touch done\n");
    for line in [
        "init -q",
        "add agent.txt",
        "commit -qm One",
        "tag v1",
        "rm -q agent.txt",
        "commit -qm Two",
    ] {
        git(&lab, line);
    }
    let install = |reference| {
        format!(
            "[install]\ngit = 'file://{}#{reference}'\nbuild = 'cp agent.txt \"$FACTORY_AGENT/built\"'",
            lab.path("").display()
        )
    };
    lab.bash_agent("mine", "sh \"$FACTORY_AGENT/built\"", &install("v1"));
    lab.factory("run -p tasks -a mine -m openai/m").exits(0).prints("100.0%");
    lab.bash_agent("mine", "", &install("HEAD"));
    lab.factory("run -p tasks -a mine -m openai/m")
        .exits(3)
        .says("cannot install the agent")
        .says("agent.txt");
}

#[test]
fn a_diff_to_its_prompt_is_an_experiment_like_any_other() {
    let (lab, _mock) = Mock::lab(vec![runs("ls")]);
    // It is held out.
    lab.simple_task("b");
    lab.bash_agent(
        "harnesses/mine",
        &format!("{}grep -q Finish \"$FACTORY_FILES/AGENTS.md\" && touch done", asks("Go")),
        "",
    );
    lab.write("harnesses/mine/files/AGENTS.md", "Be brief.\n");
    lab.factory("run -p tasks -a mine -m openai/m").exits(0);
    for line in ["init -q", "add harnesses", "commit -qm One"] {
        git(&lab, line);
    }
    lab.write("harnesses/mine/files/AGENTS.md", "Be brief.\nFinish.\n");
    lab.write("change.diff", format!("\u{feff}{}", git(&lab, "diff").replace('\n', "\r\n")));
    git(&lab, "checkout -q harnesses");

    let id = lab.json("propose --diff change.diff --hypothesis Reminding")["proposal"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_eq!(lab.json(&format!("experiment {id} -k 5"))["comparisons"][0]["verdict"], "better");
    lab.factory(&format!("approve {id} --by someone")).exits(0);
    assert_eq!(lab.read("harnesses/mine/files/AGENTS.md"), "Be brief.\nFinish.\n");
    lab.factory("propose --diff change.diff --hypothesis Again").exits(0).prints("approved");
}

#[test]
fn a_recurring_cause_gets_advice_in_the_agents_prompt() {
    let (lab, _mock) = Mock::lab(vec![says("Shall I?")]);
    lab.simple_task("c");
    lab.bash_agent("mine", &[asks("Go"), asks("Go")].concat(), "prompt_file = 'files/AGENTS.md'");
    lab.factory("run -p tasks -a mine -m openai/m -k 2").exits(0);
    let id = lab.json("propose")["found"][0]["proposal"].as_str().unwrap().to_owned();
    lab.factory(&format!("review {id}"))
        .exits(0)
        .prints("+++ b/files/AGENTS.md")
        .prints("+You work alone");
}
