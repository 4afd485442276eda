//! Values as other tools write them.

use factory_records::Instant;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

/// A message: a string, or parts of which only text is kept.
#[derive(Default)]
pub(crate) struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(deserializer)? {
            Value::String(text) => text,
            other => text(&other),
        }))
    }
}

pub(crate) fn text(content: &Value) -> String {
    match content {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) => parts.iter().map(text).collect::<Vec<_>>().join("\n"),
        part => match (part["text"].as_str(), part["type"].as_str()) {
            (Some(text), _) => text.to_owned(),
            (None, Some(kind))
                if kind.contains("image") || ["audio", "document"].contains(&kind) =>
            {
                format!("[{}]", part["source"]["media_type"].as_str().unwrap_or(kind))
            }
            _ => part.to_string(),
        },
    }
}

/// None for an empty one too.
pub(crate) fn word(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.trim().to_owned()).filter(|text| !text.is_empty()),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }
}

pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Reads a finite number, which may be written as a string.
pub(crate) fn parse_number(value: &Value) -> Option<f64> {
    let number = value.as_f64().or_else(|| value.as_str()?.trim().parse().ok());
    number.filter(|number| number.is_finite())
}

/// Reads a boolean, which may be written as a string or as 0 or 1.
pub(crate) fn parse_boolean(value: &Value) -> Option<bool> {
    let from_number = || {
        parse_number(value).filter(|number| [0.0, 1.0].contains(number)).map(|number| number == 1.0)
    };
    value
        .as_bool()
        .or_else(|| value.as_str()?.trim().to_lowercase().parse().ok())
        .or_else(from_number)
}

/// Reads a whole number that is not negative.
pub(crate) fn count(value: &Value) -> Option<u64> {
    // "1.000" may be one or one thousand.
    let is_ambiguous = value.as_str().is_some_and(|text| text.trim().ends_with(".000"));
    // The maximum is far above any real count, and safe to add up.
    let is_valid = |count: &f64| (0.0..1e12).contains(count) && count.fract() == 0.0;
    parse_number(value).filter(|count| is_valid(count) && !is_ambiguous).map(|count| count as u64)
}

/// Zero is what tools write when they have no price.
pub(crate) fn dollars(value: &Value) -> Option<f64> {
    parse_number(value).filter(|dollars| *dollars > 0.0)
}

/// ISO 8601, taken as UTC if it names no zone, or seconds since 1970.
pub(crate) fn instant(value: &Value) -> Option<Instant> {
    let Some(text) = value.as_str() else {
        return Some(
            Timestamp::from_millisecond((value.as_f64()? * 1000.0) as i64).ok()?.as_millisecond(),
        );
    };
    let civil = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    Some(text.parse::<Timestamp>().ok().or_else(civil)?.as_millisecond())
}

pub(crate) fn seconds_between(start: Option<Instant>, end: Option<Instant>) -> Option<f64> {
    Some((end? - start?) as f64 / 1000.0).filter(|seconds| *seconds >= 0.0)
}

/// Unknown only if all are.
pub(crate) fn sum<T: std::ops::Add<Output = T>>(
    all: impl IntoIterator<Item = Option<T>>,
) -> Option<T> {
    all.into_iter().flatten().reduce(|sum, more| sum + more)
}

/// Counts in our disjoint buckets, any of which a source may leave out.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tokens {
    pub fresh: Option<u64>,
    pub read: Option<u64>,
    pub written: Option<u64>,
    pub output: Option<u64>,
    /// The part of `written` that is kept for an hour.
    pub written_1h: u64,
}

impl Tokens {
    /// From a prompt count that includes the cached tokens, unless it is too small to.
    pub fn within(
        prompt: Option<u64>,
        read: Option<u64>,
        written: Option<u64>,
        output: Option<u64>,
    ) -> Self {
        let less = |whole: u64, part: Option<u64>| whole.checked_sub(part.unwrap_or(0));
        let fresh = prompt.map(|prompt| {
            less(prompt, read).map_or(prompt, |rest| less(rest, written).unwrap_or(rest))
        });
        Self { fresh, read, written, output, written_1h: 0 }
    }

    /// Anthropic's counts are disjoint already.
    pub fn anthropic(usage: &Value) -> Self {
        Self {
            fresh: count(&usage["input_tokens"]),
            read: count(&usage["cache_read_input_tokens"]),
            written: count(&usage["cache_creation_input_tokens"]).or(sum([
                "ephemeral_5m_input_tokens",
                "ephemeral_1h_input_tokens",
            ]
            .map(|key| count(&usage["cache_creation"][key])))),
            output: count(&usage["output_tokens"]),
            written_1h: Self::long_writes(usage),
        }
    }

    pub fn long_writes(usage: &Value) -> u64 {
        count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]).unwrap_or(0)
    }

    /// Under any of the names that sources give to cache writes which lie within the prompt count.
    pub fn writes_within(usage: &Value) -> Option<u64> {
        let details = &usage["prompt_tokens_details"];
        [
            &usage["cache_creation_input_tokens"],
            &usage["cache_write_input_tokens"],
            &details["cache_creation_tokens"],
        ]
        .into_iter()
        .find_map(count)
    }

    pub fn total(self) -> u64 {
        sum([self.fresh, self.read, self.written, self.output]).unwrap_or(0)
    }

    /// Returns the counts that remain after `other`'s are removed, each at least 0.
    pub fn saturating_sub(self, other: Self) -> Self {
        let subtract =
            |own: Option<u64>, other: Option<u64>| Some(own?.saturating_sub(other.unwrap_or(0)));
        Self {
            fresh: subtract(self.fresh, other.fresh),
            read: subtract(self.read, other.read),
            written: subtract(self.written, other.written),
            output: subtract(self.output, other.output),
            written_1h: self.written_1h.saturating_sub(other.written_1h),
        }
    }

    /// Returns whether every bucket is at least as large as `other`'s.
    pub fn covers(self, other: Self) -> bool {
        other.saturating_sub(self).total() == 0
    }

    /// Returns whether the buckets are equal, with an unknown bucket read as 0.
    pub fn has_same_counts(self, other: Self) -> bool {
        self.covers(other) && other.covers(self)
    }

    /// Returns whether the input and the output count are both known.
    pub fn is_complete(self) -> bool {
        self.fresh.is_some() && self.output.is_some()
    }

    /// All zeros means that nothing was reported.
    pub fn reported(self) -> Option<Self> {
        (self.total() > 0).then_some(self)
    }
}

impl std::ops::Add for Tokens {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            fresh: sum([self.fresh, other.fresh]),
            read: sum([self.read, other.read]),
            written: sum([self.written, other.written]),
            output: sum([self.output, other.output]),
            written_1h: self.written_1h + other.written_1h,
        }
    }
}
