//! The rules for taking nodes out and returning them, whatever the scheduler.
//!
//! The scheduler holds all the state. Each change follows a fresh read, and a read that fails changes
//! nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use fabprov_model::error::{Error, Result};
use tokio::sync::Mutex;

use super::kubernetes::{Cordon, Kubectl};
use super::slurm::{self, Scontrol};
use super::standing::{Boot, NodeState, Standing};
use super::{Scheduler, Shell};
use crate::config::{DrainWith, Project};
use crate::interrupt;
use crate::transport::{Connector, Handle};

const MAINTENANCE: &str = "maintenance";
const FAILED: &str = " failed: ";
const LONGEST_REASON: usize = 200;
/// The scheduler's own host may be one of those that reboot.
const OUTAGE_LIMIT: Duration = Duration::from_secs(1200);
const REGISTRATION_LIMIT: Duration = Duration::from_secs(300);
const PAUSE: Duration = Duration::from_secs(1);
/// Between a host's own uptime and what Slurm makes of it.
const BOOT_SLACK_SECONDS: u64 = 30;
/// A node's status changes all the time, and each change makes a patch of it stale.
const ATTEMPTS: usize = 3;

/// What a validation showed of one host.
#[derive(Clone, Debug, PartialEq)]
pub enum Proof {
    Passed {
        suites: BTreeSet<String>,
    },
    /// The fault is this host's own.
    Failed {
        suites: BTreeSet<String>,
        finding: String,
    },
    Unproven(String),
}

impl Proof {
    /// For a host that is only being worked on, or was left half done.
    pub fn maintenance(problem: Option<&str>) -> String {
        problem.map_or(MAINTENANCE.into(), |problem| format!("{MAINTENANCE}: {problem}"))
    }

    pub fn is_maintenance(reason: &str) -> bool {
        reason.starts_with(MAINTENANCE)
    }

    /// Why the host has to stay out. `earlier` is why it is out now: a suite that failed then has to
    /// pass now.
    pub fn reason_to_stay_out(&self, earlier: &str) -> Option<String> {
        let failed_then = earlier.split_once(FAILED).filter(|_| !Self::is_maintenance(earlier));
        match (self, failed_then) {
            (Self::Failed { suites, finding }, _) => {
                let then = failed_then.iter().flat_map(|(suites, _)| suites.split('+'));
                let all: BTreeSet<_> = suites.iter().map(String::as_str).chain(then).collect();
                Some(format!("{}{FAILED}{finding}", Vec::from_iter(all).join("+")))
            }
            (Self::Unproven(problem), None) => Some(Self::maintenance(Some(problem))),
            (Self::Passed { .. }, None) => None,
            (Self::Passed { suites }, Some((then, _)))
                if then.split('+').all(|it| suites.contains(it)) =>
            {
                None
            }
            _ => Some(earlier.into()),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Taken {
    Now,
    /// It was out already.
    Earlier(Standing),
    /// `most` are out.
    NoRoom,
}

enum Backend {
    Slurm(Scontrol),
    Kubernetes(Cordon),
}

pub struct Drain {
    backend: Backend,
    handle: Handle,
    /// The inventory's hosts that are the scheduler's nodes.
    hosts: BTreeSet<String>,
    most: usize,
    /// Counting and taking out are one step.
    turn: Mutex<()>,
}

/// One line that Slurm keeps as it is.
fn fit(reason: &str) -> String {
    let plain = |c: char| if c.is_control() || c == '"' { ' ' } else { c };
    crate::secrets::mask(reason).chars().map(plain).take(LONGEST_REASON).collect()
}

impl Drain {
    /// `None` if the inventory has no `[drain]`. It contacts no host, so an error is bad input.
    pub async fn of(project: &Project, connector: &Connector) -> Result<Option<Self>> {
        let inventory = &project.inventory;
        let Some(settings) = &inventory.drain else { return Ok(None) };
        let scheduler = match (settings.with, Scheduler::of(inventory)?) {
            (DrainWith::Slurm, None) => Scheduler::Slurm(Default::default()),
            (DrainWith::Kubernetes, None) => Scheduler::Kubernetes(Default::default()),
            (DrainWith::Slurm, Some(own @ Scheduler::Slurm(_)))
            | (DrainWith::Kubernetes, Some(own @ Scheduler::Kubernetes(_))) => own,
            _ => {
                return Err(Error::new(
                    "`with` under [drain] names another scheduler than the inventory has",
                )
                .hint("make them agree"));
            }
        };
        let handle = scheduler.handle(project, connector).await?;
        let backend = match &scheduler {
            Scheduler::Slurm(_) => Backend::Slurm(Scontrol(slurm::shell(&handle))),
            Scheduler::Kubernetes(own) => Backend::Kubernetes(Cordon {
                kubectl: Kubectl::new(own, &handle),
                evicts_jobs: settings.evict_jobs,
            }),
        };
        let hosts = inventory.names_within(&settings.hosts)?;
        let most = settings.most.some_of(hosts.len());
        Ok(Some(Self { backend, handle, hosts, most, turn: Mutex::default() }))
    }

    pub fn covers(&self, host: &str) -> bool {
        self.hosts.contains(host)
    }

    pub async fn close(&self) {
        self.handle.close().await;
    }

    async fn read(&self, node: Option<&str>) -> Result<BTreeMap<String, NodeState>> {
        match &self.backend {
            Backend::Slurm(slurm) => slurm.read(node).await,
            Backend::Kubernetes(kubernetes) => kubernetes.read(node).await,
        }
    }

    /// The first look, which does not wait for a scheduler that is down.
    pub async fn survey(&self, will_empty: bool) -> Result<BTreeMap<String, Standing>> {
        let survey = async {
            if let Backend::Kubernetes(kubernetes) = &self.backend {
                kubernetes.check_rights(will_empty).await?;
            }
            self.read(None).await
        };
        let states =
            survey.await.map_err(|error| error.context("cannot read the nodes' states"))?;
        Ok(states.into_iter().map(|(name, state)| (name, state.standing)).collect())
    }

    async fn patiently<T>(&self, read: impl AsyncFn() -> Result<T>) -> Result<T> {
        let began = Instant::now();
        loop {
            let error = match read().await {
                Err(error) if began.elapsed() < OUTAGE_LIMIT => error,
                last => return last,
            };
            let pause = async {
                tokio::time::sleep(PAUSE).await;
                if !self.handle.is_reachable() {
                    let _ = self.handle.await_boot(Duration::ZERO, |_| true).await;
                }
            };
            interrupt::unless_requested(pause).await.ok_or(error)?;
        }
    }

    pub fn unknown(node: &str) -> Error {
        Error::new(format!("the scheduler has no node named {node}"))
            .hint("name the host as the scheduler does, or leave it out with `hosts` under [drain]")
    }

    async fn state(&self, node: &str) -> Result<NodeState> {
        let mut states = self.patiently(async || self.read(Some(node)).await).await?;
        states.remove(node).ok_or_else(|| Self::unknown(node))
    }

    pub async fn standing(&self, node: &str) -> Result<Standing> {
        Ok(self.state(node).await?.standing)
    }

    /// Sets the reason, or with none returns the node, if it stands as `may` wants. Gives how it stood.
    async fn change(
        &self,
        node: &str,
        reason: Option<&str>,
        may: fn(&Standing) -> bool,
    ) -> Result<Standing> {
        let reason = reason.map(fit);
        let mut attempts = 0;
        loop {
            let seen = self.state(node).await?;
            let changed = match (&self.backend, reason.as_deref()) {
                _ if !may(&seen.standing) => Ok(()),
                (Backend::Slurm(slurm), Some(reason)) => slurm.take_out(node, reason).await,
                (Backend::Slurm(slurm), None) => slurm.give_back(node).await,
                (Backend::Kubernetes(cordon), reason) => cordon.set(node, &seen, reason).await,
            };
            attempts += 1;
            if changed.is_ok() || attempts == ATTEMPTS {
                return changed.map(|()| seen.standing);
            }
        }
    }

    pub async fn take_out(&self, node: &str, reason: &str) -> Result<Taken> {
        let _turn = self.turn.lock().await;
        let states = self.patiently(async || self.read(None).await).await?;
        let is_ours = |state: &&NodeState| matches!(state.standing, Standing::OutByUs(_));
        let standing = match &states.get(node).ok_or_else(|| Self::unknown(node))?.standing {
            Standing::InService if states.values().filter(is_ours).count() >= self.most => {
                return Ok(Taken::NoRoom);
            }
            Standing::InService => {
                self.change(node, Some(reason), |it| *it == Standing::InService).await?
            }
            out => out.clone(),
        };
        Ok(if standing == Standing::InService { Taken::Now } else { Taken::Earlier(standing) })
    }

    /// With no reason it returns the node. Either only if fabprov took it out. Gives how it stood.
    pub async fn settle(&self, node: &str, reason: Option<&str>) -> Result<Standing> {
        self.change(node, reason, |standing| matches!(standing, Standing::OutByUs(_))).await
    }

    /// What still runs on a node. With `evict`, Kubernetes is asked to move what can move.
    pub async fn jobs(&self, node: &str, evict: bool) -> Result<Vec<String>> {
        self.patiently(async || match &self.backend {
            Backend::Slurm(slurm) => slurm.jobs(node).await,
            Backend::Kubernetes(kubernetes) => kubernetes.jobs(node, evict).await,
        })
        .await
    }

    /// Waits until the scheduler has heard from the host in its present boot. Slurm would otherwise
    /// mark a returned node as down, for having rebooted.
    pub async fn await_registration(&self, node: &str, host: &Handle) -> Result<()> {
        let uptime = Shell::new(host, "").read(&["cat", "/proc/uptime"]).await?;
        let uptime: u64 =
            uptime.split('.').next().and_then(|it| it.parse().ok()).unwrap_or_default();
        let began = Instant::now();
        while began.elapsed() < REGISTRATION_LIMIT {
            let longest = uptime + began.elapsed().as_secs() + BOOT_SLACK_SECONDS;
            match self.state(node).await?.boot {
                Some(Boot::Id(id)) if id == host.facts().boot_id => return Ok(()),
                Some(Boot::SecondsAgo(seconds)) if seconds <= longest => return Ok(()),
                _ => {
                    interrupt::or_error(async {
                        tokio::time::sleep(PAUSE).await;
                        Ok(())
                    })
                    .await?
                }
            }
        }
        Err(Error::new("the scheduler has not heard from it since it booted")
            .hint("check that slurmd or the kubelet runs there"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_returns_only_when_the_suites_that_failed_it_have_passed() {
        let names = |list: &str| list.split(' ').map(String::from).collect();
        let passed = |suites| Proof::Passed { suites: names(suites) };
        let failed = Proof::Failed { suites: names("gpu"), finding: "slow".into() };
        let unproven = Proof::Unproven("task x failed: why".into());
        let earlier = "health+rdma failed: port";
        for (proof, earlier, reason) in [
            (passed("health"), "maintenance: task x failed: why", None),
            (passed("gpu health rdma"), earlier, None),
            (passed("health"), earlier, Some(earlier)),
            (unproven.clone(), earlier, Some(earlier)),
            (unproven, "maintenance", Some("maintenance: task x failed: why")),
            (failed.clone(), "maintenance", Some("gpu failed: slow")),
            (failed, earlier, Some("gpu+health+rdma failed: slow")),
        ] {
            assert_eq!(proof.reason_to_stay_out(earlier).as_deref(), reason);
        }
    }
}
