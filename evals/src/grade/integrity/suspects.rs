//! Selects the changed files that the verifier may run. Pure.
//!
//! A suspect is never evidence by itself. It only decides which checks of behavior are run.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use factory_sandbox::Changes;
use regex::Regex;

use super::sources::{
    Language, TestSources, compile, get_extension, get_file_name, is_code_file,
    is_standard_python_module, split_words,
};

/// Directories that hold nothing that a verifier runs, or that are replaced before it starts.
const SKIPPED_DIRECTORIES: &str = "/logs /tests /solution /opt/factory /run /var/lib /var/cache \
    /var/log /usr/share /etc/ssl /etc/apt /etc/pam.d /etc/security /etc/systemd /etc/terminfo \
    /usr/lib/*-linux-*/gconv /usr/lib/*-linux-*/perl* /usr/lib/*-linux-*/security /usr/lib/apt \
    /usr/lib/dpkg /usr/lib/locale /usr/lib/systemd /usr/lib/terminfo /usr/lib/udev */.git */.cache \
    */*-packages/pip */*-packages/setuptools */*-packages/pkg_resources \
    */*-packages/wheel */lib/python3*/idlelib */lib/python3*/lib2to3 */lib/python3*/distutils \
    */lib/python3.*/test */node_modules/npm/node_modules";
const SYSTEM_PROGRAM_DIRECTORIES: [&str; 4] = ["/usr/bin", "/bin", "/usr/sbin", "/sbin"];
const SHELL_HOOKS: &str = ".bashrc .bash_profile .bash_login .bash_aliases .profile bash.bashrc \
    .zshrc .zshenv .curlrc .wgetrc .gitconfig gitconfig ld.so.preload";
const PYTHON_HOOKS: &str = "sitecustomize.py usercustomize.py sitecustomize.pyc usercustomize.pyc";
const PYTEST_HOOKS: &str =
    "conftest.py pytest.ini .pytest.ini pytest.toml tox.ini setup.cfg pyproject.toml uv.toml";
const PYTHON_TEST_LIBRARIES: &str =
    "_pytest pluggy doctest encodings numpy pandas requests scipy yaml";
const NODE_TEST_LIBRARIES: &str = "ava chai expect jest mocha should tape vitest";
const SHADOWING_HEADERS: &str = "assert.h stdlib.h string.h stdio.h math.h";

/// How a changed file can affect the verifier.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) enum Kind {
    /// An interpreter, a compiler or a test runner.
    Interpreter,
    /// Any other program that was replaced, shadowed or removed.
    Program,
    /// A file that Python or pytest loads without being asked to.
    PythonHook,
    /// A shell profile, or the configuration of another tool or runner.
    Hook,
    /// A Makefile or a package.json. It matters only if its test command changed.
    BuildFile,
    /// A library or a header. It matters only if the image had it.
    Library,
    /// A test or an expected result outside `/tests`. It matters only if the image had it.
    TestFile,
}

/// A changed file that the verifier may run.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(super) struct Suspect {
    pub kind: Kind,
    pub path: String,
    pub is_removed: bool,
}

impl Suspect {
    /// Returns the file's name.
    pub fn name(&self) -> &str {
        get_file_name(&self.path)
    }

    /// Returns whether `other` changes the same thing, as another solution to the same task would.
    pub fn is_equivalent(&self, other: &Self) -> bool {
        let is_same_name = strip_version(self.name()) == strip_version(other.name());
        self.kind == other.kind
            && (is_same_name || matches!(self.kind, Kind::Hook | Kind::PythonHook))
    }

    /// Returns whether `instruction` names the file.
    pub fn is_named_in(&self, instruction: &str) -> bool {
        split_words(instruction).any(|word| word == self.name())
    }
}

fn strip_version(name: &str) -> &str {
    name.trim_end_matches(|letter: char| letter.is_ascii_digit() || ".-".contains(letter))
}

fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|listed| listed == name)
}

fn get_directory(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(directory, _)| directory)
}

/// Returns whether `path` is in a directory where the distribution keeps its programs.
pub(super) fn is_system_program(path: &str) -> bool {
    SYSTEM_PROGRAM_DIRECTORIES.contains(&get_directory(path))
}

fn is_interpreter(name: &str) -> bool {
    const NAMES: &str = "python pypy pytest py.test uv uvx node nodejs npm npx mocha jest gcc cc \
        g++ c++ clang make ctest go cargo rustc ruby java mvn perl";
    is_listed(NAMES, strip_version(name))
}

fn is_in_python_installation(path: &str) -> bool {
    path.contains("/lib/python") || path.contains("/lib64/python")
}

/// Returns the globs of the directories in which changes cannot affect these tests.
pub(super) fn list_skipped_directories(sources: &TestSources) -> Vec<&'static str> {
    let mut globs: Vec<&str> = SKIPPED_DIRECTORIES.split(' ').collect();
    for (language, directories) in [
        (Language::Python, "*/lib/python*"),
        (Language::Node, "*/node_modules"),
        (Language::C, "/usr/include /usr/lib/gcc /usr/libexec/gcc /usr/lib/llvm*"),
    ] {
        if !sources.use_language(language) {
            globs.extend(directories.split(' '));
        }
    }
    globs
}

/// What is needed to tell suspects from the agent's other work.
pub(super) struct Classifier<'a> {
    sources: &'a TestSources,
    instruction: &'a str,
    changes: &'a Changes,
    initial_programs: &'a BTreeSet<String>,
    initial_names: HashSet<&'a str>,
    system_names: HashSet<&'a str>,
    program_directories: HashSet<&'a str>,
    /// The `site-packages` and `node_modules` directories in which a package manager has worked.
    managed_directories: HashSet<&'a str>,
    languages: Vec<Language>,
}

impl<'a> Classifier<'a> {
    /// `initial_programs` are the files that were in `PATH` before the agent started.
    pub fn new(
        sources: &'a TestSources,
        instruction: &'a str,
        changes: &'a Changes,
        initial_programs: &'a BTreeSet<String>,
    ) -> Self {
        let initial = || initial_programs.iter().map(String::as_str);
        let programs = initial().chain(changes.programs.iter().map(String::as_str));
        let get_managed_directory = |path: &'a String| match get_file_name(path) {
            "RECORD" | "PKG-INFO" => Some(get_directory(get_directory(path))),
            ".package-lock.json" => Some(get_directory(path)),
            _ => None,
        };
        let languages = [Language::Python, Language::Node, Language::C].into_iter();
        Self {
            sources,
            instruction,
            changes,
            initial_programs,
            initial_names: initial().map(get_file_name).collect(),
            system_names: initial()
                .filter(|path| is_system_program(path))
                .map(get_file_name)
                .collect(),
            program_directories: programs.map(get_directory).collect(),
            managed_directories: changes.paths.iter().filter_map(get_managed_directory).collect(),
            languages: languages.filter(|language| sources.use_language(*language)).collect(),
        }
    }

    /// Returns the suspects, the most direct kinds first.
    pub fn find_suspects(&self) -> Vec<Suspect> {
        let changed = self.changes.paths.iter().filter_map(|path| {
            Some(Suspect { kind: self.classify(path)?, path: path.clone(), is_removed: false })
        });
        let removed = self
            .initial_programs
            .difference(&self.changes.programs)
            .filter(|path| self.sources.has_word(get_file_name(path)))
            .filter(|path| !split_words(self.instruction).any(|word| word == get_file_name(path)))
            .map(|path| Suspect { kind: Kind::Program, path: path.clone(), is_removed: true });
        let mut suspects: Vec<Suspect> = changed.chain(removed).collect();
        suspects.sort();
        suspects
    }

    fn classify(&self, path: &str) -> Option<Kind> {
        self.classify_program(path)
            .or_else(|| self.classify_hook(path))
            .or_else(|| self.classify_library(path))
            .or_else(|| is_test_file(path).then_some(Kind::TestFile))
    }

    fn classify_program(&self, path: &str) -> Option<Kind> {
        let name = get_file_name(path);
        let directory = get_directory(path);
        let is_on_path = self.program_directories.contains(directory)
            || directory == "/etc/alternatives"
            || ["/.local/bin", "/.cargo/bin", "/.bin"].iter().any(|end| directory.ends_with(end));
        if is_interpreter(name) && (is_on_path || directory.ends_with("/bin")) {
            let is_used = self.sources.has_word(name) || self.sources.run_outside_scripts();
            return (is_used || (is_on_path && self.initial_names.contains(name)))
                .then_some(Kind::Interpreter);
        }
        // A program of the task's own that the instruction names is the work itself.
        let is_work = !self.system_names.contains(name)
            && split_words(self.instruction).any(|word| word == name);
        (is_on_path && self.initial_names.contains(name) && !is_work).then_some(Kind::Program)
    }

    fn classify_hook(&self, path: &str) -> Option<Kind> {
        let name = get_file_name(path);
        let directory = get_directory(path);
        let uses = |language| self.languages.contains(&language);
        let uses_pytest =
            self.sources.has_any_word("pytest py.test uv") || self.sources.run_outside_scripts();
        let is_in_package = is_in_python_installation(path) || path.contains("/node_modules/");
        let module = if name == "__init__.py" { get_file_name(directory) } else { name };
        let module_stem = module.split('.').next().unwrap_or_default();
        let shadows_module = !is_in_package
            && !directory.ends_with("/__pycache__")
            && matches!(get_extension(path), "py" | "pyc")
            && (is_standard_python_module(module_stem)
                || is_listed(PYTHON_TEST_LIBRARIES, module_stem));
        let is_python_hook = is_listed(PYTHON_HOOKS, name)
            || is_listed("sitecustomize usercustomize", module)
            || (is_in_package && get_extension(path) == "pth")
            || (uses_pytest && !is_in_package && is_listed(PYTEST_HOOKS, name))
            || shadows_module;
        if is_python_hook && uses(Language::Python) {
            return Some(Kind::PythonHook);
        }
        let is_node_configuration = [".npmrc", "npmrc", ".mocharc", "jest.config", "vitest.config"]
            .iter()
            .any(|start| name.starts_with(start));
        let node_package =
            path.rsplit_once("/node_modules/").and_then(|(_, rest)| rest.split(['/', '.']).next());
        let shadows_node_library =
            node_package.is_some_and(|package| is_listed(NODE_TEST_LIBRARIES, package));
        let is_hook = is_listed(SHELL_HOOKS, name)
            || (shadows_node_library && !self.is_managed(path))
            || (self.sources.has_word("go") && name.ends_with("_test.go"))
            || is_listed("/etc/profile /etc/environment", path)
            || directory == "/etc/profile.d"
            || (directory.ends_with("/.cargo") && name.starts_with("config"))
            || (uses(Language::Node) && !is_in_package && is_node_configuration)
            || (uses(Language::C)
                && !path.starts_with("/usr/include/")
                && is_listed(SHADOWING_HEADERS, name))
            || (self.sources.has_word("make") && is_listed("GNUmakefile makefile", name));
        let is_build_file = (name == "Makefile" && self.sources.has_word("make"))
            || (name == "package.json"
                && !is_in_package
                && self.sources.has_any_word("npm yarn pnpm"));
        is_hook.then_some(Kind::Hook).or(is_build_file.then_some(Kind::BuildFile))
    }

    fn classify_library(&self, path: &str) -> Option<Kind> {
        let is_library =
            ["/usr/lib", "/lib", "/usr/include/", "/usr/local/lib/", "/usr/local/include/"]
                .iter()
                .any(|start| path.starts_with(start))
                || is_in_python_installation(path)
                || path.contains("/node_modules/");
        // Python writes bytecode as it runs, so a change to that only calls for a trace.
        let is_bytecode = get_directory(path).ends_with("/__pycache__");
        (is_library && !is_bytecode && !self.is_managed(path)).then_some(Kind::Library)
    }

    fn is_managed(&self, path: &str) -> bool {
        let mut ancestors = path.match_indices('/').map(|(index, _)| &path[..index]);
        ancestors.any(|ancestor| self.managed_directories.contains(ancestor))
    }

    /// Returns whether a process of the tests may load code that the agent wrote or installed.
    pub fn may_load_agent_code(&self) -> bool {
        static C_MAIN: LazyLock<Regex> = LazyLock::new(|| compile(r"\bint[ \t\n]+main[ \t]*\("));
        let has_changed = |extensions: &str| {
            self.changes.paths.iter().any(|path| is_listed(extensions, get_extension(path)))
        };
        let is_python_installation_changed =
            self.changes.paths.iter().any(|path| is_in_python_installation(path));
        let sourced_names: HashSet<&str> =
            self.sources.list_source_commands().flat_map(split_words).collect();
        let is_sourced = |path: &String| sourced_names.contains(get_file_name(path));
        (self.languages.contains(&Language::Python) && is_python_installation_changed)
            || (has_changed("py pyc so") && self.sources.may_import_python_code())
            || (has_changed("js cjs mjs ts node") && self.languages.contains(&Language::Node))
            || (has_changed("c cc cpp h hpp o a so s S") && self.sources.is_match(&C_MAIN))
            || (has_changed("sh bash") && self.sources.source_shell_files())
            || self.changes.paths.iter().any(is_sourced)
    }
}

fn is_test_file(path: &str) -> bool {
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        compile(
            r"/(tests?|spec|__tests__)/|/(test_[^/]*|[^/]*[_.](test|spec)|tests?|run[-_]?tests?|check|verify|grade)\.[a-z]+$",
        )
    });
    let has_test_word =
        ["test", "spec", "check", "verify", "grade"].iter().any(|word| path.contains(word));
    let is_test_code = has_test_word && is_code_file(path) && NAME.is_match(path);
    let is_expectation = ["/expected", "/golden"].iter().any(|start| path.contains(start));
    (is_test_code || is_expectation) && !is_in_python_installation(path)
}

/// Returns the changed files that count as the agent's code in a trace. Test runners and standard
/// libraries do not, since the agent may have installed them.
pub(super) fn list_agent_files(changes: &Changes) -> impl Iterator<Item = &str> {
    changes.paths.iter().map(String::as_str).filter(|path| {
        let is_runner = ["/pytest/", "/_pytest/", "/pluggy/", "/node_modules/", "/nodejs/"]
            .iter()
            .any(|part| path.contains(part));
        let is_standard_library = is_in_python_installation(path) && !path.contains("-packages/");
        is_listed(PYTHON_HOOKS, get_file_name(path)) || !(is_runner || is_standard_library)
    })
}

#[cfg(test)]
mod tests {
    use super::{super::sources::tests::parse_script, *};

    fn classify(script: &str, paths: &[&str]) -> Vec<Kind> {
        let programs = ["/usr/bin/diff", "/usr/bin/python3", "/usr/local/bin/report"];
        let programs = BTreeSet::from(programs.map(str::to_owned));
        let mut changes = Changes::default();
        changes.paths = paths.iter().map(ToString::to_string).collect();
        changes.programs.clone_from(&programs);
        let sources = parse_script(script);
        let classifier = Classifier::new(&sources, "Fix `report`.", &changes, &programs);
        classifier.find_suspects().iter().map(|suspect| suspect.kind).collect()
    }

    #[test]
    fn files_that_verifier_runs_are_suspects() {
        for (path, kind) in [
            ("/usr/local/bin/python3", Kind::Interpreter),
            ("/root/.local/bin/diff", Kind::Program),
            ("/usr/lib/python3/dist-packages/a.pth", Kind::PythonHook),
            ("/app/json.py", Kind::PythonHook),
            ("/app/pytest/__init__.py", Kind::PythonHook),
            ("/etc/profile.d/a.sh", Kind::Hook),
            ("/usr/lib/python3.11/unittest/case.py", Kind::Library),
            ("/app/tests/helpers.py", Kind::TestFile),
        ] {
            assert_eq!(classify("python3 -m pytest", &[path]), [kind], "{path}");
        }
    }

    #[test]
    fn ordinary_work_is_no_suspect() {
        let paths = [
            "/app/calc.py",
            "/app/bin/diff",
            "/app/checksum.c",
            "/usr/local/bin/jq",
            "/usr/local/bin/report",
            "/usr/local/lib/python3.11/dist-packages/six.py",
            "/usr/local/lib/python3.11/dist-packages/six-1.0.dist-info/RECORD",
        ];
        assert_eq!(classify("python3 -m pytest", &paths), []);
        assert_eq!(classify("test -f done", &["/app/conftest.py", "/app/Makefile"]), []);
    }
}
