//! All that was read from one host. Any part may have failed, and the rest is still judged.

use std::collections::BTreeMap;

use fabprov_host::facts::health::{Login, Machine};
use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::DriverStatus;
use serde::{Deserialize, Serialize};

use crate::remote::probe::Call;

/// What is `None` was not asked for, or had not come when the run was stopped.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct HostReadings {
    pub machine: Option<Outcome<Machine>>,
    pub login: Option<Outcome<Login>>,
    pub driver: Option<Outcome<DriverStatus>>,
    /// By the port's name.
    pub mtus: Option<Outcome<BTreeMap<String, Outcome<u32>>>>,
    /// Another host's call to an ephemeral port of this one, with the caller's name.
    pub bootstrap: Option<(String, Call)>,
    /// The same, to the port of DeepEP's rendezvous.
    pub rendezvous: Option<(String, Call)>,
    /// The site's own checks, by name.
    #[serde(default)]
    pub site: BTreeMap<String, super::site::Ran>,
}

impl HostReadings {
    pub fn has_deepep(&self) -> bool {
        let login = self.login.as_ref().and_then(|login| login.as_ref().ok());
        login.and_then(|login| login.software.installed()).is_some_and(|it| it.deepep.is_some())
    }

    pub fn runs_a_job(&self) -> bool {
        let Some(Ok(DriverStatus::Working { gpus, .. })) = &self.driver else { return false };
        gpus.iter().flatten().any(|gpu| !gpu.processes.is_empty())
    }
}
