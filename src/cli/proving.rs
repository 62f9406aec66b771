//! Runs the suites during an apply: on hosts that are out of service, and at the end on the rest.

use std::cell::RefCell;
use std::collections::BTreeSet;

use fabprov_fleet::engine::Prover;
use fabprov_fleet::events::Events;
use fabprov_fleet::schedulers::Proof;
use fabprov_validate::{Code, Finding, Ledger, Subject, Suite, Target};
use futures_util::future::LocalBoxFuture;

use super::recording::Recording;
use super::suites::Suites;
use crate::runs::{HostReport, Status};

pub struct Proving<'a> {
    pub suites: &'a Suites,
    pub declared: &'a [Suite],
    pub force: bool,
    pub events: Events,
    pub recording: &'a Recording,
    pub so_far: RefCell<SoFar>,
}

#[derive(Default)]
pub struct SoFar {
    ledger: Ledger,
    hosts: BTreeSet<String>,
}

impl Proving<'_> {
    fn has_suites(&self, host: &str) -> bool {
        !self.suites.of_host(host, self.declared).is_empty()
    }

    async fn validate(&self, targets: &[Target]) -> Ledger {
        let settings = &self.suites.settings;
        let readings =
            fabprov_validate::measure(targets, self.declared, settings, self.force, &self.events)
                .await;
        self.recording.save_readings(&readings);
        let ledger = fabprov_validate::judge(&readings, settings);
        let mut so_far = self.so_far.borrow_mut();
        so_far.hosts.extend(targets.iter().map(|target| target.name.clone()));
        so_far.ledger.absorb(ledger.clone());
        ledger
    }

    /// Validates the hosts that converged and have not been yet, and gives the ledger of all.
    pub async fn finish(self, hosts: &[HostReport], mut targets: Vec<Target>) -> Option<Ledger> {
        if self.declared.is_empty() {
            return None;
        }
        let is_left =
            |name: &str| self.has_suites(name) && !self.so_far.borrow().hosts.contains(name);
        let is_fit = |host: &&HostReport| !host.has_failed() && host.count(Status::Held) == 0;
        let fit: BTreeSet<_> = hosts.iter().filter(is_fit).map(|host| &host.name).collect();
        targets.retain(|target| is_left(&target.name) && fit.contains(&target.name));
        let is_first = self.so_far.borrow().hosts.is_empty();
        if fabprov_fleet::interrupt::is_requested() {
            if is_first {
                return None;
            }
        } else if is_first || !targets.is_empty() {
            self.validate(&targets).await;
        }
        let left_out: Vec<_> = hosts.iter().filter(|host| is_left(&host.name)).collect();
        let mut ledger = self.so_far.take().ledger;
        for host in left_out {
            let finding =
                Finding::new(Code::NOT_CONVERGED, Subject::host(&host.name), "no suite ran on it");
            ledger.leave_out(&self.suites.of_host(&host.name, self.declared), &finding);
        }
        Some(ledger)
    }
}

impl Prover for Proving<'_> {
    fn prove(&self, targets: Vec<Target>) -> LocalBoxFuture<'_, Vec<Proof>> {
        Box::pin(async move {
            let tested: Vec<_> =
                targets.iter().filter(|it| self.has_suites(&it.name)).cloned().collect();
            let mut validation = None;
            if !tested.is_empty() {
                validation = Some(self.recording.preview(self.validate(&tested).await));
            }
            let proof = |target: &Target| match &validation {
                Some(validation) if self.has_suites(&target.name) => {
                    validation.proof_of(&target.name)
                }
                _ => Proof::Passed { suites: BTreeSet::new() },
            };
            targets.iter().map(proof).collect()
        })
    }
}
