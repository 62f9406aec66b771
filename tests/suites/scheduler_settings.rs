//! `--render`, and bad input under `[slurm]`, `[kubernetes]` and `[suites.nccl-tests]`.

use std::process::Command;

/// With no PATH, so that no scheduler can be reached.
fn validate(inventory: &str, options: &[&str]) -> (i32, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("inventory.toml"), inventory).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_fabprov"));
    command.arg("validate").args(options).current_dir(&folder);
    let output = command.env("PATH", "/nonexistent").env("HOME", folder.path()).output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

#[test]
fn with_a_profile_and_nodes_rendering_needs_no_cluster() {
    for (gpu, gpus, topology) in [
        ("a100", 8, "a100-80gb"),
        ("h100", 8, "h100-80gb"),
        ("h200", 8, "h200-141gb"),
        ("b200", 8, "b200-180gb"),
        ("gb200", 4, ""),
    ] {
        let render = |table| {
            let (code, job) =
                validate(&format!("profile = 'crusoe-{gpu}'\n[{table}]\nnodes = 3"), &["--render"]);
            assert_eq!(code, 0, "{job}");
            assert_eq!(
                job.contains(&format!("nccl_topo/{topology}-sxm-ib")),
                gpu != "gb200",
                "{job}"
            );
            job
        };
        let script = render("slurm");
        assert!(script.starts_with("#!/bin/bash\n"), "{script}");
        assert!(
            script.contains("--nodes=3\n") && script.contains(&format!("--gres=gpu:{gpus}\n")),
            "{script}"
        );
        let manifest = render("kubernetes");
        assert!(
            manifest.contains("replicas: 3\n") && manifest.contains(&format!("gpu: {gpus}\n")),
            "{manifest}"
        );
        assert_eq!(manifest.contains("kind: ComputeDomain"), gpu == "gb200");
    }
}

#[test]
fn a_manifest_escapes_what_yaml_would_refuse_or_read_as_a_line_break() {
    let inventory = r#"profile = 'crusoe-h100'
        kubernetes.nodes = 2
        suites.nccl-tests.env.A = "a\u007fb\u0085c\u2028d""#;
    let (code, manifest) = validate(inventory, &["--render"]);
    assert!(code == 0 && manifest.contains(r"a\u007fb\u0085c\u2028d"), "{manifest}");
    assert!(!manifest.contains(['\u{7f}', '\u{85}', '\u{2028}']));
}

#[test]
fn without_the_scheduler_s_commands_nothing_passes() {
    for (table, hint) in [("[slurm]", "set `login`"), ("[kubernetes]", "install kubectl")] {
        let (code, text) = validate(table, &[]);
        assert!(code == 4 && text.contains(hint), "{text}");
        let (code, text) = validate(table, &["--render"]);
        assert!(code == 2 && text.contains("needs no cluster"), "{text}");
    }
}

#[test]
fn bad_input_is_refused_before_anything_is_submitted() {
    for (inventory, options, message) in [
        ("[slurm]\n[kubernetes]", &[][..], "both [slurm] and [kubernetes]"),
        ("[slurm]\npartiton = 'a'", &[], "partition"),
        ("[slurm]\nnodes = 0", &[], "expected a count"),
        ("[slurm]\nnodes = []", &[], "expected a count"),
        ("[slurm]\nnodes = ['a[1-2]', 'a2']", &[], "a2 is listed twice"),
        ("[kubernetes]\nnodes = ['a;b']", &[], "not a host name"),
        ("[slurm]\naccount = \"a\\nreboot\"", &[], "one line of text"),
        ("[slurm]\noptions = ['reboot']", &[], "expected an option"),
        ("[slurm]\noptions = ['--output=x']", &[], "could not follow"),
        ("[slurm]\noutput_dir = '%u'", &[], "would interpret"),
        ("[slurm]\nlogin = 'me@host'", &[], "not one host"),
        ("[slurm]\n[suites.nccl-tests]\nmax_bytes = '8Q'", &[], "expected a size"),
        ("[slurm]\n[suites.nccl-tests]\nenv.'A;B' = 'c'", &[], "name of a variable"),
        ("[slurm]\n[suites.nccl-tests]\nfloors.gemm = 1", &[], "does not measure"),
        ("[slurm]", &["--keep"], "on Kubernetes"),
        ("[slurm]\n[hosts.login]", &["--limit", "login"], "set `nodes`"),
        ("[hosts.a]", &["--render"], "add a [slurm]"),
    ] {
        let (code, text) = validate(inventory, options);
        assert!(code == 2 && text.contains(message), "{inventory}: {text}");
    }
}
