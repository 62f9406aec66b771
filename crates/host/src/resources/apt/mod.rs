//! `apt`: Debian packages, installed, removed or held, and never with a question.

mod deb;
pub(super) mod get;
mod latest;

use std::collections::BTreeMap;
use std::path::Path;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use self::deb::{Deb, DebFile};
use self::get::{AptGet, Simulation, Transaction};
use super::{Context, Diff, Lock, Outputs, Resource, Role, Situation};
use crate::system::dpkg;
use crate::system::dpkg::Package;
use crate::system::fetch::Checksum;
use crate::system::process::Runner;
use crate::system::text::is_plain_name;

/// Packages that running GPU jobs depend on.
const DRIVER_AND_KERNEL: &[&str] = &[
    "linux-image-*",
    "linux-modules-*",
    "linux-generic*",
    "linux-nvidia*",
    "nvidia-driver*",
    "nvidia-dkms*",
    "nvidia-kernel*",
    "nvidia-open*",
    "nvidia-tesla*",
    "libnvidia-tesla*",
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

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Apt {
    #[serde(default)]
    packages: Vec<Request>,
    deb: Option<Deb>,
    sha256: Option<Checksum>,
    #[serde(default)]
    state: Wanted,
    hold: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Wanted {
    #[default]
    Present,
    Latest,
    Absent,
}

/// `name`, `name:architecture` or `name=version`, where the version may end in `*`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Request(String);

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
    /// `packages`, or the one in `deb`.
    requests: Vec<Request>,
    deb: Option<DebFile>,
    packages: dpkg::Packages,
    interrupted: bool,
    /// The requested names that are only other packages' `Provides`.
    virtual_names: Vec<String>,
    /// With `latest`, the version to which apt would move each package that is behind.
    newer: BTreeMap<String, String>,
    /// Only in a plan, and in an apply that keeps to one.
    simulation: Option<Simulation>,
}

impl State {
    fn is_named(&self, name: &str) -> bool {
        self.requests.iter().any(|request| request.name() == name)
    }

    fn refuse_unplanned_removals(&self, fresh: &Simulation) -> Result<()> {
        let planned = self.simulation.clone().unwrap_or_default();
        let is_new = |name: &&String| !planned.removes.contains(name) && !self.is_named(name);
        fresh.removes.iter().find(is_new).map_or(Ok(()), |name| {
            Err(Error::new(format!("apt would also remove {name}, which it did not say before"))
                .hint("no package was changed; plan again to see all that it removes"))
        })
    }

    /// What apt would do to the driver, the kernel, or packages that nobody named.
    fn side_effects(&self, simulation: &Simulation) -> Option<String> {
        let installs = simulation.installs.iter().filter(|(name, _)| is_driver_or_kernel(name));
        let removes = simulation
            .removes
            .iter()
            .filter(|name| is_driver_or_kernel(name) || !self.is_named(name));
        let effects: Vec<_> = removes
            .map(|name| format!("removes {name}"))
            .chain(installs.map(|(name, _)| format!("installs {name}")))
            .collect();
        (!effects.is_empty()).then(|| format!("apt {}", effects.join(", ")))
    }
}

fn is_driver_or_kernel(name: &str) -> bool {
    DRIVER_AND_KERNEL.iter().any(|pattern| WildMatch::new(pattern).matches(name))
}

/// A name can be both provided and a real package, and then apt installs the real one.
fn is_only_provided(request: &Request, packages: &[Package], runner: &Runner) -> Result<bool> {
    if !packages.iter().any(|package| package.provides.contains(&request.0)) {
        return Ok(false);
    }
    let apt = AptGet::read_only(runner)?;
    Ok(runner.try_run(apt.command("apt-cache").args(["show", &request.0]))?.stdout.is_empty())
}

impl Apt {
    /// The requests that the host does not meet.
    fn pending<'a>(&self, state: &'a State) -> Vec<&'a Request> {
        let is_met = |request: &Request| match (self.state, request.find(&state.packages)) {
            (Wanted::Absent, found) => found.is_none(),
            (_, None) => state.virtual_names.contains(&request.0),
            (_, Some(package)) => {
                package.state == dpkg::State::Installed
                    && !state.newer.contains_key(package.name.as_str())
                    && request
                        .version()
                        .is_none_or(|version| WildMatch::new(version).matches(&package.version))
            }
        };
        state.requests.iter().filter(|request| !is_met(request)).collect()
    }

    /// The packages whose hold has to change. Installing another version drops a hold.
    fn holds<'a>(&self, packages: &[Package], state: &'a State) -> Vec<&'a str> {
        let Some(hold) = self.hold else { return Vec::new() };
        let differs =
            |request: &&Request| request.find(packages).is_some_and(|package| package.held) != hold;
        let real =
            state.requests.iter().filter(|request| !state.virtual_names.contains(&request.0));
        real.filter(differs).map(Request::name).collect()
    }

    fn transaction(&self, state: &State, context: &Context) -> Result<Transaction> {
        let pending = self.pending(state);
        let mut transaction = Transaction {
            may_downgrade: pending.iter().any(|request| request.version().is_some()),
            may_change_held: self.hold.is_some(),
            ..Transaction::default()
        };
        for request in pending {
            match (self.state, &state.deb) {
                (Wanted::Absent, _) => transaction.remove.push(request.name().into()),
                (_, None) => transaction.install.push(request.0.clone()),
                (_, Some(deb)) => {
                    transaction.install.push(deb.path(context)?.display().to_string())
                }
            }
        }
        Ok(transaction)
    }

    fn simulate(&self, apt: &AptGet, transaction: &Transaction) -> Result<Simulation> {
        apt.simulate(transaction).map_err(|error| match self.hold {
            Some(_) => error.hint("check names and versions with `apt-cache policy NAME`"),
            None => error.hint("check names and versions with `apt-cache policy NAME`; to change or replace a held package, set `hold`"),
        })
    }

    /// What a plan learns from apt. While dpkg is at work or half done, apt's answer would mislead.
    fn preview(&self, state: &State, context: &Context) -> Result<Option<Simulation>> {
        let is_unsettled = state.interrupted || dpkg::lock_holder().is_some();
        if self.pending(state).is_empty() || is_unsettled {
            return Ok(None);
        }
        let mut apt = AptGet::read_only(&context.runner)?;
        let transaction = self.transaction(state, context)?;
        apt.with_good_lists(|apt| self.simulate(apt, &transaction)).map(Some)
    }

    /// A mirror can drop a file between the refresh and the download, so that gets a second try.
    fn transact(&self, state: &State, context: &Context) -> Result<()> {
        let apt = AptGet::new(&context.runner)?;
        let transaction = self.transaction(state, context)?;
        let mut finished = apt.try_run(&transaction)?;
        if !finished.status.success() && finished.tail.contains("Failed to fetch") {
            let allowed = state.side_effects(&apt.simulate(&transaction)?);
            // Newer lists may bring in a driver, which has not been through the rollout.
            if self.prepare(state, context)? == allowed {
                finished = apt.try_run(&transaction)?;
            }
        }
        finished.success("`apt-get`").map(drop)
    }
}

impl Resource for Apt {
    type State = State;

    const ROLE: Role = Role::MayDisrupt;
    const NEEDS_ROOT: bool = true;
    const MAY_BE_EMPTY: &'static [&'static str] = &["packages"];

    fn check_keys(has: &dyn Fn(&str) -> bool) -> Result<()> {
        match (has("packages"), has("deb"), has("sha256")) {
            (true, true, _) | (false, false, _) => {
                Err(Error::new("an `apt` task has either `packages` or `deb`"))
            }
            (_, false, true) => Err(Error::new("`sha256` is for a `deb`")),
            _ => Ok(()),
        }
    }

    fn check(&self) -> Result<()> {
        if self.state == Wanted::Absent && self.hold == Some(true) {
            return Err(Error::new("an absent package can't be held"));
        }
        let is_pinned = self.packages.iter().any(|request| request.version().is_some());
        if self.state == Wanted::Latest && (is_pinned || self.deb.is_some()) {
            return Err(Error::new("`latest` goes with no version and no `deb`")
                .hint("to pin a version, leave `state` out"));
        }
        Ok(())
    }

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::Packages]
    }

    fn observe(&self, context: &Context) -> Result<State> {
        let packages = dpkg::packages()?;
        let mut requests = self.packages.clone();
        let deb = self.deb.clone().map(|deb| DebFile::new(deb, self.sha256.clone()));
        if let Some(deb) = &deb {
            requests.push(deb.package(context)?);
        }
        let mut virtual_names = Vec::new();
        for request in requests.iter().filter(|request| request.find(&packages).is_none()) {
            if is_only_provided(request, &packages, &context.runner)? {
                virtual_names.push(request.0.clone());
            }
        }
        let interrupted = get::was_interrupted(&packages);
        let mut newer = BTreeMap::new();
        if self.state == Wanted::Latest {
            let installed = requests.iter().filter_map(|request| request.find(&packages));
            let movable = installed.filter(|package| !package.held || self.hold.is_some());
            newer = latest::newer_versions(&Vec::from_iter(movable), context)?;
        }
        let mut state =
            State { requests, deb, packages, interrupted, virtual_names, newer, simulation: None };
        let Situation { applying, has_plan, .. } = context.situation;
        if !applying || has_plan {
            state.simulation = self.preview(&state, context)?;
        }
        if let Some(deb) =
            state.deb.as_ref().filter(|_| applying && self.pending(&state).is_empty())
        {
            deb.discard_download()?;
        }
        Ok(state)
    }

    fn diff(&self, state: &State, _: &Situation) -> Result<Diff> {
        let mut diff = Diff::default();
        let pending = self.pending(state);
        if !pending.is_empty() {
            if state.interrupted {
                diff.change("finish an interrupted dpkg run");
            }
            let describe = |request: &&Request| match request.find(&state.packages) {
                Some(package) => match state.newer.get(package.name.as_str()) {
                    Some(newer) => format!("{}={newer} (has {})", request.0, package.version),
                    None => format!("{} (has {})", request.0, package.version),
                },
                None => request.0.clone(),
            };
            let verb = if self.state != Wanted::Absent { "install" } else { "remove" };
            diff.change(format!(
                "{verb} {}",
                pending.iter().map(describe).collect::<Vec<_>>().join(", ")
            ));
        }
        if let Some(simulation) = &state.simulation {
            let mut others = simulation.removes.clone();
            others.retain(|name| !state.is_named(name));
            if !others.is_empty() {
                diff.change(format!("apt also removes {}", others.join(", ")));
            }
        }
        let holds = self.holds(&state.packages, state);
        if let Some(hold) = self.hold.filter(|_| !holds.is_empty()) {
            diff.change(format!("{} {}", get::hold_verb(hold), holds.join(", ")));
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
        diff.disruptive = match touched.find(|name| is_driver_or_kernel(name)) {
            Some(name) => Some(format!("{name} is part of the driver or the kernel")),
            None => state.simulation.as_ref().and_then(|simulation| state.side_effects(simulation)),
        };
        Ok(diff)
    }

    fn prepare(&self, state: &State, context: &Context) -> Result<Option<String>> {
        let runner = &context.runner;
        if self.pending(state).is_empty() {
            return Ok(None);
        }
        get::wait_for_turn(runner)?;
        if state.interrupted {
            get::finish_interrupted_run(runner)?;
        }
        let mut apt = AptGet::new(runner)?;
        if self.state != Wanted::Absent {
            apt.refresh()?;
        }
        let transaction = self.transaction(state, context)?;
        if self.state == Wanted::Latest {
            latest::refuse_partial_lists(&apt, &transaction.install)?;
        }
        let simulation = self.simulate(&apt, &transaction)?;
        // Otherwise it has yet to pass the gate, and is looked at again with the new lists.
        if context.situation.has_plan && context.situation.may_disrupt {
            state.refuse_unplanned_removals(&simulation)?;
        }
        Ok(state.side_effects(&simulation))
    }

    fn apply(&self, state: &State, _: &Diff, context: &Context) -> Result<Outputs> {
        get::wait_for_turn(&context.runner)?;
        if !self.pending(state).is_empty() {
            self.transact(state, context)?;
        }
        let holds = self.holds(&dpkg::packages()?, state);
        get::set_holds(&context.runner, &holds, self.hold == Some(true))?;
        Ok(Outputs::new())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STATUS: &str = "Package: done\nStatus: hold ok installed\nVersion: 570.1-2\n\n\
        Package: half\nStatus: install ok half-configured\nVersion: 1\n\n\
        Package: gone\nStatus: deinstall ok config-files\nVersion: 1\n";

    fn diff_on(status: &str, interrupted: bool, task: serde_json::Value) -> Diff {
        let apt: Apt = serde_json::from_value(task).unwrap();
        let state = State {
            newer: BTreeMap::new(),
            requests: apt.packages.clone(),
            deb: None,
            packages: dpkg::parse(status),
            interrupted,
            virtual_names: Vec::new(),
            simulation: None,
        };
        apt.diff(&state, &Situation::default()).unwrap()
    }

    fn diff(task: serde_json::Value) -> Diff {
        diff_on(STATUS, false, task)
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
        let status = "Package: nvidia-driver-570\nStatus: install ok unpacked\nVersion: 1\n";
        let diff = diff_on(status, true, serde_json::json!({"packages": ["cmake"]}));
        assert!(diff.disruptive.is_some());
    }

    #[test]
    fn a_name_is_never_an_option_or_a_removal() {
        for text in ["--reinstall", "a b", "vim-", "a=", "a=1 2", ""] {
            assert!(Request::try_from(text.to_owned()).is_err(), "{text}");
        }
    }
}
