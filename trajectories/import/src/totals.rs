//! Settles a transcript's times, tokens and costs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use factory_models::{Cost, Metered, Registry, Tariff};
use factory_records::{Instant, Role, Step, Trajectory, Trial, Usage, now};

use crate::{
    label::{Labels, calls_model},
    transcript::{Claim, Coverage, Line, Transcript},
    values::{Tokens, seconds_between, sum},
};

/// Some prices change with the time of day, on the half hour.
const PRICE_HOLDS_MS: i64 = 30 * 60 * 1000;

/// By model and period.
type Tariffs = HashMap<(String, i64), Option<Arc<Tariff>>>;

pub(crate) struct Prices {
    registry: Registry,
    known: Mutex<Tariffs>,
}

impl Prices {
    pub fn new(registry: Registry) -> Self {
        Self { registry, known: Mutex::default() }
    }

    fn tariff(&self, model: &str, at: Option<Instant>) -> Option<Arc<Tariff>> {
        let period = at.unwrap_or_else(now).max(0) / PRICE_HOLDS_MS;
        let time = UNIX_EPOCH + Duration::from_millis((period * PRICE_HOLDS_MS) as u64);
        let find = || Tariff::new(self.registry.pricing(model), time).map(Arc::new);
        self.known
            .lock()
            .expect("no holder panics")
            .entry((model.to_owned(), period))
            .or_insert_with(find)
            .clone()
    }
}

fn to_metered(tokens: Tokens) -> Metered {
    let [fresh_input, cache_read, cache_write, output] =
        [tokens.fresh, tokens.read, tokens.written, tokens.output].map(Option::unwrap_or_default);
    let usage = Usage { fresh_input, cache_read, cache_write, output };
    Metered { usage, cache_write_1h: tokens.written_1h, ..Metered::default() }
}

/// Returns the usage of the request in `line`, with everything that changes its price.
fn get_request_usage(line: &Line) -> Option<Metered> {
    Some(Metered {
        service_tier: line.service_tier.clone(),
        modifiers: line.modifiers,
        ..to_metered(line.tokens?)
    })
}

/// The rows as they are, with nothing worked out.
pub(crate) fn assemble(trial: Trial, told: Transcript) -> Trajectory {
    let step = |Line { step, tokens, .. }| {
        let Tokens { fresh, read, written, output, .. } = tokens.unwrap_or_default();
        Step {
            input_tokens: fresh,
            cache_read_tokens: read,
            cache_write_tokens: written,
            output_tokens: output,
            ..step
        }
    };
    let steps: Vec<Step> = told.lines.into_iter().map(step).collect();
    let trial = Trial { last_step: steps.len() as u32, ..trial };
    Trajectory { trial, steps, tool_calls: told.calls, tests: told.tests, events: Vec::new() }
}

/// The usage of a whole trial.
struct Totals {
    tokens: Tokens,
    cost_usd: Option<f64>,
    computed_cost_usd: Option<f64>,
    reported_cost_usd: Option<f64>,
    /// `tokens` is based on a total that the source reported.
    has_reported_tokens: bool,
    /// Requests whose usage is missing or incomplete.
    incomplete_request_count: u32,
    /// Other requests, whose model, service tier or modifier has no known price.
    unpriced_request_count: u32,
}

/// Prices the steps and totals them into `trial`. `claim` holds the totals in the trial's result.
pub(crate) fn settle(
    trial: Trial,
    mut told: Transcript,
    claim: Claim,
    labels: &Labels,
    prices: &Prices,
) -> Trajectory {
    let calculator = TotalsCalculator { trial: &trial, labels, prices };
    let mut totals = calculator.compute_totals(&mut told, claim);
    // Some sources give a reply a step for each of its calls, and its usage only once.
    let metered_count = told.lines.iter().filter(|line| line.tokens.is_some()).count();
    let mut request_count = Some(metered_count)
        .filter(|count| *count > 0 && totals.has_reported_tokens && told.last_document.is_some());
    if let Some(mut native) = told.native.take() {
        let native_totals = calculator.compute_totals(&mut native, Claim::default());
        let is_complete = native_totals.has_reported_tokens
            || native_totals.tokens.total() >= totals.tokens.total().max(1);
        if is_complete {
            totals = merge_native_totals(totals, native_totals, &native);
            let replies = native.lines.iter().filter(|line| line.step.role == Role::Assistant);
            request_count = Some(replies.count());
        }
    }

    let start = told.lines.iter().find_map(|line| line.at);
    for line in &mut told.lines {
        line.step.at_seconds = line.step.at_seconds.or(seconds_between(start, line.at));
    }
    let active = active_seconds(&told.lines);
    let mut trajectory = assemble(trial, told);
    trajectory.total(0);
    let trial = &mut trajectory.trial;
    trial.input_tokens = totals.tokens.fresh;
    trial.cache_read_tokens = totals.tokens.read;
    trial.cache_write_tokens = totals.tokens.written;
    trial.output_tokens = totals.tokens.output;
    trial.cost_usd = totals.cost_usd;
    trial.computed_cost_usd = totals.computed_cost_usd;
    trial.reported_cost_usd = totals.reported_cost_usd;
    trial.unmetered_requests = totals.incomplete_request_count + totals.unpriced_request_count;
    if let Some(request_count) = request_count {
        trial.requests = request_count as u32;
        trial.replies = request_count as u32;
    }
    if trial.setup_seconds.is_none() {
        trial.agent_seconds = trial.agent_seconds.or(active);
    }
    trajectory
}

/// Replaces Harbor's totals with those of the agent's own logs, which also record compactions and
/// service tiers. Harbor's cost is kept unless the logs show usage that it does not include.
fn merge_native_totals(harbor: Totals, native: Totals, logs: &Transcript) -> Totals {
    let has_modifiers =
        logs.lines.iter().filter_map(get_request_usage).any(|usage| !usage.has_standard_price());
    let has_same_usage = native.tokens.total() == harbor.tokens.total() && !has_modifiers;
    let has_reported_cost =
        harbor.cost_usd.is_some() && harbor.cost_usd == harbor.reported_cost_usd;
    let totals = Totals {
        reported_cost_usd: harbor.reported_cost_usd.or(native.reported_cost_usd),
        ..native
    };
    if has_same_usage && has_reported_cost {
        return Totals { cost_usd: harbor.cost_usd, unpriced_request_count: 0, ..totals };
    }
    Totals { cost_usd: totals.cost_usd.or(harbor.cost_usd), ..totals }
}

struct TotalsCalculator<'a> {
    trial: &'a Trial,
    labels: &'a Labels,
    prices: &'a Prices,
}

impl TotalsCalculator<'_> {
    /// The source's totals are used where it has any, as they cover requests that left no step.
    /// The steps that those totals do not include are added to them.
    fn compute_totals(&self, told: &mut Transcript, claim: Claim) -> Totals {
        // Claude Code prices every model as if it were Claude.
        let is_mispriced = told.is_cost_guessed
            || (told.agent.as_deref() == Some("claude-code")
                && self.trial.family.as_ref().is_some_and(|family| family != "claude"));
        let total_cost = claim.cost_usd.or(told.claim.cost_usd);
        let step_cost = sum(told.lines.iter().map(|line| line.step.cost_usd));
        let trusted_total_cost = total_cost.filter(|_| !is_mispriced);
        let has_step_costs = step_cost.is_some() && !is_mispriced;

        let is_in_token_total = |line: &&Line| line.coverage == Coverage::TokensAndCost;
        let included = sum(told.lines.iter().filter(is_in_token_total).map(|line| line.tokens));
        let excluded =
            sum(told.lines.iter().filter(|line| !is_in_token_total(line)).map(|line| line.tokens));
        let is_usable =
            |claim: &Claim| claim.tokens.is_some() && !(claim.is_partial && included.is_some());
        let token_claim = [claim, told.claim].into_iter().find(is_usable).unwrap_or_default();
        let claimed =
            token_claim.tokens.map(|total| with_writes(total, included, told.writes_are_apart));

        let costs = self.price_steps(&mut told.lines);
        let mut incomplete_request_count = told.missing_request_count
            + u32::from(token_claim.is_partial && trusted_total_cost.is_none());
        let mut unpriced_request_count = 0;
        for (line, cost) in told.lines.iter_mut().zip(&costs) {
            let reported_cost = line.step.cost_usd.filter(|_| !is_mispriced);
            line.step.cost_usd = reported_cost.or(cost.map(|cost| cost.usd));
            if trusted_total_cost.is_some() && line.coverage != Coverage::Neither {
                continue;
            }
            let is_in_total = claimed.is_some() && line.coverage == Coverage::TokensAndCost;
            let has_no_usage =
                line.step.role == Role::Assistant && line.tokens.is_none() && !has_step_costs;
            let is_priced = reported_cost.is_some() || cost.is_some_and(|cost| cost.is_exact);
            let is_partial =
                line.is_partial || line.tokens.is_some_and(|tokens| !tokens.is_complete());
            if (has_no_usage || is_partial) && !is_in_total {
                incomplete_request_count += 1;
            } else if line.tokens.is_some() && !is_priced {
                unpriced_request_count += 1;
            }
        }

        let remainder_cost = self.get_trial_tariff().zip(claimed).map(|(tariff, claimed)| {
            let price = |tokens| tariff.of_short_requests(&to_metered(tokens));
            price(claimed) - included.map_or(0.0, price)
        });
        let computed_step_cost = sum(costs.iter().map(|cost| cost.map(|cost| cost.usd)));
        let computed_cost_usd =
            sum([computed_step_cost, remainder_cost, (!calls_model(self.trial)).then_some(0.0)])
                .map(round_dollars);
        let cost_usd = if let Some(total_cost) = trusted_total_cost {
            let excluded_lines =
                told.lines.iter().filter(|line| line.coverage == Coverage::Neither);
            let excluded_cost = sum(excluded_lines.map(|line| line.step.cost_usd));
            Some(excluded_cost.map_or(total_cost, |cost| round_dollars(total_cost + cost)))
        } else if has_step_costs {
            sum(told.lines.iter().map(|line| line.step.cost_usd))
        } else {
            computed_cost_usd
        };
        Totals {
            tokens: sum([claimed.or(included), excluded]).unwrap_or_default(),
            cost_usd,
            computed_cost_usd,
            reported_cost_usd: total_cost.or(step_cost),
            has_reported_tokens: claimed.is_some(),
            incomplete_request_count,
            unpriced_request_count,
        }
    }

    fn get_trial_tariff(&self) -> Option<Arc<Tariff>> {
        self.prices.tariff(self.trial.source_model.as_deref()?, self.trial.started_at)
    }

    /// Returns the computed cost of each line. Clears a step's model where it is the trial's.
    fn price_steps(&self, lines: &mut [Line]) -> Vec<Option<Cost>> {
        let trial = self.trial;
        let resolve_model = |spelling: &Option<String>| {
            let other_model = spelling
                .as_ref()
                .filter(|spelling| Some(*spelling) != trial.served_model.as_ref())
                .map(|spelling| (spelling, self.labels.identity(spelling).model))
                .filter(|(_, model)| Some(model) != trial.model.as_ref());
            match other_model {
                Some((spelling, model)) => {
                    (Some(model), self.prices.tariff(spelling, trial.started_at))
                }
                None => (None, self.get_trial_tariff()),
            }
        };
        let mut models = HashMap::new();
        let price_step = |line: &mut Line| {
            let (model, tariff) =
                models.entry(line.step.model.take()).or_insert_with_key(resolve_model);
            line.step.model.clone_from(model);
            tariff.as_ref()?.of_request(&get_request_usage(line)?)
        };
        lines.iter_mut().map(price_step).collect()
    }
}

fn round_dollars(usd: f64) -> f64 {
    (usd * 1e9).round() / 1e9
}

/// A total does not tell cache writes from fresh input, but its steps may.
fn with_writes(total: Tokens, steps: Option<Tokens>, are_apart: bool) -> Tokens {
    let Tokens { written, written_1h, .. } = steps.unwrap_or_default();
    let within = written.filter(|_| total.written.is_none() && !are_apart).unwrap_or(0);
    let fresh = total.fresh.map(|fresh| fresh.checked_sub(within).unwrap_or(fresh));
    Tokens { fresh, written: total.written.or(written), written_1h, ..total }
}

/// Without the time spent waiting for the user.
fn active_seconds(lines: &[Line]) -> Option<f64> {
    let main: Vec<&Line> =
        lines.iter().filter(|line| line.at.is_some() && line.step.subagent.is_none()).collect();
    let working =
        main.windows(2).filter(|pair| matches!(pair[1].step.role, Role::Assistant | Role::Tool));
    let ms: i64 = sum(working.map(|pair| Some((pair[1].at? - pair[0].at?).max(0))))?;
    Some(ms as f64 / 1000.0)
}
