//! What the GPUs of one host gave.

use fabprov_host::facts::health::{KernelLog, Reading};
use fabprov_model::bench::gpu::{Burnt, PeerCopy, Rates, Telemetry, Timing};
use fabprov_model::bench::{Failure, Outcome};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostReadings {
    pub gpus: Vec<GpuReadings>,
    /// `None` if they were not tried.
    pub peers: Option<Outcome<Vec<PeerCopy>>>,
    /// The kernel's log before the burn, and after its latest stretch.
    pub log_before: Option<Outcome<Reading<KernelLog>>>,
    pub log_now: Option<Outcome<Reading<KernelLog>>>,
    /// The seconds into the burn, and the Xids until then.
    pub xid_counts: Vec<(f64, f64)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuReadings {
    /// `None` if it could not be opened.
    pub rates: Option<Rates>,
    pub timings: Vec<Timing>,
    /// From the burn on.
    pub sustained: Vec<Timing>,
    /// The burn and the copies after it have ended.
    pub is_burnt_in: bool,
    /// Each stretch of the burn, with the second at which it ended.
    pub stretches: Vec<(f64, Burnt)>,
    pub telemetry: Option<Telemetry>,
    /// Of the burn.
    pub hot_telemetry: Option<Telemetry>,
    /// Each with the name of its stage.
    pub failures: Vec<(String, Failure)>,
}
