//! The `on_change` debts that a host still has to pay. This is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};

const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Journal {
    format: u32,
    /// By the name of the task that has to run.
    debts: BTreeMap<String, Debt>,
    /// The reboots that were begun, and have not been seen to end well.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unconfirmed: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Debt {
    /// The tasks whose changes caused it.
    causes: BTreeSet<String>,
    /// The last boot in which work upstream of the task was done.
    boot: String,
    /// All upstream work had finished in `boot`, so any later boot pays a reboot's debt.
    sealed: bool,
}

impl Default for Journal {
    fn default() -> Self {
        Self { format: FORMAT, debts: BTreeMap::new(), unconfirmed: BTreeSet::new() }
    }
}

impl Journal {
    pub fn parse(json: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        let Header { format } = serde_json::from_slice(json).context("it is damaged")?;
        if format > FORMAT {
            return Err(Error::new(format!("it has format {format}; this release reads {FORMAT}"))
                .hint("upgrade fabprov"));
        }
        serde_json::from_slice(json).context("it is damaged")
    }

    /// The changes that `task` has yet to answer.
    pub fn causes(&self, task: &str) -> BTreeSet<String> {
        self.debts.get(task).map(|debt| debt.causes.clone()).unwrap_or_default()
    }

    /// Like [`Self::causes`], for a reboot: a new boot has paid, whoever started it.
    pub fn reboot_causes(&self, task: &str, boot: &str) -> BTreeSet<String> {
        let unpaid = self.debts.get(task).filter(|debt| debt.boot == boot);
        unpaid.map(|debt| debt.causes.clone()).unwrap_or_default()
    }

    pub fn owe(&mut self, task: &str, cause: &str, boot: &str) {
        let debt = self.debts.entry(task.into()).or_default();
        debt.causes.insert(cause.into());
        debt.boot = boot.into();
        debt.sealed = false;
    }

    /// Takes back an [`Self::owe`] whose change never happened.
    pub fn forgive(&mut self, task: &str, cause: &str) {
        if let Some(debt) = self.debts.get_mut(task) {
            debt.causes.remove(cause);
            if debt.causes.is_empty() {
                self.debts.remove(task);
            }
        }
    }

    /// Work that the reboot `task` was waiting for is only being done now, so earlier boots were
    /// too early.
    pub fn renew(&mut self, task: &str, boot: &str) {
        if let Some(debt) = self.debts.get_mut(task).filter(|debt| !debt.sealed) {
            debt.boot = boot.into();
        }
    }

    pub fn seal(&mut self, task: &str) {
        if let Some(debt) = self.debts.get_mut(task) {
            debt.sealed = true;
        }
    }

    /// Drops the debt of the reboot `task` if an earlier boot has paid it for good.
    pub fn settle(&mut self, task: &str, boot: &str) {
        self.debts.retain(|name, debt| name != task || !debt.sealed || debt.boot == boot);
    }

    pub fn begin_reboot(&mut self, task: &str) {
        self.unconfirmed.insert(task.into());
    }

    pub fn is_unconfirmed(&self, task: &str) -> bool {
        self.unconfirmed.contains(task)
    }

    /// Whether [`Self::pay`] would change anything.
    pub fn mentions(&self, task: &str) -> bool {
        self.debts.contains_key(task) || self.is_unconfirmed(task)
    }

    pub fn pay(&mut self, task: &str) {
        self.unconfirmed.remove(task);
        self.debts.remove(task);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owed_in_boot_a() -> Journal {
        let mut journal = Journal::default();
        journal.owe("reboot", "config", "a");
        journal
    }

    #[test]
    fn a_new_boot_pays_a_reboot_but_no_other_debt() {
        let journal = owed_in_boot_a();
        assert_eq!(journal.reboot_causes("reboot", "a").len(), 1);
        assert!(journal.reboot_causes("reboot", "b").is_empty());
        assert_eq!(journal.causes("reboot").len(), 1);
    }

    #[test]
    fn a_boot_before_upstream_work_finished_pays_nothing() {
        let mut journal = owed_in_boot_a();
        journal.renew("reboot", "b");
        assert_eq!(journal.reboot_causes("reboot", "b").len(), 1);
    }

    #[test]
    fn later_upstream_work_does_not_revive_a_paid_reboot() {
        let mut journal = owed_in_boot_a();
        journal.seal("reboot");
        journal.renew("reboot", "b");
        assert!(journal.reboot_causes("reboot", "b").is_empty());
    }

    #[test]
    fn a_change_that_never_happened_does_not_revive_a_paid_reboot() {
        let mut journal = owed_in_boot_a();
        journal.seal("reboot");
        journal.settle("reboot", "b");
        journal.owe("reboot", "other", "b");
        journal.forgive("reboot", "other");
        assert!(journal.reboot_causes("reboot", "b").is_empty());
    }

    #[test]
    fn format_1_opens() {
        let stored =
            br#"{"format":1,"debts":{"reboot":{"causes":["config"],"boot":"a","sealed":false}}}"#;
        assert_eq!(Journal::parse(stored).unwrap(), owed_in_boot_a());
    }

    #[test]
    fn a_newer_format_is_refused_by_name() {
        let error = Journal::parse(br#"{"format":2,"other":[]}"#).unwrap_err();
        assert!(error.to_string().contains("format 2"), "{error}");
    }
}
