//! `service`: a systemd unit. With `on_change` it is restarted to pick the change up.

use std::path::Path;

use fabprov_model::error::{Error, Result};
use serde::{Deserialize, Serialize};

use super::{Action, Context, Diff, Lock, Outputs, Resource, Role, Situation};
use crate::system::text::is_plain_name;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Service {
    name: String,
    #[serde(default)]
    state: Wanted,
    enabled: Option<bool>,
    /// Answer a change with a reload, which is not disruptive, instead of a restart.
    #[serde(default)]
    reload: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Wanted {
    #[default]
    Started,
    Stopped,
}

#[derive(Default)]
pub struct Unit {
    exists: bool,
    running: bool,
    /// `None` for a unit that can't be switched, such as a static one.
    enabled: Option<bool>,
    /// Its file has changed since systemd read it.
    outdated: bool,
}

impl Unit {
    fn parse(properties: &str) -> Self {
        let mut unit = Self::default();
        for property in properties.lines().filter_map(|line| line.split_once('=')) {
            match property {
                ("LoadState", state) => unit.exists = state != "not-found",
                ("ActiveState", state) => unit.running = matches!(state, "active" | "reloading"),
                ("UnitFileState", "enabled") => unit.enabled = Some(true),
                ("UnitFileState", "disabled" | "enabled-runtime" | "linked" | "masked") => {
                    unit.enabled = Some(false)
                }
                ("NeedDaemonReload", answer) => unit.outdated = answer == "yes",
                _ => {}
            }
        }
        unit
    }
}

impl Resource for Service {
    type State = Unit;

    const ROLE: Role = Role::MayDisrupt;
    const DISRUPTS_ON_CHANGE: bool = true;
    const NEEDS_ROOT: bool = true;
    const ACTS_WITHOUT_DEBT: bool = true;

    fn check(&self) -> Result<()> {
        match is_plain_name(&self.name, "-_.@:\\") {
            true => Ok(()),
            false => Err(Error::new(format!("{:?} is not the name of a unit", self.name))),
        }
    }

    fn locks(&self, _: &Path) -> Vec<Lock> {
        vec![Lock::Path(Path::new("/etc/systemd/system").join(&self.name))]
    }

    fn observe(&self, Context { runner, .. }: &Context) -> Result<Unit> {
        let properties = "--property=LoadState,ActiveState,UnitFileState,NeedDaemonReload";
        runner
            .run(runner.tool("systemctl").args(["show", properties, &self.name]))
            .map(|text| Unit::parse(&text))
    }

    fn diff(&self, unit: &Unit, situation: &Situation) -> Result<Diff> {
        let name = &self.name;
        if !unit.exists && (self.state == Wanted::Started || self.enabled == Some(true)) {
            return Err(Error::new(format!("this host has no unit named {name}"))
                .hint("name the task that installs it in `after`"));
        }
        let mut diff = Diff::default();
        if unit.outdated {
            diff.also(Action::run("systemctl", &["daemon-reload"]));
        }
        let switch = self.enabled.filter(|wanted| unit.enabled == Some(!wanted));
        let verb = match (self.state, unit.running) {
            (Wanted::Started, false) => Some("start"),
            (Wanted::Started, true) if situation.is_owed() => {
                Some(if self.reload { "reload" } else { "restart" })
            }
            (Wanted::Stopped, true) => Some("stop"),
            _ => None,
        };
        for verb in switch.map(|on| if on { "enable" } else { "disable" }).into_iter().chain(verb) {
            diff.act(format!("{verb} {name}"), Action::run("systemctl", &[verb, name]));
        }
        diff.disruptive = verb
            .filter(|verb| ["restart", "stop"].contains(verb))
            .map(|verb| format!("it {verb}s {name}"));
        diff.if_stuck = Some(self.hint());
        Ok(diff)
    }

    fn apply(&self, _: &Unit, diff: &Diff, context: &Context) -> Result<Outputs> {
        diff.perform(&context.runner)
            .map(|()| Outputs::new())
            .map_err(|error| error.hint(self.hint()))
    }
}

impl Service {
    fn hint(&self) -> String {
        format!("see `journalctl -u {}` on the host", self.name)
    }
}
