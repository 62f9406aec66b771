//! One host's tasks during a pass: their steps, and what has become of each. There is no I/O here.

use std::collections::BTreeMap;

use fabprov_host::facts::Facts;
use fabprov_host::resources::{Lock, Outputs, Spec, Step};
use fabprov_model::error::{Error, ErrorKind, Result};
use minijinja::Value;

use crate::config::{Graph, Host, Scope, TaskId};
use crate::report::{Outcome, Status, TaskReport};

const NOT_IN_GROUPS: &str = "the host is not in its groups";

/// A task's step, or the outcome of a host that skips it.
pub type Filled = Result<Step, Outcome>;

pub struct TaskTable<'a> {
    graph: &'a Graph,
    host: &'a Host,
    scope: Scope,
    outcomes: BTreeMap<TaskId, Outcome>,
    outputs: BTreeMap<TaskId, Outputs>,
    /// The settings that tasks downstream may ask to see.
    shown_downstream: BTreeMap<TaskId, Spec>,
    locks: BTreeMap<TaskId, Vec<Lock>>,
    /// They may still be running.
    stalled: Vec<TaskId>,
}

impl<'a> TaskTable<'a> {
    pub fn new(graph: &'a Graph, host: &'a Host, scope: Scope) -> Self {
        let (outcomes, outputs, shown_downstream, locks, stalled) = Default::default();
        Self { graph, host, scope, outcomes, outputs, shown_downstream, locks, stalled }
    }

    pub fn set_facts(&mut self, facts: &Facts) {
        self.scope.set_facts(facts);
    }

    pub fn status(&self, id: TaskId) -> Option<Status> {
        self.outcomes.get(&id).map(|outcome| outcome.status)
    }

    pub fn set_outputs(&mut self, id: TaskId, outputs: Outputs) {
        self.outputs.insert(id, outputs);
    }

    pub fn finish(&mut self, id: TaskId, outcome: Outcome) {
        self.outcomes.insert(id, outcome);
    }

    /// `facts` give the home in which the task's locks lie.
    pub fn fill(&mut self, id: TaskId, facts: &Facts) -> Result<Filled> {
        let (graph, task) = (self.graph, &self.graph[id]);
        if let Some(skipped) = self.out_of_groups(id) {
            return Ok(Err(skipped));
        }
        if task.uses("tasks") {
            let visible = graph.visible_to(id).into_iter();
            let visible: BTreeMap<_, _> =
                visible.map(|id| (&graph[id].name, self.outputs_of(id))).collect();
            self.scope.set_tasks(&visible);
        }
        if let Some(condition) = task.unmet_condition(&self.scope)? {
            return Ok(Err(Outcome::because(Status::Skipped, format!("`{condition}` is false"))));
        }
        let mut step = task
            .fill(&self.scope)?
            .ok_or_else(|| Error::new("a template could not be filled in"))?;
        step.situation.host = self.host.name.clone();
        if task.kind.sees_modules {
            for spec in graph.ancestors(id).iter().filter_map(|id| self.shown_downstream.get(id)) {
                step.situation.add_upstream(spec);
            }
        }
        if step.spec.matters_downstream() {
            self.shown_downstream.insert(id, step.spec.clone());
        }
        let home = if task.as_root { "/root".into() } else { facts.home.clone() };
        self.locks.insert(id, step.spec.resource().needed_locks(&home));
        Ok(Ok(step))
    }

    fn outputs_of(&self, id: TaskId) -> BTreeMap<String, Value> {
        let outputs = self.outputs.get(&id).cloned().unwrap_or_default();
        let is = |status| Value::from(self.status(id) == Some(status));
        let common =
            [("changed".into(), is(Status::Changed)), ("skipped".into(), is(Status::Skipped))];
        outputs.into_iter().map(|(name, value)| (name, value.into())).chain(common).collect()
    }

    pub fn out_of_groups(&self, id: TaskId) -> Option<Outcome> {
        (!self.graph[id].is_for(self.host))
            .then(|| Outcome::because(Status::Skipped, NOT_IN_GROUPS))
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

    /// Known once the task has been filled in.
    pub fn locks_of(&self, id: TaskId) -> &[Lock] {
        self.locks.get(&id).map_or(&[], Vec::as_slice)
    }

    pub fn share_a_lock(&self, one: TaskId, other: TaskId) -> bool {
        self.locks_of(one).iter().any(|lock| self.locks_of(other).contains(lock))
    }

    pub fn mark_stalled(&mut self, id: TaskId) {
        self.stalled.push(id);
    }

    pub fn first_stalled(&self) -> Option<TaskId> {
        self.stalled.first().copied()
    }

    /// A task that stalled keeps its locks for the rest of the run.
    pub fn refuse_stalled_locks(&self, id: TaskId) -> Result<()> {
        let Some(stalled) = self.stalled.iter().find(|other| self.share_a_lock(id, **other)) else {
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
        let of_task = |id: &TaskId| self.outputs.get(id)?.get(self.graph[*id].kind.interpreter?);
        self.graph.order().iter().rev().find_map(of_task).cloned()
    }

    pub fn take_reports(&mut self) -> Vec<TaskReport> {
        let report = |id: &TaskId| {
            let (task, outcome) = (&self.graph[*id], self.outcomes.remove(id)?);
            Some(TaskReport { name: task.name.clone(), kind: task.kind.name.into(), outcome })
        };
        self.graph.order().iter().filter_map(report).collect()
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
            TaskTable::new(&project.graph, host, scope.clone()),
            project.graph.order().try_into().unwrap(),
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
            table.fill(id, &Facts::default()).unwrap().unwrap();
        }
        table.mark_stalled(a);
        assert!(table.refuse_stalled_locks(b).is_ok());
        assert!(table.refuse_stalled_locks(c).unwrap_err().is(ErrorKind::Stalled));
    }

    #[test]
    fn the_interpreter_is_the_last_in_the_playbook_whichever_task_ends_last() {
        let project = project("[tasks.a]\npip.packages = ['x']\n[tasks.b]\npip.packages = ['y']");
        let (mut table, [a, b]) = table(&project);
        for (id, path) in [(b, "/b/python"), (a, "/a/python")] {
            table.set_outputs(id, [("python".into(), path.into())].into());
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
            table.fill(id, &facts).unwrap().unwrap();
        }
        table.finish(a, outcome(Status::Ok));
        assert_eq!(table.fill(c, &facts).unwrap().unwrap_err().status, Status::Skipped);
        table.finish(a, outcome(Status::Changed));
        let modules = table.fill(c, &facts).unwrap().unwrap().situation.modules;
        assert_eq!(Vec::from_iter(modules.iter().map(|it| &it.module)), ["near"]);
    }
}
