//! What the GPUs of one host gave.

use fabprov_model::bench::gpu::{PeerCopy, Rates, Telemetry, Timing};
use fabprov_model::bench::{Failure, Outcome};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HostReadings {
    pub gpus: Vec<GpuReadings>,
    /// `None` if they were not tried.
    pub peers: Option<Outcome<Vec<PeerCopy>>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct GpuReadings {
    /// `None` if it could not be opened.
    pub rates: Option<Rates>,
    pub timings: Vec<Timing>,
    /// From the burn on.
    pub sustained: Vec<Timing>,
    /// The burn and the copies after it have ended.
    pub is_burnt_in: bool,
    pub telemetry: Option<Telemetry>,
    /// Each with the name of its stage.
    pub failures: Vec<(String, Failure)>,
}
