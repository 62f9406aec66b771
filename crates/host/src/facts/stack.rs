//! The parts of NVIDIA's driver that must agree: the loaded module, the modules on disk, the
//! libraries, Fabric Manager and gdrdrv. It opens no GPU, so it works when NVML does not.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::system::process::Runner;
use crate::system::{boot, files, modules, read_value};

const LIBRARIES: [&str; 2] = ["libcuda", "libnvidia-ml"];
/// The toolkit's stubs and its forward-compatible libcuda differ by design, and live elsewhere.
const LIBRARY_FOLDERS: [&str; 5] = [
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib64",
    "usr/lib",
    "usr/local/nvidia/lib64",
];
const PROGRAM_LIMIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    /// The version of the loaded driver.
    pub loaded: Option<String>,
    /// NVIDIA's open module, as against its proprietary one.
    pub is_open: bool,
    /// `None` where the kernel's modules are not on this disk, as in a container.
    pub running: Option<KernelModules>,
    /// Those of the kernel that boots next. `None` on a host that boots from elsewhere.
    pub next: Option<KernelModules>,
    /// The version of each that is installed.
    pub libraries: BTreeMap<String, String>,
    /// The installed version, which after an upgrade is not the running one.
    pub fabric_manager: Option<String>,
    pub gdrdrv_loaded: bool,
}

/// What is on disk for one kernel.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KernelModules {
    pub kernel: String,
    pub nvidia: Option<Module>,
    pub gdrdrv: bool,
    pub peermem: Option<Peermem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Module {
    /// `None` if the file could not be read.
    pub version: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Peermem {
    Usable,
    /// Built where the RDMA stack had no peer-memory interface: it refuses to load.
    Stub,
}

/// A part that is out of step. Only [`Stale::Loaded`] is fixed by a reboot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Stale {
    Loaded {
        loaded: String,
        installed: String,
    },
    /// A reboot would leave the host without GPUs.
    NoModule {
        kernel: String,
    },
    Library {
        name: String,
        version: String,
        driver: String,
    },
    FabricManager {
        version: String,
        driver: String,
    },
    NoGdrdrv {
        kernel: String,
    },
}

impl Stack {
    pub fn read(root: &Path) -> Self {
        let banner = read_value(root.join("proc/driver/nvidia/version")).unwrap_or_default();
        let on_disk = |kernel| KernelModules::read(root, kernel);
        let running = read_value(root.join("proc/sys/kernel/osrelease")).and_then(on_disk);
        let next = boot::next_kernel_under(root).ok().and_then(|kernel| match &running {
            Some(running) if running.kernel == kernel => Some(running.clone()),
            _ => on_disk(kernel),
        });
        let library = |name: &&str| Some(((*name).to_owned(), library_version(root, name)?));
        Self {
            loaded: driver_version(&banner),
            is_open: banner.contains("Open Kernel Module"),
            running,
            next,
            libraries: LIBRARIES.iter().filter_map(library).collect(),
            fabric_manager: fabric_manager_version(root),
            gdrdrv_loaded: root.join("sys/module/gdrdrv").is_dir(),
        }
    }

    /// The version that the next boot will load.
    pub fn installed(&self) -> Option<&str> {
        self.at_next_boot()?.nvidia.as_ref()?.version.as_deref()
    }

    pub fn at_next_boot(&self) -> Option<&KernelModules> {
        self.next.as_ref().or(self.running.as_ref())
    }

    /// Everything is held to the installed driver, as that is where a reboot takes the host.
    pub fn stale(&self) -> Vec<Stale> {
        let mut stale = Vec::new();
        if let (Some(loaded), Some(installed)) = (&self.loaded, self.installed())
            && loaded != installed
        {
            stale.push(Stale::Loaded { loaded: loaded.clone(), installed: installed.into() });
        }
        if let Some(next) = self.at_next_boot() {
            let running = self.running.clone().unwrap_or_default();
            let kernel = || next.kernel.clone();
            // A driver that a container loads, as the GPU Operator's does, was never on this disk.
            let was_here = running.nvidia.is_some() || !self.libraries.is_empty();
            if next.nvidia.is_none() && was_here && self.loaded.is_some() {
                stale.push(Stale::NoModule { kernel: kernel() });
            }
            if running.gdrdrv && !next.gdrdrv {
                stale.push(Stale::NoGdrdrv { kernel: kernel() });
            }
        }
        let Some(driver) = self.installed().or(self.loaded.as_deref()) else { return stale };
        for (name, version) in self.libraries.iter().filter(|(_, version)| *version != driver) {
            let (name, version) = (name.clone(), version.clone());
            stale.push(Stale::Library { name, version, driver: driver.into() });
        }
        if let Some(version) = self.fabric_manager.clone().filter(|version| version != driver) {
            stale.push(Stale::FabricManager { version, driver: driver.into() });
        }
        stale
    }
}

impl Stale {
    /// Its key in `facts.nvidia.stale`.
    pub fn part(&self) -> &'static str {
        match self {
            Self::Loaded { .. } => "loaded",
            Self::NoModule { .. } => "module",
            Self::Library { .. } => "libraries",
            Self::FabricManager { .. } => "fabric_manager",
            Self::NoGdrdrv { .. } => "gdrdrv",
        }
    }
}

impl fmt::Display for Stale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loaded { loaded, installed } => {
                write!(f, "driver {loaded} is loaded, but {installed} is installed")
            }
            Self::NoModule { kernel } => {
                write!(f, "kernel {kernel}, which boots next, has no nvidia module")
            }
            Self::Library { name, version, driver } => {
                write!(f, "{name} is {version}, but the installed driver is {driver}")
            }
            Self::FabricManager { version, driver } => {
                write!(f, "Fabric Manager is {version}, but the installed driver is {driver}")
            }
            Self::NoGdrdrv { kernel } => {
                write!(f, "kernel {kernel}, which boots next, has no gdrdrv module")
            }
        }
    }
}

impl KernelModules {
    pub fn read(root: &Path, kernel: String) -> Option<Self> {
        let folder = root.join("lib/modules").join(&kernel);
        let index = read_value(folder.join("modules.dep"))?;
        let ours = index.lines().filter(|line| line.contains("nvidia") || line.contains("gdrdrv"));
        let listed: BTreeMap<String, (PathBuf, &str)> = ours
            .filter_map(|line| {
                let (path, needs) = line.split_once(':')?;
                Some((module_name(path)?, (folder.join(path), needs)))
            })
            .filter(|(_, (path, _))| path.exists())
            .collect();
        let nvidia = listed.get("nvidia").map(|(main, _)| {
            // These carry the same version, in a hundredth of the bytes to decompress.
            let small =
                ["nvidia_peermem", "nvidia_drm"].iter().filter_map(|name| listed.get(*name));
            let beside = small.map(|(path, _)| path).filter(|path| path.parent() == main.parent());
            Module { version: beside.chain([main]).find_map(|path| module_version(path)) }
        });
        let peermem = listed.get("nvidia_peermem").map(|(_, needs)| match needs.contains("/ib_") {
            true => Peermem::Usable,
            false => Peermem::Stub,
        });
        Some(Self { kernel, nvidia, gdrdrv: listed.contains_key("gdrdrv"), peermem })
    }
}

/// Debian puts the flavour into the file's name, as in `nvidia-current-open-drm.ko.xz`.
fn module_name(path: &str) -> Option<String> {
    let name = modules::canonical(path.rsplit('/').next()?.split_once(".ko")?.0);
    let is_flavour =
        |part: &&str| ["current", "open", "tesla"].contains(part) || part.parse::<u32>().is_ok();
    Some(name.split('_').filter(|part| !is_flavour(part)).collect::<Vec<_>>().join("_"))
}

fn module_version(path: &Path) -> Option<String> {
    if path.extension()? != "ko" {
        let runner = Runner::quiet(PROGRAM_LIMIT);
        let printed = runner.run(runner.tool("/sbin/modinfo").args(["-F", "version"]).arg(path));
        return as_version(printed.ok()?.trim());
    }
    // Its `.modinfo` section is a row of `key=value` strings.
    let bytes = std::fs::read(path).ok()?;
    memchr::memmem::find_iter(&bytes, "version=").find_map(|start| {
        let field = bytes[start..].split(|byte| *byte == 0).next()?;
        let is_whole_key = !bytes[..start].last().is_some_and(u8::is_ascii_lowercase);
        as_version(std::str::from_utf8(field).ok()?.strip_prefix("version=")?)
            .filter(|_| is_whole_key)
    })
}

fn library_version(root: &Path, name: &str) -> Option<String> {
    LIBRARY_FOLDERS.iter().find_map(|folder| {
        let file = root.join(folder).join(format!("{name}.so.1")).canonicalize().ok()?;
        as_version(files::name_of(&file).split_once(".so.")?.1)
    })
}

fn fabric_manager_version(root: &Path) -> Option<String> {
    let program = Some(root.join("usr/bin/nv-fabricmanager")).filter(|path| path.exists())?;
    let runner = Runner::quiet(PROGRAM_LIMIT);
    let printed = runner.try_run(runner.tool(program).arg("--version")).ok()?;
    printed.text().split_whitespace().find_map(as_version)
}

fn as_version(word: &str) -> Option<String> {
    let is_version = word.contains('.') && word.split('.').all(|part| part.parse::<u32>().is_ok());
    is_version.then(|| word.to_owned())
}

/// The open and the proprietary module word this line differently.
pub(super) fn driver_version(text: &str) -> Option<String> {
    let line = text.lines().find(|line| line.starts_with("NVRM version:"))?;
    let is_version =
        |word: &&str| word.contains('.') && word.chars().all(|c| c == '.' || c.is_ascii_digit());
    line.split_whitespace().find(is_version).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "570.124.06";
    const NEW: &str = "570.133.20";

    struct Disk(tempfile::TempDir);

    impl Disk {
        /// Kernel 6.8.0-9 runs driver `OLD`, and all agrees.
        fn new() -> Self {
            let disk = Self(tempfile::tempdir().unwrap());
            disk.write("proc/sys/kernel/osrelease", "6.8.0-9");
            disk.write("proc/driver/nvidia/version", &format!("NVRM version: Module  {OLD}  x"));
            disk.kernel("6.8.0-9", &[("nvidia", OLD), ("gdrdrv", "2.5")]);
            disk.library(OLD);
            disk
        }

        fn write(&self, path: &str, text: &str) {
            let path = self.0.path().join(path);
            files::create_parents(&path).unwrap();
            std::fs::write(path, text).unwrap();
        }

        fn kernel(&self, release: &str, modules: &[(&str, &str)]) {
            self.write(&format!("boot/vmlinuz-{release}"), "");
            let mut index = "kernel/nvidiafb.ko:\n".to_owned();
            for (name, version) in modules {
                let content = format!("\0rhelversion=9.4\0version={version}\0srcversion=AB\0");
                self.write(&format!("lib/modules/{release}/updates/{name}.ko"), &content);
                index += &format!("updates/{name}.ko:\n");
            }
            self.write(&format!("lib/modules/{release}/modules.dep"), &index);
        }

        fn library(&self, version: &str) {
            self.write(&format!("usr/lib64/libcuda.so.{version}"), "");
            let link = self.0.path().join("usr/lib64/libcuda.so.1");
            let _ = std::fs::remove_file(&link);
            std::os::unix::fs::symlink(format!("libcuda.so.{version}"), link).unwrap();
        }

        fn stale(&self) -> Vec<String> {
            Stack::read(self.0.path()).stale().iter().map(Stale::to_string).collect()
        }
    }

    #[test]
    fn a_whole_upgrade_needs_only_a_reboot() {
        let disk = Disk::new();
        assert!(disk.stale().is_empty());
        disk.library(NEW);
        assert_eq!(disk.stale(), [format!("libcuda is {NEW}, but the installed driver is {OLD}")]);
        disk.kernel("6.8.0-9", &[("nvidia-current-open", NEW)]);
        assert_eq!(disk.stale(), [format!("driver {OLD} is loaded, but {NEW} is installed")]);
    }

    #[test]
    fn a_new_kernel_must_have_the_modules_of_the_running_one() {
        let disk = Disk::new();
        disk.kernel("6.8.0-10", &[]);
        let lacks = |name| format!("kernel 6.8.0-10, which boots next, has no {name} module");
        assert_eq!(disk.stale(), [lacks("nvidia"), lacks("gdrdrv")]);
        disk.kernel("6.8.0-10", &[("nvidia", OLD), ("gdrdrv", "2.5")]);
        assert!(disk.stale().is_empty());
    }

    #[test]
    fn with_no_modules_in_sight_libraries_are_held_to_the_loaded_driver() {
        let disk = Disk::new();
        std::fs::remove_dir_all(disk.0.path().join("lib")).unwrap();
        assert!(disk.stale().is_empty());
        disk.library(NEW);
        assert_eq!(disk.stale().len(), 1);
    }
}
