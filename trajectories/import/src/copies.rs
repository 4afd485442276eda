//! Decides which copy of a trial is kept, when it is found twice or is already stored.

use std::{cmp::Reverse, mem::replace, path::Path};

use factory_records::{Role, Step, Trajectory, Trial};

use crate::{found::Found, label::NO_PROMPT, source::Source, transcript::Transcript};

/// How a copy of a trial relates to the stored row.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Relation {
    Identical,
    /// It replaces the stored row.
    Newer,
    /// It has a later grade but fewer steps, so only the grade replaces the stored one.
    RegradedWithFewerSteps,
    FewerSteps,
    OlderGrade,
    /// The grades differ, and nothing shows which is later.
    Conflicting,
}

/// Compares `copy` with the `stored` row of the same trial.
pub(crate) fn compare_with_stored(stored: &Trial, copy: &Trial) -> Relation {
    if *stored == (Trial { source: stored.source.clone(), ..copy.clone() }) {
        return Relation::Identical;
    }
    let get_completeness =
        |trial: &Trial| (trial.task != NO_PROMPT, trial.try_number, trial.last_step);
    let has_fewer_steps = get_completeness(copy) < get_completeness(stored);
    let are_finished = stored.try_number > 0 && copy.try_number > 0;
    let is_regraded = match stored.graded_at.zip(copy.graded_at) {
        _ if !are_finished => false,
        Some((stored_at, copy_at)) if copy_at < stored_at => return Relation::OlderGrade,
        Some((stored_at, copy_at)) if copy_at > stored_at => true,
        _ if has_same_grade(stored, copy) => false,
        // A file that changed in place supersedes its earlier content.
        _ if stored.source == copy.source => true,
        _ => return Relation::Conflicting,
    };
    match (has_fewer_steps, is_regraded) {
        (false, _) => Relation::Newer,
        (true, true) => Relation::RegradedWithFewerSteps,
        (true, false) => Relation::FewerSteps,
    }
}

fn has_same_grade(first: &Trial, second: &Trial) -> bool {
    first.reward == second.reward && first.rewards == second.rewards
}

/// Reports that `ignored` is not imported because `relation` holds between it and `kept`.
pub(crate) fn report_ignored_copy(
    source: &Source,
    relation: Relation,
    kept: &Trial,
    ignored: &Trial,
) {
    let format_reward = |trial: &Trial| {
        let overall = trial.reward.map_or("none".to_owned(), |reward| reward.to_string());
        trial.rewards.clone().unwrap_or(overall)
    };
    let path = Path::new(ignored.source.as_deref().unwrap_or_default());
    let kept_path = kept.source.as_deref().unwrap_or("the store");
    let rewards = format!(
        "its reward is {}, and the reward {} from {kept_path} was kept",
        format_reward(ignored),
        format_reward(kept)
    );
    match relation {
        Relation::OlderGrade => source.warn(path, format!("{rewards}, which was graded later")),
        Relation::Conflicting => source.skip(
            path,
            format!(
                "{rewards}; their timestamps do not show which is later. To use this copy, import \
                 it alone, after `factory runs remove` of the run"
            ),
        ),
        Relation::FewerSteps => source.warn(
            path,
            format!(
                "it has {} steps, so the stored copy with {} was kept",
                ignored.last_step, kept.last_step
            ),
        ),
        Relation::Identical | Relation::Newer | Relation::RegradedWithFewerSteps => {}
    }
}

/// Returns one copy of each trial: the one graded last and, among those, the largest.
pub(crate) fn select_copies(source: &Source, mut copies: Vec<Found>) -> Vec<Found> {
    copies.sort_by_cached_key(|copy| {
        let rank = (copy.state, !copy.is_summary, copy.trial.graded_at, copy.bytes);
        (copy.trial.trial_id.clone(), Reverse(rank), copy.trial.source.clone())
    });
    copies.dedup_by(|ignored, kept| {
        let is_duplicate = ignored.trial.trial_id == kept.trial.trial_id;
        if is_duplicate && !ignored.is_summary && ignored.trial.try_number > 0 {
            merge_duplicate(source, kept, ignored);
        }
        is_duplicate
    });
    copies.sort_by(|first, second| first.trial.source.cmp(&second.trial.source));
    copies
}

fn merge_duplicate(source: &Source, kept: &mut Found, ignored: &mut Found) {
    if !has_same_grade(&kept.trial, &ignored.trial) {
        let times = kept.trial.graded_at.zip(ignored.trial.graded_at);
        let is_older = times.is_some_and(|(kept_at, ignored_at)| ignored_at < kept_at);
        let relation = if is_older { Relation::OlderGrade } else { Relation::Conflicting };
        report_ignored_copy(source, relation, &kept.trial, &ignored.trial);
    }
    if ignored.bytes <= kept.bytes {
        return;
    }
    // The copy that was graded later may have lost its trajectory.
    let read_kept = replace(&mut kept.read, Box::new(|_| Transcript::default()));
    let read_ignored = replace(&mut ignored.read, Box::new(|_| Transcript::default()));
    kept.bytes = ignored.bytes;
    kept.read = Box::new(move |source| {
        let graded = read_kept(source);
        if graded.has_agent_steps() {
            return graded;
        }
        let mut merged = read_ignored(source);
        merged.lines.pop_if(|line| line.step.role == Role::Verifier);
        for line in graded.lines {
            merged.say(Role::Verifier, line.step.text, line.at);
        }
        merged.tests = graded.tests;
        merged
    });
}

/// Returns the `stored` trajectory with the grade, the tests and the verifier output of `regraded`.
pub(crate) fn apply_grade(mut stored: Trajectory, mut regraded: Trajectory) -> Trajectory {
    stored.steps.pop_if(|step| step.role == Role::Verifier);
    if let Some(output) = regraded.steps.pop_if(|step| step.role == Role::Verifier) {
        stored.steps.push(Step { step: stored.steps.len() as u32 + 1, ..output });
    }
    let grade = regraded.trial;
    let trial = Trial {
        outcome: grade.outcome,
        cause: grade.cause,
        flag: grade.flag,
        detail: grade.detail,
        reward: grade.reward,
        rewards: grade.rewards,
        graded_at: grade.graded_at,
        verifier_seconds: grade.verifier_seconds,
        source: grade.source,
        last_step: stored.steps.len() as u32,
        ..stored.trial
    };
    Trajectory { trial, tests: regraded.tests, ..stored }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_trial(source: &str, reward: f64, graded_at: Option<i64>, last_step: u32) -> Trial {
        let source = Some(source.to_owned());
        Trial {
            source,
            reward: Some(reward),
            graded_at,
            last_step,
            try_number: 1,
            ..Trial::default()
        }
    }

    #[test]
    fn copy_replaces_the_stored_grade_only_when_it_is_later() {
        let stored = create_trial("job", 1.0, Some(20), 5);
        let cases = [
            (create_trial("backup", 1.0, Some(20), 5), Relation::Identical),
            (create_trial("backup", 0.0, Some(10), 9), Relation::OlderGrade),
            (create_trial("job", 0.0, Some(10), 5), Relation::OlderGrade),
            (create_trial("backup", 0.0, Some(30), 5), Relation::Newer),
            (create_trial("job", 0.0, Some(20), 5), Relation::Newer),
            (create_trial("job", 0.0, Some(20), 0), Relation::RegradedWithFewerSteps),
            (create_trial("job", 1.0, Some(20), 0), Relation::FewerSteps),
            (create_trial("backup", 0.0, Some(20), 5), Relation::Conflicting),
            (create_trial("backup", 0.0, None, 5), Relation::Conflicting),
        ];
        for (copy, expected) in cases {
            assert_eq!(compare_with_stored(&stored, &copy), expected, "{copy:?}");
        }
    }

    #[test]
    fn row_without_a_grading_time_is_not_overwritten_from_another_path() {
        let stored = create_trial("job", 1.0, None, 5);
        let backup = create_trial("backup", 0.0, Some(10), 5);
        assert_eq!(compare_with_stored(&stored, &backup), Relation::Conflicting);
    }
}
