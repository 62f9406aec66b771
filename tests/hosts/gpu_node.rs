//! The `gpu-node` and `driver` playbooks, with real apt and DKMS, and the stand-in for NVIDIA's repository.

use crate::lab::gpu_node::{GB200, HGX_B200};
use crate::lab::{Host, Lab};

const HOLDS: &str = "apt-mark showhold | xargs";

fn plain_hosts(count: usize) -> Option<Lab> {
    let lab = Lab::hosts(count)?;
    lab.on_each_host(Host::load_dkms_modules_at_boot);
    lab.inventory(&format!(
        "playbooks = ['gpu-node']\nvalidate = []\n[vars]\n{}",
        lab.gpu_node_vars("570")
    ));
    Some(lab)
}

#[test]
fn a_plain_image_gets_deepep_with_one_reboot_and_keeps_its_driver_when_a_build_fails() {
    let Some(lab) = plain_hosts(1) else { return };
    let host = lab.host(1);
    lab.deepep_inventory(&format!(
        "build_packages = ['git', 'python3-venv']\n{}",
        lab.gpu_node_vars("570")
    ));
    lab.edit_inventory("['deepep']", "['gpu-node', 'deepep']");
    // A STAND-IN for a loaded nouveau.
    host.sh("mkdir /sys/module/nouveau");
    lab.fabprov(&["plan"]).expect_code(0).says(&[
        "nouveau is loaded",
        "nvidia is not loaded",
        "Will reboot: node1",
    ]);
    lab.converge_to_driver("570.124.06");
    assert_eq!(host.deepep_builds(), 1);
    assert!(host.read("/proc/driver/nvidia/params").contains("PeerMappingOverride=1"));
    host.sh("lsinitramfs /boot/initrd.img-* | grep block-nouveau; apt-config dump | grep 'Blacklist.*\"nvidia-\"'");
    let held = "libcuda1 nvidia-driver-cuda nvidia-kernel-open-dkms nvidia-persistenced\n";
    assert_eq!(host.sh(HOLDS), held);

    // The installed version has left the repository, so the way back is packed from the host's own files.
    host.write("/etc/apt/apt.conf.d/99test", r#"APT::Update::Post-Invoke { "sed -i 's/^Version: 570/Version: 560/' /var/lib/apt/lists/*nvidia*Packages"; };"#);
    let failed = lab.fabprov(&["apply", "--var", "driver_version=590"]).expect_code(1);
    failed.says(&[
        "the old packages are back in place",
        "590.48.01 does not build",
        "this kernel is not supported",
    ]);
    assert_eq!((host.boots(), host.driver_versions()), (2, ["570.124.06"; 3].join(" ")));
    assert_eq!(host.sh(&format!("dpkg --audit; type -P dpkg-repack >/dev/null; {HOLDS}")), held);
    lab.fabprov(&["plan", "--check"]).expect_code(0);
}

/// The units that run, and the fabric's packages that are held.
fn fabric(host: &Host) -> String {
    host.sh("echo $(ls /run/units) / $(apt-mark showhold | grep 'fabric\\|imex')")
}

/// node1 is an HGX B200 with DOCA-OFED and Docker, and node2 a GB200.
fn boards_get_what_each_needs() -> Option<Lab> {
    let lab = plain_hosts(2)?;
    let (b200, gb200) = (lab.host(1), lab.host(2));
    b200.become_board(&HGX_B200);
    gb200.become_board(&GB200);
    b200.write("/lib/systemd/system/docker.service", "# A STAND-IN.\n");
    let vars = format!(
        "cuda_version = ''\ncuda_home = ''\nimex_nodes = ['192.0.2.2', '192.0.2.3']\n\
         doca_repository = '{}'\ncontainer_repository = '{}'\ndriver_version",
        lab.url("doca/{version}/{system}/{arch}"),
        lab.url("container"),
    );
    lab.edit_inventory("driver_version", &vars);
    lab.edit_inventory(
        "[hosts.node1]",
        "[hosts.node1]\nvars = { doca_version = '3.1.0', container_toolkit = true, container_runtime = 'docker' }",
    );
    lab.converge_to_driver("570.124.06");

    let installed =
        "grep -oP ' install \\K(doca-ofed|nvlsm|nvidia-kernel)' /var/log/dpkg.log | xargs";
    assert_eq!(b200.sh(installed), "doca-ofed nvidia-kernel nvlsm\n");
    b200.sh("grep nvidia /etc/docker/daemon.json; grep -x ib_umad /etc/modules-load.d/*.conf");
    assert_eq!(
        fabric(b200),
        "docker nvidia-fabricmanager nvidia-persistenced / nvidia-fabricmanager-570\n"
    );
    assert_eq!(fabric(gb200), "nvidia-imex nvidia-persistenced / nvidia-imex-570\n");
    assert_eq!(gb200.read("/etc/nvidia-imex/nodes_config.cfg"), "192.0.2.2\n192.0.2.3\n");
    gb200.sh(
        "grep 'CreateImexChannel0: 1' /proc/driver/nvidia/params; test -e /run/nvidia-persistence",
    );
    Some(lab)
}

#[test]
fn a_module_that_does_not_build_stops_the_rollout_and_one_that_does_moves_every_host() {
    let Some(lab) = boards_get_what_each_needs() else { return };
    let run = lab.fabprov(&["apply", "--json", "--var", "driver_version=590"]).expect_code(1);
    let mut statuses = [1, 2].map(|host| run.task(host, "driver_stack")["status"].to_string());
    statuses.sort();
    assert_eq!(statuses, ["\"failed\"", "\"held\""], "{run}");
    lab.on_each_host(|host| {
        assert_eq!((host.boots(), host.driver_versions()), (2, ["570.124.06"; 3].join(" ")))
    });

    // `driver` alone, which finds out what is installed. Not the branch's newest: dependencies must follow.
    lab.inventory("playbooks = ['driver']\n[vars]\ncuda_home = ''\ndriver_version = '580.95.05'");
    lab.plan().says(&[
        "install driver 580.95.05 (NVIDIA's open modules; has 570.124.06)",
        "apt removes nvidia-fabricmanager-570",
    ]);
    lab.converge_to_driver("580.95.05");
    assert_eq!(fabric(lab.host(1)), "nvidia-fabricmanager / nvidia-fabricmanager\n");
    assert!(fabric(lab.host(2)).ends_with("/ nvidia-imex\n"));
    // A branch is met by any of its releases.
    lab.fabprov(&["plan", "--check", "--var", "driver_version=580"]).expect_code(0);
    let missing = lab.fabprov(&["plan", "--var", "driver_version=580.1"]).expect_code(1);
    missing.says(&["no repository has driver 580.1"]);

    let released = lab.fabprov(&["apply", "--json", "--var", "driver_hold=false"]).expect_code(0);
    assert_eq!(released.tasks(1, "changed"), ["driver_stack"]);
    assert_eq!((lab.host(1).sh(HOLDS), lab.host(1).boots()), ("\n".into(), 3));
}

#[test]
fn secure_boot_is_refused_before_anything_changes() {
    let Some(lab) = plain_hosts(1) else { return };
    lab.edit_inventory("['gpu-node']", "['gpu-node', 'deepep']");
    // A STAND-IN for the firmware's variables.
    lab.host(1).sh(r"mount -t tmpfs tmpfs /sys/firmware; mkdir -p /sys/firmware/efi/efivars
        printf '\6\0\0\0\1' >/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c");
    let run = lab.apply(1).says(&["Secure Boot is on"]);
    assert_eq!(run.tasks(1, "failed"), ["driver_secure_boot"]);
    assert!(run.tasks(1, "changed").is_empty(), "{run}");

    // A signed driver does not make DOCA's modules signed.
    lab.edit_inventory("[vars]", "[vars]\ndriver_source = 'signed'\ndoca_version = '3.1.0'");
    let run = lab.apply(1);
    assert_eq!(run.tasks(1, "failed"), ["doca_secure_boot"]);
    assert!(run.tasks(1, "changed").is_empty(), "{run}");
}

#[test]
fn the_driver_playbook_reboots_into_packages_that_were_named() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.install_gpu_stand_ins();
    host.sh("apt-mark hold nvidia-driver-570; apt-get update");
    lab.inventory(
        "playbooks = ['driver']\n[vars]\ndriver_packages = ['nvidia-driver-570=570.133.20-*']",
    );
    lab.fabprov(&["plan"]).expect_code(1).says(&["Held packages were changed"]);
    lab.edit_inventory("[vars]", "[vars]\ndriver_hold = true");
    lab.converge();
    assert!(host.read("/proc/driver/nvidia/version").contains("570.133.20"));
    assert_eq!((host.boots(), host.sh(HOLDS)), (2, "nvidia-driver-570\n".into()));
}
