//! Debts when playbooks change between runs, and when projects share a host.

use crate::lab::Lab;

const RELOAD: &str = "[tasks.conf]\nfile = { path = '~/app.conf', content = 'v2' }\n\
    [tasks.reload]\non_change = 'conf'\ncommand.run = 'test -e ~/ok && echo >>~/reloads'\n";
const ROOT_TASK: &str =
    "[tasks.motd]\nbecome = true\nfile = { path = '/etc/motd', content = 'hi' }\n";

#[test]
fn a_debt_survives_a_playbook_s_first_root_task_and_the_loss_of_its_last() {
    let Some(lab) = Lab::hosts(1) else { return };
    let with_root = format!("{RELOAD}{ROOT_TASK}");
    for (before, after) in [(RELOAD, with_root.as_str()), (&with_root, RELOAD)] {
        lab.host(1).user_sh("rm -f ok app.conf reloads");
        lab.playbook(before);
        lab.apply(1);
        lab.host(1).user_sh("touch ok");
        lab.playbook(after);
        assert_eq!(lab.plan().task(1, "reload")["status"], "would_change");
        lab.converge();
        lab.playbook(before);
        lab.converge();
        assert_eq!(lab.host(1).user_sh("wc -l <reloads"), "1\n");
    }
}

#[test]
fn a_renamed_task_s_debt_is_shown_until_it_is_paid_or_dropped() {
    let Some(lab) = Lab::hosts(1) else { return };
    let owe_and_rename = || {
        let playbook = format!("{ROOT_TASK}[tasks.reboot]\non_change = 'motd'\nreboot = {{}}");
        lab.host(1).sh("rm -f /etc/motd");
        lab.playbook(&playbook);
        lab.fabprov(&["apply", "--no-reboot"]).expect_code(4);
        lab.playbook(&playbook.replace("tasks.reboot", "tasks.reboot_node"));
    };
    owe_and_rename();
    for command in ["plan", "apply"] {
        lab.fabprov(&[command]).says(&[
            "OWED reboot: motd changed",
            "--pay-debt reboot=TASK",
            "--drop-debt reboot",
        ]);
    }
    lab.fabprov(&["apply", "--pay-debt", "reboot=rebot_node"]).expect_code(2);
    lab.fabprov(&["plan", "--pay-debt", "reboot=reboot_node"]).says(&["Will reboot: node1"]);
    lab.fabprov(&["apply", "--pay-debt", "reboot=reboot_node"]).expect_code(0);
    assert!(lab.converge().host(1)["debts"].is_null());

    owe_and_rename();
    assert_eq!(lab.apply(0).host(1)["debts"][0]["task"], "reboot");
    lab.fabprov(&["apply", "--drop-debt", "reboot"]).expect_code(0);
    assert!(lab.converge().host(1)["debts"].is_null());
    assert_eq!(lab.host(1).boots(), 2);
}

#[test]
fn two_projects_with_the_same_names_pay_only_their_own_debts() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(&format!("{RELOAD}{ROOT_TASK}"));
    lab.apply(1);
    lab.host(1).user_sh("touch ok");
    lab.write("other/playbook.toml", format!("{}{ROOT_TASK}", RELOAD.replace("reloads", "other")));
    lab.sh("cp inventory.toml other");
    lab.fabprov(&["apply", "other/inventory.toml"])
        .expect_code(0)
        .says(&["OWED reload", "it was left by"]);
    // The first project is still known when it has moved.
    lab.sh("mkdir moved; mv inventory.toml playbook.toml moved");
    lab.fabprov(&["apply", "moved/inventory.toml"]).expect_code(0);
    assert_eq!(lab.host(1).user_sh("test ! -e other; wc -l <reloads"), "1\n");
}

#[test]
fn a_journal_of_format_1_keeps_its_debts_and_a_damaged_one_is_refused() {
    let Some(lab) = Lab::hosts(1) else { return };
    let (host, journal) = (lab.host(1), "/var/lib/fabprov/journal.json");
    lab.playbook(
        &format!("{RELOAD}{ROOT_TASK}").replace("conf]", "config]").replace("'conf'", "'config'"),
    );
    host.user_sh("touch ok; printf v2 >app.conf");
    host.write(journal, "{");
    lab.fabprov(&["apply"]).expect_code(1).says(&["it is damaged", "1 host refused"]);
    host.write(journal, include_str!("../journals/format-1.json"));
    assert_eq!(lab.converge().tasks(1, "changed"), ["reload", "motd"]);
}

#[test]
fn the_debt_of_a_skipped_task_is_shown_and_kept() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.host(1).user_sh("touch ok");
    lab.playbook(&format!("vars.wanted = false\n{RELOAD}when = 'wanted'"));
    lab.fabprov(&["apply"]).expect_code(0).says(&["OWED reload", "its `when` is false"]);
    lab.fabprov(&["apply", "--var", "wanted=true"]).expect_code(0);
    assert_eq!(lab.host(1).user_sh("wc -l <reloads"), "1\n");
}
