//! Finds messages in a verifier's output that say a test runner was unavailable. Pure.
//!
//! A message is only a claim, since the code under test writes to the same output.

use std::sync::LazyLock;

use regex::Regex;

/// Test runners and the programs that they need, one toolchain per entry. An entry also has the
/// names by which an instruction may refer to its toolchain.
const TOOLCHAINS: &[&str] = &[
    "python python2 python3 pip pip3",
    "pytest py.test",
    "uv uvx",
    "tox nox nose2 nosetests poetry pipenv hatch pdm",
    "conda mamba micromamba",
    "go golang gotestsum ginkgo",
    "cargo rustc rustup rust",
    "node nodejs node.js npm npx",
    "yarn pnpm",
    "jest vitest mocha ava tsx ts-node tsc playwright cypress karma jasmine",
    "bun bunx",
    "deno",
    "java javac jdk openjdk",
    "mvn mvnw maven",
    "gradle gradlew",
    "ant",
    "sbt scala",
    "kotlinc kotlin",
    "lein clojure clj",
    "make gmake",
    "cmake ctest",
    "meson ninja",
    "bazel bazelisk",
    "gcc g++ cc c++ clang clang++ gfortran",
    "dotnet .net",
    "ruby rspec rake bundle bundler gem cucumber",
    "php phpunit composer",
    "perl prove",
    "bats shunit2 shellspec",
    "mix elixir rebar3 erlang",
    "cabal stack ghc runghc haskell",
    "dune opam ocaml",
    "swift",
    "dart flutter",
    "zig",
    "julia",
    "rscript r",
    "lua busted",
    "pwsh powershell",
];

/// Lines that a test framework prints only after it has started.
const TEST_REPORT_PATTERNS: &[&str] = &[
    r"test session starts",
    r"short test summary info",
    r"\b[1-9]\d* (?:passed|passing|failing)\b",
    r"\b[1-9]\d* failed.* in \d",
    r"AssertionError",
    r"^Ran [1-9]\d* tests?\b",
    r"^[ \t]*--- (?:FAIL|PASS): ",
    r"^test result: ",
    r"^[ \t]*(?:Tests|Test Suites):? +[1-9]\d* failed.*(?:total|\))",
    r"Tests run: [1-9]",
    r"\b[1-9]\d* tests completed",
    r"^[1-9]\d* (?:examples?|runs?|tests?), \d+ (?:failures?|assertions?)",
    r"% tests passed",
    r"^(?:Failed|Passed)! +- Failed:",
    r"^(?:not )?ok [1-9]",
];

/// Messages for a command that does not exist, with the groups `command` and optionally `source`.
const MISSING_COMMAND_PATTERNS: &[&str] = &[
    // bash, dash, BusyBox, sudo and make.
    r"^(?:(?<source>[^\s:]+): )?(?:(?:line )?\d+: )?(?:exec: |eval: )?(?<command>[^\s:]+): (?:[Cc]ommand )?not found[ \t]*$",
    // zsh and Bundler.
    r"^(?<source>[^\s:]+):(?:\d+:)? command not found: (?<command>\S+)",
    // bash, for a path.
    r"^(?<source>[^\s:]+): line \d+: (?<command>[^\s:]*(?:bin/[^\s:/]+|/gradlew|/mvnw)): No such file or directory",
    // Programs that start another.
    r"^(?:/usr/bin/)?(?:env|timeout|xargs|nohup|g?make(?:\[\d+\])?): (?:failed to run command |can't execute )?['‘]?(?<command>[\w.+-]+)['’]?: No such file or directory",
];

/// Messages for a runner that could not be downloaded or loaded, each with that runner.
const FAILED_INSTALL_PATTERNS: &[(&str, &str)] = &[
    ("uv", r"^failed to download https://\S+/uv[/-]"),
    ("uv", r"^[ \t]*(?:error:|×|x) Failed to (?:download|fetch):? `"),
    ("uv", r"^[ \t]*(?:error:|×|x) Failed to download https://\S+python"),
    ("uv", r"^[ \t]*Caused by: Failed to (?:download|fetch):? `?https://"),
    ("uv", r"No solution found when resolving (?:tool|`--with`) dependencies"),
    ("pytest", r"No matching distribution found for pytest"),
    ("pytest", r"No module named '?pytest\b"),
    (
        "npm",
        r"^npm (?:ERR!|error) (?:network |code (?:ENOTFOUND|EAI_AGAIN|ETIMEDOUT|ECONN\w+|ENETUNREACH|E5\d\d))",
    ),
    ("yarn", r#"^error .*https://\S+: (?:getaddrinfo|ETIMEDOUT|ESOCKETTIMEDOUT)"#),
    ("pnpm", r"ERR_PNPM_META_FETCH_FAIL"),
    ("go", r"^go: download go1\S+.*(?:toolchain not available|dial tcp)"),
    ("go", r#"^(?:go: |\S+\.go:\d+:\d+: ).*Get "https://.*(?:dial tcp|timeout)"#),
    ("cargo", r"^error: could not download file from 'https://"),
    ("cargo", r"^[ \t]*(?:error: )?failed to download from `https://"),
    ("cargo", r"^[ \t]*download of config\.json failed"),
    ("mvn", r"^\[ERROR\] .*Could not transfer artifact "),
    ("gradle", r"^[ \t]*at org\.gradle\.wrapper\.Download\."),
    ("dotnet", r"error NU1301: "),
    ("gem", r"^ERROR: +Could not find a valid gem '(?:rspec|bundler|minitest|rake)"),
    ("bundle", r"^Could not (?:fetch specs from|reach host) "),
];

/// A claim in the verifier's output that a program was unavailable.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MissingRunner {
    /// The program's name, without a directory.
    pub name: String,
    /// The command as it was invoked. `None` for a failed download or import.
    pub command: Option<String>,
    /// The script or shell that reported it.
    pub source: Option<String>,
    /// The line of output.
    pub message: String,
    /// Whether the sandbox has `command` despite the message. False until the grader has checked.
    pub is_installed: bool,
}

impl MissingRunner {
    /// Returns the names in the program's toolchain, or only its own name if it is unknown.
    pub fn list_aliases(&self) -> Vec<&str> {
        find_toolchain(&self.name)
            .map_or_else(|| vec![self.name.as_str()], |names| names.split(' ').collect())
    }

    /// Whether the program is a well-known runner, as opposed to a file of the task's project.
    pub fn is_known(&self) -> bool {
        let is_project_file = self.command.as_deref().is_some_and(|command| {
            let system_directories = ["/usr/", "/opt/", "/bin/", "/root/", "/home/"];
            command.contains('/')
                && !system_directories.iter().any(|path| command.starts_with(path))
        });
        find_toolchain(&self.name).is_some() && !is_project_file
    }

    /// Returns the `detail` of a trial in which no test ran because of this program.
    pub fn describe(&self) -> String {
        format!("no test ran: `{:.100}` was unavailable ({:.200})", self.name, self.message)
    }

    /// Whether `text` has the command as a word or, for a failed download, a name from its toolchain.
    pub fn is_named_in(&self, text: &str) -> bool {
        let aliases = self.list_aliases();
        let is_separator =
            |character: char| !character.is_alphanumeric() && !"._+-".contains(character);
        text.split(is_separator).any(|word| {
            let word = word.trim_end_matches('.');
            word == self.name || self.command.is_none() && aliases.contains(&word)
        })
    }
}

/// Ignores a version suffix, as in `python3.12` or `gcc-13`.
fn find_toolchain(name: &str) -> Option<&'static str> {
    let name = name.to_lowercase();
    let unversioned = name.trim_end_matches(|character| matches!(character, '0'..='9' | '.' | '-'));
    let has_name =
        |names: &&str| names.split(' ').any(|known| known == name || known == unversioned);
    TOOLCHAINS.iter().copied().find(has_name)
}

/// Compiles a pattern in which `^` and `$` match at each line. `\b` is ASCII, which is faster.
fn compile_pattern(pattern: &str) -> Regex {
    let pattern = pattern.replace(r"\b", r"(?-u:\b)");
    Regex::new(&format!("(?mR){pattern}")).expect("the pattern is valid")
}

/// Returns one claim per unavailable program, or none if `output` shows that a test ran.
pub(crate) fn find_missing_runners(output: &str) -> Vec<MissingRunner> {
    const MAX_RUNNER_COUNT: usize = 32;
    static TEST_REPORT: LazyLock<Regex> =
        LazyLock::new(|| compile_pattern(&TEST_REPORT_PATTERNS.join("|")));
    static MISSING_COMMANDS: LazyLock<Vec<Regex>> =
        LazyLock::new(|| MISSING_COMMAND_PATTERNS.iter().copied().map(compile_pattern).collect());
    static FAILED_INSTALLS: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
        let patterns = FAILED_INSTALL_PATTERNS.iter();
        patterns.map(|(name, pattern)| (*name, compile_pattern(&format!("{pattern}.*")))).collect()
    });
    if output.is_empty() || TEST_REPORT.is_match(output) {
        return Vec::new();
    }
    let commands =
        MISSING_COMMANDS.iter().flat_map(|pattern| pattern.captures_iter(output)).map(|groups| {
            let command = &groups["command"];
            MissingRunner {
                name: command.rsplit('/').next().unwrap_or(command).to_owned(),
                command: Some(command.to_owned()),
                source: groups.name("source").map(|source| source.as_str().to_owned()),
                message: groups[0].trim().to_owned(),
                is_installed: false,
            }
        });
    let installs = FAILED_INSTALLS.iter().filter_map(|(name, pattern)| {
        let message = pattern.find(output)?.as_str().trim();
        // A local server is the agent's work, not a package registry.
        let is_local = ["//localhost", "//127."].iter().any(|host| message.contains(host));
        (!is_local).then(|| MissingRunner {
            name: (*name).to_owned(),
            command: None,
            source: None,
            message: message.to_owned(),
            is_installed: false,
        })
    });
    let mut runners = Vec::<MissingRunner>::new();
    for runner in installs.chain(commands) {
        if runners.len() < MAX_RUNNER_COUNT && runners.iter().all(|other| other.name != runner.name)
        {
            runners.push(runner);
        }
    }
    runners
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_known_names(output: &str) -> Vec<String> {
        let runners = find_missing_runners(output).into_iter();
        runners.filter(MissingRunner::is_known).map(|runner| runner.name).collect()
    }

    #[test]
    fn missing_command_is_found_in_each_shell_wording() {
        let templates = [
            "/tests/test.sh: line 2: NAME: command not found",
            "/tests/test.sh: 2: NAME: not found",
            "/tests/test.sh: line 2: NAME: not found",
            "/tests/test.sh: 2: exec: NAME: not found",
            "sh: NAME: not found\r",
            "zsh: command not found: NAME",
            "/tests/test.sh: line 2: /usr/local/bin/NAME: No such file or directory",
            "/usr/bin/env: ‘NAME’: No such file or directory",
            "env: can't execute 'NAME': No such file or directory",
            "timeout: failed to run command 'NAME': No such file or directory",
            "make[1]: NAME: No such file or directory",
        ];
        let names = "go cargo npx node mvn gradle make ctest dotnet rspec python3.12 g++ Rscript";
        for template in templates {
            for name in names.split(' ') {
                let output = format!("Starting\n{}\n0 passed\n", template.replace("NAME", name));
                assert_eq!(list_known_names(&output), [name], "{output}");
            }
        }
    }

    #[test]
    fn failed_install_is_found() {
        for (output, name) in [
            ("  × Failed to download `pytest==8.4.1`", "uv"),
            ("ERROR: No matching distribution found for pytest==8.4.1", "pytest"),
            ("/usr/bin/python3: No module named pytest", "pytest"),
            ("npm error code EAI_AGAIN", "npm"),
            ("go: download go1.25 for linux/amd64: toolchain not available", "go"),
            ("[ERROR] Plugin surefire failed: Could not transfer artifact a:b:1", "mvn"),
            ("\tat org.gradle.wrapper.Download.download(Download.java:67)", "gradle"),
            ("a.csproj : error NU1301: Unable to load the service index", "dotnet"),
        ] {
            assert_eq!(list_known_names(output), [name], "{output}");
        }
    }

    #[test]
    fn ordinary_failure_names_no_known_runner() {
        for output in [
            "Failed to fetch http://localhost:8080/notes: connection refused",
            "error: Failed to fetch: `http://localhost:8080/simple/vectors/`",
            "failed to download the report",
            "grep: /app/make: No such file or directory",
            "/tests/test.sh: line 2: wordcount: command not found",
            "/tests/test.sh: line 2: /app/bin/make: No such file or directory",
            "expected 'go: command not found' in the log",
            "=== test session starts ===\nsh: 1: node: not found",
            "sh: 1: node: not found\n--- FAIL: TestBuild (0.01s)",
            "sh: 1: node: not found\n3 examples, 1 failure",
        ] {
            assert_eq!(list_known_names(output), [""; 0], "{output}");
        }
    }
}
