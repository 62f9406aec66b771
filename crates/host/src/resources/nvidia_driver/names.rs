//! What the driver's packages are called, by who made them.

use std::fmt;

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::hardware::Fabric;
pub use super::hardware::Modules;

/// Packages that hold or build the kernel modules. A host has one.
const MODULE_PACKAGES: &[&str] = &[
    "nvidia-dkms*",
    "nvidia-kernel*-dkms",
    "nvidia-open-kernel-dkms",
    "nvidia-tesla-*-kernel-dkms",
    "linux-modules-nvidia-???-*",
];
/// Packages whose version is always a driver's, unlike Debian's nvidia-modprobe, say.
const CORE_PACKAGES: &[&str] = &[
    "nvidia-driver",
    "nvidia-driver-???*",
    "libcuda1",
    "libnvidia-*cuda1",
    "libnvidia-compute*",
    "libnvidia-nscq*",
    "nvidia-fabricmanager*",
    "nvidia-imex*",
];
/// Packages that go with only one kind of modules.
const TIED_TO_MODULES: &[&str] = &[
    "nvidia-driver",
    "nvidia-driver-full",
    "cuda-drivers*",
    "nvidia-headless*",
    "*-open*",
    "*-kernel-source*",
];
/// All that may be part of a driver.
const FAMILY: &[&str] = &[
    "*nvidia*",
    "cuda-drivers*",
    "libcuda1",
    "libcudadebugger1",
    "libnvcuvid1",
    "libnvoptix1",
    "libnvsdm*",
];
/// NVIDIA's packages that pin apt to the branch or version that ends their name.
pub const PINNING: &str = "nvidia-driver-pinning-";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Nvidia,
    Distribution,
    /// Ubuntu's own, with modules that it has built and signed.
    Signed,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Flavour {
    pub source: Source,
    pub modules: Modules,
}

impl Flavour {
    pub fn all() -> impl Iterator<Item = Self> {
        let sources = [Source::Nvidia, Source::Distribution, Source::Signed].into_iter();
        sources.flat_map(|source| {
            [Modules::Open, Modules::Proprietary].map(|modules| Self { source, modules })
        })
    }
}

impl fmt::Display for Modules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Open { "open" } else { "proprietary" })
    }
}

impl fmt::Display for Flavour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whose = match self.source {
            Source::Nvidia => "NVIDIA's",
            Source::Distribution => "the distribution's",
            Source::Signed => "Ubuntu's signed",
        };
        write!(f, "{whose} {} modules", self.modules)
    }
}

/// The names that one part goes by. They change between branches, as Fabric Manager's did at 580
/// and the modules' at 590, so the one counts that the repository has in the wanted version.
pub type Part = Vec<String>;

#[derive(Debug, Default)]
pub struct Layout {
    /// The libraries, then the rest of the driver. All are of one version.
    pub driver: Vec<Part>,
    /// Also of that version.
    pub services: Vec<Part>,
    /// Of that version if the repository has them. Where it does not, another package has their files.
    pub optional: Vec<Part>,
    /// With versions of their own.
    pub others: Vec<String>,
    /// How the names of signed modules begin. There is a package for each kernel.
    signed_prefix: Option<String>,
}

pub struct System<'a> {
    pub is_ubuntu: bool,
    /// The one that boots next.
    pub kernel: &'a str,
}

impl Layout {
    pub fn new(flavour: Flavour, fabric: Fabric, branch: &str, system: &System) -> Self {
        let is_open = flavour.modules == Modules::Open;
        let fill = |name: &str| {
            name.replace("{branch}", branch)
                .replace("{-open}", if is_open { "-open" } else { "" })
                .replace("{kernel}", system.kernel)
        };
        // A space separates the parts, and `|` the names of one part.
        let parts = |table: &str| -> Vec<Part> {
            table.split_whitespace().map(|part| part.split('|').map(fill).collect()).collect()
        };
        let (driver, optional, others) = match (flavour.source, system.is_ubuntu) {
            (Source::Nvidia, true) => (
                "libnvidia-compute-{branch}|libnvidia-compute nvidia-dkms-{branch}{-open}|nvidia-dkms{-open}",
                "nvidia-utils-{branch} nvidia-compute-utils-{branch}|nvidia-persistenced",
                "",
            ),
            (Source::Nvidia, false) => {
                ("nvidia-driver-cuda nvidia-kernel{-open}-dkms", "nvidia-persistenced", "")
            }
            (Source::Distribution, true) => (
                "libnvidia-compute-{branch}-server nvidia-dkms-{branch}-server{-open} \
                 nvidia-utils-{branch}-server nvidia-compute-utils-{branch}-server",
                "",
                "",
            ),
            (Source::Distribution, false) => (
                "libcuda1|libnvidia-tesla-{branch}-cuda1 \
                 nvidia{-open}-kernel-dkms|nvidia-tesla-{branch}{-open}-kernel-dkms \
                 nvidia-smi|nvidia-tesla-{branch}-smi libnvidia-cfg1|libnvidia-tesla-{branch}-cfg1",
                "",
                // Debian has one of each for all its drivers, though they carry a driver's version.
                "nvidia-persistenced nvidia-modprobe",
            ),
            (Source::Signed, _) => (
                "libnvidia-compute-{branch}-server nvidia-utils-{branch}-server \
                 nvidia-compute-utils-{branch}-server",
                "",
                "linux-modules-nvidia-{branch}-server{-open}-{kernel}",
            ),
        };
        let manager = "nvidia-fabricmanager-{branch}|nvidia-fabricmanager";
        let (services, libraries, tools) = match fabric {
            Fabric::None => ("", "", ""),
            Fabric::Nvswitch => (manager, "libnvidia-nscq-{branch}|libnvidia-nscq", ""),
            Fabric::Nvlsm => (manager, "libnvsdm-{branch}|libnvsdm", "nvlsm infiniband-diags"),
            Fabric::Imex => ("nvidia-imex-{branch}|nvidia-imex", "nvidia-modprobe", ""),
        };
        Self {
            driver: parts(driver),
            services: parts(services),
            optional: [parts(optional), parts(libraries)].concat(),
            others: [parts(others), parts(tools)].concat().concat(),
            signed_prefix: (flavour.source == Source::Signed)
                .then(|| fill("linux-modules-nvidia-{branch}-server{-open}-")),
        }
    }

    pub fn required(&self) -> impl Iterator<Item = &Part> {
        self.driver.iter().chain(&self.services)
    }

    pub fn has_module_package(&self, name: &str) -> bool {
        match &self.signed_prefix {
            Some(prefix) => {
                name.strip_prefix(prefix).is_some_and(|rest| !rest.starts_with("open-"))
            }
            None => is_module_package(name) && self.names().any(|own| own == name),
        }
    }

    /// Such a package stays as it is when the driver moves, so it is not held with it.
    pub fn has_own_version(&self, name: &str) -> bool {
        !is_module_package(name) && self.others.iter().any(|other| other == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.required().chain(&self.optional).flatten().chain(&self.others)
    }
}

fn matches(patterns: &[&str], name: &str) -> bool {
    patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name))
}

pub fn is_module_package(name: &str) -> bool {
    matches(MODULE_PACKAGES, name)
}

pub fn is_core_package(name: &str) -> bool {
    !name.starts_with(PINNING) && (is_module_package(name) || matches(CORE_PACKAGES, name))
}

pub fn is_tied_to_modules(name: &str) -> bool {
    matches(TIED_TO_MODULES, name)
}

pub fn is_of_family(name: &str) -> bool {
    matches(FAMILY, name)
}

/// A record for apt_preferences. Without it, apt would take the newest of each dependency.
pub fn pin(version: &str, priority: u32) -> String {
    format!("Package: {}\nPin: version {version}\nPin-Priority: {priority}\n\n", FAMILY.join(" "))
}

/// The `570.124.06` of the package version `570.124.06-0ubuntu1`, if that is a driver's.
pub fn release_of(version: &str) -> Option<&str> {
    let release = version.rsplit(':').next()?.split(['-', '~', '+']).next()?;
    let is_numbers = release.split('.').all(|part| part.parse::<u32>().is_ok());
    (is_numbers && release.find('.') == Some(3)).then_some(release)
}

pub fn branch_of(release: &str) -> &str {
    release.split('.').next().unwrap_or(release)
}
