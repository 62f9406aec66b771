//! The gate that disruptive steps pass: the canary, then batches, until the failure budget is spent.

use std::cell::RefCell;

use tokio::sync::Notify;

use crate::config::Rollout;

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
    Failed,
}

struct Waves {
    canaries_wanted: usize,
    batch: usize,
    budget: usize,
    admitted: usize,
    inside: usize,
    passed: usize,
    failed: Vec<String>,
}

impl Waves {
    /// `None` while the host has to wait; an error says why it never will be let in.
    fn try_enter(&mut self) -> Option<Result<(), String>> {
        if self.failed.len() > self.budget {
            return Some(Err(format!(
                "the rollout stopped after a failure on {}",
                self.failed.join(", ")
            )));
        }
        if self.inside == 0 {
            self.canaries_wanted = self.canaries_wanted.saturating_sub(self.passed);
            (self.admitted, self.passed) = (0, 0);
        }
        let size = if self.canaries_wanted > 0 { self.canaries_wanted } else { self.batch };
        (self.admitted < size).then(|| {
            self.admitted += 1;
            self.inside += 1;
            Ok(())
        })
    }
}

impl Gate {
    pub fn new(rollout: Rollout, hosts: usize) -> Self {
        let waves = Waves {
            canaries_wanted: rollout.canary.some_of(hosts),
            batch: rollout.batch.some_of(hosts),
            budget: rollout.max_failures.of(hosts),
            admitted: 0,
            inside: 0,
            passed: 0,
            failed: Vec::new(),
        };
        Self { waves: waves.into(), changed: Notify::new() }
    }

    pub async fn enter(&self) -> Result<(), String> {
        loop {
            let changed = self.changed.notified();
            if let Some(answer) = self.waves.borrow_mut().try_enter() {
                return answer;
            }
            changed.await;
        }
    }

    pub fn leave(&self, host: &str, passage: Passage) {
        let mut waves = self.waves.borrow_mut();
        waves.inside -= 1;
        match passage {
            Passage::Unused => waves.admitted -= 1,
            Passage::Passed => waves.passed += 1,
            Passage::Failed => waves.failed.push(host.into()),
        }
        self.changed.notify_waiters();
    }

    /// For a host that an earlier run's reboot left broken.
    pub fn count_failure(&self, host: &str) {
        self.waves.borrow_mut().failed.push(host.into());
        self.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Share;

    /// The size of each wave, when the hosts end as `passages` says and the rest pass.
    fn waves(max_failures: usize, passages: &[Passage]) -> Vec<usize> {
        let gate = Gate::new(
            Rollout { max_failures: Share::Count(max_failures), ..Rollout::default() },
            12,
        );
        let (mut passages, mut sizes) = (passages.iter().copied(), Vec::new());
        loop {
            let left = 12 - sizes.iter().sum::<usize>();
            let size = (0..left)
                .take_while(|_| gate.waves.borrow_mut().try_enter() == Some(Ok(())))
                .count();
            if size == 0 {
                return sizes;
            }
            sizes.push(size);
            (0..size).for_each(|_| gate.leave("host", passages.next().unwrap_or(Passage::Passed)));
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
        let gate = Gate::new(Rollout { canary: Share::Count(0), ..Rollout::default() }, 8);
        let enter = || gate.waves.borrow_mut().try_enter();
        assert_eq!([enter(), enter(), enter()], [Some(Ok(())), Some(Ok(())), None]);
        gate.leave("first", Passage::Passed);
        assert_eq!(enter(), None);
    }
}
