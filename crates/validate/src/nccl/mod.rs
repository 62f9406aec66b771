//! The `nccl` suite: collectives within each node, then across all nodes.

mod floor;
mod job;

use std::collections::BTreeMap;
use std::time::Duration;

use fabprov_model::bench::nccl::Operation::{AllReduce, AllToAll};
use futures_util::future::join_all;
use job::{Job, Placement};
use serde::{Deserialize, Deserializer};

use super::metric::Metric;
use super::settings::{Floors, Time, Tolerance, Within};
use super::{Code, Conditions, Context, Finding, Measurement, Subject, Target, Validation, speed};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub max_bytes: Within<{ 1 << 20 }, { 1 << 36 }>,
    pub env: BTreeMap<String, String>,
    pub deadline: Time,
    pub tolerance: Tolerance,
    #[serde(deserialize_with = "floors")]
    pub floors: Floors,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_bytes: Within(8 << 30),
            env: BTreeMap::new(),
            deadline: Time(Duration::from_secs(300)),
            tolerance: Tolerance::default(),
            floors: Floors::default(),
        }
    }
}

fn floors<'de, D: Deserializer<'de>>(input: D) -> Result<Floors, D::Error> {
    use Metric::*;
    let own = [
        NodeAllReduce,
        NodeAllToAll,
        PairAllReduce,
        FleetAllReduce,
        CrossDomainAllReduce,
        RingAllReduce,
        FleetAllToAll,
    ];
    Floors::among(input, &own)
}

pub(super) async fn run(context: &Context<'_>, found: &mut Validation) {
    let (mut hosts, bare): (Vec<&Target>, Vec<_>) =
        context.targets.iter().partition(|target| !target.facts.gpus.is_empty());
    for target in bare {
        let evidence = "no NVIDIA GPU is on the PCI bus";
        found.add(Finding::new(Code::NO_GPU, Subject::host(&target.name), evidence));
    }

    let within = [(AllReduce, Metric::NodeAllReduce), (AllToAll, Metric::NodeAllToAll)];
    let mut results = join_all(hosts.iter().map(|&host| async move {
        let placement = match host.facts.gpus.len() {
            1 => Placement::SharedGpu,
            _ => Placement::OneNode,
        };
        Job { context, hosts: &[host], placement, ring: false }.run(&within).await
    }))
    .await;
    // One node that can't start would stop the job across all.
    let mut finished = results.iter().map(|result| result.finished);
    hosts.retain(|_| finished.next() == Some(true));

    match hosts.as_slice() {
        [host] if host.facts.gpus.len() == 1 => {
            let evidence =
                "two ranks shared its only GPU, which tests NCCL and the data but no link";
            found.add(Finding::new(Code::NCCL_ONE_GPU, Subject::host(&host.name), evidence));
        }
        [] | [_] => {}
        hosts => {
            let ranks: usize = hosts.iter().map(|host| host.facts.gpus.len()).sum();
            let reduce = match context.profile(hosts[0]).and_then(|it| it.nvlink_domain_gpus) {
                _ if hosts.len() == 2 => Metric::PairAllReduce,
                Some(domain) if ranks > domain => Metric::CrossDomainAllReduce,
                _ => Metric::FleetAllReduce,
            };
            let job = Job { context, hosts, placement: Placement::AllNodes, ring: false };
            let default = job.run(&[(AllReduce, reduce), (AllToAll, Metric::FleetAllToAll)]).await;
            let finished = default.finished;
            results.push(default);
            if finished {
                // Trees can hide a slow port; a ring is as slow as its slowest link.
                results.push(
                    Job { ring: true, ..job }.run(&[(AllReduce, Metric::RingAllReduce)]).await,
                );
            }
        }
    }

    let mut largest = BTreeMap::<(Metric, u16, Option<usize>), Vec<Measurement>>::new();
    for result in results {
        for measurement in result.largest {
            let kind = (measurement.metric, result.gpu_model, measurement.settings.ranks);
            largest.entry(kind).or_default().push(measurement);
        }
        found.absorb(result.found);
    }
    for alike in largest.values() {
        let (alike, tolerance) = (Vec::from_iter(alike), context.settings.suites.nccl.tolerance);
        found.findings.extend(speed::judge(&alike, tolerance, Code::NCCL_SLOW));
    }
}

fn conditions(bytes: usize, ranks: usize, placement: Placement) -> Conditions {
    let loopback = placement == Placement::SharedGpu;
    Conditions { bytes: Some(bytes), ranks: Some(ranks), loopback, ..Conditions::default() }
}
