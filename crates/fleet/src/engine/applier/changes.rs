//! A task in an apply: its turn, its place in the rollout, its debts, and its retries.

use std::cell::Cell;
use std::time::Duration;

use fabprov_host::resources::{Converged, Diff, Role, Step};
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{Converge, Ticket};
use tokio::sync::OnceCell;

use super::locks::Locks;
use super::outage::Outage;
use super::permissions::Permissions;
use crate::config::TaskId;
use crate::engine::approval::Intent;
use crate::engine::host_run::HostRun;
use crate::engine::maintenance::Maintenance;
use crate::engine::meetings::Seats;
use crate::engine::tasks::Part;
use crate::events::EventKind;
use crate::interrupt;
use crate::report::{Outcome, Status};
use crate::states::StateId;

const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Whether the step is known to have ended, and how. Only then may it be tried again.
pub fn has_ended(error: &Error) -> bool {
    !error.is(ErrorKind::Stalled) && !error.is(ErrorKind::CutShort)
}

/// The changes that one host gets in an apply.
pub struct Changes<'a> {
    pub host: &'a HostRun<'a>,
    pub maintenance: Maintenance<'a>,
    pub permissions: &'a Permissions,
    pub seats: &'a Seats<'a>,
    pub outage: Outage<'a>,
    locks: Locks,
    before: OnceCell<Result<StateId>>,
    has_touched_host: Cell<bool>,
}

impl<'a> Changes<'a> {
    pub fn new(
        host: &'a HostRun<'a>,
        maintenance: Maintenance<'a>,
        permissions: &'a Permissions,
        seats: &'a Seats<'a>,
        outage: Outage<'a>,
    ) -> Self {
        let (locks, before, has_touched_host) = Default::default();
        Self { host, maintenance, permissions, seats, outage, locks, before, has_touched_host }
    }

    pub fn has_touched_host(&self) -> bool {
        self.has_touched_host.get()
    }

    pub async fn state_before(&self) -> Result<StateId> {
        self.before.get_or_init(|| self.host.link.snapshot()).await.clone()
    }

    /// `seen` is what asking ahead found.
    pub async fn converge_with_retries(
        &self,
        part: Part,
        mut seen: Option<Result<Diff>>,
    ) -> Result<Outcome> {
        let task = &self.host.graph[part.id];
        let mut failures = 0;
        loop {
            let attempt = async {
                match self.host.fresh_step(part).await? {
                    Ok(step) => self.converge(part, &step, seen.take()).await,
                    Err(skipped) => Ok(skipped),
                }
            };
            let error = match attempt.await {
                Err(error) if failures < task.retries && has_ended(&error) => error,
                last => return last,
            };
            failures += 1;
            self.host.link.emit(
                &task.name,
                EventKind::Started(format!("retry {failures} of {}: {error}", task.retries)),
            );
            let pause = Duration::from_secs(1 << (failures - 1).min(5)).min(LONGEST_PAUSE);
            interrupt::unless_requested(tokio::time::sleep(pause)).await.ok_or(error)?;
        }
    }

    pub async fn converge(
        &self,
        part: Part,
        step: &Step,
        mut seen: Option<Result<Diff>>,
    ) -> Result<Outcome> {
        let id = part.id;
        let locks = self.host.tasks.borrow().locks_of(part).to_vec();
        // A look from outside the task's locks may have caught another task halfway.
        seen.take_if(|seen| seen.is_err() && !locks.is_empty());
        let mut may_disrupt = false;
        loop {
            let turn = self.locks.take(locks.clone()).await;
            self.host.tasks.borrow().refuse_stalled_locks(part)?;
            let diff = match seen.take() {
                Some(seen) => seen?,
                None => self.host.assess(id, step).await?,
            };
            if let Some(refusal) = self.unapproved(part, &diff, false).filter(|_| !diff.is_clean())
            {
                return Ok(self.held(part, diff, refusal));
            }
            let converged = match self.host.why_disruptive(id, &diff) {
                _ if diff.is_clean() => Converged::Done(diff.clone()),
                _ if interrupt::is_requested() => return Ok(Outcome::interrupted()),
                Some(why) if !may_disrupt => Converged::WouldDisrupt(why),
                _ => {
                    // Asked last, as the waits for the gate and for the locks can be long.
                    if may_disrupt && let Some(obstacle) = self.busy().await? {
                        return Ok(self.held(part, diff, obstacle));
                    }
                    if interrupt::is_requested() {
                        return Ok(Outcome::interrupted());
                    }
                    self.make_change(id, step, &diff, may_disrupt).await?
                }
            };
            drop(turn);
            match converged {
                Converged::Done(done) => {
                    self.host.pay(part).await?;
                    return Ok(self.host.outcome_of(part, done, Status::Changed));
                }
                Converged::WouldDisrupt(why) => {
                    let place = match self.unapproved(part, &diff, true) {
                        Some(refusal) => Err(refusal),
                        None => self.wait_for_place(id).await?,
                    };
                    if let Err(obstacle) = place {
                        let held = self.held(part, diff, obstacle);
                        return Ok(Outcome { disruptive: Some(why), ..held });
                    }
                    may_disrupt = true;
                }
            }
        }
    }

    /// Why the plan that the operator agreed to does not cover this.
    pub fn unapproved(&self, part: Part, diff: &Diff, disrupts: bool) -> Option<String> {
        let (host, approval) = (self.host, self.permissions.approval.as_ref()?);
        let (changes, tasks) =
            (&host.shown_changes(part.id, diff.changes.clone()), host.tasks.borrow());
        let item = tasks.item(part).map(|item| item.label.as_str());
        approval
            .refusal(host.name(), &Intent { task: &host.graph[part.id], item, changes, disrupts })
    }

    pub fn held(&self, part: Part, diff: Diff, obstacle: String) -> Outcome {
        Outcome {
            status: Status::Held,
            reason: Some(obstacle),
            ..self.host.outcome_of(part, diff, Status::Held)
        }
    }

    /// Waits at the gate. The inner error says why the step has to be held back.
    pub async fn wait_for_place(&self, id: TaskId) -> Result<Result<(), String>> {
        if !self.host.graph.rollout().contains(&id) {
            return Err(Error::new(
                "it turns out to be disruptive, but comes after a cross-host task",
            )
            .hint("cross-host tasks wait until the rollout has ended: put this one before them"));
        }
        if !self.maintenance.is_open() {
            let stage = EventKind::Started("waiting for its turn in the rollout".into());
            self.host.link.emit(&self.host.graph[id].name, stage);
        }
        Ok(self.enter().await)
    }

    /// Passes the gate, and takes the host out of service.
    pub async fn enter(&self) -> Result<(), String> {
        let graph = self.host.graph;
        let once = || graph.order().iter().copied().filter(|id| graph[*id].once.is_some());
        let is_awaited = once().any(|id| self.seats.runs_once(id));
        let is_needed_inside = |id: &TaskId| match self.outage.applies() {
            true => graph.cross_host_ancestor(*id).is_none(),
            false => !graph.descendants(*id).is_disjoint(graph.rollout()),
        };
        let pass_gate = async {
            // Behind the gate, this host could otherwise wait for one that is still in front of it.
            if !is_awaited && !self.maintenance.is_in_doubt() {
                for id in once().filter(is_needed_inside) {
                    self.seats.hear(id).await;
                }
            }
            self.maintenance.enter().await
        };
        interrupt::unless_requested(pass_gate)
            .await
            .unwrap_or_else(|| Err("interrupted".into()))?;
        self.outage.begin(!is_awaited, self.permissions.force).await
    }

    /// Why the host must not be disturbed now.
    pub async fn busy(&self) -> Result<Option<String>> {
        if self.permissions.force {
            return Ok(None);
        }
        let link = self.host.link;
        let users = self.outage.patience.wait(link, async || link.users().await).await?;
        Ok((!users.is_empty())
            .then(|| format!("the host is busy ({}); --force overrides this", users.join("; "))))
    }

    /// Writes down what the change will leave owed, and returns the debtors that were not yet.
    pub async fn prepare_change(&self, id: TaskId, disrupts: bool) -> Result<Vec<&str>> {
        self.state_before().await?;
        self.has_touched_host.set(true);
        let (cause, boot) = (&self.host.graph[id].name, &self.host.link.facts().boot_id);
        let new = self.host.owe_for(id);
        let downstream = self.host.graph.descendants(id).into_iter().map(|id| &self.host.graph[id]);
        let reboots = downstream.filter(|task| task.kind.role == Role::Reboot);
        self.host
            .journal
            .record(|debts| {
                reboots.for_each(|reboot| debts.renew(&reboot.name, boot));
                if disrupts {
                    debts.unproven.insert(cause.clone());
                }
            })
            .await?;
        if disrupts {
            self.maintenance.begin_work();
        }
        Ok(new)
    }

    async fn make_change(
        &self,
        id: TaskId,
        step: &Step,
        expected: &Diff,
        may_disrupt: bool,
    ) -> Result<Converged> {
        let task = &self.host.graph[id];
        let new_debtors = self.prepare_change(id, may_disrupt).await?;
        self.host.link.emit(&task.name, EventKind::Started(expected.summary()));
        let ticket = Ticket::default();
        let result = self.host.call(id, Converge { step: step.clone(), may_disrupt, ticket }).await;
        self.host.link.facts_are_stale.set(true);
        if result.as_ref().is_err_and(|error| error.is(ErrorKind::Stalled)) {
            self.host.tasks.borrow_mut().mark_stalled(id);
        }
        // A debt for a change that never happened could cost a needless reboot.
        let nothing_changed = match &result {
            _ if new_debtors.is_empty() => false,
            Ok(converged) => matches!(converged, Converged::WouldDisrupt(_)),
            // The step may still be running.
            Err(error) if task.kind.role == Role::Opaque || !has_ended(error) => false,
            Err(_) => {
                self.host.assess(id, step).await.is_ok_and(|now| now.changes == expected.changes)
            }
        };
        if nothing_changed {
            self.host
                .journal
                .record(|debts| {
                    new_debtors.iter().for_each(|debtor| debts.forgive(debtor, &task.name))
                })
                .await?;
        }
        result
    }
}
