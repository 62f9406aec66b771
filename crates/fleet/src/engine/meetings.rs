//! Where hosts wait for each other at cross-host tasks and `once` tasks. There is no I/O here.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fabprov_host::resources::{Peer, Role};
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use super::tasks::Shown;
use crate::config::{Project, TaskId};
use crate::report::Status;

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

/// What became of a `once` task on its host.
#[derive(Clone)]
pub enum News {
    Ended(Status, Shown),
    /// The host is not in this run.
    LeftOut,
    NotReached,
}

/// Hosts may have different graphs, so tasks are known by their identity here.
pub struct Meetings<'a> {
    project: &'a Project,
    rollout_ended: Latch,
    cross_host: BTreeMap<&'a str, Meeting>,
    /// `None` until there is news.
    once: BTreeMap<&'a str, watch::Sender<Option<News>>>,
    turns: Semaphore,
}

impl<'a> Meetings<'a> {
    pub fn new(project: &'a Project) -> Self {
        let (mut guests, mut once) = (BTreeMap::<&str, usize>::new(), BTreeMap::new());
        for (host, _) in &project.hosts {
            for task in project.graph_of(host).tasks() {
                if task.kind.role == Role::CrossHost {
                    *guests.entry(&task.identity).or_default() += 1;
                } else if task.once.is_some() {
                    let left_out = || watch::Sender::new(Some(News::LeftOut));
                    let news = once.entry(task.identity.as_str()).or_insert_with(left_out);
                    if task.is_for(host) {
                        news.send_replace(None);
                    }
                }
            }
        }
        let meeting = |(task, hosts)| {
            let stages = [Latch::new(hosts), Latch::new(hosts)];
            (task, Meeting { peers: RefCell::default(), stages })
        };
        Self {
            project,
            rollout_ended: Latch::new(project.hosts.len()),
            cross_host: guests.into_iter().map(meeting).collect(),
            once,
            turns: Semaphore::new(HOSTS_AT_ONCE),
        }
    }

    pub fn seats(&self, place: usize) -> Seats<'_> {
        let host = &self.project.hosts[place].0;
        let graph = self.project.graph_of(host);
        let (mut at_meetings, mut once) = (BTreeMap::new(), BTreeMap::new());
        for &id in graph.order() {
            let identity = graph[id].identity.as_str();
            at_meetings.extend(self.cross_host.get(identity).map(|it| (id, (it, Cell::new(0)))));
            once.extend(self.once.get(identity).map(|news| (id, (news, graph[id].is_for(host)))));
        }
        Seats { meetings: self, place, in_rollout: Cell::new(true), at_meetings, once }
    }
}

/// One host's part in all meetings. Dropping it lets the others go on.
pub struct Seats<'a> {
    meetings: &'a Meetings<'a>,
    place: usize,
    in_rollout: Cell<bool>,
    /// With the number of stages that it has arrived at.
    at_meetings: BTreeMap<TaskId, (&'a Meeting, Cell<usize>)>,
    /// With whether this host runs it.
    once: BTreeMap<TaskId, (&'a watch::Sender<Option<News>>, bool)>,
}

impl Seats<'_> {
    pub fn end_rollout(&self) {
        if self.in_rollout.replace(false) {
            self.meetings.rollout_ended.arrive();
        }
    }

    pub async fn await_others(&self, id: TaskId) {
        let (meeting, reached) = &self.at_meetings[&id];
        let latch = &meeting.stages[reached.replace(reached.get() + 1)];
        latch.arrive();
        latch.open().await;
    }

    pub async fn await_end_of_rollout(&self) {
        self.meetings.rollout_ended.open().await;
    }

    fn offers(&self, id: TaskId) -> &RefCell<BTreeMap<usize, Peer>> {
        &self.at_meetings[&id].0.peers
    }

    /// Adds this host's offer, and waits for the others'.
    pub async fn offer(&self, id: TaskId, own: Peer) {
        self.offers(id).borrow_mut().insert(self.place, own);
        self.await_others(id).await;
    }

    pub fn peers(&self, id: TaskId) -> Vec<Peer> {
        self.offers(id).borrow().values().cloned().collect()
    }

    pub fn has_come(&self, id: TaskId, place: usize) -> bool {
        self.offers(id).borrow().contains_key(&place)
    }

    /// To be held while a step with all the peers exists.
    pub async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        self.meetings.turns.acquire().await.ok()
    }

    pub fn leave(&self, id: TaskId) {
        if let Some((meeting, reached)) = self.at_meetings.get(&id) {
            meeting.stages[reached.replace(meeting.stages.len())..].iter().for_each(Latch::arrive);
        }
    }

    /// Whether this host runs it for the others.
    pub fn runs_once(&self, id: TaskId) -> bool {
        self.once.get(&id).is_some_and(|(_, is_own)| *is_own)
    }

    /// Only the first news counts.
    pub fn tell(&self, id: TaskId, news: News) {
        self.once[&id].0.send_modify(|told| *told = told.take().or(Some(news)));
    }

    pub async fn hear(&self, id: TaskId) -> News {
        let mut listener = self.once[&id].0.subscribe();
        let news = listener.wait_for(Option::is_some).await;
        news.ok().and_then(|news| news.clone()).unwrap_or(News::NotReached)
    }
}

impl Drop for Seats<'_> {
    fn drop(&mut self) {
        self.end_rollout();
        self.at_meetings.keys().for_each(|id| self.leave(*id));
        for id in self.once.keys().filter(|id| self.runs_once(**id)) {
            self.tell(*id, News::NotReached);
        }
    }
}
