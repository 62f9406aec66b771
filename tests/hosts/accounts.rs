//! The kind `user`.

use crate::lab::Lab;

#[test]
fn an_account_is_made_mended_and_removed() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let key = |name: &str| {
        lab.sh(&format!("ssh-keygen -qt ed25519 -N '' -C {name} -f {name}; cat {name}.pub"))
    };
    let [laptop, desk, own] = ["laptop", "desk", "own"].map(key);
    let logs_in = |key: &str| {
        let ssh =
            "ssh -F none -o BatchMode=yes -o IdentitiesOnly=yes -o UserKnownHostsFile=known_hosts";
        lab.sh(&format!("{ssh} -i {key} alice@192.0.2.1 id -u || true")) == "2001\n"
    };
    let with_keys = |keys: &[&String]| {
        lab.playbook(&format!(
            r#"
            [tasks]
            alice.user = {{ name = "alice", uid = 2001, groups = ["users", "research"], shell = "/bin/bash", authorized_keys = {keys:?} }}
            daemon.user = {{ name = "collector", system = true }}
            note = {{ become = true, file = {{ path = "{{{{ tasks.alice.home }}}}/note" }} }}
            "#
        ))
    };
    with_keys(&[&laptop, &desk]);
    lab.fabprov(&["plan"]).expect_code(0).says(&[
        "create the account alice (uid 2001, shell /bin/bash)",
        "create the group research",
        "authorize the key ssh-ed25519 ...",
    ]);
    assert!(!host.try_sh("id alice").status.success());
    lab.converge();
    let state = || {
        host.sh("id -nG alice | tr ' ' '\\n' | sort; getent passwd alice; cd ~alice; stat -c '%a %U' .ssh .ssh/* note")
    };
    let wanted = "alice\nresearch\nusers\nalice:x:2001:2001::/home/alice:/bin/bash\n700 alice\n600 alice\n644 alice\n";
    assert_eq!(state(), wanted);
    assert_eq!(
        host.sh("getent passwd collector | cut -d: -f7; test ! -e ~collector"),
        "/usr/sbin/nologin\n"
    );

    host.sh(&format!(
        "usermod -s /bin/sh -u 2002 alice; gpasswd -d alice users; cd ~alice/.ssh
        sed -i /laptop/d authorized_keys; printf %s '{}' >>authorized_keys; chmod 777 . *; chown root *; chmod 757 ..",
        own.trim()
    ));
    with_keys(&[&laptop]);
    lab.fabprov(&["plan", "--check"]).expect_code(3).says(&[
        "uid 2002 → 2001, shell /bin/sh → /bin/bash",
        "add alice to users",
        "revoke the key",
        "/home/alice: mode 0757 → 0755",
    ]);
    lab.converge();
    assert_eq!(state(), wanted);
    assert_eq!(["laptop", "desk", "own"].map(logs_in), [true, false, true]);

    host.sh("cd ~alice/.ssh; echo kept >/etc/target; ln -sf /etc/target authorized_keys");
    lab.playbook(&format!(
        r#"
        [tasks]
        open.user = {{ name = "carol", uid = 2003, home = "/tmp", authorized_keys = {desk:?} }}
        link.user = {{ name = "alice", authorized_keys = {desk:?} }}
        taken.user = {{ name = "bob", uid = 2001 }}
        shell.user = {{ name = "bob", shell = "/bin/none" }}
        login.user = {{ name = "cloud", state = "absent" }}
        "#
    ));
    let run = lab.apply(1).says(&[
        "sshd would ignore the keys: /tmp belongs to uid 0",
        "is a link",
        "2001 belongs to alice",
        "no shell /bin/none",
        "refusing to remove",
    ]);
    assert_eq!(run.tasks(1, "failed").len(), 5);
    assert_eq!(host.sh("! id bob; cat /etc/target"), "kept\n");

    host.wait_until("! pgrep -u alice");
    lab.playbook("tasks.gone.user = { name = 'alice', state = 'absent' }");
    lab.converge();
    assert_eq!(host.sh("getent passwd alice || ls /home/alice"), "note\n");
}
