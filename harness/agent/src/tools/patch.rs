//! Patches in the `*** Begin Patch` form that models know. Hunks are found by their text, not by line number.

use std::{
    collections::BTreeMap,
    path::{Component, Path, PathBuf},
};

use factory_sandbox::{SandboxError, quote};

use super::{
    Output,
    files::{Reach, is_all_crlf, operand, write_files},
};

#[derive(Debug, PartialEq)]
enum Verb {
    Add,
    Delete,
    Update,
}

#[derive(Default)]
struct Hunk<'a> {
    /// Lines to pass first, such as a function's heading.
    anchors: Vec<&'a str>,
    /// Each with its mark: a space, `-` or `+`.
    lines: Vec<(char, &'a str)>,
    is_at_end: bool,
    /// It has a unified diff's line numbers, which models get wrong too often to go by.
    is_numbered: bool,
}

struct Change<'a> {
    verb: Verb,
    path: &'a str,
    moved_to: Option<&'a str>,
    hunks: Vec<Hunk<'a>>,
}

/// Nothing is written unless every hunk applies.
pub(super) async fn patch(reach: Reach<'_>, input: &str) -> Result<Output, SandboxError> {
    let changes = match parse(input) {
        Ok(changes) => changes,
        Err(cause) => return Ok(Output::failure(cause)),
    };
    let whole = |path: &str| whole_path(reach.place.workdir(), path);
    let (mut files, mut summary) = (BTreeMap::<String, Option<String>>::new(), Vec::new());
    let (mut checks, mut copies) = (String::new(), String::new());
    let check = |test: &str, path: &str, otherwise: &str| {
        format!(
            "[ {test} {} ] || {{ echo {}; exit 1; }}\n",
            operand(path),
            quote(&format!("nothing was changed: {path} {otherwise}"))
        )
    };
    for change in &changes {
        let (from, to) = (whole(change.path), whole(change.moved_to.unwrap_or(change.path)));
        if change.verb == Verb::Delete && !files.contains_key(&from) {
            checks += &check("-f", change.path, "is not a file");
        }
        if (change.verb == Verb::Add || from != to) && !files.contains_key(&to) {
            checks += &check(
                "! -e",
                change.moved_to.unwrap_or(change.path),
                "exists. Update it, or delete it first",
            );
            // A copy has the mode of the file that is moved.
            copies += &format!("[ ! -f {0} ] || cp -p {0} {1}\n", operand(&from), operand(&to));
        }
        let before = match files.get(&from) {
            _ if change.verb != Verb::Update => String::new(),
            Some(changed) => changed.clone().unwrap_or_default(),
            None => match reach.text(change.path).await? {
                Ok(text) => text,
                Err(failure) => return Ok(failure),
            },
        };
        let after = match apply(&before, &change.hunks) {
            Ok(after) => after,
            Err(cause) => {
                return Ok(Output::failure(format!(
                    "nothing was changed. In {}, {cause}",
                    change.path
                )));
            }
        };
        files.insert(from, None);
        files.insert(to, (change.verb != Verb::Delete).then_some(after));
        let count = |mark| {
            change.hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.0 == mark).count()
        };
        summary.push(format!(
            "{:?} {} (+{} -{})",
            change.verb,
            change.moved_to.unwrap_or(change.path),
            count('+'),
            count('-')
        ));
    }
    let writes: Vec<_> =
        files.iter().filter_map(|(path, text)| Some((path.as_str(), text.as_deref()?))).collect();
    let removals: String = files
        .iter()
        .filter(|(_, text)| text.is_none())
        .map(|(path, _)| format!("rm -f {}\n", operand(path)))
        .collect();
    let done = reach.own(&(write_files(&writes, &checks, &copies) + &removals)).await?.checked();
    Ok(if done.failed() { done } else { Output::of(summary.join("\n")) })
}

/// One spelling for each file.
fn whole_path(workdir: &str, path: &str) -> String {
    let mut whole = PathBuf::new();
    for part in Path::new(workdir).join(path).components() {
        if part != Component::ParentDir {
            whole.push(part);
        } else {
            whole.pop();
        }
    }
    whole.display().to_string()
}

fn parse(input: &str) -> Result<Vec<Change<'_>>, String> {
    let mut changes = Vec::<Change>::new();
    for line in input.trim().lines() {
        let heading =
            line.strip_prefix("*** ").map(|rest| rest.split_once(": ").unwrap_or((rest, "")));
        let begin =
            |verb, path| Change { verb, path, moved_to: None, hunks: vec![Hunk::default()] };
        match (heading.map(|(kind, path)| (kind.trim(), path.trim())), changes.last_mut()) {
            (Some(("Begin Patch" | "End Patch", _)), _) => {}
            (Some(("Add File", path)), _) => changes.push(begin(Verb::Add, path)),
            (Some(("Delete File", path)), _) => changes.push(begin(Verb::Delete, path)),
            (Some(("Update File", path)), _) => changes.push(begin(Verb::Update, path)),
            (Some(("Move to", path)), Some(change)) => change.moved_to = Some(path),
            (Some(("End of File", _)), Some(change)) => {
                change.hunks.last_mut().into_iter().for_each(|hunk| hunk.is_at_end = true)
            }
            (None, Some(change)) => add_line(change, line)?,
            _ => {
                return Err(format!(
                    "`{line:.80}` is not one of `*** Add File: PATH`, `*** Update File: PATH` or `*** Delete File: PATH`"
                ));
            }
        }
    }
    if changes.is_empty() { Err("the patch names no file".to_owned()) } else { Ok(changes) }
}

fn add_line<'a>(change: &mut Change<'a>, line: &'a str) -> Result<(), String> {
    if line.starts_with("@@") && change.hunks.last().is_some_and(|hunk| !hunk.lines.is_empty()) {
        change.hunks.push(Hunk::default());
    }
    let hunk = change.hunks.last_mut().expect("a change starts with a hunk");
    match line.chars().next() {
        Some('@') if line.starts_with("@@ -") && line[2..].contains("@@") => {
            hunk.is_numbered = true
        }
        Some('@') if line.starts_with("@@") => hunk
            .anchors
            .extend(Some(line[2..].trim()).filter(|rest| !rest.is_empty() && !rest.contains("@@"))),
        Some(mark @ (' ' | '-' | '+')) if mark == '+' || change.verb != Verb::Add => {
            hunk.lines.push((mark, &line[1..]))
        }
        None => hunk.lines.push((if change.verb == Verb::Add { '+' } else { ' ' }, "")),
        _ => {
            return Err(format!(
                "the line `{line:.80}` must start with {}",
                if change.verb == Verb::Add { "+" } else { "a space, - or +" }
            ));
        }
    }
    Ok(())
}

fn apply(text: &str, hunks: &[Hunk]) -> Result<String, String> {
    let (lines, end) = (
        text.split_inclusive('\n').collect::<Vec<_>>(),
        if is_all_crlf(text) { "\r\n" } else { "\n" },
    );
    let (mut result, mut done) = (String::new(), 0);
    for hunk in hunks.iter().filter(|hunk| !hunk.lines.is_empty()) {
        let mut from = done;
        for anchor in &hunk.anchors {
            // What follows it on a line decides among them: nothing, then the end of a word, then anything.
            let fit = |rest: &str| {
                (
                    !rest.is_empty(),
                    rest.starts_with(|letter: char| letter.is_alphanumeric() || letter == '_'),
                )
            };
            let starts = lines[from..]
                .iter()
                .enumerate()
                .filter_map(|(at, line)| Some((fit(line.trim().strip_prefix(anchor)?), at)));
            let found = starts.min().map(|(_, at)| at);
            from += found
                .ok_or_else(|| format!("no line after the last hunk starts with `{anchor:.80}`"))?;
        }
        let start = place(hunk, &lines, from)?;
        result.extend(lines[done..start].iter().copied());
        done = start;
        for &(mark, line) in &hunk.lines {
            match mark {
                '+' => result.extend([
                    if result.is_empty() || result.ends_with('\n') { "" } else { end },
                    line,
                    end,
                ]),
                ' ' => result.push_str(lines[done]),
                _ => {}
            }
            done += usize::from(mark != '+');
        }
    }
    result.extend(lines[done..].iter().copied());
    Ok(result)
}

/// Where a hunk's old lines are: as written, or else with other space at their ends.
fn place(hunk: &Hunk, lines: &[&str], from: usize) -> Result<usize, String> {
    let old: Vec<&str> =
        hunk.lines.iter().filter(|line| line.0 != '+').map(|line| line.1).collect();
    let Some(first) = old.first() else {
        if hunk.is_numbered && !lines.is_empty() {
            return Err(
                "a hunk that only adds lines needs an unchanged line beside them".to_owned()
            );
        }
        return Ok(if hunk.anchors.is_empty() { lines.len() } else { from + 1 });
    };
    let trims: [fn(&str) -> &str; 2] = [|line| line.trim_end_matches(['\r', '\n']), str::trim_end];
    for trim in trims {
        let fits =
            |window: &&[&str]| window.iter().zip(&old).all(|(line, old)| trim(line) == trim(old));
        let found =
            (from..).zip(lines[from..].windows(old.len())).filter(|(_, window)| fits(window));
        let found: Vec<usize> = found
            .map(|(at, _)| at)
            .filter(|at| !hunk.is_at_end || at + old.len() == lines.len())
            .collect();
        match found[..] {
            [] => {}
            [first, ..] if found.len() == 1 || !hunk.anchors.is_empty() => return Ok(first),
            _ => {
                return Err(format!(
                    "the hunk at `{first:.80}` fits in {} places. Give more lines around it, or `@@ HEADING` before it",
                    found.len()
                ));
            }
        }
    }
    Err(format!(
        "the hunk at `{first:.80}` does not match. Read the file, and copy its lines exactly"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn patched(text: &str, hunks: &str) -> Result<String, String> {
        apply(text, &parse(&format!("*** Update File: f\n{hunks}"))?[0].hunks)
    }

    #[test]
    fn a_hunk_goes_where_its_text_is_and_nowhere_doubtful() {
        let text = "fn a\n  x\nfn b\n  x\n";
        assert_eq!(patched(text, "@@ fn b\n-  x\n+  y").unwrap(), "fn a\n  x\nfn b\n  y\n");
        assert_eq!(
            patched(text, "@@ -1,2 +1,2 @@\n fn a\n-  x\n@@\n+end").unwrap(),
            "fn a\nfn b\n  x\nend\n"
        );
        assert!(patched(text, "-  x\n+  y").unwrap_err().contains("2 places"));
        assert_eq!(
            patched("fn ab()\nx\nfn a()\nx\n", "@@ fn a\n-x").unwrap(),
            "fn ab()\nx\nfn a()\n"
        );
        assert!(patched(text, "@@ -1,0 +2 @@\n+new").unwrap_err().contains("unchanged line"));
        assert!(patched(text, "-x").unwrap_err().contains("does not match"));
        assert_eq!(patched("a \r\nb", " a\n b\n+c").unwrap(), "a \r\nb\r\nc\r\n");
    }
}
