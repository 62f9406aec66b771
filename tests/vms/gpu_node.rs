//! The `gpu-node` playbook on a real kernel, with real apt, DKMS and systemd. NVIDIA's repository
//! is the lab's stand-in, whose module is tiny.

use crate::lab::Lab;
use crate::lab::gpu_node::{HGX_H100, show_pci_bus};

const HARDWARE_UNIT: &str = "[Unit]\nBefore=ssh.service\n[Service]\nType=oneshot\n\
    ExecStart=/bin/bash /usr/lib/lab/hardware\n[Install]\nWantedBy=multi-user.target\n";

#[test]
fn a_plain_vm_gets_a_driver_is_upgraded_and_rolled_back_and_survives_a_failed_build() {
    let Some(lab) = Lab::vms(1) else { return };
    let host = lab.host(1);
    host.write("/usr/lib/lab/hardware", show_pci_bus(&HGX_H100));
    host.write("/etc/systemd/system/lab-hardware.service", HARDWARE_UNIT);
    host.sh("systemctl --quiet enable --now lab-hardware");
    let want = |version: &str| {
        let vars = lab.gpu_node_vars(version);
        lab.inventory(&format!("playbooks = ['gpu-node']\nvalidate = []\n[vars]\n{vars}"));
    };
    let fabric_manager = || {
        host.sh("systemctl --quiet is-active nvidia-fabricmanager nvidia-persistenced
            systemctl is-active nvidia-fabricmanager; apt-mark showhold | grep fabric")
    };

    want("570");
    lab.converge_to_driver("570.124.06");
    assert_eq!(fabric_manager(), "active\nnvidia-fabricmanager-570\n");
    assert_eq!(host.read("/run/nvidia-persistenced.arguments"), "--persistence-mode\n");
    assert_eq!(
        host.user_sh("ulimit -l; systemctl show --value -p DefaultLimitMEMLOCK"),
        "unlimited\ninfinity\n"
    );

    // 580.105.08 is newer, but has no Fabric Manager.
    want("580");
    lab.plan().says(&["install driver 580.95.05", "apt removes nvidia-fabricmanager-570"]);
    lab.converge_to_driver("580.95.05");
    assert_eq!(fabric_manager(), "active\nnvidia-fabricmanager\n");

    want("570");
    lab.converge_to_driver("570.124.06");

    want("590");
    lab.apply(1).says(&["the old packages are back in place", "this kernel is not supported"]);
    assert_eq!((host.boots(), host.driver_versions()), (4, ["570.124.06"; 3].join(" ")));
    assert_eq!(fabric_manager(), "active\nnvidia-fabricmanager-570\n");
}
