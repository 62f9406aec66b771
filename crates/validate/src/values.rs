//! The kinds of value that the suites' settings share.

use std::collections::BTreeMap;

pub use fabprov_fleet::config::{Interval as Time, Within};
use fabprov_fleet::profiles::{Floor, Profile, positive};
use fabprov_model::metric::Metric;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

const OWN_SOURCE: &str = "inventory";

/// The floors that a user has set for one suite.
#[derive(Clone, Debug, Default)]
pub struct Floors(BTreeMap<Metric, f64>);

impl Floors {
    /// The user's, else the profile's.
    pub fn get(&self, metric: Metric, profile: Option<&Profile>) -> Option<Floor> {
        let own = self.0.get(&metric).map(|&value| Floor { value, source: OWN_SOURCE.into() });
        own.or_else(|| profile?.floors.get(&metric).cloned())
    }

    pub fn metrics(&self) -> impl Iterator<Item = Metric> {
        self.0.keys().copied()
    }

    pub fn is_users(floor: &Floor) -> bool {
        floor.source == OWN_SOURCE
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

/// A number of bytes, or one such as `"8G"` or `"8 GiB"`, in powers of 1,024 as nccl-tests has them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Size(pub u64);

const UNITS: [(&str, u32); 3] = [("G", 30), ("M", 20), ("K", 10)];

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let plain = text.to_ascii_uppercase().replace(' ', "");
        let plain = plain.trim_end_matches('B').trim_end_matches('I');
        let scaled =
            UNITS.iter().find_map(|(unit, shift)| Some((plain.strip_suffix(unit)?, *shift)));
        let (digits, shift) = scaled.unwrap_or((plain, 0));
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

/// A [`Size`] from `MIN` to `MAX`.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "Size")]
pub struct Bytes<const MIN: u64, const MAX: u64>(pub usize);

impl<const MIN: u64, const MAX: u64> TryFrom<Size> for Bytes<MIN, MAX> {
    type Error = String;

    fn try_from(size: Size) -> Result<Self, String> {
        let valid = (MIN..=MAX).contains(&size.0).then_some(Self(size.0 as usize));
        valid.ok_or_else(|| format!("expected {} to {}, not {size}", Size(MIN), Size(MAX)))
    }
}
