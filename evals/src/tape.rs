//! One try's journal, and what the try has used so far.

use std::path::PathBuf;

use anyhow::Result;
use factory_agent::{Limits, Used};
use factory_records::{Entry, Role, Step, Trial};
use factory_store::Journal;
use tokio_util::sync::CancellationToken;

use crate::{
    answer_access::AnswerAccess, attribution::RequestHistory, budget::Budget, grade::Finding,
};

pub(crate) struct Tape<'a> {
    journal: Journal,
    pub budget: &'a Budget,
    stop: &'a CancellationToken,
    written: Result<()>,
    /// The folder for this try's artifacts.
    pub artifacts: PathBuf,
    pub notes: Vec<String>,
    pub steps: u32,
    cost_usd: f64,
    turns: u32,
    tokens: u64,
    /// Whether an agent may have done anything in the sandbox.
    pub has_acted: bool,
    /// Which models have answered.
    pub requests: RequestHistory,
    /// The calls that may have read the task's answer.
    pub answer_access: AnswerAccess,
    /// What the checks for tampering found, in each step so far.
    pub findings: Vec<Finding>,
    /// What it has cost so far was paid by its leader.
    pub is_following: bool,
    pub spent_usd: f64,
}

impl<'a> Tape<'a> {
    pub fn new(
        journal: Journal,
        budget: &'a Budget,
        stop: &'a CancellationToken,
        artifacts: PathBuf,
    ) -> Self {
        Self {
            journal,
            budget,
            stop,
            written: Ok(()),
            artifacts,
            notes: Vec::new(),
            steps: 0,
            cost_usd: 0.0,
            turns: 0,
            tokens: 0,
            has_acted: false,
            requests: RequestHistory::default(),
            answer_access: AnswerAccess::default(),
            findings: Vec::new(),
            is_following: false,
            spent_usd: 0.0,
        }
    }

    pub fn write(&mut self, mut entry: Entry) {
        if self.written.is_ok() {
            // Spending must stop if it cannot be recorded.
            self.written = self.journal.append(&mut entry).inspect_err(|_| self.stop.cancel());
        }
        match entry {
            Entry::Step(step) => {
                self.steps += 1;
                self.answer_access.record_step(self.steps, &step);
                self.requests.record(&step);
                self.turns += u32::from(step.role == Role::Assistant);
                self.tokens += step.get_charged_tokens();
                self.cost_usd += step.get_charged_usd();
                if !self.is_following {
                    self.spent_usd += step.get_charged_usd();
                    self.budget.charge(step.get_charged_usd());
                }
            }
            Entry::Requesting(_) => self.is_following = false,
            Entry::ToolCall(call) => {
                self.has_acted = true;
                self.answer_access.record_call(&call);
            }
            _ => {}
        }
    }

    pub fn say(&mut self, role: Role, text: String) {
        self.write(Entry::Step(Step { role, text, ..Step::default() }));
    }

    /// A trial's limits hold over all its steps together.
    pub fn left_of(&self, limits: Limits) -> Limits {
        limits.after(Used { turns: self.turns, tokens: self.tokens, cost_usd: self.cost_usd })
    }

    /// Gives the journal to commit, whether or not all of it could be written.
    pub fn close(mut self, trial: &mut Trial) -> (PathBuf, Result<()>) {
        let details: Vec<String> =
            trial.detail.take().into_iter().chain(self.notes.drain(..)).collect();
        trial.detail = (!details.is_empty()).then(|| details.join("; "));
        self.write(Entry::Trial(Box::new(trial.clone())));
        (self.journal.close(), self.written)
    }
}
