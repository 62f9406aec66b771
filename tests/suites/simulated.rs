//! A simulated fabric: a stand-in for the benchmark, under the real pairing and judging.

use std::collections::BTreeSet;

use fabprov_host::facts::Facts;
use fabprov_host::facts::ports::{LinkLayer, Port, State};
use fabprov_model::bench::Failure;
use fabprov_model::bench::rdma::{Memory, Written};
use fabprov_model::stat::Stat;
use fabprov_validate::rdma::Settings;
use fabprov_validate::rdma::fabric::{Fabric, Node};
use fabprov_validate::rdma::judge::{Judge, PathReadings, WriteReading};
use fabprov_validate::{Subject, Validation};

/// What a healthy 400 Gb/s path carries.
pub const HEALTHY: f64 = 390.0;

/// A host and a rail.
pub type End = (usize, usize);

pub fn facts(rails: usize) -> Facts {
    let port = |rail| Port {
        device: format!("mlx5_{rail}"),
        port: 1,
        state: State::Active,
        rate_gbps: Some(400.0),
        link_layer: LinkLayer::InfiniBand,
        ..Port::default()
    };
    Facts { ports: (0..rails).map(port).collect(), ..Facts::default() }
}

pub fn subject((host, rail): End) -> Subject {
    Subject::port(&format!("node{host}"), &format!("mlx5_{rail}"))
}

pub struct Fleet {
    names: Vec<String>,
    pub facts: Vec<Facts>,
    pub settings: Settings,
}

pub struct Outcome {
    pub validation: Validation,
    pub rounds: usize,
}

impl Outcome {
    /// Each as `code subject`.
    pub fn findings(&self) -> Vec<String> {
        let findings = self.validation.findings.iter();
        findings.map(|finding| format!("{} {}", finding.code.id(), finding.subject)).collect()
    }
}

impl Fleet {
    pub fn new(hosts: usize, rails: usize) -> Self {
        let names = (0..hosts).map(|host| format!("node{host}")).collect();
        Self { names, facts: vec![facts(rails); hosts], settings: Settings::default() }
    }

    pub fn fabric(&self) -> Fabric<'_> {
        let nodes = self.names.iter().zip(&self.facts);
        let nodes = nodes.map(|(name, facts)| Node { name, facts, profile: None });
        Fabric::survey(&nodes.collect::<Vec<_>>(), &self.settings)
    }

    /// `speed` gives a path's share of `HEALTHY`, with 0 for a dead one. ±2% of noise is added.
    pub fn test(&self, seed: u64, speed: impl Fn(End, End) -> f64) -> Outcome {
        self.test_with(seed, speed, |_| {})
    }

    pub fn test_with(
        &self,
        seed: u64,
        speed: impl Fn(End, End) -> f64,
        alter: impl Fn(&mut PathReadings),
    ) -> Outcome {
        let Fabric { members, findings } = self.fabric();
        let mut noise = fastrand::Rng::with_seed(seed);
        let mut judge = Judge::new(&members, &self.settings);
        let end = |port: usize| {
            let member = &members[port];
            (member.seat.host, member.port.device["mlx5_".len()..].parse().unwrap())
        };
        for rounds in 0.. {
            let pairs = judge.next_round();
            if pairs.is_empty() {
                let mut validation = judge.conclude();
                validation.findings.extend(findings);
                return Outcome { validation: validation.conclude(), rounds };
            }
            let mut busy = vec![false; members.len()];
            for (a, b) in pairs {
                for port in BTreeSet::from([a, b]) {
                    assert!(!std::mem::replace(&mut busy[port], true), "a port is in two pairs");
                }
                let (mut path, share) = (PathReadings::new((a, b)), speed(end(a), end(b)));
                path.broken = (share == 0.0).then(|| Failure::failed("no answer"));
                for sender in (0..2).filter(|_| share > 0.0) {
                    let median = HEALTHY * share * (0.98 + 0.04 * noise.f64());
                    let gbps = Stat { median, spread: 0.0, samples: 10 };
                    let written = Written { gbps, shape: self.settings.shape() };
                    let (memory, faults) = (Memory::Gpu, Default::default());
                    path.writes.push(WriteReading { memory, sender, written, faults });
                }
                alter(&mut path);
                judge.record(path);
            }
        }
        unreachable!()
    }
}

/// These ports run at these shares. Loopback bypasses the link, and so is healthy.
pub fn bad_links(bad: &[(End, f64)]) -> impl Fn(End, End) -> f64 {
    move |a, b| {
        let involved = bad.iter().filter(|(end, _)| a != b && [a, b].contains(end));
        involved.map(|(_, share)| *share).fold(1.0, f64::min)
    }
}
