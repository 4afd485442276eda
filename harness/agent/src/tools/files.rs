//! The file tools, as shell commands that need only the basic utilities.

use std::time::Duration;

use factory_sandbox::{Command, Exit, Finished, SandboxError, Workplace, print_script, quote};
use futures::FutureExt;
use globset::GlobBuilder;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    Output, Problem, WHOLE_BYTES,
    images::{IMAGE_BYTES, image, is_image},
};

/// The second is where `factory agent` keeps its own record.
const PRUNED: &str = r"\( -name .git -o -name factory-data \) -prune -o";

/// Where one call's commands run, and when they must end.
#[derive(Clone, Copy)]
pub(super) struct Reach<'a> {
    pub place: &'a dyn Workplace,
    pub limit: Duration,
    pub stop: &'a CancellationToken,
    /// The most output to keep.
    pub keep: usize,
}

type Done = Result<Output, SandboxError>;

impl Reach<'_> {
    pub async fn execute(self, command: Command<'_>) -> Result<Finished, SandboxError> {
        let limit = tokio::time::timeout(self.limit, self.stop.cancelled()).map(drop);
        self.place.execute(command, limit.boxed(), self.keep).await
    }

    pub async fn own(self, script: &str) -> Done {
        Ok(self.execute(Command::Own(script)).await?.into())
    }

    /// All of a file, or else what to tell the model.
    async fn bytes(self, path: &str, most: usize) -> Result<Result<Vec<u8>, Output>, SandboxError> {
        let read = Self { keep: most, ..self }
            .execute(Command::Own(&format!("head -c {} < {}", most + 1, quote(path))))
            .await?;
        Ok(if read.exit == Exit::Code(0) {
            read.output.whole().ok_or(Problem::TooLarge.into())
        } else {
            Err(Output::from(read).checked())
        })
    }

    pub async fn text(self, path: &str) -> Result<Result<String, Output>, SandboxError> {
        Ok(match self.bytes(path, WHOLE_BYTES).await? {
            Ok(bytes) => String::from_utf8(bytes).or(Err(Problem::TooLarge.into())),
            Err(failure) => Err(failure),
        })
    }

    pub async fn read(
        self,
        path: &str,
        offset: Option<u64>,
        limit: Option<u64>,
        numbered: bool,
    ) -> Done {
        if is_image(path) {
            return Ok(self
                .bytes(path, IMAGE_BYTES)
                .await?
                .map_or_else(|failure| failure, |bytes| image(&bytes)));
        }
        let first = offset.unwrap_or(1).clamp(1, u32::MAX.into());
        let lines = match limit.map(|limit| first + limit.clamp(1, u32::MAX.into()) - 1) {
            Some(last) => format!("{first},{last}p;{last}q"),
            None => format!("{first},$p"),
        };
        let read =
            self.execute(Command::Own(&format!("sed -n '{lines}' < {}", quote(path)))).await?;
        // A Script may write back what it is handed.
        if self.keep == WHOLE_BYTES
            && read.output.whole().is_some_and(|bytes| str::from_utf8(&bytes).is_err())
        {
            return Ok(Problem::TooLarge.into());
        }
        let mut output = Output::from(read).checked();
        if numbered && !output.failed() {
            output.text = (first..)
                .zip(output.text.split_inclusive('\n'))
                .map(|(number, line)| format!("{number}\t{line}"))
                .collect();
        }
        Ok(output)
    }

    pub async fn search(self, pattern: &str, path: Option<&str>, glob: Option<&str>) -> Done {
        if glob.is_some_and(|glob| glob.len() > 1000) {
            return Ok(Problem::bad_arguments("the glob is over 1,000 bytes").into());
        }
        let test = |glob: &String| match glob.trim_start_matches("./").trim_start_matches("**/") {
            // To find, `*` also crosses folders.
            glob if glob.contains('/') => format!(
                "-path {}",
                quote(&format!("*{}", glob.replace("**/*", "*").replace("**/", "*")))
            ),
            glob => format!("-name {}", quote(glob)),
        };
        let test =
            alternatives(glob.unwrap_or("*")).iter().map(test).collect::<Vec<_>>().join(" -o ");
        // As an extended expression these would match something else, with no error.
        let syntax = if [r"\d", r"\D", r"\t", "(?", "*?", "+?"]
            .iter()
            .any(|perl| pattern.replace(r"\\", "").contains(perl))
        {
            'P'
        } else {
            'E'
        };
        let (path, pattern) = (operand(path.unwrap_or(".")), quote(pattern));
        let found = self
            .own(&format!(
                "find -H {path} {PRUNED} -type f \\( {test} \\) -exec grep -nHI{syntax} -e {pattern} {{}} +"
            ))
            .await?;
        // grep's status means only that some file had no match.
        let has_only_errors = found.text.starts_with("grep: ") || found.text.starts_with("find: ");
        let problem =
            (has_only_errors && matches(&found.text).next().is_none()).then_some(Problem::Failed);
        Ok(Output { exit_code: None, problem, ..found })
    }

    pub async fn glob(self, pattern: &str, path: Option<&str>) -> Done {
        let (folder, pattern) = pattern
            .strip_prefix('/')
            .map_or((path.unwrap_or("."), pattern), |pattern| ("/", pattern));
        let pattern = pattern.trim_start_matches("./");
        let glob = match GlobBuilder::new(pattern).literal_separator(true).build() {
            Ok(glob) => glob.compile_matcher(),
            Err(cause) => return Ok(Problem::bad_arguments(cause).into()),
        };
        // The walk starts at the last folder that the pattern spells out, and names only likely files.
        let fixed = pattern[..pattern.find(['*', '?', '[', '{']).unwrap_or(pattern.len())]
            .rsplit_once('/')
            .map_or("", |(fixed, _)| fixed);
        let name = pattern.rsplit('/').next().filter(|_| !pattern.contains('{')).unwrap_or("*");
        let (start, name) = (quote(&format!("./{fixed}")), quote(name));
        let script = format!(
            "cd {} && {{ find -H {start} {PRUNED} ! -type d -name {name} -print 2>/dev/null || :; }}",
            operand(folder)
        );
        let listed = Self { keep: WHOLE_BYTES, ..self }.own(&script).await?.checked();
        if listed.failed() || listed.omitted_bytes > 0 {
            return Ok(if listed.failed() { listed } else { Problem::TooLarge.into() });
        }
        let prefix = if folder == "." {
            String::new()
        } else {
            format!("{}/", folder.trim_end_matches('/'))
        };
        let paths = listed
            .text
            .lines()
            .map(|path| path.trim_start_matches("./").trim_start_matches('/'))
            .filter(|path| glob.is_match(path));
        let mut paths: Vec<String> = paths.map(|path| format!("{prefix}{path}")).collect();
        paths.sort();
        Ok(Output {
            count: paths.len(),
            text: paths.join("\n"),
            data: Some(paths.into()),
            ..Output::default()
        })
    }

    pub async fn write(self, path: &str, content: &str) -> Done {
        Ok(self.own(&write_files(&[(path, content)], "", "")).await?.checked())
    }

    pub async fn edit(self, path: &str, old: &str, new: &str, all: bool) -> Done {
        match self.text(path).await?.map(|text| replace(&text, old, new, all)) {
            Ok(Ok((text, count))) => Ok(Output { count, ..self.write(path, &text).await? }),
            Ok(Err(problem)) => Ok(problem.into()),
            Err(failure) => Ok(failure),
        }
    }
}

/// Each is drafted beside itself first, so that a full disk spoils none, and then copied in place, so that it keeps its
/// mode, owner and links. `checks` runs before anything is made, and `ready` once every draft is.
pub(super) fn write_files(files: &[(&str, &str)], checks: &str, ready: &str) -> String {
    let (mut drafts, mut drafting, mut copying) = (String::new(), String::new(), String::new());
    for (at, (path, content)) in files.iter().enumerate() {
        let folder = operand(
            path.rsplit_once('/')
                .map_or(".", |(folder, _)| if folder.is_empty() { "/" } else { folder }),
        );
        let (path, draft) = (operand(path), format!("\"$draft{at}\""));
        drafts += &format!(" {draft}");
        drafting += &format!(
            "[ -d {folder} ] || mkdir -p {folder}; [ ! -e {path} ] || [ -p {path} ] || true >> {path}
            draft{at}={folder}; [ -w {folder} ] || draft{at}=/tmp; draft{at}=$draft{at}/.factory-draft-$$-{at}
            (umask 77; {} > {draft})\n",
            print_script(content.as_bytes())
        );
        copying += &format!("cat {draft} > {path} || {{ [ -f {path} ] && mv {draft} {path}; }}\n");
    }
    format!("set -e; trap 'rm -f{drafts}' EXIT\n{checks}\n{drafting}{ready}\n{copying}")
}

/// `*.{a,b}` as `*.a` and `*.b`.
fn alternatives(glob: &str) -> Vec<String> {
    const MOST: usize = 100;
    let Some((start, (choices, end))) =
        glob.split_once('{').and_then(|(start, rest)| Some((start, rest.split_once('}')?)))
    else {
        return vec![glob.to_owned()];
    };
    let ends = alternatives(end);
    choices
        .split(',')
        .flat_map(|choice| ends.iter().map(move |end| format!("{start}{choice}{end}")))
        .take(MOST)
        .collect()
}

/// grep's lines, as a Script gets them.
pub(super) fn matches(found: &str) -> impl Iterator<Item = Value> {
    found.lines().filter_map(|line| {
        line.match_indices(':').find_map(|(at, _)| {
            let (number, text) = line[at + 1..].split_once(':')?;
            Some(json!({"path": line[..at].trim_start_matches("./"), "line": number.parse::<u64>().ok()?, "text": text}))
        })
    })
}

/// A path that cannot be taken for an option.
pub(super) fn operand(path: &str) -> String {
    if path.starts_with('-') { quote(&format!("./{path}")) } else { quote(path) }
}

/// Models write LF even into a file that has CRLF throughout.
pub(super) fn is_all_crlf(text: &str) -> bool {
    text.contains('\n') && text.matches('\n').count() == text.matches("\r\n").count()
}

fn replace(text: &str, old: &str, new: &str, all: bool) -> Result<(String, usize), Problem> {
    let needs_crlf = is_all_crlf(text) && !old.contains('\r');
    let [old, new] = [old, new].map(|part| {
        if needs_crlf { part.replace("\r\n", "\n").replace('\n', "\r\n") } else { part.to_owned() }
    });
    match text.matches(&old).count() {
        _ if old.is_empty() => Err(Problem::bad_arguments("`old` is empty")),
        0 => Err(Problem::NoMatch),
        matches @ 2.. if !all => Err(Problem::Ambiguous { matches }),
        matches => Ok((text.replace(&old, &new), matches)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_is_exact_and_keeps_line_ends() {
        assert_eq!(replace("a\r\nb\r\n", "a\nb", "c\nd", false), Ok(("c\r\nd\r\n".to_owned(), 1)));
        assert_eq!(replace("a\r\n", "\r\n", "\n", false), Ok(("a\n".to_owned(), 1)));
        assert_eq!(replace("x x", "x", "y", false), Err(Problem::Ambiguous { matches: 2 }));
        assert_eq!(replace("x x", "x", "y", true), Ok(("y y".to_owned(), 2)));
        assert_eq!(replace("x", "X", "y", false), Err(Problem::NoMatch));
    }
}
