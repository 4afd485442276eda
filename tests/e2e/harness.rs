//! The loop and its tools, against scripted replies.

use serde_json::json;

use crate::mock::{Mock, calls, chat, runs, says};
use crate::support::Lab;

#[test]
fn the_file_tools_keep_every_character() {
    let text = "-first 'quoted' \"%s\" \\n $HOME `id` é漢\ttab\n\u{1}second\n";
    let (lab, _mock) = Mock::lab(vec![
        calls(&[("write", json!({"path": "-new dir/it's.txt", "content": text}))]),
        calls(&[
            ("edit", json!({"path": "-new dir/it's.txt", "old": "second", "new": "2nd"})),
            ("read", json!({"path": "-new dir/it's.txt"})),
            ("search", json!({"pattern": "2(nd|st)", "glob": "*.txt"})),
            ("read", json!({"path": "-new dir/it's.txt", "offset": 2, "limit": 1})),
        ]),
        calls(&[
            ("write", json!({"path": "big", "content": "é".repeat(200_000)})),
            ("shell", json!({"command": "wc -c < big"})),
        ]),
        says("Done."),
    ]);
    lab.factory("run -p tasks -m openai/m").exits(0);
    let edited = text.replace("second\n", "2nd");
    let expected = [
        "Wrote -new dir/it's.txt.",
        "Replaced 1 in -new dir/it's.txt.",
        &edited,
        "./-new dir/it's.txt:2:\u{1}2nd",
        "\u{1}2nd",
        "Wrote big.",
        "400000",
    ];
    assert_eq!(lab.steps("tool"), expected);
}

#[test]
fn a_bad_call_gets_a_useful_error_and_the_run_goes_on() {
    let (lab, mock) = Mock::lab(vec![
        calls(&[
            ("shell", json!("{not json")),
            ("shell", json!({"cmd": "ls"})),
            ("python", json!({})),
            ("read", json!({"path": "absent"})),
            ("shell", json!({"command": "echo x x > done; exit 3"})),
            ("edit", json!({"path": "done", "old": "x", "new": "y"})),
        ]),
        says("Done."),
    ]);
    lab.factory("run -p tasks -m openai/m").exits(0).prints("100.0%");
    let expected = [
        "not valid",
        "missing field `command`",
        "no tool `python`",
        "No such file",
        "[exit code 3]",
        "2 times",
    ];
    for (result, expected) in lab.steps("tool").iter().zip(expected) {
        assert!(result.contains(expected), "{result}");
    }
    assert_eq!(lab.sql("select count(*) from tool_calls where failed"), json!([[6]]));
    let resent =
        &mock.received()[1].json()["messages"][2]["tool_calls"][0]["function"]["arguments"];
    assert_eq!(resent, r#"{"invalid_json":"{not json"}"#);
}

#[test]
fn a_background_process_neither_hangs_a_call_nor_leaks_into_the_next() {
    let (lab, _mock) = Mock::lab(vec![
        runs("(sleep 0.2; while :; do echo noise; date > beat; sleep 0.05; done) & echo started"),
        calls(&[(
            "shell",
            json!({"command": "sleep 0.5; echo quiet; sleep 600", "timeout_sec": 2}),
        )]),
        runs("kill -9 $PPID"),
        says("Done."),
    ]);
    lab.task(
        "a",
        "",
        "rm beat; sleep 1; test -f beat && ! grep -qa '600' /proc/[0-9]*/cmdline",
        "",
    );
    lab.factory("run -p tasks -m openai/m").exits(0).prints("100.0%");
    assert_eq!(
        lab.steps("tool"),
        ["started", "quiet\n[killed at its time limit]", "[exit code 137]"]
    );
}

#[test]
fn replay_rebuilds_each_request_byte_for_byte() {
    let (lab, mock) = Mock::lab(vec![
        says("Shall I start?"),
        runs("seq 1 20000; head -c 9 /dev/urandom"),
        calls(&[
            ("read", json!({"path": "/etc/passwd"})),
            ("search", json!({"pattern": "root", "path": "/etc"})),
        ]),
        chat(json!({"content": "Cut", "reasoning_content": "hm"}), "length"),
        says("Done."),
    ]);
    lab.write("mine/harness.toml", "tools = ['shell', 'read', 'search']\nguards.stop_nudges = 1");
    lab.factory("run -p tasks -a mine -m openai/m").exits(0);
    let (sent, trial) = (mock.received(), lab.only_trial());
    drop(mock);

    // The recording holds the uncut output, so another cut first shows in the request after it.
    lab.write(
        "mine/harness.toml",
        format!("{}\noutput.max_chars = 30000", lab.read("mine/harness.toml")),
    );
    lab.factory(&format!("replay {trial} -a mine")).exits(1).says("Request 3 differs");
    assert_eq!(lab.json(&format!("replay {trial} --out again")).as_array().unwrap().len(), 5);
    for (at, request) in sent.iter().enumerate() {
        assert_eq!(
            lab.read(&format!("again/{}.json", at + 1)),
            str::from_utf8(&request.body).unwrap()
        );
    }
}

#[test]
fn a_model_overrides_its_family_which_overrides_the_base() {
    let (lab, mock) = Mock::lab(vec![says("Done.")]);
    lab.write("factory.toml", "[models]\n'openai/one'.family = 'glm'\n'openai/two'.family = 'glm'");
    lab.write(
        "mine/harness.toml",
        "temperature = 0.1\nfamily.glm.temperature = 0.2\nmodel.two.temperature = 0.3",
    );
    lab.write("mine/system.j2", "base");
    lab.write("mine/family/glm/system.j2", "for {{ family }}");
    lab.write("mine/model/two/system.j2", "for {{ model }}");
    lab.factory("run -p tasks -a mine -m openai/one -m openai/two -m openai/zero").exits(0);
    let summary = |request: serde_json::Value| {
        format!(
            "{} {} {}",
            request["model"], request["temperature"], request["messages"][0]["content"]
        )
    };
    let mut seen: Vec<String> =
        mock.received().iter().map(|request| summary(request.json())).collect();
    seen.sort();
    assert_eq!(seen, [r#""one" 0.2 "for glm""#, r#""two" 0.3 "for two""#, r#""zero" 0.1 "base""#]);
}

#[test]
fn the_minimal_prompt_is_under_300_tokens() {
    let (lab, mock) = Mock::lab(vec![says("Done.")]);
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0);
    let request = &mock.received()[0];
    // Even at two bytes a token, with all the JSON around it counted.
    assert!(request.body.len() < 600, "{:?}", request.body);
    assert_eq!(
        (request.uri.path(), request.headers.get("authorization")),
        ("/v1/chat/completions", None)
    );
}

#[test]
fn a_bash_that_complains_as_it_starts_spoils_no_edit_and_no_grade() {
    let edit = calls(&[("edit", json!({"path": "file", "old": "a", "new": "b"}))]);
    let (lab, _mock) = Mock::lab(vec![runs("echo a > file"), edit, says("Done.")]);
    lab.task("a", "", "[ \"$(cat file)\" = b ]", "env = { LC_ALL = 'xx_XX.UTF-8' }");
    lab.factory("run -p tasks -m openai/m").exits(0).prints("100.0%");
    assert!(lab.steps("tool")[0].contains("setlocale"));
}

#[test]
fn a_key_in_a_harness_never_reaches_the_store() {
    let lab = Lab::new();
    let server = |token: &str| {
        format!(
            "[mcp_servers.docs]\nurl = 'http://localhost:9'\nheaders = {{ Authorization = 'Bearer {token}' }}"
        )
    };
    lab.write("h/harness.toml", server("${DOCS_SERVER_ACCESS_TOKEN}"));
    lab.factory("harness show h").exits(0);
    lab.write("h/harness.toml", server("a1B2c3D4e5F6g7H8i9J0k1L2"));
    lab.factory("run -p starter -a h -m sim/aster-max")
        .exits(2)
        .says("h/harness.toml:3 holds a key");
}

#[test]
fn a_deployment_has_its_models_family_and_looking_needs_no_key() {
    let lab = Lab::new();
    lab.write("factory.toml", "models.'openai/my-deployment'.id = 'gpt-6-sol'");
    lab.factory("harness show factory -m openai/my-deployment").exits(0).prints("script");
    lab.factory("harness show factory -m sim/aster-max").exits(0);
    lab.factory("run -p starter -m openai/my-deployment --dry-run").exits(0).prints("30 trials");
}
