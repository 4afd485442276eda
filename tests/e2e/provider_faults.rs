//! A provider's trouble is never a model's failure, and never loses spend.

use serde_json::json;

use crate::{
    mock::{Canned, Mock, events, refusal, runs, says},
    support::Lab,
};

fn impatient(settings: &str, script: Vec<Canned>) -> (Lab, Mock) {
    let (lab, mock) = Mock::lab(script);
    lab.write(
        "factory.toml",
        format!("[providers.openai]\nfirst_retry_delay_sec = 0.001\n{settings}"),
    );
    (lab, mock)
}

#[test]
fn each_broken_response_is_named_and_retried_with_the_same_request() {
    let usage = json!({"choices": [{"delta": {"content": "Half"}}], "usage": {"prompt_tokens": 7, "completion_tokens": 2}});
    let faults = [
        (refusal(200, "<!DOCTYPE html><p>Sign in"), "got a web page"),
        (refusal(502, "<html>Bad gateway"), "HTTP 502: got a web page"),
        (refusal(200, r#"{"error": {"message": "busy"}}"#), "busy"),
        (events(&[json!({"error": {"message": "overloaded"}})]), "overloaded"),
        (Canned { body: "data: {oops\n\n".to_owned(), ..events(&[]) }, "is not JSON"),
        (events(&[usage]), "ended before the response did"),
    ];
    let script = faults.iter().map(|(canned, _)| canned.clone()).chain([says("Done.")]);
    let (lab, mock) = impatient("", script.collect());
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0);
    for (said, (_, expected)) in lab.steps("failed_request").iter().zip(&faults) {
        assert!(said.contains(expected), "{said}");
    }
    assert!(mock.received().iter().all(|request| request.body == mock.received()[0].body));
    assert_eq!(
        lab.sql("select requests, unmetered_requests, input_tokens, output_tokens from trials"),
        json!([[7, 5, 67, 12]])
    );
}

#[test]
fn missing_usage_is_unknown() {
    let (lab, _mock) = Mock::lab(vec![events(&[
        json!({"choices": [{"delta": {"content": "Done."}, "finish_reason": "stop"}]}),
    ])]);
    lab.write("factory.toml", "[models.'openai/m']\nprice = { input = 1, output = 1 }");
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0).prints("unknown");
    assert_eq!(
        lab.sql("select outcome, input_tokens, cost_usd, unmetered_requests from trials"),
        json!([["failed", null, null, 1]])
    );
}

#[test]
fn waiting_on_the_provider_is_off_the_agents_clock() {
    let throttled = Canned { headers: vec![("retry-after", "3")], ..refusal(429, "slow down") };
    let stalled = Canned { stalls: true, ..events(&[]) };
    let (lab, _mock) = impatient(
        "silence_timeout_sec = 3",
        vec![throttled, stalled, runs("touch done"), says("Done.")],
    );
    lab.task("a", "", "test -f done", "[agent]\ntimeout_sec = 5");
    lab.factory("run -p tasks -m openai/m").exits(0);
    assert_eq!(
        lab.sql(
            "select outcome, waited_seconds >= 6 as waited, agent_seconds < 5 as own from trials"
        ),
        json!([["passed", true, true]])
    );
}

#[test]
fn a_response_past_the_hard_limit_is_tried_twice_a_try() {
    let (lab, _mock) =
        impatient("response_timeout_sec = 0.2", vec![Canned { stalls: true, ..events(&[]) }]);
    lab.factory("run -p tasks -m openai/m").exits(3).says("no complete response within 0.2 s");
    assert_eq!(lab.sql("select cause, requests from trials"), json!([["provider", 2]]));
}

#[test]
fn a_rejected_key_or_spent_quota_pauses_that_provider_only_and_the_key_is_not_stored() {
    for (status, code) in [(401, "invalid_api_key"), (429, "insufficient_quota")] {
        let (mut lab, mock) = impatient(
            "",
            vec![refusal(
                status,
                json!({"error": {"code": code, "message": "no: sk-very-secret"}}),
            )],
        );
        lab.env.push(("OPENAI_API_KEY", "sk-very-secret".to_owned()));
        let ran = lab
            .factory("run -p tasks -m openai/m -m sim/aster-max -k 3 -n 1")
            .exits(3)
            .says("no: [key]");
        assert_eq!(mock.received().len(), 1);
        let causes = "select provider, count(reward) as graded from trials group by provider order by provider";
        assert_eq!(lab.sql(causes), json!([["openai", 0], ["sim", 3]]));
        let stored = ["trials", "steps", "events"]
            .map(|table| lab.sql(&format!("select * from {table}")).to_string())
            .concat();
        assert!(!(stored + &ran.stderr).contains("very-secret"));
    }
}
