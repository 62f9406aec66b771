//! The `deepep` suite across hosts, with both launchers and a real Open MPI. The GPUs, the adapters
//! and DeepEP are the stand-ins in `tests/stand-ins`.

use std::collections::BTreeMap;
use std::fs;

use crate::health::{assert_found, findings, make_hardware};
use crate::lab::{Host, Lab, Run, USER};

const STAND_IN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/deepep");
const INTERNODE: &str = "tests = ['internode']";

fn lab(hosts: usize) -> Option<Lab> {
    let lab = Lab::hosts(hosts)?;
    let archive = std::process::Command::new("tar").args(["-cC", STAND_IN, "."]).output().unwrap();
    lab.on_each_host(|host| {
        make_hardware(host);
        host.write("/var/tmp/deepep.tar", &archive.stdout);
        host.user_sh(
            "mkdir DeepEP && tar -xf /var/tmp/deepep.tar -C DeepEP
            site=$(python3 -m site --user-site || true) && mkdir -p $site/deep_ep.dist-info
            printf 'Name: deep_ep\\nVersion: 1.2.1+567632d\\n' >$site/deep_ep.dist-info/METADATA
            echo ~/DeepEP >$site/deep_ep.pth
            sed -i '1i export WORLD_SIZE=7' .bashrc",
        );
    });
    Some(lab)
}

/// Whatever happened, no worker is left behind.
#[track_caller]
fn validate(lab: &Lab, settings: &str, code: i32) -> Run {
    lab.inventory(&format!("[suites.deepep]\n{settings}"));
    let run = lab.fabprov(&["validate", "--suite", "deepep", "--json"]).expect_code(code);
    lab.on_each_host(|host| {
        host.sh("for _ in $(seq 100); do
                grep -qsaP 'slee[p]\\x008361|/test_[a-z_]+.p[y]' /proc/[0-9]*/cmdline || exit 0
                sleep 0.1
            done
            echo a worker is left >&2 && exit 1");
    });
    run
}

fn suffer(host: &Host, fault: &str) {
    host.write("/etc/stand-in-fault", fault);
}

/// Each metric's figures.
fn figures(run: &Run) -> BTreeMap<String, Vec<f64>> {
    let mut figures = BTreeMap::<_, Vec<_>>::new();
    for measurement in run.json()["measurements"].as_array().unwrap() {
        let metric = measurement["metric"].as_str().unwrap().to_owned();
        figures.entry(metric).or_default().push(measurement["median"].as_f64().unwrap());
    }
    figures
}

fn last_run_s_log(lab: &Lab, name: &str) -> String {
    let runs = fs::read_dir(lab.dir().join(".fabprov/runs")).unwrap();
    let last = runs.map(|run| run.unwrap().path()).max().unwrap();
    fs::read_to_string(last.join(format!("logs/deepep-{name}.log"))).unwrap_or_else(|_| {
        panic!("no log {name} among {:?}", Vec::from_iter(fs::read_dir(last.join("logs")).unwrap()))
    })
}

/// Slow, one adapter, a crash, a node that prints nothing, and two kinds of hang.
fn internode_faults_are_named(lab: &Lab, launcher: &str) {
    let settings = format!("{INTERNODE}\nlauncher = '{launcher}'");
    let failure = |more: &str| findings(&validate(lab, &format!("{settings}\n{more}"), 1));

    suffer(lab.host(2), "slow");
    assert_found(&failure(""), "deepep-slow node1 to node2", "23.00 GB/s");

    suffer(lab.host(2), "crash");
    assert_found(&failure(""), "test-cuda-error node1 to node2", "illegal memory access");

    suffer(lab.host(2), "mute");
    assert_found(&findings(&validate(lab, &settings, 4)), "log-cut-short node2", "no output");

    suffer(lab.host(2), "");
    lab.host(2).user_sh("sed -i.patched /NVSHMEM_HCA_LIST/d DeepEP/tests/test_internode.py");
    let found = failure("");
    assert_found(&found, "deepep-single-nic node2 mlx5_1", "7.75 GB/s: this port sent 100%");
    assert!(!found.iter().any(|it| it.starts_with("deepep-single-nic node1")), "{found:#?}");
    lab.host(2).user_sh("cd DeepEP/tests && mv test_internode.py.patched test_internode.py");

    suffer(lab.host(2), "port-down");
    let found = failure("silence = '4s'");
    assert_found(&found, "deepep-hung node1 to node2", "8361 and the ephemeral ports are open");
    assert_found(&found, "rdma-port-down node2 mlx5_3", "Down");
    assert!(last_run_s_log(lab, "internode-node2+node1").contains("rank 1 of 2"));
    // Now that it is down beforehand, the test is not started.
    assert_found(&failure(""), "deepep-skipped node2", "rdma-port-down");
    lab.host(2).write("/sys/class/infiniband/mlx5_3/ports/1/state", "4: ACTIVE\n");

    suffer(lab.host(2), "");
    lab.host(1).sh(
        "nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }'
        nft add rule inet wall in iifname != lo tcp dport 8361 reject with tcp reset",
    );
    let found = failure("deadline = '2s'");
    assert_found(&found, "deepep-hung node1 to node2", "had not ended after 2s");
    assert_found(&found, "bootstrap-blocked node2 to node1", "TCP port 8361");
}

#[test]
fn the_agents_run_all_three_tests_and_name_each_fault() {
    let Some(lab) = lab(2) else { return };
    let run = validate(&lab, "", 0);
    assert_eq!(findings(&run), [""; 0]);
    let figures = figures(&run);
    assert_eq!(figures["intranode_combine"], [330.0, 330.0]);
    assert_eq!(figures["low_latency_nvlink"], [190.0, 190.0]);
    assert_eq!(figures["low_latency_ibgda"], [46.0, 46.0]);
    assert_eq!(figures["internode_dispatch_fp8"], [62.0]);
    assert_eq!(last_run_s_log(&lab, "intranode-node2").matches(" passed\n").count(), 24);

    suffer(lab.host(1), "no-ibgda");
    let run = validate(&lab, "tests = ['low-latency']", 4);
    assert_found(&findings(&run), "ibgda-failed node1", "");
    assert_eq!(self::figures(&run)["low_latency_ibgda"], [46.0]);
    suffer(lab.host(1), "");

    internode_faults_are_named(&lab, "agent");
}

#[test]
fn mpirun_runs_the_internode_test_and_names_each_fault() {
    let Some(lab) = lab(2) else { return };
    let settings = format!("{INTERNODE}\nlauncher = 'mpirun'");
    assert_found(&findings(&validate(&lab, &settings, 4)), "missing-library node2", "mpirun");

    lab.on_each_host(|host| drop(host.sh("apt-get update -qq && apt-get install -qq openmpi-bin")));
    lab.host(1).sh(&format!("install -D ~{USER}/DeepEP/hpcx-init.sh /opt/hpcx/hpcx-init.sh"));
    assert_found(&findings(&validate(&lab, &settings, 1)), "deepep-peer-ssh node1 to node2", "");

    lab.write("mesh.toml", "[tasks.mesh]\nssh_mesh = {}");
    lab.inventory("playbooks = ['mesh.toml']");
    lab.fabprov(&["apply"]).expect_code(0);
    assert_eq!(figures(&validate(&lab, &settings, 0))["internode_combine"], [62.0]);
    lab.host(1).user_sh("test -e hpcx-was-loaded");
    let (log, cpus) = (last_run_s_log(&lab, "internode-node2+node1"), lab.host(2).user_sh("nproc"));
    assert!(log.starts_with(&format!("STAND-IN on {} of", cpus.trim())), "{log}");
    assert_eq!(log.matches(" passed\n").count(), 24);

    internode_faults_are_named(&lab, "mpirun");
}

#[test]
fn in_a_fleet_the_bad_host_is_named_and_the_unfit_are_told_why() {
    let Some(lab) = lab(5) else { return };
    suffer(lab.host(2), "slow");
    suffer(lab.host(4), "behind");
    let found = findings(&validate(&lab, "tests = ['intranode', 'internode']", 1));
    assert_found(&found, "deepep-slow node4", "290 GB/s; the fleet's median is 330");
    assert_eq!(
        Vec::from_iter(found.iter().filter(|it| it.starts_with("deepep-bad-host"))).len(),
        1
    );
    assert_found(&found, "deepep-bad-host node2", "");
    assert!(last_run_s_log(&lab, "internode-node5+node4").contains("Best combine"));

    suffer(lab.host(2), "");
    let together = format!("{INTERNODE}\nall_hosts = true");
    assert_found(
        &findings(&validate(&lab, &together, 4)),
        "unsupported all hosts",
        "2, 3 nodes, not 5",
    );

    lab.host(4).sh("rm -r /sys/bus/pci/devices/0002:00:0[5-8].0");
    lab.host(5).user_sh("mkdir DeepEP/tests/legacy && mv DeepEP/tests/*.py DeepEP/tests/legacy");
    let run = validate(&lab, &together, 4);
    assert_found(&findings(&run), "unsupported node4", "needs 8 GPUs, and the host has 4");
    assert_found(&findings(&run), "deepep-missing node5", "no tests/test_internode.py");
    assert_eq!(figures(&run)["internode_combine"], [62.0]);
    assert!(last_run_s_log(&lab, "internode-node3").contains("rank 2 of 3"));
}

/// Turns the checkout into one of V2, with the toolkit and the NCCL wheel that it needs.
fn move_to_v2(host: &Host, folder: &str, nccl: &str) {
    host.sh("mkdir -p /usr/local/cuda/bin && cd /usr/local/cuda/bin
        printf '#!/bin/sh\\necho STAND-IN, release 13.1, V13.1.80\\n' >nvcc && chmod +x nvcc");
    host.user_sh(&format!(
        "rm -r DeepEP/tests && install -D DeepEP/v2/test_ep.py DeepEP/tests/{folder}/test_ep.py
        site=$(python3 -m site --user-site) && mkdir -p $site/nvidia/nccl $site/nccl.dist-info
        printf 'Name: nvidia-nccl-cu13\\nVersion: {nccl}\\n' >$site/nccl.dist-info/METADATA"
    ));
}

#[test]
fn v2_is_told_from_its_checkout_and_held_to_its_own_floors() {
    let Some(lab) = lab(2) else { return };
    lab.on_each_host(|host| move_to_v2(host, "elastic", "2.30.7"));
    let run = validate(&lab, "", 0);
    assert_eq!(findings(&run), [""; 0]);
    assert_eq!(figures(&run)["scale_out"], [85.0; 5]);
    assert_found(&findings(&validate(&lab, "tests = ['low-latency']", 4)), "unsupported", "V2");

    // 60 GB/s would be a fine figure for V1.
    suffer(lab.host(2), "slow");
    assert_found(&findings(&validate(&lab, "", 1)), "deepep-slow node1 to node2", "floor is 72");

    // Its checks fail after all its figures, and a login must not turn them off.
    suffer(lab.host(2), "wrong");
    lab.host(2).user_sh("sed -i '1i export PYTHONOPTIMIZE=1' .bashrc");
    let found = findings(&validate(&lab, "tests = ['intranode']", 1));
    assert_found(&found, "wrong-data node2", "Diff");

    suffer(lab.host(2), "");
    move_to_v2(lab.host(1), "ep", "2.32.3");
    move_to_v2(lab.host(2), "ep", "2.30.7");
    let run = validate(&lab, "tests = ['intranode']", 1);
    assert_found(&findings(&run), "deepep-nccl-version node2", "V2.5 needs 2.32.3");
    assert_eq!(figures(&run)["scale_up"], [310.0; 5]);
}

#[test]
fn one_gpu_proves_the_build_and_says_that_no_link_was_tested() {
    let Some(lab) = lab(1) else { return };
    let host = lab.host(1);
    host.sh("rm -r /sys/bus/pci/devices/0002:00:0[2-8].0");
    // Its adapters are links, so it can't pass while they are untested.
    let found = findings(&validate(&lab, "", 4));
    assert_found(&found, "deepep-one-gpu node1", "the build works");
    assert_found(&found, "unsupported node1", "internode");

    host.sh("rm -r /sys/bus/pci/devices/0002:00:1?.0 /sys/class/infiniband");
    for is_v2 in [false, true] {
        if is_v2 {
            move_to_v2(host, "ep", "2.32.3");
        }
        suffer(host, "");
        let found = findings(&validate(&lab, "", 0));
        assert_found(&found, "deepep-one-gpu node1", "no link was tested");
        assert_eq!(found.len(), 1, "{found:#?}");

        suffer(host, "wrong");
        let found = findings(&validate(&lab, "", 1));
        assert_found(&found, "wrong-data node1", "");
        assert!(!found.concat().contains("the build works"), "{found:#?}");
    }
}

#[test]
fn a_host_that_has_just_booted_is_waited_for_and_no_other() {
    let Some(lab) = lab(1) else { return };
    let (host, state) = (lab.host(1), "/sys/class/infiniband/mlx5_3/ports/1/state");
    host.write(state, "2: INIT\n");
    let settings = |within| format!("tests = ['low-latency']\n[suites]\nready_within = '{within}'");
    let run = validate(&lab, &settings("1ms"), 1);
    assert_found(&findings(&run), "rdma-port-down node1 mlx5_3", "Init");

    // A pipe stands for the port: it is INIT for its first three readers, and then a plain file.
    host.sh(&format!(
        "rm {state} && mkfifo -m 644 {state}
        (for next in 'mkfifo -m 644' 'mkfifo -m 644' 'cp /sys/class/infiniband/mlx5_1/ports/1/state'; do
            exec 3>{state}; rm {state}; $next {state}; echo '2: INIT' >&3; exec 3>&-
        done) </dev/null >/dev/null 2>&1 &"
    ));
    let run = validate(&lab, &settings("7days"), 0);
    assert_eq!(figures(&run)["low_latency_ibgda"], [46.0]);
}
