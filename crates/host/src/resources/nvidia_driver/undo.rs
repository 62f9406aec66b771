//! The old packages, kept on the host from before a change until the new driver has been built.

use std::fs;
use std::path::{Path, PathBuf};

use fabprov_model::error::Result;

use super::installed::Installed;
use super::names;
use crate::resources::apt::get;
use crate::resources::apt::get::{AptGet, Simulation, Transaction};
use crate::system::dpkg::Package;
use crate::system::files::IoContext;
use crate::system::process::Runner;
use crate::system::{dpkg, files};

/// It holds the old .deb files, and a copy of dpkg's database that is written last.
const FOLDER: &str = "/var/cache/fabprov/old-driver";
const DATABASE: &str = "/var/lib/dpkg/status";
/// Removing their packages stops them, and installing them again may not start them.
const UNITS: [&str; 3] = ["nvidia-persistenced", "nvidia-fabricmanager", "nvidia-imex"];

pub struct Undo {
    before: dpkg::Packages,
    running_units: Vec<&'static str>,
}

fn database_copy() -> PathBuf {
    Path::new(FOLDER).join("status")
}

fn running_units(runner: &Runner) -> Vec<&'static str> {
    let is_running = |unit: &&str| {
        let asked = runner.try_run(runner.tool("systemctl").args(["--quiet", "is-active", unit]));
        asked.is_ok_and(|finished| finished.status.success())
    };
    UNITS.into_iter().filter(is_running).collect()
}

/// Old versions leave the repositories. Those are packed again from the installed files.
fn save_packages(old: &[&Package], apt: &AptGet, runner: &Runner) -> Result<()> {
    if old.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = old.iter().map(|package| package.name.to_string()).collect();
    let available = apt.available(&names)?;
    let (offered, gone): (Vec<&Package>, Vec<_>) = old.iter().partition(|package| {
        available.iter().any(|offer| offer.name == package.name && offer.version == package.version)
    });
    let full_name = |package: &&Package| format!("{}:{}", package.name, package.architecture);
    if !offered.is_empty() {
        let versions =
            offered.iter().map(|package| format!("{}={}", full_name(package), package.version));
        runner.run(
            apt.command("apt-get").args(["download", "-q"]).args(versions).current_dir(FOLDER),
        )?;
    }
    if !gone.is_empty() {
        let install = vec!["dpkg-repack".into()];
        apt.run(&Transaction { install, skip_recommends: true, ..Transaction::default() })?;
        let mut repack = runner.tool("dpkg-repack");
        repack.args(["--deb-option=-Znone", "--tag=none"]).args(gone.iter().map(full_name));
        runner.run(repack.current_dir(FOLDER))?;
    }
    Ok(())
}

impl Undo {
    /// What a run that was cut short had kept.
    pub fn resume(runner: &Runner) -> Result<Option<Self>> {
        let Some(database) = files::read(&database_copy())? else { return Ok(None) };
        let before = dpkg::parse(&String::from_utf8_lossy(&database));
        Ok(Some(Self { before, running_units: running_units(runner) }))
    }

    /// Keeps the driver's packages that `simulation` replaces, and all that it removes.
    pub fn prepare(simulation: &Simulation, apt: &AptGet, runner: &Runner) -> Result<Self> {
        Self::discard()?;
        fs::create_dir_all(FOLDER).at("create", Path::new(FOLDER))?;
        let before = dpkg::packages()?;
        let is_lost = |package: &&Package| {
            let is_it = |name: &str| name.split(':').next() == Some(&package.name);
            let is_replaced = simulation.installs.iter().any(|(name, _)| is_it(name));
            is_replaced && names::is_of_family(&package.name)
                || simulation.removes.iter().any(|name| is_it(name))
        };
        runner.report("keeping the old packages");
        save_packages(&before.iter().filter(is_lost).collect::<Vec<_>>(), apt, runner).map_err(
            |error| error.context("cannot keep the old driver's packages, so it was left as it is"),
        )?;
        fs::copy(DATABASE, database_copy()).at("write", &database_copy())?;
        nix::unistd::sync();
        Ok(Self { before, running_units: running_units(runner) })
    }

    pub fn before(&self) -> Installed<'_> {
        Installed(&self.before)
    }

    /// `added` names new packages outside the driver's family that have to go too.
    pub fn perform(&self, added: &[String], apt: &AptGet, runner: &Runner) -> Result<()> {
        runner.report("putting the old packages back");
        let is_new = |name: &String| !self.before.iter().any(|old| old.name == *name);
        let now = dpkg::packages()?;
        let mut remove: Vec<_> = now.iter().map(|package| package.name.to_string()).collect();
        remove.retain(|name| is_new(name) && (names::is_of_family(name) || added.contains(name)));
        let debs = files::list(FOLDER).into_iter().filter(|path| *path != database_copy());
        apt.run(&Transaction {
            install: debs.map(|path| path.display().to_string()).collect(),
            remove,
            may_downgrade: true,
            may_change_held: true,
            skip_recommends: true,
            pins: String::new(),
        })?;
        let held = self.before.iter().filter(|package| package.held);
        get::set_holds(
            runner,
            &held.map(|package| package.name.as_str()).collect::<Vec<_>>(),
            true,
        )?;
        if !self.running_units.is_empty() {
            runner.run(runner.tool("systemctl").arg("start").args(&self.running_units))?;
        }
        Ok(())
    }

    pub fn discard() -> Result<()> {
        if !Path::new(FOLDER).exists() {
            return Ok(());
        }
        files::remove(&database_copy())?;
        fs::remove_dir_all(FOLDER).at("remove", Path::new(FOLDER))
    }

    pub fn advice() -> String {
        format!("DO NOT reboot this host; its old packages are in {FOLDER}, for `apt-get install`")
    }
}
