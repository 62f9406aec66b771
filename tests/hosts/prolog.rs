//! `validate --local` as a prolog or a health check runs it: as root, on the node.

use std::time::{Duration, Instant};

use crate::lab::{HEALTH_WITHOUT_GPUS, Lab, Run};

#[test]
fn it_answers_in_one_line_within_its_deadline_and_stores_nothing() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    for program in [env!("CARGO_BIN_EXE_fabprov"), env!("CARGO_BIN_EXE_fabprov-agent")] {
        let name = program.rsplit('/').next().unwrap();
        host.write(&format!("/usr/local/bin/{name}"), std::fs::read(program).unwrap());
    }
    host.sh("chmod +x /usr/local/bin/*");
    let check = |more: &str, flags: &str| {
        host.write(
            "/etc/site/inventory.toml",
            format!("{HEALTH_WITHOUT_GPUS}\n{more}\n[hosts.'other.example']"),
        );
        let command = format!(
            "fabprov validate --local /etc/site/inventory.toml --suite health --brief {flags}"
        );
        let run = Run::from(host.try_sh(&command));
        assert_eq!(run.stderr, "");
        (run.code, run.stdout)
    };
    assert_eq!(check("", "--no-store"), (0, "pass\n".into()));
    let unsure = "checks.unsure.run = 'echo no tool; exit 77'";
    let said = "incomplete: checks.unsure: it exited with 77: no tool\n";
    assert_eq!(check(unsure, "--no-store"), (4, said.into()));
    let began = Instant::now();
    let said = "fail: site-check-failed: node1: hung was stopped at its deadline\n";
    assert_eq!(
        check("checks.hung.run = 'sleep 1000'", "--no-store --deadline 8s"),
        (1, said.into())
    );
    assert!(began.elapsed() < Duration::from_secs(60));
    assert_eq!(host.sh("ls -A /etc/site"), "inventory.toml\n");

    host.sh("touch /etc/broken");
    for _ in 0..3 {
        assert_eq!(check("runs.keep = 2", "").0, 1);
    }
    assert_eq!(host.sh("cd /etc/site; ls .fabprov/runs"), "0002\n0003\n");
    let failures = host.sh("cd /etc/site; fabprov runs --failures");
    assert_eq!(failures, "Hosts\n  node1: 2 of 2 runs, last in run 3: site-check-failed\n");
}
