//! What a host has to remember between runs. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_model::error::{Context, Error, Result};
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 2;
const DAMAGED: &str = "it is damaged";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    pub debts: Vec<Debt>,
    /// The disruptive tasks that were begun, and have not been seen to leave the host well.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub unproven: BTreeSet<String>,
    /// The hosts whose failure stopped a rollout before it reached this one. A host that never
    /// came back can't say so itself.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub stopped_by: BTreeSet<String>,
    /// The rollout's `after` hook has yet to return the host to service.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_out: bool,
}

/// An `on_change` task that has yet to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Debt {
    #[serde(default)]
    pub task: String,
    /// The tasks whose changes caused it.
    pub causes: BTreeSet<String>,
    /// The last boot in which work upstream of the task was done.
    pub boot: String,
    /// The task is a reboot, and all upstream work had finished in `boot`. Any later boot pays it.
    pub sealed: bool,
    /// The keys of the items that have paid, if the task is a loop.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub paid: BTreeSet<String>,
    /// Format 1 did not record it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What tells a task from another project's task of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    /// Its path on the controller.
    pub inventory: String,
    /// A hash of what the task does.
    pub definition: String,
}

/// A host has one journal for each account. A run reads both of those that it can have used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Journals {
    /// `None` if the login is root's.
    pub login: Option<Journal>,
    pub root: Journal,
}

#[derive(Deserialize)]
struct Format1 {
    /// By the name of the task.
    debts: BTreeMap<String, Debt>,
    #[serde(default)]
    unconfirmed: BTreeSet<String>,
}

impl From<Format1> for Journal {
    fn from(old: Format1) -> Self {
        let debts = old.debts.into_iter().map(|(task, debt)| Debt { task, ..debt });
        Self { debts: debts.collect(), unproven: old.unconfirmed, ..Self::default() }
    }
}

impl Journal {
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = serde_json::from_slice(json).context(DAMAGED)?;
        match format {
            ..=1 => serde_json::from_slice::<Format1>(json).map(Self::from).context(DAMAGED),
            FORMAT => serde_json::from_slice(json).context(DAMAGED),
            _ => Err(Error::new(format!("it has format {format}; this release reads {FORMAT}"))
                .hint("upgrade fabprov")),
        }
    }

    pub fn to_json(&self) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Stored<'a> {
            format: u32,
            #[serde(flatten)]
            journal: &'a Journal,
        }
        serde_json::to_vec_pretty(&Stored { format: FORMAT, journal: self })
            .context("encoding the journal")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn debt(task: &str) -> Debt {
        let causes = ["config".to_owned()].into();
        Debt { task: task.into(), causes, boot: "a".into(), ..Debt::default() }
    }

    #[test]
    fn format_1_opens_with_its_debts() {
        let journal =
            Journal::parse(include_bytes!("../../../tests/journals/format-1.json")).unwrap();
        assert_eq!(journal.debts, [Debt { sealed: true, ..debt("reboot") }, debt("reload")]);
        assert_eq!(journal.unproven, ["reboot".to_owned()].into());
        assert_eq!(Journal::parse(&journal.to_json().unwrap()).unwrap(), journal);
    }

    #[test]
    fn format_2_opens_and_is_what_is_written() {
        let stored = include_str!("../../../tests/journals/format-2.json");
        let journal = Journal::parse(stored.as_bytes()).unwrap();
        assert_eq!(journal.debts[0].origin.as_ref().unwrap().inventory, "/srv/site/inventory.toml");
        assert_eq!(str::from_utf8(&journal.to_json().unwrap()).unwrap(), stored.trim_end());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = Journal::parse(br#"{"format":3,"other":[]}"#).unwrap_err();
        assert!(error.to_string().contains("format 3"), "{error}");
    }
}
