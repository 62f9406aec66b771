//! Every kind of finding. Stored runs hold the ids, so one is never renamed or removed.

use std::cmp::Ordering;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Failure,
    /// A check could not run, so the verdict is at best `incomplete`.
    NotRun,
    Warning,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Code(&'static Definition);

#[derive(Debug, PartialEq, Eq)]
struct Definition {
    id: &'static str,
    severity: Severity,
    cause: &'static str,
    fix: &'static str,
}

/// One table of docs/findings.md.
pub struct Topic {
    pub title: &'static str,
    pub codes: &'static [Code],
}

macro_rules! codes {
    ($title:literal $($name:ident $id:literal $severity:ident $cause:literal $fix:literal)*) => {
        impl super::Code {
            $(pub const $name: Self = Self(&super::Definition {
                id: $id,
                severity: super::Severity::$severity,
                cause: $cause,
                fix: $fix,
            });)*
        }

        pub const TOPIC: super::Topic =
            super::Topic { title: $title, codes: &[$(super::Code::$name,)*] };
    };
}

macro_rules! topics {
    ($($module:ident)*) => {
        $(mod $module;)*
        pub const TOPICS: &[Topic] = &[$($module::TOPIC,)*];
    };
}

topics!(common health gpu rdma schedulers nccl deepep logs baseline);

impl Code {
    pub fn all() -> impl Iterator<Item = Self> {
        TOPICS.iter().flat_map(|topic| topic.codes).copied()
    }

    pub fn id(self) -> &'static str {
        self.0.id
    }

    pub fn severity(self) -> Severity {
        self.0.severity
    }

    /// The likely cause and the fix, unless a finding knows better.
    pub fn advice(self) -> (&'static str, &'static str) {
        (self.0.cause, self.0.fix)
    }
}

/// As they are listed, which puts causes before their symptoms.
impl Ord for Code {
    fn cmp(&self, other: &Self) -> Ordering {
        let place = |code: &Self| Self::all().position(|listed| listed.id() == code.id());
        if self.id() == other.id() { Ordering::Equal } else { place(self).cmp(&place(other)) }
    }
}

impl PartialOrd for Code {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.serialize_str(self.id())
    }
}

impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let id = String::deserialize(input)?;
        Self::all()
            .find(|code| code.id() == id)
            .ok_or_else(|| D::Error::custom(format!("unknown finding `{id}`")))
    }
}
