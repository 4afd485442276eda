//! Usage in Claude Code's and Codex's logs is counted once, or is marked as a lower bound.

use std::fs;

use serde_json::{Value, json};

use crate::{
    fixtures::{atif, lines, reply, result},
    support::Lab,
};

/// Asserts the one trial's requests, unmetered requests, fresh input, output and cost.
#[track_caller]
fn assert_usage(lab: &Lab, expected: Value) {
    let query = "select requests, unmetered_requests, input_tokens, output_tokens, \
        round(cost_usd, 6) from trials";
    assert_eq!(lab.sql(query), json!([expected]));
}

fn import_log(log: &[Value]) -> Lab {
    let lab = Lab::new();
    lab.write("logs/log.jsonl", lines(log));
    lab.import("logs");
    lab
}

fn create_claude_line(kind: &str, id: &str, second: u32, message: Value) -> Value {
    let timestamp = format!("2026-09-01T10:00:{second:02}Z");
    json!({"type": kind, "uuid": id, "sessionId": "main", "timestamp": timestamp, "message": message})
}

fn create_claude_prompt(id: &str, second: u32) -> Value {
    create_claude_line("user", id, second, json!({"content": "Fix the build"}))
}

/// A reply with 100,000 input and 4,000 output tokens, which cost $0.60 at the standard price.
fn create_claude_reply(id: &str, second: u32) -> Value {
    let message = json!({
        "id": format!("msg_{id}"),
        "model": "claude-opus-4-6",
        "content": [{"type": "text", "text": "Done."}],
        "stop_reason": "end_turn",
        "usage": {"input_tokens": 100_000, "output_tokens": 4000},
    });
    create_claude_line("assistant", id, second, message)
}

/// The running totals after `request_count` requests the size of `create_claude_reply`'s.
fn create_claude_totals(kind: &str, request_count: u32) -> Value {
    let usage =
        json!({"inputTokens": 100_000 * request_count, "outputTokens": 4000 * request_count});
    let mut line = json!({"type": kind, "modelUsage": {"claude-opus-4-6": usage}});
    let cost = json!(0.6 * f64::from(request_count));
    if kind == "result" {
        line["total_cost_usd"] = cost;
    } else {
        line["totalCostUSD"] = cost;
        line["startTime"] = json!(1);
    }
    line
}

fn create_compact_boundary() -> Value {
    json!({"type": "system", "subtype": "compact_boundary", "uuid": "boundary", "timestamp": "2026-09-01T10:00:10Z"})
}

fn format_fork(session_id: &str, log: &[Value]) -> String {
    lines(log).replace("\"main\"", &format!("\"{session_id}\""))
}

#[test]
fn claude_code_usage_fields_change_the_tokens_and_the_price() {
    let own = json!({"type": "message", "input_tokens": 100_000, "output_tokens": 4000});
    let create_iteration = |kind: &str, model: Option<&str>, output: u32| json!({"type": kind, "model": model, "input_tokens": 10_000, "output_tokens": output});
    let haiku = Some("claude-haiku-4-5");
    let fallback = json!({"type": "fallback_message", "model": "claude-opus-4-6"});
    let cases = [
        ("speed", json!("fast"), json!([1, 0, 100_000, 4000, 3.6])),
        ("inference_geo", json!("us"), json!([1, 0, 100_000, 4000, 0.66])),
        ("service_tier", json!("batch"), json!([1, 0, 100_000, 4000, 0.3])),
        ("server_tool_use", json!({"web_search_requests": 2}), json!([1, 0, 100_000, 4000, 0.62])),
        (
            "cache_creation",
            json!({"ephemeral_1h_input_tokens": 1000}),
            json!([1, 0, 100_000, 4000, 0.61]),
        ),
        ("output_tokens", Value::Null, json!([1, 1, 100_000, null, 0.5])),
        ("iterations", json!([own]), json!([1, 0, 100_000, 4000, 0.6])),
        (
            "iterations",
            json!([create_iteration("compaction", None, 2000), own]),
            json!([2, 0, 110_000, 6000, 0.7]),
        ),
        (
            "iterations",
            json!([create_iteration("advisor_message", haiku, 2000), own]),
            json!([2, 0, 110_000, 6000, 0.62]),
        ),
        (
            "iterations",
            json!([create_iteration("message", haiku, 2000), fallback]),
            json!([2, 0, 110_000, 6000, 0.62]),
        ),
        (
            "iterations",
            json!([create_iteration("message", haiku, 0), fallback]),
            json!([2, 1, 100_000, 4000, 0.6]),
        ),
    ];
    for (key, value, expected) in cases {
        let mut first_block = create_claude_reply("a", 1);
        first_block["message"]["usage"][key] = value;
        let mut second_block = first_block.clone();
        second_block["uuid"] = json!("second block");
        assert_usage(
            &import_log(&[create_claude_prompt("p", 0), first_block, second_block]),
            expected,
        );
    }
}

#[test]
fn claude_code_request_without_usage_is_unmetered_until_a_total_covers_it() {
    let mut log =
        vec![create_claude_prompt("p", 0), create_claude_reply("a", 1), create_compact_boundary()];
    let lab = import_log(&log);
    assert_usage(&lab, json!([2, 1, 100_000, 4000, 0.6]));

    // The session is killed after its last total, which therefore lacks the last reply.
    log.extend([create_claude_totals("cost-state", 2), create_claude_reply("b", 20)]);
    lab.write("logs/log.jsonl", lines(&log));
    assert_eq!(lab.import("logs"), [0, 1, 0]);
    assert_usage(&lab, json!([3, 0, 300_000, 12_000, 1.8]));
}

#[test]
fn claude_code_compaction_takes_its_usage_from_the_model_call_record() {
    let lab = import_log(&[
        create_claude_prompt("p", 0),
        create_claude_reply("a", 1),
        create_compact_boundary(),
    ]);
    let create_record = |id: &str, key: &str, value: Value| {
        let mut line = create_claude_line("attachment", id, 9, Value::Null);
        line["attachment"] = json!({"type": "model_call", "source": "compact", key: value});
        line
    };
    let mut records = [
        create_record("sent", "sent", json!({"model": "claude-haiku-4-5"})),
        create_claude_prompt("instructions", 9),
        create_record(
            "came",
            "came",
            json!({"usage": {"input_tokens": 10_000, "output_tokens": 2000}}),
        ),
    ];
    for line in &mut records {
        line["isSidechain"] = json!(true);
        line["agentId"] = json!("model-calls");
    }
    lab.write("logs/main/subagents/model-calls/calls.jsonl.record", lines(&records));
    assert_eq!(lab.import("logs"), [0, 1, 0]);
    assert_usage(&lab, json!([2, 0, 110_000, 6000, 0.62]));
}

#[test]
fn claude_code_forks_share_one_trial_and_count_inherited_totals_once() {
    let create_totals = |request_count| create_claude_totals("cost-state", request_count);
    let prompt = create_claude_prompt("p", 0);
    let first_reply = create_claude_reply("a", 1);
    let main = [
        create_totals(0),
        prompt.clone(),
        first_reply.clone(),
        create_totals(1),
        create_compact_boundary(),
        create_totals(2),
    ];
    let early_fork = [
        create_totals(1),
        prompt.clone(),
        first_reply.clone(),
        create_claude_reply("b", 5),
        create_totals(2),
    ];
    let mut preserved = first_reply.clone();
    preserved["message"]["usage"] = json!({"input_tokens": 0, "output_tokens": 0});
    let late_fork = [
        create_totals(2),
        create_compact_boundary(),
        create_claude_prompt("summary", 11),
        preserved,
        create_claude_reply("c", 12),
        create_totals(3),
    ];
    let renamed = [prompt, first_reply].map(|mut line| {
        line["forkedFrom"] = json!({"sessionId": "parent", "messageUuid": line["uuid"]});
        line["uuid"] = json!(format!("new {}", line["uuid"]));
        line
    });

    let lab = Lab::new();
    lab.write("logs/main.jsonl", lines(&main));
    lab.write("logs/late.jsonl", format_fork("late", &late_fork));
    lab.import("logs/main.jsonl");
    lab.import("logs/late.jsonl");
    lab.write("logs/early.jsonl", format_fork("early", &early_fork));
    lab.write("logs/renamed.jsonl", format_fork("renamed", &renamed));
    lab.write("logs/backup/main.jsonl", lines(&main));
    assert_eq!(lab.import("logs"), [0, 1, 0]);
    assert_usage(&lab, json!([4, 0, 400_000, 16_000, 2.4]));
    assert_eq!(lab.import("logs"), [0, 0, 1]);
}

#[test]
fn claude_code_stream_totals_may_continue_or_restart() {
    let create_stream_reply = |id| {
        let mut line = create_claude_reply(id, 1);
        line["session_id"] = line.as_object_mut().unwrap().remove("sessionId").unwrap();
        line["message"]["stop_reason"] = Value::Null;
        line["message"]["usage"]["output_tokens"] = json!(1);
        line
    };
    let init = json!({"type": "system", "subtype": "init"});
    let mut stream = vec![
        init.clone(),
        create_stream_reply("a"),
        create_claude_totals("result", 1),
        init,
        create_stream_reply("b"),
    ];
    assert_usage(&import_log(&stream), json!([2, 1, 200_000, 4001, 1.100025]));
    for request_count in [1, 2] {
        stream.push(create_claude_totals("result", request_count));
        assert_usage(&import_log(&stream), json!([2, 0, 200_000, 8000, 1.2]));
        stream.pop();
    }
}

#[test]
fn claude_code_subagent_counts_once_from_its_file_its_progress_or_its_result() {
    let mut call = create_claude_reply("a", 1);
    call["message"]["content"] =
        json!([{"type": "tool_use", "id": "call", "name": "Agent", "input": {}}]);
    let mut subagent_reply = create_claude_reply("b", 2);
    let progress = json!({"type": "progress", "uuid": "progress", "data": {"agentId": "scout", "message": subagent_reply}});
    let content = json!([{"type": "tool_result", "tool_use_id": "call", "content": "Found."}]);
    let mut answer = create_claude_line("user", "answer", 3, json!({"content": content}));
    answer["toolUseResult"] =
        json!({"agentId": "scout", "usage": subagent_reply["message"]["usage"]});
    let mut log = vec![create_claude_prompt("p", 0), call, answer];
    assert_usage(&import_log(&log), json!([2, 1, 200_000, 8000, 1.2]));

    log.insert(2, progress);
    let lab = import_log(&log);
    assert_usage(&lab, json!([2, 0, 200_000, 8000, 1.2]));
    subagent_reply["isSidechain"] = json!(true);
    subagent_reply["agentId"] = json!("scout");
    lab.write("logs/main/subagents/agent-scout.jsonl", lines(&[subagent_reply]));
    lab.import("logs");
    assert_usage(&lab, json!([2, 0, 200_000, 8000, 1.2]));
}

fn create_codex_line(kind: &str, payload: Value) -> Value {
    json!({"timestamp": "2026-09-01T10:00:00Z", "type": kind, "payload": payload})
}

/// `request_count` requests of 100,000 input and 4,000 output tokens, at $0.31 each on GPT-5.4.
fn create_codex_usage(request_count: u32) -> Value {
    json!({"input_tokens": 100_000 * request_count, "output_tokens": 4000 * request_count})
}

fn create_codex_record(thread_id: &str, response_id: &str) -> Value {
    let record =
        json!({"thread_id": thread_id, "response_id": response_id, "usage": create_codex_usage(1)});
    create_codex_line("token_usage_record", record)
}

fn create_codex_settings(thread_id: &str, service_tier: Option<&str>) -> Value {
    let settings = json!({"model": "gpt-5.4", "service_tier": service_tier});
    let event = json!({"type": "thread_settings_applied", "thread_id": thread_id, "thread_settings": settings});
    create_codex_line("event_msg", event)
}

/// A prompt, its reply, and both records of its usage, which is the thread's `request_number`th.
fn create_codex_turn(thread_id: &str, response_id: &str, request_number: u32) -> Vec<Value> {
    let create_message = |role| {
        create_codex_line(
            "response_item",
            json!({"type": "message", "role": role, "content": "Text"}),
        )
    };
    let info = json!({"total_token_usage": create_codex_usage(request_number), "last_token_usage": create_codex_usage(1)});
    vec![
        create_codex_line("turn_context", json!({"model": "gpt-5.4"})),
        create_message("user"),
        create_message("assistant"),
        create_codex_record(thread_id, response_id),
        create_codex_line("event_msg", json!({"type": "token_count", "info": info})),
    ]
}

fn create_rollout(header: Value, parts: &[&[Value]]) -> Vec<Value> {
    [vec![create_codex_line("session_meta", header)], parts.concat()].concat()
}

#[test]
fn codex_compaction_is_counted_from_its_record_or_is_unmetered() {
    let first_turn = create_codex_turn("main", "r1", 1);
    let second_turn = create_codex_turn("main", "r3", 2);
    let record = create_codex_record("main", "r2");
    let mut compacted =
        create_codex_line("compacted", json!({"message": "", "compaction_response_id": "r2"}));
    let import_compaction = |compaction: &[Value]| {
        import_log(&create_rollout(json!({"id": "main"}), &[&first_turn, compaction, &second_turn]))
    };
    assert_usage(&import_compaction(&[compacted.clone()]), json!([3, 1, 200_000, 8000, 0.62]));
    compacted["payload"]["latest_token_usage_record"] = record["payload"].clone();
    let lab = import_compaction(&[record, compacted]);
    assert_usage(&lab, json!([3, 0, 300_000, 12_000, 0.93]));
    assert_eq!(
        lab.sql("select output_tokens from steps where subagent = 'compaction'"),
        json!([[4000]])
    );
}

#[test]
fn codex_service_tier_applies_until_the_settings_change() {
    let log = create_rollout(
        json!({"id": "main"}),
        &[
            &[create_codex_settings("main", Some("priority"))],
            &create_codex_turn("main", "r1", 1),
            &[create_codex_settings("main", None)],
            &create_codex_turn("main", "r2", 2),
        ],
    );
    assert_usage(&import_log(&log), json!([2, 0, 200_000, 8000, 0.93]));
}

#[test]
fn codex_forks_subagents_reviews_and_reverts_add_only_their_own_requests() {
    let history = create_codex_turn("main", "r1", 1);
    let create_review_event = |response_id: &str| {
        let event = json!({"type": "raw_response_completed", "response_id": response_id, "guardian": {"model": "gpt-5.4"}, "token_usage": create_codex_usage(1)});
        create_codex_line("event_msg", event)
    };
    let reviews = [create_review_event("r6"), create_review_event("r7")];
    let base = json!({"thread_id": "main", "end_ordinal_exclusive": 6});
    let mut subagent = create_rollout(
        json!({"id": "child", "parent_thread_id": "main", "subagent_history_start_ordinal": 4}),
        &[&history[..3], &create_codex_turn("child", "r4", 1)],
    );
    subagent.iter_mut().zip(0..).for_each(|(line, ordinal)| line["ordinal"] = json!(ordinal));
    // All lines have the same timestamp, so no time can tell a copy from a new request.
    let rollouts = [
        create_rollout(json!({"id": "main"}), &[&history, &reviews]),
        create_rollout(
            json!({"id": "copied", "forked_from_id": "main"}),
            &[
                &history,
                &[create_codex_settings("copied", None)],
                &create_codex_turn("copied", "r2", 2),
            ],
        ),
        create_rollout(
            json!({"id": "linked", "forked_from_id": "main", "history_base": base}),
            &[&create_codex_turn("linked", "r3", 2)],
        ),
        subagent,
        create_rollout(
            json!({"id": "main", "history_base": base}),
            &[&create_codex_turn("main", "r5", 2)],
        ),
        create_rollout(
            json!({"id": "review", "parent_thread_id": "main"}),
            &[&create_codex_turn("review", "r6", 1)],
        ),
    ];
    let lab = Lab::new();
    for (index, rollout) in rollouts.iter().enumerate() {
        lab.write(&format!("logs/sessions/{index}.jsonl"), lines(rollout));
        lab.write(&format!("logs/archived_sessions/{index}.jsonl"), lines(rollout));
    }
    assert_eq!(lab.import("logs"), [1, 0, 0]);
    assert_usage(&lab, json!([7, 0, 700_000, 28_000, 2.17]));
}

#[test]
fn compressed_rollout_is_the_same_trial_and_is_limited_in_size() {
    let log = create_rollout(json!({"id": "main"}), &[&create_codex_turn("main", "r1", 1)]);
    let compressed = zstd::encode_all(lines(&log).as_bytes(), 0).unwrap();
    let lab = Lab::new();
    lab.write("logs/rollout.jsonl.zst", &compressed);
    assert_eq!(lab.import("logs"), [1, 0, 0]);
    lab.write("logs/rollout.jsonl", lines(&log));
    assert_eq!(lab.import("logs"), [0, 0, 1]);
    assert_usage(&lab, json!([1, 0, 100_000, 4000, 0.31]));

    let one_mib_frame = zstd::encode_all(&vec![b' '; 1 << 20][..], 0).unwrap();
    lab.write("logs/large.jsonl.zst", one_mib_frame.repeat(513));
    lab.write("logs/truncated.jsonl.zst", &compressed[..compressed.len() / 2]);
    lab.factory("import logs")
        .exits(2)
        .prints("large.jsonl.zst: it is over the limit of 512 MiB when decompressed")
        .prints("truncated.jsonl.zst: it is not a complete Zstandard file");
}

#[test]
fn invalid_count_in_a_log_is_named_and_makes_the_usage_a_lower_bound() {
    let mut invalid_reply = create_claude_reply("a", 1);
    invalid_reply["message"]["usage"]["output_tokens"] = json!("4,000");
    let lab = Lab::new();
    lab.write("logs/log.jsonl", lines(&[create_claude_prompt("p", 0), invalid_reply]));
    lab.factory("import logs")
        .exits(2)
        .prints("line 2: `message.usage.output_tokens` is \"4,000\"")
        .prints("The cost is a lower bound for 1 trial");
    assert_usage(&lab, json!([1, 1, 100_000, null, 0.5]));
}

#[test]
fn harbor_trial_takes_usage_that_only_the_agents_own_log_has() {
    let lab = Lab::new();
    let mut trial = result("night", "a", "a__1", Some(1.0));
    trial["config"]["agent"] = json!({"name": "codex", "model_name": "openai/gpt-5.4"});
    trial["agent_result"] =
        json!({"n_input_tokens": 100_000, "n_output_tokens": 4000, "cost_usd": 0.3});
    let directory = lab.trial(&trial);
    lab.put(&format!("{directory}/agent/trajectory.json"), &atif("main", &[reply("ls", "")]));
    let rollout_path = format!("{directory}/agent/sessions/rollout.jsonl");
    let mut log = create_rollout(json!({"id": "main"}), &[&create_codex_turn("main", "r1", 1)]);
    lab.write(&rollout_path, lines(&log));
    lab.import("jobs");
    assert_usage(&lab, json!([1, 0, 100_000, 4000, 0.3]));

    log.push(create_codex_record("main", "compaction"));
    lab.write(&rollout_path, lines(&log));
    lab.import("jobs");
    assert_usage(&lab, json!([2, 0, 200_000, 8000, 0.62]));
    fs::remove_file(lab.path(&format!("{directory}/agent/trajectory.json"))).unwrap();
    lab.import("jobs --store other");
    assert_eq!(lab.json("report --store other"), lab.json("report"));
}
