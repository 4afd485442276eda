//! The Arrow types of SQL values, their SQL names, and their text forms.

use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNano, TimeUnit};
use jiff::civil::DateTime;

/// `TIMESTAMP`, without a time zone.
pub const NAIVE_TIMESTAMP: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
/// The difference of two timestamps. Unlike Arrow's intervals, it sorts by length.
pub const DURATION: DataType = DataType::Duration(TimeUnit::Microsecond);

/// Microseconds in a second.
pub const SECOND: i64 = 1_000_000;
/// Microseconds in a minute.
pub const MINUTE: i64 = 60 * SECOND;
/// Microseconds in an hour.
pub const HOUR: i64 = 60 * MINUTE;
/// Microseconds in a day. Times are in UTC, where all days have the same length.
pub const DAY: i64 = 24 * HOUR;

const UNIX_EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);

/// Includes the decimal type that DataFusion uses for a mix of signed and unsigned integers.
pub fn is_integer(data_type: &DataType) -> bool {
    data_type.is_integer() || *data_type == DataType::Decimal128(20, 0)
}

/// Returns the microsecond timestamp type for `data_type`: in UTC if it has a time zone.
pub fn get_timestamp_type(data_type: &DataType) -> DataType {
    let has_time_zone = matches!(data_type, DataType::Timestamp(_, Some(_)));
    DataType::Timestamp(TimeUnit::Microsecond, has_time_zone.then(|| "UTC".into()))
}

/// Returns the microseconds from the Unix epoch to `datetime`, which is read as UTC.
pub fn to_epoch_microseconds(datetime: DateTime) -> i64 {
    datetime.duration_since(UNIX_EPOCH).as_micros() as i64
}

/// Returns the length of `interval` in microseconds, without its months.
pub fn count_microseconds(interval: IntervalMonthDayNano) -> i64 {
    i64::from(interval.days).saturating_mul(DAY).saturating_add(interval.nanoseconds / 1000)
}

/// Clears the sign of a NaN, so that it sorts above every number.
pub fn normalize_nan(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value }
}

/// Returns the SQL name of `data_type`.
pub fn describe_type(data_type: &DataType) -> String {
    let name = match data_type {
        DataType::Int32 => "INTEGER",
        DataType::Int64 | DataType::UInt64 => "BIGINT",
        DataType::Float32 => "FLOAT",
        DataType::Float64 => "DOUBLE",
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => "VARCHAR",
        DataType::Date32 => "DATE",
        DataType::Timestamp(_, None) => "TIMESTAMP",
        DataType::Timestamp(_, Some(_)) => "TIMESTAMP WITH TIME ZONE",
        DataType::Duration(_) | DataType::Interval(_) => "INTERVAL",
        DataType::Decimal128(precision, scale) => return format!("DECIMAL({precision},{scale})"),
        DataType::List(item) => return format!("{}[]", describe_type(item.data_type())),
        other => return other.to_string().to_uppercase(),
    };
    name.to_owned()
}

/// Formats a float as `1.0`, `1e-05`, `1e+20`, `inf` or `nan`.
pub fn format_float(value: impl std::fmt::Debug) -> String {
    let text = format!("{value:?}").to_lowercase();
    let Some((mantissa, exponent)) = text.split_once('e') else { return text };
    match exponent.strip_prefix('-') {
        Some(digits) => format!("{mantissa}e-{digits:0>2}"),
        None => format!("{mantissa}e+{exponent:0>2}"),
    }
}

/// Formats an interval as `1 year 2 months 3 days 04:05:06.7`, without the parts that are zero.
pub fn format_interval(months: i32, days: i64, microseconds: i64) -> String {
    let counts =
        [(i64::from(months / 12), "year"), (i64::from(months % 12), "month"), (days, "day")];
    let mut parts = Vec::new();
    for (count, unit) in counts {
        match count.abs() {
            0 => {}
            1 => parts.push(format!("{count} {unit}")),
            _ => parts.push(format!("{count} {unit}s")),
        }
    }
    if microseconds != 0 || parts.is_empty() {
        let sign = if microseconds < 0 { "-" } else { "" };
        let length = microseconds.saturating_abs();
        let fraction = format!(".{:06}", length % SECOND);
        parts.push(format!(
            "{sign}{:02}:{:02}:{:02}{}",
            length / HOUR,
            length % HOUR / MINUTE,
            length % MINUTE / SECOND,
            fraction.trim_end_matches('0').trim_end_matches('.')
        ));
    }
    parts.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_float_pads_and_signs_the_exponent() {
        let texts = [100.0, 1e-4, 1e-5, 1e15, 1e16, f64::NEG_INFINITY, f64::NAN].map(format_float);
        assert_eq!(
            texts,
            ["100.0", "0.0001", "1e-05", "1000000000000000.0", "1e+16", "-inf", "nan"]
        );
    }

    #[test]
    fn format_interval_omits_zero_parts() {
        assert_eq!(format_interval(0, 0, 0), "00:00:00");
        assert_eq!(format_interval(14, 0, 0), "1 year 2 months");
        assert_eq!(format_interval(0, -2, -HOUR - SECOND / 2), "-2 days -01:00:00.5");
    }
}
