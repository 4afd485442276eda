//! A change to a harness's files, and carrying it over to a later version of them.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use diffy::patch_set::{FileOperation, ParseOptions, PatchSet};
use factory_agent::{Files, Harness, SETTINGS_FILE};
use serde::{Deserialize, Serialize};

use crate::leaves::{Leaf, leaves, newly_set, with_settings, without_settings};

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Change {
    /// By path: the text before and after.
    files: BTreeMap<String, (String, String)>,
}

impl Change {
    pub(crate) fn of_settings(harness: &Harness, settings: &toml::Table) -> Result<Self> {
        let before = harness.files[SETTINGS_FILE].clone();
        let after = with_settings(&before, &leaves(settings))?;
        Ok(Self { files: BTreeMap::from([(SETTINGS_FILE.to_owned(), (before, after))]) })
    }

    /// Each edit is a path, text that is in that file once, and what takes its place. Empty old text adds to the end.
    pub(crate) fn of_edits<'a>(
        harness: &Harness,
        edits: impl IntoIterator<Item = [&'a str; 3]>,
    ) -> Result<Self> {
        let mut files = BTreeMap::new();
        for [path, old, new] in edits {
            let before = harness.files.get(path).cloned().unwrap_or_default();
            let (_, text): &mut (String, String) =
                files.entry(path.to_owned()).or_insert((before.clone(), before));
            match text.matches(old).count() {
                _ if old.is_empty() => {
                    *text = format!("{}\n\n{}\n", text.trim_end(), new.trim_end())
                        .trim_start()
                        .to_owned()
                }
                1 => *text = text.replace(old, new),
                times => bail!("`{old:.60}` is in {path} {times} times, and must be there once"),
            }
        }
        Self::checked(files)
    }

    pub fn between(before: &Harness, after: &Harness) -> Self {
        let changed = after.files.iter().map(|(path, text)| {
            (path.clone(), (before.files.get(path).cloned().unwrap_or_default(), text.clone()))
        });
        Self { files: changed.filter(|(_, (before, after))| before != after).collect() }
    }

    /// The harness without the change, and with whatever else has been done to it since.
    pub fn undone_in(&self, harness: &Harness) -> Result<Harness> {
        let mut files = harness.files.clone();
        for (path, (before, after)) in &self.files {
            let current = files.remove(path).unwrap_or_default();
            let conflict = || {
                anyhow!(
                    "{} has since changed where the proposal changed it\nhint: undo the change there yourself",
                    harness.shown(path)
                )
            };
            let undone = if path == SETTINGS_FILE && current != *after {
                let (old, now, set) = (
                    leaves(&before.parse()?),
                    leaves(&current.parse()?),
                    newly_set(before, after)?,
                );
                ensure!(set.iter().all(|leaf| now.contains(leaf)), conflict());
                let was_set = |(keys, _): &Leaf| set.iter().any(|leaf| leaf.0 == *keys);
                with_settings(
                    &without_settings(&current, &set)?,
                    &old.into_iter().filter(was_set).collect::<Vec<_>>(),
                )?
            } else {
                diffy::merge(after, &current, before).map_err(|_| conflict())?
            };
            files.extend(
                (!undone.is_empty() || path == SETTINGS_FILE).then(|| (path.clone(), undone)),
            );
        }
        Harness::new(harness.name.clone(), files, harness.folder.clone())
    }

    fn checked(files: BTreeMap<String, (String, String)>) -> Result<Self> {
        for (path, (before, after)) in &files {
            ensure!(
                !path.split('/').any(|part| ["", ".", ".."].contains(&part)),
                "{path} is outside the harness's folder"
            );
            if path == SETTINGS_FILE {
                let parsed = after.parse().map_err(|cause| {
                    anyhow!("it leaves {path} invalid: {cause}\nhint: correct the TOML")
                })?;
                let kept: Vec<_> = leaves(&parsed).into_iter().map(|(keys, _)| keys).collect();
                if let Some((keys, _)) =
                    leaves(&before.parse()?).iter().find(|(keys, _)| !kept.contains(keys))
                {
                    bail!(
                        "it removes `{}` from {path}\nhint: set that to its default instead",
                        keys.join(".")
                    );
                }
            }
        }
        ensure!(files.values().any(|(before, after)| before != after), "it changes nothing");
        Ok(Self { files })
    }

    /// The lines that it adds, and the settings that it sets.
    pub(crate) fn additions(&self) -> Result<(String, Vec<Leaf>)> {
        let lines = self.files.values().flat_map(|(before, after)| {
            after.lines().filter(|line| !before.lines().any(|old| old == *line))
        });
        let (before, after) = self.files.get(SETTINGS_FILE).cloned().unwrap_or_default();
        Ok((lines.collect::<Vec<_>>().join("\n"), newly_set(&before, &after)?))
    }

    /// From `git diff` or `diff -u`, made in the harness's folder or in any above it.
    pub(crate) fn of_diff(harness: &Harness, diff: &str) -> Result<Self> {
        let remedy = "hint: make it with `git diff` or `diff -ruN`, against the harness as it ran";
        let mut files = BTreeMap::new();
        let is_gits = diff.contains("diff --git ");
        let options = if is_gits { ParseOptions::gitdiff() } else { ParseOptions::unidiff() };
        for file in PatchSet::parse(diff, options) {
            let file = file.map_err(|cause| anyhow!("{cause}\n{remedy}"))?;
            let (
                FileOperation::Modify { modified: path, .. } | FileOperation::Create(path),
                Some(patch),
            ) = (file.operation(), file.patch().as_text())
            else {
                bail!(
                    "a proposal can only add or change text files\nhint: empty a file, rather than removing or renaming it"
                );
            };
            let (named, path) = (path, within(harness, path));
            ensure!(
                harness.files.contains_key(path) || !(is_gits && file.operation().is_modify()),
                "the harness `{}` has no {named}\nhint: only files in its folder can change: move an agent's prompt to files/ there, or change the version under [install]",
                harness.name
            );
            let before = harness.files.get(path).cloned().unwrap_or_default();
            // Two diffs put end to end may name the same file.
            let so_far = files.remove(path).map_or(before.clone(), |(_, after)| after);
            let after = diffy::apply(&so_far, patch).map_err(|cause| {
                anyhow!("it does not fit {}: {cause}\n{remedy}", harness.shown(path))
            })?;
            files.insert(path.to_owned(), (before, after));
        }
        Self::checked(files)
    }

    pub(crate) fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// As `git apply` reads it, from within the harness's folder.
    pub fn patch(&self) -> String {
        let diff = |(path, (before, after)): (&String, &(String, String))| {
            let mut options = diffy::DiffOptions::new();
            options
                .set_original_filename(format!("a/{path}"))
                .set_modified_filename(format!("b/{path}"));
            options.create_patch(before, after).to_string()
        };
        self.files.iter().map(diff).collect()
    }

    /// The harness with the change made: for every family, or as overrides for the given ones.
    pub fn applied_to(&self, harness: &Harness, families: &[String]) -> Result<Harness> {
        let is_name = |family: &&String| {
            family.starts_with(char::is_alphanumeric) && !family.contains(['/', '\\'])
        };
        if let Some(odd) = families.iter().find(|family| !is_name(family)) {
            bail!("`{odd}` is no family's name\nhint: `factory models list` shows each model's");
        }
        let mut files: Files = harness.files.clone();
        for (path, (before, after)) in &self.files {
            let current = harness.files.get(path).map_or("", String::as_str);
            let conflict = || {
                anyhow!(
                    "{} has since changed where the proposal changes it\nhint: run the harness as it is now, and propose again",
                    harness.shown(path)
                )
            };
            if path == SETTINGS_FILE && (current != before || !families.is_empty()) {
                // Key by key: two changes that each add a line to one table do not conflict.
                let (old, now) = (leaves(&before.parse()?), leaves(&current.parse()?));
                let changed = newly_set(before, after)?;
                let overtaken = |leaf: &Leaf| {
                    !old.contains(leaf)
                        && changed.iter().any(|new| new.0 == leaf.0 && new.1 != leaf.1)
                };
                ensure!(!now.iter().any(overtaken), conflict());
                let scoped = families.iter().flat_map(|family| {
                    let scope = ["family".to_owned(), family.clone()];
                    changed.iter().map(move |(keys, value)| {
                        ([scope.as_slice(), keys].concat(), value.clone())
                    })
                });
                let changed = if families.is_empty() { changed.clone() } else { scoped.collect() };
                let is_theirs = |leaf: &Leaf| {
                    !families.is_empty()
                        && changed.iter().any(|new| new.0 == leaf.0 && new.1 != leaf.1)
                };
                if let Some((keys, _)) = now.iter().find(|leaf| is_theirs(leaf)) {
                    bail!(
                        "{} already sets `{}`\nhint: remove that line to take the proposal's value",
                        harness.shown(path),
                        keys.join(".")
                    );
                }
                files.insert(path.clone(), with_settings(current, &changed)?);
                continue;
            }
            let overrides = families.iter().map(|family| format!("family/{family}/{path}"));
            for target in overrides.chain(families.is_empty().then(|| path.clone())) {
                let ours = harness.files.get(&target).map_or(current, String::as_str);
                files.insert(target, diffy::merge(before, ours, after).map_err(|_| conflict())?);
            }
        }
        ensure!(
            files != harness.files,
            "the harness `{}` already has this change\nhint: undo it there to test it; `factory review` shows what has been decided",
            harness.name
        );
        Harness::new(harness.name.clone(), files, harness.folder.clone())
    }
}

/// A diff's path, from the harness's folder on.
fn within<'a>(harness: &Harness, path: &'a str) -> &'a str {
    let mut tails =
        [path].into_iter().chain(path.match_indices('/').map(|(at, _)| &path[at + 1..]));
    let is_ours = |tail: &&str| {
        harness.files.contains_key(*tail)
            || ["files/", "parts/", "family/", "model/"]
                .iter()
                .any(|folder| tail.starts_with(folder))
    };
    tails.find(is_ours).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn harness(settings: &str) -> Harness {
        Harness::new(
            "mine".to_owned(),
            [(SETTINGS_FILE.to_owned(), settings.to_owned())].into(),
            None,
        )
        .unwrap()
    }

    fn change(base: &Harness, settings: &str) -> Change {
        Change::of_settings(base, &settings.parse().unwrap()).unwrap()
    }

    #[test]
    fn changes_to_one_table_stack_and_keep_comments() {
        let base = harness("max_turns = 9 # few\n");
        let first = change(&base, "guards.stop_nudges = 2").applied_to(&base, &[]).unwrap();
        let both = change(&base, "max_turns = 20\nguards.repeat_nudge = 3")
            .applied_to(&first, &[])
            .unwrap();
        assert_eq!(
            both.files[SETTINGS_FILE],
            "max_turns = 20 # few\n\n[guards]\nstop_nudges = 2\nrepeat_nudge = 3\n"
        );
    }

    #[test]
    fn undoing_one_change_keeps_a_later_one() {
        let base = harness("max_turns = 9\n");
        let first = change(&base, "max_turns = 20\nguards.stop_nudges = 2");
        let both = change(&base, "shell.timeout_sec = 5")
            .applied_to(&first.applied_to(&base, &[]).unwrap(), &[])
            .unwrap();
        assert_eq!(
            first.undone_in(&both).unwrap().files[SETTINGS_FILE],
            "max_turns = 9\n\n[shell]\ntimeout_sec = 5\n"
        );
    }

    #[test]
    fn a_family_gets_an_override() {
        let base = harness("max_turns = 9\n");
        let changed =
            change(&base, "guards.stop_nudges = 2").applied_to(&base, &["glm".to_owned()]).unwrap();
        assert_eq!(
            changed.files[SETTINGS_FILE],
            "max_turns = 9\n\n[family.glm.guards]\nstop_nudges = 2\n"
        );
    }

    #[test]
    fn a_familys_own_overrides_are_never_overwritten() {
        let (glm, base) = (["glm".to_owned()], harness("[family.glm]\nmax_turns = 77\n"));
        assert!(change(&base, "max_turns = 20").applied_to(&base, &glm).is_err());
        assert!(change(&base, "max_turns = 20").applied_to(&base, &["../up".to_owned()]).is_err());

        let prompt = &base.files["system.j2"];
        let [first, last] =
            [["system.j2", prompt, &format!("First.\n{prompt}")], ["system.j2", "", "Last."]]
                .map(|edit| Change::of_edits(&base, [edit]).unwrap());
        let both = last.applied_to(&first.applied_to(&base, &glm).unwrap(), &glm).unwrap();
        assert_eq!(
            both.files["family/glm/system.j2"],
            format!("First.\n{}\n\nLast.\n", prompt.trim_end())
        );
    }

    #[test]
    fn a_later_edit_of_the_same_key_is_never_overwritten() {
        let proposed = change(&harness("max_turns = 9\n"), "max_turns = 20");
        let error = proposed.applied_to(&harness("max_turns = 50\n"), &[]).unwrap_err();
        assert!(error.to_string().contains("has since changed"), "{error}");
    }
}
