//! The cross-host kinds.

use crate::lab::Lab;

#[test]
fn the_mesh_keeps_keys_and_a_limit_removes_none() {
    let Some(lab) = Lab::hosts(3) else { return };
    let key = lab.host(1).user_sh("ssh-keygen -q -t ecdsa -N '' -f .ssh/id_ecdsa; truncate -s -1 .ssh/authorized_keys; cat .ssh/id_ecdsa");
    lab.inventory("playbooks = ['peer-access']");
    lab.fabprov(&["plan", "--check"]).expect_code(3);
    lab.host(2).user_sh("test ! -e .ssh/id_ed25519");
    lab.converge();
    lab.fabprov(&["apply", "--limit", "node1"]).expect_code(0);
    for host in lab.all_hosts() {
        let names = host.user_sh(
            "for peer in node1 192.0.2.2 node3; do ssh -o BatchMode=yes $peer hostname; done",
        );
        assert_eq!(names, "node1\nnode2\nnode3\n");
    }
    assert_eq!(lab.host(1).user_sh("cat .ssh/id_ecdsa"), key);
}

#[test]
fn a_mesh_of_many_hosts_costs_each_no_more_messages_than_a_mesh_of_two() {
    let Some(lab) = Lab::hosts(12) else { return };
    lab.playbook("[tasks.mesh]\nssh_mesh = {}");
    lab.plan();
    lab.use_relay();
    let writes = |limit: &str| {
        lab.writes_to(lab.host(1), || {
            drop(lab.fabprov(&["apply", "--limit", limit]).expect_code(0))
        })
    };
    let (few, many) = (writes("node[1-2]"), writes("node[1-12]"));
    // Ten more peers; the slack is for packets that happen to be sent together.
    assert!(many < few + 5, "{few} writes, then {many}");
    assert_eq!(lab.host(1).user_sh("ssh -o BatchMode=yes node12 hostname"), "node12\n");
}

#[test]
fn a_port_check_tells_refused_from_dropped_and_names_the_pair() {
    let Some(lab) = Lab::hosts(3) else { return };
    let rule = |action: &str| {
        format!(
            "nft 'add table inet filter; add chain inet filter input {{ type filter hook input priority 0; }}; add rule inet filter input {action}'"
        )
    };
    lab.host(2).sh(&rule("ip saddr 192.0.2.1 tcp dport 8361 drop"));
    lab.host(3).sh(&rule(
        "ip saddr 192.0.2.2 tcp dport 32768-60999 tcp flags syn / syn,ack reject with tcp reset",
    ));
    lab.playbook("[tasks.ports]\nport_check = { ports = 8361, ephemeral = true }");
    let run = lab.fabprov(&["apply"]).expect_code(1);
    let run = run.says(&[
        "node1 → node2 (192.0.2.2) port 8361: dropped",
        "node2 → node3 (192.0.2.3) ephemeral port",
        ": refused",
        "on node2: sudo nft",
    ]);
    assert_eq!(run.stdout.matches(" → node").count(), 2, "{run}");
    assert_eq!(lab.host(2).sh("ss -Hltn sport = 8361"), "");
}

#[test]
fn groups_with_a_reboot_and_a_mesh_each_do_not_wait_for_each_other() {
    let Some(lab) = Lab::hosts(2) else { return };
    let tasks = |group| {
        format!(
            "[tasks.reboot_{group}]\ngroups = '{group}'\nreboot = {{}}\n[tasks.mesh_{group}]\ngroups = '{group}'\nafter = 'reboot_{group}'\nssh_mesh = {{}}\n"
        )
    };
    lab.playbook(&(tasks("node1") + &tasks("node2")));
    for host in ["node1", "node2"] {
        lab.edit_inventory(
            &format!("[hosts.{host}]"),
            &format!("[hosts.{host}]\ngroups = '{host}'"),
        );
    }
    assert_eq!(lab.converge().tasks(2, "changed"), ["mesh_node2"]);
}

#[test]
fn a_dead_host_is_left_out_and_that_is_said() {
    let Some(lab) = Lab::hosts(3) else { return };
    lab.host(3).sh("kill $(cat /run/sshd.pid)");
    lab.inventory("playbooks = ['peer-access']");
    let run = lab.apply(1).says(&["cannot connect to 192.0.2.3", "it went on without node3"]);
    assert_eq!(run.tasks(1, "changed"), ["peer_ssh"]);
}
