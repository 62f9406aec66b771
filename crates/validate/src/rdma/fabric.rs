//! Decides from the facts which ports form the fabric, and which of them are fit to test.

use std::collections::BTreeSet;

use fabprov_fleet::profiles::Profile;
use fabprov_host::facts::Facts;
use fabprov_host::facts::ports::{LinkLayer, Port, State};

use super::Settings;
use super::locate::Seat;
use crate::{Code, Finding, Subject, figure};

pub struct Node<'a> {
    pub name: &'a str,
    pub facts: &'a Facts,
    pub profile: Option<&'a Profile>,
}

/// A port that is up at its full rate.
#[derive(Clone, Debug)]
pub struct Member<'a> {
    pub seat: Seat,
    pub subject: Subject,
    pub port: &'a Port,
    /// The PCI address of its GPU.
    pub gpu: Option<&'a str>,
    /// Whether another port of the test uses that GPU too.
    pub shares_gpu: bool,
    pub profile: Option<&'a Profile>,
    pub line_rate: f64,
}

#[derive(Default)]
pub struct Fabric<'a> {
    pub members: Vec<Member<'a>>,
    pub findings: Vec<Finding>,
}

impl<'a> Fabric<'a> {
    pub fn survey(nodes: &[Node<'a>], settings: &Settings) -> Self {
        let names: Vec<_> = nodes.iter().map(|node| port_names(node.facts, settings)).collect();
        let fullest = names.iter().max_by_key(|names| names.len()).cloned().unwrap_or_default();
        let tested = nodes.iter().zip(&names).map(|(node, names)| named(node.facts, names));
        let tested: Vec<_> = tested.collect();
        let active = tested.iter().flatten().filter(|port| port.state == State::Active);
        let fastest = active.filter_map(|port| port.rate_gbps).reduce(f64::max);

        let mut fabric = Self::default();
        for (host, (node, names)) in nodes.iter().zip(&names).enumerate() {
            fabric.count_ports(node, names.len(), fullest.len(), settings);
            let line_rate = settings.line_rate.map(|rate| rate.0);
            let line_rate = line_rate.or_else(|| node.profile?.port_gbps).or(fastest);
            // By name where possible, so that a missing adapter does not shift the rest.
            let by_name = names.iter().all(|name| fullest.contains(name));
            for (position, name) in names.iter().enumerate() {
                let rail =
                    fullest.iter().position(|full| by_name && full == name).unwrap_or(position);
                fabric.admit(node, &tested[host], name, Seat { host, rail }, line_rate);
            }
            if settings.ports.is_empty() {
                fabric.findings.extend(skipped_ports(node, &tested[host]));
            }
        }
        // A lone host's ports can only meet each other, through the switch.
        if fabric.members.iter().map(|member| member.seat.host).collect::<BTreeSet<_>>().len() == 1
        {
            fabric.members.iter_mut().for_each(|member| member.seat.rail = 0);
        }
        fabric
    }

    fn count_ports(
        &mut self,
        node: &Node,
        count: usize,
        most_in_fleet: usize,
        settings: &Settings,
    ) {
        let subject = Subject::host(node.name);
        let profile = node.profile.filter(|_| settings.ports.is_empty());
        let (expected, by) = match profile.and_then(|profile| Some((profile.ports?, &profile.name)))
        {
            Some((ports, name)) => (ports, format!("profile {name} has")),
            None => (most_in_fleet, "other hosts have".to_owned()),
        };
        if count < expected {
            let evidence = format!("{count} fabric ports; {by} {expected}");
            self.findings.push(Finding::new(Code::RDMA_PORT_MISSING, subject.clone(), evidence));
        } else if count == 0 {
            let evidence = "/sys/class/infiniband lists no port";
            self.findings.push(Finding::new(Code::NO_RDMA_PORT, subject.clone(), evidence));
        }
        if count > 0 && node.facts.gpus.len() > 1 && node.facts.hcas.is_empty() {
            let evidence = "ports were matched to GPUs by NUMA node and order";
            self.findings.push(Finding::new(Code::RDMA_RAILS_GUESSED, subject, evidence));
        }
    }

    fn admit(
        &mut self,
        node: &Node<'a>,
        tested: &[&Port],
        name: &str,
        seat: Seat,
        line_rate: Option<f64>,
    ) {
        let subject = Subject::port(node.name, name);
        let Some(port) = node.facts.ports.iter().find(|port| port.is_named(name)) else {
            let evidence = "it is not in /sys/class/infiniband";
            return self.findings.push(Finding::new(Code::RDMA_PORT_MISSING, subject, evidence));
        };
        let finding = match (port.state, port.rate_gbps, line_rate) {
            (State::Active, Some(rate), Some(line)) if rate < line => {
                let evidence =
                    format!("the link is up at {} of {} Gb/s", figure(rate), figure(line));
                Finding::new(Code::RDMA_LINK_RATE, subject, evidence)
            }
            (State::Active, _, Some(line_rate)) => {
                let gpu_of = |port| gpu_of(node.facts, tested, port);
                let (gpu, profile) = (gpu_of(port), node.profile);
                let shares_gpu = tested.iter().any(|&other| other != port && gpu_of(other) == gpu);
                let member = Member { seat, subject, port, gpu, shares_gpu, profile, line_rate };
                return self.members.push(member);
            }
            (State::Active, _, None) => Finding::new(Code::UNSUPPORTED, subject, "it has no rate")
                .fix("set `line_rate` under [suites.rdma]"),
            (state, ..) => {
                let physical = port.physical_state.as_deref().unwrap_or("unknown");
                let evidence = format!("its state is {state:?}, and its link's is {physical}");
                let finding = Finding::new(Code::RDMA_PORT_DOWN, subject, evidence);
                match state {
                    State::Init => finding
                        .cause("no subnet manager has configured the port")
                        .fix("start the subnet manager; in a cloud, attach the VM to a partition"),
                    _ => finding,
                }
            }
        };
        self.findings.push(finding);
    }
}

/// Those of the settings, else those of the GPUs, else all InfiniBand ports, else all.
pub fn port_names(facts: &Facts, settings: &Settings) -> Vec<String> {
    let mut names = match [&settings.ports, &facts.hcas].into_iter().find(|names| !names.is_empty())
    {
        Some(names) => names.clone(),
        None => {
            let infiniband = |port: &Port| port.link_layer == LinkLayer::InfiniBand;
            let any = facts.ports.iter().any(infiniband);
            facts.ports.iter().filter(|port| !any || infiniband(port)).map(Port::name).collect()
        }
    };
    let mut seen = BTreeSet::new();
    names.retain(|name| seen.insert(name.clone()));
    names
}

pub fn named<'a>(facts: &'a Facts, names: &[String]) -> Vec<&'a Port> {
    facts.ports.iter().filter(|port| names.iter().any(|name| port.is_named(name))).collect()
}

/// Ports that are up on the adapters under test, as the second of a two-port card is.
fn skipped_ports(node: &Node, tested: &[&Port]) -> Option<Finding> {
    fn slot(port: &Port) -> Option<&str> {
        Some(port.pci.as_deref()?.rsplit_once('.')?.0)
    }
    let slots: BTreeSet<_> = tested.iter().filter_map(|port| slot(port)).collect();
    let skipped = node.facts.ports.iter().filter(|port| {
        let is_sibling = slot(port).is_some_and(|slot| slots.contains(slot));
        is_sibling && port.state == State::Active && !tested.contains(port)
    });
    let skipped: Vec<_> = skipped.map(Port::name).collect();
    (!skipped.is_empty()).then(|| {
        let evidence = format!("up, but not tested: {}", skipped.join(" "));
        Finding::new(Code::RDMA_PORT_SKIPPED, Subject::host(node.name), evidence)
    })
}

fn gpu_of<'a>(facts: &'a Facts, tested: &[&Port], port: &Port) -> Option<&'a str> {
    let mapped = facts.hcas.iter().zip(&facts.gpus).find(|(name, _)| port.is_named(name));
    let guessed = || {
        let mut near: Vec<_> =
            facts.gpus.iter().filter(|gpu| gpu.numa_node == port.numa_node).collect();
        if near.is_empty() {
            near.extend(&facts.gpus);
        }
        let siblings = tested.iter().filter(|other| other.numa_node == port.numa_node);
        let position = siblings.take_while(|other| **other != port).count();
        near.get(position.checked_rem(near.len())?).copied()
    };
    mapped.map(|(_, gpu)| gpu).or_else(guessed).map(|gpu| gpu.pci.as_str())
}
