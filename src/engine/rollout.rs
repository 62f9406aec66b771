//! The gate that disruptive steps pass: the canary, then batches, until the failure budget is spent.

use std::cell::RefCell;
use std::time::Duration;

use tokio::sync::Notify;

use crate::config::Rollout;

/// How long the first host at the gate waits to hear from the others. A dead one must not hold it up.
const ROLL_CALL: Duration = Duration::from_secs(5);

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

struct Waves {
    canaries_wanted: usize,
    batch: usize,
    budget: usize,
    /// The hosts that have not yet said whether they are in doubt.
    unheard: usize,
    /// The hosts whose reboot in an earlier run has yet to be judged.
    in_doubt: usize,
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
        if self.in_doubt > 0 {
            return None;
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
            unheard: hosts,
            in_doubt: 0,
            admitted: 0,
            inside: 0,
            passed: 0,
            failed: Vec::new(),
        };
        Self { waves: waves.into(), changed: Notify::new() }
    }

    pub async fn enter(&self) -> Result<(), String> {
        let all_heard = async {
            while self.waves.borrow().unheard > 0 {
                self.changed.notified().await;
            }
        };
        if tokio::time::timeout(ROLL_CALL, all_heard).await.is_err() {
            self.waves.borrow_mut().unheard = 0;
        }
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
            Passage::Unused | Passage::Unproven => waves.admitted -= 1,
            Passage::Passed => waves.passed += 1,
            Passage::Failed => waves.failed.push(host.into()),
        }
        self.changed.notify_waiters();
    }

    /// Every host calls this once. One that is in doubt keeps the gate shut until [`Self::clear_doubt`].
    pub fn answer_roll_call(&self, in_doubt: bool) {
        let mut waves = self.waves.borrow_mut();
        waves.unheard = waves.unheard.saturating_sub(1);
        waves.in_doubt += usize::from(in_doubt);
        self.changed.notify_waiters();
    }

    pub fn clear_doubt(&self) {
        self.waves.borrow_mut().in_doubt -= 1;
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
