//! Benchmarks of one node's GPUs.

mod gemm;
mod memory;
mod peers;
mod status;
mod telemetry;

use std::time::{Duration, Instant};

pub use gemm::{Gemm, Product};
pub use memory::{Hbm, HostCopies, PatternTest};
pub use peers::{PeerCopies, PeerCopy};
use serde::{Deserialize, Serialize};
pub use status::{Absent, DriverStatus, FabricStatus, GpuStatus, ReadStatus, RemappedRows};
pub use telemetry::{Telemetry, Throttle, require_idle};

use super::{
    State, cuda::Gpu, libraries::Library, messages::Outcome, opened, pattern::Faults, stat::Stat,
};
use crate::metric::Metric;

/// A speed, and the check of the data that was moved or computed at that speed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub metric: Metric,
    /// The size of the buffer, or of one matrix.
    pub bytes: usize,
    pub stat: Stat,
    pub faults: Faults,
}

pub type Timings = Vec<Timing>;

fn gigabytes_per_second(bytes: usize, seconds: Vec<f64>) -> Outcome<Stat> {
    Ok(Stat::of(seconds.into_iter().map(|seconds| bytes as f64 / seconds / 1e9))?)
}

pub struct Monitored {
    gpu: Gpu,
    monitor: Outcome<telemetry::Monitor>,
}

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
}

impl OpenGpu {
    pub fn run(self, state: &mut State) -> Outcome<Rates> {
        require_idle(&self.pci, self.force)?;
        let gpu = Gpu::open(&self.pci)?;
        let monitor = telemetry::Monitor::new(&self.pci);
        let pcie = monitor.as_ref().ok().and_then(telemetry::Monitor::pcie_rate);
        let rates = Rates { memory_pins: gpu.pin_rate()?, pcie };
        state.gpu = Some(Monitored { gpu, monitor });
        Ok(rates)
    }
}

/// Runs `load` on the open GPU while its sensors are sampled.
fn under_load<T>(state: &mut State, load: impl FnOnce(&Gpu) -> Outcome<T>) -> Outcome<T> {
    let Monitored { gpu, monitor } = opened(&mut state.gpu, "a GPU")?;
    match monitor {
        Ok(monitor) => monitor.sample_during(|| load(gpu)),
        Err(_) => load(gpu),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadTelemetry;

impl ReadTelemetry {
    pub fn run(self, state: &mut State) -> Outcome<Telemetry> {
        opened(&mut state.gpu, "a GPU")?.monitor.as_ref().map_err(Clone::clone)?.read()
    }
}

/// Alternates matrix products with the pattern test. Without cuBLAS it is the pattern test alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Burn {
    pub duration: Duration,
}

impl Burn {
    const PRODUCTS_A_TURN: usize = 500;

    pub fn run(self, state: &mut State) -> Outcome<Timings> {
        under_load(state, |gpu| {
            let product = Library::Cublas.require().ok().map(|()| Product::new(gpu, gemm::SIDE));
            let product = product.transpose()?;
            let memory = memory::FreeMemory::take(gpu)?;
            let (mut products, mut passes) = (Vec::new(), Vec::new());
            let start = Instant::now();
            while passes.is_empty() || start.elapsed() < self.duration {
                if let Some(product) = &product {
                    products.push(product.measure(Self::PRODUCTS_A_TURN)?);
                }
                passes.push(memory.test(1)?);
            }
            Ok([products, passes].into_iter().filter_map(sustained).collect())
        })
    }
}

/// The speed of the last quarter of the turns, when the GPU is hottest, and the faults of all.
fn sustained(turns: Vec<Timing>) -> Option<Timing> {
    let hot = &turns[turns.len() * 3 / 4..];
    let stat = Stat::of(hot.iter().map(|turn| turn.stat.median)).ok()?;
    let mut faults = Faults::default();
    turns.iter().for_each(|turn| faults += turn.faults);
    Some(Timing { stat, faults, ..hot.first()?.clone() })
}
