//! Where hosts wait for each other at cross-host tasks. There is no I/O here.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fabprov_host::resources::{Peer, Role};
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use crate::config::{Graph, TaskId};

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

    pub async fn await_others(&self, id: TaskId) {
        let stage = self.reached[&id].replace(self.reached[&id].get() + 1);
        let latch = &self.meetings.by_task[&id].stages[stage];
        latch.arrive();
        latch.open().await;
    }

    pub async fn await_end_of_rollout(&self) {
        self.meetings.rollout_ended.open().await;
    }

    /// Adds this host's offer, and waits for the others'.
    pub async fn offer(&self, id: TaskId, own: Peer) {
        self.meetings.by_task[&id].peers.borrow_mut().insert(self.place, own);
        self.await_others(id).await;
    }

    pub fn peers(&self, id: TaskId) -> Vec<Peer> {
        self.meetings.by_task[&id].peers.borrow().values().cloned().collect()
    }

    pub fn has_come(&self, id: TaskId, place: usize) -> bool {
        self.meetings.by_task[&id].peers.borrow().contains_key(&place)
    }

    /// To be held while a step with all the peers exists.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.meetings.turns.acquire().await.ok()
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
