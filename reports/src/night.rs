//! One screen on a night's work, with what needs an engineer first.

use factory_evals::{Checkup, Mark};
use factory_experiments::Dossier;
use factory_proposals::Rise;
use factory_query::{Gate, GateRow, Summary, Tally};
use factory_stats::{Standing, sequential::Recommendation};
use serde_json::json;

use crate::{
    Block, Document,
    experiments::advice,
    failures::section,
    figures::{SIMULATED, counted, dollars, format_spend, listed, percent},
    integrity::describe_integrity,
    scores::model,
};

#[derive(Default)]
pub struct Night {
    pub name: String,
    pub checkups: Vec<Checkup>,
    pub scores: Option<Summary>,
    /// None on a night with no baseline, too.
    pub gate: Option<Gate>,
    pub has_no_baseline: bool,
    pub rises: Vec<Rise>,
    pub dossiers: Vec<Dossier>,
    /// Each stage that failed or stopped short, and why.
    pub missing: Vec<(&'static str, String)>,
    /// What was left undone on purpose.
    pub skipped: Vec<String>,
    pub spend_usd: f64,
    /// The cost of unreported usage. It is not part of `spend_usd`.
    pub estimated_spend_usd: f64,
    pub budget_usd: Option<f64>,
    pub site: Option<String>,
}

impl Night {
    pub fn standing(&self) -> Standing {
        let own = if self.missing.is_empty() { Standing::Skipped } else { Standing::Unmeasured };
        self.gate.iter().map(Gate::standing).fold(own, Standing::max)
    }

    fn rows(&self, is_it: impl Fn(&GateRow) -> bool) -> Vec<String> {
        let rows = self.gate.iter().flat_map(|gate| &gate.rows).filter(|row| is_it(row));
        rows.map(|row| {
            format!("{} on {}", row.key.get("harness").unwrap_or_default(), model(&row.key, false))
        })
        .collect()
    }

    /// What it is, and the command to start with.
    fn needs(&self) -> Vec<[String; 2]> {
        let (name, mut needs) = (&self.name, Vec::new());
        if self.gate.as_ref().is_some_and(|gate| gate.standing() == Standing::Regressed) {
            let rows = self.rows(|row| row.standing() == Standing::Regressed);
            let which = if rows.is_empty() {
                "the score of all rows together".to_owned()
            } else {
                listed(rows)
            };
            needs.push([
                format!("Regressed: {which}. Fix it, or accept it."),
                format!("factory gate {name}"),
            ]);
        }
        needs.extend(self.rises.iter().map(|Rise { harness, cause, shares: [before, after] }| {
            let what = format!(
                "With it, {cause} rose from {} to {} of {harness}'s trials.",
                percent(Some(*before)),
                percent(Some(*after))
            );
            [what, format!("factory failures {name} --cause '{}'", cause.replace('\'', r"'\''"))]
        }));
        if self.has_no_baseline {
            needs.push([
                "There is no baseline yet, so nothing was gated.".to_owned(),
                format!("factory gate {name} --accept"),
            ]);
        }
        let new = self.gate.iter().flat_map(|gate| &gate.rows).filter(|row| {
            row.checks.is_err() && row.standing() == Standing::Skipped && row.totals[1].measured > 0
        });
        let new: Vec<&str> = new
            .filter(|_| !self.gate.iter().any(|gate| gate.baseline_runs.contains(name)))
            .filter_map(|row| row.key.get("model"))
            .collect();
        // A night that regressed is no baseline for them either.
        if !new.is_empty() && self.standing() != Standing::Regressed {
            needs.push([
                format!("No baseline yet: {}.", listed(&new)),
                format!("factory gate '{name},model={{{}}}' --accept", new.join(",")),
            ]);
        }
        for checkup in self.checkups.iter().filter(|checkup| {
            checkup.count(&[Mark::Fail, Mark::Rejected]) > 0 && !checkup.simulated
        }) {
            let id = format!("{}/{}", checkup.provider, checkup.model);
            needs.push([
                format!(
                    "The new model {id} passed {} of {} checks.",
                    checkup.count(&[Mark::Pass]),
                    checkup.results.len()
                ),
                format!("factory models check {id}"),
            ]);
        }
        for Dossier { proposal, findings, decision, .. } in &self.dossiers {
            let Some(findings) = findings.as_ref().filter(|findings| findings.is_over) else {
                continue;
            };
            let has_lapsed =
                findings.is_recheck && findings.recommendation == Recommendation::Reject;
            let is_open = decision
                .as_ref()
                .map_or(findings.recommendation != Recommendation::GatherMore, |one| {
                    has_lapsed && one.choice == factory_experiments::Choice::Approved
                });
            needs.extend(is_open.then(|| {
                [
                    format!("Recommended: {}. {}", advice(findings), proposal.idea.title),
                    format!("factory review {}", proposal.id),
                ]
            }));
        }
        needs
    }
}

pub fn night(night: &Night) -> Document {
    let total: Tally =
        night.scores.iter().flat_map(|scores| &scores.groups).map(|group| &group.total).sum();
    let (standing, needs) = (night.standing(), night.needs());
    let headline = match standing {
        Standing::Regressed => "regressed",
        Standing::Unmeasured => "incomplete",
        Standing::Skipped => "not gated",
        Standing::Passed => "no regression",
    };
    let checked: Vec<String> =
        night.checkups.iter().map(|one| format!("{}/{}", one.provider, one.model)).collect();
    let untested = night
        .dossiers
        .iter()
        .filter(|one| one.findings.is_none() && one.decision.is_none())
        .count();
    let budget = night.budget_usd.map(|budget| format!(" of {}", dollars(Some(budget), false)));
    let facts = [
        (
            night.scores.is_some() && total.measured == 0,
            format!("None of {} trials was measured.", total.planned),
        ),
        (
            total.measured > 0,
            format!(
                "{} of {} trials measured; {} passed.",
                total.measured,
                total.planned,
                percent(total.count().rate())
            ),
        ),
        (!checked.is_empty(), format!("Checked and added: {}.", listed(&checked))),
        (untested > 0, format!("{} not yet tested.", counted(untested, "proposal"))),
        (
            true,
            format!(
                "Spent {}{}.",
                format_spend(
                    Some(night.spend_usd),
                    total.unknown_spends > 0,
                    night.estimated_spend_usd
                ),
                budget.unwrap_or_default()
            ),
        ),
        (night.site.is_some(), format!("The site: {}", night.site.as_deref().unwrap_or_default())),
        (needs.is_empty() && night.missing.is_empty(), "Nothing needs an engineer.".to_owned()),
    ];
    let notes = night
        .skipped
        .iter()
        .map(|why| (true, why.clone()))
        .chain(describe_integrity([&total].into_iter()))
        .chain([(total.simulated, SIMULATED.to_owned())]);
    let mut blocks = vec![Block::Heading(format!("{}: {headline}", night.name))];
    blocks.extend(section(
        "Needs an engineer",
        &["What", "Start with"],
        needs.iter().map(|need| need.to_vec()),
    ));
    blocks.extend(section(
        "Missing",
        &["Stage", "Why"],
        night
            .missing
            .iter()
            .map(|(stage, why)| vec![stage.to_string(), why.replace("\nhint: ", "; ")]),
    ));
    blocks.push(Block::notes(facts.into_iter().chain(notes)));
    let data = json!({
        "run": night.name, "standing": standing, "measured": total.measured, "planned": total.planned, "checked": checked, "traced": night.rises,
        "needs": needs.iter().map(|[what, command]| json!({"what": what, "command": command})).collect::<Vec<_>>(),
        "missing": night.missing.iter().map(|(stage, why)| json!({"stage": stage, "why": why})).collect::<Vec<_>>(),
        "skipped": night.skipped, "spend_usd": night.spend_usd, "estimated_spend_usd": night.estimated_spend_usd, "site": night.site, "simulated": total.simulated,
        "flagged": total.flagged, "tampered": total.tampered,
    });
    Document::new(blocks, data)
}
