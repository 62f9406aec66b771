//! A plan that the operator has agreed to. An apply makes no change that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::resources::Change;
use fabprov_host::system::sha256;
use serde::{Deserialize, Serialize};

use crate::config::{Host, Project, Scope, Task};
use crate::report::{HostReport, Status};
use crate::secrets::mask;

/// By host, and then by task. It is part of a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Approval(BTreeMap<String, BTreeMap<String, Approved>>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Approved {
    /// Of the task as it was written, its variables, and the host's address.
    fingerprint: String,
    /// With secrets masked.
    changes: Vec<Change>,
    disruptive: bool,
    /// The plan could not tell all of its changes, as other tasks run first.
    open: bool,
    #[serde(skip)]
    is_outdated: bool,
}

fn fingerprint(task: &Task, host: &Host, scope: &Scope) -> String {
    sha256(format!("{} {:?} {}", host.address, host.ssh.port, task.fingerprint(scope)))
}

fn masked(change: &Change) -> Change {
    Change { summary: mask(&change.summary), diff: change.diff.as_deref().map(mask), ..*change }
}

/// Another task may have done a part of the work meanwhile, or have created the file.
fn covers(planned: &Change, actual: &Change) -> bool {
    fn words(change: &Change) -> BTreeSet<&str> {
        let words = change.summary.split([' ', ',', '(', ')']);
        words.map(|word| if word == "update" { "create" } else { word }).collect()
    }
    fn edited_lines(change: &Change) -> BTreeSet<&str> {
        let lines = change.diff.as_deref().unwrap_or_default().lines();
        lines.filter(|line| line.starts_with(['+', '-'])).collect()
    }
    words(actual).is_subset(&words(planned))
        && edited_lines(actual).is_subset(&edited_lines(planned))
}

impl Approval {
    /// `planned` is in the order of the project's hosts.
    pub fn of(project: &Project, planned: &[HostReport]) -> Self {
        let mut approval = Self::default();
        for ((host, scope), report) in project.hosts.iter().zip(planned) {
            let tasks = approval.0.entry(host.name.clone()).or_default();
            for task in report.tasks.iter().filter(|task| task.outcome.status.is_pending()) {
                let (approved, outcome) =
                    (tasks.entry(task.name.clone()).or_default(), &task.outcome);
                approved.changes.extend(outcome.changes.iter().map(masked));
                approved.disruptive |= outcome.disruptive.is_some();
                approved.open |= outcome.is_provisional || outcome.status == Status::KnownAfter;
            }
            for task in project.graph_of(host).tasks() {
                if let Some(approved) = tasks.get_mut(&task.name) {
                    approved.fingerprint = fingerprint(task, host, scope);
                }
            }
        }
        approval
    }

    /// For one that was saved: notes the tasks that have been edited since.
    pub fn compare_with(&mut self, project: &Project) {
        for (host, scope) in &project.hosts {
            let Some(tasks) = self.0.get_mut(&host.name) else { continue };
            for task in project.graph_of(host).tasks() {
                if let Some(approved) = tasks.get_mut(&task.name) {
                    approved.is_outdated = approved.fingerprint != fingerprint(task, host, scope);
                }
            }
        }
    }

    /// Why these changes may not be made.
    pub(super) fn refusal(
        &self,
        host: &str,
        task: &str,
        changes: &[Change],
        disrupts: bool,
    ) -> Option<String> {
        let is_planned = |approved: &Approved, actual: Change| {
            approved.changes.contains(&actual)
                || approved.changes.iter().any(|it| covers(it, &actual))
        };
        let why = match self.0.get(host).and_then(|tasks| tasks.get(task)) {
            Some(approved) if approved.is_outdated => {
                "the task, its variables or its host differ from those of the approved plan"
            }
            Some(approved) if approved.open => return None,
            Some(approved) if disrupts && !approved.disruptive => {
                "this is disruptive, and was not in the approved plan"
            }
            Some(approved) if changes.iter().all(|it| is_planned(approved, masked(it))) => {
                return None;
            }
            _ => "the approved plan did not have this change",
        };
        Some(format!("{why}; plan again"))
    }
}
