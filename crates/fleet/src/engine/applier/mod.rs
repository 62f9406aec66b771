//! A host in an apply.

mod changes;
mod items;
mod locks;
mod permissions;
mod reboot;
mod together;

use changes::Changes;
use fabprov_host::resources::{Diff, Role};
use fabprov_model::error::Result;
use futures_util::future::join;
pub use permissions::Permissions;

use super::host_run::{Access, HostRun, Pass, failure_report};
use super::link::Link;
use super::maintenance::Rollout;
use super::meetings::Seats;
use super::once;
use super::scheduler::{self, Mode};
use crate::config::TaskId;
use crate::events::EventKind;
use crate::report::{HostReport, Outcome, Status};

pub async fn apply(
    pass: &Pass<'_>,
    link: &Link<'_>,
    place: usize,
    seats: Seats<'_>,
    rollout: &Rollout,
    permissions: &Permissions,
) -> HostReport {
    let accepts_losses = permissions.accepted_broken.contains(&link.host.name);
    let opening = async {
        let host = HostRun::open(pass, link, place, Access::Change { accepts_losses }).await?;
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
    let (in_doubt, stopped_by) = {
        let debts = host.journal.debts();
        (!debts.unproven.is_empty(), debts.stopped_by.clone())
    };
    let maintenance = rollout.join(host.name(), in_doubt, stopped_by);
    let changes = Changes::new(&host, maintenance, permissions, &seats);
    let applier = Applier { changes: &changes };
    let (before, ()) = join(changes.state_before(), scheduler::run(&host, &seats, &applier)).await;
    // If this is lost, the next run is only more careful.
    let _ = record_rollout(&changes).await;

    let before = before.ok();
    let after = if changes.has_touched_host() {
        // Facts that can't be read again stay stale, which keeps the host from the suites.
        join(link.snapshot(), host.refresh_facts()).await.0.ok()
    } else {
        before.clone()
    };
    HostReport { before, after, ..host.report() }
}

/// Leaves with the host what the next run's gate has to know.
async fn record_rollout(Changes { host, maintenance, .. }: &Changes<'_>) -> Result<()> {
    let earlier = host.journal.debts().stopped_by.clone();
    let stopped_by = maintenance.stopped_by(&earlier).await;
    let went_wrong =
        |id: &TaskId| matches!(host.status(*id), Some(Status::Failed | Status::Blocked));
    // A task that the tags left out may be the very one that would have shown the damage.
    let is_unjudged = |id: &TaskId| {
        host.graph[*id].is_left_out && (maintenance.is_in_doubt() || !host.causes(*id).is_empty())
    };
    let is_well = !host.graph.rollout().iter().any(|id| went_wrong(id) || is_unjudged(id));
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

    fn rollout_ended(&self) {
        self.changes.maintenance.leave();
    }
}
