//! The `rdma` and `health` suites over real verbs, and `service` against real systemd.

use crate::SOFT_ROCE;
use crate::lab::{Lab, Run};

/// Each as `code host port`.
fn failures(run: &Run) -> Vec<String> {
    let findings = run.json()["findings"].as_array().unwrap().clone();
    let failures = findings.iter().filter(|finding| finding["severity"] == "failure");
    failures
        .map(|it| {
            [&it["code"], &it["subject"]["host"], &it["subject"]["port"]]
                .map(|part| part.as_str().unwrap_or("?"))
                .join(" ")
        })
        .collect()
}

#[test]
fn a_throttled_link_and_a_dead_one_are_pinned_on_their_ports() {
    let Some(lab) = Lab::vms_with_two_rails(3) else { return };
    lab.on_each_host(|host| host.add_soft_roce());
    lab.inventory(SOFT_ROCE);
    let health =
        lab.fabprov(&["validate", "--suite", "health", "--json"]).expect_code(4).says(&["no-gpu"]);
    assert_eq!(failures(&health), [""; 0]);

    let soaked = lab.fabprov(&[
        "validate",
        "--suite",
        "rdma",
        "--limit",
        "node[1-2]",
        "--burn",
        "4s",
        "--json",
    ]);
    let curves = soaked.json()["curves"].clone();
    assert!(
        curves[0]["points"][1]["low"].as_f64() > Some(0.0) && !soaked.stdout.contains("wrong-data"),
        "{soaked}"
    );

    lab.host(2).sh("tc qdisc add dev ens4 root netem rate 500kbit");
    lab.host(3).sh("nft 'add table ip cut; add chain ip cut in { type filter hook input priority 0; }; add rule ip cut in iif ens3 udp dport 4791 drop'");
    let run = lab.fabprov(&["validate", "--suite", "rdma", "--json"]).expect_code(1);
    assert_eq!(failures(&run), ["rdma-port-slow node2 rxe1", "rdma-port-dead node3 rxe0"], "{run}");
    lab.on_each_host(|host| host.wait_until("! pgrep -f 'agent-.* benc[h]'"));

    services_are_started_and_restarted(&lab);
}

/// Here to spare a boot.
fn services_are_started_and_restarted(lab: &Lab) {
    let process = |seconds: u32| {
        lab.playbook(&format!(
            "[tasks.unit]\nbecome = true\nfile.path = '/etc/systemd/system/idle.service'\n\
             file.content = \"[Service]\\nExecStart=/bin/sleep {seconds}\\n[Install]\\nWantedBy=multi-user.target\\n\"\n\
             [tasks.service]\non_change = 'unit'\nservice = {{ name = 'idle', enabled = true }}"
        ));
        lab.fabprov(&["apply", "--limit", "node1"]).expect_code(0);
        lab.host(1).sh("systemctl is-enabled idle; pgrep -ax sleep")
    };
    let first = process(1000);
    assert!(first.starts_with("enabled\n") && first.ends_with("sleep 1000\n"), "{first}");
    assert_eq!(process(1000), first);
    assert!(process(2000).ends_with("sleep 2000\n"));
}
