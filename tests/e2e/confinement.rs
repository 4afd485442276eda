//! What a task may reach. Every connection here goes to a container that the test itself started.

use serde_json::json;

use crate::support::{IMAGE, Lab, docker, leftovers, unique};

const LISTEN: &str = "perl -MIO::Socket::INET -e '$s = IO::Socket::INET->new(LocalPort => 8080, Listen => 9); $s->accept->close while 1'";

struct Server {
    id: String,
    address: String,
}

impl Server {
    fn start() -> Self {
        let id = docker(&["run", "--detach", "--rm", IMAGE, "timeout", "900", "sh", "-c", LISTEN])
            .trim()
            .to_owned();
        let address = docker(&[
            "inspect",
            "--format",
            "{{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}",
            &id,
        ]);
        Self { address: address.trim().to_owned(), id }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        docker(&["rm", "--force", &self.id]);
    }
}

fn probe(hosts: &[&str]) -> String {
    format!(
        "for host in {}; do timeout 5 bash -c \": > /dev/tcp/$host/8080\" 2>/dev/null && printf y || printf n; done",
        hosts.join(" ")
    )
}

#[test]
fn each_phase_has_its_own_network() {
    let (one, other) = (Server::start(), Server::start());
    let only_one = format!("network_mode = 'allowlist'\nallowed_hosts = ['{}/32']", one.address);
    let cases = [
        ("network_mode = 'public'".to_owned(), "yy", "yy"),
        ("network_mode = 'no-network'".to_owned(), "nn", "nn"),
        (format!("{only_one}\n[verifier]\nnetwork_mode = 'public'"), "yn", "yy"),
        (format!("[agent]\nnetwork_mode = 'no-network'\n[verifier]\n{only_one}"), "nn", "yn"),
    ];
    for (settings, agent, verifier) in cases {
        let (lab, name, probe) =
            (Lab::new(), unique("network"), probe(&[&one.address, &other.address]));
        lab.task("a", &probe, &probe, &settings);
        lab.write(
            "tasks/a/task.toml",
            lab.read("tasks/a/task.toml").replace("allow_internet = false", ""),
        );
        lab.factory(&format!("run -p tasks -a oracle --name {name}")).exits(0);
        assert_eq!([lab.steps("tool"), lab.steps("verifier")], [[agent], [verifier]], "{settings}");
        assert_eq!(leftovers(&name), [""; 0]);
    }
}

#[test]
fn behind_an_allowlist_a_sidecar_resolves_and_other_names_do_not() {
    let lab = Lab::new();
    let solution = format!(
        "{}; getent hosts sub.api unlisted.invalid; grep -c '^CapEff:.*[0-9a-f][048c][0-9a-f]\\{{3\\}}$' /proc/self/status",
        probe(&["api"])
    );
    lab.task("a", &solution, "true", "network_mode = 'allowlist'");
    let api = json!({"image": IMAGE, "command": ["sh", "-c", LISTEN.replace('$', "$$")]});
    lab.write(
        "tasks/a/environment/docker-compose.yaml",
        json!({"services": {"main": {"depends_on": ["api"]}, "api": api}}).to_string(),
    );
    lab.factory("run -p tasks -a oracle").exits(0);
    // The 1 says that it has neither NET_ADMIN nor NET_RAW.
    assert_eq!(lab.steps("tool"), ["y1\n"]);
}

#[test]
fn the_host_is_out_of_reach_until_the_user_allows_it() {
    let mut lab = Lab::new();
    lab.env.push(("TOKEN", "from-host".to_owned()));
    lab.write("shared/file", "mounted");
    lab.task(
        "a",
        "echo $PLAIN $WANTED $(cat /host/file)",
        "true",
        "env = { WANTED = '${TOKEN}', PLAIN = '${HOME:-default}' }",
    );
    let compose = |main: &str| {
        lab.write(
            "tasks/a/environment/docker-compose.yaml",
            format!("services:\n  main:\n    {main}"),
        )
    };
    compose("volumes: ['../../../shared:/host:ro']\n    cap_add: [SYS_NICE]");
    let run = "run -p tasks -a oracle";
    lab.factory(run)
        .exits(2)
        .says("add --allow-env TOKEN")
        .says("the host path ../../../shared")
        .says("`cap_add`\nhint: if you trust it, add --allow-privileged");
    let allowed = format!("{run} --allow-env TOKEN --allow-mount shared --allow-privileged");
    lab.factory(&allowed).exits(0);
    assert_eq!(lab.steps("tool"), ["default from-host mounted\n"]);

    let refused = [
        (format!("volumes: ['{}/../tasks:/host']", lab.path("shared").display()), "the host path"),
        (format!("volumes: ['{}:/s']", lab.path("docker.sock").display()), "the Docker socket"),
        ("environment: [HOME]".to_owned(), "the host variable HOME"),
        ("env_file: ../../../shared/file".to_owned(), "is outside the task"),
        ("pid: host".to_owned(), "docker-compose.yaml:3: `services.main.pid` is not supported"),
    ];
    for (main, message) in refused {
        compose(&main);
        lab.factory(&allowed).exits(2).says(message);
    }
}
