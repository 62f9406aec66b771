//! A reboot in an apply: whether it is allowed, and the wait for the new boot.

use std::time::Instant;

use fabprov_host::resources::{Converged, Step};
use fabprov_host::system::boot;
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{Confirm, Converge, Ticket};

use super::changes::Changes;
use crate::config::TaskId;
use crate::engine::host_run::HostRun;
use crate::events::EventKind;
use crate::interrupt;
use crate::report::{Outcome, Status};

/// The new boot also pays the debts of the other reboots that are `ready`.
pub async fn reboot(changes: &Changes<'_>, id: TaskId, ready: &[TaskId]) -> Result<Outcome> {
    let host = changes.host;
    let name = &host.graph[id].name;
    host.journal
        .record(|debts| ready.iter().for_each(|id| debts.seal(&host.graph[*id].name)))
        .await?;
    let mut has_place = false;
    let (step, diff, boot) = loop {
        let step = match host.fresh_step(id.into()).await? {
            Ok(step) => step,
            Err(skipped) => return Ok(skipped),
        };
        let boot = host.link.facts().boot_id.clone();
        let diff = host.assess(id, &step).await?;
        if boot != host.link.facts().boot_id {
            continue;
        }
        if diff.is_clean() || has_place {
            break (step, diff, boot);
        }
        let obstacle = match refusal(changes).or_else(|| changes.unapproved(id.into(), &diff, true))
        {
            Some(refusal) => Err(refusal),
            None => changes.wait_for_place(id).await?,
        };
        if let Err(obstacle) = obstacle {
            return Ok(changes.held(id.into(), diff, obstacle));
        }
        // Someone may have rebooted it during the wait, so it is assessed again.
        has_place = true;
    };
    if !diff.is_clean() {
        let obstacle = changes
            .busy()
            .await?
            .or_else(|| interrupt::is_requested().then(|| "interrupted".into()));
        if let Some(obstacle) = obstacle {
            return Ok(changes.held(id.into(), diff, obstacle));
        }
        changes.prepare_change(id, true).await?;
        host.link.facts_are_stale.set(true);
        restart(host, id, &step, boot).await?;
        host.link.emit(name, EventKind::Started("checking what the reboot was for".into()));
        host.call(id, Confirm(step)).await?;
    }
    host.journal.record(|debts| debts.pay(name)).await?;
    Ok(host.outcome_of(id.into(), diff, Status::Changed))
}

fn refusal(Changes { host, permissions, .. }: &Changes<'_>) -> Option<String> {
    if let Some(stalled) = host.tasks.borrow().first_stalled() {
        return Some(format!("`{}` may still be running", host.graph[stalled].name));
    }
    let refusal = if permissions.no_reboot {
        "--no-reboot leaves it owed"
    } else if host.link.facts().boot_id == boot::id() && !permissions.reboot_controller {
        "fabprov runs on this machine; reboot it yourself, or pass --reboot-controller"
    } else {
        return None;
    };
    Some(refusal.into())
}

async fn restart(host: &HostRun<'_>, id: TaskId, step: &Step, old_boot: String) -> Result<()> {
    let (task, began) = (&host.graph[id], Instant::now());
    if !boot::is_well_formed_id(&old_boot) {
        return Err(Error::new("the host has no boot id, so a reboot could not be told from none")
            .hint("check that /proc is mounted, or reboot it by hand"));
    }
    host.link.emit(&task.name, EventKind::Started("rebooting".into()));
    let is_new = |boot: &str| boot != old_boot && boot::is_well_formed_id(boot);
    let ticket = Ticket::default();
    let request = Converge { step: step.clone(), may_disrupt: true, ticket };
    let gone = |error: Error| {
        let waited = humantime::format_duration(step.timeout);
        error.context(format!("it did not come back from the reboot (timeout {waited})"))
    };
    while !is_new(&host.link.facts().boot_id) {
        let left = step
            .timeout
            .checked_sub(began.elapsed())
            .ok_or_else(|| gone(Error::new("it keeps dropping the link, in the same boot")))?;
        host.link.handle.connect().await?;
        if is_new(&host.link.facts().boot_id) {
            break;
        }
        // Never repeated blindly: on a new connection the host may be in its new boot.
        let Some(sent) = host.link.handle.try_send(request.clone(), &host.call_options(id)) else {
            return Err(
                Error::new("the host stopped answering just before its reboot").hint("apply again")
            );
        };
        match sent.await {
            Ok(Converged::Done(diff)) if !diff.is_clean() => {
                host.link.emit(
                    &task.name,
                    EventKind::Started("waiting for the host to come back".into()),
                );
                host.link
                    .handle
                    .await_boot(left, |facts| is_new(&facts.boot_id))
                    .await
                    .map_err(gone)?;
            }
            // The shutdown may be what ended the agent.
            Err(error) if error.is(ErrorKind::CutShort) => host
                .link
                .handle
                .await_boot(left, |facts| is_new(&facts.boot_id))
                .await
                .map_err(gone)?,
            Ok(_) => {
                return Err(Error::new("the reason to reboot went away at the last moment")
                    .hint("apply again"));
            }
            Err(error) if error.is(ErrorKind::Lost) => {
                host.link.handle.await_boot(left, |_| true).await.map_err(gone)?
            }
            Err(error) => return Err(error),
        }
    }
    Ok(())
}
