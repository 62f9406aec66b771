//! What is known of one host's tasks during a pass, and the steps that follow from it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use minijinja::Value;
use tokio::sync::{Mutex, OnceCell};

use super::fleet::Pass;
use super::link::Link;
use super::locks::Locks;
use super::rollout::Passage;
use crate::config::{Graph, Scope, TaskId};
use crate::error::{Error, Result};
use crate::protocol::{Journal, Reply, Request};
use crate::resources::{Diff, Lock, Modprobe, Outputs, Role, Step};
use crate::runs::{Outcome, StateId, Status};

pub struct Board<'a> {
    pub pass: &'a Pass<'a>,
    pub link: &'a Link<'a>,
    pub graph: &'a Graph,
    /// Among the hosts of the pass.
    pub place: usize,
    scope: RefCell<Scope>,
    pub outcomes: RefCell<BTreeMap<TaskId, Outcome>>,
    outputs: RefCell<BTreeMap<TaskId, Outputs>>,
    modules: RefCell<BTreeMap<TaskId, Modprobe>>,
    needed_locks: RefCell<BTreeMap<TaskId, Vec<Lock>>>,
    pub journal: RefCell<Journal>,
    /// As the host has it.
    flushed: Mutex<Journal>,
    pub locks: Locks,
    /// `Some` while the host is behind the rollout's gate.
    pub passage: Cell<Option<Passage>>,
    pub entering: Mutex<()>,
    /// A reboot of an earlier run has yet to be judged.
    pub in_doubt: Cell<bool>,
    pub before: OnceCell<Result<StateId>>,
    /// A change was tried since the facts were read.
    pub facts_are_stale: Cell<bool>,
    refreshing: Mutex<()>,
    pub was_touched: Cell<bool>,
}

impl<'a> Board<'a> {
    pub fn new(pass: &'a Pass<'a>, link: &'a Link<'a>, place: usize, scope: Scope) -> Self {
        let (outcomes, outputs, modules, needed_locks, journal, flushed, locks) =
            Default::default();
        let (passage, entering, before, facts_are_stale, refreshing, was_touched) =
            Default::default();
        let (graph, scope) = (&pass.project.graph, scope.into());
        Self {
            pass,
            link,
            graph,
            place,
            scope,
            outcomes,
            outputs,
            modules,
            needed_locks,
            journal,
            flushed,
            locks,
            passage,
            entering,
            in_doubt: Cell::new(false),
            before,
            facts_are_stale,
            refreshing,
            was_touched,
        }
    }

    pub fn applying(&self) -> bool {
        self.pass.permissions.is_some()
    }

    pub fn status(&self, id: TaskId) -> Option<Status> {
        self.outcomes.borrow().get(&id).map(|outcome| outcome.status)
    }

    pub async fn open(&self) -> Result<()> {
        let mut journal = self.link.open_journal(self.applying()).await?;
        *self.flushed.lock().await = journal.clone();
        let tasks = self.graph.rollout().iter().map(|id| &self.graph[*id]);
        for reboot in
            tasks.filter(|task| task.kind.role == Role::Reboot && task.is_for(self.link.host))
        {
            journal.settle(&reboot.name, &self.link.facts().boot_id);
            self.in_doubt.set(self.in_doubt.get() || journal.is_unconfirmed(&reboot.name));
        }
        self.journal.replace(journal);
        self.scope.borrow_mut().set_facts(&self.link.facts());
        Ok(())
    }

    pub fn clear_doubt(&self) {
        if self.in_doubt.replace(false) {
            self.pass.gate.clear_doubt();
        }
    }

    pub async fn refresh_facts(&self) -> Result<()> {
        let _turn = self.refreshing.lock().await;
        // Cleared first, so that a change that ends meanwhile sets it again.
        if self.facts_are_stale.replace(false) {
            self.link.refresh_facts().await?;
            self.scope.borrow_mut().set_facts(&self.link.facts());
        }
        Ok(())
    }

    /// Returns once the host's disk has the edit. A plan edits only its own copy.
    pub async fn edit_journal(&self, edit: impl FnOnce(&mut Journal)) -> Result<()> {
        edit(&mut self.journal.borrow_mut());
        let mut flushed = self.flushed.lock().await;
        let journal = self.journal.borrow().clone();
        if self.applying() && *flushed != journal {
            self.link.write_journal(journal.clone()).await?;
            *flushed = journal;
        }
        Ok(())
    }

    pub fn causes(&self, id: TaskId) -> BTreeSet<String> {
        let (task, journal) = (&self.graph[id], self.journal.borrow());
        match task.kind.role {
            Role::Reboot => journal.reboot_causes(&task.name, &self.link.facts().boot_id),
            _ => journal.causes(&task.name),
        }
    }

    /// The tasks of this host that a change of `id` puts in debt.
    pub fn debtors(&self, id: TaskId) -> Vec<&'a str> {
        let debtors = self.graph.debtors(id).into_iter().map(|debtor| &self.graph[debtor]);
        debtors.filter(|task| task.is_for(self.link.host)).map(|task| task.name.as_str()).collect()
    }

    pub fn locks_of(&self, id: TaskId) -> Vec<Lock> {
        self.needed_locks.borrow().get(&id).cloned().unwrap_or_default()
    }

    /// The task's step, or why this host skips it.
    pub fn step(&self, id: TaskId) -> Result<Result<Step, String>> {
        let task = &self.graph[id];
        if !task.is_for(self.link.host) {
            return Ok(Err("the host is not in its groups".into()));
        }
        let mut scope = self.scope.borrow_mut();
        if task.uses("tasks") {
            let visible = self
                .graph
                .visible_to(id)
                .into_iter()
                .map(|id| (&self.graph[id].name, self.outputs_of(id)));
            scope.set_tasks(&visible.collect::<BTreeMap<_, _>>());
        }
        if let Some(condition) = task.unmet_condition(&scope)? {
            return Ok(Err(format!("`{condition}` is false")));
        }
        let mut step =
            task.fill(&scope)?.ok_or_else(|| Error::new("a template could not be filled in"))?;
        step.situation.applying = self.applying();
        step.situation.causes = self.causes(id);
        step.situation.host = self.link.host.name.clone();
        let mut modules = self.modules.borrow_mut();
        if task.kind.sees_modules {
            let upstream =
                self.graph.ancestors(id).into_iter().filter_map(|ancestor| modules.get(&ancestor));
            step.situation.modules = upstream.cloned().collect();
        }
        modules.extend(step.spec.as_modprobe().map(|module| (id, module.clone())));
        let home = if task.as_root { "/root".into() } else { self.link.facts().home.clone() };
        self.needed_locks.borrow_mut().insert(id, step.spec.resource().needed_locks(&home));
        Ok(Ok(step))
    }

    fn outputs_of(&self, id: TaskId) -> BTreeMap<String, Value> {
        let outputs = self.outputs.borrow().get(&id).cloned().unwrap_or_default();
        let is = |status| Value::from(self.status(id) == Some(status));
        let common =
            [("changed".into(), is(Status::Changed)), ("skipped".into(), is(Status::Skipped))];
        outputs.into_iter().map(|(name, value)| (name, value.into())).chain(common).collect()
    }

    pub async fn assess(&self, id: TaskId, step: &Step) -> Result<Diff> {
        let request = Request::Assess { step: Box::new(step.clone()), after: Vec::new() };
        match self.call(id, request).await? {
            Reply::Assessed(Some(diff)) => Ok(diff),
            other => Err(other.unexpected()),
        }
    }

    pub async fn call(&self, id: TaskId, request: Request) -> Result<Reply> {
        self.link.call(&self.graph[id].name, request, self.graph[id].as_root).await
    }

    /// What a diff comes to: in an apply, one whose changes have been made.
    pub fn outcome_of(&self, id: TaskId, diff: Diff) -> Outcome {
        let task = &self.graph[id];
        let status = match (&diff.skipped, diff.is_clean()) {
            (Some(_), _) => Status::Skipped,
            (None, true) => Status::Ok,
            (None, false) if self.applying() => Status::Changed,
            (None, false) => Status::WouldChange,
        };
        if let Some(python) = diff.outputs.get("python") {
            self.link.python.replace(Some(python.clone()));
        }
        let marked =
            (task.disruptive && !diff.is_clean()).then(|| "it is marked disruptive".to_owned());
        let mut changes = diff.changes;
        if self.pass.project.has_secrets() {
            changes
                .iter_mut()
                .for_each(|change| change.hide_old_lines(self.pass.project.uses_a_secret(task)));
        }
        self.outputs.borrow_mut().insert(id, diff.outputs);
        Outcome {
            status,
            changes,
            notes: diff.notes,
            disruptive: diff.disruptive.or(marked),
            reason: diff.skipped,
            error: None,
        }
    }
}
