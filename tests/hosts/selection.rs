//! `--tags`, `--skip-tags`, and groups with playbooks and suites of their own.

use crate::lab::Lab;

#[test]
fn tags_take_what_a_task_needs_and_leave_its_handler_owed() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.write("inner.toml", "[tasks.other]\nfile.path = '~/other'");
    lab.playbook(
        "include = ['inner.toml']
        [tasks.folder]\ndirectory.path = '~/app'
        [tasks.config]\nafter = 'folder'\ntags = ['app']\nfile.path = '~/app/config'
        [tasks.reload]\non_change = 'config'\ncommand.run = 'true'
        [tasks.mesh]\nssh_mesh = {}",
    );
    let changed = |flags: &[&str]| {
        let run = lab.fabprov(&[&["apply", "--json", "--limit", "node1"], flags].concat());
        run.expect_code(0).tasks(1, "changed")
    };
    assert_eq!(changed(&["--tags", "app"]), ["folder", "config"]);
    lab.fabprov(&["plan", "--tags", "app"]).expect_code(0).says(&["OWED reload", "the tags leave"]);
    assert_eq!(changed(&["--skip-tags", "inner,mesh"]), ["reload"]);
    assert_eq!(changed(&["--tags", "playbook", "--skip-tags", "mesh"]), ["other"]);

    let advice =
        "node2 did not take part; to join them with these hosts, run `fabprov apply --tags mesh`";
    lab.fabprov(&["apply", "--json", "--limit", "node1"]).expect_code(0).says(&[advice]);
    lab.fabprov(&["apply", "--tags", "mesh"]).expect_code(0);
    assert_eq!(lab.host(2).user_sh("test ! -e app; ssh -oBatchMode=yes node1 hostname"), "node1\n");
}

#[test]
fn a_group_has_its_own_playbooks_and_suites_and_still_meets_the_others() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.write("common.toml", "[tasks.mesh]\nssh_mesh = {}");
    for role in ["login", "gpu"] {
        let tasks = format!("tasks.role.file = {{ path = '~/role', content = '{role}' }}");
        lab.write(&format!("{role}.toml"), format!("include = 'common.toml'\n{tasks}"));
    }
    lab.inventory(
        "playbooks = 'gpu.toml'\nvalidate = 'health'
        groups.login = { hosts = 'node1', playbooks = 'login.toml', validate = [] }",
    );
    for command in ["apply", "validate"] {
        let verdicts = lab.fabprov(&[command, "--json"]).json()["verdicts"].clone();
        assert_eq!(Vec::from_iter(verdicts.as_object().unwrap().keys()), ["node2"]);
    }
    assert_eq!(lab.host(1).user_sh("cat role; ssh -oBatchMode=yes node2 cat role"), "logingpu");
}
