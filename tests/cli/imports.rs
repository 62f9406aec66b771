//! An import carries over how each host is reached and what it is given, or says that it did not.

use crate::folder::{Folder, assert_has};
use crate::init::{hosts, import};
use crate::values::{contents, writing};

fn with_arguments(arguments: &str) -> (String, String) {
    let (folder, printed) = import(&format!(
        "[gpu]\nn[1:2]\n[gpu:vars]\ngate=b.example\nansible_user=me\nansible_ssh_common_args={arguments}\n"
    ));
    (folder.read("inventory.toml"), printed)
}

#[test]
fn a_bastion_is_found_however_it_is_written() {
    for (arguments, jump) in [
        (
            r#"'-o ProxyCommand="ssh -W %h:%p -q me@b.example -i /k" -o IdentityFile="/k"'"#,
            "me@b.example",
        ),
        (
            r#"-o "ProxyCommand /usr/bin/ssh -qp 2200 -l you -W [%h]:%p b.example""#,
            "you@b.example:2200",
        ),
        (r#"-oproxycommand='ssh -o User=you -o Port=2 b.example nc %h %p'"#, "you@b.example:2"),
        (r#"-o ProxyCommand="ssh -J a.example -W%h:%p b.example""#, "a.example,b.example"),
        (r#"-o ProxyCommand="ssh -W %h:%p {{ ansible_user }}@{{ gate }}""#, "me@b.example"),
        ("-C -Ja.example,me@b.example:2 -o ControlMaster=auto", "a.example,me@b.example:2"),
        ("-o 'ProxyJump b.example'", "b.example"),
    ] {
        let (inventory, printed) = with_arguments(arguments);
        assert_has(&inventory, &[&format!("\njump = \"{jump}\"")]);
        assert_eq!(inventory.contains("\nidentity_file = \"/k\""), arguments.contains("/k"));
        assert!(!printed.contains("left out"), "{arguments}: {printed}");
    }
}

#[test]
fn what_is_not_carried_over_of_a_login_is_named_with_its_hosts() {
    for (arguments, note) in [
        (
            r#"-o ProxyCommand="sshpass -p hunter2 ssh -W %h:%p b""#,
            "n[1-2]: a ProxyCommand that runs `sshpass`",
        ),
        (r#"-o ProxyCommand="ssh -W other:22 b""#, "a ProxyCommand that runs `ssh`"),
        (r#"-i /k -o ProxyCommand="ssh -i /other -W %h:%p b""#, "the jump host's key \"/other\""),
        (r#"-o ProxyCommand="ssh -o Ciphers=x -W %h:%p b""#, "Ciphers of the jump host"),
        ("-o StrictHostKeyChecking=no", "a changed one never is"),
        ("-J {{ lookup('env', 'GATE') }}", "ansible_ssh_common_args: its template needs more"),
        ("-o ProxyCommand=\"ssh b", "a quote is not closed"),
    ] {
        let (inventory, printed) = with_arguments(arguments);
        assert_has(&printed, &[note]);
        assert!(!(inventory + &printed).contains("hunter2"));
    }
    let (folder, _) = import(
        "gate ansible_host=192.0.2.1 ansible_ssh_common_args=''\nn1\n[all:vars]\n\
         ansible_ssh_common_args=-J {{ hostvars['gate'].ansible_host }}\n",
    );
    assert_eq!(hosts(&folder), ["gate 192.0.2.1", "n1 n1 192.0.2.1"]);
}

#[test]
fn a_host_that_ansible_reaches_without_ssh_is_no_target() {
    let (folder, printed) = import(
        "head ansible_connection=local\nn1 ansible_connection=ansible.builtin.ssh\n\
         [pods]\np[1:2]\n[pods:vars]\nansible_connection=kubectl\n",
    );
    assert_eq!(hosts(&folder), ["n1 n1"]);
    assert_has(
        &printed,
        &[
            "head: Ansible's connection is local",
            "p[1-2]: Ansible connects through `kubectl`",
            "1 host,",
        ],
    );
    assert_has(&folder.read("inventory.toml"), &["# [hosts.head]"]);
}

#[test]
fn an_imported_fleet_gets_no_playbook() {
    let (folder, printed) = import("---\nall:\n  hosts:\n    a-[01-02,04],b[1-2]:\n");
    assert_eq!(hosts(&folder), ["a-01", "a-02", "a-04", "b1", "b2"].map(|it| format!("{it} {it}")));
    let project = folder.project();
    assert!(project.graphs()[0].order().is_empty() && project.usual_suites(None).is_empty());
    assert_has(&printed, &["no playbook"]);
}

#[test]
fn group_vars_and_host_vars_win_as_they_do_in_ansible() {
    let folder = Folder::with(&[
        (
            "site/hosts",
            "c.example\n[gpu]\na.example w=line x=line\nb.example\n[gpu:vars]\ny=inline\nz=inline\n",
        ),
        (
            "site/group_vars/all.yml",
            "---\nansible_user: me\nw: all\nx: all\ny: all\nz: all\nunset:\n",
        ),
        ("site/group_vars/gpu/1.yaml", "z: first\nansible_port: 2222\n"),
        ("site/group_vars/gpu/2", "z: gpu\r\nurl: '{{ z }}'\r\n"),
        ("site/group_vars/gpu/vault.yml", "$ANSIBLE_VAULT;1.1;AES256\n3031\n"),
        ("site/group_vars/gpus.yml", "z: typo\n"),
        ("site/host_vars/a.example", "x: own\nansible_host: 192.0.2.1\n"),
        ("site/host_vars/gone.json", "{}"),
        ("group_vars/all.yml", "z: playbook\n"),
        ("p.toml", &writing("{{ w }} {{ x }} {{ y }} {{ z }}")),
    ]);
    assert_has(
        &folder.run(&["init", "--from", "site/hosts"], 0),
        &[
            "vault.yml: it is encrypted",
            "no host is in a group `gpus`",
            "there is no host `gone`",
            "url: it is a template",
            "unset, or a part of it: it is null",
            "group_vars: it is not beside the hosts' file",
        ],
    );
    assert_eq!(
        hosts(&folder),
        [
            "c.example c.example me",
            "a.example 192.0.2.1 me 2222 gpu",
            "b.example b.example me 2222 gpu"
        ]
    );
    let inventory = folder.read("inventory.toml");
    folder.write("inventory.toml", inventory.replace("playbooks = []", "playbooks = 'p.toml'"));
    assert_eq!(
        contents(&folder.project()),
        ["all all all all", "line own all gpu", "all all all gpu"]
    );

    let folder = Folder::with(&[("hosts", "a\n"), ("group_vars/all", "x=1\n")]);
    assert_has(&folder.run(&["init", "--from", "hosts"], 2), &["group_vars/all", "`name: value`"]);
}

#[test]
fn ini_values_mean_what_they_do_to_ansible() {
    let (folder, printed) = import(
        "n1 ansible_user=\n[all:vars]\na=8 # eight\nb='x # y' # text\nc=['p', 'q']\nd=me # mine\ne=[x\n",
    );
    let vars = "a = 8\nb = \"x # y\"\nc = [\"p\", \"q\"]\nd = \"me # mine\"\ne = \"[x\"\n";
    assert_has(&folder.read("inventory.toml"), &[vars]);
    assert_has(&printed, &["the comment after d"]);
    assert_eq!((printed.matches("left out").count(), hosts(&folder)), (1, vec!["n1 n1".into()]));
}
