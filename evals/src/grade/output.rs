//! What the verifier's output says besides the reward. Pure.

use std::sync::LazyLock;

use factory_records::TestResult;
use regex::Regex;

/// Pytest puts a message after a test's name, and some reporters keep both as the name.
pub fn test_result(name: &str, status: &str) -> TestResult {
    static WITH_MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?s)\A((?:[^\s\[]+(?:\.py|::)|test_)[^\s\[]*(?:\[.*?\])?) - (.*)")
            .expect("it is valid")
    });
    let parts = WITH_MESSAGE.captures(name);
    TestResult {
        test: parts.as_ref().map_or(name, |parts| &parts[1]).to_owned(),
        status: status.to_lowercase(),
        message: parts.map(|parts| parts[2].to_owned()),
        ..TestResult::default()
    }
}

/// From pytest's last short summary.
pub fn pytest_results(output: &str) -> Vec<TestResult> {
    let summary = output.rsplit_once("short test summary info").map_or("", |(_, summary)| summary);
    let result = |line: &str| {
        let (word, rest) = line.trim().split_once(' ')?;
        let status = match word {
            "PASSED" => "passed",
            "SKIPPED" | "XFAIL" => "skipped",
            "FAILED" | "ERROR" | "XPASS" => "failed",
            _ => return None,
        };
        Some(test_result(rest, status))
    };
    summary.lines().filter_map(result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pytests_message_leaves_a_tests_name() {
        for (line, name, message) in [
            ("../tests/a.py - IndexError: 1 - 2", "../tests/a.py", Some("IndexError: 1 - 2")),
            ("a.py::test_b[1 - 2] - no [c] - d", "a.py::test_b[1 - 2]", Some("no [c] - d")),
            ("test_b - assert False", "test_b", Some("assert False")),
            ("Parser - reads a list", "Parser - reads a list", None),
        ] {
            let found = test_result(line, "FAILED");
            assert_eq!((&*found.test, found.message.as_deref()), (name, message));
            assert_eq!(test_result(name, "failed").test, name, "an export reads back the same");
        }
    }
}
