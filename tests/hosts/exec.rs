//! `exec` and `bundle`.

use crate::lab::Lab;

#[test]
fn equal_outputs_are_folded_and_a_flood_or_a_hang_is_bounded() {
    let Some(lab) = Lab::hosts(3) else { return };
    lab.inventory("");
    let exec = |flags: &[&str]| lab.fabprov(&[&["exec"], flags].concat());
    lab.host(2).sh("touch /odd");
    let run = exec(&["--", "ls /odd 2>/dev/null && exit 3; echo usual"]).expect_code(1);
    assert_eq!(run.stdout, "node[1,3]\n  usual\nnode2\n  /odd\n  FAILED: it exited with 3\n");
    exec(&["--become", "--", "printf", "%s-", "$USER", "a b"]).expect_code(0).says(&["$USER-a b-"]);
    exec(&["--become", "--", "whoami"]).expect_code(0).says(&["node[1-3] (3 hosts)\n  root"]);

    let flood = "head -c 12000000 /dev/zero | tr '\\0' x | fold -w 100000; echo; hostname";
    let hosts = exec(&["--json", "--", flood]).expect_code(0).json()["hosts"].clone();
    assert!(hosts[0]["stdout"].as_str().unwrap().len() < 11 << 20);
    assert_eq!((&hosts[0]["lines_left_out"], &hosts[0]["exit_code"]), (&10.into(), &0.into()));

    lab.host(3).sh("kill $(cat /run/sshd.pid)");
    let run = exec(&["--timeout", "1s", "--", "sleep", "1000"]).expect_code(1);
    run.says(&["node[1-2]\n  FAILED: it was stopped at its deadline", "node3\n  FAILED"]);
    lab.host(1).sh("! pgrep -fx 'sleep 1000'");
}

#[test]
fn a_bundle_has_each_host_s_files_and_no_secret() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.inventory("secrets._token.command = 'echo hunter2-hunter2'");
    // A STAND-IN, which writes its file where the real script does.
    let script =
        "#!/bin/sh\necho report of $(whoami) with hunter2-hunter2 | gzip >nvidia-bug-report.log.gz";
    lab.host(1).write("/usr/bin/nvidia-bug-report.sh", script);
    lab.host(1).sh("chmod +x /usr/bin/nvidia-bug-report.sh");
    lab.fabprov(&["validate", "--suite", "health"]).expect_code(4);
    lab.fabprov(&["bundle", "-o", "b.tar.gz"]).expect_code(0);
    lab.fabprov(&["bundle", "-o", "b.tar.gz"]).expect_code(2);
    let read = |path: &str| lab.sh(&format!("tar -xzOf b.tar.gz fabprov-bundle/{path}"));
    assert_eq!(read("hosts/node1/nvidia-bug-report.log"), "report of root with ********\n");
    assert!(read("hosts/node2/nvidia-bug-report.log").contains("not installed"));
    assert!(read("hosts/node2/system.txt").starts_with("Linux node2"));
    assert!(
        read("health-now/findings.txt").contains("no-gpu")
            && read("run-1/report.html").contains("<table")
    );
    assert_eq!(lab.sh("stat -c %a b.tar.gz; ! zgrep -a hunter2 b.tar.gz"), "600\n");
}
