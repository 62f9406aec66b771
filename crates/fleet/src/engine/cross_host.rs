//! Tasks that hosts do together: each makes an offer, all converge, then all confirm.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fabprov_host::resources::{Peer, Role, Step};
use fabprov_model::error::Result;
use fabprov_protocol::request::{Confirm, MakeOffer};
use tokio::sync::{Semaphore, watch};

use super::board::Board;
use super::change::has_ended;
use crate::config::{Graph, TaskId};
use crate::events::EventKind;
use crate::interrupt;
use crate::report::{Outcome, Status};

/// Each step carries every peer, so this bounds the controller's memory.
const HOSTS_AT_ONCE: usize = 64;

/// Opens once every host has arrived or dropped out.
struct Latch(watch::Sender<usize>);

impl Latch {
    fn new(hosts: usize) -> Self {
        Self(watch::Sender::new(hosts))
    }

    fn arrive(&self) {
        self.0.send_if_modified(|missing| {
            *missing -= 1;
            *missing == 0
        });
    }

    async fn open(&self) {
        let _ = self.0.subscribe().wait_for(|missing| *missing == 0).await;
    }
}

struct Meeting {
    /// By each host's place.
    peers: RefCell<BTreeMap<usize, Peer>>,
    /// After the offers, and after converging.
    stages: [Latch; 2],
}

pub struct Meetings {
    rollout_ended: Latch,
    by_task: BTreeMap<TaskId, Meeting>,
    turns: Semaphore,
}

impl Meetings {
    pub fn new(graph: &Graph, hosts: usize) -> Self {
        let tasks = graph.order().iter().filter(|id| graph[**id].kind.role == Role::CrossHost);
        let meeting = || Meeting {
            peers: RefCell::default(),
            stages: [Latch::new(hosts), Latch::new(hosts)],
        };
        Self {
            rollout_ended: Latch::new(hosts),
            by_task: tasks.map(|id| (*id, meeting())).collect(),
            turns: Semaphore::new(HOSTS_AT_ONCE),
        }
    }

    pub fn seats(&self, place: usize) -> Seats<'_> {
        let reached = self.by_task.keys().map(|id| (*id, Cell::new(0))).collect();
        Seats { meetings: self, place, in_rollout: Cell::new(true), reached }
    }
}

/// One host's part in all meetings. Dropping it lets the others go on.
pub struct Seats<'a> {
    meetings: &'a Meetings,
    place: usize,
    in_rollout: Cell<bool>,
    /// How many stages of each meeting it has arrived at.
    reached: BTreeMap<TaskId, Cell<usize>>,
}

impl Seats<'_> {
    pub fn end_rollout(&self) {
        if self.in_rollout.replace(false) {
            self.meetings.rollout_ended.arrive();
        }
    }

    async fn await_others(&self, id: TaskId) {
        let stage = self.reached[&id].replace(self.reached[&id].get() + 1);
        let latch = &self.meetings.by_task[&id].stages[stage];
        latch.arrive();
        latch.open().await;
    }

    pub fn leave(&self, id: TaskId) {
        if let Some(reached) = self.reached.get(&id) {
            let stages = &self.meetings.by_task[&id].stages;
            stages[reached.replace(stages.len())..].iter().for_each(Latch::arrive);
        }
    }
}

impl Drop for Seats<'_> {
    fn drop(&mut self) {
        self.end_rollout();
        self.reached.keys().for_each(|id| self.leave(*id));
    }
}

impl Board<'_> {
    pub async fn meet(&self, id: TaskId, seats: &Seats<'_>) -> Result<Outcome> {
        let task = &self.graph[id];
        self.link.emit(&task.name, EventKind::Started("waiting for the other hosts".into()));
        if interrupt::unless_requested(seats.meetings.rollout_ended.open()).await.is_none() {
            return Ok(Outcome::interrupted());
        }
        let outcome = match self.fresh_step(id).await {
            Ok(Ok(step)) => self.take_part(id, step, seats).await,
            Ok(Err(skipped)) => Ok(skipped),
            Err(error) => Err(error),
        };
        if self.applying() {
            return outcome;
        }
        self.doubt(id, outcome).inspect(|outcome| self.note_debts(id, outcome))
    }

    async fn take_part(&self, id: TaskId, mut step: Step, seats: &Seats<'_>) -> Result<Outcome> {
        let (meeting, facts) = (&seats.meetings.by_task[&id], self.link.facts());
        let mut own = Peer {
            name: self.link.host.name.clone(),
            address: self.link.fabric_address(),
            user: if self.graph[id].as_root { "root".into() } else { facts.user.clone() },
            ssh_port: facts.network.ssh_port.unwrap_or(22),
            host_key: self.link.handle.host_key().await?,
            offer: Default::default(),
        };
        step.situation.peers = vec![own.clone()];
        own.offer = self.call(id, MakeOffer(step.clone())).await?;
        meeting.peers.borrow_mut().insert(seats.place, own);
        seats.await_others(id).await;

        let with_peers = || {
            let mut step = step.clone();
            step.situation.peers = meeting.peers.borrow().values().cloned().collect();
            step
        };
        let turn = seats.meetings.turns.acquire().await;
        if !self.applying() {
            return Ok(self.outcome_of(id, self.assess(id, &with_peers()).await?));
        }
        let mut result = self.converge(id, &with_peers(), None).await;
        for _ in 0..self.graph[id].retries {
            if result.as_ref().is_err_and(has_ended) {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                result = self.converge(id, &with_peers(), None).await;
            }
        }
        drop(turn);
        // Even after a failure it stays, as its peers may still be testing against it.
        seats.await_others(id).await;
        let _turn = seats.meetings.turns.acquire().await;
        let confirmed = if interrupt::is_requested() {
            Ok(())
        } else {
            self.call(id, Confirm(with_peers())).await
        };
        let mut outcome = result?;
        confirmed?;
        outcome
            .notes
            .extend(self.absentees(id, meeting).filter(|_| outcome.status != Status::Held));
        Ok(outcome)
    }

    fn absentees(&self, id: TaskId, meeting: &Meeting) -> Option<String> {
        let hosts = self.pass.project.hosts.iter().enumerate();
        let absent = hosts.filter(|(place, (host, _))| {
            self.graph[id].is_for(host) && !meeting.peers.borrow().contains_key(place)
        });
        let names: Vec<_> = absent.map(|(_, (host, _))| host.name.as_str()).collect();
        (!names.is_empty())
            .then(|| format!("it went on without {}", crate::config::host_list(&names)))
    }
}
