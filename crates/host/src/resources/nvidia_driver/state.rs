//! What is found on the host before the driver is changed.

use std::path::Path;

use super::hardware::Fabric;
use super::installed::Installed;
use super::names::{Flavour, Source};
use super::wanted::{Route, Wanted};
use crate::facts::stack::KernelModules;
use crate::resources::apt::get::Simulation;
use crate::system::dpkg;

/// A route that apt accepts, and what it would do.
pub struct Plan {
    pub route: Route,
    pub simulation: Simulation,
}

pub struct State {
    pub(super) wanted: Wanted,
    pub(super) flavour: Flavour,
    pub(super) fabric: Fabric,
    pub(super) has_rdma_adapter: bool,
    pub(super) packages: dpkg::Packages,
    pub(super) interrupted: bool,
    /// The one that boots next.
    pub(super) kernel: String,
    pub(super) running_kernel: String,
    pub(super) has_headers: bool,
    /// The release of that kernel's nvidia module.
    pub(super) built: Option<String>,
    /// Only in a plan.
    pub(super) plan: Option<Plan>,
}

pub(super) fn built_release(kernel: &str) -> Option<String> {
    KernelModules::read(Path::new("/"), kernel.into())?.nvidia?.version
}

impl State {
    pub(super) fn installed(&self) -> Installed<'_> {
        Installed(&self.packages)
    }

    /// What is missing of the packages that have versions of their own.
    pub(super) fn missing_others(&self) -> Vec<String> {
        let mut names = self.wanted.layout.others.clone();
        if self.flavour.source != Source::Signed && !self.has_headers {
            names.push(format!("linux-headers-{}", self.kernel));
        }
        names.retain(|name| self.installed().find(name).is_none());
        names
    }

    /// Kernel packages that are worth having where a repository has them, each with any version
    /// that it must be.
    pub(super) fn optional_kernel_packages(&self) -> Vec<(String, Option<String>)> {
        let mut packages = Vec::new();
        if self.has_rdma_adapter || self.fabric != Fabric::None {
            // Ubuntu's cloud kernels keep the RDMA drivers there.
            packages.push((format!("linux-modules-extra-{}", self.kernel), None));
        }
        if self.flavour.source != Source::Signed {
            packages.push((format!("linux-headers-{}", self.running_kernel), None));
            // The metapackages that bring the headers of later kernels.
            for image in self.packages.iter() {
                let flavour = image.name.strip_prefix("linux-image-");
                if let Some(flavour) = flavour.filter(|name| name.starts_with(char::is_alphabetic))
                {
                    packages.push((
                        format!("linux-headers-{flavour}"),
                        Some(image.version.to_string()),
                    ));
                }
            }
        }
        packages.retain(|(name, _)| self.installed().find(name).is_none());
        packages
    }

    pub(super) fn needs_apt(&self) -> bool {
        self.wanted.met_by(self.installed()).is_none() || !self.missing_others().is_empty()
    }
}
