//! The benchmarks of one node's GPUs, and what NVML says of them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::pattern::Faults;
use crate::metric::Metric;
use crate::stat::Stat;

/// A speed, and the check of the data that was moved or computed at that speed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub metric: Metric,
    /// The size of the buffer, or of one matrix.
    pub bytes: usize,
    pub stat: Stat,
    pub faults: Faults,
    /// Where `stat` is of the best of several rounds: the speed of the middle one.
    pub typical: Option<f64>,
}

pub type Timings = Vec<Timing>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OpenGpu {
    pub pci: String,
    /// Opens it even if someone is using it.
    pub force: bool,
}

/// What the GPU's own wires can carry, in GB/s.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub memory_pins: f64,
    pub pcie: Option<f64>,
    pub nvlinks: Nvlinks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Nvlinks {
    /// How many the chip has, whether or not anything is plugged into them.
    pub present: u32,
    pub active: u32,
    /// How many of the active ones end at another GPU, not at a switch.
    pub to_gpus: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadTelemetry;

/// Alternates matrix products with the pattern test. Without cuBLAS it is the pattern test alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Burn {
    pub duration: Duration,
    /// Memory to leave free for an RDMA test that runs beside it.
    pub spare_bytes: usize,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Burnt {
    pub timings: Timings,
    pub checksums: Vec<Checksum>,
    /// Of this burn alone.
    pub sensors: Option<Telemetry>,
}

/// Of the result of a product whose inputs are the same on every GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checksum {
    pub metric: Metric,
    /// cuBLAS repeats itself bit for bit only within one version, and on equally many multiprocessors.
    pub cublas: usize,
    pub multiprocessors: i32,
    pub value: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hbm;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PatternTest;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostCopies;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gemm;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PeerCopies {
    pub pci: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PeerCopy {
    /// Positions in the command's list.
    pub from: usize,
    pub to: usize,
    /// Otherwise the driver staged the copy in host memory.
    pub direct: bool,
    pub timing: Timing,
}

/// What the GPU does not report is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Telemetry {
    /// How often the throttle reasons were read.
    pub samples: u32,
    /// In how many samples each was active.
    pub throttled: BTreeMap<Throttle, u32>,
    pub lowest_sm_mhz: Option<u32>,
    pub lowest_memory_mhz: Option<u32>,
    pub highest_celsius: Option<u32>,
    pub highest_watts: Option<u32>,
    /// The best seen, as the link takes a moment to wake.
    pub pcie_generation: Option<u32>,
    pub pcie_width: Option<u32>,
    /// These three count from when the GPU was opened.
    pub pcie_replays: Option<u64>,
    pub corrected_ecc: Option<u64>,
    pub uncorrected_ecc: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Throttle {
    ClocksSetByUser,
    PowerCap,
    HardwareSlowdown,
    SoftwareThermal,
    HardwareThermal,
    PowerBrake,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadStatus {
    pub pci: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum DriverStatus {
    /// NVML refuses a kernel module of another version.
    Mismatched,
    Working {
        /// The newest CUDA that it runs: 12080 is 12.8.
        cuda: Option<i32>,
        /// In the order asked.
        gpus: Vec<Result<GpuStatus, Absent>>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Absent {
    /// This account or container may not open it.
    Forbidden,
    Lost(String),
}

/// What this model of GPU does not have is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GpuStatus {
    pub vbios: Option<String>,
    pub rows: Option<RemappedRows>,
    pub ecc_is_on: Option<bool>,
    /// Since the driver was loaded.
    pub uncorrected_ecc: Option<u64>,
    /// Only the throttle reasons are filled in.
    pub throttle: Telemetry,
    pub pcie_width: Option<u32>,
    /// The best that the GPU and its slot agree on. The current one drops at idle.
    pub best_pcie_generation: Option<u32>,
    pub pcie_replays: Option<u32>,
    pub nvlinks: Nvlinks,
    /// `None` if no active link has a counter that can be read.
    pub nvlink_errors: Option<u64>,
    /// The positions of the GPUs whose memory it may not read.
    pub unreachable_peers: Vec<usize>,
    pub fabric: Option<FabricStatus>,
    #[serde(default)]
    pub fabric_health: FabricHealth,
    #[serde(default)]
    pub recovery: Option<Recovery>,
    /// In watts: the enforced limit, and the default.
    pub power_limits: Option<(u32, u32)>,
    pub mig_is_on: Option<bool>,
    pub persistence_is_on: Option<bool>,
    pub processes: Vec<u32>,
    /// Each reading that failed, with the reason.
    pub unread: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RemappedRows {
    pub corrected: u32,
    pub uncorrected: u32,
    pub pending: bool,
    pub failed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FabricStatus {
    NotStarted,
    InProgress,
    Failed(String),
    /// With the NVLink domain and its partition, where these span hosts.
    Ready(Option<String>),
}

/// NVML's `healthMask`. It is 0 where the driver has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FabricHealth(pub u32);

impl FabricHealth {
    /// A flag has two bits: 0 for not supported, 1 for true and 2 for false.
    pub fn faults(self) -> Vec<&'static str> {
        let flags = [
            (0, "its bandwidth is degraded"),
            (2, "a route is being recovered"),
            (4, "a route is unhealthy"),
            (6, "it is recovering from an access timeout"),
        ];
        let raised = flags.into_iter().filter(|(shift, _)| self.0 >> shift & 3 == 1);
        let configuration = match self.0 >> 8 & 15 {
            0 | 1 => None,
            2 => Some("its system GUID is wrong"),
            3 => Some("its chassis serial number is wrong"),
            4 => Some("it is in no partition"),
            5 => Some("it has too few NVLinks"),
            _ => Some("its configuration is wrong"),
        };
        raised.map(|(_, fault)| fault).chain(configuration).collect()
    }
}

/// What the driver says a GPU needs before it is used again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Recovery {
    Nothing,
    Reset,
    Reboot,
    DrainPeerTraffic,
    DrainAndReset,
    Other(u64),
}

impl From<u64> for Recovery {
    /// By the numbers of `nvmlDeviceGpuRecoveryAction_t`, which Xid 154 prints too.
    fn from(number: u64) -> Self {
        match number {
            0 => Self::Nothing,
            1 => Self::Reset,
            2 => Self::Reboot,
            3 => Self::DrainPeerTraffic,
            4 => Self::DrainAndReset,
            other => Self::Other(other),
        }
    }
}
