//! `nvidia_driver`: NVIDIA's modules, libraries and fabric services, all of one version.
//!
//! They move in one apt transaction. If the module then does not build for the kernel that boots
//! next, the old packages are put back. Loading the new module is left to a `reboot` task.

mod hardware;
mod install;
mod installed;
mod names;
mod state;
mod undo;
mod wanted;

use std::path::Path;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use self::hardware::{Fabric, Hardware};
use self::installed::Installed;
use self::names::{Flavour, Layout, Modules, Source, System};
use self::state::{Plan, State, built_release};
use self::wanted::{Version, Wanted};
use super::apt::get::{self, AptGet};
use super::{Context, Diff, Lock, Outputs, Resource, Role, Situation};
use crate::facts::{Os, SecureBoot};
use crate::system::{boot, dpkg, read_value};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NvidiaDriver {
    version: Version,
    /// By default that of the installed driver, or else NVIDIA's repository.
    source: Option<Source>,
    /// By default those of the installed driver, or else the open ones.
    modules: Option<Modules>,
    /// By default what the hardware needs.
    fabric: Option<Fabric>,
    /// True by default.
    hold: Option<bool>,
}

impl NvidiaDriver {
    fn hold(&self) -> bool {
        self.hold.unwrap_or(true)
    }

    fn wrong_holds<'a>(&self, layout: &Layout, installed: Installed<'a>) -> Vec<&'a str> {
        let wrong = installed.members().into_iter().filter(|package| package.held != self.hold());
        let names = wrong.map(|package| package.name.as_str());
        names.filter(|name| !layout.has_own_version(name)).collect()
    }

    fn flavour(
        &self,
        installed: Installed,
        hardware: &Hardware,
        system: &System,
    ) -> Result<Flavour> {
        let current = installed.flavour(system);
        let source =
            self.source.or(current.map(|current| current.source)).unwrap_or(Source::Nvidia);
        let modules =
            self.modules.or(hardware.only_modules).or(current.map(|current| current.modules));
        let modules = modules.unwrap_or(Modules::Open);
        if let Some(only) = hardware.only_modules.filter(|only| *only != modules) {
            return Err(Error::new(format!("this host's GPUs work only with the {only} modules"))
                .hint("leave the kind of modules unset"));
        }
        if source == Source::Signed && !system.is_ubuntu {
            return Err(Error::new("only Ubuntu has signed NVIDIA modules")
                .hint("use the source \"nvidia\" or \"distribution\""));
        }
        Ok(Flavour { source, modules })
    }
}

/// Why a driver that apt installs would not be the one that loads.
fn refuse_if_futile(state: &State) -> Result<()> {
    if Path::new("/usr/bin/nvidia-uninstall").exists() {
        return Err(Error::new(
            "this host's driver came from NVIDIA's .run installer, whose files apt does not know",
        )
        .hint("run `nvidia-uninstall` on it first"));
    }
    if state.flavour.source != Source::Signed && !SecureBoot::read(Path::new("/")).allows_dkms() {
        return Err(Error::new("Secure Boot is on, and would refuse the modules that DKMS builds")
            .hint("turn it off, enrol DKMS's key with `mokutil --import`, or on Ubuntu use the source \"signed\""));
    }
    Ok(())
}

impl Resource for NvidiaDriver {
    type State = State;

    const ROLE: Role = Role::MayDisrupt;
    const NEEDS_ROOT: bool = true;
    const OUTPUTS: &'static [&'static str] = &["version", "fabric"];

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::Packages, Lock::ModuleOptions]
    }

    fn observe(&self, Context { runner, situation }: &Context) -> Result<State> {
        let packages = dpkg::packages()?;
        let kernel = boot::next_kernel()?;
        let hardware = Hardware::read(Path::new("/"));
        let system = System { is_ubuntu: Os::read().id != "debian", kernel: &kernel };
        let flavour = self.flavour(Installed(&packages), &hardware, &system)?;
        let fabric = self.fabric.unwrap_or(hardware.fabric);
        let layout = Layout::new(flavour, fabric, self.version.branch(), &system);
        let mut state = State {
            wanted: Wanted { version: self.version.clone(), layout },
            flavour,
            fabric,
            has_rdma_adapter: hardware.has_rdma_adapter,
            interrupted: get::was_interrupted(&packages),
            packages,
            running_kernel: read_value("/proc/sys/kernel/osrelease").unwrap_or_default(),
            has_headers: Path::new("/lib/modules").join(&kernel).join("build/Makefile").exists(),
            built: built_release(&kernel),
            kernel,
            plan: None,
        };
        if state.needs_apt() {
            refuse_if_futile(&state)?;
            if !situation.applying && !state.interrupted && dpkg::lock_holder().is_none() {
                // Fresh lists, as a branch means its newest release.
                let mut apt = AptGet::read_only(runner)?;
                apt.refresh()?;
                state.plan = Some(Plan::make(&state, &apt)?);
            }
        }
        Ok(state)
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let installed = state.installed();
        diff.output("fabric", state.fabric.name());
        let Some(release) = state.wanted.met_by(installed) else {
            let version = state
                .plan
                .as_ref()
                .map_or(self.version.to_string(), |plan| plan.route.release.clone());
            let old: Vec<_> = installed.releases().into_iter().collect();
            let has =
                if old.is_empty() { String::new() } else { format!("; has {}", old.join(" and ")) };
            diff.change(format!("install driver {version} ({}{has})", state.flavour));
            if let Some(Plan { simulation, .. }) = &state.plan {
                let mut installs: Vec<_> =
                    simulation.installs.iter().map(|(name, _)| name.as_str()).collect();
                installs.retain(|name| {
                    names::is_of_family(name) || state.wanted.layout.names().any(|own| own == name)
                });
                for (verb, names) in
                    [("installs", installs.join(", ")), ("removes", simulation.removes.join(", "))]
                {
                    if !names.is_empty() {
                        diff.change(format!("apt {verb} {names}"));
                    }
                }
            }
            diff.disruptive = Some("it changes the driver's packages".into());
            return Ok(diff);
        };
        diff.output("version", release);
        let others = state.missing_others();
        if !others.is_empty() {
            diff.change(format!("install {}", others.join(", ")));
        }
        if state.built.as_deref() != Some(release) {
            diff.change(format!("build driver {release} for kernel {}", state.kernel));
        }
        let holds = self.wrong_holds(&state.wanted.layout, installed);
        if !holds.is_empty() {
            diff.change(format!("{} {}", get::hold_verb(self.hold()), holds.join(", ")));
        }
        Ok(diff)
    }

    fn apply(&self, state: &State, _: &Diff, Context { runner, .. }: &Context) -> Result<Outputs> {
        get::wait_for_turn(runner)?;
        match state.wanted.met_by(state.installed()).filter(|_| !state.needs_apt()) {
            Some(release) => {
                install::build_module(&state.kernel, release, runner).map_err(|error| {
                    error.hint("choose a driver that supports this kernel, or remove the kernel")
                })?
            }
            None => install::change_packages(state, runner)?,
        }
        let packages = dpkg::packages()?;
        let holds = self.wrong_holds(&state.wanted.layout, Installed(&packages));
        get::set_holds(runner, &holds, self.hold())?;
        Ok(Outputs::new())
    }
}
