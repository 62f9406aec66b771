//! What must not reach a terminal, a stored run, a report or a host's process list.

use crate::lab::{Lab, Run};

/// All that a plan and an apply print, store and report, with no colour codes.
fn all_that_shows(lab: &Lab, env: &[(&str, &str)]) -> String {
    let mut seen = String::new();
    for args in [&["plan"][..], &["plan", "--json"], &["apply"], &["apply", "--json"]] {
        let run = Run::from(lab.command(args).envs(env.iter().copied()).output().unwrap());
        seen += &(run.stdout + &run.stderr);
    }
    lab.fabprov(&["report", "1", "-o", "page.html"]).expect_code(0);
    seen += &lab.sh("cat page.html; find .fabprov -type f -exec cat {} +");
    ["\\u001b[01;31m", "\\u001b[m", "\\u001b[K"]
        .iter()
        .fold(seen, |text, code| text.replace(code, ""))
}

#[track_caller]
fn assert_hidden(seen: &str, secrets: &[&str]) {
    for secret in secrets {
        let line = seen.lines().find(|line| line.contains(secret));
        assert_eq!(line, None, "{secret} shows");
    }
}

#[test]
fn a_secret_is_masked_through_colours_filters_and_cuts() {
    let Some(lab) = Lab::hosts(1) else { return };
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..4000).map(|_| random.alphanumeric()).collect();
    lab.playbook_with(
        "secrets = { plain.env = 'PLAIN', odd.env = 'ODD', long.env = 'LONG' }",
        r#"
        derived.header = "Basic {{ ('me:' ~ plain) | b64encode }}"
        [tasks]
        colour = { env.T = "{{ plain }}", command = { run = "echo $T | grep --color=always PLAIN; exit 1", always = true } }
        json.file = { path = "~/c.json", content = '{"token": {{ odd | tojson }}}' }
        derived.file = { path = "~/header", content = "{{ header | upper }}" }
        cut = { env.T = "{{ long }}", command = { run = "for i in $(seq 12); do echo $T; done; exit 1", always = true } }
        "#,
    );
    let env = [("PLAIN", "hf_PLAINSECRETVALUE123456"), ("ODD", "hf_S3cr3t<&>'"), ("LONG", &*long)];
    let seen = all_that_shows(&lab, &env);
    assert!(seen.contains("+{\"token\": \"********"), "{seen}");
    let header = lab.host(1).user_sh("cat header");
    assert_hidden(&seen, &["SECRETVALUE", "S3cr3t", &header[14..30], &long[3980..], &long[..20]]);
}

#[test]
fn private_files_and_sensitive_tasks_show_nothing() {
    let Some(lab) = Lab::hosts(1) else { return };
    let host = lab.host(1);
    host.sh(
        "echo password=hunter2 >/etc/private; chmod 600 /etc/private; echo made-on-host >/etc/seed",
    );
    lab.write("id_key", "key-material\n");
    lab.playbook(
        r#"
        [tasks]
        neighbour = { become = true, line = { path = "/etc/private", line = "new" } }
        key.file = { path = "~/id_key", source = "id_key", mode = "0600" }
        marked = { sensitive = true, file = { path = "~/marked", content = "typed-in\n" } }
        read = { sensitive = true, command = { run = "cat /etc/seed", read_only = true } }
        copy.file = { path = "~/copy", content = "{{ tasks.read.stdout }}" }
        echo.command = { run = "echo {{ tasks.read.stdout }}; sleep 0.5; false", always = true }
        open.file = { path = "~/open", content = "for-all {{ tasks.read.changed }}" }
        "#,
    );
    let seen = all_that_shows(&lab, &[]);
    assert_hidden(&seen, &["hunter2", "key-material", "typed-in", "made-on-host"]);
    for text in ["+for-all false", "the diff is hidden", "the output is hidden"] {
        assert!(seen.contains(text), "{text} in {seen}");
    }
    assert_eq!(host.user_sh("cat id_key marked copy"), "key-material\ntyped-in\nmade-on-host");
    assert_eq!(lab.sh("find .fabprov -perm /077"), "");
}

#[test]
fn a_secret_in_a_shell_string_is_not_in_the_process_list() {
    let Some(lab) = Lab::hosts(1) else { return };
    lab.playbook_with(
        "secrets.token.command = 'echo hunter2-token'",
        r#"
        [tasks]
        a.command = { run = "echo {{ token }} >a; ps -eww -o args >>ps; env >>ps; true", creates = "~/a" }
        b.command = { script = "echo {{ token }} >b\nps -eww -o args >>ps\ntrue", creates = "~/b" }
        "#,
    );
    lab.converge();
    assert_eq!(lab.host(1).user_sh("cat a b"), "hunter2-token\n".repeat(2));
    let listed = lab.host(1).user_sh("cat ps");
    assert!(listed.contains("/bin/sh -c") && listed.contains("bash --norc"), "{listed}");
    assert_hidden(&listed, &["hunter2"]);
}

#[test]
fn a_short_secret_damages_no_stored_run() {
    let Some(lab) = Lab::hosts(1) else { return };
    let words = ["ok", "apply", "1", "2", "changed", "finished", "node1"];
    let secrets = words.map(|word| format!("secrets._{word}.command = 'echo {word}'\n")).concat();
    lab.playbook_with(&secrets, "tasks.a.file.path = '~/a'\ntasks.b.directory.path = '~'");
    lab.apply(0);
    let row = &lab.fabprov(&["runs", "--json"]).expect_code(0).json()["runs"][0];
    assert_eq!([&row["command"], &row["ending"]], ["apply", "finished"], "{row}");
    assert!(row["changed"] == 1 && !row["started"].as_str().unwrap().contains('*'), "{row}");
    lab.fabprov(&["diff", "--hosts", "node1", "node1"]).expect_code(0);
}
