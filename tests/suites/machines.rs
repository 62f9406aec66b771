//! Every kind of machine in `machines/`, whole and with one part lost or degraded at a time.

use fabprov_host::facts::rails::Role;
use fabprov_validate::{CheckResult, Code, Severity, Suite, Validation, Verdict};

use crate::fake::{Fleet, Host, Machine, Part, expect, faults, settings, verdicts};

fn validate(hosts: Vec<Host>, suites: &[Suite]) -> Validation {
    Fleet::of(hosts).validate(suites)
}

/// Only `c` is blamed, with one code, and every finding names the part by one of `names`.
#[track_caller]
fn expect_named(whole: &Host, damaged: Host, code: Code, names: &[&str]) {
    let found = validate(vec![whole.clone(), whole.clone(), damaged], Suite::DEFAULT);
    let mut faults = found.findings.iter().filter(|finding| finding.severity != Severity::Warning);
    let is_right = faults.all(|finding| {
        let text = format!("{} {} ", finding.subject, finding.evidence).replace([',', ';'], " ");
        let is_named = |name: &&str| text.contains(&format!("{name} "));
        finding.code == code && finding.subject.hosts() == ["c"] && names.iter().any(is_named)
    });
    let is_right = is_right && verdicts(&found) == "Fail: Pass Pass Fail";
    assert!(is_right, "{names:?}\n{}", fabprov::ui::findings::render(&found));
}

fn cards(machine: &Machine) -> Vec<Vec<&Part>> {
    let ports: Vec<_> = machine.parts.iter().filter(|part| part.port.is_some()).collect();
    ports.chunk_by(|a, b| a.pci[..10] == b.pci[..10]).map(<[_]>::to_vec).collect()
}

fn is_rail(part: &Part) -> bool {
    part.port.as_ref().is_some_and(|(_, role)| *role == Role::Rail)
}

fn check(name: &str) {
    let machine = Machine::build(name);
    let whole = machine.read();
    let facts = &whole.read.facts;
    assert_eq!(settings("").profiles.of(facts).unwrap().name, machine.design.profile);
    for (port, role) in machine.parts.iter().flat_map(|part| &part.port) {
        let placement = facts.layout.ports.iter().find(|it| it.port == *port).unwrap();
        assert_eq!((port, placement.role), (port, *role));
    }
    let healthy = validate(vec![whole.clone(); 3], Suite::DEFAULT);
    expect(&healthy, "Pass: Pass Pass Pass", &[]);
    let others =
        healthy.coverage.iter().filter(|row| row.suite == "rdma" && row.check == "other-ports");
    let left_out = machine.parts.iter().filter(|part| part.port.is_some() && !is_rail(part));
    assert_eq!(others.map(|row| row.subjects).sum::<usize>(), 3 * left_out.count());

    for gpu in machine.parts.iter().filter(|part| part.port.is_none()) {
        expect_named(&whole, machine.read_without(&[gpu]), Code::GPU_MISSING, &[&gpu.pci]);
    }
    for card in cards(&machine) {
        let damaged = machine.read_without(&card);
        let rails: Vec<_> =
            card.iter().filter(|part| is_rail(part)).map(|part| &*part.pci).collect();
        if rails.is_empty() {
            expect(
                &validate(vec![whole.clone(), whole.clone(), damaged], Suite::DEFAULT),
                "Pass: Pass Pass Pass",
                &[],
            );
        } else {
            expect_named(&whole, damaged, Code::RDMA_PORT_MISSING, &rails);
        }
    }
    for port in
        facts.ports.iter().filter(|port| facts.layout.rails().any(|it| it.port == port.name()))
    {
        let (name, half) = (port.name(), format!("{} Gb/sec", port.rate_gbps.unwrap() / 2.0));
        let subject = format!("c {name}");
        expect_named(
            &whole,
            machine.read_with(&name, "state", "1: DOWN"),
            Code::RDMA_PORT_DOWN,
            &[&subject],
        );
        expect_named(
            &whole,
            machine.read_with(&name, "rate", &half),
            Code::RDMA_LINK_RATE,
            &[&subject],
        );
    }
}

macro_rules! machines {
    ($($name:ident)*) => {
        $(#[test]
        fn $name() {
            check(&stringify!($name).replace('_', "-"));
        })*

        #[test]
        fn every_description_is_tried() {
            assert_eq!(Machine::names(), [$(stringify!($name).replace('_', "-"),)*]);
        }
    };
}

machines! {
    efa
    eight_rails_and_storage
    four_gpus_without_nvswitch
    grace_blackwell
    one_adapter_for_two_gpus
    pcie_cards
    roce_with_front_end_on_the_switches
    second_ports_uncabled
    storage_of_the_rails_model
    two_gpus_a_switch
    two_ports_a_gpu
    vm_with_a_shipped_file
    vm_with_no_map
    vm_with_topologyd
}

/// With no whole host to compare with, the rest of the board has to tell.
#[test]
fn a_fleet_that_has_all_lost_the_same_part_does_not_look_like_a_smaller_machine() {
    // Two adapters or eight cards may be all that such a machine has.
    for name in Machine::names().iter().filter(|name| *name != "pcie-cards") {
        let machine = Machine::build(name);
        let gpu = machine.parts.iter().find(|part| part.port.is_none()).unwrap();
        let card = cards(&machine).into_iter().filter(|card| is_rail(card[0])).nth(1).unwrap();
        for (lost, code) in [(vec![gpu], "gpu-missing"), (card, "rdma-port-missing")] {
            let found = validate(vec![machine.read_without(&lost); 2], &[Suite::Health]);
            assert_eq!(faults(&found), [format!("{code} a"), format!("{code} b")], "{name}");
        }
    }
    let machine = Machine::build("roce-with-front-end-on-the-switches");
    let half: Vec<_> = machine.parts.iter().filter(|part| part.port.is_none()).skip(4).collect();
    assert_eq!(
        faults(&validate(vec![machine.read_without(&half)], &[Suite::Health])),
        ["gpu-missing a"]
    );
}

#[test]
fn one_host_with_a_further_adapter_does_not_make_the_others_short_of_one() {
    let machine = Machine::build("two-ports-a-gpu");
    let second_ports: Vec<_> =
        machine.parts.iter().filter(|part| part.pci.ends_with(".1")).collect();
    let (mut usual, mut fuller) = (machine.read_without(&second_ports), machine.read());
    (usual.read.facts.cloud, fuller.read.facts.cloud) = (None, None);
    let fleet = Fleet::of(vec![usual.clone(), usual, fuller]).with("rdma.line_rate = 200");
    assert_eq!(fleet.validate(&[Suite::Health]).verdict, Verdict::Pass);
}

#[test]
fn efa_is_checked_by_health_and_measured_by_nccl() {
    let found = validate(vec![Machine::build("efa").read(); 3], &[Suite::Rdma, Suite::Nccl]);
    expect(&found, "Pass: Pass Pass Pass", &[]);
    let bandwidth = found.coverage.iter().find(|row| row.check == "bandwidth").unwrap();
    assert_eq!((bandwidth.result, bandwidth.subjects), (CheckResult::NotApplicable, 96));
    let ring = found.measurements.iter().rfind(|it| it.floor.is_some()).unwrap();
    assert_eq!(ring.floor.as_ref().unwrap().value, 300.0);
}
