//! Simulates intervals, comparisons, the gate and experiments on real results, which it reads from stdin as JSON.
//! usage: calibrate [intervals|comparisons|gate|costs|experiments|behaviors]...

use std::io::{Result, Write, stdin, stdout};

use factory_stats::{
    Tolerance,
    calibration::{
        Change, CostChange, DEFAULT_TOLERANCE, Rerun, Scenario, TaskModel, coverage,
        simulate_behavior_claims, simulate_experiments, simulate_looks, simulate_lucky_baselines,
        simulate_nights, simulate_reruns,
    },
    sequential::{Metric, Terms},
};
use serde::Deserialize;

const REPEAT_COUNT: u32 = 2000;
const MODEL_COUNT: usize = 20;

#[derive(Deserialize)]
struct Input {
    /// For each harness, its pass rate on each of the same tasks.
    rates: Vec<Vec<f64>>,
    /// For each source of costs: its name, and the costs of each task's trials.
    costs: Vec<(String, Vec<Vec<f64>>)>,
    /// For each task and harness: whether each trial passed, and its seconds.
    lengths: Vec<Vec<(bool, f64)>>,
}

impl Input {
    /// Returns `model_count` models. The harnesses' rates and the tasks of `costs` are repeated as needed.
    fn build_models(&self, model_count: usize, costs: &[Vec<f64>]) -> Vec<Vec<TaskModel>> {
        let build_model = |rates: &Vec<f64>| {
            let tasks = rates.iter().zip(costs.iter().cycle());
            tasks.map(|(&rate, costs)| TaskModel { rate, costs: costs.clone() }).collect()
        };
        self.rates.iter().cycle().take(model_count).map(build_model).collect()
    }
}

fn format_percent(share: f64) -> String {
    format!("{:.1}%", share * 100.0)
}

fn format_range(shares: impl Iterator<Item = f64> + Clone) -> String {
    let low = shares.clone().fold(1.0, f64::min);
    format!("{:.1}-{}", low * 100.0, format_percent(shares.fold(0.0, f64::max)))
}

fn measure_intervals(input: &Input) -> Result<()> {
    let names = [
        "rate on this suite",
        "rate across tasks",
        "difference on this suite",
        "difference across tasks",
    ];
    for attempts in [1, 3, 5] {
        let measure_pair = |(a, b): (&Vec<f64>, &Vec<f64>)| {
            let tasks: Vec<[f64; 2]> = a.iter().zip(b).map(|(a, b)| [*a, *b]).collect();
            coverage(&tasks, attempts, 2 * REPEAT_COUNT)
        };
        let pairs = input.rates.iter().zip(input.rates.iter().cycle().skip(1));
        let results: Vec<[f64; 4]> = pairs.map(measure_pair).collect();
        for (index, name) in names.iter().enumerate() {
            let range = format_range(results.iter().map(|shares| shares[index]));
            writeln!(stdout(), "{attempts} attempts, {name}: covers {range}")?;
        }
    }
    Ok(())
}

fn measure_comparisons(input: &Input) -> Result<()> {
    for attempts in [[1, 1], [1, 3], [3, 3], [5, 1]] {
        for rerun in Rerun::list_variants(attempts) {
            let simulate = |rates: &Vec<f64>| simulate_reruns(rates, rerun, REPEAT_COUNT);
            let results: Vec<[f64; 2]> = input.rates.iter().map(simulate).collect();
            let [better, worse] =
                [0, 1].map(|index| format_range(results.iter().map(|shares| shares[index])));
            writeln!(stdout(), "{rerun:?}: better {better}, worse {worse}")?;
        }
    }
    for max_looks in [1, 5, 10, 20] {
        let simulate = |rates: &Vec<f64>| simulate_looks(rates, max_looks, REPEAT_COUNT);
        let shares: Vec<f64> = input.rates.iter().map(simulate).collect();
        writeln!(stdout(), "{max_looks} looks: ever better {}", format_range(shares.into_iter()))?;
    }
    Ok(())
}

fn measure_gate(input: &Input) -> Result<()> {
    let default = Scenario::default();
    let unchanged = Scenario { cost_change: Some(CostChange::uniform(1.0)), ..default };
    let shocked = Scenario { shock: 0.007, ..unchanged };
    let no_drift = Tolerance { score_drift: 0.0, ..DEFAULT_TOLERANCE };
    let no_tolerance = Tolerance { cost: 0.0, time: 0.0, cache_share: 0.0, ..no_drift };
    let scenarios = [
        ("no change", unchanged),
        ("no change, every tolerance 0", Scenario { tolerance: no_tolerance, ..unchanged }),
        ("a shock of 0.7", shocked),
        ("a shock of 0.7, 1 attempt", Scenario { attempts: 1, ..shocked }),
        ("a shock of 0.7, 10 attempts", Scenario { attempts: 10, ..shocked }),
        ("a shock of 0.7, 3-night baseline", Scenario { baseline_nights: 3, ..shocked }),
        ("a shock of 0.7, drift 0", Scenario { tolerance: no_drift, ..shocked }),
        ("a 3-point drop", Scenario { score_drop: 0.03, ..default }),
        ("a 20-point drop", Scenario { score_drop: 0.2, ..default }),
        ("1% of trials lost", Scenario { loss_rate: 0.01, ..default }),
        ("3% of trials lost", Scenario { loss_rate: 0.03, ..default }),
    ];
    for model_count in [1, 4, MODEL_COUNT] {
        let models = input.build_models(model_count, &input.costs[0].1);
        for (name, scenario) in scenarios {
            let rates = simulate_nights(&models, scenario, REPEAT_COUNT);
            let [regressed, undecided] = [rates.regressed, rates.undecided].map(format_percent);
            writeln!(
                stdout(),
                "{model_count} models, {name}: fails {regressed}, undecided {undecided}"
            )?;
        }
        let [alone, pooled] = [false, true]
            .map(|pools| format_percent(simulate_lucky_baselines(&models, pools, REPEAT_COUNT)));
        writeln!(
            stdout(),
            "{model_count} models, best of five nights: fails {alone} alone, {pooled} pooled"
        )?;
    }
    Ok(())
}

fn measure_costs(input: &Input) -> Result<()> {
    let changes =
        [CostChange::uniform(1.0), CostChange::uniform(1.45), CostChange::runaways(0.05, 10.0)];
    for (source, costs) in &input.costs {
        for (model_count, baseline_nights) in [(1, 1), (1, 3), (MODEL_COUNT, 1), (MODEL_COUNT, 3)] {
            let models = input.build_models(model_count, costs);
            let [unchanged, uniform, runaways] = changes.map(|change| {
                let scenario =
                    Scenario { baseline_nights, cost_change: Some(change), ..Scenario::default() };
                format_percent(simulate_nights(&models, scenario, REPEAT_COUNT).cost_regressed)
            });
            writeln!(
                stdout(),
                "{source}, 1 of {model_count} models, {baseline_nights}-night baseline: cost fails {unchanged} unchanged, {uniform} at +45% on all, {runaways} at 10x on 5%"
            )?;
        }
    }
    Ok(())
}

fn measure_experiments(input: &Input) -> Result<()> {
    let on_cost = Terms::usual(Metric::Cost);
    let unguarded = Terms { runaway_factor: 0.0, attempts: 10.0, ..on_cost.clone() };
    let on_score = Terms::usual(Metric::PassRate);
    let unchanged = Change { score_gain: 0.0, task_deviation: 0.0, cost: CostChange::uniform(1.0) };
    let mut cases = Vec::new();
    for (suffix, terms) in [("", &on_cost), (", no allowance", &unguarded)] {
        for (share, factor) in [(0.0, 1.0), (0.05, 5.0), (0.02, 10.0), (0.01, 20.0)] {
            let cost = CostChange::runaways(share, factor).normalize_mean();
            let name = format!("equal mean cost, {share} of trials at {factor}x{suffix}");
            cases.push((name, terms, Change { cost, ..unchanged }));
        }
        for factor in [0.9, 0.8, 0.7] {
            let cost = CostChange::uniform(factor);
            cases.push((
                format!("{factor}x the cost{suffix}"),
                terms,
                Change { cost, ..unchanged },
            ));
        }
    }
    for factor in [1.0, 1.5] {
        let change = Change { score_gain: 0.05, cost: CostChange::uniform(factor), ..unchanged };
        cases.push((format!("+5 points at {factor}x the cost"), &on_score, change));
    }
    for task_deviation in [0.12, 0.25] {
        let name = format!("no mean gain, sd {task_deviation} over tasks");
        cases.push((name, &on_score, Change { task_deviation, ..unchanged }));
    }
    for (source, costs) in &input.costs {
        let tasks = input.build_models(1, costs).remove(0);
        for (name, terms, change) in &cases {
            let rates = simulate_experiments(&tasks, terms, *change, REPEAT_COUNT);
            let [better, shipped, generalized] =
                [rates.better, rates.shipped, rates.generalized].map(format_percent);
            writeln!(
                stdout(),
                "{source}, {name}: better {better}, shipped {shipped}, for like tasks too {generalized}, {:.0} pairs",
                rates.pair_count
            )?;
        }
    }
    Ok(())
}

fn measure_behaviors(input: &Input) -> Result<()> {
    for copy_count in [1, 4] {
        let strata = vec![input.lengths.clone(); copy_count].concat();
        let trial_count = strata.iter().flatten().count();
        for fatality in [0.0, 0.3] {
            let [adjusted, unadjusted] = [true, false].map(|adjusts| {
                format_percent(simulate_behavior_claims(&strata, fatality, adjusts, REPEAT_COUNT))
            });
            writeln!(
                stdout(),
                "{trial_count} trials, a behavior of long trials with fatality {fatality}: claimed {adjusted}, or {unadjusted} ignoring length"
            )?;
        }
    }
    Ok(())
}

fn main() -> Result<()> {
    type Measurement = fn(&Input) -> Result<()>;
    let input: Input = serde_json::from_reader(stdin().lock())?;
    let requested: Vec<String> = std::env::args().skip(1).collect();
    let measurements: [(&str, Measurement); 6] = [
        ("intervals", measure_intervals),
        ("comparisons", measure_comparisons),
        ("gate", measure_gate),
        ("costs", measure_costs),
        ("experiments", measure_experiments),
        ("behaviors", measure_behaviors),
    ];
    for (name, measure) in measurements {
        if requested.is_empty() || requested.iter().any(|argument| argument == name) {
            measure(&input)?;
        }
    }
    Ok(())
}
