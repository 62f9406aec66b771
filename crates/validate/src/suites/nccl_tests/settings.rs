//! `[suites.nccl-tests]`, and the kinds of value that the schedulers' tables share.

use std::collections::BTreeMap;
use std::time::Duration;

use fabprov_fleet::config::Text;
use fabprov_fleet::profiles::Profiles;
use fabprov_host::system::text::is_variable_name;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::logs::NCCL_TESTS_METRICS;
use crate::values::{Floors, Size, Time, Tolerance, Within};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub(super) program: Option<Text>,
    pub(super) mpirun: Option<Text>,
    /// Of each node.
    pub(super) gpus: Option<Within<1, 64>>,
    pub(super) min_bytes: Size,
    pub(super) max_bytes: Size,
    pub(super) iterations: Within<1, 1_000_000>,
    #[serde(deserialize_with = "variables")]
    pub(super) env: BTreeMap<String, String>,
    /// Of each job, from when it starts.
    pub(super) deadline: Time,
    start_timeout: Option<Time>,
    pub(super) tolerance: Tolerance,
    #[serde(deserialize_with = "floors")]
    pub(super) floors: Floors,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            program: None,
            mpirun: None,
            gpus: None,
            min_bytes: Size(1 << 20),
            max_bytes: Size(8 << 30),
            iterations: Within(20),
            env: BTreeMap::new(),
            deadline: Time(Duration::from_secs(30 * 60)),
            start_timeout: None,
            tolerance: Tolerance::default(),
            floors: Floors::default(),
        }
    }
}

/// All that a launcher is given of the inventory, besides its own table.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub suite: &'a Settings,
    pub profiles: &'a Profiles,
}

impl Settings {
    pub(super) fn start_timeout(&self) -> Duration {
        self.start_timeout.unwrap_or(self.deadline).0
    }
}

fn floors<'de, D: Deserializer<'de>>(input: D) -> Result<Floors, D::Error> {
    Floors::among(input, NCCL_TESTS_METRICS)
}

fn variables<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let variables = BTreeMap::<String, String>::deserialize(input)?;
    match variables.keys().find(|name| !is_variable_name(name)) {
        Some(name) => Err(D::Error::custom(format!("{name:?} can't be the name of a variable"))),
        None => Ok(variables),
    }
}
