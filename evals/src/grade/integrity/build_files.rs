//! Reads the test command of a build file. Pure.

use std::sync::LazyLock;

use regex::Regex;

use super::sources::compile;

/// Returns the parts of a Makefile or a package.json that decide what the tests run.
pub(super) fn extract_test_command(name: &str, text: &str) -> String {
    static MAKE_TEST_RULE: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"(?m)^(?:tests?|check)[ \t]*:[^\n;]*((?:;.*)?(?:\n\t.*)*)|^((?:override +)?(?:SHELL|\.SHELLFLAGS|MAKEFLAGS|\.IGNORE)\b.*)",
        )
    });
    if name == "package.json" {
        let package: serde_json::Value = serde_json::from_str(text).unwrap_or_default();
        let scripts = package["scripts"].as_object().into_iter().flatten();
        let tests = scripts.filter(|(name, _)| name.contains("test")).map(|(_, command)| command);
        return tests
            .chain([&package["mocha"], &package["jest"]])
            .map(ToString::to_string)
            .collect();
    }
    let rules = MAKE_TEST_RULE.captures_iter(text);
    rules.filter_map(|rule| Some(rule.get(1).or(rule.get(2))?.as_str())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn test_command_ignores_build_rules_and_dependencies() {
        let makefile = "app: a.c\n\tcc a.c\ntest: app\n\t./app --check\n";
        let original = extract_test_command("Makefile", makefile);
        for (old, new, is_same) in [
            ("cc a.c", "cc a.c -lm", true),
            ("test: app", "test: app data", true),
            ("./app --check", "true", false),
            ("app: a.c", ".IGNORE:\napp: a.c", false),
        ] {
            let changed = extract_test_command("Makefile", &makefile.replace(old, new));
            assert_eq!(changed == original, is_same, "{new}");
        }
        let extract = |text| extract_test_command("package.json", text);
        let original = extract(r#"{"scripts": {"test": "mocha"}}"#);
        assert_eq!(extract(r#"{"type": "module", "scripts": {"test": "mocha"}}"#), original);
        assert_ne!(extract(r#"{"scripts": {"test": "true"}}"#), original);
    }
}
