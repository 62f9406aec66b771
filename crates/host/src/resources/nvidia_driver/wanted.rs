//! The driver that a task asks for, and what a host lacks of it. There is no I/O here.

use std::collections::BTreeMap;
use std::fmt;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::installed::Installed;
use super::names::{self, Layout, Part};
use crate::resources::apt::get::{Available, Transaction};
use crate::system::dpkg::Package;

/// A branch such as `580`, or a release such as `580.95.05`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Version(String);

impl TryFrom<String> for Version {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let is_number = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_digit());
        if names::branch_of(&text).len() != 3 || !text.split('.').all(is_number) {
            return Err(format!(
                "{text:?} is not a driver's branch or version, as in \"580\" or \"580.95.05\""
            ));
        }
        Ok(Self(text))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Version {
    pub fn branch(&self) -> &str {
        names::branch_of(&self.0)
    }

    fn allows(&self, release: &str) -> bool {
        release.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }
}

pub struct Wanted {
    pub version: Version,
    pub layout: Layout,
}

/// A way from the installed packages to the wanted ones.
#[derive(Clone, Debug)]
pub struct Route {
    pub release: String,
    pub transaction: Transaction,
}

impl Wanted {
    /// The release of an installed driver that will do. A branch never upgrades one by itself.
    pub fn release_in<'a>(&self, installed: Installed<'a>) -> Option<&'a str> {
        installed.releases().into_iter().rfind(|release| {
            self.version.allows(release)
                && self.layout.driver.iter().all(|part| installed.has(part, release))
        })
    }

    /// The packages of another version or flavour.
    pub fn leftovers<'a>(&self, installed: Installed<'a>, release: &str) -> Vec<&'a Package> {
        let is_foreign = |package: &&Package| {
            let is_module = names::is_module_package(&package.name);
            is_module && !self.layout.has_module_package(&package.name)
                || names::release_of(&package.version).is_some_and(|own| own != release)
        };
        let pins_elsewhere = |package: &&Package| {
            let pinned = package.name.strip_prefix(names::PINNING);
            pinned.is_some_and(|pinned| pinned != release && pinned != names::branch_of(release))
        };
        let mut leftovers: Vec<_> = installed.members().into_iter().filter(is_foreign).collect();
        leftovers.retain(|package| {
            !package.name.starts_with(names::PINNING)
                && !self.layout.others.contains(&package.name.to_string())
        });
        leftovers.extend(installed.0.iter().filter(pins_elsewhere));
        leftovers
    }

    /// The release, if the host has all of its parts and none of another.
    pub fn met_by<'a>(&self, installed: Installed<'a>) -> Option<&'a str> {
        self.release_in(installed).filter(|release| {
            self.layout.services.iter().all(|part| installed.has(part, release))
                && self.leftovers(installed, release).is_empty()
        })
    }

    /// What an installed part may be called in the wanted branch, as libnvidia-gl-570 in 580.
    fn successors(&self, package: &Package) -> Part {
        let old = names::branch_of(names::release_of(&package.version).unwrap_or_default());
        let (old, new) = (format!("-{old}"), format!("-{}", self.version.branch()));
        let name = &package.name;
        vec![name.replacen(&old, &new, 1), name.replacen(&old, "", 1), format!("{name}{new}")]
    }

    /// Every name that [`Self::routes`] has to know the versions of.
    pub fn names(&self, installed: Installed) -> Vec<String> {
        let successors =
            installed.members().into_iter().flat_map(|package| self.successors(package));
        self.layout.names().cloned().chain(successors).collect()
    }

    /// The newest release that one repository has every missing part of. Fabric Manager's often lags.
    fn choose<'a>(
        &self,
        installed: Installed<'a>,
        available: &'a [Available],
    ) -> Result<Choice<'a>> {
        let kept = self.release_in(installed);
        let mut choices: Vec<_> = available.iter().filter_map(Choice::of).collect();
        choices.retain(|choice| {
            kept.map_or(self.version.allows(choice.release), |kept| kept == choice.release)
        });
        choices.sort_by_key(|choice| std::cmp::Reverse(numbers(choice.release)));
        // The installed release may have left every repository.
        choices.extend(kept.map(|release| Choice { release, repository: "" }));
        let lacks = |choice: &Choice| {
            let mut parts = self.layout.required();
            parts.find(|part| {
                !installed.has(part, choice.release) && choice.pick(part, available).is_none()
            })
        };
        if let Some(whole) = choices.iter().find(|choice| lacks(choice).is_none()) {
            return Ok(*whole);
        }
        let libraries = &self.layout.driver[0];
        let nearest = choices
            .iter()
            .find(|choice| kept.is_some() || choice.pick(libraries, available).is_some());
        let part = nearest.and_then(lacks).unwrap_or(libraries);
        let offers = available.iter().filter(|offer| part.contains(&offer.name));
        let mut versions: Vec<_> = offers.map(|offer| offer.version.as_str()).collect();
        versions.dedup();
        Err(Error::new(format!(
            "no repository has driver {} whole: it lacks {}, of which apt has {}",
            nearest.map_or(self.version.0.as_str(), |choice| choice.release),
            part.join(" or "),
            if versions.is_empty() { "no version".into() } else { versions.join(", ") },
        )))
    }

    /// The ways to try, from the one that keeps most of the old driver's other parts, such as its
    /// video libraries, to the one that removes them all. A metapackage can be in the way.
    pub fn routes(&self, installed: Installed, available: &[Available]) -> Result<Vec<Route>> {
        let choice = self.choose(installed, available)?;
        let mut leftovers = self.leftovers(installed, choice.release);
        let old_names: Vec<_> = leftovers.iter().map(|package| package.name.to_string()).collect();
        leftovers.retain(|package| !names::is_module_package(&package.name));
        let renamed: Vec<_> = leftovers.iter().map(|package| self.successors(package)).collect();
        leftovers.retain(|package| !names::is_tied_to_modules(&package.name));
        let same_name: Vec<_> =
            leftovers.iter().map(|package| vec![package.name.to_string()]).collect();

        let route = |carried: &[Part]| {
            let parts = self.layout.required().chain(&self.layout.optional).chain(carried);
            let missing = parts.filter(|part| !installed.has(part, choice.release));
            let chosen: BTreeMap<_, _> = missing
                .filter_map(|part| choice.pick(part, available))
                .map(|offer| (&offer.name, &offer.version))
                .collect();
            // Ubuntu and NVIDIA both have some releases, and only the revision tells whose it is.
            let libraries = choice.pick(&self.layout.driver[0], available);
            let revision =
                libraries.map(|offer| names::pin(&offer.version, 1002)).unwrap_or_default();
            let transaction = Transaction {
                install: chosen.iter().map(|(name, version)| format!("{name}={version}")).collect(),
                remove: old_names
                    .iter()
                    .filter(|name| !chosen.contains_key(name))
                    .cloned()
                    .collect(),
                may_downgrade: true,
                may_change_held: true,
                skip_recommends: true,
                pins: revision + &names::pin(&format!("{}-*", choice.release), 1001),
            };
            Route { release: choice.release.into(), transaction }
        };
        let mut routes = vec![route(&renamed), route(&same_name), route(&[])];
        routes.dedup_by_key(|route| route.transaction.install.clone());
        Ok(routes)
    }
}

/// A release from one repository. NVIDIA's packages and a distribution's can't be mixed.
#[derive(Clone, Copy)]
struct Choice<'a> {
    release: &'a str,
    repository: &'a str,
}

impl<'a> Choice<'a> {
    fn of(offer: &'a Available) -> Option<Self> {
        Some(Self { release: names::release_of(&offer.version)?, repository: &offer.repository })
    }

    fn pick<'b>(self, part: &Part, available: &'b [Available]) -> Option<&'b Available> {
        let is_chosen = |offer: &Available| {
            offer.repository == self.repository
                && names::release_of(&offer.version) == Some(self.release)
        };
        part.iter()
            .find_map(|name| available.iter().find(|offer| offer.name == *name && is_chosen(offer)))
    }
}

fn numbers(release: &str) -> Vec<u32> {
    release.split('.').filter_map(|part| part.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::super::hardware::Fabric;
    use super::super::names::{Flavour, Modules, Source, System};
    use super::*;
    use crate::system::dpkg;

    const UBUNTU: System = System { is_ubuntu: true, kernel: "6.8.0-9-generic" };
    const OLD: &str = "libnvidia-compute-570 nvidia-dkms-570-open nvidia-fabricmanager-570";
    const NEW: &str = "libnvidia-compute-580 nvidia-dkms-580-open nvidia-fabricmanager";

    fn installed(names: &str, version: &str) -> dpkg::Packages {
        let entry =
            |name| format!("Package: {name}\nStatus: hold ok installed\nVersion: {version}\n\n");
        dpkg::parse(&names.split(' ').map(entry).collect::<String>())
    }

    fn offers(repository: &str, names: &str, version: &str) -> Vec<Available> {
        let offer = |name: &str| Available {
            name: name.into(),
            version: version.into(),
            repository: repository.into(),
        };
        names.split(' ').map(offer).collect()
    }

    fn wanted(version: &str) -> Wanted {
        let flavour = Flavour { source: Source::Nvidia, modules: Modules::Open };
        let version = Version::try_from(version.to_owned()).unwrap();
        Wanted {
            layout: Layout::new(flavour, Fabric::Nvswitch, version.branch(), &UBUNTU),
            version,
        }
    }

    /// The first route, as apt's arguments.
    fn route(version: &str, packages: &[Package], available: &[Vec<Available>]) -> Result<String> {
        let routes = wanted(version).routes(Installed(packages), &available.concat())?;
        let Transaction { install, remove, .. } = &routes[0].transaction;
        Ok(format!("{} / {}", install.join(" "), remove.join(" ")))
    }

    #[test]
    fn a_new_branch_renames_fabric_manager_and_takes_other_parts_along() {
        let old =
            installed(&format!("{OLD} libnvidia-encode-570 nvidia-driver-pinning-570"), "570.1-1");
        let new = offers("nvidia", &format!("{NEW} libnvidia-encode-580"), "580.2-1");
        assert_eq!(
            route("580", &old, &[new]).unwrap(),
            "libnvidia-compute-580=580.2-1 libnvidia-encode-580=580.2-1 nvidia-dkms-580-open=580.2-1 \
             nvidia-fabricmanager=580.2-1 / libnvidia-compute-570 nvidia-dkms-570-open \
             nvidia-fabricmanager-570 libnvidia-encode-570 nvidia-driver-pinning-570"
        );
    }

    #[test]
    fn from_590_no_name_has_a_branch() {
        let names = "libnvidia-compute nvidia-dkms-open nvidia-fabricmanager";
        let available = [offers("nvidia", names, "595.1-1"), offers("nvidia", names, "590.48-1")];
        assert_eq!(
            route("590", &installed(NEW, "580.2-1"), &available).unwrap(),
            "libnvidia-compute=590.48-1 nvidia-dkms-open=590.48-1 nvidia-fabricmanager=590.48-1 / \
             libnvidia-compute-580 nvidia-dkms-580-open"
        );
    }

    #[test]
    fn a_branch_is_its_newest_release_that_one_repository_has_whole() {
        let driver = "libnvidia-compute-580 nvidia-dkms-580-open";
        let available = [
            offers("nvidia", driver, "580.126-1"),
            offers("ubuntu", "nvidia-fabricmanager", "580.126-0ubuntu1"),
            offers("nvidia", NEW, "580.95-1"),
            offers("nvidia", NEW, "580.105-1"),
        ];
        assert_eq!(route("580", &[], &available).unwrap().matches("=580.105-1").count(), 3);
        let refusal = route("580.126", &[], &available).unwrap_err().to_string();
        assert!(
            refusal.contains("it lacks nvidia-fabricmanager-580 or nvidia-fabricmanager"),
            "{refusal}"
        );
    }

    #[test]
    fn a_missing_service_comes_in_the_installed_release() {
        let driver = installed("libnvidia-compute-580 nvidia-dkms-580-open", "580.95-1");
        let available = [
            offers("nvidia", NEW, "580.105-1"),
            offers("nvidia", "nvidia-fabricmanager", "580.95-1"),
        ];
        assert_eq!(wanted("580").met_by(Installed(&driver)), None);
        assert_eq!(route("580", &driver, &available).unwrap(), "nvidia-fabricmanager=580.95-1 / ");
    }

    #[test]
    fn debian_s_older_branch_keeps_the_tools_that_all_its_drivers_share() {
        let flavour = Flavour { source: Source::Distribution, modules: Modules::Proprietary };
        let debian = System { is_ubuntu: false, kernel: "6.1.0-9-amd64" };
        let layout = Layout::new(flavour, Fabric::None, "470", &debian);
        let wanted = Wanted { layout, ..wanted("470") };
        let packages = installed("libcuda1 nvidia-modprobe nvidia-smi", "535.3-1");
        let leftovers = wanted.leftovers(Installed(&packages), "470.2");
        let names: Vec<_> = leftovers.iter().map(|package| &package.name).collect();
        assert_eq!(names, ["libcuda1", "nvidia-smi"]);
    }

    #[test]
    fn a_version_is_matched_by_whole_numbers() {
        let packages = installed(NEW, "580.95.05-1");
        for (version, is_met) in
            [("580", true), ("580.95.05", true), ("580.9", false), ("570", false)]
        {
            assert_eq!(wanted(version).met_by(Installed(&packages)).is_some(), is_met, "{version}");
        }
        for text in ["", "latest", "58", "580.", "580-open"] {
            assert!(Version::try_from(text.to_owned()).is_err(), "{text}");
        }
    }

    #[test]
    fn the_installed_flavour_is_recognised() {
        let debian = System { is_ubuntu: false, kernel: "6.1.0-9-amd64" };
        let signed =
            "libnvidia-compute-570-server linux-modules-nvidia-570-server-open-6.8.0-1-aws";
        for (names, system, source, modules) in [
            (OLD, &UBUNTU, Source::Nvidia, Modules::Open),
            ("nvidia-dkms-570-server", &UBUNTU, Source::Distribution, Modules::Proprietary),
            (signed, &UBUNTU, Source::Signed, Modules::Open),
            ("libcuda1 nvidia-kernel-dkms", &debian, Source::Distribution, Modules::Proprietary),
            (
                "libcuda1 nvidia-driver-cuda nvidia-kernel-dkms",
                &debian,
                Source::Nvidia,
                Modules::Proprietary,
            ),
        ] {
            let flavour = Installed(&installed(names, "570.1-1")).flavour(system);
            assert_eq!(flavour, Some(Flavour { source, modules }), "{names}");
        }
    }
}
