//! The faults of the software that DeepEP stands on, read through a real Python's venv.

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use fabprov_host::facts::health::Software;
use fabprov_host::system::modules::Options;

use super::node::{Kind, Node};
use super::{expect, validate};

const VENV: &str = "home/ada/.local/share/fabprov/venv";
const OLD_LAYOUT: &str = "ibgda_get_rc(int pe, int id) { return &rcs[pe * per_pe + id]; }\n\
                          ibgda_lock_acquire() {} other() { npes; }";

/// This machine's interpreter and its version.
static PYTHON: LazyLock<Option<(String, String)>> = LazyLock::new(|| {
    let script =
        "import os,sys;print(os.path.realpath(sys.executable),'%d.%d'%sys.version_info[:2])";
    let printed = Command::new("python3").args(["-c", script]).output().ok()?.stdout;
    let (path, version) = str::from_utf8(&printed).ok()?.trim().rsplit_once(' ')?;
    Some((path.into(), version.into()))
});

/// With all three tests, and the driver options that go with it. `None` if the test should skip.
pub fn installed_software() -> Option<(Software, Options)> {
    static READ: LazyLock<Option<(Software, Options)>> = LazyLock::new(|| {
        let setup = Setup::new()?;
        for test in ["intranode", "low_latency"] {
            setup.source(&format!("tests/test_{test}.py"), "'--num-experts' '--disable-nvlink'");
        }
        let read = setup.node.read();
        // The tree is gone with the test, and its path is of no other machine.
        let json = serde_json::to_string(&read.login.unwrap().software).unwrap();
        let json = json.replace(setup.node.path("").to_str().unwrap(), "/");
        Some((serde_json::from_str(&json).unwrap(), read.facts.nvidia.params))
    });
    READ.clone()
}

/// A VM on which DeepEP is set up as it should be.
struct Setup {
    node: Node,
    site: String,
}

impl Setup {
    fn new() -> Option<Self> {
        let Some((python, version)) = &*PYTHON else {
            let _ = writeln!(std::io::stderr(), "skipped: there is no python3");
            return None;
        };
        let (mut node, site) =
            (Node::new(Kind::Vm), format!("{VENV}/lib/python{version}/site-packages"));
        node.link(python, format!("{VENV}/bin/python"));
        let home = python.rsplit_once('/')?.0;
        node.write(
            format!("{VENV}/pyvenv.cfg"),
            format!("home = {home}\ninclude-system-site-packages = false"),
        );
        node.write(format!("{site}/nvidia/nvshmem/lib/libnvshmem_host.so.3"), "");
        node.link("libnvshmem_host.so.3", format!("{site}/nvidia/nvshmem/lib/libnvshmem_host.so"));
        node.set("NVSHMEM_DIR", &format!("/{site}/nvidia/nvshmem"));
        let params = "EnableStreamMemOPs: 1\nRegistryDwords: \"Other=2;PeerMappingOverride=0x1\"";
        node.write("proc/driver/nvidia/params", params);
        let setup = Self { node, site };
        setup.toolkit("12.8");
        setup.torch("12.6");
        setup.install("pip", "24.0");
        setup.install("nvidia_nvshmem_cu12", "3.4.5");
        setup.install("deep_ep", "1.2.1+567632d");
        setup.source("deep_ep/__init__.py", "");
        setup.source("tests/test_internode.py", "    os.environ['NVSHMEM_HCA_LIST'] = adapter");
        setup.source("csrc/kernels/ibgda_device.cuh", OLD_LAYOUT);
        setup.source("deep_ep_cpp.cpython-310-x86_64-linux-gnu.so", "\0libnvshmem_host.so.3\0");
        Some(setup)
    }

    fn install(&self, name: &str, version: &str) {
        let metadata = format!("Name: {name}\nVersion: {version}");
        self.node.write(format!("{}/{name}.dist-info/METADATA", self.site), metadata);
    }

    fn uninstall(&self, name: &str) {
        self.node.remove(format!("{}/{name}.dist-info", self.site));
    }

    fn torch(&self, cuda: &str) {
        self.install("torch", "2.10.0");
        self.node.write(format!("{}/torch/version.py", self.site), format!("cuda = '{cuda}'"));
    }

    fn toolkit(&self, release: &str) {
        let printed = format!("Cuda compilation tools, release {release}, V{release}.93");
        self.node.program("usr/local/cuda/bin/nvcc", &printed);
    }

    /// With none of what only V1 needs: the driver's options, the link, or a fitting NVSHMEM.
    fn v2(&self, folder: &str, nccl: &str) {
        self.node.remove("home/ada/DeepEP/tests/test_internode.py");
        self.source(&format!("tests/{folder}/test_ep.py"), "");
        self.install("nvidia_nccl_cu12", nccl);
        self.node.write(format!("{}/nvidia/nccl/lib/libnccl.so.2", self.site), "");
        self.install("nvidia_nvshmem_cu12", "3.5.19");
        self.node.remove(format!("{}/nvidia/nvshmem/lib/libnvshmem_host.so", self.site));
        self.node.write("proc/driver/nvidia/params", "EnableStreamMemOPs: 0");
    }

    fn source(&self, file: &str, text: &str) {
        self.node.write(format!("home/ada/DeepEP/{file}"), text);
    }
}

macro_rules! faults {
    ($($name:ident: $damage:expr => $expected:expr;)*) => {$(
        #[test]
        fn $name() {
            let Some(mut setup) = Setup::new() else { return };
            let damage: fn(&mut Setup) = $damage;
            damage(&mut setup);
            expect(&validate(&[&setup.node.read()], "").findings, &$expected);
        }
    )*};
}

faults! {
    a_good_setup_raises_nothing: |_| {} => [];
    error_800_from_the_driver_s_options: |setup| {
        setup.node.write("proc/driver/nvidia/params", "EnableStreamMemOPs: 0\nRegistryDwords: \"\"");
        setup.node.modules(super::node::KERNEL, super::node::DRIVER, &["nvidia.ko:"]);
        setup.node.remove("sys/module/gdrdrv");
    } => ["ibgda-off a: EnableStreamMemOPs is \"0\""];
    error_800_from_a_newer_cuda: |setup| {
        setup.torch("13.0");
        setup.toolkit("13.0");
    } => ["cuda-too-new a: the toolkit is CUDA 13.0", "cuda-too-new a: runs up to 12.8"];
    torch_for_another_toolkit: |setup| setup.torch("11.8") => ["toolkit-mismatch a: 11.8, but nvcc is 12.8"];
    no_pip_and_no_apt_lists: |setup| {
        ["pip", "deep_ep"].iter().for_each(|name| setup.uninstall(name));
        setup.node.write("var/lib/apt/lists/lock", "");
    } => ["pip-missing a", "apt-lists-empty a", "deepep-not-built a"];
    nvshmem_dir_of_another_user: |setup| setup.node.set("NVSHMEM_DIR", "/home/ubuntu/nvshmem")
        => ["nvshmem-dir-wrong a: /home/ubuntu/nvshmem"];
    only_the_versioned_library: |setup| {
        setup.node.remove(format!("{}/nvidia/nvshmem/lib/libnvshmem_host.so", setup.site));
    } => ["nvshmem-link-missing a: only libnvshmem_host.so.3"];
    built_with_no_nvshmem: |setup| setup.source("deep_ep_cpp.cpython-310-x86_64-linux-gnu.so", "libc")
        => ["deepep-no-nvshmem a"];
    an_a100_needs_no_nvshmem: |setup| {
        setup.source("deep_ep_cpp.cpython-310-x86_64-linux-gnu.so", "libc");
        setup.node.pci(&setup.node.gpu_pci(0), "device", "0x20b2");
    } => [];
    nvshmem_too_new_for_the_commit: |setup| setup.install("nvidia_nvshmem_cu12", "3.5.19")
        => ["nvshmem-version a: 3.5.19"];
    a_commit_that_knows_the_new_nvshmem: |setup| {
        setup.install("nvidia_nvshmem_cu12", "3.10.0");
        setup.source("csrc/kernels/ibgda_device.cuh", &OLD_LAYOUT.replace("pe * per_pe +", "pe + npes *"));
    } => [];
    nvshmem_too_old: |setup| setup.install("nvidia_nvshmem_cu12", "3.2.5") => ["nvshmem-version a: 3.3.9"];
    all_ranks_on_one_adapter: |setup| {
        setup.source("tests/test_internode.py", "# os.environ['NVSHMEM_HCA_LIST'] = adapter");
        setup.node.set("NVSHMEM_HCA_PE_MAPPING", "mlx5_1:1:8");
    } => ["deepep-hca-unmapped a: NVSHMEM_HCA_PE_MAPPING in the environment"];
    v2_needs_nothing_of_v1: |setup| setup.v2("elastic", "2.30.4") => [];
    v2_with_the_nccl_of_torch: |setup| setup.v2("elastic", "2.27.5")
        => ["deepep-nccl-version a: NCCL is 2.27.5, but DeepEP V2.1 needs 2.30.4"];
    v2_with_an_older_wheel_unpacked_over_the_right_one: |setup| {
        setup.v2("elastic", "2.30.4");
        let header = "#define NCCL_MAJOR 2\n#define NCCL_MINOR 28\n#define NCCL_PATCH 9";
        setup.node.write(format!("{}/nvidia/nccl/include/nccl.h", setup.site), header);
    } => ["deepep-nccl-version a: NCCL is 2.28.9"];
    v2_5_with_an_old_toolkit: |setup| {
        setup.v2("ep", "2.32.3");
        setup.node.set("NVSHMEM_DIR", "/gone");
    } => ["deepep-toolkit a: nvcc is 12.8, but DeepEP V2.5 needs 13.1"];
    a_python_that_does_not_start: |setup| setup.node.program(&format!("{VENV}/bin/python"), "broken")
        => ["health-unknown a: the Python packages"];
}

#[test]
fn a_build_that_failed_is_given_its_cause() {
    let Some(setup) = Setup::new() else { return };
    let cause = || validate(&[&setup.node.read()], "").findings.remove(0).cause;
    setup.uninstall("deep_ep");
    assert!(cause().contains("isolated build"));
    setup.node.remove("usr/local/cuda");
    assert!(cause().contains("no nvcc"));
    setup.uninstall("torch");
    assert!(cause().contains("needs torch"));
}

#[test]
fn the_host_at_another_commit_is_named() {
    let (Some(usual), Some(odd)) = (Setup::new(), Setup::new()) else { return };
    odd.install("deep_ep", "1.2.1+bc118b2");
    let usual = usual.node.read();
    let findings = validate(&[&usual, &odd.node.read(), &usual], "").findings;
    expect(&findings, &["odd-one-out b: DeepEP is 1.2.1+bc118b2; 2 others have 1.2.1+567632d"]);
}
