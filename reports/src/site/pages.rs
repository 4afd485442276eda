//! The pages that both the folder and the viewer have, and how pages point to each other.

use std::collections::HashMap;

use anyhow::Result;
use factory_query::{By, Key, Selection, Summary, Task, literal};
use factory_records::{Trajectory, Trial};
use serde_json::{Value, json};
use thousands::Separable;

use super::{grid, render, scatter, trends, trial};
use crate::{
    Block, Document,
    document::is_numeric,
    figures::{SIMULATED, date, format_total_spend},
    scores::Scores,
};

/// A page with more is of no use to a reader.
const MOST_ROWS: usize = 400;

pub(super) enum Links<'a> {
    Live {
        selector: &'a str,
    },
    /// Only some trials have a page. `root` leads from the page being written to the index.
    Folder {
        root: &'a str,
        selector: &'a str,
        pages: &'a HashMap<&'a str, Vec<&'a Trial>>,
    },
}

pub(super) fn with_query(path: &str, pairs: &[(&str, &str)]) -> String {
    let pairs: Vec<_> = pairs.iter().filter(|(_, value)| !value.is_empty()).collect();
    let query = serde_urlencoded::to_string(pairs).unwrap_or_default();
    if query.is_empty() { path.to_owned() } else { format!("{path}?{query}") }
}

impl Links<'_> {
    pub fn trial(&self, trial: &Trial) -> String {
        match self {
            Self::Live { .. } => format!("/trial/{}", trial.trial_id),
            Self::Folder { root, .. } => format!("{root}trials/{}.html", trial.trial_id),
        }
    }

    /// To a group's trials, or to those of one of its tasks.
    pub fn trials(&self, key: &Key, task: Option<&Task>) -> Option<String> {
        // The family goes with the model.
        let known =
            key.0.iter().filter(|(column, _)| *column != "family" || key.get("model").is_none());
        // An empty glob selects null.
        let known = known.map(|(column, value)| (*column, value.as_deref().unwrap_or_default()));
        match self {
            Self::Live { selector } => {
                let terms = known
                    .chain(task.map(|task| ("task", &*task.name)))
                    .map(|(column, value)| format!("{column}={}", literal(value)));
                let terms: Vec<String> = [selector.to_string()]
                    .into_iter()
                    .filter(|own| !own.is_empty())
                    .chain(terms)
                    .collect();
                Some(with_query("/trials", &[("sel", &terms.join(","))]))
            }
            Self::Folder { pages, .. } => {
                let is_its = |trial: &&&Trial| {
                    let own = [
                        Some(&trial.harness),
                        Some(&trial.harness_hash),
                        trial.provider.as_ref(),
                        trial.model.as_ref(),
                        trial.reasoning_effort.as_ref(),
                        trial.limits.as_ref(),
                    ];
                    let columns = [
                        "harness",
                        "harness_hash",
                        "provider",
                        "model",
                        "reasoning_effort",
                        "limits",
                    ];
                    columns
                        .iter()
                        .zip(own)
                        .all(|(column, own)| key.get(column) == own.map(String::as_str))
                };
                pages.get(&*task?.hash)?.iter().find(is_its).map(|trial| self.trial(trial))
            }
        }
    }

    /// `name` is that of the template, and of the entry in the navigation that it belongs to.
    pub fn page(&self, name: &str, title: &str, mut values: Value) -> Result<String> {
        let (Self::Live { selector } | Self::Folder { selector, .. }) = self;
        let is_live = matches!(self, Self::Live { .. });
        let entries: &[_] = match self {
            Self::Live { .. } => &[
                ("overview", "Overview"),
                ("runs", "Runs"),
                ("grid", "Tasks"),
                ("trends", "Trends"),
                ("trials", "Trials"),
                ("search", "Search"),
                ("compare", "Compare"),
                ("causes", "Causes"),
                ("proposals", "Proposals"),
                ("missions", "Missions"),
            ],
            Self::Folder { .. } => &[
                ("overview", "Overview"),
                ("grid", "Tasks"),
                ("trends", "Trends"),
                ("trials", "Failures"),
            ],
        };
        let entry = |&(page, text): &(&str, &str)| {
            let href = match self {
                Self::Live { .. } => with_query(
                    &format!("/{}", page.trim_start_matches("overview")),
                    &[("sel", selector)],
                ),
                Self::Folder { root, .. } => {
                    format!("{root}{}.html", page.replace("overview", "index"))
                }
            };
            json!({"href": href, "text": text, "is_here": page == name})
        };
        values["page"] = json!({"title": title, "is_live": is_live, "selector": selector, "navigation": entries.iter().map(entry).collect::<Value>(), "simulated_note": SIMULATED});
        render(&format!("{name}.html"), values)
    }

    pub fn overview(&self, selection: &Selection, by: &[By], k: Option<u64>) -> Result<String> {
        let mut summary = Summary::of(selection, &By::columns(by))?;
        let total: factory_query::Tally = summary.groups.iter().map(|group| &group.total).sum();
        let graded: factory_query::Tally = summary.graded().map(|group| &group.total).sum();
        let all_rows = summary.groups.len();
        summary.groups.truncate(MOST_ROWS);
        let mut scores = Scores::of(&summary, k);
        scores.rows.sort_by(|a, b| {
            a.task_set
                .cmp(&b.task_set)
                .then(b.rate().unwrap_or(-1.0).total_cmp(&a.rate().unwrap_or(-1.0)))
        });
        let hrefs = |is_real_use: bool| {
            let rows = scores.rows.iter().filter(|row| row.group.is_real_use == is_real_use);
            rows.map(|row| self.trials(&row.group.key, None)).collect::<Value>()
        };
        let (mut blocks, mut is_real_use) =
            (blocks(&scores.blocks()), summary.graded().next().is_none());
        for block in &mut blocks {
            is_real_use |= block.get("heading").is_some();
            block["hrefs"] = hrefs(is_real_use);
        }
        let by: Vec<String> = by.iter().map(By::to_string).collect();
        let values = json!({
            "totals": [
                ["Trials", total.planned.separate_with_commas()],
                ["Measured", crate::figures::percent((graded.planned > 0).then(|| graded.measured as f64 / graded.planned as f64))],
                ["Spend", format_total_spend(&total)],
                ["Latest run", selection.runs.last().map_or(String::new(), |latest| format!("{:.10}", date(latest.run.started_at)))],
            ],
            "sections": scatter::charts(&scores.rows, self),
            "blocks": blocks,
            "by": by.join(","),
            "all_rows": (all_rows > MOST_ROWS).then_some([MOST_ROWS, all_rows]),
            "simulated": total.simulated,
        });
        self.page("overview", "Overview", values)
    }

    pub fn grid(&self, selection: &Selection) -> Result<String> {
        let summary = Summary::of(selection, &By::columns(By::USUAL))?;
        let simulated = summary.groups.iter().any(|group| group.total.simulated);
        self.page(
            "grid",
            "Tasks",
            json!({"grids": grid::grids(&summary, self), "simulated": simulated}),
        )
    }

    pub fn trends(&self, selection: &Selection) -> Result<String> {
        self.page("trends", "Trends", trends::trends(selection)?)
    }

    /// A live page. The first column of a table leads to what it names.
    pub fn document(
        &self,
        name: &str,
        title: &str,
        document: &Document,
        mut values: Value,
    ) -> Result<String> {
        let (Self::Live { selector } | Self::Folder { selector, .. }) = self;
        let mut shown = blocks(&document.blocks);
        for (block, shown) in document.blocks.iter().zip(&mut shown) {
            let Block::Table { headers, rows } = block else { continue };
            let href = |row: &Vec<String>| match headers[0].as_str() {
                "Cause" => Some(with_query("/causes", &[("sel", selector), ("cause", &row[0])])),
                "Trial" | "Example" => Some(format!("/trial/{}", row[0])),
                "Mission" => Some(format!("/mission/{}", row[0])),
                "Proposal" => Some(format!("/proposal/{}", row[0])),
                "Control, treatment" => Some(format!("/pair/{}", row[0].replace(' ', "/"))),
                _ => None,
            };
            shown["hrefs"] = rows.iter().map(href).collect();
        }
        values["blocks"] = json!(shown);
        self.page(name, title, values)
    }

    /// `values` says how the list goes on.
    pub fn list(&self, title: &str, trials: &[Trial], mut values: Value) -> Result<String> {
        values["trials"] = trials.iter().map(|one| trial::row(one, self)).collect();
        values["simulated"] = json!(trials.iter().any(|trial| trial.simulated));
        self.page("trials", title, values)
    }

    /// `values` says what only the viewer knows.
    pub fn trajectory(&self, whole: &Trajectory, mut values: Value) -> Result<String> {
        values["simulated"] = json!(whole.trial.simulated);
        values["trial"] = trial::whole(whole, self, "s");
        if values["refreshes"] == true {
            (values["trial"]["outcome"], values["trial"]["cause"]) =
                (json!("running"), Value::Null);
        }
        self.page("trial", &whole.trial.task, values)
    }
}

/// A document's blocks, with which columns hold numbers.
pub(super) fn blocks(blocks: &[Block]) -> Vec<Value> {
    let block = |block: &Block| {
        let mut value = json!(block);
        if let Block::Table { headers, rows } = block {
            value["numeric"] = (0..headers.len()).map(|column| is_numeric(rows, column)).collect();
        }
        value
    };
    blocks.iter().map(block).collect()
}
