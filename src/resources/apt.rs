//! `apt`: Debian packages, installed, removed or held, and never with a question.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use super::{Context, Diff, Lock, Outputs, Presence, Resource, Role, Situation};
use crate::error::{Error, Result};
use crate::system::dpkg::{self, Package};
use crate::system::process::Runner;
use crate::system::text::is_plain_name;

/// Packages that running GPU jobs depend on.
const DRIVER_AND_KERNEL: [&str; 21] = [
    "linux-image-*",
    "linux-modules-*",
    "linux-generic*",
    "linux-nvidia*",
    "nvidia-driver*",
    "nvidia-dkms*",
    "nvidia-kernel*",
    "nvidia-open*",
    "nvidia-headless*",
    "nvidia-utils*",
    "nvidia-compute-utils*",
    "nvidia-firmware*",
    "nvidia-fabricmanager*",
    "nvidia-imex*",
    "cuda-drivers*",
    "libcuda1",
    "libnvidia-compute*",
    "libnvidia-ml*",
    "gdrdrv*",
    "mlnx-ofed-kernel*",
    "doca-ofed*",
];
const CLOUD_INIT_WAIT: Duration = Duration::from_secs(300);
const KEEP_CONFIG: [&str; 2] = ["--force-confdef", "--force-confold"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Apt {
    packages: Vec<Request>,
    #[serde(default)]
    state: Presence,
    hold: Option<bool>,
}

/// `name`, `name:architecture` or `name=version`, where the version may end in `*`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
struct Request(String);

impl TryFrom<String> for Request {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let request = Self(text);
        let name_ok = is_plain_name(request.name(), "+-.:") && !request.name().ends_with('-');
        match name_ok && request.version().is_none_or(|version| is_plain_name(version, "+-.:~*")) {
            true => Ok(request),
            false => {
                Err(format!("{:?} is not one package, as `name` or `name=version`", request.0))
            }
        }
    }
}

impl Request {
    fn name(&self) -> &str {
        self.0.split_once('=').map_or(&self.0, |(name, _)| name)
    }

    fn version(&self) -> Option<&str> {
        self.0.split_once('=').map(|(_, version)| version)
    }

    fn find<'a>(&self, packages: &'a [Package]) -> Option<&'a Package> {
        packages.iter().find(|package| match self.name().split_once(':') {
            Some((name, architecture)) => {
                package.name == name && package.architecture == architecture
            }
            None => package.name == self.name(),
        })
    }
}

pub struct State {
    packages: dpkg::Packages,
    interrupted: bool,
    /// The requested names that are only other packages' `Provides`.
    virtual_names: Vec<String>,
}

fn is_driver_or_kernel(name: &str) -> bool {
    DRIVER_AND_KERNEL.iter().any(|pattern| WildMatch::new(pattern).matches(name))
}

fn non_interactive(runner: &Runner, program: &str) -> Command {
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

/// Waits for whoever else is using apt. Their lock is never broken.
fn wait_for_turn(runner: &Runner) -> Result<()> {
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

impl Apt {
    /// The requests that the host does not meet.
    fn pending(&self, state: &State) -> Vec<&Request> {
        let is_met = |request: &Request| match (self.state, request.find(&state.packages)) {
            (Presence::Absent, found) => found.is_none(),
            (Presence::Present, None) => state.virtual_names.contains(&request.0),
            (Presence::Present, Some(package)) => {
                package.state == dpkg::State::Installed
                    && request
                        .version()
                        .is_none_or(|version| WildMatch::new(version).matches(&package.version))
            }
        };
        self.packages.iter().filter(|request| !is_met(request)).collect()
    }

    /// The packages whose hold has to change. Installing another version drops a hold.
    fn holds(&self, packages: &[Package], state: &State) -> Vec<&str> {
        let differs = |request: &&Request| {
            Some(request.find(packages).is_some_and(|package| package.held)) != self.hold
        };
        let real = self.packages.iter().filter(|request| !state.virtual_names.contains(&request.0));
        real.filter(|_| self.hold.is_some()).filter(differs).map(Request::name).collect()
    }

    fn transaction(&self, requests: &[&Request], runner: &Runner) -> Command {
        let mut command = non_interactive(runner, "apt-get");
        command.args([
            if self.state == Presence::Present { "install" } else { "remove" },
            "-y",
            "-q",
        ]);
        command.args(KEEP_CONFIG.map(|option| format!("-oDpkg::Options::={option}")));
        // Pattern-Only keeps a name such as `python3.1` from being read as a regular expression.
        command.args([
            "-oDpkg::Use-Pty=0",
            "-oDPkg::Lock::Timeout=600",
            "-oAPT::Cmd::Pattern-Only=true",
        ]);
        command.args(
            requests
                .iter()
                .any(|request| request.version().is_some())
                .then_some("--allow-downgrades"),
        );
        command.args(self.hold.map(|_| "--allow-change-held-packages"));
        command.args(requests.iter().map(|request| {
            if self.state == Presence::Present { &request.0 } else { request.name() }
        }));
        command
    }

    /// A mirror can drop a file between the refresh and the download, so that gets a second try.
    fn transact(&self, state: &State, context: &Context) -> Result<()> {
        let runner = &context.runner;
        let transaction = || self.transaction(&self.pending(state), runner);
        let mut finished = runner.try_run(&mut transaction())?;
        if !finished.status.success() && finished.tail.contains("Failed to fetch") {
            let allowed = self.side_effects(&runner.run(transaction().arg("--simulate"))?);
            // Newer lists may bring in a driver, which has not been through the rollout.
            if self.prepare(state, context)? == allowed {
                finished = runner.try_run(&mut transaction())?;
            }
        }
        finished.success("`apt-get`").map(drop)
    }

    /// What apt's simulation does to the driver, the kernel, or packages that nobody named.
    fn side_effects(&self, simulation: &str) -> Option<String> {
        let steps = simulation
            .lines()
            .filter_map(|line| line.split(' ').next().zip(line.split(' ').nth(1)));
        let named = |name: &str| self.packages.iter().any(|request| request.name() == name);
        let effects: Vec<_> = steps
            .filter_map(|step| match step {
                ("Inst", name) if is_driver_or_kernel(name) => Some(format!("installs {name}")),
                ("Remv", name) if is_driver_or_kernel(name) || !named(name) => {
                    Some(format!("removes {name}"))
                }
                _ => None,
            })
            .collect();
        (!effects.is_empty()).then(|| format!("apt {}", effects.join(", ")))
    }
}

impl Resource for Apt {
    type State = State;

    const ROLE: Role = Role::MayDisrupt;
    const NEEDS_ROOT: bool = true;

    fn check(&self) -> Result<()> {
        match self.state == Presence::Absent && self.hold == Some(true) {
            true => Err(Error::new("an absent package can't be held")),
            false => Ok(()),
        }
    }

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::Packages]
    }

    fn observe(&self, Context { runner, .. }: &Context) -> Result<State> {
        let packages = dpkg::packages()?;
        let unfinished = dpkg::has_pending_updates()
            || packages.iter().any(|package| package.state == dpkg::State::Unfinished);
        let mut virtual_names = Vec::new();
        for request in self.packages.iter().filter(|request| request.find(&packages).is_none()) {
            // A name can be both provided and a real package, and then apt installs the real one.
            if packages.iter().any(|package| package.provides.contains(&request.0))
                && runner
                    .try_run(runner.tool("apt-cache").args([
                        "show",
                        "-oDir::Cache::pkgcache=",
                        "-oDir::Cache::srcpkgcache=",
                        &request.0,
                    ]))?
                    .stdout
                    .is_empty()
            {
                virtual_names.push(request.0.clone());
            }
        }
        Ok(State {
            packages,
            interrupted: unfinished && dpkg::lock_holder().is_none(),
            virtual_names,
        })
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let pending = self.pending(state);
        if !pending.is_empty() {
            if state.interrupted {
                diff.change("finish an interrupted dpkg run");
            }
            let describe = |request: &&Request| match request.find(&state.packages) {
                Some(package) => format!("{} (has {})", request.0, package.version),
                None => request.0.clone(),
            };
            let verb = if self.state == Presence::Present { "install" } else { "remove" };
            diff.change(format!(
                "{verb} {}",
                pending.iter().map(describe).collect::<Vec<_>>().join(", ")
            ));
        }
        let holds = self.holds(&state.packages, state);
        if !holds.is_empty() {
            diff.change(format!(
                "{} {}",
                if self.hold == Some(true) { "hold" } else { "unhold" },
                holds.join(", ")
            ));
        }
        // Finishing an interrupted run configures whatever it left, asked for or not.
        let left = state
            .packages
            .iter()
            .filter(|package| !pending.is_empty() && package.state == dpkg::State::Unfinished);
        let mut touched = pending
            .iter()
            .map(|request| request.name())
            .chain(left.map(|package| package.name.as_str()));
        let critical = touched.find(|name| is_driver_or_kernel(name));
        diff.disruptive =
            critical.map(|name| format!("{name} is part of the driver or the kernel"));
        Ok(diff)
    }

    fn prepare(&self, state: &State, Context { runner, .. }: &Context) -> Result<Option<String>> {
        let pending = self.pending(state);
        if pending.is_empty() {
            return Ok(None);
        }
        wait_for_turn(runner)?;
        if state.interrupted {
            // What this can't configure, the install may still mend; if not, it says why.
            runner.try_run(
                non_interactive(runner, "dpkg").args(["--configure", "-a"]).args(KEEP_CONFIG),
            )?;
        }
        // One broken source should not stop packages that come from another.
        let refresh = match self.state {
            Presence::Present => {
                runner.try_run(non_interactive(runner, "apt-get").args(["update", "-q"]))?.stderr
            }
            Presence::Absent => Vec::new(),
        };
        let mut simulation =
            runner.try_run(self.transaction(&pending, runner).arg("--simulate"))?;
        simulation.tail.insert_str(0, &String::from_utf8_lossy(&refresh));
        let simulation = simulation.success("`apt-get`").map_err(|error| {
            error.hint("check names and versions with `apt-cache policy NAME`; to change a held package, set `hold`")
        })?;
        Ok(self.side_effects(&simulation.text()))
    }

    fn apply(&self, state: &State, _: &Diff, context: &Context) -> Result<Outputs> {
        let runner = &context.runner;
        wait_for_turn(runner)?;
        if !self.pending(state).is_empty() {
            self.transact(state, context)?;
        }
        let holds = self.holds(&dpkg::packages()?, state);
        if !holds.is_empty() {
            runner.run(
                runner
                    .tool("apt-mark")
                    .arg(if self.hold == Some(true) { "hold" } else { "unhold" })
                    .args(holds),
            )?;
        }
        Ok(Outputs::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "Package: done\nStatus: hold ok installed\nVersion: 570.1-2\n\n\
        Package: half\nStatus: install ok half-configured\nVersion: 1\n\n\
        Package: gone\nStatus: deinstall ok config-files\nVersion: 1\n";

    fn diff(task: serde_json::Value) -> Diff {
        let state =
            State { packages: dpkg::parse(STATUS), interrupted: false, virtual_names: Vec::new() };
        serde_json::from_value::<Apt>(task).unwrap().diff(&state, &Situation::default()).unwrap()
    }

    #[test]
    fn only_a_configured_package_counts() {
        let diff = diff(serde_json::json!({"packages": ["done=570.*", "half", "gone"]}));
        assert_eq!(diff.summary(), "install half (has 1), gone");
        assert_eq!(diff.disruptive, None);
    }

    #[test]
    fn the_driver_is_disruptive_but_headers_are_not() {
        assert!(diff(serde_json::json!({"packages": ["nvidia-driver-570"]})).disruptive.is_some());
        assert!(
            diff(serde_json::json!({"packages": ["linux-headers-generic"]})).disruptive.is_none()
        );
    }

    #[test]
    fn an_unfinished_driver_makes_any_install_disruptive() {
        let packages =
            dpkg::parse("Package: nvidia-driver-570\nStatus: install ok unpacked\nVersion: 1\n");
        let state = State { packages, interrupted: true, virtual_names: Vec::new() };
        let cmake: Apt = serde_json::from_str(r#"{"packages": ["cmake"]}"#).unwrap();
        assert!(cmake.diff(&state, &Situation::default()).unwrap().disruptive.is_some());
    }

    #[test]
    fn a_name_is_never_an_option_or_a_removal() {
        for text in ["--reinstall", "a b", "vim-", "a=", "a=1 2", ""] {
            assert!(Request::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
