//! A host in a plan: what each task would change, or the task that has to run before that can be told.

use fabprov_host::resources::{Diff, Lock, Role};
use fabprov_model::error::Result;
use futures_util::future::join_all;

use super::cross_host::{absentees, exchange_offers, with_peers};
use super::host_run::{Access, HostRun, Pass, failure_report};
use super::link::Link;
use super::meetings::Seats;
use super::once;
use super::outages::Outages;
use super::scheduler::{self, Mode};
use super::tasks::Part;
use crate::config::TaskId;
use crate::events::EventKind;
use crate::report::{HostReport, Outcome, Service, Status};
use crate::schedulers::Standing;

pub async fn plan(
    pass: &Pass<'_>,
    link: &Link<'_>,
    place: usize,
    seats: Seats<'_>,
    outages: &Outages<'_>,
) -> HostReport {
    let host = match HostRun::open(pass, link, place, Access::Read).await {
        Ok(host) => host,
        Err(error) => return failure_report(link, error),
    };
    scheduler::run(&host, &seats, &Planner { host: &host, seats: &seats }).await;
    let mut report = host.report();
    let (in_doubt, owes_hook) =
        (!host.journal.debts().unproven.is_empty(), host.journal.debts().is_out);
    if report.may_be_disrupted() {
        report.busy = link.users().await.unwrap_or_default();
        report.service =
            outages.applies_to(host.name()).then(|| match outages.standing(host.name()) {
                Ok(Standing::OutByOthers(reason)) => Service::OutByOthers { reason },
                Ok(_) => Service::WouldDrain,
                Err(error) => Service::Stuck { error },
            });
    } else if outages.is_unfinished(host.name(), in_doubt, owes_hook) {
        report.service = Some(Service::WouldReturn);
    }
    report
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
        let (host, task) = (self.host, &self.host.graph[id]);
        if let Some(other) = task.runs_elsewhere(host.link.host) {
            return Ok(once::follow(host, self.seats, id, other).await);
        }
        let changes = host.tasks.borrow().pending_upstream(id);
        let visible = if task.uses("tasks") { host.graph.visible_to(id) } else { [].into() };
        let outcome = match (seen, changes.iter().find(|change| visible.contains(change))) {
            _ if task.kind.role == Role::CrossHost => {
                // It has to take part whatever is upstream, but only a change can then be trusted.
                match (self.preview_together(id).await, changes.first()) {
                    (Err(_) | Ok(Outcome { status: Status::Ok, .. }), Some(blocker)) => {
                        self.known_after(*blocker)
                    }
                    (outcome, _) => outcome?,
                }
            }
            (Some(seen), _) => self.outcome_of(id.into(), seen?),
            (None, Some(source)) => self.known_after(*source),
            (None, None) if task.is_loop() => return self.preview_items(id, &changes).await,
            (None, None) => self.preview(id.into(), &changes).await?,
        };
        if outcome.status == Status::WouldChange {
            host.owe_for(id);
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
    fn outcome_of(&self, part: Part, diff: Diff) -> Outcome {
        self.host.outcome_of(part, diff, Status::WouldChange)
    }

    fn known_after(&self, blocker: TaskId) -> Outcome {
        Outcome::because(Status::KnownAfter, self.host.graph[blocker].name.clone())
    }

    async fn preview_together(&self, id: TaskId) -> Result<Outcome> {
        let step = match exchange_offers(self.host, self.seats, id, false).await? {
            Ok(step) => step,
            Err(skipped) => return Ok(skipped),
        };
        let _turn = self.seats.turn().await;
        let diff = self.host.assess(id, &with_peers(&step, self.seats, id)).await?;
        let mut outcome = Outcome { is_provisional: true, ..self.outcome_of(id.into(), diff) };
        outcome.notes.extend(absentees(self.host, self.seats, id));
        Ok(outcome)
    }

    /// All at once, as nothing changes between them.
    async fn preview_items(&self, id: TaskId, changes: &[TaskId]) -> Result<Outcome> {
        let (host, task) = (self.host, &self.host.graph[id]);
        let listed = host.tasks.borrow_mut().list_parts(id);
        let may_move = task.loop_uses("facts") || task.condition_uses("facts");
        let blocker = changes.first().filter(|_| may_move);
        let parts = match (listed, blocker) {
            (Ok(Ok(parts)), _) => parts,
            (_, Some(blocker)) => return Ok(self.known_after(*blocker)),
            (Ok(Err(skipped)), None) => return Ok(skipped),
            (Err(error), None) => return Err(error),
        };
        let previews = join_all(parts.iter().map(|part| self.preview(*part, changes))).await;
        let outcome =
            |preview: Result<_>| preview.unwrap_or_else(|it| host.outcome_of_error(id, it));
        let mut outcomes: Vec<_> = previews.into_iter().map(outcome).collect();
        if outcomes.iter().any(|outcome| outcome.status == Status::WouldChange) {
            host.owe_for(id);
        }
        if let Some(blocker) = blocker {
            if !outcomes.iter().any(|outcome| outcome.status.is_pending()) {
                return Ok(self.known_after(*blocker));
            }
            outcomes.iter_mut().for_each(|outcome| outcome.is_provisional = true);
        }
        Ok(host.tasks.borrow_mut().finish_items(id, outcomes))
    }

    /// `changes` are the tasks upstream that would or might change something.
    async fn preview(&self, part: Part, changes: &[TaskId]) -> Result<Outcome> {
        if !changes.is_empty() {
            return Ok(self.preview_behind(part, changes).await);
        }
        Ok(match self.host.step(part)? {
            Ok(step) => self.outcome_of(part, self.host.assess(part.id, &step).await?),
            Err(skipped) => skipped,
        })
    }

    /// The host is not yet as the task will find it, so only some answers can be trusted.
    async fn preview_behind(&self, part: Part, changes: &[TaskId]) -> Outcome {
        let (host, task, unknown) =
            (self.host, &self.host.graph[part.id], self.known_after(changes[0]));
        let step = match host.step(part) {
            Ok(Ok(step)) => step,
            Ok(Err(skipped)) if !task.condition_uses("facts") => return skipped,
            _ => return unknown,
        };
        let is_certain = step.situation.is_owed() || task.always;
        if task.is_check || task.kind.role == Role::Opaque && !is_certain {
            return unknown;
        }
        let same_file = |change: &&TaskId| {
            self.only_writes_files(**change) && host.tasks.borrow().share_a_lock(part, **change)
        };
        if let Some(writer) = changes.iter().find(same_file) {
            return self.known_after(*writer);
        }
        let is_provisional = !changes.iter().all(|it| self.leaves_alone(*it, part));
        match host.assess(part.id, &step).await {
            Ok(diff) if !diff.is_clean() || !is_provisional => {
                Outcome { is_provisional, ..self.outcome_of(part, diff) }
            }
            _ => unknown,
        }
    }

    fn only_writes_files(&self, id: TaskId) -> bool {
        self.host.graph[id].kind.role == Role::Files
    }

    /// Whether `change` is known not to touch what `part` looks at.
    fn leaves_alone(&self, change: TaskId, part: Part) -> bool {
        let tasks = self.host.tasks.borrow();
        let holds_it = |lock: &Lock| {
            tasks.locks_of(part).iter().any(|own| matches!((own, lock), (Lock::Path(own), Lock::Path(other)) if own.starts_with(other)))
        };
        self.only_writes_files(part.id)
            && self.only_writes_files(change)
            && tasks.status(change) == Some(Status::WouldChange)
            && !tasks.all_locks_of(change).any(holds_it)
    }
}
