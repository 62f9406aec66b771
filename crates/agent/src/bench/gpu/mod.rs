//! Benchmarks of one node's GPUs.

mod burn;
mod fabric;
mod fields;
mod fp8;
mod gemm;
mod memory;
mod nvlinks;
mod peers;
mod status;
mod telemetry;

use fabprov_model::bench::Outcome;
use fabprov_model::bench::gpu::{OpenGpu, Rates, ReadTelemetry, Telemetry};
use fabprov_model::stat::Stat;
pub use gemm::{Precision, Product};
pub use telemetry::require_idle;

use super::State;
use super::cuda::Gpu;
use crate::bench::Run;

fn gigabytes_per_second(bytes: usize, seconds: Vec<f64>) -> Outcome<Stat> {
    Ok(Stat::of(seconds.into_iter().map(|seconds| bytes as f64 / seconds / 1e9))?)
}

pub struct Monitored {
    gpu: Gpu,
    monitor: Outcome<telemetry::Monitor>,
}

impl Run for OpenGpu {
    fn run(self, state: &mut State) -> Outcome<Rates> {
        require_idle(&self.pci, self.force)?;
        let gpu = Gpu::open(&self.pci)?;
        let monitor = telemetry::Monitor::new(&self.pci);
        let pcie = monitor.as_ref().ok().and_then(telemetry::Monitor::pcie_rate);
        let rates = Rates {
            memory_pins: gpu.pin_rate()?,
            pcie,
            nvlinks: monitor.as_ref().map(telemetry::Monitor::nvlinks).unwrap_or_default(),
        };
        state.keep(Monitored { gpu, monitor });
        Ok(rates)
    }
}

/// Runs `load` on the open GPU while its sensors are sampled.
fn under_load<T>(state: &mut State, load: impl FnOnce(&Gpu) -> Outcome<T>) -> Outcome<T> {
    let Monitored { gpu, monitor } = state.get::<Monitored>("a GPU")?;
    match monitor {
        Ok(monitor) => monitor.sample_during(|| load(gpu)),
        Err(_) => load(gpu),
    }
}

impl Run for ReadTelemetry {
    fn run(self, state: &mut State) -> Outcome<Telemetry> {
        state.get::<Monitored>("a GPU")?.monitor.as_ref().map_err(Clone::clone)?.read()
    }
}
