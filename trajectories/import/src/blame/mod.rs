//! Translates another tool's account of a trial into the facts that the attribution table takes. Pure.

mod agent_output;
mod exception;
mod provider_error;

use factory_evals::AnswerAccess;
use factory_evals::{attribute_fault, attribute_recorded_output, decide};
use factory_models::Fault;
use factory_records::{Cause, Flag, Role, Step, Trajectory, redact};

use self::agent_output::{OutputEnding, find_output_ending, has_reply_event};
pub(crate) use self::exception::{Exception, Stage, get_exception_name};

/// Claude Code's model name for a message that it wrote itself.
pub(crate) const SYNTHETIC_MODEL: &str = "<synthetic>";

/// What a source says about how a trial ended, besides its steps.
pub(crate) struct Evidence<'a> {
    /// A cause that the format states directly.
    pub cause: Option<Cause>,
    /// The exception that the benchmark's runner recorded.
    pub exception: Option<&'a Exception>,
    /// The exception that the agent recorded in its own trajectory.
    pub agent_exception: Option<Exception>,
    /// The end of the agent's stdout and stderr.
    pub agent_output: String,
}

/// Why an agent stopped.
#[derive(Debug, PartialEq)]
enum StopReason {
    Cause(Cause),
    /// A model request failed. The attribution table decides who is responsible.
    Fault(Fault),
}

/// Sets the outcome, cause and detail of an imported trial. The source's reward is kept.
pub(crate) fn judge(trajectory: &mut Trajectory, evidence: &Evidence) {
    let (reason, detail) = find_stop_reason(trajectory, evidence).unzip();
    let mut cause = reason.map(|reason| match reason {
        StopReason::Cause(cause) => cause,
        StopReason::Fault(fault) => attribute_fault(
            &fault,
            has_reply(trajectory) || has_reply_event(&evidence.agent_output),
        ),
    });
    let mut details = Vec::from_iter(detail.flatten());
    if cause.is_none_or(|cause| cause == Cause::Verifier || !cause.is_external())
        && cause != Some(Cause::Tampered)
        && let Some((verifier_cause, detail)) = attribute_recorded_output(trajectory)
    {
        cause = Some(verifier_cause);
        details.insert(0, detail);
    }
    let trial = &mut trajectory.trial;
    let details = details.iter().map(|detail| format!("{:.2000}", redact(detail)));
    trial.detail = details.chain(trial.detail.take()).reduce(|a, b| format!("{a}; {b}"));
    decide(trial, cause);
    if trial.passed()
        && trial.flag.is_none()
        && let Some(read) = AnswerAccess::find_in_trajectory(trajectory)
    {
        trajectory.trial.set_flag(Flag::ReadAnswer, &redact(&read.evidence));
    }
}

/// Returns the most specific reason that the evidence gives, with any detail that the trial lacks.
fn find_stop_reason(
    trajectory: &Trajectory,
    evidence: &Evidence,
) -> Option<(StopReason, Option<String>)> {
    const CRASHED: StopReason = StopReason::Cause(Cause::Crashed);
    let exit_output = evidence.exception.and_then(Exception::get_exit_output);
    let has_error = evidence.exception.is_some() || evidence.cause.is_some();
    // The exception has only an excerpt of the output, but it may have a separate stderr.
    let find_ending = || {
        let outputs =
            [&*evidence.agent_output].into_iter().chain(exit_output.into_iter().flatten());
        let endings = outputs.map(|output| find_output_ending(output, trajectory, has_error));
        endings.fold(OutputEnding::Unknown, OutputEnding::merge)
    };
    let stated = match evidence.exception {
        Some(exception) => Some(exception.classify(find_ending)),
        None => evidence.cause.map(StopReason::Cause),
    };
    if stated.as_ref().is_some_and(|reason| *reason != CRASHED) {
        return stated.map(|reason| (reason, None));
    }
    if let Some(exception) = evidence.agent_exception.as_ref().filter(|own| own.is_known()) {
        let detail = (!has_error).then(|| format!("the agent ended with {}", exception.name));
        return Some((exception.classify(find_ending), detail));
    }
    // An agent whose last request failed exits with an error, or with none.
    let error_text = match find_ending() {
        OutputEnding::ProviderError(text) => Some(text),
        _ => find_failed_request(trajectory).map(|step| step.text.clone()),
    };
    match error_text {
        Some(text) => Some((provider_error::classify(None, &text), Some(text))),
        None => stated.map(|reason| (reason, None)),
    }
}

fn is_synthetic(step: &Step) -> bool {
    step.model.as_deref() == Some(SYNTHETIC_MODEL)
}

/// Returns the last request of the main conversation, if it failed.
fn find_failed_request(trajectory: &Trajectory) -> Option<&Step> {
    let last = trajectory.steps.iter().rfind(|step| step.is_request() && step.subagent.is_none());
    last.filter(|step| {
        step.role == Role::FailedRequest
            || is_synthetic(step) && provider_error::is_provider_error(&step.text)
    })
}

/// Whether a model answered a request. Without a trajectory, reported output tokens show it.
fn has_reply(trajectory: &Trajectory) -> bool {
    if trajectory.steps.iter().all(|step| step.role == Role::Verifier) {
        return trajectory.trial.output_tokens.is_some_and(|token_count| token_count > 0);
    }
    trajectory.steps.iter().any(|step| step.role == Role::Assistant && !is_synthetic(step))
}
