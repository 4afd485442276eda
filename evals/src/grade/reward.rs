//! From what the tests wrote or printed to a reward. Pure.

use std::collections::BTreeMap;

use factory_datasets::{MinReward, Strategy};
use factory_records::Trial;
use serde_json::Value;

use super::output::pytest_results;

const OVERALL: &str = "reward";

#[derive(Clone, Debug, PartialEq)]
pub struct Rewards(pub BTreeMap<String, f64>);

impl Rewards {
    pub(crate) fn of(reward: f64) -> Self {
        Self([(OVERALL.to_owned(), reward)].into())
    }

    /// A note beside them is no reward.
    pub fn numbers_in(written: &Value) -> Self {
        let number = |(key, value): (&String, &Value)| {
            Some((
                key.clone(),
                value.as_f64().or(value.as_bool().map(f64::from)).or(value
                    .as_str()
                    .and_then(|text| text.trim().parse().ok())
                    .filter(|number: &f64| number.is_finite()))?,
            ))
        };
        Self(written.as_object().into_iter().flatten().filter_map(number).collect())
    }

    pub fn from_file(name: &str, text: &str) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let rewards = match name {
            "reward.txt" => text.parse().ok().map(Self::of),
            "reward.json" => serde_json::from_str(text).ok().and_then(|written: Value| {
                // Its parts must not stand in for an overall reward that is no number.
                Some(Self::numbers_in(&written))
                    .filter(|found| written.get(OVERALL).is_some() == found.0.contains_key(OVERALL))
            }),
            _ => return Err("the tests wrote no reward to /logs/verifier".to_owned()),
        };
        let is_sound = |rewards: &Self| {
            !rewards.0.is_empty() && rewards.0.values().all(|reward| reward.is_finite())
        };
        rewards.filter(is_sound).ok_or_else(|| format!("{name} holds no reward: `{text:.100}`"))
    }

    /// As Terminal-Bench 1 reads it, except that no tests at all is no pass.
    pub fn from_pytest(output: &str) -> Result<Self, String> {
        let results = pytest_results(output).into_iter().map(|test| test.status != "failed");
        let all = results.reduce(|so_far, next| so_far && next);
        all.map(|passed| Self::of(passed.into()))
            .ok_or_else(|| "pytest printed no summary of its tests".to_owned())
    }

    /// With no key `reward`, a task is passed only if each part is.
    pub fn overall(&self) -> f64 {
        self.0.get(OVERALL).copied().or(self.0.values().copied().reduce(f64::min)).unwrap_or(0.0)
    }

    pub fn record(&self, trial: &mut Trial) {
        let has_parts = self.0.keys().any(|key| key != OVERALL);
        trial.rewards = has_parts.then(|| serde_json::json!(self.0).to_string());
        trial.reward = Some(self.overall());
    }

    pub fn reaches(&self, least: &MinReward) -> bool {
        match least {
            MinReward::Overall(least) => self.overall() >= *least,
            MinReward::ByKey(least) => least
                .iter()
                .all(|(key, least)| self.0.get(key).is_some_and(|reward| reward >= least)),
        }
    }

    /// Over the steps that ran. A task that stopped before its last step is not passed.
    pub fn combine(steps: &[Self], planned: usize, strategy: Strategy) -> Self {
        let counted = if strategy == Strategy::Final { &steps[steps.len() - 1..] } else { steps };
        let mean = |values: Vec<f64>| values.iter().sum::<f64>() / values.len() as f64;
        let by_key = |key: &String| {
            (
                key.clone(),
                mean(counted.iter().filter_map(|step| step.0.get(key).copied()).collect()),
            )
        };
        let mut combined: BTreeMap<String, f64> =
            counted.iter().flat_map(|step| step.0.keys()).map(by_key).collect();
        let overall = mean(counted.iter().map(Self::overall).collect());
        let is_unearned = overall >= 1.0 && steps.len() < planned;
        combined.insert(
            OVERALL.to_owned(),
            if is_unearned { steps.len() as f64 / planned as f64 } else { overall },
        );
        Self(combined)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reward_is_a_finite_number() {
        let overall =
            |name, text| Rewards::from_file(name, text).map(|rewards| rewards.overall()).ok();
        assert_eq!(overall("reward.txt", "\u{feff}0.5\r\n"), Some(0.5));
        assert_eq!(overall("reward.json", r#"{"style": false, "reward": 1}"#), Some(1.0));
        assert_eq!(overall("reward.json", r#"{"a": 1, "b": 0.25}"#), Some(0.25));
        for (name, text) in
            [("reward.txt", ""), ("reward.txt", "nan"), ("reward.json", "{}"), ("", "")]
        {
            assert_eq!(overall(name, text), None, "{name} {text}");
        }
    }

    #[test]
    fn only_the_last_summary_counts_and_an_empty_one_is_no_pass() {
        let overall = |output: &str| {
            Rewards::from_pytest(&output.replace('#', "== short test summary info ==\n"))
                .map(|rewards| rewards.overall())
                .ok()
        };
        assert_eq!(
            ["#PASSED a\nSKIPPED b", "#PASSED a\n#PASSED a\nERROR b", "#no tests ran", "PASSED a"]
                .map(overall),
            [Some(1.0), Some(0.0), None, None]
        );
    }

    #[test]
    fn steps_combine_and_stopping_early_is_no_pass() {
        let combined = |rewards: &[f64], planned, strategy| {
            Rewards::combine(
                &rewards.iter().copied().map(Rewards::of).collect::<Vec<_>>(),
                planned,
                strategy,
            )
            .overall()
        };
        assert_eq!(combined(&[1.0, 0.5], 3, Strategy::Mean), 0.75);
        assert_eq!(combined(&[0.0, 1.0], 2, Strategy::Final), 1.0);
        assert_eq!(combined(&[1.0], 2, Strategy::Mean), 0.5);
    }
}
