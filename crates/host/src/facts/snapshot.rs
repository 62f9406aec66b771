//! A host's state as named values, to compare before and after a run.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::{Nvidia, Os, gpus, ports};
use crate::system::files::HostPath;
use crate::system::{dpkg, files, modules, python, read_value, sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Section {
    System,
    Driver,
    Parameter,
    Module,
    Gpu,
    Port,
    Package,
    Python,
    Checkout,
}

pub type Values = BTreeMap<String, String>;

/// A section's values, one on each line. Most hosts have the same thousands of packages, and in this
/// form a list that has been seen before need not be taken apart again.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listing(String);

impl Listing {
    fn add(&mut self, name: &str, value: &str) {
        for (text, end) in [(name, '\t'), (value, '\n')] {
            match text.bytes().any(|byte| byte == b'\t' || byte == b'\n') {
                true => self.0 += &text.replace(['\t', '\n'], " "),
                false => self.0 += text,
            }
            self.0.push(end);
        }
    }

    pub fn values(&self) -> Values {
        let pairs = self.0.lines().filter_map(|line| line.split_once('\t'));
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }
}

/// The [`Section::Package`] of a host. It is asked for apart from the rest, as its hash is enough
/// when another host has sent the same list.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PackageList {
    pub sha256: String,
    pub listing: Option<Listing>,
}

impl PackageList {
    pub fn read(in_full: bool) -> Self {
        let mut listing = Listing::default();
        for package in dpkg::packages().unwrap_or_default().iter() {
            match package.held {
                true => listing.add(&package.name, &format!("{} (held)", package.version)),
                false => listing.add(&package.name, &package.version),
            }
        }
        Self { sha256: sha256(&listing.0), listing: in_full.then_some(listing) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot(pub BTreeMap<Section, Listing>);

/// What to look at besides the NVIDIA driver, the system's Python and the default venv.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub modules: Vec<String>,
    pub venvs: Vec<HostPath>,
    pub checkouts: Vec<HostPath>,
}

impl Snapshot {
    pub fn add(&mut self, section: Section, name: &str, value: &str) {
        self.0.entry(section).or_default().add(name, value);
    }

    /// All but the [`PackageList`].
    pub fn read(scope: &Scope) -> Self {
        let (root, mut snapshot) = (Path::new("/"), Self::default());
        let mut add = |section, name: &str, value: &str| snapshot.add(section, name, value);
        let nvidia = Nvidia::read(root);
        add(
            Section::System,
            "kernel",
            &read_value("/proc/sys/kernel/osrelease").unwrap_or_default(),
        );
        add(Section::System, "os", &Os::read().name);
        if let Some(version) = &nvidia.driver {
            add(Section::Driver, "nvidia", version);
        }
        for module in &modules::loaded() {
            add(Section::Module, module, "loaded");
        }
        for module in scope.modules.iter().filter(|module| *module != "nvidia") {
            for (name, value) in modules::live(module).unwrap_or_default() {
                add(Section::Parameter, &format!("{module} {name}"), &value);
            }
        }
        for (name, value) in &nvidia.params {
            add(Section::Parameter, &format!("nvidia {name}"), value);
        }
        for gpu in &gpus::read(root) {
            add(Section::Gpu, &gpu.pci, gpu.model.as_deref().unwrap_or("present"));
        }
        for port in &ports::read(root) {
            add(Section::Port, &port.name(), &port.to_string());
        }
        if let Some(toolkit) =
            Path::new("/usr/local/cuda").canonicalize().ok().filter(|real| !real.ends_with("cuda"))
        {
            add(Section::System, "toolkit", &files::name_of(&toolkit));
        }
        let venvs = scope.venvs.iter().map(HostPath::resolve).chain([python::default_venv()]);
        let mut checkouts: Vec<_> = scope.checkouts.iter().map(HostPath::resolve).collect();
        for (name, found) in python::distributions_without_asking(venvs) {
            add(Section::Python, &name, &found.version);
            checkouts.extend(found.editable);
        }
        for checkout in checkouts {
            if let Some(commit) = head_of(&checkout.join(".git")) {
                add(
                    Section::Checkout,
                    &files::name_of(&checkout),
                    commit.get(..7).unwrap_or(&commit),
                );
            }
        }
        snapshot
    }
}

fn head_of(git: &Path) -> Option<String> {
    let head = read_value(git.join("HEAD"))?;
    let Some(branch) = head.strip_prefix("ref: ") else { return Some(head) };
    read_value(git.join(branch)).or_else(|| {
        let packed = read_value(git.join("packed-refs"))?;
        packed
            .lines()
            .find_map(|line| Some(line.strip_suffix(branch)?.strip_suffix(' ')?.to_owned()))
    })
}
