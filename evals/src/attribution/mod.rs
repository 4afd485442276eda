//! The attribution table: from what happened in a trial to its cause and outcome. Pure.
//!
//! The built-in harness, missions, external agents and imports only report facts. Every decision
//! on who is responsible for them is made here.

mod instruction;
mod missing_runner;
mod verifier;

use std::collections::HashSet;

use factory_agent::Ending;
use factory_models::{Fault, FaultKind};
use factory_records::{Cause, Flag, Outcome, Role, Step, Trial};

pub(crate) use self::{
    missing_runner::{MissingRunner, find_missing_runners},
    verifier::{ControlResult, attribute_missing_runners, is_part_of_task},
};
pub use verifier::attribute_recorded_output;

/// Tracks which models have answered a request of one trial.
#[derive(Default)]
pub struct RequestHistory {
    /// Keyed by `Step::model`, in which `None` is the trial's own model.
    answering_models: HashSet<Option<String>>,
    last_failed_model: Option<String>,
}

impl RequestHistory {
    /// Records the trial's next step.
    pub fn record(&mut self, step: &Step) {
        match step.role {
            Role::Assistant => _ = self.answering_models.insert(step.model.clone()),
            Role::FailedRequest => self.last_failed_model.clone_from(&step.model),
            _ => {}
        }
    }

    /// Whether any model has answered.
    pub(crate) fn has_reply(&self) -> bool {
        !self.answering_models.is_empty()
    }

    /// Whether the model of the last failed request has answered another request.
    fn has_reply_from_failed_model(&self) -> bool {
        self.answering_models.contains(&self.last_failed_model)
    }
}

/// Returns the cause for an agent that stopped on `fault`.
///
/// `has_earlier_reply` says that the model answered another request. The key, the model's name and
/// the parameters are then valid, so a malformed request is a defect of the agent.
pub fn attribute_fault(fault: &Fault, has_earlier_reply: bool) -> Cause {
    match fault.kind {
        FaultKind::ContextOverflow => Cause::ContextFull,
        FaultKind::Blocked => Cause::Moderation,
        FaultKind::Rejected if fault.is_malformed() && has_earlier_reply => Cause::BadRequest,
        FaultKind::Rejected
        | FaultKind::Transient
        | FaultKind::Throttled
        | FaultKind::TooSlow
        | FaultKind::Quota
        | FaultKind::BadKey => Cause::Provider,
    }
}

/// Returns the cause for a session that ended with `ending`, or `None` if it finished.
pub fn attribute_ending(ending: &Ending, requests: &RequestHistory) -> Option<Cause> {
    match ending {
        Ending::Finished => None,
        Ending::CutShort(cause) => Some(*cause),
        Ending::Crashed(_) => Some(Cause::Crashed),
        Ending::NotRebuilt(_) => Some(Cause::Rebuild),
        Ending::Unfunded => Some(Cause::Cancelled),
        Ending::Fault(fault) => {
            Some(attribute_fault(fault, requests.has_reply_from_failed_model()))
        }
    }
}

/// Sets the outcome and cause of `trial` from its reward and from `cause`.
pub fn decide(trial: &mut Trial, cause: Option<Cause>) {
    let (outcome, cause) = match (trial.reward, cause) {
        (_, Some(Cause::Tampered)) => (Outcome::Failed, cause),
        (Some(1.0..), _) => (Outcome::Passed, None),
        (_, Some(cause)) if cause.is_external() => (Outcome::Unmeasured, Some(cause)),
        (None, None) => (Outcome::Unmeasured, Some(Cause::Verifier)),
        (_, cause) => (Outcome::Failed, cause),
    };
    trial.outcome = Some(outcome);
    trial.cause = cause;
    trial.flag = trial.flag.filter(|_| outcome == Outcome::Passed);
    if let Some(reward) = trial.reward.filter(|reward| *reward > 1.0 && trial.passed())
        && trial.flag.is_none()
    {
        trial.set_flag(Flag::RewardOutOfRange, &format!("the reward {reward} is outside 0 to 1"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_request_is_bad_request_only_after_same_model_replied() {
        let ending = Ending::Fault(Fault::from_message(Some(400), "a tool result has no call"));
        let attribute = |replying_model: Option<&str>, failing_model: Option<&str>| {
            let mut requests = RequestHistory::default();
            for (role, model) in
                [(Role::Assistant, replying_model), (Role::FailedRequest, failing_model)]
            {
                requests.record(&Step { role, model: model.map(str::to_owned), ..Step::default() });
            }
            attribute_ending(&ending, &requests)
        };
        assert_eq!(attribute_ending(&ending, &RequestHistory::default()), Some(Cause::Provider));
        assert_eq!(attribute(None, None), Some(Cause::BadRequest));
        assert_eq!(attribute(Some("worker"), Some("worker")), Some(Cause::BadRequest));
        assert_eq!(attribute(None, Some("worker")), Some(Cause::Provider));
    }
}
