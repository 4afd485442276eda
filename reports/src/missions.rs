//! A mission: how it stands, and what has just happened in it.

use factory_agent::Role;
use factory_mission::{Event, Feature, Mission, Remedy, Spend, Status};
use serde_json::{Value, json};

use crate::{
    Block, Document,
    document::rows_of,
    figures::{SIMULATED, counted, dollars, format_spend, listed},
};

pub(crate) fn cost(spend: &Spend) -> String {
    let reported_usd = (spend.unpriced < spend.requests.max(1)).then_some(spend.usd);
    format_spend(reported_usd, spend.unpriced > 0, spend.estimated_usd)
}

/// With what only a live process makes true.
pub(crate) struct Standing<'a> {
    pub mission: &'a Mission,
    pub is_running: bool,
    /// Each, and the state of its gate.
    pub milestones: Vec<(&'a str, &'static str)>,
}

impl<'a> Standing<'a> {
    pub fn of(mission: &'a Mission) -> Self {
        let (is_running, progress) = (mission.folder.is_running(), &mission.progress);
        let gate = |(name, has_passed): (&'a str, bool)| {
            let is_held = [Role::Reviewer, Role::Tester]
                .iter()
                .any(|role| progress.under_way.contains(&(*role, name.to_owned())));
            match progress.gates.get(name) {
                _ if has_passed => (name, "passed"),
                _ if is_running && is_held => (name, "running"),
                Some(gate) if gate.was_rejected => (name, "failed"),
                _ => (name, "pending"),
            }
        };
        Self {
            mission,
            is_running,
            milestones: progress.milestones(&mission.plan).into_iter().map(gate).collect(),
        }
    }

    pub fn state(&self) -> &'static str {
        match &self.mission.progress {
            _ if self.milestones.iter().all(|(_, gate)| *gate == "passed") => "finished",
            _ if self.is_running => "running",
            progress if progress.base.is_none() => "planned",
            progress if progress.stuck.is_some() => "stuck",
            _ => "paused",
        }
    }

    pub fn status(&self, feature: &Feature) -> String {
        let is_begun =
            self.mission.progress.under_way.contains(&(Role::Worker, feature.id.clone()));
        if self.is_running && is_begun { "running".to_owned() } else { feature.status.to_string() }
    }

    /// Done, and all that are not cancelled.
    pub fn count(&self) -> [usize; 2] {
        let plan = &self.mission.plan;
        [
            plan.with_status(Status::Done).count(),
            plan.features.len() - plan.with_status(Status::Cancelled).count(),
        ]
    }

    fn headline(&self) -> Block {
        let (Mission { folder, progress, .. }, [done, all], state) =
            (self.mission, self.count(), self.state());
        let (name, budget) = (
            folder.name(),
            progress.budget_usd.map(|budget| format!(" of {}", dollars(Some(budget), false))),
        );
        let spent = format!("{}{}", cost(&progress.total), budget.unwrap_or_default());
        Block::notes([
            (
                true,
                format!(
                    "{name} is {state}: {done} of {} done. Spent: {spent}.",
                    counted(all, "feature")
                ),
            ),
            (state == "stuck", format!("Why: {}", progress.stuck.as_deref().unwrap_or_default())),
            (state == "finished", format!("To take the work: git merge mission/{name}")),
        ])
    }

    pub fn blocks(&self) -> Vec<Block> {
        let Mission { plan, progress, .. } = self.mission;
        let feature = |one: &Feature| {
            let spent = progress.by_feature.get(&one.id).map(cost).unwrap_or_default();
            let what = format!("{:.80}", one.description.trim().lines().next().unwrap_or_default());
            vec![
                one.id.clone(),
                one.milestone.clone(),
                self.status(one),
                listed(one.dependencies.iter()),
                spent,
                what,
            ]
        };
        let gate = |(name, state): &(&str, &str)| {
            let gate = progress.gates.get(*name);
            let failing =
                gate.and_then(|gate| gate.rounds.last()).map(|round| listed(round.failing.keys()));
            vec![
                name.to_string(),
                state.to_string(),
                gate.map_or(0, |gate| gate.held).to_string(),
                failing.unwrap_or_default(),
            ]
        };
        let role = |(role, spend): (&Role, &Spend)| {
            vec![
                role.to_string(),
                progress.models.get(role).cloned().unwrap_or_default(),
                spend.requests.to_string(),
                cost(spend),
            ]
        };
        let issues = progress
            .open_issues
            .iter()
            .map(|issue| (true, format!("Open issue from {}: {:.300}", issue.feature, issue.text)));
        let failures = plan.with_status(Status::Failed).filter_map(|one| {
            Some((true, format!("{} failed: {:.300}", one.id, progress.failures.get(&one.id)?)))
        });
        vec![
            self.headline(),
            Block::table(
                &["Milestone", "Gate", "Rounds", "Failing"],
                self.milestones.iter().map(gate),
            ),
            Block::table(
                &["Feature", "Milestone", "Status", "After", "Cost", "What"],
                plan.features.iter().map(feature),
            ),
            Block::table(&["Role", "Model", "Requests", "Cost"], progress.by_role.iter().map(role)),
            Block::notes(failures.chain(issues)),
        ]
    }
}

pub fn mission(mission: &Mission) -> Document {
    let (standing, Mission { plan, progress, folder, .. }) = (Standing::of(mission), mission);
    let known = |spend: &Spend| (spend.unpriced == 0).then_some(spend.usd);
    let feature = |one: &Feature| {
        let cost_usd = progress.by_feature.get(&one.id).map_or(Some(0.0), known);
        json!({"id": one.id, "milestone": one.milestone, "status": standing.status(one), "dependencies": one.dependencies, "cost_usd": cost_usd, "description": one.description})
    };
    let milestone = |(name, gate): &(&str, &str)| json!({"name": name, "gate": gate, "rounds": progress.gates.get(*name).map_or(0, |gate| gate.held)});
    let role = |(role, spend): (&Role, &Spend)| json!({"role": role, "model": progress.models.get(role), "requests": spend.requests, "cost_usd": known(spend)});
    let data = json!({
        "name": folder.name(),
        "state": standing.state(),
        "why": progress.stuck,
        "branch": format!("mission/{}", folder.name()),
        "cost_usd": known(&progress.total),
        "estimated_cost_usd": progress.total.estimated_usd,
        "budget_usd": progress.budget_usd,
        "simulated": progress.simulated,
        "milestones": standing.milestones.iter().map(milestone).collect::<Value>(),
        "features": plan.features.iter().map(feature).collect::<Value>(),
        "roles": progress.by_role.iter().map(role).collect::<Value>(),
        "open_issues": progress.open_issues,
    });
    let mut blocks = standing.blocks();
    blocks.push(Block::notes([(progress.simulated, SIMULATED)]));
    Document { blocks, csv: Some(rows_of(&data["features"])), data }
}

pub fn mission_news(event: &Event) -> Option<String> {
    Some(match event {
        Event::Began { role, subject, simulated, .. } => {
            format!("{subject}: the {}{role} begins", if *simulated { "simulated " } else { "" })
        }
        Event::Conflicted { feature, conflict } => {
            format!("{feature}: conflicts in {}", listed(conflict.files.iter()))
        }
        Event::Merged { feature } => format!("{feature}: merged"),
        Event::Failed { feature, why, .. } => format!("{feature}: failed, as {why:.300}"),
        Event::Passed { milestone, .. } => format!("{milestone}: passed its gate"),
        Event::Rejected { milestone, round, repeat, remedy, .. } => {
            let next = match remedy {
                Remedy::Widen => "; one worker now gets the whole story",
                Remedy::Replan => "; it is to be replanned",
                Remedy::Fix | Remedy::Stop => "",
            };
            let circle = repeat
                .as_ref()
                .map(|repeat| format!("\n{milestone}: going in circles, as {repeat}{next}"));
            format!(
                "{milestone}: failed its gate on {}{}",
                listed(round.failing.keys()),
                circle.unwrap_or_default()
            )
        }
        Event::Replanned { milestone, replan } => {
            let dismissed = replan.issues.iter().filter_map(|ruling| {
                Some(format!(
                    "\n  issue {} dismissed: {:.200}",
                    ruling.id,
                    ruling.dismissed.as_ref()?
                ))
            });
            format!(
                "{milestone}: replanned, with {} written and {} cancelled{}",
                counted(replan.features.len(), "feature"),
                replan.cancel.len(),
                dismissed.collect::<String>()
            )
        }
        _ => return None,
    })
}
