//! Running apt: never with a question, and in a plan without writing to the host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use fabprov_model::error::{Context, Error, Result};
use tempfile::TempDir;

use crate::system::files::IoContext;
use crate::system::process::{Finished, Runner};
use crate::system::{dpkg, files};

const CLOUD_INIT_WAIT: Duration = Duration::from_secs(300);
const KEEP_CONFIG: [&str; 2] = ["--force-confdef", "--force-confold"];

/// One call of `apt-get install`.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    /// Each is `name`, `name=version` or the path of a .deb.
    pub install: Vec<String>,
    pub remove: Vec<String>,
    pub may_downgrade: bool,
    pub may_change_held: bool,
    pub skip_recommends: bool,
    /// Records in the format of apt_preferences, which outrank the host's for this call.
    pub pins: String,
}

/// What apt says that a transaction would do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Simulation {
    /// Each name with its new version.
    pub installs: Vec<(String, String)>,
    pub removes: Vec<String>,
}

/// A version of a package that a repository has.
#[derive(Clone, Debug, PartialEq)]
pub struct Available {
    pub name: String,
    pub version: String,
    pub repository: String,
}

pub struct AptGet<'a> {
    runner: &'a Runner,
    scratch: TempDir,
    /// In a plan, caches and refreshed lists go to `scratch`.
    read_only: bool,
    /// What the last refresh complained of, which often explains a missing package.
    refresh_errors: String,
    has_missed_a_source: bool,
}

impl Simulation {
    pub fn parse(output: &str) -> Self {
        let mut simulation = Self::default();
        for line in output.lines() {
            let mut words = line.split(' ');
            match (words.next(), words.next()) {
                (Some("Inst"), Some(name)) => {
                    let version = words.find_map(|word| word.strip_prefix('('));
                    simulation.installs.push((name.into(), version.unwrap_or_default().into()));
                }
                (Some("Remv" | "Purg"), Some(name)) => simulation.removes.push(name.into()),
                _ => {}
            }
        }
        simulation
    }
}

impl<'a> AptGet<'a> {
    pub fn new(runner: &'a Runner) -> Result<Self> {
        // apt downloads as the user _apt, who must be able to enter it.
        let scratch = tempfile::Builder::new()
            .prefix("fabprov-apt-")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir()
            .context("cannot make a temporary folder for apt")?;
        Ok(Self {
            runner,
            scratch,
            read_only: false,
            refresh_errors: String::new(),
            has_missed_a_source: false,
        })
    }

    pub fn read_only(runner: &'a Runner) -> Result<Self> {
        Ok(Self { read_only: true, ..Self::new(runner)? })
    }

    fn in_scratch(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = non_interactive(self.runner, program);
        if self.read_only {
            command.arg(format!("-oDir::Cache::pkgcache={}", self.in_scratch("cache").display()));
            command.arg("-oDir::Cache::srcpkgcache=");
        }
        if self.in_scratch("lists").exists() {
            command.arg(format!("-oDir::State::Lists={}", self.in_scratch("lists").display()));
        }
        command
    }

    /// One broken source should not stop packages that come from another, so only a refresh that
    /// can't start is an error.
    pub fn refresh(&mut self) -> Result<()> {
        let mut arguments = vec!["update".into(), "-q".into()];
        if self.read_only {
            let (partial, config) = (self.in_scratch("lists/partial"), self.in_scratch("config"));
            fs::create_dir_all(&partial).at("create", &partial)?;
            // The host's hooks would take these lists for its own.
            let hooks = ["Pre-Invoke", "Post-Invoke", "Post-Invoke-Success"];
            let no_hooks = hooks.map(|hook| format!("#clear APT::Update::{hook};\n")).concat();
            fs::write(&config, no_hooks).at("write", &config)?;
            arguments.push(format!("--config-file={}", config.display()));
        }
        let finished = self.runner.try_run(self.command("apt-get").args(arguments))?;
        self.refresh_errors = String::from_utf8_lossy(&finished.stderr).into_owned();
        // A server that does not answer is only a warning.
        self.has_missed_a_source =
            !finished.status.success() || self.refresh_errors.contains("Failed to fetch");
        Ok(())
    }

    /// Asks the lists that the host has. They may be old, so a refusal is checked against fresh ones.
    pub fn with_good_lists<T>(&mut self, ask: impl Fn(&Self) -> Result<T>) -> Result<T> {
        ask(self).or_else(|_| {
            self.refresh()?;
            ask(self)
        })
    }

    pub fn has_missed_a_source(&self) -> bool {
        self.has_missed_a_source
    }

    pub fn refresh_errors(&self) -> &str {
        &self.refresh_errors
    }

    fn install_command(&self, transaction: &Transaction) -> Result<Command> {
        let mut command = self.command("apt-get");
        command.args(["install", "-y", "-q", "-oDpkg::Use-Pty=0", "-oDPkg::Lock::Timeout=600"]);
        command.args(KEEP_CONFIG.map(|option| format!("-oDpkg::Options::={option}")));
        // This keeps a name such as `python3.1` from being read as a regular expression.
        command.arg("-oAPT::Cmd::Pattern-Only=true");
        if transaction.may_downgrade {
            command.arg("--allow-downgrades");
        }
        if transaction.may_change_held {
            // Without the second, apt will not remove a held package that is in the way.
            command.args(["--allow-change-held-packages", "--ignore-hold"]);
        }
        if transaction.skip_recommends {
            command.arg("--no-install-recommends");
        }
        if !transaction.pins.is_empty() {
            // This file is read before preferences.d, and the first record that matches counts.
            let path = self.in_scratch("preferences");
            let own = files::read(Path::new("/etc/apt/preferences"))?.unwrap_or_default();
            fs::write(&path, [transaction.pins.as_bytes(), b"\n", &own].concat())
                .at("write", &path)?;
            command.arg(format!("-oDir::Etc::Preferences={}", path.display()));
        }
        command.args(&transaction.install);
        command.args(transaction.remove.iter().map(|name| format!("{name}-")));
        Ok(command)
    }

    pub fn simulate(&self, transaction: &Transaction) -> Result<Simulation> {
        let mut command = self.install_command(transaction)?;
        let mut finished = self.runner.muted().try_run(command.arg("--simulate"))?;
        finished.tail.insert_str(0, &self.refresh_errors);
        Ok(Simulation::parse(&finished.success("`apt-get`")?.text()))
    }

    pub fn download(&self, transaction: &Transaction) -> Result<()> {
        self.runner.run(self.install_command(transaction)?.arg("--download-only")).map(drop)
    }

    pub fn try_run(&self, transaction: &Transaction) -> Result<Finished> {
        self.runner.try_run(&mut self.install_command(transaction)?)
    }

    pub fn run(&self, transaction: &Transaction) -> Result<()> {
        self.try_run(transaction)?.success("`apt-get`").map(drop)
    }

    /// Every version of these packages, the newest of each first.
    pub fn available(&self, names: &[String]) -> Result<Vec<Available>> {
        let mut command = self.command("apt-cache");
        command.args(["madison", "-oAPT::Cmd::Pattern-Only=true"]).args(names);
        let table = self.runner.muted().run(&mut command)?;
        let rows = table.lines().filter(|line| line.ends_with("Packages"));
        let parse = |row: &str| {
            let mut cells = row.split('|').filter_map(|cell| cell.split_whitespace().next());
            let mut cell = || cells.next().map(String::from);
            Some(Available { name: cell()?, version: cell()?, repository: cell()? })
        };
        Ok(rows.filter_map(parse).collect())
    }
}

pub fn non_interactive(runner: &Runner, program: &str) -> Command {
    let mut command = runner.tool(program);
    // needrestart only lists: restarting services is the rollout's business.
    command.envs([
        ("DEBIAN_FRONTEND", "noninteractive"),
        ("NEEDRESTART_MODE", "l"),
        ("APT_LISTCHANGES_FRONTEND", "none"),
        ("UCF_FORCE_CONFFOLD", "1"),
    ]);
    command
}

/// Whether a dpkg run was cut short, and nobody is finishing it.
pub fn was_interrupted(packages: &[dpkg::Package]) -> bool {
    let unfinished = dpkg::has_pending_updates()
        || packages.iter().any(|package| package.state == dpkg::State::Unfinished);
    unfinished && dpkg::lock_holder().is_none()
}

/// What this can't configure, the next install may still fix; if not, that says why.
pub fn finish_interrupted_run(runner: &Runner) -> Result<()> {
    let mut command = non_interactive(runner, "dpkg");
    runner.try_run(command.args(["--configure", "-a"]).args(KEEP_CONFIG)).map(drop)
}

pub fn set_holds(runner: &Runner, names: &[&str], hold: bool) -> Result<()> {
    if names.is_empty() {
        return Ok(());
    }
    runner.run(runner.tool("apt-mark").arg(hold_verb(hold)).args(names)).map(drop)
}

pub fn hold_verb(hold: bool) -> &'static str {
    if hold { "hold" } else { "unhold" }
}

/// Waits for whoever else is using apt. Their lock is never broken.
pub fn wait_for_turn(runner: &Runner) -> Result<()> {
    let began = Instant::now();
    let cloud_init_runs = || {
        Path::new("/run/cloud-init/status.json").exists()
            && !Path::new("/run/cloud-init/result.json").exists()
    };
    let blocker = || {
        dpkg::lock_holder().or_else(|| {
            (cloud_init_runs() && began.elapsed() < CLOUD_INIT_WAIT).then(|| "cloud-init".into())
        })
    };
    while let Some(blocker) = blocker() {
        if runner.time_left().is_zero() {
            return Err(Error::new(format!("timed out waiting for {blocker}, which holds apt"))
                .hint("let it finish, or raise the task's `timeout`"));
        }
        runner.report(format!("waiting for {blocker}, which holds apt"));
        std::thread::sleep(Duration::from_millis(500));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_simulation_gives_new_versions_and_removals() {
        let simulation = Simulation::parse(
            "Reading package lists...\nRemv old:i386 [1.0]\n\
             Inst kept [1.0] (2.0 Debian:12.9/stable [amd64]) []\n\
             Inst new (1:3-1 localhost [all])\nConf new (1:3-1 localhost [all])\n",
        );
        let installs = [("kept".into(), "2.0".into()), ("new".into(), "1:3-1".into())];
        assert_eq!(simulation.installs, installs);
        assert_eq!(simulation.removes, ["old:i386"]);
    }
}
