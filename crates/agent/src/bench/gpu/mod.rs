//! Benchmarks of one node's GPUs.

mod gemm;
mod memory;
mod nvlinks;
mod peers;
mod status;
mod telemetry;

use std::time::Instant;

use fabprov_model::bench::gpu::{Burn, OpenGpu, Rates, ReadTelemetry, Telemetry, Timing, Timings};
use fabprov_model::bench::pattern::Faults;
use fabprov_model::bench::{Library, Outcome};
use fabprov_model::stat::Stat;
pub use gemm::Product;
pub use telemetry::require_idle;

use super::cuda::Gpu;
use super::{State, opened};
use crate::bench::{Run, libraries};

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

impl Run for ReadTelemetry {
    fn run(self, state: &mut State) -> Outcome<Telemetry> {
        opened(&mut state.gpu, "a GPU")?.monitor.as_ref().map_err(Clone::clone)?.read()
    }
}

const PRODUCTS_A_TURN: usize = 500;

impl Run for Burn {
    fn run(self, state: &mut State) -> Outcome<Timings> {
        under_load(state, |gpu| {
            let product =
                libraries::require(Library::Cublas).ok().map(|()| Product::new(gpu, gemm::SIDE));
            let product = product.transpose()?;
            let memory = memory::FreeMemory::take(gpu)?;
            let (mut products, mut passes) = (Vec::new(), Vec::new());
            let start = Instant::now();
            while passes.is_empty() || start.elapsed() < self.duration {
                if let Some(product) = &product {
                    products.push(product.measure(PRODUCTS_A_TURN)?);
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
