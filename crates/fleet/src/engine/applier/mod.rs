//! A host in an apply.

mod changes;
mod hook;
mod idle;
mod items;
mod locks;
mod outage;
mod permissions;
mod reboot;
mod together;

use std::cell::RefCell;
use std::time::Duration;

use changes::Changes;
use fabprov_host::resources::{Diff, Role};
use fabprov_model::error::Result;
use futures_util::future::join;
use outage::{Outage, Work};
pub use permissions::Permissions;

use super::host_run::{Access, HostRun, Pass, failure_report};
use super::link::Link;
use super::maintenance::Rollout;
use super::meetings::Seats;
use super::once;
use super::outages::{Outages, Prover};
use super::scheduler::{self, Mode};
use crate::config::TaskId;
use crate::events::EventKind;
use crate::report::{HostReport, Outcome, Service, Status};

/// What all hosts of an apply share.
pub struct Campaign<'a> {
    pub pass: Pass<'a>,
    pub rollout: Rollout,
    pub outages: Outages<'a>,
    pub permissions: &'a Permissions,
    pub prover: &'a dyn Prover,
}

/// With `[drain]`, unless `wait_for_idle` says otherwise.
const USUAL_DRAIN_WAIT: Duration = Duration::from_secs(24 * 3600);

pub async fn apply(
    campaign: &Campaign<'_>,
    link: &Link<'_>,
    place: usize,
    seats: Seats<'_>,
) -> HostReport {
    let Campaign { pass, rollout, outages, permissions, prover } = campaign;
    let accepts_losses = permissions.accepted_broken.contains(&link.host.name);
    let access = Access::Change { accepts_losses, approval: permissions.approval.as_ref() };
    let opening = async {
        let host = HostRun::open(pass, link, place, access).await?;
        host.journal.record(|debts| debts.unproven.retain(|_| !accepts_losses)).await?;
        Ok(host)
    };
    let host = match opening.await {
        Ok(host) => host,
        Err(error) => {
            rollout.miss(&link.host.name);
            return failure_report(link, error);
        }
    };
    let usual_wait = outages.drain_of(host.name()).map(|_| USUAL_DRAIN_WAIT);
    let wait = pass.project.inventory.rollout.wait_for_idle.map(Duration::from).or(usual_wait);
    let outage = Outage::new(&host, outages, wait.unwrap_or_default());
    let (in_doubt, stopped_by) = {
        let debts = host.journal.debts();
        (!debts.unproven.is_empty() || outage.is_unfinished, debts.stopped_by.clone())
    };
    let maintenance = rollout.join(host.name(), in_doubt, stopped_by);
    let changes = Changes::new(&host, maintenance, permissions, &seats, outage);
    let applier = Applier { changes: &changes, prover: *prover, service: RefCell::default() };
    let (before, ()) = join(changes.state_before(), scheduler::run(&host, &seats, &applier)).await;
    let service = applier.service.take();
    // If this is lost, the next run is only more careful.
    let _ = record_rollout(&changes, service.as_ref().is_some_and(Service::is_unsettled)).await;

    let before = before.ok();
    let after = if changes.has_touched_host() {
        // Facts that can't be read again stay stale, which keeps the host from the suites.
        join(link.snapshot(), host.refresh_facts()).await.0.ok()
    } else {
        before.clone()
    };
    HostReport { before, after, service, ..host.report() }
}

/// A task that the tags left out may be the very one that would have shown the damage.
fn unjudged_task<'a>(Changes { host, maintenance, .. }: &Changes<'a>) -> Option<&'a str> {
    let mut left_out = host.graph.rollout().iter().filter(|id| host.graph[**id].is_left_out);
    let id = left_out.find(|id| maintenance.is_in_doubt() || !host.causes(**id).is_empty())?;
    Some(&host.graph[*id].name)
}

/// Leaves with the host what the next run's gate has to know.
async fn record_rollout(changes: &Changes<'_>, stays_out: bool) -> Result<()> {
    let Changes { host, maintenance, .. } = changes;
    let earlier = host.journal.debts().stopped_by.clone();
    let stopped_by = maintenance.stopped_by(&earlier).await;
    let went_wrong =
        |id: &TaskId| matches!(host.status(*id), Some(Status::Failed | Status::Blocked));
    let is_well = !host.graph.rollout().iter().any(went_wrong)
        && !stays_out
        && unjudged_task(changes).is_none();
    let is_held = |name: &String| {
        host.own_tasks()
            .any(|id| host.graph[id].name == *name && host.status(id) == Some(Status::Held))
    };
    host.journal
        .record(|debts| {
            debts.stopped_by = stopped_by;
            debts.unproven.retain(|name| !is_well || is_held(name));
        })
        .await?;
    if host.link.handle.is_connected() {
        maintenance.mark_seen();
    }
    Ok(())
}

struct Applier<'a, 'pass> {
    changes: &'a Changes<'pass>,
    prover: &'a dyn Prover,
    service: RefCell<Option<Service>>,
}

impl Applier<'_, '_> {
    fn work(&self) -> Work {
        let Changes { host, maintenance, outage, .. } = self.changes;
        if !maintenance.has_disrupted() && !outage.is_unfinished {
            return Work::Untouched;
        }
        let with = |status| {
            let id = host.graph.order().iter().find(|id| host.status(**id) == Some(status))?;
            Some(&host.graph[*id].name)
        };
        let failed = with(Status::Failed).map(|name| format!("the task {name} failed"));
        let waiting = with(Status::Held).or(with(Status::Blocked)).map(String::as_str);
        let waiting = waiting
            .or(unjudged_task(self.changes))
            .map(|name| format!("the task {name} has not run"));
        let of_others = host.journal.debts().has_unproven_of_others();
        let of_others = of_others.then(|| "another playbook has left it half done".to_owned());
        failed.or(waiting).or(of_others).map_or(Work::Done, Work::Undone)
    }
}

impl Mode for Applier<'_, '_> {
    async fn perform(
        &self,
        id: TaskId,
        seen: Option<Result<Diff>>,
        reboots: &[TaskId],
    ) -> Result<Outcome> {
        let Changes { host, seats, maintenance, .. } = self.changes;
        let task = &host.graph[id];
        if let Some(other) = task.runs_elsewhere(host.link.host) {
            let outcome = maintenance.awaiting(other, once::follow(host, seats, id, other)).await;
            host.journal.record(|_| ()).await?;
            return Ok(outcome);
        }
        match task.kind.role {
            Role::CrossHost => together::converge(self.changes, seats, id).await,
            Role::Reboot => reboot::reboot(self.changes, id, reboots).await,
            _ if task.is_loop() => items::converge(self.changes, id).await,
            _ => self.changes.converge_with_retries(id.into(), seen).await,
        }
    }

    fn may_ask_ahead(&self, id: TaskId) -> bool {
        !(self.changes.has_touched_host() && self.changes.host.graph[id].uses("facts"))
    }

    fn task_ended(&self, id: TaskId, outcome: &Outcome) {
        let Changes { host, maintenance, .. } = self.changes;
        let task = &host.graph[id];
        if host.graph.rollout().contains(&id) && task.is_for(host.link.host) {
            maintenance.judge(task.kind.role, outcome.status);
        }
        host.link.emit(&task.name, EventKind::Ended(outcome.headline()));
    }

    fn takes_host_out(&self) -> bool {
        self.changes.outage.applies()
    }

    async fn end_rollout(&self) {
        let Changes { maintenance, outage, .. } = self.changes;
        if outage.is_unfinished && matches!(self.work(), Work::Done) {
            // If it is not let in, it stays out, and its report says so.
            let _ = self.changes.enter().await;
        }
        let service = outage.end(self.work(), self.prover).await;
        // Otherwise one host after another would leave service, and none come back.
        if service.as_ref().is_some_and(Service::is_unsettled) {
            maintenance.fail();
        }
        self.service.replace(service);
        maintenance.leave();
    }
}
