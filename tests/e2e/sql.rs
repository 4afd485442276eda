//! `factory sql`: its answers, errors and streaming. `scripts/check_duckdb.py` compares many more queries.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, ChildStdout, Command, Stdio},
};

use serde_json::{Value, json};

use crate::{
    fixtures::{atif, reply, result},
    support::{Lab, Ran},
};

const FORMATS: [&str; 4] = ["table", "json", "csv", "markdown"];

/// Four trials: three of the harness `a` that cost $1, $2 and $6, and one of `b` with no cost.
fn create_lab_with_costs() -> Lab {
    let lab = Lab::new();
    let trials =
        [("t1", "a", Some(1)), ("t2", "a", Some(2)), ("t3", "a", Some(6)), ("t4", "b", None)];
    for (task, harness, cost_usd) in trials {
        let mut trial = result("job", task, task, Some(1.0));
        trial["config"]["agent"]["name"] = json!(harness);
        trial["agent_info"]["name"] = json!(harness);
        trial["agent_result"] = json!({"cost_usd": cost_usd});
        lab.trial(&trial);
    }
    lab.import("jobs");
    lab
}

/// `run_count` runs of one trial, whose one command printed `output`.
fn create_lab_with_runs(run_count: usize, output: impl Fn() -> String) -> Lab {
    let lab = Lab::new();
    for index in 0..run_count {
        let name = format!("run-{index:03}");
        let directory = lab.trial(&result(&name, "a", &name, Some(1.0)));
        lab.put(
            &format!("{directory}/agent/trajectory.json"),
            &atif(&name, &[reply("ls", &output())]),
        );
    }
    lab.import("jobs");
    lab
}

fn run_sql(lab: &Lab, query: &str, options: &[&str]) -> Ran {
    lab.command(&[&["sql", query], options].concat()).output().unwrap().into()
}

/// Starts `command`, and returns once it has printed its first line.
fn start_reading(mut command: Command) -> (Child, BufReader<ChildStdout>) {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdout = BufReader::new(child.stdout.take().unwrap());
    assert!(stdout.read_line(&mut String::new()).unwrap() > 0);
    (child, stdout)
}

#[track_caller]
fn assert_first_column(lab: &Lab, query: &str, expected: Value) {
    let rows = lab.sql(query);
    let column: Value = rows.as_array().unwrap().iter().map(|row| row[0].clone()).collect();
    assert_eq!(column, expected, "{query}");
}

#[test]
fn windows_and_aggregates_give_standard_answers() {
    let lab = create_lab_with_costs();
    for (query, expected) in [
        (
            "select avg(cost_usd) over (order by task) from trials order by task",
            json!([1.0, 1.5, 3.0, 3.0]),
        ),
        (
            "select count(*) / sum(count(*)) over () from trials group by harness order by harness",
            json!([0.75, 0.25]),
        ),
        ("select count(cost_usd) - count(*) from trials", json!([-1])),
        (
            "select avg(cost_usd) - avg(avg(cost_usd)) over () from trials where harness = 'a' group by task order by task",
            json!([-2.0, -1.0, 3.0]),
        ),
        ("select sum(1) from trials group by harness order by harness", json!([3, 1])),
        (
            "select sum(reward) over (order by harness) from trials order by task",
            json!([3.0, 3.0, 3.0, 4.0]),
        ),
        (
            "select distinct last_value(task) over (order by task rows between current row and unbounded following) from trials",
            json!(["t4"]),
        ),
        ("select cost_usd from trials order by cost_usd desc", json!([6.0, 2.0, 1.0, null])),
        (
            "select rank() over (order by cost_usd desc) - 2 from trials order by task",
            json!([1, 0, -1, 2]),
        ),
        ("select percentile_cont(0.75) within group (order by cost_usd) from trials", json!([4.0])),
        ("select median(cost_usd::int) from trials where cost_usd < 6", json!([1.5])),
        ("select arg_max(task, cost_usd) from trials", json!(["t3"])),
    ] {
        assert_first_column(&lab, query, expected);
    }
}

#[test]
fn joins_and_subqueries_give_standard_answers() {
    let lab = create_lab_with_costs();
    for (query, expected) in [
        (
            "select task from trials where cost_usd > (select avg(cost_usd) from trials)",
            json!(["t3"]),
        ),
        (
            "select count(*) from trials t where exists (select 1 from steps s where s.trial_id = t.trial_id)",
            json!([0]),
        ),
        ("select count(*) from trials where 7 not in (select cost_usd from trials)", json!([0])),
        (
            "select count(u.task) from trials t left join trials u on u.task = t.task and u.cost_usd > 1",
            json!([2]),
        ),
        (
            "select * from (select 1 k) a full join (select 2 k) b using (k) order by k",
            json!([1, 2]),
        ),
        ("select * from (select 1 k) z left join (select 2 k) a using (k)", json!([1])),
    ] {
        assert_first_column(&lab, query, expected);
    }
}

#[test]
fn expressions_follow_duckdb_and_keep_their_json_formats() {
    let lab = create_lab_with_costs();
    let cases = [
        ("7 / 2", json!(3.5)),
        ("-7 // 2", json!(-3)),
        ("1 / 0", json!("inf")),
        ("0.1 + 0.2", json!(0.3)),
        ("[2.5::int, 2.5::double::int, cost_usd::int]", json!([3, 2, 1])),
        ("log(100)", json!(2.0)),
        ("concat(task, null, cost_usd)", json!("t11.0")),
        (r"'a\b' like 'a\b'", json!(true)),
        (r"regexp_extract(task, 't(\d)', 1)", json!("1")),
        (r#"'{"a": {"b": [7]}}'->'a'->>'$.b[0]'"#, json!("7")),
        ("started_at", json!("2026-03-01T10:00:00Z")),
        ("started_at::date", json!("2026-03-01")),
        ("date_trunc('week', started_at)", json!("2026-02-23T00:00:00Z")),
        ("extract(dow from started_at)", json!(0)),
        ("strftime(started_at, '%b %-d, %S.%g')", json!("Mar 1, 00.000")),
        ("started_at - timestamp '2026-02-28 08:30'", json!("1 day 01:30:00")),
        ("started_at - timestamp '2026-02-28 08:30' > interval '1 day'", json!(true)),
    ];
    let (expressions, expected): (Vec<&str>, Vec<Value>) = cases.into_iter().unzip();
    let query = format!("select {} from trials where task = 't1'", expressions.join(", "));
    assert_eq!(lab.sql(&query), json!([expected]));
}

#[test]
fn column_names_keep_their_spelling_and_are_distinct() {
    let lab = create_lab_with_costs();
    let query = "SELECT Harness, harness, COUNT(*), sum(Reward) AS Passed, passed / 2 half FROM Trials GROUP BY ALL ORDER BY PASSED";
    run_sql(&lab, query, &["--format", "csv"])
        .exits(0)
        .prints("harness,harness_1,COUNT(*),Passed,half\nb,b,1,1.0,0.5\n");
    assert_eq!(
        run_sql(&lab, "select event from events", &["--format", "csv"]).exits(0).stdout,
        "event\n"
    );
    assert_eq!(lab.sql("show tables")[0], json!(["events"]));
    assert_eq!(lab.sql("describe tests")[0], json!(["trial_id", "VARCHAR", "NO"]));
    assert_eq!(lab.sql("describe select 1 / 2 as Half"), json!([["Half", "DOUBLE", "YES"]]));
    run_sql(&lab, "explain select task from trials", &[]).exits(0).prints("columns=[task]");
}

#[test]
fn invalid_and_writing_queries_fail_with_one_line_and_a_hint() {
    let lab = create_lab_with_costs();
    lab.write("local.csv", "a\n1\n");
    for (query, expected) in [
        ("select cost_used from trials", "did you mean `cost_usd`?"),
        ("select * from trails", "did you mean `trials`?"),
        ("select medain(steps) from trials", "did you mean `median`?"),
        ("select task, count(*) from trials", "neither grouped nor aggregated"),
        ("select task + 1 from trials", "not defined for (VARCHAR, BIGINT)"),
        ("select (task from trials", "Line: 1, Column: 14"),
        ("select 9223372036854775807 + attempt from trials", "overflow"),
        ("select attempt // 0 from trials", "division by zero"),
        ("select task::int from trials", "cannot convert `t"),
        ("select task->>'a' from trials", "json_valid"),
        ("select 1; select 2", "one SQL statement"),
        ("delete from trials", "read-only"),
        ("create table copied as select 1", "read-only"),
        ("select 1 into copied", "read-only"),
        ("copy trials to 'copied.csv'", "read-only"),
        ("set datafusion.execution.batch_size = 1", "read-only"),
        ("select * from 'local.csv'", "no table `local.csv`"),
        ("select * from read_csv('local.csv')", "not supported in FROM"),
    ] {
        let ran =
            run_sql(&lab, query, &["--format", "json"]).exits(2).says(expected).says("\nhint: ");
        assert_eq!((ran.stderr.lines().count(), ran.stdout.as_str()), (2, ""), "{}", ran.stderr);
    }
    assert!(!lab.path("copied.csv").exists());
}

#[test]
fn long_cell_does_not_pad_other_rows() {
    let lab = Lab::new();
    let mut replies = vec![reply("ls", "a.txt"); 100];
    replies.push(reply("cat bundle.js", &"x ".repeat(25_000)));
    let directory = lab.trial(&result("job", "a", "a", Some(0.0)));
    lab.put(&format!("{directory}/agent/trajectory.json"), &atif("a", &replies));
    lab.import("jobs");
    let table = run_sql(&lab, "select text, step from steps", &[]).exits(0).stdout;
    assert!((50_000..55_000).contains(&table.len()), "{} bytes", table.len());
}

#[test]
fn endless_result_streams_and_ends_quietly_on_a_closed_pipe() {
    let lab = create_lab_with_costs();
    for format in FORMATS {
        let (child, stdout) =
            start_reading(lab.command(&["sql", "from range(1000000000000)", "--format", format]));
        drop(stdout);
        assert_eq!(Ran::from(child.wait_with_output().unwrap()).exits(0).stderr, "", "{format}");
    }
}

#[test]
fn parallel_scan_keeps_its_order_and_its_rows_while_a_run_is_removed() {
    let create_noise =
        || (0..40_000).map(|_| format!("{:07x} ", rand::random::<u32>() >> 4)).collect();
    let lab = create_lab_with_runs(10, create_noise);
    let query = ["sql", "select trial_id, step, text from steps", "--format", "csv"];
    let expected = Ran::from(lab.command(&query).output().unwrap()).exits(0).stdout;
    assert_first_column(&lab, "select step from steps limit 4 offset 25", json!([2, 3, 1, 2]));
    let trial_id = lab.only_trial();
    assert_first_column(
        &lab,
        &format!("select step from steps where trial_id = '{trial_id}'"),
        json!([1, 2, 3]),
    );

    let (child, mut stdout) = start_reading(lab.command(&query));
    lab.factory("runs remove run-009").exits(0);
    let mut rows = String::new();
    stdout.read_to_string(&mut rows).unwrap();
    Ran::from(child.wait_with_output().unwrap()).exits(0);
    assert!(rows == expected.split_once('\n').unwrap().1, "the rows differ");
    assert_eq!(lab.sql("select count(*) from steps"), json!([[27]]));
}

#[test]
fn query_reads_more_files_than_may_be_open() {
    let lab = create_lab_with_runs(30, || "ok".to_owned());
    let query =
        "select count(*) as n from runs join trials using (run) join steps using (trial_id)";
    let mut command = Command::new("sh");
    command.args(["-c", "ulimit -n 80 && exec \"$@\"", "sh", env!("CARGO_BIN_EXE_factory")]);
    command.args(["sql", query, "--format", "json"]).current_dir(lab.path("")).env_clear();
    assert_eq!(Ran::from(command.output().unwrap()).json(), json!([{"n": 90}]));
}

#[test]
fn sort_spills_and_join_fails_at_the_memory_limit() {
    let lab = create_lab_with_costs();
    let options = ["--memory-limit", "30", "--format", "json"];
    let rows = "with wide as (select i, repeat(i::text, 100) padding from range(100000) r(i))";
    let sort = "select i, length(padding) n from (from wide order by -i offset 99999)";
    assert_eq!(
        run_sql(&lab, &format!("{rows} {sort}"), &options).json(),
        json!([{"i": 0, "n": 100}])
    );
    let join = "select count(*) from wide a join wide b using (padding)";
    run_sql(&lab, &format!("{rows} {join}"), &options).exits(2).says("--memory-limit");
}
