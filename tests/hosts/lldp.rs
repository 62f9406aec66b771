//! `fabprov fabric` with the real lldpd as the switches, and its topology.conf in the real Slurm.

use std::path::Path;

use crate::lab::{Host, Lab, say_skipped};

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/usr");

/// STAND-IN for the sysfs of two RoCE adapters. Each is one end of a real veth pair, with a switch at the other.
fn cable(host: &Host, port: usize, leaves: [usize; 2]) {
    host.sh(&format!(
        r#"export LD_LIBRARY_PATH=/opt/tools/lib/$(uname -m)-linux-gnu
        useradd --system _lldpd; mkdir -p /run/lldpd
        mount -t tmpfs -o mode=755 tmpfs /sys/class
        rail=0
        for leaf in {} {}; do
          ip link add rail$rail up type veth peer name swp${{rail}}{port}; ip link set swp${{rail}}{port} up
          port=/sys/class/infiniband/mlx5_$rail/ports/1
          mkdir -p $port/gid_attrs/ndevs /tmp/0000:0$rail:00.0; ln -s /tmp/0000:0$rail:00.0 $port/../../device
          echo '4: ACTIVE' >$port/state; echo Ethernet >$port/link_layer; echo '400 Gb/sec' >$port/rate
          echo rail$rail >$port/gid_attrs/ndevs/0
          printf 'configure %s\n' "system hostname leaf$leaf" "system chassisid chassis$leaf" \
            'lldp portidsubtype ifname' 'lldp tx-interval 1' >/tmp/lldp$rail.conf
          /opt/tools/sbin/lldpd -I swp${{rail}}{port} -u /run/lldp$rail -p /run/lldp$rail.pid \
            -L /opt/tools/sbin/lldpcli -O /tmp/lldp$rail.conf >/dev/null 2>&1
          rail=1
        done"#,
        leaves[0], leaves[1]
    ));
}

#[test]
fn swapped_cables_are_named_and_slurm_takes_the_topology() {
    let Some(lab) = Lab::hosts(4) else { return };
    if !Path::new(TOOLS).join("sbin/lldpd").exists() {
        return say_skipped("lldpd is not unpacked; `make test` does that");
    }
    lab.on_each_host(|host| {
        host.overlay(Path::new(TOOLS), "/opt/tools");
        host.reboot();
    });
    lab.start_slurm(4);
    for (index, leaves) in [[0, 1], [0, 1], [1, 0], [2, 3]].into_iter().enumerate() {
        cable(lab.host(index + 1), index + 1, leaves);
    }
    lab.inventory("");
    lab.fabprov(&["fabric", "--limit", "node[1-2]"]).expect_code(0).says(&[
        "leaf1: 2 host ports",
        "node[1-2] mlx5_1",
        "The map is partial",
    ]);
    lab.fabprov(&["fabric"]).expect_code(1).says(&[
        "FAIL cables-swapped",
        "swap the cables of node3 mlx5_0 (now on leaf1 port swp03) and node3 mlx5_1 (now on leaf0 port swp13)",
    ]);

    let head = lab.host(4);
    head.write("/etc/slurm/topology.conf", lab.fabprov(&["fabric", "--slurm-topology"]).stdout);
    head.sh("scontrol shutdown slurmctld; while pgrep -x -r S,R,D slurmctld; do sleep 0.1; done; echo TopologyPlugin=topology/tree >>/etc/slurm/slurm.conf; slurmctld");
    head.wait_until("scontrol show topology | grep -q spine0");
    let shown = head.sh("scontrol show topology");
    assert!(shown.contains("SwitchName=leaf0 Level=0 LinkSpeed=1 Nodes=node[1-3]"), "{shown}");
    assert!(shown.contains("Nodes=node[1-4] Switches=leaf[0-1]"), "{shown}");
}
