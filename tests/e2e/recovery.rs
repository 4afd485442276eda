//! Kills, outages, budgets and `--resume`.

use std::{
    path::Path,
    process::{Child, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{UnixListener, UnixStream},
    runtime::Runtime,
};

use crate::{
    mock::{Mock, refusal, runs, says},
    support::{Lab, containers, docker, leftovers, unique, wait_until},
};

fn spawn(lab: &Lab, line: &str) -> Child {
    lab.command(&line.split(' ').collect::<Vec<_>>())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

#[test]
fn a_kill_loses_nothing_and_resuming_runs_only_the_rest_from_a_new_place() {
    let ((mut lab, mock), name) =
        (Mock::lab(vec![runs("touch done"), says("Done."), runs("sleep 600")]), unique("killed"));
    lab.write("tasks/a/environment/docker-compose.yaml", "services: { other: { image: 'debian:bookworm-slim', command: sleep 600, volumes: ['v:/v'] } }");
    lab.write("mine/harness.toml", "");
    let mut child =
        spawn(&lab, &format!("run -p tasks -a mine -m openai/m -k 3 -n 1 --name {name}"));
    wait_until(|| mock.received().len() == 3 && containers(&name).len() == 4);

    // A live run's containers are not another's to remove.
    let before = containers(&name);
    lab.factory("run -p tasks -a nop --name bystander").exits(0);
    assert!(before.iter().all(|id| containers(&name).contains(id)));
    lab.factory(&format!("run --resume {name}")).exits(2).says("another process is writing");
    child.kill().and_then(|()| child.wait()).unwrap();
    let totals = format!(
        "select count(*) as planned, sum(reward) as passed, sum(output_tokens) as spent from trials where run = '{name}'"
    );
    assert_eq!(lab.sql(&totals), json!([[3, 1.0, 30]]));

    let moved = Mock::serve(vec![says("Done.")]);
    lab.env = vec![("OPENAI_BASE_URL", moved.url.clone())];
    std::fs::rename(lab.path("tasks"), lab.path("elsewhere"))
        .and_then(|()| std::fs::remove_dir_all(lab.path("mine")))
        .unwrap();
    lab.factory(&format!("run --resume {name} -p elsewhere")).exits(0).prints("3/3");
    assert_eq!((moved.received().len(), lab.sql(&totals)), (2, json!([[3, 1.0, 40]])));
    assert_eq!(lab.sql("select sum(output_tokens) from tries"), json!([[10]]));
    assert_eq!(leftovers(&name), [""; 0]);
}

#[test]
fn resuming_takes_up_an_outage_and_refuses_a_changed_task() {
    let (lab, _mock) = Mock::lab(vec![refusal(402, "pay"), says("Done.")]);
    lab.factory("run -p tasks -a minimal -m openai/m --name r")
        .exits(3)
        .says("factory run --resume r");
    let instruction = lab.read("tasks/a/instruction.md");
    lab.write("tasks/a/instruction.md", "Something else.");
    lab.factory("run --resume r").exits(2).says("the task `a` is gone or has changed");
    lab.write("tasks/a/instruction.md", instruction);
    lab.factory("run --resume r").exits(0).prints("1/1");
}

#[test]
fn a_container_removed_from_outside_is_tried_again() {
    let ((lab, mock), name) =
        (Mock::lab(vec![runs("sleep 600"), runs("touch done"), says("Done.")]), unique("removed"));
    let mut child = spawn(&lab, &format!("run -p tasks -m openai/m --name {name}"));
    wait_until(|| mock.received().len() == 1);
    docker(&["rm", "--force", &containers(&name)[0]]);
    assert!(child.wait().unwrap().success());
    assert_eq!(
        (lab.sql("select outcome from trials"), lab.sql("select cause from tries")),
        (json!([["passed"]]), json!([["sandbox"]]))
    );
}

/// Each reply costs a dollar.
fn priced(script: Vec<crate::mock::Canned>) -> (Lab, Mock) {
    let (lab, mock) = Mock::lab(script);
    lab.write("factory.toml", "[models]\n'openai/m'.price = { input = 0, output = 100000 }\n'openai/n'.price = { input = 0, output = 100000 }");
    (lab, mock)
}

#[test]
fn a_budget_stops_the_run_evenly_and_a_higher_one_finishes_it() {
    let (lab, mock) = priced(vec![says("Done.")]);
    let run = "run -p tasks -a minimal -m openai/m -m openai/n -k 6 -n 1";
    lab.factory(&format!("{run} --budget 8.5 --name r")).exits(3).says("The budget is reached");
    let measured = lab.sql("select count(reward) from trials group by model");
    assert!(
        mock.received().len() == 8
            && measured[0][0].as_u64().is_some_and(|count| (3..=5).contains(&count)),
        "{measured}"
    );
    assert_eq!(lab.json(&format!("{run} --dry-run"))[0]["expected_cost_usd"], 6.0);
    lab.factory("run --resume r").exits(3);
    lab.factory("run --resume r --budget 13").exits(0);
    assert_eq!(mock.received().len(), 12);
    lab.factory("run -p tasks -m openai/other --budget 5")
        .exits(2)
        .says("openai/other has no price");
}

#[test]
fn a_budget_stops_a_trial_that_would_run_on() {
    let (lab, mock) = priced(vec![runs("date +%N")]);
    lab.factory("run -p tasks -m openai/m --budget 3").exits(3);
    assert_eq!(
        (mock.received().len(), lab.sql("select cause, cost_usd from trials")),
        (3, json!([["cancelled", 3.0]]))
    );
}

#[test]
fn a_trial_that_reaches_its_limit_is_graded() {
    for (limit, cause) in [
        ("--max-cost 2", "cost_limit"),
        ("--max-tokens 200", "token_limit"),
        ("--max-turns 2", "turn_limit"),
    ] {
        let (lab, _mock) = priced(vec![runs("date +%N")]);
        lab.factory(&format!("run -p tasks -m openai/m {limit}")).exits(0);
        assert_eq!(
            lab.sql("select outcome, cause, requests, reward from trials"),
            json!([["failed", cause, 2, 0.0]])
        );
    }
}

/// Passes connections on to the engine until it is dropped, and lets `alter` change the answers.
fn relay(socket: &Path, alter: impl Fn(&mut [u8]) + Clone + Send + 'static) -> Runtime {
    let engine = docker(&["context", "inspect", "--format", "{{.Endpoints.docker.Host}}"]);
    let (engine, runtime) = (engine.trim().replace("unix://", ""), Runtime::new().unwrap());
    let _ = std::fs::remove_file(socket);
    let listener = runtime.block_on(async { UnixListener::bind(socket).unwrap() });
    runtime.spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let (mut from_client, mut to_client) = client.into_split();
            let (mut from_engine, mut to_engine) =
                UnixStream::connect(&engine).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_engine).await });
            let (alter, mut answer) = (alter.clone(), vec![0; 1 << 16]);
            tokio::spawn(async move {
                while let Ok(length @ 1..) = from_engine.read(&mut answer).await {
                    alter(&mut answer[..length]);
                    if to_client.write_all(&answer[..length]).await.is_err() {
                        break;
                    }
                }
            });
        }
    });
    runtime
}

#[test]
fn a_run_waits_out_an_engine_that_is_away() {
    let ((mut lab, mock), name) =
        (Mock::lab(vec![runs("sleep 600"), says("Done.")]), unique("away"));
    let socket = lab.path("docker.sock");
    lab.env.push(("DOCKER_HOST", format!("unix://{}", socket.display())));
    let first = relay(&socket, |_| {});
    let mut child =
        spawn(&lab, &format!("run -p tasks -a minimal -m openai/m -k 6 -n 1 --name {name}"));
    wait_until(|| mock.received().len() == 1);
    drop(first);
    std::thread::sleep(std::time::Duration::from_secs(3));
    let _second = relay(&socket, |_| {});
    assert!(child.wait().unwrap().success());
    assert_eq!(
        lab.sql("select count(reward) as graded, count(cause) as blamed from trials"),
        json!([[6, 0]])
    );
    assert_eq!(leftovers(&name), [""; 0]);
}

#[test]
fn a_kill_that_the_engine_is_slow_to_record_is_not_the_agents_doing() {
    let ((mut lab, mock), name) =
        (Mock::lab(vec![runs("sleep 600"), runs("touch done"), says("Done.")]), unique("lagging"));
    let (socket, lags) = (lab.path("docker.sock"), Arc::new(AtomicBool::new(false)));
    lab.env.push(("DOCKER_HOST", format!("unix://{}", socket.display())));
    let lagging = lags.clone();
    let _engine = relay(&socket, move |answer| {
        let (stopped, running) = (br#""Running":false"#, br#""Running": true"#);
        if let Some(at) = answer.windows(stopped.len()).position(|text| text == stopped)
            && lagging.swap(false, SeqCst)
        {
            answer[at..][..running.len()].copy_from_slice(running);
        }
    });
    let mut child = spawn(&lab, &format!("run -p tasks -m openai/m --name {name}"));
    wait_until(|| mock.received().len() == 1);
    lags.store(true, SeqCst);
    docker(&["kill", &containers(&name)[0]]);
    assert!(child.wait().unwrap().success() && !lags.load(SeqCst));
    assert_eq!(
        (lab.sql("select outcome from trials"), lab.sql("select cause from tries")),
        (json!([["passed"]]), json!([["sandbox"]]))
    );
}
