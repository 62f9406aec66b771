//! A run that can't be stored whole says so.

use std::process::Stdio;

use crate::lab::{Lab, Run};

#[test]
fn a_killed_or_unstored_run_claims_nothing() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook("tasks.a.file.path = '~/a'");
    // There is room for the first record, and none to replace it.
    let script = "mkdir .fabprov; mount -t tmpfs -o size=4k tmpfs .fabprov; exec \"$0\" apply";
    let mut on_full_disk = lab.program("unshare");
    on_full_disk.args(["--mount", "sh", "-ec", script, env!("CARGO_BIN_EXE_fabprov")]);
    let run = Run::from(on_full_disk.output().unwrap()).expect_code(0);
    assert!(
        run.stderr.contains("this run is not stored") && !run.stdout.contains("Stored"),
        "{run}"
    );

    lab.playbook("tasks.b.command = { run = 'touch began; sleep 30', always = true }");
    let mut apply = lab.command(&["apply"]).stderr(Stdio::null()).spawn().unwrap();
    lab.host(1).wait_until("test -e /home/cloud/began");
    apply.kill().unwrap();
    apply.wait().unwrap();
    lab.fabprov(&["runs"]).says(&["interrupted", "1 host, changes in its progress.log"]);
}
