//! One host's way through the rollout's gate.

use super::board::Board;
use super::rollout::Passage;
use crate::config::TaskId;
use crate::error::{Error, Result};
use crate::events::EventKind;
use crate::interrupt;
use crate::protocol::Request;
use crate::resources::Role;
use crate::runs::Status;

impl Board<'_> {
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
        // Its own doubt would keep it out. It is judged behind the gate instead.
        self.clear_doubt();
        self.link.emit(
            &self.graph[id].name,
            EventKind::Started("waiting for its turn in the rollout".into()),
        );
        let answer = interrupt::unless_requested(self.pass.gate.enter()).await;
        Ok(answer
            .unwrap_or_else(|| Err("interrupted".into()))
            .inspect(|()| self.passage.set(Some(Passage::Unused))))
    }

    /// Why the host must not be disturbed now.
    pub async fn busy(&self, id: TaskId) -> Result<Option<String>> {
        if self.pass.permissions.is_some_and(|permissions| permissions.force) {
            return Ok(None);
        }
        // This mends a link that dropped during the wait.
        self.link.call(&self.graph[id].name, Request::Ping, false).await?;
        let users = self.link.session().await?.users(&self.link.shared.daemons).await?;
        Ok((!users.is_empty())
            .then(|| format!("the host is busy ({}); --force overrides this", users.join("; "))))
    }

    pub fn use_place(&self) {
        if self.passage.get() == Some(Passage::Unused) {
            self.passage.set(Some(Passage::Passed));
        }
    }

    /// What the end of a task of the rollout says about the host.
    pub fn judge_passage(&self, id: TaskId, status: Status) {
        let task = &self.graph[id];
        let is_unconfirmed = self.journal.borrow().is_unconfirmed(&task.name);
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
            (Status::Blocked, None) if is_unconfirmed => {
                self.pass.gate.count_failure(&self.link.host.name)
            }
            _ => {}
        }
    }
}
