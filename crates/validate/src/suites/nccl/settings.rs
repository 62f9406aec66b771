//! The inventory's `[suites.nccl]`.

use std::collections::BTreeMap;
use std::time::Duration;

use fabprov_model::metric::Metric;
use serde::{Deserialize, Deserializer};

use crate::values::{Bytes, Floors, Time, Tolerance};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub max_bytes: Bytes<{ 1 << 20 }, { 1 << 36 }>,
    pub env: BTreeMap<String, String>,
    pub deadline: Time,
    pub tolerance: Tolerance,
    #[serde(deserialize_with = "floors")]
    pub floors: Floors,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_bytes: Bytes(8 << 30),
            env: BTreeMap::new(),
            deadline: Time(Duration::from_secs(300)),
            tolerance: Tolerance::default(),
            floors: Floors::default(),
        }
    }
}

fn floors<'de, D: Deserializer<'de>>(input: D) -> Result<Floors, D::Error> {
    use Metric::*;
    let own = [
        NodeAllReduce,
        NodeAllToAll,
        PairAllReduce,
        FleetAllReduce,
        CrossDomainAllReduce,
        RingAllReduce,
        FleetAllToAll,
    ];
    Floors::among(input, &own)
}
