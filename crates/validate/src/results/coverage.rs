//! What became of each check, and the verdict that follows.

use serde::{Deserialize, Serialize};

/// The gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckResult {
    Fail,
    NotRun,
    Pass,
    Waived,
    NotApplicable,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Fail,
    #[default]
    Incomplete,
}

impl Verdict {
    /// A pass needs at least one check that passed.
    pub fn of(results: impl IntoIterator<Item = CheckResult>) -> Self {
        match results.into_iter().min() {
            Some(CheckResult::Fail) => Self::Fail,
            Some(CheckResult::Pass) => Self::Pass,
            _ => Self::Incomplete,
        }
    }
}

/// The subjects on which one check had one result, for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub suite: String,
    pub check: String,
    pub result: CheckResult,
    pub hosts: Vec<String>,
    pub subjects: usize,
    /// A finding's code, where there is one to say more.
    pub reason: Option<String>,
}
