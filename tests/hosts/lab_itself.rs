//! The namespace hosts and stand-ins behave as the other tests assume.

use crate::lab::{Lab, USER};

const IBGDA_OPTIONS: &str =
    "options nvidia NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords=\"PeerMappingOverride=1;\"\n";

#[test]
fn hosts_are_fresh_separate_and_closed_in() {
    let Some(lab) = Lab::hosts(2) else { return };
    let (first, second) = (lab.host(1), lab.host(2));
    assert_eq!(
        second.user_sh("hostname; id -un; sudo -n id -un"),
        format!("node2\n{USER}\nroot\n")
    );
    assert_eq!(
        first
            .sh("type -P pip3 cmake ninja gcc || true; find /var/lib/apt/lists -name '*Packages*'"),
        ""
    );

    first.write("/opt/only/here", "text\n");
    assert_eq!(first.read("/opt/only/here"), "text\n");
    assert!(!second.try_sh("test -e /opt/only").status.success());

    assert!(first.sh("head -n 1 </dev/tcp/node2/22").starts_with("SSH-2.0"));
    assert_eq!(first.sh("ip route | cut -d ' ' -f 1"), "192.0.2.0/24\n");
    assert_eq!(first.sh("findmnt -no OPTIONS /proc/sys | cut -d , -f 1"), "ro\n");

    let addresses = lab.program("ip").args(["-brief", "-4", "address"]).output().unwrap();
    assert!(String::from_utf8_lossy(&addresses.stdout).contains("192.0.2.254/24"));
}

#[test]
fn dropping_a_lab_leaves_nothing() {
    let Some(lab) = Lab::hosts(1) else { return };
    let dir = lab.dir().parent().unwrap().to_owned();
    let hub = std::fs::read_to_string(dir.join("hub.pid")).unwrap();
    let hub = std::path::Path::new("/proc").join(hub.split(' ').next().unwrap());
    assert!(hub.exists());
    drop(lab);
    assert!(!dir.exists() && !hub.exists());
}

#[test]
fn every_way_to_reboot_gives_a_new_boot() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    for (earlier_boots, command) in (1..).zip(["systemctl reboot", "reboot", "shutdown -r now"]) {
        assert_eq!(host.boots(), earlier_boots);
        let boot_id = host.read("/proc/sys/kernel/random/boot_id");
        host.user_sh(&format!("sudo touch /run/volatile; sudo {command}"));
        host.wait_for_boots(earlier_boots + 1);
        assert_ne!(host.read("/proc/sys/kernel/random/boot_id"), boot_id);
        assert!(!host.try_sh("test -e /run/volatile").status.success());
    }
}

#[test]
fn driver_options_need_a_new_initramfs_and_a_reboot() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let live =
        || host.sh("grep -E '^(EnableStreamMemOPs|RegistryDwords):' /proc/driver/nvidia/params");
    host.install_gpu_stand_ins();
    host.write("/etc/modprobe.d/nvidia.conf", IBGDA_OPTIONS);
    host.reboot();
    host.sh("update-initramfs -u");
    assert_eq!(live(), "EnableStreamMemOPs: 0\nRegistryDwords: \"\"\n");
    host.reboot();
    assert_eq!(live(), "EnableStreamMemOPs: 1\nRegistryDwords: \"PeerMappingOverride=1;\"\n");

    host.sh("apt-get update; apt-get install -y nvidia-driver-570");
    assert!(host.read("/proc/driver/nvidia/version").contains(" 570.124.06 "));
    host.reboot();
    assert!(host.read("/proc/driver/nvidia/version").contains(" 570.133.20 "));
}

#[test]
fn test_packages_come_in_two_versions() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y lab-hello=1.0 lab-asks=1.0");
    assert_eq!(host.sh("lab-hello; cat /var/lib/lab-asks.answer"), "lab-hello 1.0\ngreen\n");
    assert!(lab.source_requests().contains("lab-hello_1.0"));

    host.write("/etc/lab-asks.conf", "edited\n");
    let upgrade = host.try_sh("DEBIAN_FRONTEND=noninteractive apt-get install -y lab-asks");
    assert!(
        String::from_utf8_lossy(&upgrade.stdout).contains("Modified (by you or by a script)")
            && !upgrade.status.success()
    );
}

#[test]
fn the_deepep_stand_in_has_the_traps_of_the_real_build() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let (url, pin) = (lab.git_url("DeepEP"), lab.deepep_pin());
    let failure = |script: &str| {
        let output = host.try_user_sh(script);
        assert!(!output.status.success(), "{script} should fail");
        String::from_utf8_lossy(&output.stderr).into_owned()
    };
    let build = "venv/bin/pip install --no-build-isolation -e DeepEP";
    let links_nvshmem =
        || host.try_user_sh("grep -q libnvshmem_host.so DeepEP/deep_ep_cpp*.so").status.success();

    host.install_gpu_stand_ins();
    host.sh("apt-get update; apt-get install -y python3-venv");
    host.user_sh(&format!(
        "git clone {url}; test ! -e DeepEP/tests/test_internode.py; git -C DeepEP checkout {pin}"
    ));
    host.user_sh("python3 -m venv venv; venv/bin/pip install wheel");
    host.user_sh(&format!("venv/bin/pip install torch --index-url {}", lab.wheel_index("cu130")));
    assert!(failure(build).contains("CUDA version mismatch"));

    host.user_sh(&format!(
        "venv/bin/pip install torch==2.10.0+cu128 numpy --index-url {}",
        lab.wheel_index("cu128")
    ));
    assert!(failure("venv/bin/pip install -e DeepEP").contains("No module named 'torch'"));
    let nvshmem = host
        .user_sh("venv/bin/python -c 'import nvidia.nvshmem as n; print(n.__path__[0], end=\"\")'");
    assert!(
        failure(&format!("NVSHMEM_DIR={nvshmem} {build}"))
            .contains("cannot find -l:libnvshmem_host.so")
    );

    host.user_sh(&format!(
        "ln -s libnvshmem_host.so.3 {nvshmem}/lib/libnvshmem_host.so; NVSHMEM_DIR={nvshmem} {build}"
    ));
    assert_eq!(host.deepep_builds(), 1);
    assert!(links_nvshmem());
    assert!(host.user_sh("venv/bin/pip list").contains(&format!("1.2.1+{}", &pin[..7])));
    assert_eq!(host.user_sh("venv/bin/python DeepEP/tests/test_internode.py").lines().count(), 8);

    host.user_sh(&format!(
        "venv/bin/pip uninstall -y nvidia-nvshmem-cu12; rm -r {nvshmem}; {build}"
    ));
    assert!(!links_nvshmem());
}

#[test]
fn an_extra_folder_of_wheels_is_served_as_an_index() {
    let Some(lab) = Lab::hosts(1) else { return };
    let wheel = lab.write("downloads/Some_Project-1.0-py3-none-any.whl", "content");
    let index = lab.serve_wheels("downloads", wheel.parent().unwrap());
    let fetch = "python3 -c 'import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read().decode())'";
    assert_eq!(
        lab.host(1).sh(&format!("{fetch} {index}/some-project/Some_Project-1.0-py3-none-any.whl")),
        "content\n"
    );
}
