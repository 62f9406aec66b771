//! What a host is. Everything here is read from files, so that it is cheap enough for every run.

pub mod busy;
pub mod cloud;
pub mod counters;
pub mod gpus;
pub mod health;
pub mod nccl;
mod network;
pub mod pci;
pub mod ports;
pub mod rails;
mod secure_boot;
mod snapshot;
pub mod stack;
pub mod sysfs;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use network::Network;
pub use secure_boot::SecureBoot;
use serde::{Deserialize, Serialize};
pub use snapshot::{Listing, PackageList, Scope, Section, Snapshot, Values};

use crate::system;
use crate::system::modules::Options;
use crate::system::{boot, environment, modules, read_value};

/// Templates see this as `facts`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub hostname: String,
    pub user: String,
    pub home: PathBuf,
    pub os: Os,
    pub arch: String,
    pub kernel: String,
    /// The one that boots next. `None` on a host that does not boot from its own disk.
    pub next_kernel: Option<String>,
    pub secure_boot: SecureBoot,
    pub boot_id: String,
    pub cpus: usize,
    pub cloud: Option<String>,
    /// The firmware's name for the machine.
    pub product: Option<String>,
    pub network: Network,
    pub modules: Vec<String>,
    pub nvidia: Nvidia,
    pub gpus: Vec<gpus::Gpu>,
    pub ports: Vec<ports::Port>,
    pub nvswitches: usize,
    /// The PCI addresses of RDMA adapters that show no port.
    pub idle_adapters: Vec<String>,
    pub layout: rails::Layout,
    /// The host's own `NCCL_` settings.
    pub nccl: BTreeMap<String, String>,
    /// The adapter for each GPU, in GPU order; empty if nothing tells.
    pub hcas: Vec<String>,
    pub hcas_source: Option<rails::Source>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Os {
    pub id: String,
    pub version: String,
    pub name: String,
    /// As in `bookworm` or `jammy`.
    pub codename: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nvidia {
    /// The version of the loaded driver.
    pub driver: Option<String>,
    /// Its live parameters, without their `NVreg_` prefix.
    pub params: Options,
    /// The version that the next boot will load.
    pub installed: Option<String>,
    pub next_kernel: Option<String>,
    /// The parts of the driver that are out of step, each with the reason.
    pub stale: BTreeMap<String, String>,
}

impl Nvidia {
    fn read(root: &Path) -> Self {
        let Some(params) = modules::nvidia_params() else { return Self::default() };
        let stack = stack::Stack::read(root);
        Self {
            params,
            installed: stack.installed().map(String::from),
            stale: stack
                .stale()
                .iter()
                .map(|stale| (stale.part().into(), stale.to_string()))
                .collect(),
            next_kernel: stack.next.map(|next| next.kernel),
            driver: stack.loaded,
        }
    }
}

impl Facts {
    pub fn read() -> Self {
        let root = Path::new("/");
        Self {
            hostname: system::hostname(),
            user: system::user_name(),
            home: system::home(),
            os: Os::read(),
            arch: std::env::consts::ARCH.into(),
            kernel: read_value("/proc/sys/kernel/osrelease").unwrap_or_default(),
            next_kernel: boot::next_kernel().ok(),
            secure_boot: SecureBoot::read(root),
            boot_id: boot::id(),
            cpus: std::thread::available_parallelism().map_or(1, usize::from),
            network: Network::read(),
            modules: modules::loaded(),
            nvidia: Nvidia::read(root),
            ..Self::of_hardware(root, &system::home(), &environment())
        }
    }

    /// Only the GPUs, the adapters and how they are joined.
    pub fn of_hardware(root: &Path, home: &Path, env: &BTreeMap<String, String>) -> Self {
        let bus = pci::Bus::read(root);
        let (gpus, ports) = (gpus::on(&bus, root), ports::read(root));
        let nccl = nccl::read(root, home, env);
        let layout = rails::read(root, &gpus, &ports, &nccl);
        let hcas = layout.hcas(gpus.len());
        Self {
            cloud: cloud::read(root),
            product: cloud::product(root),
            nvswitches: gpus::count_nvswitches(&bus),
            idle_adapters: ports::idle_adapters(&bus, &ports),
            hcas_source: layout.source.clone().filter(|_| !hcas.is_empty()),
            hcas,
            layout,
            nccl,
            gpus,
            ports,
            ..Self::default()
        }
    }
}

impl Os {
    pub fn read() -> Self {
        let release = read_value("/etc/os-release").unwrap_or_default();
        let field = |name: &str| {
            let value = release.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
            value.unwrap_or_default().trim_matches(['"', '\'']).to_owned()
        };
        Self {
            id: field("ID"),
            version: field("VERSION_ID"),
            name: field("PRETTY_NAME"),
            codename: field("VERSION_CODENAME"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_driver_s_version_is_found_in_both_wordings() {
        for text in [
            "NVRM version: NVIDIA UNIX x86_64 Kernel Module  570.86.15  Thu Jan 23 2025\nGCC version: 11.4.0",
            "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  570.86.15  Release Build",
        ] {
            assert_eq!(stack::driver_version(text).as_deref(), Some("570.86.15"));
        }
    }
}
