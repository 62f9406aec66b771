//! One host in one pass: what the planner and the applier both work with.

use std::cell::RefCell;
use std::collections::BTreeSet;

use fabprov_host::resources::{Change, Diff, Role, Step};
use fabprov_host::system::sha256;
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::Assess;
use fabprov_protocol::{Origin, Rpc};
use tokio::sync::Mutex;

use super::approval::Approval;
use super::debts::{DebtOrders, Debts, Payer};
use super::journal::HostJournal;
use super::link::Link;
use super::tasks::{Filled, Part, TaskTable};
use crate::config::{Graph, HostsWithFacts, Project, Scope, TaskId};
use crate::report::{HostReport, Outcome, Status, UnpaidDebt};
use crate::transport::CallOptions;

/// One `plan` or `apply` over all hosts.
pub struct Pass<'a> {
    pub project: &'a Project,
    orders: &'a DebtOrders,
    /// The inventory's full path, which tells this project's debts from another's.
    inventory: String,
    /// Only if a template looks at the facts of other hosts.
    hosts: Option<HostsWithFacts>,
}

#[derive(Clone, Copy)]
pub enum Access<'a> {
    Read,
    /// The host is locked, and steps may write.
    Change {
        /// The operator accepts what an earlier reboot lost.
        accepts_losses: bool,
        approval: Option<&'a Approval>,
    },
}

pub struct HostRun<'a> {
    pub pass: &'a Pass<'a>,
    pub link: &'a Link<'a>,
    pub graph: &'a Graph,
    pub tasks: RefCell<TaskTable<'a>>,
    pub journal: HostJournal,
    /// Among the hosts of the pass.
    place: usize,
    access: Access<'a>,
    refreshing: Mutex<()>,
}

impl<'a> Pass<'a> {
    pub fn new(
        project: &'a Project,
        orders: &'a DebtOrders,
        hosts: Option<HostsWithFacts>,
    ) -> Self {
        let path = &project.inventory.path;
        let inventory = path.canonicalize().as_ref().unwrap_or(path).display().to_string();
        Self { project, orders, inventory, hosts }
    }

    fn graph(&self, place: usize) -> &'a Graph {
        self.project.graph_of(&self.project.hosts[place].0)
    }

    fn tasks_of(&self, place: usize) -> impl Iterator<Item = TaskId> + Clone {
        let (graph, (host, _)) = (self.graph(place), &self.project.hosts[place]);
        graph.order().iter().copied().filter(move |id| graph[*id].is_for(host))
    }

    /// A task that needs the host to be filled in is known only by its kind. So is one that uses a
    /// secret, as a hash could give that away.
    fn origin(&self, place: usize, id: TaskId) -> Origin {
        let (project, task) = (self.project, &self.graph(place)[id]);
        let step = task.fill(&project.hosts[place].1).ok().flatten();
        let spec = step.filter(|_| !project.uses_a_secret(task)).map(|step| step.spec);
        let hash = sha256(serde_json::json!([task.kind.name, spec]).to_string());
        Origin { inventory: self.inventory.clone(), definition: hash[..16].into() }
    }

    fn payer(&self, place: usize, name: &str) -> Option<Payer> {
        let graph = self.graph(place);
        let id = self.tasks_of(place).find(|id| graph[*id].name == name)?;
        let causes = graph.causes(id).into_iter().map(|id| graph[id].name.clone());
        Some(Payer { origin: self.origin(place, id), causes: causes.collect() })
    }

    async fn open_journal(&self, link: &Link<'_>, place: usize, hold: bool) -> Result<HostJournal> {
        let open = async |as_root| -> Result<HostJournal> {
            let found = link.open_journals(hold, as_root).await?;
            let (boot, payer) = (&link.facts().boot_id, |name: &str| self.payer(place, name));
            let debts = Debts::open(found.clone(), as_root, boot, self.orders, payer);
            Ok(HostJournal::new(link.handle.clone(), found, debts))
        };
        let tasks = self.tasks_of(place).map(|id| &self.graph(place)[id]);
        let mut root_tasks = tasks.filter(|task| task.as_root && !task.is_left_out);
        if root_tasks.clone().next().is_some() {
            match open(true).await {
                // A login without sudo will do, if it turns out that every root task is skipped.
                Err(error)
                    if (error.is(ErrorKind::NoRoot) || error.is(ErrorKind::NeedsPassword))
                        && root_tasks.all(|task| task.has_condition()) => {}
                opened => return opened,
            }
        }
        let journal = open(false).await?;
        if !hold || !journal.debts().is_kept_by_root() {
            return Ok(journal);
        }
        open(true).await.map_err(|error| error.context("root's journal holds debts of these tasks"))
    }
}

impl<'a> HostRun<'a> {
    pub async fn open(
        pass: &'a Pass<'a>,
        link: &'a Link<'a>,
        place: usize,
        access: Access<'a>,
    ) -> Result<Self> {
        let journal = pass.open_journal(link, place, !matches!(access, Access::Read)).await?;
        let (graph, mut scope) = (pass.graph(place), pass.project.hosts[place].1.clone());
        pass.hosts.iter().for_each(|hosts| scope.set_hosts(hosts));
        let mut tasks = TaskTable::new(graph, link.host, scope);
        tasks.set_facts(&link.facts());
        let (tasks, refreshing) = (tasks.into(), Mutex::default());
        Ok(Self { pass, link, graph, tasks, journal, place, access, refreshing })
    }

    pub fn name(&self) -> &'a str {
        &self.link.host.name
    }

    /// What its templates see before it is asked anything.
    pub fn scope(&self) -> &'a Scope {
        &self.pass.project.hosts[self.place].1
    }

    pub fn status(&self, id: TaskId) -> Option<Status> {
        self.tasks.borrow().status(id)
    }

    /// The tasks that are for this host.
    pub fn own_tasks(&self) -> impl Iterator<Item = TaskId> {
        self.pass.tasks_of(self.place)
    }

    /// The changes that the task has yet to answer.
    pub fn causes(&self, id: TaskId) -> BTreeSet<String> {
        let (task, debts) = (&self.graph[id], self.journal.debts());
        match task.kind.role {
            Role::Reboot => debts.reboot_causes(&task.name, &self.link.facts().boot_id),
            _ => debts.causes(&task.name),
        }
    }

    /// A part has done what it owed.
    pub async fn pay(&self, part: Part) -> Result<()> {
        let task = &self.graph[part.id].name;
        let key = self.tasks.borrow().item(part).map(|item| item.key.clone());
        let pay = |debts: &mut Debts| match key {
            Some(key) => debts.pay_item(task, &key),
            None => debts.pay(task),
        };
        self.journal.record(pay).await
    }

    /// Notes that `id` changes, or would. Gives the tasks that were not yet owed for that.
    pub fn owe_for(&self, id: TaskId) -> Vec<&'a str> {
        let (cause, boot) = (&self.graph[id].name, &self.link.facts().boot_id);
        let mut newly_owed = Vec::new();
        for debtor in self.graph.debtors(id) {
            let task = &self.graph[debtor];
            if !task.is_for(self.link.host) {
                continue;
            }
            if !self.journal.debts().causes(&task.name).contains(cause) {
                newly_owed.push(task.name.as_str());
            }
            let origin = self.pass.origin(self.place, debtor);
            self.journal.note(|debts| debts.owe(&task.name, origin, cause, boot));
        }
        newly_owed
    }

    pub async fn refresh_facts(&self) -> Result<()> {
        let _turn = self.refreshing.lock().await;
        if self.link.refresh_stale_facts().await? {
            self.tasks.borrow_mut().set_facts(&self.link.facts());
        }
        Ok(())
    }

    pub fn step(&self, part: Part) -> Result<Filled> {
        let mut filled = self.tasks.borrow_mut().fill(part, &self.link.facts())?;
        if let Ok(Step { situation, .. }) = &mut filled {
            let (tasks, debts) = (self.tasks.borrow(), self.journal.debts());
            let task = &self.graph[part.id].name;
            if !tasks.item(part).is_some_and(|item| debts.has_item_paid(task, &item.key)) {
                situation.causes = self.causes(part.id);
            }
            if let Access::Change { accepts_losses, approval } = self.access {
                let item = tasks.item(part).map(|item| item.label.as_str());
                situation.has_plan =
                    approval.is_some_and(|it| it.is_exact(self.name(), task, item));
                (situation.applying, situation.accepts_losses) = (true, accepts_losses);
            }
        }
        Ok(filled)
    }

    pub async fn refresh_facts_for(&self, id: TaskId) -> Result<()> {
        if self.graph[id].uses("facts") { self.refresh_facts().await } else { Ok(()) }
    }

    /// Like [`Self::step`], with the facts as they are now.
    pub async fn fresh_step(&self, part: Part) -> Result<Filled> {
        self.refresh_facts_for(part.id).await?;
        self.step(part)
    }

    /// `may_fail` covers what the task did, and not a mistake in the playbook or a lost host.
    pub fn outcome_of_error(&self, id: TaskId, error: Error) -> Outcome {
        let is_own = error.is(ErrorKind::Other) && error.details().location.is_none();
        let is_tolerated = self.graph[id].may_fail && is_own && self.link.handle.is_reachable();
        let failed = Outcome::failed(error);
        if is_tolerated { Outcome { status: Status::Tolerated, ..failed } } else { failed }
    }

    pub fn call_options(&self, id: TaskId) -> CallOptions {
        self.link.handle.options(&self.graph[id].name, self.graph[id].as_root)
    }

    pub async fn call<R: Rpc>(&self, id: TaskId, request: R) -> Result<R::Answer> {
        self.link.handle.call_with(request, &self.call_options(id)).await
    }

    pub async fn assess(&self, id: TaskId, step: &Step) -> Result<Diff> {
        self.call(id, Assess(step.clone())).await
    }

    /// As they may be shown and stored.
    pub fn shown_changes(&self, id: TaskId, mut changes: Vec<Change>) -> Vec<Change> {
        let project = self.pass.project;
        if project.has_secrets() {
            let uses_a_secret = project.uses_a_secret(&self.graph[id]);
            changes.iter_mut().for_each(|change| change.hide_old_lines(uses_a_secret));
        }
        changes
    }

    /// Keeps the diff's outputs. `if_changes` is the status of one that has changes.
    pub fn outcome_of(&self, part: Part, diff: Diff, if_changes: Status) -> Outcome {
        let status = match &diff.skipped {
            Some(_) => Status::Skipped,
            None if diff.is_clean() => Status::Ok,
            None => if_changes,
        };
        let disruptive = self.why_disruptive(part.id, &diff);
        self.tasks.borrow_mut().set_outputs(part, diff.outputs);
        Outcome {
            status,
            changes: self.shown_changes(part.id, diff.changes),
            notes: diff.notes,
            disruptive,
            reason: diff.skipped,
            ..Outcome::default()
        }
    }

    pub fn why_disruptive(&self, id: TaskId, diff: &Diff) -> Option<String> {
        let is_marked = self.graph[id].disruptive && !diff.is_clean();
        diff.disruptive.clone().or_else(|| is_marked.then(|| "it is marked disruptive".into()))
    }

    /// The debts that no task of this run can pay.
    fn unpaid_debts(&self) -> Vec<UnpaidDebt> {
        let (debts, boot) = (self.journal.debts(), &self.link.facts().boot_id);
        let strays = debts.strays(boot).map(|debt| {
            let inventory = debt.origin.as_ref().map(|origin| origin.inventory.clone());
            UnpaidDebt {
                task: debt.task.clone(),
                causes: debt.causes.clone(),
                inventory: inventory.filter(|path| *path != self.pass.inventory),
                skipped: false,
                left_out: false,
            }
        });
        let skipped = self.own_tasks().filter(|id| self.status(*id) == Some(Status::Skipped));
        let skipped = skipped.map(|id| UnpaidDebt {
            task: self.graph[id].name.clone(),
            causes: self.causes(id),
            inventory: None,
            skipped: true,
            left_out: self.graph[id].is_left_out,
        });
        strays.chain(skipped.filter(|debt| !debt.causes.is_empty())).collect()
    }

    /// Once every task has ended.
    pub fn report(&self) -> HostReport {
        self.link.python.replace(self.tasks.borrow().interpreter());
        let debts = self.unpaid_debts();
        let tasks = self.tasks.borrow_mut().take_reports();
        HostReport { name: self.name().into(), tasks, debts, ..HostReport::default() }
    }
}

/// Of a host that could not be opened.
pub fn failure_report(link: &Link<'_>, error: Error) -> HostReport {
    HostReport { name: link.host.name.clone(), error: Some(error), ..HostReport::default() }
}
