//! The `health` suite through the agent, on hosts with a real firewall, initramfs and packages.

use std::process::Command;

use crate::lab::{Host, Lab, Run};

const STAND_INS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/health");

/// Gives a host the sysfs of eight GPUs and eight adapters.
pub fn make_hardware(host: &Host) {
    host.sh(&std::fs::read_to_string(format!("{STAND_INS}/make-hardware")).unwrap());
}

/// Each finding as `code subject: evidence`.
#[track_caller]
pub fn findings(run: &Run) -> Vec<String> {
    let findings: Vec<fabprov_validate::Finding> =
        serde_json::from_value(run.json()["findings"].take()).unwrap();
    findings.iter().map(|it| format!("{} {}: {}", it.code.id(), it.subject, it.evidence)).collect()
}

#[track_caller]
pub fn assert_found(findings: &[String], start: &str, part: &str) {
    let is_it = |finding: &String| finding.starts_with(start) && finding.contains(part);
    assert!(findings.iter().any(is_it), "no `{start} … {part}` in {findings:#?}");
}

fn validate(lab: &Lab, code: i32) -> Vec<String> {
    findings(&lab.fabprov(&["validate", "--suite", "health", "--json"]).expect_code(code))
}

#[test]
fn a_firewall_a_half_done_upgrade_and_a_cut_initramfs_are_found() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.inventory("");
    lab.on_each_host(Host::install_gpu_stand_ins);
    let absent = ["no-gpu", "no-rdma-port"];
    let quiet = validate(&lab, 4);
    assert!(quiet.iter().all(|it| absent.iter().any(|code| it.starts_with(code))), "{quiet:#?}");

    lab.host(1).sh("apt-get update -qq && apt-get install -qq nvidia-driver-570=570.133.20-1");
    lab.host(2).sh("truncate --size=-4096 /boot/initrd.img-*
        nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }'
        nft add rule inet wall in ip saddr 192.0.2.1 tcp flags '&' '(syn|ack)' == syn tcp dport != 22 reject with tcp reset");
    let found = validate(&lab, 1);
    assert_found(&found, "driver-stale node1", "570.124.06 is loaded, but 570.133.20");
    assert_found(&found, "initramfs-broken node2", "cut short");
    assert_found(&found, "bootstrap-blocked node1 to node2", "ephemeral");
    assert_eq!(found.len(), quiet.len() + 3, "{found:#?}");
}

#[test]
fn a_broken_nvml_hides_no_bad_port() {
    let Some(lab) = Lab::hosts(1) else { return };
    let (host, library) = (lab.host(1), lab.dir().join("nvml.so"));
    let source = format!("{STAND_INS}/nvml.c");
    let built = Command::new("cc").args(["-shared", "-fPIC", &source, "-o"]).arg(&library).status();
    assert!(built.unwrap().success());
    host.write("/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1", std::fs::read(library).unwrap());
    host.write("/proc/driver/nvidia/version", "NVRM version: STAND-IN 570.124.06\n");
    host.write("/proc/driver/nvidia/params", "EnableStreamMemOPs: 0\n");
    make_hardware(host);
    host.write("/sys/class/infiniband/mlx5_6/ports/1/state", "1: DOWN\n");

    lab.inventory("");
    let found = validate(&lab, 1);
    assert_found(&found, "driver-mismatch node1", "NVML says");
    assert_found(&found, "rdma-port-down node1 mlx5_6", "");

    host.write("/etc/stand-in-fault", "hang");
    lab.inventory("[suites.health]\ndeadline = '2s'");
    let found = validate(&lab, 1);
    assert_found(&found, "bench-hung node1", "reading the GPUs");
    assert_found(&found, "rdma-port-down node1 mlx5_6", "");
    assert!(!host.sh("cat /proc/[0-9]*/cmdline || true").contains("\0bench\0"));
}
