//! The `health` suite: what is wrong with a host at rest. It changes nothing and loads nothing.

pub(super) mod checks;
mod host;
pub(super) mod probe;

use std::time::Duration;

use fabprov_host::facts::health::Query;
use fabprov_host::facts::ports::State;
use fabprov_model::bench::gpu::ReadStatus;
use fabprov_model::bench::rdma::ReadMtus;
use futures_util::future::{OptionFuture, join_all, join4};
pub use host::Host;
use serde::Deserialize;

use super::rdma::fabric::{named, port_names};
use super::worker::Worker;
use super::{Code, Context, Finding, Severity, Subject, Target, Time, Validation};

/// How long the ports' error counters are watched. It matters on a host that is in use.
const WATCH: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Failures that the operator knows of, and that are shown as warnings.
    pub accept: Vec<Code>,
    /// How far back an Xid counts. By default, to the boot.
    pub xid_window: Option<Time>,
    pub deadline: Time,
}

impl Default for Settings {
    fn default() -> Self {
        Self { accept: Vec::new(), xid_window: None, deadline: Time(Duration::from_secs(60)) }
    }
}

pub(super) async fn run(context: &Context<'_>, found: &mut Validation) {
    let hosts = join_all(context.targets.iter().map(|target| examine(context, target))).await;
    let mut findings = checks::all(&hosts);
    findings.extend(bootstrap(context, &hosts).await);
    found.findings.extend(accepting(findings, &context.settings.suites.health));
}

/// Every finding that the hosts' readings give.
pub fn judge(hosts: &[Host], settings: &Settings) -> Vec<Finding> {
    accepting(checks::all(hosts), settings)
}

fn accepting(mut findings: Vec<Finding>, settings: &Settings) -> Vec<Finding> {
    // What did not run can't be accepted: it would count as passed.
    for finding in findings.iter_mut().filter(|finding| finding.severity == Severity::Failure) {
        if settings.accept.contains(&finding.code) {
            finding.severity = Severity::Warning;
            finding.evidence += " (accepted in the inventory)";
        }
    }
    findings
}

async fn examine<'a>(context: &'a Context<'_>, target: &'a Target) -> Host<'a> {
    context.progress(target, "reading the host");
    let (settings, facts) = (context.settings, &target.facts);
    let deadline = settings.suites.health.deadline.0;
    let pci: Vec<_> = facts.gpus.iter().map(|gpu| gpu.pci.clone()).collect();
    let ports = named(facts, &port_names(facts, &settings.suites.rdma)).into_iter();
    let ports: Vec<_> = ports.filter(|port| port.state == State::Active).cloned().collect();
    let port_names: Vec<_> = ports.iter().map(|port| port.name()).collect();

    let has_gpus = !pci.is_empty() && facts.nvidia.driver.is_some();
    let (machine, login, driver, mtus) = join4(
        probe::ask(target, Query::Machine(WATCH), deadline),
        probe::ask(target, Query::Login(settings.suites.deepep.locations(target)), deadline),
        OptionFuture::from(has_gpus.then(|| Worker::once(target, ReadStatus { pci }, deadline))),
        OptionFuture::from(
            (!ports.is_empty()).then(|| Worker::once(target, ReadMtus { ports }, deadline)),
        ),
    )
    .await;
    let mtus = mtus.map(|mtus| Ok(port_names.into_iter().zip(mtus?).collect()));
    Host { name: &target.name, facts, settings, machine, login, driver, mtus }
}

/// Each host calls the next, round a ring, so that every host's firewall is tried once each way.
async fn bootstrap(context: &Context<'_>, hosts: &[Host<'_>]) -> Vec<Finding> {
    let answering = context.targets.iter().zip(hosts).filter(|(_, host)| host.login.is_ok());
    let ring: Vec<_> = answering.collect();
    if ring.len() < 2 {
        return Vec::new();
    }
    let rendezvous = context.settings.suites.deepep.port.get();
    let calls = ring.iter().zip(ring.iter().cycle().skip(1)).flat_map(|((from, _), (to, host))| {
        // A running job may be about to need that port.
        let is_idle = host.gpus().all(|(_, gpu)| gpu.processes.is_empty());
        let ports = [0].into_iter().chain((host.has_deepep() && is_idle).then_some(rendezvous));
        ports.map(move |port| async move {
            let (code, evidence) = match probe::call(from, to, port).await {
                probe::Call::Connected => return None,
                probe::Call::NoListener(_) if port != 0 => return None,
                probe::Call::NoListener(why) => (Code::HEALTH_UNKNOWN, why),
                probe::Call::Blocked(why) => (Code::BOOTSTRAP_BLOCKED, why),
            };
            let [from, to] = [from, to].map(|target| Subject::host(&target.name));
            Some(Finding::new(code, Subject::pair(from, to), evidence))
        })
    });
    join_all(calls).await.into_iter().flatten().collect()
}
