//! The CUDA toolkit, torch, NCCL, NVSHMEM and DeepEP of a login. Nothing is imported: that takes
//! seconds.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{PROGRAM_LIMIT, Reading, under};
use crate::facts::sysfs;
use crate::system::files::HostPath;
use crate::system::process::Runner;
use crate::system::python::{Distributions, Interpreter};
use crate::system::{files, read_value};

const VENV_PYTHON: &str = ".local/share/fabprov/venv/bin/python";
const ROOT_VENV_PYTHON: &str = "/opt/fabprov/venv/bin/python";
/// The names of the libraries that an extension needs lie in its first pages.
const EXTENSION_HEAD_BYTES: u64 = 4 << 20;

/// What is not named is looked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Locations {
    pub python: Option<HostPath>,
    pub checkout: Option<HostPath>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Software {
    /// The release of the nvcc that a build would use.
    pub toolkit: Option<String>,
    pub toolkit_folder: Option<PathBuf>,
    /// `None` on a host with no Python.
    pub python: Option<Reading<Installed>>,
    pub checkout: Option<Checkout>,
    /// `NVSHMEM_DIR`, if the login sets it.
    pub nvshmem_dir: Option<Nvshmem>,
    /// `EP_NCCL_ROOT_DIR` or `NCCL_DIR`, if the login sets one. DeepEP V2 prefers it to the wheel.
    pub nccl_dir: Option<Nccl>,
    pub library_path: Option<String>,
    pub has_apt_lists: Option<bool>,
    /// The script that puts HPC-X's mpirun on the path.
    pub hpcx: Option<PathBuf>,
    pub has_mpirun: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Installed {
    pub executable: PathBuf,
    pub has_pip: bool,
    pub torch: Option<String>,
    /// The CUDA release that torch was built for.
    pub torch_cuda: Option<String>,
    pub nvshmem_wheel: Option<Nvshmem>,
    pub nccl_wheel: Option<Nccl>,
    pub deepep: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Nccl {
    pub folder: PathBuf,
    pub version: Option<String>,
}

/// Which DeepEP a checkout holds. Its version does not tell, but the place of its test does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Generation {
    /// On NVSHMEM, with three tests.
    #[default]
    V1,
    /// V2.0 and V2.1, on NCCL.
    V2_1,
    V2_5,
}

impl Generation {
    /// V2's one test, under `tests/`.
    pub fn v2_test(self) -> Option<&'static str> {
        match self {
            Self::V1 => None,
            Self::V2_1 => Some("elastic/test_ep.py"),
            Self::V2_5 => Some("ep/test_ep.py"),
        }
    }

    pub fn is_v2(self) -> bool {
        self != Self::V1
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::V1 => "V1",
            Self::V2_1 => "V2.1",
            Self::V2_5 => "V2.5",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Nvshmem {
    pub folder: PathBuf,
    pub version: Option<String>,
    /// The names in `lib` that begin with `libnvshmem_host.so`.
    pub libraries: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Checkout {
    pub folder: PathBuf,
    pub generation: Generation,
    /// Those of V1's three tests that are in `tests/`, by file name.
    pub tests: BTreeMap<String, TestScript>,
    /// Whether it indexes queue pairs as NVSHMEM does from 3.5.19. `None` if it uses no NVSHMEM.
    pub knows_new_queue_layout: Option<bool>,
    /// The numbers of nodes for which it has internode kernels.
    pub node_counts: Option<Vec<usize>>,
    /// Whether the extension that was built in place links NVSHMEM.
    pub built_with_nvshmem: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TestScript {
    pub chooses_adapter: bool,
    pub can_disable_nvlink: bool,
    pub takes_experts: bool,
}

impl Software {
    pub fn read(
        root: &Path,
        home: &Path,
        env: &BTreeMap<String, String>,
        locations: &Locations,
    ) -> Self {
        let search_path = env.get("PATH").map_or("", String::as_str);
        let on_path = |program: &str| {
            let mut paths = std::env::split_paths(search_path).map(|folder| folder.join(program));
            paths.find(|path| path.is_absolute() && under(root, path).is_file())
        };
        let runner = Runner::quiet(PROGRAM_LIMIT);

        // In the order in which torch's build looks.
        let named = env.get("CUDA_HOME").or(env.get("CUDA_PATH")).map(PathBuf::from);
        let toolkit_folder = named
            .or_else(|| Some(on_path("nvcc")?.parent()?.parent()?.to_owned()))
            .or(Some("/usr/local/cuda".into()))
            .filter(|folder| under(root, folder).join("bin/nvcc").is_file());
        let toolkit = toolkit_folder.as_ref().and_then(|folder| {
            let nvcc = under(root, folder).join("bin/nvcc");
            let printed = runner.run(runner.tool(nvcc).arg("--version")).ok()?;
            Some(printed.split_once("release ")?.1.split(',').next()?.to_owned())
        });

        let venvs = [home.join(VENV_PYTHON), ROOT_VENV_PYTHON.into()];
        let program = (locations.python.as_ref().map(|python| python.under(home)))
            .or_else(|| env.get("DEEPEP_PYTHON").filter(|path| !path.is_empty()).map(PathBuf::from))
            .or_else(|| venvs.into_iter().find(|path| under(root, path).is_file()))
            .or_else(|| on_path("python3"));
        let probed = program.map(|program| {
            let interpreter = Interpreter::probe(&under(root, program), &runner);
            let interpreter = interpreter.map_err(|why| why.to_string())?;
            Reading::Ok((interpreter.distributions(), interpreter))
        });
        let editable = probed
            .iter()
            .flatten()
            .find_map(|(found, _)| Some(found.get("deep-ep")?.editable.clone()).flatten());
        let checkout = (locations.checkout.as_ref().map(|path| under(root, path.under(home))))
            .or(editable)
            .unwrap_or_else(|| under(root, home.join("DeepEP")));

        let lists = root.join("var/lib/apt/lists");
        let is_index = |file: &PathBuf| files::name_of(file).contains("_Packages");
        let nvshmem_dir = env.get("NVSHMEM_DIR").filter(|folder| !folder.is_empty());
        let nccl_dir = ["EP_NCCL_ROOT_DIR", "NCCL_DIR"]
            .into_iter()
            .find_map(|name| env.get(name).filter(|folder| !folder.is_empty()));
        Self {
            nccl_dir: nccl_dir.map(|folder| Nccl::read(under(root, folder))),
            toolkit,
            toolkit_folder,
            python: probed.map(|probed| probed.map(|(found, python)| installed(&python, &found))),
            checkout: Checkout::read(checkout),
            nvshmem_dir: nvshmem_dir.map(|folder| Nvshmem::read(under(root, folder), None)),
            library_path: env.get("LD_LIBRARY_PATH").cloned(),
            has_apt_lists: lists.is_dir().then(|| files::list(&lists).iter().any(is_index)),
            hpcx: hpcx(root),
            has_mpirun: on_path("mpirun").is_some(),
        }
    }

    pub fn installed(&self) -> Option<&Installed> {
        self.python.as_ref()?.as_ref().ok()
    }

    /// The one that DeepEP V2 takes.
    pub fn nccl(&self) -> Option<&Nccl> {
        self.nccl_dir.as_ref().or_else(|| self.installed()?.nccl_wheel.as_ref())
    }

    /// The one that a build would take.
    pub fn nvshmem(&self) -> Option<&Nvshmem> {
        let wheel = self.installed().and_then(|installed| installed.nvshmem_wheel.as_ref());
        match &self.nvshmem_dir {
            Some(named) if wheel.is_none_or(|wheel| wheel.folder != named.folder) => Some(named),
            _ => wheel,
        }
    }
}

/// Azure's images have only a folder with the version in its name. The newest is taken.
fn hpcx(root: &Path) -> Option<PathBuf> {
    let numbers = |name: &String| -> Vec<u32> {
        name.split(|c: char| !c.is_ascii_digit()).filter_map(|part| part.parse().ok()).collect()
    };
    let mut names = sysfs::names(root.join("opt"));
    names.retain(|name| name == "hpcx" || name.starts_with("hpcx-"));
    names.sort_by_cached_key(|name| (name == "hpcx", numbers(name)));
    let mut scripts = names.iter().rev().map(|name| format!("/opt/{name}/hpcx-init.sh"));
    scripts.find(|script| under(root, script).is_file()).map(PathBuf::from)
}

fn installed(python: &Interpreter, found: &Distributions) -> Installed {
    let version = |name: &str| Some(found.get(name)?.version.clone());
    let wheel = found.iter().find(|(name, _)| name.starts_with("nvidia-nvshmem"));
    let nvshmem_wheel = wheel.and_then(|(_, wheel)| {
        let mut folders = python.path.iter().map(|site| site.join("nvidia/nvshmem"));
        Some(Nvshmem::read(folders.find(|folder| folder.is_dir())?, Some(wheel.version.clone())))
    });
    // The wheels for CUDA 12 and 13 share a folder, so only the header tells which came last.
    let wheel = found.iter().find(|(name, _)| name.starts_with("nvidia-nccl"));
    let nccl_wheel = wheel.and_then(|(_, wheel)| {
        let mut folders = python.path.iter().map(|site| site.join("nvidia/nccl"));
        let nccl = Nccl::read(folders.find(|folder| folder.is_dir())?);
        Some(Nccl { version: nccl.version.or_else(|| Some(wheel.version.clone())), ..nccl })
    });
    Installed {
        nccl_wheel,
        executable: python.executable.clone(),
        has_pip: found.contains_key("pip"),
        torch: version("torch"),
        torch_cuda: found.get("torch").and_then(|torch| torch.cuda.clone()),
        nvshmem_wheel,
        deepep: version("deep-ep"),
    }
}

fn version_in_header(header: &Path, macro_name: fn(&str) -> String) -> Option<String> {
    let header = read_value(header)?;
    let parts = ["MAJOR", "MINOR", "PATCH"].map(|part| {
        let (_, rest) = header.split_once(&format!("{} ", macro_name(part)))?;
        rest.split_whitespace().next()
    });
    Some(parts.into_iter().collect::<Option<Vec<_>>>()?.join("."))
}

impl Nccl {
    fn read(folder: PathBuf) -> Self {
        let header = folder.join("include/nccl.h");
        Self { version: version_in_header(&header, |part| format!("define NCCL_{part}")), folder }
    }
}

impl Nvshmem {
    fn read(folder: PathBuf, version: Option<String>) -> Self {
        let in_header = || {
            let header = folder.join("include/non_abi/nvshmem_version.h");
            version_in_header(&header, |part| format!("NVSHMEM_VENDOR_{part}_VERSION"))
        };
        let libraries = files::list(folder.join("lib")).into_iter().filter(|file| file.exists());
        let mut libraries: Vec<_> = libraries.map(|file| files::name_of(&file)).collect();
        libraries.retain(|name| name.starts_with("libnvshmem_host.so"));
        Self { version: version.or_else(in_header), libraries, folder }
    }
}

impl Checkout {
    fn read(folder: PathBuf) -> Option<Self> {
        folder.join("deep_ep").is_dir().then_some(())?;
        let test = |name: &str| {
            let source = read_value(folder.join("tests").join(name))?;
            let code = || source.lines().filter(|line| !line.trim_start().starts_with('#'));
            let mentions = |text: &str| code().any(|line| line.contains(text));
            let script = TestScript {
                chooses_adapter: mentions("NVSHMEM_HCA_LIST"),
                can_disable_nvlink: mentions("--disable-nvlink"),
                takes_experts: mentions("--num-experts"),
            };
            Some((name.to_owned(), script))
        };
        let tests = ["test_intranode.py", "test_internode.py", "test_low_latency.py"];
        // The commit's id can't tell: a later one lost the fix again, and forks carry their own.
        let queue_code = ["csrc/kernels", "csrc/kernels/legacy"]
            .iter()
            .find_map(|kernels| read_value(folder.join(kernels).join("ibgda_device.cuh")));
        let extension = files::list(&folder).into_iter().find(|file| {
            let name = files::name_of(file);
            name.starts_with("deep_ep_cpp") && name.ends_with(".so")
        });
        let generation = [Generation::V2_5, Generation::V2_1].into_iter().find(|generation| {
            generation.v2_test().is_some_and(|test| folder.join("tests").join(test).is_file())
        });
        Some(Self {
            generation: generation.unwrap_or_default(),
            tests: tests.into_iter().filter_map(test).collect(),
            knows_new_queue_layout: queue_code.map(|code| interleaves_queues(&code)),
            node_counts: read_value(folder.join("csrc/kernels/launch.cuh"))
                .and_then(|code| node_counts(&code)),
            built_with_nvshmem: extension.and_then(|file| links_nvshmem(&file)),
            folder,
        })
    }
}

/// The new layout strides over the table of queue pairs by the number of peers.
fn interleaves_queues(code: &str) -> bool {
    let lookup = code.split_once("ibgda_get_rc").map_or("", |(_, rest)| rest);
    lookup.split("ibgda_lock_acquire").next().is_some_and(|lookup| lookup.contains("npes"))
}

fn node_counts(launch_code: &str) -> Option<Vec<usize>> {
    let (_, switch) = launch_code.split_once("define SWITCH_RDMA_RANKS")?;
    let cases = switch.split_once("default")?.0.split("case ").skip(1);
    cases.map(|case| case.split_once(':')?.0.trim().parse().ok()).collect()
}

fn links_nvshmem(extension: &Path) -> Option<bool> {
    let mut head = Vec::new();
    File::open(extension).ok()?.take(EXTENSION_HEAD_BYTES).read_to_end(&mut head).ok()?;
    // Early releases link it statically, and need only its bootstrap plugin.
    let needs = |library: &str| memchr::memmem::find(&head, library.as_bytes()).is_some();
    Some(needs("libnvshmem") || needs("nvshmem_bootstrap"))
}
