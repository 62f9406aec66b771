//! What is known of one host's tasks during a pass, and the steps that follow from it.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::resources::{Diff, Lock, Modprobe, Outputs, Role, Step};
use fabprov_host::system::sha256;
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{Assess, WriteJournal};
use fabprov_protocol::{Journals, Origin, Rpc};
use minijinja::Value;
use tokio::sync::{Mutex, OnceCell};

use super::debts::{Debts, Payer};
use super::fleet::Pass;
use super::link::Link;
use super::locks::Locks;
use super::rollout::Passage;
use crate::config::{Graph, Scope, TaskId};
use crate::report::{Outcome, Status, UnpaidDebt};
use crate::states::StateId;
use crate::transport::CallOptions;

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
    pub debts: RefCell<Debts>,
    /// As the host has them.
    flushed: Mutex<Journals>,
    pub locks: Locks,
    /// `Some` while the host is behind the rollout's gate.
    pub passage: Cell<Option<Passage>>,
    pub entering: Mutex<()>,
    /// An earlier run disrupted the host, and did not see it end well.
    pub in_doubt: Cell<bool>,
    /// The rollout had stopped when the host's turn came.
    pub was_turned_away: Cell<bool>,
    /// The tasks that stalled, and so may still be running.
    pub stalled: RefCell<Vec<TaskId>>,
    pub before: OnceCell<Result<StateId>>,
    refreshing: Mutex<()>,
    pub was_touched: Cell<bool>,
}

impl<'a> Board<'a> {
    pub fn new(pass: &'a Pass<'a>, link: &'a Link<'a>, place: usize, scope: Scope) -> Self {
        let (outcomes, outputs, modules, needed_locks, debts, flushed, locks) = Default::default();
        let (passage, entering, before, stalled, refreshing, was_touched) = Default::default();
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
            debts,
            flushed,
            locks,
            passage,
            entering,
            in_doubt: Cell::new(false),
            before,
            stalled,
            was_turned_away: Cell::new(false),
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

    pub fn tasks(&self) -> impl Iterator<Item = TaskId> + Clone {
        self.graph.order().iter().copied().filter(|id| self.graph[*id].is_for(self.link.host))
    }

    pub fn is_accepted_broken(&self) -> bool {
        self.pass.permissions.is_some_and(|it| it.accepted_broken.contains(&self.link.host.name))
    }

    /// Reads the journals, and in an apply locks the host.
    pub async fn open(&self) -> Result<()> {
        let mut root_tasks = self.tasks().map(|id| &self.graph[id]).filter(|task| task.as_root);
        let mut as_root = root_tasks.clone().next().is_some();
        let mut opened = self.read_debts(as_root).await;
        // A login without sudo will do, if it turns out that every root task is skipped.
        let lacks_root =
            |error: &Error| error.is(ErrorKind::NoRoot) || error.is(ErrorKind::NeedsPassword);
        if opened.as_ref().is_err_and(lacks_root) && root_tasks.all(|task| task.has_condition()) {
            as_root = false;
            opened = self.read_debts(as_root).await;
        }
        opened?;
        if self.applying() && !as_root && self.debts.borrow().is_kept_by_root() {
            let context = |error: Error| error.context("root's journal holds debts of these tasks");
            self.read_debts(true).await.map_err(context)?;
        }
        self.edit_debts(|debts| debts.unproven.retain(|_| !self.is_accepted_broken())).await?;
        self.in_doubt.set(!self.debts.borrow().unproven.is_empty());
        self.scope.borrow_mut().set_facts(&self.link.facts());
        Ok(())
    }

    async fn read_debts(&self, as_root: bool) -> Result<()> {
        let journals = self.link.open_journals(self.applying(), as_root).await?;
        *self.flushed.lock().await = journals.clone();
        let payer = |name: &str| {
            let id = self.tasks().find(|id| self.graph[*id].name == name)?;
            let causes = self.graph.causes(id).into_iter().map(|id| self.graph[id].name.clone());
            Some(Payer { origin: self.origin(id), causes: causes.collect() })
        };
        let boot = &self.link.facts().boot_id;
        self.debts.replace(Debts::open(journals, as_root, boot, self.pass.orders, payer));
        Ok(())
    }

    /// A task that needs the host to be filled in is known only by its kind. So is one that uses a
    /// secret, as a hash could give that away.
    pub fn origin(&self, id: TaskId) -> Origin {
        let (project, task) = (self.pass.project, &self.graph[id]);
        let step = task.fill(&project.hosts[self.place].1).ok().flatten();
        let spec = step.filter(|_| !project.uses_a_secret(task)).map(|step| step.spec);
        let hash = sha256(serde_json::json!([task.kind.name, spec]).to_string());
        Origin { inventory: self.pass.inventory.clone(), definition: hash[..16].into() }
    }

    /// The debts that no task of this run can pay.
    pub fn unpaid_debts(&self) -> Vec<UnpaidDebt> {
        let (debts, boot) = (self.debts.borrow(), &self.link.facts().boot_id);
        let strays = debts.strays(boot).map(|debt| {
            let inventory = debt.origin.as_ref().map(|origin| origin.inventory.clone());
            UnpaidDebt {
                task: debt.task.clone(),
                causes: debt.causes.clone(),
                inventory: inventory.filter(|path| *path != self.pass.inventory),
                skipped: false,
            }
        });
        let skipped = self.tasks().filter(|id| self.status(*id) == Some(Status::Skipped));
        let skipped = skipped.map(|id| UnpaidDebt {
            task: self.graph[id].name.clone(),
            causes: self.causes(id),
            inventory: None,
            skipped: true,
        });
        strays.chain(skipped.filter(|debt| !debt.causes.is_empty())).collect()
    }

    pub async fn refresh_facts(&self) -> Result<()> {
        let _turn = self.refreshing.lock().await;
        if self.link.refresh_stale_facts().await? {
            self.scope.borrow_mut().set_facts(&self.link.facts());
        }
        Ok(())
    }

    /// Returns once the host's disk has the edit. A plan edits only its own copy.
    pub async fn edit_debts(&self, edit: impl FnOnce(&mut Debts)) -> Result<()> {
        edit(&mut self.debts.borrow_mut());
        if !self.applying() {
            return Ok(());
        }
        let mut flushed = self.flushed.lock().await;
        let Journals { login, root } = self.debts.borrow().journals();
        // Root's first: a debt that moves there may be in both for a moment, but never in neither.
        if flushed.root != root {
            self.link
                .handle
                .call_with(
                    WriteJournal(root.clone()),
                    &CallOptions { as_root: true, progress: None },
                )
                .await?;
            flushed.root = root;
        }
        if let Some(login) = login.filter(|login| flushed.login.as_ref() != Some(login)) {
            self.link.handle.call(WriteJournal(login.clone())).await?;
            flushed.login = Some(login);
        }
        Ok(())
    }

    pub fn causes(&self, id: TaskId) -> BTreeSet<String> {
        let (task, debts) = (&self.graph[id], self.debts.borrow());
        match task.kind.role {
            Role::Reboot => debts.reboot_causes(&task.name, &self.link.facts().boot_id),
            _ => debts.causes(&task.name),
        }
    }

    /// The tasks of this host that a change of `id` puts in debt.
    pub fn debtors(&self, id: TaskId) -> Vec<TaskId> {
        let debtors = self.graph.debtors(id).into_iter();
        debtors.filter(|debtor| self.graph[*debtor].is_for(self.link.host)).collect()
    }

    /// Notes that `id` changes, or would.
    pub fn owe_for(&self, id: TaskId) {
        let (cause, boot) = (&self.graph[id].name, &self.link.facts().boot_id);
        for debtor in self.debtors(id) {
            self.debts.borrow_mut().owe(&self.graph[debtor].name, self.origin(debtor), cause, boot);
        }
    }

    /// The interpreter of the last task in the playbooks that names one.
    pub fn interpreter(&self) -> Option<String> {
        let outputs = self.outputs.borrow();
        self.graph.order().iter().rev().find_map(|id| outputs.get(id)?.get("python").cloned())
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
        step.situation.accepts_losses = self.is_accepted_broken();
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
        self.call(id, Assess(step.clone())).await
    }

    pub fn call_options(&self, id: TaskId) -> CallOptions {
        self.link.handle.options(&self.graph[id].name, self.graph[id].as_root)
    }

    pub async fn call<R: Rpc>(&self, id: TaskId, request: R) -> Result<R::Answer> {
        self.link.handle.call_with(request, &self.call_options(id)).await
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
