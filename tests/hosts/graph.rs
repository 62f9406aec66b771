//! Order, failures and debts.

use crate::lab::Lab;

#[test]
fn unrelated_tasks_and_hosts_do_not_wait_for_each_other() {
    let Some(lab) = Lab::hosts(2) else { return };
    // Each waits for something that only happens if the other is not kept waiting.
    lab.playbook(
        r#"
        [tasks.left]
        timeout = "60s"
        command = { run = "touch left; until [ -e right ]; do sleep 0.05; done", creates = "~/left" }
        [tasks.right]
        timeout = "60s"
        command = { run = "touch right; until [ -e left ]; do sleep 0.05; done", creates = "~/right" }
        [tasks.slow]
        timeout = "60s"
        when = "host.name == 'node1'"
        command = { run = "until [ -e go ]; do sleep 0.05; done", read_only = true }
        [tasks.last]
        after = ["slow", "left"]
        file.path = "~/last"
        "#,
    );
    std::thread::scope(|scope| {
        scope.spawn(|| lab.apply(0));
        lab.host(2).wait_until("test -e /home/cloud/last");
        lab.host(1).wait_until("test -e /home/cloud/right");
        lab.host(1).user_sh("test ! -e last; touch go");
    });
}

#[test]
fn a_failure_blocks_only_what_depends_on_it() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.playbook(
        r#"
        [tasks.breaks]
        command = { run = "echo the last words; [ {{ host.name }} = node2 ]", always = true }
        [tasks.next]
        after = "breaks"
        file.path = "~/next"
        [tasks.after_next]
        after = "next"
        file.path = "~/after-next"
        [tasks.other]
        file.path = "~/other"
        [tasks.flaky]
        retries = 1
        command = { run = "echo >>tries; [ $(wc -l <tries) = 2 ] && touch made", creates = "~/made" }
        [tasks.hangs]
        timeout = "1s"
        when = "host.name == 'node1'"
        command = { run = "sleep 600", always = true }
        [tasks.lies]
        when = "host.name == 'node1'"
        command = { run = "true", creates = "~/never" }
        "#,
    );
    let run = lab.apply(1).says(&[
        "the last words",
        "timed out after 1s",
        "it ran, but this is still to do",
    ]);
    assert_eq!(run.tasks(1, "failed"), ["breaks", "hangs", "lies"]);
    assert_eq!(run.tasks(1, "blocked"), ["next", "after_next"]);
    assert_eq!(run.tasks(1, "changed"), ["other", "flaky"]);
    assert_eq!(run.tasks(2, "changed").len(), 5);
    assert!(!lab.host(1).try_sh("pgrep -x sleep -u cloud").status.success());
}

#[test]
fn only_success_clears_a_debt() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(
        r#"
        [tasks.config]
        file = { path = "~/config", content = "1" }
        [tasks.reload]
        on_change = "config"
        command.run = "echo >>reloads; test -e fixed"
        "#,
    );
    assert_eq!(lab.plan().tasks(1, "would_change"), ["config", "reload"]);
    lab.apply(1);
    std::fs::remove_dir_all(lab.dir().join(".fabprov")).unwrap();
    assert_eq!(lab.plan().tasks(1, "would_change"), ["reload"]);
    lab.host(1).user_sh("touch fixed");
    assert_eq!(lab.converge().tasks(1, "changed"), ["reload"]);
    lab.apply(0);
    assert_eq!(lab.host(1).user_sh("wc -l <reloads"), "2\n");
}

#[test]
fn a_change_that_failed_leaves_no_debt() {
    let Some(lab) = Lab::hosts(1) else { return };
    let handler = "[tasks.reload]\non_change = 'config'\ncommand.run = 'touch reloaded'";
    lab.playbook(&format!("[tasks.config]\nfile.path = '/etc/not-mine'\n{handler}"));
    lab.apply(1).says(&["add `become = true`"]);
    lab.playbook(&format!("[tasks.config]\nfile.path = '/etc/hostname'\n{handler}"));
    assert_eq!(lab.apply(0).tasks(1, "ok").len(), 2);
}

#[test]
fn a_plan_does_not_guess_or_run_commands() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook(
        r#"
        [tasks.make]
        command = { run = "echo 7 >number", creates = "~/number" }
        [tasks.read]
        after = "make"
        command = { run = "cat number", read_only = true }
        [tasks.use]
        file = { path = "~/copy", content = "{{ tasks.read.stdout }}" }
        [tasks.check]
        assert.that = "tasks.read.stdout | int == 7"
        [tasks.reboot]
        on_change = "use"
        reboot = {}
        "#,
    );
    lab.fabprov(&["plan"]).expect_code(0).says(&["read: known after make", "May reboot: node1"]);
    lab.host(1).user_sh("test ! -e number");
    lab.converge();
    assert_eq!((lab.host(1).user_sh("cat copy").as_str(), lab.host(1).boots()), ("7", 2));
}

#[test]
fn limits_groups_and_variables_choose_what_runs() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.playbook_with(
        "[vars]\nb = 'inventory'\nc = 'inventory'\n[groups.gpu.vars]\nc = 'group'\nd = 'group'",
        r#"
        [vars]
        a = "playbook"
        b = "playbook"
        [tasks.vars]
        groups = "gpu"
        file = { path = "~/vars", content = "{{ [a, b, c, d, e] | join(' ') }}" }
        "#,
    );
    lab.edit_inventory(
        "[hosts.node2]",
        "[hosts.node2]\ngroups = 'gpu'\nvars = { d = 'host', e = 'host' }",
    );
    assert_eq!(
        lab.fabprov(&["apply", "--json", "--limit", "node1"]).expect_code(0).tasks(1, "skipped"),
        ["vars"]
    );
    lab.fabprov(&["apply", "--limit", "gpu", "--var", "e=flag"]).expect_code(0);
    assert_eq!(lab.host(2).user_sh("cat vars"), "playbook inventory group host flag");
}

#[test]
fn before_puts_a_task_ahead_of_one_or_of_all() {
    let Some(lab) = Lab::hosts(1) else { return };
    let task = |name: &str, keys: &str| {
        format!(
            "[tasks.{name}]\n{keys}\ncommand = {{ run = 'echo {name} >>log', always = true }}\n"
        )
    };
    let tasks = [
        task("fourth", "after = 'absent?'"),
        task("third", "before = ['fourth', 'absent?']"),
        task("second", "after = 'first'\nbefore = '*'"),
        task("first", ""),
    ];
    lab.playbook(&tasks.concat());
    lab.apply(0);
    assert_eq!(lab.host(1).user_sh("cat log"), "first\nsecond\nthird\nfourth\n");

    lab.playbook(&task("lone", "before = 'absent'"));
    let refusal = lab.fabprov(&["plan"]).expect_code(2);
    assert!(refusal.stderr.contains("there is no task named `absent`"), "{refusal}");
}
