//! The recipe in docs/upgrades.md, on a made-up history of the stand-in for DeepEP.

use crate::health::make_hardware;
use crate::lab::Lab;

/// Commit 8 does not build, and from 11 on the internode test is slow.
const HISTORY: &str = r#"
git init -q DeepEP; cd DeepEP
cp -r "$TESTS"/stand-ins/deepep/. "$TESTS"/lab/stand-ins/DeepEP/setup.py "$TESTS"/lab/stand-ins/DeepEP/pyproject.toml .
sed -i '/NVSHMEM_HCA_LIST/d; s/^    deep_ep.Buffer(None)/    group = None\n    buffer = deep_ep.Buffer(group,)/' tests/*.py
sed -i -E 's/environ\[("WORLD_SIZE"|"RANK")\]/getenv(\1, "1")/g' deep_ep/__init__.py
sed -i 's/else 62/else 44/' tests/test_internode.py
for number in $(seq 16); do
  case $number in
    8) echo 'raise SystemExit("broken")' >>setup.py ;;
    9) sed -i '$d' setup.py ;;
    11) sed -i 's/else 44/else 23.18/' tests/test_internode.py ;;
  esac
  git add -A; git -c user.name=lab -c user.email=lab@example.invalid commit -q --allow-empty -m "Commit $number"
  git tag c$number
done
git bundle create -q ../history --all
"#;

#[test]
fn the_recipe_finds_the_slow_commit_and_skips_one_that_does_not_build() {
    let Some(lab) = Lab::hosts(2) else { return };
    lab.sh(&format!("TESTS='{}/tests'\n{HISTORY}", env!("CARGO_MANIFEST_DIR")));
    lab.on_each_host(|host| {
        let options = "options nvidia NVreg_EnableStreamMemOPs=1 NVreg_RegistryDwords=PeerMappingOverride=1\n";
        host.write("/etc/modprobe.d/nvidia.conf", options);
        host.install_gpu_stand_ins();
        make_hardware(host);
        host.write("/srv/history", std::fs::read(lab.dir().join("history")).unwrap());
    });
    // With the floors out of the way, only the baseline can tell good from bad.
    let floors = "internode_dispatch_fp8 = 1, internode_dispatch_bf16 = 1, internode_combine = 1";
    lab.deepep_inventory(&format!("build_packages = ['python3-venv']\n[suites.deepep]\ntests = 'internode'\nfloors = {{ {floors} }}"));
    lab.edit_inventory(&lab.git_url("DeepEP"), "/srv/history");

    let mut blocks = include_str!("../../docs/upgrades.md")
        .split("```sh\n")
        .filter_map(|block| block.split("```").next());
    lab.write("bisect.sh", blocks.find(|block| block.starts_with("#!/bin/sh")).unwrap());
    let programs = std::path::Path::new(env!("CARGO_BIN_EXE_fabprov")).parent().unwrap().display();
    let printed =
        lab.sh(&format!("PATH='{programs}':$PATH GOOD=c1 BAD=c16\n{}", blocks.next().unwrap()));

    let commit = |tag: &str| lab.sh(&format!("git -C DeepEP rev-parse {tag}")).trim().to_owned();
    assert!(printed.contains(&format!("{} is the first bad commit", commit("c11"))), "{printed}");
    assert!(lab.sh("git -C DeepEP bisect log").contains(&format!("skip {}", commit("c8"))));
    let regression = format!(
        "44.0 → 23.2 GB/s (-47%); changed since: DeepEP {} → {}\n",
        &commit("c1")[..7],
        &commit("c11")[..7]
    );
    assert!(printed.contains(&regression), "{printed}");

    // A later release's baseline is never overwritten, and a forced run sets none.
    let newer = "{\"format\": 99}";
    lab.write(".fabprov/baseline.json", newer);
    lab.fabprov(&["validate", "--suite", "deepep", "--accept"]).says(&["has format 99"]);
    assert_eq!(lab.sh("cat .fabprov/baseline.json; rm .fabprov/baseline.json"), newer);
    let secrets = "secrets = { _a.command = 'echo pass', _b.command = 'echo internode' }";
    lab.edit_inventory("validate = []", &format!("validate = []\n{secrets}"));
    lab.fabprov(&["validate", "--suite", "deepep", "--force"]).expect_code(0);
    lab.sh("test ! -e .fabprov/baseline.json");
    // Those secrets are also a verdict and part of a metric's name, and the run still opens.
    lab.fabprov(&["report"]).expect_code(0);
}
