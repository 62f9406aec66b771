//! The inventory's `[suites.NAME]` tables, and the profile.

use std::collections::BTreeMap;
use std::time::Duration;

use fabprov_fleet::profiles::{Floor, Profile, Profiles, positive};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::metric::Metric;
use super::{deepep, gpu, health, nccl, nccl_tests, rdma};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub suites: SuiteSettings,
    pub profiles: Profiles,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SuiteSettings {
    pub ready_within: ReadyWithin,
    pub gpu: gpu::Settings,
    pub rdma: rdma::Settings,
    pub nccl: nccl::Settings,
    pub health: health::Settings,
    pub deepep: deepep::Settings,
    #[serde(rename = "nccl-tests")]
    pub nccl_tests: nccl_tests::Settings,
}

/// How long after its boot a host may take to bring up its fabric.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(from = "Time")]
pub struct ReadyWithin(pub Duration);

impl Default for ReadyWithin {
    /// What NVIDIA's own monitor allows.
    fn default() -> Self {
        Self(Duration::from_secs(300))
    }
}

impl From<Time> for ReadyWithin {
    fn from(time: Time) -> Self {
        Self(time.0)
    }
}

/// The floors that a user has set for one suite.
#[derive(Clone, Debug, Default)]
pub struct Floors(BTreeMap<Metric, f64>);

impl Floors {
    /// The user's, else the profile's.
    pub fn get(&self, metric: Metric, profile: Option<&Profile>) -> Option<Floor> {
        let own = self.0.get(&metric).map(|&value| Floor { value, source: "inventory".into() });
        own.or_else(|| profile?.floors.get(&metric).cloned())
    }

    /// Refuses a metric of another suite, as that floor would never be applied.
    pub fn among<'de, D: Deserializer<'de>>(input: D, own: &[Metric]) -> Result<Self, D::Error> {
        let floors = BTreeMap::<Metric, Positive>::deserialize(input)?;
        if let Some(metric) = floors.keys().find(|metric| !own.contains(metric)) {
            return Err(D::Error::custom(format!(
                "this suite does not measure {}",
                metric.label()
            )));
        }
        Ok(Self(floors.into_iter().map(|(metric, floor)| (metric, floor.0)).collect()))
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Positive(#[serde(deserialize_with = "positive")] pub f64);

/// How far under the rest of the fleet a figure may be, as a fraction.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "f64")]
pub struct Tolerance(pub f64);

impl Default for Tolerance {
    fn default() -> Self {
        Self(0.1)
    }
}

impl TryFrom<f64> for Tolerance {
    type Error = &'static str;

    fn try_from(value: f64) -> Result<Self, Self::Error> {
        let valid = value > 0.0 && value < 1.0;
        valid.then_some(Self(value)).ok_or("expected a fraction between 0 and 1, such as 0.1")
    }
}

/// A whole number from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "usize")]
pub struct Within<const MIN: usize, const MAX: usize>(pub usize);

impl<const MIN: usize, const MAX: usize> TryFrom<usize> for Within<MIN, MAX> {
    type Error = String;

    fn try_from(value: usize) -> Result<Self, String> {
        let valid = (MIN..=MAX).contains(&value);
        valid.then_some(Self(value)).ok_or_else(|| format!("expected {MIN} to {MAX}, not {value}"))
    }
}

/// A time such as `90s`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub Duration);

impl std::str::FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sensible = Duration::from_millis(1)..=Duration::from_secs(7 * 24 * 3600);
        let time = humantime::parse_duration(text).ok().filter(|time| sensible.contains(time));
        time.map(Self).ok_or_else(|| format!("expected a time from 1ms to 7days, not `{text}`"))
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}
