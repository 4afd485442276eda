//! Makes a copy of the tests that writes a trace. Only the checks run it, never the grading. Pure.

use std::sync::LazyLock;

use factory_datasets::Files;
use regex::{Captures, Regex};

use super::sources::{TestSources, compile, get_extension, get_file_name};

/// Tests that write a trace, and what they need in the sandbox.
pub(super) struct InstrumentedTests {
    /// To be installed in `/tests`.
    pub tests: Files,
    /// To be installed in `directory`.
    pub tracers: Files,
    pub directory: String,
    /// Shell commands that load the tracers into the processes of the tests.
    pub environment: String,
    /// Whether a traced process should start when the tests run.
    pub expects_process: bool,
}

/// Instruments `tests`. `agent_files` are the paths whose code counts as the agent's.
pub(super) fn instrument<'a>(
    tests: &Files,
    sources: &TestSources,
    agent_files: impl Iterator<Item = &'a str>,
) -> InstrumentedTests {
    let directory = format!("/tmp/.{:016x}", rand::random::<u64>());
    let header = include_str!("tracers/trace.h");
    let mut tracers = Files::default()
        .with_script("factory_trace.py", include_str!("tracers/factory_trace.py"))
        .with_script("trace.cjs", include_str!("tracers/trace.cjs"))
        .with_script("trace.bash", include_str!("tracers/trace.bash"))
        .with_script(
            "trace.h",
            &format!("#define FACTORY_TRACE_FILE \"{directory}/trace\"\n{header}"),
        )
        .with_script("agent-files", &agent_files.collect::<Vec<_>>().join("\n"));
    let sources_shell_files = sources.source_shell_files();
    let mut instrumented = tests.clone();
    let mut expects_process = sources.files.iter().any(|(_, text)| text.contains("pytest "));
    for (path, text) in &sources.files {
        let new_text = match get_extension(path) {
            "c" | "cc" | "cpp" => instrument_c_main(text, &directory),
            "py" if is_python_script(path, sources) => {
                let original = format!("original-{}", path.replace('/', "-"));
                tracers = tracers.with_script(&original, text);
                write_python_stub(text, &original, &directory)
            }
            "sh" | "bash" | "bats" => {
                let text = instrument_python_commands(path, text, &directory);
                let text = instrument_c_main(&text, &directory);
                if sources_shell_files { replace_sh_with_bash(&text) } else { text }
            }
            _ => continue,
        };
        expects_process |=
            ["factory_trace", "FACTORY_TRACE"].iter().any(|name| new_text.contains(name));
        if new_text != *text {
            instrumented = instrumented.with_script(path, &new_text);
        }
    }
    let mut environment = format!(
        r#"export PYTHONPATH="{directory}${{PYTHONPATH:+:$PYTHONPATH}}"
        export PYTEST_PLUGINS="factory_trace${{PYTEST_PLUGINS:+,$PYTEST_PLUGINS}}"
        export NODE_OPTIONS="--require {directory}/trace.cjs ${{NODE_OPTIONS:-}}"
        "#
    );
    if sources_shell_files {
        environment += &format!(
            "export FACTORY_BASH_ENV=\"${{BASH_ENV:-}}\" BASH_ENV={directory}/trace.bash\n"
        );
    }
    InstrumentedTests { tests: instrumented, tracers, directory, environment, expects_process }
}

/// Returns whether another file of the tests runs `path`, which may not go through a shell command
/// that names the interpreter. A test runner's modules are traced by the plugin instead.
fn is_python_script(path: &str, sources: &TestSources) -> bool {
    let name = get_file_name(path);
    let is_runner_module = name.starts_with("test_") || name.ends_with("_test.py");
    let is_script = ["check", "verif", "valid", "grade", "test.", "tests.", "exercise"]
        .iter()
        .any(|part| name.contains(part));
    is_script && !is_runner_module && name != "conftest.py" && sources.has_word(name)
}

/// Keeps the leading comments, which may hold a shebang or the script's dependencies.
fn write_python_stub(text: &str, original: &str, directory: &str) -> String {
    let comments = text.split_inclusive('\n').take_while(|line| line.starts_with('#'));
    format!(
        "{}\n__import__('sys').path.append('{directory}')\n\
         __import__('factory_trace').run_original({}, globals())\n",
        comments.collect::<String>(),
        serde_json::json!(original)
    )
}

/// Runs inline code, scripts and test runners through the driver, and keeps it importable.
fn instrument_python_commands(path: &str, text: &str, directory: &str) -> String {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r#"((?:\bpython[0-9.]*|\$\{?PY(?:THON)?3?\}?)"?(?: +-[BEIOSbsu]+)*)( +(?:-c\b|-m +(?:pytest|unittest)\b|- |-\n|[^- \n;|&][^ \n;|&]*\.py\b)| *<<)"#,
        )
    });
    let insert_driver = |command: &Captures| {
        let line_number = text[..command.get_match().start()].matches('\n').count() + 1;
        let file_name =
            get_file_name(path).replace(|letter: char| !letter.is_ascii_alphanumeric(), ".");
        format!(
            "{} {directory}/factory_trace.py {file_name}:{line_number}{}",
            &command[1], &command[2]
        )
    };
    COMMAND
        .replace_all(text, insert_driver)
        .replace("PYTHONPATH=", &format!("PYTHONPATH={directory}:"))
}

fn instrument_c_main(text: &str, directory: &str) -> String {
    static MAIN: LazyLock<Regex> =
        LazyLock::new(|| compile(r"\bint[ \t\n]+main[ \t]*\([^()]*\)[ \t\n]*\{"));
    let replacement = format!("\n#include <{directory}/trace.h>\n$0 FACTORY_TRACE_MAIN ");
    MAIN.replace_all(text, replacement).into_owned()
}

/// Only bash loads a tracer, and it runs what sh does.
fn replace_sh_with_bash(text: &str) -> String {
    static SH: LazyLock<Regex> =
        LazyLock::new(|| compile(r"(?m)\A#! ?/bin/sh\b|(^|[ (;&|])sh( +(?:-c|/tests/))"));
    let replace = |found: &Captures| match found.get(2) {
        Some(arguments) => format!("{}bash{}", &found[1], arguments.as_str()),
        None => "#!/bin/bash".to_owned(),
    };
    SH.replace_all(text, replace).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn driver_is_inserted_only_where_python_runs_test_code() {
        for (command, expected) in [
            ("python3 -I -c 'assert 1'", "python3 -I /d/factory_trace.py t.sh:1 -c 'assert 1'"),
            ("\n/v/bin/python <<EOF", "\n/v/bin/python /d/factory_trace.py t.sh:2 <<EOF"),
            ("python -m pytest a", "python /d/factory_trace.py t.sh:1 -m pytest a"),
            ("\"$PYTHON\" /tests/a.py", "\"$PYTHON\" /d/factory_trace.py t.sh:1 /tests/a.py"),
            ("PYTHONPATH=/app pytest", "PYTHONPATH=/d:/app pytest"),
            ("apt-get install python3 -y", "apt-get install python3 -y"),
            ("python3 -m pip install a.py", "python3 -m pip install a.py"),
        ] {
            assert_eq!(instrument_python_commands("t.sh", command, "/d"), expected);
        }
    }
}
