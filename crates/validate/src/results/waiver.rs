//! A result that the operator has accepted.

use std::collections::BTreeSet;

use super::code::{Code, Severity};
use super::finding::Finding;
use super::subject::Subject;

#[derive(Clone, Debug)]
pub struct Waiver {
    pub code: Code,
    /// `None` stands for all.
    pub hosts: Option<BTreeSet<String>>,
    /// `None` for an entry of health's `accept`, which holds only for that suite's failures.
    pub reason: Option<String>,
    /// Its last day, if that has passed.
    pub expired: Option<String>,
}

impl Waiver {
    /// `subject` is the check's, which may be narrower than the finding's.
    pub(super) fn is_for(&self, suite: &str, subject: &Subject, finding: &Finding) -> bool {
        let is_for_host =
            |hosts: &BTreeSet<String>| subject.hosts().iter().any(|it| hosts.contains(*it));
        let is_in_scope = match self.reason {
            Some(_) => finding.severity != Severity::Warning,
            None => suite == "health" && finding.severity == Severity::Failure,
        };
        self.code == finding.code && is_in_scope && self.hosts.as_ref().is_none_or(is_for_host)
    }

    pub(super) fn note(&self) -> String {
        match &self.reason {
            Some(reason) => format!("waived: {reason}"),
            None => "accepted in the inventory".into(),
        }
    }
}
