//! The other ways to a host: the system's ssh, and none at all.

use std::os::unix::process::CommandExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::lab::{Lab, Run};

const WITH_A_REBOOT: &str = "[tasks.a]\nbecome = true\nfile = { path = '/etc/a', content = 'a' }\n\
    [tasks.reboot]\non_change = 'a'\nreboot = {}\n";

fn use_openssh(lab: &Lab, playbook: &str, config: &str) {
    lab.playbook(playbook);
    lab.write("config", config);
    lab.edit_inventory("[ssh]", "[ssh]\nclient = 'openssh'\nconfig = 'config'");
}

fn count_in_log(lab: &Lab, words: &str) -> usize {
    lab.host(1).read("/var/log/sshd.log").matches(words).count()
}

#[test]
fn openssh_asks_for_a_password_once_for_all_hosts_and_their_reboots() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.on_each_host(|host| {
        host.sh("echo 'cloud:pass word' | chpasswd");
        host.configure_sshd("PasswordAuthentication yes");
    });
    let config = "PreferredAuthentications password";
    use_openssh(&lab, &format!("include = 'peer-access'\n{WITH_A_REBOOT}"), config);
    let with = |command, name, value| {
        Run::from(lab.command(&[command]).env(name, value).output().unwrap())
    };

    lab.fabprov(&["plan"])
        .expect_code(1)
        .says(&["the login wants a password", "FABPROV_SSH_PASSWORD"]);
    assert_eq!(count_in_log(&lab, "Failed "), 0);
    with("plan", "FABPROV_SSH_PASSWORD", "wrong").expect_code(1).says(&["Permission denied"]);
    assert_eq!(count_in_log(&lab, "Failed password"), 1);

    lab.sh("printf '#!/bin/sh\necho >>asked; echo pass word' >askpass; chmod +x askpass");
    with("apply", "SSH_ASKPASS", "./askpass").expect_code(0);
    assert_eq!(lab.sh("wc -l <asked"), "1\n");
    lab.on_each_host(|host| assert_eq!((host.boots(), host.read("/etc/a")), (2, "a".into())));
    // The mesh has its host keys, although fabprov verified none itself.
    lab.host(1).user_sh("ssh -o BatchMode=yes -o StrictHostKeyChecking=yes node2 true");
    with("plan", "FABPROV_SSH_PASSWORD", "pass word").expect_code(0);
}

#[test]
fn openssh_goes_through_a_control_master_and_leaves_it_running() {
    let Some(lab) = Lab::hosts(1) else { return };
    use_openssh(&lab, "[tasks.a]\nfile.path = '~/a'", "ControlPath master\nUser cloud");
    let ssh = "ssh -F config -i lab_key -o UserKnownHostsFile=known_hosts -o StrictHostKeyChecking=accept-new";
    lab.sh(&format!("{ssh} -MNf 192.0.2.1 </dev/null >/dev/null 2>&1"));
    // From here on, the socket is the only way in.
    lab.host(1).sh("rm /home/cloud/.ssh/authorized_keys");
    assert_eq!(lab.converge().tasks(1, "changed"), ["a"]);
    lab.sh(&format!("{ssh} -O exit 192.0.2.1"));
    lab.fabprov(&["plan"]).expect_code(1).says(&["Permission denied"]);
}

#[test]
fn openssh_outlives_ctrl_c_rejoins_a_step_and_refuses_a_changed_key() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let wait = |name| {
        format!(
            "command = {{ run = 'echo >>{name}; until [ -e end-{name} ]; do sleep 0.05; done', always = true }}"
        )
    };
    use_openssh(
        &lab,
        &format!(
            "[tasks.a]\n{}\n[tasks.b]\nafter = 'a'\n{}\n[tasks.c]\nafter = 'b'\nfile.path = '~/c'",
            wait("a"),
            wait("b")
        ),
        "",
    );
    let controller = lab
        .command(&["apply"])
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    host.wait_until("test -e /home/cloud/a");
    host.drop_connections();
    host.sh("touch /home/cloud/end-a");
    host.wait_until("test -e /home/cloud/b");
    // As a terminal does: to the whole group.
    killpg(Pid::from_raw(controller.id().cast_signed()), Signal::SIGINT).unwrap();
    host.sh("touch /home/cloud/end-b");
    Run::from(controller.wait_with_output().unwrap()).expect_code(4).says(&["2 changed, 1 held"]);
    assert_eq!(host.sh("cat /home/cloud/{a,b} | wc -l"), "2\n");

    host.sh("rm /etc/ssh/ssh_host_*; ssh-keygen -A");
    host.configure_sshd("");
    assert_eq!(lab.apply(1).host(1)["error"]["kind"], "host_key");
}

#[test]
fn local_converges_the_machine_that_it_runs_on_and_does_not_reboot_it() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    for program in [env!("CARGO_BIN_EXE_fabprov"), env!("CARGO_BIN_EXE_fabprov-agent")] {
        let name = program.rsplit('/').next().unwrap();
        host.write(&format!("/opt/my tools/{name}"), std::fs::read(program).unwrap());
    }
    let note = "[tasks.note]\ncommand = { run = 'echo {{ host.name }} {{ word }} >>notes', always = true }";
    host.write("/srv/site/p.toml", format!("vars.word = 'plain'\n{WITH_A_REBOOT}{note}"));
    host.sh("chmod +x /opt/my*/*; chown -R cloud /srv/site; kill $(cat /run/sshd.pid)");
    let fabprov = |hosts: &str, arguments: &str| {
        host.write("/srv/site/inventory.toml", format!("playbooks = 'p.toml'\n{hosts}"));
        Run::from(host.try_sh(&format!(
            "cd /srv/site; sudo -Hu cloud /opt/my*/fabprov {arguments} --local </dev/null"
        )))
    };

    fabprov("", "plan --check").expect_code(3).says(&["node1", "/etc/a"]);
    host.sh("test ! -e /etc/a");
    fabprov("", "apply").expect_code(4).says(&["fabprov runs on this machine"]);
    assert_eq!((host.boots(), host.read("/etc/a")), (1, "a".into()));

    let others = "[hosts.'gpu[1-2].example']\nvars.word = 'gpu'\n";
    fabprov(&format!("{others}[hosts.node1]\nvars.word = 'own'"), "apply").expect_code(4);
    assert!(fabprov(others, "apply").expect_code(2).stderr.contains("--limit"));
    fabprov(others, "apply --limit gpu2.example").expect_code(4);
    assert_eq!(host.read("/home/cloud/notes"), "node1 plain\nnode1 own\ngpu2.example gpu\n");
}

#[test]
fn an_agent_of_another_build_is_refused_before_it_changes_anything() {
    let Some(lab) = Lab::hosts(1) else { return };
    let mut agent = std::fs::read(env!("CARGO_BIN_EXE_fabprov-agent")).unwrap();
    let hash = fabprov_host::SOURCE_HASH.as_bytes();
    let place = agent.windows(hash.len()).position(|bytes| bytes == hash).unwrap();
    agent[place] = b'x';
    lab.playbook("[tasks.a]\nfile.path = '~/a'");
    let output = lab.command(&["apply"]).env("FABPROV_AGENT", lab.write("other", agent)).output();
    Run::from(output.unwrap()).expect_code(1).says(&["it is of the build", "FABPROV_AGENT"]);
    lab.host(1).user_sh("test ! -e a");
}

#[test]
fn the_suites_get_a_link_that_dropped_back_and_the_sudo_password() {
    let Some(lab) = Lab::hosts(2) else { return };
    let early = lab.host(1);
    early.sh("echo 'cloud:pass word' | chpasswd; echo 'cloud ALL=(ALL) ALL' >/etc/sudoers.d/cloud");
    lab.playbook("validate = ['health']\n[tasks.a]\ncommand = { run = 'touch began; until [ -e go ]; do sleep 0.05; done', always = true }");
    lab.edit_inventory("[ssh]", "[suites]\nready_within = '1s'\n[ssh]");
    early.user_sh("touch go");
    let controller = lab
        .command(&["apply", "--json"])
        .env("FABPROV_SUDO_PASSWORD", "pass word")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    lab.on_each_host(|host| host.wait_until("test -e /home/cloud/began"));
    early.sh("sleep 2; test ! -e /var/lib/fabprov/agents");
    early.drop_connections();
    lab.host(2).user_sh("touch go");
    let run = Run::from(controller.wait_with_output().unwrap());
    assert!(run.stderr.contains("reconnected") && !run.stdout.contains("host-lost"), "{run}");
    // No task needs root, so only a suite can have started root's agent.
    early.sh("test -d /var/lib/fabprov/agents");
}
