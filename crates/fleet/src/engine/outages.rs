//! What the hosts of a pass share while they are out of service: the scheduler, the room that `most`
//! leaves, and their validation.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use fabprov_model::error::Result;
use futures_util::future::LocalBoxFuture;
use tokio::sync::{Notify, oneshot};

use crate::config::Hooks;
use crate::schedulers::{Drain, Proof, Standing};
use crate::target::Target;

/// Runs the suites. The engine knows none of them.
pub trait Prover {
    /// One proof for each target, in their order.
    fn prove(&self, targets: Vec<Target>) -> LocalBoxFuture<'_, Vec<Proof>>;
}

pub struct Outages<'a> {
    pub hooks: &'a Hooks,
    drain: Option<&'a Drain>,
    /// As the pass found them.
    standings: Result<BTreeMap<String, Standing>>,
    /// The hosts that this pass has out, and may yet return.
    pub held: Count,
    /// Of those, the ones that still wait for jobs, and the ones that are being worked on.
    pub emptying: Count,
    pub at_work: Count,
    awaiting_proof: RefCell<Vec<(Target, oneshot::Sender<Proof>)>>,
}

#[derive(Default)]
pub struct Count {
    number: Cell<usize>,
    pub fell: Notify,
}

/// Counts for as long as it lives.
pub struct Counted<'a>(&'a Count);

impl Count {
    pub fn add(&self) -> Counted<'_> {
        self.number.update(|number| number + 1);
        Counted(self)
    }

    pub fn is_zero(&self) -> bool {
        self.number.get() == 0
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.number.update(|number| number - 1);
        self.0.fell.notify_waiters();
    }
}

impl<'a> Outages<'a> {
    pub async fn survey(hooks: &'a Hooks, drain: Option<&'a Drain>) -> Self {
        let standings = match drain {
            Some(drain) => drain.survey(true).await,
            None => Ok(BTreeMap::new()),
        };
        let (held, emptying, at_work, awaiting_proof) = Default::default();
        Self { hooks, drain, standings, held, emptying, at_work, awaiting_proof }
    }

    pub fn drain_of(&self, host: &str) -> Option<&'a Drain> {
        self.drain.filter(|drain| drain.covers(host))
    }

    /// Whether the host leaves service for its disruptive steps.
    pub fn applies_to(&self, host: &str) -> bool {
        self.drain_of(host).is_some() || self.hooks.all().next().is_some()
    }

    /// As the pass found it. A host that no scheduler knows is in service.
    pub fn standing(&self, host: &str) -> Result<Standing> {
        if self.drain_of(host).is_none() {
            return Ok(Standing::InService);
        }
        let standings = self.standings.as_ref().map_err(Clone::clone)?;
        standings.get(host).cloned().ok_or_else(|| Drain::unknown(host))
    }

    /// Whether an earlier run took the host out, and did not finish with it.
    pub fn is_unfinished(&self, host: &str, in_doubt: bool, owes_hook: bool) -> bool {
        let is_ours = |standing| matches!(standing, Standing::OutByUs(reason) if in_doubt || Proof::is_maintenance(&reason));
        owes_hook && self.hooks.after.is_some() || self.standing(host).is_ok_and(is_ours)
    }

    /// Hosts that end their work together are validated together, as some suites need pairs. So a lone
    /// one also waits for the next whose jobs end.
    pub async fn prove(&self, target: Target, prover: &dyn Prover) -> Option<Proof> {
        let (sender, mut proof) = oneshot::channel();
        self.awaiting_proof.borrow_mut().push((target, sender));
        loop {
            let changes = (self.at_work.fell.notified(), self.emptying.fell.notified());
            let waiting = self.awaiting_proof.borrow().len();
            if self.at_work.is_zero() && (waiting > 1 || waiting == 1 && self.emptying.is_zero()) {
                let (targets, senders): (_, Vec<_>) =
                    self.awaiting_proof.take().into_iter().unzip();
                for (sender, proof) in senders.into_iter().zip(prover.prove(targets).await) {
                    let _ = sender.send(proof);
                }
            }
            tokio::select! {
                biased;
                proof = &mut proof => return proof.ok(),
                () = changes.0 => {}
                () = changes.1 => {}
            }
        }
    }
}
