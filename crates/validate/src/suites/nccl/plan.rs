//! Which jobs to run, and what each of their figures is held to.

use std::collections::BTreeSet;

use fabprov_model::bench::nccl::Operation::{self, AllReduce, AllToAll};
use fabprov_model::metric::Metric;

use super::floor;
use super::readings::{NodeReadings, Row};
use super::settings::Settings;
use crate::results::{Conditions, Detail, Measurement, Subject};
use crate::topology::Node;

pub const WITHIN: [&str; 2] = ["node_all_reduce", "node_all_to_all"];
pub const BETWEEN: [&str; 4] = ["all_reduce", "all_to_all", "ring_all_reduce", NETWORK];
pub const NETWORK: &str = "network";

/// Sizes rise fourfold, and from 1 GiB, less what rounding to the ranks takes, they fill the links.
const LARGE_BYTES: usize = 1 << 29;

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    /// Two ranks take turns on one GPU, as if they were two hosts joined by loopback.
    SharedGpu,
    OneNode,
    AllNodes,
}

#[derive(Clone, Copy)]
pub struct Sweep {
    pub check: &'static str,
    pub operation: Operation,
    pub metric: Metric,
}

#[derive(Clone)]
pub struct Plan<'a> {
    /// Each with its position among the suite's hosts.
    pub hosts: Vec<(usize, &'a Node<'a>)>,
    pub placement: Placement,
    pub is_ring: bool,
    pub sweeps: Vec<Sweep>,
}

impl<'a> Plan<'a> {
    pub fn within(nodes: &[&'a Node<'a>], host: usize) -> Self {
        let node = nodes[host];
        Self {
            hosts: vec![(host, node)],
            placement: if node.gpus() == 1 { Placement::SharedGpu } else { Placement::OneNode },
            is_ring: false,
            sweeps: vec![
                Sweep { check: WITHIN[0], operation: AllReduce, metric: Metric::NodeAllReduce },
                Sweep { check: WITHIN[1], operation: AllToAll, metric: Metric::NodeAllToAll },
            ],
        }
    }

    /// Over the nodes whose own job finished: one that can't start would stop all the others.
    pub fn between(nodes: &[&'a Node<'a>], read: &[NodeReadings]) -> Vec<Self> {
        let fit = nodes.iter().copied().enumerate().zip(read).filter(|(_, it)| it.job.is_finished);
        let (hosts, domains): (Vec<_>, BTreeSet<_>) =
            fit.map(|(host, it)| (host, &it.nvlink_domain)).unzip();
        let [(_, first), _, ..] = hosts[..] else { return Vec::new() };
        let ranks: usize = hosts.iter().map(|(_, node)| node.gpus()).sum();
        let reduce = match first.profile.and_then(|profile| profile.nvlink_domain_gpus) {
            Some(most) if ranks > most || domains.len() > 1 => Metric::CrossDomainAllReduce,
            _ if hosts.len() == 2 => Metric::PairAllReduce,
            _ => Metric::FleetAllReduce,
        };
        let sweeps = vec![
            Sweep { check: BETWEEN[0], operation: AllReduce, metric: reduce },
            Sweep { check: BETWEEN[1], operation: AllToAll, metric: Metric::FleetAllToAll },
        ];
        let default = Self { hosts, placement: Placement::AllNodes, is_ring: false, sweeps };
        // Trees can hide a slow port; a ring is as slow as its slowest link.
        let sweeps =
            vec![Sweep { check: BETWEEN[2], operation: AllReduce, metric: Metric::RingAllReduce }];
        let ring = Self { is_ring: true, sweeps, ..default.clone() };
        vec![default, ring]
    }

    /// Each as a host and its GPU.
    pub fn ranks(&self) -> Vec<(usize, usize)> {
        match self.placement {
            Placement::SharedGpu => vec![(self.hosts[0].0, 0); 2],
            _ => (self.hosts.iter())
                .flat_map(|&(host, node)| (0..node.gpus()).map(move |gpu| (host, gpu)))
                .collect(),
        }
    }

    pub fn subject(&self) -> Subject {
        match self.hosts[..] {
            [(_, node)] => node.subject(),
            _ => Subject::Fleet,
        }
    }

    pub fn measurement(&self, metric: Metric, row: &Row, nccl_version: i32) -> Measurement {
        let ranks = self.ranks().len();
        let seconds = row.bytes as f64 * row.operation.bus_factor(ranks) / row.busbw.median / 1e9;
        let detail = Some(Detail::Collective {
            microseconds: seconds * 1e6,
            algbw: row.bytes as f64 / seconds / 1e9,
            wrong: row.faults.count,
            nccl_version,
        });
        let loopback = self.placement == Placement::SharedGpu;
        let settings = Conditions {
            bytes: Some(row.bytes),
            ranks: Some(ranks),
            loopback,
            ..Conditions::default()
        };
        Measurement { detail, ..Measurement::new(metric, self.subject(), settings, row.busbw) }
            .on_hosts(self.hosts.iter().map(|(_, node)| node.name))
    }

    /// For the last size of a sweep. Only the user's own floor holds for one that is too small.
    pub fn with_floor(&self, last: Measurement, settings: &Settings) -> Measurement {
        let nodes: Vec<_> = self.hosts.iter().map(|(_, node)| *node).collect();
        let usual = || floor::of_job(&nodes, last.metric).filter(|_| fills_links(&last));
        let floor = settings.floors.get(last.metric, None).or_else(usual);
        Measurement { floor: floor.filter(|_| self.placement != Placement::SharedGpu), ..last }
    }
}

pub fn fills_links(measurement: &Measurement) -> bool {
    measurement.ends_sweep() || measurement.settings.bytes > Some(LARGE_BYTES)
}
