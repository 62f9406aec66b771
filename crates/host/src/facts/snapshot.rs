//! A host's state as named values, to compare before and after a run.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::Facts;
use crate::system::files::HostPath;
use crate::system::{dpkg, files, modules, python, read_value};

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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot(pub BTreeMap<Section, Values>);

/// What to look at besides the NVIDIA driver, the system's Python and the default venv.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub modules: Vec<String>,
    pub venvs: Vec<HostPath>,
    pub checkouts: Vec<HostPath>,
}

impl Snapshot {
    pub fn read(scope: &Scope) -> Self {
        let facts = Facts::read();
        let mut snapshot = Self::default();
        let mut add = |section, name: &str, value: &str| {
            snapshot.0.entry(section).or_default().insert(name.into(), value.into())
        };
        add(Section::System, "kernel", &facts.kernel);
        add(Section::System, "os", &facts.os.name);
        if let Some(version) = &facts.nvidia.driver {
            add(Section::Driver, "nvidia", version);
        }
        for module in &facts.modules {
            add(Section::Module, module, "loaded");
        }
        for module in scope.modules.iter().filter(|module| *module != "nvidia") {
            for (name, value) in modules::live(module).unwrap_or_default() {
                add(Section::Parameter, &format!("{module} {name}"), &value);
            }
        }
        for (name, value) in &facts.nvidia.params {
            add(Section::Parameter, &format!("nvidia {name}"), value);
        }
        for gpu in &facts.gpus {
            add(Section::Gpu, &gpu.pci, gpu.model.as_deref().unwrap_or("present"));
        }
        for port in &facts.ports {
            add(Section::Port, &port.name(), &port.to_string());
        }
        for package in dpkg::packages().unwrap_or_default().iter() {
            add(
                Section::Package,
                &package.name,
                &format!("{}{}", package.version, if package.held { " (held)" } else { "" }),
            );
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
