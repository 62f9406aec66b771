//! One host's loop: starts every task that is ready, and asks ahead about those that are not.
//!
//! Asking ahead is what makes a drift check cheap. The whole graph is sent at once, and the agent
//! looks at a task only if those before it had nothing to do.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::resources::{Diff, Role};
use fabprov_model::error::Result;
use futures_util::future::{LocalBoxFuture, join};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::oneshot;

use super::host_run::HostRun;
use super::look_ahead::{self, Findings};
use super::meetings::Seats;
use super::once;
use crate::config::TaskId;
use crate::interrupt;
use crate::report::{Outcome, Status};

/// What is done with a task whose turn has come: the planner's way, or the applier's.
pub trait Mode {
    /// `seen` is what asking ahead found. `reboots` are those whose upstream work is all done.
    async fn perform(
        &self,
        id: TaskId,
        seen: Option<Result<Diff>>,
        reboots: &[TaskId],
    ) -> Result<Outcome>;

    /// Whether an answer that the host gives now will still hold in the task's turn.
    fn may_ask_ahead(&self, id: TaskId) -> bool;

    fn task_ended(&self, id: TaskId, outcome: &Outcome);

    /// Whether the host's place in the rollout lasts until it has nothing left to do by itself.
    fn takes_host_out(&self) -> bool {
        false
    }

    /// The host has no task left that could disrupt it, nor a check that follows one.
    async fn end_rollout(&self) {}
}

enum Stage {
    /// `may_ask_ahead` is false once that has been tried.
    Waiting {
        may_ask_ahead: bool,
    },
    Asked,
    /// The answer to asking ahead, which found work to do.
    Seen(Result<Diff>),
    Running,
    /// Another host runs it `once`.
    Following,
    Done,
}

enum Progress {
    /// With the number of parts that were asked about.
    Answered(Findings, usize),
    Finished(Outcome),
}

struct Scheduler<'a, 'pass, M> {
    host: &'a HostRun<'pass>,
    mode: &'a M,
    seats: &'a Seats<'a>,
    stages: BTreeMap<TaskId, Stage>,
    in_flight: FuturesUnordered<LocalBoxFuture<'a, (TaskId, Progress)>>,
    /// The unfinished tasks that could disrupt the host, and the checks that follow them.
    rollout: BTreeSet<TaskId>,
    /// Dropping it says that the rollout has ended for this host.
    end_of_rollout: Option<oneshot::Sender<()>>,
    rebooting: bool,
}

/// Returns once every task has an outcome in the host's table.
pub async fn run(host: &HostRun<'_>, seats: &Seats<'_>, mode: &impl Mode) {
    let stages = host.graph.order().iter().map(|id| (*id, Stage::Waiting { may_ask_ahead: true }));
    let mut rollout = host.graph.rollout().clone();
    rollout.retain(|id| host.graph[*id].is_for(host.link.host));
    if mode.takes_host_out() {
        let is_own = |id: &&TaskId| {
            host.graph[**id].kind.role != Role::CrossHost
                && host.graph.cross_host_ancestor(**id).is_none()
        };
        rollout.extend(host.graph.order().iter().filter(is_own));
    }
    let (end_of_rollout, has_ended) = oneshot::channel();
    let scheduler = Scheduler {
        host,
        seats,
        mode,
        stages: stages.collect(),
        in_flight: FuturesUnordered::new(),
        rollout,
        end_of_rollout: Some(end_of_rollout),
        rebooting: false,
    };
    let leave = async {
        let _ = has_ended.await;
        mode.end_rollout().await;
        seats.end_rollout();
    };
    join(scheduler.run(), leave).await;
}

impl<M: Mode> Scheduler<'_, '_, M> {
    async fn run(mut self) {
        loop {
            self.start_what_can_start();
            let Some(first) = self.in_flight.next().await else { return };
            // A batch of answers is taken whole, so the graph is not walked once for each.
            let mut next = Some(first);
            while let Some((id, progress)) = next {
                match progress {
                    Progress::Finished(outcome) => self.finish(id, outcome),
                    Progress::Answered(findings, asked) => self.take_answer(id, findings, asked),
                }
                next = self.in_flight.next().now_or_never().flatten();
            }
        }
    }

    fn start_what_can_start(&mut self) {
        let graph = self.host.graph;
        let mut reboots = Vec::new();
        let mut cross_host = Vec::new();
        for &id in graph.order() {
            if self.rebooting || !matches!(self.stages[&id], Stage::Waiting { .. } | Stage::Seen(_))
            {
                continue;
            }
            if !graph
                .dependencies(id)
                .iter()
                .all(|before| matches!(self.stages[before], Stage::Done))
            {
                self.ask_ahead(id);
            } else if let Some(outcome) = self.obstacle(id) {
                self.finish(id, outcome);
            } else if graph[id].runs_elsewhere(self.host.link.host).is_some() {
                self.start(id);
                self.stages.insert(id, Stage::Following);
            } else if !self.ask_ahead(id) {
                match graph[id].kind.role {
                    Role::Reboot => reboots.push(id),
                    Role::CrossHost => cross_host.push(id),
                    _ => self.start(id),
                }
            }
        }
        if self.rollout.is_empty() {
            self.end_of_rollout = None;
            cross_host.into_iter().for_each(|id| self.start(id));
        }
        // A reboot runs alone and last, so that one serves every change that wants it.
        if let Some(&id) = reboots.iter().find(|id| self.may_reboot(**id)) {
            self.rebooting = true;
            self.start_with(id, reboots);
        }
    }

    /// A reboot that other hosts are waiting for can't wait for them in turn. A task behind a
    /// cross-host task waits for every reboot.
    fn may_reboot(&self, id: TaskId) -> bool {
        let graph = self.host.graph;
        let following = || self.stages.iter().filter(|(_, it)| matches!(it, Stage::Following));
        let is_awaited = || graph.descendants(id).iter().any(|id| self.seats.runs_once(*id));
        self.in_flight.len() == following().count()
            && (following().all(|(id, _)| graph.cross_host_ancestor(*id).is_some()) || is_awaited())
    }

    /// Why a task whose turn has come can't run.
    fn obstacle(&self, id: TaskId) -> Option<Outcome> {
        let tasks = self.host.tasks.borrow();
        match tasks.stopped_upstream(id) {
            Some(blocked) if blocked.status == Status::Blocked => Some(blocked),
            _ if interrupt::is_requested() => Some(Outcome::interrupted()),
            // At once: were it to wait for its turn, its host's peers might be waiting for that host.
            held => held.or_else(|| tasks.not_for_host(id)),
        }
    }

    /// Says whether the question is now on its way.
    fn ask_ahead(&mut self, id: TaskId) -> bool {
        let (host, graph) = (self.host, self.host.graph);
        let task = &graph[id];
        if !matches!(self.stages[&id], Stage::Waiting { may_ask_ahead: true })
            || task.kind.role == Role::CrossHost
            || !task.is_for(host.link.host)
        {
            return false;
        }
        let is_settled =
            |id: &TaskId| matches!(host.status(*id), Some(Status::Ok | Status::Skipped));
        let mut after = Vec::new();
        for before in graph.dependencies(id).iter().filter(|before| !is_settled(before)) {
            match self.stages[before] {
                Stage::Asked => after.push(graph[*before].name.clone()),
                _ => return false,
            }
        }
        let needs_more = task.uses("tasks") && !graph.visible_to(id).iter().all(is_settled)
            || !host.causes(id).is_empty()
            || !self.mode.may_ask_ahead(id);
        if needs_more || interrupt::is_requested() {
            return false;
        }
        let Ok(Ok(parts)) = host.tasks.borrow_mut().list_parts(id) else { return false };
        let Some(findings) = look_ahead::ask(host, &parts, after) else { return false };
        let progress =
            findings.map(move |findings| (id, Progress::Answered(findings, parts.len())));
        self.in_flight.push(progress.boxed_local());
        self.stages.insert(id, Stage::Asked);
        true
    }

    fn take_answer(&mut self, id: TaskId, Findings { mut settled, next }: Findings, asked: usize) {
        let task = &self.host.graph[id];
        if settled.len() == asked && !self.host.journal.debts().is_owed(&task.name) {
            let outcome = match task.is_loop() {
                true => self.host.tasks.borrow_mut().finish_items(id, settled),
                false => settled.remove(0),
            };
            return self.finish(id, outcome);
        }
        let seen = next.filter(|_| !task.is_loop());
        self.stages.insert(id, seen.map_or(Stage::Waiting { may_ask_ahead: false }, Stage::Seen));
    }

    fn start(&mut self, id: TaskId) {
        self.start_with(id, Vec::new());
    }

    fn start_with(&mut self, id: TaskId, reboots: Vec<TaskId>) {
        let seen = match self.stages.insert(id, Stage::Running) {
            Some(Stage::Seen(seen)) => Some(seen),
            _ => None,
        };
        let (mode, host) = (self.mode, self.host);
        let work = async move {
            let outcome = mode.perform(id, seen, &reboots).await;
            (
                id,
                Progress::Finished(
                    outcome.unwrap_or_else(|error| host.outcome_of_error(id, error)),
                ),
            )
        };
        self.in_flight.push(work.boxed_local());
    }

    fn finish(&mut self, id: TaskId, outcome: Outcome) {
        self.rollout.remove(&id);
        if self.host.graph[id].kind.role == Role::Reboot
            && matches!(self.stages[&id], Stage::Running)
        {
            self.rebooting = false;
        }
        self.seats.leave(id);
        self.mode.task_ended(id, &outcome);
        self.host.tasks.borrow_mut().finish(id, outcome);
        once::tell_others(self.host, self.seats, id);
        self.stages.insert(id, Stage::Done);
    }
}
