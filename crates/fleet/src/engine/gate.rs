//! The gate that disruptive steps pass: the canary, then batches, until the failure budget is spent.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::Notify;

use crate::config::{Rollout, host_list};

pub struct Gate {
    waves: RefCell<Waves>,
    changed: Notify,
}

/// How a host's time behind the gate ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Passage {
    /// Nothing was done to it, so it proves nothing.
    Unused,
    Passed,
    /// It was changed, but the rest was held back, so it proves nothing either.
    Unproven,
    Failed,
}

/// What is learnt of a host when a run begins.
pub enum Arrival {
    Reached {
        /// An earlier run disrupted it, and did not see it end well.
        in_doubt: bool,
        /// The hosts whose failure kept an earlier rollout from this one.
        stopped_by: BTreeSet<String>,
    },
    NotReached {
        /// The controller has not seen it since an earlier run disrupted it.
        was_disrupted: bool,
    },
}

#[derive(Default)]
struct Waves {
    canaries_wanted: usize,
    batch: usize,
    budget: usize,
    /// The hosts that have neither answered nor failed to.
    unheard: usize,
    reached: BTreeSet<String>,
    not_reached: BTreeSet<String>,
    /// Those of them that can't be reached count as failures.
    suspects: BTreeSet<String>,
    /// They go first, and nobody else goes until they have been judged.
    in_doubt: BTreeSet<String>,
    /// The operator knows that they are broken, so their failures do not count.
    accepted: BTreeSet<String>,
    admitted: usize,
    inside: BTreeSet<String>,
    /// For each host, those that wait for a task that it runs `once`. One may be listed twice.
    awaited_by: BTreeMap<String, Vec<String>>,
    passed: usize,
    failed: BTreeSet<String>,
}

impl Waves {
    fn fail(&mut self, host: &str) {
        if !self.accepted.contains(host) {
            self.failed.insert(host.into());
        }
    }

    /// `None` while the host has to wait; an error says why it never will be let in.
    fn try_enter(&mut self, host: &str) -> Option<Result<(), String>> {
        if self.unheard > 0 {
            return None;
        }
        if self.failed.len() > self.budget {
            let failed = host_list(&Vec::from_iter(&self.failed));
            return Some(Err(format!(
                "the rollout stopped after a failure on {failed}; fix that, or go on with --accept-broken '{failed}'"
            )));
        }
        // Otherwise each would wait for the other for ever.
        let mut waiters = self.awaited_by.get(host).into_iter().flatten();
        let is_awaited = waiters.any(|it| self.inside.contains(it) || self.in_doubt.contains(it));
        if !self.in_doubt.is_empty() && !self.in_doubt.contains(host) && !is_awaited {
            return None;
        }
        if self.inside.is_empty() {
            self.canaries_wanted = self.canaries_wanted.saturating_sub(self.passed);
            (self.admitted, self.passed) = (0, 0);
        }
        let size = if self.canaries_wanted > 0 { self.canaries_wanted } else { self.batch };
        if self.admitted >= size && !is_awaited {
            return None;
        }
        self.admitted += 1;
        self.inside.insert(host.into());
        Some(Ok(()))
    }
}

impl Gate {
    pub fn new(rollout: Rollout, hosts: usize, accepted: BTreeSet<String>) -> Self {
        let waves = Waves {
            canaries_wanted: rollout.canary.some_of(hosts),
            batch: rollout.batch.some_of(hosts),
            budget: rollout.max_failures.of(hosts),
            unheard: hosts,
            accepted,
            ..Waves::default()
        };
        Self { waves: waves.into(), changed: Notify::new() }
    }

    fn edit(&self, edit: impl FnOnce(&mut Waves)) {
        edit(&mut self.waves.borrow_mut());
        self.changed.notify_waiters();
    }

    async fn wait_for<T>(&self, answer: impl Fn(&mut Waves) -> Option<T>) -> T {
        loop {
            let changed = self.changed.notified();
            if let Some(answer) = answer(&mut self.waves.borrow_mut()) {
                return answer;
            }
            changed.await;
        }
    }

    /// Every host calls this once, and nobody is let in until all have: the one that an earlier run
    /// broke may be the last to answer. `connect_timeout` bounds the wait for a dead one.
    pub fn answer_roll_call(&self, host: &str, arrival: Arrival) {
        self.edit(|waves| {
            match arrival {
                Arrival::Reached { in_doubt, mut stopped_by } => {
                    waves.reached.insert(host.into());
                    waves.suspects.append(&mut stopped_by);
                    if in_doubt {
                        waves.in_doubt.insert(host.into());
                    }
                }
                Arrival::NotReached { was_disrupted } => {
                    waves.not_reached.insert(host.into());
                    if was_disrupted {
                        waves.suspects.insert(host.into());
                    }
                }
            }
            waves.unheard -= 1;
            if waves.unheard == 0 {
                for host in &waves.suspects & &waves.not_reached {
                    waves.fail(&host);
                }
            }
        });
    }

    pub async fn enter(&self, host: &str) -> Result<(), String> {
        self.wait_for(|waves| waves.try_enter(host)).await
    }

    /// The host has no disruptive task left. `passage` is `None` if it never entered.
    pub fn leave(&self, host: &str, passage: Option<Passage>) {
        self.edit(|waves| {
            waves.in_doubt.remove(host);
            let Some(passage) = passage else { return };
            waves.inside.remove(host);
            match passage {
                Passage::Passed => waves.passed += 1,
                Passage::Failed if !waves.accepted.contains(host) => waves.fail(host),
                _ => waves.admitted -= 1,
            }
        });
    }

    /// `host` begins or ends a wait for `other`.
    pub fn note_wait(&self, host: &str, other: &str, begins: bool) {
        self.edit(|waves| {
            let waiters = waves.awaited_by.entry(other.into()).or_default();
            if begins {
                waiters.push(host.into());
            } else if let Some(place) = waiters.iter().position(|it| it == host) {
                waiters.swap_remove(place);
            }
        });
    }

    /// For a host that is found broken without having entered.
    pub fn count_failure(&self, host: &str) {
        self.edit(|waves| waves.fail(host));
    }

    pub fn accepts(&self, host: &str) -> bool {
        self.waves.borrow().accepted.contains(host)
    }

    pub fn failed(&self) -> BTreeSet<String> {
        self.waves.borrow().failed.clone()
    }

    /// Those of `hosts` that this run has neither heard from nor been told to accept.
    pub async fn still_missing(&self, hosts: &BTreeSet<String>) -> BTreeSet<String> {
        let missing = |waves: &mut Waves| &(hosts - &waves.reached) - &waves.accepted;
        self.wait_for(|waves| (hosts.is_empty() || waves.unheard == 0).then(|| missing(waves)))
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Share;

    fn well() -> Arrival {
        Arrival::Reached { in_doubt: false, stopped_by: BTreeSet::new() }
    }

    fn open_gate(rollout: Rollout, hosts: usize) -> Gate {
        let gate = Gate::new(rollout, hosts, BTreeSet::new());
        (0..hosts).for_each(|_| gate.answer_roll_call("host", well()));
        gate
    }

    fn try_enter(gate: &Gate, host: &str) -> Option<bool> {
        gate.waves.borrow_mut().try_enter(host).map(|answer| answer.is_ok())
    }

    /// The size of each wave, when the hosts end as `passages` says and the rest pass.
    fn waves(max_failures: usize, passages: &[Passage]) -> Vec<usize> {
        let rollout = Rollout { max_failures: Share::Count(max_failures), ..Rollout::default() };
        let gate = open_gate(rollout, 12);
        let (mut passages, mut sizes) = (passages.iter().copied(), Vec::new());
        loop {
            let left = 12 - sizes.iter().sum::<usize>();
            let size = (0..left).take_while(|_| try_enter(&gate, "host") == Some(true)).count();
            if size == 0 {
                return sizes;
            }
            sizes.push(size);
            (0..size).for_each(|_| gate.leave("host", passages.next().or(Some(Passage::Passed))));
        }
    }

    #[test]
    fn the_canary_goes_alone_and_then_batches_follow() {
        assert_eq!(waves(0, &[]), [1, 3, 3, 3, 2]);
    }

    #[test]
    fn a_failure_over_the_budget_stops_the_rest() {
        assert_eq!(waves(0, &[Passage::Failed]), [1]);
        assert_eq!(waves(0, &[Passage::Passed, Passage::Failed]), [1, 3]);
    }

    #[test]
    fn a_canary_that_proved_nothing_is_replaced() {
        assert_eq!(waves(1, &[Passage::Unused, Passage::Failed]), [1, 1, 1, 3, 3, 3]);
    }

    #[test]
    fn a_batch_waits_for_its_last_host() {
        let gate = open_gate(Rollout { canary: Share::Count(0), ..Rollout::default() }, 8);
        let enter = || try_enter(&gate, "host");
        assert_eq!([enter(), enter(), enter()], [Some(true), Some(true), None]);
        gate.leave("first", Some(Passage::Passed));
        assert_eq!(enter(), None);
    }

    #[test]
    fn the_host_in_doubt_goes_first_even_if_it_answers_last() {
        let gate = Gate::new(Rollout::default(), 1000, BTreeSet::new());
        (1..1000).for_each(|_| gate.answer_roll_call("other", well()));
        assert_eq!(try_enter(&gate, "other"), None);
        gate.answer_roll_call(
            "last",
            Arrival::Reached { in_doubt: true, stopped_by: BTreeSet::new() },
        );
        assert_eq!([try_enter(&gate, "other"), try_enter(&gate, "last")], [None, Some(true)]);
        gate.leave("last", Some(Passage::Failed));
        assert_eq!(try_enter(&gate, "other"), Some(false));
    }

    #[test]
    fn a_dead_host_counts_only_if_a_rollout_left_it_so_and_nobody_accepted_that() {
        for (controller_knows, peer_knows, accepted, goes_on) in [
            (false, false, false, true),
            (true, false, false, false),
            (false, true, false, false),
            (true, true, true, true),
        ] {
            let dead = |is_named: bool| BTreeSet::from_iter(is_named.then(|| "dead".to_owned()));
            let gate = Gate::new(Rollout::default(), 2, dead(accepted));
            gate.answer_roll_call("dead", Arrival::NotReached { was_disrupted: controller_knows });
            gate.answer_roll_call(
                "peer",
                Arrival::Reached { in_doubt: false, stopped_by: dead(peer_knows) },
            );
            assert_eq!(try_enter(&gate, "peer"), Some(goes_on));
        }
    }
}
