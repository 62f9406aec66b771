//! `[suites.nccl-tests]`, and the kinds of value that the schedulers' tables share.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::time::Duration;

use fabprov_host::system::text::is_variable_name;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

use crate::logs::NCCL_TESTS_METRICS;
use crate::settings::{Floors, Time, Tolerance, Within};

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

/// One line that no program can take for an option.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Text(String);

impl TryFrom<String> for Text {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match text.is_empty() || text.starts_with('-') || text.contains(char::is_control) {
            true => {
                Err(format!("expected one line of text that does not start with `-`, not {text:?}"))
            }
            false => Ok(Self(text)),
        }
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

/// A number of bytes, or one such as `"8G"`, in powers of 1,024 as nccl-tests has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(u64);

const UNITS: [(&str, u32); 3] = [("G", 30), ("M", 20), ("K", 10)];

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let scaled =
            UNITS.iter().find_map(|(unit, shift)| Some((text.strip_suffix(unit)?, *shift)));
        let (digits, shift) = scaled.unwrap_or((&text, 0));
        let bytes = digits.parse::<u64>().ok().and_then(|number| number.checked_mul(1 << shift));
        let size = bytes.filter(|bytes| (8..=1 << 40).contains(bytes)).map(Self);
        size.ok_or_else(|| format!("expected a size from 8 to \"1024G\", not {value}"))
    }
}

impl std::fmt::Display for Size {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let whole = UNITS.into_iter().find(|(_, shift)| self.0.trailing_zeros() >= *shift);
        let (unit, shift) = whole.unwrap_or(("", 0));
        write!(f, "{}{unit}", self.0 >> shift)
    }
}
