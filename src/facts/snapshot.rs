//! A host's state as named values, to compare before and after a run.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Facts;
use crate::system::dpkg;
use crate::system::files::HostPath;
use crate::system::modules;
use crate::system::process::Runner;
use crate::system::python::{self, Interpreter};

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
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot(BTreeMap<Section, BTreeMap<String, String>>);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Difference {
    pub section: Section,
    pub name: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// What to look at besides the NVIDIA driver, the system's Python and the default venv.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scope {
    pub modules: Vec<String>,
    pub venvs: Vec<HostPath>,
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
        for package in dpkg::packages().unwrap_or_default() {
            add(
                Section::Package,
                &package.name,
                &format!("{}{}", package.version, if package.held { " (held)" } else { "" }),
            );
        }
        let runner = Runner::quiet(Duration::from_secs(60));
        let venvs = scope
            .venvs
            .iter()
            .map(|venv| venv.resolve())
            .chain([python::default_venv()])
            .map(|venv| venv.join("bin/python"));
        for program in std::iter::once(Path::new("python3").into()).chain(venvs) {
            for (name, found) in Interpreter::probe(&program, &runner)
                .map(|python| python.distributions())
                .unwrap_or_default()
            {
                add(Section::Python, &name, &found.version);
            }
        }
        snapshot
    }

    pub fn differences(&self, after: &Self) -> Vec<Difference> {
        let names = |snapshot: &'_ Self| -> Vec<(Section, String)> {
            snapshot
                .0
                .iter()
                .flat_map(|(section, values)| values.keys().map(|name| (*section, name.clone())))
                .collect()
        };
        let all: BTreeSet<_> = names(self).into_iter().chain(names(after)).collect();
        let compare = |(section, name): (Section, String)| {
            let [before, after] =
                [self, after].map(|snapshot| snapshot.0.get(&section)?.get(&name).cloned());
            (before != after).then_some(Difference { section, name, before, after })
        };
        all.into_iter().filter_map(compare).collect()
    }
}
