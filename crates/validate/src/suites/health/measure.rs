//! Reads every host, and then has each call the next.

use std::collections::BTreeMap;
use std::time::Duration;

use fabprov_fleet::target::Target;
use fabprov_host::facts::health::Query;
use fabprov_host::facts::ports::State;
use fabprov_model::bench::gpu::ReadStatus;
use fabprov_model::bench::rdma::ReadMtus;
use futures_util::future::{join, join_all, join4};

use super::readings::HostReadings;
use super::site::{self, SiteCheck};
use crate::remote::probe;
use crate::remote::worker::Worker;
use crate::suite::Context;
use crate::topology::Node;

/// How long the ports' error counters are watched. It matters on a host that is in use.
const WATCH: Duration = Duration::from_millis(250);

pub async fn all(
    context: &Context<'_>,
    deadline: Duration,
    checks: &BTreeMap<String, SiteCheck>,
    readings: &mut Vec<HostReadings>,
) {
    readings.resize(context.targets.len(), HostReadings::default());
    let hosts = context.hosts().zip(readings.iter_mut());
    join_all(hosts.map(async |((node, target), read)| {
        let mut of_site = BTreeMap::new();
        let site_checks = async { of_site = site::run_all(checks, target, deadline).await };
        join(examine(context, node, target, deadline, read), site_checks).await;
        read.site = of_site;
    }))
    .await;
    call_round_a_ring(context, readings).await;
}

async fn examine(
    context: &Context<'_>,
    node: &Node<'_>,
    target: &Target,
    deadline: Duration,
    read: &mut HostReadings,
) {
    context.progress(target, "reading the host");
    let HostReadings { machine, login, driver, mtus, .. } = read;
    let locations = context.scene.deepep.on(target);
    join4(
        async { *machine = Some(probe::ask(target, Query::Machine(WATCH), deadline).await) },
        async { *login = Some(probe::ask(target, Query::Login(locations), deadline).await) },
        async {
            let pci: Vec<_> = node.facts.gpus.iter().map(|gpu| gpu.pci.clone()).collect();
            if !pci.is_empty() && node.facts.nvidia.driver.is_some() {
                *driver = Some(Worker::once(target, ReadStatus { pci }, deadline).await);
            }
        },
        async {
            let ports: Vec<_> =
                node.ports().filter(|it| it.state == State::Active).cloned().collect();
            let names: Vec<_> = ports.iter().map(|port| port.name()).collect();
            if !ports.is_empty() {
                let answer = Worker::once(target, ReadMtus { ports }, deadline).await;
                *mtus = Some(answer.map(|answer| names.into_iter().zip(answer).collect()));
            }
        },
    )
    .await;
}

/// So every host's firewall is tried once each way.
async fn call_round_a_ring(context: &Context<'_>, readings: &mut [HostReadings]) {
    let hosts = context.targets.iter().copied().zip(readings);
    let ring: Vec<_> = hosts.filter(|(_, read)| matches!(read.login, Some(Ok(_)))).collect();
    let mut callers: Vec<_> = ring.iter().map(|(target, _)| *target).collect();
    if callers.len() < 2 {
        return;
    }
    callers.rotate_right(1);
    let calls = ring.into_iter().zip(callers).map(async |((to, read), from)| {
        read.bootstrap = Some((from.name.clone(), probe::call(from, to, 0).await));
        // A running job may be about to need that port.
        if read.has_deepep() && !read.runs_a_job() {
            let port = context.scene.deepep.port;
            read.rendezvous = Some((from.name.clone(), probe::call(from, to, port).await));
        }
    });
    join_all(calls).await;
}
