//! Numbers as people read them. Unknown is never shown as zero.

use factory_query::Tally;
use factory_records::{Instant, Trial};
use factory_stats::{Estimate, Interval};
use thousands::Separable;

pub(crate) const UNKNOWN: &str = "unknown";

pub(crate) fn percent(rate: Option<f64>) -> String {
    rate.map_or("-".to_owned(), |rate| format!("{:.1}%", rate * 100.0))
}

/// With a second decimal where that is exact, as a leaderboard would publish it.
pub(crate) fn exact_percent(rate: Option<f64>) -> String {
    let hundredths = rate
        .map(|rate| rate * 1e4)
        .filter(|value| (value - value.round()).abs() < 1e-6 && value.round() % 10.0 != 0.0);
    hundredths.map_or_else(|| percent(rate), |value| format!("{:.2}%", value / 100.0))
}

/// Of a rate, in percent.
pub(crate) fn range(interval: Option<Interval>, digits: usize) -> String {
    interval.map_or("-".to_owned(), |Interval { low, high }| {
        format!("{:.digits$}-{:.digits$}", low * 100.0, high * 100.0)
    })
}

pub(crate) fn points(difference: Option<f64>) -> String {
    difference.map_or("-".to_owned(), |difference| format!("{:+.2}", difference * 100.0))
}

/// In hundredths, with its interval.
pub(crate) fn change(found: Option<Estimate>, unit: &str) -> String {
    let Some(Estimate { estimate, interval }) = found else { return "-".to_owned() };
    let interval = interval
        .map(|Interval { low, high }| format!(" ({:+.0} to {:+.0})", low * 100.0, high * 100.0));
    format!("{:+.1}{unit}{}", estimate * 100.0, interval.unwrap_or_default())
}

pub(crate) fn p_value(p: f64) -> String {
    if p < 0.001 { "< 0.001".to_owned() } else { format!("= {p:.3}") }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{} {noun}{}", count.separate_with_commas(), if count == 1 { "" } else { "s" })
}

/// The first few, and how many more there are.
pub(crate) fn listed<T: AsRef<str>>(
    names: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
) -> String {
    const MOST: usize = 6;
    let names = names.into_iter();
    let more = names.len().checked_sub(MOST + 1).map(|more| format!(" and {} more", more + 1));
    names.take(MOST).map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ")
        + &more.unwrap_or_default()
}

/// `at_least` where part of the amount is unknown.
pub(crate) fn dollars(amount: Option<f64>, at_least: bool) -> String {
    let Some(known) = amount else { return UNKNOWN.to_owned() };
    format!("{}${}", if at_least { "≥" } else { "" }, like_dollars(known, amount))
}

/// Formats a reported `amount` as `dollars` does, followed by any `estimated_usd` of unreported usage.
pub(crate) fn format_spend(amount: Option<f64>, at_least: bool, estimated_usd: f64) -> String {
    if estimated_usd <= 0.0 {
        return dollars(amount, at_least);
    }
    let estimate = format!("{} estimated", dollars(Some(estimated_usd), false));
    match amount.filter(|amount| *amount > 0.0) {
        Some(_) => format!("{} + {estimate}", dollars(amount, at_least)),
        None => estimate,
    }
}

/// Formats the spend of every try in `tally`.
pub(crate) fn format_total_spend(tally: &Tally) -> String {
    format_spend(tally.spend_usd(), tally.unknown_spends > 0, tally.get_estimated_spend_usd())
}

/// Formats the reported and estimated cost of `trial`.
pub(crate) fn format_trial_cost(trial: &Trial) -> String {
    let estimated_usd = trial.estimated_cost_usd.unwrap_or(0.0);
    format_spend(trial.cost_usd, trial.unmetered_requests > 0, estimated_usd)
}

/// To as many digits as `amount` is given.
pub(crate) fn like_dollars(number: f64, amount: Option<f64>) -> String {
    let digits = match amount.unwrap_or(0.0) {
        0.0 | 1.0.. => 2,
        0.01.. => 3,
        0.001.. => 4,
        _ => 6,
    };
    format!("{number:.digits$}").separate_with_commas()
}

pub(crate) fn seconds(time: Option<f64>) -> String {
    time.map_or("-".to_owned(), |known| like_seconds(known, time) + "s")
}

pub(crate) fn like_seconds(number: f64, time: Option<f64>) -> String {
    if time < Some(10.0) { format!("{number:.2}") } else { format!("{number:.0}") }
}

pub(crate) fn duration(seconds: Option<f64>) -> String {
    match seconds {
        None => UNKNOWN.to_owned(),
        Some(time @ 5400.0..) => format!("{:.1} h", time / 3600.0),
        Some(time @ 90.0..) => format!("{:.0} min", time / 60.0),
        Some(time) => format!("{time:.0} s"),
    }
}

pub(crate) fn tokens(count: Option<f64>) -> String {
    match count {
        None => UNKNOWN.to_owned(),
        Some(count @ 1e6..) => format!("{:.1}M", count / 1e6),
        Some(count @ 1e4..) => format!("{:.0}k", count / 1e3),
        Some(count) => format!("{count:.0}"),
    }
}

pub(crate) fn date(instant: Instant) -> String {
    jiff::Timestamp::from_millisecond(instant)
        .map_or(UNKNOWN.to_owned(), |time| time.strftime("%Y-%m-%d %H:%M UTC").to_string())
}

pub(crate) fn model(provider: Option<&str>, model: Option<&str>, effort: Option<&str>) -> String {
    let name = [provider, model].into_iter().flatten().collect::<Vec<_>>().join("/");
    match effort {
        _ if name.is_empty() => "-".to_owned(),
        Some(effort) => format!("{name} ({effort})"),
        None => name,
    }
}

/// Appends `limits` to a row's `name`, if any limit is set.
pub(crate) fn append_limits(name: String, limits: Option<&str>) -> String {
    match limits {
        Some(limits) => format!("{name} [{limits}]"),
        None => name,
    }
}

/// Formats the model, reasoning effort and limits of `trial`.
pub(crate) fn format_trial_model(trial: &Trial) -> String {
    let name =
        model(trial.provider.as_deref(), trial.model.as_deref(), trial.reasoning_effort.as_deref());
    append_limits(name, trial.limits.as_deref())
}

pub(crate) const SIMULATED: &str =
    "Simulated models: their scores, tokens and prices say nothing about any real model.";
