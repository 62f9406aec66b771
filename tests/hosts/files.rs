//! The kinds that edit files.

use crate::lab::Lab;

#[test]
fn file_kinds_converge_and_a_plan_changes_nothing() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.write(
        "motd.j2",
        "{% for peer in hosts %}{{ peer.name }} {% endfor %}on {{ facts.os.id }}\n",
    );
    lab.write("blob", [0, 255, 10]);
    lab.playbook(
        r#"
        [tasks.folder]
        become = true
        directory = { path = "/opt/app", mode = 750, owner = "cloud" }
        [tasks.config]
        become = true
        after = "folder"
        file = { path = "/opt/app/app.conf", content = "name={{ host.name }}\n", mode = 0o640 }
        [tasks.motd]
        become = true
        file = { path = "/etc/motd", template = "motd.j2" }
        [tasks.blob]
        file = { path = "~/blob", source = "blob" }
        [tasks.link]
        after = "blob"
        symlink = { path = "~/latest", target = "bl*" }
        [tasks.line]
        line = { path = "~/notes", line = "a=1" }
        [tasks.block]
        block = { path = "~/notes", content = "b=2\nc=3" }
        [tasks.env]
        shell_env = { GREETING = "it's $HOME", PATH.prepend = "/opt/app/bin" }
        [tasks.forwarding]
        sysctl = { "net.ipv4.ip_default_ttl" = 65 }
        "#,
    );
    let host = lab.host(1);
    let listing = || {
        host.sh("find /etc /opt /home /var/lib /root -type f -newer /etc/hostname -not -path '*/fabprov/agent*' | sort")
    };
    let before = listing();
    lab.fabprov(&["plan", "--check"]).expect_code(3).says(&[
        "node[1-2]\n",
        "+node1 node2 on debian",
        "+name=node2",
        "link: known after blob",
    ]);
    assert_eq!(listing(), before);

    assert_eq!(lab.converge().tasks(2, "changed").len(), 9);
    assert_eq!(
        host.sh("stat -c '%a %U' /opt/app /opt/app/app.conf; cat /opt/app/app.conf"),
        "750 cloud\n640 root\nname=node1\n"
    );
    assert_eq!(
        host.user_sh("od -An -tu1 latest; grep -c = notes; echo \"$GREETING\" ${PATH%%:*}"),
        "   0 255  10\n3\nit's $HOME /opt/app/bin\n"
    );
    assert_eq!(host.read("/proc/sys/net/ipv4/ip_default_ttl"), "65\n");
    assert_eq!(lab.apply(0).tasks(1, "ok").len(), 9);

    host.sh("chmod 666 /opt/app/app.conf; echo drift >>/etc/motd");
    let plan = lab.plan();
    assert_eq!(plan.tasks(1, "would_change"), ["config", "motd"]);
    assert!(plan.tasks(2, "would_change").is_empty());
}

#[test]
fn a_full_disk_leaves_the_old_file_whole() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("mkdir /small; mount -t tmpfs -o size=64k tmpfs /small; cd /small; echo old >file; ln -s file link; chown cloud file; chmod 604 file");
    host.sh("cat /dev/zero >/small/filler || true");
    lab.playbook("[tasks.a]\nbecome = true\nfile = { path = '/small/link', content = 'new' }");
    lab.apply(1).says(&["No space left", "the old file is untouched"]);
    assert_eq!(host.sh("cd /small; ls -A; cat file"), "file\nfiller\nlink\nold\n");
    host.sh("rm /small/filler");
    lab.converge();
    assert_eq!(
        host.sh("cd /small; stat -c '%F %a %U' link file; cat file"),
        "symbolic link 777 root\nregular file 604 cloud\nnew"
    );
}

#[test]
fn values_and_host_output_stay_text() {
    let Some(lab) = Lab::hosts(1) else { return };
    let odd = "a b'; touch ~/run; $(touch ~/run) {{ 1 + 1 }}";
    lab.playbook(
        r#"
        [tasks.say]
        command = { run = "printf %s {{ odd }}", read_only = true }
        [tasks.keep]
        command = { run = "printf %s {{ tasks.say.stdout }} >kept", creates = "~/kept" }
        [tasks.paint]
        command = { run = 'printf "\033[2J\033]0;title\007seen"; false', always = true }
        "#,
    );
    let run =
        lab.fabprov(&["apply", "--var", &format!("odd={odd}")]).expect_code(1).says(&["seen"]);
    assert!(
        !run.stdout.contains(['\x1b', '\x07']) && !run.stderr.contains(['\x1b', '\x07']),
        "{run}"
    );
    assert_eq!(lab.host(1).user_sh("test ! -e run; cat kept"), odd);
}

#[test]
fn secrets_reach_the_host_and_nothing_else() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.write("vault", "first-line-of-key\nsecond\"line'of-key\n");
    lab.host(1).user_sh("echo token=the-old-one >token");
    lab.playbook_with(
        "[secrets]\ntoken = { env = 'TOKEN' }\nkey = { command = 'cat vault' }",
        r#"
        [tasks.token]
        file = { path = "~/token", content = "token={{ token }}\n{{ key }}\n" }
        [tasks.leak]
        command = { run = "echo {{ token }} {{ key }}; sleep 1.5; false", always = true }
        "#,
    );
    let mut seen = String::new();
    for args in [&["plan"][..], &["plan", "--json"], &["apply", "--json"], &["apply"]] {
        let output = lab.command(args).env("TOKEN", "hunter2-token").output().unwrap();
        seen += &String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    }
    seen += &String::from_utf8(
        lab.program("grep").args(["-r", "", ".fabprov"]).output().unwrap().stdout,
    )
    .unwrap();
    assert!(seen.contains("+token=********") && seen.contains("run.json"), "{seen}");
    for secret in ["hunter2", "of-key", "the-old-one"] {
        assert!(!seen.contains(secret), "{secret} in {seen}");
    }
    assert_eq!(
        lab.host(1).user_sh("cat token"),
        "token=hunter2-token\nfirst-line-of-key\nsecond\"line'of-key\n"
    );
    lab.fabprov(&["plan"]).expect_code(2);
}
