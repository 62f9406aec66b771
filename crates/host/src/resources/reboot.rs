//! `reboot`: for a debt, for upstream `modprobe` options that are not live, or for an upstream
//! `nvidia` module of which another version is installed than is loaded.
//!
//! What a reboot is for is written down before it, and checked after it. If it did not help, the
//! record keeps later runs from trying the same thing again.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::initramfs::Image;
use super::{Context, Diff, Modprobe, Outputs, Resource, Role, Situation};
use crate::facts::stack::{Stack, Stale};
use crate::facts::{gpus, ports};
use crate::system::modules::Config;
use crate::system::{boot, files, modules, read_value, sha256, state_dir};

/// sshd can be up well before the driver is loaded and the links have trained.
const SETTLE_TIME: Duration = Duration::from_secs(180);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Reboot {}

#[derive(Serialize, Deserialize)]
struct Attempt {
    from_boot: String,
    /// The tasks whose modules were loaded, and so must be again.
    modules: Vec<Modprobe>,
    /// A hash of everything that decides the modules' options.
    setup: String,
    gpus: usize,
    active_ports: Vec<String>,
}

pub struct State {
    stale: Vec<String>,
    /// What is still wrong after an earlier reboot with this same setup.
    tried: Option<Error>,
    /// Why a reboot would do harm.
    danger: Option<Error>,
    attempt: Attempt,
}

fn record_path(task: &str) -> PathBuf {
    state_dir().join("reboots").join(format!("{task}.json"))
}

/// A software port is made by a task, so it is not expected back by itself.
fn active_ports() -> Vec<String> {
    let ports = ports::read(Path::new("/")).into_iter();
    ports
        .filter(|port| port.state == ports::State::Active && port.pci.is_some())
        .map(|port| port.name())
        .collect()
}

/// Empty unless one of the modules is NVIDIA's.
fn stale_driver(modules: &[Modprobe]) -> Vec<Stale> {
    let has_driver = modules.iter().any(|task| task.module == "nvidia");
    if has_driver { Stack::read(Path::new("/")).stale() } else { Vec::new() }
}

fn old_driver(stale: &[Stale]) -> Option<String> {
    stale.iter().find(|stale| matches!(stale, Stale::Loaded { .. })).map(Stale::to_string)
}

/// A host with no image of its own boots from elsewhere, which is not judged here.
fn danger(driver: &[Stale], applying: bool) -> Option<Error> {
    let no_module = driver.iter().find(|stale| matches!(stale, Stale::NoModule { .. }));
    let no_module = no_module.map(|why| {
        Error::new(why).hint(
            "install that kernel's headers and run `dkms autoinstall -k KERNEL`, or remove it",
        )
    });
    let broken_image = || {
        Some(
            Image::of_next_boot(applying)
                .ok()?
                .damage()?
                .hint("put an `initramfs` task before the reboot, or rebuild it by hand"),
        )
    };
    no_module.or_else(broken_image).map(|error| error.context("refusing to reboot"))
}

/// Why options that are in modprobe.d did not reach the module.
fn likely_cause(task: &Modprobe) -> String {
    let module = modules::canonical(&task.module);
    if task.blocks() {
        return "something loads it by name, or the initramfs holds no blacklist for it".into();
    }
    let command_line = read_value("/proc/cmdline").unwrap_or_default();
    let overrides = |word: &&str| {
        word.split_once('.').is_some_and(|(name, option)| {
            modules::canonical(name) == module
                && task.declared().contains_key(&modules::split_option(option).0)
        })
    };
    if let Some(word) = command_line.split_whitespace().find(overrides) {
        return format!(
            "the kernel's command line sets {word}, which overrides modprobe.d; remove it from the boot loader"
        );
    }
    let host = Config::of_host();
    if let Ok(image) = Image::of_next_boot(false)
        && let Some(fault) = image.faults(std::slice::from_ref(task), &host).first()
    {
        return format!(
            "the initramfs is stale ({fault}); put an `initramfs` task between the options and the reboot"
        );
    }
    let installs = |line: &str| {
        line.split_whitespace().take(2).map(modules::canonical).eq(["install", &module])
            && !line.contains("$CMDLINE_OPTS")
    };
    match host.0.iter().find(|file| file.text().lines().any(installs)) {
        Some(file) => format!(
            "{} loads {module} with an `install` command, which drops its options",
            file.path.display()
        ),
        None => format!(
            "the configuration is right, so {module} is loaded in some other way, or refuses the value; see `dmesg`"
        ),
    }
}

impl Attempt {
    /// What should have come back and has not. Waiting may help.
    fn missing(&self, host: &str) -> Option<Error> {
        let unloaded = self.modules.iter().filter(|task| task.is_missing());
        let mut missing: Vec<_> =
            unloaded.map(|task| format!("the module {} is not loaded", task.module)).collect();
        let gpus = gpus::read(Path::new("/")).len();
        if gpus < self.gpus {
            missing.push(format!("only {gpus} of {} GPUs are there", self.gpus));
        }
        let active = active_ports();
        let down: Vec<_> =
            self.active_ports.iter().filter(|port| !active.contains(port)).cloned().collect();
        missing.extend(match &down[..] {
            [] => None,
            [port] => Some(format!("the port {port} is not active")),
            _ => Some(format!("the ports {} are not active", down.join(", "))),
        });
        (!missing.is_empty()).then(|| {
            Error::new(format!("after the reboot, {}", missing.join(", and "))).hint(format!(
                "see `dmesg` on the host; to go on with it as it is, apply with --accept-broken {host}"
            ))
        })
    }

    /// An option that the loaded module still lacks. Waiting can't help.
    fn ineffective(&self) -> Option<Error> {
        if let Some(old) = old_driver(&stale_driver(&self.modules)) {
            return Some(Error::new(format!("after the reboot, {old}"))
                .hint("fabprov will not reboot again for this; look for an old copy in the initramfs, or a container that loads its own"));
        }
        self.modules.iter().find_map(|task| {
            let stale = task.stale_options().filter(|stale| !stale.is_empty())?;
            Some(Error::new(format!("after the reboot, {}: {}", stale.join(", and "), likely_cause(task)))
                .hint("fabprov will not reboot again for the same configuration; fix the cause, and reboot by hand if that is outside modprobe.d and the initramfs"))
        })
    }
}

impl Resource for Reboot {
    type State = State;

    const ROLE: Role = Role::Reboot;
    const SEES_MODULES: bool = true;
    const NEEDS_ROOT: bool = true;
    const ACTS_WITHOUT_DEBT: bool = true;

    fn check_keys(has: &dyn Fn(&str) -> bool) -> Result<()> {
        match has("retries") {
            true => Err(Error::new("a reboot is never retried")
                .hint("remove `retries`; `timeout` sets how long to wait")),
            false => Ok(()),
        }
    }

    fn observe(&self, Context { situation, .. }: &Context) -> Result<State> {
        let judged: Vec<_> = situation
            .modules
            .iter()
            .filter_map(|task| Some((task, task.stale_options()?)))
            .collect();
        // The options of a module that this boot loads for the first time are checked too.
        let is_judged = |task: &&Modprobe| judged.iter().any(|(it, _)| it.module == task.module);
        let modules: Vec<_> = situation.modules.iter().filter(is_judged).cloned().collect();
        let mut stale = Vec::new();
        for reason in judged.iter().flat_map(|(_, reasons)| reasons) {
            if !stale.contains(reason) {
                stale.push(reason.clone());
            }
        }
        let earlier = files::read_json::<Attempt>(&record_path(&situation.task));
        let driver = stale_driver(&modules);
        stale.extend(old_driver(&driver));
        let mut attempt = Attempt {
            from_boot: boot::id(),
            modules,
            setup: String::new(),
            gpus: 0,
            active_ports: Vec::new(),
        };
        if stale.is_empty() && earlier.is_none() && !situation.is_owed() {
            return Ok(State { stale, tried: None, danger: None, attempt });
        }
        let host = Config::of_host();
        let image_faults = || {
            Image::of_next_boot(situation.applying)
                .map(|image| image.faults(&situation.modules, &host))
                .ok()
        };
        let image_faults = (!situation.modules.is_empty()).then(image_faults);
        let configs = host
            .0
            .iter()
            .filter(|file| situation.modules.iter().any(|task| file.text().contains(&task.module)));
        let mut setup = vec![
            json!(situation.modules),
            json!(configs.collect::<Vec<_>>()),
            json!(image_faults),
            json!(old_driver(&driver)),
        ];
        // Where the driver did not load, another version of it is something new to try.
        if attempt.modules.iter().any(|task| task.module == "nvidia" && task.is_missing()) {
            setup.push(json!(Stack::read(Path::new("/")).at_next_boot()));
        }
        attempt.setup = sha256(json!(setup).to_string());
        (attempt.gpus, attempt.active_ports) = (gpus::read(Path::new("/")).len(), active_ports());

        let earlier = earlier.filter(|earlier| earlier.from_boot != attempt.from_boot);
        let tried = earlier.as_ref().and_then(|earlier| {
            let is_same = earlier.setup == attempt.setup;
            // What the last reboot lost is still a failure, unless there is something new to try.
            let missing =
                || earlier.missing(&situation.host).filter(|_| is_same || stale.is_empty());
            earlier
                .ineffective()
                .filter(|_| is_same)
                .or_else(|| missing().filter(|_| !situation.accepts_losses))
        });
        if let Some(earlier) = earlier.filter(|_| !situation.accepts_losses) {
            attempt.gpus = attempt.gpus.max(earlier.gpus);
            let lost: Vec<_> = earlier
                .active_ports
                .into_iter()
                .filter(|port| !attempt.active_ports.contains(port))
                .collect();
            attempt.active_ports.extend(lost);
        }
        if tried.is_none() && stale.is_empty() && !situation.is_owed() && situation.applying {
            files::remove(&record_path(&situation.task))?;
        }
        Ok(State { stale, tried, danger: danger(&driver, situation.applying), attempt })
    }

    fn diff(&self, state: &State, situation: &Situation) -> Result<Diff> {
        let mut reasons = state.stale.clone();
        match &state.tried {
            _ if situation.is_owed() => reasons.insert(0, situation.debt()),
            Some(error) => return Err(error.clone()),
            None => {}
        }
        let mut diff = Diff::default();
        if !reasons.is_empty() {
            state.danger.clone().map_or(Ok(()), Err)?;
            diff.change(format!("reboot ({})", reasons.join("; ")));
            diff.disruptive = Some("it reboots the host".into());
        }
        Ok(diff)
    }

    fn apply(
        &self,
        state: &State,
        _: &Diff,
        Context { runner, situation }: &Context,
    ) -> Result<Outputs> {
        files::write_json(&record_path(&situation.task), &state.attempt)?;
        nix::unistd::sync();
        let finished = runner.try_run(&mut runner.tool("reboot"))?;
        // The shutdown that it began may be what ends it.
        if finished.status.code().is_some() {
            finished.success("`reboot`")?;
        }
        Ok(Outputs::new())
    }

    fn confirm(&self, Context { runner, situation }: &Context) -> Result<()> {
        let attempt: Attempt =
            files::read_json(&record_path(&situation.task)).ok_or_else(|| {
                Error::new(format!(
                    "{} did not survive the reboot, so other changes may not have either",
                    record_path(&situation.task).display()
                ))
                .hint("this host seems to boot from an image: change that image instead")
            })?;
        let began = Instant::now();
        while let Some(missing) = attempt.missing(&situation.host) {
            if began.elapsed() > SETTLE_TIME || runner.time_left().is_zero() {
                return Err(missing);
            }
            runner.report(format!("waiting: {missing}"));
            std::thread::sleep(Duration::from_secs(1));
        }
        attempt.ineffective().map_or_else(|| files::remove(&record_path(&situation.task)), Err)
    }
}
