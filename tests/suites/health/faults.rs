//! The faults of drivers, PCIe, the network and GPUs. Host `c` has each in turn.

use fabprov_host::facts::health::Machine;
use fabprov_model::bench::gpu::{
    Absent, DriverStatus, FabricHealth, FabricStatus, Recovery, Throttle,
};
use fabprov_model::bench::rdma::CounterChange;

use super::node::Kind::{BareMetal, Vm};
use super::node::{DRIVER, GPUS, KERNEL, Node, TOPOLOGY, UPTIME};
use super::{among_healthy, expect, validate};

const NEWER: &str = "570.148.08";
const PROPRIETARY: &str = "x86_64 Kernel Module";

macro_rules! faults {
    ($($name:ident on $kind:ident: $damage:expr => $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            expect(&among_healthy($kind, $damage), &$expected);
        }
    )*};
}

faults! {
    no_gpudirect on Vm: |node| node.banner(PROPRIETARY) => ["gpudirect-missing c"];
    peermem_is_enough on BareMetal: |node| node.banner(PROPRIETARY) => [];
    peermem_built_before_ofed on Vm: |node| {
        node.banner(PROPRIETARY);
        node.modules(KERNEL, DRIVER, &["nvidia.ko:", "nvidia-peermem.ko:", "gdrdrv.ko:"]);
    } => ["peermem-unusable c"];
    driver_upgraded_with_no_reboot on Vm: |node| {
        node.library(NEWER);
        node.modules(KERNEL, NEWER, &["nvidia.ko:", "gdrdrv.ko:"]);
        node.nvml = Ok(DriverStatus::Mismatched);
    } => ["driver-mismatch c: driver 570.133.20 is loaded, but libcuda is 570.148.08"];
    only_nvml_knows_of_a_mismatch on Vm: |node| node.nvml = Ok(DriverStatus::Mismatched)
        => ["driver-mismatch c: NVML says"];
    new_kernel_with_no_modules on Vm: |node| node.modules("6.8.0-100-generic", DRIVER, &[])
        => ["driver-stale c: no gdrdrv module", "driver-stale c: no nvidia module"];
    driver_not_loaded on Vm: |node| node.remove("proc/driver/nvidia") => ["driver-not-loaded c"];
    fabric_manager_of_another_version on BareMetal: |node| {
        node.fabric_manager("570.124.06");
        node.remove("proc/812");
    } => ["fabric-manager-mismatch c: 570.124.06, but driver 570.133.20"];
    fabric_manager_upgraded_while_running on BareMetal: |node| node.fabric_manager(NEWER)
        => ["driver-stale c: Fabric Manager is 570.148.08"];
    fabric_manager_with_no_switch_is_idle on Vm: |node| node.fabric_manager(NEWER) => [];
    fabric_manager_absent on BareMetal: |node| {
        node.remove("usr/bin/nv-fabricmanager");
        node.remove("proc/812");
    } => ["fabric-not-ready c: not installed"];
    fabric_not_ready on Vm: |node| node.gpu(2).fabric = Some(FabricStatus::InProgress)
        => ["fabric-not-ready c GPU 2"];
    gdrdrv_not_rebuilt on Vm: |node| {
        node.remove("sys/module/gdrdrv");
        node.log(20, "gdrdrv: disagrees about version of symbol nvidia_p2p_get_pages");
    } => ["gdrdrv-broken c: disagrees about version"];
    gdrdrv_with_no_device on Vm: |node| node.remove("dev/gdrdrv") => ["gdrdrv-broken c: /dev/gdrdrv"];
    ibgda_options_await_a_reboot on Vm: |node| node.write(
        "etc/modprobe.d/a.conf",
        "options nvidia NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords=\"PeerMappingOverride=1;\"",
    ) => ["ibgda-cpu-assisted c: although modprobe.d sets them"];
    initramfs_cut_short on Vm: |node| node.write("proc/stat", "btime 1") => ["initramfs-broken c"];
    memlock_limited on Vm: |node| node.limits("8388608", "65536") => ["memlock-low c: 64 KiB"];
    memlock_of_jobs_although_root_checks on Vm: |node| {
        node.env.insert(fabprov_host::system::STARTED_LOCALLY.into(), "1".into());
        node.write("proc/self/status", "CapEff:\t000001ffffffffff");
        node.write("proc/77/comm", "slurmd");
        node.write("proc/77/limits", "Max locked memory  8388608  8388608  bytes");
    } => ["memlock-low c: 8 MiB"];
    memlock_lifted_by_a_capability on Vm: |node| {
        node.limits("8388608", "65536");
        node.write("proc/self/status", "CapEff:\t00000000a80465fb");
    } => [];
    stack_unlimited on Vm: |node| node.limits("unlimited", "unlimited") => ["stack-unlimited c"];
}

faults! {
    acs_on on BareMetal: |node| node.config("0000:22:01.0", 0x0d, 0x1d, 0)
        => ["acs-on c: redirect: 0000:22:01.0"];
    iommu_translating on BareMetal: |node| node.pci(&node.gpu_pci(1), "iommu_group/type", "DMA-FQ")
        => ["iommu-on c"];
    ats_off on Vm: |node| node.config(&node.adapter_pci(1), 0x0f, 0, 0) => ["ats-off c mlx5_2"];
    ats_on on Vm: |node| node.config(&node.adapter_pci(1), 0x0f, 0x8000, 0) => [];
    gpu_link_narrow on Vm: |node| node.gpu(3).pcie_width = Some(8) => ["gpu-pcie-link c GPU 3: x8"];
    gpu_in_an_older_slot on Vm: |node| node.gpu(3).best_pcie_generation = Some(4)
        => ["gpu-pcie-link c GPU 3: Gen4"];
    adapter_link_downtrained on BareMetal:
        |node| node.pci(&node.adapter_pci(2), "current_link_width", "8")
        => ["pcie-link c mlx5_3: runs at 32 GT/s x8"];
    adapter_in_a_slot_too_slow on BareMetal: |node| {
        node.pci("0000:22:01.0", "max_link_speed", "16 GT/s");
        node.pci(&node.adapter_pci(2), "current_link_speed", "16 GT/s");
    } => ["pcie-link c mlx5_3: too slow for its 400"];
    switch_uplink_downtrained on BareMetal:
        |node| node.pci("0000:11:00.0", "current_link_speed", "8.0 GT/s PCIe")
        => ["pcie-link c: switch 0000:11:00.0"];
    pcie_errors on BareMetal: |node| {
        node.pci(&node.adapter_pci(0), "aer_dev_correctable", "BadTLP 5000\nTOTAL_ERR_COR 5000");
        node.gpu(1).pcie_replays = Some(900);
    } => ["pcie-errors c GPU 1: 900", "pcie-errors c mlx5_1: 5000 corrected"];
    small_read_request on BareMetal: |node| node.config(&node.adapter_pci(0), 0x01, 0, 2)
        => ["pcie-read-request c mlx5_1: is 512"];
    topology_file_missing on Vm: |node| node.remove(TOPOLOGY) => ["topology-file-wrong c: No such file"];
    topology_file_of_another_type on Vm:
        |node| node.write(TOPOLOGY, "<system><pci busid='0002:00:00.0'/></system>")
        => ["topology-file-wrong c: lacks device 0002:00:01.0"];
    topology_file_unset on Vm: |node| node.remove("etc/nccl.conf") => ["topology-file-unset c"];
    a_typo_lets_ethernet_in on Vm: |node| node.set("NCCL_IB_HCA", "^m1x5_0")
        => ["hca-selection c: mlx5_0 (Ethernet at 100 Gb/s)"];
    a_list_leaves_rails_out on Vm: |node| node.set("NCCL_IB_HCA", "=mlx5_1:1,mlx5_2,mlx5")
        => ["hca-selection c: leaves out mlx5_3 mlx5_4"];
    adapters_turned_off on Vm: |node| node.set("NCCL_IB_DISABLE", "1") => ["nccl-sockets c"];
    adapter_on_the_other_cpu on Vm: |node| node.pci(&node.adapter_pci(0), "numa_node", "1")
        => ["numa-mismatch c GPU 0"];
    slow_governor on BareMetal:
        |node| node.write("sys/devices/system/cpu/cpufreq/policy1/scaling_governor", "powersave")
        => ["cpu-governor c: powersave"];
}

fn rise(machine: &mut Machine, name: &str) {
    let change = CounterChange { name: name.into(), rise: Some(4) };
    machine.links.get_mut("mlx5_2").unwrap().changes.push(change);
}

/// Turns every rail into RoCE with an address in slot 3.
fn roce(node: &Node) {
    for name in (1..=GPUS).map(|rail| format!("mlx5_{rail}")) {
        node.port(&name, "link_layer", "Ethernet");
        for (slot, gid) in
            ["fe80::1", "fe80::1", "::ffff:c000:201", "::ffff:c000:201"].iter().enumerate()
        {
            node.port(&name, &format!("gids/{slot}"), gid);
            node.port(
                &name,
                &format!("gid_attrs/types/{slot}"),
                ["IB/RoCE v1", "RoCE v2"][slot % 2],
            );
        }
    }
}

faults! {
    adapter_missing on BareMetal: |node| node.remove("sys/class/infiniband/mlx5_2")
        => ["rdma-port-missing c mlx5_2: at 0000:14:00.0, for GPU 1", "rdma-port-missing c: no RDMA port: 0000:14:00.0"];
    port_down on Vm: |node| node.port("mlx5_2", "state", "1: DOWN") => ["rdma-port-down c mlx5_2"];
    a_port_outside_the_fabric_may_be_down on Vm: |node| node.port("mlx5_0", "state", "1: DOWN") => [];
    no_subnet_manager on Vm: |node| {
        node.port("mlx5_1", "state", "2: INIT");
        node.port("mlx5_2", "lid", "0xffff");
    } => ["rdma-no-lid c mlx5_2", "rdma-port-down c mlx5_1: Init"];
    low_rate on Vm: |node| node.port("mlx5_4", "rate", "200 Gb/sec (2X NDR)")
        => ["rdma-link-rate c mlx5_4: 200 of 400"];
    link_flaps on Vm: |node| {
        node.log(UPTIME - 9000, &format!("mlx5_core {} ib1: Link down", node.adapter_pci(1)));
        node.log(UPTIME - 60, "infiniband mlx5_2: Port: 1 Link DOWN");
        node.log(UPTIME - 60, &format!("mlx5_core {} ib2: Link down", node.adapter_pci(2)));
        node.log(UPTIME - 60, "infiniband mlx5_3: Port: 1 Link DOWN");
    } => ["rdma-link-flaps c mlx5_2: 2 times"];
    dirty_link_now on Vm: |node| node.tamper = |machine| rise(machine, "symbol_error")
        => ["rdma-link-errors c mlx5_2"];
    dirty_link_in_the_past on BareMetal: |node| {
        node.port("mlx5_1", "counters/symbol_error", "9000");
        node.port("mlx5_2", "counters/link_downed", "255");
    } => [
        "rdma-error-history c mlx5_1: symbol_error is 9000",
        "rdma-error-history c mlx5_2: link_downed is 255",
        "rdma-counters c mlx5_2: at its maximum",
    ];
    packet_loss on Vm: |node| node.tamper = |machine| rise(machine, "packet_seq_err")
        => ["rdma-counters c mlx5_2"];
    in_no_partition on Vm: |node| node.port("mlx5_1", "pkeys/0", "0x0000")
        => ["rdma-partition c mlx5_1: no partition"];
    in_another_partition on Vm: |node| node.port("mlx5_1", "pkeys/0", "0x8456")
        => ["rdma-partition c mlx5_1: 0x8456, while 11 ports"];
    two_limited_members on Vm:
        |node| ["mlx5_1", "mlx5_2"].iter().for_each(|name| node.port(name, "pkeys/0", "0x0123"))
        => ["rdma-partition c mlx5_1: limited", "rdma-partition c mlx5_2: limited"];
    pkey_in_a_later_slot on Vm: |node| {
        node.port("mlx5_1", "pkeys/0", "0x7fff");
        node.port("mlx5_1", "pkeys/1", "0x8123");
    } => ["rdma-pkey-slot c mlx5_1: slot 1"];
    another_partition_in_slot_0 on Vm: |node| {
        node.port("mlx5_1", "pkeys/0", "0x8456");
        node.port("mlx5_1", "pkeys/1", "0x8123");
    } => ["rdma-pkey-slot c mlx5_1: slot 1"];
    no_link_counters on Vm: |node| node.port("mlx5_1", "counters/link_downed", "N/A (no PMA)")
        => ["rdma-counters-unread c mlx5_1"];
    healthy_roce on BareMetal: |node| roce(node) => [];
    roce_with_no_address on BareMetal: |node| {
        roce(node);
        node.remove("sys/class/infiniband/mlx5_3/ports/1/gid_attrs/types/3");
    } => ["rdma-gid c mlx5_3: no RoCE v2 GID"];
    roce_index_that_is_wrong_on_one_port on BareMetal: |node| {
        roce(node);
        node.set("NCCL_IB_GID_INDEX", "3");
        node.port("mlx5_4", "gid_attrs/types/2", "RoCE v2");
        node.port("mlx5_4", "gid_attrs/types/3", "IB/RoCE v1");
    } => ["rdma-gid c mlx5_4: RoCE v1; slot 2"];
    small_mtu on BareMetal: |node| node.mtu = 1024 => ["rdma-mtu c mlx5_1: 1024"];
    bootstrap_on_an_absent_interface on Vm: |node| node.set("NCCL_SOCKET_IFNAME", "eth0")
        => ["bootstrap-interface c: none of ens7"];
    firmware_drift on Vm: |node| {
        node.write("sys/class/infiniband/mlx5_3/fw_ver", "28.39.2048");
        node.gpu(0).vbios = Some("96.00.74.00.01".into());
    } => ["odd-one-out c GPU 0: 11 others have 96.00.99", "odd-one-out c mlx5_3: 28.39.2048"];
}

faults! {
    remapped_rows on Vm: |node| {
        node.gpu(0).rows.as_mut().unwrap().pending = true;
        node.gpu(1).rows.as_mut().unwrap().failed = true;
        node.gpu(2).rows.as_mut().unwrap().corrected = 11;
    } => ["gpu-remap-pending c GPU 0", "gpu-remap-failed c GPU 1", "gpu-many-remaps c GPU 2"];
    uncorrectable_ecc on Vm: |node| node.gpu(1).uncorrected_ecc = Some(1)
        => ["gpu-ecc-uncorrected c GPU 1"];
    xids on Vm: |node| {
        node.log(500, "NVRM: Xid (PCI:0002:00:00): 31, pid=9, name=python3, MMU Fault");
        node.log(600, "NVRM: Xid (PCI:0002:00:00): 31, pid=10, name=python3, MMU Fault");
        node.log(700, "NVRM: Xid (PCI:0002:00:01): 45, pid=9, Ch 00000001 caused by previous Xid 149");
        node.log(800, "NVRM: GPU 0002:00:09.0: GPU has\\x0afallen off the bus.");
        node.log(900, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, Fatal, Link 30 LTSSM Fault");
        node.log(901, "nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 12028, Non-fatal, Link 3");
    } => [
        "xid-fatal c: 0002:00:09: the GPU has fallen off",
        "xid-fatal c: 20034",
        "xid-fatal c GPU 1: previous Xid 149",
        "xid-noted c GPU 0: pid=10, name=python3, MMU Fault (2 times",
        "xid-noted c GPU 1: Xid 45",
    ];
    a_nonfatal_xid_is_noted_and_hides_no_fatal_one on Vm: |node| {
        node.log(500, "NVRM: Xid (PCI:0002:00:00): 145, RLW_CTRL Nonfatal XC0 i0 Link 05 (0x3)");
        node.log(600, "NVRM: Xid (PCI:0002:00:01): 149, NETIR  Fatal   XC0 i0 Link 01 (0x6)");
        node.log(700, "NVRM: Xid (PCI:0002:00:01): 149, NETIR Nonfatal XC0 i0 Link 01 (0x6)");
    } => ["xid-noted c GPU 0: 145", "xid-fatal c GPU 1: Fatal", "xid-noted c GPU 1: Nonfatal"];
    the_recovery_action_comes_from_nvml_or_else_the_log on Vm: |node| {
        let change = "154, GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)";
        (0..2).for_each(|gpu| node.log(500, &format!("NVRM: Xid (PCI:0002:00:0{gpu}): {change}")));
        node.gpu(1).recovery = Some(Recovery::Nothing);
        node.gpu(2).recovery = Some(Recovery::from(2));
    } => ["xid-fatal c GPU 0: 154", "xid-noted c GPU 1: 154", "gpu-needs-recovery c GPU 2: reboot"];
    the_fabric_s_health_mask on Vm: |node| {
        for (gpu, mask) in [0x1aa, 0x1a9, 0x19a, 0x4aa].into_iter().enumerate() {
            node.gpu(gpu).fabric_health = FabricHealth(mask);
        }
    } => [
        "fabric-unhealthy c GPU 1: degraded",
        "fabric-unhealthy c GPU 2: route is unhealthy",
        "fabric-unhealthy c GPU 3: no partition",
    ];
    nvlink_counters_that_cannot_be_read on Vm: |node| node.gpu(1).nvlink_errors = None
        => ["health-unknown c GPU 1: NVLink error counters"];
    a_gpu_that_did_not_start on Vm: |node| {
        node.log(20, "NVRM: GPU 0002:00:02.0: RmInitAdapter failed! (0x62:0x40:1860)");
        let Ok(DriverStatus::Working { gpus, .. }) = &mut node.nvml else { unreachable!() };
        gpus[2] = Err(Absent::Lost("the driver does not list it".into()));
    } => ["gpu-init-failed c GPU 2: 0x62:0x40", "gpu-missing c GPU 2"];
    a_slot_with_little_power on Vm: |node| {
        let message = "mlx5_pcie_event:9:(pid 7): Detected insufficient power on the PCIe slot (27W).";
        node.log(20, &format!("mlx5_core {}: {message}", node.adapter_pci(1)));
    } => ["pcie-power-low c mlx5_2: 27W"];
    throttling on Vm: |node| {
        node.gpu(0).throttle.throttled.insert(Throttle::PowerBrake, 3);
        node.gpu(1).throttle.throttled.insert(Throttle::ClocksSetByUser, 3);
        node.gpu(2).throttle.throttled.extend([(Throttle::HardwareSlowdown, 1), (Throttle::PowerCap, 3)]);
    } => ["gpu-throttled c GPU 0", "gpu-clocks-set c GPU 1"];
    nvlink_down_or_noisy on Vm: |node| {
        node.gpu(1).nvlinks.active = 16;
        node.gpu(2).nvlink_errors = Some(7);
    } => ["nvlink-down c GPU 1: 16 of 18", "nvlink-errors c GPU 2"];
    no_peer_access on Vm: |node| node.gpu(1).unreachable_peers = vec![0, 3] => ["gpu-no-p2p c GPU 1"];
    gpu_off_the_bus on BareMetal: |node| {
        node.remove(format!("sys/bus/pci/devices/{}", node.gpu_pci(3)));
    } => ["gpu-missing c: GPU 3 at 0000:33:00.0"];
    gpu_lost_to_the_driver on Vm: |node| {
        let Ok(DriverStatus::Working { gpus, .. }) = &mut node.nvml else { unreachable!() };
        gpus[2] = Err(Absent::Lost("it fell off the bus".into()));
    } => ["gpu-missing c GPU 2"];
    gpu_busy_capped_or_reconfigured on Vm: |node| {
        node.gpu(0).processes = vec![4711];
        node.gpu(1).power_limits = Some((500, 700));
        (node.gpu(2).mig_is_on, node.gpu(2).nvlinks.active) = (Some(true), 0);
        (node.gpu(3).persistence_is_on, node.gpu(3).ecc_is_on) = (Some(false), Some(false));
    } => [
        "gpu-in-use c GPU 0: 4711",
        "gpu-power-capped c GPU 1: 500 W",
        "gpu-mig-on c GPU 2",
        "gpu-ecc-off c GPU 3",
        "gpu-persistence-off c GPU 3",
    ];
}

#[test]
fn a_fleet_whose_nvlinks_are_all_down_is_held_to_its_profile() {
    let mut node = Node::new(Vm);
    (0..GPUS).for_each(|gpu| node.gpu(gpu).nvlinks.active = 0);
    let findings = validate(&[&node.read()], "").findings;
    assert_eq!(Vec::from_iter(findings.iter().map(|it| it.code.id())), ["nvlink-down"; GPUS]);
}

/// Its host copies do not use PCIe, so its narrow link is no fault.
fn gb200(domain: &str, second_node: &str, mark: &str) -> Node {
    let mut node = Node::new(Vm);
    for gpu in 0..GPUS {
        let pci = node.gpu_pci(gpu);
        node.pci(&pci, "device", "0x2941");
        node.write(format!("proc/driver/nvidia/gpus/{pci}/information"), "Model: NVIDIA GB200");
        node.gpu(gpu).fabric = Some(FabricStatus::Ready(Some(domain.into())));
        node.gpu(gpu).pcie_width = Some(1);
    }
    node.write("etc/nvidia-imex/nodes_config.cfg", "192.0.2.1\n192.0.2.2");
    node.write("dev/nvidia-caps-imex-channels/channel0", "");
    node.program(
        "usr/bin/nvidia-imex-ctl",
        &format!(
            "N - Never Connected\n\nNodes:\nNode #0   * 192.0.2.1 *  - READY  - Version: {DRIVER}\n\
             Node #1   - 192.0.2.2    - {second_node}\n\n Nodes From\\To  0   1\n   0   C  {mark}\n   \
             1   C   C\nDomain State: UP"
        ),
    );
    node
}

#[test]
fn imex_incomplete() {
    let alone = |node: Node| validate(&[&node.read()], "").findings;
    expect(&alone(gb200("x.1", "READY", "C")), &[]);
    expect(&alone(gb200("x.1", "UNAVAILABLE", "N")), &["imex-incomplete a: not ready: 192.0.2.2"]);
    expect(&alone(gb200("x.1", "READY", "!V!")), &["imex-incomplete a: marked !V!"]);
    let node = gb200("x.1", "READY", "C");
    node.remove("dev/nvidia-caps-imex-channels");
    expect(&alone(node), &["imex-incomplete a: channel"]);
    let [one, other] = ["x.1", "x.2"].map(|domain| gb200(domain, "READY", "C").read());
    let findings = validate(&[&one, &other], "").findings;
    expect(&findings, &["nvlink-domains-differ a: x.1", "nvlink-domains-differ b: x.2"]);
}

#[test]
fn imex_may_be_left_to_each_job_unless_it_is_enabled_or_the_others_run_it() {
    let (standing, node) = (gb200("x.1", "READY", "C").read(), gb200("x.1", "READY", "C"));
    node.program("usr/bin/nvidia-imex-ctl", "Failed to connect");
    let idle = node.read();
    let found = validate(&[&idle], "");
    expect(&found.findings, &["imex-not-running a"]);
    assert_eq!(found.verdict, fabprov_validate::Verdict::Pass);
    expect(&validate(&[&standing, &standing, &idle], "").findings, &["imex-incomplete c: no node"]);
    node.link("/absent", "etc/systemd/system/multi-user.target.wants/nvidia-imex.service");
    expect(&validate(&[&node.read()], "").findings, &["imex-incomplete a: no node"]);
}
