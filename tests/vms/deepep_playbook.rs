//! The bundled `deepep` playbook on real kernels. The NVIDIA module, the toolkit, the wheels and
//! DeepEP's source are the lab's stand-ins.

use crate::SOFT_ROCE;
use crate::lab::Lab;

#[test]
#[ignore = "it is the longest scenario under emulation; run it with `make test-slow`"]
fn fresh_vms_are_provisioned_and_then_taken_through_a_driver_upgrade() {
    let Some(lab) = Lab::vms(2) else { return };
    lab.on_each_host(|host| {
        host.install_gpu_stand_ins();
        host.add_soft_roce();
    });
    // The stand-in needs no compiler, and emulation takes minutes to unpack one.
    let packages = "build_packages = ['git', 'python3-venv']";
    let packages = if std::env::var_os("FABPROV_LAB_FULL").is_some() { "" } else { packages };
    lab.deepep_inventory(&format!("{packages}\n{SOFT_ROCE}"));
    lab.edit_inventory("validate = []", "validate = ['rdma']");

    let run = lab.fabprov(&["apply"]).expect_code(0);
    println!("{run}");
    run.says(&[
        "nvidia EnableStreamMemOPs 0 → 1",
        "RDMA write, host memory",
        "Verdict: pass",
        "Rebooted: node[1-2]",
    ]);
    lab.on_each_host(|host| {
        assert_eq!((host.boots(), host.deepep_builds()), (2, 1));
        let params = host.read("/proc/driver/nvidia/params");
        assert!(
            params.contains("EnableStreamMemOPs: 1\n") && params.contains("PeerMappingOverride=1")
        );
        assert_eq!(
            host.user_sh("for peer in node1 node2; do ssh -o BatchMode=yes $peer hostname; done"),
            "node1\nnode2\n"
        );
    });
    let again = lab.fabprov(&["apply", "--json", "--no-validate"]).expect_code(0);
    assert!(
        again.tasks(1, "changed").is_empty() && again.tasks(2, "changed").is_empty(),
        "{again}"
    );
    lab.fabprov(&["plan", "--check"]).expect_code(0);

    lab.on_each_host(|host| drop(host.sh("apt-get install -y nvidia-driver-570")));
    let plan = lab.plan().says(&["driver 570.124.06 is loaded, but 570.133.20 is installed"]);
    for host in [1, 2] {
        assert_eq!(plan.tasks(host, "would_change"), ["reboot"]);
        assert!(plan.tasks(host, "known_after").is_empty());
    }
    let run = lab.fabprov(&["apply", "--no-validate"]).expect_code(0);
    println!("{run}");
    let second = run.stderr.rfind("reboot: reboot (").unwrap();
    let other = &run.stderr[..second].rsplit('\n').next().unwrap().to_owned();
    let (canary_is_back, other_goes_down) = (
        run.stderr.find("reboot: reboot ("),
        run.stderr.find(&format!("{other}reboot: waiting for the host")),
    );
    assert!(canary_is_back.is_some() && canary_is_back < other_goes_down, "{run}");
    lab.on_each_host(|host| assert_eq!((host.boots(), host.deepep_builds()), (3, 1)));
    lab.fabprov(&["diff"])
        .expect_code(0)
        .says(&["nvidia 570.124.06 → 570.133.20", "nvidia-driver-570 570.124.06-1 → 570.133.20-1"]);
}
