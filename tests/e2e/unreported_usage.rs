//! Limits hold when a provider does not report usage. Every model here is scripted.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::{
    gateway::asks,
    mission_crew::crew,
    mock::{Canned, Mock, events, refusal, says},
    support::{Lab, wait_until},
};

/// 1,000 input tokens cost $1.
const SETTINGS: &str = "providers.openai.first_retry_delay_sec = 0.001
models.'openai/m'.price = { input = 1000, output = 0 }";
const RUN: &str = "run -p tasks -a minimal -m openai/m -n 1";
const RUN_EXTERNAL: &str = "run -p tasks -a mine -m openai/m -n 1";

fn build_full_usage() -> Value {
    json!({"prompt_tokens": 1000, "completion_tokens": 10})
}

/// Returns a stream with a shell call that differs for each `index`, and then any `usage`.
fn build_reply(index: usize, usage: Value) -> Canned {
    let arguments = json!({"command": format!("echo {index}")}).to_string();
    let call =
        json!({"index": 0, "id": "c", "function": {"name": "shell", "arguments": arguments}});
    let choice = json!({"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"});
    let mut chunks = vec![json!({"choices": [choice]})];
    chunks.extend(usage.is_object().then(|| json!({"choices": [], "usage": usage})));
    events(&chunks)
}

/// Returns a reply that reports its usage only if it is the first.
fn report_usage_once(index: usize, _: &str) -> Canned {
    build_reply(index, if index == 0 { build_full_usage() } else { Value::Null })
}

fn build_broken_stream() -> Canned {
    events(&[json!({"choices": [{"delta": {"content": "Half of a reply"}}]})])
}

fn create_lab(
    answer: impl Fn(usize, &str) -> Canned + Clone + Send + Sync + 'static,
) -> (Lab, Mock) {
    let mock = Mock::answering(answer);
    let mut lab = Lab::new();
    lab.env.push(("OPENAI_BASE_URL", mock.url.clone()));
    lab.simple_task("a");
    lab.write("factory.toml", SETTINGS);
    (lab, mock)
}

/// Returns the estimated input tokens of each request so far, when no usage has been reported.
fn compute_input_estimates(mock: &Mock) -> Vec<usize> {
    mock.received().iter().map(|request| request.body.len().div_ceil(3)).collect()
}

/// Asserts that the last request, and no earlier one, took the estimated input to `token_limit`.
#[track_caller]
fn assert_stopped_at(mock: &Mock, token_limit: usize) {
    let estimates = compute_input_estimates(mock);
    let total: usize = estimates.iter().sum();
    assert!(
        total >= token_limit && total - estimates.last().unwrap() < token_limit,
        "{estimates:?}"
    );
}

/// Starts the command `line`, and kills it once `mock` has received `request_count` requests.
fn kill_at_request(lab: &Lab, line: &str, mock: &Mock, request_count: usize) {
    let mut command = lab.command(&line.split(' ').collect::<Vec<_>>());
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| mock.received().len() == request_count);
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn run_without_usage_stops_at_max_cost_and_stores_only_an_estimate() {
    let (lab, mock) = create_lab(|index, _| build_reply(index, Value::Null));
    lab.factory(&format!("{RUN} --max-cost 3")).exits(0).prints(" estimated");
    assert_stopped_at(&mock, 3000);
    assert_eq!(
        lab.sql("select cause, input_tokens, output_tokens, cost_usd from trials"),
        json!([["cost_limit", null, null, null]])
    );
    let row = &lab.json("report")[0];
    let expected_usd = compute_input_estimates(&mock).iter().sum::<usize>() as f64 / 1000.0;
    assert_eq!(row["spend_usd"], Value::Null);
    assert!((row["estimated_spend_usd"].as_f64().unwrap() - expected_usd).abs() < 1e-6, "{row}");
    assert_eq!(
        lab.sql("select sum(estimated_tokens) from steps"),
        lab.sql("select estimated_tokens from trials")
    );
    lab.factory(&format!("replay {}", lab.only_trial())).exits(0);
}

#[test]
fn estimate_is_at_least_the_reported_usage_under_every_limit_of_a_run() {
    for (limit, exit_code, cause) in [
        ("--max-cost 3", 0, "cost_limit"),
        ("--max-tokens 3000", 0, "token_limit"),
        ("--budget 3", 3, "cancelled"),
    ] {
        let (lab, mock) = create_lab(report_usage_once);
        lab.factory(&format!("{RUN} {limit}")).exits(exit_code).prints("≥$1.00 + $2.");
        assert_eq!(mock.received().len(), 3, "{limit}");
        assert_eq!(lab.sql("select cause, cost_usd from trials"), json!([[cause, 1.0]]));
    }
}

#[test]
fn resumed_run_keeps_its_estimates_and_what_its_reported_usage_implies() {
    let (lab, mock) = create_lab(report_usage_once);
    lab.factory(&format!("{RUN} --budget 3 --name capped")).exits(3);
    lab.factory("run --resume capped").exits(3).says("The budget is reached");
    assert_eq!(mock.received().len(), 3);
    lab.factory("run --resume capped --budget 5").exits(3);
    assert_eq!(mock.received().len(), 5);
}

#[test]
fn zero_or_partial_usage_is_estimated() {
    let (lab, mock) = create_lab(|index, _| {
        build_reply(index, json!({"prompt_tokens": 0, "completion_tokens": 0}))
    });
    lab.agent("-a minimal --budget 3 Go").exits(1).says("estimated");
    assert_stopped_at(&mock, 3000);

    for usage in [json!({"prompt_tokens": 1000}), json!({"total_tokens": 1000})] {
        let (lab, mock) = create_lab(move |index, _| {
            build_reply(index, if index == 0 { usage.clone() } else { Value::Null })
        });
        lab.agent("-a minimal --budget 3 Go").exits(1).says(" estimated");
        assert_eq!(mock.received().len(), 3);
    }

    // The output is reported as 0, and is all that costs money.
    let (lab, mock) = create_lab(|index, _| {
        build_reply(index, json!({"prompt_tokens": 1000, "completion_tokens": 0}))
    });
    lab.write("factory.toml", "models.'openai/m'.price = { input = 0, output = 125000 }");
    lab.agent("-a minimal --budget 3 Go").exits(1);
    assert_eq!(mock.received().len(), 3);
}

#[test]
fn agent_budget_covers_every_resume_of_a_conversation() {
    let (lab, mock) = create_lab(report_usage_once);
    lab.agent("-a minimal --budget 3 Go").exits(1).says("3 for $1.0000 + $2.");
    lab.agent("--resume --budget 3 More").exits(1).says("Requests: 0");
    lab.agent("--resume --budget 5 More").exits(1).says("Requests: 2 ");
    assert_eq!(mock.received().len(), 5);
}

#[test]
fn broken_streams_count_and_are_not_retried_past_the_budget_but_refusals_are_free() {
    let (lab, mock) = create_lab(|_, _| build_broken_stream());
    lab.agent("-a minimal --budget 0.5 Go").exits(3);
    assert_stopped_at(&mock, 500);

    let (lab, _mock) = create_lab(|index, _| match index {
        0 => refusal(503, "busy"),
        1 => events(&[json!({"error": {"message": "overloaded"}})]),
        2 => refusal(200, "<html>Sign in"),
        _ => says("Done."),
    });
    lab.agent("-a minimal --budget 0.01 Go").exits(0);
    assert_eq!(lab.sql("select requests, estimated_tokens from trials"), json!([[4, null]]));
}

#[test]
fn broken_stream_counts_against_the_trials_limit_and_replays() {
    let (lab, mock) = create_lab(|index, _| match index {
        1 => build_broken_stream(),
        _ => build_reply(index, build_full_usage()),
    });
    lab.factory(&format!("{RUN} --max-cost 3")).exits(0);
    assert_eq!(mock.received().len(), 3);
    assert_eq!(lab.sql("select cause, cost_usd from trials"), json!([["cost_limit", 2.0]]));
    lab.factory(&format!("replay {}", lab.only_trial())).exits(0);
}

#[test]
fn request_in_flight_at_a_kill_counts_against_the_budget() {
    let (lab, mock) = create_lab(|index, _| match index {
        0 => build_reply(index, build_full_usage()),
        _ => Canned { stalls: true, ..build_broken_stream() },
    });
    kill_at_request(&lab, &format!("{RUN} --budget 2 --name killed"), &mock, 2);
    lab.factory("run --resume killed").exits(3).prints("≥$1.00 + $1.");
    assert_eq!(mock.received().len(), 2);
}

#[test]
fn mission_budget_counts_estimates_and_a_request_in_flight_at_a_kill() {
    const PLAN: &str = "mission plan --sandbox local -m openai/m --name m";
    let (lab, mock) = crew(Value::Null, |heard| match heard.results.len() {
        0 => Some(build_reply(0, Value::Null)),
        _ => Some(Canned { stalls: true, ..build_broken_stream() }),
    });
    lab.write("factory.toml", SETTINGS);
    kill_at_request(&lab, &format!("{PLAN} Build"), &mock, 2);
    let budget_usd = compute_input_estimates(&mock).iter().sum::<usize>() as f64 / 1000.0 - 0.001;
    lab.factory(&format!("{PLAN} --budget {budget_usd} Build")).exits(3).says("budget is spent");
    assert_eq!(mock.received().len(), 2);
}

#[test]
fn night_counts_the_estimates_of_its_model_checks_and_its_run() {
    let (lab, mock) = create_lab(|_, _| {
        events(&[json!({"choices": [{"delta": {"content": "Done."}, "finish_reason": "stop"}]})])
    });
    let run_night = |budget_usd: f64| -> Value {
        let line = "nightly -p tasks -a minimal -m openai/m -k 20 -n 1 --name n --format json";
        let ran = lab.factory(&format!("{line} --budget {budget_usd}")).exits(3);
        serde_json::from_str(&ran.stdout).unwrap()
    };
    let after_checks = run_night(0.01);
    assert_eq!(after_checks["measured"], 0);
    let budget_usd = after_checks["estimated_spend_usd"].as_f64().unwrap() + 1.0;
    let after_run = run_night(budget_usd);
    assert!((1..20).contains(&after_run["measured"].as_u64().unwrap()), "{after_run}");
    let request_count = mock.received().len();
    assert_eq!(run_night(budget_usd)["estimated_spend_usd"], after_run["estimated_spend_usd"]);
    assert_eq!(mock.received().len(), request_count);
}

#[test]
fn analyst_budget_counts_estimates() {
    let (lab, mock) = create_lab(|index, _| build_reply(index, Value::Null));
    lab.factory(&format!("{RUN} --max-turns 1")).exits(0);
    let analysis =
        &lab.json("propose --analyst openai/m --budget 0.1 --max-readings 1")["analysis"];
    assert_eq!(analysis["requests"], 1);
    assert!(analysis["estimated_cost_usd"].as_f64().unwrap() > 0.1, "{analysis}");
    assert_eq!(mock.received().len(), 2);
}

#[test]
fn gateway_asks_for_usage_and_hides_the_chunk_from_an_agent_that_did_not() {
    let (lab, mock) = create_lab(|index, body| {
        let is_requested = body.contains(r#""include_usage":true"#);
        build_reply(index, if is_requested { build_full_usage() } else { Value::Null })
    });
    let own_option =
        json!({"model": "m", "stream": true, "stream_options": {"include_usage": true}});
    lab.bash_agent("mine", &format!("post '{own_option}'; while :; do {} done", asks("Go")), "");
    lab.factory(&format!("{RUN_EXTERNAL} --max-cost 3")).exits(0);
    assert_eq!(mock.received().len(), 3);
    assert_eq!(
        lab.sql("select cause, cost_usd, estimated_tokens from trials"),
        json!([["cost_limit", 3.0, null]])
    );
    let output = lab.agent_stdout();
    assert_eq!(output.matches("prompt_tokens").count(), 1, "{output}");
    assert_eq!(output.matches("finish_reason").count(), 3, "{output}");
}

#[test]
fn gateway_drops_the_usage_option_for_a_server_that_rejects_it_and_estimates() {
    let (lab, mock) = create_lab(|index, body| match body.contains("stream_options") {
        true => refusal(422, json!({"error": {"message": "Invalid input"}})),
        false => build_reply(index, Value::Null),
    });
    // Each request is estimated at a little over $1.
    let request = asks(&"word ".repeat(600));
    lab.bash_agent("mine", &format!("while grep -q ' 200 ' <<< $({request}); do :; done"), "");
    lab.factory(&format!("{RUN_EXTERNAL} --budget 3 --name capped")).exits(3);
    lab.factory("run --resume capped").exits(3);
    let has_option: Vec<bool> = mock
        .received()
        .iter()
        .map(|request| request.json()["stream_options"].is_object())
        .collect();
    assert_eq!(has_option, [true, false, false, false]);
}
