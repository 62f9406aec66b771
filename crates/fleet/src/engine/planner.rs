//! A task in a plan: what it would change, or the task that has to run before that can be told.

use fabprov_host::resources::{Diff, Lock, Role};
use fabprov_model::error::Result;

use super::board::Board;
use crate::config::TaskId;
use crate::report::{Outcome, Status};

impl Board<'_> {
    fn changes_upstream(&self, id: TaskId) -> Vec<TaskId> {
        let outcomes = self.outcomes.borrow();
        if !outcomes.values().any(|outcome| outcome.status.is_pending()) {
            return Vec::new();
        }
        let is_pending =
            |id: &TaskId| outcomes.get(id).is_some_and(|outcome| outcome.status.is_pending());
        let upstream = self.graph.ancestors(id);
        // The nearest first, as it is the one to name.
        self.graph
            .order()
            .iter()
            .rev()
            .copied()
            .filter(|id| upstream.contains(id) && is_pending(id))
            .collect()
    }

    pub fn first_change_upstream(&self, id: TaskId) -> Option<TaskId> {
        self.changes_upstream(id).first().copied()
    }

    fn known_after(&self, blocker: TaskId) -> Outcome {
        Outcome::because(Status::KnownAfter, self.graph[blocker].name.clone())
    }

    pub async fn preview(&self, id: TaskId, seen: Option<Result<Diff>>) -> Result<Outcome> {
        let outcome = match (seen, self.changes_upstream(id)) {
            (Some(seen), _) => self.outcome_of(id, seen?),
            (None, changes) if changes.is_empty() => match self.step(id)? {
                Ok(step) => self.outcome_of(id, self.assess(id, &step).await?),
                Err(why) => Outcome::because(Status::Skipped, why),
            },
            (None, changes) => self.preview_behind(id, &changes).await,
        };
        self.note_debts(id, &outcome);
        Ok(outcome)
    }

    pub fn note_debts(&self, id: TaskId, outcome: &Outcome) {
        if outcome.status == Status::WouldChange {
            self.owe_for(id);
        }
    }

    /// The host is not yet as the task will find it, so only some answers can be trusted.
    async fn preview_behind(&self, id: TaskId, changes: &[TaskId]) -> Outcome {
        let (task, unknown) = (&self.graph[id], self.known_after(changes[0]));
        if !task.is_for(self.link.host) {
            return Outcome::because(Status::Skipped, "the host is not in its groups");
        }
        let visible = self.graph.visible_to(id);
        if let Some(source) =
            changes.iter().find(|change| task.uses("tasks") && visible.contains(change))
        {
            return self.known_after(*source);
        }
        let step = match self.step(id) {
            Ok(Ok(step)) => step,
            Ok(Err(why)) if !task.condition_uses("facts") => {
                return Outcome::because(Status::Skipped, why);
            }
            _ => return unknown,
        };
        let is_certain = step.situation.is_owed() || task.always;
        if task.is_check || task.kind.role == Role::Opaque && !is_certain {
            return unknown;
        }
        let own = self.locks_of(id);
        let is_files = |id: TaskId| self.graph[id].kind.role == Role::Files;
        let same_file = |change: &&TaskId| {
            is_files(**change) && self.locks_of(**change).iter().any(|lock| own.contains(lock))
        };
        if let Some(writer) = changes.iter().find(same_file) {
            return self.known_after(*writer);
        }
        let holds_it = |lock: &Lock| {
            own.iter().any(|own| matches!((own, lock), (Lock::Path(own), Lock::Path(other)) if own.starts_with(other)))
        };
        let is_unrelated = |change: &TaskId| {
            is_files(id)
                && is_files(*change)
                && self.status(*change) == Some(Status::WouldChange)
                && !self.locks_of(*change).iter().any(holds_it)
        };
        match self.assess(id, &step).await {
            Ok(diff) if !diff.is_clean() || changes.iter().all(is_unrelated) => {
                self.outcome_of(id, diff)
            }
            _ => unknown,
        }
    }

    /// For a cross-host task, which has to be asked whatever is upstream.
    pub fn doubt(&self, id: TaskId, outcome: Result<Outcome>) -> Result<Outcome> {
        match (self.first_change_upstream(id), &outcome) {
            (Some(blocker), Err(_) | Ok(Outcome { status: Status::Ok, .. })) => {
                Ok(self.known_after(blocker))
            }
            _ => outcome,
        }
    }
}
