//! The `nccl-tests` suite on a real Slurm cluster of four nodes. The GPUs, the GPU program and Pyxis are
//! stand-ins. One cluster serves every scenario, as it is slow to install.

use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};

use crate::lab::{Lab, Run};
use crate::nccl_tests::{AWKWARD, PROGRAM, STAND_INS, expect, furnish, set_fault, stored_log};

/// `short` and `bare` are only in the configuration.
const CONFIGURATION: &str = "\
ClusterName=lab
SlurmctldHost=node1(192.0.2.1)
SlurmUser=root
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
GresTypes=gpu
NodeName=node[1-4] NodeAddr=192.0.2.[1-4] CPUs=2 Gres=gpu:h100:2
NodeName=short NodeAddr=192.0.2.1 Port=1 Gres=gpu:h100:1
NodeName=bare NodeAddr=192.0.2.1 Port=2
PartitionName=gpu Nodes=node[1-4] Default=YES
PartitionName=mixed Nodes=node[1-2],short,bare
PartitionName=tiny Nodes=node[1-4] MaxNodes=1
";

fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(200));
    }
}

fn start_slurm(lab: &Lab) {
    furnish(lab, "slurmctld slurmd slurm-client munge");
    lab.on_each_host(|host| {
        host.write("/etc/slurm/slurm.conf", CONFIGURATION);
        host.write(
            "/etc/slurm/gres.conf",
            "Name=gpu Type=h100 File=/dev/full\nName=gpu Type=h100 File=/dev/zero\n",
        );
        // Lab hosts have no cgroups, and only the v2 plugin insists on them.
        host.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n");
        host.write("/etc/munge/munge.key", "a key that is only for this lab, and long enough");
        host.sh("mkdir -p /run/munge; munged --force");
    });
    lab.host(1).sh("slurmctld");
    lab.on_each_host(|host| drop(host.sh("slurmd")));
    wait_until("the nodes are idle", || lab.host(1).sh("sinfo -hp gpu -o %T:%D") == "idle:4\n");
}

/// With the login on node2, and with Pyxis unless `suite` gives the program.
fn start(lab: &Lab, slurm: &str, suite: &str) -> Child {
    lab.inventory(&format!(
        "profile = 'lab'\n[slurm]\nlogin = 'node2'\nmpi = 'none'\noutput_dir = '/shared/new \"logs\" #1'\n{slurm}\n\
         [suites.nccl-tests]\n{suite}"
    ));
    lab.command(&["validate", "--json"])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap()
}

fn finish(fabprov: Child) -> Run {
    let output = fabprov.wait_with_output().unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code().unwrap(), stdout, stderr }
}

fn native(suite: &str) -> String {
    format!("program = '{PROGRAM}'\n{suite}")
}

fn validate(lab: &Lab, slurm: &str, suite: &str) -> Run {
    finish(start(lab, slurm, &native(suite)))
}

fn queue(lab: &Lab) -> String {
    lab.host(1).sh("squeue -h -t pending,running -o %j:%T -S i")
}

#[test]
fn every_scenario_against_real_slurm() {
    let Some(lab) = Lab::hosts(4) else { return };
    start_slurm(&lab);
    a_healthy_cluster_passes(&lab);
    the_cloud_is_that_of_the_workers(&lab);
    a_failed_job_fails_even_after_a_clean_table(&lab);
    one_slow_node_among_four_is_named(&lab);
    a_pending_job_shows_its_reason_and_only_it_is_cancelled(&lab);
    a_running_job_is_cancelled_at_its_deadline_or_by_someone_else(&lab);
    gres_and_drained_nodes_are_findings(&lab);
    containers_are_smoke_tested_first(&lab);
}

fn a_healthy_cluster_passes(lab: &Lab) {
    let run =
        validate(lab, "options = [\"--comment=it's #1\"]", &format!("env.NCCL_NOTE = {AWKWARD:?}"));
    let log = stored_log(lab, &expect(run, 0, &[]));
    for text in [
        &format!("NCCL_NOTE={AWKWARD}\n"),
        "NCCL_TOPO_FILE=/etc/crusoe",
        "Rank 7 Group 0 Pid 1 on node4",
    ] {
        assert!(log.contains(text), "{text}: {log}");
    }
    assert_eq!(lab.host(1).sh("squeue -h -t all -o %k"), "it's #1\n");

    // On the login node itself, where the profile comes from the log.
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_fabprov")).parent().unwrap();
    for name in ["fabprov", "fabprov-agent"] {
        std::fs::copy(programs.join(name), lab.dir().join("shared").join(name)).unwrap();
    }
    let inventory = format!(
        "[slurm]\nnodes = 2\nmpi = 'none'\noutput_dir = '/shared'\n[suites.nccl-tests]\n{}",
        native("")
    );
    lab.write("shared/local.toml", inventory);
    let text = lab.host(3).user_sh("/shared/fabprov validate /shared/local.toml || echo exit $?");
    assert!(text.contains("exit 4") && text.contains("for nodes that run 8 ranks each"), "{text}");
}

fn the_cloud_is_that_of_the_workers(lab: &Lab) {
    let log_with_crusoe_on = |number: usize| {
        lab.on_each_host(|host| drop(host.sh("[ ! -e /etc/crusoe ] || mv /etc/crusoe /etc/aside")));
        lab.host(number).sh("mkdir /etc/crusoe");
        lab.inventory(&format!(
            "[slurm]\nlogin = 'node2'\nmpi = 'none'\noutput_dir = '/shared/logs'\nnodes = 'node[3-4]'\n\
             [suites.nccl-tests]\n{}",
            native("gpus = 2")
        ));
        let run = lab.fabprov(&["validate", "--json"]).json();
        lab.host(number).sh("rmdir /etc/crusoe");
        lab.on_each_host(|host| drop(host.sh("[ ! -e /etc/aside ] || mv /etc/aside /etc/crusoe")));
        stored_log(lab, &run)
    };
    assert!(log_with_crusoe_on(3).contains("NCCL_TOPO_FILE=/etc/crusoe"));
    assert!(!log_with_crusoe_on(2).contains("NCCL_TOPO_FILE"));
}

fn a_failed_job_fails_even_after_a_clean_table(lab: &Lab) {
    for (fault, code, findings) in [
        ("crash", 1, &["test-cuda-error"][..]),
        ("exit", 1, &["test-crashed"]),
        ("no-mpi", 4, &["wrong-job-size", "log-one-rank"]),
    ] {
        set_fault(lab, 1, fault);
        expect(validate(lab, "nodes = 'node[1-2]'", ""), code, findings);
    }
    set_fault(lab, 1, "");
}

fn one_slow_node_among_four_is_named(lab: &Lab) {
    set_fault(lab, 3, "slow");
    let run = expect(validate(lab, "nodes = 4", ""), 1, &["nccl-node-slow node3", "nccl-slow"]);
    assert!(run["findings"][0]["evidence"].as_str().unwrap().contains("120 GB/s"));
    set_fault(lab, 3, "");
}

fn a_pending_job_shows_its_reason_and_only_it_is_cancelled(lab: &Lab) {
    // It has our job's name and user, so only the id tells them apart.
    let theirs = lab
        .host(2)
        .user_sh("sbatch --parsable -J fabprov-nccl -w node4 -o /dev/null --wrap 'sleep 600'");
    wait_until("their job runs", || queue(lab) == "fabprov-nccl:RUNNING\n");
    let run = validate(lab, "", "start_timeout = '5s'");
    assert!(run.stderr.contains(" is waiting: "), "{run}");
    let run = expect(run, 4, &["job-not-started"]);
    assert!(run["findings"][0]["evidence"].as_str().unwrap().contains("Resources"), "{run}");

    let fabprov = start(lab, "", &native(""));
    wait_until("our job waits", || queue(lab).contains("PENDING"));
    kill(nix::unistd::Pid::from_raw(fabprov.id() as i32), Signal::SIGINT).unwrap();
    expect(finish(fabprov), 4, &["interrupted"]);
    expect(validate(lab, "partition = 'tiny'", ""), 4, &["job-not-started"]);
    assert_eq!(queue(lab), "fabprov-nccl:RUNNING\n");
    lab.host(2).user_sh(&format!("scancel {theirs}"));
}

fn a_running_job_is_cancelled_at_its_deadline_or_by_someone_else(lab: &Lab) {
    set_fault(lab, 1, "hang");
    let pair = "nodes = ['node1', 'node2']";
    expect(validate(lab, pair, "deadline = '2s'\nstart_timeout = '2m'"), 1, &["test-timed-out"]);
    assert_eq!(queue(lab), "");
    let fabprov = start(lab, pair, &native(""));
    wait_until("our job runs", || queue(lab).contains("RUNNING"));
    lab.host(1).sh("scancel --name=fabprov-nccl");
    expect(finish(fabprov), 4, &["job-cancelled"]);
    set_fault(lab, 1, "");
}

fn gres_and_drained_nodes_are_findings(lab: &Lab) {
    let run = expect(
        validate(lab, "partition = 'mixed'", ""),
        1,
        &["node-short-of-gpus bare", "node-short-of-gpus short"],
    );
    assert!(run["findings"][0]["evidence"].as_str().unwrap().contains("(null)"));
    lab.host(1).sh("scontrol update nodename=node4 state=drain reason=fans");
    expect(validate(lab, "nodes = 4", ""), 4, &["node-unavailable node4", "too-few-nodes"]);
    expect(validate(lab, "nodes = 2", ""), 0, &["node-unavailable node4"]);
    let refused = "nodes = 'node1'\noptions = ['--constraint=absent']";
    expect(validate(lab, refused, ""), 4, &["scheduler-error"]);
}

fn containers_are_smoke_tested_first(lab: &Lab) {
    let validate =
        |image: &str| finish(start(lab, &format!("nodes = 'node[1-2]'\nimage = '{image}'"), ""));
    expect(validate("registry#tests"), 4, &["slurm-no-pyxis node1"]);
    lab.host(1).write(
        "/usr/local/bin/srun",
        std::fs::read(format!("{STAND_INS}/srun-with-pyxis")).unwrap(),
    );
    lab.host(1).sh("chmod 755 /usr/local/bin/srun");
    expect(validate("missing"), 4, &["image-not-pulled node1"]);
    expect(validate("registry#tests"), 1, &["node-short-of-gpus node1"]);
    lab.host(1).write("/usr/local/bin/nvidia-smi", "#!/bin/sh\necho 'GPU 0: STAND-IN'");
    lab.host(1).sh("chmod 755 /usr/local/bin/nvidia-smi");
    expect(validate("registry#tests"), 0, &[]);
    let options = "--container-image=registry#tests\n--container-mounts=/etc/crusoe/nccl_topo:/etc/crusoe/nccl_topo\n";
    assert!(lab.host(1).read("/shared/container-options").ends_with(options));
}
