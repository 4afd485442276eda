//! Arithmetic on timestamps, dates and intervals.

use anyhow::{Context, Result, ensure};
use datafusion::arrow::{
    compute::kernels::numeric,
    datatypes::{DataType, IntervalMonthDayNano},
};
use jiff::SignedDuration;

use super::{
    arithmetic::{BinaryKernel, apply_kernel, resolve_with_kernel},
    scalar::{
        CallTypes, EpochDays, FunctionSet,
        Parameter::{Date, Duration, Integer, Interval, Real},
    },
};
use crate::types::{DAY, DURATION, SECOND, count_microseconds, get_timestamp_type};

/// Adds overloads to the arithmetic operators, and defines `to_duration` for comparing intervals.
pub fn define_functions(functions: &mut FunctionSet) {
    functions.define_fallible("add", &[Date, Integer], |row| add_days(row.date(0), row.integer(1)));
    functions.define_fallible("add", &[Integer, Date], |row| add_days(row.date(1), row.integer(0)));
    functions.define_fallible("subtract", &[Date, Integer], |row| {
        add_days(row.date(0), row.integer(1).saturating_neg())
    });
    functions.define("subtract", &[Date, Date], |row| {
        i64::from(row.date(0).0) - i64::from(row.date(1).0)
    });
    let operators: [(_, BinaryKernel); 2] = [("add", numeric::add), ("subtract", numeric::sub)];
    for (name, kernel) in operators {
        functions.define_columnar(
            name,
            move |types| resolve_temporal(types, kernel),
            move |arguments, _| apply_kernel(kernel, arguments),
        );
    }
    functions.define_fallible("multiply", &[Interval, Real], |row| {
        scale_interval(row.interval(0), row.real(1))
    });
    functions.define_fallible("multiply", &[Real, Interval], |row| {
        scale_interval(row.interval(1), row.real(0))
    });
    functions.define_fallible("multiply", &[Duration, Real], |row| {
        round_duration(row.duration_microseconds(0) as f64 * row.real(1))
    });
    functions.define_fallible("multiply", &[Real, Duration], |row| {
        round_duration(row.duration_microseconds(1) as f64 * row.real(0))
    });
    functions.define_fallible("real_divide", &[Duration, Real], |row| {
        round_duration(row.duration_microseconds(0) as f64 / row.real(1))
    });
    // In a comparison, a month has 30 days.
    functions.define("to_duration", &[Interval], |row| {
        let interval = row.interval(0);
        let months = SignedDuration::from_secs(i64::from(interval.months) * 30 * (DAY / SECOND));
        months + SignedDuration::from_micros(count_microseconds(interval))
    });
}

/// Converts times to timestamps. An interval stays one beside a time, so that its months apply.
fn resolve_temporal(types: &[DataType], kernel: BinaryKernel) -> Option<CallTypes> {
    let is_time =
        |operand: &&DataType| matches!(operand, DataType::Timestamp(..) | DataType::Date32);
    let time_type = types.iter().find(is_time).map(get_timestamp_type);
    let convert = |operand: &DataType| match operand {
        DataType::Interval(_) if time_type.is_some() => Some(operand.clone()),
        DataType::Interval(_) | DataType::Duration(_) | DataType::Null => Some(DURATION),
        DataType::Timestamp(..) | DataType::Date32 | DataType::Utf8 => time_type.clone(),
        _ => None,
    };
    let [left, right] = types else { return None };
    resolve_with_kernel(vec![convert(left)?, convert(right)?], kernel)
}

fn add_days(date: EpochDays, day_count: i64) -> Result<Option<EpochDays>> {
    let sum = i32::try_from(day_count).ok().and_then(|days| date.0.checked_add(days));
    Ok(Some(EpochDays(
        sum.with_context(|| format!("a date is out of range after adding {day_count} days"))?,
    )))
}

fn scale_interval(
    interval: IntervalMonthDayNano,
    factor: f64,
) -> Result<Option<IntervalMonthDayNano>> {
    let scale_count = |count: i32| {
        let scaled = f64::from(count) * factor;
        ensure!(
            f64::from(scaled as i32) == scaled,
            "an interval cannot hold {scaled} days or months"
        );
        Ok(scaled as i32)
    };
    let time = round_duration((interval.nanoseconds / 1000) as f64 * factor)?.unwrap_or_default();
    let nanoseconds = i64::try_from(time.as_nanos()).context("an interval is out of range")?;
    let months = scale_count(interval.months)?;
    Ok(Some(IntervalMonthDayNano::new(months, scale_count(interval.days)?, nanoseconds)))
}

fn round_duration(microseconds: f64) -> Result<Option<SignedDuration>> {
    ensure!(
        microseconds.abs() < i64::MAX as f64,
        "an interval cannot hold {microseconds} microseconds"
    );
    Ok(Some(SignedDuration::from_micros(microseconds.round_ties_even() as i64)))
}
