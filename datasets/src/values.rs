//! Values that several formats write the same way.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Deserializer, de::Error};

/// A value that people write with or without quotes, such as a user id.
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected a string, a number or a boolean")]
pub(crate) enum Scalar {
    Text(String),
    Whole(i64),
    Fraction(f64),
    Flag(bool),
}

impl fmt::Display for Scalar {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Text(text) => text.fmt(out),
            Self::Whole(number) => number.fmt(out),
            Self::Fraction(number) => write!(out, "{number:?}"),
            Self::Flag(flag) => flag.fmt(out),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Seconds(pub Duration);

impl<'de> Deserialize<'de> for Seconds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        const YEAR: f64 = 365.0 * 86_400.0;
        match f64::deserialize(deserializer)? {
            seconds if seconds >= 0.0 => Ok(Self(Duration::from_secs_f64(seconds.min(YEAR)))),
            _ => Err(D::Error::custom("expected seconds, 0 or more")),
        }
    }
}

pub(crate) fn seconds_or(written: Option<Seconds>, default: u64) -> Duration {
    written.map_or(Duration::from_secs(default), |seconds| seconds.0)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cpus(pub f64);

impl<'de> Deserialize<'de> for Cpus {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let count = Scalar::deserialize(deserializer)?.to_string().trim().parse().ok();
        count
            .filter(|count| (0.01..1e6).contains(count))
            .map(Self)
            .ok_or_else(|| D::Error::custom("expected a number of cores, 0.01 or more"))
    }
}

/// Such as `512m` or `2G`, in powers of 1024.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bytes(pub u64);

impl<'de> Deserialize<'de> for Bytes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Scalar::deserialize(deserializer)?.to_string().to_lowercase();
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let power = ["", "k", "m", "g", "t"]
            .iter()
            .position(|known| *known == unit.trim().trim_end_matches('b').trim_end_matches('i'));
        match (number.trim().parse::<f64>(), power) {
            (Ok(number), Some(power)) if number > 0.0 => {
                Ok(Self((number * 1024f64.powi(power as i32)) as u64))
            }
            _ => Err(D::Error::custom("expected a size such as 512M or 2G")),
        }
    }
}

/// `path` from `base`, with `.` and `..` worked out. None if it is absolute, or climbs out.
pub(crate) fn resolve(base: &Path, path: &str) -> Option<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in base.join(path).components() {
        match part {
            Component::Normal(name) => resolved.push(name),
            Component::CurDir => {}
            Component::ParentDir if resolved.pop() => {}
            _ => return None,
        }
    }
    Some(resolved)
}
