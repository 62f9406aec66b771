//! A plan that the operator has agreed to. An apply makes no change that it lacks.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::resources::Change;
use fabprov_host::system::sha256;
use serde::{Deserialize, Serialize};

use crate::config::{Host, Project, Scope, Task};
use crate::report::{HostReport, Status, TaskReport};
use crate::secrets::mask;

const UNPLANNED: &str = "the approved plan did not have this change";

/// By host, and then by task. It is part of a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Approval(BTreeMap<String, BTreeMap<String, Approved>>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Approved {
    /// Of the task as it was written, its variables, and the host's address.
    fingerprint: String,
    /// Hashes of the files that the fingerprint leaves out. Format 1 had none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<String>,
    /// For a loop, this is for the items that are not in `items`.
    #[serde(flatten)]
    whole: Allowed,
    /// By their labels. Format 1 had all their changes in `whole`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    items: BTreeMap<String, Allowed>,
    #[serde(skip)]
    is_outdated: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Allowed {
    /// With secrets masked.
    changes: Vec<Change>,
    disruptive: bool,
    /// The plan could not tell its changes, as other tasks run first.
    open: bool,
    /// The plan showed changes, but the tasks that run first may alter them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    provisional: bool,
}

/// What a step is about to do.
pub(super) struct Intent<'a> {
    pub task: &'a Task,
    pub item: Option<&'a str>,
    pub changes: &'a [Change],
    pub disrupts: bool,
}

fn fingerprint(task: &Task, host: &Host, scope: &Scope) -> String {
    sha256(format!("{} {:?} {}", host.address, host.ssh.port, task.fingerprint(scope)))
}

fn masked(change: &Change) -> Change {
    Change { summary: mask(&change.summary), diff: change.diff.as_deref().map(mask), ..*change }
}

/// Another task may have done a part of the work meanwhile, or have created the file. If the task
/// `owns_content`, what it finds there was never shown, and would be lost.
fn covers(planned: &Change, actual: &Change, owns_content: bool) -> bool {
    let words = |change: &Change| -> BTreeSet<String> {
        let words = change.summary.split([' ', ',', '(', ')']);
        words.map(|it| if it == "update" && !owns_content { "create" } else { it }.into()).collect()
    };
    fn edited_lines(change: &Change) -> BTreeSet<&str> {
        let lines = change.diff.as_deref().unwrap_or_default().lines();
        lines.filter(|line| line.starts_with(['+', '-'])).collect()
    }
    let was_too_large = owns_content && planned.diff.is_none() && !planned.diff_hidden;
    let created = planned.summary.strip_prefix("create ").map(|path| path.trim_end_matches('/'));
    let sets_attributes = |path| actual.summary.starts_with(&format!("{path}: "));
    (created.is_some_and(sets_attributes) || words(actual).is_subset(&words(planned)))
        && (was_too_large || edited_lines(actual).is_subset(&edited_lines(planned)))
}

impl Approved {
    fn of(&self, item: Option<&str>) -> &Allowed {
        item.and_then(|item| self.items.get(item)).unwrap_or(&self.whole)
    }

    fn add(&mut self, task: &Task, TaskReport { item, outcome, .. }: &TaskReport) {
        // The tasks that run first may change the facts, and so add items.
        self.whole.provisional |= outcome.is_provisional && task.loop_uses("facts");
        let allowed = match item {
            Some(label) => self.items.entry(label.clone()).or_default(),
            None => &mut self.whole,
        };
        allowed.changes.extend(outcome.changes.iter().map(masked));
        allowed.disruptive |= outcome.disruptive.is_some();
        allowed.open |= outcome.status == Status::KnownAfter;
        allowed.provisional |= outcome.is_provisional;
    }
}

impl Allowed {
    fn refusal(&self, intent: &Intent<'_>) -> Option<&'static str> {
        let is_planned = |actual: Change| {
            let owns_content = intent.task.kind.owns_content;
            self.changes.contains(&actual)
                || self.changes.iter().any(|it| covers(it, &actual, owns_content))
        };
        if self.open {
            return None;
        }
        if intent.disrupts && !self.disruptive {
            return Some("this is disruptive, and was not in the approved plan");
        }
        let is_covered = self.provisional || intent.changes.iter().map(masked).all(is_planned);
        (!is_covered).then_some(UNPLANNED)
    }
}

impl Approval {
    /// `planned` is in the order of the project's hosts.
    pub fn of(project: &Project, planned: &[HostReport]) -> Self {
        let mut approval = Self::default();
        for ((host, scope), report) in project.hosts.iter().zip(planned) {
            let tasks = approval.0.entry(host.name.clone()).or_default();
            let graph: BTreeMap<_, _> =
                project.graph_of(host).tasks().map(|it| (&it.name, it)).collect();
            for planned in &report.tasks {
                let outcome = &planned.outcome;
                let may_change = outcome.status.is_pending()
                    || (outcome.is_provisional && planned.item.is_some());
                let Some(task) = graph.get(&planned.name).filter(|_| may_change) else { continue };
                let new = || Approved {
                    fingerprint: fingerprint(task, host, scope),
                    files: task.other_files(scope),
                    ..Approved::default()
                };
                tasks.entry(task.name.clone()).or_insert_with(new).add(task, planned);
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
                    approved.is_outdated = approved.fingerprint != fingerprint(task, host, scope)
                        || (!approved.files.is_empty()
                            && approved.files != task.other_files(scope));
                }
            }
        }
    }

    /// Whether it may make only the very changes that the plan showed.
    pub(super) fn is_exact(&self, host: &str, task: &str, item: Option<&str>) -> bool {
        let allowed = self.0.get(host).and_then(|tasks| Some(tasks.get(task)?.of(item)));
        allowed.is_none_or(|allowed| !allowed.open && !allowed.provisional)
    }

    /// Why these changes may not be made.
    pub(super) fn refusal(&self, host: &str, intent: &Intent<'_>) -> Option<String> {
        let why = match self.0.get(host).and_then(|tasks| tasks.get(&intent.task.name)) {
            Some(approved) if approved.is_outdated => {
                "the task, its variables or its host differ from those of the approved plan"
            }
            Some(approved) => approved.of(intent.item).refusal(intent)?,
            None => UNPLANNED,
        };
        Some(format!("{why}; plan again"))
    }
}
