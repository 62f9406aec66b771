//! What the ports' own state tells, before any traffic.

use fabprov_host::facts::ports::State;
use fabprov_host::facts::rails::{self, Source};
use fabprov_validate::{Code, Suite, Verdict};

use crate::fake::{self, expect, faults, usual_host};
use crate::simulated::Fleet;

#[test]
fn down_slow_and_missing_ports_are_named_and_their_peers_still_tested() {
    let mut fleet = Fleet::new(2, 8);
    fleet.facts[0].ports[1].state = State::Down;
    fleet.facts[1].ports[2].rate_gbps = Some(200.0);
    fleet.facts[1].ports.remove(4);
    let outcome = fleet.test(1, |_, _| 1.0);
    let expected = [
        "rdma-port-missing node1 mlx5_4",
        "rdma-port-down node0 mlx5_1",
        "rdma-link-rate node1 mlx5_2",
    ];
    assert_eq!(outcome.findings(), expected);
    assert_eq!(outcome.validation.findings[2].evidence, "the link is up at 200 of 400 Gb/s");
}

#[test]
fn a_profile_fails_a_fleet_whose_links_all_came_up_at_half_rate() {
    let mut host = usual_host();
    host.read.facts.ports.iter_mut().for_each(|port| port.rate_gbps = Some(200.0));
    let found = fake::Fleet::of(vec![host; 2]).validate(&[Suite::Rdma]);
    assert_eq!(Vec::from_iter(found.findings.iter().map(|it| it.code)), [Code::RDMA_LINK_RATE; 16]);
}

#[test]
fn a_fleet_that_is_faster_than_its_profile_sets_the_rate() {
    let mut fleet = fake::Fleet::usual(3);
    let ports = fleet.hosts.iter_mut().flat_map(|host| &mut host.read.facts.ports);
    ports.skip(1).for_each(|port| port.rate_gbps = Some(800.0));
    assert_eq!(faults(&fleet.validate(&[Suite::Rdma])), ["rdma-link-rate a mlx5_0"]);
}

#[test]
fn hosts_without_ports_do_not_pass() {
    assert_eq!(Fleet::new(2, 0).test(1, |_, _| 1.0).validation.verdict, Verdict::Incomplete);
}

#[test]
fn the_inventory_s_ports_are_the_only_rails_and_each_keeps_its_gpu() {
    let host = fake::Machine::build("two-ports-a-gpu").read();
    let fleet =
        fake::Fleet::of(vec![host; 2]).with("rdma.ports = ['mlx5_1', 'mlx5_2:1', 'mlx5_15']");
    let found = fleet.validate(&[Suite::Rdma]);
    expect(&found, "Pass: Pass Pass", &[]);
    assert_eq!(found.coverage.iter().find(|row| row.check == "gpu-memory").unwrap().subjects, 6);
    let misnamed = fleet.with("rdma.ports = ['mlx5_1', 'mlx5_99']").validate(&[Suite::Rdma]);
    expect(
        &misnamed,
        "Fail: Fail Fail",
        &["rdma-port-missing a mlx5_99", "rdma-port-missing b mlx5_99"],
    );
}

#[test]
fn hcas_names_one_port_of_a_card_and_both_are_tested() {
    let mut host = fake::Machine::build("two-ports-a-gpu").read();
    host.read.facts.hcas_source = Some(Source::Inventory);
    let found = fake::Fleet::of(vec![host; 2]).validate(&[Suite::Rdma]);
    expect(&found, "Pass: Pass Pass", &[]);
    assert_eq!(found.coverage.iter().find(|row| row.check == "gpu-memory").unwrap().subjects, 32);
}

#[test]
fn an_adapter_that_was_missing_at_boot_is_named_by_its_address() {
    let machine = fake::Machine::build("eight-rails-and-storage");
    let mut damaged = machine.read_without(&[&machine.parts[5]]);
    // The kernel has numbered the rest without a gap.
    let facts = &mut damaged.read.facts;
    facts
        .ports
        .iter_mut()
        .enumerate()
        .for_each(|(number, port)| port.device = format!("mlx5_{number}"));
    facts.layout = rails::read(&machine.node.path(""), &facts.gpus, &facts.ports, &facts.nccl);
    let mut fleet = fake::Fleet::of(vec![machine.read(), machine.read(), damaged]);
    fleet.hosts[2].read.machine = fleet.hosts[0].read.machine.clone();
    let found = fleet.validate(&[Suite::Rdma]);
    expect(&found, "Fail: Pass Pass Fail", &["rdma-port-missing c"]);
    assert_eq!(
        found.findings[0].evidence,
        "other hosts have mlx5_2 at 0003:41:00.0, for GPU 2; this one does not"
    );
}
