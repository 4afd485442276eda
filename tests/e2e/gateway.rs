//! The gateway, as an agent in a container with no network meets it.

use serde_json::{Value, json};

use crate::{
    mock::{Canned, Mock, chat, refusal, runs, says},
    support::Lab,
};

const KEY: &str = "a-made-up-key-that-no-rule-would-redact";
const POST: &str = r#"post() {
    exec 3<>"/dev/tcp/127.0.0.1/${FACTORY_GATEWAY##*:}"
    printf 'POST %s HTTP/1.0\r\nauthorization: Bearer %s\r\nx-own: kept\r\ncontent-type: application/json\r\ncontent-length: %s\r\n\r\n%s' \
        "${2:-/v1/chat/completions}" "$FACTORY_TOKEN" "${#1}" "$1" >&3
    cat <&3
}
"#;

impl Lab {
    /// The harness `NAME`, whose agent is this script. It may `post BODY [PATH]`.
    pub fn bash_agent(&self, name: &str, script: &str, settings: &str) {
        let protocols = "['anthropic', 'responses', 'chat', 'gemini']";
        self.write(&format!("{name}/harness.toml"), format!("kind = 'external'\nprotocols = {protocols}\ncommand = '$FACTORY_FILES/run'\n{settings}"));
        self.write(&format!("{name}/files/run"), format!("#!/bin/bash\n{POST}{script}\n"));
    }

    /// What the only trial's agent printed.
    pub fn agent_stdout(&self) -> String {
        self.read(&format!("factory-data/artifacts/{}/logs/agent/stdout.log", self.only_trial()))
    }
}

fn message(role: &str, text: &str) -> Value {
    json!({"role": role, "content": text})
}

/// A line of a script, that sends these messages.
pub fn posts(messages: &[Value]) -> String {
    let tools = [json!({"type": "function", "function": {"name": "shell"}})];
    format!(
        "post '{}'\n",
        json!({"model": "m", "stream": true, "messages": messages, "tools": tools})
    )
}

pub fn asks(text: &str) -> String {
    posts(&[message("user", text)])
}

#[test]
fn a_request_passes_unchanged_and_the_key_stays_outside() {
    let quoting = refusal(400, json!({"error": {"message": format!("not for {KEY}")}}));
    let (mut lab, mock) = Mock::lab(vec![quoting, runs("ls")]);
    lab.env.push(("OPENAI_API_KEY", KEY.to_owned()));
    let body = r#"{ "stream":true,  "model": "m", "odd": 1.0e0, "stream_options": { "include_usage": true }, "messages": [] }"#;
    let look =
        "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline | tr '\\0' ' '; export -p > /tmp/kept";
    lab.bash_agent(
        "mine",
        &format!("post '{body}'; post '{body}' '/v1/chat/completions?x=1'; {look}"),
        "",
    );
    // The tests pass only if the token no longer works.
    lab.task(
        "a",
        "",
        &format!(
            ". /tmp/kept; {POST}\n[ -n \"$FACTORY_TOKEN\" ] && ! post '{body}' | grep 'data:'"
        ),
        "",
    );
    let ran = lab.factory("run -p tasks -a mine -m openai/m").exits(0).prints("100.0%");

    let [_, sent] = &mock.received()[..] else {
        panic!("the server got {} requests", mock.received().len())
    };
    assert_eq!((str::from_utf8(&sent.body).unwrap(), sent.uri.query()), (body, Some("x=1")));
    assert_eq!(
        [&sent.headers["authorization"], &sent.headers["x-own"]],
        [&format!("Bearer {KEY}"), "kept"]
    );
    let seen = lab.agent_stdout();
    assert!(
        seen.contains(" 400 ") && seen.contains("not for [key]") && seen.contains(&runs("ls").body),
        "{seen}"
    );
    let stored = ["trials", "steps", "tool_calls", "runs"]
        .map(|table| lab.sql(&format!("select * from {table}")).to_string());
    assert!(![seen, ran.stderr, stored.concat()].concat().contains(KEY));
    assert_eq!(
        lab.sql("select requests, input_tokens, cache_read_tokens, output_tokens from trials"),
        json!([[2, 60, 40, 10]])
    );
}

#[test]
fn a_token_is_good_only_for_its_models_and_its_network() {
    let (lab, mock) = Mock::lab(vec![says("Hello.")]);
    let script = r#"
        FACTORY_TOKEN=sk-factory-0 post '{"model": "m"}'
        post '{"model": "dear"}'
        post '{"model": "m"}' /v1/messages
        post '{"model": "m", "models": ["dear"]}'
        post '{"model": "m", "tools": [{"type": "web_search_preview"}]}'
        post '{"model": "m"}' /v1/files
        post 'model=m'
        post '{"model": "cheap", "stream": true}'"#;
    lab.bash_agent("mine", script, "other_models = ['openai/cheap']");
    lab.factory("run -p tasks -a mine -m openai/m").exits(0);
    let seen = lab.agent_stdout();
    let statuses: Vec<&str> =
        seen.split("HTTP/1.0 ").skip(1).map(|response| &response[..3]).collect();
    assert_eq!(statuses, ["401", "403", "403", "403", "403", "404", "400", "200"]);
    assert_eq!(
        (mock.received().len(), lab.sql("select model from steps where role = 'assistant'")),
        (1, json!([["cheap"]]))
    );
}

#[test]
fn a_stream_is_passed_on_before_it_ends() {
    let (lab, _mock) =
        Mock::lab(vec![Canned { stalls: true, ..chat(json!({"content": "early"}), "") }]);
    lab.write("factory.toml", "providers.openai.silence_timeout_sec = 3");
    lab.bash_agent("mine", &format!("grep -q early <({}) && touch done", asks("Go")), "");
    lab.factory("run -p tasks -a mine -m openai/m").exits(0).prints("100.0%");
    assert_eq!(lab.sql("select requests, unmetered_requests from trials"), json!([[1, 1]]));
}

#[test]
fn every_protocol_is_metered_streamed_or_whole() {
    let lab = Lab::new();
    lab.simple_task("a");
    let script = r#"for stream in true false; do
        start="{\"model\": \"$FACTORY_MODEL\", \"stream\": $stream," turns='[{"role": "user", "content": "Hi"}]'
        case $FACTORY_PROTOCOL in
            anthropic) post "$start \"messages\": $turns}" /v1/messages ;;
            responses) post "$start \"input\": \"Hi\"}" /v1/responses ;;
            chat) post "$start \"messages\": $turns}" ;;
            gemini) $stream && verb='streamGenerateContent?alt=sse' || verb=generateContent
                post '{"contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}' "/v1beta/models/$FACTORY_MODEL:$verb" ;;
        esac
    done"#;
    lab.bash_agent("mine", script, "");
    lab.factory(
        "run -p tasks -a mine -m sim/aster-max -m sim/birch-max -m sim/cedar-max -m sim/dune-max",
    )
    .exits(0);
    assert_eq!(
        lab.sql("select role, text, input_tokens, output_tokens, count(*) as steps from steps where role != 'verifier' group by all order by role"),
        json!([["assistant", "I am a simulated model, and cannot do this.", 8, 22, 8], ["user", "Hi", null, null, 8]])
    );
}

#[test]
fn waiting_for_the_provider_is_not_the_agents_time_and_an_outage_is_not_its_failure() {
    let busy = Canned { headers: vec![("retry-after", "5")], ..refusal(429, "slow down") };
    let (lab, _mock) = Mock::lab(vec![busy, runs("ls")]);
    lab.task("a", "", "test -f done", "[agent]\ntimeout_sec = 4");
    lab.bash_agent("mine", &format!("grep -q ' 200 ' <({}) && touch done", asks("Go")), "");
    lab.factory("run -p tasks -a mine -m openai/m").exits(0).prints("100.0%");
    assert_eq!(
        lab.sql("select requests, waited_seconds >= 5 as waited from trials"),
        json!([[2, true]])
    );

    // It gives up, backs off until its time is up, or would for ever.
    for (status, then, limit) in [
        (500, "exit 1", ""),
        (500, "sleep 600", "[agent]\ntimeout_sec = 1"),
        (401, "sleep 600", ""),
    ] {
        let (lab, _mock) = Mock::lab(vec![refusal(status, "no")]);
        lab.task("a", "", "false", limit);
        lab.write("factory.toml", "providers.openai.retries = 0");
        lab.bash_agent("mine", &format!("{}{then}", asks("Go")), "");
        lab.factory("run -p tasks -a mine -m openai/m").exits(3);
        assert_eq!(
            lab.sql("select outcome, cause from trials"),
            json!([["unmeasured", "provider"]])
        );
    }
}

#[test]
fn an_agent_is_stopped_at_the_trials_limits() {
    for (limit, code, cause) in [
        ("--max-turns 3", 0, "turn_limit"),
        ("--max-tokens 300", 0, "token_limit"),
        ("--max-cost 3", 0, "cost_limit"),
        ("--budget 3", 3, "cancelled"),
    ] {
        let (lab, mock) = Mock::lab(vec![runs("ls")]);
        lab.write("factory.toml", "models.'openai/m'.price = { input = 10000, output = 10000 }");
        lab.bash_agent("mine", &format!("while :; do {} done", asks("Go")), "");
        lab.factory(&format!("run -p tasks -a mine -m openai/m {limit}")).exits(code);
        assert_eq!(
            (mock.received().len(), lab.sql("select cause from trials")),
            (3, json!([[cause]]))
        );
    }
}

#[test]
fn each_message_is_stored_once_in_its_own_conversation() {
    const SUMMARY: &str = "The files were listed twice, and all is well.";
    let (lab, _mock) = Mock::lab(vec![
        runs("one"),
        says("Found."),
        runs("two"),
        runs("three"),
        says(SUMMARY),
        says("Done."),
    ]);
    let turn = |result: &str| {
        vec![
            message("assistant", ""),
            json!({"role": "tool", "tool_call_id": "call0", "content": result}),
        ]
    };
    let start = |task: &str| vec![message("system", "Be brief."), message("user", task)];
    let edited = [start("Go"), turn("[elided]"), turn("Exit code 2")].concat();
    let requests = [
        start("Go"),
        start("Find it."),
        [start("Go"), turn("first")].concat(),
        edited.clone(),
        [edited, turn("third"), vec![message("user", "Summarise.")]].concat(),
        [start(&format!("So far: {SUMMARY}")), turn("third")].concat(),
    ];
    lab.bash_agent("mine", &requests.map(|messages| posts(&messages)).concat(), "");
    lab.factory("run -p tasks -a mine -m openai/m").exits(0);
    let steps = lab.sql("select concat_ws(' | ', subagent, role, text, cache_break) from steps where role not in ('system', 'verifier') order by step");
    let expected = [
        "user | Go",
        "assistant | ",
        "subagent-1 | user | Find it.",
        "subagent-1 | assistant | Found.",
        "tool | first",
        "assistant | ",
        "tool | Exit code 2",
        "assistant |  | message 4",
        "tool | third",
        "user | Summarise.",
        &format!("assistant | {SUMMARY}"),
        &format!("user | So far: {SUMMARY}"),
        "assistant | Done. | summary",
    ];
    assert_eq!(steps, expected.map(|step| json!([step])).into_iter().collect::<Value>());
    assert_eq!(
        lab.sql(
            "select result_step - step as after, exit_code, failed from tool_calls order by step"
        ),
        json!([[4, null, null], [1, 2, true], [1, null, null]])
    );
}
