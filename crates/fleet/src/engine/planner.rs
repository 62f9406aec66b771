//! A host in a plan: what each task would change, or the task that has to run before that can be told.

use fabprov_host::resources::{Diff, Lock, Role};
use fabprov_model::error::Result;

use super::cross_host::{exchange_offers, with_peers};
use super::host_run::{Access, HostRun, Pass, failure_report};
use super::link::Link;
use super::meetings::Seats;
use super::scheduler::{self, Mode};
use crate::config::TaskId;
use crate::events::EventKind;
use crate::report::{HostReport, Outcome, Status};

pub async fn plan(pass: &Pass<'_>, link: &Link<'_>, place: usize, seats: Seats<'_>) -> HostReport {
    let host = match HostRun::open(pass, link, place, Access::Read).await {
        Ok(host) => host,
        Err(error) => return failure_report(link, error),
    };
    scheduler::run(&host, &seats, &Planner { host: &host, seats: &seats }).await;
    host.report()
}

struct Planner<'a, 'pass> {
    host: &'a HostRun<'pass>,
    seats: &'a Seats<'a>,
}

impl Mode for Planner<'_, '_> {
    async fn perform(
        &self,
        id: TaskId,
        seen: Option<Result<Diff>>,
        _: &[TaskId],
    ) -> Result<Outcome> {
        let changes = self.host.tasks.borrow().pending_upstream(id);
        let outcome = match seen {
            _ if self.host.graph[id].kind.role == Role::CrossHost => {
                // It has to take part whatever is upstream, but only a change can then be trusted.
                match (self.preview_together(id).await, changes.first()) {
                    (Err(_) | Ok(Outcome { status: Status::Ok, .. }), Some(blocker)) => {
                        self.known_after(*blocker)
                    }
                    (outcome, _) => outcome?,
                }
            }
            Some(seen) => self.outcome_of(id, seen?),
            None if changes.is_empty() => match self.host.step(id)? {
                Ok(step) => self.outcome_of(id, self.host.assess(id, &step).await?),
                Err(skipped) => skipped,
            },
            None => self.preview_behind(id, &changes).await,
        };
        if outcome.status == Status::WouldChange {
            self.host.owe_for(id);
        }
        Ok(outcome)
    }

    fn may_ask_ahead(&self, id: TaskId) -> bool {
        self.host.tasks.borrow().pending_upstream(id).is_empty()
    }

    fn task_ended(&self, id: TaskId, _: &Outcome) {
        self.host.link.emit(&self.host.graph[id].name, EventKind::Ended(None));
    }
}

impl Planner<'_, '_> {
    fn outcome_of(&self, id: TaskId, diff: Diff) -> Outcome {
        self.host.outcome_of(id, diff, Status::WouldChange)
    }

    fn known_after(&self, blocker: TaskId) -> Outcome {
        Outcome::because(Status::KnownAfter, self.host.graph[blocker].name.clone())
    }

    async fn preview_together(&self, id: TaskId) -> Result<Outcome> {
        let step = match exchange_offers(self.host, self.seats, id).await? {
            Ok(step) => step,
            Err(skipped) => return Ok(skipped),
        };
        let _turn = self.seats.turn().await;
        Ok(self.outcome_of(id, self.host.assess(id, &with_peers(&step, self.seats, id)).await?))
    }

    /// The host is not yet as the task will find it, so only some answers can be trusted.
    async fn preview_behind(&self, id: TaskId, changes: &[TaskId]) -> Outcome {
        let (host, task, unknown) = (self.host, &self.host.graph[id], self.known_after(changes[0]));
        let visible = host.graph.visible_to(id);
        if let Some(source) =
            changes.iter().find(|change| task.uses("tasks") && visible.contains(change))
        {
            return self.known_after(*source);
        }
        let step = match host.step(id) {
            Ok(Ok(step)) => step,
            Ok(Err(skipped)) if !task.condition_uses("facts") => return skipped,
            _ => return unknown,
        };
        let is_certain = step.situation.is_owed() || task.always;
        if task.is_check || task.kind.role == Role::Opaque && !is_certain {
            return unknown;
        }
        let same_file = |change: &&TaskId| {
            self.only_writes_files(**change) && host.tasks.borrow().share_a_lock(id, **change)
        };
        if let Some(writer) = changes.iter().find(same_file) {
            return self.known_after(*writer);
        }
        match host.assess(id, &step).await {
            Ok(diff) if !diff.is_clean() || changes.iter().all(|it| self.leaves_alone(*it, id)) => {
                self.outcome_of(id, diff)
            }
            _ => unknown,
        }
    }

    fn only_writes_files(&self, id: TaskId) -> bool {
        self.host.graph[id].kind.role == Role::Files
    }

    /// Whether `change` is known not to touch what the task `id` looks at.
    fn leaves_alone(&self, change: TaskId, id: TaskId) -> bool {
        let tasks = self.host.tasks.borrow();
        let holds_it = |lock: &Lock| {
            tasks.locks_of(id).iter().any(|own| matches!((own, lock), (Lock::Path(own), Lock::Path(other)) if own.starts_with(other)))
        };
        self.only_writes_files(id)
            && self.only_writes_files(change)
            && tasks.status(change) == Some(Status::WouldChange)
            && !tasks.locks_of(change).iter().any(holds_it)
    }
}
