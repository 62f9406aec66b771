//! `for_each`, `may_fail` and `become = "USER"`.

use crate::lab::{Lab, Run};

fn items(run: &Run, status: &str) -> String {
    let tasks = run.host(1)["tasks"].as_array().unwrap().clone();
    let tasks = tasks.iter().filter(|task| task["status"] == status);
    Vec::from_iter(tasks.filter_map(|task| task["item"].as_str())).join(" ")
}

#[test]
fn each_item_has_its_own_diff_and_block_wherever_it_stands() {
    let Some(lab) = Lab::hosts(1) else { return };
    let playbook = |list: &str| {
        lab.playbook(&format!(
            r#"[tasks.blocks]
            for_each = {list}
            when = "item != 'skip me'"
            block = {{ path = "~/all", content = "{{{{ item }}}}" }}
            [tasks.many]
            for_each = "{{{{ range(1000) | list }}}}"
            directory.path = "~/many/{{{{ item }}}}"
            [tasks.read]
            for_each = "{{{{ {{'user': facts.user, 'arch': facts.arch}} }}}}"
            command = {{ run = "echo {{{{ item.key }}}}={{{{ item.value }}}}", read_only = true }}
            [tasks.sum]
            file = {{ path = "~/sum", content = "{{{{ tasks.read.results | map(attribute='stdout') | sort | join(' ') }}}}" }}"#
        ))
    };
    playbook(r#"["a", "skip me", "b c"]"#);
    lab.fabprov(&["plan"]).expect_code(0).says(&["blocks[a]: create", "blocks[b c]", "many[999]"]);
    lab.converge();
    assert_eq!(lab.host(1).user_sh("grep -v '^#' all; cat sum"), "a\nb c\narch=x86_64 user=cloud");

    playbook(r#"["new", "b c", "a"]"#);
    lab.host(1).user_sh("rmdir many/7 many/900");
    assert_eq!(items(&lab.plan(), "would_change"), "new 7 900");
    assert_eq!(items(&lab.converge(), "changed"), "new 7 900");
}

#[test]
fn only_the_items_that_failed_stay_in_debt() {
    let Some(lab) = Lab::hosts(1) else { return };
    let playbook = |version: u32, list: &str| {
        lab.playbook(&format!(
            "[tasks.config]\nfile = {{ path = '~/config', content = '{version}' }}
            [tasks.reload]\non_change = 'config'\nfor_each = {list}
            command.run = 'test ! -e broken-{{{{ item }}}} && echo {{{{ item }}}} >>log'"
        ))
    };
    let log = || lab.host(1).user_sh("xargs <log");
    lab.host(1).user_sh("touch broken-b");
    playbook(1, "['a', 'b', 'c']");
    assert_eq!(items(&lab.apply(1), "failed"), "b");
    lab.host(1).user_sh("rm broken-b");
    playbook(1, "['b', 'c', 'a']");
    lab.converge();
    assert_eq!(log(), "a c b\n");
    playbook(2, "['b', 'c', 'a']");
    lab.converge();
    assert_eq!(log(), "a c b b c a\n");
}

#[test]
fn a_tolerated_failure_blocks_nothing_and_a_bad_template_is_not_tolerated() {
    let Some(lab) = Lab::hosts(1) else { return };
    let playbook = |command: &str| {
        lab.playbook(&format!(
            "[tasks.probe]\nmay_fail = true\ncommand = {{ run = '{command}', read_only = true }}
            [tasks.fallback]\nwhen = 'tasks.probe.failed'\nfile.path = '~/fallback'"
        ))
    };
    playbook("true");
    assert_eq!(lab.converge().tasks(1, "skipped"), ["fallback"]);
    playbook("false");
    let run = lab.converge();
    assert_eq!([run.tasks(1, "tolerated"), run.tasks(1, "changed")], [["probe"], ["fallback"]]);
    playbook("echo {{ facts.gpus[9].pci }}");
    assert_eq!(lab.apply(1).tasks(1, "blocked"), ["fallback"]);
}

#[test]
fn another_user_has_their_own_home_groups_and_rights() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.write("source", "sent\n");
    let tasks = "[tasks.alice]\nuser = { name = 'alice', groups = ['video'] }
        [tasks.who]\nafter = 'alice'\nbecome = 'alice'
        command = { run = 'echo $(id -Gn) $USER $PWD >who', creates = '~/who' }
        [tasks.copy]\nafter = 'alice'\nbecome = 'alice'\nfile = { path = '~/copy', source = 'source' }\n";
    lab.playbook(tasks);
    assert_eq!(lab.plan().tasks(1, "known_after"), ["who", "copy"]);
    lab.converge();
    assert_eq!(
        lab.host(1).sh("cd ~alice; cat who copy; stat -c %U:%G copy"),
        "alice video alice /home/alice\nsent\nalice:alice\n"
    );
    lab.playbook(
        "[tasks.etc]\nbecome = 'alice'\nfile.path = '/etc/hers'
        [tasks.nobody]\nbecome = 'carol'\nfile.path = '~/x'
        [tasks.slow]\nbecome = 'alice'\ntimeout = 1\ncommand = { run = 'sleep 1000', always = true }",
    );
    lab.apply(1).says(&["Permission denied", "this host has no such user", "timed out after 1s"]);
    lab.host(1).sh("! pgrep -u alice");
}
