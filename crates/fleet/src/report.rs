//! What became of each task on each host.

use std::collections::BTreeSet;

use fabprov_host::resources::{Change, KINDS, Role};
use fabprov_model::error::{Error, ErrorKind};
use serde::{Deserialize, Serialize};

use crate::states::StateId;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HostReport {
    pub name: String,
    /// Why no task could run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    pub tasks: Vec<TaskReport>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub debts: Vec<UnpaidDebt>,
    /// In a plan that may disrupt the host: who is using it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub busy: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service: Option<Service>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub before: Option<StateId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<StateId>,
}

/// Whether a host was taken out of service, and what came of that.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Service {
    /// In a plan.
    WouldDrain,
    /// In a plan: an earlier run took it out, and this one would finish with it.
    WouldReturn,
    Returned,
    KeptOut {
        reason: String,
    },
    /// Someone else took it out, so it is theirs to return.
    OutByOthers {
        reason: String,
    },
    /// It failed, and stays in service, as too many are out already.
    NoRoom,
    /// The scheduler or a hook failed.
    Stuck {
        error: Error,
    },
}

/// A debt in the host's journal that no task of the run could pay.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct UnpaidDebt {
    pub task: String,
    /// The tasks whose changes caused it.
    pub causes: BTreeSet<String>,
    /// The inventory whose run left it, if that is another.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inventory: Option<String>,
    /// The task is there, but its `when` is false or the tags leave it out.
    pub skipped: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub left_out: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TaskReport {
    pub name: String,
    pub kind: String,
    /// A loop has one report for each item.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub item: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Outcome {
    pub status: Status,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<Change>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// Why the changes disturb running jobs, if they do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disruptive: Option<String>,
    /// Why it was skipped, blocked or held; or the task after which it is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// In a plan: what runs before it may alter its changes.
    #[serde(skip)]
    pub is_provisional: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Skipped,
    /// It failed, and has `may_fail`.
    Tolerated,
    Changed,
    WouldChange,
    KnownAfter,
    /// Not done, and still owed: the host was busy, say, or the rollout stopped.
    Held,
    /// A task that it depends on failed.
    Blocked,
    Failed,
}

impl Service {
    /// The host is not where it should be.
    pub fn is_unsettled(&self) -> bool {
        matches!(self, Self::KeptOut { .. } | Self::NoRoom | Self::Stuck { .. })
    }
}

impl Status {
    /// In a plan: it would or might change something.
    pub fn is_pending(self) -> bool {
        matches!(self, Self::WouldChange | Self::KnownAfter)
    }
}

impl Outcome {
    pub fn because(status: Status, reason: impl Into<String>) -> Self {
        Self { status, reason: Some(reason.into()), ..Self::default() }
    }

    pub fn interrupted() -> Self {
        Self::because(Status::Held, "interrupted")
    }

    pub fn failed(error: Error) -> Self {
        if error.is(ErrorKind::Interrupted) {
            return Self::interrupted();
        }
        Self { status: Status::Failed, error: Some(error), ..Self::default() }
    }

    /// One line for an outcome that is worth one.
    pub fn headline(&self) -> Option<String> {
        let summaries: Vec<_> = self.changes.iter().map(|change| change.summary.as_str()).collect();
        match self.status {
            Status::Changed => Some(summaries.join("; ")),
            Status::Failed => Some(format!("FAILED: {}", self.error.as_ref()?)),
            Status::Tolerated => Some(format!("failed, as it may: {}", self.error.as_ref()?)),
            Status::Held if !summaries.is_empty() => {
                Some(format!("held: {}", self.reason.as_ref()?))
            }
            _ => None,
        }
    }
}

impl TaskReport {
    /// As in `users[alice]`.
    pub fn title(&self) -> String {
        self.item.as_ref().map_or(self.name.clone(), |item| format!("{}[{item}]", self.name))
    }

    pub fn is_reboot(&self) -> bool {
        KINDS.iter().any(|kind| kind.name == self.kind && kind.role == Role::Reboot)
    }
}

impl HostReport {
    pub fn count(&self, status: Status) -> usize {
        self.tasks.iter().filter(|task| task.outcome.status == status).count()
    }

    pub fn has_failed(&self) -> bool {
        let is_fault =
            |error: &Error| !error.is(ErrorKind::Interrupted) && !error.is(ErrorKind::Unavailable);
        self.error.as_ref().is_some_and(is_fault)
            || matches!(self.service, Some(Service::Stuck { .. }))
            || self.count(Status::Failed) > 0
    }

    /// In a plan.
    pub fn may_be_disrupted(&self) -> bool {
        let mut pending = self.tasks.iter().filter(|task| task.outcome.status.is_pending());
        pending.any(|task| task.is_reboot() || task.outcome.disruptive.is_some())
    }

    pub fn has_reboot(&self, status: Status) -> bool {
        self.tasks.iter().any(|task| task.is_reboot() && task.outcome.status == status)
    }
}
