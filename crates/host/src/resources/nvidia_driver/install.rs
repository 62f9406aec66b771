//! The change itself: one apt transaction, the module for the next kernel, and the way back.

use std::path::Path;

use fabprov_model::error::{Error, Result};

use super::installed::Installed;
use super::names::{self, Modules};
use super::state::{Plan, State, built_release};
use super::undo::Undo;
use super::wanted::Route;
use crate::facts::stack::Stack;
use crate::resources::apt::get;
use crate::resources::apt::get::AptGet;
use crate::system::process::Runner;
use crate::system::{dpkg, files, modules, read_value};

const SHOWN_ERRORS: usize = 15;

impl Plan {
    pub fn make(state: &State, apt: &AptGet) -> Result<Self> {
        let installed = Installed(&state.packages);
        let optional = state.optional_kernel_packages();
        let names = optional.iter().map(|(name, _)| name.clone());
        let available = apt.available(
            &state.wanted.names(installed).into_iter().chain(names).collect::<Vec<_>>(),
        )?;
        let mut extra = state.missing_others();
        for (name, version) in optional {
            let mut offers = available.iter().filter(|offer| offer.name == name);
            let offer =
                offers.find(|offer| version.as_ref().is_none_or(|wanted| *wanted == offer.version));
            extra.extend(offer.map(|offer| format!("{name}={}", offer.version)));
        }
        let routes = state.wanted.routes(installed, &available).map_err(|error| {
            error.with_output(apt.refresh_errors()).hint(format!(
                "choose another version, source or kind of modules than {}, or add the repository",
                state.flavour
            ))
        })?;
        let mut refusal = Error::new("apt was not asked");
        for mut route in routes {
            route.transaction.install.extend(extra.clone());
            match Self::try_route(route, state, apt) {
                Ok(plan) => return Ok(plan),
                Err(error) => refusal = error,
            }
        }
        Err(refusal.hint("remove the packages that are in the way, or choose another version"))
    }

    fn try_route(route: Route, state: &State, apt: &AptGet) -> Result<Self> {
        let simulation = apt.simulate(&route.transaction)?;
        let is_foreign = |(name, version): &&(String, String)| {
            let is_other_release =
                names::release_of(version).is_some_and(|own| own != route.release);
            names::is_core_package(name) && is_other_release
                || names::is_module_package(name) && !state.wanted.layout.has_module_package(name)
        };
        match simulation.installs.iter().find(is_foreign) {
            None => Ok(Self { route, simulation }),
            Some((name, version)) => Err(Error::new(format!(
                "apt would install {name} {version} beside driver {}",
                route.release
            ))),
        }
    }
}

/// A failure leaves the host with the driver that it had.
pub fn change_packages(state: &State, runner: &Runner) -> Result<()> {
    let mut resumed = None;
    if state.interrupted {
        resumed = Undo::resume(runner)?;
        get::finish_interrupted_run(runner)?;
    }
    let mut apt = AptGet::new(runner)?;
    apt.refresh()?;
    let Plan { route, simulation } = Plan::make(state, &apt)?;
    apt.download(&route.transaction).map_err(|error| {
        error
            .context(format!("cannot download driver {}, so nothing was changed", route.release))
            .hint("check the mirror and the free space in /var/cache/apt, and apply again")
    })?;
    let undo = resumed.map_or_else(|| Undo::prepare(&simulation, &apt, runner), Ok)?;

    let changes_module = simulation.installs.iter().any(|(name, _)| names::is_module_package(name));
    let loaded = Stack::read(Path::new("/"));
    let differs =
        loaded.loaded.is_some() && loaded.is_open != (state.flavour.modules == Modules::Open);
    let was_replaced = modules::is_replaced("nvidia");
    if changes_module {
        modules::set_replaced("nvidia", differs)?;
    }
    let installed = apt.run(&route.transaction);
    let Err(error) = installed.and_then(|()| build_module(&state.kernel, &route.release, runner))
    else {
        return Undo::discard();
    };
    let error = match build_errors(&route.release) {
        Some(errors) => Error::new(format!(
            "driver {} does not build for kernel {}",
            route.release, state.kernel
        ))
        .with_output(errors),
        None => error.context(format!("cannot install driver {}", route.release)),
    };
    match go_back(&undo, state, &apt, runner) {
        Ok(()) => {
            modules::set_replaced("nvidia", was_replaced)?;
            Undo::discard()?;
            Err(error
                .context("the old packages are back in place")
                .hint("choose a driver that supports this kernel, or boot a kernel that this one supports"))
        }
        Err(second) => Err(Error::new(format!(
            "{error}; and putting the old packages back failed too: {second}"
        ))
        .with_output(second.details().output.clone().unwrap_or_default())
        .hint(Undo::advice())),
    }
}

fn go_back(undo: &Undo, state: &State, apt: &AptGet, runner: &Runner) -> Result<()> {
    undo.perform(&state.missing_others(), apt, runner)?;
    // A host that had no module for that kernel is no worse off without one.
    match state.built.as_deref().filter(|release| undo.before().releases().contains(release)) {
        Some(release) => build_module(&state.kernel, release, runner),
        None => Ok(()),
    }
}

/// The packages build for the running and the newest kernel, and succeed when they skip one.
pub fn build_module(kernel: &str, release: &str, runner: &Runner) -> Result<()> {
    if built_release(kernel).as_deref() == Some(release) {
        return Ok(());
    }
    let has_dkms = Installed(&dpkg::packages()?).find("dkms").is_some();
    let output = match has_dkms {
        true => runner.try_run(runner.tool("dkms").args(["autoinstall", "-k", kernel]))?.tail,
        false => String::new(),
    };
    match built_release(kernel) {
        Some(built) if built == release => Ok(()),
        built => Err(Error::new(format!(
            "kernel {kernel}, which boots next, has {}",
            built.map_or("no nvidia module".into(), |built| format!("the nvidia module {built}"))
        ))
        .with_output(build_errors(release).unwrap_or(output))),
    }
}

/// DKMS leaves the folder `build` only when a build has failed. The compiler's errors are in its log.
fn build_errors(release: &str) -> Option<String> {
    let modules = files::list("/var/lib/dkms").into_iter();
    let mut ours = modules.filter(|module| files::name_of(module).starts_with("nvidia"));
    let log = ours.find_map(|module| read_value(module.join(release).join("build/make.log")))?;
    let is_error = |line: &&str| {
        ["error", "Error", "ERROR"]
            .iter()
            .any(|word| line.contains(&format!("{word}:")) || line.contains(&format!("] {word} ")))
    };
    let errors: Vec<_> = log.lines().filter(is_error).take(SHOWN_ERRORS).collect();
    (!errors.is_empty()).then(|| errors.join("\n"))
}
