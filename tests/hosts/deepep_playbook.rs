//! The bundled `deepep` playbook, against the stand-ins for the driver, the toolkit and the sources.

use crate::lab::Lab;

#[test]
fn a_fresh_host_is_provisioned_and_an_upgrade_mends_only_what_went_stale() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.install_gpu_stand_ins();
    host.sh("rm /usr/include/infiniband/mlx5dv.h");
    lab.deepep_inventory("build_packages = ['git', 'python3-venv']");
    let hcas: Vec<_> = (1..=8).map(|number| format!("mlx5_{number}")).collect();
    lab.edit_inventory("[hosts.node1]", &format!("[hosts.node1]\nhcas = {hcas:?}"));
    lab.fabprov(&["plan"]).expect_code(0).says(&["Will reboot: node1"]);
    lab.converge();
    assert!(lab.apply(0).tasks(1, "changed").is_empty());
    assert_eq!((host.boots(), host.deepep_builds()), (2, 1));
    host.sh("test -s /usr/include/infiniband/mlx5dv.h");
    for test in ["internode", "low_latency"] {
        let adapters = host.user_sh(&format!(
            "$DEEPEP_PYTHON DeepEP/tests/test_{test}.py | sed 's/.* //' | xargs"
        ));
        assert_eq!(adapters, hcas.join(":1 ") + ":1\n");
    }
    assert_eq!(
        host.user_sh("nvcc --version >/dev/null; readlink $NVSHMEM_DIR/lib/libnvshmem_host.so"),
        "libnvshmem_host.so.3\n"
    );

    // A new driver, whose package has left the initramfs as it was.
    host.sh("cp -p /boot/initrd.img-* /root/old; apt-get install -y nvidia-driver-570; cp -p /root/old /boot/initrd.img-*");
    host.sh("touch /lib/modules/*/updates/nvidia.ko");
    let plan = lab.plan().says(&[
        "its nvidia module is not the installed one",
        "driver 570.124.06 is loaded, but 570.133.20 is installed",
    ]);
    assert_eq!(plan.tasks(1, "would_change"), ["initramfs", "reboot"]);
    assert!(plan.tasks(1, "known_after").is_empty(), "{plan}");
    lab.fabprov(&["apply"]).expect_code(0).says(&["nvidia 570.124.06 → 570.133.20"]);
    assert_eq!((host.boots(), host.deepep_builds()), (3, 1));

    host.user_sh("rm $NVSHMEM_DIR/lib/libnvshmem_host.so");
    assert_eq!(lab.converge().tasks(1, "changed"), ["nvshmem_link"]);

    host.sh("sed -i 's/12\\.8/12.9/g' /usr/local/cuda/bin/nvcc");
    assert_eq!(lab.plan().says(&["the CUDA toolkit changed"]).tasks(1, "would_change"), ["deepep"]);
    host.sh("sed -i 's/12\\.9/13.0/g' /usr/local/cuda/bin/nvcc");
    lab.plan().says(&["built for CUDA 12.8, not 13.0"]);
    host.sh("sed -i 's/13\\.0/12.9/g' /usr/local/cuda/bin/nvcc");
    lab.converge();
    assert_eq!((host.boots(), host.deepep_builds()), (3, 2));

    lab.fabprov(&["apply", "--var", "deepep_rev=main"])
        .expect_code(1)
        .says(&["has the tests of neither V1, V2.1 nor V2.5"]);
    lab.apply(0);
    host.user_sh("sed -i 's/libnvshmem_host/libsomething_el/g' DeepEP/deep_ep_cpp*.so");
    lab.apply(1).says(&["built without NVSHMEM"]);
}

#[test]
fn a_stale_fabric_manager_and_gdrdrv_are_in_the_plan() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.install_gpu_stand_ins();
    // STAND-INS for Fabric Manager's package and program, and for gdrdrv's start-up script.
    host.write("/tmp/fm/DEBIAN/control", "Package: nvidia-fabricmanager-550\nVersion: 550.90.07-1\nArchitecture: all\nMaintainer: lab <lab@example.invalid>\nDescription: stand-in\n");
    host.write(
        "/tmp/fm/usr/bin/nv-fabricmanager",
        "#!/bin/sh\necho 'Fabric Manager version is : 550.90.07'\n",
    );
    host.write("/etc/init.d/gdrdrv", "#!/bin/sh\nmkdir /sys/module/gdrdrv\n");
    host.sh("chmod +x /tmp/fm/usr/bin/* /etc/init.d/gdrdrv; dpkg-deb -b /tmp/fm /tmp/fm.deb; dpkg -i /tmp/fm.deb");
    lab.inventory("playbooks = ['ibgda']");
    // No repository here has the version that the driver needs.
    lab.fabprov(&["plan"])
        .expect_code(1)
        .says(&["Unable to locate package nvidia-fabricmanager-570"]);
    assert_eq!(lab.apply(1).task(1, "reboot")["status"], "blocked");

    host.sh("dpkg -r nvidia-fabricmanager-550");
    assert_eq!(lab.converge().tasks(1, "changed"), ["reboot", "gdrdrv"]);
}

/// A host with the stand-ins, and an inventory for `deepep-build`.
fn lab_for_the_build_alone(more_vars: &str) -> Option<Lab> {
    let lab = Lab::hosts(1)?;
    lab.host(1).install_gpu_stand_ins();
    lab.deepep_inventory(&format!("build_packages = ['git', 'python3-venv']\n{more_vars}"));
    lab.edit_inventory("['deepep']", "['deepep-build']");
    Some(lab)
}

#[test]
fn the_build_alone_needs_no_network_and_keeps_a_newer_torch() {
    let vars = "python_venv = '~/venv'\ntorch_version = '2.9.0'";
    let Some(lab) = lab_for_the_build_alone(vars) else { return };
    let (host, url) = (lab.host(1), lab.git_url("DeepEP"));
    host.sh("apt-get update; apt-get install -y python3-venv");
    host.user_sh(&format!(
        "git clone {url} mirror; python3 -m venv venv; venv/bin/pip install torch numpy wheel"
    ));
    lab.edit_inventory(&url, "/home/cloud/mirror");
    let requests = lab.source_requests();
    lab.converge();
    assert!(lab.apply(0).tasks(1, "changed").is_empty());
    assert_eq!(lab.source_requests(), requests);
    assert_eq!((host.boots(), host.deepep_builds()), (1, 1));
    host.sh("! grep -rs NVreg /etc/modprobe.d");

    // A build that does not load stays a failure until it is fixed.
    host.user_sh("echo 'raise ImportError(\"no such symbol\")' >>DeepEP/deep_ep/__init__.py");
    host.user_sh("rm DeepEP/deep_ep_cpp*.so");
    for _ in 0..2 {
        lab.apply(1).says(&["no such symbol"]);
    }
}

#[test]
fn the_checkout_tells_its_generation_and_what_is_too_old_for_it_is_refused() {
    let Some(lab) = lab_for_the_build_alone("deepep_cxx = '/opt/c++'") else { return };
    let host = lab.host(1);
    // A STAND-IN for a compiler, which answers only the playbook's question.
    let compiler = |features: &str| {
        host.write("/opt/c++", format!("#!/bin/sh\necho {features}\n"));
        host.sh("chmod +x /opt/c++");
    };
    let nccl = || host.user_sh("cat $EP_NCCL_ROOT_DIR/include/version");
    compiler("C++20");
    lab.edit_inventory(&lab.deepep_pin(), "v2.5");
    let refused =
        lab.apply(1).says(&["needs CUDA 13.1 or later, and /usr/local/cuda is 12.8", "GCC 13"]);
    assert_eq!(refused.task(1, "torch")["status"], "blocked");

    lab.edit_inventory("v2.5", "v2.1");
    lab.fabprov(&["apply", "--var", "deepep_arch=10.0", "--var", "torch_version=2.9.1"])
        .expect_code(1)
        .says(&["V2.1 for compute capability 10.0 needs CUDA 13.1", "needs torch 2.10"]);
    lab.converge();
    assert_eq!(nccl(), "2.30.4\n");
    host.sh("command -v ibstat");

    // pip would put torch's own NCCL back if it were asked for torch again.
    host.user_sh("$DEEPEP_PYTHON -m pip uninstall -y numpy");
    assert_eq!(lab.apply(0).tasks(1, "changed"), ["torch"]);
    assert_eq!(nccl(), "2.30.4\n");

    compiler("C++20 std::format");
    host.sh("sed -i 's/12\\.8/13.1/g' /usr/local/cuda/bin/nvcc");
    lab.edit_inventory("v2.1", "v2.5");
    lab.converge();
    assert_eq!(nccl(), "2.32.3\n");
    assert_eq!(host.user_sh("ls DeepEP/third-party"), "deep_jit\n");
}

#[test]
fn an_image_without_the_driver_or_the_toolkit_is_told_so() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.deepep_inventory("");
    lab.fabprov(&["plan"])
        .expect_code(1)
        .says(&["the NVIDIA driver is not loaded", "there is no CUDA toolkit in /usr/local/cuda"]);
}
