//! Notices when a milestone's fixes go round, and says what to try next.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// A gate that was not passed.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Round {
    /// Of the files, where that can be known.
    pub tree: Option<String>,
    /// What was found, by assertion, or else by file.
    pub failing: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    Fix,
    /// One worker gets every failure so far, and every fix that was tried.
    Widen,
    Replan,
    Stop,
}

/// What the last round shares with an earlier one.
pub(crate) fn repeat(rounds: &[Round]) -> Option<String> {
    let (last, earlier) = rounds.split_last()?;
    let first_with = |same: &dyn Fn(&Round) -> bool| earlier.iter().position(same).map(|at| at + 1);
    let names = last.failing.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
    first_with(&|round| round.failing.keys().eq(last.failing.keys()))
        .map(|round| format!("just what failed in round {round} fails again: {names:.300}"))
        .or(first_with(&|round| round.tree.is_some() && round.tree == last.tree).map(|round| {
            format!("the files are as they were in round {round}, and {names:.300} fails")
        }))
}

/// Each repeat goes one step further.
pub(crate) fn remedy(rounds: &[Round], most_rounds: usize) -> Remedy {
    let repeats = (1..=rounds.len()).filter(|&end| repeat(&rounds[..end]).is_some()).count();
    match repeats {
        _ if rounds.len() >= most_rounds => Remedy::Stop,
        _ if repeat(rounds).is_none() => Remedy::Fix,
        1 => Remedy::Widen,
        2 => Remedy::Replan,
        _ => Remedy::Stop,
    }
}

#[cfg(test)]
mod tests {
    use super::{Remedy::*, *};

    fn remedies(story: &[(&str, &str)]) -> Vec<Remedy> {
        let round = |(tree, failing): &(&str, &str)| Round {
            tree: Some(tree.to_string()).filter(|tree| !tree.is_empty()),
            failing: failing.chars().map(|id| (id.to_string(), String::new())).collect(),
        };
        let rounds: Vec<Round> = story.iter().map(round).collect();
        (1..=rounds.len()).map(|end| remedy(&rounds[..end], 6)).collect()
    }

    #[test]
    fn what_comes_back_escalates_and_progress_does_not() {
        let seesaw = [("1", "a"), ("2", "b"), ("3", "a"), ("4", "b"), ("5", "a")];
        assert_eq!(remedies(&seesaw), [Fix, Fix, Widen, Replan, Stop]);
        assert_eq!(
            remedies(&[("1", "a"), ("2", "b"), ("1", "c"), ("3", "d")]),
            [Fix, Fix, Widen, Fix]
        );
        let shrinking = ["abcdef", "abcde", "abcd", "abc", "ab", "a"].map(|failing| ("", failing));
        assert_eq!(remedies(&shrinking), [Fix, Fix, Fix, Fix, Fix, Stop]);
    }
}
