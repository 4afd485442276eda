//! A lab in a temporary folder.

use std::{
    env, fs,
    path::PathBuf,
    process::{Command, Output},
};

use serde_json::Value;
use tempfile::TempDir;

pub const IMAGE: &str = "debian:bookworm-slim";
/// Nothing else is passed on, so no provider's key or address can reach a test.
const KEPT_VARIABLES: [&str; 6] =
    ["PATH", "HOME", "XDG_CACHE_HOME", "DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG"];

pub struct Lab {
    folder: TempDir,
    pub env: Vec<(&'static str, String)>,
}

pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Lab {
    pub fn new() -> Self {
        let on_cluster = cluster().map(|kubeconfig| {
            vec![
                ("KUBECONFIG", kubeconfig),
                ("FACTORY_IMAGE_REGISTRY", env::var("FACTORY_IMAGE_REGISTRY").unwrap()),
                ("FACTORY_SANDBOX", "kubernetes".to_owned()),
                ("FACTORY_ACCEPT_OPEN_NETWORK", "1".to_owned()),
            ]
        });
        Self { folder: TempDir::new().unwrap(), env: on_cluster.unwrap_or_default() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// A task in `tasks/NAME` that passes if `check` succeeds. `settings` continues its [environment].
    pub fn task(&self, name: &str, solution: &str, check: &str, settings: &str) {
        let file = |part: &str| format!("tasks/{name}/{part}");
        let environment =
            format!("docker_image = '{IMAGE}'\nworkdir = '/app'\nallow_internet = false");
        self.write(&file("task.toml"), format!("[environment]\n{environment}\n{settings}\n"));
        self.write(&file("instruction.md"), format!("Do the task called {name}.\n"));
        self.write(&file("solution/solve.sh"), format!("#!/bin/bash\n{solution}\n"));
        let grade = "then echo 1; else echo 0; fi > /logs/verifier/reward.txt";
        self.write(&file("tests/test.sh"), format!("#!/bin/bash\nif ({check}) >&2; {grade}\n"));
    }

    /// A task that is passed by making the file `done`.
    pub fn simple_task(&self, name: &str) {
        self.task(name, "touch done", "test -f done", "");
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_factory"));
        command.args(arguments).current_dir(self.folder.path()).env_clear();
        command
            .envs(env::vars().filter(|(name, _)| KEPT_VARIABLES.contains(&name.as_str())))
            .envs(self.env.clone());
        command
    }

    /// `line` is split at spaces.
    pub fn factory(&self, line: &str) -> Ran {
        self.command(&line.split_whitespace().collect::<Vec<_>>()).output().unwrap().into()
    }

    /// `factory agent` in the lab's own folder, on a mock.
    pub fn agent(&self, line: &str) -> Ran {
        self.factory(&format!("agent --sandbox local -m openai/m {line}"))
    }

    pub fn json(&self, line: &str) -> Value {
        self.factory(&format!("{line} --format json")).json()
    }

    /// Each row as an array of its values.
    pub fn sql(&self, query: &str) -> Value {
        let rows =
            Ran::from(self.command(&["sql", query, "--format", "json"]).output().unwrap()).json();
        let values = |row: &Value| row.as_object().unwrap().values().cloned().collect::<Value>();
        rows.as_array().unwrap().iter().map(values).collect()
    }

    /// The text of each step with this role.
    pub fn steps(&self, role: &str) -> Vec<String> {
        let rows = self
            .sql(&format!("select text from steps where role = '{role}' order by trial_id, step"));
        rows.as_array().unwrap().iter().map(|row| row[0].as_str().unwrap().to_owned()).collect()
    }

    pub fn only_trial(&self) -> String {
        self.sql("select trial_id from trials")[0][0].as_str().unwrap().to_owned()
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn says(self, expected: &str) -> Self {
        assert!(self.stderr.contains(expected), "expected `{expected}` in:\n{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn prints(self, expected: &str) -> Self {
        assert!(self.stdout.contains(expected), "expected `{expected}` in:\n{}", self.stdout);
        self
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.exits(0).stdout).unwrap()
    }
}

/// Under `scripts/with-cluster.sh`, trials run on its cluster.
fn cluster() -> Option<String> {
    env::var("FACTORY_TEST_CLUSTER").ok()
}

pub fn git(lab: &Lab, line: &str) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=Tests", "-c", "user.email=tests@localhost"]).args(line.split(' '));
    Ran::from(git.current_dir(lab.path("")).output().unwrap()).exits(0).stdout
}

pub fn docker(arguments: &[&str]) -> String {
    Ran::from(Command::new("docker").args(arguments).output().unwrap()).exits(0).stdout
}

/// The ids of a run's containers, stopped ones too.
pub fn containers(run: &str) -> Vec<String> {
    docker(&["ps", "-aq", "--filter", &format!("label=factory.run={run}")])
        .lines()
        .map(str::to_owned)
        .collect()
}

/// A run's containers, networks and volumes, or its pods.
pub fn leftovers(run: &str) -> Vec<String> {
    if let Some(kubeconfig) = cluster() {
        let names = format!(
            "jsonpath={{.items[?(@.metadata.annotations.factory/run=='{run}')].metadata.name}}"
        );
        let listed = Command::new("kubectl")
            .args(["--kubeconfig", &kubeconfig, "get", "pods", "-o", &names])
            .output();
        return Ran::from(listed.unwrap())
            .exits(0)
            .stdout
            .split_whitespace()
            .map(str::to_owned)
            .collect();
    }
    let listed = ["network", "volume"]
        .map(|kind| docker(&[kind, "ls", "-q", "--filter", &format!("label=factory.run={run}")]));
    listed.iter().flat_map(|ids| ids.lines().map(str::to_owned)).chain(containers(run)).collect()
}

/// A name that no other test, and no earlier run of this one, has.
pub fn unique(name: &str) -> String {
    format!("{name}-{:08x}", rand::random::<u32>())
}

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let held = (0..1200).any(|_| {
        std::thread::sleep(std::time::Duration::from_millis(50));
        holds()
    });
    assert!(held, "it never happened");
}
