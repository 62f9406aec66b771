//! Bad uses of loops, `once`, tags, groups and saved plans are refused before any host is asked.

use crate::folder::{Folder, assert_has};

const INVENTORY: &str = "playbooks = 'p.toml'\n[hosts.'a.example']\n";

#[test]
fn each_mistake_is_named() {
    for (task, expected) in [
        ("for_each = ['x', 'x']\nfile.path = '/{{ item }}'", "has the item x twice"),
        ("for_each = 'x y'\nfile.path = '/{{ item }}'", "needs a list or a table"),
        ("for_each = '{{ range(10001) }}'\nfile.path = '/x'", "over the limit of 10000"),
        ("for_each = ['x']\nfile.path = '{{ item }}'", "item x: the path"),
        ("for_each = [{ name = 'x' }]\nfile.path = '/{{ item.nmae }}'", "did you mean `name`"),
        ("for_each = ['x']\nreboot = {}", "can't have `for_each`"),
        ("file.path = '/{{ item }}'", "unknown variable `item`"),
        ("once = 'b.example'\nfile.path = '/x'", "no host named `b.example`"),
        ("once = true\non_change = 'u'\ncommand.run = 'x'\n[tasks.u]\nfile.path = '/u'", "miss"),
        ("become = 'two words'\nfile.path = '/x'", "not a user's name"),
        ("become = '{{ false }}'\nfile.path = '/x'", "not a user's name"),
        ("may_fail = true\nreboot = {}", "can't have `may_fail`"),
        (
            "for_each = [1, 2]\nuser = { name = 'al', authorized_keys = '# none' }",
            "two items of `t` set the `authorized_keys` of al",
        ),
        ("apt = { packages = 'x=1', state = 'latest' }", "goes with no version"),
    ] {
        let playbook = format!("[tasks.t]\n{task}");
        let folder = Folder::with(&[("inventory.toml", INVENTORY), ("p.toml", &playbook)]);
        assert_has(&folder.run(&["graph"], 2), &[expected, "p.toml:"]);
    }
}

#[test]
fn a_wrong_tag_file_or_plan_is_named() {
    let folder = Folder::with(&[
        ("inventory.toml", INVENTORY),
        ("p.toml", "[tasks.t]\ntags = 'storage'\nfile.path = '/x'"),
        ("later.json", r#"{"format": 99}"#),
    ]);
    assert_has(&folder.run(&["plan", "--tags", "storge"], 2), &["did you mean `storage`"]);
    assert_has(&folder.run(&["plan", "p.toml"], 2), &["is a playbook, not an inventory"]);
    assert_has(&folder.run(&["apply", "--plan", "p.toml"], 2), &["is not a saved plan"]);
    assert_has(&folder.run(&["apply", "--plan", "later.json"], 2), &["has format 99"]);
}

#[test]
fn a_group_lists_hosts_that_have_a_table_and_hosts_that_have_none() {
    let groups = "[groups.g]\nhosts = ['a.example', 'b[1-2].example']\nplaybooks = []";
    let folder = Folder::with(&[
        ("inventory.toml", format!("{INVENTORY}{groups}")),
        ("p.toml", "[tasks.t]\nfile.path = '/x'".into()),
    ]);
    let project = folder.project();
    let hosts = project.hosts.iter().map(|(host, _)| {
        format!("{} {} {}", host.name, host.groups.join("+"), project.graph_of(host).order().len())
    });
    assert_eq!(Vec::from_iter(hosts), ["a.example g 0", "b1.example g 0", "b2.example g 0"]);
}

#[test]
fn a_task_that_runs_once_waits_for_a_cross_host_task_on_all_hosts_or_none() {
    let groups = "[groups.g]\nhosts = 'b.example'\nplaybooks = ['p.toml', 'mesh.toml']";
    let folder = Folder::with(&[
        ("inventory.toml", format!("{INVENTORY}{groups}").as_str()),
        ("p.toml", "[tasks.t]\nonce = true\nafter = 'mesh?'\nfile.path = '/x'"),
        ("mesh.toml", "tasks.mesh.ssh_mesh = {}"),
    ]);
    assert_has(&folder.run(&["graph"], 2), &["cross-host task `mesh` on some hosts only"]);
}

/// Each fixture was written by `plan --local --out`, in a folder with these two files.
#[test]
fn a_plan_of_each_format_is_still_kept_to() {
    for (plan, more_keys) in
        [(include_str!("plan-1.json"), ""), (include_str!("plan-2.json"), "for_each = ['one']\n")]
    {
        let task = "[tasks.planned]\ncommand = { run = 'true', always = true }\n";
        let folder = Folder::with(&[
            ("inventory.toml", "playbooks = 'p.toml'\n[hosts.localhost]"),
            ("p.toml", &format!("{task}{more_keys}")),
            ("plan.json", plan),
        ]);
        assert_has(&folder.run(&["apply", "--plan", "plan.json"], 0), &["1 changed"]);
        folder.write("p.toml", folder.read("p.toml").replace("'true'", "'false'"));
        assert_has(&folder.run(&["apply", "--plan", "plan.json"], 4), &["1 held"]);
    }
}
