//! The `health` suite on made-up nodes. Each fault must raise its own finding, and no other.

pub mod deepep;
mod faults;
pub mod node;

use std::sync::LazyLock;

use fabprov_host::facts::health::KernelLog;
use fabprov_model::bench::FailureKind;
use fabprov_model::bench::gpu::{Absent, DriverStatus};
use fabprov_validate::{Finding, HostFacts, Readings, Taken, Validation, Verdict, judge};
use node::{Kind, Node, Read, UPTIME};

use crate::fake::{NAMES, settings};

/// The hosts are named a, b, c.
fn validate(fleet: &[&Read], health: &str) -> Validation {
    let host =
        |(read, name): (&&Read, &str)| HostFacts { name: name.into(), facts: read.facts.clone() };
    let mut readings =
        Readings { hosts: fleet.iter().zip(NAMES).map(host).collect(), ..Readings::default() };
    let read = fleet.iter().map(|read| read.readings()).collect();
    readings.suites.health =
        Some(Taken { left_out: Vec::new(), was_interrupted: false, readings: read });
    judge(
        &readings,
        &settings(&format!(
            "[health]
{health}"
        )),
    )
    .conclude()
}

/// Of a fleet in which `c` is damaged.
fn among_healthy(kind: Kind, damage: impl FnOnce(&mut Node)) -> Vec<Finding> {
    static HEALTHY: LazyLock<[Read; 2]> =
        LazyLock::new(|| [Kind::BareMetal, Kind::Vm].map(|kind| Node::new(kind).read()));
    let (healthy, mut node) = (&HEALTHY[kind as usize], Node::new(kind));
    damage(&mut node);
    validate(&[healthy, healthy, &node.read()], "").findings
}

/// Each expectation is `code subject: part of the evidence`.
#[track_caller]
fn expect(findings: &[Finding], expected: &[&str]) {
    let is_met = |(finding, expected): (&Finding, &&str)| {
        let (what, evidence) = expected.split_once(": ").unwrap_or((expected, ""));
        format!("{} {}", finding.code.id(), finding.subject) == what
            && finding.evidence.contains(evidence)
    };
    let all_met = findings.len() == expected.len()
        && expected
            .iter()
            .all(|expected| findings.iter().any(|finding| is_met((finding, expected))))
        && findings
            .iter()
            .all(|finding| expected.iter().any(|expected| is_met((finding, expected))));
    assert!(all_met, "expected {expected:#?}, found {findings:#?}");
}

/// Both trees hold the readings that mislead: idle and made-up links, virtual functions with no
/// counters, a guest's IOMMU, DMA-BUF with no peermem, and links that went down while booting.
#[test]
fn healthy_vms_and_bare_metal_raise_nothing() {
    for kind in [Kind::BareMetal, Kind::Vm] {
        expect(&among_healthy(kind, |_| {}), &[]);
        assert_eq!(validate(&[&Node::new(kind).read()], "").verdict, Verdict::Pass);
    }
}

#[test]
fn what_cannot_be_read_is_unknown_and_no_pass() {
    let mut node = Node::new(Kind::BareMetal);
    node.remove("dev/kmsg");
    std::fs::write(node.path("sys/bus/pci/devices/0000:12:00.0/config"), [0; 64]).unwrap();
    node.gpu(1).unread.push("remapped rows: no permission".into());
    let Ok(DriverStatus::Working { gpus, .. }) = &mut node.nvml else { unreachable!() };
    gpus[2] = Err(Absent::Forbidden);
    let validation = validate(&[&node.read()], "accept = ['health-unknown']");
    assert_eq!(validation.verdict, Verdict::Incomplete);
    expect(
        &validation.findings,
        &[
            "health-unknown a: ACS: only root",
            "health-unknown a: Xids: /dev/kmsg",
            "health-unknown a GPU 1: remapped rows: no permission",
            "health-unknown a GPU 2: may not open",
        ],
    );
}

#[test]
fn a_bad_port_is_reported_when_nothing_else_can_be_read() {
    let mut node = Node::new(Kind::Vm);
    node.port("mlx5_2", "state", "1: DOWN");
    node.port("mlx5_3", "rate", "100 Gb/sec (1X NDR)");
    node.nvml = Err(FailureKind::Hung.because("no result"));
    let mut read = node.read();
    read.machine = Err(FailureKind::Hung.because("no answer"));
    read.login = Err(FailureKind::Unreachable.because("the connection ended"));
    expect(
        &validate(&[&read], "").findings,
        &[
            "host-lost a",
            "bench-hung a: reading sysfs",
            "bench-hung a: reading the GPUs",
            "rdma-port-down a mlx5_2",
            "rdma-link-rate a mlx5_3: 100 of 400",
        ],
    );
}

#[test]
fn a_host_with_no_gpu_does_not_pass() {
    let node = Node::new(Kind::Vm);
    (0..node::GPUS)
        .for_each(|gpu| node.remove(format!("sys/bus/pci/devices/{}", node.gpu_pci(gpu))));
    let mut read = node.read();
    read.facts.nvidia.driver = None;
    expect(&validate(&[&read], "").findings, &["no-gpu a"]);
}

#[test]
fn a_lone_host_that_has_lost_a_gpu_or_its_rdma_driver_does_not_pass() {
    let node = Node::new(Kind::BareMetal);
    node.remove(format!("sys/bus/pci/devices/{}", node.gpu_pci(3)));
    node.remove("sys/class/infiniband");
    expect(
        &validate(&[&node.read()], "").findings,
        &["gpu-missing a: 3 GPUs", "rdma-port-missing a: 0000:04:00.0 0000:14:00.0"],
    );
}

#[test]
fn an_accepted_failure_is_still_shown() {
    let node = Node::new(Kind::BareMetal);
    node.pci(&node.gpu_pci(0), "iommu_group/type", "DMA");
    let validation = validate(&[&node.read()], "accept = ['iommu-on']");
    assert_eq!(validation.verdict, Verdict::Pass);
    expect(&validation.findings, &["iommu-on a: accepted in the inventory"]);
}

#[test]
fn an_old_xid_counts_unless_a_window_is_set() {
    let node = Node::new(Kind::Vm);
    node.log(UPTIME - 7200, "NVRM: Xid (PCI:0002:00:01): 119, pid=7, Timeout waiting for GSP");
    expect(&validate(&[&node.read()], "").findings, &["xid-fatal a GPU 1: (2h ago)"]);
    expect(&validate(&[&node.read()], "xid_window = '3h'").findings, &["xid-fatal a GPU 1"]);
    expect(&validate(&[&node.read()], "xid_window = '1h'").findings, &[]);
}

#[test]
fn the_journal_stands_in_for_a_buffer_that_has_overflowed() {
    let node = Node::new(Kind::Vm);
    node.write("dev/kmsg", "6,81234,96400000000,-;veth1: entered promiscuous mode");
    expect(&validate(&[&node.read()], "").findings, &["kernel-log-short a: only 1h"]);
    node.program(
        "usr/bin/journalctl",
        "[    0.000000] a kernel: Linux version 6.8.0\n\
         [  500.100000] a kernel: NVRM: The NVIDIA GPU 0002:00:03.0\n   \
         NVRM: (PCI ID: 10de:2330) installed in this system has\n   \
         NVRM: fallen off the bus and is not responding to commands.",
    );
    expect(&validate(&[&node.read()], "").findings, &["xid-fatal a GPU 3: fallen off the bus"]);
}

#[test]
fn a_flood_of_noise_hides_no_xid() {
    let mut random = fastrand::Rng::with_seed(35);
    let pieces =
        ["NVRM: Xid (PCI:0000:01:00): 13", "NVRM: Xid (", "): ", "[", "]", "inf", "é", "\n ", "\n"];
    for _ in 0..200 {
        let mut noise = || String::from_iter((0..40).map(|_| *random.choice(&pieces).unwrap()));
        let text = format!("{}\n[9.0] NVRM: Xid (PCI:0000:AB:00): 48, DBE\n{}", noise(), noise());
        let xids = KernelLog::from_text(&text, &[]).xids;
        assert!(xids.iter().any(|xid| xid.number == 48 && xid.pci == "0000:ab:00"), "{text}");
    }
}

#[test]
fn of_two_hosts_that_differ_both_are_named() {
    let (old, new) = (Node::new(Kind::Vm).read(), Node::new(Kind::Vm));
    new.write("proc/sys/kernel/osrelease", "6.8.0-61-generic");
    new.remove("boot");
    expect(
        &validate(&[&old, &new.read()], "").findings,
        &["odd-one-out a: b has 6.8.0-61", "odd-one-out b: a has 6.8.0-60"],
    );
}

#[test]
fn bad_settings_are_refused() {
    for (text, message) in [
        ("health.accept = ['acs']", "unknown finding `acs`"),
        ("deepep.tests = []", "at least one"),
        ("deepep.launcher = 'srun'", "unknown variant `srun`"),
        ("deepep.port = 0", "nonzero"),
        ("deepep.env.RANK = '1'", "sets RANK itself"),
        ("deepep.env.'-i A' = '1'", "can't be set"),
        ("deepep.path = 'DeepEP'", "must begin with"),
        ("deepep.floors.gemm = 1", "does not measure"),
    ] {
        let error = toml::from_str::<fabprov_validate::SuiteSettings>(text).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
}
