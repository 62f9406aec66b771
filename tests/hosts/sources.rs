//! Folders as sources, checks before a write, and scripts.

use crate::lab::Lab;

#[test]
fn a_folder_is_copied_and_its_drift_mended() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.write("site/bin/run me", "#!/bin/sh\n");
    lab.write("site/etc/deep/conf", "a=1\n");
    lab.write("site/.twin", "a=1\n");
    lab.write("large/blob", vec![7; 2 << 20]);
    lab.sh("chmod +x site/bin/*; mkdir site/empty");
    lab.playbook(
        r#"
        [tasks]
        site = { become = true, file = { path = "/opt/site", source = "site", owner = "cloud" } }
        large.file = { path = "~/large", source = "large/", mode = 600 }
        "#,
    );
    lab.fabprov(&["plan"]).says(&[
        "create /opt/site/empty/",
        "+a=1",
        "create /home/cloud/large/blob",
    ]);
    lab.converge();
    let listing =
        || host.sh("cd /opt/site; find . -printf '%p %m %u\\n' | sort; cat etc/deep/conf");
    let wanted = ". 755 cloud\n./.twin 644 cloud\n./bin 755 cloud\n./bin/run me 755 cloud\n./empty 755 cloud\n\
                  ./etc 755 cloud\n./etc/deep 755 cloud\n./etc/deep/conf 644 cloud\na=1\n";
    assert_eq!(listing(), wanted);
    assert_eq!(host.user_sh("stat -c '%a %s' large/blob"), "600 2097152\n");

    host.sh("cd /opt/site; echo a=2 >etc/deep/conf; chmod -x bin/*; rmdir empty; chown root etc; touch extra");
    lab.fabprov(&["plan", "--check"]).expect_code(3).says(&["-a=2", "mode 0644 → 0755"]);
    assert_eq!(lab.converge().tasks(1, "changed"), ["site"]);
    host.sh("rm /opt/site/extra");
    assert_eq!(listing(), wanted);

    host.sh("cd /opt/site; mv etc/deep /srv/moved; ln -s /srv/moved etc/deep; echo own >/srv/moved/conf");
    lab.apply(1).says(&["/opt/site/etc/deep is a link"]);
    assert_eq!(host.read("/srv/moved/conf"), "own\n");
}

#[test]
fn a_check_keeps_bad_content_out_and_a_script_stops_at_its_failure() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    lab.playbook(
        r#"
        vars.rule = "alice ALL=(ALL) ALL"
        [tasks]
        file = { become = true, file = { path = "/etc/sudoers.d/a", content = "{{ rule }}\n", mode = 440, check = "visudo -cf %s" } }
        line = { become = true, line = { path = "/etc/sudoers.d/b", line = "{{ rule }}", check = "visudo -cf %s" } }
        block = { become = true, block = { path = "/etc/sudoers.d/c", content = "{{ rule }}", check = "visudo -cf %s" } }
        [tasks.script.command]
        unless = "grep -qxF {{ rule }} done"
        script = """
        touch first; found=$(false; echo yes)
        judge() { echo {{ rule }} | grep ALL | cat; }; judge
        echo {{ rule }} >done
        """
        "#,
    );
    lab.fabprov(&["plan"]).says(&["run the script", "touch first", ">done"]);
    lab.converge();
    let files = || host.sh("cat /etc/sudoers.d/[abc] /home/cloud/done");
    let before = files();
    let run = lab.fabprov(&["apply", "--json", "--var", "rule=no rule"]).expect_code(1);
    let run = run.says(&[
        "`check` refused the new /etc/sudoers.d/a",
        "syntax error",
        "line 2 of the script failed",
    ]);
    assert!(!run.stdout.contains("line 1 of the script"), "{run}");
    assert_eq!(run.tasks(1, "failed").len(), 4);
    assert_eq!(files(), before);
    assert_eq!(host.sh("find /tmp -name 'fabprov-*'"), "");
}
