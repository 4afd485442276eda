//! The viewer's server. `scripts/check_pages.py` tries its pages in a browser.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Stdio},
};

use crate::{
    mock::{Canned, Mock, runs, says},
    support::{Lab, unique, wait_until},
};

pub struct Viewer {
    process: Child,
    address: String,
}

impl Viewer {
    pub fn start(lab: &Lab) -> Self {
        let mut process = lab
            .command(&["view", "--port", "0"])
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let url = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { process, address: url.trim_start_matches("http://").to_owned() }
    }

    fn ask(&self, request: &str, headers: &str) -> String {
        self.send(request, headers, "")
    }

    fn send(&self, request: &str, headers: &str, body: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "{request} HTTP/1.1\r\n{headers}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n{body}", body.len()).unwrap();
        stream.read_to_string(&mut answer).unwrap();
        answer
    }

    pub fn get(&self, path: &str) -> String {
        self.ask(&format!("GET {path}"), "host: localhost")
    }
}

impl Drop for Viewer {
    fn drop(&mut self) {
        self.process.kill().unwrap();
        self.process.wait().unwrap();
    }
}

#[test]
fn another_site_can_neither_read_nor_post() {
    let lab = Lab::new();
    lab.job("night", &["pf"], |_, _| {});
    lab.import("jobs");
    let viewer = Viewer::start(&lab);
    assert!(viewer.address.starts_with("127.0.0.1:"));
    for (request, headers, status) in [
        ("GET /", "host: localhost:1", "200"),
        (
            "GET /",
            "host: localhost\r\nsec-fetch-site: cross-site\r\nsec-fetch-dest: document",
            "200",
        ),
        ("GET /", "host: localhost.example.com", "403"),
        ("GET /", "host: localhost\r\norigin: http://example.com", "403"),
        ("GET /", "host: localhost\r\nsec-fetch-site: same-site\r\nsec-fetch-dest: iframe", "403"),
        ("POST /", "host: localhost", "405"),
        ("GET /../manifests", "host: localhost", "404"),
        ("GET /trials?from=99999999999999999999", "host: localhost", "404"),
        ("GET /trials?from=18446744073709551615", "host: localhost", "404"),
    ] {
        assert!(
            viewer.ask(request, headers).starts_with(&format!("HTTP/1.1 {status}")),
            "{request} {headers}"
        );
    }
    assert!(viewer.get("/?sel=model%3Dllama").contains("choose from claude-sonnet-4"));
}

#[test]
fn a_trial_shows_while_it_is_under_way() {
    let (lab, _mock) = Mock::lab(vec![
        runs("echo so-$((6 * 7))-far"),
        Canned { stalls: true, body: String::new(), ..says("") },
    ]);
    let name = unique("live");
    let mut run = lab
        .command(&["run", "-p", "tasks", "-m", "openai/m", "--name", &name])
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until(|| lab.path("factory-data/manifests").exists());
    let viewer = Viewer::start(&lab);
    wait_until(|| {
        let runs = viewer.get("/runs").replace("&#x2f;", "/");
        let page =
            runs.split_once("/trial/").map(|(_, id)| viewer.get(&format!("/trial/{id:.16}")));
        page.is_some_and(|page| page.contains("so-42-far") && page.contains(">running<"))
    });
    std::process::Command::new("kill").arg(run.id().to_string()).status().unwrap();
    run.wait().unwrap();
    assert!(!viewer.get("/runs").contains(">running<"));
}

#[test]
fn a_site_replaces_only_its_own_files() {
    let lab = Lab::new();
    lab.job("night", &["pf", "ff"], |_, _| {});
    lab.import("jobs");
    lab.write("mine/index.html", "my own");
    lab.factory("report --format html --out mine").exits(2).says("not from an earlier report");
    lab.write("factory-report/trials/notes.html", "my own");
    for (most, files) in [(9, 4), (1, 2)] {
        lab.factory(&format!("report --format html --max-trajectories {most}"))
            .exits(0)
            .prints("factory-report/index.html");
        assert_eq!(std::fs::read_dir(lab.path("factory-report/trials")).unwrap().count(), files);
    }
    assert!(lab.read("factory-report/trials.html").contains("the latest 1 of 3"));
    lab.factory("runs list --format html").exits(2).says("only `factory report`");
}

#[test]
fn causes_and_proposals_have_pages_that_lead_to_their_trials() {
    let (lab, _mock) = Mock::lab(vec![says("Shall I <b>go</b>?")]);
    lab.simple_task("c");
    lab.factory("run -p tasks -a minimal -m openai/m -k 2").exits(0);
    let id = lab.json("propose")["found"][0]["proposal"].as_str().unwrap().to_owned();
    let viewer = Viewer::start(&lab);
    let follow = |page: &str| {
        let page = viewer.get(page);
        let link = page.split("data-stop href=\"").nth(1).and_then(|rest| rest.split('"').next());
        link.unwrap().replace("&#x2f;", "/")
    };
    for (list, page) in
        [("/causes", "/causes?cause=stopping_early"), ("/proposals", &format!("/proposal/{id}"))]
    {
        assert_eq!(follow(list), page);
        assert!(viewer.get(page).contains("Shall I &lt;b&gt;go"));
        assert!(viewer.get(&follow(page)).starts_with("HTTP/1.1 200"));
    }
    assert!(viewer.get(&format!("/proposal/{id}")).contains("+stop_nudges = 2"));
}

#[test]
fn a_decision_is_taken_only_from_the_viewers_own_page() {
    let (lab, _mock) = Mock::lab(vec![says("Shall I?")]);
    lab.simple_task("c");
    lab.factory("run -p tasks -a minimal -m openai/m -k 2").exits(0);
    let id = lab.json("propose")["found"][0]["proposal"].as_str().unwrap().to_owned();
    let viewer = Viewer::start(&lab);
    let post = |origin: &str, form: &str| {
        viewer.send(&format!("POST /proposal/{id}"), &format!("host: localhost{origin}"), form)
    };
    let (own, approval) =
        ("\r\norigin: http://localhost", "choice=approved&by=tester&families=&reason=sure");
    for other in
        ["", "\r\norigin: null", "\r\norigin: http://example.com\r\nsec-fetch-dest: document"]
    {
        assert!(post(other, approval).starts_with("HTTP/1.1 40"), "{other}");
    }
    assert!(post(own, "choice=approved&by=tester").contains("has not been tested"));
    assert!(!lab.path("harnesses").exists());
    assert!(post(own, approval).contains("Ready to commit"));
    assert!(lab.read("harnesses/minimal/harness.toml").contains("stop_nudges = 2"));
    assert_eq!(lab.json(&format!("review {id}"))["decision"]["reason"], "sure");
}
