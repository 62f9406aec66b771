//! The `gpu-node` playbook on a real kernel, with real apt, DKMS and systemd. NVIDIA's repository
//! is the lab's stand-in, whose module is tiny.

use crate::lab::Lab;
use crate::lab::gpu_node::{DRIVER_VERSIONS, HGX_H100, show_pci_bus};

const HARDWARE_UNIT: &str = "[Unit]\nBefore=ssh.service\n[Service]\nType=oneshot\n\
    ExecStart=/bin/sh /usr/lib/lab/hardware\n[Install]\nWantedBy=multi-user.target\n";

/// Each step is one `apply`. Under emulation a plan costs ten seconds, so the namespace hosts' tests have those.
#[test]
fn a_plain_vm_gets_a_driver_is_upgraded_and_rolled_back_and_survives_a_failed_build() {
    let Some(lab) = Lab::vms(1) else { return };
    let host = lab.host(1);
    host.sh(&format!(
        "cat >/usr/lib/lab/hardware <<'END'\n{}END
        cat >/etc/systemd/system/lab-hardware.service <<'END'\n{HARDWARE_UNIT}END
        sh /usr/lib/lab/hardware; systemctl --quiet --no-reload enable lab-hardware",
        show_pci_bus(&HGX_H100)
    ));
    let mut vars = "";
    if std::env::var_os("FABPROV_LAB_FULL").is_none() {
        lab.spare_the_compiler(host);
        vars = "cuda_version = ''\ncuda_home = ''\nrdma_packages = []";
    }
    let apply = |version: &str, code: i32| {
        let driver = lab.gpu_node_vars(version);
        lab.inventory(&format!("playbooks = ['gpu-node']\nvalidate = []\n[vars]\n{driver}{vars}"));
        lab.apply(code)
    };
    let has = |boots: usize, version: &str, fabric_manager: &str| {
        let state = host.sh(&format!(
            "wc -l </etc/lab/boots; {DRIVER_VERSIONS}; dpkg --audit
            systemctl is-active nvidia-fabricmanager nvidia-persistenced
            dpkg --get-selections 'nvidia-fabric*' | awk '$2 == \"hold\" {{ print $1 }}'"
        ));
        let versions = [version; 3].join(" ");
        assert_eq!(state, format!("{boots}\n{versions}\nactive\nactive\n{fabric_manager}\n"));
    };

    apply("570", 0);
    has(2, "570.124.06", "nvidia-fabricmanager-570");
    let limits = "ulimit -l; systemctl show --value -p DefaultLimitMEMLOCK";
    assert_eq!(
        host.user_sh(&format!("{limits}; cat /run/nvidia-persistenced.arguments")),
        "unlimited\ninfinity\n--persistence-mode\n"
    );

    // 580.105.08 is newer, but has no Fabric Manager.
    apply("580", 0);
    has(3, "580.95.05", "nvidia-fabricmanager");

    apply("570", 0);
    has(4, "570.124.06", "nvidia-fabricmanager-570");

    apply("590", 1).says(&["the old packages are back in place", "this kernel is not supported"]);
    has(4, "570.124.06", "nvidia-fabricmanager-570");
    assert!(apply("570", 0).tasks(1, "changed").is_empty());
}
