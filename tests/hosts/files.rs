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
        "create /opt/app/app.conf",
        "the diff is hidden",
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
fn removal_takes_no_home_and_crosses_no_mount() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("useradd -m alice; mkdir -p /srv/people /srv/nfs '/opt/scratch/my data' /opt/old/deep
        useradd -m -d /srv/people/bob bob; ln -s /home /srv/homes; ln -s /home/alice /opt/old/deep/link
        touch /srv/nfs/results; mount --bind /srv/nfs '/opt/scratch/my data'");
    lab.playbook(
        r#"
        vars.build_dir = ""
        [tasks]
        home = { become = true, directory = { path = "/home/alice/{{ build_dir }}", state = "absent" } }
        linked = { become = true, directory = { path = "/srv/homes/alice", state = "absent" } }
        homes = { become = true, directory = { path = "/srv/people", state = "absent" } }
        mount = { become = true, directory = { path = "/opt/scratch", state = "absent" } }
        plain = { become = true, directory = { path = "/opt/old", state = "absent" } }
        "#,
    );
    assert_eq!(lab.fabprov(&["plan", "--json"]).expect_code(1).tasks(1, "failed").len(), 4);
    let run = lab.apply(1).says(&[
        "remove /home/alice: it is the home of alice",
        "remove /srv/homes/alice: it is the home of alice",
        "it holds /srv/people/bob, which is the home of bob",
        "it holds /opt/scratch/my data, which is a mount",
    ]);
    assert_eq!(run.tasks(1, "changed"), ["plain"]);
    host.sh("ls /home/alice/.bashrc /srv/people/bob/.bashrc /srv/nfs/results; test ! -e /opt/old");
}

/// `getfacl` and `setfacl` are not on the hosts, so ACLs are set as the kernel stores them.
const ACL_TOOLS: &str = "import os, struct
def acl(*entries): return struct.pack('<I', 2) + b''.join(struct.pack('<HHi', *e) for e in entries)
cloud_may_write = acl((1, 6, -1), (2, 6, 1000), (4, 0, -1), (16, 6, -1), (32, 0, -1))
";

#[test]
fn an_edit_keeps_acls_attributes_hard_links_and_mounts() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("mkdir /srv/e; cd /srv/e; for file in acl shared plain linked source; do echo old >$file; done
        ln linked twin; touch bound; mount --bind source bound; chmod 640 plain");
    let python = |script: &str| host.sh(&format!("cd /srv/e; python3 -c \"{ACL_TOOLS}{script}\""));
    python(
        "for file in 'acl', 'shared': os.setxattr(file, 'system.posix_acl_access', cloud_may_write)
os.setxattr('acl', 'user.origin', b'site')
os.setxattr('.', 'system.posix_acl_default', cloud_may_write)",
    );
    let all_but_content = || {
        python(
            "for file in sorted(os.listdir()):
    found = os.stat(file)
    attributes = {name: os.getxattr(file, name) for name in sorted(os.listxattr(file))}
    print(file, found.st_mode, found.st_uid, found.st_nlink, attributes)",
        )
    };
    let before = all_but_content();
    lab.playbook(
        r#"
        [tasks]
        acl = { become = true, line = { path = "/srv/e/acl", line = "new" } }
        shared.line = { path = "/srv/e/shared", line = "new" }
        plain = { become = true, line = { path = "/srv/e/plain", line = "new" } }
        linked = { become = true, file = { path = "/srv/e/linked", content = "old\nnew\n" } }
        bound = { become = true, line = { path = "/srv/e/bound", line = "new" } }
        "#,
    );
    lab.converge();
    assert_eq!(all_but_content(), before);
    assert_eq!(host.user_sh("cd /srv/e; cat acl shared twin source"), "old\nnew\n".repeat(4));
}

#[test]
fn a_full_disk_leaves_a_hard_linked_file_whole() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("mkdir /small; mount -t tmpfs -o size=64k tmpfs /small; cd /small; echo old >file; ln file twin");
    lab.playbook(
        "[tasks.a]\nbecome = true\nfile = { path = '/small/file', content = \"{{ 'x' * 99999 }}\" }",
    );
    lab.apply(1).says(&["No space left"]);
    assert_eq!(host.read("/small/twin"), "old\n");
}

#[test]
fn what_root_creates_in_a_home_is_that_users() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("useradd -m alice; install -d /etc/site; install -d -o alice /opt/alice; ln -s /etc/site /home/alice/out");
    lab.playbook(
        r#"
        [tasks]
        key = { become = true, line = { path = "/home/alice/.ssh/authorized_keys", line = "key", mode = 600 } }
        config = { become = true, block = { path = "/home/alice/.ssh/config", content = "x" } }
        folder = { become = true, directory = { path = "/home/alice/a/b", mode = 750 } }
        link = { become = true, symlink = { path = "/home/alice/a/link", target = "/etc" } }
        named = { become = true, line = { path = "/home/alice/named", line = "x", owner = "root" } }
        escape = { become = true, file.path = "/home/alice/out/file" }
        elsewhere = { become = true, file.path = "/opt/alice/file" }
        "#,
    );
    lab.converge();
    assert_eq!(
        host.sh(
            "cd /home/alice; stat -c '%a %U:%G' .ssh .ssh/* a a/* named out/file /opt/alice/file"
        ),
        "755 alice:alice\n600 alice:alice\n644 alice:alice\n755 alice:alice\n750 alice:alice\n\
         777 alice:alice\n644 root:root\n644 root:root\n644 root:root\n"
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
fn output_that_cannot_be_kept_whole_fails_only_where_it_is_used() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(
        r#"
        [tasks]
        long.command = { run = "seq 1 300000; echo short >&2", read_only = true }
        binary.command = { run = 'printf "a\377"', read_only = true }
        use_long.file = { path = "~/seq", content = "{{ tasks.long.stdout | default('') }}\n" }
        use_binary.file = { path = "~/binary", content = "{{ tasks.binary.stdout }}" }
        use_short.file = { path = "~/short", content = "{{ tasks.long.stderr }}" }
        "#,
    );
    let run = lab.apply(1).says(&[
        "the stdout of the task `long` is over the limit of 1 MiB",
        "the stdout of the task `binary` is not UTF-8 text",
    ]);
    assert_eq!(run.tasks(1, "failed"), ["use_long", "use_binary"]);
    assert_eq!(lab.host(1).user_sh("test ! -e seq; test ! -e binary; cat short"), "short");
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
