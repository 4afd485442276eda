//! Each part of the task formats, in real containers.

use serde_json::{Value, json};

use crate::{
    mock::{Mock, runs, says},
    support::{IMAGE, Lab, leftovers, unique},
};

/// Runs the oracle and nop, and expects a pass and a failure with nothing left in Docker.
#[track_caller]
fn is_sound(lab: &Lab) {
    let name = unique("format");
    lab.factory(&format!("run -p tasks -a oracle -a nop --name {name}")).exits(0);
    let outcomes =
        lab.sql(&format!("select outcome from trials where run = '{name}' order by harness"));
    assert_eq!(
        outcomes,
        json!([["failed"], ["passed"]]),
        "{:#?}",
        [lab.steps("tool"), lab.steps("verifier")]
    );
    assert_eq!(leftovers(&name), [""; 0]);
}

fn dockerfile(lab: &Lab, text: &str) {
    lab.write("tasks/a/task.toml", "[environment]\nallow_internet = false");
    lab.write("tasks/a/environment/Dockerfile", text);
}

#[test]
fn users_variables_resources_and_a_healthcheck() {
    let lab = Lab::new();
    let settings = "cpus = 0.5\nmemory = '256M'\nenv = { SHARED = 7 }\n\
        healthcheck = { command = 'echo >> /tmp/tries; [ $(wc -l < /tmp/tries) = 3 ]', interval_sec = 0.1 }\n\
        [agent]\nuser = 'nobody'\n[solution.env]\nOWN = '${UNSET:-fallback}'\n[verifier]\nuser = 1\nenv.HIDDEN = 'x'";
    let limit =
        "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null";
    let solution = format!(
        "echo $(id -un) $PWD $SHARED $OWN $HIDDEN $({limit}) $(cat given) > /logs/agent/seen"
    );
    let check = "[ \"$(id -u) $HIDDEN $OWN: $(cat /logs/agent/seen)\" = '1 x : nobody /app 7 fallback 268435456 copied' ]";
    lab.task("a", &solution, check, settings);
    lab.write("tasks/a/environment/given", "copied");
    is_sound(&lab);
}

#[test]
fn an_images_own_user_and_entrypoint_hold() {
    let lab = Lab::new();
    let check =
        "[ \"$(cat /tmp/entered /tmp/seen | xargs)\" = 'ann /srv $(WORD) ann /home/ann staff' ]";
    lab.task("a", "echo $(id -un) $HOME $(id -Gn | grep -o staff) > /tmp/seen", check, "");
    let enter =
        r#"["sh", "-c", "echo $(id -un) $PWD \"$0\" > /tmp/entered; exec \"$@\"", "$(WORD)"]"#;
    dockerfile(
        &lab,
        &format!(
            "FROM {IMAGE}\nRUN useradd -mG staff ann\nUSER ann\nWORKDIR /srv\nENTRYPOINT {enter}"
        ),
    );
    is_sound(&lab);
    let users = "RUN mkdir -p /etc; chmod 1777 /tmp; echo ann:x:7:7::/home/ann:/bin/sh > /etc/passwd; echo ann:x:7: > /etc/group\nUSER ann";
    dockerfile(&lab, &format!("{}\n{users}", include_str!("busybox.Dockerfile")));
    lab.write("tasks/a/solution/solve.sh", "#!/bin/sh\nid -u > /tmp/seen");
    lab.write(
        "tasks/a/tests/test.sh",
        "#!/bin/sh\ncat /tmp/seen | grep -cx 7 > /logs/verifier/reward.txt",
    );
    is_sound(&lab);
}

#[test]
fn one_shell_serves_a_whole_conversation() {
    let (lab, _mock) =
        Mock::lab(vec![runs("echo $PPID"), runs("sleep 1; echo $PPID"), says("Done.")]);
    lab.factory("run -p tasks -a minimal -m openai/m").exits(0);
    let parents = lab.steps("tool");
    assert_eq!(parents[0], parents[1]);
}

#[test]
fn steps_share_a_sandbox_average_their_rewards_and_stop_below_a_minimum() {
    let (lab, mock) = Mock::lab(vec![
        runs("touch one"),
        says("Done."),
        runs("ls /tests; cat ready"),
        says("Done."),
    ]);
    lab.task("a", "", "", "[[steps]]\nname = 'one'\n[[steps]]\nname = 'two'\nmin_reward = 1\n[[steps]]\nname = 'three'");
    lab.write("tasks/a/tests/test.sh", "#!/bin/sh\n[ -f $(cat /tests/wanted) ] && r=1 || r=0.5\necho $r > /logs/verifier/reward.txt");
    for step in ["one", "two", "three"] {
        lab.write(&format!("tasks/a/steps/{step}/instruction.md"), format!("Make {step}."));
        lab.write(&format!("tasks/a/steps/{step}/tests/wanted"), step);
        lab.write(&format!("tasks/a/steps/{step}/solution/solve.sh"), format!("touch {step}"));
    }
    lab.write("tasks/a/steps/two/workdir/setup.sh", "ls one > ready");
    lab.factory("run -p tasks -m openai/m").exits(0);
    assert_eq!(
        lab.sql("select outcome, reward, requests from trials"),
        json!([["failed", 0.75, 4]])
    );
    assert_eq!(mock.received()[2].json()["messages"][1]["content"], "Make two.");
    assert_eq!(lab.steps("tool")[1], "ls: cannot access '/tests': No such file or directory\none");
    assert_eq!(lab.json(&format!("replay {}", lab.only_trial())).as_array().unwrap().len(), 4);
    assert_eq!(lab.json("run -p tasks -a oracle")[0]["passed"], 1);
}

#[test]
fn reward_json_keeps_its_parts() {
    let lab = Lab::new();
    lab.simple_task("a");
    lab.write("tasks/a/tests/test.sh", "cd /logs/verifier; echo 1 > reward.txt; echo '{\"speed\": 0.5, \"style\": 1}' > reward.json; date > log");
    lab.factory("run -p tasks -a nop").exits(0);
    assert_eq!(
        lab.sql("select outcome, reward, rewards from trials"),
        json!([["failed", 0.5, r#"{"reward":0.5,"speed":0.5,"style":1.0}"#]])
    );
    assert!(
        lab.path(&format!("factory-data/artifacts/{}/logs/verifier/log", lab.only_trial()))
            .exists()
    );
}

#[test]
fn artifacts_are_plain_files_within_the_store() {
    let lab = Lab::new();
    let outside = lab.path("outside").display().to_string();
    let solution = format!(
        "mkdir -p out/cache; echo kept > out/a; touch out/cache/b; ln -s {outside} out/link; ln -s /etc/passwd /logs/artifacts/users; printf '\\377 sk-%s' a1B2c3D4e5F6g7H8i9J0k1L2 > /logs/artifacts/c"
    );
    lab.task("a", &solution, "true", "[[verifier.collect]]\ncommand = 'echo made > /app/late'");
    let artifacts = "artifacts = [{ source = 'out', destination = 'result', exclude = ['cache'] }, '/app/late', '/absent']";
    lab.write("tasks/a/task.toml", format!("{artifacts}\n{}", lab.read("tasks/a/task.toml")));
    lab.factory("run -p tasks -a oracle").exits(0);
    let folder = lab.path(&format!("factory-data/artifacts/{}", lab.only_trial()));
    let entries = walkdir::WalkDir::new(&folder)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap)
        .filter(|entry| !entry.file_type().is_dir());
    let names: Vec<_> = entries
        .map(|entry| entry.path().strip_prefix(&folder).unwrap().display().to_string())
        .collect();
    assert_eq!(names, ["app/late", "logs/artifacts/c", "result/a"]);
    assert!(
        std::fs::read(folder.join("logs/artifacts/c")).unwrap().starts_with(b"\xff [redacted:")
    );
    assert_eq!(
        lab.sql("select outcome, detail from trials"),
        json!([["passed", "the artifact /absent is missing"]])
    );

    lab.write(
        "tasks/a/task.toml",
        lab.read("tasks/a/task.toml").replace("'result'", "'../../result'"),
    );
    lab.factory("run -p tasks -a oracle").exits(2).says("would land outside its folder");
}

#[test]
fn a_separate_verifier_sees_only_the_artifacts() {
    let lab = Lab::new();
    lab.task(
        "a",
        "mkdir out; echo 42 > out/answer; touch other",
        "grep -q 42 /app/out/answer && [ ! -e /app/other ]",
        "[verifier]\nenvironment_mode = 'separate'",
    );
    lab.write(
        "tasks/a/task.toml",
        format!("artifacts = ['/app/out']\n{}", lab.read("tasks/a/task.toml")),
    );
    is_sound(&lab);
    lab.write("tasks/a/tests/Dockerfile", format!("FROM {IMAGE}\nCOPY test.sh /tests/\nRUN sed -i 's/grep/test -f \\/baked \\&\\& grep/' /tests/test.sh && touch /baked"));
    is_sound(&lab);
}

#[test]
fn compose_sidecars_start_in_order_and_share_volumes_and_names() {
    let lab = Lab::new();
    lab.task(
        "a",
        "getent hosts db store && cp /shared/greeting done",
        "grep -qx 'hello $5 plain' done",
        "",
    );
    lab.write(
        "tasks/a/environment/seed/greet.sh",
        "sleep 0.5; echo \"$WORD $(cat /built)\" > /shared/greeting; exec sleep 600",
    );
    lab.write(
        "tasks/a/environment/db/Dockerfile",
        format!("FROM {IMAGE}\nARG KIND\nRUN echo $KIND > /built"),
    );
    let compose = "x-mounts: &shared 'data:/shared'
services:
  main:
    depends_on: { db: { condition: service_healthy } }
    volumes: [*shared]
  db:
    build: { context: ./db, args: [KIND=plain] }
    command: sh /seed/greet.sh
    environment: { WORD: '${GREETING:-hello} $$5' }
    ports: ['80:80']
    networks: { default: { aliases: [store] } }
    volumes: [*shared, './seed:/seed:ro']
    healthcheck: { test: test -s /shared/greeting, interval: 200ms, retries: '${TRIES:-100}' }
volumes: { data: }";
    lab.write("tasks/a/environment/docker-compose.yaml", compose);
    lab.write("tasks/a/environment/.env", "GREETING= # none yet");
    is_sound(&lab);
    // A health check is waited for even if nothing depends on it.
    lab.write(
        "tasks/a/environment/docker-compose.yaml",
        compose.replace("depends_on", "x-depends-on"),
    );
    is_sound(&lab);
    lab.write("tasks/a/environment/seed/greet.sh", "echo out of disk; exit 9");
    lab.factory("run -p tasks -a nop").exits(3).says("the service `db` exited with 9\nout of disk");
}

#[test]
fn dockerignore_applies_and_an_ignored_file_costs_no_rebuild() {
    let lab = Lab::new();
    lab.task(
        "a",
        "touch /done",
        "cat /built; [ -f /done ] && [ -f /in/kept ] && [ ! -e /in/secret ]",
        "",
    );
    dockerfile(&lab, &format!("FROM {IMAGE}\nCOPY . /in\nRUN date +%N > /built"));
    for (name, text) in [(".dockerignore", "secret\r\n"), ("kept", &unique("")), ("secret", "1")] {
        lab.write(&format!("tasks/a/environment/{name}"), text);
    }
    is_sound(&lab);
    lab.write("tasks/a/environment/secret", "2");
    is_sound(&lab);
    assert_eq!(
        lab.sql("select count(distinct text) from steps where role = 'verifier'"),
        json!([[1]])
    );
}

#[test]
fn a_dockerfile_that_needs_buildkit() {
    let lab = Lab::new();
    lab.task("a", "/tool", "test -f /done", "");
    lab.write("tasks/a/environment/tool", format!("touch /done # {}", unique("")));
    dockerfile(
        &lab,
        &format!(
            "FROM {IMAGE}\nRUN --mount=type=cache,target=/cache true\nCOPY --chmod=755 tool /tool"
        ),
    );
    is_sound(&lab);
}

#[test]
fn the_tools_work_on_busybox_alone() {
    let calls = [
        ("write", json!({"path": "/app/d/done", "content": "a\n"})),
        ("edit", json!({"path": "/app/d/done", "old": "a", "new": "b"})),
        ("search", json!({"pattern": "^b", "path": "/app"})),
        ("read", json!({"path": "/app/d/done"})),
        ("shell", json!({"command": "sleep 600 & sleep 600", "timeout_sec": 1})),
    ];
    let (lab, _mock) = Mock::lab(vec![crate::mock::calls(&calls), says("Done.")]);
    dockerfile(&lab, include_str!("busybox.Dockerfile"));
    lab.write("tasks/a/tests/test.sh", "#!/bin/sh\nps | grep -q 'sleep 60[0]' || grep -c b /app/d/done > /logs/verifier/reward.txt");
    lab.factory("run -p tasks -m openai/m").exits(0).prints("100.0%");
    assert_eq!(lab.steps("tool")[2..], ["/app/d/done:1:b", "b", "[killed at its time limit]"]);
}

#[test]
fn a_terminal_bench_1_task() {
    let lab = Lab::new();
    let compose = "services:
  client:
    build: { dockerfile: Dockerfile }
    image: ${T_BENCH_TASK_DOCKER_CLIENT_IMAGE_NAME}
    container_name: ${T_BENCH_TASK_DOCKER_CLIENT_CONTAINER_NAME}
    command: [sh, -c, sleep infinity]
    environment: ['TEST_DIR=${T_BENCH_TEST_DIR}']
    volumes: ['${T_BENCH_TASK_LOGS_PATH}:${T_BENCH_CONTAINER_LOGS_PATH}']";
    let files = [
        (
            "task.yaml",
            "\u{feff}instruction: |-\r\n  Make /done.\r\ndifficulty: easy\r\nmax_test_timeout: 5\r\n",
        ),
        ("docker-compose.yaml", compose),
        ("Dockerfile", &format!("FROM {IMAGE}")),
        ("solution.yaml", "- command: touch /done\n  block: true"),
        (
            "run-tests.sh",
            "echo '=== short test summary info ==='; echo PASSED first; . $TEST_DIR/second",
        ),
        ("tests/second", "[ -f /done ] && echo PASSED second || echo FAILED second"),
    ];
    files.iter().for_each(|(name, text)| lab.write(&format!("tasks/a/{name}"), text));
    is_sound(&lab);
    lab.factory("run -p tasks -a nop --dry-run").says("task.yaml:4: unknown key `max_test_timeout` is ignored; did you mean `max_test_timeout_sec`?");
}

#[test]
fn a_suite_from_git_at_a_ref_or_from_a_registry() {
    let mut lab = Lab::new();
    lab.env.push(("XDG_CACHE_HOME", lab.path("cache").display().to_string()));
    let git = |line: &str| {
        let identity = "-c user.name=Test -c user.email=test@example.com -c commit.gpgsign=false";
        let ran = std::process::Command::new("git")
            .args(identity.split(' ').chain(line.split(' ')))
            .current_dir(lab.path(""))
            .output();
        assert!(ran.unwrap().status.success(), "git {line}");
    };
    git("init -q");
    for name in ["a", "b"] {
        lab.simple_task(name);
        ["add tasks", "commit -qm x", &format!("tag with-{name}")].into_iter().for_each(git);
    }
    let url = format!("file://{}", lab.path("").display());
    let tasks = |source: &str| -> Value {
        lab.json(&format!("run {source} -a nop --dry-run"))[0]["tasks"].clone()
    };
    assert_eq!(
        [tasks(&format!("-p {url}#with-a:tasks")), tasks(&format!("-p {url}#:tasks"))],
        [1, 2]
    );
    let listed = json!([{"path": "tasks/a", "git_url": url, "git_commit_id": "with-a"}, {"path": "tasks/b"}]);
    lab.write("registry.json", json!([{"name": "s", "version": "1", "tasks": [listed[0]]}, {"name": "s", "version": "2", "tasks": listed}]).to_string());
    assert_eq!([tasks("-d s@1"), tasks("-d s@2"), tasks("-d s@2 -x a")], [1, 2, 1]);
    assert_eq!(lab.json("run -d s@1 -a oracle")[0]["passed"], 1);
    lab.factory("run -d s -a nop").exits(2).says("does not name one dataset");
    lab.factory(&format!("run -p {url}#nope -a nop")).exits(2).says("cannot fetch");
}
