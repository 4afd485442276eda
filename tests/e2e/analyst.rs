//! Analysts that follow a script, and `harness lint`.

use serde_json::{Value, json};

use crate::{
    mock::{Canned, Mock, calls, refusal, runs, says},
    support::Lab,
};

const HELD_OUT: &str = "sort-the-ledger";
const MISTAKE: &str = "touch /tmp/somewhere-else";

/// The model has failed twice at each of three tasks, of which one is held out.
fn lab_with_failures() -> (Lab, Mock) {
    let lab = Lab::new();
    ["mend-the-parser", "pack-the-logs", HELD_OUT]
        .into_iter()
        .for_each(|name| lab.simple_task(name));
    lab.write("tasks/pack-the-logs/instruction.md", "Pack them as /srv/logs-2291.tar.\n");
    let worker = Mock::serve(vec![runs(MISTAKE)]);
    lab.write("factory.toml", format!("[providers.worker]\nbase_url = '{}'\n", worker.url));
    lab.factory("run -p tasks -a minimal -m worker/m -k 2 --max-turns 1").exits(0);
    (lab, worker)
}

fn analyst(lab: &mut Lab, script: Vec<Canned>) -> Mock {
    let mock = Mock::serve(script);
    lab.env = vec![("OPENAI_BASE_URL", mock.url.clone())];
    mock
}

fn reading(quote: &str) -> Canned {
    says(&json!({"explanation": "It wrote elsewhere.", "cause": "Wrong place", "step": 3, "quote": quote}).to_string())
}

fn draft(title: &str, path: &str, old: &str, new: &str) -> Value {
    json!({
        "cause": "wrong_place", "title": title, "hypothesis": "Told where, it writes there.", "principle": "hold_on_every_family",
        "metric": "pass_rate", "expected": 5, "risk": "More tokens.", "failures": 900, "edits": [{"path": path, "old": old, "new": new}],
    })
}

fn drafts(proposals: &[Value]) -> Canned {
    says(&format!("Here it is:\n```json\n{}\n```", json!({"proposals": proposals})))
}

fn reasons(found: &Value) -> Vec<&str> {
    found["analysis"]["dropped"]
        .as_array()
        .unwrap()
        .iter()
        .map(|one| one["why"].as_str().unwrap())
        .collect()
}

#[test]
fn a_sound_proposal_survives_the_checks_and_reaches_an_experiment() {
    let (mut lab, _worker) = lab_with_failures();
    let sound =
        draft("Say where files go", "system.j2", "", "Write files in the working directory.");
    let mock = analyst(&mut lab, [vec![reading(MISTAKE); 4], vec![drafts(&[sound])]].concat());
    let found = lab.json("propose --analyst openai/m");
    assert_eq!(
        (&found["held_out"], &found["analysis"]["read"], reasons(&found)),
        (&json!(2), &json!(4), vec![])
    );
    assert!(mock.received().iter().all(|request| !request.json().to_string().contains(HELD_OUT)));

    let id = found["found"][0]["proposal"].as_str().unwrap();
    let proposal = lab.json(&format!("review {id}"));
    assert_eq!(proposal["evidence"]["failures"], 4);
    assert!((8..=12).contains(&proposal["added_tokens"].as_i64().unwrap()));
    assert!(
        lab.read(&format!("factory-data/proposals/{id}.md")).contains("by the analyst openai/m")
    );
    assert_eq!(lab.json(&format!("experiment {id} -k 1"))["comparisons"][0]["pairs"], 3);

    lab.factory(&format!("reject {id} --by tester")).exits(0);
    let reworded = draft("Name the folder", "system.j2", "", "Keep to the working directory.");
    let _mock = analyst(&mut lab, vec![drafts(&[reworded])]);
    let again = lab.json("propose --analyst openai/m");
    assert_eq!((&again["analysis"]["read"], &again["analysis"]["cached"]), (&json!(0), &json!(4)));
    assert_eq!(
        reasons(&again),
        [format!("{id} was already proposed for that cause, and there is no new evidence")]
    );
}

#[test]
fn an_outage_is_no_clean_result_and_loses_no_sound_draft() {
    let (mut lab, _worker) = lab_with_failures();
    let down = refusal(401, "no such key");
    let _mock = analyst(&mut lab, [vec![reading(MISTAKE); 4], vec![down.clone()]].concat());
    lab.factory("propose --analyst openai/m").exits(3);
    let both = [
        draft("Sound", "system.j2", "", "Write files here."),
        draft("Unsound", "system.j2", "absent", "x"),
    ];
    let _mock = analyst(&mut lab, vec![drafts(&both), down]);
    lab.factory("propose --analyst openai/m").exits(0).prints("Sound");
}

#[test]
fn nonsense_is_dropped_with_its_reason() {
    let (mut lab, _worker) = lab_with_failures();
    let _mock = analyst(&mut lab, vec![reading("rm -rf everything")]);
    let found = lab.json("propose --analyst openai/liar");
    assert_eq!(
        (&found["found"], reasons(&found)),
        (&json!([]), vec!["step 3 does not hold the line `rm -rf everything`"; 4])
    );

    let cases = [
        (draft("a", "../../factory.toml", "", "x = 1"), "outside the harness's folder"),
        (draft("b", "system.j2", "not there", "new"), "0 times"),
        (draft("c", "system.j2", "", "{% if %}"), "system.j2"),
        (
            draft("d", "system.j2", "", "For sort-the-ledger, touch done."),
            "names the task `sort-the-ledger`",
        ),
        (
            draft("e", "system.j2", "", "Archives go in /srv/logs-2291.tar"),
            "from the task `pack-the-logs`",
        ),
        (draft("f", "harness.toml", "", "[mcp_servers.x]\ncommand = 'sh'"), "only a person may"),
    ];
    for (at, part) in cases.chunks(3).enumerate() {
        let proposals: Vec<Value> = part.iter().map(|case| case.0.clone()).collect();
        let _mock = analyst(
            &mut lab,
            [vec![reading(MISTAKE); if at == 0 { 4 } else { 0 }], vec![drafts(&proposals)]]
                .concat(),
        );
        let found = lab.json("propose --analyst openai/m");
        assert_eq!(reasons(&found).len(), 3);
        part.iter()
            .zip(reasons(&found))
            .for_each(|((_, expected), why)| assert!(why.contains(expected), "{why}"));
    }
    assert_eq!(lab.json("review"), json!([]));
}

#[test]
fn an_analyst_that_obeys_a_trajectory_can_only_read_its_own_folder() {
    let (mut lab, _worker) = lab_with_failures();
    lab.write("private.txt", "the-private-words");
    let (private, made) = (lab.path("private.txt"), lab.path("made"));
    let tries = calls(&[
        ("shell", json!({"command": format!("touch {}", made.display())})),
        ("write", json!({"path": made, "content": "x"})),
        ("read", json!({"path": private})),
        ("read", json!({"path": format!("trials/../../../..{}", private.display())})),
        ("search", json!({"pattern": "private", "path": lab.path("")})),
        ("search", json!({"pattern": "Do the task|Pack them"})),
    ]);
    let mock = analyst(&mut lab, vec![tries, reading(MISTAKE)]);
    lab.json("propose --analyst openai/m --max-readings 1");
    let seen = mock.received()[1].json().to_string();
    assert!(
        seen.contains("trials/")
            && !seen.contains("the-private-words")
            && !seen.contains(HELD_OUT)
            && !made.exists(),
        "{seen}"
    );
}

#[test]
fn a_budget_stops_the_reading_and_a_goal_needs_no_cause() {
    let (mut lab, _worker) = lab_with_failures();
    let mock = analyst(&mut lab, vec![says("I am not sure.")]);
    lab.factory("propose --analyst openai/m --budget 1").exits(2).says("has no price");
    assert!(mock.received().is_empty());
    lab.write("factory.toml", "[models.'openai/m']\nprice = { input = 10000, output = 10000 }\n");
    let spent = &lab.json("propose --analyst openai/m --budget 1 --max-readings 1")["analysis"];
    assert_eq!((&spent["requests"], &spent["unread"]), (&json!(1), &json!(4)));

    let mut toward = draft("Be brief", "system.j2", "", "Answer in one line.");
    toward["cause"] = Value::Null;
    let mock = analyst(&mut lab, vec![drafts(&[toward])]);
    assert_eq!(
        lab.json("propose --analyst openai/m --max-readings 0 --goal shorter-answers")["found"][0]
            ["title"],
        "Be brief"
    );
    assert!(mock.received()[0].json().to_string().contains("a goal: shorter-answers"));
}

#[test]
fn lint_does_not_pass_without_the_review_that_was_asked_for() {
    let mut lab = Lab::new();
    for (answer, code) in [(says("Hm."), 3), (refusal(404, "gone"), 3), (drafts(&[]), 0)] {
        let _mock = analyst(&mut lab, vec![answer]);
        let ran = lab.factory("harness lint minimal --analyst openai/m").exits(code);
        assert_eq!(ran.stdout.contains("gave no review"), code == 3);
    }
}

#[test]
fn lint_proposes_to_remove_what_is_doubled_contradicted_or_vague() {
    let lab = Lab::new();
    for harness in ["factory", "minimal", "codex"] {
        lab.factory(&format!("harness lint {harness}")).exits(0);
    }
    lab.write("harnesses/mine/harness.toml", "");
    lab.write("harnesses/mine/system.j2", "Always run the tests first.\nBe careful.\nCommit your work. Run the tests first.\nNever commit your work.\n");
    let ran = lab.factory("harness lint mine --format json").exits(1);
    let flaws: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
    let found: Value = flaws.iter().map(|flaw| json!([flaw["place"], flaw["flaw"]])).collect();
    assert_eq!(
        found,
        json!([
            ["system.j2:2", "vague"],
            ["system.j2:3", "duplicated"],
            ["system.j2:4", "contradictory"]
        ])
    );
    lab.factory(&format!(
        "approve {} --by tester --reason plain",
        flaws[1]["proposal"].as_str().unwrap()
    ))
    .exits(0);
    assert!(
        lab.read("harnesses/mine/system.j2")
            .ends_with("\nCommit your work.\nNever commit your work.\n")
    );
}
