//! The driver that dpkg's database shows.

use std::collections::BTreeSet;

use super::hardware::Fabric;
use super::names::{self, Flavour, Layout, Part, System};
use crate::system::dpkg::{Package, State};

#[derive(Clone, Copy)]
pub struct Installed<'a>(pub &'a [Package]);

impl<'a> Installed<'a> {
    pub fn find(self, name: &str) -> Option<&'a Package> {
        self.0.iter().find(|package| package.name == name && package.state == State::Installed)
    }

    pub fn has(self, part: &Part, release: &str) -> bool {
        let mut found = part.iter().filter_map(|name| self.find(name));
        found.any(|package| names::release_of(&package.version) == Some(release))
    }

    /// More than one means that an upgrade is half done.
    pub fn releases(self) -> BTreeSet<&'a str> {
        let core = self.0.iter().filter(|package| names::is_core_package(&package.name));
        core.filter_map(|package| names::release_of(&package.version)).collect()
    }

    /// Every package that has to move with the driver.
    pub fn members(self) -> Vec<&'a Package> {
        let releases = self.releases();
        let is_member = |package: &&Package| {
            let release = names::release_of(&package.version);
            let is_in_step = release.is_some_and(|release| releases.contains(release));
            is_in_step && names::is_of_family(&package.name)
                || names::is_module_package(&package.name)
        };
        self.0.iter().filter(is_member).collect()
    }

    /// The flavour that its module package belongs to.
    pub fn flavour(self, system: &System) -> Option<Flavour> {
        let mut fitting = Vec::new();
        for release in self.releases() {
            for flavour in Flavour::all() {
                let layout = Layout::new(flavour, Fabric::None, names::branch_of(release), system);
                if self.0.iter().any(|package| layout.has_module_package(&package.name)) {
                    fitting.push((flavour, self.has(&layout.driver[0], release)));
                }
            }
        }
        // On Debian both sources have an nvidia-kernel-dkms, and only the libraries tell them apart.
        let with_libraries = fitting.iter().find(|(_, has_libraries)| *has_libraries);
        with_libraries.or(fitting.first()).map(|(flavour, _)| *flavour)
    }
}
