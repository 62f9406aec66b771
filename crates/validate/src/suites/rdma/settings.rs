//! The inventory's `[suites.rdma]`.

use std::time::Duration;

use fabprov_model::bench::pattern::UNIT_BYTES;
use fabprov_model::bench::rdma::{Route, Shape};
use fabprov_model::metric::Metric;
use serde::{Deserialize, Deserializer};

use crate::topology::Node;
use crate::values::{Bytes, Floors, Positive, Time, Tolerance, Within};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub ports: Vec<String>,
    pub line_rate: Option<Positive>,
    pub all_pairs: bool,
    /// A host that is known to be good, which every other meets.
    #[serde(skip)]
    pub against: Option<String>,
    /// How long the links are soaked. By default, as long as the GPUs are.
    pub burn: Option<Time>,
    /// Of each direction's writes.
    pub duration: Time,
    pub message_bytes: Bytes<{ UNIT_BYTES as u64 }, { 1 << 26 }>,
    pub queue_pairs: Within<1, 64>,
    pub depth: Within<1, 1024>,
    pub gid_index: Option<u8>,
    pub service_level: Option<Within<0, 15>>,
    pub traffic_class: Option<u8>,
    pub deadline: Time,
    pub tolerance: Tolerance,
    #[serde(deserialize_with = "floors")]
    pub floors: Floors,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ports: Vec::new(),
            line_rate: None,
            all_pairs: false,
            against: None,
            burn: None,
            duration: Time(Duration::from_secs(2)),
            message_bytes: Bytes(1 << 20),
            queue_pairs: Within(4),
            depth: Within(128),
            gid_index: None,
            service_level: None,
            traffic_class: None,
            deadline: Time(Duration::from_secs(60)),
            tolerance: Tolerance::default(),
            floors: Floors::default(),
        }
    }
}

fn floors<'de, D: Deserializer<'de>>(input: D) -> Result<Floors, D::Error> {
    use Metric::*;
    Floors::among(input, &[RdmaWriteGpu, RdmaWriteHost, RdmaLatencyP50, RdmaLatencyP99])
}

impl Settings {
    pub fn shape(&self) -> Shape {
        let message_bytes = self.message_bytes.0.next_multiple_of(UNIT_BYTES);
        Shape { message_bytes, queue_pairs: self.queue_pairs.0, depth: self.depth.0 }
    }

    /// What is not set is as NCCL would have it on that host: a fabric may give its lossless queue and
    /// its adaptive routing only to the class that jobs use.
    pub(super) fn route(&self, node: &Node) -> Route {
        let env = node.nccl_env();
        let of_jobs = |name: &str| env.get(name)?.parse::<u8>().ok();
        let service_level = self.service_level.map(|level| level.0 as u8);
        Route {
            gid_index: self.gid_index.or(of_jobs("NCCL_IB_GID_INDEX")),
            service_level: service_level
                .or(of_jobs("NCCL_IB_SL").filter(|it| *it < 16))
                .unwrap_or(0),
            traffic_class: self.traffic_class.or(of_jobs("NCCL_IB_TC")).unwrap_or(0),
            avoids_data_direct: of_jobs("NCCL_IB_DATA_DIRECT") == Some(0),
        }
    }
}
