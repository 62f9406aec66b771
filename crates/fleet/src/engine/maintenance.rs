//! One host's maintenance window: from its turn at the rollout's gate, through its disruptive tasks
//! and the checks that follow them, to the verdict with which it leaves.

use std::cell::Cell;
use std::collections::BTreeSet;

use fabprov_host::resources::Role;
use tokio::sync::Mutex;

use super::gate::{Arrival, Gate, Passage};
use super::unseen::Unseen;
use crate::report::Status;

/// What the windows of all hosts share.
pub struct Rollout {
    pub gate: Gate,
    pub unseen: Unseen,
    /// With --no-reboot no host is ever proven, and none is put at risk.
    pub may_reboot: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Window {
    Closed,
    /// The host is behind the gate.
    Open(Passage),
    /// The rollout had stopped when the host's turn came.
    Refused,
}

pub struct Maintenance<'a> {
    rollout: &'a Rollout,
    host: &'a str,
    /// An earlier run disrupted the host, and did not see it end well.
    in_doubt: bool,
    window: Cell<Window>,
    has_disrupted: Cell<bool>,
    entering: Mutex<()>,
}

impl Rollout {
    /// Every host calls this or [`Self::miss`], once.
    pub fn join<'a>(
        &'a self,
        host: &'a str,
        in_doubt: bool,
        stopped_by: BTreeSet<String>,
    ) -> Maintenance<'a> {
        self.answer_roll_call(host, Arrival::Reached { in_doubt, stopped_by });
        let (window, entering) = (Cell::new(Window::Closed), Mutex::default());
        Maintenance { rollout: self, host, in_doubt, window, has_disrupted: false.into(), entering }
    }

    /// For a host that was not reached.
    pub fn miss(&self, host: &str) {
        self.answer_roll_call(host, Arrival::NotReached { was_disrupted: self.unseen.has(host) });
    }

    fn answer_roll_call(&self, host: &str, arrival: Arrival) {
        self.gate.answer_roll_call(host, arrival);
        if self.gate.accepts(host) {
            self.unseen.remove(host);
        }
    }
}

impl Maintenance<'_> {
    pub fn is_open(&self) -> bool {
        matches!(self.window.get(), Window::Open(_))
    }

    pub fn is_in_doubt(&self) -> bool {
        self.in_doubt
    }

    /// While this host is behind the gate and waits for `other`, that one is let in too.
    pub async fn awaiting<T>(&self, other: &str, news: impl Future<Output = T>) -> T {
        self.rollout.gate.note_wait(self.host, other, true);
        let news = news.await;
        self.rollout.gate.note_wait(self.host, other, false);
        news
    }

    /// Waits at the gate, once for all of the host's tasks. An error says why it is not let in.
    pub async fn enter(&self) -> Result<(), String> {
        let _one_at_a_time = self.entering.lock().await;
        if self.is_open() {
            return Ok(());
        }
        let answer = self.rollout.gate.enter(self.host).await;
        self.window.set(if answer.is_ok() {
            Window::Open(Passage::Unused)
        } else {
            Window::Refused
        });
        answer
    }

    /// A disruptive change is about to be made.
    pub fn begin_work(&self) {
        self.has_disrupted.set(true);
        if self.window.get() == Window::Open(Passage::Unused) {
            self.window.set(Window::Open(Passage::Passed));
            self.rollout.unseen.add(self.host);
        }
    }

    pub fn has_disrupted(&self) -> bool {
        self.has_disrupted.get()
    }

    /// For a host that its tasks left well, and that is not back in service.
    pub fn fail(&self) {
        match self.window.get() {
            Window::Open(_) => self.window.set(Window::Open(Passage::Failed)),
            Window::Closed => self.rollout.gate.count_failure(self.host),
            Window::Refused => {}
        }
    }

    /// What the end of a task of the rollout says about the host.
    pub fn judge(&self, role: Role, status: Status) {
        match (status, self.window.get()) {
            (Status::Failed, Window::Open(_))
            | (Status::Blocked, Window::Open(Passage::Passed)) => {
                self.window.set(Window::Open(Passage::Failed))
            }
            (Status::Held, Window::Open(Passage::Passed)) if self.rollout.may_reboot => {
                self.window.set(Window::Open(Passage::Unproven))
            }
            (_, Window::Open(_)) => {}
            (Status::Failed, _) if role == Role::Reboot => {
                self.rollout.gate.count_failure(self.host)
            }
            (Status::Failed | Status::Blocked, _) if self.in_doubt => {
                self.rollout.gate.count_failure(self.host)
            }
            _ => {}
        }
    }

    /// The host has no task of the rollout left.
    pub fn leave(&self) {
        let mut passage = None;
        if let Window::Open(so_far) = self.window.get() {
            passage = Some(so_far);
            self.window.set(Window::Closed);
        }
        self.rollout.gate.leave(self.host, passage);
    }

    /// The hosts that the next run's gate has to hear of through this one. `earlier` are those that its
    /// journal named.
    pub async fn stopped_by(&self, earlier: &BTreeSet<String>) -> BTreeSet<String> {
        let mut hosts = self.rollout.gate.still_missing(earlier).await;
        if self.window.get() == Window::Refused {
            hosts.append(&mut self.rollout.gate.failed());
        }
        hosts
    }

    /// The host's own journal now speaks for it.
    pub fn mark_seen(&self) {
        self.rollout.unseen.remove(self.host);
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use futures_util::FutureExt;

    use super::*;
    use crate::config::{self, Share};

    /// Of three hosts: one canary, then the other two together.
    fn rollout(folder: &Path, may_reboot: bool) -> Rollout {
        let settings = config::Rollout { batch: Share::Count(2), ..config::Rollout::default() };
        let gate = Gate::new(settings, 3, BTreeSet::new());
        Rollout { gate, unseen: Unseen::beside_inventory(folder), may_reboot }
    }

    fn join(rollout: &Rollout, first_is_in_doubt: bool) -> [Maintenance<'_>; 3] {
        ["a", "b", "c"].map(|host| rollout.join(host, first_is_in_doubt && host == "a", [].into()))
    }

    /// `None` while it has to wait.
    fn enters(host: &Maintenance) -> Option<bool> {
        host.enter().now_or_never().map(|answer| answer.is_ok())
    }

    #[test]
    fn the_canary_s_end_decides_who_goes_next() {
        let (batch, next_canary) = ([Some(true); 2], [Some(true), None]);
        for (was_changed, status, may_reboot, next) in [
            (true, Status::Changed, true, batch),
            (true, Status::Failed, true, [Some(false); 2]),
            (true, Status::Blocked, true, [Some(false); 2]),
            (true, Status::Held, true, next_canary),
            (true, Status::Held, false, batch),
            (false, Status::Blocked, true, next_canary),
            (false, Status::Ok, true, next_canary),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let rollout = rollout(folder.path(), may_reboot);
            let [a, b, c] = join(&rollout, false);
            assert_eq!([enters(&a), enters(&a), enters(&b)], [Some(true), Some(true), None]);
            if was_changed {
                a.begin_work();
            }
            a.judge(Role::Ordinary, status);
            a.leave();
            assert_eq!([enters(&b), enters(&c)], next, "{was_changed} {status:?} {may_reboot}");
        }
    }

    #[test]
    fn a_failure_outside_the_window_counts_for_a_reboot_or_a_host_in_doubt() {
        for (role, in_doubt, others_go_on) in [
            (Role::Ordinary, false, true),
            (Role::Reboot, false, false),
            (Role::Check, true, false),
        ] {
            let folder = tempfile::tempdir().unwrap();
            let rollout = rollout(folder.path(), true);
            let [a, b, _] = join(&rollout, in_doubt);
            a.judge(role, Status::Failed);
            a.leave();
            assert_eq!(enters(&b), Some(others_go_on), "{role:?}");
            b.leave();
            let stopped_by = b.stopped_by(&[].into()).now_or_never().unwrap();
            assert_eq!(stopped_by.contains("a"), !others_go_on);
        }
    }

    #[test]
    fn a_host_that_is_not_seen_again_stops_the_next_run() {
        for was_seen in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let first = rollout(folder.path(), true);
            let [a, ..] = join(&first, false);
            assert_eq!(enters(&a), Some(true));
            a.begin_work();
            if was_seen {
                a.mark_seen();
            }
            let second = rollout(folder.path(), true);
            second.miss("a");
            let [b, _] = ["b", "c"].map(|host| second.join(host, false, [].into()));
            assert_eq!(enters(&b), Some(was_seen));
        }
    }
}
