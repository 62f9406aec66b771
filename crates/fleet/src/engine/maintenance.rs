//! One host's way through the rollout's gate.

use fabprov_host::resources::Role;
use fabprov_model::error::{Error, Result};

use super::board::Board;
use super::rollout::{Arrival, Passage};
use crate::config::TaskId;
use crate::events::EventKind;
use crate::interrupt;
use crate::report::Status;

impl Board<'_> {
    pub fn answer_roll_call(&self, was_reached: bool) {
        let host = &self.link.host.name;
        let arrival = if was_reached {
            let stopped_by = self.debts.borrow().stopped_by.clone();
            Arrival::Reached { in_doubt: self.in_doubt.get(), stopped_by }
        } else {
            Arrival::NotReached { was_disrupted: self.pass.unseen.has(host) }
        };
        self.pass.gate.answer_roll_call(host, arrival);
        if self.is_accepted_broken() {
            self.pass.unseen.remove(host);
        }
    }

    /// Leaves with the host what the next run's gate has to know.
    pub async fn record_rollout(&self) -> Result<()> {
        let gate = &self.pass.gate;
        let earlier = self.debts.borrow().stopped_by.clone();
        let mut stopped_by = gate.still_missing(&earlier).await;
        if self.was_turned_away.get() {
            stopped_by.append(&mut gate.failed());
        }
        let is_well = !self
            .graph
            .rollout()
            .iter()
            .any(|id| matches!(self.status(*id), Some(Status::Failed | Status::Blocked)));
        let is_held = |name: &String| {
            self.tasks()
                .any(|id| self.graph[id].name == *name && self.status(id) == Some(Status::Held))
        };
        self.edit_debts(|debts| {
            debts.stopped_by = stopped_by;
            debts.unproven.retain(|name| !is_well || is_held(name));
        })
        .await?;
        // From here on its own journal speaks for it.
        if self.link.handle.is_connected() {
            self.pass.unseen.remove(&self.link.host.name);
        }
        Ok(())
    }

    /// Waits at the gate. The inner error says why the step has to be held back.
    pub async fn wait_for_place(&self, id: TaskId) -> Result<Result<(), String>> {
        if !self.graph.rollout().contains(&id) {
            return Err(Error::new(
                "it turns out to be disruptive, but comes after a cross-host task",
            )
            .hint("cross-host tasks wait until the rollout has ended: put this one before them"));
        }
        let _one_at_a_time = self.entering.lock().await;
        if self.passage.get().is_some() {
            return Ok(Ok(()));
        }
        self.link.emit(
            &self.graph[id].name,
            EventKind::Started("waiting for its turn in the rollout".into()),
        );
        let entering = self.pass.gate.enter(&self.link.host.name);
        let Some(answer) = interrupt::unless_requested(entering).await else {
            return Ok(Err("interrupted".into()));
        };
        match answer {
            Ok(()) => self.passage.set(Some(Passage::Unused)),
            Err(_) => self.was_turned_away.set(true),
        }
        Ok(answer)
    }

    /// Why the host must not be disturbed now.
    pub async fn busy(&self) -> Result<Option<String>> {
        if self.pass.permissions.is_some_and(|permissions| permissions.force) {
            return Ok(None);
        }
        let users = self.link.handle.users(&self.link.shared.daemons).await?;
        Ok((!users.is_empty())
            .then(|| format!("the host is busy ({}); --force overrides this", users.join("; "))))
    }

    pub fn use_place(&self) {
        if self.passage.get() == Some(Passage::Unused) {
            self.passage.set(Some(Passage::Passed));
            self.pass.unseen.add(&self.link.host.name);
        }
    }

    /// What the end of a task of the rollout says about the host.
    pub fn judge_passage(&self, id: TaskId, status: Status) {
        let task = &self.graph[id];
        // With --no-reboot no host is ever proven, and none is put at risk.
        let others_may_reboot =
            self.pass.permissions.is_some_and(|permissions| !permissions.no_reboot);
        match (status, self.passage.get()) {
            (Status::Failed, Some(_)) | (Status::Blocked, Some(Passage::Passed)) => {
                self.passage.set(Some(Passage::Failed))
            }
            (Status::Held, Some(Passage::Passed)) if others_may_reboot => {
                self.passage.set(Some(Passage::Unproven))
            }
            (Status::Failed, None) if task.kind.role == Role::Reboot => {
                self.pass.gate.count_failure(&self.link.host.name)
            }
            (Status::Failed | Status::Blocked, None) if self.in_doubt.get() => {
                self.pass.gate.count_failure(&self.link.host.name)
            }
            _ => {}
        }
    }
}
