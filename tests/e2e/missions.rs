use std::process::Stdio;

use serde_json::{Value, json};

use crate::{
    mission_crew::{FOLDER, RUN, answers, crew, feature, heard, plan, planned, prompts},
    mock::{calls, says},
    support::{Lab, Ran, docker, git, wait_until},
    viewer::Viewer,
};

fn touches(id: &str, milestone: &str, dependencies: &[&str]) -> (Value, &'static str) {
    (feature(id, milestone, &format!("touch {id}"), dependencies), "true")
}

fn files(lab: &Lab) -> String {
    git(lab, "ls-tree --name-only mission/m").replace('\n', " ")
}

fn edit(lab: &Lab, file: &str, change: impl FnOnce(&mut Vec<Value>)) {
    let path = format!("{FOLDER}/{file}");
    let mut all = serde_json::from_str(lab.read(&path).trim_start_matches('\u{feff}')).unwrap();
    change(&mut all);
    lab.write(&path, format!("\u{feff}{:#}\n\n", json!(all)).replace('\n', "\r\n"));
}

#[test]
fn a_mission_runs_in_parallel_resolves_a_conflict_and_fixes_what_its_gate_finds() {
    // Each of the first two waits for the other, so they can only end if they run together.
    let both = |id: &str| {
        format!(
            "touch ../{id}; until [ -e ../a -a -e ../b ]; do sleep 0.1; done; echo {id} >> shared"
        )
    };
    let plan = plan(&[
        (feature("a", "one", &both("a"), &[]), "grep a shared"),
        (feature("b", "one", &both("b"), &[]), "grep b shared"),
        (
            feature(
                "c",
                "two",
                "echo wrong > c; touch ../../../mine ../../missions/m/mine",
                &["a"],
            ),
            "touch litter; grep right c",
        ),
    ]);
    let (lab, mock) = planned(plan, |heard| match () {
        () if heard.prompt.contains("conflicts with work") => {
            Some(heard.works("sed -i '/^[<=>]/d' shared", &[]))
        }
        () if heard.is_on("fix-1") => Some(heard.works("echo right > c", &[])),
        () => None,
    });
    lab.write("shared", "not yet committed\n");
    let dockerfile = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/git.Dockerfile");
    docker(&[
        "build",
        "--quiet",
        "--network",
        "host",
        "--tag",
        "factory-test-git",
        "--file",
        dockerfile,
        lab.path("factory-data").to_str().unwrap(),
    ]);
    lab.factory("mission run -m openai/m --image debian:bookworm-slim")
        .exits(2)
        .says("there is no git");
    lab.factory("mission run -m openai/m --role tester=openai/other --image factory-test-git")
        .exits(0)
        .says("neither sees nor touches your uncommitted changes")
        .says("conflicts in shared")
        .says("two: failed its gate on c")
        .prints("m is finished: 4 of 4 features done");

    assert_eq!(
        (files(&lab), git(&lab, "show mission/m:c")),
        ("c shared ".to_owned(), "right\n".to_owned())
    );
    assert_eq!(git(&lab, "log --oneline mission/m").lines().count(), 5);
    assert_eq!(
        (git(&lab, "status --short"), lab.read("shared")),
        (" M shared\n".to_owned(), "not yet committed\n".to_owned())
    );
    assert!(!lab.path(&format!("{FOLDER}/mine")).exists());
    assert_eq!(git(&lab, "worktree list").lines().count(), 1);
    assert!(lab.read(&format!("{FOLDER}/evidence/gate-2/test-1.log")).contains("grep right c"));
    assert!(prompts(&mock, "worker").last().unwrap().contains("<handoff from=\"c\">"));
    assert!(
        prompts(&mock, "reviewer")[1].contains("+wrong")
            && !prompts(&mock, "reviewer")[1].contains("+++ b/shared")
    );
    assert!(
        prompts(&mock, "tester")[1].contains("- a: ") && prompts(&mock, "orchestrator").is_empty()
    );
    assert_eq!(lab.sql("select count(*) from trials where model = 'other'"), json!([[3]]));
    assert_eq!(lab.sql("select sum(requests) from trials"), json!([[mock.received().len()]]));

    let page = Viewer::start(&lab).get("/mission/m");
    assert!(
        page.contains("aria-label=\"fix-1: done\"") && page.contains("two: gate passed"),
        "{page}"
    );
    lab.factory(RUN).exits(0);
    assert_eq!(prompts(&mock, "tester").len(), 3);
}

#[test]
fn the_planner_asks_and_a_faulty_plan_goes_back_a_bounded_number_of_times() {
    let mut faulty = plan(&[touches("a", "one", &["b"]), touches("b", "one", &["a"])]);
    faulty["features"][1]["fulfils"] = json!([]);
    let (lab, mock) =
        crew(plan(&[touches("a", "one", &[])]), move |heard| match heard.replies.len() {
            _ if heard.prompt.contains("Hopeless") => Some(answers(faulty.clone())),
            0 => Some(answers(json!({"questions": ["Which colour?"]}))),
            1 => Some(says(r#"{"outline": "", "features": [{"id": "a"}]}"#)),
            _ => None,
        });
    lab.write("brief.md", "\u{feff}Hopeless\r\n");
    lab.factory("mission plan --sandbox local -m openai/m --brief brief.md")
        .exits(1)
        .says("in a cycle")
        .says("no feature fulfils the assertion `b`");
    assert_eq!(mock.received().len(), 3);
    lab.factory("mission status").exits(2).says("has no mission");

    lab.write("typed", "Blue.\n");
    let mut asking = lab.command(&[
        "mission",
        "plan",
        "--sandbox",
        "local",
        "-m",
        "openai/m",
        "-i",
        "Paint the shed!",
    ]);
    let typed = std::fs::File::open(lab.path("typed")).unwrap();
    Ran::from(asking.stdin(typed).output().unwrap())
        .exits(0)
        .says("Which colour?")
        .prints("paint-the-shed is planned");
    assert!(heard(&mock).pop().unwrap().replies[1].contains("missing field `description`"));
    assert!(
        lab.read(".factory/missions/paint-the-shed/mission.md")
            .contains("Paint the shed!\n\n# Agreed\n\n- Which colour?\n  Blue.")
    );
}

#[test]
fn the_orchestrator_must_settle_each_issue_and_failure_and_cannot_write() {
    let (lab, mock) = planned(
        plan(&[touches("a", "one", &[]), touches("b", "one", &[])]),
        |heard| {
            let more = json!({"id": "more", "description": "touch more", "skill": "shell", "milestone": "one"});
            let rulings =
                json!([{"id": 1, "feature": "more"}, {"id": 2, "dismissed": "It is meant so."}]);
            match (heard.role.as_str(), heard.results.len(), heard.replies.len()) {
                _ if heard.is_on("a") => {
                    Some(heard.works("touch a", &["It needs more.", "It is odd."]))
                }
                ("worker", ..) if heard.prompt.contains("\ntouch b\n") => {
                    Some(says("No JSON from me."))
                }
                ("orchestrator", 0, _) => {
                    Some(calls(&[("shell", json!({"command": "touch ../../../theirs"}))]))
                }
                ("orchestrator", _, 0) => {
                    Some(answers(json!({"cancel": {"b": "It is too hard."}})))
                }
                ("orchestrator", ..) => Some(answers(
                    json!({"features": [more, feature("b", "one", "touch b2", &[])], "issues": rulings, "skills": {"shell": "Be brief."}}),
                )),
                _ => None,
            }
        },
    );
    lab.factory(RUN)
        .exits(0)
        .says("b: failed, as the worker's answer was still faulty at try 3")
        .says("issue 2 dismissed: It is meant so.");
    assert_eq!(files(&lab), "a b2 more shared ");
    assert!(!lab.path("theirs").exists());
    assert_eq!(lab.read(&format!("{FOLDER}/skills/shell.md")), "Be brief.");
    let complaint =
        heard(&mock).into_iter().rfind(|one| one.role == "orchestrator").unwrap().replies.remove(0);
    assert!(
        complaint.contains("issue 1 needs")
            && complaint.contains("no feature fulfils the assertion `b`"),
        "{complaint}"
    );
}

#[test]
fn fixing_and_breaking_is_caught_in_round_three_and_escalated_to_a_stop() {
    let plan = plan(&[
        (feature("up", "one", "echo up > x", &[]), "grep up x"),
        (feature("down", "one", ":", &[]), "grep down x"),
    ]);
    let flip = "if grep up x; then echo down; else echo up; fi | tail -n 1 > y; mv y x";
    let (lab, mock) = planned(plan, move |heard| match heard.role.as_str() {
        "worker" if heard.is_on("fix") => Some(heard.works(flip, &[])),
        "orchestrator" => Some(answers(
            json!({"features": [{"id": "anew", "description": flip, "skill": "shell", "milestone": "one"}]}),
        )),
        _ => None,
    });
    lab.factory(RUN)
        .exits(1)
        .says("what failed in round 1 fails again: down")
        .says("Round by round, these failed: down; then up; then down; then up; then down");
    let is_wide = |prompt: &String| {
        prompt.contains("Round 3:") && prompt.contains("<handoff from=\"fix-1\">")
    };
    assert_eq!(
        prompts(&mock, "worker").iter().map(is_wide).collect::<Vec<_>>()[2..5],
        [false, false, true]
    );
    assert_eq!(prompts(&mock, "orchestrator").len(), 1);
    assert_eq!(lab.json("mission status")["state"], "stuck");
}

#[test]
fn a_workers_habits_cost_neither_its_work_nor_the_persons() {
    let habits =
        "git init -q app; echo kept > app/file; git stash; git stash pop; git config user.name Bot";
    let (lab, mock) = planned(plan(&[(feature("a", "one", habits, &[]), "true")]), |heard| {
        let handoff = json!({"summary": "Done.", "built": [], "issues": [], "blocked": "None."});
        (heard.is_on("a") && !heard.results.is_empty()).then(|| answers(handoff))
    });
    lab.write("shared", "stashed\n");
    git(&lab, "stash --quiet");
    let old_copy = lab.read(&format!("{FOLDER}/features.json"));
    lab.factory(RUN).exits(0);
    assert_eq!(
        git(&lab, "show mission/m:app/file mission/m:shared stash:shared"),
        "kept\nfirst\nstashed\n"
    );
    assert!(!lab.read(".git/config").contains("Bot"));
    lab.write(&format!("{FOLDER}/features.json"), old_copy);
    lab.factory(RUN).exits(0);
    assert_eq!(prompts(&mock, "worker").len(), 1);
}

#[test]
fn nothing_skips_a_gate() {
    let (lab, mock) = planned(
        plan(&[touches("a", "one", &[]), touches("b", "two", &[])]),
        |heard| match heard.role.as_str() {
            "tester" if heard.prompt.contains("Lazy") => Some(answers(
                json!({"results": [{"assertion": "a", "passed": true, "evidence": "Trust me."}]}),
            )),
            "reviewer"
                if heard.prompt.contains("milestone \"two\"")
                    && !heard.prompt.contains("mended") =>
            {
                Some(answers(
                    json!({"findings": [{"file": "b:1", "problem": "A stub.", "blocking": true}, {"file": "a", "problem": "Ugly.", "blocking": false}]}),
                ))
            }
            "worker" if heard.is_on("fix-1") => Some(heard.works("echo mended > b", &[])),
            _ => None,
        },
    );
    edit(&lab, "features.json", |features| features[0]["status"] = json!("Done"));
    edit(&lab, "contract.json", |contract| contract[0]["behaviour"] = json!("Lazy"));
    lab.factory(RUN).exits(1).says("you have run nothing");
    assert!(prompts(&mock, "worker").is_empty());

    edit(&lab, "contract.json", |contract| contract[0]["behaviour"] = json!("It holds."));
    lab.factory(RUN).exits(0).says("two: failed its gate on b\n");
    edit(&lab, "contract.json", |contract| contract[0]["evidence"] = json!("More of it."));
    assert_eq!(
        lab.json("mission status")["milestones"],
        json!([{"name": "one", "gate": "pending", "rounds": 1}, {"name": "two", "gate": "pending", "rounds": 2}])
    );
    edit(&lab, "features.json", |features| features[0]["status"] = json!("cancelled"));
    lab.factory(RUN).exits(2).says("no feature fulfils the assertion `a`");
    edit(&lab, "features.json", |features| features[2]["milestone"] = json!("Two "));
    lab.factory(RUN).exits(2).says("must be spelled alike");
    edit(&lab, "features.json", |features| features[0]["dependences"] = json!([]));
    lab.factory(RUN).exits(2).says("features.json: unknown field `dependences`");
}

#[test]
fn it_is_paused_edited_killed_and_held_to_a_budget_and_repeats_no_finished_feature() {
    let waits = |id: &str, after: &[&str]| {
        (
            feature(
                id,
                "one",
                &format!("touch {id} ../{id}; until [ -e ../go-{id} ]; do sleep 0.1; done"),
                after,
            ),
            "true",
        )
    };
    let (lab, mock) =
        planned(plan(&[waits("a", &[]), waits("b", &["a"]), waits("c", &["b"])]), |_| None);
    let start = |line: &str| {
        lab.command(&line.split(' ').collect::<Vec<_>>())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let begins = |id: &str| {
        let running = start(RUN);
        wait_until(|| lab.path(&format!(".factory/work/{id}")).exists());
        running
    };
    let release = |id: &str| lab.write(&format!(".factory/work/go-{id}"), "");

    let running = begins("a");
    assert_eq!(lab.json("mission status")["features"][0]["status"], "running");
    lab.factory(RUN).exits(2).says("is running already");
    let pausing = start("mission pause");
    wait_until(|| lab.path(&format!("{FOLDER}/.pause")).exists());
    release("a");
    Ran::from(pausing.wait_with_output().unwrap()).exits(0).prints("m is paused: 1 of 3");
    Ran::from(running.wait_with_output().unwrap()).exits(3);

    let running = begins("b");
    edit(&lab, "features.json", |features| {
        features.push(json!({"id": "d", "description": "touch d", "skill": "shell", "milestone": "one", "dependencies": ["c"]}))
    });
    release("b");
    Ran::from(running.wait_with_output().unwrap())
        .exits(3)
        .says("edited while it ran")
        .prints("2 of 4");

    let mut running = begins("c");
    running.kill().and(running.wait()).unwrap();
    release("c");
    git(&lab, "switch --quiet mission/m");
    lab.factory(RUN).exits(2).says("is checked out");
    git(&lab, "switch --quiet -");
    lab.factory(&format!("{RUN} --budget 5")).exits(2).says("has no price");
    lab.write(
        "factory.toml",
        "models.'openai/m'.price = { input = 0, cache_read = 0, output = 100000 }",
    );
    lab.factory(&format!("{RUN} --budget 2")).exits(3).says("budget is spent").prints("3 of 4");
    lab.factory(RUN).exits(3).says("budget is spent");
    lab.factory(&format!("{RUN} --budget 20")).exits(0);
    assert_eq!((files(&lab), prompts(&mock, "worker").len()), ("a b c d shared ".to_owned(), 5));
}

#[test]
fn a_mission_is_a_harness_that_the_lab_measures() {
    let lab = Lab::new();
    lab.simple_task("a");
    lab.write("h/harness.toml", "kind = 'mission'\nmission.models.reviewer = 'sim/dune-mini'");
    lab.factory("run -p tasks -a h -a factory -m sim/aster-max --seed 1 --name both").exits(0);
    let rows = lab.sql("select trial_id, outcome from trials where harness = 'h'");
    assert_eq!(rows[0][1], "passed");
    assert_eq!(lab.sql("select count(*) from steps where model = 'dune-mini'"), json!([[1]]));
    lab.factory(&format!("replay {}", rows[0][0].as_str().unwrap())).exits(0);
    lab.factory("run -p tasks -a mission -m sim/aster-max --seed 1 --max-turns 2 --name short")
        .exits(0);
    assert_eq!(
        lab.sql("select cause, requests from trials where run = 'short'"),
        json!([["turn_limit", 2]])
    );
    lab.write("h/parts/worker.j2", "{{ featur.id }}");
    lab.factory("run -p tasks -a h -m sim/aster-max").exits(2).says("parts/worker.j2:1");
}
