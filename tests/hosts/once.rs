//! `once`, and the facts of other hosts.

use crate::lab::Lab;

#[test]
fn a_disruptive_rollout_goes_through_a_task_that_runs_once_on_the_last_host() {
    let Some(lab) = Lab::hosts(3) else { return };
    let playbook = |make: &str| {
        lab.playbook(&format!(
            "[tasks.first]\ndisruptive = true\nfile.path = '~/first'
            [tasks.make]\nafter = 'first'\nonce = 'node3'\ncommand = {{ run = '{make}', always = true }}
            [tasks.use]\ndisruptive = true\nfile = {{ path = '~/use', content = '{{{{ tasks.make.stdout }}}}' }}
            [tasks.note]\non_change = 'make'\ncommand.run = 'echo >>noted'"
        ))
    };
    playbook("hostname");
    assert_eq!(lab.plan().tasks(1, "known_after"), ["make", "use"]);
    lab.apply(0);
    lab.on_each_host(|host| assert_eq!(host.user_sh("cat use noted"), "node3\n"));

    playbook("false");
    let run = lab.apply(1).says(&["make failed on node3"]);
    assert_eq!(run.tasks(1, "blocked"), ["make", "use", "note"]);
    let run = lab.fabprov(&["plan", "--limit", "node1", "--json"]).expect_code(4);
    assert_eq!(run.tasks(1, "held"), ["make", "use", "note"]);
}

#[test]
fn a_host_that_is_down_is_never_dropped_from_a_list_of_facts() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.playbook(
        r#"[tasks.names.file]
        path = "~/names"
        content = "{{ hosts | map(attribute='facts.hostname') | select | join(' ') }}"
        [tasks.each]
        for_each = "{{ hosts }}"
        line = { path = "~/each", line = "{{ item.facts.network.address }}" }"#,
    );
    lab.fabprov(&["apply", "--limit", "node1"]).expect_code(0);
    let written = || lab.host(1).user_sh("cat each names");
    assert_eq!(written(), "192.0.2.1\n192.0.2.2\nnode1 node2");
    lab.host(2).sh("kill $(cat /run/sshd.pid)");
    lab.fabprov(&["apply", "--limit", "node1"]).expect_code(1).says(&["needs the facts of node2"]);
    assert_eq!(written(), "192.0.2.1\n192.0.2.2\nnode1 node2");
}

#[test]
fn a_handler_that_a_change_can_t_reach_is_named() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.playbook(
        "[tasks]
        make = { once = true, command = { run = 'true', always = true } }
        note = { on_change = 'make', command.run = 'true' }",
    );
    let run = lab.fabprov(&["apply", "--limit", "node1"]).expect_code(0);
    run.says(&["does not reach its handlers on node2"]);
    assert!(lab.apply(0).task(1, "make")["notes"].is_null());
}

#[test]
fn a_reboot_does_not_wait_for_a_task_that_waits_for_every_reboot() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.playbook_with(
        "groups.head.hosts = 'node1'",
        "[tasks]
        mesh = { groups = 'head', ssh_mesh = {} }
        make = { once = true, after = 'mesh', file.path = '~/made' }
        cause.file.path = '~/cause'
        reboot = { on_change = 'cause', reboot = {} }",
    );
    assert_eq!(lab.apply(0).tasks(2, "changed"), ["cause", "reboot"]);
}
