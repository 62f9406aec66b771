//! Bad input exits with 2, and says where, why and what to try. These use `graph`, which loads all
//! that `apply` does and has no way to reach a host.

use crate::folder::{Folder, assert_has};

const INVENTORY: &str = "playbooks = ['p.toml']\n[hosts.a]\naddress = 'a.example'\n";

#[test]
fn a_bad_playbook_is_refused_at_its_line() {
    let task = |name: &str, more: &str| format!("[tasks.{name}]\n{more}\nfile.path = '/x'\n");
    for (playbook, expected) in [
        ("[tasks.a\n".into(), &["not valid TOML", "p.toml:1:"][..]),
        (
            task("a", "afterr = 'b'"),
            &["unknown key `afterr`", "p.toml:2:1", "did you mean `after`?"],
        ),
        (task("a", "file.mod = 644"), &["p.toml:2:", "did you mean `mode`?"]),
        (task("a", "file.mode = 999"), &["p.toml:2:", "not an octal mode"]),
        (
            task("a", "after = 'confg'") + &task("config", ""),
            &["no task named `confg`", "did you mean `config`?"],
        ),
        (task("a", "after = 'b'") + &task("b", "on_change = 'a'"), &["cycle: a → b → a"]),
        (task("a", "") + &task("a", ""), &["p.toml:4:", "only once"]),
        (
            task("a", "file.content = '{{ prefx }}'") + "[vars]\nprefix = 1",
            &["unknown variable `prefx`", "p.toml:2:", "did you mean `prefix`?"],
        ),
        (task("a", "file.content = '{{ facts.kernal }}'"), &["did you mean `kernel`?"]),
        (
            task("a", "file.content = '{{ tasks.b.stdout }}'") + &task("b", ""),
            &["has no output `stdout`"],
        ),
        (task("a", "when = 'if needed'"), &["not a condition", "p.toml:2:", "one expression"]),
        (task("a", "groups = 'gpus'"), &["no group `gpus`"]),
        (task("a", "line.line = 'x'"), &["two kinds"]),
        ("[tasks.a]\ncommand.run = 'true'".into(), &["nothing says when this command has to run"]),
        (
            "[tasks.a]\ncommand = { run = \"echo '{{ host.name }}'\", always = true }".into(),
            &["inside shell quotes"],
        ),
        (
            "[tasks.a]\nssh_mesh = {}\n[tasks.b]\nafter = 'a'\nreboot = {}".into(),
            &["depends on the cross-host task `a`"],
        ),
        (task("a", "file.check = 'visudo -c'"), &["p.toml:2:", "needs `%s`"]),
        (task("a", "file.source = ''"), &["`source` is empty"]),
        ("tasks.a.command = { run = 'a', script = 'b' }".into(), &["either `run` or `script`"]),
        ("tasks.a.command = { script = '#!/bin/perl', always = true }".into(), &["run by bash"]),
        ("tasks.a.user = { name = 'a', groups = 'b,c' }".into(), &["as an array"]),
        (
            "tasks.a.user = { name = 'a', authorized_keys = 'ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA==' }".into(),
            &["not a whole public key"],
        ),
        ("tasks.a.mount.path = '/data'".into(), &["`source` is missing"]),
        ("tasks.a.mount = { path = '/', state = 'absent' }".into(), &["refusing to mount"]),
        ("derived = { a = '{{ b }}', b = '{{ a }}' }".into(), &["depends on itself"]),
        ("derived.a = '{{ facts.kernel }}'".into(), &["p.toml:1:", "uses `facts`"]),
        (
            task("a", "file.content = '{{ d[0].facts.cpus }}'") + "[derived]\nd = '{{ hosts }}'",
            &["use `hosts` in the task"],
        ),
        ("vars.a = 1\nderived.a = '2'".into(), &["p.toml:2:", "both [vars] and [derived]"]),
        (
            task("a", "file.content = '{{ d | default(1) }}'") + "[derived]\nd = '{{ e }}'",
            &["`d` (p.toml:5) can't be derived: unknown variable `e`"],
        ),
        ("\n".into(), &["p.toml is empty"]),
        (task("a", "after\u{a0}= []"), &["p.toml:2:", "no-break space"]),
        (task("a", "file.content = '{{\u{a0}host.name }}'"), &["no-break space"]),
        (task("a", "").replace('\n', "\r"), &["CR alone"]),
        (format!("```toml\n{}```", task("a", "")), &["Markdown fences"]),
        ("include = 'p.toml'".into(), &["includes itself"]),
        ("include = 'deepepp'".into(), &["did you mean `deepep`?"]),
    ] {
        let text = Folder::with(&[("inventory.toml", INVENTORY), ("p.toml", &playbook)])
            .run(&["graph"], 2);
        assert_has(&text, expected);
    }
}

#[test]
fn a_bad_inventory_or_flag_is_refused() {
    for (inventory, args, expected) in [
        ("playbook = []", &[][..], "did you mean `playbooks`?"),
        ("[hosts.a]\nadress = 'x'", &[], "did you mean `address`?"),
        ("[hosts.a.example]", &[], "a name with dots needs quotes"),
        ("[hosts.'a[1-2]']\n[hosts.'a[2-3]']", &[], "a2 is listed twice"),
        ("[hosts.a]\naddress = '-oProxyCommand=x'", &[], "not a host name"),
        ("[hosts.a]\n[rollout]\nbatch = '0%'", &[], "would never finish"),
        ("[hosts.a]\n[secrets]\nkey = 'in the clear'", &[], "does not say where it comes from"),
        ("", &[], "lists no hosts"),
        ("[hosts.a]", &["--limit", "b"], "no host or group matches `b`"),
        (
            "playbooks = 'deepep'\n[hosts.a]",
            &["--var", "deepep_ref=1"],
            "did you mean `deepep_rev`?",
        ),
    ] {
        let text =
            Folder::with(&[("inventory.toml", inventory)]).run(&[&["graph"], args].concat(), 2);
        assert_has(&text, &[expected]);
        assert!(!text.contains("in the clear"));
    }
    assert_has(
        &Folder::empty().run(&["plan", "--json"], 2),
        &["\"exit_code\": 2", "`fabprov init HOST...`"],
    );
}

#[test]
fn bad_suite_settings_stop_an_apply_before_it_connects() {
    for (top, expected) in [
        ("validate = 'rmda'", "unknown suite `rmda`"),
        ("profile = 'h300'", "unknown profile `h300`"),
        ("suites.rdma.dept = 1", "did you mean `depth`?"),
        ("baseline.tolerance = 5", "between 0 and 1"),
    ] {
        let folder = Folder::with(&[(
            "inventory.toml",
            format!("{top}\n[hosts.a]\naddress = '127.0.0.1'\nport = 1"),
        )]);
        assert_has(&folder.run(&["apply"], 2), &[expected, "inventory.toml:1:"]);
    }
}

#[test]
fn an_option_for_a_suite_that_would_not_run_is_refused() {
    let inventory = "validate = 'health'\n[hosts.a]\naddress = '127.0.0.1'\nport = 1";
    let folder = Folder::with(&[("inventory.toml", inventory)]);
    for command in ["apply", "validate"] {
        assert_has(&folder.run(&[command, "--burn", "1m"], 2), &["--burn is for the gpu suite"]);
        assert_has(&folder.run(&[command, "--all-pairs"], 2), &["--suite rdma"]);
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    let content =
        |template: &str| format!("[tasks.a]\nfile = {{ path = '/x', content = \"{template}\" }}");
    for (playbook, expected) in [
        ("#".repeat(5 << 20), "over the limit of 4 MiB"),
        (
            content("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}"),
            "a template may take",
        ),
        (
            content("{% for a in range(9999) %}{{ 'x' * 1000000 }}{% endfor %}"),
            "over the limit of 32 MiB",
        ),
        (content("{{ 'x' * 90000000 }}"), "over the limit of 32 MiB"),
        (content("{{ ['x' * 1000000] * 90 }}"), "over the limit of 32 MiB"),
        (
            (0..5001).map(|number| format!("tasks.t{number}.file.path = '/x'\n")).collect(),
            "limit of 5000 tasks",
        ),
        (format!("vars.a = {}", "[".repeat(100_000)), "not valid TOML"),
    ] {
        assert_has(
            &Folder::with(&[("inventory.toml", INVENTORY), ("p.toml", &playbook)])
                .run(&["graph"], 2),
            &[expected],
        );
    }
    let folder = Folder::with(&[("inventory.toml", INVENTORY), ("p.toml", "include = '0.toml'")]);
    (0..20).for_each(|depth| {
        folder.write(&format!("{depth}.toml"), format!("include = '{}.toml'", depth + 1))
    });
    assert_has(&folder.run(&["graph"], 2), &["deeper than the limit of 16"]);
    folder.write("inventory.toml", "[hosts.'a[1-999999999]']");
    assert_has(&folder.run(&["graph"], 2), &["limit of 10000 hosts"]);
}

#[test]
fn files_as_people_save_them_mean_the_same() {
    let step = |inventory: &str, playbook: &str| {
        let project =
            Folder::with(&[("inventory.toml", inventory), ("p.toml", playbook)]).project();
        let task = project.graphs()[0].tasks().next().unwrap();
        serde_json::to_string(&task.fill(&project.hosts[0].1).unwrap().unwrap().spec).unwrap()
    };
    let playbook = |mode: &str| {
        format!(
            "[tasks.a]\nfile.path = '/x'\nfile.mode = {mode}\nfile.content = \"\"\"\na\nb\n\"\"\"\n"
        )
    };
    let clean = step(INVENTORY, &playbook("'0644'"));
    let from_windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(step(&from_windows(INVENTORY), &from_windows(&playbook("644"))), clean);
    assert_eq!(step(&INVENTORY.replace("['p.toml']", "'p.toml'"), &playbook("0o644")), clean);

    let utf16: Vec<u8> =
        from_windows(INVENTORY).encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_has(
        &Folder::with(&[("inventory.toml", utf16)]).run(&["graph"], 2),
        &["save it as UTF-8"],
    );
}

#[test]
#[cfg(target_os = "linux")]
fn a_result_that_cannot_be_written_is_an_error_unless_its_reader_has_left() {
    let folder =
        Folder::with(&[("inventory.toml", INVENTORY), ("p.toml", "[tasks.a]\nfile.path = '/x'")]);
    let run = |args: &[&str], stdout: std::process::Stdio| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_fabprov"));
        let output = command.args(args).current_dir(folder.path()).stdout(stdout).output().unwrap();
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    };
    for args in [&["graph"][..], &["runs", "--json"]] {
        let (code, stderr) = run(args, std::fs::File::create("/dev/full").unwrap().into());
        assert_eq!(code, 1);
        assert_has(&stderr, &["cannot write the result to stdout: No space left"]);
        let (_, closed) = std::io::pipe().unwrap();
        assert_eq!(run(args, closed.into()), (0, String::new()));
    }
}
