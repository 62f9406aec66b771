//! One host's loop: starts every task that is ready, and asks ahead about those that are not.
//!
//! Asking ahead is what makes a drift check cheap. The whole graph is sent at once, and the agent
//! looks at a task only if those before it had nothing to do.

use std::collections::{BTreeMap, BTreeSet};

use fabprov_host::resources::{Diff, Role};
use fabprov_model::error::{ErrorKind, Result};
use fabprov_protocol::request::AssessAfter;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};

use super::board::Board;
use super::cross_host::Seats;
use crate::config::TaskId;
use crate::events::EventKind;
use crate::interrupt;
use crate::report::{HostReport, Outcome, Status, TaskReport};

/// Asking in the task's own turn mends these.
const ASKED_AGAIN: [ErrorKind; 3] =
    [ErrorKind::Lost, ErrorKind::NeedsPassword, ErrorKind::NeedsUpload];

enum Stage {
    /// `may_ask_ahead` is false once that has been tried.
    Waiting {
        may_ask_ahead: bool,
    },
    Asked,
    /// The answer to asking ahead, which found work to do.
    Seen(Result<Diff>),
    Running,
    Done,
}

enum Progress {
    Answered(Option<Result<Diff>>),
    Finished(Outcome),
}

struct Scheduler<'a> {
    board: &'a Board<'a>,
    seats: &'a Seats<'a>,
    stages: BTreeMap<TaskId, Stage>,
    in_flight: FuturesUnordered<LocalBoxFuture<'a, (TaskId, Progress)>>,
    /// The unfinished tasks that could disrupt the host, and the checks that follow them.
    rollout: BTreeSet<TaskId>,
    has_left_gate: bool,
    rebooting: bool,
}

impl Board<'_> {
    pub async fn run(self) -> HostReport {
        let name = self.link.host.name.clone();
        let seats = self.pass.meetings.seats(self.place);
        let opened = self.open().await;
        self.answer_roll_call(opened.is_ok());
        if let Err(error) = opened {
            return HostReport { name, error: Some(error), ..HostReport::default() };
        }
        let read_state = async {
            if self.applying() {
                let _ = self.state_before().await;
            }
        };
        futures_util::future::join(read_state, Scheduler::new(&self, &seats).run()).await;
        drop(seats);
        if self.applying() {
            // If this is lost, the next run is only more careful.
            let _ = self.record_rollout().await;
        }
        self.link.python.replace(self.interpreter());

        let before = self.before.get().and_then(|state| state.clone().ok());
        let after = match self.was_touched.get() {
            true => {
                futures_util::future::join(self.link.snapshot(), self.refresh_facts()).await.0.ok()
            }
            false => before.clone(),
        };
        let debts = self.unpaid_debts();
        let mut outcomes = self.outcomes.take();
        let tasks = self.graph.order().iter().filter_map(|id| {
            let task = &self.graph[*id];
            Some(TaskReport {
                name: task.name.clone(),
                kind: task.kind.name.into(),
                outcome: outcomes.remove(id)?,
            })
        });
        HostReport { name, error: None, tasks: tasks.collect(), debts, before, after }
    }
}

impl<'a> Scheduler<'a> {
    fn new(board: &'a Board<'a>, seats: &'a Seats<'a>) -> Self {
        let stages =
            board.graph.order().iter().map(|id| (*id, Stage::Waiting { may_ask_ahead: true }));
        let mut rollout = board.graph.rollout().clone();
        rollout.retain(|id| board.graph[*id].is_for(board.link.host));
        Self {
            board,
            seats,
            stages: stages.collect(),
            in_flight: FuturesUnordered::new(),
            rollout,
            has_left_gate: false,
            rebooting: false,
        }
    }

    async fn run(mut self) {
        loop {
            self.start_what_can_start();
            let Some(first) = self.in_flight.next().await else { return };
            // A batch of answers is taken whole, so the graph is not walked once for each.
            let mut next = Some(first);
            while let Some((id, progress)) = next {
                match progress {
                    Progress::Finished(outcome) => self.finish(id, outcome),
                    Progress::Answered(answer) => self.take_answer(id, answer),
                }
                next = self.in_flight.next().now_or_never().flatten();
            }
        }
    }

    fn start_what_can_start(&mut self) {
        let graph = self.board.graph;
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
            } else if !self.ask_ahead(id) {
                match graph[id].kind.role {
                    Role::Reboot => reboots.push(id),
                    Role::CrossHost => cross_host.push(id),
                    _ => self.start(id),
                }
            }
        }
        if self.rollout.is_empty() {
            if !std::mem::replace(&mut self.has_left_gate, true) {
                self.board.pass.gate.leave(&self.board.link.host.name, self.board.passage.take());
            }
            self.seats.end_rollout();
            cross_host.into_iter().for_each(|id| self.start(id));
        }
        // A reboot runs alone and last, so that one serves every change that wants it.
        if let Some(&id) = reboots.first().filter(|_| self.in_flight.is_empty()) {
            self.rebooting = true;
            self.start_with(id, reboots);
        }
    }

    /// Why a task whose turn has come can't run.
    fn obstacle(&self, id: TaskId) -> Option<Outcome> {
        let (graph, outcomes) = (self.board.graph, self.board.outcomes.borrow());
        let blocker = |wanted: &[Status]| {
            graph
                .dependencies(id)
                .iter()
                .map(|before| (&graph[*before].name, &outcomes[before]))
                .find(|(_, outcome)| wanted.contains(&outcome.status))
        };
        if let Some((name, outcome)) = blocker(&[Status::Failed, Status::Blocked]) {
            let first = outcome.reason.clone().filter(|_| outcome.status == Status::Blocked);
            return Some(Outcome::because(
                Status::Blocked,
                first.unwrap_or_else(|| format!("{name} failed")),
            ));
        }
        if interrupt::is_requested() {
            return Some(Outcome::interrupted());
        }
        let held = blocker(&[Status::Held])
            .map(|(name, _)| Outcome::because(Status::Held, format!("it waits for {name}")));
        // At once: were it to wait for its turn, its host's peers might be waiting for that host.
        held.or_else(|| {
            (!graph[id].is_for(self.board.link.host))
                .then(|| Outcome::because(Status::Skipped, "the host is not in its groups"))
        })
    }

    /// Says whether the question is now on its way.
    fn ask_ahead(&mut self, id: TaskId) -> bool {
        let (board, graph) = (self.board, self.board.graph);
        let task = &graph[id];
        if !matches!(self.stages[&id], Stage::Waiting { may_ask_ahead: true })
            || task.kind.role == Role::CrossHost
        {
            return false;
        }
        let is_settled =
            |id: &TaskId| matches!(board.status(*id), Some(Status::Ok | Status::Skipped));
        let mut after = Vec::new();
        for before in graph.dependencies(id).iter().filter(|before| !is_settled(before)) {
            match self.stages[before] {
                Stage::Asked => after.push(graph[*before].name.clone()),
                _ => return false,
            }
        }
        let needs_more = task.uses("tasks") && !graph.visible_to(id).iter().all(is_settled)
            || task.uses("facts") && board.was_touched.get()
            || !board.causes(id).is_empty()
            || !board.applying() && board.first_change_upstream(id).is_some();
        if needs_more || interrupt::is_requested() {
            return false;
        }
        // A skip holds only if nothing upstream changes the facts, so it waits for its turn.
        let Ok(Ok(step)) = board.step(id) else { return false };
        let Some(call) =
            board.link.handle.try_send(AssessAfter { step, after }, &board.call_options(id))
        else {
            return false;
        };
        let answer = move |reply: Result<Option<Diff>>| match reply {
            Ok(diff) => diff.map(Ok),
            Err(error) if !ASKED_AGAIN.iter().any(|kind| error.is(*kind)) => Some(Err(error)),
            _ => None,
        };
        self.in_flight
            .push(call.map(move |reply| (id, Progress::Answered(answer(reply)))).boxed_local());
        self.stages.insert(id, Stage::Asked);
        true
    }

    fn take_answer(&mut self, id: TaskId, answer: Option<Result<Diff>>) {
        let has_debt = self.board.debts.borrow().is_owed(&self.board.graph[id].name);
        match answer {
            Some(Ok(diff)) if diff.is_clean() && !has_debt => {
                self.finish(id, self.board.outcome_of(id, diff))
            }
            Some(seen) => drop(self.stages.insert(id, Stage::Seen(seen))),
            None => drop(self.stages.insert(id, Stage::Waiting { may_ask_ahead: false })),
        }
    }

    fn start(&mut self, id: TaskId) {
        self.start_with(id, Vec::new());
    }

    /// `reboots` are those whose upstream work is all done.
    fn start_with(&mut self, id: TaskId, reboots: Vec<TaskId>) {
        let seen = match self.stages.insert(id, Stage::Running) {
            Some(Stage::Seen(seen)) => Some(seen),
            _ => None,
        };
        let (board, seats) = (self.board, self.seats);
        let work = async move {
            let outcome = match board.graph[id].kind.role {
                Role::CrossHost => board.meet(id, seats).await,
                _ if !board.applying() => board.preview(id, seen).await,
                Role::Reboot => board.reboot(id, &reboots).await,
                _ => board.change(id, seen).await,
            };
            (id, Progress::Finished(outcome.unwrap_or_else(Outcome::failed)))
        };
        self.in_flight.push(work.boxed_local());
    }

    fn finish(&mut self, id: TaskId, outcome: Outcome) {
        let (board, task) = (self.board, &self.board.graph[id]);
        if self.rollout.remove(&id) && board.applying() {
            board.judge_passage(id, outcome.status);
        }
        self.rebooting &=
            task.kind.role != Role::Reboot || !matches!(self.stages[&id], Stage::Running);
        self.seats.leave(id);
        board
            .link
            .emit(&task.name, EventKind::Ended(outcome.headline().filter(|_| board.applying())));
        board.outcomes.borrow_mut().insert(id, outcome);
        self.stages.insert(id, Stage::Done);
    }
}
