//! apt, pip and git, against the lab's own sources.

use crate::lab::Lab;

#[test]
fn apt_installs_holds_and_removes_without_a_question() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let refreshes = || lab.source_requests().matches("InRelease").count();
    lab.playbook("[tasks.a]\napt = { packages = ['lab-hello=1.0', 'lab-asks=1.0'], hold = true }");
    lab.plan();
    host.sh("! ls /var/lib/apt/lists/*_Packages*");
    let for_the_plan = refreshes();
    let run = lab.converge();
    assert!(run.host(1)["state_changes"].to_string().contains("1.0 (held)"), "{run}");
    lab.apply(0);
    assert_eq!(refreshes(), for_the_plan + 1);

    host.write("/etc/lab-asks.conf", "edited\n");
    host.sh("echo 'export LANGUAGE=de LC_ALL=de_DE.UTF-8' >>/etc/environment");
    lab.playbook("[tasks.a]\napt = { packages = 'lab-asks=2.0', hold = false }\n[tasks.b]\napt = { packages = 'lab-hello', state = 'absent', hold = false }");
    lab.converge();
    assert_eq!(
        host.sh("cat /etc/lab-asks.conf; apt-mark showhold; type -P lab-hello || true"),
        "edited\n"
    );

    lab.playbook("[tasks.a]\napt.packages = 'lab-helo'");
    lab.apply(1).says(&["Unable to locate package lab-helo"]);
}

#[test]
fn apt_waits_for_a_lock_and_for_cloud_init_and_mends_an_interrupted_dpkg() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("apt-get update; cd /tmp; apt-get download lab-asks=1.0; dpkg --unpack lab-asks*.deb");
    lab.playbook("[tasks.a]\ntimeout = '2s'\napt.packages = 'lab-hello'");
    lab.plan().says(&["finish an interrupted dpkg run"]);

    host.write("/run/cloud-init/status.json", "{}");
    lab.apply(1).says(&["waiting for cloud-init"]);
    host.write("/run/cloud-init/result.json", "{}");
    let hold = "import fcntl, os, time\nf = open('/var/lib/apt/lists/lock', 'w'); fcntl.lockf(f, fcntl.LOCK_EX); open('/run/held', 'w')\nwhile os.path.exists('/run/held'): time.sleep(0.05)";
    host.write("/root/hold.py", hold);
    host.sh("setsid python3 /root/hold.py >/dev/null 2>&1 &");
    host.wait_until("test -e /run/held");
    lab.apply(1).says(&["waiting for python3 (pid"]);
    host.sh("rm /run/held");

    lab.playbook("[tasks.a]\napt.packages = 'lab-hello'");
    lab.converge();
    assert_eq!(host.sh("dpkg --audit; lab-hello"), "lab-hello 2.0\n");
}

#[test]
fn apt_refreshes_again_when_a_file_has_gone_and_restarts_no_service() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    // A STAND-IN for a mirror that moves on: the first lists name files that it does not have.
    host.write(
        "/etc/apt/apt.conf.d/99test",
        r#"
        APT::Update::Pre-Invoke { "rm -f /var/lib/apt/lists/192*"; };
        APT::Update::Post-Invoke { "! mkdir /run/once || sed -i 's,^Filename: .*,Filename: gone.deb,' /var/lib/apt/lists/*Packages"; };
        DPkg::Pre-Invoke { "echo $NEEDRESTART_MODE $(readlink /proc/$$/fd/0) >/run/seen"; };
        "#,
    );
    lab.playbook("[tasks.a]\napt.packages = 'lab-hello'");
    lab.converge();
    assert!(lab.source_requests().contains("gone.deb"));
    assert_eq!(host.read("/run/seen"), "l /dev/null\n");
}

#[test]
fn pip_judges_by_metadata_and_replaces_a_torch_for_another_cuda() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh("sed -i '1i umask 077' /home/cloud/.bashrc");
    let playbook = |cuda: &str, alpha: &str| {
        lab.playbook(&format!(
            "[tasks.venv]\napt.packages = 'python3-venv'\n\
             [tasks.torch]\nbecome = true\nafter = 'venv'\npip = {{ packages = 'torch', index_url = '{}' }}\n\
             [tasks.alpha]\nbecome = true\nafter = 'venv'\npip.packages = 'Lab_Alpha{alpha}'",
            lab.wheel_index(cuda)
        ));
    };
    playbook("cu130", "==1.0");
    lab.plan();
    lab.converge();
    playbook("cu128", ">=1");
    let plan = lab.plan().says(&["built for CUDA 13.0, not 12.8"]);
    assert_eq!(plan.tasks(1, "would_change"), ["torch"]);
    lab.converge();
    // Root made it under a strict umask, and the user can still import it.
    assert_eq!(
        host.user_sh("/opt/fabprov/venv/bin/python -c 'import torch.version as v; print(v.cuda)'"),
        "12.8\n"
    );
}

#[test]
fn pip_installs_what_an_extra_needs_and_can_leave_dependencies_out() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let playbook = |settings: &str| {
        lab.playbook(&format!(
            "[tasks.venv]\napt.packages = 'python3-venv'\n\
             [tasks.pip]\nafter = 'venv'\npip = {{ venv = '~/venv', {settings} }}"
        ));
    };
    let installed = || host.user_sh("cd venv/lib/*/site-packages; echo lab_*.dist-info");
    playbook("packages = ['lab-gamma', 'lab-beta==1.0'], dependencies = false");
    lab.converge();
    assert_eq!(installed(), "lab_beta-1.0.dist-info lab_gamma-1.0.dist-info\n");

    playbook("packages = 'lab-gamma[More,mroe]'");
    lab.plan().says(&["lacks lab-beta>=2", "there is no extra lab-gamma[mroe]"]);
    lab.converge();
    assert!(installed().contains("lab_beta-2.0"));

    host.user_sh("mkdir project; printf '[project]\\nname=\"p\"\\nversion=\"1\"\\noptional-dependencies.test=[\"numpy\"]' >project/pyproject.toml");
    playbook("editable = '~/project', extras = 'test'");
    lab.converge();
    host.user_sh("venv/bin/pip uninstall -y numpy; ! venv/bin/python -c 'import numpy'");
    lab.plan().says(&["it lacks numpy"]);
}

#[test]
fn a_checkout_and_its_patches_are_one_state_and_edits_are_kept() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    let playbook = |rev: &str, find: &str| {
        let patch = format!("{{ file = 'greeting.txt', find = '{find}', replace = '{find}!' }}");
        lab.playbook(&format!("[tasks.a]\ngit = {{ url = '{}', path = '~/hello', rev = '{rev}', patches = [{patch}] }}", lab.git_url("hello")));
    };
    playbook("v1", "goodbye");
    lab.converge();
    host.user_sh("touch hello/built.so");
    playbook("stable", "hello");
    lab.converge();
    assert_eq!(host.user_sh("cat hello/greeting.txt"), "hello!\nversion 2\ngoodbye\n");

    for (find, complaint) in [("o", "matches 4 times"), ("absent", "matches 0 times")] {
        playbook("v3", find);
        lab.apply(1).says(&[complaint]);
    }
    host.user_sh("echo mine >>hello/greeting.txt");
    playbook("v3", "hello");
    lab.apply(1).says(&["local edits in greeting.txt"]);
    assert_eq!(host.user_sh("cat hello/greeting.txt"), "hello!\nversion 2\ngoodbye\nmine\n");
}
