//! One host's tasks during a pass: their steps, and what has become of each. There is no I/O here.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use fabprov_host::facts::Facts;
use fabprov_host::resources::{Lock, Outputs, Spec, Step};
use fabprov_model::error::{Error, ErrorKind, Result};
use minijinja::Value;

use crate::config::{Graph, Host, Item, Scope, TaskId};
use crate::report::{Outcome, Status, TaskReport};

/// A task's step, or the outcome of a host that skips it.
pub type Filled = Result<Step, Outcome>;

/// What templates see as `tasks.NAME`.
pub type Shown = BTreeMap<String, Value>;

/// What one step is made of: a task, or an item of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Part {
    pub id: TaskId,
    /// Its place in the loop.
    pub item: Option<usize>,
}

impl From<TaskId> for Part {
    fn from(id: TaskId) -> Self {
        Self { id, item: None }
    }
}

fn parts_of(id: TaskId) -> RangeInclusive<Part> {
    Part::from(id)..=Part { id, item: Some(usize::MAX) }
}

fn unfilled() -> Error {
    Error::new("a template could not be filled in")
}

fn unmet(condition: &str) -> Outcome {
    Outcome::because(Status::Skipped, format!("`{condition}` is false"))
}

pub struct TaskTable<'a> {
    graph: &'a Graph,
    host: &'a Host,
    scope: Scope,
    /// The task whose view of the others `scope` holds. A loop's items need it made only once.
    viewer: Option<TaskId>,
    items: BTreeMap<TaskId, Vec<Item>>,
    outcomes: BTreeMap<TaskId, Outcome>,
    item_outcomes: BTreeMap<TaskId, Vec<Outcome>>,
    outputs: BTreeMap<Part, Outputs>,
    /// Of the tasks that another host ran `once`.
    heard: BTreeMap<TaskId, Shown>,
    /// The settings that tasks downstream may ask to see.
    shown_downstream: BTreeMap<Part, Spec>,
    locks: BTreeMap<Part, Vec<Lock>>,
    /// They may still be running.
    stalled: Vec<TaskId>,
}

impl<'a> TaskTable<'a> {
    pub fn new(graph: &'a Graph, host: &'a Host, scope: Scope) -> Self {
        let (viewer, items, outcomes, item_outcomes, outputs) = Default::default();
        let (heard, shown_downstream, locks, stalled) = Default::default();
        Self {
            graph,
            host,
            scope,
            viewer,
            items,
            outcomes,
            item_outcomes,
            outputs,
            heard,
            shown_downstream,
            locks,
            stalled,
        }
    }

    pub fn set_facts(&mut self, facts: &Facts) {
        self.scope.set_facts(facts);
    }

    pub fn status(&self, id: TaskId) -> Option<Status> {
        self.outcomes.get(&id).map(|outcome| outcome.status)
    }

    pub fn set_outputs(&mut self, part: Part, outputs: Outputs) {
        self.outputs.insert(part, outputs);
    }

    pub fn hear(&mut self, id: TaskId, shown: Shown) {
        self.heard.insert(id, shown);
    }

    pub fn finish(&mut self, id: TaskId, outcome: Outcome) {
        self.viewer = None;
        self.outcomes.insert(id, outcome);
    }

    /// Gives the outcome of the loop as a whole, which is that of its worst item.
    pub fn finish_items(&mut self, id: TaskId, outcomes: Vec<Outcome>) -> Outcome {
        let rank = |outcome: &&Outcome| (outcome.status != Status::Skipped, outcome.status);
        let mut whole = outcomes.iter().max_by_key(rank).cloned().unwrap_or_default();
        if whole.status == Status::Changed {
            whole.changes = outcomes.iter().flat_map(|it| it.changes.clone()).collect();
        }
        self.item_outcomes.insert(id, outcomes);
        whole
    }

    pub fn item(&self, part: Part) -> Option<&Item> {
        self.items.get(&part.id)?.get(part.item?)
    }

    fn show_tasks_to(&mut self, id: TaskId) {
        if self.graph[id].uses("tasks") && self.viewer.replace(id) != Some(id) {
            let (graph, visible) = (self.graph, self.graph.visible_to(id).into_iter());
            let visible = visible.map(|id| (graph[id].name.as_str(), self.shown(id)));
            self.scope.set_tasks(Vec::from_iter(visible));
        }
    }

    /// The parts of a task, or the outcome of a host that skips all of it.
    pub fn list_parts(&mut self, id: TaskId) -> Result<Result<Vec<Part>, Outcome>> {
        let task = &self.graph[id];
        if let Some(skipped) = self.not_for_host(id) {
            return Ok(Err(skipped));
        }
        if !task.is_loop() {
            return Ok(Ok(vec![id.into()]));
        }
        self.show_tasks_to(id);
        if let Some(condition) = task.unmet_before_loop(&self.scope)? {
            return Ok(Err(unmet(condition)));
        }
        let items = task.items(&self.scope)?.ok_or_else(unfilled)?;
        let parts = (0..items.len()).map(|place| Part { id, item: Some(place) }).collect();
        self.items.insert(id, items);
        Ok(Ok(parts))
    }

    /// `facts` give the home in which the task's locks lie.
    pub fn fill(&mut self, part: Part, facts: &Facts) -> Result<Filled> {
        let (graph, task) = (self.graph, &self.graph[part.id]);
        if let Some(skipped) = self.not_for_host(part.id) {
            return Ok(Err(skipped));
        }
        self.show_tasks_to(part.id);
        let of_item = self.item(part).map(|item| self.scope.with_item(Some(item)));
        let scope = of_item.as_ref().unwrap_or(&self.scope);
        if let Some(condition) = task.unmet_condition(scope)? {
            return Ok(Err(unmet(condition)));
        }
        let mut step = task.fill(scope)?.ok_or_else(unfilled)?;
        step.situation.host = self.host.name.clone();
        // Blocks and files are named after their task, so each item needs a name of its own.
        if let Some(item) = self.item(part) {
            step.situation.task = format!("{}:{}", task.name, item.key);
        }
        if task.kind.sees_modules {
            for id in graph.ancestors(part.id) {
                let specs = self.shown_downstream.range(parts_of(id));
                specs.for_each(|(_, spec)| step.situation.add_upstream(spec));
            }
        }
        if step.spec.matters_downstream() {
            self.shown_downstream.insert(part, step.spec.clone());
        }
        let home = match &step.user {
            Some(user) if *user != facts.user => format!("/home/{user}").into(),
            None if task.as_root => "/root".into(),
            _ => facts.home.clone(),
        };
        self.locks.insert(part, step.spec.resource().needed_locks(&home));
        Ok(Ok(step))
    }

    fn shown_of(&self, part: Part, status: Option<Status>) -> Shown {
        let outputs = self.outputs.get(&part).cloned().unwrap_or_default();
        let common = [
            ("changed", Status::Changed),
            ("skipped", Status::Skipped),
            ("failed", Status::Tolerated),
        ];
        let common =
            common.map(|(name, wanted)| (name.into(), Value::from(status == Some(wanted))));
        outputs.into_iter().map(|(name, value)| (name, value.into())).chain(common).collect()
    }

    pub fn shown(&self, id: TaskId) -> Shown {
        if let Some(heard) = self.heard.get(&id) {
            return heard.clone();
        }
        let mut shown = self.shown_of(id.into(), self.status(id));
        if self.graph[id].is_loop() {
            let outcomes = self.item_outcomes.get(&id).map_or(&[][..], Vec::as_slice);
            let result = |(place, outcome): (usize, &Outcome)| {
                let part = Part { id, item: Some(place) };
                let mut shown = self.shown_of(part, Some(outcome.status));
                shown.extend(self.item(part).map(|item| ("item".into(), item.value.clone())));
                Scope::outputs_of(&self.graph[id].name, shown)
            };
            shown.insert(
                "results".into(),
                Vec::from_iter(outcomes.iter().enumerate().map(result)).into(),
            );
            let has_failed = outcomes.iter().any(|it| it.status == Status::Tolerated);
            shown.insert("failed".into(), has_failed.into());
        }
        shown
    }

    pub fn not_for_host(&self, id: TaskId) -> Option<Outcome> {
        let task = &self.graph[id];
        let reason = if task.is_left_out {
            "the tags leave it out"
        } else if !task.is_for(self.host) && task.runs_elsewhere(self.host).is_none() {
            "the host is not in its groups"
        } else {
            return None;
        };
        Some(Outcome::because(Status::Skipped, reason))
    }

    /// The outcome of a task whose dependencies failed or were held. A failure comes first.
    pub fn stopped_upstream(&self, id: TaskId) -> Option<Outcome> {
        let dependencies = self.graph.dependencies(id);
        let find = |wanted: &[Status]| {
            let mut ended = dependencies.iter().filter_map(|id| Some((id, self.outcomes.get(id)?)));
            let (id, outcome) = ended.find(|(_, outcome)| wanted.contains(&outcome.status))?;
            Some((&self.graph[*id].name, outcome))
        };
        if let Some((name, outcome)) = find(&[Status::Failed, Status::Blocked]) {
            let first = outcome.reason.clone().filter(|_| outcome.status == Status::Blocked);
            let reason = first.unwrap_or_else(|| format!("{name} failed"));
            return Some(Outcome::because(Status::Blocked, reason));
        }
        let (name, _) = find(&[Status::Held])?;
        Some(Outcome::because(Status::Held, format!("it waits for {name}")))
    }

    /// In a plan, the tasks upstream that would or might change something, the nearest first.
    pub fn pending_upstream(&self, id: TaskId) -> Vec<TaskId> {
        if !self.outcomes.values().any(|outcome| outcome.status.is_pending()) {
            return Vec::new();
        }
        let upstream = self.graph.ancestors(id);
        let is_pending = |id: &TaskId| self.status(*id).is_some_and(Status::is_pending);
        let latest_first = self.graph.order().iter().rev().copied();
        latest_first.filter(|id| upstream.contains(id) && is_pending(id)).collect()
    }

    /// Known once it has been filled in.
    pub fn locks_of(&self, part: Part) -> &[Lock] {
        self.locks.get(&part).map_or(&[], Vec::as_slice)
    }

    /// Those of all its items.
    pub fn all_locks_of(&self, id: TaskId) -> impl Iterator<Item = &Lock> {
        self.locks.range(parts_of(id)).flat_map(|(_, locks)| locks)
    }

    pub fn share_a_lock(&self, one: Part, other: TaskId) -> bool {
        self.all_locks_of(other).any(|lock| self.locks_of(one).contains(lock))
    }

    pub fn mark_stalled(&mut self, id: TaskId) {
        self.stalled.push(id);
    }

    pub fn first_stalled(&self) -> Option<TaskId> {
        self.stalled.first().copied()
    }

    /// A task that stalled keeps its locks for the rest of the run.
    pub fn refuse_stalled_locks(&self, part: Part) -> Result<()> {
        let Some(stalled) = self.stalled.iter().find(|other| self.share_a_lock(part, **other))
        else {
            return Ok(());
        };
        let other = &self.graph[*stalled].name;
        Err(Error::new(format!(
            "it works on the same things as `{other}`, which may still be running"
        ))
        .hint("apply again once that has ended")
        .of_kind(ErrorKind::Stalled))
    }

    /// That of the last task in the playbooks that names one, whichever ended last.
    pub fn interpreter(&self) -> Option<String> {
        let of_task = |id: &TaskId| {
            self.outputs.range(parts_of(*id)).next_back()?.1.get(self.graph[*id].kind.interpreter?)
        };
        self.graph.order().iter().rev().find_map(of_task).cloned()
    }

    pub fn take_reports(&mut self) -> Vec<TaskReport> {
        let mut reports = Vec::new();
        for id in self.graph.order() {
            let task = &self.graph[*id];
            let report = |item, outcome| TaskReport {
                name: task.name.clone(),
                kind: task.kind.name.into(),
                item,
                outcome,
            };
            match self.item_outcomes.remove(id).filter(|outcomes| !outcomes.is_empty()) {
                Some(outcomes) => {
                    let labels = self.items[id].iter().map(|item| Some(item.label.clone()));
                    reports.extend(labels.zip(outcomes).map(|(item, it)| report(item, it)));
                }
                None => reports.extend(self.outcomes.remove(id).map(|it| report(None, it))),
            }
        }
        reports
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Project, Selection};

    fn project(playbook: &str) -> Project {
        let folder = tempfile::tempdir().unwrap();
        let inventory = folder.path().join("inventory.toml");
        std::fs::write(&inventory, "playbooks = 'p.toml'\n[hosts.'a.example']").unwrap();
        std::fs::write(folder.path().join("p.toml"), playbook).unwrap();
        Project::load(&inventory, &Selection::default()).unwrap()
    }

    /// With the tasks in the order of the playbook.
    fn table<const N: usize>(project: &Project) -> (TaskTable<'_>, [TaskId; N]) {
        let (host, scope) = &project.hosts[0];
        (
            TaskTable::new(project.graph_of(host), host, scope.clone()),
            project.graph_of(host).order().try_into().unwrap(),
        )
    }

    fn outcome(status: Status) -> Outcome {
        Outcome { status, ..Outcome::default() }
    }

    const CHAIN: &str = "[tasks.a]\nfile.path = '/a'\n[tasks.b]\nafter = 'a'\nfile.path = '/b'\n\
        [tasks.c]\nafter = 'b'\nfile.path = '/a'";

    #[test]
    fn a_blocked_task_names_the_first_failure_and_a_held_one_its_neighbour() {
        let project = project(CHAIN);
        for (status, expected) in [
            (Status::Failed, Some(Outcome::because(Status::Blocked, "a failed"))),
            (Status::Held, Some(Outcome::because(Status::Held, "it waits for b"))),
            (Status::Skipped, None),
        ] {
            let (mut table, [a, b, c]) = table(&project);
            table.finish(a, outcome(status));
            table.finish(b, table.stopped_upstream(b).unwrap_or_default());
            assert_eq!(table.stopped_upstream(c), expected);
        }
    }

    #[test]
    fn pending_changes_come_nearest_first() {
        let project = project(CHAIN);
        let (mut table, [a, b, c]) = table(&project);
        table.finish(a, outcome(Status::WouldChange));
        table.finish(b, outcome(Status::KnownAfter));
        assert_eq!(table.pending_upstream(c), [b, a]);
        assert!(table.pending_upstream(a).is_empty());
    }

    #[test]
    fn a_stalled_task_keeps_only_its_own_locks() {
        let project = project(CHAIN);
        let (mut table, tasks @ [a, b, c]) = table(&project);
        for id in tasks {
            table.fill(id.into(), &Facts::default()).unwrap().unwrap();
        }
        table.mark_stalled(a);
        assert!(table.refuse_stalled_locks(b.into()).is_ok());
        assert!(table.refuse_stalled_locks(c.into()).unwrap_err().is(ErrorKind::Stalled));
    }

    #[test]
    fn the_interpreter_is_the_last_in_the_playbook_whichever_task_ends_last() {
        let project = project("[tasks.a]\npip.packages = ['x']\n[tasks.b]\npip.packages = ['y']");
        let (mut table, [a, b]) = table(&project);
        for (id, path) in [(b, "/b/python"), (a, "/a/python")] {
            table.set_outputs(id.into(), [("python".into(), path.into())].into());
        }
        assert_eq!(table.interpreter().as_deref(), Some("/b/python"));
    }

    #[test]
    fn a_step_sees_the_outputs_and_the_modules_upstream_only() {
        let project = project(
            "[tasks.a]\nmodprobe = { module = 'near', loaded = true }\n\
             [tasks.b]\nmodprobe = { module = 'far', loaded = true }\n\
             [tasks.c]\nafter = 'a'\nwhen = 'tasks.a.changed'\ninitramfs = {}",
        );
        let (mut table, [a, b, c]) = table(&project);
        let facts = Facts::default();
        table.set_facts(&facts);
        for id in [a, b] {
            table.fill(id.into(), &facts).unwrap().unwrap();
        }
        table.finish(a, outcome(Status::Ok));
        assert_eq!(table.fill(c.into(), &facts).unwrap().unwrap_err().status, Status::Skipped);
        table.finish(a, outcome(Status::Changed));
        let modules = table.fill(c.into(), &facts).unwrap().unwrap().situation.modules;
        assert_eq!(Vec::from_iter(modules.iter().map(|it| &it.module)), ["near"]);
    }
}
