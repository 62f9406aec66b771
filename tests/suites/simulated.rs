//! A simulated fabric: a stand-in for the benchmark, under the real pairing and judging.

use std::collections::BTreeSet;

use fabprov_host::facts::ports::{LinkLayer, Port, State};
use fabprov_host::facts::{Facts, rails};
use fabprov_model::bench::Failure;
use fabprov_model::bench::rdma::{Changes, Memory, Written};
use fabprov_model::stat::Stat;
use fabprov_validate::rdma::{self, Judge, Member, PathReadings, WriteReading};
use fabprov_validate::topology::{Machine, Node, Wanted, describe};
use fabprov_validate::{HostFacts, Ledger, Readings, Subject, Taken, Validation, judge};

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
        pci: Some(format!("0000:{rail:02x}:00.0")),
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
    pub settings: rdma::Settings,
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
        Self { names, facts: vec![facts(rails); hosts], settings: Default::default() }
    }

    pub fn hosts(&self) -> Vec<HostFacts> {
        let host = |(name, facts): (&String, &Facts)| {
            let layout =
                rails::read("/nonexistent".as_ref(), &facts.gpus, &facts.ports, &facts.nccl);
            HostFacts { name: name.clone(), facts: Facts { layout, ..facts.clone() } }
        };
        self.names.iter().zip(&self.facts).map(host).collect()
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
        let mut readings = Readings { hosts: self.hosts(), ..Readings::default() };
        let nodes = nodes(&readings.hosts);
        let members = rdma::members(&Vec::from_iter(&nodes));
        let taken =
            self.simulate(&members, &mut Judge::new(&members, &self.settings), seed, speed, alter);
        let (rounds, mut settings) = (taken.rounds.len(), crate::fake::settings(""));
        settings.suites.rdma = self.settings.clone();
        readings.suites.rdma =
            Some(Taken { left_out: Vec::new(), was_interrupted: false, readings: taken });
        Outcome { validation: judge(&readings, &settings).conclude(), rounds }
    }

    /// Like [`Self::test`], with only the checks that traffic decides. It is twice as fast.
    pub fn locate(
        &self,
        members: &[Member],
        seed: u64,
        speed: impl Fn(End, End) -> f64,
    ) -> Outcome {
        let (mut judge, mut ledger) = (Judge::new(members, &self.settings), Ledger::default());
        let rounds = self.simulate(members, &mut judge, seed, speed, |_| {}).rounds.len();
        judge.conclude(true, ledger.sheet("rdma"));
        Outcome { validation: ledger.conclude(), rounds }
    }

    fn simulate(
        &self,
        members: &[Member],
        judge: &mut Judge,
        seed: u64,
        speed: impl Fn(End, End) -> f64,
        alter: impl Fn(&mut PathReadings),
    ) -> rdma::Readings {
        let (mut noise, mut rounds) = (fastrand::Rng::with_seed(seed), Vec::new());
        let end = |port: usize| {
            let member = &members[port];
            (member.seat.host, member.port.device["mlx5_".len()..].parse().unwrap())
        };
        while let pairs @ [_, ..] = judge.next_round().as_slice() {
            let (mut busy, mut round) = (vec![false; members.len()], Vec::new());
            for &(a, b) in pairs {
                for port in BTreeSet::from([a, b]) {
                    assert!(!std::mem::replace(&mut busy[port], true), "a port is in two pairs");
                }
                let share = speed(end(a), end(b));
                let mut path = PathReadings {
                    ends: (a, b),
                    broken: (share == 0.0).then(|| Failure::failed("no answer")),
                    gpu_memory: [Some(Ok(None)), Some(Ok(None))],
                    counters: [Some(Changes::default()), Some(Changes::default())],
                    ..PathReadings::default()
                };
                for sender in (0..2).filter(|_| share > 0.0) {
                    let median = HEALTHY * share * (0.98 + 0.04 * noise.f64());
                    let gbps = Stat { median, spread: 0.0, samples: 10 };
                    let written = Written { gbps, shape: self.settings.shape() };
                    let (memory, faults) = (Memory::Gpu, Default::default());
                    path.writes.push(WriteReading { memory, sender, written, faults });
                }
                alter(&mut path);
                judge.record(&path);
                round.push(path);
            }
            rounds.push(round);
        }
        rdma::Readings { rounds, is_finished: true, ..Default::default() }
    }
}

pub fn nodes(hosts: &[HostFacts]) -> Vec<Node<'_>> {
    let machines =
        hosts.iter().map(|HostFacts { name, facts }| Machine { name, facts, profile: None });
    describe(&Vec::from_iter(machines), Wanted::default())
}

/// These ports run at these shares. Loopback bypasses the link, and so is healthy.
pub fn bad_links(bad: &[(End, f64)]) -> impl Fn(End, End) -> f64 {
    move |a, b| {
        let involved = bad.iter().filter(|(end, _)| a != b && [a, b].contains(end));
        involved.map(|(_, share)| *share).fold(1.0, f64::min)
    }
}
