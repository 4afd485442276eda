//! The orchestrator, which is called only for what a program cannot decide.

use anyhow::Result;
use factory_agent::Role;
use factory_records::Cause;

use super::Director;
use crate::{
    Event, Mission, Status,
    answers::{Replan, stated},
    crew::Question,
    prompts::{self, Agenda},
};

/// The rest wait for the next call.
const ISSUES_A_CALL: usize = 100;

impl Director<'_> {
    pub(super) fn needs_replan(&self, milestone: &str) -> bool {
        self.office.with(|Mission { plan, progress, .. }| {
            !progress.open_issues.is_empty()
                || plan.with_status(Status::Failed).next().is_some()
                || progress.gates.get(milestone).is_some_and(|gate| gate.wants_replan)
        })
    }

    pub(super) async fn replan(&self, milestone: &str) -> Result<()> {
        let (prompt, issues, is_circling, replans) =
            self.office.with(|Mission { plan, progress, .. }| {
                let gate = progress.gates.get(milestone);
                let rounds =
                    gate.filter(|gate| gate.wants_replan).map_or(&[][..], |gate| &gate.rounds);
                let issues: Vec<_> =
                    progress.open_issues.iter().take(ISSUES_A_CALL).cloned().collect();
                let why =
                    |id| progress.failures.get(id).map_or("a person marked it so", String::as_str);
                let failures =
                    plan.with_status(Status::Failed).map(|one| (one, why(&one.id))).collect();
                let agenda = Agenda {
                    milestone,
                    issues: &issues,
                    failures,
                    rounds,
                    skill_feedback: progress.skill_feedback.iter().collect(),
                };
                (
                    prompts::orchestrator(plan, agenda),
                    issues,
                    !rounds.is_empty(),
                    gate.map_or(0, |gate| gate.replans),
                )
            });
        if replans >= self.office.crew.settings().max_replans.get() {
            let why = format!(
                "`{milestone}` was replanned {replans} times, and its workers still fail or report issues"
            );
            return Err(self.office.stuck(Cause::Repeating, why));
        }
        let faults = |replan: &Replan| {
            self.office.with(|mission| {
                replan.faults(&mission.plan, &issues, is_circling.then_some(milestone))
            })
        };
        let answer = self.aside(async |worktree| {
            let place = &self.site.place(&worktree);
            let question = Question {
                role: Role::Orchestrator,
                subject: milestone,
                place,
                prompt,
                faults: &faults,
                aside: None,
            };
            self.office.ask(question, |_| ()).await
        });
        let replan = answer.await?.map_err(|why| self.office.stuck(Cause::Crashed, why))?;
        match stated(&replan.stop) {
            Some(why) => Err(self
                .office
                .stuck(Cause::Repeating, format!("the orchestrator needs a person: {why}"))),
            None => self.amend(Event::Replanned { milestone: milestone.to_owned(), replan }),
        }
    }
}
