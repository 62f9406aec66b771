//! Quantities and words as people write them.

use std::ops::Deref;
use std::time::Duration;

use serde::{Deserialize, Serialize};

const LONGEST: Duration = Duration::from_secs(30 * 24 * 3600);

/// `"90s"`, `"1h 30m"`, or a bare number of seconds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Interval(pub Duration);

impl TryFrom<String> for Interval {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let bare = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let parsed = bare
            .or_else(|| humantime::parse_duration(&text).ok())
            .filter(|time| !time.is_zero() && *time <= LONGEST);
        parsed.map(Self).ok_or_else(|| {
            format!(
                "{text:?} is not a time such as \"90s\" or \"20m\", above zero and up to 30 days"
            )
        })
    }
}

impl std::str::FromStr for Interval {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.to_owned().try_into()
    }
}

impl From<Interval> for Duration {
    fn from(interval: Interval) -> Self {
        interval.0
    }
}

/// A number of hosts, or a percentage of those in the run.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub enum Share {
    Count(usize),
    Percent(usize),
}

impl TryFrom<String> for Share {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let share = match text.strip_suffix('%') {
            Some(percent) => {
                percent.trim().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Count),
        };
        share.ok_or_else(|| {
            format!("{text:?} is neither a number of hosts nor a percentage such as \"25%\"")
        })
    }
}

impl Share {
    /// Rounded down.
    pub fn of(self, hosts: usize) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Percent(percent) => hosts * percent / 100,
        }
    }

    /// Like [`Self::of`], but only zero gives none.
    pub fn some_of(self, hosts: usize) -> usize {
        let (Self::Count(number) | Self::Percent(number)) = self;
        self.of(hosts).max(number.min(1))
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "usize")]
pub struct Within<const MIN: usize, const MAX: usize>(pub usize);

impl<const MIN: usize, const MAX: usize> TryFrom<usize> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(value: usize) -> Result<Self, String> {
        let valid = (MIN..=MAX).contains(&value);
        valid.then_some(Self(value)).ok_or_else(|| format!("expected {MIN} to {MAX}, not {value}"))
    }
}

/// One line that no program can take for an option.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Text(String);

impl TryFrom<String> for Text {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
            true => {
                Err(format!("expected one line of text that does not start with `-`, not {text:?}"))
            }
            false => Ok(Self(text)),
        }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}
