//! `make test-real`: `deepep-build` compiles `tests/real/extension` with real nvcc, torch, NVSHMEM and
//! NCCL. Only the driver is a stand-in, so the extension is loaded but its kernel does not run.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::lab::{Lab, Run};

const RECIPE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/real");

fn real_parts() -> PathBuf {
    let fetched = Run::from(Command::new(format!("{RECIPE}/fetch")).output().unwrap());
    fetched.expect_code(0).stdout.trim_end().into()
}

/// A host with this toolkit in /opt/cuda, the extension in `~/source`, and no compiler yet.
/// `overlays` are more of the real parts, each with its place.
fn lab_with(toolkit: &str, overlays: &[(&str, &str)], vars: &str) -> Option<Lab> {
    let lab = Lab::hosts(1)?;
    let (host, parts) = (lab.host(1), real_parts());
    host.install_gpu_stand_ins();
    host.sh("rm -r /usr/local/cuda* /usr/include/infiniband");
    host.user_sh("mkdir -p .local/lib/python3.11 venv/lib/python3.11");
    for (part, path) in overlays.iter().chain(&[(toolkit, "/opt/cuda")]) {
        host.overlay(&parts.join(part), path);
    }
    host.overlay(Path::new(RECIPE), "/opt/recipe");
    host.reboot();
    // The toolkit's stub, in place of the driver's library.
    host.sh("cp /opt/cuda/lib64/stubs/libcuda.so /usr/lib/x86_64-linux-gnu/libcuda.so.1");
    host.user_sh("/opt/recipe/make-repository source");
    let index = lab.serve_wheels("real", parts.join("wheels"));
    lab.inventory(&format!(
        "playbooks = ['deepep-build']\n[vars]\ncuda_home = '/opt/cuda'\npip_index_url = '{index}'\n\
         torch_index_url = '{index}'\ndeepep_url = '/home/cloud/source'\ndeepep_rev = 'v1'\n{vars}"
    ));
    Some(lab)
}

/// Applies the playbook with the first of `edit` replaced by the second, and expects its build to fail.
#[track_caller]
fn fails_without(lab: &Lab, edit: [&str; 2], complaint: &str) {
    let playbook = lab.fabprov(&["playbook", "deepep-build", "-o", "-"]).expect_code(0).stdout;
    assert_eq!(playbook.matches(edit[0]).count(), 1, "{} should be in the playbook", edit[0]);
    lab.write("edited.toml", playbook.replace(edit[0], edit[1]));
    lab.edit_inventory("['deepep-build']", "['edited.toml']");
    lab.fabprov(&["apply"]).expect_code(1).says(&["FAILED deepep: ", complaint]);
    lab.edit_inventory("['edited.toml']", "['deepep-build']");
}

#[track_caller]
fn builds(lab: &Lab) {
    let run = lab.fabprov(&["apply"]).expect_code(0);
    assert!(run.stderr.contains("deepep: build /home/cloud/DeepEP"), "{run}");
    assert!(lab.apply(0).tasks(1, "changed").is_empty());
}

/// The version that the extension was compiled against, and the one that it loads.
fn nccl_versions(lab: &Lab) -> String {
    lab.host(1)
        .user_sh("$DEEPEP_PYTHON -c 'import deep_ep; print(*deep_ep.native.nccl_versions())'")
}

#[test]
#[ignore = "run by `make test-real`"]
fn cuda_12_builds_v1_and_v2_1_with_the_python_tools_of_ubuntu_22_04() {
    let overlays = [
        ("torch-cu12", "/home/cloud/.local/lib/python3.11/site-packages"),
        ("ubuntu-22.04", "/usr/local/lib/python3.11/dist-packages"),
    ];
    let Some(lab) = lab_with("cuda-12.8", &overlays, "") else { return };
    // As there, packages go to the user's site-packages.
    lab.host(1).sh("apt-get update; apt-get install -y python3-dev python3-venv");
    lab.host(1).sh("rm /usr/lib/python3.11/EXTERNALLY-MANAGED");
    fails_without(&lab, ["print(\"packaging>=24.2\")", "pass"], "strip_trailing_zero");
    builds(&lab);
    assert!(lab.host(1).user_sh("$DEEPEP_PYTHON -m pip --version").starts_with("pip 22.0.2 "));

    lab.edit_inventory("'v1'", "'v2.1'");
    builds(&lab);
    assert_eq!(nccl_versions(&lab), "23004 23004\n");
}

#[test]
#[ignore = "run by `make test-real`"]
fn cuda_13_builds_v1_and_v2_5_in_a_venv() {
    let overlays =
        [("torch-cu13", "/home/cloud/venv/lib/python3.11/site-packages"), ("gcc-13", "/opt/gcc")];
    let Some(lab) = lab_with("cuda-13.1", &overlays, "python_venv = '~/venv'") else { return };
    let host = lab.host(1);
    host.sh("apt-get update; apt-get install -y python3-venv");
    host.user_sh("python3 -m venv venv");
    fails_without(&lab, ["echo libibverbs-dev", "true"], "infiniband/mlx5dv.h: No such file");
    fails_without(&lab, ["env.CPATH", "# env.CPATH"], "cuda/std/tuple: No such file");
    builds(&lab);

    // Debian's own compiler is GCC 12.
    lab.edit_inventory("'v1'", "'v2.5'");
    lab.apply(1).says(&["needs std::format, from GCC 13"]);
    // conda-forge's compiler has a system root of its own, so it is shown the host's headers.
    let wrapper =
        "#!/bin/sh\nexec /opt/gcc/bin/x86_64-conda-linux-gnu-g++ -idirafter /usr/include \"$@\"\n";
    host.write("/usr/local/bin/g++-13", wrapper);
    host.sh("chmod +x /usr/local/bin/g++-13");
    lab.edit_inventory("[vars]", "[vars]\ndeepep_cxx = 'g++-13'");
    builds(&lab);
    assert_eq!(nccl_versions(&lab), "23203 23203\n");
}
