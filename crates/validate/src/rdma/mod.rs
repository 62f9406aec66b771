//! The `rdma` suite: every rail at once, then retests until each fault has a place.

pub mod counters;
pub mod fabric;
pub mod judge;
pub mod locate;
mod pairing;
mod round;
mod stragglers;

use std::time::Duration;

use fabprov_fleet::profiles::Profile;
use fabprov_model::bench::pattern::UNIT_BYTES;
use fabprov_model::bench::rdma::{Route, Shape};
use fabric::{Fabric, Node, port_names};
use judge::Judge;
use serde::{Deserialize, Deserializer};

use super::metric::Metric;
use super::settings::{Floors, Positive, Time, Tolerance, Within};
use super::{Context, Target, Validation};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub ports: Vec<String>,
    pub line_rate: Option<Positive>,
    pub all_pairs: bool,
    /// Of each direction's writes.
    pub duration: Time,
    pub message_bytes: Within<UNIT_BYTES, { 1 << 26 }>,
    pub queue_pairs: Within<1, 64>,
    pub depth: Within<1, 1024>,
    pub gid_index: Option<u8>,
    pub service_level: Option<Within<0, 15>>,
    pub traffic_class: u8,
    pub deadline: Time,
    pub tolerance: Tolerance,
    #[serde(deserialize_with = "floors")]
    pub floors: Floors,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ports: Vec::new(),
            line_rate: None,
            all_pairs: false,
            duration: Time(Duration::from_secs(2)),
            message_bytes: Within(1 << 20),
            queue_pairs: Within(4),
            depth: Within(128),
            gid_index: None,
            service_level: None,
            traffic_class: 0,
            deadline: Time(Duration::from_secs(60)),
            tolerance: Tolerance::default(),
            floors: Floors::default(),
        }
    }
}

fn floors<'de, D: Deserializer<'de>>(input: D) -> Result<Floors, D::Error> {
    use Metric::*;
    Floors::among(input, &[RdmaWriteGpu, RdmaWriteHost, RdmaLatencyP50, RdmaLatencyP99])
}

impl Settings {
    pub fn shape(&self) -> Shape {
        let message_bytes = self.message_bytes.0.next_multiple_of(UNIT_BYTES);
        Shape { message_bytes, queue_pairs: self.queue_pairs.0, depth: self.depth.0 }
    }

    fn route(&self, profile: Option<&Profile>) -> Route {
        // A provider may route adaptively on only the level that it tells NCCL to use.
        let of_jobs = || profile?.nccl_env.get("NCCL_IB_SL")?.parse().ok();
        let service_level = self.service_level.map(|level| level.0 as u8).or_else(of_jobs);
        let service_level = service_level.unwrap_or(0);
        Route { gid_index: self.gid_index, service_level, traffic_class: self.traffic_class }
    }
}

fn survey<'a>(context: &'a Context, targets: &[&'a Target]) -> Fabric<'a> {
    let node = |target: &&'a Target| Node {
        name: &target.name,
        facts: &target.facts,
        profile: context.profile(target),
    };
    Fabric::survey(&Vec::from_iter(targets.iter().map(node)), &context.settings.suites.rdma)
}

/// How many fabric ports the best of these hosts has, working or not, and their rate in Gb/s.
pub(super) fn ports_and_line_rate(context: &Context, targets: &[&Target]) -> Option<(usize, f64)> {
    let count = |target: &&Target| port_names(&target.facts, &context.settings.suites.rdma).len();
    Some((targets.iter().map(count).max()?, survey(context, targets).members.first()?.line_rate))
}

pub(super) async fn run(context: &Context<'_>, found: &mut Validation) {
    let Fabric { members, findings } = survey(context, &context.targets);
    found.findings.extend(findings);
    let mut judge = Judge::new(&members, &context.settings.suites.rdma);
    for number in 1.. {
        let pairs = judge.next_round();
        if pairs.is_empty() {
            break;
        }
        for readings in round::measure(context, &members, &pairs, number).await {
            judge.record(readings);
        }
    }
    found.absorb(judge.conclude());
}
