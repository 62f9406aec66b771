//! The range of a figure that a log prints more than once.

use std::fmt::{self, Display};

use fabprov_model::stat::Stat;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub lowest: f64,
    pub highest: f64,
    pub count: usize,
}

impl Span {
    pub(crate) fn add(&mut self, value: f64) {
        let Self { lowest, highest, count } = self.seen().unwrap_or(Self::around(value));
        *self = Self { lowest: lowest.min(value), highest: highest.max(value), count: count + 1 };
    }

    fn around(value: f64) -> Self {
        Self { lowest: value, highest: value, count: 0 }
    }

    pub(crate) fn seen(self) -> Option<Self> {
        (self.count > 0).then_some(self)
    }

    /// The slowest stands for all, so that a good run hides no bad one.
    pub(crate) fn stat(self) -> Stat {
        let spread = if self.highest > 0.0 { 1.0 - self.lowest / self.highest } else { 0.0 };
        Stat { median: self.lowest, spread, samples: self.count }
    }
}

impl Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { lowest, highest, .. }, digits) = (self, f.precision().unwrap_or(2));
        write!(f, "{lowest:.digits$}")?;
        if highest > lowest { write!(f, " to {highest:.digits$}") } else { Ok(()) }
    }
}
