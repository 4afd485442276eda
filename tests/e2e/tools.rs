//! The tools beyond the first five, and what the working directory tells the model.

use serde_json::{Value, json};

use crate::mock::{Canned, Mock, calls, refusal, runs, says};

const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNgAAAAAgABSK+kcQAAAABJRU5ErkJggg==";

pub fn loaded(tool: &str, arguments: Value) -> Canned {
    calls(&[("call", json!({"tool": tool, "arguments": arguments}))])
}

#[test]
fn a_background_command_takes_input_and_is_waited_for_or_stopped() {
    let background = |command| calls(&[("shell", json!({"command": command, "background": true}))]);
    let script = vec![
        calls(&[("shell", json!({"command": "tr a-z A-Z", "input": "$plain 'text'"}))]),
        background("read name; sleep 1; echo \"hello $name\"; exit 5"),
        loaded("job", json!({"action": "send", "input": "you\n", "timeout_sec": 0.01})),
        loaded("job", json!({"action": "wait"})),
        background("sleep 601 & sleep 602"),
        loaded("job", json!({"action": "stop", "id": 2})),
        // Other processes may end while the list is read.
        runs("cat /proc/[0-9]*/cmdline 2>/dev/null | grep -ao 'sleep.60[12]'"),
        loaded("job", json!({"action": "check"})),
        says("Done."),
    ];
    for command in ["run -p tasks", "agent --sandbox local Go"] {
        let (lab, _mock) = Mock::lab(script.clone());
        lab.factory(&format!("{command} -m openai/m")).exits(0);
        let expected = [
            "$PLAIN 'TEXT'",
            "[running as job 1]",
            "[job 1 is still running]",
            "hello you\n[exit code 5]",
            "[running as job 2]",
            "[exit code 137]",
            "[exit code 1]",
            "No job is running.",
        ];
        assert_eq!(lab.steps("tool"), expected, "{command}");
    }
}

#[test]
fn a_patch_changes_every_file_or_none() {
    let patch = |body: &str| {
        loaded("patch", json!({"input": format!("*** Begin Patch\n{body}\n*** End Patch")}))
    };
    let (lab, _mock) = Mock::lab(vec![
        runs(r"printf 'one\r\ntwo\r\n' > a; chmod +x a; echo old > b"),
        patch("*** Add File: new\n+x\n*** Update File: a\n@@\n-three\n+3"),
        patch("*** Update File: a\n*** Move to: src/c.rs\n@@\n one\n-two\n+2\n*** Delete File: b"),
        loaded("glob", json!({"pattern": "**/*"})),
        calls(&[("read", json!({"path": "src/c.rs", "offset": 2, "line_numbers": true}))]),
        says("Done."),
    ]);
    lab.task(
        "a",
        "",
        r#"test -x src/c.rs && [ "$(cat src/c.rs)" = "$(printf 'one\r\n2\r')" ]"#,
        "",
    );
    lab.factory("run -p tasks -m openai/m").exits(0).prints("100.0%");
    let results = lab.steps("tool");
    assert!(results[1].contains("nothing was changed. In a,"), "{}", results[1]);
    assert_eq!(results[2..], ["Update src/c.rs (+1 -1)\nDelete b (+0 -0)", "src/c.rs", "2\t2\r"]);
}

#[test]
fn a_patch_loses_no_file_and_a_full_disk_spoils_none() {
    let patch = |body: &str| loaded("patch", json!({"input": body}));
    let (lab, _mock) = Mock::lab(vec![
        runs(
            "printf '1\\n2\\n' > /dev/shm/a; ln -s /dev/shm/a a; head -c 99M /dev/zero > /dev/shm/b; truncate -s -1M /dev/shm/b",
        ),
        patch("*** Update File: a\n*** Move to: ./a\n-1\n+one\n*** Update File: ./a\n-2\n+two"),
        patch("*** Update File: a\n-one\n+lost\n*** Delete File: absent"),
        patch("*** Add File: a\n+lost"),
        calls(&[("write", json!({"path": "/dev/shm/a", "content": "x".repeat(3_000_000)}))]),
        runs("cat /dev/shm/a; ls -A /dev/shm"),
        says("Done."),
    ]);
    lab.factory("run -p tasks -m openai/m").exits(0);
    let results = lab.steps("tool");
    assert!(results[2..5].iter().all(|result| result.starts_with("Failed")), "{results:?}");
    assert_eq!(results[5], "one\ntwo\na\nb");
}

#[test]
fn a_search_takes_the_globs_and_classes_that_models_write() {
    let search = |pattern, glob| ("search", json!({"pattern": pattern, "glob": glob}));
    let (lab, _mock) = Mock::lab(vec![
        calls(&[
            search("foo", "*.{rs,py}"),
            search("foo", "src/**/*.py"),
            search(r"(?i)FOO \d+", "*.py"),
        ]),
        says("Done."),
    ]);
    lab.write("src/a.py", "foo 123\n");
    lab.agent("Go").exits(0);
    assert_eq!(lab.steps("tool"), ["./src/a.py:1:foo 123"; 3]);
}

#[test]
fn an_image_is_shown_and_a_long_output_is_saved_to_search() {
    let read = |path| calls(&[("read", json!({"path": path}))]);
    let (lab, mock) = Mock::lab(vec![
        runs(&format!(
            "echo {PIXEL} | base64 -d > real.png; head -c 40 real.png > false.png; seq 30000"
        )),
        runs("grep -x 15000 /tmp/factory-*/output-1.log"),
        read("real.png"),
        read("false.png"),
        says("Done."),
    ]);
    lab.factory("run -p tasks -m openai/m").exits(0);
    let results = lab.steps("tool");
    assert!(results[0].contains("search or read the rest in /tmp/factory-"));
    assert_eq!(
        results[1..],
        ["15000", "[the image follows]", "Failed: it is not a whole PNG, JPEG, GIF or WebP image"]
    );
    let last = mock.received()[3].json()["messages"].as_array().unwrap().last().unwrap().clone();
    assert_eq!(last["content"][0]["image_url"]["url"], format!("data:image/png;base64,{PIXEL}"));
}

#[test]
fn agents_md_and_skills_are_read_however_they_were_saved() {
    let first_message = |saved: fn(&str) -> String| {
        let (lab, mock) = Mock::lab(vec![says("Done.")]);
        lab.write("AGENTS.md", saved("Use tabs.\n\nAlways.\n"));
        lab.write(
            ".agents/skills/pdf/SKILL.md",
            saved("---\nname: pdf\ndescription: >\n  Forms: fill\n  them in\n---\nThe body.\n"),
        );
        lab.agent("Go").exits(0);
        let message = mock.received()[0].json()["messages"][1]["content"].clone();
        message.as_str().unwrap().replace(lab.path("").to_str().unwrap(), "")
    };
    let expected = "<instructions from=\"AGENTS.md\">\nUse tabs.\n\nAlways.\n</instructions>\nSkills. When one fits the task, read its file first:\n- .agents/skills/pdf/SKILL.md: Forms: fill them in\n\nGo";
    assert_eq!(first_message(str::to_owned), expected);
    assert_eq!(first_message(|text| format!("\u{feff}{}", text.replace('\n', "\r\n"))), expected);
}

#[test]
fn a_dead_mcp_server_holds_up_no_request_and_is_named_to_the_model() {
    let (lab, _mock) = Mock::lab(vec![
        runs("touch asked"),
        calls(&[("load", json!({"names": ["slow", "absent", "web"]}))]),
        loaded("slow.list", json!({})),
        says("Done."),
    ]);
    let servers = r#"
        [mcp_servers]
        slow = { command = "sh", args = ["-c", "until [ -f asked ]; do sleep 0.05; done; echo no token >&2"] }
        absent.command = "absent-program"
        web.url = "http://127.0.0.1:1/mcp"
    "#;
    lab.write("mine/harness.toml", servers);
    lab.factory("run -p tasks -a mine -m openai/m").exits(0);
    let results = lab.steps("tool");
    for expected in
        ["`slow` is not available: no token", "absent-program", "`web` is not available"]
    {
        assert!(results[1].contains(expected), "{}", results[1]);
    }
    assert_eq!(results[2], "Failed: the MCP server `slow` is not available: no token");
}

#[test]
fn requests_only_grow_but_for_a_summary() {
    let explore = |task| loaded("subagent", json!({"task": task, "kind": "explore"}));
    let commit = "git init -q . && git -c user.name=n -c user.email=n@example.com commit -q --allow-empty -m First";
    let (lab, mock) = Mock::lab(vec![
        calls(&[("load", json!({"names": ["todo", "subagent"]}))]),
        runs(commit),
        refusal(500, "busy"),
        explore("Find A."),
        says("A is here."),
        explore("Find B."),
        says("B is there."),
        loaded("todo", json!({"open": ["tidy up"]})),
        runs("seq 5000"),
        says("So far: A and B are found."),
        loaded("todo", json!({"open": []})),
        says("Done."),
    ]);
    lab.write("factory.toml", "models.'openai/m'.context_window = 6000");
    lab.agent("Go").exits(0);
    let requests: Vec<Value> = mock.received().iter().map(|request| request.json()).collect();
    let grows = |from: usize, to: usize| {
        let [before, after] = [from, to].map(|at| requests[at]["messages"].as_array().unwrap());
        requests[from]["tools"] == requests[to]["tools"] && after.starts_with(before)
    };
    let main = [0, 1, 2, 3, 5, 7, 8, 9, 10, 11];
    let breaks = main.windows(2).filter(|pair| !grows(pair[0], pair[1]));
    assert_eq!((requests.len(), breaks.collect::<Vec<_>>()), (12, vec![&[9, 10][..]]));
    assert_eq!(
        lab.sql("select cache_break from steps where cache_break is not null"),
        json!([["summary"]])
    );

    let subagents = [4, 6].map(|at| String::from_utf8(mock.received()[at].body.to_vec()).unwrap());
    assert_eq!(subagents[0].replace("Find A.", "Find B."), subagents[1]);
    let results = lab.steps("tool");
    assert!(results[0].contains("todo({open: Array<string>})"), "{}", results[0]);
    assert!(
        results[1].contains("[Git is now at ") && results[1].contains("First"),
        "{}",
        results[1]
    );
    assert_eq!(results[2..4], ["A is here.", "B is there."]);
    let resumed = requests[10]["messages"][1]["content"].as_str().unwrap();
    assert!(
        resumed.starts_with("Go\n")
            && resumed.contains("A and B are found")
            && resumed.contains("tidy up"),
        "{resumed}"
    );
    assert_eq!(
        lab.sql("select distinct subagent from steps where subagent is not null order by subagent"),
        json!([["explore-1"], ["explore-2"]])
    );
    assert_eq!(lab.json(&format!("replay {}", lab.only_trial())).as_array().unwrap().len(), 11);
}

#[test]
fn the_first_request_is_under_3000_tokens_in_every_mode() {
    let (lab, _mock) = Mock::lab(vec![]);
    for model in ["anthropic/claude-haiku-5-5", "openai/gpt-5.5", "openai/m"] {
        let parts = lab.json(&format!("harness show -m {model}"));
        let parts = parts.as_array().unwrap();
        let sent = parts.iter().filter(|part| part["up_front"] == true);
        assert!(
            (500..3000).contains(&sent.map(|part| part["tokens"].as_u64().unwrap()).sum::<u64>())
        );
        for tool in
            ["shell", "read", "search", "glob", "edit", "write", "patch", "job", "todo", "subagent"]
        {
            assert!(
                parts.iter().any(|part| part["part"] == format!("tool {tool}")),
                "{model} lacks {tool}"
            );
        }
    }
}
