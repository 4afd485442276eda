//! Casts. Arrow's own truncate where SQL rounds, and write numbers and times differently.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use datafusion::arrow::{
    array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, TimestampMicrosecondArray},
    compute::{CastOptions, cast_with_options},
    datatypes::{
        DataType, DurationMicrosecondType, Float32Type, Float64Type, IntervalMonthDayNanoType,
        TimestampMicrosecondType,
    },
    util::display::array_value_to_string,
};
use jiff::{Timestamp, civil::DateTime};

use super::scalar::{CallTypes, FunctionSet};
use crate::types::{
    DAY, DURATION, NAIVE_TIMESTAMP, count_microseconds, describe_type, format_float,
    format_interval, get_timestamp_type, is_integer, to_epoch_microseconds,
};

/// Defines `cast` and `try_cast`, whose second argument is a null of the target type, and the
/// conversions that macros put around aggregates.
pub fn define_functions(functions: &mut FunctionSet) {
    functions.define_columnar("cast", resolve_cast, |arguments, target| {
        cast_array(&arguments[0], target)
    });
    functions.define_columnar("try_cast", resolve_cast, |arguments, target| {
        cast_or_null(&arguments[0], target)
    });
    functions.define_conversion("to_text", |_| DataType::Utf8);
    functions.define_conversion("to_boolean", |_| DataType::Boolean);
    functions.define_conversion("to_time_point", get_timestamp_type);
    functions.define_conversion("to_real", |source| match source {
        DataType::Interval(_) => DURATION,
        DataType::Timestamp(..) => get_timestamp_type(source),
        _ if source.is_numeric() || source.is_null() => DataType::Float64,
        _ => source.clone(),
    });
    // DataFusion's sum of `Int64` wraps around, so integers are added as 128-bit decimals.
    functions.define_conversion("widen_summand", |source| match source {
        DataType::Boolean | DataType::Null => DataType::Decimal128(28, 0),
        DataType::Interval(_) => DURATION,
        _ if is_integer(source) => DataType::Decimal128(28, 0),
        _ => source.clone(),
    });
    functions.define_conversion("narrow_sum", |source| match source {
        DataType::Decimal128(38, 0) => DataType::Int64,
        _ => source.clone(),
    });
}

fn resolve_cast(types: &[DataType]) -> Option<CallTypes> {
    let [source, target] = types else { return None };
    let is_numeric =
        |data_type: &DataType| data_type.is_numeric() || *data_type == DataType::Boolean;
    let mixes_number_and_time = (is_numeric(source) && target.is_temporal())
        || (source.is_temporal() && is_numeric(target));
    let result = match target {
        DataType::Timestamp(..) => get_timestamp_type(target),
        DataType::Interval(_) if matches!(source, DataType::Duration(_)) => DURATION,
        _ => target.clone(),
    };
    (!mixes_number_and_time).then(|| CallTypes { arguments: types.to_vec(), result })
}

/// Converts `array` to `target`. Fails on the first value that `target` cannot hold.
pub fn cast_array(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let result = cast_or_null(array, target)?;
    if result.logical_null_count() > array.logical_null_count() {
        let failed = (0..array.len()).find(|&index| result.is_null(index) && array.is_valid(index));
        let value = array_value_to_string(array, failed.unwrap_or_default())?;
        bail!("cannot convert `{value:.60}` to {}", describe_type(target));
    }
    Ok(result)
}

/// Converts `array` to `target`, with null for each value that `target` cannot hold.
fn cast_or_null(array: &ArrayRef, target: &DataType) -> Result<ArrayRef> {
    let cast = |array: &dyn Array, target: &DataType| {
        Ok(cast_with_options(array, target, &CastOptions::default())?)
    };
    let source = array.data_type();
    match (source, target) {
        _ if source == target => Ok(array.clone()),
        (DataType::Null, _) => cast(array, target),
        (DataType::LargeUtf8 | DataType::Utf8View, _) => {
            cast_or_null(&cast(array, &DataType::Utf8)?, target)
        }
        (_, DataType::Utf8) => format_array(array),
        (DataType::Utf8, _) => parse_array(array.as_string(), target),
        (DataType::Boolean, DataType::Decimal128(..)) => {
            cast(&cast(array, &DataType::Int64)?, target)
        }
        _ if source.is_floating() && target.is_integer() => {
            let reals = cast(array, &DataType::Float64)?;
            let reals = reals.as_primitive::<Float64Type>();
            cast(&reals.unary::<_, Float64Type>(f64::round_ties_even), target)
        }
        (DataType::Decimal128(_, 1..), _) if target.is_integer() => {
            cast(&cast(array, &DataType::Decimal128(38, 0))?, target)
        }
        (DataType::Interval(_), DataType::Duration(_)) => {
            let intervals = array.as_primitive::<IntervalMonthDayNanoType>();
            let has_months = intervals.iter().flatten().any(|interval| interval.months != 0);
            ensure!(!has_months, "an interval of months or years has no fixed length");
            Ok(Arc::new(intervals.unary::<_, DurationMicrosecondType>(count_microseconds)))
        }
        // The date and the time of day are those in UTC, whatever the source's time zone.
        (DataType::Timestamp(_, Some(_)), _) => cast(&cast(array, &NAIVE_TIMESTAMP)?, target),
        _ => cast(array, target),
    }
}

fn parse_array(texts: &StringArray, target: &DataType) -> Result<ArrayRef> {
    let trimmed = texts.iter().map(|text| text.map(str::trim));
    let cast =
        |array: &dyn Array, target| cast_with_options(array, target, &CastOptions::default());
    Ok(match target {
        DataType::Timestamp(..) | DataType::Date32 => {
            let uses_offset = matches!(target, DataType::Timestamp(_, Some(_)));
            let times = trimmed.map(|text| parse_time(text?, uses_offset));
            cast(&times.collect::<TimestampMicrosecondArray>(), target)?
        }
        DataType::Boolean => {
            Arc::new(texts.iter().map(|text| parse_boolean(text?)).collect::<BooleanArray>())
        }
        // Text with a fraction or an exponent is rounded.
        _ if target.is_integer() => {
            let texts: StringArray =
                trimmed.map(|text| text.filter(|text| !text.is_empty())).collect();
            cast(&cast(&texts, &DataType::Decimal128(38, 0))?, target)?
        }
        _ => cast(&trimmed.collect::<StringArray>(), target)?,
    })
}

/// Returns microseconds since the Unix epoch. An offset in `text` applies only if `uses_offset`.
fn parse_time(text: &str, uses_offset: bool) -> Option<i64> {
    if uses_offset && let Ok(timestamp) = text.parse::<Timestamp>() {
        return Some(timestamp.as_microsecond());
    }
    let local = text.trim_end_matches(" UTC").trim_end_matches('Z');
    local.parse::<DateTime>().ok().map(to_epoch_microseconds)
}

fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "1" => Some(true),
        "false" | "f" | "no" | "n" | "0" => Some(false),
        _ => None,
    }
}

fn format_array(array: &ArrayRef) -> Result<ArrayRef> {
    let format_each = |format: &dyn Fn(usize) -> Result<String>| -> Result<ArrayRef> {
        let texts = (0..array.len()).map(|index| array.is_valid(index).then(|| format(index)));
        Ok(Arc::new(texts.map(Option::transpose).collect::<Result<StringArray>>()?))
    };
    match array.data_type() {
        DataType::Float64 => {
            format_each(&|index| Ok(format_float(array.as_primitive::<Float64Type>().value(index))))
        }
        DataType::Float32 => {
            format_each(&|index| Ok(format_float(array.as_primitive::<Float32Type>().value(index))))
        }
        DataType::Timestamp(_, time_zone) => {
            let times = cast_array(array, &NAIVE_TIMESTAMP)?;
            let offset = if time_zone.is_some() { "+00" } else { "" };
            format_each(&|index| {
                let microseconds = times.as_primitive::<TimestampMicrosecondType>().value(index);
                let time = Timestamp::from_microsecond(microseconds)?.strftime("%F %T%.f");
                Ok(format!("{time}{offset}"))
            })
        }
        DataType::Duration(_) => {
            let durations = cast_array(array, &DURATION)?;
            format_each(&|index| {
                let length = durations.as_primitive::<DurationMicrosecondType>().value(index);
                Ok(format_interval(0, length / DAY, length % DAY))
            })
        }
        DataType::Interval(_) => format_each(&|index| {
            let interval = array.as_primitive::<IntervalMonthDayNanoType>().value(index);
            Ok(format_interval(interval.months, interval.days.into(), interval.nanoseconds / 1000))
        }),
        nested if nested.is_nested() => {
            bail!("cannot convert {} to VARCHAR", describe_type(nested))
        }
        _ => format_each(&|index| Ok(array_value_to_string(array, index)?)),
    }
}
