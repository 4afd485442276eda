//! Whether a task's trials by the oracle and by nop show it to be sound. Pure.

use factory_records::Trial;

/// What is wrong, if anything. `Err` where an outage leaves it open.
pub fn flaw(oracle: &[&Trial], nop: &[&Trial]) -> Result<Option<String>, String> {
    let named = |trial: &Trial| {
        format!(
            "trial {:.8}{}",
            trial.trial_id,
            trial.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default()
        )
    };
    let differ = |trials: &[&Trial]| {
        let mut rewards = trials.iter().filter_map(|trial| trial.reward);
        rewards.next().is_some_and(|first| rewards.any(|reward| reward != first))
    };
    if differ(oracle) || differ(nop) {
        return Ok(Some("the same work gets different rewards".to_owned()));
    }
    if let Some(trial) = oracle.iter().find(|trial| trial.failed()) {
        return Ok(Some(format!("its solution fails ({})", named(trial))));
    }
    if let Some(trial) = nop.iter().find(|trial| trial.passed()) {
        return Ok(Some(format!("doing nothing passes ({})", named(trial))));
    }
    if let Some(trial) = oracle.iter().find(|trial| trial.flag.is_some()) {
        return Ok(Some(format!("its solution's pass is flagged ({})", named(trial))));
    }
    match oracle.iter().chain(nop).find(|trial| !trial.is_measured()) {
        Some(trial) => Err(format!("it could not be graded ({})", named(trial))),
        None => Ok(None),
    }
}
