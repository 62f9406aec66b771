//! A reboot in an apply: whether it is allowed, and the wait for the new boot.

use std::time::Instant;

use fabprov_host::resources::{Converged, Step};
use fabprov_host::system::boot;
use fabprov_model::error::{Error, ErrorKind, Result};
use fabprov_protocol::request::{Confirm, Converge, Ticket};

use super::board::Board;
use crate::config::TaskId;
use crate::events::EventKind;
use crate::interrupt;
use crate::report::Outcome;

impl Board<'_> {
    /// The new boot also pays the debts of the other reboots that are `ready`.
    pub async fn reboot(&self, id: TaskId, ready: &[TaskId]) -> Result<Outcome> {
        let name = &self.graph[id].name;
        self.edit_debts(|debts| ready.iter().for_each(|id| debts.seal(&self.graph[*id].name)))
            .await?;
        let mut has_place = false;
        let (step, diff, boot) = loop {
            let step = match self.fresh_step(id).await? {
                Ok(step) => step,
                Err(skipped) => return Ok(skipped),
            };
            let boot = self.link.facts().boot_id.clone();
            let diff = self.assess(id, &step).await?;
            if boot != self.link.facts().boot_id {
                continue;
            }
            if diff.is_clean() || has_place {
                break (step, diff, boot);
            }
            let obstacle = match self.refusal(id) {
                Some(refusal) => Err(refusal),
                None => self.wait_for_place(id).await?,
            };
            if let Err(obstacle) = obstacle {
                return Ok(self.held(id, diff, obstacle));
            }
            // Someone may have rebooted it during the wait, so it is assessed again.
            has_place = true;
        };
        if !diff.is_clean() {
            let obstacle = self
                .busy()
                .await?
                .or_else(|| interrupt::is_requested().then(|| "interrupted".into()));
            if let Some(obstacle) = obstacle {
                return Ok(self.held(id, diff, obstacle));
            }
            self.prepare_change(id, true).await?;
            self.link.facts_are_stale.set(true);
            self.restart(id, &step, boot).await?;
            self.link.emit(name, EventKind::Started("checking what the reboot was for".into()));
            self.call(id, Confirm(step)).await?;
        }
        self.edit_debts(|debts| debts.pay(name)).await?;
        Ok(self.outcome_of(id, diff))
    }

    fn refusal(&self, id: TaskId) -> Option<String> {
        let permissions = self.pass.permissions?;
        if let Some(stalled) = self.stalled.borrow().first() {
            return Some(format!("`{}` may still be running", self.graph[*stalled].name));
        }
        let this = (self.link.host.name.clone(), self.graph[id].name.clone());
        let refusal = if permissions.no_reboot {
            "--no-reboot leaves it owed"
        } else if permissions
            .approved_reboots
            .as_ref()
            .is_some_and(|approved| !approved.contains(&this))
        {
            "the plan that you approved did not have this reboot; apply again"
        } else if self.link.facts().boot_id == boot::id() && !permissions.reboot_controller {
            "fabprov runs on this machine; reboot it yourself, or pass --reboot-controller"
        } else {
            return None;
        };
        Some(refusal.into())
    }

    async fn restart(&self, id: TaskId, step: &Step, old_boot: String) -> Result<()> {
        let (task, began) = (&self.graph[id], Instant::now());
        if !boot::is_well_formed_id(&old_boot) {
            return Err(Error::new(
                "the host has no boot id, so a reboot could not be told from none",
            )
            .hint("check that /proc is mounted, or reboot it by hand"));
        }
        self.link.emit(&task.name, EventKind::Started("rebooting".into()));
        let is_new = |boot: &str| boot != old_boot && boot::is_well_formed_id(boot);
        let ticket = Ticket::default();
        let request = Converge { step: step.clone(), may_disrupt: true, ticket };
        let gone = |error: Error| {
            let waited = humantime::format_duration(step.timeout);
            error.context(format!("it did not come back from the reboot (timeout {waited})"))
        };
        while !is_new(&self.link.facts().boot_id) {
            let left = step
                .timeout
                .checked_sub(began.elapsed())
                .ok_or_else(|| gone(Error::new("it keeps dropping the link, in the same boot")))?;
            self.link.handle.connect().await?;
            if is_new(&self.link.facts().boot_id) {
                break;
            }
            // Never repeated blindly: on a new connection the host may be in its new boot.
            let Some(sent) = self.link.handle.try_send(request.clone(), &self.call_options(id))
            else {
                return Err(Error::new("the host stopped answering just before its reboot")
                    .hint("apply again"));
            };
            match sent.await {
                Ok(Converged::Done(diff)) if !diff.is_clean() => {
                    self.link.emit(
                        &task.name,
                        EventKind::Started("waiting for the host to come back".into()),
                    );
                    self.link
                        .handle
                        .await_boot(left, |facts| is_new(&facts.boot_id))
                        .await
                        .map_err(gone)?;
                }
                // The shutdown may be what ended the agent.
                Err(error) if error.is(ErrorKind::CutShort) => self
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
                    self.link.handle.await_boot(left, |_| true).await.map_err(gone)?
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
