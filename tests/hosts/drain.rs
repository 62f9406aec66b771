//! Rolling upgrades, `validate --drain` and `srun`, on a real Slurm cluster with a queue of jobs. One
//! cluster serves every scenario, as it is slow to install.

use crate::lab::{HEALTH_WITHOUT_GPUS, Lab};

const BY_HAND: &str = "ticket 4711";

fn upgrade(lab: &Lab, version: u32) {
    lab.playbook_with(
        &format!(
            "validate = ['health']
            {HEALTH_WITHOUT_GPUS}
            checks.slow.run = 'touch /tmp/validating; sleep 0.5'
            groups.head = {{ hosts = 'node5', playbooks = [], validate = [] }}
            slurm.login = 'node5'
            drain = {{ with = 'slurm', most = 2, hosts = '!head' }}
            rollout = {{ batch = 3, max_failures = 1, after = 'touch after; sleep 0.5' }}"
        ),
        &format!(
            "[tasks.upgrade]\nbecome = true\ndisruptive = true
            command = {{ run = 'touch /tmp/upgrading; sleep 0.5; touch /etc/v{version}', creates = '/etc/v{version}' }}
            [tasks.reboot]\non_change = 'upgrade'\nreboot = {{}}"
        ),
    );
}

/// Each node that is out of service, with its reason.
fn reasons(lab: &Lab) -> String {
    lab.host(5).sh("sinfo -hN -t drain,down -o '%N %E'")
}

fn boots(lab: &Lab) -> [usize; 5] {
    [1, 2, 3, 4, 5].map(|number| lab.host(number).boots())
}

fn fill_the_queue(lab: &Lab) {
    lab.host(5).user_sh(
        "sbatch -a 1-900 -o /dev/null --no-requeue --wrap 'echo >>began; sleep 1.5; echo >>ended'",
    );
    lab.host(5).wait_until("squeue -ht running | grep .");
}

fn no_job_was_killed(lab: &Lab) {
    lab.host(5).sh("scancel -t pending -u cloud");
    lab.host(5).wait_until("! squeue -h | grep .");
    for number in 1..=3 {
        lab.host(number).user_sh("test -s began && cmp began ended");
    }
}

#[test]
fn every_scenario_against_real_slurm() {
    let Some(lab) = Lab::hosts(5) else { return };
    lab.start_slurm(4);
    lab.host(5).sh(&format!("scontrol update nodename=node4 state=drain reason='{BY_HAND}'"));
    nodes_are_reached_through_srun(&lab);
    a_scheduler_that_cannot_be_read_stops_everything(&lab);
    a_busy_cluster_is_upgraded(&lab);
    validate_drains_and_returns_by_the_same_rules(&lab);
    a_controller_that_is_killed_at_each_stage_loses_nothing(&lab);
}

fn nodes_are_reached_through_srun(lab: &Lab) {
    lab.inventory_without_hosts(&format!("slurm.login = '192.0.2.5'\n{HEALTH_WITHOUT_GPUS}"));
    let run = lab.fabprov(&["exec", "--", "echo $USER in $SLURM_JOB_NAME"]).expect_code(4);
    run.says(&["node[1-3] (3 hosts)\n  cloud in fabprov\n", "node4", BY_HAND]);
    let run = lab.fabprov(&["validate", "--suite", "health", "--limit", "!node4"]);
    run.expect_code(0).says(&["Good: node[1-3]"]);
    let is_running = || lab.host(1).try_sh("pgrep -fx 'sleep 1000'").status.success();
    lab.kill_fabprov_when(&["exec", "--", "sleep", "1000"], is_running);
    lab.host(5).wait_until("! squeue -h | grep .");
    assert!(!is_running());

    lab.host(5).sh("scontrol update partition=all AllowGroups=root");
    lab.fabprov(&["exec", "--", "true"])
        .expect_code(1)
        .says(&["not permitted", "the right to run jobs"]);
    lab.host(5).sh("scontrol update partition=all AllowGroups=ALL");
}

fn a_scheduler_that_cannot_be_read_stops_everything(lab: &Lab) {
    upgrade(lab, 1);
    lab.host(5).sh("ln -s /bin/true /usr/local/bin/scontrol");
    lab.fabprov(&["apply"]).expect_code(1).says(&["the scheduler has no node named"]);
    lab.host(5).sh("ln -sf /bin/false /usr/local/bin/scontrol");
    lab.fabprov(&["plan"]).expect_code(1).says(&["cannot read the nodes' states"]);
    lab.host(5).sh("rm /usr/local/bin/scontrol");
    assert_eq!((boots(lab), reasons(lab)), ([1; 5], format!("node4 {BY_HAND}\n")));
    lab.on_each_host(|host| drop(host.sh("test ! -e /etc/v1")));
}

fn a_busy_cluster_is_upgraded(lab: &Lab) {
    fill_the_queue(lab);
    lab.host(3).sh("touch /etc/broken");
    lab.fabprov(&["plan"]).expect_code(0).says(&["Will drain: node[1-3]", "left so: node4"]);
    let mut most_out = 0;
    let run = std::thread::scope(|scope| {
        let apply = scope.spawn(|| lab.fabprov(&["apply"]));
        while !apply.is_finished() {
            most_out = most_out.max(reasons(lab).matches("fabprov:").count());
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        apply.join().unwrap()
    });
    run.expect_code(1).says(&["Returned to service: node[1-2]", "Good: node[1-2,4]"]);
    let finding = "site-check-failed node3: intact exited with 1: is it broken";
    assert_eq!(reasons(lab), format!("node3 fabprov: health failed: {finding}\nnode4 {BY_HAND}\n"));
    assert!((1..=2).contains(&most_out), "{most_out}");
    assert_eq!(boots(lab), [2, 2, 2, 2, 1]);
    no_job_was_killed(lab);
}

fn validate_drains_and_returns_by_the_same_rules(lab: &Lab) {
    let validate = |code| lab.fabprov(&["validate", "--drain"]).expect_code(code);
    lab.on_each_host(|host| drop(host.sh("touch /etc/broken")));
    validate(1).says(&["Failed, and still in service: node2"]);
    let out = reasons(lab);
    assert!(out.starts_with("node1 fabprov: health failed") && out.lines().count() == 3, "{out}");

    lab.host(5).sh("scontrol update nodename=node1 state=drain reason=mine");
    lab.on_each_host(|host| drop(host.sh("rm /etc/broken")));
    validate(0).says(&["Returned to service: node3"]);
    assert_eq!(reasons(lab), format!("node1 mine\nnode4 {BY_HAND}\n"));
    lab.host(5).sh("scontrol update nodename=node1 state=resume");
}

fn a_controller_that_is_killed_at_each_stage_loses_nothing(lab: &Lab) {
    upgrade(lab, 2);
    fill_the_queue(lab);
    let on_any = |script: &str| (1..=4).any(|it| lab.host(it).try_sh(script).status.success());
    let stages: [&dyn Fn() -> bool; 5] = [
        &|| reasons(lab).contains("fabprov: maintenance"),
        &|| on_any("test -e /tmp/upgrading"),
        &|| {
            lab.sh("cat killed.log").contains("reboot: ")
                || on_any("test $(wc -l </etc/lab/boots) = 3")
        },
        &|| on_any("test -e /tmp/validating"),
        &|| lab.dir().join("after").exists(),
    ];
    for is_time in stages {
        for number in 1..=4 {
            lab.host(number)
                .wait_until("test -s /run/sshd.pid; rm -f /tmp/upgrading /tmp/validating");
        }
        lab.sh("rm -f after");
        lab.kill_fabprov_when(&["apply"], is_time);
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    lab.fabprov(&["apply"]).expect_code(0);
    assert_eq!((boots(lab), reasons(lab)), ([3, 3, 3, 3, 1], format!("node4 {BY_HAND}\n")));
    no_job_was_killed(lab);
    lab.fabprov(&["plan", "--check"]).expect_code(0);
}
