//! What an `apply` or a `validate` found and did, as it is stored. Every later release must read
//! these types as they are here: add fields with defaults, and rename none.

mod baseline;
mod compare;
pub mod readings;
mod store;
mod stored_fleet;

pub use baseline::{Baseline, BaselineSettings};
pub use compare::{Comparison, FigureChange, Key, figures};
pub use fabprov_fleet::report::{HostReport, Outcome, Service, Status, TaskReport, UnpaidDebt};
pub use fabprov_fleet::states::{Difference, StateId, States};
use fabprov_validate::Validation;
use serde::{Deserialize, Serialize};
pub use store::{Recorder, Retention, Store};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub id: u32,
    pub command: Command,
    /// The release that made it.
    pub version: String,
    /// RFC 3339, in UTC.
    pub started: String,
    pub seconds: f64,
    pub ending: Ending,
    pub exit_code: Option<u8>,
    pub hosts: Vec<HostReport>,
    pub states: States,
    /// Absent if no suite ran.
    pub validation: Option<Validation>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    #[default]
    Apply,
    Validate,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    #[default]
    Running,
    Finished,
    Interrupted,
}

impl Run {
    pub fn begin(id: u32, command: Command) -> Self {
        let started = humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string();
        Self { id, command, started, version: env!("CARGO_PKG_VERSION").into(), ..Self::default() }
    }

    pub fn host(&self, name: &str) -> Option<&HostReport> {
        self.hosts.iter().find(|host| host.name == name)
    }

    /// How the run changed a host. Empty if either state could not be read.
    pub fn state_changes(&self, host: &HostReport) -> Vec<Difference> {
        match (&host.before, &host.after) {
            (Some(before), Some(after)) => self.states.differences(before, &self.states, after),
            _ => Vec::new(),
        }
    }

    /// How `host`, as this run left it, differs from `other_host` as `other` left it.
    pub fn differences_to(
        &self,
        host: &str,
        other: &Self,
        other_host: &str,
    ) -> Option<Vec<Difference>> {
        let (own, theirs) =
            (self.host(host)?.after.as_ref()?, other.host(other_host)?.after.as_ref()?);
        Some(self.states.differences(own, &other.states, theirs))
    }
}
