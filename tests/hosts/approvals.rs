//! A plan that can be trusted, and an apply that keeps to it.

use std::os::unix::fs::PermissionsExt;

use crate::lab::Lab;

const SECRET: &str = "correct-horse-battery";

fn site(lab: &Lab, greeting: &str) {
    lab.playbook_with(
        &format!("secrets.token.command = 'echo {SECRET}'"),
        &format!(
            "[tasks]
            kept.file = {{ path = '~/kept', content = 'kept' }}
            shown.file = {{ path = '~/shown', content = '{{{{ token }}}}' }}
            one.line = {{ path = '~/lines', line = 'one' }}
            two.line = {{ path = '~/lines', line = 'two' }}
            edited.file = {{ path = '~/edited', content = 'new' }}
            later = {{ after = 'shown', command = {{ run = 'echo {greeting} >later', creates = '~/later' }} }}"
        ),
    );
}

#[test]
fn a_saved_plan_covers_its_own_changes_and_no_others() {
    let Some(lab) = Lab::hosts(2) else { return };
    site(&lab, "hello");
    lab.on_each_host(|host| drop(host.user_sh("printf kept >kept; echo old >edited")));
    lab.fabprov(&["plan", "--out", "playbook.toml"]).expect_code(2);
    lab.fabprov(&["plan", "--out", "plan.json"]).expect_code(0);
    let path = lab.dir().join("plan.json");
    let saved = std::fs::read_to_string(&path).unwrap();
    assert!(!saved.contains(SECRET) && saved.contains("\"format\": 2"), "{saved}");
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);

    lab.host(2).user_sh("echo mine >kept; echo mine >edited");
    site(&lab, "goodbye");
    let apply = || lab.fabprov(&["apply", "--plan", "plan.json", "--json"]).expect_code(4);
    let run = apply();
    assert_eq!(run.tasks(1, "held"), ["later"]);
    assert_eq!(run.tasks(2, "held"), ["kept", "edited", "later"]);
    assert_eq!(run.tasks(2, "changed"), ["shown", "one", "two"]);
    assert_eq!(lab.host(2).user_sh("cat kept edited"), "mine\nmine\n");
    site(&lab, "hello");
    assert_eq!(apply().tasks(1, "changed"), ["later"]);
}

#[test]
fn a_plan_fails_where_apply_must_and_shows_what_is_to_be_approved() {
    let Some(lab) = Lab::hosts(1) else { return };
    let script: String = (0..300).map(|line| format!("echo line{line}\n")).collect();
    lab.playbook(&format!(
        "[tasks]
        write.file.path = '/etc/new/file'
        edit.line = {{ path = '/etc/fstab', line = '# mine' }}
        give.file = {{ path = '~/given', owner = 'root' }}
        clone.git = {{ url = '{}', path = '/opt/hello', rev = 'main' }}
        typo.apt.packages = ['cmkae']
        long = {{ disruptive = true, command = {{ run = \'\'\'{script}\'\'\', always = true }} }}",
        lab.git_url("hello")
    ));
    lab.host(1).sh("touch /dev/nvidia0; setsid sleep 1000 </dev/nvidia0 >/dev/null 2>&1 &");
    let plan = lab.fabprov(&["plan", "--json"]).expect_code(1);
    assert_eq!(plan.tasks(1, "failed"), ["write", "edit", "give", "clone", "typo"], "{plan}");
    lab.fabprov(&["plan"]).says(&["+echo line299", "Busy now: node1"]);
    assert_eq!(lab.apply(1).tasks(1, "failed"), plan.tasks(1, "failed"));
}

#[test]
fn latest_follows_the_repository_and_does_not_trust_one_that_is_down() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook("tasks.hello.apt.packages = 'lab-hello=1*'");
    lab.converge();
    lab.playbook("tasks.hello.apt = { packages = 'lab-hello', state = 'latest' }");
    lab.plan().says(&["install lab-hello=2"]);
    assert_eq!(lab.converge().tasks(1, "changed"), ["hello"]);
    // The package is still to be had from the first, but the second might have an update.
    lab.host(1).sh("echo 'Acquire::Retries 0;' >/etc/apt/apt.conf.d/99test");
    let unknown_key = format!("{} /", lab.url("nvidia/debian12/x86_64"));
    for second in ["http://192.0.2.254:9 /", &format!("{} /", lab.url("gone")), &unknown_key] {
        lab.host(1).write("/etc/apt/sources.list.d/second.list", format!("deb {second}\n"));
        let plan = lab.fabprov(&["plan"]).expect_code(1);
        plan.says(&["cannot tell whether lab-hello is the latest"]);
    }
}

#[test]
fn a_plan_fails_for_a_package_that_pip_s_index_lacks() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("apt-get update; apt-get install -y python3-venv");
    host.user_sh("python3 -m venv venv");
    lab.playbook(
        "[tasks]
        name.pip = { venv = '~/venv', packages = ['lab-beta', 'lab-alhpa'] }
        version.pip = { venv = '~/venv', packages = 'lab-alpha==9' }
        fine.pip = { venv = '~/venv', packages = ['Lab_Alpha==1.0', 'numpy'] }",
    );
    let files = || host.user_sh("find . -newer venv/pyvenv.cfg -type f ! -path '*fabprov*' | sort");
    let before = files();
    let plan = lab.fabprov(&["plan", "--json"]).expect_code(1);
    let plan = plan.says(&["pip can't get lab-alhpa", "pip can't get lab-alpha==9"]);
    assert_eq!(plan.tasks(1, "would_change"), ["fine"]);
    assert!(!lab.source_requests().contains(".whl"));
    assert_eq!(files(), before);
    assert_eq!(lab.apply(1).tasks(1, "failed"), plan.tasks(1, "failed"));

    host.user_sh(&format!(
        "venv/bin/pip config set install.index-url {}",
        lab.wheel_index("cu128")
    ));
    lab.playbook("tasks.torch.pip = { venv = '~/venv', packages = 'torch==2.10.0+cu128' }");
    assert_eq!(lab.plan().tasks(1, "would_change"), ["torch"]);
}

#[test]
fn an_approved_task_removes_nothing_that_only_fresh_lists_show() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("apt-get update; apt-get install -y tcsh; mkdir /srv/second");
    // The host's lists lack the conflict, which a second repository then declares.
    let second = "Package: lab-hello\nVersion: 3\nArchitecture: amd64\nConflicts: tcsh\nFilename: a.deb\nSize: 1\n";
    host.write("/srv/second/Packages", second);
    host.write("/etc/apt/sources.list.d/second.list", "deb [trusted=yes] file:/srv/second ./\n");
    lab.playbook("tasks.hello = { disruptive = true, apt.packages = 'lab-hello' }");
    lab.fabprov(&["plan", "--out", "plan.json"]).expect_code(0);
    let run = lab.fabprov(&["apply", "--plan", "plan.json"]).expect_code(1);
    run.says(&["apt would also remove tcsh"]);
    lab.plan().says(&["apt also removes tcsh"]);
}

#[test]
fn what_a_plan_could_not_show_is_not_taken_for_approved() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let source = format!("deb [trusted=yes] {} /\n", lab.url("nvidia/debian12/x86_64"));
    host.write("/etc/apt/sources.list.d/nvidia.list", source);
    host.sh("apt-get update; mkdir /srv/other");
    host.user_sh("touch b");
    lab.write("blob", [0; 4]);
    lab.playbook(
        "[tasks]
        first.command = { run = 'touch first', creates = '~/first' }
        behind = { after = 'first', mount = { path = '/mnt', source = '/opt', options = 'bind' } }
        private.file = { path = '~/private', content = 'new', mode = 600 }
        sent.file = { path = '{{ facts.home }}/sent', source = 'blob' }
        rival.apt.packages = 'nvidia-fabricmanager'
        inner.file.path = '~/folder/inner'
        outer.directory = { path = '~/folder', mode = 700 }
        [tasks.each]
        for_each = [{ name = 'a', state = 'absent' }, { name = 'b', state = 'absent' }]
        file = { path = '~/{{ item.name }}', state = '{{ item.state }}' }",
    );
    lab.fabprov(&["plan", "--out", "plan.json"]).expect_code(0);
    host.sh("mount --bind /srv/other /mnt; apt-get install -y nvidia-fabricmanager-570");
    host.user_sh("touch a; (umask 077; echo mine >private); mkdir folder");
    lab.write("blob", [0; 5]);
    let run = lab.fabprov(&["apply", "--plan", "plan.json", "--json"]).expect_code(4);
    assert_eq!(run.tasks(1, "held"), ["behind", "private", "sent", "rival", "each"], "{run}");
    assert_eq!(host.user_sh("cat private; ls -d [ab]; stat -c %a folder"), "mine\na\n700\n");
}
