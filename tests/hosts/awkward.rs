//! Hosts that are set up in ways that break other tools.

use crate::lab::{Lab, Run};

const AS_ROOT: &str =
    "[tasks.a]\nbecome = true\ncommand = { run = 'id -un >/etc/who', creates = '/etc/who' }";
const AS_USER: &str = "[tasks.b]\nfile = { path = '/srv/work/b', content = 'b' }";

fn with_password(lab: &Lab, password: &str) -> Run {
    lab.command(&["apply"]).env("FABPROV_SUDO_PASSWORD", password).output().unwrap().into()
}

#[test]
fn noise_other_shells_and_a_strict_umask_change_nothing() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.host(1).sh(r#"sed -i '1i printf "\\033[1mwelcome"; echo oops >&2; umask 077; set -eu; export LANG=tr_TR.UTF-8' /home/cloud/.bashrc"#);
    lab.host(2).sh("apt-get update; apt-get install -y tcsh; chsh -s /usr/bin/tcsh cloud; echo 'echo -n hello; setenv SHELL /bin/bash' >/home/cloud/.tcshrc");
    lab.playbook(&format!("{AS_ROOT}\n[tasks.folder]\ndirectory.path = '~/a/b'"));
    lab.converge();
    lab.on_each_host(|host| {
        assert_eq!(host.sh("stat -c %a /etc/who /home/cloud/a; cat /etc/who"), "644\n755\nroot\n")
    });
}

#[test]
fn hosts_that_share_a_home_do_not_replace_the_agent_under_each_other() {
    let Some(lab) = Lab::hosts_with_one_home(2) else { return };
    // Both begin to upload, and the second ends after the first has started its agent.
    lab.host(2).write("/usr/local/bin/gzip", "#!/bin/sh\ntouch ~/began\nuntil [ -e ~/node1 ]; do sleep 0.05; done\nexec /bin/gzip \"$@\"\n");
    lab.host(1).write(
        "/usr/local/bin/gzip",
        "#!/bin/sh\nuntil [ -e ~/began ]; do sleep 0.05; done\nexec /bin/gzip \"$@\"\n",
    );
    lab.on_each_host(|host| drop(host.sh("chmod +x /usr/local/bin/gzip")));
    lab.playbook(
        "[tasks.a.command]\nalways = true\nrun = 'touch $(hostname); until [ -e node2 ]; do sleep 0.05; done; ls $(readlink /proc/$PPID/exe)'",
    );
    lab.apply(0);
}

#[test]
fn an_agent_that_only_provisions_does_not_load_rdma_core() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.host(1).sh("ldconfig -p | grep libibverbs.so.1");
    lab.playbook("tasks.a.command = { run = 'cat /proc/$PPID/maps >maps', creates = '~/maps' }");
    lab.apply(0);
    let maps = lab.host(1).user_sh("cat maps");
    assert!(maps.contains("/agent-") && !maps.contains("libibverbs"), "{maps}");
}

#[test]
fn root_needs_no_sudo_and_others_are_told_that_they_do() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.host(1)
        .sh("rm /usr/bin/sudo; cat /home/cloud/.ssh/authorized_keys >>/root/.ssh/authorized_keys");
    lab.playbook(AS_ROOT);
    lab.apply(1).says(&["cannot become root"]);
    lab.edit_inventory("user = \"cloud\"", "user = 'root'");
    lab.converge();
}

#[test]
fn sudo_may_want_a_password_and_a_terminal() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.on_each_host(|host| drop(host.sh("echo 'cloud:pass word' | chpasswd")));
    lab.host(1).write("/etc/sudoers.d/cloud", "cloud ALL=(ALL) ALL\nDefaults requiretty\n");
    lab.host(2).write(
        "/etc/sudoers.d/cloud",
        "cloud ALL=(ALL) NOPASSWD:ALL\nDefaults requiretty\nDefaults !use_pty\n",
    );
    lab.playbook(&format!("{AS_ROOT}\n[tasks.look]\nbecome = true\ncommand = {{ run = \"! grep -q 'pass w[o]rd' /proc/[0-9]*/cmdline /proc/[0-9]*/environ\", read_only = true }}"));
    let run = lab.apply(1).says(&["FABPROV_SUDO_PASSWORD"]);
    assert_eq!(run.tasks(2, "changed"), ["a"]);
    with_password(&lab, "wrong").expect_code(1).says(&["sudo refused the password"]);
    with_password(&lab, "pass word").expect_code(0);

    // The password is needed again by the agent of the next boot.
    lab.playbook("[tasks.a]\nfile.path = '~/a'\n[tasks.reboot]\non_change = 'a'\nreboot = {}\n[tasks.then]\nbecome = true\nafter = 'reboot'\nfile.path = '/etc/then'");
    with_password(&lab, "pass word").expect_code(0);
    assert_eq!(lab.host(1).sh("cat /etc/who /etc/then"), "root\n");
}

#[test]
fn noexec_and_read_only_folders_are_passed_over() {
    let Some(lab) = Lab::hosts(2) else { return };
    let remount = |folder: &str, options: &str| {
        format!("mount --bind {folder} {folder}; mount -o remount,bind,{options} {folder}\n")
    };
    lab.on_each_host(|host| drop(host.sh("install -d -o cloud /srv/work")));
    lab.host(1).sh(&["/home", "/tmp", "/var"].map(|folder| remount(folder, "noexec")).concat());
    lab.host(2).sh(&["/home", "/tmp"].map(|folder| remount(folder, "ro")).concat());
    lab.playbook(AS_USER);
    lab.converge();
    lab.playbook(AS_ROOT);
    lab.converge();
}

#[test]
fn the_agent_is_checked_and_kept_from_other_users() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.playbook(AS_ROOT);
    lab.apply(0);
    assert_eq!(
        host.sh("stat -c '%a %U' /home/cloud/.cache/fabprov /var/lib/fabprov/agents/{.,*}"),
        "700 cloud\n755 root\n755 root\n"
    );
    host.user_sh(r#"for agent in .cache/fabprov/agent-*[^k]; do rm $agent; printf '#!/bin/sh\ntouch ~/ran' >$agent; chmod +x $agent; done"#);
    lab.apply(0);
    host.user_sh("test ! -e ran");
    // Damage that leaves its stamp newer than it.
    host.user_sh("for stamp in .cache/fabprov/*.ok; do rm ${stamp%.ok}; install /bin/false ${stamp%.ok}; touch -d +1min $stamp; done");
    lab.apply(0);

    // A folder of that name that is somebody else's is not used.
    host.sh(
        "rm -r /home/cloud/.cache; touch /home/cloud/.cache; mkdir -m 777 /var/tmp/fabprov-1000",
    );
    lab.apply(0);
    assert_eq!(host.sh("ls /var/tmp/fabprov-1000"), "");
}

#[test]
fn hosts_that_share_a_home_do_its_work_once_and_lose_no_key() {
    let Some(lab) = Lab::hosts_with_one_home(4) else { return };
    let git = format!("git = {{ url = '{}', path = '~/hello', rev = 'v1' }}", lab.git_url("hello"));
    lab.playbook(&format!(
        "include = 'peer-access'\n[tasks.clone]\n{git}\n[tasks.line]\nline = {{ path = '~/hosts', line = '{{{{ host.name }}}}' }}\n\
         [tasks.local]\non_change = 'line'\ncommand.run = 'touch /tmp/reloaded'"
    ));
    let run = lab.converge();
    assert_eq!((1..=4).filter(|host| run.task(*host, "clone")["status"] == "changed").count(), 1);
    assert_eq!(
        lab.host(1).user_sh("sort hosts | xargs; ls .ssh | grep -c ^id_"),
        "node1 node2 node3 node4\n2\n"
    );
    lab.on_each_host(|host| {
        drop(host.user_sh("test -e /tmp/reloaded; ssh -o BatchMode=yes node3 true"))
    });
}

#[test]
fn a_full_home_is_passed_over_and_a_read_only_root_is_named() {
    let Some(lab) = Lab::hosts(2) else { return };
    let host = lab.host(1);
    host.sh("install -d -o cloud /home/cloud/.cache; mount -t tmpfs -o size=64k,uid=1000 tmpfs /home/cloud/.cache");
    lab.host(2).sh("for folder in /var/lib /usr/local; do mount --bind $folder $folder; mount -o remount,bind,ro $folder; done");
    lab.playbook(AS_ROOT);
    let run = lab.apply(1).says(&["can hold root's agent", "Read-only file system"]);
    assert_eq!(run.tasks(1, "changed"), ["a"]);
    assert!(!run.stdout.contains("use sudo"), "{run}");
    assert_eq!(
        host.sh(
            "ls /home/cloud/.cache/fabprov; find /var/tmp/fabprov-1000 -type f -size +1M | wc -l"
        ),
        "1\n"
    );
}

#[test]
fn a_login_without_sudo_will_do_where_every_root_task_is_skipped() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.host(1).sh("rm /usr/bin/sudo");
    let guarded = AS_ROOT.replace("become", "when = 'needed'\nbecome");
    lab.playbook(&format!("vars.needed = false\n{guarded}\n[tasks.b]\nfile.path = '~/b'"));
    assert_eq!(lab.converge().tasks(1, "changed"), ["b"]);
    lab.fabprov(&["apply", "--var", "needed=true"]).expect_code(1).says(&["cannot become root"]);
}

#[test]
fn the_wait_for_a_shared_home_ends_at_the_task_s_timeout() {
    let Some(lab) = Lab::hosts(1) else { return };
    let task = |content: &str| {
        format!("[tasks.a]\ntimeout = '2s'\nfile = {{ path = '~/a', content = '{content}' }}")
    };
    lab.playbook(&task("old"));
    lab.apply(0);
    // A STAND-IN for another host that is stuck in its turn.
    lab.host(1).sh("exec 3<$(echo /home/cloud/.local/state/fabprov/turns/*); flock 3; setsid sleep 600 >/dev/null 2>&1 &");
    lab.playbook(&task("new"));
    lab.apply(1).says(&["waiting for another host that shares this home"]);
    assert_eq!(lab.host(1).read("/home/cloud/a"), "old");
}
