//! `init` and its imports, `playbook` and `graph`.

use crate::folder::{Folder, assert_has};

/// Each host as `name address user port jump groups`.
pub fn hosts(folder: &Folder) -> Vec<String> {
    let describe = |host: &fabprov_fleet::config::Host| {
        let ssh = &host.ssh;
        let parts = [
            Some(host.name.clone()),
            Some(host.address.clone()),
            ssh.user.clone(),
            ssh.port.map(|port| port.to_string()),
            ssh.jump.clone(),
        ];
        parts.into_iter().flatten().chain(host.groups.clone()).collect::<Vec<_>>().join(" ")
    };
    folder.project().inventory.hosts.iter().map(describe).collect()
}

pub fn import(text: &str) -> (Folder, String) {
    let folder = Folder::with(&[("hosts", text)]);
    let printed = folder.run(&["init", "--from", "hosts"], 0);
    (folder, printed)
}

#[test]
fn init_writes_the_example_once_and_every_comment_in_it_is_valid() {
    let folder = Folder::empty();
    folder.run(&["init"], 0);
    let example = folder.read("inventory.toml");
    assert_eq!(example.split_once('\n').unwrap().1, include_str!("../../inventory.example.toml"));
    assert_has(&folder.run(&["init", "a"], 2), &["exists already"]);
    assert_has(&folder.run(&["graph"], 0), &["\"initramfs\" -> \"reboot\""]);

    let is_setting =
        |line: &&str| line.split_once(" = ").is_some_and(|(key, _)| !key.contains(' '));
    let uncommented: Vec<_> = example
        .lines()
        .map(|line| line.strip_prefix("# ").filter(is_setting).unwrap_or(line))
        .collect();
    folder.write("inventory.toml", uncommented.join("\n"));
    folder.write(".ssh/id_ed25519", "");
    assert!(folder.read("inventory.toml").contains("\nhcas = "));
    folder.run(&["graph"], 0);
}

#[test]
fn init_takes_logins_and_ranges() {
    let folder = Folder::empty();
    folder.run(&["init", "me@gpu[09-10].example", "me@192.0.2.1:2222", "2001:db8::1"], 0);
    let expected = [
        "gpu09.example gpu09.example me",
        "gpu10.example gpu10.example me",
        "192.0.2.1 192.0.2.1 me 2222",
        "2001:db8::1 2001:db8::1",
    ];
    assert_eq!(hosts(&folder), expected);
}

#[test]
fn ini_and_yaml_import_alike() {
    let ini = "\u{feff}; hosts\r\nlogin ansible_host=192.0.2.9 ansible_port=2222 ansible_user=admin # ours\r\n\
        [rack]\r\nr[a:b]n[01:05:4] size='2 U'\r\n[gpu:children]\r\nrack\r\n[gpu:vars]\r\ncuda=12.10\r\n\
        ansible_ssh_common_args=-o ProxyCommand=\"ssh -W %h:%p -q me@jump.example\"\r\n\
        [all:vars]\r\nansible_user=ubuntu\r\nansible_become_pass=hunter2\r\n";
    let yaml = "all:\n  vars: &base\n    ansible_user: ubuntu\n    ansible_become_pass: hunter2\n\
        \x20 hosts:\n    login: { <<: *base, ansible_host: 192.0.2.9, ansible_port: 2222, ansible_user: admin }\n\
        \x20 children:\n    gpu:\n      vars: { cuda: 12.10, ansible_ssh_common_args: '-J me@jump.example' }\n\
        \x20     children:\n        rack:\n          hosts:\n            r[a:b]n[01:05:4]: { size: 2 U }\n";
    let racked = ["ran01", "ran05", "rbn01", "rbn05"]
        .map(|name| format!("{name} {name} ubuntu me@jump.example gpu rack"));
    for text in [ini, yaml] {
        let (folder, printed) = import(text);
        assert_eq!(
            hosts(&folder),
            [&["login 192.0.2.9 admin 2222".to_owned()][..], &racked].concat()
        );
        assert_has(&printed, &["5 hosts", "left out: ansible_become_pass"]);
        let inventory = folder.read("inventory.toml");
        assert_has(&inventory, &["[groups.gpu.vars]\ncuda = \"12.10\"", "size = \"2 U\""]);
        assert!(!inventory.contains("hunter2"));
    }
}

#[test]
fn an_mpi_hostfile_gives_hosts_and_no_ports() {
    let (folder, printed) =
        import("# job\na.example slots=8 max_slots=8\nb.example:8\na.example\n");
    assert_eq!(hosts(&folder), ["a.example a.example", "b.example b.example"]);
    assert_has(&printed, &["`:8` after a host: it is read as MPI slots"]);
}

#[test]
fn lists_of_hosts_import_as_people_type_them() {
    for text in [
        "gpu01 slots=8\rgpu02 slots=8\rgpu09 slots=8\r",
        "gpu[01-02],gpu09\n",
        "gpu[01,02,09]",
        "gpu01,gpu02, gpu09,",
        "gpu01 gpu02\tgpu09 # ours",
        "gpu01 slots = 8\ngpu02 slots =8\ngpu09 slots= 8 max_slots = 8\n",
    ] {
        assert_eq!(hosts(&import(text).0), ["gpu01 gpu01", "gpu02 gpu02", "gpu09 gpu09"], "{text}");
    }
    assert_eq!(hosts(&import("a,b,c").0), ["a a", "b b", "c c"]);
    let (folder, _) = import("192.0.2.1:2222\nme@192.0.2.2:222\n");
    assert_eq!(hosts(&folder), ["192.0.2.1 192.0.2.1 2222", "192.0.2.2 192.0.2.2 me 222"]);
}

#[test]
fn a_setting_in_capitals_is_not_taken_for_a_variable() {
    assert_has(&import("[gpu]\na Ansible_User=me\n").1, &["left out: Ansible_User"]);
}

#[test]
fn yaml_values_mean_what_they_do_to_ansible() {
    let (folder, _) = import(
        "all:\n  hosts:\n    no:\n    007:\n  vars:\n    a: no\n    b: Off\n    c: 'no'\n    d: [yes, n]\n\
         \x20   on: { off: ON }\n    mode: 0644\n    e: !!str no\nungrouped:\n  vars: { f: 1 }\n",
    );
    assert_eq!(hosts(&folder), ["no no ungrouped", "007 007 ungrouped"]);
    let vars = "a = false\nb = false\nc = \"no\"\nd = [true, \"n\"]\non = { off = true }\n\
                mode = \"0644\"\ne = \"no\"\n";
    assert_has(&folder.read("inventory.toml"), &[vars]);
}

#[test]
fn what_cannot_be_imported_writes_nothing() {
    let aliases: String =
        (1..40).map(|level| format!("k{level}: &k{level} [*k{0}, *k{0}]\n", level - 1)).collect();
    for (text, expected) in [
        ("[gpu]\n; a\n".into(), "lists no hosts"),
        ("a ansible_host=<ip>\n".into(), "the address of a"),
        ("[gpu]\na user root\n".into(), "hosts:2:"),
        ("192.0.2.1 node1\n".into(), "not clear which words"),
        ("node1,192.0.2.1\n".into(), "not clear which words"),
        ("node1 8\n".into(), "not clear which words"),
        ("Our GPU hosts\nnode1\n".into(), "not clear which words"),
        ("[gpu]\na ansible_user = me\n".into(), "no space around `=`"),
        ("a\u{a0}slots=8\n".into(), "no-break space"),
        ("\n".into(), "hosts is empty"),
        (
            "all:\n  vars:\n    a: 1\n    b:\u{a0}2\n    c: 3\n".into(),
            "line 4 has a no-break space",
        ),
        ("all:\n  hosts: [a\n".into(), "not valid YAML"),
        (format!("---\nk0: &k0 [x]\n{aliases}"), "aliases expand to too much"),
    ] {
        let folder = Folder::with::<String>(&[("hosts", text)]);
        assert_has(&folder.run(&["init", "--from", "hosts"], 2), &[expected]);
        assert!(!folder.path().join("inventory.toml").exists());
    }
}

#[test]
fn each_bundled_playbook_loads_alone_and_as_a_copy() {
    let folder = Folder::empty();
    let listing = folder.run(&["playbook"], 0);
    assert!(listing.lines().count() > 5);
    for name in listing.lines().map(|line| line.split(' ').next().unwrap()) {
        folder.run(&["playbook", name], 0);
        let graphs = [name.to_owned(), format!("{name}.toml")].map(|playbook| {
            folder
                .write("inventory.toml", format!("playbooks = '{playbook}'\n[hosts.'a.example']"));
            folder.run(&["graph"], 0)
        });
        assert_eq!(graphs[0], graphs[1]);
    }
    assert_has(&folder.run(&["playbook", "deepep"], 2), &["exists already"]);
    assert_has(&folder.run(&["completions", "bash"], 0), &["--no-reboot"]);
}

#[test]
fn an_edited_copy_stands_in_for_the_playbook_that_others_include() {
    let folder = Folder::with(&[(
        "inventory.toml",
        "playbooks = ['deepep', 'mine/torch.toml']\n[hosts.'a.example']",
    )]);
    folder.write(
        "mine/torch.toml",
        folder.run(&["playbook", "torch", "-o", "-"], 0) + "[tasks.extra]\nfile.path = '/x'\n",
    );
    assert_has(&folder.run(&["graph"], 0), &["\"extra\"", "\"torch\" -> \"nvshmem\""]);
}
