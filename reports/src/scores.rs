//! Score, cost and time for each group of trials.

use std::collections::HashMap;

use factory_query::{Group, Key, Summary, Tally};
use factory_stats::{
    Count, Estimate, Interval, Repeats, Sample, mean_on_suite, rate_across_tasks, rate_on_suite,
};
use serde_json::{Map, Value, json};

use crate::{
    Block, Document,
    figures::{self, SIMULATED, counted, dollars, percent, range, seconds, tokens},
    integrity::describe_integrity,
};

const CONFIDENCE: f64 = 0.95;
/// A longer streak says little more, and a year of nights would make k 365.
const LARGEST_USUAL_K: u64 = 5;

/// A group with its statistics.
pub(crate) struct Score<'a> {
    pub group: &'a Group,
    /// One for each heading.
    pub names: Vec<String>,
    pub on_suite: Option<Interval>,
    across_tasks: Option<Interval>,
    repeats: Option<Repeats>,
    pub cost: Option<Estimate>,
    pub time: Option<Estimate>,
    /// Which set of tasks it ran, where the rows differ in that.
    pub task_set: Option<usize>,
}

pub(crate) struct Scores<'a> {
    summary: &'a Summary,
    headings: Vec<&'static str>,
    k: u64,
    pub rows: Vec<Score<'a>>,
}

/// `k` is for pass@k. Without it, it is the fewest attempts that any row planned for a task.
pub fn scores(summary: &Summary, k: Option<u64>) -> Document {
    let scores = Scores::of(summary, k);
    Document::new(
        scores.blocks(),
        scores.rows.iter().map(|row| row.data(scores.k)).collect::<Value>(),
    )
}

/// The headings of some groups' keys, and each one's names under them.
pub(crate) fn names(groups: &[Group]) -> (Vec<&'static str>, Vec<Vec<String>>) {
    let has = |column: &str| {
        groups.first().is_some_and(|group| group.key.0.iter().any(|(name, _)| *name == column))
    };
    let kinds = [
        ("run", "Run"),
        ("harness", "Harness"),
        ("model", "Model"),
        ("family", "Family"),
        ("category", "Category"),
        ("task", "Task"),
    ];
    let kinds: Vec<_> = kinds
        .into_iter()
        .filter(|(column, _)| has(column) && !(*column == "family" && has("model")))
        .collect();
    // A hash is shown only to tell versions apart.
    let mut versions = HashMap::new();
    for (group, column) in groups.iter().flat_map(|group| [(group, "harness"), (group, "task")]) {
        let hash = group.key.get(&format!("{column}_hash"));
        let (first, differs) =
            versions.entry((column, group.key.get(column))).or_insert((hash, false));
        *differs |= *first != hash;
    }
    let name =
        |Group { key, total, .. }: &Group, column: &'static str| match (column, key.get(column)) {
            ("model", _) => model(key, total.simulated),
            (_, Some(name)) => match key
                .get(&format!("{column}_hash"))
                .filter(|_| versions[&(column, Some(name))].1)
            {
                Some(hash) => format!("{name}@{:.6}", hash.rsplit(':').next().unwrap_or(hash)),
                None => name.to_owned(),
            },
            (_, None) => "-".to_owned(),
        };
    let rows = groups.iter().map(|group| {
        let mut names: Vec<String> = kinds.iter().map(|(column, _)| name(group, column)).collect();
        // The model's name includes the limits.
        if !has("model")
            && let Some(last_name) = names.pop()
        {
            names.push(figures::append_limits(last_name, group.key.get("limits")));
        }
        names
    });
    (kinds.iter().map(|(_, heading)| *heading).collect(), rows.collect())
}

pub(crate) fn model(key: &Key, simulated: bool) -> String {
    let name = figures::model(key.get("provider"), key.get("model"), key.get("reasoning_effort"));
    let name = figures::append_limits(name, key.get("limits"));
    if simulated && key.get("provider") != Some("sim") {
        format!("{name} (simulated)")
    } else {
        name
    }
}

impl<'a> Scores<'a> {
    pub fn of(summary: &'a Summary, k: Option<u64>) -> Self {
        let usual = |group: &Group| group.tasks.iter().map(|(_, task)| task.planned).max();
        let fewest = summary.graded().filter_map(usual).filter(|attempts| *attempts > 1).min();
        let k = k.or(fewest.map(|fewest| fewest.min(LARGEST_USUAL_K))).unwrap_or(1);
        let ((headings, names), mut sets) = (names(&summary.groups), HashMap::new());
        let mut score = |(group, names): (&'a Group, _)| {
            let counts: Vec<Count> = group.tasks.iter().map(|(_, task)| task.count()).collect();
            let mean = |amount: fn(&Tally) -> Sample| {
                mean_on_suite(
                    &group.tasks.iter().map(|(_, task)| amount(task)).collect::<Vec<_>>(),
                    CONFIDENCE,
                )
                .filter(|_| !group.is_real_use)
            };
            let (next, tasks) =
                (sets.len(), group.tasks.iter().map(|(task, _)| *task).collect::<Vec<_>>());
            Score {
                group,
                names,
                on_suite: rate_on_suite(&counts, CONFIDENCE),
                across_tasks: rate_across_tasks(&counts, CONFIDENCE),
                repeats: Repeats::of(&counts, k, CONFIDENCE),
                cost: mean(Tally::cost_usd),
                time: mean(Tally::agent_seconds),
                task_set: (!group.is_real_use && !tasks.is_empty())
                    .then(|| *sets.entry(tasks).or_insert(next)),
            }
        };
        let mut rows: Vec<Score> = summary.groups.iter().zip(names).map(&mut score).collect();
        if sets.len() < 2 || headings.iter().any(|heading| ["Task", "Category"].contains(heading)) {
            rows.iter_mut().for_each(|row| row.task_set = None);
        }
        Self { summary, headings, k, rows }
    }

    pub fn blocks(&self) -> Vec<Block> {
        let (logs, graded): (Vec<&Score>, Vec<&Score>) =
            self.rows.iter().partition(|row| row.group.is_real_use);
        let table = |rows: &[&Score], headings: &[&str], cells: &dyn Fn(&Score) -> Vec<String>| {
            Block::table(
                &[&self.headings, headings].concat(),
                rows.iter().map(|row| [row.names.clone(), cells(row)].concat()),
            )
        };
        let mut blocks = Vec::new();
        if !graded.is_empty() {
            let repeats = [format!("pass@{}", self.k), format!("pass^{}", self.k)];
            let mut headings =
                vec!["Pass rate", "This suite", "Like tasks", "Strict", "Measured", "Tasks"];
            headings.extend(repeats.iter().filter(|_| self.k > 1).map(String::as_str));
            blocks.push(table(&graded, &headings, &|row| {
                row.score_cells()[..headings.len()].to_vec()
            }));
            blocks.push(score_notes(&graded));
            blocks
                .push(Block::notes(describe_integrity(graded.iter().map(|row| &row.group.total))));
            let headings = [
                "Cost", "Per pass", "In/out", "Per pass", "Cached", "Requests", "Time", "Per pass",
                "Spend",
            ];
            blocks.push(table(&graded, &headings, &|row| row.cost_cells()));
        }
        if !logs.is_empty() {
            let cells = |row: &Score| {
                let per_trial = row
                    .cost_cells()
                    .into_iter()
                    .enumerate()
                    .filter(|(at, _)| ![1, 3, 7].contains(at));
                [row.group.total.planned.to_string()]
                    .into_iter()
                    .chain(per_trial.map(|(_, cell)| cell))
                    .collect()
            };
            blocks.push(Block::Heading("Real use, which has no verdicts".to_owned()));
            blocks.push(table(
                &logs,
                &["Logs", "Cost", "In/out", "Cached", "Requests", "Time", "Spend"],
                &cells,
            ));
        }
        let any = |holds: fn(&Tally) -> bool| self.rows.iter().any(|row| holds(&row.group.total));
        blocks.push(Block::notes([
            (true, "Cost, tokens in/out, requests and time are per trial, with ± at 95%. Spend is over every try."),
            (any(|total| total.unknown_spends > 0), "Some requests have no price or reported no usage: ≥ marks what is known."),
            (any(|total| total.get_estimated_spend_usd() > 0.0), "Estimated spend is for unreported usage. It errs high, and counts against limits."),
            (any(|total| total.simulated), SIMULATED),
        ]));
        let spends = &self.summary.experiment_spends;
        let experiments = format!(
            "Not counted: {}, for {}. The selector run=* includes experiments.",
            counted(spends.len(), "experiment"),
            figures::format_spend(
                Some(spends.iter().map(|spend| spend.total_usd).sum()),
                false,
                spends.iter().map(|spend| spend.estimated_usd).sum()
            )
        );
        blocks.push(Block::notes([(!spends.is_empty(), experiments)]));
        blocks.extend(left_out(&self.summary.exclusions));
        blocks
    }
}

fn score_notes(rows: &[&Score]) -> Block {
    Block::notes([
        (
            true,
            "The 95% intervals are for running this suite again, and for other tasks like these.",
        ),
        (
            rows.iter().any(|row| row.group.total.measured < row.group.total.planned),
            "Pass rate is over measured trials; Strict counts the unmeasured as failed.",
        ),
        (
            rows.iter().any(|row| row.task_set.is_some()),
            "The rows ran different task sets (lettered), so only rates with one letter compare; `factory compare` pairs by task.",
        ),
    ])
}

/// A note, where some costs are known and some are not.
pub(crate) fn partial_costs<'a>(tallies: impl Iterator<Item = &'a Tally>) -> (bool, String) {
    let all: Tally = tallies.sum();
    let note = format!(
        "The cost of {} of the {} measured trials is unknown or only partly known.",
        all.unknown_costs, all.measured
    );
    (all.unknown_costs > 0 && all.cost_usd().count > 0, note)
}

pub(crate) fn left_out(exclusions: &[factory_store::Exclusion]) -> impl Iterator<Item = Block> {
    exclusions
        .iter()
        .map(|one| Block::Text(format!("Left out: {}, because {}", one.task, one.reason)))
}

/// A to Z, and then A2 and so on.
pub(crate) fn letter(set: usize) -> String {
    let round = if set < 26 { String::new() } else { (set / 26 + 1).to_string() };
    format!("{}{round}", char::from(b'A' + (set % 26) as u8))
}

impl Score<'_> {
    pub fn rate(&self) -> Option<f64> {
        self.group.total.count().rate()
    }

    fn strict_rate(&self) -> Option<f64> {
        self.group.total.strict_count().rate().filter(|_| !self.group.is_real_use)
    }

    /// What the failed attempts used counts too.
    fn per_pass(&self, per_trial: Option<f64>) -> Option<f64> {
        Some(per_trial? / self.rate().filter(|rate| *rate > 0.0)?)
    }

    fn score_cells(&self) -> Vec<String> {
        let (total, tasks) = (&self.group.total, self.group.tasks.len());
        let repeated = |chance: fn(Repeats) -> Estimate| {
            self.repeats.map_or("-".to_owned(), |repeats| {
                let (found, coverage) = (
                    chance(repeats),
                    if repeats.tasks < tasks {
                        format!(" of {}", repeats.tasks)
                    } else {
                        String::new()
                    },
                );
                format!("{:.0}% ({}){coverage}", found.estimate * 100.0, range(found.interval, 0))
            })
        };
        vec![
            match total.flagged {
                0 => percent(self.rate()),
                count => format!("{} ({count} flagged)", percent(self.rate())),
            },
            range(self.on_suite, 1),
            range(self.across_tasks, 0),
            figures::exact_percent(self.strict_rate()),
            format!("{}/{}", total.measured, total.planned),
            format!(
                "{tasks}{}",
                self.task_set.map(|set| format!(" {}", letter(set))).unwrap_or_default()
            ),
            repeated(|repeats| repeats.any),
            repeated(|repeats| repeats.all),
        ]
    }

    fn cost_cells(&self) -> Vec<String> {
        let total = &self.group.total;
        let (cost, time) = (total.cost_usd(), total.agent_seconds());
        let counted = if self.group.is_real_use { total.planned } else { total.measured };
        let margin = |found: Option<Estimate>, shown: &dyn Fn(f64) -> String| {
            let half = found
                .and_then(|found| Some(found.interval?.high - found.estimate))
                .filter(|half| *half > 0.0);
            half.map(|half| format!(" ±{}", shown(half))).unwrap_or_default()
        };
        // A mean over some of the trials says over how many.
        let covered = |text: String, known: u64| match known {
            _ if counted == 0 => "-".to_owned(),
            0 => figures::UNKNOWN.to_owned(),
            _ if known < counted => format!("{text} of {known}"),
            _ => text,
        };
        let is_partial = total.unknown_costs > counted - cost.count;
        let all_tokens = total
            .input_tokens
            .mean()
            .zip(total.output_tokens.mean())
            .map(|(input, output)| input + output);
        let or_dash = |text: Option<String>| text.unwrap_or("-".to_owned());
        vec![
            covered(
                dollars(cost.mean(), is_partial)
                    + &margin(self.cost, &|half| figures::like_dollars(half, cost.mean())),
                cost.count,
            ),
            or_dash(self.per_pass(cost.mean()).map(|cost| dollars(Some(cost), is_partial))),
            covered(
                format!(
                    "{}/{}",
                    tokens(total.input_tokens.mean()),
                    tokens(total.output_tokens.mean())
                ),
                total.input_tokens.known,
            ),
            or_dash(self.per_pass(all_tokens).map(|count| tokens(Some(count)))),
            percent(total.cache_share()),
            or_dash(total.requests.mean().map(|requests| format!("{requests:.1}"))),
            covered(
                seconds(time.mean())
                    + &margin(self.time, &|half| figures::like_seconds(half, time.mean())),
                time.count,
            ),
            seconds(self.per_pass(time.mean())),
            figures::format_total_spend(total),
        ]
    }

    fn data(&self, k: u64) -> Value {
        let (total, repeats) = (&self.group.total, self.repeats);
        let mut data: Map<String, Value> = self
            .group
            .key
            .0
            .iter()
            .map(|(column, value)| (column.to_string(), json!(value)))
            .collect();
        let mut put = |name: &str, value: Value| data.insert(name.to_owned(), value);
        for (name, value) in [
            ("simulated", json!(total.simulated)),
            ("real_use", json!(self.group.is_real_use)),
            ("tasks", json!(self.group.tasks.len())),
            ("task_set", json!(self.task_set.map(letter))),
            ("excluded", json!(total.excluded)),
            ("planned", json!(total.planned)),
            ("measured", json!(total.measured)),
            ("passed", json!(total.passed)),
            ("pass_rate", json!(self.rate())),
            ("strict_rate", json!(self.strict_rate())),
            ("k", json!(k)),
            ("tasks_with_k_attempts", json!(repeats.map_or(0, |repeats| repeats.tasks))),
            ("pass_at_k", json!(repeats.map(|repeats| repeats.any.estimate))),
            ("pass_hat_k", json!(repeats.map(|repeats| repeats.all.estimate))),
            ("requests_per_trial", json!(total.requests.mean())),
            ("cache_read_share", json!(total.cache_share())),
            ("spend_usd", json!(total.spend_usd())),
            ("estimated_spend_usd", json!(total.get_estimated_spend_usd())),
            ("tries_with_unknown_spend", json!(total.unknown_spends)),
        ] {
            put(name, value);
        }
        for (name, mean, known) in [
            ("cost_usd", total.cost_usd().mean(), total.cost_usd().count),
            ("input_tokens", total.input_tokens.mean(), total.input_tokens.known),
            ("output_tokens", total.output_tokens.mean(), total.output_tokens.known),
            ("agent_seconds", total.agent_seconds().mean(), total.agent_seconds().count),
        ] {
            put(&format!("{name}_per_trial"), json!(mean));
            put(&format!("{name}_per_pass"), json!(self.per_pass(mean)));
            put(&format!("trials_with_{name}"), json!(known));
        }
        for (name, interval) in [
            ("pass_rate", self.on_suite),
            ("pass_rate_across_tasks", self.across_tasks),
            ("pass_at_k", repeats.and_then(|repeats| repeats.any.interval)),
            ("pass_hat_k", repeats.and_then(|repeats| repeats.all.interval)),
            ("cost_usd_per_trial", self.cost.and_then(|cost| cost.interval)),
            ("agent_seconds_per_trial", self.time.and_then(|time| time.interval)),
        ] {
            put(&format!("{name}_low"), json!(interval.map(|interval| interval.low)));
            put(&format!("{name}_high"), json!(interval.map(|interval| interval.high)));
        }
        put("flagged", json!(total.flagged));
        put("tampered", json!(total.tampered));
        data.into()
    }
}
