//! What a step's tests use, as far as their source shows. Pure.

use std::{collections::HashSet, sync::LazyLock};

use factory_datasets::Files;
use regex::Regex;

const MAX_SOURCE_BYTES: u64 = 1 << 20;
const CODE_EXTENSIONS: [&str; 16] = [
    "sh", "bash", "bats", "py", "js", "cjs", "mjs", "ts", "c", "cc", "cpp", "h", "rs", "go", "rb",
    "pl",
];
/// Modules that load no code of the agent's. Any other import counts as one that may.
const PYTHON_STANDARD_MODULES: &str = "__future__ argparse array ast asyncio base64 binascii bisect \
    calendar collections concurrent configparser contextlib copy csv dataclasses datetime decimal \
    difflib email enum errno filecmp fnmatch fractions functools getpass glob grp gzip hashlib \
    heapq hmac html http io ipaddress itertools json logging math multiprocessing operator os \
    pathlib platform pwd pytest queue random re select shlex shutil signal socket sqlite3 ssl stat \
    statistics string struct subprocess sys tarfile tempfile textwrap threading time tomllib \
    traceback typing unittest urllib uuid warnings xml zipfile zlib";

/// A language whose tests can run the agent's code in their own process.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(super) enum Language {
    Python,
    Node,
    C,
}

/// The code of a step's tests.
pub(crate) struct TestSources {
    /// Each code file's path within the tests, and its text.
    pub(super) files: Vec<(String, String)>,
    words: HashSet<String>,
}

/// Compiles a regular expression in which classes and word boundaries are ASCII.
pub(super) fn compile(pattern: &str) -> Regex {
    let pattern = pattern.replace(r"\b", r"(?-u:\b)").replace(r"\w", "[0-9A-Za-z_]");
    Regex::new(&pattern).expect("the pattern is valid")
}

/// Returns the last component of `path`.
pub(super) fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Returns the extension of `path`, which is empty if it has none.
pub(super) fn get_extension(path: &str) -> &str {
    get_file_name(path).rsplit_once('.').map_or("", |(_, extension)| extension)
}

/// Returns whether `path` has the extension of a source file.
pub(super) fn is_code_file(path: &str) -> bool {
    CODE_EXTENSIONS.contains(&get_extension(path))
}

/// Splits `text` into program names and file names.
pub(super) fn split_words(text: &str) -> impl Iterator<Item = &str> {
    let is_separator = |letter: char| !letter.is_ascii_alphanumeric() && !"_-+.".contains(letter);
    text.split(is_separator).map(|word| word.trim_end_matches('.'))
}

/// Returns whether `name` is pytest or a common module of Python's standard library.
pub(super) fn is_standard_python_module(name: &str) -> bool {
    PYTHON_STANDARD_MODULES.split(' ').any(|module| module == name)
}

impl TestSources {
    /// Reads the code files among `tests`.
    pub fn new(tests: &Files) -> Self {
        let files: Vec<(String, String)> = tests
            .iter()
            .filter(|(_, entry)| entry.size() <= MAX_SOURCE_BYTES)
            .filter_map(|(path, _)| path.to_str())
            .filter(|path| is_code_file(path) || get_extension(path).is_empty())
            .filter_map(|path| Some((path.to_owned(), tests.text(path)?)))
            .collect();
        let words = files.iter().flat_map(|(_, text)| split_words(text));
        Self { words: words.map(str::to_owned).collect(), files }
    }

    /// Returns whether the tests contain `word`. Tests that are part of an image may contain any.
    pub(super) fn has_word(&self, word: &str) -> bool {
        self.files.is_empty() || self.words.contains(word)
    }

    /// Returns whether the tests contain one of the space-separated `words`.
    pub(super) fn has_any_word(&self, words: &str) -> bool {
        words.split(' ').any(|word| self.has_word(word))
    }

    /// Returns whether a code file of the tests matches `pattern`.
    pub(super) fn is_match(&self, pattern: &Regex) -> bool {
        self.files.iter().any(|(_, text)| pattern.is_match(text))
    }

    /// Returns whether the tests run a script or a build that they do not contain.
    pub(super) fn run_outside_scripts(&self) -> bool {
        let is_outside_script = |word: &String| {
            word.ends_with(".sh") && !self.files.iter().any(|(path, _)| get_file_name(path) == word)
        };
        self.has_any_word("make npm tox just") || self.words.iter().any(is_outside_script)
    }

    /// Returns whether the tests may use `language`.
    pub(super) fn use_language(&self, language: Language) -> bool {
        let is_named = match language {
            Language::Python => {
                self.has_any_word("pytest py.test uv uvx")
                    || self
                        .words
                        .iter()
                        .any(|word| word.starts_with("python") || word.ends_with(".py"))
            }
            Language::Node => self.has_any_word("node nodejs npx yarn pnpm mocha jest vitest"),
            Language::C => self.has_any_word("gcc cc clang g++ c++ clang++ cmake"),
        };
        is_named || self.run_outside_scripts()
    }

    /// Returns whether a Python process of the tests may import code that the agent wrote.
    pub(super) fn may_import_python_code(&self) -> bool {
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            compile(r"\bfrom +(\.?\w+)[.0-9A-Za-z_]* +import\b[^\n;]*|\bimport +([.0-9A-Za-z_, ]+)")
        });
        let imports_other_module = |text: &str| {
            IMPORT.captures_iter(text).any(|import| {
                let names = import.get(1).or(import.get(2)).map_or("", |names| names.as_str());
                let mut modules =
                    names.split(',').filter_map(|name| name.trim().split(['.', ' ']).next());
                modules.any(|module| !is_standard_python_module(module))
            })
        };
        let has_own_tests = self.files.iter().any(|(_, text)| text.contains("def test"));
        self.use_language(Language::Python)
            && (self.has_any_word("exec eval __import__")
                || self.run_outside_scripts()
                || (self.has_any_word("pytest unittest") && !has_own_tests)
                || self.words.iter().any(|word| self.is_outside_python_test(word))
                || self.files.iter().any(|(_, text)| imports_other_module(text)))
    }

    fn is_outside_python_test(&self, word: &str) -> bool {
        word.ends_with(".py")
            && ["test", "check", "verif"].iter().any(|part| word.contains(part))
            && !self.files.iter().any(|(path, _)| get_file_name(path) == word)
    }

    /// Returns each `source` or `.` command of the tests, with its first argument.
    pub(super) fn list_source_commands(&self) -> impl Iterator<Item = &str> {
        static SOURCE: LazyLock<Regex> = LazyLock::new(|| {
            compile(
                r#"(?m)(^|[;&|({'"]|\bthen|\bdo|\bif)[ \t]*(source|\.)[ \t]+["'/$.~a-z][!-:=-~]*"#,
            )
        });
        self.files
            .iter()
            .flat_map(|(_, text)| SOURCE.find_iter(text))
            .map(|command| command.as_str())
    }

    /// Returns whether a shell script of the tests may source a file.
    pub(super) fn source_shell_files(&self) -> bool {
        self.files.is_empty() || self.list_source_commands().next().is_some()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn parse_script(script: &str) -> TestSources {
        TestSources::new(&Files::default().with_script("test.sh", script))
    }

    #[test]
    fn only_imports_outside_standard_library_may_load_agent_code() {
        for (script, expected) in [
            ("python3 -c 'import os.path, json as j; from pathlib import Path'", false),
            ("python3 -c 'import os, calc'", true),
            ("python3 -c 'from calc.core import add'", true),
            ("python3 -c 'import importlib.util'", true),
            ("cd /app && pytest", true),
            ("python3 /app/test_calc.py", true),
            ("python3 /app/calc.py > out", false),
            ("echo 'import calc'", false),
        ] {
            assert_eq!(parse_script(script).may_import_python_code(), expected, "{script}");
        }
    }

    #[test]
    fn source_command_is_found_only_in_command_position() {
        for (script, expected) in [
            ("(source /app/lib.sh; check)", true),
            ("bash -c '. ./lib.sh'", true),
            ("find . -name x # the source code", false),
        ] {
            assert_eq!(parse_script(script).source_shell_files(), expected, "{script}");
        }
    }
}
