//! What the ports' own state tells, before any traffic.

use fabprov_fleet::profiles::Catalog;
use fabprov_host::facts::gpus::Gpu;
use fabprov_host::facts::ports::{LinkLayer, State};
use fabprov_validate::rdma::fabric::{Fabric, Node};
use fabprov_validate::{Code, Verdict};

use crate::simulated::{Fleet, facts};

#[test]
fn down_slow_and_missing_ports_are_named_and_their_peers_still_tested() {
    let mut fleet = Fleet::new(2, 8);
    fleet.facts[0].ports[1].state = State::Down;
    fleet.facts[1].ports[2].rate_gbps = Some(200.0);
    fleet.facts[1].ports.remove(4);
    let outcome = fleet.test(1, |_, _| 1.0);
    let expected =
        ["rdma-port-missing node1", "rdma-port-down node0 mlx5_1", "rdma-link-rate node1 mlx5_2"];
    assert_eq!(outcome.findings(), expected);
    assert_eq!(outcome.validation.findings[2].evidence, "the link is up at 200 of 400 Gb/s");
}

#[test]
fn a_profile_fails_a_fleet_whose_links_all_came_up_at_half_rate() {
    let catalog = Catalog::load("/nonexistent".as_ref()).unwrap();
    let mut facts = facts(8);
    facts.ports.iter_mut().for_each(|port| port.rate_gbps = Some(200.0));
    let node = Node { name: "a", facts: &facts, profile: catalog.get("crusoe-h100").ok() };
    let codes = Fabric::survey(&[node], &Default::default()).findings.into_iter().map(|f| f.code);
    assert_eq!(codes.collect::<Vec<_>>(), [Code::RDMA_LINK_RATE; 8]);
}

#[test]
fn hosts_without_ports_do_not_pass() {
    assert_eq!(Fleet::new(2, 0).test(1, |_, _| 1.0).validation.verdict, Verdict::Incomplete);
}

#[test]
fn a_port_that_serves_no_gpu_is_left_out() {
    let mut fleet = Fleet::new(2, 3);
    for facts in &mut fleet.facts {
        facts.ports[0].state = State::Down;
        facts.hcas = vec!["mlx5_1".into(), "mlx5_1".into(), "mlx5_2".into()];
    }
    let fabric = fleet.fabric();
    assert_eq!((fabric.members.len(), fabric.findings.len()), (4, 0));
}

#[test]
fn the_untested_port_of_a_two_port_adapter_is_named() {
    let mut fleet = Fleet::new(1, 3);
    for (port, pci) in fleet.facts[0].ports.iter_mut().zip(["05:00.0", "05:00.1", "09:00.0"]) {
        port.pci = Some(format!("0000:{pci}"));
    }
    fleet.facts[0].hcas = vec!["mlx5_0".into()];
    let findings = fleet.fabric().findings;
    assert_eq!(
        Vec::from_iter(findings.iter().map(|it| &*it.evidence)),
        ["up, but not tested: mlx5_1"]
    );
}

#[test]
fn a_guess_gives_gpus_only_to_the_ports_under_test() {
    let mut fleet = Fleet::new(1, 4);
    fleet.facts[0].ports[0].link_layer = LinkLayer::Ethernet;
    fleet.facts[0].gpus = ["a", "b"].map(|pci| Gpu { pci: pci.into(), ..Gpu::default() }).into();
    let fabric = fleet.fabric();
    let gpus = fabric.members.iter().map(|member| (member.gpu.unwrap(), member.shares_gpu));
    assert_eq!(Vec::from_iter(gpus), [("a", true), ("b", false), ("a", true)]);
}
