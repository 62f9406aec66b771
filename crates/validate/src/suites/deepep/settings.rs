//! The inventory's `[suites.deepep]`.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;
use std::time::Duration;

use fabprov_host::system::files::HostPath;
use fabprov_host::system::text::is_variable_name;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::logs::DEEPEP_METRICS;
use crate::values::{Floors, Time, Tolerance};

/// Each rank gets its own values of these.
const RESERVED: [&str; 4] = ["MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE"];

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "some_tests")]
    pub tests: BTreeSet<Choice>,
    pub launcher: Launcher,
    /// One internode test over all hosts, instead of one for each pair.
    pub all_hosts: bool,
    pub python: Option<HostPath>,
    /// Of the checkout.
    pub path: Option<HostPath>,
    /// Of torch's rendezvous.
    pub port: NonZeroU16,
    #[serde(deserialize_with = "variables")]
    pub env: BTreeMap<String, String>,
    /// Of one test.
    pub deadline: Time,
    /// A test that prints nothing for this long has hung.
    pub silence: Time,
    pub tolerance: Tolerance,
    #[serde(deserialize_with = "floors")]
    pub floors: Floors,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Choice {
    Intranode,
    LowLatency,
    Internode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Launcher {
    Agent,
    Mpirun,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            tests: [Choice::Intranode, Choice::LowLatency, Choice::Internode].into(),
            launcher: Launcher::Agent,
            all_hosts: false,
            python: None,
            path: None,
            port: const { NonZeroU16::new(8361).unwrap() },
            env: BTreeMap::new(),
            deadline: Time(Duration::from_secs(30 * 60)),
            silence: Time(Duration::from_secs(5 * 60)),
            tolerance: Tolerance::default(),
            floors: Floors::default(),
        }
    }
}

fn some_tests<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeSet<Choice>, D::Error> {
    let tests = Some(BTreeSet::deserialize(input)?).filter(|tests| !tests.is_empty());
    tests.ok_or_else(|| D::Error::custom("name at least one of intranode, low-latency, internode"))
}

fn variables<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let env = BTreeMap::<String, String>::deserialize(input)?;
    for (name, value) in &env {
        if RESERVED.contains(&name.as_str()) {
            return Err(D::Error::custom(format!("the suite sets {name} itself")));
        }
        if !is_variable_name(name) || value.contains('\0') {
            return Err(D::Error::custom(format!("{name:?} can't be set in an environment")));
        }
    }
    Ok(env)
}

fn floors<'de, D: Deserializer<'de>>(input: D) -> Result<Floors, D::Error> {
    Floors::among(input, DEEPEP_METRICS)
}
