//! The exception types of Harbor, LiteLLM and mini-swe-agent. Pure.

use factory_records::Cause;

use super::{StopReason, agent_output::OutputEnding, provider_error};

/// Exception names, without the suffix `Error`. An export uses the first name of each cause.
const EXCEPTION_NAMES: [(Cause, &str); 19] = [
    (Cause::Timeout, "AgentTimeout"),
    (Cause::ContextFull, "ContextWindowExceeded ContextLengthExceeded"),
    (Cause::TokenLimit, "OutputTokenExceeded OutputLengthExceeded"),
    (Cause::TurnLimit, "TurnLimit LimitsExceeded"),
    (Cause::CostLimit, "CostLimit"),
    (Cause::Repeating, "AgentRepeating"),
    (Cause::Silent, "AgentSilent"),
    (Cause::NoRequest, "AgentNoRequest"),
    (Cause::Idle, "AgentIdle"),
    (Cause::BadRequest, "AgentBadRequest"),
    (Cause::Tampered, "AgentTampered"),
    (Cause::Crashed, "NonZeroAgentExitCode"),
    (Cause::Wrecked, "SandboxWrecked MemoryLimitExceeded SandboxLikelyOutOfMemory"),
    (Cause::Sandbox, "SandboxBuildFailed"),
    (Cause::Rebuild, "SandboxRebuildFailed"),
    (Cause::Moderation, "ContentPolicyViolation AgentSafetyRefusal"),
    (Cause::Cancelled, "Cancelled KeyboardInterrupt"),
    (Cause::Verifier, "VerifierOutputParse VerifierTimeout RewardFileNotFound RewardFileEmpty"),
    (
        Cause::Provider,
        "Api NetworkConnection AgentAuthentication Authentication ModelNotFound NotFound RateLimit \
         BadRequest InternalServer ServiceUnavailable BadGateway Overloaded Timeout PermissionDenied \
         UnprocessableEntity UnsupportedParams UnsupportedModelParameters BudgetExceeded Retry UnknownApi",
    ),
];
/// The set of names is open, so the rest go by these words in the name, or by how the message starts.
const SANDBOX_WORDS: &str = "sandbox environment healthcheck agentsetup addtests downloadverifier daytona \
    modal e2b runloop gke kubernetes ssh grpc infrastructure docker";
const SANDBOX_PREFIXES: [&str; 2] = ["docker compose command failed", "infrastructure api"];
const PROVIDER_WORDS: [&str; 3] = ["litellm.", "error code: 4", "error code: 5"];
/// Names that say only that a request failed.
const GENERIC_API_NAMES: [&str; 3] = ["ApiError", "UnknownApiError", "RetryError"];

/// How far a trial had got.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Stage {
    Setup,
    Agent,
    Verifier,
}

/// An exception that a source recorded.
pub(crate) struct Exception {
    /// The name of its class.
    pub name: String,
    pub message: String,
    /// Empty if the source has none.
    pub traceback: String,
    pub stage: Stage,
}

impl Exception {
    /// Whether the name alone gives a cause.
    pub(super) fn is_known(&self) -> bool {
        find_cause_by_name(&self.name).is_some()
    }

    /// Returns stdout and stderr, if the message is Harbor's for an agent that exited with an error.
    /// The command line before them is left out, since it contains the task's text.
    pub(super) fn get_exit_output(&self) -> Option<[&str; 2]> {
        let message = self.message.strip_prefix("Command failed (exit ")?;
        let (message, stderr) = message.rsplit_once("\nstderr: ").unwrap_or((message, ""));
        let stdout = message.rsplit_once("\nstdout: ").map_or("", |(_, stdout)| stdout);
        Some([stdout, stderr])
    }

    /// Returns why the trial stopped. `find_ending` reads the end of the agent's output.
    pub(super) fn classify(&self, find_ending: impl Fn() -> OutputEnding) -> StopReason {
        let name = self.name.to_lowercase();
        let prefix = format!("{:.80}", self.message).to_lowercase();
        let is_sandbox_error = SANDBOX_WORDS.split(' ').any(|word| name.contains(word))
            || SANDBOX_PREFIXES.iter().any(|start| prefix.starts_with(start));
        let is_client_error = self.get_exit_output().is_none()
            && PROVIDER_WORDS.iter().any(|word| prefix.contains(word));
        StopReason::Cause(match find_cause_by_name(&self.name) {
            Some(Cause::Cancelled) => Cause::Cancelled,
            // A sandbox's own API raises errors by the same names as a model's.
            _ if self.stage == Stage::Setup => Cause::Sandbox,
            Some(Cause::Provider) => return self.classify_request_error(find_ending),
            Some(cause) => cause,
            None if is_sandbox_error => Cause::Sandbox,
            None if is_client_error => return self.classify_request_error(find_ending),
            None if self.stage == Stage::Verifier => Cause::Verifier,
            None => Cause::Crashed,
        })
    }

    fn classify_request_error(&self, find_ending: impl Fn() -> OutputEnding) -> StopReason {
        if self.get_exit_output().is_none() {
            let wrapped = provider_error::find_wrapped_error(&self.message, &self.traceback);
            let status = provider_error::find_class_status(&self.name);
            return provider_error::classify(status, wrapped.unwrap_or(&self.message));
        }
        // Harbor chose the name by searching the whole output, which can include tool results.
        match find_ending() {
            OutputEnding::ProviderError(text) if GENERIC_API_NAMES.contains(&&*self.name) => {
                provider_error::classify(None, &text)
            }
            OutputEnding::OtherError => StopReason::Cause(Cause::Crashed),
            _ => StopReason::Cause(Cause::Provider),
        }
    }
}

fn find_cause_by_name(exception_name: &str) -> Option<Cause> {
    // LiteLLM's is `Timeout`. This one is Python's own, which anything may raise.
    if exception_name == "TimeoutError" {
        return None;
    }
    let name = exception_name.trim_end_matches("Error");
    let entry =
        EXCEPTION_NAMES.iter().find(|(_, names)| names.split(' ').any(|known| known == name));
    let is_api_error = name.to_lowercase().starts_with("api");
    entry.map(|(cause, _)| *cause).or(is_api_error.then_some(Cause::Provider))
}

/// Returns the exception type that an export gives for `cause`.
pub(crate) fn get_exception_name(cause: Cause) -> String {
    let entry = EXCEPTION_NAMES.iter().find(|(listed, _)| *listed == cause);
    let name = entry.and_then(|(_, names)| names.split(' ').next());
    format!("{}Error", name.expect("every cause has an exception name"))
}

#[cfg(test)]
mod tests {
    use factory_evals::attribute_fault;
    use strum::VariantArray;

    use super::*;

    fn attribute(name: &str, message: &str, traceback: &str, stage: Stage) -> Cause {
        let exception = Exception {
            name: name.to_owned(),
            message: message.to_owned(),
            traceback: traceback.to_owned(),
            stage,
        };
        match exception.classify(|| OutputEnding::Unknown) {
            StopReason::Cause(cause) => cause,
            StopReason::Fault(fault) => attribute_fault(&fault, true),
        }
    }

    #[test]
    fn unknown_exception_is_attributed_by_stage() {
        let stages = [Stage::Setup, Stage::Agent, Stage::Verifier];
        assert_eq!(
            stages.map(|stage| attribute("RuntimeError", "it broke", "", stage)),
            [Cause::Sandbox, Cause::Crashed, Cause::Verifier]
        );
    }

    #[test]
    fn exception_is_attributed_by_name_message_and_traceback() {
        let retry = "RetryError[<Future at 0x1 state=finished raised BadRequestError>]";
        let exit =
            "Command failed (exit 1): run 'Widen the context window'\nstdout: \nstderr: None";
        for (name, message, traceback, expected) in [
            ("TimeoutError", "no attribute 'environment'", "", Cause::Crashed),
            ("DaytonaError", "", "", Cause::Sandbox),
            ("BadRequestError", "prompt is too long", "", Cause::ContextFull),
            ("BadRequestError", "a tool result has no call", "", Cause::BadRequest),
            ("UnprocessableEntityError", "", "", Cause::BadRequest),
            ("RateLimitError", "the limit is status 400", "", Cause::Provider),
            ("LlmError", "Error code: 400 - roles must alternate", "", Cause::BadRequest),
            ("RetryError", retry, "BadRequestError: roles must alternate", Cause::BadRequest),
            ("RetryError", retry, "BadRequestError: credit balance is\ntoo low", Cause::Provider),
            ("ApiRateLimitError", exit, "", Cause::Provider),
        ] {
            assert_eq!(attribute(name, message, traceback, Stage::Agent), expected, "{message}");
        }
    }

    #[test]
    fn every_exported_cause_is_read_back() {
        for &cause in Cause::VARIANTS {
            assert_eq!(attribute(&get_exception_name(cause), "", "", Stage::Agent), cause);
        }
    }
}
