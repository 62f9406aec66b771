//! A kind of finding. Stored runs hold the ids, so one is never renamed or removed.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use parking_lot::Mutex;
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

/// Codes are equal when their ids are.
#[derive(Clone, Copy)]
pub struct Code(pub(crate) &'static Definition);

#[derive(Debug)]
pub struct Definition {
    pub id: &'static str,
    pub severity: Severity,
    pub cause: &'static str,
    pub fix: &'static str,
}

/// Defines each code as a constant of [`Code`], and lists them as `CODES`.
macro_rules! codes {
    ($($name:ident $id:literal $severity:ident $cause:literal $fix:literal)*) => {
        impl $crate::results::Code {
            $(pub const $name: Self = Self(&$crate::results::Definition {
                id: $id,
                severity: $crate::results::Severity::$severity,
                cause: $cause,
                fix: $fix,
            });)*
        }

        pub const CODES: &[$crate::results::Code] = &[$($crate::results::Code::$name,)*];
    };
}

impl Code {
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

impl std::fmt::Debug for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.id())
    }
}

impl PartialEq for Code {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl Eq for Code {}

impl Ord for Code {
    fn cmp(&self, other: &Self) -> Ordering {
        self.id().cmp(other.id())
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

/// Gives only the id: a stored finding has its own severity, cause and fix. So a run also opens if a
/// later release wrote it with codes of its own.
impl<'de> Deserialize<'de> for Code {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        static SEEN: Mutex<BTreeMap<String, Code>> = Mutex::new(BTreeMap::new());
        let id = String::deserialize(input)?;
        Ok(*SEEN.lock().entry(id).or_insert_with_key(|id| {
            let (id, severity) = (id.clone().leak(), Severity::Failure);
            Self(Box::leak(Box::new(Definition { id, severity, cause: "", fix: "" })))
        }))
    }
}
