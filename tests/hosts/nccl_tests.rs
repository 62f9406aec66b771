//! The `nccl-tests` suite over SSH, with real Open MPI. The GPU program is a stand-in.

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::lab::{Lab, Run};

pub const STAND_INS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stand-ins/nccl-tests");
pub const PROGRAM: &str = "/opt/nccl-tests/build/all_reduce_perf";

/// Gives every host `packages`, the stand-in and /shared, and the controller the profile `lab`.
pub fn furnish(lab: &Lab, packages: &str) {
    let shared = lab.dir().join("shared");
    std::fs::create_dir(&shared).unwrap();
    std::fs::set_permissions(&shared, PermissionsExt::from_mode(0o777)).unwrap();
    let mut share = lab.program("python3");
    share
        .arg(format!("{STAND_INS}/share_folder.py"))
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/lab/lab"));
    assert!(
        share
            .arg(&shared)
            .args(lab.all_hosts().iter().map(|host| &host.name))
            .status()
            .unwrap()
            .success()
    );
    lab.on_each_host(|host| {
        host.write(PROGRAM, std::fs::read(format!("{STAND_INS}/all_reduce_perf.py")).unwrap());
        host.sh(&format!(
            "chmod 755 {PROGRAM}; apt-get update; DEBIAN_FRONTEND=noninteractive apt-get install -y {packages}"
        ));
    });
    lab.write("profiles/lab.toml", "extends = 'crusoe-h100'\ngpus = 2");
}

pub fn set_fault(lab: &Lab, host: usize, fault: &str) {
    lab.host(host).write("/etc/stand-in-fault", fault);
}

/// `findings` are codes, each with its host if it has one.
#[track_caller]
pub fn expect(run: Run, code: i32, findings: &[&str]) -> Value {
    let json = run.json();
    let name = |finding: &Value| {
        let parts = [&finding["code"], &finding["subject"]["host"]].map(Value::as_str);
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    };
    // Whether Slurm's notice of a cancellation reaches the log before it is read is a matter of chance.
    let is_notice = |it: &Value| {
        it["code"] == "log-warning" && it["evidence"].to_string().contains("CANCELLED AT")
    };
    let all = json["findings"].as_array().into_iter().flatten();
    let mut found: Vec<_> = all.filter(|it| !is_notice(it)).map(name).collect();
    // The slow runs among these fall under the baseline that the first one sets.
    found.retain(|name| name != "regression");
    found.dedup();
    assert!(run.code == code && found == findings, "{found:?}\n{run}");
    json
}

/// What the run stored of its job on all the nodes.
pub fn stored_log(lab: &Lab, run: &Value) -> String {
    let pattern = format!("{}/.fabprov/**/*nccl-tests-all-nodes*", lab.dir().display());
    let of_run = |path: &std::path::PathBuf| {
        path.iter().any(|part| part.to_string_lossy().parse().ok() == run["run"].as_u64())
    };
    std::fs::read_to_string(glob::glob(&pattern).unwrap().flatten().find(of_run).unwrap()).unwrap()
}

/// Would run a command, or lose a part, if any shell were to read it.
pub const AWKWARD: &str = "a 'b' \"c\" $(touch /shared/ran) `d` \\ ; #e";

#[test]
fn mpirun_runs_the_test_on_all_hosts_and_then_on_pairs() {
    let Some(lab) = Lab::hosts(3) else { return };
    furnish(&lab, "openmpi-bin");
    lab.write("mesh.toml", "[tasks.mesh]\nssh_mesh = {}");
    let validate = |settings: &str| {
        lab.inventory(&format!(
            "playbooks = ['mesh.toml']\nprofile = 'lab'\n[suites.nccl-tests]\nenv.NCCL_NOTE = {AWKWARD:?}\n{settings}"
        ));
        lab.fabprov(&["validate", "--suite", "nccl-tests", "--json"])
    };
    expect(validate(""), 4, &["no-gpu node1", "no-gpu node2", "no-gpu node3"]);
    expect(validate("gpus = 2"), 1, &["test-bootstrap"]);
    lab.fabprov(&["apply"]).expect_code(0);

    let run = expect(validate("gpus = 2\nmax_bytes = '2G'"), 0, &[]);
    let log = stored_log(&lab, &run);
    for text in [
        &format!("NCCL_NOTE={AWKWARD}\n"),
        "NCCL_IB_MERGE_VFS=0",
        "-e 2G",
        "Rank 5 Group 0 Pid 1 on node3",
    ] {
        assert!(log.contains(text), "{text}: {log}");
    }
    set_fault(&lab, 3, "slow");
    expect(validate("gpus = 2"), 1, &["nccl-node-slow node3", "nccl-slow"]);
    set_fault(&lab, 3, "hang");
    expect(validate("gpus = 2\ndeadline = '3s'"), 1, &["test-timed-out"]);
    lab.host(3).sh(&format!("rm {PROGRAM}"));
    set_fault(&lab, 2, "wrong");
    let found = ["wrong-data", "nccl-tests-missing node3"];
    expect(validate("gpus = 2"), 1, &found);
    assert_eq!(lab.host(1).sh("pgrep -c all_reduce_perf || true"), "0\n");
}
