//! Ways to log in, and host keys, against real sshd.

use crate::lab::{Lab, Run};

const ONE_TASK: &str = "[tasks.a]\nfile.path = '~/a'";

/// An inventory that leaves everything to this OpenSSH config.
fn use_config(lab: &Lab, hosts: &str, config: &str) {
    lab.write("playbook.toml", ONE_TASK);
    lab.write(
        "config",
        format!(
            "{config}\nHost *\n  User cloud\n  UserKnownHostsFile {}/known_hosts\n",
            lab.dir().display()
        ),
    );
    lab.write(
        "inventory.toml",
        format!("playbooks = 'playbook.toml'\nssh.config = 'config'\n[hosts.'{hosts}']"),
    );
}

fn authorize(lab: &Lab, key: &str) {
    lab.host(1).write("/home/cloud/.ssh/authorized_keys", lab.sh(&format!("cat {key}.pub")));
}

#[test]
fn keys_of_every_kind_get_in() {
    let Some(lab) = Lab::hosts(1) else { return };
    let login = |key: &str| {
        use_config(
            &lab,
            "alias",
            &format!(
                "Match originalhost alias\n  HostName=192.0.2.1\n  IdentityFile {}/{key}",
                lab.dir().display()
            ),
        )
    };
    for (key, options) in
        [("rsa", "-t rsa -b 2048"), ("pem", "-t rsa -b 2048 -m PEM"), ("ecdsa", "-t ecdsa")]
    {
        lab.sh(&format!("ssh-keygen -q -N '' {options} -f {key}"));
        login(key);
        lab.fabprov(&["plan"]).expect_code(1).says(&["refused the login as cloud", key]);
        authorize(&lab, key);
        lab.plan();
    }

    lab.sh("ssh-keygen -q -a 1 -N 'open sesame' -t ed25519 -f locked; printf '#!/bin/sh\necho >>asked; echo open sesame' >askpass; chmod +x askpass");
    authorize(&lab, "locked");
    login("locked");
    lab.fabprov(&["plan"]).expect_code(1).says(&["it needs its passphrase"]);
    Run::from(lab.command(&["plan"]).env("SSH_ASKPASS", "./askpass").output().unwrap())
        .expect_code(0);
    let in_agent = format!(
        "SSH_ASKPASS=./askpass SSH_ASKPASS_REQUIRE=force ssh-add locked; {} plan",
        env!("CARGO_BIN_EXE_fabprov")
    );
    lab.sh(&format!("ssh-agent sh -ec '{in_agent}'"));
    assert_eq!(lab.sh("wc -l <asked"), "2\n");

    lab.sh("ssh-keygen -q -N '' -t ed25519 -f ca; ssh-keygen -q -s ca -I test -n cloud ecdsa.pub");
    lab.host(1).write("/etc/ssh/users.pub", lab.sh("cat ca.pub"));
    lab.host(1).configure_sshd("TrustedUserCAKeys /etc/ssh/users.pub");
    login("ecdsa");
    lab.plan();
}

#[test]
fn hosts_behind_a_bastion_share_one_connection() {
    let Some(lab) = Lab::hosts(5) else { return };
    let bastion = lab.host(1);
    bastion.configure_sshd("MaxStartups 1");
    for number in 2..=5 {
        lab.host(number).configure_sshd("AllowUsers *@192.0.2.1");
    }
    let (dir, logins) = (lab.dir().display(), || {
        bastion.read("/var/log/sshd.log").matches("Accepted publickey").count()
    });
    let rest = format!("Host bastion\n  HostName 192.0.2.1\nHost *\n  IdentityFile {dir}/lab_key");
    use_config(&lab, "node[2-5]", &format!("Host node*\n  ProxyJump bastion\n{rest}"));
    lab.apply(0);
    assert_eq!(logins(), 1);

    // Each of these logs in to the bastion by itself, which sheds all but one at a time.
    use_config(
        &lab,
        "node[2-5]",
        &format!("Host node*\n  ProxyCommand ssh -F {dir}/config -W %h:%p bastion\n{rest}"),
    );
    lab.plan();
    assert_eq!(logins(), 5);

    bastion.sh("kill $(cat /run/sshd.pid)");
    use_config(&lab, "node[2-5]", &format!("Host node*\n  ProxyJump bastion\n{rest}"));
    lab.fabprov(&["plan"])
        .expect_code(1)
        .says(&["node[2-5] (4 hosts)", "the jump host: cannot connect to 192.0.2.1"]);
}

#[test]
fn ipv6_another_port_and_constant_rekeying_work() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.host(1).configure_sshd("Port 2222\nRekeyLimit 256K 1");
    lab.playbook("[tasks.idle]\ncommand = { run = 'sleep 2.5; seq 100000', read_only = true }");
    lab.edit_inventory("address = \"192.0.2.1\"", "address = '192.0.2.1'\nport = 2222");
    lab.apply(0);
    assert!(lab.sh("cat known_hosts").contains("[192.0.2.1]:2222 ssh-ed25519"));

    if !std::path::Path::new("/proc/net/if_inet6").exists() {
        return crate::lab::say_skipped("this kernel has no IPv6");
    }
    lab.sh("ip address add 2001:db8::fe/64 dev rail0 nodad");
    lab.host(1).sh("ip address add 2001:db8::1/64 dev ens3 nodad");
    lab.playbook(ONE_TASK);
    lab.edit_inventory("\"192.0.2.1\"", "'2001:db8::1'\nport = 2222");
    lab.apply(0);
}

#[test]
fn a_host_key_is_held_to_known_hosts() {
    let Some(lab) = Lab::hosts(2) else { return };
    let key = |host| lab.host(host).sh("cut -d ' ' -f 1,2 /etc/ssh/ssh_host_ed25519_key.pub");
    let fingerprint = |host| {
        lab.host(host)
            .sh("ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub | cut -d ' ' -f 2")
            .trim()
            .to_owned()
    };
    let apply = |code| lab.fabprov(&["apply", "--limit", "node1"]).expect_code(code);
    lab.playbook(ONE_TASK);

    lab.write("known_hosts", format!("192.0.2.1 {}", key(2)));
    lab.sh("ssh-keygen -H -f known_hosts");
    apply(1).says(&["has changed", &fingerprint(1), &fingerprint(2), "ssh-keygen -R 192.0.2.1"]);
    lab.write("known_hosts", format!("192.0.2.1 {0}@revoked * {0}", key(1)));
    apply(1).says(&["is revoked"]);
    lab.host(1).user_sh("test ! -e a; test ! -e .cache/fabprov");

    lab.write("known_hosts", "");
    lab.edit_inventory("[ssh]", "[ssh]\nhost_keys = 'strict'");
    apply(1).says(&["is not in known_hosts"]);
    lab.write("known_hosts", format!("192.0.2.*,!192.0.2.2 {}", key(1)));
    apply(0);
    lab.write("known_hosts", "");
    lab.edit_inventory("'strict'", "'accept-new'");
    apply(0);
    assert_eq!(lab.sh("cat known_hosts"), format!("192.0.2.1 {}", key(1)));
}

#[test]
fn a_host_certificate_must_be_signed_current_and_for_that_host() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.playbook(ONE_TASK);
    host.sh(
        "cd /root; ssh-keygen -q -N '' -t ed25519 -f ca; ssh-keygen -q -N '' -t ed25519 -f other",
    );
    let authority = host.read("/root/ca.pub");
    for (signing, revoked, code) in [
        ("-s ca -n 192.0.2.1", "", 0),
        ("-s ca -n 192.0.2.1", authority.as_str(), 1),
        ("-s other -n 192.0.2.1", "", 1),
        ("-s ca -n 192.0.2.9", "", 1),
        ("-s ca -n 192.0.2.1 -V -2d:-1d", "", 1),
    ] {
        host.sh(&format!("ssh-keygen -q -h -I test {signing} /etc/ssh/ssh_host_ed25519_key.pub"));
        host.configure_sshd("HostCertificate /etc/ssh/ssh_host_ed25519_key-cert.pub");
        lab.write(
            "known_hosts",
            format!("@cert-authority 192.0.2.* {authority}@revoked * {revoked}"),
        );
        let run = lab.fabprov(&["plan"]).expect_code(code);
        assert_eq!(run.stdout.contains("no valid certificate"), code == 1, "{run}");
    }
}

#[test]
fn a_key_that_changes_during_a_reboot_is_refused() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(
        "[tasks.rekey]\nbecome = true\ncommand = { run = 'rm /etc/ssh/ssh_host_*; ssh-keygen -A', creates = '/etc/ssh/ssh_host_rsa_key' }\n\
         [tasks.reboot]\non_change = 'rekey'\nreboot = {}",
    );
    lab.apply(1).says(&["has changed"]);
}

#[test]
fn a_stalled_host_holds_up_no_other() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.host(1).sh("kill -STOP $(cat /run/sshd.pid)");
    lab.playbook(ONE_TASK);
    lab.edit_inventory("[hosts.node1]", "[hosts.node1]\nconnect_timeout = '10m'");
    let mut controller = lab.command(&["apply"]).spawn().unwrap();
    lab.host(2).wait_until("test -e /home/cloud/a");
    assert!(controller.try_wait().unwrap().is_none());
    lab.host(1).sh("kill -CONT $(cat /run/sshd.pid)");
    assert!(controller.wait().unwrap().success());
}

#[test]
fn two_names_for_one_machine_are_refused() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(ONE_TASK);
    lab.edit_inventory("[hosts.node1]", "[hosts.twin]\naddress = '192.0.2.1'\n[hosts.node1]");
    assert!(
        lab.fabprov(&["apply"]).expect_code(2).stderr.contains("twin and node1 are one machine")
    );

    lab.host(1).sh("ip address add 192.0.2.77/24 dev ens3");
    lab.edit_inventory("'192.0.2.1'", "'192.0.2.77'");
    lab.apply(1).says(&["this is the same machine as"]);
    lab.fabprov(&["validate"]).expect_code(2);
}
