//! Parts, differences, buckets and formats of times, all in UTC.

use anyhow::{Context, Result, bail, ensure};
use datafusion::arrow::datatypes::IntervalMonthDayNano;
use jiff::{Timestamp, civil::DateTime, fmt::strtime, tz::Offset};

use super::scalar::{
    FunctionSet,
    Parameter::{Duration, Integer, Interval, Real, Text, Time},
};
use crate::types::{DAY, HOUR, MINUTE, SECOND, count_microseconds, to_epoch_microseconds};

/// A Monday, so that buckets of a week start on Mondays.
const BUCKET_ORIGIN: DateTime = DateTime::constant(2000, 1, 3, 0, 0, 0, 0);

/// Defines the time functions.
pub fn define_functions(functions: &mut FunctionSet) {
    functions.define_fallible("date_part", &[Text, Time], |row| {
        get_time_part(&normalize_unit(row.text(0)), row.datetime(1)?).map(Some)
    });
    functions.define_fallible("date_part", &[Text, Interval], |row| {
        get_interval_part(&normalize_unit(row.text(0)), row.interval(1)).map(Some)
    });
    functions.define_fallible("date_part", &[Text, Duration], |row| {
        let length = row.duration_microseconds(1);
        let interval = IntervalMonthDayNano::new(0, (length / DAY) as i32, length % DAY * 1000);
        get_interval_part(&normalize_unit(row.text(0)), interval).map(Some)
    });
    functions.define("epoch", &[Time], |row| row.epoch_microseconds(0) as f64 / 1e6);
    functions.define("epoch", &[Duration], |row| row.duration_microseconds(0) as f64 / 1e6);
    functions.define("epoch_ms", &[Time], |row| row.epoch_microseconds(0) / 1000);
    functions.define("epoch_ms", &[Duration], |row| row.duration_microseconds(0) / 1000);
    functions.define_fallible("epoch_ms", &[Integer], |row| {
        Ok(Some(Offset::UTC.to_datetime(Timestamp::from_millisecond(row.integer(0))?)))
    });
    functions.define_fallible("to_timestamp", &[Real], |row| {
        ensure!(row.real(0).is_finite(), "cannot convert `{}` to a timestamp", row.real(0));
        Ok(Some(Timestamp::from_microsecond((row.real(0) * 1e6).round_ties_even() as i64)?))
    });
    functions.define_fallible("date_diff", &[Text, Time, Time], |row| {
        count_boundaries(&normalize_unit(row.text(0)), row.datetime(1)?, row.datetime(2)?).map(Some)
    });
    functions.define_fallible("time_bucket", &[Interval, Time], |row| {
        get_bucket_start(row.interval(0), row.datetime(1)?).map(Some)
    });
    functions.define_fallible("strftime", &[Time, Text], |row| {
        format_time(row.datetime(0)?, row.text(1))
    });
    functions.define_fallible("strftime", &[Text, Time], |row| {
        format_time(row.datetime(1)?, row.text(0))
    });
    functions.define_fallible("strptime", &[Text, Text], |row| {
        parse_time(row.text(0), row.text(1)).map(Some)
    });
    functions.define_fallible("try_strptime", &[Text, Text], |row| {
        translate_format(row.text(1))?;
        Ok(parse_time(row.text(0), row.text(1)).ok())
    });
}

fn normalize_unit(unit: &str) -> String {
    unit.to_lowercase().trim_end_matches('s').to_owned()
}

fn get_time_part(unit: &str, time: DateTime) -> Result<i64> {
    Ok(match unit {
        "year" => time.year().into(),
        "isoyear" => time.iso_week_date().year().into(),
        "quarter" => i64::from(time.month() + 2) / 3,
        "month" => time.month().into(),
        "week" | "weekofyear" => time.iso_week_date().week().into(),
        "day" | "dayofmonth" => time.day().into(),
        "dow" | "dayofweek" | "weekday" => time.weekday().to_sunday_zero_offset().into(),
        "isodow" => time.weekday().to_monday_one_offset().into(),
        "doy" | "dayofyear" => time.day_of_year().into(),
        _ => get_clock_part(unit, to_epoch_microseconds(time).rem_euclid(DAY))?,
    })
}

fn get_interval_part(unit: &str, interval: IntervalMonthDayNano) -> Result<i64> {
    Ok(match unit {
        "year" => (interval.months / 12).into(),
        "month" => (interval.months % 12).into(),
        "day" => interval.days.into(),
        _ => get_clock_part(unit, interval.nanoseconds / 1000)?,
    })
}

/// The milliseconds and microseconds of a time include its seconds.
fn get_clock_part(unit: &str, microseconds: i64) -> Result<i64> {
    Ok(match unit {
        "hour" => microseconds / HOUR,
        "minute" => microseconds % HOUR / MINUTE,
        _ => {
            microseconds % MINUTE
                / get_unit_length(unit)
                    .filter(|&length| length < MINUTE)
                    .with_context(|| describe_unknown_unit(unit))?
        }
    })
}

/// Returns the length of `unit` in microseconds, if it is at most a day.
fn get_unit_length(unit: &str) -> Option<i64> {
    match unit {
        "day" => Some(DAY),
        "hour" => Some(HOUR),
        "minute" => Some(MINUTE),
        "second" => Some(SECOND),
        "millisecond" => Some(1000),
        "microsecond" => Some(1),
        _ => None,
    }
}

fn describe_unknown_unit(unit: &str) -> String {
    format!("unsupported time unit `{unit}`\nhint: spell it out, as in `month`, `day` or `second`")
}

fn count_months(time: DateTime) -> i64 {
    i64::from(time.year()) * 12 + i64::from(time.month() - 1)
}

/// Counts the starts of a `unit` between `start` and `end`. Weeks are whole multiples of 7 days.
fn count_boundaries(unit: &str, start: DateTime, end: DateTime) -> Result<i64> {
    let count = |get_offset: fn(DateTime) -> i64, length: i64| {
        get_offset(end).div_euclid(length) - get_offset(start).div_euclid(length)
    };
    Ok(match unit {
        "year" => count(count_months, 12),
        "quarter" => count(count_months, 3),
        "month" => count(count_months, 1),
        "week" => count(to_epoch_microseconds, DAY) / 7,
        _ => count(
            to_epoch_microseconds,
            get_unit_length(unit).with_context(|| describe_unknown_unit(unit))?,
        ),
    })
}

fn get_bucket_start(width: IntervalMonthDayNano, time: DateTime) -> Result<Timestamp> {
    let round_down =
        |offset: i64, origin: i64, length: i64| offset - (offset - origin).rem_euclid(length);
    let microseconds = match (i64::from(width.months), count_microseconds(width)) {
        (0, length @ 1..) => {
            round_down(to_epoch_microseconds(time), to_epoch_microseconds(BUCKET_ORIGIN), length)
        }
        (length @ 1.., 0) => {
            let months = round_down(count_months(time), count_months(BUCKET_ORIGIN), length);
            let year = i16::try_from(months.div_euclid(12))?;
            to_epoch_microseconds(DateTime::new(
                year,
                months.rem_euclid(12) as i8 + 1,
                1,
                0,
                0,
                0,
                0,
            )?)
        }
        _ => bail!("the width of `time_bucket` must be positive, and not mix months with days"),
    };
    Ok(Timestamp::from_microsecond(microseconds)?)
}

fn format_time(time: DateTime, format: &str) -> Result<Option<String>> {
    Ok(Some(strtime::format(translate_format(format)?, time)?))
}

fn parse_time(text: &str, format: &str) -> Result<DateTime> {
    let parsed = DateTime::strptime(translate_format(format)?, text.trim());
    parsed.ok().with_context(|| format!("`{text:.60}` does not match the time format `{format}`"))
}

/// Rewrites DuckDB's specifiers in `format` as Jiff's.
fn translate_format(format: &str) -> Result<String> {
    let mut translated = String::new();
    let mut rest = format;
    while let Some((literal, tail)) = rest.split_once('%') {
        translated.push_str(literal);
        let length = if tail.starts_with('-') { 2 } else { 1 };
        let specifier;
        (specifier, rest) = tail.split_at_checked(length).unwrap_or((tail, ""));
        translated.push('%');
        translated.push_str(match specifier {
            "f" => "6f",
            "g" => "3f",
            "n" => "9f",
            "c" => "F %T",
            "x" => "F",
            "X" => "T",
            "a" | "A" | "b" | "B" | "d" | "-d" | "F" | "G" | "H" | "-H" | "I" | "-I" | "j"
            | "-j" | "m" | "-m" | "M" | "-M" | "p" | "S" | "-S" | "T" | "u" | "U" | "V" | "w"
            | "W" | "y" | "Y" | "%" => specifier,
            _ => bail!("unsupported specifier `%{specifier}` in the time format `{format}`"),
        });
    }
    Ok(translated + rest)
}
